"""From a file's columns of predictions to members. ``y`` is empty if there are no labels."""

import re
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa.data._reading import listing
from diversa.data.meaning.predictions._roles import refusal
from diversa.data.tables._frame import Frame

_PREDICTED_LABEL = re.compile(r"\W?(y.?)?pred(icted|iction)?(.label|.class)?", re.IGNORECASE)


class Member(NamedTuple):
    name: str
    values: Array
    #: The names of its columns, if the file names them.
    columns: list[str]


def members_in(frame: Frame, names: list[str], stem: str, y: Array) -> list[Member]:
    """The members in the only file: a stacked array, or a column or group of columns each."""
    if frame.is_table and len(frame.cells[names[0]]) != len(y) == len(names):
        raise refusal(frame, "its axes look swapped. A table has a row per sample.")
    if frame.is_table and (groups := _groups_of_probabilities(frame, names, stem)):
        return groups
    members = [
        _member(frame, name, name if frame.named or names[1:] else stem, y) for name in names
    ]
    _, values, columns = members[0]
    is_one = len(y) in (0, len(values)) and (sums_to_one(values) or values.shape == y.shape)
    if len(members) == 1 and values.ndim > 1 and not is_one:
        return [Member(str(i), member, columns) for i, member in enumerate(values)]
    return members


def member_of(frame: Frame, names: list[str], stem: str, y: Array) -> Member:
    """The one member in one of several files: a column, or a column per class or output."""
    if len(names) == 1:
        return _member(frame, names[0], stem, y, is_class=frame.named and frame.is_table)
    vectors = [name for name in names if frame.kind(name) == "vector"]
    numbers = [name for name in names if frame.kind(name) == "number"]
    kept = vectors or [n for n in numbers if y.ndim > 1 or not _PREDICTED_LABEL.fullmatch(n)]
    if len(vectors) > 1 or (not vectors and len(kept) < 2):
        raise refusal(frame, "choose its predictions with {--column}: {a}.", a=listing(names))
    frame.reading.use.left_out |= {n: "beside the probabilities" for n in names if n not in kept}
    frame.reading.use.used = kept if frame.named else []
    if vectors:
        return _member(frame, vectors[0], stem, y)
    return Member(stem, frame.matrix(kept), kept if frame.named else [])


def sums_to_one(values: Array) -> bool:
    if values.ndim != 2 or values.dtype.kind == "U" or values.shape[1] < 2:
        return False
    return bool((np.abs(values[:1000].sum(axis=1, dtype=float) - 1) < 0.02).all())


def _member(frame: Frame, column: str, name: str, y: Array, *, is_class: bool = False) -> Member:
    """``is_class`` says that the column's name may be a class. An archive may list its classes."""
    is_label = frame.kind(column) != "vector" and not frame.spells_fractions(column)
    is_text = y.dtype.kind == "U" and frame.is_table and is_label
    values = frame.texts(column) if is_text else frame.labels(column)
    if "classes" in frame.cells and not frame.is_table:
        return Member(name, values, frame.words("classes").tolist())
    return Member(name, values, [column] if is_class and values.ndim == 1 else [])


def _groups_of_probabilities(frame: Frame, names: list[str], stem: str) -> list[Member]:
    """All columns as one member's classes, or rf_cat, rf_dog, nn_cat, nn_dog as two members'."""
    if {*map(frame.kind, names)} != {"number"} or not any(map(frame.spells_fractions, names)):
        return []
    if sums_to_one(matrix := frame.matrix(names)):
        return [Member(stem, matrix, names if frame.named else [])]
    for pattern in (r"(.+)[_.:\- ](.+)", r"(.+?)[_.:\- ](.+)"):  # either name may have a separator
        groups: dict[str, dict[str, str]] = {}
        for name in names:
            parts = re.fullmatch(pattern, name)
            groups.setdefault(parts[1] if parts else name, {})[name] = parts[2] if parts else ""
        members = [Member(k, frame.matrix([*g]), [*g.values()]) for k, g in groups.items()]
        if all(sums_to_one(member.values) for member in members):
            return members
    return []
