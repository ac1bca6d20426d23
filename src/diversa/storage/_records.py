"""Small tables for people to open."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from diversa.storage._atomic import replacing

SUFFIXES = (".csv", ".tsv", ".jsonl")
DELIMITERS = {".csv": ",", ".tsv": "\t"}


def save_rows(path: str, rows: Iterable[Iterable[object]]) -> None:
    """Write a .csv or .tsv file, with each cell as it is."""
    lines: list[str] = []
    delimiter = DELIMITERS[Path(path).suffix.lower()]
    # With a bare \n as its terminator, the writer would not quote a cell that holds \r.
    csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter).writerows(rows)
    _save_lines(path, (line.removesuffix("\r\n") for line in lines))


def save_records(path: str, columns: Sequence[str], records: Sequence[Mapping[str, Any]]) -> None:
    """Write records that hold users' text, which stays text in a spreadsheet."""
    if Path(path).suffix.lower() in DELIMITERS:
        save_rows(path, [columns, *([inert(r[name]) for name in columns] for r in records)])
    else:
        _save_lines(path, (json.dumps({n: r[n] for n in columns}, default=str) for r in records))


def _save_lines(path: str, lines: Iterable[str]) -> None:
    with replacing(path) as file:
        file.write("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))


def inert(cell: Any) -> Any:
    """The cell, with a quote before any text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + cell if is_formula else cell
