"""Excel workbooks. calamine reads them fast, and openpyxl writes them back with their styles.

Make a workbook safe for calamine, which parses it, and for openpyxl, which copies it.

calamine aborts the process where memory runs out, and one stray cell far out makes a sheet huge.
It also reads an error, such as #DIV/0!, as an empty cell. openpyxl drops what it does not know.
"""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

from diversa._core import _memory
from diversa._core._errors import InputError, message
from diversa.data import _cells
from diversa.data._files import Source
from diversa.data._reading import NoRows, Options, Reading, listing
from diversa.data.formats._content import Format, Grid, Row
from diversa.data.formats._picks import Picks

_STYLES = ("number_format", "font", "fill", "border", "alignment", "protection")
# A sheet is held as a full rectangle, in the parser and again in Python.
_BYTES_PER_CELL = 80
_REMEDY = "Clear stray cells far from the table, or save the sheet as CSV, which streams."
# A cell with only a style closes at once, and takes no room.
_FILLED_CELL = re.compile(rb"""<c\s[^<>]*?\br\s*=\s*["']([A-Za-z]+)(\d+)[^<>]*+(?<!/)>""")
_ROW_OF_BARE_CELLS = re.compile(
    rb"""<row\s[^<>]*?\br\s*=\s*["'](\d+)[^<>]*+>\s*<c(?![^<>]*\br\s*=)"""
)
_SHARED_STRING = re.compile(rb"""t=["']s["'][^<>]*+>\s*<v>\s*(\d+)""")
_UNCOMPUTED = re.compile(rb'<c\b(?![^<>]*t="str")[^<>]*+><f\b[^<>]*(?:/>|>[^<]*</f>)(?!\s*<v>[^<])')
_ERROR_TYPE = re.compile(rb"""(<(?:\w+:)?c\s[^<>]*?\bt=["'])e(?=["'])""")
_FORMULA = re.compile(rb"<f[\s>/]")
_RANGE = re.compile(rb"""<(?:mergeCell|hyperlink)\s[^<>]*?\bref=["']([A-Z]+\d+:[A-Z]+\d+)""")
# What a copy would lose, by the name of a part and what it holds.
_LOST = {
    "charts, pictures or shapes": (r"xl/drawings/[^/]*\.xml", rb"Anchor"),
    "pictures or embedded files": (r"xl/(media|embeddings)/.", rb""),
    "pivot tables": (r"xl/pivottables/.", rb""),
    "macros": (r"xl/vbaproject", rb""),
    "binary sheets": (r"xl/workbook\.bin", rb""),
    "links that are made by formulas": (r"xl/worksheets/", rb"HYPERLINK("),
}


def _guarded(source: Source, only: str | None) -> tuple[io.BytesIO, dict[str, int]]:
    """The workbook with its errors as text, and each sheet's count of formulas without a value."""
    members, parts = {}, {}
    for name, key, part in _parts(source):
        members[key], parts[key] = name, part
    if any(b"<!ENTITY" in part for part in parts.values()):
        raise EOFError  # no workbook declares entities, and they can expand without bound
    strings = _without_prefixes(parts.get("xl/sharedstrings.xml", b"")).split(b"<si")[1:]
    uncomputed, needed = {}, 0
    for name, key in _sheet_parts(parts).items():
        if only not in (None, name):
            continue
        sheet = _without_prefixes(parts[key])
        letters, height, width = _extent(sheet)
        # Every cell that shares a string gets copies of its own.
        characters = sum(len(strings[int(i)]) for i in _SHARED_STRING.findall(sheet))
        needed += _BYTES_PER_CELL * height * width + 4 * characters
        _memory.require(needed, f"a sheet that reaches to cell {letters}{height}", _REMEDY)
        uncomputed[name] = len(_UNCOMPUTED.findall(sheet)) if b"<f" in sheet else 0
        if b"<v>#" in sheet:
            parts[key] = _ERROR_TYPE.sub(rb"\1str", parts[key])
    with zipfile.ZipFile(content := io.BytesIO(), "w") as copy:
        for key, name in members.items():
            copy.writestr(name, parts[key])
    content.seek(0)
    return content, uncomputed


def _check_writable(source: Source, options: Options, suffix: str) -> None:
    """Refuse a workbook that a copy of its cells would not keep whole."""
    from openpyxl.worksheet.cell_range import CellRange

    for _, name, part in _parts(source):
        part = _without_prefixes(part)
        for what, (pattern, sign) in _LOST.items():
            if re.match(pattern, name) and sign in part:
                raise InputError(
                    f"it has {what}, which cannot be copied with the chosen rows. Save the sheet "
                    "as CSV, or the workbook as .xlsx without them."
                )
        if name.startswith("xl/worksheets/") and b"<f" in part and _UNCOMPUTED.search(part):
            raise InputError(
                "it has formulas that were saved without a value, and only values can go with "
                "the chosen rows. To compute them, open the workbook in a spreadsheet and save it."
            )
        try:
            sizes = [CellRange(span.decode()).size for span in _RANGE.findall(part)]
        except ValueError:
            raise EOFError from None
        cells = sum(size["rows"] * size["columns"] for size in sizes)
        _memory.require(5 * _BYTES_PER_CELL * cells, "its merged and linked cells", _REMEDY)


def _has_formulas(source: Source) -> bool:
    sheets = (part for _, name, part in _parts(source) if name.startswith("xl/worksheets/"))
    return any(map(_FORMULA.search, map(_without_prefixes, sheets)))


def _parts(source: Source) -> Iterator[tuple[str, str, bytes]]:
    """Each one's name as it is stored, the usual spelling of that, and its content."""
    with source.archive() as archive:
        _memory.require(8 * sum(m.file_size for m in archive.infolist()), "the workbook", _REMEDY)
        for name in archive.namelist():
            yield name, name.lower().replace("\\", "/"), archive.read(name)


def _sheet_parts(parts: dict[str, bytes]) -> dict[str, str]:
    """A sheet's file need not be numbered as the sheets are ordered."""
    if "xl/workbook.xml" not in parts:
        return {}  # a binary workbook
    relations = ElementTree.fromstring(parts["xl/_rels/workbook.xml.rels"].lstrip())
    targets = {link.get("Id"): link.attrib["Target"].lower().lstrip("/") for link in relations}
    sheets = ElementTree.fromstring(parts["xl/workbook.xml"].lstrip()).iterfind(".//{*}sheet")
    return {
        sheet.attrib["name"]: "xl/" + targets[value].removeprefix("xl/")
        for sheet in sheets
        for key, value in sheet.items()
        if key.endswith("}id") and value
    }


def _extent(sheet: bytes) -> tuple[str, int, int]:
    """The last column's letters, and the numbers of rows and columns."""
    cells = _FILLED_CELL.findall(sheet)
    columns = {letters.decode().upper() for letters in {letters for letters, _ in cells}}
    last = max(columns, key=lambda letters: (len(letters), letters), default="A")
    width = sum(26**i * (ord(letter) - 64) for i, letter in enumerate(reversed(last[:20])))
    rows = sheet.split(b"</row>")
    numbers = {row for _, row in cells} | set(_ROW_OF_BARE_CELLS.findall(sheet))
    height = max(map(int, numbers), default=len(rows))
    return last, height, max(width, *(row.count(b"</c>") for row in rows))


def _without_prefixes(xml: bytes) -> bytes:
    has_prefixes = re.search(rb"<\w+:(worksheet|sst)\b", xml[:2000])
    return re.sub(rb"<(/?)\w+:", rb"<\1", xml) if has_prefixes else xml


class _SheetRow(NamedTuple):
    sheet: Any
    place: int
    #: openpyxl's cells, by the number of their column.
    cells: dict[int, Any]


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
    """All names, and for one sheet or the visible ones: the cells, and the uncomputed formulas."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    # calamine announces another default for merged cells, whose ranges are not used here.
    with _parsing(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        content, uncomputed = _guarded(source, only)
        with CalamineWorkbook.from_filelike(content) as book:
            names = book.sheet_names
            if only is not None and only not in names:
                raise InputError(f"{only!r} is none of its sheets: {listing(names)}. Choose one.")
            wanted = names if only is None else [only]
            grids = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in wanted}
            shown = {s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible}
    if not grids:
        raise NoRows
    visible = {name: grid for name, grid in grids.items() if grid and name in shown}
    return names, visible or grids, uncomputed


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


def _write(picks: Picks, file: IO[bytes]) -> None:
    """The first workbook, with the heading and the picks in place of its sheet of data."""
    sheets = picks.parts(_editable)
    picks.require_same("other sheets", map(_other_sheets, sheets))
    old, book = sheets[0], sheets[0].parent
    new = book.create_sheet(index=book.index(old))
    try:
        rows = picks.under_heading(list(map(_filled_rows, sheets)))
        _copy_rows(rows, new)
    except LookupError:  # a style may be missing, or the two libraries may see other rows
        raise InputError(f"{picks.first.name}: it is damaged. Copy or write it again.") from None
    for letter, column in old.column_dimensions.items():
        for setting in ("min", "max", "width", "hidden"):
            setattr(new.column_dimensions[letter], setting, getattr(column, setting))
    if old.freeze_panes and picks.first.anatomy.heading:
        new.freeze_panes = f"A{len(picks.first.anatomy.heading) + 1}"
    book.remove(old)
    new.title, new.sheet_state = old.title, old.sheet_state
    moved = {place: row for row, (sheet, place, _) in enumerate(rows, 1) if sheet is old}
    if _redirect(book, old.title, moved) or any(map(_has_ranges, sheets)):
        picks.notes.append(
            f"left out filters, rules, names or links that refer to former rows of {old.title!r}"
        )
    if any(picks.parts(lambda source, *_: _has_formulas(source))):
        picks.notes.append("formulas are replaced by their saved values, since their rows moved")
    for cell in (cell for sheet in book.worksheets for cell in _cells_of(sheet)):
        if cell.data_type == "n" and cell.value is not None:
            # openpyxl would keep 16 digits, and a float can need 17.
            cell.value, cell.data_type = repr(cell.value), "n"
    book.save(packed := io.BytesIO())
    file.write(packed.getvalue())


def _editable(source: Source, reading: Reading, _: Any) -> Any:
    """The sheet of data in its workbook, where formulas are their values."""
    import openpyxl

    with source.archive() as old, zipfile.ZipFile(content := io.BytesIO(), "w") as new:
        size = sum(member.file_size for member in old.infolist())
        _memory.require(20 * size, "copying the workbook", "Save the sheet as CSV, which streams.")
        for name in old.namelist():
            # openpyxl deletes this escape of an underscore, and does not write it again.
            escape = b"xx005F_005F_" if name.endswith("sharedStrings.xml") else b"x005F_"
            new.writestr(name, old.read(name).replace(b"x005F_", escape))
    with _parsing(), warnings.catch_warnings(action="ignore"):
        try:
            return openpyxl.load_workbook(content, data_only=True)[reading.anatomy.sheet]
        except (TypeError, AttributeError):  # what it raises for a style that it does not know
            raise InputError(
                "its styles cannot be copied. Open it in a spreadsheet and save it again."
            ) from None


def _cells_of(sheet: Any) -> list[Any]:
    """openpyxl's own iterators would fill the rectangle up to the last styled cell."""
    return list(sheet._cells.values())


def _other_sheets(sheet: Any) -> dict[tuple[str, str], Any]:
    others = (other for other in sheet.parent.worksheets if other is not sheet)
    cells = (cell for other in others for cell in _cells_of(other) if cell.value is not None)
    return {(cell.parent.title, cell.coordinate): cell.value for cell in cells}


def _filled_rows(sheet: Any) -> dict[int, _SheetRow]:
    """A cell that is merged over several rows belongs to each of them."""
    rows: dict[int, _SheetRow] = {}

    def put(place: int, cell: Any) -> None:
        rows.setdefault(place, _SheetRow(sheet, place, {})).cells[cell.column] = cell

    for cell in _cells_of(sheet):
        put(cell.row, cell)
    for merged in sheet.merged_cells.ranges:
        for place in range(merged.min_row, merged.max_row + 1):
            put(place, merged.start_cell)
    return rows


def _copy_rows(rows: list[_SheetRow], new: Any) -> None:
    styles: dict[tuple[Any, int], Any] = {}
    for row, (sheet, place, cells) in enumerate(rows, 1):
        if place in sheet.row_dimensions:
            new.row_dimensions[row].height = sheet.row_dimensions[place].height
        for column, old in cells.items():
            cell = new.cell(row, column)
            cell.hyperlink, cell.comment = copy(old.hyperlink), copy(old.comment)
            # With its type, since text that starts with = would become a formula.
            cell.value, cell.data_type = old.value, old.data_type
            if (key := (sheet, old.style_id)) not in styles:  # copying a style is slow
                for part in _STYLES:
                    setattr(cell, part, copy(getattr(old, part)))
                styles[key] = cell._style
            cell._style = styles[key]


def _redirect(book: Any, title: str, moved: dict[int, int]) -> bool:
    """Links into a sheet follow their rows. True if a link or a name had to be removed."""
    quoted = re.escape(title.replace("'", "''"))
    reference = re.compile(rf"(?<![\w.])('?{quoted}'?!\$?[A-Z]+\$?)(\d+)", re.IGNORECASE)
    is_any_removed = False
    for cell in (cell for sheet in book.worksheets for cell in _cells_of(sheet)):
        if cell.hyperlink and (match := reference.search(cell.hyperlink.location or "")):
            if row := moved.get(int(match[2])):
                cell.hyperlink.location = f"{match[1]}{row}"
            else:
                cell.hyperlink, is_any_removed = None, True
    for name in [name for name, it in book.defined_names.items() if reference.search(it.value)]:
        del book.defined_names[name]
        is_any_removed = True
    return is_any_removed


def _has_ranges(sheet: Any) -> bool:
    rules = sheet.conditional_formatting, sheet.data_validations.dataValidation
    return any((*rules, sheet.tables, sheet.auto_filter.ref, sheet.defined_names))


FORMATS = (
    Format(
        "a workbook",
        (".xlsx",),
        lambda source, _: any(name.startswith("xl/") for name in source.member_names()),
        _read,
        _write,
        _check_writable,
    ),
)
