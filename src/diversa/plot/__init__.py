"""Pictures of diversa's results, drawn with Matplotlib."""

from diversa.plot._history import history

__all__ = ["history"]
