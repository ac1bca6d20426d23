"""From a similarity to its spectrum. Internal: the public names are in ``diversa``."""
