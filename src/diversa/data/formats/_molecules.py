"""SMILES files and SD files."""

import re
from collections.abc import Iterator
from typing import IO, Any

from diversa.data._files import Source
from diversa.data._reading import Options, Reading
from diversa.data.formats import _verbatim
from diversa.data.formats._content import Entries, Format
from diversa.data.formats._picks import Picks
from diversa.kinds._molecules import MOLECULES
from diversa.kinds.text._kind import TEXT

_SMILES_SUFFIXES = (".smi", ".smiles", ".ism")
_PROPERTY = re.compile(r"^>[^<\n]*<([^>\n]*)>.*\n(.*)", re.MULTILINE)
_Item = tuple[int, str, dict[str, Any]]


def read_smiles(source: Source, reading: Reading) -> Entries:
    """A line's first word is its molecule. Further ones are named by a header, or from 2."""

    def items() -> Iterator[_Item]:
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

    reading.unit = "line {}"
    return Entries(TEXT if reading.options.wants_text else MOLECULES, items)


def _is_sd(source: Source, options: Options) -> bool:
    is_sd = source.suffix in (".sdf", ".sd", ".mol") or b"\nM  END" in source.head
    return is_sd and not options.wants_text


def _read_sd(source: Source, reading: Reading) -> Entries:
    def molecule(start: int, lines: list[str]) -> _Item:
        block, end, rest = "\n".join(lines).partition("\nM  END")
        return start, block + end + "\n", {"name": lines[0], **dict(_PROPERTY.findall(rest))}

    def items() -> Iterator[_Item]:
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

    reading.unit = "line {}"
    return Entries(MOLECULES, items)


def _write_sd(picks: Picks, file: IO[bytes]) -> None:
    end = "$$$$" + _verbatim.line_end(picks)  # a file's last molecule may lack it
    records = _verbatim.records(picks)
    closed = (record if record.rstrip().endswith("$$$$") else record + end for record in records)
    _verbatim.write(picks, file, closed)


FORMATS = (
    Format("an SD file", (".sdf", ".sd"), _is_sd, _read_sd, _write_sd),
    Format(
        "a SMILES file",
        _SMILES_SUFFIXES,
        lambda source, _: source.suffix in _SMILES_SUFFIXES,
        read_smiles,
        _verbatim.copy,
    ),
)
