"""The search for near-duplicates, within one set of rows or from one set into another.

Rows are projected to a few columns, and cut into blocks: leaves that cover every pair, or cells
that cover nearly every near one. Whatever is reported has been confirmed by the kernel in float64.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from diversa._arrays import Array, slices
from diversa._errors import InputError
from diversa._messages import message
from diversa._progress import FINDING_DUPLICATES
from diversa.curate import _screen
from diversa.curate._cells import Cells
from diversa.curate._leaves import Leaves
from diversa.curate._links import Links
from diversa.curate._projection import project
from diversa.curate._screen import Pairs, Screen, Strip
from diversa.kernels._similarity import Similarity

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

    # A crowd's rows are joined already, so its many pairs with itself need not be found.
    while len(crowd := _crowd(similarity, rows, least)):
        rows = np.setdiff1d(rows, crowd)
        match = find_matches(similarity, rows, crowd, least, method).match
        joined = np.append(crowd[1:], rows[match >= 0])
        links.add(np.sort([np.full(len(joined), crowd[0]), joined], axis=0))
        links.is_thinned[joined] = True
    search = _Search(similarity, rows, None, least, method)
    search.run(thinned, lambda part: links.merge(*part))
    links.recall = search.recall()
    return links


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

        strips = _screen.strips_of(checked, self._targets, np.not_equal)
        self._screen.search(strips, counted, totals.__iadd__, "Estimating the recall")
        found, existing = totals[:, totals[1] > 0]
        lacking = max(_ENOUGH_CHECKS - len(found), 0)
        total = np.sum(found / existing) + lacking * cells.simulated_recall
        return float(total / (len(found) + lacking))
