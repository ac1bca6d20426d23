"""The key that tells a source's rows apart, and the join of two sources by it."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data import _cells
from diversa.data._names import role
from diversa.data.tables._shard import Column, kind_of
from diversa.data.tables._table import Table

_PATHS = re.compile(r"(file|image|img)?[ _]?(name|path)|file|fname")
_LOOKED_AT = 200


@dataclass(eq=False)
class KeyColumn:
    """A column that may be a key, or a part of one. It is read only if a join needs it."""

    name: str
    head: Sequence[Any]
    read: Callable[[], Sequence[Any]]
    is_index: bool
    #: The rows to join, if not all are.
    rows: Sequence[int] | None = None
    #: Whether it is the index of a pandas object, and not one that was saved.
    in_memory: bool = False

    def __post_init__(self) -> None:
        self.head = list(map(_cells.word, self.head[:_LOOKED_AT]))
        #: Whether its name says that it is a key, and not only its values.
        self.is_named = self.is_index or _is_id(self.name)
        self.is_text = kind_of(self.head) == "text"

    @cached_property
    def whole(self) -> list[str]:
        return list(map(_spelled, self.read()))

    @cached_property
    def values(self) -> list[str]:
        return self.whole if self.rows is None else [self.whole[row] for row in self.rows]

    @cached_property
    def counts_rows(self) -> bool:
        def counts(values: Sequence[str]) -> bool:
            return any(values == list(map(str, range(i, i + len(values)))) for i in (0, 1))

        return counts(self.head) and counts(self.whole)

    @property
    def is_bare(self) -> bool:
        """An index that only counts the rows may be no key at all."""
        is_counter = self.is_index or self.name.lower() in ("index", "row")
        is_unnamed = not self.is_index or role(self.name) != "id"
        return is_counter and is_unnamed and self.counts_rows

    @property
    def may_stand_alone(self) -> bool:
        """Whether it could be the key of a source that calls its key otherwise."""
        return self.is_named or (self.is_text and _are_distinct(self.head))

    @cached_property
    def is_distinct(self) -> bool:
        return _are_distinct(self.values)


class Keyed(NamedTuple):
    """A source's name, and its columns that may make up a key."""

    name: str
    columns: list[KeyColumn]


class Join(NamedTuple):
    #: For each of our rows, theirs with the same key.
    rows: Array
    #: The names of the key's columns on each side.
    ours: list[str]
    theirs: list[str]

    @property
    def is_in_order(self) -> bool:
        return bool(np.array_equal(self.rows, np.arange(len(self.rows))))


def keyed(table: Table, spared: Collection[str] = (), rows: Sequence[int] | None = None) -> Keyed:
    """``spared`` columns hold values, and ``rows`` are those to join, if not all are."""
    shard = table.first
    if shard.arrays is not None:
        heads = {
            n: table.cells(n) for n, a in shard.arrays.items() if _is_id(n) and len(a.shape) == 1
        }
        heads = {n: cells for n, cells in heads.items() if table.known_size in (None, len(cells))}
    else:
        plain = [c for c in shard.columns if _may_be_key(c, c.shown in shard.index)]
        heads = {c.shown: c.cells for c in plain if shard.named or c.shown in shard.index}

    def column(name: str) -> KeyColumn:
        return KeyColumn(name, heads[name], partial(table.cells, name), name in shard.index, rows)

    return Keyed(table.files.name, [column(name) for name in heads if name not in spared])


def keyed_by_index(name: str, data: Any) -> Keyed:
    """A pandas Series or DataFrame. Anything else has no key."""
    if not hasattr(data, "iloc"):
        return Keyed(name, [])

    def level(i: int) -> KeyColumn:
        values = data.index.get_level_values(i)
        title = f"__index_level_{i}__" if values.name is None else str(values.name)
        return KeyColumn(title, values[:_LOOKED_AT].tolist(), values.tolist, True, in_memory=True)

    return Keyed(name, [level(i) for i in range(data.index.nlevels)])


def join(ours: Keyed, theirs: Keyed) -> Join | None:
    """None where they have no key in common, so that only their positions can match."""
    by_name = {column.name.lower(): column for column in theirs.columns}
    shared = [(a, by_name[a.name.lower()]) for a in ours.columns if a.name.lower() in by_name]
    shared = [(a, b) for a, b in shared if not (a.is_bare or b.is_bare)]
    # Two files may each have been numbered as they were written, so that is the last resort.
    counters = [(a, b) for a, b in shared if a.counts_rows and b.counts_rows]
    others = [pair for pair in shared if pair not in counters]
    pairs = _named_alike(others) or _valued_alike(ours, theirs) or counters[:1]
    if not pairs:
        return None
    wanted, given = (_key(side) for side in zip(*pairs, strict=True))
    names = [a.name for a, _ in pairs], [b.name for _, b in pairs]
    if wanted == given:
        return Join(np.arange(len(wanted)), *names)
    rows = {key: row for row, key in enumerate(given)}
    if len(rows) < len(given):
        key = Counter(given).most_common(1)[0][0]
        raise InputError(
            f"{theirs.name}: the id {key!r} repeats, so its rows cannot be matched. "
            "Give each row its own id."
        )
    if absent := [key for key in wanted if key not in rows]:
        raise InputError(
            f"{theirs.name} lacks {len(absent):,} of the ids in {ours.name}, such as "
            f"{absent[0]!r}. Give it a row for each, or remove the ids to match by position."
        )
    return Join(np.array([rows[key] for key in wanted], int), *names)


def shortest_key(columns: Sequence[KeyColumn]) -> list[KeyColumn]:
    """As few of these, from the left, as tell all rows apart. None do if the list is empty."""
    for size in range(1, len(columns) + 1):
        if _are_distinct(_key(columns[:size])):
            return list(columns[:size])
    return []


def check_no_gaps(table: Table) -> None:
    """For rows that are matched by position, where passing over one would shift the rest."""
    for reading in table.readings:
        if gaps := reading.anatomy.gaps:
            raise InputError(
                f"{reading.where(min(gaps))} has no value, and its rows are matched by position. "
                "Fill it in or remove it, or give every file an id column."
            )


_Pairs = list[tuple[KeyColumn, KeyColumn]]


def _named_alike(shared: _Pairs) -> _Pairs:
    """Of the columns that both have: the ids, or any one column, or else the first few."""
    ids = [pair for pair in shared if pair[0].is_named]
    ordered = ids + [pair for pair in shared if pair not in ids]
    first_few = ordered[: len(shortest_key([b for _, b in ordered]))]
    if ids:
        return first_few if first_few and _agree(first_few) else ids
    singles = ([pair] for pair in shared if pair[1].is_distinct)
    return next((key for key in (*singles, first_few) if key and _agree(key)), [])


def _agree(key: _Pairs) -> bool:
    """Whole numbers must agree throughout, or they may well be two models' predictions."""
    wanted, given = (set(_key(side)) for side in zip(*key, strict=True))
    is_like = any(a.is_text for a, _ in key) and 2 * len(wanted & given) > len(wanted)
    return is_like or wanted <= given


def _valued_alike(ours: Keyed, theirs: Keyed) -> _Pairs:
    """Two columns with the same values. Failing that, two ids, which then cannot be joined."""
    doubtful, is_unclear = _Pairs(), False
    for a, b in product(ours.columns, theirs.columns):
        if not (a.may_stand_alone and b.may_stand_alone and a.is_distinct):
            continue
        wanted, given = set(a.values), set(b.values)
        # pandas itself pairs a Series with the rows that its index names.
        is_label = a.is_index and b.in_memory and not b.is_bare and wanted <= given
        if (a.is_bare or b.is_bare) and not is_label:
            is_unclear |= set(a.whole) == set(b.whole) and a.whole != b.whole
        elif wanted <= given and not (a.counts_rows and b.counts_rows):
            return [(a, b)]
        elif a.is_named and b.is_named and a.counts_rows == b.counts_rows:
            is_group = not b.is_distinct and 2 * len(wanted & given) <= len(wanted)
            doubtful += [] if is_group else [(a, b)]
    if is_unclear:
        raise InputError(
            f"{ours.name} and {theirs.name} number their rows in different orders, so they may "
            "match by index or by position. Name both columns id, or save both without their index."
        )
    return doubtful[:1]


def _key(columns: Sequence[KeyColumn]) -> list[str]:
    if len(columns) == 1:
        return columns[0].values
    return list(map("|".join, zip(*(column.values for column in columns), strict=True)))


def _are_distinct(values: Sequence[str]) -> bool:
    return len(set(values)) == len(values)


def _is_id(name: str) -> bool:
    return role(name) in ("index", "id") or bool(_PATHS.fullmatch(name.lower()))


def _may_be_key(column: Column, is_index: bool) -> bool:
    """Lists and files are contents. Fractions are measures, unless the name says otherwise."""
    if column.kind not in ("text", "number"):
        return False
    if any(isinstance(cell, list | dict | bytes) for cell in column.cells):
        return False
    is_measure = column.kind == "number" and any(
        map(_cells.is_fraction, map(_cells.word, column.cells))
    )
    return is_index or _is_id(column.name) or not is_measure


def _spelled(cell: Any) -> str:
    """One format holds a day as text, and another as its midnight."""
    if isinstance(cell, dt.datetime) and cell.time() == dt.time():
        return cell.date().isoformat()
    return _cells.word(cell)
