"""The key that tells a source's rows apart, and the join of two sources by it."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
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

_PATH_NAME = re.compile(r"(file|image|img)?[ _]?(name|path)s?|files?|fname")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,3}$")
_PADDED = re.compile(r"0\d+")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?(?:Z|\+00:00)?")
_LOOKED_AT = 200
# Columns are meant as a key, though it may have faults, if this share of their values is distinct
# and on both sides. Two models' predictions seldom come so near.
_MOSTLY = 0.8


@dataclass(eq=False)
class KeyColumn:
    """A column that may be a key, or a part of one. It is read only if a join needs it."""

    name: str
    head: Sequence[Any]
    read: Callable[[], Sequence[Any]]
    is_index: bool
    #: The rows to join, if not all are.
    rows: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self.head = list(map(_spelled, self.head[:_LOOKED_AT]))
        self.is_text = kind_of(self.head) == "text"
        #: Whether its name says that it is a key, and not only its values.
        self.is_named = self.is_index or _is_id(self.name)
        #: An index without a name of its own is often only left over from an earlier order.
        self.is_leftover = role(self.name) == "index" or self.name.lower() == "row"
        self.is_leftover |= self.is_index and self.name.startswith("(column ")

    @cached_property
    def whole(self) -> list[str]:
        return list(map(_spelled, self.read()))

    @cached_property
    def values(self) -> list[str]:
        return self.whole if self.rows is None else [self.whole[row] for row in self.rows]

    @cached_property
    def counts_rows(self) -> bool:
        return _counts(self.head) and _counts(self.whole)

    @property
    def is_bare(self) -> bool:
        """An index that only counts the rows may be no key at all."""
        return self.counts_rows and (self.is_leftover or (self.is_index and not _is_id(self.name)))

    @property
    def may_stand_alone(self) -> bool:
        """Whether it could be the key of a source that calls its key otherwise."""
        is_first_of_nameless = self.name == "1"
        return self.is_named or (
            (self.is_text or is_first_of_nameless) and _distinct(self.head) == 1
        )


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


_Pairs = list[tuple[KeyColumn, KeyColumn]]


def keyed(table: Table, spared: Collection[str] = (), rows: Sequence[int] | None = None) -> Keyed:
    """``spared`` columns hold values, and ``rows`` are those to join, if not all are."""
    shard = table.first
    if shard.arrays is None:
        columns = [c for c in shard.columns if shard.named or c.shown in (*shard.index, "1")]
        heads = {c.shown: c.cells for c in columns if _may_be_key(c, c.shown in shard.index)}
    else:
        flat = {name: a.dtype.kind for name, a in shard.arrays.items() if len(a.shape) == 1}
        names = [n for n, kind in flat.items() if kind in "US" or (kind in "iu" and _is_id(n))]
        heads = {name: table.cells(name) for name in names if name not in spared}
        heads = {n: cells for n, cells in heads.items() if table.known_size in (None, len(cells))}

    def column(name: str) -> KeyColumn:
        return KeyColumn(name, heads[name], partial(table.cells, name), name in shard.index, rows)

    return Keyed(table.files.name, [column(name) for name in heads if name not in spared])


def keyed_by_index(name: str, data: Any) -> Keyed:
    """A pandas Series or DataFrame. Anything else has no key."""

    def level(i: int) -> KeyColumn:
        values = data.index.get_level_values(i)
        title = f"__index_level_{i}__" if values.name is None else str(values.name)
        return KeyColumn(title, values[:_LOOKED_AT].tolist(), values.tolist, True)

    return Keyed(
        name, [level(i) for i in range(data.index.nlevels if hasattr(data, "iloc") else 0)]
    )


def row_counter(size: int, rows: Sequence[int] | None = None) -> KeyColumn:
    """The index 0, 1, 2, ... of a source that stores none."""
    return KeyColumn("__index_level_0__", range(size), lambda: range(size), True, rows)


def join(ours: Keyed, theirs: Keyed) -> Join | None:
    """None where they have no key in common, so that only their positions can match."""
    pairs = next(_common_keys(ours, theirs), None)
    if pairs is None:
        _check_numbering(ours, theirs)
        return None
    return _joined(ours, theirs, pairs)


def join_by_index(ours: Keyed, theirs: Keyed) -> Join | None:
    """``theirs`` is a pandas object's. Unless it has a name, its index can match only an index."""
    if not all(column.is_leftover for column in theirs.columns):
        return join(ours, theirs)
    ours = ours._replace(columns=[column for column in ours.columns if column.is_index])
    pairs = list(zip(ours.columns, theirs.columns, strict=False))
    # pandas itself goes by the index. But 0, 1, 2, ... of the right length may mean the position.
    if (
        not all(b.is_bare and len(a.values) == len(b.values) for a, b in pairs)
        and _share(pairs) == 1
    ):
        return _joined(ours, theirs, pairs)
    return join(ours, theirs)


def check_same_order(ours: Keyed, theirs: Keyed) -> None:
    """For rows that are matched by position, where the columns that both have must agree."""
    for a, b in _shared(ours, theirs):
        if not a.is_leftover and b.whole not in (a.whole, a.values):
            raise InputError(
                f"{theirs.name} and {ours.name} differ in their column {a.name!r}, which is no key "
                "of both, so their rows cannot be matched. Give both an id for each row, or remove "
                "that column to match by position."
            )


def check_no_gaps(table: Table) -> None:
    """For rows that are matched by position, where passing over one would shift the rest."""
    for reading in table.readings:
        if gaps := reading.anatomy.gaps:
            raise InputError(
                f"{reading.where(min(gaps))} has no value, and its rows are matched by position. "
                "Fill it in or remove it, or give every file an id column."
            )


def shortest_key(columns: Sequence[KeyColumn]) -> list[KeyColumn]:
    """As few of these, from the left, as tell all rows apart. None do if the list is empty."""
    for size in range(1, len(columns) + 1):
        if _distinct(_key(columns[:size])) == 1:
            return list(columns[:size])
    return []


def _common_keys(ours: Keyed, theirs: Keyed) -> Iterator[_Pairs]:
    """The columns that are meant as a key of both, the surest first. The first may have faults."""
    shared = [(a, b) for a, b in _shared(ours, theirs) if not (a.is_bare or b.is_bare)]
    leftovers = [pair for pair in shared if pair[0].is_leftover]
    # Two files may each have been numbered as they were written.
    counters = [(a, b) for a, b in shared if a.counts_rows and b.counts_rows]
    shared = [pair for pair in shared if pair not in leftovers + counters]
    shared.sort(key=lambda pair: not pair[0].is_named)
    ids = [pair for pair in shared if pair[0].is_named]
    if key := _first_few(ids):
        yield key
    for key in (*([pair] for pair in shared), _first_few(shared)):
        if key and _distinct(_key([b for _, b in key])) == 1 and _share(key) > _MOSTLY:
            yield key
    unlike = _named_unlike(ours, theirs, [column for pair in leftovers for column in pair])
    for a, b in unlike:
        # Any ids would hold the numbers of the rows, if they count too.
        is_chance = a.counts_rows and b.counts_rows
        is_chance |= (a.is_leftover and b.counts_rows) or (b.is_leftover and a.counts_rows)
        if not is_chance and _share([(a, b)]) == 1:
            yield [(a, b)]
    if shared and min(_distinct(_key([b for _, b in shared])), _share(shared)) > _MOSTLY:
        yield shared
    yield from filter(None, (counters[:1], leftovers, ids))
    for a, b in unlike:
        are_ids = a.is_named and b.is_named and a.is_leftover == b.is_leftover
        is_group = _distinct(b.values) < _MOSTLY
        if are_ids and a.counts_rows == b.counts_rows and not is_group:
            yield [(a, b)]


def _named_unlike(ours: Keyed, theirs: Keyed, paired: list[KeyColumn]) -> _Pairs:
    """Columns that could be one key under two names, with the leftover indexes last."""
    sides = (
        [c for c in side.columns if c.may_stand_alone and not c.is_bare and c not in paired]
        for side in (ours, theirs)
    )
    pairs = [(a, b) for a, b in product(*sides) if a.name != b.name and _distinct(a.values) == 1]
    return sorted(pairs, key=lambda pair: pair[0].is_leftover + pair[1].is_leftover)


def _joined(ours: Keyed, theirs: Keyed, pairs: _Pairs) -> Join:
    (wanted, given), names = _keys(pairs), ([a.name for a, _ in pairs], [b.name for _, b in pairs])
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


def _check_numbering(ours: Keyed, theirs: Keyed) -> None:
    for a, b in product(ours.columns, theirs.columns):
        may_be_index = a.is_named and b.is_named and (a.is_leftover or b.is_leftover or a.is_bare)
        if may_be_index and a.counts_rows != b.counts_rows and set(a.whole) == set(b.whole):
            raise InputError(
                f"{ours.name} and {theirs.name} number their rows in different orders, so they may "
                "match by index or by position. Name both columns id, or drop both indexes."
            )


def _shared(ours: Keyed, theirs: Keyed) -> _Pairs:
    """Columns of one name. Those of a file without a header have none."""
    by_name = {column.name.lower(): column for column in theirs.columns if column.name != "1"}
    return [(a, by_name[a.name.lower()]) for a in ours.columns if a.name.lower() in by_name]


def _first_few(pairs: _Pairs) -> _Pairs:
    return pairs[: len(shortest_key([b for _, b in pairs]))]


def _keys(pairs: _Pairs) -> tuple[list[str], list[str]]:
    """Each side's keys. One side may have lost its leading zeros, or its folders and extensions."""
    wanted, given = (_key(side) for side in zip(*pairs, strict=True))
    first = [*wanted[:_LOOKED_AT], *given[:_LOOKED_AT]]
    spellings: list[Callable[[list[str]], list[str]]] = []
    if any(map(_PADDED.fullmatch, first)):
        spellings += [list, _unpadded]
    if any(map(_EXTENSION.search, first)):
        spellings += [list, _within_folder, _stems]
    for spelled in spellings:
        ours, theirs = spelled(wanted), spelled(given)
        if set(ours) <= set(theirs) and _distinct(ours) == _distinct(wanted):
            return ours, theirs
    return wanted, given


def _unpadded(codes: list[str]) -> list[str]:
    return [code.lstrip("0") for code in codes]


def _within_folder(paths: list[str]) -> list[str]:
    start = posixpath.commonprefix(paths).rfind("/") + 1
    return [_EXTENSION.sub("", path[start:]) for path in paths]


def _stems(paths: list[str]) -> list[str]:
    return [_EXTENSION.sub("", posixpath.basename(path)) for path in paths]


def _key(columns: Sequence[KeyColumn]) -> list[str]:
    if len(columns) == 1:
        return columns[0].values
    return list(map("|".join, zip(*(column.values for column in columns), strict=True)))


def _share(pairs: _Pairs) -> float:
    """The share of our keys that they have."""
    wanted, given = map(set, _keys(pairs))
    return len(wanted & given) / len(wanted)


def _distinct(values: Sequence[str]) -> float:
    return len(set(values)) / len(values)


def _counts(values: Sequence[str]) -> bool:
    return any(values == list(map(str, range(i, i + len(values)))) for i in (0, 1))


def _is_id(name: str) -> bool:
    is_path = bool(_PATH_NAME.fullmatch(name.lower()))
    return is_path or role(name) in ("index", "id") or name.lower() == "keys"


def _may_be_key(column: Column, is_index: bool) -> bool:
    """Lists and files are contents. Fractions are measures, unless the name says otherwise."""
    if column.kind not in ("text", "number"):
        return False
    if any(isinstance(cell, list | dict | bytes) for cell in column.cells):
        return False
    has_fractions = any(map(_cells.is_fraction, map(_cells.word, column.cells)))
    return is_index or _is_id(column.name) or column.kind == "text" or not has_fractions


def _spelled(cell: Any) -> str:
    """Formats spell a time in several ways, and some a day as its midnight."""
    word = _cells.word(cell)
    time = _TIME.fullmatch(word) if word[4:5] == "-" else None
    return f"{time[1]} {time[2]}".removesuffix(" 00:00:00") if time else word
