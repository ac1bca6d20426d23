"""The approximate search's blocks: k-means cells, each against the rows that lie near it.

Every row belongs to its nearest cell, and visits a few of the nearest. How many is found by trial:
rows are moved to the threshold, and nearly all must still meet the place that they came from.
"""

import math

import numpy as np

from diversa import _threads
from diversa._arrays import Array, slices, squared_lengths
from diversa.curate._projection import LEADING, Projection
from diversa.curate._screen import Strip, strips_of

_AIM = 0.99
_MOST_VISITS = 32
# Beyond a few visits, a row may cost this many multiply-adds. The last visits find very little.
_FEW_VISITS, _MOST_WORK = 6, 1_600_000
_ROWS_PER_CENTER, _ROUNDS = 32, 5


class Cells:
    """Each pair of ``rows`` at most once, or with ``others`` each pair of one of both.

    Attributes
    ----------
    simulated_recall
        The share of the moved rows that met their origin.
    """

    def __init__(self, projection: Projection, rows: Array, others: Array | None) -> None:
        points, rng = projection.points[:, :LEADING], np.random.default_rng(0)
        self._is_one_set = others is None
        self._visitors, self._members = rows, rows if others is None else others
        self._count = math.isqrt(len(self._members))
        sample = rng.permutation(self._members)[: _ROWS_PER_CENTER * self._count]
        centers = _k_means(points[sample], self._count)
        origins = points[rng.choice(self._members, len(projection.steps))]
        needed = self._visits_needed(origins, origins + projection.steps[:, :LEADING], centers)
        # A cell holds about as many rows as there are cells.
        affordable = max(_MOST_WORK // (self._count * projection.right.shape[1]), _FEW_VISITS)
        if not self._is_one_set:
            affordable *= 2  # only one row of a pair does the visiting
        aimed = int(np.quantile(needed, _AIM, method="higher"))
        visits = min(aimed, affordable, _MOST_VISITS, self._count)
        self.simulated_recall = float(np.mean(needed <= visits))
        #: For each row, the cells that it visits. The first is its own.
        self._nearest = np.zeros((len(points), visits), np.min_scalar_type(self._count))
        self._nearest[rows] = _nearest(points, rows, centers, visits)
        if others is not None:
            self._nearest[others, :1] = _nearest(points, others, centers, 1)

    def strips(self) -> list[Strip]:
        members = self._by_cell(self._members, self._nearest[self._members, :1])
        visitors = self._by_cell(self._visitors, self._nearest[self._visitors])
        strips = []
        for inside, visiting in zip(members, visitors, strict=True):
            strips += strips_of(inside, visiting, self._counts if self._is_one_set else None)
        return strips

    def meet(self, rows: Array, members: Array) -> Array:
        """Whether the search compares each of these pairs."""
        met = self._visits(rows, members)
        return met | self._visits(members, rows) if self._is_one_set else met

    def _visits(self, rows: Array, hosts: Array) -> Array:
        return (self._nearest[rows] == self._nearest[hosts, :1]).any(axis=1)

    def _counts(self, members: Array, visitors: Array) -> Array:
        """Two rows that visit each other's cells count in the lower one's."""
        return (members < visitors) | ~self._visits(members, visitors)

    def _by_cell(self, rows: Array, cells: Array) -> list[Array]:
        order = np.argsort(cells, axis=None, kind="stable")
        order //= cells.shape[1]
        ends = np.cumsum(np.bincount(cells.ravel(), minlength=self._count))
        return np.split(rows.astype(np.min_scalar_type(-len(self._nearest)))[order], ends[:-1])

    def _visits_needed(self, origins: Array, moved: Array, centers: Array) -> Array:
        here, there = _closeness(origins, centers), _closeness(moved, centers)
        needed = _rank(there, here.argmax(axis=1))
        return np.minimum(needed, _rank(here, there.argmax(axis=1))) if self._is_one_set else needed


def _rank(closeness: Array, cells: Array) -> Array:
    return 1 + np.sum(closeness > np.take_along_axis(closeness, cells[:, None], axis=1), axis=1)


def _closeness(points: Array, centers: Array) -> Array:
    """In each row, the nearer a centre the higher."""
    products = points @ centers.T
    products -= squared_lengths(centers) / 2
    return products


def _nearest(points: Array, rows: Array, centers: Array, count: int) -> Array:
    """For each of these rows, so many centres, from the nearest on."""
    nearest = np.empty((len(rows), count), np.min_scalar_type(len(centers)))

    def fill(part: slice) -> None:
        closeness = _closeness(points[rows[part]], centers)
        for place in range(count):
            nearest[part, place] = best = closeness.argmax(axis=1)
            closeness[np.arange(len(best)), best] = -np.inf

    parts = slices(len(rows), max(1, 2**18 // len(centers)))
    _threads.for_each(fill, parts, lambda _: None, threaded=True, stage="Sorting rows into cells")
    return nearest


def _k_means(points: Array, count: int) -> Array:
    """A few of Lloyd's rounds on shuffled points. The cells need to be even, not optimal."""
    centers = points[:count].copy()
    for _ in range(_ROUNDS):
        cells = _nearest(points, np.arange(len(points)), centers, 1)[:, 0]
        sizes = np.bincount(cells, minlength=count)
        sums = np.column_stack([np.bincount(cells, column, count) for column in points.T])
        centers[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return centers
