"""The full score in linear time: a mean over rows, which a sample of the rows estimates."""
