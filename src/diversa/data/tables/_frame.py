"""A file held whole, as named arrays or as named columns that may be text."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from diversa._core import _memory, _progress
from diversa._core._arrays import Array, densify
from diversa._core._errors import InputError, RowError, message
from diversa.data import _cells
from diversa.data._files import Files
from diversa.data._reading import NoRows, Options, Reading, name_of, naming
from diversa.data.formats._content import Entries, Grid, Records
from diversa.data.formats._registry import opened
from diversa.data.formats._stored_arrays import StoredArray
from diversa.data.tables import _columns
from diversa.data.tables._opening import table_of
from diversa.data.tables._table import Table, check_width
from diversa.kinds._numbers import NUMBERS

_SAMPLE = 1000


@dataclass(eq=False)
class Frame:
    """``cells`` holds a table's columns as they were read, or an archive's arrays."""

    reading: Reading
    cells: dict[str, Any]
    is_table: bool = False
    named: bool = True
    index: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    places: Sequence[int] = ()
    decimal: str = "."
    _kinds: dict[str, _cells.Kind] = field(default_factory=dict, init=False)

    def kind(self, name: str) -> _cells.Kind:
        cells = self.cells[name]
        if isinstance(cells, np.ndarray):
            return "text" if cells.dtype.kind == "U" else "vector" if cells.ndim > 1 else "number"
        if name not in self._kinds:  # every rule on columns asks, and it parses each sampled cell
            self._kinds[name] = _columns.kind_of(cells[:_SAMPLE])
        return self._kinds[name]

    def replace(self, name: str, cells: Any) -> None:
        self.cells[name] = cells
        self._kinds.pop(name, None)

    def spells_fractions(self, name: str) -> bool:
        """Whether it is a column of numbers that are not all whole."""
        if self.kind(name) != "number":
            return False
        return any(map(_cells.is_fraction, map(_word, self.cells[name][:_SAMPLE])))

    def numbers(self, name: str) -> Array:
        """Integers if all are whole; a row per sample for a column of vectors."""
        cells = self.cells[name]
        if not isinstance(cells, np.ndarray):
            is_vector = self.kind(name) == "vector"
            try:
                cells = self.cells[name] = _cells.numbers(cells, self.decimal, is_vector=is_vector)
            except RowError as error:
                raise self._fault(name, error.row, error.problem) from None
        if cells.dtype.kind == "f" and cells.ndim == 1 and (np.abs(cells) < 2**53).all():
            return cells.astype(np.int64) if (cells == np.round(cells)).all() else cells
        return cells

    def matrix(self, names: Sequence[str]) -> Array:
        return np.stack([self.numbers(name) for name in names], axis=1)

    def words(self, name: str) -> Array:
        words = [_word(cell) for cell in self.cells[name]]
        # Every word takes the room of the longest, and callers make a few copies.
        size = 16 * len(words) * max(map(len, words), default=0)
        job = f"{self.reading.name}: its column {name!r}"
        _memory.require(size, job, "Shorten its longest cell, or drop the column.")
        return np.array(words, dtype=str)

    def texts(self, name: str) -> Array:
        """As words, with none missing."""
        words = self.words(name)
        if len(blank := np.flatnonzero((words == "") | (np.strings.lower(words) == "nan"))):
            raise self._fault(name, int(blank[0]), "has no value. Fill it in, or remove the row")
        return words

    def labels(self, name: str) -> Array:
        """Numbers, unless some label is a word. A lone word among numbers is a mistake."""
        cells, kind = self.cells[name], self.kind(name)
        if isinstance(cells, np.ndarray):
            return self.numbers(name)  # an array keeps its own type
        if kind == "number":
            counts = Counter(map(_word, cells))
            kind = (
                "text"
                if any(n > 1 and _cells.kind(w) == "text" for w, n in counts.items())
                else kind
            )
        return self.texts(name) if kind == "text" else self.numbers(name)

    def _fault(self, name: str, row: int, problem: str) -> InputError:
        place = self.reading.place(self.places[row] if self.places else row)
        return InputError(f"{self.reading.name}: {place}, column {name!r}, " + problem + ".")


def read_frame(files: Files, options: Options, shard: int = 0) -> Frame:
    options = replace(options, kind=NUMBERS, holds_labels=True, exclude=(), beside=())
    reading = Reading(name_of(files.paths[shard]), options=options)
    with naming(reading.name):
        source = files.source(shard, options.encoding)
        with opened(source, reading) as content:
            if isinstance(content, Entries):
                raise InputError(f"it holds {content.kind}, and no table. Pass one.")
            if not isinstance(content, dict):
                return _from_table(content, reading)
            arrays = {name: _whole(a) for name, a in content.items() if a.shape or not name}
            return Frame(reading, arrays, named=list(arrays) != [""])


def _whole(array: StoredArray) -> Array:
    parts: list[Array] = []
    for block in array.numbers(whole=True, or_words=True):
        if not isinstance(block, np.ndarray):
            size = 8 * math.prod(block.shape)
            _memory.require(size, "filling in its zeros", "Save the predictions as plain .npy.")
        parts.append(densify(block))
        if len(parts) > 1:
            _memory.require(sum(p.nbytes for p in parts), "unpacking it", "Save it as plain .npy.")
    if not parts:
        raise NoRows
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _from_table(content: Grid | Records, reading: Reading) -> Frame:
    table = table_of(content, reading)
    columns = _columns.columns_of(table)
    if all(cell in ("", None) for column in columns for cell in column.cells):
        raise NoRows
    if repeated := [name for name, n in Counter(c.shown for c in columns).items() if n > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}. Give each its own name.")
    places: list[int] = []
    stored = content.columns(table.names) if isinstance(content, Records) else None
    whole = zip(columns, stored or _transposed(table, reading, places), strict=True)
    cells = {c.shown: cells for c, cells in whole if c.name or not all(map(_cells.is_blank, cells))}
    if not table.named and len(columns) == 1 and columns[0].cells[0] == "0":
        advice = message("If it is pandas' header, pass {--header:True}")
        reading.note("its first 0 is read as data. " + advice)
    numeric = [column for column in columns if _columns.kind_of(column.cells[:50]) == "number"]
    numbers = (cell for column in numeric for cell in column.cells)
    return Frame(
        reading,
        cells,
        is_table=True,
        named=table.named,
        index=[column.shown for column in _columns.index_columns(columns, table.marked_index)],
        places=places,
        decimal=reading.options.decimal or _cells.decimal_mark(numbers, reading.anatomy.separator),
    )


def _transposed(table: Table, reading: Reading, places: list[int]) -> list[Any]:
    width, rows = len(table.names), []
    filled = (i for row in table.sample for i, cell in enumerate(row.cells[:width]) if cell != "")
    needed = max(filled, default=0) + 1
    for row in table.rows():
        check_width(row, needed, width, reading)
        places.append(row.place)
        rows.append(row.cells[:width])
        if len(rows) % max(2**20 // width, 1) == 0:
            _progress.report("Reading", reading.done, 1)
            _memory.require(
                24 * len(rows) * width, "holding its rows", "Save it as Parquet or npy."
            )
    return _columns.transposed(rows, width)


def _word(cell: Any) -> str:
    if isinstance(cell, str):
        word = _cells.tidy(cell)  # pandas writes integers as 7.0 once a column has had a gap
        return word[:-2] if word.endswith(".0") and word[:-2].lstrip("-").isdigit() else word
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)
