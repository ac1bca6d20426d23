"""What a workbook's parser does not tell: the memory that it needs, and why a cell is empty.

It aborts the process where memory runs out, and one stray cell far out makes a sheet huge.
"""

import re
import zipfile
from collections.abc import Callable
from typing import Any
from xml.parsers import expat

from diversa import _memory
from diversa.io._zip import open_archive

# A sheet is held as a full rectangle, in the parser and again in Python.
_BYTES_PER_CELL = 80
_REMEDY = "Clear stray cells far from the table, or save the sheet as CSV, which streams."
_REFERENCE = re.compile(r"\$?([A-Za-z]{0,7})\$?([0-9]{1,10})")


class Sheet:
    """Filled in as a sheet's XML is parsed. Rows and columns count from 1."""

    def __init__(self, lengths: list[int]) -> None:
        #: The text of each error cell, such as #DIV/0!, by row and column.
        self.errors: dict[tuple[int, int], str] = {}
        #: The number of formulas that were saved without their value.
        self.uncomputed = 0
        self.height = self.width = self.characters = 0
        self._lengths, self._row, self._column = lengths, 0, 0
        self._type, self._value, self._inside, self._is_formula = "", "", "", False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._inside = tag = tag.rpartition(":")[2]
        if tag == "row":
            self._row = _position(attributes["r"])[0] if "r" in attributes else self._row + 1
            self._column = 0
        elif tag == "c":
            own = attributes.get("r")
            self._row, self._column = _position(own) if own else (self._row, self._column + 1)
            self._type, self._value, self._is_formula = attributes.get("t", ""), "", False
        elif tag == "f":
            self._is_formula = True

    def text(self, text: str) -> None:
        if self._inside in ("v", "t") and len(self._value) < 100:
            self._value += text

    def end(self, tag: str) -> None:
        if tag != "c" and not tag.endswith(":c"):
            return
        if self._inside != "c":  # one with only a style takes no room
            self.height, self.width = max(self.height, self._row), max(self.width, self._column)
        if self._type == "s" and self._value.strip():
            self.characters += self._lengths[int(self._value)]
        elif self._type == "e":
            self.errors[self._row, self._column] = self._value.strip() or "#ERROR"
        elif self._is_formula and not self._value and self._type != "str":
            self.uncomputed += 1
        self._inside = ""


def survey(path: str, only: str | None) -> dict[str, Sheet]:
    """Of all sheets or ``only`` one, by name. Refuses a workbook that would not fit."""
    with open_archive(path) as archive:
        _memory.require(8 * sum(m.file_size for m in archive.infolist()), "the workbook", _REMEDY)
        members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        try:
            lengths = _string_lengths(archive, members.get("xl/sharedstrings.xml"))
            sheets, needed = {}, 0
            for name, member in _sheet_members(archive, members).items():
                if only in (None, name):
                    sheet = sheets[name] = Sheet(lengths)
                    _parse(archive, members[member], sheet.start, sheet.text, sheet.end)
                    # Every cell that shares a string gets two copies of its own.
                    needed += _BYTES_PER_CELL * sheet.height * sheet.width + 4 * sheet.characters
                    job = f"a sheet that reaches to cell {_letters(sheet.width)}{sheet.height}"
                    _memory.require(needed, job, _REMEDY)
        except (expat.ExpatError, LookupError) as error:
            raise EOFError from error
    return sheets


def _sheet_members(archive: zipfile.ZipFile, members: dict[str, str]) -> dict[str, str]:
    """A sheet's file need not be numbered as the sheets are ordered."""
    if "xl/workbook.xml" not in members:
        return {}  # a binary workbook
    relations = _elements(archive, members["xl/_rels/workbook.xml.rels"], "Relationship")
    targets = {found["Id"]: found["Target"].lower().lstrip("/") for found in relations}
    sheets = _elements(archive, members["xl/workbook.xml"], "sheet")
    return {s["name"]: "xl/" + targets[s["id"]].removeprefix("xl/") for s in sheets if s.get("id")}


def _elements(archive: zipfile.ZipFile, member: str, wanted: str) -> list[dict[str, str]]:
    found = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == wanted:
            found.append({key.rpartition(":")[2]: value for key, value in attributes.items()})

    _parse(archive, member, start)
    return found


def _string_lengths(archive: zipfile.ZipFile, member: str | None) -> list[int]:
    lengths: list[int] = []

    def start(tag: str, _: dict[str, str]) -> None:
        if tag.rpartition(":")[2] == "si":
            lengths.append(0)

    def text(text: str) -> None:
        if lengths:
            lengths[-1] += len(text)

    if member:
        _parse(archive, member, start, text)
    return lengths


def _parse(
    archive: zipfile.ZipFile,
    member: str,
    start: Callable[[str, dict[str, str]], None],
    text: Callable[[str], None] | None = None,
    end: Callable[[str], None] | None = None,
) -> None:
    def refuse(*_: Any) -> None:
        raise EOFError  # no workbook declares entities, and they can expand without bound

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = text, refuse
    content = archive.read(member).lstrip()
    try:
        parser.Parse(content, True)
    except ValueError:
        raise EOFError from None


def _position(reference: str) -> tuple[int, int]:
    if not (found := _REFERENCE.fullmatch(reference)):
        raise EOFError
    column = 0
    for letter in found[1].upper():
        column = 26 * column + ord(letter) - 64
    return int(found[2]), column


def _letters(column: int) -> str:
    return _letters((column - 1) // 26) + chr(65 + (column - 1) % 26) if column else ""
