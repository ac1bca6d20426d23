"""Which loss some predictions are meant for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, message
from diversa.ensemble.files._columns import sums_to_one
from diversa.ensemble.inputs._answers import (
    OFTEN,
    agreement,
    are_missing,
    as_cells,
    number_in,
)
from diversa.ensemble.inputs._members import members_and_targets
from diversa.ensemble.inputs._votes import has_fractions, single_columns
from diversa.ensemble.weights import _metrics
from diversa.ensemble.weights._combination import OutputKind

_LOOKED_AT = 500
# Up to this many different whole numbers pass for classes.
_FEW = 20


def inferred_loss(predictions: Any, y: Any, metric: Any) -> tuple[str, str]:
    """The loss's name, and the reason. ``y`` and ``metric`` may be None."""
    kinds = () if metric is None else _metrics.named(metric).kinds
    if list(kinds) == ["values"]:
        return "squared", "the metric is one of regression"
    columns = single_columns(predictions)
    if columns is None:
        return _of_several_columns(predictions, y)
    y = None if y is None else as_cells(y)
    if y is not None and (y.size != len(columns[0]) or len({*map(len, columns)}) > 1):
        return _of_several_columns(predictions, y)  # which names what is wrong
    rows = np.arange(len(columns[0])) if y is None else np.flatnonzero(~are_missing(y.ravel()))
    rows = rows[:: max(1, len(rows) // _LOOKED_AT)]
    sample = [cells[rows[rows < len(cells)]] for cells in columns]
    numbers = [_as_numbers(cells) for cells in sample]
    truth = None if y is None else y.ravel()[rows]
    targets: Array = None if truth is None else _as_numbers(truth)
    wants_labels = bool(kinds) and "values" not in kinds
    if _are_labels(sample, numbers, truth, wants_labels):
        return _of_labels(sample, numbers, truth, targets, wants_labels)
    if y is None:
        return "squared", "the members give values, or one probability, to average"
    if has_fractions(targets):
        return "squared", "the targets have fractions"
    if y.dtype.kind != "U" and not np.isnan(targets).any() and len({*y[~are_missing(y)]}) > 2:
        return "squared", "the members give fractions, and the targets take many values"
    names = list(predictions) if isinstance(predictions, Mapping) else range(len(columns))
    return _of_two_classes(dict(zip(names, columns, strict=True)), kinds)


def _as_numbers(cells: Array) -> Array:
    """NaN for a gap or a word."""
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    return np.array([number_in(cell) for cell in cells.tolist()])


def _are_labels(sample: list[Array], numbers: list[Array], y: Array, wants_labels: bool) -> bool:
    """Words and whole numbers are. So are answers with a few fractions, and codes such as 401.9."""
    if not any(map(has_fractions, numbers)):
        return True
    if all(not ((x < 0) | (x > 1)).any() and not np.isnan(x).any() for x in numbers):
        return False
    are_mostly_whole = all(np.mean(x[x != 0] % 1 > 0) < 0.5 for x in numbers if x.any())
    has_words = any(cells.dtype.kind == "U" for cells in [*sample, y] if cells is not None)
    return (are_mostly_whole or wants_labels or has_words) and agreement(sample, y) >= OFTEN


def _of_labels(
    sample: list[Array], numbers: list[Array], y: Array, targets: Array, wants_labels: bool
) -> tuple[str, str]:
    """Whole numbers that are seldom right, but near, are amounts such as prices."""
    values = np.concatenate(numbers)
    is_number = ~np.isnan(values)
    if wants_labels or is_number.mean() < 0.5 or agreement(sample, y) >= OFTEN:
        return "zero_one", "the members give labels"
    if has_fractions(targets):
        return "squared", "the targets have fractions"
    distinct = len(np.unique(values[is_number]))
    if y is None and distinct > min(_FEW, len(sample[0]) + 1):
        raise InputError(
            message(
                "the members give whole numbers, and seldom the same one. For their mean, pass "
                "{--loss:squared}. For a vote, pass {--loss:zero_one}."
            )
        )
    if y is not None and distinct > _FEW and not np.isnan(targets).all():
        spread = np.nanmedian(np.abs(targets - np.nanmedian(targets)))
        if any(np.mean(np.abs(x - targets) < spread) > 0.55 for x in numbers):
            return "squared", "the members' whole numbers are near the targets, and seldom equal"
    return "zero_one", "the members give labels"


def _of_several_columns(predictions: Any, y: Any) -> tuple[str, str]:
    if y is not None and as_cells(y).ndim == 1:
        members_and_targets(predictions, np.zeros(len(y)))
        return "cross_entropy", "the members give a probability per class"
    members, y = members_and_targets(predictions, y)
    if y is None and not sums_to_one(members.block(slice(0, 1000))[0]):
        return "squared", "the members give values, or one probability, to average"
    if y is None or y[0].size == 1:
        return "cross_entropy", "the members give a probability per class"
    if np.isin(y, (0, 1)).all():
        raise InputError(
            message("y looks one-hot. Give one label per sample, or pass {--loss:squared}.")
        )
    return "squared", "there are several targets per sample"


def _of_two_classes(members: dict[Any, Array], kinds: Sequence[OutputKind]) -> tuple[str, str]:
    for name, member in members.items():
        if member.dtype.kind == "f" and ((member < 0) | (member > 1)).any():
            if "values" in kinds:
                return "squared", "the members give scores that are not probabilities"
            raise InputError(
                message(
                    "there are two classes, but member {name!r} has values outside 0 to 1. If they "
                    "are logits, apply a sigmoid first. For regression, pass {--loss:squared}.",
                    name=name,
                )
            )
    return "cross_entropy", "the members give the probability of one of two classes"
