"""The exact search's blocks: all pairs of rows, less those whose leaves lie too far apart."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from diversa._arrays import Array, cast, slices, squared_lengths
from diversa.curate import _screen
from diversa.curate._projection import LEADING
from diversa.curate._screen import Strip


class Leaves(Sequence[Strip]):
    """Each pair of ``rows`` once, or with ``others`` each pair of one of both.

    Strips are made when they are asked for, since together they hold n^2 / LEAF row numbers.
    """

    def __init__(self, points: Array | None, rows: Array, others: Array | None = None) -> None:
        points = None if points is None else points[:, :LEADING]
        self._down = list(_split(points, rows))
        self._across = self._down if others is None else list(_split(points, others))
        self._is_one_set = others is None
        self._strips: list[tuple[int, Array]] = []
        for i, near in enumerate(_near_leaves(points, self._down, self._across)):
            if self._is_one_set:
                self._strips.append((i, near[near == i]))
            wanted = near[near > i] if self._is_one_set else near
            self._strips += [(i, wanted[run]) for run in slices(len(wanted), _screen.STRIP)]

    def __len__(self) -> int:
        return len(self._strips)

    def __getitem__(self, index: Any) -> Any:
        i, leaves = self._strips[index]
        across = np.concatenate([self._across[j] for j in leaves])
        return Strip(self._down[i], across, np.less if self._is_one_set and i in leaves else None)


def _split(points: Array | None, rows: Array) -> Iterator[Array]:
    """Cut the rows across their longest axis, until they fit a leaf."""
    leaves = -(-len(rows) // _screen.LEAF)
    if leaves <= 1:
        yield from [rows] * leaves
        return
    if points is not None:
        some = cast(points[rows[::leaves]], "float64")
        some -= some.mean(axis=0)
        axis = cast(np.linalg.eigh(some.T @ some)[1][:, -1], "float32")
        rows = rows[np.argsort(points[rows] @ axis)]
    middle = leaves // 2 * _screen.LEAF
    yield from _split(points, rows[:middle])
    yield from _split(points, rows[middle:])


def _near_leaves(points: Array | None, down: list[Array], across: list[Array]) -> Iterator[Array]:
    """For each leaf of ``down``, those of ``across`` whose bounding boxes come within 1."""
    if points is None or not down or not across:
        yield from [np.arange(len(across))] * len(down)
        return
    lows, highs = _boxes(points, across)
    for low, high in zip(*_boxes(points, down), strict=True):
        gaps = np.maximum(np.maximum(lows - high, low - highs), 0)
        yield np.flatnonzero(squared_lengths(gaps) <= 1.002)


def _boxes(points: Array, leaves: list[Array]) -> tuple[Array, Array]:
    """The corners, moved out by the points' round-off."""
    lows = np.array([points[leaf].min(axis=0) for leaf in leaves])
    highs = np.array([points[leaf].max(axis=0) for leaf in leaves])
    return lows - 1e-6 * np.abs(lows), highs + 1e-6 * np.abs(highs)
