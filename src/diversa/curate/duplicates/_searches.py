"""The searches for duplicates: the kernel decides alone, or it proposes and the kind confirms."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from diversa._core._arrays import Array, slices
from diversa.curate.duplicates._dropping import (
    Dropping,
    batched,
    clusters_of,
    drop_among,
    least_alike,
    with_copies,
)
from diversa.curate.duplicates._groups import LEFT_OUT
from diversa.curate.duplicates._neighbors import find_links, find_matches, lowest_linked
from diversa.curate.duplicates._screen import LEAF, Pairs, Screen, strips_of
from diversa.kernels._similarity import Similarity
from diversa.kinds._base import Confirmation, Leak

# Of the rows that the kernel finds alike to one, this many of the nearest are judged.
_NEAREST = 4
# In a larger cluster, the copies of its first row are not compared with each other.
_CROWD = 4 * LEAF
ROUND_OFF = 1e-9
# Pairs are judged in rounds, since which ones matter depends on the rows that are kept.
_ROUNDS = 8


class Search(ABC):
    """The rows that have ``groups`` may be dropped. ``firsts`` has every row's first copy."""

    #: What the rows of matches count from.
    offset = 0

    def __init__(self, firsts: Array, groups: Array, method: str) -> None:
        self.firsts, self.groups, self.n, self.method = firsts, groups, len(groups), method
        self.is_searched = groups != LEFT_OUT

    def distinct(self) -> Array:
        """The rows that are searched, and are no earlier one's copy."""
        return np.flatnonzero(self.is_searched & (self.firsts[: self.n] == np.arange(self.n)))

    @abstractmethod
    def least(self, threshold: float) -> float:
        """The threshold, less what round-off may take from a similarity."""

    @abstractmethod
    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        """``looser`` is the outcome at a lower threshold, whose unlinked rows stay so."""

    def are_alike(self, rows: Array, others: Array, roots: Array, threshold: float) -> Array:
        """Which of ``rows`` duplicate which of ``others``. ``roots`` are those at the threshold."""
        return roots[rows, None] == roots[others]

    def at_each(self, ascending: Sequence[float], looser: Dropping | None = None) -> list[Dropping]:
        outcomes = []
        for threshold in ascending:
            looser = self.at(threshold, looser)
            outcomes.append(looser)
        return outcomes


class KernelSearch(Search):
    """``identities`` has each row's first copy at a threshold of 1, where the kind decides that."""

    def __init__(
        self,
        similarity: Similarity,
        firsts: Array,
        groups: Array,
        method: str,
        identities: Array | None,
    ) -> None:
        super().__init__(firsts, groups, method)
        self.similarity, self._identities = similarity, identities
        #: How many pairs a search at one threshold has to rule on.
        self.pairs = np.square(np.bincount(groups[self.is_searched]), dtype=float).sum() / 2

    @abstractmethod
    def nearest(self, rows: Array, kept: Array, threshold: float) -> Dropping:
        """For some of the kept rows, the matches that a lower threshold would give them."""

    def least(self, threshold: float) -> float:
        return least_alike(self.similarity, threshold)

    def are_alike(self, rows: Array, others: Array, roots: Array, threshold: float) -> Array:
        if threshold == 1 and self._identities is not None:
            return super().are_alike(rows, others, roots, threshold)
        (down, i), (across, j) = (
            np.unique(self.firsts[x], return_inverse=True) for x in (rows, others)
        )
        return (self.similarity.between(down, across) >= self.least(threshold))[np.ix_(i, j)]


class Within(KernelSearch):
    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        if threshold == 1 and self._identities is not None:
            return with_copies(Dropping.of_none(np.arange(self.n)), self._identities)
        rows = self.distinct()
        if looser:
            roots = looser.roots[rows]
            rows = rows[np.bincount(roots)[roots] > 1]
        return with_copies(drop_among(self.similarity, rows, threshold, self.method), self.firsts)

    def nearest(self, rows: Array, kept: Array, threshold: float) -> Dropping:
        dropping = Dropping.of_none(np.arange(self.n))
        screen = Screen(self.similarity, self.least(threshold), None)
        strips = strips_of(rows, kept, np.greater)
        screen.search(strips, _best, lambda pairs: dropping.improve(*pairs), "Previewing")
        return dropping


class Twins:
    """The samples that are identical to a row of the other set, which comes after the n of them."""

    def __init__(self, firsts: Array, n: int) -> None:
        kinds, places = np.unique(firsts[n:], return_index=True)
        #: The other set, without its own repeats.
        self.others = n + np.sort(places)
        twin_of_kind = np.full(len(firsts), -1)
        twin_of_kind[kinds] = n + places
        self._twins = twin_of_kind[firsts[:n]]
        self.unmatched = np.flatnonzero(self._twins < 0)

    def added_to(self, dropping: Dropping) -> Dropping:
        has_twin = self._twins >= 0
        dropping.match[has_twin], dropping.similarity[has_twin] = self._twins[has_twin], 1
        return dropping


class Against(KernelSearch):
    def __init__(
        self,
        similarity: Similarity,
        firsts: Array,
        groups: Array,
        method: str,
        identities: Array | None,
    ) -> None:
        super().__init__(similarity, firsts, groups, method, identities)
        self.offset, self._twins = self.n, Twins(firsts, self.n)
        self.pairs = self.n * len(self._twins.others)

    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        if threshold == 1 and self._identities is not None:
            return Twins(self._identities, self.n).added_to(Dropping.of_none(np.arange(self.n)))
        if looser:
            is_match = looser.similarity >= self.least(threshold)
            return looser._replace(
                match=np.where(is_match, looser.match, -1),
                similarity=np.where(is_match, looser.similarity, np.nan),
            )
        return self._twins.added_to(self._matched(self._twins.unmatched, threshold, self.method))

    def nearest(self, rows: Array, kept: Array, threshold: float) -> Dropping:
        return self._matched(rows, threshold, "exact")

    def _matched(self, rows: Array, threshold: float, method: str) -> Dropping:
        least = self.least(threshold)
        matches = find_matches(self.similarity, rows, self._twins.others, least, method)
        dropping = Dropping.of_none(np.arange(self.n), matches.recall)
        dropping.match[rows], dropping.similarity[rows] = matches.match, matches.similarity
        return dropping


class Confirmed(Search):
    """``lowest`` is the lowest threshold that will be asked for.

    ``bound`` gives the kernel's similarity, which may be slow, and is needed only if it proposes.
    """

    def __init__(
        self,
        evidence: Confirmation,
        bound: Callable[[], Similarity] | None,
        groups: Array,
        method: str,
        threshold: float,
        lowest: float,
    ) -> None:
        assert evidence.firsts is not None
        self._evidence, self._lowest, self._recall = evidence, lowest, 1.0
        self._known: dict[tuple[int, int], float] = {}
        n = len(groups)
        self._twins = Twins(evidence.firsts, n) if n < len(evidence.firsts) else None
        least = evidence.proposed_from(lowest)
        super().__init__(evidence.firsts, groups, "exact" if least is None else method)
        self.offset = n if self._twins else 0
        pairs = [evidence.candidates(lowest)]
        if bound and least is not None and self._twins:
            pairs.append(self._proposed_against(bound(), self._twins, least))
        elif bound and least is not None:
            pairs += self._proposed_within(bound(), least, threshold)
        every = np.hstack(pairs)
        self._candidates: dict[int, list[int]] = defaultdict(list)
        for row, other in every[:, np.argsort(every[0], kind="stable")].T.tolist():
            self._candidates[row].append(other)
        evidence.expect(np.unique(every).tolist())

    def least(self, threshold: float) -> float:
        return threshold - ROUND_OFF

    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        # Each threshold asks for its own pairs, so that a preview changes no result.
        judged: dict[int, set[int]] = {row: set() for row in self._candidates}
        wanted = [(row, others[0]) for row, others in self._candidates.items()]
        for _ in range(_ROUNDS):
            self._judge(wanted)
            for row, other in wanted:
                judged[row].add(other)
            dropping, wanted = self._in_order(judged, self.least(threshold))
            if not wanted:
                break
        match = dropping.match
        if self._twins:
            firsts = self.firsts[: self.n]
            copied = dropping._replace(match=match[firsts], similarity=dropping.similarity[firsts])
            return self._twins.added_to(copied)
        return with_copies(
            dropping._replace(roots=np.where(match < 0, dropping.roots, match)), self.firsts
        )

    def _in_order(
        self, judged: dict[int, set[int]], least: float
    ) -> tuple[Dropping, list[tuple[int, int]]]:
        """What goes by the pairs that were judged, and the further pairs that this calls for."""
        matches: dict[int, int] = {}
        dropping, wanted = Dropping.of_none(np.arange(self.n), self._recall), []
        for row, others in self._candidates.items():
            kept = (other for other in judged[row] if other not in matches)
            value, best = max(((self._known[row, o], -o) for o in kept), default=(-1, 0))
            if value >= least:
                matches[row] = dropping.match[row] = -best
                dropping.similarity[row] = value
            # A row that was dropped stands for the one that it copies.
            wanted += [(row, o) for o in {matches.get(o, o) for o in others} - judged[row]]
        return dropping, wanted

    def _judge(self, pairs: list[tuple[int, int]]) -> None:
        if new := [pair for pair in pairs if pair not in self._known]:
            values = self._evidence.similarities(np.array(new).T, self._lowest)
            self._known.update(zip(new, values, strict=True))

    def _proposed_against(self, similarity: Similarity, twins: Twins, least: float) -> Array:
        rows = twins.unmatched[self.firsts[twins.unmatched] == twins.unmatched]
        match, _, self._recall = find_matches(similarity, rows, twins.others, least, self.method)
        return _nearest(similarity, rows[match >= 0], twins.others, least, earlier_only=False)

    def _proposed_within(
        self, similarity: Similarity, least: float, threshold: float
    ) -> list[Array]:
        links = find_links(similarity, self.distinct(), least, self.method)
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
        self._judge([(row, first) for row in near])
        least = self.least(threshold)
        return np.array([row for row in near if self._known[row, first] >= least], int)


class WithLeaks(Search):
    """A search against another set, and the rows that contain its items."""

    def __init__(self, copies: Search, leaks: list[Leak]) -> None:
        super().__init__(copies.firsts, copies.groups, copies.method)
        self._copies, self.offset = copies, copies.offset
        rows, items, similarities, _, _ = map(np.array, zip(*sorted(leaks), strict=True))
        self._best = _best(Pairs(rows, items + self.offset, similarities))

    def least(self, threshold: float) -> float:
        return self._copies.least(threshold)

    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        dropping = self._copies.at(threshold)
        dropping.improve(*self._best, self.least(threshold))
        return dropping


def _best(pairs: Pairs) -> Pairs:
    """Each row's most alike pair."""
    order = np.argsort(-pairs.similarities, kind="stable")
    best = order[np.unique(pairs.down[order], return_index=True)[1]]
    return Pairs(*(values[best] for values in pairs))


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
