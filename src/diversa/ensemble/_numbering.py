"""Votes that number the classes otherwise than y does, and would give a plausible wrong loss.

Examples are -1 and 1 against 0 and 1, 0 to 9 against 1 to 10, and class indices against labels.
"""

from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, warn
from diversa.ensemble._members import Members

# About this many samples are looked at.
_SAMPLES = 128


def check_numbering(members: Members, y: Array, declared: set[Any]) -> None:
    """Refuse votes that are class indices, and warn of a member whose labels y often lacks."""
    rows = slice(0, None, max(1, members.n // _SAMPLES))
    votes, truth = members.block(rows)[:, :, 0], y[rows]
    if np.isin(votes, truth).all():
        return  # as is usual, and known without a pass over all of y
    known = np.unique(y)
    is_unknown = ~np.isin(votes, known) & (votes == votes)  # NaN has an error of its own
    if len(known) < 2 or not is_unknown.any():
        return
    are_numbers = votes.dtype.kind != "U"
    if are_numbers and not declared.issuperset(votes[is_unknown].tolist()):
        _refuse_indices(votes, truth, known)
    if len(known) > members.n / 10:
        return  # with so many classes, one that y lacks is ordinary
    shares = is_unknown.mean(axis=1)
    if are_numbers:  # 0 to 9 against 1 to 10 has few unknown labels, but most are off by one
        offsets = votes.astype(float) - truth
        off_by_one = np.maximum((offsets == 1).mean(axis=1), (offsets == -1).mean(axis=1))
        shares[(shares > 0) & (off_by_one >= 0.5)] = 1
    worst = int(shares.argmax())
    if shares[worst] > 0.25:
        warn(
            f"{members.names[worst]} often predicts labels that y never has, such as "
            f"{votes[worst][is_unknown[worst]][0].item()!r}. Check that both use the same labels.",
            UserWarning,
        )


def _refuse_indices(votes: Array, truth: Array, classes: Array) -> None:
    """scikit-learn's ensembles train their members on class indices, in place of the labels."""
    if len(votes) < 2 or len(truth) < 20:
        return  # too little to go by
    right_as_indices = np.mean(votes == np.searchsorted(classes, truth))
    if right_as_indices > np.mean(votes == truth) + 0.25:
        raise InputError(
            "the members seem to predict class indices 0, 1, ... in place of the labels of y, "
            f"{classes[0].item()!r}, {classes[1].item()!r}, ... A forest's own trees do that. "
            "Pass the fitted ensemble itself to ensemble.predictions, or look the indices up in "
            "its classes_."
        )
