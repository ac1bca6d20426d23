"""Votes in which members may abstain."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diversa._core._arrays import Array, is_tensor, to_numpy
from diversa._core._errors import InputError, argument


def filled_in(predictions: Any, abstain: Any) -> tuple[Any, Array]:
    """Replace each abstention by a real label, and also return a mask of the votes that were cast.

    The checks on labels then see only labels that some member voted for.
    """
    if np.ndim(abstain):
        raise InputError(argument("abstain") + f" must be one value, such as -1, not {abstain!r}.")
    is_named = isinstance(predictions, Mapping)
    members = [_labels(member) for member in (predictions.values() if is_named else predictions)]
    if len({member.shape for member in members}) != 1 or members[0].ndim != 1:
        raise InputError(
            argument("abstain") + " is for votes. Give every member one label per sample."
        )
    voting = np.stack([~is_abstention(member, abstain) for member in members])
    if not voting.any():
        raise InputError(
            f"every vote is {abstain!r}, which stands for an abstention. Check the votes, and "
            + argument("abstain")
            + "."
        )
    first = int(voting.any(axis=1).argmax())
    stand_in = members[first][voting[first]][0]
    filled = []
    for member, is_cast in zip(members, voting, strict=True):
        if is_cast.any():
            labels = np.where(is_cast, member, stand_in)
        else:
            labels = np.full(len(is_cast), stand_in)
        if labels.dtype.kind == "f" and (labels % 1 == 0).all():  # they were floats to hold NaN
            labels = labels.astype(np.int64)
        filled.append(labels.tolist() if labels.dtype.kind == "O" else labels)
    if is_named:
        return dict(zip(predictions, filled, strict=True)), voting
    return filled, voting


def marked(labels: Array, is_silent: Array, abstain: Any) -> Array:
    """Put ``abstain`` in place of the label of each sample on which no member votes."""
    if not is_silent.any():
        return labels
    if isinstance(abstain, str) != (labels.dtype.kind == "U"):
        labels = labels.astype(object)  # or NumPy would turn the numbers into text
    return np.where(is_silent, np.array(abstain), labels)


def _labels(member: Any) -> Array:
    if is_tensor(member):
        return to_numpy(member)
    # NumPy would turn a list with any text in it into text, -1 and NaN included.
    return np.array(member, dtype=object if isinstance(member, list | tuple) else None)


def is_abstention(labels: Array, abstain: Any) -> Array:
    if _is_missing(abstain):
        if labels.dtype.kind == "O":
            return np.array([_is_missing(label) for label in labels], dtype=bool)
        return labels == "nan" if labels.dtype.kind == "U" else labels != labels
    if labels.dtype.kind == "O":
        return np.array([not _is_missing(label) and label == abstain for label in labels], bool)
    return labels == (str(abstain) if labels.dtype.kind == "U" else abstain)


def _is_missing(value: Any) -> bool:
    """Whether it is None, NaN, or pandas' NA, which compares to itself as NA."""
    return value is None or str(value == value) != "True"
