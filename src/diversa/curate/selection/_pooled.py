"""Approximate greedy selection, for thousands of picks.

Each round prices the samples that did best when last seen, and a share of the others in turn. It
then picks greedily from a shortlist of the best of those, whose costs it keeps up to date.

A kernel without features gets Nyström's. What they miss enters through each sample's *crowding*:
the sum of the squares of its unexplained similarities to the picks.
"""

import numpy as np

from diversa._core import _memory, _progress, _threads
from diversa._core._arrays import Array, cast, densify, slices, squared_lengths
from diversa.curate.selection._coverage import mark_duplicates
from diversa.curate.selection._greedy import Quadrature, eigenpairs
from diversa.curate.selection._rules import Rules
from diversa.explain._factor import factor
from diversa.kernels._similarity import Features, Similarity

_SHORTLIST = 4096
# A round takes at most this many picks, and there are at least this many rounds.
_ROUND, _ROUNDS = 64, 40
# How often each sample is priced in all.
_VISITS = 20
_LANDMARKS, _WIDEST = 1024, 2048


def pick_pooled(similarity: Similarity, rules: Rules) -> None:
    n, rng = similarity.n, np.random.default_rng(0)
    picked = _PickedSet(similarity, rules)
    per_round = min(_ROUND, -(-rules.k // _ROUNDS))
    share = max(_SHORTLIST, n * _VISITS * per_round // rules.k)
    turns, next_turn = rng.permutation(n), 0
    # How far each sample's merit was from the best, when it was last priced.
    shortfall = np.zeros(n)
    while rules.left:
        rank = rules.ranks.min()
        allowed = turns[rules.ranks[turns] == rank]
        leaders = allowed[_largest(-shortfall[allowed], _SHORTLIST)]
        others = allowed[(next_turn + np.arange(min(share, len(allowed)))) % len(allowed)]
        next_turn = (next_turn + share) % len(allowed)
        rows = np.union1d(leaders, others)
        merits = rules.merits(rows, picked.costs(rows))
        shortfall[rows] = merits.max() - merits
        # The best may all be of a few kinds, which a round would use up. So others join them.
        best = rows[_largest(merits, 3 * _SHORTLIST // 4)]
        shortlist = np.union1d(best, others[: _SHORTLIST // 4])
        picked.add(picked.pick_from(shortlist, min(per_round, rules.left), rank))
        _progress.report("Selecting", rules.k - rules.left, rules.k)


def _largest(values: Array, count: int) -> Array:
    return np.argpartition(-values, min(count, len(values) - 1))[:count]


class _PickedSet:
    def __init__(self, similarity: Similarity, rules: Rules) -> None:
        self._exact = isinstance(similarity, Features) and similarity.dim <= _WIDEST
        features = factor(similarity, "covariance" if self._exact else "nystrom", 0, _LANDMARKS)
        n, dim = features.n, features.dim
        # Features in float64 are held beside their copy in float32.
        entry_bytes = 12 if features.precision == "float64" else 4
        job = f"the features of {n:,} samples"
        _memory.require(entry_bytes * n * dim, job, "Select from a sample.")
        self._x = cast(features.whole(), "float32")
        self._block = None if self._exact else similarity.blocks("float32")
        self._residuals = np.maximum(1 - squared_lengths(self._x), 0 if self._exact else 1e-4)
        self._similarity, self._rules = similarity, rules
        self._rule = Quadrature.coarse(len(rules.picks) + rules.k)
        self._sums, self._crowding = np.zeros((dim, dim)), np.zeros(n, "float32")
        self.add(rules.picks)

    def add(self, rows: list[int]) -> None:
        for some in slices(len(rows), 256):
            self._compare(np.array(rows[some]))
        x = cast(self._x[rows], "float64")
        self._sums += x.T @ x
        self._values, vectors = eigenpairs(self._sums)
        self._axes = cast(vectors.T, "float32")

    def costs(self, rows: Array) -> Array:
        def priced(part: slice) -> Array:
            overlaps = self._rule.overlaps(self._axes @ self._x[rows[part]].T, self._values)
            return self._costs(overlaps, rows[part], self._crowding[rows[part]])

        costs: list[Array] = []
        _threads.for_each(priced, slices(len(rows), 1024), costs.append, threaded=True)
        return np.concatenate(costs)

    def pick_from(self, shortlist: Array, count: int, rank: int) -> list[int]:
        along, t = self._axes @ self._x[shortlist].T, self._rule.nodes[:, None]
        overlaps, crowding = self._rule.overlaps(along, self._values), self._crowding[shortlist]
        block, picks = self._similarity.subset(shortlist).blocks("float64"), list[int]()
        # At each node, (C + t)^-1 is its value when the round began, less the squares of these.
        updates = np.zeros((len(t), count, len(along)))
        while len(picks) < count:
            j = self._rules.best(shortlist, self._costs(overlaps, shortlist, crowding), rank)
            if j is None:
                break
            x = cast(along[:, j], "float64")
            residual = 0 if self._exact else self._residuals[shortlist[j]]
            solved = x / (self._values + t) - np.einsum("tb,tbd->td", updates @ x, updates)
            solved /= np.sqrt(1 + np.maximum(solved @ x, 0)[:, None] + residual / t)
            updates[:, len(picks)] = solved
            overlaps += np.square(cast(solved * np.sqrt(t / (1 + t)), "float32") @ along)
            alike = densify(block(slice(None), slice(j, j + 1)))[:, 0]
            if not self._exact:
                crowding += np.square(alike - along[:, j] @ along)
            picks.append(int(shortlist[j]))
            self._rules.take(picks[-1])
            self._rules.mark_duplicates(shortlist[alike >= 1 - self._similarity.sameness])
        return picks

    def _costs(self, overlaps: Array, rows: Array, crowding: Array) -> Array:
        if not self._exact:
            # As if part of the residual lay along one eigenvector of the picks' own residuals.
            t, residuals = cast(self._rule.nodes[:, None], "float32"), self._residuals[rows]
            eigenvalues = np.maximum(residuals, crowding / residuals)
            overlaps = overlaps + crowding / (eigenvalues + t) / (1 + t)
        return self._rule.costs(overlaps)

    def _compare(self, picks: Array) -> None:
        """Find these picks' duplicates among all samples, and add to the crowding."""

        def compare(rows: slice) -> None:
            alike = explained = self._x[picks] @ self._x[rows].T
            if self._block:
                alike = densify(self._block(rows, picks)).T
                self._crowding[rows] += np.square(alike - explained).sum(axis=0)
            numbers = np.arange(rows.start, rows.stop)
            mark_duplicates(self._similarity, self._rules, numbers, alike.max(axis=0), picks)

        parts = slices(self._similarity.n, 8192)
        _threads.for_each(compare, parts, threaded=True)
