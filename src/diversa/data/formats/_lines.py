"""Text whose items are lines or runs of lines: plain text, SMILES, SD files, FASTA and FASTQ."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data._reading import Options, Reading
from diversa.data.formats import _copying
from diversa.data.formats._content import Entries, Format
from diversa.data.formats._picks import Picks
from diversa.kinds._base import Kind
from diversa.kinds._molecules import MOLECULES
from diversa.kinds._sequences import SEQUENCES
from diversa.kinds.text._kind import TEXT

_SMILES_SUFFIXES = (".smi", ".smiles", ".ism")
_FASTA_SUFFIXES = (".fasta", ".fa", ".fna", ".faa", ".ffn", ".frn", ".fas", ".mpfa")
_FASTQ_SUFFIXES = (".fastq", ".fq")
#: What a text file may be named if its own name promises no format.
SUFFIXES = (".txt", ".csv", ".tsv", ".tab", *_SMILES_SUFFIXES)
_PROPERTY = re.compile(r"^>[^<\n]*<([^>\n]*)>.*\n(.*)", re.MULTILINE)
_RESIDUES = re.compile(r"[A-Za-z*.-]+\s*")

_Item = tuple[int, str, dict[str, Any]]
_Parse = Callable[[Source, Reading], Iterator[_Item]]


def _read(kind: Kind, parse: _Parse, source: Source, reading: Reading) -> Entries:
    def items() -> Iterator[_Item]:
        yield from parse(source, reading)
        _copying.note_encoding(source, reading)

    reading.unit = "line {}"
    return Entries(TEXT if reading.options.wants_text else kind, items)


def _read_plain(source: Source, reading: Reading) -> Entries:
    if reading.options.kind and reading.options.kind.is_word:
        return _read(MOLECULES, _smiles, source, reading)
    return _read(TEXT, _texts, source, reading)


def _texts(source: Source, reading: Reading) -> Iterator[_Item]:
    reading.note("each line is one text")
    for place, line in source.text.lines():
        yield place, line, {}


def _smiles(source: Source, reading: Reading) -> Iterator[_Item]:
    """A line's first word is its molecule. Further ones are named by a header, or from 2."""
    names: list[str] = []
    column, is_top = 0, True
    for place, line in source.text.lines():
        words = line.split("\t") if "\t" in line.strip() else re.split(r"[ ,;]+", line.strip())
        words = [word.strip() for word in words]
        headings = [i for i, word in enumerate(words) if word.lower().endswith("smiles")]
        if line.startswith("#"):  # no SMILES starts with a bond
            reading.note("passed over the comments, which start with #")
            continue
        if is_top and headings:
            names, column = words, headings[0]
            reading.anatomy.names, reading.anatomy.heading = names, [place]
        else:
            keys = names or [str(i + 1) for i in range(len(words))]
            smiles = "".join(words[column : column + 1]).partition(" ")[0]
            yield place, smiles, dict(zip(keys, words, strict=False))
        is_top = is_top and not line.strip()


def _is_sd(source: Source, options: Options) -> bool:
    is_sd = source.suffix in (".sdf", ".sd", ".mol") or b"\nM  END" in source.head
    return is_sd and not options.wants_text


def _sd(source: Source, reading: Reading) -> Iterator[_Item]:
    def molecule(start: int, lines: list[str]) -> _Item:
        block, end, rest = "\n".join(lines).partition("\nM  END")
        return start, block + end + "\n", {"name": lines[0], **dict(_PROPERTY.findall(rest))}

    start, lines = 1, list[str]()
    for place, line in source.text.lines():
        reading.anatomy.ends[start] = place
        if line.rstrip() == "$$$$":
            yield molecule(start, lines or [""])
            start, lines = place + 1, []
        else:
            lines.append(line)
    if "".join(lines).strip():
        yield molecule(start, lines)


def _write_sd(picks: Picks, file: IO[bytes]) -> None:
    end = b"$$$$" + _copying.line_end(picks.first_source())  # a file's last molecule may lack it
    molecules = _copying.records(picks)
    _copying.write(picks, file, (m if m.rstrip().endswith(b"$$$$") else m + end for m in molecules))


def _is_fasta(source: Source, _: Options) -> bool:
    """A text may start with a quotation mark of this kind too, but goes on in words."""
    if source.suffix in _FASTA_SUFFIXES:
        return True
    lines = [line for line in _lines_opening_with(b">", source) if line[0] != ";"]
    residues = [line for line in lines if line[0] != ">"]
    return bool(residues) and lines[0][0] == ">" and all(map(_RESIDUES.fullmatch, residues))


def _is_fastq(source: Source, _: Options) -> bool:
    if source.suffix in _FASTQ_SUFFIXES:
        return True
    lines = _lines_opening_with(b"@", source)
    return len(lines) > 3 and lines[0][0] + lines[2][0] == "@+" and len(lines[1]) == len(lines[3])


def _lines_opening_with(mark: bytes, source: Source) -> list[str]:
    start = source.head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \r\n")
    return source.text.first_lines if start.startswith((mark, b";")) else []


def _sequence(place: int, title: str, lines: list[str]) -> _Item:
    name, _, description = title[1:].strip().replace("\t", " ", 1).partition(" ")
    return place, "".join("".join(lines).split()), {"id": name, "description": description}


def _fasta(source: Source, reading: Reading) -> Iterator[_Item]:
    start, title, lines = 0, "", list[str]()
    for place, line in source.text.lines():
        if line.startswith(">"):
            if start:
                yield _sequence(start, title, lines)
            start, title, lines = place, line, []
        elif line.strip() and not line.startswith((";", "#")):
            if not start:
                raise InputError(f"line {place} has no line with a > above it. Add one.")
            lines.append(line)
            reading.anatomy.ends[start] = place
    if start:
        yield _sequence(start, title, lines)


def _fastq(source: Source, reading: Reading) -> Iterator[_Item]:
    numbered = source.text.lines()
    for start, title in numbered:
        if not title.strip():
            continue
        lines, line, scores = [], "", 0
        for _, line in numbered:
            if line.startswith("+"):
                break
            lines.append(line)
        item = _sequence(start, title, lines)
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


def _copy(picks: Picks, file: IO[bytes]) -> None:
    _copying.write(picks, file, _copying.records(picks))


FORMATS = (
    Format("an SD file", (".sdf", ".sd"), _is_sd, partial(_read, MOLECULES, _sd), _write_sd),
    Format(
        "a SMILES file",
        _SMILES_SUFFIXES,
        lambda source, _: source.suffix in _SMILES_SUFFIXES,
        partial(_read, MOLECULES, _smiles),
        _copy,
    ),
    Format("FASTA", _FASTA_SUFFIXES, _is_fasta, partial(_read, SEQUENCES, _fasta), _copy),
    Format("FASTQ", _FASTQ_SUFFIXES, _is_fastq, partial(_read, SEQUENCES, _fastq), _copy),
)
PLAIN_FORMATS = (
    Format("plain text", (".txt",), lambda s, _: s.suffix == ".txt", _read_plain, _copy),
    Format("text", SUFFIXES, lambda *_: True, _read_plain, _copy),
)
