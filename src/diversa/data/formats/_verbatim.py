"""Copy the records of a text file, with the file's own encoding and line ends."""

import io
import re
from collections.abc import Iterable
from itertools import islice
from typing import IO

from diversa.data._files import Source
from diversa.data._reading import Reading
from diversa.data._text import MARK
from diversa.data.formats._picks import Changed, Picks

#: What a text file may be named if its own name promises no format.
SUFFIXES = (".txt", ".csv", ".tsv", ".tab", ".smi", ".smiles", ".ism")


def copy(picks: Picks, file: IO[bytes]) -> None:
    write(picks, file, records(picks))


def records(picks: Picks) -> list[str]:
    """The heading and the picks, each with its line end."""
    return picks.under_heading(picks.parts(_records))


def write(picks: Picks, file: IO[bytes], texts: Iterable[str]) -> None:
    encodings = {reading.anatomy.encoding for reading in picks.readings.values()}
    if len(encodings) > 1 and encodings - {None, "utf-8"}:
        picks.notes.append("the inputs differ in their encoding, so the output is UTF-8")
    encoding = (encodings.pop() if len(encodings) == 1 else None) or "utf-8"
    mark = MARK if _start(picks).startswith(MARK) else ""
    file.writelines(text.encode(encoding) for text in (mark, *texts))


def line_end(picks: Picks) -> str:
    return _line_end(_start(picks))


def _start(picks: Picks) -> str:
    return next(picks.first_source().text.pieces())


def _line_end(text: str) -> str:
    end = re.search(r"\r\n|\n|\r(?=.)", text)
    return end[0] if end else "\n"


def _records(source: Source, reading: Reading, places: list[int]) -> dict[int, str]:
    blocks = source.text.blocks(verbatim=True)
    lines = (line for block in blocks for line in io.StringIO(block, newline=""))
    records, read = {}, 0
    for first in sorted([*reading.anatomy.heading, *places]):
        last = reading.anatomy.ends.get(first, first)
        spanned = list(islice(lines, first - 1 - read, last - read))
        if len(spanned) <= last - first:
            raise Changed
        records[first], read = "".join(spanned).lstrip(MARK), last
        if not records[first].endswith(("\n", "\r")):
            records[first] += _line_end(next(source.text.pieces()))
    reading.anatomy.encoding = source.text.encoding
    return records
