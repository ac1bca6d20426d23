"""From raw items to rows of numbers. Internal: ``diversa score`` and ``diversa embed`` use it."""
