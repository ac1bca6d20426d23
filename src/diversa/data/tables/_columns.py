"""A table's columns, typed by their first cells, and found by name or pattern."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile, zip_longest
from typing import Any

from diversa._core._errors import InputError, argument
from diversa.data import _cells
from diversa.data._reading import listing
from diversa.data.tables._table import Table

_NUMBER = re.compile(r"\d+")


@dataclass(eq=False)
class Column:
    position: int
    name: str
    cells: Sequence[Any]

    @cached_property
    def kind(self) -> _cells.Kind:
        return kind_of(self.cells)

    @cached_property
    def integers(self) -> list[int] | None:
        values = [_cells.whole_number(cell) for cell in self.cells]
        return None if None in values else [value or 0 for value in values]

    @property
    def stem(self) -> str | None:
        """What is left of a numbered name, such as dim_7 or pixel_0_3, without its numbers."""
        stem, numbers = _NUMBER.subn("", self.name)
        return stem if numbers else None

    @property
    def shown(self) -> str:
        return shown_name(self.name, self.position)


def shown_name(name: str, position: int) -> str:
    return name or f"(column {position + 1})"


def columns_of(table: Table) -> list[Column]:
    by_column = transposed([row.cells for row in table.sample], len(table.names))
    return [Column(i, name, by_column[i]) for i, name in enumerate(table.names)]


def transposed(rows: Sequence[Sequence[Any]], width: int) -> list[Sequence[Any]]:
    """At least ``width`` columns. A row that ends early has None in the rest."""
    return [column[1:] for column in zip_longest([None] * width, *rows)]


def kind_of(cells: Sequence[Any]) -> _cells.Kind:
    kinds = list(map(_cells.kind, cells))
    if "text" in kinds:
        kinds = ["number" if _cells.is_dressed_number(c) else _cells.kind(c) for c in cells]
    present = len(kinds) - kinds.count("missing")
    if not present:
        return "missing"
    # Half is enough, so that a column with some bad cells is an error and is not left out.
    candidates: tuple[_cells.Kind, ...] = ("vector", "number", "flag")
    return next((kind for kind in candidates if 2 * kinds.count(kind) >= present), "text")


def index_columns(columns: list[Column], marked: Sequence[str]) -> list[Column]:
    """The columns that the file marks as its index, and any unnamed ones at its left."""
    unnamed = takewhile(lambda column: not column.name, columns)
    filled = [column for column in unnamed if not all(map(_cells.is_blank, column.cells))]
    # An index has further levels only of keys. Fractions there are data that lost its name.
    levels = [column for column in filled[1:] if not any(map(_cells.is_fraction, column.cells))]
    return filled[:1] + levels + [column for column in columns if column.name in marked]


def matching(columns: list[Column], patterns: Sequence[str], option: str) -> list[Column]:
    found = []
    for pattern in patterns:
        matches = [c for c in columns if c.shown == pattern]
        matches = matches or [c for c in columns if fnmatchcase(c.name.lower(), pattern.lower())]
        if not matches:
            names = listing([column.shown for column in columns], 16)
            what = "is no file, and matches" if option == "weights" else "matches"
            raise InputError(argument(option) + f" {pattern} {what} none of its columns: {names}.")
        found += matches
    return found
