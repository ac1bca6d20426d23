"""Metrics on a classifier's view of the samples."""

from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, first_true, slices
from diversa._core._errors import InputError
from diversa._core._labels import group_rows
from diversa.data.dataset._binding import (
    bind,
)
from diversa.metrics._input import features


def inception_score(probabilities: Any, *, splits: int = 1) -> float:
    """``exp(mean KL(p(y|x) || p(y)))``, from any classifier's view of the samples.

    Parameters
    ----------
    probabilities
        A row of class probabilities per sample. Apply a softmax to logits first.
    splits
        The score is the mean over this many consecutive parts, so shuffle the rows first. Published
        figures mostly use 10.

    Returns
    -------
    float
        From 1 to the number of classes, which it reaches if the classifier is sure of every sample
        and the classes are equally common.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.metrics.inception_score([[1, 0], [0, 1]]), 6)
    2.0
    """
    from scipy.special import entr

    splits = _checks.whole(splits, "splits")
    call = bind(probabilities)
    p = features(call.values, "probabilities", splits)
    scores, start = [], 0
    with call:
        for part in np.array_split(p, splits):
            total, entropy = np.zeros(p.shape[1]), 0.0
            for rows in slices(len(part), 4096):
                block = _normalized(part[rows], start + rows.start)
                total += block.sum(axis=0)
                entropy += entr(block).sum()
            scores.append(np.exp(entr(total / len(part)).sum() - entropy / len(part)))
            start += len(part)
    return float(np.mean(scores))


def _normalized(p: Array, first_row: int) -> Array:
    sums = p.sum(axis=1, dtype=np.float64)
    bad = (p < 0).any(axis=1) | (np.abs(sums - 1) > 0.01)
    if bad.any():
        raise InputError(
            f"probabilities: row {first_row + first_true(bad)} (counting from 0) has a negative "
            "entry, or does not sum to 1. If these are logits, apply a softmax first."
        )
    return p / sums[:, None]


def mode_count(predictions: Any, *, min_count: int = 1) -> int:
    """The number of classes that the samples fall in.

    Parameters
    ----------
    predictions
        A label per sample, or a row of class scores whose largest counts.
    min_count
        The fewest samples that a class needs in order to count.

    Returns
    -------
    int
        The number of such classes.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.metrics.mode_count(["cat", "dog", "cat"])
    2
    """
    min_count = _checks.whole(min_count, "min_count")
    predictions = bind(predictions).values
    if _has_rows_of_scores(predictions):
        predictions = features(predictions, "predictions").argmax(axis=1)
    groups = group_rows(predictions, "predictions")
    if not groups or any(isinstance(label, float) and not label.is_integer() for label in groups):
        raise InputError(
            "predictions is empty, or holds fractions. Pass labels, or rows of scores."
        )
    return sum(len(rows) >= min_count for rows in groups.values())


def _has_rows_of_scores(predictions: Any) -> bool:
    try:
        shape = predictions.shape if hasattr(predictions, "shape") else np.shape(predictions)
    except ValueError:
        return True  # but ragged ones, and reading them as rows names the first that differs
    return len(shape) == 2 and shape[1] > 1
