"""Picks that lie near every sample: by coverage, exact or pooled, and farthest first.

All three keep each sample's similarity to its nearest pick. A candidate's gain in coverage is the
sum over the samples of how much nearer it is than that. A new pick changes only the terms of the
samples that it now covers, which are few after the first.
"""

from collections.abc import Callable

import numpy as np

from diversa._core import _memory, _progress, _threads
from diversa._core._arrays import Array, Precision, Rows, densify, slices
from diversa.curate.duplicates._neighbors import find_links, lowest_linked
from diversa.curate.selection._rules import NEW, Rules
from diversa.kernels._similarity import Similarity

#: The least that a similarity can be.
UNCOVERED = -1.0
# Up to this many samples, float64 costs little.
_FEW = 2048
# No similarity in float32 is off by this much.
_SLACK = 1e-4

# Farthest picks come from this many of the samples at a time.
_SHORTLIST = 1024

# The first pooled picks come from one large cell.
_FIRST_PICKS, _FIRST_CELL = 128, 8192
_CELL = 3072
# A round covers a sample of this many rows for each pick that it ends with.
_ROWS_PER_PICK = 100

#: The matrix is held up to this many samples. Beyond, each line is computed about six times.
HELD = 12_000
# The most gains that are summed afresh for one pick.
_RIVALS = 64


def pick_coverage(similarity: Similarity, rules: Rules) -> None:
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


def pick_coverage_pooled(similarity: Similarity, rules: Rules) -> None:
    """Approximate, in time and memory that are linear in the samples.

    Each round doubles the picks. A random sample of the rows is cut into cells of neighbours, by
    their nearest picks so far. Each cell proposes its greedy picks, and the best are taken.
    """
    cover = Cover(similarity, rules)
    turns = np.random.default_rng(0).permutation(similarity.n)
    # Each pick's line of ancestors, a pick's parent being the one that covered it before.
    lineages: list[tuple[int, ...]] = [(place,) for place in range(len(rules.picks))]
    while rules.left:
        cover.update()
        before, rank = len(rules.picks), int(rules.ranks.min())
        size = max(2 * before, _FIRST_PICKS)
        count = rules.left if rules.left < 1.5 * (size - before) else size - before
        sample = turns[: max(_ROWS_PER_PICK * (before + count), _FIRST_CELL)]
        if 2 * before < _FIRST_PICKS:
            sample = sample[:_FIRST_CELL]
        rows = np.union1d(sample, rules.promising(turns[rules.ranks[turns] == rank], len(sample)))
        cells = [rows] if 2 * before < _FIRST_PICKS else _cells(rows, cover, lineages)
        proposed, gains = _proposed(cells, sample, cover, rules, count)
        _take_best(proposed, gains, similarity, rules, count)
        for place, row in enumerate(rules.picks[before:], before):
            lineages.append((*lineages[cover.nearest[row]], place) if before else (place,))
        _progress.report("Selecting", rules.k - rules.left, rules.k)


def pick_farthest(similarity: Similarity, rules: Rules) -> None:
    """Each pick is the sample least like its nearest earlier pick.

    A sample's distance never grows. So picks come from a shortlist for as long as they beat what
    the rest last had, and only then are all samples compared with them, in one product.
    """
    cover = Cover(similarity, rules)
    while rules.left:
        cover.update()
        _pick_from_shortlist(cover, rules)
        _progress.report("Selecting", rules.k - rules.left, rules.k)


def mark_duplicates(
    similarity: Similarity, rules: Rules, rows: Array, alike: Array, picks: Array
) -> None:
    """``alike`` is roughly how similar each of the rows is to the nearest of these picks."""
    suspects = rows[(alike > 1 - _SLACK) & (rules.ranks[rows] == NEW)]
    for part in slices(len(suspects), 4096):
        nearest = similarity.between(suspects[part], picks).max(axis=1)
        rules.mark_duplicates(suspects[part][nearest >= 1 - similarity.sameness])


class Cover:
    """Each sample's nearest pick. It also tells the rules which samples duplicate a pick."""

    def __init__(self, similarity: Similarity, rules: Rules) -> None:
        self.similarity, self._rules = similarity, rules
        self.precision: Precision = "float64" if similarity.n <= _FEW else "float32"
        self._block = similarity.blocks(self.precision)
        self.values = np.full(similarity.n, UNCOVERED, self.precision)
        #: The nearest pick's place in the order of picking.
        self.nearest = np.zeros(similarity.n, int)
        #: How many of the picks have been taken in.
        self.seen = 0
        self.update()

    def block(self, rows: Rows, columns: Rows) -> Array:
        return densify(self._block(rows, columns))

    def update(self) -> None:
        """Take in the picks that were made since."""
        picks = self._rules.picks
        for first in range(self.seen, len(picks), 512):
            self._add(np.array(picks[first : first + 512]), first)
        self.seen = len(picks)

    def _add(self, picks: Array, first_place: int) -> None:
        def compare(part: slice) -> None:
            alike, rows = self.block(part, picks), np.arange(part.start, part.stop)
            places = alike.argmax(axis=1)
            values = alike[np.arange(len(rows)), places]
            is_nearer = values > self.values[part]
            self.values[rows[is_nearer]] = values[is_nearer]
            self.nearest[rows[is_nearer]] = first_place + places[is_nearer]
            mark_duplicates(self.similarity, self._rules, rows, values, picks)

        parts = slices(self.similarity.n, 4096)
        _threads.for_each(compare, parts, threaded=True)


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

        _threads.for_each(fill, part.tiles(), threaded=True)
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


def _pick_from_shortlist(cover: Cover, rules: Rules) -> None:
    rank = rules.ranks.min()
    rows = np.flatnonzero(rules.ranks == rank)
    bar, last_row = -np.inf, 0
    if len(rows) > _SHORTLIST:
        worths = rules.worths(rows, _distances(cover.values[rows]))
        bar = np.partition(worths, -_SHORTLIST)[-_SHORTLIST]
        level = rows[worths == bar][:_SHORTLIST]
        rows, last_row = np.union1d(rows[worths > bar], level), level[-1]
    nearest = cover.values[rows]
    # A slice spares a copy of the samples at each pick.
    columns = slice(None) if len(rows) == len(cover.values) else rows
    while rules.left:
        worths = rules.worths(rows, _distances(nearest))
        j = rules.first_best(rows, worths, rank)
        if j is None:
            return
        beats_the_rest = (worths[j], -rows[j]) >= (bar, -last_row)
        if not beats_the_rest and len(rules.picks) > cover.seen:
            return
        row = int(rows[j])
        rules.take(row)
        alike = cover.block(slice(row, row + 1), columns)[0]
        np.maximum(nearest, alike, out=nearest)
        mark_duplicates(cover.similarity, rules, rows, alike, rows[j : j + 1])


def _distances(similarities: Array) -> Array:
    return np.maximum(np.subtract(1, similarities, dtype="float64"), 0)


def _cells(rows: Array, cover: Cover, lineages: list[tuple[int, ...]]) -> list[Array]:
    """In the order of their lineages, picks lie beside their neighbours."""
    positions = np.argsort(sorted(range(len(lineages)), key=lineages.__getitem__))
    ordered = rows[np.lexsort((cover.values[rows], positions[cover.nearest[rows]]))]
    return [np.sort(cell) for cell in np.array_split(ordered, -(-len(rows) // _CELL))]


def _proposed(
    cells: list[Array], sample: Array, cover: Cover, rules: Rules, count: int
) -> tuple[Array, Array]:
    """Each cell's greedy picks, and their gains."""
    # A row outside the sample is only a candidate, so it counts as covered.
    covered = np.ones_like(cover.values)
    covered[sample] = cover.values[sample]
    most = min(count, 4 * count // len(cells) + 16)
    rank, same = rules.ranks.min(), 1 - 8 * np.finfo(cover.precision).eps

    def propose(rows: Array) -> list[tuple[int, float]]:
        is_open = rules.ranks[rows] == rank
        if not is_open.any():
            return []
        gains, picks = Gains.held(cover, rows, covered[rows]), list[tuple[int, float]]()
        while len(picks) < most and is_open.any():
            j = _best_open(rules, rows, gains.values, is_open)
            picks.append((int(rows[j]), float(gains.values[j])))
            is_open &= (gains.add(j) < same) | (rank != NEW)
            is_open[j] = False
        return picks

    picks: list[tuple[int, float]] = []
    _threads.for_each(propose, cells, picks.extend, threaded=True)
    return np.array([row for row, _ in picks]), np.array([gain for _, gain in picks])


def _take_best(rows: Array, gains: Array, similarity: Similarity, rules: Rules, count: int) -> None:
    rank, goal = rules.ranks.min(), rules.left - count
    # Two cells may propose copies of one sample.
    links = find_links(similarity, np.sort(rows), 1 - similarity.sameness)
    kinds = lowest_linked(links.pairs, similarity.n)[rows]
    is_open = np.ones(len(rows), bool)
    while rules.left > goal and is_open.any():
        j = _best_open(rules, rows, gains, is_open)
        rules.take(int(rows[j]))
        is_open &= rules.ranks[rows] == rank
        if rank == NEW:
            is_open &= kinds != kinds[j]


def _best_open(rules: Rules, rows: Array, gains: Array, is_open: Array) -> int:
    unit = max(gains[is_open].max(), 1e-6)
    return int(np.where(is_open, rules.worths(rows, gains / unit), -np.inf).argmax())
