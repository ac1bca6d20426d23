"""The kinds of samples: how each is recognised, decoded and shown, and what a copy of one is."""
