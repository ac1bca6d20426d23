"""Files to arrays, and atomic writes. Internal."""
