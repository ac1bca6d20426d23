"""Near-duplicates: within a set of samples, or of another set."""
