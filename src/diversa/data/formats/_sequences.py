"""FASTA and FASTQ, whose records span lines."""

import re
from collections.abc import Iterator
from typing import Any

from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data._reading import Options, Reading
from diversa.data.formats import _verbatim
from diversa.data.formats._content import Entries, Format
from diversa.kinds._sequences import SEQUENCES
from diversa.kinds.text._kind import TEXT

_FASTA_SUFFIXES = (".fasta", ".fa", ".fna", ".faa", ".ffn", ".frn", ".fas", ".mpfa")
_FASTQ_SUFFIXES = (".fastq", ".fq")
_RESIDUES = re.compile(r"[A-Za-z*.-]+\s*")
_Item = tuple[int, str, dict[str, Any]]


def _is_fasta(source: Source, _: Options) -> bool:
    """A text may start with a quotation mark of this kind too, but goes on in words."""
    if source.suffix in _FASTA_SUFFIXES:
        return True
    lines = (
        [line for line in source.text.first_lines if line[0] != ";"] if _has(source, b">") else []
    )
    residues = [line for line in lines if line[0] != ">"]
    return bool(residues) and lines[0][0] == ">" and all(map(_RESIDUES.fullmatch, residues))


def _is_fastq(source: Source, _: Options) -> bool:
    if source.suffix in _FASTQ_SUFFIXES:
        return True
    lines = source.text.first_lines if _has(source, b"@") else []
    return len(lines) > 3 and lines[0][0] + lines[2][0] == "@+" and len(lines[1]) == len(lines[3])


def _has(source: Source, mark: bytes) -> bool:
    return source.head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \r\n").startswith((mark, b";"))


def _item(place: int, title: str, lines: list[str]) -> _Item:
    name, _, description = title[1:].strip().replace("\t", " ", 1).partition(" ")
    return place, "".join("".join(lines).split()), {"id": name, "description": description}


def _read_fasta(source: Source, reading: Reading) -> Entries:
    def items() -> Iterator[_Item]:
        start, title, lines = 0, "", list[str]()
        for place, line in source.text.lines():
            if line.startswith(">"):
                if start:
                    yield _item(start, title, lines)
                start, title, lines = place, line, []
            elif line.strip() and not line.startswith((";", "#")):
                if not start:
                    raise InputError(f"line {place} has no line with a > above it. Add one.")
                lines.append(line)
                reading.anatomy.ends[start] = place
        if start:
            yield _item(start, title, lines)

    reading.unit = "line {}"
    return Entries(TEXT if reading.options.wants_text else SEQUENCES, items)


def _read_fastq(source: Source, reading: Reading) -> Entries:
    def items() -> Iterator[_Item]:
        numbered = source.text.lines()
        for start, title in numbered:
            if not title.strip():
                continue
            lines, line, scores = [], "", 0
            for _, line in numbered:
                if line.startswith("+"):
                    break
                lines.append(line)
            item = _item(start, title, lines)
            # A line of scores may start with @ too, so only their count shows where they end.
            for place, scored in numbered:
                reading.anatomy.ends[start] = place
                scores += len(scored.strip())
                if scores >= len(item[1]):
                    break
            if not (title.startswith("@") and line.startswith("+") and scores == len(item[1])):
                raise InputError(
                    f"the record at line {start} is not a name, a sequence, a + and a score for "
                    "each letter. Correct it, or copy the file again if it is truncated."
                )
            yield item

    reading.unit = "line {}"
    return Entries(TEXT if reading.options.wants_text else SEQUENCES, items)


FORMATS = (
    Format("FASTA", _FASTA_SUFFIXES, _is_fasta, _read_fasta, _verbatim.copy),
    Format("FASTQ", _FASTQ_SUFFIXES, _is_fastq, _read_fastq, _verbatim.copy),
)
