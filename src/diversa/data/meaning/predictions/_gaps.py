"""Abstentions in a file: empty cells, and a mark that need not be of the labels' type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa.data import _cells
from diversa.data.tables._frame import Frame

# While columns are told apart and parsed, an abstention is a label that suits text and numbers.
_STAND_IN = -987_654_321


def fill(frame: Frame, mark: Any, spared: Sequence[str]) -> None:
    marks = {str(mark), f"{mark}.0", "nan"}

    def filled(cell: Any) -> Any:
        return str(_STAND_IN) if _cells.is_blank(cell) or str(cell).strip() in marks else cell

    for name, cells in frame.cells.items():
        if name not in spared and not isinstance(cells, np.ndarray):
            frame.replace(name, list(map(filled, cells)))


def as_nan(votes: Array, mark: Any) -> Array:
    """Among text, NaN is "nan"."""
    if votes.dtype.kind == "U":
        return np.where(np.isin(votes, [str(_STAND_IN), str(mark)]), "nan", votes)
    number = float(mark) if _cells.kind(str(mark)) == "number" else np.nan
    return np.where((votes == _STAND_IN) | (votes == number), np.nan, votes)
