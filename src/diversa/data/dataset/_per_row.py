"""Values that go with the samples: weights, quality, labels and conditions.

They are a column of the input, or a file with one value per row.
"""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from diversa._core._arrays import Array, first_true
from diversa._core._errors import InputError, RowError
from diversa.data import _cells
from diversa.data._files import Files
from diversa.data._reading import Options, listing
from diversa.data._shards import Shards
from diversa.data.dataset._contents import Contents, picked
from diversa.data.meaning._items import Items
from diversa.data.tables._frame import read_frame

_TRUE, _FALSE = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no", "")
# Whole numbers that are written in just one way, so that reading them as numbers merges none.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
# A zero in front, or more digits than a float holds, marks a code and not an amount.
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")
_DECIMAL_SAMPLE = 1000


class PerRow:
    """``name`` is the column or the file, and ``argument`` what an error calls it."""

    def __init__(self, contents: Contents, name: str, argument: str) -> None:
        self._contents, self._name, self._argument = contents, name, argument
        self._cells = self._read()

    @property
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
        decimal = _cells.decimal_mark(self._cells[:_DECIMAL_SAMPLE], None)
        decimal = self._contents.options.decimal or decimal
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
                    f"{self._contents.where(i)} has no value for "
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
                self._argument + f" {self._name} has uneven or missing numbers. Correct them."
            ) from None
        are_classes = values.ndim == 1 and (values % 1 == 0).all()
        return values.astype(int) if are_classes else values

    def _fault(self, sample: int, problem: str) -> InputError:
        return InputError(
            f"{self._contents.where(sample)}: its " + self._argument + " " + problem + "."
        )

    def _read(self) -> Sequence[Any]:
        subject = self._argument + f" {self._name}"
        if os.path.isfile(self._name):
            check_order(self._contents.file_names, subject)
            cells: Sequence[Any] = aligned(_values_in(self._name), self._contents, subject)
            return cells
        try:
            return self._contents.cells(self._name)
        except KeyError:
            names = self._contents.column_names()
            raise InputError(
                subject + f" is no file, nor a column of the input, which has: {names}."
            ) from None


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


def check_order(files: Sequence[str], subject: str) -> None:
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


def aligned(values: Any, contents: Contents, subject: str) -> Any:
    """Values for the samples, from those for all the input's rows or for the samples alone."""
    size = values.shape[0] if hasattr(values, "shape") else len(values)
    rows, total = contents.rows, contents.total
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


def _values_in(path: str) -> Any:
    files = Files([path])
    items = Items(files, Options(), None, ())
    items.detect()
    if items.kind and not items.kind.suffixes:
        texts = [item.value for item in items]
        while texts and texts[-1] is None:
            texts.pop()
        return texts
    frame = read_frame(files, Options())
    names = [name for name in frame.cells if name not in frame.index]
    if len(names) == 1:
        values = np.array(frame.labels(names[0]))
    elif items.kind is None:
        values, _ = Shards(files, Options()).table()
    else:
        raise InputError(f"{path} has the columns {listing(names)}. Give a file with one.")
    return values[:, 0] if values.shape[1:] == (1,) else values
