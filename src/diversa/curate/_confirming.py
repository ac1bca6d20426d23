"""The search in which the kernel proposes pairs, and the samples' kind confirms them."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from diversa import _progress
from diversa._arrays import Array, slices
from diversa.curate._dropping import Dropping, batched, clusters_of, with_copies
from diversa.curate._links import lowest_linked
from diversa.curate._neighbors import find_links, find_matches
from diversa.curate._screen import LEAF
from diversa.curate._searches import Search, Twins
from diversa.kernels._base import Similarity
from diversa.kinds._base import Confirmation

# Of the rows that the kernel finds alike to one, this many of the nearest are judged.
_NEAREST = 4
# In a larger cluster, the copies of its first row are not compared with each other.
_CROWD = 4 * LEAF
_ROUND_OFF = 1e-9


class Confirmed(Search):
    """``lowest`` is the lowest threshold that will be asked for. ``bound`` may be slow."""

    def __init__(
        self,
        evidence: Confirmation,
        bound: Callable[[], Similarity],
        n: int,
        method: str,
        threshold: float,
        lowest: float,
    ) -> None:
        assert evidence.firsts is not None
        self._evidence, self._lowest, self._recall = evidence, lowest, 1.0
        self._known: dict[tuple[int, int], float] = {}
        self._twins = Twins(evidence.firsts, n) if n < len(evidence.firsts) else None
        least = evidence.proposed_from(lowest)
        super().__init__(evidence.firsts, n, "exact" if least is None else method)
        self.offset = n if self._twins else 0
        pairs = [evidence.candidates(lowest)]
        if least is not None and self._twins:
            pairs.append(self._proposed_against(bound(), self._twins, least))
        elif least is not None:
            pairs += self._proposed_within(bound(), least, threshold)
        self._candidates = defaultdict(list)
        for row, other in np.unique(np.hstack(pairs), axis=1).T.tolist():
            self._candidates[row].append(other)
        evidence.expect(np.unique(np.hstack(pairs)).tolist())

    def least(self, threshold: float) -> float:
        return threshold - _ROUND_OFF

    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        dropping = Dropping.of_none(np.arange(self.n), self._recall)
        match, least = dropping.match, self.least(threshold)
        for done, (row, others) in enumerate(self._candidates.items()):
            if done % 64 == 0:
                _progress.report("Confirming copies", done, len(self._candidates))
            # A row that was dropped stands for the one that it copies.
            kept = {o if o >= self.n or match[o] < 0 else int(match[o]) for o in others}
            value, best = max((self._similarity(row, other), -other) for other in kept)
            if value >= least:
                match[row], dropping.similarity[row] = -best, value
        if self._twins:
            firsts = self.firsts[: self.n]
            copied = dropping._replace(match=match[firsts], similarity=dropping.similarity[firsts])
            return self._twins.added_to(copied)
        return with_copies(
            dropping._replace(roots=np.where(match < 0, dropping.roots, match)), self.firsts
        )

    def are_alike(self, rows: Array, others: Array, roots: Array, threshold: float) -> Array:
        return roots[rows, None] == roots[others]

    def _similarity(self, row: int, other: int) -> float:
        if (row, other) not in self._known:
            self._known[row, other] = self._evidence.similarity(row, other, self._lowest)
        return self._known[row, other]

    def _proposed_against(self, similarity: Similarity, twins: Twins, least: float) -> Array:
        rows = twins.unmatched[self.firsts[twins.unmatched] == twins.unmatched]
        match, _, self._recall = find_matches(similarity, rows, twins.others, least, self.method)
        return _nearest(similarity, rows[match >= 0], twins.others, least, earlier_only=False)

    def _proposed_within(
        self, similarity: Similarity, least: float, threshold: float
    ) -> list[Array]:
        rows = np.flatnonzero(self.firsts == np.arange(self.n))
        links = find_links(similarity, rows, least, self.method)
        self._recall, pairs = links.recall, []
        for members in batched(clusters_of(lowest_linked(links.pairs, self.n))):
            if len(members) > _CROWD:
                copies = self._copies_of_first(similarity, members, least, threshold)
                pairs.append(np.array([copies, np.full(len(copies), members[0])]))
                members = np.setdiff1d(members, copies)
            members = np.sort(members)
            pairs.append(_nearest(similarity, members, members, least, earlier_only=True))
        return pairs

    def _copies_of_first(
        self, similarity: Similarity, members: Array, least: float, threshold: float
    ) -> Array:
        first, rest = int(members[0]), members[1:]
        near = rest[similarity.paired(rest, np.full(len(rest), first)) >= least].tolist()
        self._evidence.expect([first, *near])
        least = self.least(threshold)
        return np.array([row for row in near if self._similarity(row, first) >= least], int)


def _nearest(
    similarity: Similarity, rows: Array, others: Array, least: float, *, earlier_only: bool
) -> Array:
    """Pairs of each row with the few of ``others`` that are most like it. Both ascend."""
    pairs = [np.empty((2, 0), int)]
    for part in slices(len(rows), LEAF):
        block, found = rows[part], []
        for run in slices(part.stop if earlier_only else len(others), 8 * LEAF):
            matrix = similarity.between(block, others[run])
            if earlier_only:
                matrix[others[run] >= block[:, None]] = -np.inf
            most = min(_NEAREST, matrix.shape[1])
            columns = np.argpartition(-matrix, most - 1, axis=1)[:, :most]
            found.append((np.take_along_axis(matrix, columns, 1), others[run][columns]))
        values, candidates = map(np.hstack, zip(*found, strict=True))
        best = np.argsort(-values, axis=1, kind="stable")[:, :_NEAREST]
        i, j = np.nonzero(np.take_along_axis(values, best, 1) >= least)
        pairs.append(np.array([block[i], candidates[i, best[i, j]]]))
    return np.hstack(pairs)
