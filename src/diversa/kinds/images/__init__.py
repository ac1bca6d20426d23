"""Images, and the evidence that one is a copy of another."""
