"""A list of records as a small table for people to open."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from diversa.storage._atomic import replacing

SUFFIXES = (".csv", ".tsv", ".jsonl")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def save_records(path: str, columns: Sequence[str], records: Sequence[Mapping[str, Any]]) -> None:
    suffix, text = Path(path).suffix.lower(), io.StringIO()
    if suffix in _DELIMITERS:
        writer = csv.writer(text, delimiter=_DELIMITERS[suffix])
        writer.writerow(columns)
        writer.writerows([inert(record[name]) for name in columns] for record in records)
    else:
        for record in records:
            print(json.dumps({name: record[name] for name in columns}, default=str), file=text)
    with replacing(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))


def inert(cell: Any) -> Any:
    """The cell, with a quote before any text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return "'" + cell if is_formula else cell
