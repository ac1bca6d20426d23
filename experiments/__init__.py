"""Studies on real data, written against the public API alone."""
