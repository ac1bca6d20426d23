"""Values that go with the samples: weights, quality, labels and conditions.

They are a column of the input, or a file with one value per row. Such a file is joined to the
samples by their key, and by position only if they have none in common.
"""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from diversa._core._arrays import Array, first_true, picked
from diversa._core._errors import InputError, RowError
from diversa.data import _cells
from diversa.data._files import Files
from diversa.data._locations import concealed
from diversa.data._names import role
from diversa.data._reading import Options, listing
from diversa.data.dataset._samples import Numbers, Samples
from diversa.data.meaning._items import choice_of, items_in, open_table
from diversa.data.tables._keys import (
    Join,
    Keyed,
    check_no_gaps,
    check_same_order,
    join,
    join_by_index,
    keyed,
    keyed_by_index,
    row_counter,
)
from diversa.data.tables._table import Table
from diversa.kinds._numbers import NUMBERS

_TRUE, _FALSE = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no", "")
# Whole numbers that are written in just one way, so that reading them as numbers merges none.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# A zero in front, or more digits than a float holds, marks a code and not an amount.
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")
_DECIMAL_SAMPLE = 1000


class PerRow:
    """A cell for each of the samples. ``argument`` is what an error calls them."""

    def __init__(self, cells: Sequence[Any], samples: Samples, argument: str) -> None:
        self._cells, self._samples, self._argument = cells, samples, argument

    def is_text(self) -> bool:
        return all(isinstance(cell, str) for cell in self._cells)

    def flags(self) -> Array:
        words = ["" if _is_missing(cell) else str(cell).strip().lower() for cell in self._cells]
        for i, word in enumerate(words):
            if word not in (*_TRUE, *_FALSE):
                raise self._fault(i, f"is {word!r}. Use 0 and 1")
        return np.array([word in _TRUE for word in words])

    def amounts(self) -> Array:
        values = self.numbers()
        if (values < 0).any():
            problem = "is negative. Shift or rescale the values to 0 or more"
            raise self._fault(first_true(values < 0), problem)
        return values

    def numbers(self) -> Array:
        decimal = decimal_of(self._samples) or _cells.decimal_mark(
            self._cells[:_DECIMAL_SAMPLE], None
        )
        try:
            return _cells.numbers(self._cells, decimal)
        except RowError as error:
            raise self._fault(error.row, error.problem) from None

    def labels(self) -> list[Any]:
        labels = self.spelled_labels()
        return list(map(int, labels)) if _are_plain_integers(labels) else labels

    def spelled_labels(self) -> list[Any]:
        """In a file of text, these are strings even where they spell numbers."""
        labels = []
        for i, cell in enumerate(self._cells):
            if _is_missing(cell):
                raise InputError(
                    f"{self._samples.where(i)} has no value for "
                    + self._argument
                    + ". Fill it in, or remove the row."
                )
            label = cell.tolist() if isinstance(cell, np.generic | np.ndarray) else cell
            labels.append(label.strip() if isinstance(label, str) else label)
        return labels

    def conditions(self) -> Any:
        """Vectors, whole numbers as classes, other numbers, or texts."""
        cells = self.spelled_labels()
        kinds = set(map(_cells.kind, cells))
        if kinds not in ({"vector"}, {"number"}):
            return list(map(str, cells))
        try:
            values = np.array([_cells.parse(c, ".", is_vector="vector" in kinds) for c in cells])
        except ValueError:
            raise InputError(
                self._argument + " has uneven or missing numbers. Correct them."
            ) from None
        are_classes = values.ndim == 1 and (values % 1 == 0).all()
        return values.astype(int) if are_classes else values

    def _fault(self, sample: int, problem: str) -> InputError:
        return InputError(
            f"{self._samples.where(sample)}: its " + self._argument + " " + problem + "."
        )


def cells_named(name: Any, samples: Samples, option: str, parameter: str) -> Sequence[Any]:
    """The cells of the column or the file, for each of the samples."""
    if os.path.isfile(name) and name in samples.table.first.shown:
        raise InputError(
            option + f" {name} is both a column of {samples.name} and a file. Pass ./{name} for "
            "the file. For the column, move the file, or work in another folder."
        )
    if os.path.isfile(name) or isinstance(name, os.PathLike):
        return _side_file(os.fspath(name), samples, option + f" {os.fspath(name)}", parameter)
    try:
        return samples.cells(name)
    except KeyError:
        name, names = concealed(name), samples.column_names()
        raise InputError(
            option + f" {name} is no file, nor a column of the input, which has: {names}."
        ) from None


def by_index(values: Any, name: str, given: Any, samples: Samples | None) -> Any:
    """A pandas object's values or a table's samples, in the order of the ``given`` samples."""
    is_table = isinstance(values, Samples)
    if not is_table and hasattr(given, "iloc") and given.index.equals(values.index):
        return values
    ours = keyed_by_index("samples", given) if samples is None else _keyed(samples)
    if not is_table:
        found = join_by_index(ours, keyed_by_index(name, values))
        return values if found is None else values.iloc[found.rows]
    found = join(ours, keyed(values.table, values.use.used, values.rows))
    return _as_column(values.values if found is None else picked(values.values, found.rows))


def joined(samples: Samples, table: Table, spared: Sequence[str]) -> Join | None:
    """Another table's row for each sample. Its ``spared`` columns hold the values."""
    if not (theirs := keyed(table, spared)).columns:
        return None
    ours = _keyed(samples, is_counted=True)
    if (found := join(ours, theirs)) is None:
        check_same_order(ours, theirs)
    return found


def matched(values: Any, table: Table, found: Join | None, samples: Samples, subject: str) -> Any:
    """The values of a table's rows for each sample: by their key, or without one by position."""
    if found:
        return picked(values, found.rows)
    check_no_gaps(table)
    if samples.is_in_folder:
        _check_order([samples.place(i)[1] for i in range(len(samples.rows))], subject)
    return _by_position(values, samples, subject)


def decimal_of(samples: Samples) -> str | None:
    """The decimal mark that the user named, or that the samples' own numbers have shown."""
    has_commas = samples.table.first.reading.anatomy.decimal == ","
    return samples.options.decimal or ("," if has_commas else None)


def typed(cells: Sequence[Any], decimal: str | None) -> Any:
    """An array for a column of numbers, with NaN in its gaps, or of vectors. Otherwise a list."""
    if _are_plain_integers(cells):
        return np.array(list(map(int, cells)))
    present = [cell for cell in cells if not _is_missing(cell)]
    kinds = set(map(_cells.kind, present))
    has_codes = any(isinstance(cell, str) and _CODE.fullmatch(cell) for cell in present)
    if kinds not in ({"number"}, {"vector"}) or has_codes:
        return list(cells)
    is_vector = kinds == {"vector"}
    try:
        if len(present) == len(cells) and not any(isinstance(cell, str) for cell in cells):
            return np.array(cells)
        decimal = decimal or _cells.decimal_mark(present[:_DECIMAL_SAMPLE], None)
        return np.array(
            [
                np.nan if _is_missing(cell) else _cells.parse(cell, decimal, is_vector=is_vector)
                for cell in cells
            ]
        )
    except ValueError:
        return list(cells)


def _check_order(files: Sequence[str], subject: str) -> None:
    """Rows from elsewhere may follow the files by name or by number, and a guess could be wrong."""

    def by_number(name: str) -> list[str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(30), name).split(os.sep)

    for first, second in pairwise(files):
        if first.split(os.sep) < second.split(os.sep) and by_number(first) > by_number(second):
            raise InputError(
                subject + f" is matched by position, but {first} comes before {second} by name, "
                "and after it by number. Pad the numbers with zeros, or list the files in their "
                "order."
            )


def _by_position(values: Any, samples: Samples, subject: str) -> Any:
    """Values for the samples, from those for all the input's rows or for the samples alone."""
    size = values.shape[0] if hasattr(values, "shape") else len(values)
    rows, total = samples.rows, samples.total
    if size == total and not np.array_equal(rows, np.arange(total)):
        return picked(values, rows)
    if size == len(rows):
        return values
    scored = f", of which {len(rows):,} are scored" if total != len(rows) else ""
    raise InputError(
        subject + f" has {size:,} rows, and the input has {total:,}{scored}. Give one a row."
    )


def _is_missing(cell: Any) -> bool:
    return _cells.is_blank(cell) or (isinstance(cell, float | np.floating) and bool(np.isnan(cell)))


def _are_plain_integers(cells: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and _PLAIN_INTEGER.fullmatch(cell) for cell in cells)


def _keyed(samples: Samples, *, is_counted: bool = False) -> Keyed:
    """A frame with no other index has 0, 1, 2, ... ``is_counted`` says the same of any source."""
    found, source = keyed(samples.table, rows=samples.rows), samples.table.files.paths[0]
    is_from_pandas = hasattr(source, "table") and source.table.schema.pandas_metadata
    if (is_from_pandas or is_counted) and not samples.table.first.index:
        found.columns.append(row_counter(samples.total, samples.rows))
    return found


def _as_column(values: Any) -> Any:
    return values[:, 0] if getattr(values, "shape", ())[1:] == (1,) else values


def _side_file(path: str, samples: Samples, subject: str, parameter: str) -> Sequence[Any]:
    table = open_table(Files([path]), Options())
    has_tabs = table.first.has_items and all(
        "\t" in str(row.cells[0]) for row in table.first.sample
    )
    if table.options.kind == NUMBERS or has_tabs:
        table = Table(table.files, Options(kind=NUMBERS, holds_labels=True))
    shard = table.first
    names = shard.shown[:1] if shard.has_items else [n for n in shard.shown if n not in shard.index]
    names = names or shard.shown
    others = [name for name in names if role(name) not in ("id", "index")] or names
    found = joined(samples, table, () if others[1:] else others)
    names = [name for name in names if not (found and name in found.theirs)]
    # Of several columns, those that could not be the values fall away.
    ids = {c.name for c in keyed(table).columns if c.may_stand_alone} if names[1:] else set()
    texts = {column.shown for column in shard.columns if column.kind in ("text", "missing")}
    is_amount, is_condition = parameter in ("weights", "quality"), parameter == "conditions"
    for unlikely in (ids - texts if is_condition else ids, texts if is_amount else ()):
        names = [name for name in names if name not in unlikely] or names
    names = [name for name in names if not (is_amount and role(name) == "id")]
    if len(names) != 1 and not (names and is_condition):
        raise InputError(
            subject + f" has the columns {listing(names or shard.shown)}. Give a file with one "
            "of values, beside any key."
        )
    cells: Sequence[Any] = matched(_values_in(table, names), table, found, samples, subject)
    return cells


def _values_in(table: Table, names: list[str]) -> Any:
    """One column, or the texts of several, or else several columns of numbers as vectors."""
    shard, options = table.first, Options()
    if table.options.kind != NUMBERS:
        is_plain = not names[1:] and not shard.has_items
        choice = choice_of(table, Options(columns=tuple(names)) if is_plain else options)
        if choice and not choice.kind.suffixes:
            texts = list(items_in(table, choice, options))
            while texts and texts[-1] is None and not shard.shown[1:]:
                texts.pop()
            return texts
    if not names[1:]:
        cells = table.cells(names[0])
        if isinstance(cells, np.ndarray):
            return cells.ravel() if cells.ndim == 2 and 1 in cells.shape else cells
        words = [_cells.word(cell) if isinstance(cell, str) else cell for cell in cells]
        separator = shard.reading.anatomy.separator
        return typed(words, _cells.decimal_mark(words[:_DECIMAL_SAMPLE], separator))
    named = Options(columns=tuple(names)) if shard.arrays is None else options
    return _as_column(Numbers(table, named).matrix()[0])
