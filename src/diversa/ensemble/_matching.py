"""Predictions on new samples, put in the order of those that weights were fitted on."""

from dataclasses import replace
from typing import Any

from diversa._core._arrays import Array
from diversa._core._errors import InputError, message
from diversa.data._reading import listing
from diversa.ensemble._member_names import counterparts
from diversa.ensemble._predictions import Predictions


def matched(data: Predictions, like: Predictions, *, is_one_source: bool) -> Predictions:
    """The new predictions, with the members and classes of ``like`` in its order.

    A single table may have further columns, which are left out. A further file is an error.
    """
    names = counterparts(like.members, data.members)
    extra = [name for name in data.members if name not in names.values()]
    if missing := [name for name in like.members if name not in names]:
        rename = f", or give that name to one of {listing(extra)}" if extra else ""
        raise InputError(f"the new predictions lack member {missing[0]!r}. Add it{rename}.")
    if extra and not is_one_source:
        raise InputError(
            f"member {extra[0]!r} is only among the new predictions, so it has no weight. Drop it."
        )
    notes = [f"{new} is taken to be member {name}" for name, new in names.items() if new != name]
    if extra:
        notes.append(
            f"left out of the new predictions, since they are not members: {listing(extra)}"
        )
    by_member = {name: _in_order(data, names[name], like, name) for name in like.members}
    paths = data._paths + like._paths
    return replace(
        data, by_member=by_member, classes=like.classes, notes=data.notes + notes, _paths=paths
    )


def _in_order(data: Predictions, new_name: str, like: Predictions, name: str) -> Array:
    """One member's new predictions, with its columns in the order of the earlier ones."""
    values, earlier = data.by_member[new_name], like.by_member[name]
    classes, wanted = _classes(data, values), _classes(like, earlier)
    # A class that a member's file lacks was filled with zeros, so look at the files' own columns.
    in_new_file = data._headings.classes.get(new_name, classes)
    in_earlier_file = like._headings.classes.get(name, wanted)
    if absent := [label for label in in_earlier_file if label not in in_new_file]:
        fix = "Add it."
        if data.classes is None:
            fix = message("Add it, or list the columns' classes in order with {--classes}.")
        raise InputError(
            f"the new predictions of {new_name!r} have no column for {absent[0]!r}. " + fix
        )
    if unknown := [c for c in classes if c not in wanted]:
        raise InputError(
            f"the new predictions have a column for {unknown[0]!r}, which the earlier ones lack. "
            "Give both the same columns."
        )
    if not classes:
        return values.reshape(len(values), *earlier.shape[1:])
    return values if classes == wanted else values[:, [classes.index(c) for c in wanted]]


def _classes(data: Predictions, values: Array) -> list[Any]:
    """The class of each column, or else its position. The list is empty for a single column."""
    width = values[:1].size
    if width == 1:
        return []
    return data.classes or list(range(width))
