"""A table of predictions held whole, with its columns parsed as they are asked for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array
from diversa._core._errors import InputError, RowError, message
from diversa.data import _cells
from diversa.data._files import Files
from diversa.data._reading import NoRows, Options, Reading, naming
from diversa.data.tables._shard import kind_of
from diversa.data.tables._table import Table
from diversa.kinds._numbers import NUMBERS

_SAMPLE = 1000


@dataclass(eq=False)
class Frame:
    """``cells`` holds a table's columns as they were read, or an archive's arrays."""

    reading: Reading
    cells: dict[str, Any]
    table: Table | None = None
    named: bool = True
    index: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    decimal: str = "."
    _kinds: dict[str, _cells.Kind] = field(default_factory=dict, init=False)

    @property
    def is_table(self) -> bool:
        return self.table is not None and self.table.first.arrays is None

    def kind(self, name: str) -> _cells.Kind:
        cells = self.cells[name]
        if isinstance(cells, np.ndarray):
            return "text" if cells.dtype.kind == "U" else "vector" if cells.ndim > 1 else "number"
        if name not in self._kinds:  # every rule on columns asks, and it parses each sampled cell
            self._kinds[name] = kind_of(cells[:_SAMPLE])
        return self._kinds[name]

    def replace(self, name: str, cells: Any) -> None:
        self.cells[name] = cells
        self._kinds.pop(name, None)

    def spells_fractions(self, name: str) -> bool:
        """Whether it is a column of numbers that are not all whole."""
        if self.kind(name) != "number":
            return False
        return any(map(_cells.is_fraction, map(_cells.word, self.cells[name][:_SAMPLE])))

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
        words = [_cells.word(cell) for cell in self.cells[name]]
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
            counts = Counter(map(_cells.word, cells))
            kind = (
                "text"
                if any(n > 1 and _cells.kind(w) == "text" for w, n in counts.items())
                else kind
            )
        return self.texts(name) if kind == "text" else self.numbers(name)

    def _fault(self, name: str, row: int, problem: str) -> InputError:
        place = self.reading.place(
            self.table.place(row)[1] if self.table and self.is_table else row
        )
        return InputError(f"{self.reading.name}: {place}, column {name!r}, " + problem + ".")


def read_frame(files: Files, options: Options) -> Frame:
    options = replace(options, kind=NUMBERS, holds_labels=True, exclude=(), beside=())
    table = Table(files, options)
    shard = table.first
    reading = shard.reading
    with naming(reading.name):
        if shard.kind not in (None, NUMBERS):
            raise InputError(f"it holds {shard.kind}, and no table. Pass one.")
        if repeated := [name for name, n in Counter(shard.shown).items() if n > 1]:
            raise InputError(f"two columns are named {repeated[0]!r}. Give each its own name.")
    if shard.arrays is not None:
        arrays = {n: table.cells(n) for n, a in shard.arrays.items() if a.shape or not n}
        return Frame(reading, arrays, table, named=shard.named)
    columns = shard.columns
    table.load(shard.shown)
    with naming(reading.name):
        shard.check_late_numbers()
        if all(cell in ("", None) for column in columns for cell in column.cells):
            raise NoRows
        whole = ((column, table.cells(column.shown)) for column in columns)
        cells = {c.shown: x for c, x in whole if c.name or not all(map(_cells.is_blank, x))}
        if not shard.named and len(columns) == 1 and columns[0].cells[0] == "0":
            advice = message("If it is pandas' header, pass {--header:True}")
            reading.note("its first 0 is read as data. " + advice)
        numeric = [c for c in columns if kind_of(c.cells[:50]) == "number"]
        numbers = (cell for column in numeric for cell in column.cells)
        decimal = options.decimal or _cells.decimal_mark(numbers, reading.anatomy.separator)
    return Frame(reading, cells, table, shard.named, shard.index, decimal=decimal)
