"""Make a workbook safe for calamine, which parses it, and for openpyxl, which copies it.

calamine aborts the process where memory runs out, and one stray cell far out makes a sheet huge.
It also reads an error, such as #DIV/0!, as an empty cell. openpyxl drops what it does not know.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from diversa._core import _memory
from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data.formats._zip import open_archive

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


def guarded(source: Source, only: str | None) -> tuple[io.BytesIO, dict[str, int]]:
    """The workbook with its errors as text, and each sheet's count of formulas without a value."""
    with open_archive(source) as archive:
        _memory.require(8 * sum(m.file_size for m in archive.infolist()), "the workbook", _REMEDY)
        members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        parts = {key: archive.read(name) for key, name in members.items()}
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


def check_writable(source: Source, *_: Any) -> None:
    """Refuse a workbook that a copy of its cells would not keep whole."""
    from openpyxl.worksheet.cell_range import CellRange

    for name, part in _parts(source):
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


def has_formulas(source: Source) -> bool:
    sheets = (part for name, part in _parts(source) if name.startswith("xl/worksheets/"))
    return any(map(_FORMULA.search, sheets))


def _parts(source: Source) -> Iterator[tuple[str, bytes]]:
    with open_archive(source) as archive:
        _memory.require(8 * sum(m.file_size for m in archive.infolist()), "the workbook", _REMEDY)
        for name in archive.namelist():
            yield name.lower().replace("\\", "/"), _without_prefixes(archive.read(name))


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
