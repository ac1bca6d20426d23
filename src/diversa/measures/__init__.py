"""The diversity measures. Internal: the public names are in ``diversa``."""
