"""A table of predictions held whole, with its columns parsed as they are asked for."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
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
from diversa.ensemble.inputs._answers import (
    are_missing,
    as_texts,
    is_mark,
    is_missing,
    is_text,
    normal_form,
    number_in,
)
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
    #: An id that several rows share.
    groups: str | None = None
    _kinds: dict[str, _cells.Kind] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        #: The cells before any were parsed.
        self.written = dict(self.cells)

    @cached_property
    def decimal(self) -> str:
        """Found only once a number is needed, since a table of answers may have none."""
        if self.table is None or not self.is_table:
            return "."
        numeric = [c for c in self.table.first.columns if kind_of(c.cells[:50]) == "number"]
        cells = (cell for column in numeric for cell in column.cells)
        with naming(self.reading.name):
            given = self.reading.options.decimal
            return given or _cells.decimal_mark(cells, self.reading.anatomy.separator)

    @property
    def is_table(self) -> bool:
        return self.table is not None and self.table.first.arrays is None

    def kind(self, name: str) -> _cells.Kind:
        cells = self.cells[name]
        if isinstance(cells, np.ndarray):
            return "text" if is_text(cells) else "vector" if cells.ndim > 1 else "number"
        if name not in self._kinds:  # every rule on columns asks, and it parses each sampled cell
            self._kinds[name] = kind_of(cells[:_SAMPLE])
            if self._kinds[name] == "missing":  # few rows may have a label
                self._kinds[name] = kind_of([c for c in cells if not _cells.is_blank(c)][:_SAMPLE])
        return self._kinds[name]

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

    def forms(self, name: str) -> set[str]:
        """The normal form of each answer."""
        return {normal_form(_text(cell, None)) for cell in set(map(_hashable, self.written[name]))}

    def are_mostly_fractions(self, name: str) -> bool:
        if not self.spells_fractions(name):
            return False
        words = [word for word in map(_cells.word, self.written[name][:_SAMPLE]) if word.strip("0")]
        return 2 * sum(map(_cells.is_fraction, words)) > len(words)

    def labels(self, name: str) -> Array:
        """Numbers, unless some label is a word. None may be missing."""
        labels = self.answers(name)
        if len(blank := np.flatnonzero(are_missing(labels))):
            raise self._fault(name, int(blank[0]), "has no value. Fill it in, or remove the row")
        return labels

    def answers(self, name: str, abstain: Any = None, *, as_text: bool = False) -> Array:
        """Numbers, unless some answer is a word. A gap is NaN, or among text "nan"."""
        cells = self.written[name]
        if isinstance(cells, np.ndarray):  # an array keeps its own type
            return _with_nan(self.numbers(name), abstain)
        if self.kind(name) == "vector" and abstain is None:  # a vote such as (2, 1) is text
            return self.numbers(name)
        if not as_text and self.kind(name) not in ("text", "vector") and self._may_be_numbers():
            with suppress(InputError):
                return self._numbers_with_gaps(name, abstain)
        texts = {cell: _text(cell, abstain) for cell in set(map(_hashable, cells))}
        return as_texts([texts[_hashable(cell)] for cell in cells])

    def _may_be_numbers(self) -> bool:
        """Where commas part the cells, those in an answer may list things or group thousands."""
        if self.reading.anatomy.separator == ";" or self.reading.options.decimal:
            return bool(self.decimal)  # which asks, if the mark is in doubt
        with suppress(InputError):
            return self.decimal == "." or any(map(self.are_mostly_fractions, self.cells))
        return False

    def _numbers_with_gaps(self, name: str, abstain: Any) -> Array:
        with suppress(InputError):
            return _with_nan(self.numbers(name), abstain)
        cells = self.written[name]
        gaps = {c for c in set(map(_hashable, cells)) if _is_gap_among_numbers(c, abstain)}
        is_there = np.array([_hashable(cell) not in gaps for cell in cells])
        numbers = np.full(len(cells), np.nan)
        numbers[is_there] = _cells.numbers(list(compress(cells, is_there)), self.decimal)
        return numbers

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
    return Frame(reading, cells, table, shard.named, shard.index)


def _hashable(cell: Any) -> Any:
    return str(cell) if isinstance(cell, list | dict) else cell


def _text(cell: Any, abstain: Any) -> str:
    if is_missing(cell) or is_mark(cell, abstain):
        return "nan"
    return cell.strip() if isinstance(cell, str) and not cell.isascii() else _cells.word(cell)


def _is_gap_among_numbers(cell: Any, abstain: Any) -> bool:
    return is_missing(cell) or _cells.kind(cell) == "missing" or is_mark(cell, abstain)


def _with_nan(votes: Array, abstain: Any) -> Array:
    if abstain is None:
        return votes
    if is_text(votes):
        return np.where(votes == str(abstain), "nan", votes)
    is_gap = votes == number_in(abstain)
    return np.where(is_gap, np.nan, votes) if is_gap.any() else votes
