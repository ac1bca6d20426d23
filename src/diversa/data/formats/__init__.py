"""A module for each family of formats, which recognises them, reads them and writes rows back."""
