"""A table: named columns, and rows of cells with nothing else among them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from diversa._core._errors import InputError
from diversa.data import _cells
from diversa.data._reading import Reading
from diversa.data.formats._content import Block, Row, Wanted


class Table(NamedTuple):
    names: list[str]
    #: Whether the names are the file's own.
    named: bool
    #: The first rows, on which the columns are judged.
    sample: list[Row]
    #: Every row from the top. Told what is wanted, it may give runs of rows already converted.
    pieces: Callable[[Wanted | None], Iterator[Row | Block]]
    #: Columns that the file itself marks as an index.
    marked_index: tuple[str, ...] = ()

    def rows(self) -> Iterator[Row]:
        return (piece for piece in self.pieces(None) if isinstance(piece, Row))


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
