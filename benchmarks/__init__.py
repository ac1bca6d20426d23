"""Speed, memory and interval coverage, on the public API. Run with ``make bench``."""
