"""The set that rows are held against: which columns are its items, and what goes with them."""

import os
from collections.abc import Mapping, Sequence, Sized
from typing import Any

from diversa._core._errors import InputError, Message, message
from diversa.data._names import CHOICE_NAMES, PROMPT_NAMES
from diversa.data._reading import AmbiguousInput, listing
from diversa.data.dataset._binding import Bound, bind, is_name, unclear_columns, with_columns
from diversa.data.dataset._dataset import Dataset, view_of
from diversa.kernels._resolve import KernelLike
from diversa.kinds.text._kind import TEXT

_NAME_IT = Message("dv.read(..., column=)", "--against-column")


def bound_pair(
    samples: Any, against: Any, kernel: KernelLike, *, within: bool | None, **per_row: Any
) -> tuple[Bound, Bound | None]:
    """The samples, and the other set unless there is none or it is empty."""
    ours = dict(per_row)
    theirs: dict[str, Any] = dict.fromkeys(per_row)
    for name, value in per_row.items() if against is not None else ():
        if isinstance(value, Mapping) and set(value) == {"samples", "against"}:
            ours[name], theirs[name] = value["samples"], value["against"]
    call = bind(samples, kernel, every_text=True, **ours)
    if against is None or is_empty(against):
        return call, None
    other = bind(against, kernel, aside=call.columns)
    if other.view:
        columns = other.view.contents.table.first.shown
        named = {name: v for name, v in ours.items() if is_name(v) and not os.path.isfile(v)}
        theirs |= {
            name: column
            for name, column in named.items()
            if column in columns and theirs[name] is None
        }
        against = with_items(other.data, columns_of(call.data), within=within)
    if ours["labels"] is not None and theirs["labels"] is None:
        raise InputError(
            message(
                "with {--against}, both sets need labels. Name a column that both have, or pass "
                'labels={{"samples": ..., "against": ...}}.'
            )
        )
    return call, bind(against, kernel, aside=call.columns, **theirs)


def is_empty(against: Any) -> bool:
    if isinstance(against, Dataset):
        return not view_of(against).has_rows
    if hasattr(against, "shape"):
        return tuple(against.shape[:1]) == (0,)
    return isinstance(against, Sized) and not isinstance(against, str) and not len(against)


def is_corpus(columns: Sequence[Sequence[str]], *, within: bool) -> bool:
    """Whether the rows are to join the other set. ``columns`` has those of each set's samples."""
    if not within or len(columns) < 2:
        return False
    own, other = map(set, columns)
    return own == other or (len(other) > 1 and other < own)


def used_columns(call: Bound) -> Sequence[str]:
    return call.samples.use.used if call.samples else ()


def columns_of(samples: Any) -> Sequence[str]:
    """Those that hold a Dataset's items. Only its first rows are read."""
    view = view_of(samples) if isinstance(samples, Dataset) else None
    choice = view.contents.choice(view.options) if view else None
    return choice.names if choice else ()


def with_items(against: Dataset, used: Sequence[str], *, within: bool | None) -> Dataset:
    """Of several columns of text, the one that asks, or all if the rows have those too.

    ``used`` are the columns of the rows. Rows that are compared ``within`` are to join their like.
    """
    if not (columns := unclear_columns(against)):
        return against
    prompts = [name for name in columns if name.lower() in PROMPT_NAMES]
    are_alike = set(columns) <= set(used)
    named = prompts if len(columns) > 1 else columns
    if len(named) == 1 and not (within and are_alike):
        shown = view_of(against).contents.table.first.shown
        choices = [name for name in shown if name.lower() in CHOICE_NAMES]
        return with_columns(against, [*named, *choices], TEXT if choices else None)
    if are_alike:
        return bind(against, every_text=True).data  # type: ignore[no-any-return]
    raise AmbiguousInput(
        f"{view_of(against).files.name} has several columns that may be its items "
        f"({listing(columns)}). Name one with " + _NAME_IT + "."
    )
