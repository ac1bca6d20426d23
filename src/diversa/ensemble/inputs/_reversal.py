"""Probabilities whose classes were named in the reverse order."""

import math
import shlex

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, Message
from diversa.ensemble.inputs._task import Probabilities, Task

# Far worse than chance is a ROC AUC under this, and so many standard errors under a half.
_FAR_WORSE, _CLEARLY = 0.35, 3.5


def check_class_order(task: Task) -> None:
    """Refuse members that are all far worse than chance, if the reverse order would put that right.

    Each class is set against its mirror image, the one whose column it would have in that order.
    """
    if not isinstance(task, Probabilities) or task.y is None:
        return
    places = np.argsort(task.columns)  # of the sorted classes, among a member's columns
    mirrors = np.argsort(places)[::-1][places]
    y, mirrored = task.y, mirrors[task.y]
    is_later, is_paired = y > mirrored, y != mirrored
    if not (is_later.any() and (y < mirrored).any()):
        return
    margins = []
    for rows in task.parts():
        p = task.block(rows).outputs
        samples = np.arange(p.shape[1])
        lead = p[:, samples, y[rows]] - p[:, samples, mirrored[rows]]
        margins.append(np.where(is_later[rows], lead, -lead)[:, is_paired[rows]])
    is_later, best = is_later[is_paired], 0.0
    pairs = float(is_later.sum()) * float((~is_later).sum())
    limit = min(_FAR_WORSE, 0.5 - _CLEARLY * math.sqrt((len(is_later) + 1) / (12 * pairs)))
    for scores in np.hstack(margins):
        best = max(best, _roc_auc(scores, is_later))
        if best >= limit:
            return
    if _favours(task, mirrors):
        raise _reversed(task, best)


def _roc_auc(scores: Array, is_positive: Array) -> float:
    negatives, positives = np.sort(scores[~is_positive]), scores[is_positive]
    below = sum(np.searchsorted(negatives, positives, side).mean() for side in ("left", "right"))
    return float(below / (2 * len(negatives)))


def _favours(task: Probabilities, columns: Array) -> bool:
    """Whether each class raises its one of these columns most. If not, another order is at work."""
    sums = np.zeros((task.n_classes, task.n_classes))
    for rows in task.parts():
        np.add.at(sums, task.y[rows], task.block(rows).outputs.mean(axis=0))
    seen, sizes = np.unique_counts(task.y)
    raised = sums[seen] / sizes[:, None] - sums.sum(axis=0) / len(task.y)
    return bool((raised.argmax(axis=1) == columns[seen]).all())


def _reversed(task: Probabilities, best: float) -> InputError:
    classes = task.columns[::-1].tolist()
    cause = "The classes seem to be in the reverse order of the columns"
    if task.members.width == 1:
        cause = f"The probabilities were taken to be of {classes[0]!r}, but seem to be of "
        cause += repr(classes[1])
    option = Message(f"classes={classes}", "--classes " + shlex.join([",".join(map(str, classes))]))
    return InputError(
        f"every member is far worse than chance, with a ROC AUC of at most {best:.2f}. {cause}. "
        "Pass " + option + ", or correct the labels."
    )
