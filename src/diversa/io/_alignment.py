"""Bring the rows of several files into one order, by their ids."""

from collections.abc import Sequence

import numpy as np

from diversa._arrays import Array, first_true
from diversa._errors import InputError
from diversa.io import _columns
from diversa.io._frame import Frame

_PATH_NAMES = {"file", "filename", "file_name", "path", "file_path", "filepath", "image"}


def id_columns(frame: Frame) -> list[str]:
    if not (frame.is_table and frame.named):
        return []
    found = (n for n in frame.cells if _columns.role(n) == "id" or n.lower() in _PATH_NAMES)
    marked = [name for name in frame.index if not name.startswith(("(", "__"))]
    return [name for name in dict.fromkeys([*found, *marked]) if frame.kind(name) != "vector"]


def row_orders(frames: Sequence[Frame]) -> list[Array | slice]:
    """For each file, its rows in the order of the first that has ids."""
    keys = _named_ids(frames) or _indexes(frames)
    orders: list[Array | slice] = [slice(None)] * len(frames)
    if len(keys) < 2:
        return orders
    (first, wanted), *others = keys.items()
    for i, own in others:
        if not np.array_equal(own, wanted):
            orders[i] = _matching(frames[first], wanted, frames[i], own)
            frames[i].reading.notes.append(
                f"rows are matched by id to {frames[first].reading.name}"
            )
    if len(keys) < len(frames) and not all(isinstance(order, slice) for order in orders):
        without = next(frame for i, frame in enumerate(frames) if i not in keys)
        raise InputError(
            f"{without.reading.name} has no ids, and the other files list theirs in different "
            "orders, so its rows cannot be matched. Give it the same id column."
        )
    return orders


def _named_ids(frames: Sequence[Frame]) -> dict[int, Array]:
    """Each file's ids, from a column that all share if there is one."""
    candidates = {i: names for i, frame in enumerate(frames) if (names := id_columns(frame))}
    if len(candidates) < 2:
        return {}
    shared = set.intersection(*({name.lower() for name in names} for names in candidates.values()))
    keys = {}
    for i, names in candidates.items():
        names = sorted([n for n in names if n.lower() in shared] or names, key=str.lower)
        columns = [frames[i].texts(name) for name in names]
        keys[i] = next((ids for ids in columns if len(np.unique(ids)) == len(ids)), columns[0])
    return keys


def _indexes(frames: Sequence[Frame]) -> dict[int, Array]:
    """pandas' unnamed indexes. One that only counts the rows may be no id at all."""
    keys: dict[int, Array] = {}
    counting: dict[int, Array] = {}
    for i, frame in enumerate(frames):
        names = [n for n in frame.cells if n in frame.index or _columns.role(n) == "index"]
        if frame.is_table and names:
            ids = frame.texts(names[-1] if names[-1] not in frame.index else names[0])
            counts = any(
                np.array_equal(ids, np.arange(s, s + len(ids)).astype(str)) for s in (0, 1)
            )
            (counting if counts else keys)[i] = ids
    for i, ids in keys.items():
        for j, numbers in counting.items():
            if set(ids) == set(numbers):
                raise InputError(
                    f"the index of {frames[i].reading.name} is that of {frames[j].reading.name} in "
                    "another order, so the rows may match by index or by position. Name both "
                    "columns id, or save both files without their index."
                )
    return keys


def _matching(first: Frame, wanted: Array, frame: Frame, own: Array) -> Array:
    for source, ids, other, known in ((first, wanted, frame, own), (frame, own, first, wanted)):
        values, counts = np.unique_counts(ids)
        if counts.max() > 1:
            raise InputError(
                f"{source.reading.name}: the id {values[counts.argmax()].item()!r} repeats, so "
                "its rows cannot be matched. Give each row its own id."
            )
        if (absent := ~np.isin(ids, known)).any():
            raise InputError(
                f"{other.reading.name} lacks {absent.sum():,} of the ids in {source.reading.name}, "
                f"such as {ids[first_true(absent)].item()!r}. Give all files the same rows."
            )
    ascending = np.argsort(own)
    return ascending[np.searchsorted(own, wanted, sorter=ascending)]
