"""Rows as the bytes of a .csv or .tsv file."""

import csv
import io
from collections.abc import Iterable

DELIMITERS = {".csv": ",", ".tsv": "\t"}


def delimited(rows: Iterable[Iterable[object]], suffix: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=DELIMITERS[suffix], lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
