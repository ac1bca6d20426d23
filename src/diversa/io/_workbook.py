"""Excel workbooks."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from diversa import _memory
from diversa._errors import InputError
from diversa.io import _cells
from diversa.io._layout import grid_table
from diversa.io._prose_grid import table_of_words
from diversa.io._reading import Options, Reading, listing
from diversa.io._source import Source
from diversa.io._table import Row, Table

# A sheet is held as a full rectangle, in the parser and again in Python.
_BYTES_PER_CELL = 80
_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]{1,3})(\d+)"[^>]*(?<!/)>')
_ERROR = re.compile(rb'<(?:\w+:)?c (?=[^>]*t="e")[^>]*?r="([A-Z]{1,3})(\d+)"')


@contextmanager
def open_table(source: Source, options: Options, reading: Reading) -> Iterator[Table]:
    reading.unit = "row {}"
    names, grids = read_sheets(source, options.sheet)
    tables = [
        name
        for name, grid in grids.items()
        if _has_numbers(grid) or (options.words and len(grid) > 20)
    ] or list(grids)[:1]
    if len(tables) != 1:
        raise InputError(
            f"several sheets hold numbers. Choose one with --sheet: {listing(tables)}."
        )
    if len(names) > 1:
        reading.notes.append(f"read the sheet {tables[0]!r}, of {listing(names)}")
    grid, reading.anatomy.sheet = grids[tables[0]], tables[0]
    rows = (Row(i, [_typed(c) for c in cells]) for i, cells in enumerate(grid, 1))
    if options.prose:
        words = (Row(place, list(map(str, cells))) for place, cells in rows)
        yield table_of_words(words, options, reading)
    else:
        yield grid_table(rows, options, reading)


def read_sheets(source: Source, sheet: str | None) -> tuple[list[str], dict[str, list[list[Any]]]]:
    """The names of all sheets, and the cells of one, or of all."""
    errors = _survey(source.path())
    try:
        with open(source.path(), "rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = workbook.sheet_names
            if sheet is not None and sheet not in names:
                raise InputError(f"--sheet {sheet} is none of its sheets: {listing(names)}.")
            wanted = names if sheet is None else [sheet]
            grids = {
                n: workbook.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in wanted
            }
    except CalamineError:
        raise EOFError from None
    for name, grid in grids.items():
        for row, column in errors.get(f"xl/worksheets/sheet{names.index(name) + 1}.xml", ()):
            if row < len(grid) and column < len(grid[row]) and grid[row][column] == "":
                grid[row][column] = "#ERROR"
    return names, grids


def _typed(cell: Any) -> Any:
    """Excel has no integers, but a header of 0, 1, 2 and a column of ids are told by them."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _has_numbers(grid: list[list[Any]]) -> bool:
    rows = (row for row in grid[:200] if any(_cells.kind(c) in ("number", "vector") for c in row))
    return sum(1 for _ in rows) >= 2


def _survey(path: str) -> dict[str, list[tuple[int, int]]]:
    """Refuse what would not fit, and find the error cells, which the parser gives as empty.

    One stray cell far out makes the rectangle huge, and the parser would abort on it.
    """
    remedy = "Clear stray cells far from the table, or save the sheet as CSV, which streams."
    errors = {}
    with zipfile.ZipFile(path) as archive:
        _memory.require(8 * sum(m.file_size for m in archive.infolist()), "the workbook", remedy)
        for member in archive.namelist():
            if not (member.startswith("xl/worksheets/") and member.endswith(".xml")):
                continue
            xml = archive.read(member)
            if cells := _CELL.findall(xml):
                letters = max({cell[0] for cell in cells}, key=_column_number)
                height = max(int(cell[1]) for cell in cells)
                job = f"a sheet that reaches to cell {letters.decode()}{height}"
                _memory.require(_BYTES_PER_CELL * _column_number(letters) * height, job, remedy)
            if b't="e"' in xml:
                errors[member] = [
                    (int(r) - 1, _column_number(c) - 1) for c, r in _ERROR.findall(xml)
                ]
    return errors


def _column_number(letters: bytes) -> int:
    return sum(int((letter - 64) * 26**i) for i, letter in enumerate(reversed(letters)))
