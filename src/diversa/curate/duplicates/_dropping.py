"""Which rows to drop: in order, each that duplicates a row already kept."""

from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array, slices
from diversa.curate.duplicates._neighbors import find_links, find_matches, lowest_linked
from diversa.curate.duplicates._screen import LEAF
from diversa.kernels._similarity import Similarity

_MOST_LEAVES = 32


class Dropping(NamedTuple):
    #: For each sample, the row that it duplicates and how alike they are, or -1 and NaN.
    match: Array
    similarity: Array
    #: For each sample, the lowest row that a chain of duplicates leads to.
    roots: Array
    #: The estimated share of the duplicates that the search found.
    recall: float = 1.0

    @classmethod
    def of_none(cls, roots: Array, recall: float = 1.0) -> "Dropping":
        return cls(np.full(len(roots), -1), np.full(len(roots), np.nan), roots, recall)

    def offer(self, rows: Array, matrix: Array, candidates: Array, least: float) -> None:
        """``improve`` with each row's best candidate."""
        best = matrix.argmax(axis=1)
        self.improve(rows, candidates[best], matrix[np.arange(len(matrix)), best], least)

    def improve(self, rows: Array, matches: Array, values: Array, least: float = -np.inf) -> None:
        """Take the matches that reach ``least`` and beat those so far. NaN does neither."""
        is_better = (values >= least) & ~(self.similarity[rows] >= values)
        self.match[rows[is_better]] = matches[is_better]
        self.similarity[rows[is_better]] = values[is_better]


def least_alike(similarity: Similarity, threshold: float) -> float:
    """The threshold, less what round-off may take from a similarity."""
    return max(threshold - similarity.sameness, threshold / 2)


def drop_among(similarity: Similarity, rows: Array, threshold: float, method: str) -> Dropping:
    """Of these ascending rows. A dropped one's match is the most alike of those kept before it."""
    least = least_alike(similarity, threshold)
    links = find_links(similarity, rows, least, method)
    pairs = links.pairs
    roots = lowest_linked(pairs, similarity.n)
    # Where pairs were too many to hold, the kernel is asked again.
    is_crowded = np.isin(roots, roots[links.is_thinned])
    dropping = Dropping.of_none(roots, links.recall)
    _match_by_pairs(similarity, pairs[:, ~is_crowded[pairs[0]]], dropping)
    for members in clusters_of(roots, is_crowded):
        _match_by_halves(similarity, members, least, method, dropping)
    return dropping


def with_copies(dropping: Dropping, firsts: Array) -> Dropping:
    """Whichever kept row stands for a first copy stands for the later ones too."""
    match, similarity = dropping.match[firsts], dropping.similarity[firsts]
    copies_a_kept_row = (match < 0) & (firsts != np.arange(len(firsts)))
    match[copies_a_kept_row], similarity[copies_a_kept_row] = firsts[copies_a_kept_row], 1
    return Dropping(match, similarity, dropping.roots[firsts], dropping.recall)


def clusters_of(roots: Array, is_wanted: Array | bool = True) -> list[Array]:
    """The wanted rows that share a root, the largest cluster first."""
    sizes = np.bincount(roots)[roots]
    rows = np.flatnonzero(is_wanted & (sizes > 1))
    if not len(rows):
        return []
    rows = rows[np.lexsort((roots[rows], -sizes[rows]))]
    return np.split(rows, np.flatnonzero(np.diff(roots[rows])) + 1)


def batched(clusters: list[Array]) -> list[Array]:
    """Small clusters share a call of the kernel."""
    batches: list[Array] = []
    for rows in clusters:
        if batches and len(batches[-1]) + len(rows) <= 128:
            batches[-1] = np.append(batches[-1], rows)
        else:
            batches.append(rows)
    return batches


def _kept_by_pairs(pairs: Array, n: int) -> Array:
    """In order, each row that is still kept drops the later rows that it is paired with."""
    earlier, later = pairs[:, np.argsort(pairs[0])]
    rows, starts, counts = np.unique(earlier, return_index=True, return_counts=True)
    is_kept = np.ones(n, bool)
    for row, start, stop in zip(rows, starts, starts + counts, strict=True):
        if is_kept[row]:
            is_kept[later[start:stop]] = False
    return is_kept


def _match_by_pairs(similarity: Similarity, pairs: Array, dropping: Dropping) -> None:
    kept, dropped = pairs[:, _kept_by_pairs(pairs, similarity.n)[pairs[0]]]
    values = similarity.paired(dropped, kept)
    order = np.lexsort((kept, -values, dropped))
    best = order[np.unique(dropped[order], return_index=True)[1]]
    dropping.match[dropped[best]] = kept[best]
    dropping.similarity[dropped[best]] = values[best]


def _match_by_halves(
    similarity: Similarity, rows: Array, least: float, method: str, dropping: Dropping
) -> None:
    """In a large cluster, the later half is searched against what the earlier half keeps."""
    if len(rows) <= _MOST_LEAVES * LEAF:
        _match_by_kernel(similarity, rows, least, dropping)
        return
    earlier, later = np.array_split(rows, 2)
    _match_by_halves(similarity, earlier, least, method, dropping)
    kept = earlier[dropping.match[earlier] < 0]
    match, values, _ = find_matches(similarity, later, kept, least, method)
    dropping.improve(later, match, values)
    _match_by_halves(similarity, later, least, method, dropping)


def _match_by_kernel(similarity: Similarity, rows: Array, least: float, dropping: Dropping) -> None:
    """The same rule. A block of rows meets only the rows kept so far, and then its own."""
    kept = rows[:0]
    for part in slices(len(rows), LEAF):
        block = rows[part]
        for run in slices(len(kept), LEAF):
            dropping.offer(block, similarity.between(block, kept[run]), kept[run], least)
        left = block[dropping.match[block] < 0]
        if not len(left):
            continue
        matrix = np.where(left < block[:, None], similarity.between(block, left), -np.inf)
        later, earlier = np.nonzero(matrix[np.isin(block, left)] >= least)
        is_kept = _kept_by_pairs(np.array([earlier, later]), len(left))
        dropping.offer(block, matrix[:, is_kept], left[is_kept], least)
        kept = np.append(kept, left[is_kept])
