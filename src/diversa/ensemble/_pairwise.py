"""How members differ: pair by pair, and without labels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from diversa._arrays import Array
from diversa._errors import InputError
from diversa.ensemble import _losses, _panel
from diversa.ensemble._losses import Loss, gram
from diversa.ensemble._panel import Panel


def _ratio(top: Array, bottom: Array, b: Array, c: Array) -> Array:
    """Where it is 0 / 0: 1 for members with the same errors, and 0 for others."""
    return np.divide(top, bottom, out=(b + c == 0).astype(float), where=bottom != 0)


# From the counts of samples where both are right (a), one is (b, c), and both are wrong (d).
_MEASURES: dict[str, Callable[[Array, Array, Array, Array], Array]] = {
    "disagreement": lambda a, b, c, d: (b + c) / (a + b + c + d),
    "double_fault": lambda a, b, c, d: d / (a + b + c + d),
    "q_statistic": lambda a, b, c, d: _ratio(a * d - b * c, a * d + b * c, b, c),
    "correlation": lambda a, b, c, d: _ratio(
        a * d - b * c, np.sqrt(((a + b) * (c + d)) * ((a + c) * (b + d))), b, c
    ),
    "kappa": lambda a, b, c, d: _ratio(
        2 * (a * d - b * c), (a + b) * (b + d) + (a + c) * (c + d), b, c
    ),
    "covariance": lambda a, b, c, d: (a * d - b * c) / (a + b + c + d) ** 2,
}


def pairwise(
    predictions: Any, y: Any, *, measure: str, loss: str = "zero_one", classes: Any = None
) -> Array:
    """A members x members matrix of how two members' errors relate.

    Parameters
    ----------
    measure
        ``"disagreement"`` (exactly one errs), ``"double_fault"`` (both err), ``"q_statistic"``,
        ``"correlation"``, ``"kappa"`` or ``"covariance"``. All compare whether the members are
        right, not which label they give. Where Q, correlation or kappa is 0 / 0, as for a perfect
        member, it is 1 between members with the same errors and 0 otherwise.
    loss
        Another loss allows ``"covariance"`` and ``"correlation"``, of the quantity whose variance
        is the diversity: for squared loss, the prediction.

    The other parameters are those of :func:`decompose`.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.pairwise([[0, 0, 1, 1], [0, 1, 1, 0]], [0, 1, 1, 1], measure="disagreement")
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    rule = _losses.named(loss)
    known = list(_MEASURES) if loss == "zero_one" else ["covariance", "correlation"]
    if measure not in known:
        raise InputError(
            f"for {loss} loss, measure must be one of {', '.join(known)}, not {measure!r}."
        )
    panel = _panel.checked(predictions, y, loss, classes)
    if loss != "zero_one":
        matrix = _covariance(panel, rule)
        if measure == "covariance":
            return matrix
        scales = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
        return np.divide(matrix, scales, out=np.eye(len(matrix)), where=scales > 0)
    d: Array = sum(gram(rule.evidence(panel.block(rows)) != 0) for rows in panel.parts())
    b, c = d.diagonal() - d, d.diagonal()[:, None] - d
    return _MEASURES[measure](panel.members.n - b - c - d, b, c, d)


def _covariance(panel: Panel, loss: Loss) -> Array:
    weights, n = panel.weights(None), panel.members.n
    origin: Array = None
    sums: Array = 0
    products: Array = 0
    for rows in panel.parts():
        block = panel.block(rows)
        f = loss.f(block, loss.evidence(block), weights)
        origin = f[:, :1] if origin is None else origin  # near the mean, so that little cancels
        sums, products = sums + (f - origin).sum(axis=1), products + gram(f - origin)
    return (products / n - gram(sums / n)) / sums.shape[1]


def disagreement(
    predictions: Any, *, loss: str, weights: Any = None, per_sample: bool = False
) -> Any:
    """How much the members differ, without labels: a mean over samples, or one per sample.

    For squared loss it is the variance of the predictions. For cross-entropy it is the mutual
    information between member and prediction, in nats. For zero-one loss it is the chance that
    two members, drawn independently by weight, give different labels.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.disagreement([["cat", "cat"], ["cat", "dog"]], loss="zero_one", per_sample=True)
    array([0. , 0.5])
    """
    rule, panel = _losses.named(loss), _panel.unlabeled(predictions, loss)
    w = panel.weights(weights)
    each = np.concatenate([rule.disagreement(panel.block(rows), w) for rows in panel.parts()])
    return each if per_sample else float(each.mean())
