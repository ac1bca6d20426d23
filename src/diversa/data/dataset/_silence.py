"""Datasets as the answers of generators. Elsewhere an empty row is skipped, but here it counts."""

from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from diversa._core._display import count
from diversa._core._errors import InputError
from diversa.data import _cells
from diversa.data.dataset._binding import Bound, bind, is_name
from diversa.data.dataset._dataset import Dataset
from diversa.data.dataset._items import Gathered, Items, OnlyEmptyRows
from diversa.data.dataset._view import View
from diversa.data.meaning._item_columns import Choice
from diversa.data.meaning._items import are_answers
from diversa.data.tables._conversations import ROLES
from diversa.data.tables._table import Table
from diversa.kinds.text._kind import TEXT
from diversa.kinds.text._tokens import holds_text

# This many blank lines, or this share of the lines, may be strays from an editor.
_STRAY_LINES, _STRAY_SHARE = 3, 0.05


def with_answers_chosen(calls: Sequence[Bound]) -> list[Bound]:
    """A column that is empty in one set is still its answers, if it holds another's.

    Conversations that are grouped by what one role said are compared by the assistant's turns.
    """
    choices = list(map(_choice, calls))
    columns = [choice.names for choice in choices if choice and choice.kind == TEXT]
    chosen = []
    for call, choice in zip(calls, choices, strict=True):
        view, groups = call.view, call.arguments.get("groups")
        if view is None or not view.is_whole:
            chosen.append(call)
            continue
        options = view.options
        if choice and choice.chat and isinstance(groups, str) and groups in ROLES:
            options = replace(options, roles=options.roles or ("assistant",))
        elif names := next((names for names in columns if _are_empty(view, names)), None):
            options = replace(options, columns=tuple(names), kind=TEXT)
        is_same = options == view.options
        chosen.append(call if is_same else _rebound(call, Dataset(View.of(view.files, options))))
    return chosen


def with_empty_answers(call: Bound) -> Bound:
    """Each is the text "", or among embeddings a row of zeros."""
    view = call.view
    if view is None:
        if not holds_text(call.values) or hasattr(call.values, "columns"):
            return call
        return _rebound(call, ["" if x is None or x != x else x for x in call.values])
    if view.taken is not None or view.kind != TEXT:
        return call
    try:
        items = call.samples
    except OnlyEmptyRows as error:
        nothing = Gathered(empty=list(range(error.count)), strings=[])
        items = Items(view.contents.table, view.options, _choice(call), nothing)
    except InputError:
        if not view.is_whole or view.options == view.contents.options:
            raise
        # As it was opened, its rows may be those that have a prompt, with or without an answer.
        return with_empty_answers(_rebound(call, Dataset(View.of(view.files, view.options))))
    if not (isinstance(items, Items) and items.choice and items.gathered.empty):
        return call
    if not (silent := _silent_rows(items.table, items.choice, items.gathered)):
        return call
    labels = call.arguments.get("groups")
    if isinstance(labels, Sized) and not is_name(labels) and len(labels) == len(items.rows):
        raise InputError(
            f"{items.name} has {count(len(silent), 'empty answer')} with no label in groups. "
            "Pass the name of the labels' column, or a label for each row of the file."
        )
    gathered = _with_rows(items.gathered, silent)
    items = Items(items.table, items.options, items.choice, gathered)
    return _rebound(call, Dataset(replace(view, embedded=items)))


def _rebound(call: Bound, samples: Any) -> Bound:
    return bind(samples, call.given_kernel, **call.arguments)


def _choice(call: Bound) -> Choice | None:
    with suppress(InputError):  # it is raised again if nothing else settles the columns
        return call.view.contents.choice(call.view.options) if call.view else None
    return None


def _are_empty(view: View, names: list[str]) -> bool:
    """In the first rows, on which the columns are judged."""
    with suppress(InputError):
        cells = {column.shown: column.cells for column in view.contents.table.first.columns}
        return all(name in cells and all(map(_cells.is_blank, cells[name])) for name in names)
    return False


def _silent_rows(table: Table, choice: Choice, gathered: Gathered) -> list[int]:
    """The empty rows, but for failed requests, and for those that only space a file out."""
    first = table.first
    are_lines = first.kind or (len(first.shown) == 1 and first.reading.anatomy.keeps_empty_rows)
    if are_lines:
        total = len(gathered.rows) + len(gathered.empty)
        are_few = len(gathered.empty) <= max(_STRAY_LINES, _STRAY_SHARE * total)
        steps = set(np.diff(gathered.rows).tolist())
        are_spacing = len(steps) == 1 and steps != {1}
        return [] if are_few or are_spacing else gathered.empty
    is_answer = are_answers(table, choice)
    return [row for row in gathered.empty if is_answer[row]]


def _with_rows(gathered: Gathered, silent: list[int]) -> Gathered:
    rows = [*gathered.rows, *silent]
    order, vectors = np.argsort(rows), gathered.vectors
    strings = [*(gathered.strings or ()), *[""] * len(silent)]
    return replace(
        gathered,
        rows=sorted(rows),
        empty=sorted(set(gathered.empty) - set(silent)),
        strings=[strings[i] for i in order],
        vectors=None if vectors is None else np.pad(vectors, [(0, len(silent)), (0, 0)])[order],
    )
