"""Predictions read from files and frames, and the files that are written from them."""
