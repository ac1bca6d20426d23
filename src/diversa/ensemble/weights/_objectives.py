"""What fitted weights may minimise, and the solvers that find them on the simplex."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, slices
from diversa.ensemble.weights._sums import gram

# The weights of a vote minimise its certificate at this chance of failure.
_DELTA = 0.05
# The weight of a fallback, on samples that none of the weighted members held out.
_FALLBACK = 1e-3
_PRECISELY = {"ftol": 1e-14, "gtol": 1e-9, "maxiter": 1000}
# A convex fit ends once it is proved to be this close to its optimum.
_GAP = 1e-9


class PairLosses(NamedTuple):
    """Each pair's mean loss, members x members, over the samples that both members held out."""

    losses: Array
    #: How many samples that is. Where it is 0, the loss is 0 too.
    counts: Array


def pair_losses(
    pair_sums: Callable[[Array, Array], Array], evidence: Array, mask: Array, counts: Array = None
) -> PairLosses:
    """The mean loss of each pair, from ``pair_sums`` of each block of the evidence.

    ``counts`` are the samples' weights. They reach ``pair_sums`` through the mask, as a square root
    for each member of a pair.
    """
    m, n = evidence.shape[:2]
    sums = np.zeros((m, m))
    totals = np.zeros((m, m))
    for rows in slices(n, max(64, 2**20 // evidence[:, 0].size)):
        held_out = None if mask is None else mask[:, rows]
        if counts is not None:
            held_out = np.sqrt(counts[rows]) * (np.ones((m, 1)) if mask is None else held_out)
        block = evidence[:, rows]
        sums += pair_sums(block, held_out)
        totals += block.shape[1] if held_out is None else gram(held_out)
    return PairLosses(sums / np.where(totals > 0, totals, 1), totals)


def residual_pair_sums(residuals: Array, mask: Array) -> Array:
    """The sums of the pair loss (h - y)(h' - y). Residuals are members x samples x outputs."""
    residuals = residuals.astype(np.float64, copy=False)
    return gram(residuals if mask is None else residuals * mask[:, :, None]) / residuals.shape[2]


def kl_upper(x: float, budget: float) -> float:
    """The largest y whose binary divergence kl(x, y) is at most the budget."""
    x = min(max(x, 0.0), 1.0)
    low, high = x, 1.0
    while low < (y := (low + high) / 2) < high:
        divergence = (1 - x) * math.log1p((y - x) / (1 - y))
        if x:
            divergence += x * math.log(x / y)
        low, high = (y, high) if divergence <= budget else (low, y)
    return high  # the upper end of the bracket, so that round-off never tightens a bound


def divergence_from_uniform(weights: Array, n_members: int) -> float:
    """The KL divergence of the weights from equal weights on the whole pool."""
    present = weights[weights > 0]
    return max(float(present @ np.log(present * n_members)), 0.0)


def pac_bayes(rate: float, divergence: float, n: float, delta: float) -> float:
    """An upper bound on the true rate. With probability 1 - delta, it holds for all weights."""
    if n < 1:
        return 1.0
    return kl_upper(rate, (divergence + math.log(2 * math.sqrt(n) / delta)) / n)


class Solution(NamedTuple):
    """The best weights for some members, and the objective's value at them."""

    value: float
    members: tuple[int, ...]
    weights: Array


class Objective(ABC):
    #: The number of members to choose from.
    pool_size: int
    #: How many of the best sketches are worth a fit.
    finalists = 1

    @abstractmethod
    def fit(self, members: tuple[int, ...]) -> Solution:
        """The best weights for these members."""

    def sketch(self, members: tuple[int, ...]) -> Solution:
        """Weights that are good enough to compare subsets by, where ``fit`` would be slow."""
        return self.fit(members)

    @abstractmethod
    def screening_costs(self, fit: Solution, share: float) -> Array:
        """Per member of the pool, a quick estimate of the cost of adding it at this share.

        Only the order of the estimates counts: pruning fits just the lowest.
        """


class _Quadratic(Objective):
    """An objective that depends on the weights through their mean loss on pairs of members."""

    def __init__(self, pairs: PairLosses) -> None:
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

        value, weights = minimize_over_softmax(log_bound, _equal(members))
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
        weights = _shortest_mean(points)
        return Solution(float(np.sum((weights @ points) ** 2)), members, weights)


class LeastAbsolute(Objective):
    def __init__(self, residuals: Array) -> None:
        self.pool_size, self._residuals = len(residuals), residuals

    def fit(self, members: tuple[int, ...]) -> Solution:
        residuals = _rows(self._residuals, members)
        weights = _least_absolute(residuals) if len(members) > 1 else np.ones(1)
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
            value, weights = minimize_over_softmax(loss, _equal(members))
            return Solution(value, members, weights)
        # A subset may give some sample 0 throughout, which must not stop the fit on the others.
        weights = _most_likely(p if len(members) == self.pool_size else p + 1e-100, shares)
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


def minimize_over_softmax(
    function: Callable[[Array], tuple[float, Array]], start: Array, **stopping: Any
) -> tuple[float, Array]:
    """The least value of ``function`` and its weights, by L-BFGS on their logits.

    ``function`` gives a value and its gradient in the weights.
    """
    from scipy.optimize import minimize

    def softmax(logits: Array) -> Array:
        shares = np.exp(logits - logits.max())
        return shares / shares.sum()

    def in_logits(logits: Array) -> tuple[float, Array]:
        weights = softmax(logits)
        value, slope = function(weights)
        return value, weights * (slope - weights @ slope)

    logits = np.log(np.maximum(start * len(start), 1e-4))
    limits = [(-20.0, 20.0)] * len(start)
    options = _PRECISELY | stopping
    best = minimize(in_logits, logits, jac=True, method="L-BFGS-B", bounds=limits, options=options)
    return float(best.fun), softmax(best.x)


def _shortest_mean(points: Array) -> Array:
    """The weights under which the mean of these rows is nearest the origin."""
    from scipy.optimize import nnls

    lengths = np.linalg.norm(points, axis=1)
    if not lengths.all():
        return (lengths == 0) / np.sum(lengths == 0)
    # The u >= 0 that minimises |Ru|^2 + (c'u - 1)^2 is a multiple of the minimiser on c'u = 1.
    inverse = lengths.min() / lengths
    target = np.append(np.zeros(points.shape[1]), 1)
    u, _ = nnls(np.vstack([points.T / lengths, inverse]), target, maxiter=100 * len(points))
    return u * inverse / (u @ inverse)


def _most_likely(p: Array, counts: Array) -> Array:
    """The weights that maximise ``counts @ log(weights @ p)``, by Newton's method."""
    m, n = p.shape
    shares, weights = counts / counts.sum(), np.full(m, 1 / m)
    if m > 10 and n > 200 * m:  # start from a fit to an eighth of the samples, which is cheaper
        weights = 0.98 * _most_likely(np.ascontiguousarray(p[:, ::8]), counts[::8]) + 0.02 / m

    def loss(mixed: Array) -> float:
        with np.errstate(divide="ignore"):
            return -float(shares @ np.log(mixed))

    mixed = weights @ p
    for _ in range(200):
        gradient = 1 - p @ (shares / mixed)
        if gradient.min() > -_GAP:
            break
        # A member without weight, whose gradient points outwards, sits this step out.
        active = np.flatnonzero((weights > 0) | (gradient < 0))
        hessian = np.zeros((len(active), len(active)))
        for rows in slices(n, max(64, 2**17 // m)):
            ratios = p[active, rows] / mixed[rows] - 1
            ratios *= np.sqrt(shares[rows])
            hessian += ratios @ ratios.T
        target = np.zeros(m)
        target[active] = _newton_target(hessian, gradient[active], weights[active])
        step, mixed = _backtracked(loss, mixed, target @ p)
        if not step:
            break
        weights = (1 - step) * weights + step * target
    return weights


def _least_absolute(residuals: Array) -> Array:
    """The weights that minimise the sum of ``abs(weights @ residuals)``.

    Near the optimum, only the smallest residuals can still change their sign. So the linear
    programme holds just those, and the others at their signs (Portnoy and Koenker 1997). Its
    value is a lower bound, and once no held sign is wrong, it is reached.
    """
    m, n = residuals.shape
    size = 3 * m + 100
    weights = _near_least_absolute(residuals, size) if n > size else np.full(m, 1 / m)
    mixed = weights @ residuals
    spread = np.abs(residuals[np.argsort(-weights)[:8]] - mixed).mean(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = np.abs(mixed) / spread  # NaN, which sorts last, where no member errs
    signs, is_free = np.sign(mixed), np.zeros(n, bool)
    while True:
        is_free[np.argpartition(distance, min(size, n) - 1)[:size]] = True
        held = np.where(is_free, 0, signs)
        weights = _linear_programme(residuals[:, is_free], residuals @ held)
        mixed = weights @ residuals
        excess = np.where(is_free, 0, np.abs(mixed) - held * mixed)
        if excess.sum() <= _GAP * np.abs(mixed).sum():
            return weights
        if np.count_nonzero(excess) <= size:
            is_free |= excess > 0
        else:
            size *= 2


def _near_least_absolute(residuals: Array, size: int) -> Array:
    """Newton's method on Huber's loss, whose quadratic band narrows to about ``size`` samples."""
    m, n = residuals.shape
    weights = np.full(m, 1 / m)
    if n > 16 * size:
        weights = _near_least_absolute(np.ascontiguousarray(residuals[:, ::8]), size)
    mixed = weights @ residuals
    for band in (8 * size, 8 * size, 4 * size, 2 * size, 2 * size):
        errors = np.abs(mixed[mixed != 0])
        if not len(errors):
            break
        rank = min(band, len(errors) * 3 // 4)
        width = np.partition(errors, rank)[rank]

        def huber(r: Array, width: float = width) -> float:
            clipped = np.clip(r, -width, width)
            return float(clipped @ (r - clipped / 2))

        inside = np.flatnonzero(np.abs(mixed) <= width)
        offsets = residuals[:, inside] - mixed[inside]
        gradient = residuals @ np.clip(mixed, -width, width)
        target = _newton_target(offsets @ offsets.T, gradient - weights @ gradient, weights)
        step, mixed = _backtracked(huber, mixed, target @ residuals)
        weights = (1 - step) * weights + step * target
    return weights


def _linear_programme(free: Array, held: Array) -> Array:
    """The weights that minimise ``sum(abs(weights @ free)) + weights @ held``.

    They are the multipliers of the dual, which has only a row per member: the largest t with
    t <= held + free @ s, for s from -1 to 1.
    """
    from scipy.optimize import linprog

    scales = (np.abs(free).sum(axis=1) + np.abs(held)) / free.shape[1]
    scales[scales == 0] = scales[scales > 0].min(initial=1)
    rows = np.column_stack([np.full(len(free), scales.min()), -free]) / scales[:, None]
    costs = np.append(-1, np.zeros(free.shape[1]))
    bounds = [(None, None)] + [(-1, 1)] * free.shape[1]
    options = {"presolve": False}  # the rows are dense, so it finds nothing
    result = linprog(costs, rows, held / scales, bounds=bounds, options=options)
    if not result.success:
        raise ArithmeticError(f"the linear programme for the weights failed: {result.message}")
    weights = np.maximum(-result.ineqlin.marginals, 0) / scales
    return weights / weights.sum()


def _newton_target(hessian: Array, gradient: Array, weights: Array) -> Array:
    """The weights that minimise the quadratic model around these."""
    scales = np.sqrt(hessian.diagonal())
    scales[scales == 0] = scales.max() or 1
    values, vectors = np.linalg.eigh(hessian / scales / scales[:, None])
    roots = np.sqrt(np.maximum(values, 0) + 1e-10)
    # With H = LL', the model is half of |L'(v - w) + g / L|^2, and that is linear in v.
    factor = scales[:, None] * vectors * roots
    return _shortest_mean(factor - weights @ factor + (gradient / scales) @ vectors / roots)


def _backtracked(loss: Callable[[Array], float], start: Array, end: Array) -> tuple[float, Array]:
    """The first of the steps 1, 1/2, 1/4, ... that lowers the loss, or 0, and where it leads."""
    before = loss(start)
    for step in 0.5 ** np.arange(30):
        point = (1 - step) * start + step * end
        if loss(point) < before:
            return float(step), point
    return 0.0, start
