"""How members differ: pair by pair, and without labels."""

from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.ensemble import losses
from diversa.ensemble.files._arguments import unpacked, without_labels


def pairwise(
    predictions: Any, y: Any = None, *, measure: str, loss: str = "zero_one", classes: Any = None
) -> Array:
    """A members x members matrix of how two members' errors relate.

    Parameters
    ----------
    predictions, y, classes
        As for ``decompose``.
    measure
        ``"disagreement"`` (exactly one errs), ``"double_fault"`` (both err), ``"q_statistic"``,
        ``"correlation"``, ``"kappa"`` or ``"covariance"``. All compare whether the members are
        right, and a gap is not. Where Q, correlation or kappa is 0 / 0, as for a perfect
        member, it is 1 between members with the same errors and 0 otherwise.
    loss
        Another loss allows ``"covariance"`` and ``"correlation"``, of the quantity whose variance
        is the diversity: for squared loss, the prediction.

    Returns
    -------
    numpy.ndarray
        The symmetric matrix.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.pairwise([[0, 0, 1, 1], [0, 1, 1, 0]], [0, 1, 1, 1], measure="disagreement")
    array([[0. , 0.5],
           [0.5, 0. ]])
    """
    rule = losses.named(loss)
    if measure not in rule.pairwise_measures:
        known = ", ".join(rule.pairwise_measures)
        raise InputError(f"for {loss} loss, measure must be one of {known}, not {measure!r}.")
    given = unpacked(predictions, y, classes=classes)
    given.refuse("pairwise", "sample_weight")
    rule, task = given.checked(loss)
    return rule.pairwise(task, measure)


def disagreement(
    predictions: Any, *, loss: str, weights: Any = None, per_sample: bool = False
) -> Any:
    """How much the members differ, without labels: a mean over samples, or one per sample.

    For squared loss it is the variance of the predictions. For cross-entropy it is the mutual
    information between member and prediction, in nats. For zero-one loss it is the chance that
    two members, drawn independently by weight, give different labels.

    Parameters
    ----------
    predictions, loss, weights
        As for ``decompose``.
    per_sample
        Give a value for each sample.

    Returns
    -------
    float or numpy.ndarray
        The mean disagreement, or each sample's. It is 0 where all members agree.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.disagreement([["cat", "cat"], ["cat", "dog"]], loss="zero_one", per_sample=True)
    array([0. , 0.5])
    """
    given = without_labels(predictions)
    rule, task = given.checked(loss)
    weights = task.members.weights(weights)
    parts = [rule.disagreement(task.block(rows), weights) for rows in task.parts()]
    by_sample = np.concatenate(parts)
    if per_sample:
        return by_sample
    return float(np.average(by_sample, weights=task.counts(given.sample_weight)))
