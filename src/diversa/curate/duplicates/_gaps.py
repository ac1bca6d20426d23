"""Rows of a table that lack a number. Only a row with the same values and gaps is a copy of one.

No kernel takes a gap, so each is filled, and its row is put in a group with just those copies.
"""

from typing import Any

import numpy as np

from diversa._core._arrays import Array, first_equal
from diversa.curate.duplicates._groups import LEFT_OUT
from diversa.data.dataset._samples import Samples


def without_gaps(sets: list[Any], parts: list[Samples | None]) -> tuple[list[Any], Array | None]:
    """The sets with their gaps filled, and a code for each row, or None if there are no gaps.

    The code is 0 for a complete row. Others share theirs only if they are the same.
    """
    has_gaps = [
        bool(part and part.use.columns and np.isnan(x).any())
        for part, x in zip(parts, sets, strict=True)
    ]
    if not any(has_gaps):
        return sets, None
    fill = _typical(sets[has_gaps.index(True)])
    filled, codes = list(sets), [np.zeros(np.shape(x)[0], int) for x in sets]
    known: dict[Any, int] = {}
    for i in np.flatnonzero(has_gaps):
        if sets[i].shape[1] != len(fill):
            fill = _typical(sets[i])  # the search will say that the widths differ
        is_gap = np.isnan(sets[i])
        filled[i] = np.where(is_gap, fill, sets[i])
        for row in np.flatnonzero(is_gap.any(axis=1)):
            values = tuple(np.where(is_gap[row], np.inf, sets[i][row]).tolist())
            # A row with no value at all has nothing to show that it is a copy.
            key = (i, row) if is_gap[row].all() else (values,)
            codes[i][row] = known.setdefault(key, len(known) + 1)
    return filled, np.concatenate(codes)


def apart(groups: Array, codes: Array | None) -> Array:
    """These groups, each split by the rows' codes."""
    if codes is None:
        return groups
    return np.where(groups == LEFT_OUT, LEFT_OUT, first_equal(groups, codes))


def _typical(x: Array) -> Array:
    """The middle value of each column, which leaves its scale nearly as it is."""
    middles = np.count_nonzero(~np.isnan(x), axis=0) // 2
    return np.nan_to_num(np.sort(x, axis=0)[middles, np.arange(x.shape[1])])
