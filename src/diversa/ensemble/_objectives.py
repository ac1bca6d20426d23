"""What fitted weights may minimise, on any subset of the members."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble import _simplex
from diversa.ensemble._bounds import divergence_from_uniform, pac_bayes
from diversa.ensemble._pairs import Pairs

# The weights of a vote minimise its certificate at this chance of failure.
_DELTA = 0.05
# The weight of a fallback, on samples that none of the weighted members held out.
_FALLBACK = 1e-3


class Solution(NamedTuple):
    """The best weights for some members, and the objective's value at them."""

    value: float
    members: tuple[int, ...]
    weights: Array


class Objective(ABC):
    #: The number of members to choose from.
    pool_size: int

    @abstractmethod
    def fit(self, members: tuple[int, ...]) -> Solution:
        """The best weights for these members."""

    @abstractmethod
    def screening_costs(self, fit: Solution, share: float) -> Array:
        """Per member of the pool, a quick estimate of the cost of adding it at this share.

        Only the order of the estimates counts: pruning fits just the lowest.
        """


class _Quadratic(Objective):
    """An objective that depends on the weights through their mean loss on pairs of members."""

    def __init__(self, pairs: Pairs) -> None:
        self.pool_size = len(pairs.losses)
        # Without held-out samples, assume the worst: that a member is as bad as the worst one,
        # and that the errors of a pair fully coincide.
        alone = pairs.losses.diagonal()
        alone = np.where(pairs.counts.diagonal() > 0, alone, alone.max())
        self.matrix = np.where(pairs.counts > 0, pairs.losses, np.sqrt(np.outer(alone, alone)))
        self.n = max(pairs.counts.min(), 1)

    def screening_costs(self, fit: Solution, share: float) -> Array:
        joint = self.matrix[:, list(fit.members)] @ fit.weights
        return 2 * (1 - share) * joint + share * self.matrix.diagonal()


class TandemBound(_Quadratic):
    """The tandem certificate itself, with the whole pool as its prior."""

    def fit(self, members: tuple[int, ...]) -> Solution:
        matrix = self.matrix[np.ix_(members, members)]

        def log_bound(w: Array) -> tuple[float, Array]:
            joint = matrix @ w
            x = min(max(float(w @ joint), 1e-300), 1 - 1e-9)
            divergence = 2 * divergence_from_uniform(w, self.pool_size)
            y = min(pac_bayes(x, divergence, self.n, _DELTA), 1 - 1e-12)
            # From kl(x, y) = budget, by implicit differentiation.
            by_budget = (1 - y) / (y - x)
            by_rate = by_budget * math.log(y * (1 - x) / (x * (1 - y)))
            return math.log(y), 2 * (by_rate * joint + by_budget * np.log(w) / self.n)

        value, weights = _simplex.minimize_over_softmax(log_bound, _equal(members))
        return Solution(value, members, weights)


class LeastSquares(_Quadratic):
    def fit(self, members: tuple[int, ...]) -> Solution:
        matrix = self.matrix[np.ix_(members, members)]
        sizes = np.sqrt(matrix.diagonal())
        if not sizes.all():
            return Solution(0.0, members, (sizes == 0) / np.sum(sizes == 0))
        values, vectors = np.linalg.eigh(matrix / sizes / sizes[:, None])
        # The shift shares weight evenly among identical members. With a mask, each pair has its
        # own samples and the matrix may be indefinite: then the shift is the size of that noise.
        values += max(1e-10, -2 * values[0])
        points = sizes[:, None] * vectors * np.sqrt(values)
        weights = _simplex.shortest_mean(points)
        return Solution(float(np.sum((weights @ points) ** 2)), members, weights)


class LeastAbsolute(Objective):
    def __init__(self, residuals: Array) -> None:
        self.pool_size, self._residuals = len(residuals), residuals

    def fit(self, members: tuple[int, ...]) -> Solution:
        residuals = _rows(self._residuals, members)
        weights = _simplex.least_absolute(residuals) if len(members) > 1 else np.ones(1)
        return Solution(float(np.abs(weights @ residuals).sum()), members, weights)

    def screening_costs(self, fit: Solution, share: float) -> Array:
        rest = (1 - share) * (fit.weights @ _rows(self._residuals, fit.members))
        return np.array([np.abs(rest + share * row).sum() for row in self._residuals])


class Likelihood(Objective):
    """The cross-entropy of the mixture. With a mask, a sample mixes only its held-out members."""

    def __init__(self, p: Array, mask: Array, counts: Array) -> None:
        self.pool_size = len(p)
        p = p if mask is None else p * mask
        largest = p.max(axis=0)
        useful = largest > 0  # elsewhere the loss is infinite whatever the weights
        if not useful.all():
            p = np.compress(useful, p, axis=1)
        self._p = p / largest[useful]
        self._mask = None if mask is None else mask[:, useful].astype(np.float64)
        counts = np.ones(self._p.shape[1]) if counts is None else counts[useful]
        self._shares = counts / counts.sum()
        if self._mask is not None:
            # A sample that none of a subset held out falls back on the pool's equal mixture.
            self._fallback = _FALLBACK * self._p.sum(axis=0) / self._mask.sum(axis=0)

    def fit(self, members: tuple[int, ...]) -> Solution:
        p, shares = _rows(self._p, members), self._shares
        mask = None if self._mask is None else _rows(self._mask, members)

        def loss(w: Array) -> tuple[float, Array]:
            mixed, total = self._mixture(w @ p, None if mask is None else w @ mask)
            slope = -(p @ (shares / mixed))
            if mask is not None:
                slope += mask @ (shares / total)
            return -float(np.log(mixed / total) @ shares), slope

        if mask is not None or not len(shares):
            value, weights = _simplex.minimize_over_softmax(loss, _equal(members))
            return Solution(value, members, weights)
        # A subset may give some sample 0 throughout, which must not stop the fit on the others.
        weights = _simplex.most_likely(p if len(members) == self.pool_size else p + 1e-100, shares)
        return Solution(loss(weights)[0], members, weights)

    def screening_costs(self, fit: Solution, share: float) -> Array:
        def shared(x: Array) -> Array:
            return (1 - share) * (fit.weights @ x[list(fit.members)]) + share * x

        mixed, total = self._mixture(
            shared(self._p), None if self._mask is None else shared(self._mask)
        )
        return -np.log(mixed / total) @ self._shares

    def _mixture(self, mixed: Array, total: Array) -> tuple[Array, Array]:
        """The numerator and the denominator of each sample's probability, neither of them 0."""
        if total is None:
            return mixed + 1e-100, 1.0
        return mixed + self._fallback, total + _FALLBACK


def _equal(members: tuple[int, ...]) -> Array:
    return np.full(len(members), 1 / len(members))


def _rows(x: Array, members: tuple[int, ...]) -> Array:
    """These members' rows, without a copy if they are the whole pool."""
    return x if members == tuple(range(len(x))) else x[list(members)]
