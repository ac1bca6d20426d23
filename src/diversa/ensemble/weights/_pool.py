"""The logarithmic pool, ``softmax(sum_m w_m s_m + b)``, and its counterpart for values.

s_m is a member's log-probabilities, or 1 at its vote. The weights are free in sign and sum, so the
pool can sharpen, and can discount members that copy each other. The fit is convex.
"""

from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array, slices
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._sums import gram

# Probabilities are raised by this over the number of classes, or one tree's 0 would be a veto.
_FLOOR = 0.03
# The penalty on the squares of the weights, and on those of the classes' intercepts.
_RIDGE = 6.0
# Along the members' merits, the penalty is only this share of that.
_ALONG_MERIT = 0.01
# A member's merit falls by e^this with each standard deviation of a sample's loss.
_SELECTIVITY = 3.5
# The curvature that scales the descent is taken from this many numbers, or 40 samples a member.
_CURVATURE_CELLS = 2**19
# With more samples than this, the penalty hardly matters.
_MERIT_SAMPLES = 2000


class PoolFit(NamedTuple):
    weights: Array
    #: One per class or output. None where samples have their own columns.
    intercepts: Array


def fit_pool(combination: Combination) -> PoolFit:
    """The most probable pool, where weights are expected to follow the members' merits.

    With few labels, that says more than the labels can about each weight on its own.
    """
    merits = _merits(combination.thinned(_MERIT_SAMPLES))
    along = np.outer(merits, merits) / (merits @ merits)
    penalty = _RIDGE * (np.eye(len(merits)) - (1 - _ALONG_MERIT) * along)
    if combination.kind == "values":
        return _ridge(combination, penalty)
    start = merits * (3 if combination.kind == "votes" else 1)
    has_intercepts = combination.slots is None
    return _descended(combination, _evidence(combination), penalty, start, has_intercepts)


def fit_temperature(combination: Combination, scores: Array) -> float:
    """The temperature at which the mean's scores are best calibrated."""
    evidence = _evidence_of_mean(combination, scores)
    penalty, start = np.full((1, 1), _RIDGE * _ALONG_MERIT), np.ones(1)
    return 1 / max(float(_descended(combination, evidence, penalty, start, False).weights[0]), 0.05)


def pooled(combination: Combination, weights: Array) -> Array:
    """The pool's logits or values, without its intercepts."""
    if combination.kind == "values":
        return combination.scores(weights)
    return _logits(combination, _evidence(combination), weights)


def logits_of_mean(combination: Combination, scores: Array) -> Array:
    return _logits(combination, _evidence_of_mean(combination, scores), np.ones(1))


def split_loss(combination: Combination, weights: Array, intercepts: Array) -> tuple[float, float]:
    """The members' mean cross-entropy, and their mean KL divergence from the pool.

    A pool is the normalised geometric mean of its members, once each is scaled by the sum of the
    weights' sizes, turned by its weight's sign and given the intercepts. So the pool's
    cross-entropy is exactly the first number less the second (Heskes 1998).
    """
    evidence, scale = _evidence(combination), np.abs(weights).sum()
    is_offered, counts = _offers(combination)

    def loss(evidence: Array, weights: Array) -> float:
        logits = _logits(combination, evidence, weights)
        logits += 0 if intercepts is None else intercepts[:, None]
        losses, _ = _softmax_losses(combination, logits, is_offered)
        return float(losses @ counts / (counts.sum() or 1))

    used = np.flatnonzero(weights)
    each = [loss(evidence[i : i + 1], scale * np.sign(weights[[i]])) for i in used]
    member_loss = float(np.abs(weights[used]) @ each / (scale or 1))
    return member_loss, max(member_loss - loss(evidence, weights), 0.0)


def log_losses(combination: Combination, logits: Array) -> Array:
    """Each sample's cross-entropy among the answers on offer. It is 0 if the truth is not."""
    is_offered, counts = _offers(combination)
    losses, _ = _softmax_losses(combination, logits, is_offered)
    return np.where(counts > 0, losses, 0)


def _logarithms(combination: Combination, outputs: Array) -> Array:
    """From members x columns x samples, each member's s in a row. Of two classes, the log-odds."""
    if combination.kind == "votes":
        return outputs.reshape(len(outputs), -1)
    floor = _FLOOR / combination.width
    logs = np.empty(outputs.shape, np.float32)
    for p, raised in zip(outputs, logs, strict=True):  # one member's stay in cache
        np.add(p, floor, out=raised, casting="same_kind")
        if combination.is_binary:
            raised /= 1 + 2 * floor - raised
        np.log(raised, out=raised)
    return logs.reshape(len(outputs), -1)


def _evidence(combination: Combination) -> Array:
    if combination.kind == "votes":
        return combination.matrix
    return _logarithms(combination, combination.outputs)


def _evidence_of_mean(combination: Combination, scores: Array) -> Array:
    return _logarithms(combination, scores[None, 1:] if combination.is_binary else scores[None])


def _logits(combination: Combination, evidence: Array, weights: Array) -> Array:
    sums = (weights.astype(evidence.dtype) @ evidence).reshape(-1, combination.n)
    return np.concatenate([np.zeros_like(sums), sums]) if combination.is_binary else sums


def _offers(combination: Combination) -> tuple[Array, Array]:
    """Which columns some member voted for, or None for all. And what each sample counts for."""
    counts = np.ones(combination.n) if combination.counts is None else combination.counts
    if combination.slots is None:
        return None, counts
    is_offered = combination.equal_scores() > 0
    at = combination.truth, np.arange(combination.n)
    counts = counts * is_offered[at]
    is_offered[at] = True  # so that a sample that counts for nothing has a finite loss
    return is_offered, counts


def _softmax_losses(
    combination: Combination, logits: Array, is_offered: Array
) -> tuple[Array, Array]:
    """Each sample's cross-entropy, and the probabilities."""
    if is_offered is not None:
        logits = np.where(is_offered, logits, -np.inf)
    p = logits - logits.max(axis=0)
    of_truth = p.take(combination.true_cells)
    totals = np.exp(p, out=p).sum(axis=0)
    p /= totals
    return np.log(totals) - of_truth, p


def _merits(combination: Combination) -> Array:
    """Shares that favour the members with the lowest squared error."""
    losses = np.square(combination.errors(), dtype=np.float64)
    means = np.average(losses, axis=1, weights=np.resize(combination.shares, losses.shape[1]))
    spread = np.median(losses.std(axis=1)) or means.max() or 1
    merits = np.exp(-_SELECTIVITY * (means - means.min()) / spread)
    return merits / merits.sum()


def _ridge(combination: Combination, penalty: Array) -> PoolFit:
    """Least squares, where the noise is that of the best member."""
    m, outputs, counts = len(combination), combination.outputs, combination.counts
    means, target_means = outputs @ combination.shares, combination.truth @ combination.shares
    moments, with_target, of_target = np.zeros((m, m)), np.zeros(m), 0.0
    for rows in slices(combination.n, max(64, 2**17 // means.size)):
        x = outputs[:, :, rows] - means[:, :, None]
        y = combination.truth[:, rows] - target_means[:, None]
        if counts is not None:
            x, y = x * np.sqrt(counts[rows]), y * np.sqrt(counts[rows])
        moments += gram(x)
        with_target += x.reshape(m, -1) @ y.ravel()
        of_target += np.vdot(y, y)
    size = combination.width * (combination.n if counts is None else counts.sum())
    noise = max((moments.diagonal() - 2 * with_target + of_target).min(), 0) / size
    matrix = moments + 2 * noise * penalty
    scales = np.sqrt(matrix.diagonal())
    scales[scales == 0] = 1
    weights = np.linalg.lstsq(matrix / scales / scales[:, None], with_target / scales)[0] / scales
    return PoolFit(weights, target_means - weights @ means)


def _descended(
    combination: Combination, evidence: Array, penalty: Array, start: Array, has_intercepts: bool
) -> PoolFit:
    """L-BFGS, in coordinates where the curvature at the start is about 1 in every direction."""
    from scipy.optimize import minimize

    m = len(start)
    is_offered, counts = _offers(combination)
    _, p = _softmax_losses(combination, _logits(combination, evidence, start), is_offered)
    values, vectors = np.linalg.eigh(_curvature(combination, evidence, p, counts) + 2 * penalty)
    to_weights = vectors / np.sqrt(values.clip(2 * _RIDGE * _ALONG_MERIT))
    to_intercepts = has_intercepts / np.sqrt(2 * (p * (1 - p)) @ counts + 2 * _RIDGE)
    counts = counts.astype(evidence.dtype)

    def parameters(x: Array) -> tuple[Array, Array]:
        return start + to_weights @ x[:m], to_intercepts * x[m:]

    def loss(x: Array) -> tuple[float, Array]:
        weights, intercepts = parameters(x)
        logits = _logits(combination, evidence, weights)
        logits += intercepts[:, None]
        losses, slope = _softmax_losses(combination, logits, is_offered)
        slope.ravel()[combination.true_cells] -= 1
        slope *= counts
        by_weight = evidence @ (slope[1] if combination.is_binary else slope.ravel())
        value = np.sum(losses * counts, dtype=np.float64)
        value += weights @ penalty @ weights + _RIDGE * intercepts @ intercepts
        return float(value), np.concatenate(
            [
                (by_weight + 2 * penalty @ weights) @ to_weights,
                (slope.sum(axis=1) + 2 * _RIDGE * intercepts) * to_intercepts,
            ]
        )

    # In these coordinates, the gradient is the distance to the optimum in standard errors.
    options = {"gtol": 0.05, "ftol": 1e-8, "maxiter": 200}
    best = minimize(
        loss, np.zeros(m + combination.width), jac=True, method="L-BFGS-B", options=options
    )
    weights, intercepts = parameters(best.x)
    return PoolFit(weights, intercepts if has_intercepts else None)


def _curvature(combination: Combination, evidence: Array, p: Array, counts: Array) -> Array:
    """About the Hessian in the weights: the covariance of the members' s under the pool."""
    (m, cells), n = evidence.shape, combination.n
    step = max(1, min(m * cells // _CURVATURE_CELLS, n // (40 * m)))
    p, counts = p[:, ::step], counts[::step] * step
    if isinstance(evidence, np.ndarray):
        some = evidence.reshape(m, -1, n)[:, :, ::step]
    else:
        columns = np.arange(cells).reshape(-1, n)[:, ::step]
        some = evidence[:, columns.ravel()].toarray().reshape(m, *columns.shape)
    if combination.is_binary:
        return gram(some * np.sqrt(p[0] * p[1] * counts))
    return gram((some - np.einsum("mcs,cs->ms", some, p)[:, None]) * np.sqrt(p * counts))
