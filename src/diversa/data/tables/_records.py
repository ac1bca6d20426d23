"""Nested records as a table, whose columns are the paths to their values."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from diversa._core._errors import InputError, message
from diversa.data import _cells
from diversa.data._reading import Reading
from diversa.data.formats._content import Block, Records, Row, Wanted
from diversa.data.formats._picks import Path, element_at
from diversa.data.tables._shard import Shard, take_sample

_MANY_KEYS = 1000
_LONGEST_PATH = 1000

Record = dict[str, Any]
#: Flat records, each with the path to its element if its record gives several.
Flat = list[tuple[Path, Record]]
#: Whether the value under a record's key means something only as a whole.
IsWhole = Callable[[Record, str], bool]


class LateCells(dict[str, Any]):
    """Follows the cells of a record with keys that the first ones lack, such as ``system``."""


def shard_of_records(records: Records, reading: Reading, is_whole: IsWhole) -> Shard:
    flattener = _Flattener(reading, is_whole)

    def flat_sample() -> list[Row]:
        first = islice(records.rows(), 200)
        return take_sample(flat for row in first for flat in flattener.rows(row))

    sample = flat_sample()
    if flattener.whole:
        sample = flat_sample()  # the first records may have been taken apart
    names = _names([row.cells for row in sample], reading)
    known = set(names)

    def pieces(wanted: Wanted | None) -> Iterator[Row | Block]:
        # A block has a row for each record, though the record may have several.
        blocks = None if wanted and wanted.cells and flattener.may_spread else records.blocks
        for piece in blocks(wanted) if wanted and blocks else records.rows():
            if isinstance(piece, Block):
                yield piece
                continue
            for place, record in flattener.rows(piece):
                late = LateCells(
                    (k, record[k]) for k in record.keys() - known if record[k] is not None
                )
                for name, cell in late.items():
                    is_number = _cells.kind(cell) == "number"
                    reading.late_keys.setdefault(name, place if is_number else None)
                cells = [record.get(name) for name in names]
                yield Row(place, [*cells, late] if late and reading.options.wants_items else cells)

    cells = [Row(place, [record.get(name) for name in names]) for place, record in sample]
    return Shard(reading, names, records.named, cells, pieces, records.marked_index)


def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Every value inside, through lists too, with its path."""
    if isinstance(value, dict) and len(path) < _LONGEST_PATH:
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}")
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for element in value:
            yield from leaves(element, path)
    else:
        yield path, value


class _Flattener:
    """A list of several records is one cell, unless a named column lies inside it."""

    def __init__(self, reading: Reading, is_whole: IsWhole) -> None:
        self._reading, self._is_whole = reading, is_whole
        #: What is one cell in some record is one in all, even where it is malformed.
        self.whole: set[str] = set()
        paths = [name.lower() for name in reading.options.columns]
        self._on_the_way = {path[:i] for path in paths for i in range(len(path)) if path[i] == "."}
        self._spread = {
            way for way in self._on_the_way if any(f"{p}.".startswith(f"{way}.*.") for p in paths)
        }
        #: Whether a record may give several rows.
        self.may_spread = bool(self._on_the_way)

    def rows(self, row: Row) -> Iterator[Row]:
        if not isinstance(row.cells, dict):
            place = self._reading.place(row.place)
            raise InputError(f"{place} is not an object like the others. Correct it.")
        flat = self._flat(row.cells, "")
        return (Row(element_at(row.place, at) if at else row.place, record) for at, record in flat)

    def _flat(self, record: Record, prefix: str) -> Flat:
        common: Record = {}
        several: Flat = []
        for key, value in record.items():
            if not isinstance(value, dict | list):
                common[prefix + key] = value
            elif len(inner := self._inside(record, key, prefix + key)) == 1:
                common |= inner[0][1]
            elif several:
                raise InputError(
                    message("{--column} reaches into two lists, whose elements do not pair up. ")
                    + "Name the fields of one."
                )
            else:
                several = [((key, *at), flat) for at, flat in inner]
        return [(at, common | flat) for at, flat in several] or [((), common)]

    def _inside(self, record: Record, key: str, path: str) -> Flat:
        value = record[key]
        elements = value if isinstance(value, list) else [value]
        if not elements or len(path) >= _LONGEST_PATH:
            return [((), {path: value})]
        are_records = isinstance(elements[0], dict)
        if path.lower() in (self._on_the_way if are_records else self._spread):
            if len(elements) > 1:
                self._reading.note(f"each element of {path} is one sample")
        elif path in self.whole or self._is_whole(record, key):
            self.whole.add(path)
            return [((), {path: value})]
        elif not are_records or len(elements) > 1:
            return [((), {path: value})]
        if isinstance(value, dict):
            return self._flat(value, path + ".")
        found: Flat = []
        for position, inner in enumerate(value):
            is_record = isinstance(inner, dict)
            for at, flat in self._flat(inner if is_record else {"*": inner}, path + "."):
                found.append(((position, *(at if is_record else at[1:])), flat))
        return found


def _names(records: list[Record], reading: Reading) -> list[str]:
    """Where each record has keys of its own, a column for every key would be mostly gaps."""
    counts = Counter(name for record in records for name in record)
    for parent in {name.rpartition(".")[0] for name in counts} & counts.keys():
        if all(record.get(parent) in (None, []) for record in records):
            del counts[parent]  # the null that stands for a nested record
    if len(counts) <= _MANY_KEYS or 10 * counts.total() > len(counts) * len(records):
        return list(counts)
    asked = {*reading.options.columns, *reading.options.beside, reading.options.weights}
    if names := [name for name, n in counts.items() if 10 * n > len(records) or name in asked]:
        return names
    raise InputError("its records have few keys in common. Give them all the same keys.")
