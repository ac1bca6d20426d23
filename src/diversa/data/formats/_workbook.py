"""Excel workbooks. Rows are written back as values of the types that they had."""

import datetime as dt
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from diversa._core._errors import InputError, message
from diversa.data import _cells
from diversa.data._reading import NoRows, Options, Reading, listing
from diversa.data._source import Source
from diversa.data.formats._content import Format, Grid, Row
from diversa.data.formats._picks import Changed, Picks
from diversa.data.formats._workbook_guard import guarded
from diversa.data.formats._zip import member_names

_TIMES = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


def _recognises(source: Source, _: Options) -> bool:
    return any(name.startswith("xl/") for name in member_names(source))


def _read(source: Source, reading: Reading) -> Grid:
    names, grids, uncomputed = _sheets(source, reading.options.sheet)
    tables = [name for name, grid in grids.items() if _has_numbers(grid)]
    kind = reading.options.kind
    if not tables or reading.options.holds_labels or (kind and kind.has_items):
        tables += [name for name, grid in grids.items() if len(grid) > 20 and name not in tables]
    if len(tables) > 1:
        raise InputError(
            message("several sheets hold data. Choose one with {--sheet}: ") + f"{listing(tables)}."
        )
    sheet = reading.anatomy.sheet = (tables or list(grids))[0]
    if len(names) > 1:
        reading.note(f"read the sheet {sheet!r}, of {listing(names)}")
    if uncomputed.get(sheet):
        reading.note(
            f"formulas that were saved without a value are read as empty ({uncomputed[sheet]:,} in "
            "all). To compute them, open the workbook in a spreadsheet and save it"
        )
    reading.unit = "row {}"
    return Grid(lambda: (Row(i, list(map(_typed, row))) for i, row in enumerate(grids[sheet], 1)))


def _sheets(source: Source, only: str | None) -> tuple[list[str], dict[str, Any], dict[str, int]]:
    """All names, and for one sheet or all: its cells, and its count of formulas without a value."""
    from python_calamine import CalamineWorkbook

    with _parsing():
        content, uncomputed = guarded(source, only)
        with CalamineWorkbook.from_filelike(content) as book:
            names = book.sheet_names
            if only is not None and only not in names:
                raise InputError(f"{only!r} is none of its sheets: {listing(names)}. Choose one.")
            wanted = names if only is None else [only]
            grids = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in wanted}
    if not grids:
        raise NoRows
    return names, grids, uncomputed


@contextmanager
def _parsing() -> Iterator[None]:
    from python_calamine import CalamineError

    try:
        yield
    except InputError:
        raise
    except (CalamineError, ValueError, OverflowError, LookupError, SyntaxError):
        raise EOFError from None
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # Rust's, which no module exports
            raise EOFError from None
        raise


def _typed(cell: Any) -> Any:
    """Excel has no integers, but a header of 0, 1, 2 and a column of ids are told by them."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _has_numbers(grid: list[list[Any]]) -> bool:
    rows = [row for row in grid[:200] if any(_cells.kind(c) in ("number", "vector") for c in row)]
    return len(rows) >= 2


class _Exact(float):
    """XlsxWriter keeps 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0").upper()


def _write(picks: Picks, file: IO[bytes]) -> None:
    import xlsxwriter

    rows = picks.under_heading(picks.parts(_rows))
    with xlsxwriter.Workbook(packed := io.BytesIO(), {"in_memory": True}) as workbook:
        name = re.sub(r"[][:*?/\\\x00-\x1f]", "_", picks.first.anatomy.sheet or "")
        sheet = workbook.add_worksheet(name[:31].strip("'") or None)
        styles = {kind: workbook.add_format({"num_format": code}) for kind, code in _TIMES.items()}
        for i, row in enumerate(rows):
            for j, cell in enumerate(row):
                _write_cell(sheet, i, j, cell, styles)
    file.write(packed.getvalue())


def _rows(source: Source, reading: Reading, places: list[int]) -> dict[int, list[Any]]:
    (grid,) = _sheets(source, reading.anatomy.sheet)[1].values()
    if places[-1] > len(grid):
        raise Changed
    return {place: grid[place - 1] for place in [*reading.anatomy.heading, *places]}


def _write_cell(sheet: Any, i: int, j: int, cell: Any, styles: dict[type, Any]) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(i, j, cell)
    elif isinstance(cell, int | float) and abs(cell) < float("inf"):
        sheet.write_number(i, j, _Exact(cell))
    elif type(cell) in styles:
        sheet.write_datetime(i, j, cell, styles[type(cell)])
    elif (text := str(cell)).startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(i, j, text[0], text[1], text[2:])  # else it is taken for markup
    elif text:
        sheet.write_string(i, j, text)


FORMATS = (Format("a workbook", (".xlsx",), _recognises, _read, _write),)
