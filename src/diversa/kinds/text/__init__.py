"""Text: its tokens, and the evidence that one text is a copy of another."""
