"""JSON and JSON Lines. An array, or a run of values, is read an item at a time."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

from diversa import _memory
from diversa._errors import InputError
from diversa.io import _cells, _columns
from diversa.io._layout import read_grid
from diversa.io._reading import Chunk, Options, Reading, listing
from diversa.io._source import Source
from diversa.io._table import Converter, Row, Table, read_table

_SPACE = re.compile(r"\s*")
_SAMPLE = 200
_READ = 2**22


def read(source: Source, options: Options, reading: Reading) -> Iterator[Chunk]:
    with source.open_text() as file:

        def on_read() -> None:
            reading.done = source.done()

        items = _items(_Scanner(file, on_read), source.suffix, options, reading)
        first = list(islice(items, _SAMPLE))
        items = chain(first, items)
        if any(isinstance(item, dict) for _, item in first):
            table = _records(first, items, options, reading)
        elif any(isinstance(item, list) and _is_mixed(item) for _, item in first):
            rows = (Row(at, item if isinstance(item, list) else [item]) for at, item in items)
            yield from read_grid(rows, options, reading)
            return
        else:
            sample = [Row(at, [item]) for at, item in first]
            table = Table(["values"], False, sample, lambda _: (Row(at, [x]) for at, x in items))
        yield from read_table(table, options, reading)


def _is_mixed(row: list[Any]) -> bool:
    return any(isinstance(cell, str) for cell in row)


def _items(
    scanner: "_Scanner", suffix: str, options: Options, reading: Reading
) -> Iterator[tuple[int, Any]]:
    """Each sample's JSON value, with its line or its number."""
    by_lines = suffix in (".jsonl", ".ndjson")
    if scanner.next_is("[") and not scanner.starts_run(by_lines):
        reading.unit = "item {} (counting from 0)"
        yield from enumerate(scanner.array())
        return
    values = scanner.run()
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], dict):
        reading.unit = "item {} (counting from 0)"
        yield from enumerate(_unpacked(first[0][1], options, reading))
    else:
        reading.unit = "line {}"
        yield from chain(first, values)


def _unpacked(document: dict[str, Any], options: Options, reading: Reading) -> list[Any]:
    """The samples in a document that is one object."""
    lists = {k: v for k, v in document.items() if isinstance(v, list) and v}
    if {"columns", "data"} <= lists.keys() and all(isinstance(r, list) for r in lists["data"]):
        names = [str(name) for name in lists["columns"]]  # pandas' "split"
        if any(len(row) != len(names) for row in lists["data"]) or len(set(names)) < len(names):
            raise InputError("its rows are ragged, or a column name repeats. Write it again.")
        return [dict(zip(names, row, strict=True)) for row in lists["data"]]
    tables = [key for key, value in lists.items() if isinstance(value[0], dict)]
    if len(tables) > 1:
        raise InputError(f"it holds several lists of records: {listing(tables)}. Save one of them.")
    if document and all(isinstance(value, dict) for value in document.values()):
        return _from_mappings(document, reading)
    nested = [key for key, value in lists.items() if isinstance(value[0], list)]
    if tables and not nested:
        reading.notes.append(f"read the records under {tables[0]!r}")
        return list(lists[tables[0]])
    if not nested and (len(lists) < 2 or len(lists) < len(document)):
        return [document]
    lengths = {len(lists[key]) for key in nested or lists}
    if len(lengths) > 1:
        chosen = [key for key in lists if key in options.columns]
        if not chosen:
            raise InputError(
                f"its lists differ in length. Choose with --column: {listing([*lists])}."
            )
        lengths = {len(lists[chosen[0]])}
    columns = {key: value for key, value in lists.items() if len(value) in lengths}
    telling = any(_columns.role(key) or isinstance(v[0], str) for key, v in columns.items())
    if not (nested or telling or options.columns):
        raise InputError(
            f"its keys ({listing([*lists])}) may name columns or samples. If they are columns, "
            "pass --column '*'. If they are samples, save list(data.values()) instead."
        )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _from_mappings(document: dict[str, dict[str, Any]], reading: Reading) -> list[Any]:
    """{column: {row: value}}, as pandas writes by default, or {row: {column: value}}."""
    inner = list(dict.fromkeys(key for mapping in document.values() for key in mapping))
    one = next(iter(document.values()))
    uniform = all(
        len(set(map(_cells.kind, m.values())) - {"missing"}) <= 1 for m in document.values()
    )
    numbered = [all(key.isdigit() for key in keys) for keys in (document, inner)]
    named_fields = any(map(_columns.role, one)) or (len(one) == 1 < len(document))
    if not numbered[1] and (
        named_fields or not uniform or (numbered[0] and len(document) > len(inner))
    ):
        reading.notes.append("its outer keys are read as rows")
        return list(document.values())
    reading.notes.append("its outer keys are read as columns, as pandas writes them")
    return [{name: column.get(key) for name, column in document.items()} for key in inner]


def _records(
    first: list[tuple[int, Any]],
    items: Iterator[tuple[int, Any]],
    options: Options,
    reading: Reading,
) -> Table:
    def fields(place: int, item: Any) -> dict[str, Any]:
        if not isinstance(item, dict):
            raise InputError(
                f"{reading.place(place)} is not an object like the others. Correct it."
            )
        return dict(_flatten(item, ""))

    sample = [(place, fields(place, item)) for place, item in first]
    names = list(dict.fromkeys(name for _, record in sample for name in record))
    known = set(names)

    def rows(converter: Converter) -> Iterator[Row]:
        for place, item in items:
            record = fields(place, item)
            for name in record.keys() - known:
                if not (converter.plan.is_vector or options.columns) and (
                    _cells.kind(record[name]) == "number" and not _columns.role(name)
                ):
                    raise InputError(
                        f"{reading.place(place)} has a number under {name!r}, which the first "
                        "records lack. Give them all the same keys, or choose with --column."
                    )
                known.add(name)
                reading.left_out[name] = "not in the first records"
            yield Row(place, [record.get(name) for name in names])

    return Table(names, True, [Row(at, [r.get(name) for name in names]) for at, r in sample], rows)


def _flatten(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


class _Scanner:
    """Decodes one value after another from a window onto the file."""

    def __init__(self, file: TextIO, on_read: Callable[[], None]) -> None:
        self._file, self._on_read = file, on_read
        self._decode = json.JSONDecoder(strict=False).raw_decode
        self._text, self._at, self._line = "", 0, 1

    def next_is(self, symbol: str) -> bool:
        """Skip white space, and look at what follows. The empty symbol is the file's end."""
        while True:
            self._move_to(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read(_READ):
                return self._text[self._at : self._at + 1] == symbol

    def starts_run(self, by_lines: bool) -> bool:
        """Whether the array at the start is the first of several samples, not a list of them."""
        try:
            value, end = self._decode(self._text, self._at)
        except ValueError:
            return False
        one_vector = by_lines and not any(isinstance(item, list | dict) for item in value)
        return one_vector or bool(self._text[end:].strip())

    def run(self) -> Iterator[tuple[int, Any]]:
        while not self.next_is(""):
            yield self._line, self._value()

    def array(self) -> Iterator[Any]:
        self._at += 1
        while not self.next_is("]"):
            yield self._value()
            if self.next_is(","):
                self._at += 1
            elif not self.next_is("]"):
                raise self._invalid("Expecting ',' or ']'")
        self._at += 1
        if not self.next_is(""):
            raise self._invalid("More data after the array")

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._text) - 64 or "Unterminated" in error.msg
                if cut_off and self._read(max(_READ, 3 * (len(self._text) - self._at))):
                    continue
                self._move_to(error.pos)
                raise self._invalid(error.msg) from None
            except ValueError:
                raise self._invalid("A number too long to read") from None
            # A number at the window's edge may go on beyond it.
            if end < len(self._text) - 64 or not self._read(_READ):
                self._move_to(end)
                return value

    def _read(self, size: int) -> bool:
        more = self._file.read(size)
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
            _memory.require(10 * len(self._text), "one JSON value", "Save it as JSON Lines.")
            self._on_read()
        return bool(more)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _invalid(self, cause: str) -> InputError:
        if self.next_is("") or "Unterminated" in cause:
            return InputError("its JSON stops short, so it is truncated. Copy or write it again.")
        return InputError(f"line {self._line} is not valid JSON ({cause}). Correct it.")
