"""A first look at a strip through the projection's leading columns alone.

Telling the rows of one cluster apart takes many columns, but telling clusters apart takes few. Most
rows of a strip are in other clusters than any row of its leaf, and so need no second look.
"""

from collections.abc import Sequence

import numpy as np

from diversa._arrays import Array, slices
from diversa.curate._projection import LOOK, as_left, as_right

_WIDTHS = (16, 24, 32, 48, 64)
# The width is chosen by trial on this many strips, and only where they are a small part of all.
TRIED_STRIPS, FEWEST_STRIPS = 24, 100
_BLOCK = 512


class Sieve:
    """No distance grows when columns are left out, so no near pair is lost."""

    def __init__(self, points: Array, width: int) -> None:
        self._right = as_right(points[:, :width])

    def passing(self, down: Array, across: Array) -> Array:
        """The rows of ``across`` that may be near one of ``down``."""
        left = as_left(self._right[down, :-2])
        blocks = (across[block] for block in slices(len(across), _BLOCK))
        is_near = [_is_near(left, self._right.take(block, axis=0)) for block in blocks]
        return across[np.concatenate(is_near)]


def cheapest_sieve(points: Array, tried: Sequence[tuple[Array, Array]]) -> Sieve | None:
    """``tried`` has the rows down and across some strips. None means that no sieve would pay."""
    full_cost = points.shape[1] + LOOK
    thinned = ((down, across[:: 1 + len(across) // _BLOCK]) for down, across in tried)
    blocks = [(points[down], points[across]) for down, across in thinned]

    def cost(width: int) -> float:
        is_near = [_is_near(as_left(a[:, :width]), as_right(b[:, :width])) for a, b in blocks]
        return float(width + LOOK + np.concatenate(is_near).mean() * full_cost)

    costs = {width: cost(width) for width in _WIDTHS if 2 * width <= points.shape[1]}
    best = min(costs, key=costs.__getitem__, default=None)
    return None if best is None or costs[best] > 0.9 * full_cost else Sieve(points, best)


def _is_near(left: Array, right: Array) -> Array:
    return (left @ right.T).max(axis=0) >= 0
