"""New predictions of the same members, in the order and with the classes of earlier ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, message
from diversa.data._reading import listing
from diversa.ensemble.files._predictions import Layout, Predictions
from diversa.ensemble.files._weights import counterparts


def matched(data: Predictions, like: Layout, *, is_one_source: bool) -> Predictions:
    """A single table may have further columns, which are left out. A further file is an error."""
    names = matched_names(data.members, like)
    extra = [name for name in data.members if name not in names.values()]
    if extra and not is_one_source:
        raise InputError(
            f"member {extra[0]!r} is only among the new predictions, so it has no weight. Drop it."
        )
    notes = [f"{new} is taken to be member {name}" for name, new in names.items() if new != name]
    if extra:
        notes.append(
            f"left out of the new predictions, since they are not members: {listing(extra)}"
        )
    by_member = {name: _in_order(data, new, like, name) for name, new in names.items()}
    paths = data._paths + like.paths
    classes = like.classes or data.classes
    return replace(
        data, by_member=by_member, classes=classes, notes=data.notes + notes, _paths=paths
    )


def matched_names(members: list[str], like: Layout) -> dict[str, str]:
    """From each earlier member that is there, in their order, to its new name."""
    names = counterparts(like.members, members)
    extra = [name for name in members if name not in names.values()]
    if missing := [name for name in like.members if name not in (*names, *like.optional)]:
        rename = f", or give that name to one of {listing(extra)}" if extra else ""
        raise InputError(f"the new predictions lack member {missing[0]!r}. Add it{rename}.")
    return {name: names[name] for name in like.members if name in names}


def _in_order(data: Predictions, new_name: str, like: Layout, name: str) -> Array:
    """One member's new predictions, with its columns in the order of the earlier ones."""
    values = data.by_member[new_name]
    classes, wanted = _classes(data.classes, values.shape[1:]), _classes(like.classes, like.shape)
    # A class that a member's file lacks was filled with zeros, so look at the files' own columns.
    in_new_file = data._headings.classes.get(new_name, classes)
    in_earlier_file = like.headings.classes.get(name, wanted)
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
        return values.reshape(len(values), *like.shape)
    return values if classes == wanted else values[:, [classes.index(c) for c in wanted]]


def _classes(classes: list[Any] | None, shape: tuple[int, ...]) -> list[Any]:
    """The class of each column, or else its position. The list is empty for a single column."""
    width = int(np.prod(shape))
    return [] if width == 1 else classes or list(range(width))
