"""The ensemble's own prediction."""

from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble import losses
from diversa.ensemble._members import check_row_order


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
        The value that stands for no vote. A sample on which no member votes gets it too.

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
    rule = losses.named(loss).with_vote_rules("smallest", abstain)
    check_row_order(predictions)
    panel = rule.unlabeled(predictions, classes)
    weights = panel.weights(weights)
    return np.concatenate([rule.combined(panel, rows, weights) for rows in panel.parts()])
