"""Plain text, in which each line is one item."""

from collections.abc import Iterator
from typing import Any

from diversa.data._files import Source
from diversa.data._reading import Reading
from diversa.data.formats import _molecules, _verbatim
from diversa.data.formats._content import Entries, Format
from diversa.kinds.text._kind import TEXT


def _read(source: Source, reading: Reading) -> Entries:
    if reading.options.kind and reading.options.kind.is_word:
        return _molecules.read_smiles(source, reading)

    def items() -> Iterator[tuple[int, str, dict[str, Any]]]:
        reading.note("each line is one text")
        for place, line in source.text.lines():
            yield place, line, {}

    reading.unit = "line {}"
    return Entries(TEXT, items)


FORMATS = (
    Format("plain text", (".txt",), lambda s, _: s.suffix == ".txt", _read, _verbatim.copy),
    Format("text", _verbatim.SUFFIXES, lambda *_: True, _read, _verbatim.copy),
)
