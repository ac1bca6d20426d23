"""Pictures of diversa's results, drawn with Matplotlib."""

from diversa.plot._ensembles import decomposition, gap
from diversa.plot._history import history

__all__ = ["decomposition", "gap", "history"]
