"""Find the key of each file of predictions, and bring their rows into one order by it."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data.tables._keys import Join, Keyed, check_no_gaps, join, keyed, shortest_key
from diversa.ensemble.files._columns import FOLDS, PREDICTED
from diversa.ensemble.files._frames import Frame

_MEMBER_KEYS = re.compile(r"(model|member|estimator|seed|run)([ _]?(id|name))?", re.IGNORECASE)
# An id with fewer values describes the rows, as a region does, and leaves too few for the folds.
_FEWEST_GROUPS = 5


def row_orders(
    frames: Sequence[Frame],
    targets: Sequence[str],
    known: Sequence[str],
    members: Collection[str],
    labels: Frame | None,
) -> dict[Frame, Array]:
    """The rows of each file whose order is not that of the first with ids.

    It sets each frame's ``ids`` and ``groups``. Where these are like earlier predictions, ``known``
    names the ids and ``members`` the members. A file of ``labels`` may lack rows, which get -1.
    """
    keys = {frame: _keyed(frame, targets, known) for frame in frames}
    for frame, key in keys.items():
        frame.ids = [column.name for column in key.columns if column.is_named]
        frame.groups = _repeated_id(frame, key)
    is_partial = labels is not None and 0 < _size(labels) < _size(frames[0])
    whole = [frame for frame in frames if not (is_partial and frame is labels)]
    first = max(whole, key=lambda frame: _sureness(keys[frame]))
    orders, unmatched = {}, []
    for frame in (frame for frame in frames if frame is not first):
        joined = join if frame in whole else _partly_joined
        if (found := joined(keys[first], keys[frame])) is None:
            unmatched.append(frame)
            continue
        first.ids += [name for name in found.ours if name not in first.ids]
        frame.ids += [name for name in found.theirs if name not in frame.ids]
        if frame in whole:
            _check_same_rows(first, frame, found.theirs, found.rows, keys)
        if not found.is_in_order:
            orders[frame] = found.rows
            frame.reading.notes.append(f"rows are matched by id to {first.reading.name}")
    if unmatched and orders:
        raise InputError(
            f"{unmatched[0].reading.name} has no ids, and the other files list theirs in different "
            "orders, so its rows cannot be matched. Give it the same id column."
        )
    for frame in frames:
        frame.ids += [
            n for n in _own_key(frame, keys[frame], targets, members) if n not in frame.ids
        ]
    # A result without labels is handed back by position too.
    for frame in frames if unmatched or not (targets or first.ids) else ():
        if frame.table:
            check_no_gaps(frame.table)
    return orders


def _size(frame: Frame) -> int:
    return max(map(len, frame.cells.values())) if frame.is_table else 0


def _partly_joined(ours: Keyed, theirs: Keyed) -> Join | None:
    """As ``join``, where they have only some of our rows, each once."""
    if (back := join(theirs, ours)) is None:
        return None
    rows = np.full(len(ours.columns[0].whole), -1)
    rows[back.rows] = np.arange(len(back.rows))
    if np.count_nonzero(rows >= 0) < len(back.rows):
        raise InputError(f"{theirs.name} has an id twice. Give each row one label.")
    return Join(rows, back.theirs, back.ours)


def _keyed(frame: Frame, targets: Sequence[str], known: Sequence[str]) -> Keyed:
    """The columns that may make a key."""
    if frame.table is None:
        return Keyed(frame.reading.name, [])
    columns = [
        c
        for c in keyed(frame.table, targets).columns
        if c.name in frame.cells and (frame.named or c.is_index)
    ]
    for column in columns:
        column.is_named |= column.name in known
    is_alone = len(frame.cells) - len(frame.index) == 1
    columns = [c for c in columns if c.is_named or not (is_alone or PREDICTED.search(c.name))]
    return Keyed(
        frame.reading.name, columns if frame.is_table else [c for c in columns if c.is_named][:1]
    )


def _sureness(key: Keyed) -> int:
    """Of having a key that the other files share."""
    columns = (column for column in key.columns if not column.is_bare)
    return max((1 + (c.is_named and not c.is_leftover) for c in columns), default=0)


def _check_same_rows(
    first: Frame, frame: Frame, names: list[str], rows: Array, keys: dict[Frame, Keyed]
) -> None:
    """Every row has a counterpart, which is then true the other way round as well."""
    if not np.array_equal(np.sort(rows), np.arange(len(frame.cells[names[0]]))):
        join(keys[frame], keys[first])  # which names a row that is lacking or repeated
        raise InputError(
            f"{frame.reading.name} has other rows than {first.reading.name}. Give both the same."
        )


def _own_key(
    frame: Frame, key: Keyed, targets: Sequence[str], members: Collection[str]
) -> list[str]:
    """The first columns, if they tell the rows apart and cannot be predictions."""
    names = [name for name in frame.cells if name not in targets]
    members = [name for name in members if name in names]
    columns = [c for c in key.columns if c.name not in members and not c.is_bare]
    own = shortest_key(columns) if frame.is_table else []
    chosen = [column.name for column in own]
    rest = [name for name in names if name not in chosen and name not in frame.ids]
    if not own or not rest or chosen != [n for n in names if n not in frame.index][: len(own)]:
        return []
    are_fractions = all(frame.kind(n) == "vector" or frame.spells_fractions(n) for n in rest)
    ids = [column for column in own if column.is_named]
    is_part = any(column.is_text for column in own) or (ids and not shortest_key(ids))
    is_key = members or (are_fractions and is_part)
    return chosen if is_key else []


def _repeated_id(frame: Frame, key: Keyed) -> str | None:
    """The finest id that several rows share, such as a patient's. Their rows are not independent.

    A row per member and sample is refused: it would be one member on many times the samples.
    """
    ids = [
        c for c in key.columns if c.is_named and not (c.is_bare or _MEMBER_KEYS.fullmatch(c.name))
    ]
    is_long = any(map(_MEMBER_KEYS.fullmatch, frame.cells))
    if ids and not shortest_key(ids) and (is_long or ids[0].name.lower() == "id"):
        raise InputError(
            f"{frame.reading.name}: the ids in {ids[0].name!r} repeat. If it has a row per member "
            "and sample, pivot it to a column per member. Otherwise give each row its own id."
        )
    sizes = {c.name: len(set(c.whole)) for c in ids if not FOLDS.fullmatch(c.name.lower())}
    shared = [name for name, size in sizes.items() if _FEWEST_GROUPS <= size < len(ids[0].whole)]
    return max(shared, key=sizes.__getitem__, default=None)
