"""Exact greedy selection: at each step, every sample's cost."""

import numpy as np

from diversa import _memory, _progress
from diversa._arrays import Array, densify
from diversa.explain._gain import Quadrature, eigenpairs, score, sum_of_logs
from diversa.explain._rules import Rules
from diversa.kernels._base import Features, Similarity


def rank_at_most(similarity: Similarity, size: int) -> int:
    return min(size, similarity.dim) if isinstance(similarity, Features) else size


def pick(similarity: Similarity, rules: Rules) -> Array:
    """Fill ``rules.picks``, and return the score after each new one."""
    size, everyone = len(rules.picks) + rules.k, slice(None)
    span, rule = _Span(similarity, size), Quadrature.fine(size)
    for row in rules.chosen:
        rules.mark_duplicates(span.add(row))
    values, vectors = eigenpairs(span.sums)
    overlaps, sums = rule.overlaps(vectors.T @ span.features, values), []
    while rules.left:
        row = rules.best(everyone, rule.costs(overlaps), rules.ranks.min()) or 0
        rules.take(row)
        rules.mark_duplicates(span.add(row))
        values, vectors = eigenpairs(span.sums)
        sums.append(sum_of_logs(values))
        # Sherman and Morrison's formula, at every node at once.
        solved = (span.features[:, row] @ vectors / (values + rule.nodes[:, None])) @ vectors.T
        solved *= np.sqrt(np.maximum(1 - overlaps[:, row], 0))[:, None]
        products = solved @ span.features
        overlaps += np.square(products, out=products)
        _progress.report("Selecting", len(sums), rules.k)
    return score(np.array(sums), np.arange(size - rules.k, size) + 1)


class _Span:
    """Every sample's coordinates in the span of those picked, by Cholesky's method."""

    def __init__(self, similarity: Similarity, size: int) -> None:
        n, rank = similarity.n, rank_at_most(similarity, size)
        _memory.require(
            8 * n * (2 * rank + 100),
            f"picking {size:,} of {n:,} samples exactly",
            'Use method="pooled".',
        )
        self._block, self._same = similarity.blocks("float64"), similarity.sameness
        self._features, self._sums = np.empty((rank, n)), np.zeros((rank, rank))
        self._rank, self._residuals = 0, np.ones(n)

    @property
    def features(self) -> Array:
        """A column per sample."""
        return self._features[: self._rank]

    @property
    def sums(self) -> Array:
        """C, the sum of x x' over the picks."""
        return self._sums[: self._rank, : self._rank]

    def add(self, row: int) -> Array:
        """Returns the samples that duplicate this one."""
        alike = densify(self._block(slice(None), slice(row, row + 1)))[:, 0]
        if self._rank < len(self._features) and self._residuals[row] > 10 * self._same:
            new = (alike - self.features[:, row] @ self.features) / np.sqrt(self._residuals[row])
            reach = np.sqrt(np.maximum(self._residuals, 0))  # round-off must not lengthen a row
            self._features[self._rank] = new = np.clip(new, -reach, reach)
            self._residuals -= new**2
            self._rank += 1
        self.sums[:] += np.outer(self.features[:, row], self.features[:, row])
        return np.flatnonzero(alike >= 1 - self._same)
