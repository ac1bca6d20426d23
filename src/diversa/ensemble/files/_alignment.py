"""Bring the rows of several files into one order, by their ids."""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data.tables._frame import Frame
from diversa.ensemble.files._columns import is_named_id, may_be_id

_MEMBER_KEYS = re.compile(r"(model|member|estimator|seed|run)([ _]?(id|name))?", re.IGNORECASE)


class _Key(NamedTuple):
    name: str
    ids: Array
    #: Whether its name says that it is an id, and not only its values.
    is_named: bool
    counts_rows: bool


def row_orders(
    frames: Sequence[Frame], targets: Sequence[str], known: Sequence[str]
) -> dict[Frame, Array]:
    """The rows of each file whose order is not that of the first with ids. Sets ``Frame.ids``.

    ``known`` names columns that are ids, whatever they look like.
    """
    keys = {frame: _keys(frame, frames, targets, known) for frame in frames}
    for frame in frames:
        frame.ids = [key.name for key in keys[frame] if key.is_named]
        _refuse_long_format(frame, keys[frame])
    first = next((f for f in frames if any(not _is_bare_index(f, k) for k in keys[f])), frames[0])
    orders, unmatched = {}, []
    for frame in (frame for frame in frames if frame is not first):
        pairs = _matching_keys(first, keys[first], frame, keys[frame])
        if not pairs:
            unmatched.append(frame.reading.name)
            continue
        ours, theirs = zip(*pairs, strict=True)
        first.ids += [key.name for key in ours if key.name not in first.ids]
        frame.ids += [key.name for key in theirs if key.name not in frame.ids]
        if not np.array_equal(wanted := _joined(ours), given := _joined(theirs)):
            orders[frame] = _order(first, wanted, frame, given)
            frame.reading.notes.append(f"rows are matched by id to {first.reading.name}")
    if unmatched and orders:
        raise InputError(
            f"{unmatched[0]} has no ids, and the other files list theirs in different orders, so "
            "its rows cannot be matched. Give it the same id column."
        )
    return orders


def _keys(
    frame: Frame, frames: Sequence[Frame], targets: Sequence[str], known: Sequence[str]
) -> list[_Key]:
    keys = []
    for name in frame.cells:
        if name not in targets and ((name and name in known) or may_be_id(frame, name, frames)):
            ids = frame.texts(name) if len(frames) > 1 else frame.words(name)
            counters = (np.arange(start, start + len(ids)).astype(str) for start in (0, 1))
            counts_rows = any(np.array_equal(ids, counter) for counter in counters)
            keys.append(_Key(name, ids, name in known or is_named_id(frame, name), counts_rows))
    return keys if frame.is_table else keys[:1]  # an archive's arrays may have any length


def _is_bare_index(frame: Frame, key: _Key) -> bool:
    """An index that only counts the rows may be no id at all."""
    return key.counts_rows and key.name in frame.index


def _matching_keys(
    first: Frame, ours: list[_Key], frame: Frame, theirs: list[_Key]
) -> list[tuple[_Key, _Key]]:
    """The ids that have one name in both files, or else a pair that has the same values."""
    alike: list[tuple[_Key, _Key]] = []
    same_values: list[tuple[_Key, _Key]] = []
    doubtful: list[tuple[_Key, _Key]] = []
    is_ambiguous = False
    for a, b in product(ours, theirs):
        is_same = set(a.ids) == set(b.ids)
        if _is_bare_index(first, a) or _is_bare_index(frame, b):
            is_ambiguous |= is_same and not np.array_equal(a.ids, b.ids)
        elif a.name.lower() == b.name.lower() and (a.is_named or set(a.ids) & set(b.ids)):
            is_evidence = (a.is_named or is_same) and not (a.counts_rows and b.counts_rows)
            (alike if is_evidence else doubtful).append((a, b))
        elif _are_distinct(a.ids) and _are_distinct(b.ids) and (is_same or a.is_named & b.is_named):
            (same_values if is_same else doubtful).append((a, b))
    if is_ambiguous and not (alike or same_values):
        raise InputError(
            f"{first.reading.name} and {frame.reading.name} number their rows in different "
            "orders, so they may match by index or by position. Name both columns id, or save "
            "both files without their index."
        )
    return alike or same_values or doubtful[:1]


def _joined(keys: Sequence[_Key]) -> Array:
    return np.array(["|".join(parts) for parts in zip(*(key.ids for key in keys), strict=True)])


def _are_distinct(ids: Array) -> bool:
    return len(np.unique(ids)) == len(ids)


def _refuse_long_format(frame: Frame, keys: list[_Key]) -> None:
    """A row per member and sample would be scored as one member on many times the samples."""
    ids = [key for key in keys if key.is_named and not _MEMBER_KEYS.fullmatch(key.name)]
    ids = [key for key in ids if not _is_bare_index(frame, key)]
    if not ids or _are_distinct(_joined(ids)):
        return
    if any(map(_MEMBER_KEYS.fullmatch, frame.cells)) or ids[0].name.lower() == "id":
        raise InputError(
            f"{frame.reading.name}: the ids in {ids[0].name!r} repeat. If it has a row per member "
            "and sample, pivot it to a column per member. Otherwise give each row its own id."
        )
    frame.reading.notes.append(f"{ids[0].name} repeats, so its rows may not be independent samples")


def _order(first: Frame, wanted: Array, frame: Frame, given: Array) -> Array:
    for source, ids, other, known in ((first, wanted, frame, given), (frame, given, first, wanted)):
        values, counts = np.unique_counts(ids)
        if counts.max() > 1:
            raise InputError(
                f"{source.reading.name}: the id {values[counts.argmax()].item()!r} repeats, so "
                "its rows cannot be matched. Give each row its own id."
            )
        if len(absent := ids[~np.isin(ids, known)]):
            raise InputError(
                f"{other.reading.name} lacks {len(absent):,} of the ids in {source.reading.name}, "
                f"such as {absent[0].item()!r}. Give all files the same rows."
            )
    ascending = np.argsort(given)
    return ascending[np.searchsorted(given, wanted, sorter=ascending)]
