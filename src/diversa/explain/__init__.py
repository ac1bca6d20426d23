"""What lies behind a score. Internal: the public names are in ``diversa``."""
