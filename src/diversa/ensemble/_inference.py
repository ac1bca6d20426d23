"""The loss that some predictions and labels are most likely meant for."""

from typing import Any

import numpy as np

from diversa._arrays import Array, to_numpy
from diversa._errors import InputError
from diversa.ensemble._members import Members
from diversa.ensemble._panel import has_fractions


def infer_loss(predictions: Any, y: Array) -> tuple[str, str]:
    """The loss, and the reason for it."""
    members = Members(predictions, len(y))
    if y.dtype.kind == "f" and (y != np.round(y)).any():
        return "squared", "the targets have fractions"
    if y[0].size > 1:
        if np.isin(y, (0, 1)).all():
            raise InputError(
                'y looks one-hot. Give one label per sample, or say that it is loss="squared".'
            )
        return "squared", "there are several targets per sample"
    if members.width > 1:
        return "cross_entropy", "the members give a probability per class"
    if not has_fractions(members):
        return "zero_one", "the members give labels"
    if y.dtype.kind != "U" and len(np.unique(y)) > 2:
        return "squared", "the members give fractions, and the targets take many values"
    for name, member in zip(members.names, map(to_numpy, members.arrays), strict=True):
        if member.dtype.kind == "f" and ((member < 0) | (member > 1)).any():
            raise InputError(
                f"there are two classes, but {name} has values outside 0 to 1. If they are logits, "
                'apply a sigmoid first. For regression, say loss="squared".'
            )
    return "cross_entropy", "the members give the probability of one of two classes"
