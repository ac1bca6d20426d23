"""The loss that some predictions and labels are most likely meant for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diversa._core._arrays import Array, to_numpy
from diversa._core._errors import InputError, message
from diversa.data.meaning.predictions._members import sums_to_one
from diversa.ensemble._blend import Kind
from diversa.ensemble._members import Members


def infer_loss(predictions: Any, y: Array, kinds: Sequence[Kind] = ()) -> tuple[str, str]:
    """The loss's name, and the reason. ``kinds`` are the predictions that the metric can judge."""
    members = Members(predictions, None if y is None else len(y))
    if list(kinds) == ["values"]:
        return "squared", "the metric is one of regression"
    if y is None:
        return _without_labels(members)
    if y.dtype.kind == "f" and (y != np.round(y)).any():
        return "squared", "the targets have fractions"
    if y[0].size > 1:
        if np.isin(y, (0, 1)).all():
            raise InputError(
                message("y looks one-hot. Give one label per sample, or pass {--loss:squared}.")
            )
        return "squared", "there are several targets per sample"
    if members.width > 1:
        return "cross_entropy", "the members give a probability per class"
    if not members.has_fractions():
        return "zero_one", "the members give labels"
    if y.dtype.kind != "U" and len(np.unique(y)) > 2:
        return "squared", "the members give fractions, and the targets take many values"
    for name, member in zip(members.names, map(to_numpy, members.arrays), strict=True):
        if member.dtype.kind == "f" and ((member < 0) | (member > 1)).any():
            if list(kinds) == ["probabilities", "values"]:
                return "squared", "the members give scores that are not probabilities"
            raise InputError(
                message(
                    "there are two classes, but {name} has values outside 0 to 1. If they are "
                    "logits, apply a sigmoid first. For regression, pass {--loss:squared}.",
                    name=name,
                )
            )
    return "cross_entropy", "the members give the probability of one of two classes"


def _without_labels(members: Members) -> tuple[str, str]:
    if sums_to_one(to_numpy(members.arrays[0])):
        return "cross_entropy", "the members give a probability per class"
    if members.width > 1 or members.has_fractions():
        return "squared", "the members give values, or one probability, to average"
    return "zero_one", "the members give labels"
