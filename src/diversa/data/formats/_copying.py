"""Copy the records of text files, with the files' own encoding and line ends.

Records travel as UTF-8, one at a time, so those of most files are never decoded.
"""

import os
import re
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import IO

from diversa._core._arrays import Array
from diversa.data._files import Source
from diversa.data._reading import Reading
from diversa.data._text import MARK
from diversa.data.formats._picks import Changed, Picks

_MARK = MARK.encode()
_WRITTEN_AT_ONCE = 2**18

#: A shard's records at these places, which rise.
Take = Callable[[Source, Reading, Iterable[int]], Iterator[bytes]]


def note_encoding(source: Source, reading: Reading) -> None:
    """Every reader of text calls this, so that a copy need not decode the file to find it."""
    reading.anatomy.encoding = source.text.encoding or reading.anatomy.encoding


def lines_at(source: Source, reading: Reading, places: Iterable[int]) -> Iterator[bytes]:
    """The records that start on these lines, each with its line end."""
    lines, ends, read = source.text.utf8_lines(reading.anatomy.encoding), reading.anatomy.ends, 0
    for first in places:
        last = ends.get(first, first)
        spanned = list(islice(lines, first - 1 - read, last - read))
        if len(spanned) <= last - first:
            raise Changed
        record, read = b"".join(spanned), last
        while record.startswith(_MARK):
            record = record.removeprefix(_MARK)
        yield record if record.endswith((b"\n", b"\r")) else record + line_end(source)


def records(picks: Picks, take: Take = lines_at) -> Iterator[bytes]:
    """The first shard's heading, and then the picks in their order."""

    def of_shard(source: Source, reading: Reading, places: Array) -> Iterator[bytes]:
        return take(source, reading, chain(heading if reading is picks.first else (), places.data))

    picks.require_one_heading()
    heading = picks.first.anatomy.heading
    stored = picks.stream(of_shard)
    yield from islice(stored, len(heading))
    yield from stored if picks.is_in_file_order else _reordered(stored, picks)


def _reordered(stored: Iterable[bytes], picks: Picks) -> Iterator[bytes]:
    """They wait beside the output, since the temporary folder may be small, or in memory."""
    folder = os.path.dirname(os.path.realpath(picks.output))
    with tempfile.SpooledTemporaryFile(2**22, dir=folder) as waiting:
        starts = array("q", [0])
        for record in stored:
            starts.append(starts[-1] + waiting.write(record))
        for position in picks.order.data:
            waiting.seek(starts[position])
            yield waiting.read(starts[position + 1] - starts[position])


def write(picks: Picks, file: IO[bytes], texts: Iterable[bytes]) -> None:
    encodings = {reading.anatomy.encoding for reading in picks.readings.values()}
    if len(encodings) > 1 and encodings - {None, "utf-8"}:
        picks.notes.append("the inputs differ in their encoding, so the output is UTF-8")
    encoding = (encodings.pop() if len(encodings) == 1 else None) or "utf-8"
    mark = _MARK if next(picks.first_source().text.pieces()).startswith(MARK) else b""
    for block in in_blocks(texts):
        block, mark = mark + block, b""
        file.write(block if encoding == "utf-8" else block.decode().encode(encoding))


def in_blocks(texts: Iterable[bytes]) -> Iterator[bytes]:
    """Short ones are joined, to spare calls."""
    held, size = [], 0
    for text in texts:
        held.append(text)
        if (size := size + len(text)) >= _WRITTEN_AT_ONCE:
            yield b"".join(held)
            held, size = [], 0
    if held:
        yield b"".join(held)


def line_end(source: Source) -> bytes:
    """That of the first line."""
    for piece in source.text.pieces():
        if end := re.search(r"\r\n|\n|\r(?=.)", piece):
            return end[0].encode()
    return b"\n"
