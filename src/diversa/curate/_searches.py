"""What every search for duplicates can do, and the two in which the kernel decides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from diversa._arrays import Array
from diversa.curate._dropping import Dropping, drop_among, least_alike, with_copies
from diversa.curate._neighbors import find_matches
from diversa.curate._screen import Pairs, Screen, strips_of
from diversa.kernels._base import Similarity


class Search(ABC):
    """The first n rows may be dropped. ``firsts`` has each row's first copy."""

    #: What the rows of matches count from.
    offset = 0

    def __init__(self, firsts: Array, n: int, method: str) -> None:
        self.firsts, self.n, self.method = firsts, n, method

    @abstractmethod
    def least(self, threshold: float) -> float:
        """The threshold, less what round-off may take from a similarity."""

    @abstractmethod
    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        """``looser`` is the outcome at a lower threshold, whose unlinked rows stay so."""

    @abstractmethod
    def are_alike(self, rows: Array, others: Array, roots: Array, threshold: float) -> Array:
        """Which of ``rows`` duplicate which of ``others``. ``roots`` are those at the threshold."""

    def at_each(self, ascending: Sequence[float], looser: Dropping | None = None) -> list[Dropping]:
        outcomes = []
        for threshold in ascending:
            looser = self.at(threshold, looser)
            outcomes.append(looser)
        return outcomes


class KernelSearch(Search):
    """``identities`` has each row's first copy at a threshold of 1, where the kind decides that."""

    def __init__(
        self, similarity: Similarity, firsts: Array, n: int, method: str, identities: Array | None
    ) -> None:
        super().__init__(firsts, n, method)
        self.similarity, self._identities = similarity, identities
        #: How many pairs a search at one threshold has to rule on.
        self.pairs = n**2 / 2

    @abstractmethod
    def nearest(self, rows: Array, kept: Array, threshold: float) -> Dropping:
        """For some of the kept rows, the matches that a lower threshold would give them."""

    def least(self, threshold: float) -> float:
        return least_alike(self.similarity, threshold)

    def are_alike(self, rows: Array, others: Array, roots: Array, threshold: float) -> Array:
        if threshold == 1 and self._identities is not None:
            return roots[rows, None] == roots[others]
        (down, i), (across, j) = (
            np.unique(self.firsts[x], return_inverse=True) for x in (rows, others)
        )
        return (self.similarity.between(down, across) >= self.least(threshold))[np.ix_(i, j)]


class Within(KernelSearch):
    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        if threshold == 1 and self._identities is not None:
            return with_copies(Dropping.of_none(np.arange(self.n)), self._identities)
        rows = np.flatnonzero(self.firsts == np.arange(self.n))
        if looser:
            roots = looser.roots[rows]
            rows = rows[np.bincount(roots)[roots] > 1]
        return with_copies(drop_among(self.similarity, rows, threshold, self.method), self.firsts)

    def nearest(self, rows: Array, kept: Array, threshold: float) -> Dropping:
        least = self.least(threshold)
        dropping = Dropping.of_none(np.arange(self.n))

        def keep_better(pairs: Pairs) -> None:
            for row, match, value in zip(*pairs, strict=True):
                if not dropping.similarity[row] >= value:
                    dropping.match[row], dropping.similarity[row] = match, value

        strips = strips_of(rows, kept, np.greater)
        Screen(self.similarity, least, None).search(strips, _best, keep_better, "Previewing")
        return dropping


def _best(pairs: Pairs) -> Pairs:
    """Each row's most alike pair."""
    order = np.argsort(-pairs.similarities, kind="stable")
    best = order[np.unique(pairs.down[order], return_index=True)[1]]
    return Pairs(*(values[best] for values in pairs))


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
        self, similarity: Similarity, firsts: Array, n: int, method: str, identities: Array | None
    ) -> None:
        super().__init__(similarity, firsts, n, method, identities)
        self.offset, self._twins = n, Twins(firsts, n)
        self.pairs = n * len(self._twins.others)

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
