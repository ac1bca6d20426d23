"""Exact greedy selection for the Vendi score: at each step, the best of all samples.

No candidate needs an eigendecomposition of its own. Let l be the eigenvalues of the m chosen
samples' similarity matrix, and S the sum of l ln l. Then ``ln score = ln m - S / m``. A sample's
*cost* is what it would add to S: nothing if it is unlike them all. With its features x and their
sum C of x x', that is

    cost = -integral over t > 0 of ln(1 - overlap_t) dt,   overlap_t = x' C (C + t)^-1 x / (1 + t).
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diversa._core import _memory, _progress
from diversa._core._arrays import Array, densify, slices
from diversa._core._errors import message
from diversa.curate.selection._rules import Rules
from diversa.explain._factor import factor
from diversa.kernels._similarity import Features, Similarity
from diversa.spectral._choice import Request, solve

# Scores that are interpolated are solved at this many sizes.
_SIZES = 40
# Up to this many samples, all sizes are solved in one call of LAPACK.
_FEW = 64
_WIDEST = 2048
# The most samples whose own matrix is factored, to be exact under any kernel.
_MOST_FACTORED = 1000

# The limits of ``pick_few``.
_MOST_SAMPLES, _MOST_PICKS = 1000, 25

# For each pick, this many of the most promising samples are priced first.
_LEADERS = 16
_ROUND_OFF = 1e-6


class Quadrature(NamedTuple):
    nodes: Array
    weights: Array

    @classmethod
    @functools.lru_cache(maxsize=32)
    def fine(cls, size: int) -> "Quadrature":
        """Good to about 1e-9, for sets of up to this size."""
        return cls._of(size, 0.8, -7.0, 3.0)

    @classmethod
    def coarse(cls, size: int) -> "Quadrature":
        """Enough to rank samples, at nodes that float32 can take."""
        return cls._of(size, 1.6, -4.0, 1.0)

    @classmethod
    def _of(cls, size: int, step: float, start: float, tails: float) -> "Quadrature":
        """The trapezoid rule in ln t, which races through both tails."""
        end = math.log(size) + 1
        s = np.arange(start - tails, end + tails + step, step)
        below, above = np.exp(start - s), np.exp(s - end)
        nodes = np.exp(s - below + above)
        return cls(nodes, step * nodes * (1 + below + above))

    def overlaps(self, along: Array, values: Array) -> Array:
        """A row per node, from the samples' coordinates on C's eigenvectors, a column each."""
        t = self.nodes[:, None]
        return (values / (values + t) / (1 + t)).astype(along.dtype) @ np.square(along)

    def costs(self, overlaps: Array) -> Array:
        # A sample within the set's span has 1 - overlap of about t, and never less.
        most = np.minimum(1 / (1 + self.nodes), 1 - np.finfo(overlaps.dtype).eps)
        logs = np.minimum(overlaps, most.astype(overlaps.dtype)[:, None])
        np.log1p(np.negative(logs, out=logs), out=logs)
        return -self.weights.astype(logs.dtype) @ logs


def pick_greedily(similarity: Similarity, rules: Rules) -> Array:
    """Fill ``rules.picks``, and return the score after each new one."""
    size = len(rules.picks) + rules.k
    span, rule = _Subspace(similarity, size), Quadrature.fine(size)
    for i, row in enumerate(rules.chosen):
        rules.mark_duplicates(span.add(row, rules.chosen[i : i + _LEADERS]))
    values, vectors = eigenpairs(span.sums)
    overlaps, sums = rule.overlaps(vectors.T @ span.features, values), []
    costs = np.zeros(similarity.n)
    while rules.left:
        row, likely = _best(rules, rule, overlaps, costs)
        rules.take(row)
        rules.mark_duplicates(span.add(row, likely))
        values, vectors = eigenpairs(span.sums)
        sums.append(sum_of_logs(values))
        # Sherman and Morrison's formula, at every node at once.
        solved = (span.features[:, row] @ vectors / (values + rule.nodes[:, None])) @ vectors.T
        solved *= np.sqrt(np.maximum(1 - overlaps[:, row], 0))[:, None]
        products = solved @ span.features
        overlaps += np.square(products, out=products)
        _progress.report("Selecting", len(sums), rules.k)
    return score(np.array(sums), np.arange(size - rules.k, size) + 1)


def are_few(similarity: Similarity, rules: Rules) -> bool:
    """Whether ``pick_few`` serves. A user's matrix may be too rough for the smallest nodes."""
    size = len(rules.picks) + rules.k
    return similarity.n <= _MOST_SAMPLES and size <= _MOST_PICKS and not similarity.from_user


def pick_few(similarity: Similarity, rules: Rules) -> Array:
    """As ``pick_greedily``, for a few samples from a few, as in reranking, in few calls of NumPy.

    With K the picks' matrix, a sample's overlap at a node t is the squared length of its line in
    the Cholesky factor of (K + t) / (1 + t). The factors of all the nodes grow together.
    """
    n, start = similarity.n, len(rules.picks)
    size, same = start + rules.k, 1 - similarity.sameness
    nodes, weights = Quadrature.fine(size)
    block, shrink = similarity.blocks("float64"), 1 / (1 + nodes[:, None])
    factors, costs, paid = np.empty((len(nodes), size, n)), np.zeros(n), []
    # The overlaps are kept negated, for log1p. Only round-off takes one past its least.
    negated, least = np.zeros((len(nodes), n)), np.repeat(-shrink, n, axis=1)
    for step in range(size):
        if step >= start:
            best = rules.best(slice(None), costs, rules.ranks.min())
            assert best is not None
            rules.take(best)
        row = rules.picks[step]
        paid.append(costs[row])
        if step == size - 1:
            break
        alike = densify(block(slice(row, row + 1), slice(None)))[0]
        rules.mark_duplicates(alike >= same)
        new = factors[:, step]
        np.subtract(shrink * alike, (factors[:, None, :step, row] @ factors[:, :step])[:, 0], new)
        new *= (1 + negated[:, row, None]) ** -0.5
        np.maximum(negated - new * new, least, out=negated)
        costs = -(weights @ np.log1p(negated))
    return score(np.cumsum(paid), np.arange(1, size + 1))[start:]


def scores(similarity: Similarity) -> Array:
    """The Vendi score of the first sample, of the first two, and so on."""
    if similarity.n <= _FEW:
        return _few(similarity)
    if isinstance(similarity, Features) and similarity.dim <= _WIDEST:
        return _exact(similarity.n, similarity.dim, lambda rows: similarity.rows(rows, "float64"))
    if similarity.n <= _MOST_FACTORED:
        features = factor(similarity, "dense", 0)
        return _exact(features.n, features.dim, features.rows)
    return _interpolated(similarity)


def rank_at_most(similarity: Similarity, size: int) -> int:
    return min(size, similarity.dim) if isinstance(similarity, Features) else size


def _best(rules: Rules, rule: Quadrature, overlaps: Array, costs: Array) -> tuple[int, Array]:
    """The next pick, and those that may follow it.

    A cost never falls, and is at least the sum of the overlaps. So ``costs`` holds lower bounds,
    and only those samples are priced whose bound could still beat the leaders.
    """
    rank = rules.ranks.min()
    np.maximum(costs, rule.weights @ overlaps, out=costs)
    upper_bounds = np.where(rules.ranks == rank, rules.merits(slice(None), costs), -np.inf)
    leaders = np.argpartition(-upper_bounds, min(_LEADERS, len(upper_bounds) - 1))[:_LEADERS]
    leaders = leaders[rules.ranks[leaders] == rank]
    reached = rules.merits(leaders, rule.costs(overlaps[:, leaders])).max()
    rivals = np.flatnonzero(upper_bounds >= reached - _ROUND_OFF * (1 + abs(reached)))
    costs[rivals] = rule.costs(overlaps[:, rivals])
    return int(rivals[rules.best(rivals, costs[rivals], rank)]), leaders


class _Subspace:
    """Every sample's coordinates in the span of those picked, by Cholesky's method."""

    def __init__(self, similarity: Similarity, size: int) -> None:
        n, rank = similarity.n, rank_at_most(similarity, size)
        _memory.require(
            8 * n * (2 * rank + 200),
            f"picking {size:,} of {n:,} samples exactly",
            message("Use {--method:pooled}."),
        )
        self._block, self._same = similarity.blocks("float64"), similarity.sameness
        self._features, self._sums = np.empty((rank, n)), np.zeros((rank, rank))
        self._rank, self._residuals = 0, np.ones(n)
        self._alike: dict[int, Array] = {}

    @property
    def features(self) -> Array:
        """A column per sample."""
        return self._features[: self._rank]

    @property
    def sums(self) -> Array:
        """C, the sum of x x' over the picks."""
        return self._sums[: self._rank, : self._rank]

    def add(self, row: int, likely: Array) -> Array:
        """Returns the samples that duplicate this one. The ``likely`` ones may be added next."""
        if row not in self._alike:  # a pass over the samples costs much the same for several
            rows = np.union1d([i for i in likely.tolist() if i not in self._alike], row).astype(int)
            block = np.ascontiguousarray(densify(self._block(slice(None), rows)).T)
            recent = list(self._alike.items())[-3 * _LEADERS :]
            self._alike = dict([*recent, *zip(rows.tolist(), block, strict=True)])
        alike = self._alike.pop(row)
        if self._rank < len(self._features) and self._residuals[row] > 10 * self._same:
            new = (alike - self.features[:, row] @ self.features) / np.sqrt(self._residuals[row])
            reach = np.sqrt(np.maximum(self._residuals, 0))  # round-off must not lengthen a row
            self._features[self._rank] = new = np.clip(new, -reach, reach)
            self._residuals -= new**2
            self._rank += 1
        self.sums[:] += np.outer(self.features[:, row], self.features[:, row])
        return np.flatnonzero(alike >= 1 - self._same)


def _few(similarity: Similarity) -> Array:
    sizes = np.arange(1, similarity.n + 1)
    matrix = densify(similarity.blocks("float64")(slice(None), slice(None)))
    is_in = np.maximum(sizes, sizes[:, None]) <= sizes[:, None, None]
    values = np.maximum(np.linalg.eigvalsh(matrix * is_in), 1e-300)
    return score(np.vecdot(values, np.log(values)), sizes)


def _exact(n: int, dim: int, features: Callable[[slice], Array]) -> Array:
    """At each node, a block's Cholesky factor has its samples' successive costs on the diagonal."""
    rule, total, sums = Quadrature.fine(n), np.zeros((dim, dim)), []
    for rows in slices(n, 256):
        x = densify(features(rows))
        values, vectors = eigenpairs(total)
        along, costs = x @ vectors, np.zeros(len(x))
        for t, weight in zip(*rule, strict=True):
            if t > 1e-11:
                costs += weight * (np.log1p(1 / t) - _log_pivots(along / np.sqrt(values + t)))
        sums.append(sum_of_logs(values) + np.cumsum(costs))
        total += x.T @ x
    return score(np.concatenate(sums), np.arange(n) + 1)


def _log_pivots(x: Array) -> Array:
    """The logarithms of the Cholesky pivots of I + x x', accurate even where they are near 0."""
    products = x @ x.T
    lower = np.tril(np.linalg.cholesky(products + np.eye(len(x))), -1)
    return np.log1p(np.maximum(products.diagonal() - np.vecdot(lower, lower), 0))


def _interpolated(similarity: Similarity) -> Array:
    """Solved at some sizes, the last among them, and interpolated between those."""
    sizes = np.unique(np.geomspace(1, similarity.n, _SIZES).round().astype(int))
    request, logs = Request.auto(1), []
    for size in sizes:
        _progress.report("Scoring the picks")
        logs.append(np.log(solve(similarity.subset(np.arange(size)), request, None).vendi()))
    return np.exp(np.interp(np.log(np.arange(similarity.n) + 1), np.log(sizes), logs))


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values, 0), vectors


def sum_of_logs(values: Array) -> float:
    """S, the sum of l ln l."""
    values = values[values > 0]
    return float(values @ np.log(values))


def score(sums: Array, sizes: Array) -> Array:
    return np.maximum(sizes * np.exp(-sums / sizes), 1)
