"""Minimising over weights that are non-negative and sum to 1. Members are on the first axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from diversa._core._arrays import Array, slices

_PRECISELY = {"ftol": 1e-14, "gtol": 1e-9, "maxiter": 1000}
# A convex fit ends once it is proved to be this close to its optimum.
_GAP = 1e-9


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


def shortest_mean(points: Array) -> Array:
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


def most_likely(p: Array, counts: Array) -> Array:
    """The weights that maximise ``counts @ log(weights @ p)``, by Newton's method."""
    m, n = p.shape
    shares, weights = counts / counts.sum(), np.full(m, 1 / m)
    if m > 10 and n > 200 * m:  # start from a fit to an eighth of the samples, which is cheaper
        weights = 0.98 * most_likely(np.ascontiguousarray(p[:, ::8]), counts[::8]) + 0.02 / m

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


def least_absolute(residuals: Array) -> Array:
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
    return shortest_mean(factor - weights @ factor + (gradient / scales) @ vectors / roots)


def _backtracked(loss: Callable[[Array], float], start: Array, end: Array) -> tuple[float, Array]:
    """The first of the steps 1, 1/2, 1/4, ... that lowers the loss, or 0, and where it leads."""
    before = loss(start)
    for step in 0.5 ** np.arange(30):
        point = (1 - step) * start + step * end
        if loss(point) < before:
            return float(step), point
    return 0.0, start
