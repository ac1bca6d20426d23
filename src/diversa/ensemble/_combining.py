"""The weighted ensemble's prediction, and the choice of its weights and members."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.ensemble._criteria import checked_criterion, tie_breaking_weights
from diversa.ensemble.files._arguments import unpacked, without_labels


def combine(
    predictions: Any, *, loss: str, weights: Any = None, classes: Any = None, abstain: Any = None
) -> Array:
    """What the weighted ensemble predicts.

    Parameters
    ----------
    predictions, weights
        As for ``decompose``.
    loss
        ``"squared"`` for the mean of values, ``"cross_entropy"`` for the mean of probabilities, or
        ``"zero_one"`` for the vote, where the smallest label wins a tie.
    classes
        The label of each column of probabilities. Without it, a vote on them gives column indices.
    abstain
        A value that stands for no vote. A sample on which no member votes gets it, or else NaN.

    Returns
    -------
    numpy.ndarray
        Values or probabilities in the shape of one member's, or a label per sample.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.combine([[1, 2], [5, 6]], loss="squared", weights=[3, 1])
    array([2., 3.])
    >>> ensemble.combine([["cat", "dog"], ["cat", "cat"], ["dog", "dog"]], loss="zero_one").tolist()
    ['cat', 'dog']
    """
    rule, task = without_labels(predictions, classes=classes, abstain=abstain).checked(loss)
    weights = task.members.weights(weights)
    return np.concatenate([rule.combined(task, rows, weights) for rows in task.parts()])


def fit_weights(
    predictions: Any,
    y: Any = None,
    *,
    loss: str,
    metric: str | Callable[..., float] | None = None,
    sample_weight: Any = None,
    mask: Any = None,
    classes: Any = None,
    abstain: Any = None,
) -> Array:
    """Weights for the members: non-negative, and summing to 1.

    Use samples that the members did not train on. ``fit`` also tries other ways to combine them.

    Parameters
    ----------
    predictions, y, sample_weight, classes, abstain
        As for ``decompose``.
    loss
        How the members are combined, as for ``combine``.
    metric
        What the weights are for. ``"mae"``, ``"rmse"``, ``"log_loss"`` and ``"brier"`` are solved
        to their optimum. ``"accuracy"``, ``"f1_macro"``, ``"roc_auc"``, or a function of
        ``(y, combined)`` get a search that does no worse on these samples than equal weights or
        the best member. By default, the weights minimise the ensemble's loss, or for a vote its
        tandem certificate, or with gaps its error.
    mask
        members x samples, true where the member did not train on the sample.

    Returns
    -------
    numpy.ndarray
        A weight per member. In a vote, the better members' are a hair larger, to break ties.

    Notes
    -----
    The named metrics have scikit-learn's values. With more than two classes, ``"roc_auc"`` is the
    mean of each against the rest, and ``"brier"`` is the sum over them. With several outputs,
    ``"rmse"`` is the root of the mean over all.

    The search descends a smooth approximation, and also tries greedy selection (Caruana and others,
    2004). With a mask, ``"mae"`` and ``"log_loss"`` are no longer convex, and get that search too.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.fit_weights([[1, 2], [-3, -2]], [0, 1], loss="squared").round(3)
    array([0.75, 0.25])
    >>> ensemble.fit_weights([[1, 1, 9], [-1, -1, -1]], [0, 0, 0], loss="squared", metric="mae")
    array([0.1, 0.9])
    """
    given = unpacked(
        predictions, y, classes=classes, sample_weight=sample_weight, mask=mask, abstain=abstain
    )
    criterion, _ = checked_criterion(given, loss, metric)
    return tie_breaking_weights(criterion, None)


def prune(
    predictions: Any,
    y: Any = None,
    k: int | None = None,
    *,
    loss: str,
    metric: str | Callable[..., float] | None = None,
    sample_weight: Any = None,
    mask: Any = None,
    classes: Any = None,
    abstain: Any = None,
) -> Array:
    """Weights for the best k members that a search finds, and 0 for the rest.

    Up to 256 subsets, all are tried. Beyond, members are added greedily and then swapped.

    Parameters
    ----------
    predictions, y, loss, metric, sample_weight, mask, classes, abstain
        As for ``fit_weights``, which also says what the weights are fitted for.
    k
        How many members to keep. Fewer may end with any weight. After what ``read`` returns, it
        may be the second argument.

    Returns
    -------
    numpy.ndarray
        A weight per member of the whole pool.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.prune([[1, 1], [2, 0], [-2, 0]], [0, 0], 2, loss="squared").round(3)
    array([0. , 0.5, 0.5])
    """
    if k is None and isinstance(y, Integral):  # prune(data, 3), where data holds y
        y, k = None, int(y)
    if k is None:
        raise InputError("k is None. Pass the number of members to keep, or use fit_weights.")
    given = unpacked(
        predictions, y, classes=classes, sample_weight=sample_weight, mask=mask, abstain=abstain
    )
    criterion, _ = checked_criterion(given, loss, metric)
    return tie_breaking_weights(criterion, k)
