"""Coverage, or facility location: the sum of every sample's similarity to its nearest pick.

A candidate's gain is the sum over the samples of how much nearer it is than their nearest pick. A
new pick changes only the terms of the samples that it now covers, which are few after the first.
"""

from collections.abc import Callable

import numpy as np

from diversa import _memory, _progress, _threads
from diversa._arrays import Array, densify, slices
from diversa.curate._cover import Cover, mark_duplicates
from diversa.curate._rules import Rules
from diversa.kernels._base import Similarity

#: The matrix is held up to this many samples. Beyond, each line is computed about six times.
HELD = 12_000
# The most gains that are summed afresh for one pick.
_RIVALS = 64


class Gains:
    """Among some samples. ``lines`` gives a copy of those rows of their matrix."""

    def __init__(self, lines: Callable[[Array], Array], cover: Array, at_a_time: int) -> None:
        self._lines, self.cover, self._at_a_time = lines, cover, at_a_time
        self.values = self._summed(np.arange(len(cover)), None)

    @classmethod
    def held(cls, cover: Cover, rows: Array, covered: Array) -> "Gains":
        """With the matrix of these samples in memory."""
        similarity = cover.similarity
        part = similarity if len(rows) == similarity.n else similarity.subset(rows)
        block, matrix = part.blocks(cover.precision), np.empty((part.n, part.n), cover.precision)

        def fill(tile: tuple[slice, slice]) -> None:
            matrix[tile] = values = densify(block(*tile))
            matrix[tile[::-1]] = values.T

        _threads.for_each(fill, part.tiles(), lambda _: None, threaded=True)
        return cls(matrix.__getitem__, covered, max(2**18 // part.n, 1))

    def add(self, pick: int) -> Array:
        """Returns the pick's similarities."""
        alike = self._lines(np.array([pick]))[0]
        nearer = np.flatnonzero(alike > self.cover)
        self.values -= self._summed(nearer, alike)
        self.cover[nearer] = alike[nearer]
        return alike

    def refresh(self, candidates: Array) -> None:
        """Sum these gains afresh, without the round-off that the updates have left."""
        lines = self._lines(candidates).astype("float64")
        lines[np.arange(len(candidates)), candidates] = 1
        self.values[candidates] = np.maximum(lines - self.cover, 0).sum(axis=1)

    def _summed(self, rows: Array, tops: Array | None) -> Array:
        """These samples' terms in every gain, as far as they lie under their ``tops``."""
        total = np.zeros(len(self.cover))

        def terms(part: slice) -> Array:
            some = rows[part]
            lines = self._lines(some)
            np.maximum(lines, self.cover[some, None], out=lines)
            if tops is not None:
                np.minimum(lines, tops[some, None], out=lines)
            return np.ones(len(some), lines.dtype) @ lines

        parts = slices(len(rows), self._at_a_time)
        _threads.for_each(terms, parts, total.__iadd__, threaded=len(parts) > 16)
        return total - self.cover[rows].sum(dtype="float64")


def pick(similarity: Similarity, rules: Rules) -> None:
    """Exact greedy selection."""
    cover, n = Cover(similarity, rules), similarity.n
    rows = np.arange(n)
    if n <= HELD and _memory.fits(6 * n * n):
        gains = Gains.held(cover, rows, cover.values)
    else:
        gains = Gains(lambda some: cover.block(some, slice(None)), cover.values, 2**23 // n + 16)
    while rules.left:
        row = _best(gains, rules, drift=4 * n * float(np.finfo(cover.precision).eps))
        rules.take(row)
        if rules.left:
            mark_duplicates(similarity, rules, rows, gains.add(row), np.array([row]))
        _progress.report("Selecting", rules.k - rules.left, rules.k)


def _best(gains: Gains, rules: Rules, drift: float) -> int:
    rank = rules.ranks.min()
    allowed = np.flatnonzero(rules.ranks == rank)
    values = gains.values[allowed]
    unit = max(values.max(), drift)
    worths = rules.worths(allowed, values / unit)
    rivals = allowed[worths >= worths.max() - drift / unit]
    if len(rivals) == 1:
        return int(rivals[0])
    rivals = np.union1d(rivals[:_RIVALS], allowed[worths.argmax()])
    gains.refresh(rivals)
    worths = rules.worths(rivals, gains.values[rivals] / unit)
    return int(rivals[rules.first_best(rivals, worths, rank)])
