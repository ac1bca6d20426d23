"""The search for near-duplicates, within one set of rows or from one set into another.

Rows are projected to a few columns, and cut into blocks. The exact search's ``Leaves`` cover every
pair, and the approximate search's ``Cells`` cover nearly every near one. Whatever is reported has
been confirmed by the kernel in float64.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from diversa._core import _threads
from diversa._core._arrays import Array, cast, slices, squared_lengths
from diversa._core._errors import InputError, message
from diversa._core._progress import FINDING_DUPLICATES
from diversa.curate.duplicates import _screen
from diversa.curate.duplicates._groups import searched_together
from diversa.curate.duplicates._screen import (
    LEADING,
    Pairs,
    Projection,
    Screen,
    Strip,
    project,
    strips_of,
)
from diversa.kernels._similarity import Similarity

# Beyond this, links are thinned.
_MOST_PAIRS_PER_ROW = 16

# The recall that cells aim at, and the most of them that a row visits.
_AIM = 0.99
_MOST_VISITS = 32
# Beyond a few visits, a row may cost this many multiply-adds. The last visits find very little.
_FEW_VISITS, _MOST_WORK = 6, 1_600_000
_ROWS_PER_CENTER, _ROUNDS = 32, 5

METHODS = ("exact", "approximate")
# With fewer leaves of rows than this, cells would save nothing, and every pair is compared.
_FEWEST_LEAVES = 8
# Recall is checked on this many rows, or on one in 250 if that is more.
_CHECKED = 1000
# Where fewer of those have a duplicate, simulated pairs make up the number.
_ENOUGH_CHECKS = 30
# A crowd is sought among this many rows, and has at least so many of them.
_PIVOTS_AMONG, _FEWEST_PIVOTS = 128, 12
Result = TypeVar("Result")


class Links:
    """Pairs among n rows. Where they grow too many, they are thinned to enough to join the rows."""

    def __init__(self, n: int) -> None:
        #: The rows that may have lost pairs.
        self.is_thinned = np.zeros(n, bool)
        #: The estimated share of a row's pairs that the search found.
        self.recall = 1.0
        self._parts = [np.empty((2, 0), int)]
        self._count = 0

    @property
    def pairs(self) -> Array:
        """A column per pair, with the lower row first."""
        return np.hstack(self._parts)

    def add(self, pairs: Array) -> None:
        if not pairs.size:
            return
        self._parts.append(pairs)
        self._count += pairs.shape[1]
        n = len(self.is_thinned)
        if self._count > _MOST_PAIRS_PER_ROW * n:
            roots = lowest_linked(self.pairs, n)
            rows = np.flatnonzero(roots != np.arange(n))
            self._parts, self._count = [np.array([roots[rows], rows])], len(rows)
            self.is_thinned[rows] = True

    def merge(self, other: "Links", rows: Array) -> None:
        """Add links that count their rows as positions in ``rows``."""
        self.is_thinned[rows[other.is_thinned]] = True
        self.add(np.sort(rows[other.pairs], axis=0))


class Matches(NamedTuple):
    """For each row, the most similar of the others and that similarity, or else -1 and NaN."""

    match: Array
    similarity: Array
    recall: float


def find_links(similarity: Similarity, rows: Array, least: float, method: str = "exact") -> Links:
    """Among these rows, the pairs whose similarity is at least ``least``."""
    links = Links(similarity.n)

    def thinned(pairs: Pairs) -> tuple[Links, Array]:
        involved, places = np.unique([pairs.down, pairs.across], return_inverse=True)
        part = Links(len(involved))
        part.add(places.reshape(2, -1))
        return part, involved

    missed = 0.0
    for some in searched_together(similarity, rows):
        # A crowd's rows are joined already, so its many pairs with itself need not be found.
        share = len(some) / max(len(rows), 1)
        while len(crowd := _crowd(similarity, some, least)):
            some = np.setdiff1d(some, crowd)
            match = find_matches(similarity, some, crowd, least, method).match
            joined = np.append(crowd[1:], some[match >= 0])
            links.add(np.sort([np.full(len(joined), crowd[0]), joined], axis=0))
            links.is_thinned[joined] = True
        search = _Search(similarity, some, None, least, method)
        search.run(thinned, lambda part: links.merge(*part))
        missed += share * (1 - search.recall())
    links.recall = 1 - missed
    return links


def find_matches(
    similarity: Similarity, rows: Array, others: Array, least: float, method: str = "exact"
) -> Matches:
    """Match each of ``rows`` among ``others``, from ``least`` on. Ties go to the lowest row."""
    match, best = np.full(similarity.n, -1), np.full(similarity.n, -np.inf)
    search = _Search(similarity, rows, others, least, method)

    def best_of(pairs: Pairs) -> tuple[Array, Array, Array]:
        row, other = search.oriented(pairs)
        values = np.minimum(pairs.similarities.round(12), 1)  # so that round-off breaks no tie
        order = np.lexsort((other, -values, row))
        firsts = order[np.unique(row[order], return_index=True)[1]]
        return row[firsts], other[firsts], values[firsts]

    def keep_better(candidates: tuple[Array, Array, Array]) -> None:
        row, other, values = candidates
        better = (values > best[row]) | ((values == best[row]) & (other < match[row]))
        match[row[better]], best[row[better]] = other[better], values[better]

    search.run(best_of, keep_better)
    return Matches(match[rows], np.where(match < 0, np.nan, best)[rows], search.recall())


def lowest_linked(pairs: Any, n: int) -> Array:
    """For each of n rows, the lowest that a chain of pairs joins it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs[0]), bool), tuple(pairs)), shape=(n, n))
    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def _crowd(similarity: Similarity, rows: Array, least: float) -> Array:
    """A large share of these rows, each of which duplicates one of a few that are linked."""
    if len(rows) <= _FEWEST_LEAVES * _screen.LEAF:
        return rows[:0]
    some = np.sort(np.random.default_rng(0).choice(rows, _PIVOTS_AMONG, replace=False))
    is_link = similarity.between(some, some) >= least
    pivots = some[is_link[is_link.sum(axis=1).argmax()]]  # the best linked row, and its duplicates
    if len(pivots) < _FEWEST_PIVOTS:
        return rows[:0]
    parts = (rows[part] for part in slices(len(rows), 8 * _screen.LEAF))
    return np.concatenate([p[similarity.between(p, pivots).max(axis=1) >= least] for p in parts])


class _Search:
    def __init__(
        self, similarity: Similarity, rows: Array, others: Array | None, least: float, method: str
    ) -> None:
        self._rows, self._others = rows, others
        self._targets = rows if others is None else others
        self._cells: Cells | None = None
        self._points: Array | None = None
        vicinity = similarity.vicinity(least)
        if vicinity is None and method == "approximate":
            raise InputError(
                message(
                    "the {name} kernel gives the samples no coordinates to search by, so every "
                    "pair must be compared. Use {--method:exact}.",
                    name=similarity.kernel.name,
                )
            )
        projection, fewer = None, min(len(rows), len(self._targets))
        if vicinity and len(rows) * len(self._targets) > (2 * _screen.LEAF) ** 2:
            in_cells = method == "approximate" and fewer > _FEWEST_LEAVES * _screen.LEAF
            share = min(16 / len(self._targets) ** 0.5, 1) if in_cells else 1
            both = rows if others is None else np.concatenate([rows, others])
            projection = project(similarity, vicinity, both, share)
            self._points = projection.points
            if in_cells:
                self._cells = Cells(projection, rows, others)
        self._screen = Screen(similarity, least, projection)

    def run(self, reduce: Callable[[Pairs], Result], collect: Callable[[Result], object]) -> None:
        strips: Sequence[Strip] = (
            self._cells.strips() if self._cells else Leaves(self._points, self._rows, self._others)
        )
        self._screen.search(strips, reduce, collect, FINDING_DUPLICATES)

    def oriented(self, pairs: Pairs) -> tuple[Array, Array]:
        """The pairs that ``run`` found, as a row and one of the others."""
        return (pairs.across, pairs.down) if self._cells else (pairs.down, pairs.across)

    def recall(self) -> float:
        """Of a row's duplicates, the share that was found: the mean over rows searched exactly."""
        cells = self._cells
        if cells is None:
            return 1.0
        count = max(_CHECKED, len(self._rows) // 250)
        checked = np.sort(np.random.default_rng(1).permutation(self._rows)[:count])
        totals = np.zeros((2, len(checked)))

        def counted(pairs: Pairs) -> Array:
            places: Array = np.searchsorted(checked, pairs.down)
            met = cells.meet(pairs.down, pairs.across)
            return np.array([np.bincount(p, minlength=len(checked)) for p in (places[met], places)])

        strips = strips_of(checked, self._targets, np.not_equal)
        self._screen.search(strips, counted, totals.__iadd__, "Estimating the recall")
        found, existing = totals[:, totals[1] > 0]
        lacking = max(_ENOUGH_CHECKS - len(found), 0)
        total = np.sum(found / existing) + lacking * cells.simulated_recall
        return float(total / (len(found) + lacking))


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


class Cells:
    """Each pair of ``rows`` at most once, or with ``others`` each pair of one of both.

    Every row belongs to its nearest k-means cell, and visits a few of the nearest. How many is
    found by trial: rows are moved to the threshold, and nearly all must still meet their origin.
    The share that does is the ``simulated_recall``.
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
    _threads.for_each(fill, parts, threaded=True, stage="Sorting rows into cells")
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
