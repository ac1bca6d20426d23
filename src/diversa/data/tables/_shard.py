"""One file of a table: its rows, and its columns as the first of those show them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice, takewhile, zip_longest
from typing import Any

from diversa._core._errors import InputError, argument, message
from diversa.data import _cells
from diversa.data._names import role
from diversa.data._reading import Options, Reading, listing
from diversa.data.formats._content import Arrays, Block, Row, Wanted
from diversa.kinds._base import Kind

_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True, eq=False)
class Shard:
    """Named columns, and rows of cells with nothing else among them."""

    reading: Reading
    names: list[str]
    #: Whether the names are the file's own.
    named: bool
    #: The first rows, on which the columns are judged.
    sample: list[Row]
    #: Every row from the top. Told what is wanted, it may give runs of rows already converted.
    pieces: Callable[[Wanted | None], Iterator[Row | Block]]
    #: Columns that the file itself marks as an index.
    marked_index: tuple[str, ...] = ()
    #: The kind of its samples, where the format fixes that. The first column then holds any items.
    kind: Kind | None = None
    #: Whether each row is a file of its own.
    are_files: bool = False
    #: The columns of a file of arrays, which has no rows until one of those is chosen.
    arrays: Arrays | None = None
    #: Which columns some options have chosen, since that is slow to find among many.
    plans: dict[Options, Any] = field(default_factory=dict)

    def with_pieces(self, pieces: Callable[[Wanted | None], Iterator[Row | Block]]) -> "Shard":
        """A copy that keeps what is known of its columns, which is slow to find for many."""
        copied = copy(self)
        vars(copied)["pieces"] = pieces
        return copied

    @property
    def has_items(self) -> bool:
        return self.kind is not None and self.kind.has_items

    @cached_property
    def columns(self) -> list["Column"]:
        by_column = transposed([row.cells for row in self.sample], len(self.names))
        return [Column(i, name, by_column[i]) for i, name in enumerate(self.names)]

    @cached_property
    def shown(self) -> list[str]:
        """The columns' names, with the position of any that has none."""
        if self.arrays is not None:
            return self.names
        return [shown_name(name, i) for i, name in enumerate(self.names)]

    @cached_property
    def index(self) -> list[str]:
        """The columns that the file marks as its index, and any unnamed ones at its left."""
        if self.arrays is not None:
            return []
        unnamed = takewhile(lambda column: not column.name, self.columns)
        filled = [column for column in unnamed if not all(map(_cells.is_blank, column.cells))]
        # An index has further levels only of keys. Fractions there are data that lost its name.
        levels = [c for c in filled[1:] if not any(map(_cells.is_fraction, c.cells))]
        marked = [column for column in self.columns if column.name in self.marked_index]
        return [column.shown for column in filled[:1] + levels + marked]

    @cached_property
    def needed(self) -> int:
        """The cells that every row must have. It may lack those of empty columns at the end."""
        return (
            max((c.position for c in self.columns if any(x != "" for x in c.cells)), default=0) + 1
        )

    def proof_of_rows(self) -> Wanted:
        """To read cells in blocks. In a grid, only a number shows that a line is data."""
        numbers = list(islice((c.position for c in self.columns if c.kind == "number"), 1))
        return Wanted(self.names, numbers, set(), self.reading.anatomy.decimal)

    def check_late_numbers(self) -> None:
        """A key that the first records lack must not be one more of the columns of numbers."""
        for name, place in self.reading.late_keys.items():
            if place is not None and not self.reading.options.columns and not role(name):
                raise InputError(
                    f"{self.reading.place(place)} has a number under {name!r}, which most records "
                    + message("lack. Give them all the same keys, or choose with {--column}.")
                )


def take_sample(rows: Iterable[Row]) -> list[Row]:
    """About 40,000 cells, but enough rows to tell a header from data."""
    sample, size = [], 0
    for row in rows:
        sample.append(row)
        cells = row.cells.values() if isinstance(row.cells, dict) else row.cells
        size += 50 + sum(1 + len(c) // 50 if isinstance(c, str | list) else 1 for c in cells)
        if size >= 40_000 and len(sample) >= (40 if len(cells) < 10_000 else 10):
            break
    return sample


def numbered(width: int) -> list[str]:
    """Names for columns that have none."""
    return [str(i + 1) for i in range(width)]


def check_width(row: Row, needed: int, width: int, reading: Reading) -> None:
    """A row may lack, or add, only empty cells at its end."""
    if len(row.cells) >= needed and all(map(_cells.is_blank, row.cells[width:])):
        return
    advice = "If it is the last row, the file may be truncated. Give every row the same cells."
    if reading.options.wants_items:
        advice = "Quote a text that has the separator in it. "
        advice += "If each line is one text, name the file .txt."
    raise InputError(
        f"the rows are ragged: {reading.place(row.place)} has {len(row.cells):,} cells, and "
        f"the table has {width:,} columns. {advice}"
    )


def filled(row: Row) -> list[Any]:
    return [cell for cell in row.cells if not _cells.is_blank(cell)]


def is_empty(row: Row) -> bool:
    return all(map(_cells.is_blank, row.cells))


def describe(rows: Sequence[Row], reading: Reading) -> str:
    def one(row: Row) -> str:
        text = " ".join(str(cell).strip() for cell in filled(row)[:20])
        return f"{reading.place(row.place)} ({_cells.quoted(text)})"

    more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return ", ".join(map(one, rows[:3])) + more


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
        values = list(
            takewhile(lambda value: value is not None, map(_cells.whole_number, self.cells))
        )
        return [value or 0 for value in values] if len(values) == len(self.cells) else None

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


def transposed(rows: Sequence[Sequence[Any]], width: int) -> list[Sequence[Any]]:
    """At least ``width`` columns. A row that ends early has None in the rest."""
    return [column[1:] for column in zip_longest([None] * width, *rows)]


def kind_of(cells: Sequence[Any]) -> _cells.Kind:
    kinds = _cells.kinds(cells)
    if "text" in kinds:
        kinds = ["number" if _cells.is_dressed_number(c) else _cells.kind(c) for c in cells]
    present = len(kinds) - kinds.count("missing")
    if not present:
        return "missing"
    # Half is enough, so that a column with some bad cells is an error and is not left out.
    candidates: tuple[_cells.Kind, ...] = ("vector", "number", "flag")
    return next((kind for kind in candidates if 2 * kinds.count(kind) >= present), "text")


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
