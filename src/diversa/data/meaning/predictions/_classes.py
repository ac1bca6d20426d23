"""Which class or output each of a member's columns belongs to."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, message
from diversa._core._labels import plain_spelling
from diversa.data._reading import listing
from diversa.data.meaning.predictions._members import Member

_AFFIXES = re.compile(
    r"^\.?(?:(?:y|of|pred(?:icted)?|prob(?:a|s|ability)?|p|class|label|score)"
    r"(?:[_ .:=(-]+|(?=\d)))+|(?<![_ .-])[_ .-]+(?:prob(?:a|s|ability)?|score|pred|hat)$|\)$",
    re.IGNORECASE,
)


def by_class(
    members: list[Member], y: Array, given: Sequence[str]
) -> tuple[dict[str, Array], list[Any] | None, dict[str, list[Any]]]:
    """The members with their columns in one order, the classes of those, and each one's own.

    ``given`` says what the positions 0, 1, ... stand for, whether in columns, votes or labels.
    """
    labels, positions = set(y.tolist()), [str(i) for i in range(len(given))]
    is_text = y.dtype.kind == "U"
    spellings = {plain_spelling(label): label for label in labels} if is_text else {}

    def class_of(column: str) -> Any:
        name = column if column in labels or column in given else _AFFIXES.sub("", column)
        if is_text:
            return (
                name
                if name in labels or name in given
                else spellings.get(plain_spelling(name), name)
            )
        if re.fullmatch(r"[+-]?\d{1,18}(\.0)?", name):
            return int(name.removesuffix(".0"))
        if name in given and name.lower() not in ("false", "true"):
            return given.index(name)
        return {"false": 0, "true": 1}.get(name.lower(), name)

    # pred_0 beside pred_1 may number the members, but p_spam names a class.
    are_alike = is_text or all(member.columns == members[0].columns for member in members)
    arrays, named = {}, {}
    for name, values, columns in members:
        classes = [*map(class_of, given if columns == positions else columns)]
        is_one_of_two = len(classes) == 1 and len(labels) == 2 and classes[0] in labels
        if is_one_of_two and values.dtype.kind == "f" and are_alike and not columns[0].isdigit():
            classes, values = [*labels - {*classes}, *classes], np.stack([1 - values, values], 1)
        elif (
            is_text and given and values.ndim == 1 and {*map(str, values)} <= {*positions} - labels
        ):
            values = np.array(given)[values.astype(int)]
        arrays[name] = values
        if len(classes) > 1:
            named[name] = classes
    if not named:
        return arrays, [*map(class_of, given)] or None, named
    classes = sorted(set().union(*named.values()), key=lambda c: (isinstance(c, str), c))
    for name, values in arrays.items():
        columns = named.get(name) or [*map(class_of, given or map(str, range(values[0].size)))]
        are_labels = not labels or all(isinstance(c, str) == is_text for c in columns)
        is_whole = values.shape[1:] == (len(set(columns)),) and {*columns} <= {*classes}
        if not (are_labels and is_whole and labels <= {*classes}):
            raise InputError(
                f"the columns of {name} ({listing([*map(str, columns)])}) do not name the labels "
                f"({listing([*map(str, sorted(labels or {*classes}, key=str))])}). Rename them, "
                + message(
                    "list the classes in order with {--classes}, or drop some with {--exclude}."
                )
            )
        if columns != classes:  # a class that the member never saw gets zeros
            arrays[name] = np.zeros((len(values), len(classes)), values.dtype)
            arrays[name][:, [*map(classes.index, columns)]] = values
    return arrays, classes, named


def by_output(members: list[Member], targets: list[str]) -> tuple[dict[str, Array], list[str]]:
    """Several outputs, in the targets' order if they share names, or else the first member's.

    With them come the outputs' names: the targets', or else the first member's.
    """
    names = [[c if c in targets else _AFFIXES.sub("", c) for c in m.columns] for m in members]
    arrays = {}
    for (name, values, _), columns in zip(members, names, strict=True):
        wanted = next((order for order in (targets, names[0]) if set(order) == set(columns)), None)
        arrays[name] = (
            values[:, [*map(columns.index, wanted)]] if columns[1:] and wanted else values
        )
    return arrays, targets or members[0].columns
