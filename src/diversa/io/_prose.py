"""Plain-text files whose data is words: lines, or a CSV file with a column of them.

The rules for tables of numbers do not carry over. Here "Total" and "# hashtag" are data, and
spaces separate nothing.
"""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

from diversa._errors import InputError
from diversa.io import _cells
from diversa.io._delimited import LONGEST_LINE
from diversa.io._reading import NoRows, Options, Reading
from diversa.io._source import Source
from diversa.io._table import Row, Table, numbered

TEXT_NAMES = {"text", "texts", "sentence", "content", "document", "body", "caption", "message"}
_KNOWN_NAMES = TEXT_NAMES | {"prompt", "question", "answer", "response", "output", "completion"}
_KNOWN_NAMES |= {"smiles", "id", "label", "category", "name", "title", "review"}
_SEPARATORS = ("\t", ";", "|", ",")
_NUMBER = re.compile(r"[+-]?(?:\d[\d.]*|\.\d+)(?:e[+-]?\d+)?|nan|[+-]?inf", re.IGNORECASE)


def head_lines(source: Source) -> list[str]:
    """The first whole lines, with their ends."""
    text = source.head.decode(source.encoding(), "replace").lstrip("\ufeff")
    found = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
    return found[:-1] if len(source.head) == 2**16 and len(found) > 1 else found


def is_mostly_numbers(lines: list[str]) -> bool:
    def is_numeric(line: str) -> bool:
        words = re.findall(r"[^\s,;|\"'()[\]{}]+", line[:2000])
        numbers = [word for word in words if _NUMBER.fullmatch(word)]
        return 2 * len(numbers) + any("." in n.rstrip(".") for n in numbers) > len(words)

    filled = [line for line in lines if line.strip() and not line.startswith("#")][:200]
    return 2 * sum(map(is_numeric, filled)) >= len(filled) > 0


def has_words(lines: list[str]) -> bool:
    """Below where a header may stand. The e of an exponent is no word."""
    return any(re.search(r"[^\W\d_eE]", line[:2000]) for line in lines[len(lines) // 2 :][:50])


def is_table(source: Source, options: Options) -> bool:
    """Sentences have commas too, so without the name it takes tabs, or a header to be a table."""
    if options.columns or options.header or source.suffix in (".csv", ".tsv"):
        return True
    separator, rows = _layout(head_lines(source))
    return len(rows[0]) > 1 and (separator == "\t" or has_known_name(rows[0]))


def lines(source: Source, reading: Reading) -> Iterator[Row]:
    reading.unit = "line {}"
    for number, line in enumerate(_lines(source, reading), 1):
        yield Row(number, [line.rstrip("\n")])


def _lines(source: Source, reading: Reading) -> Generator[str, None, None]:
    if source.encoding() == "cp1252":
        reading.notes.append("it is not UTF-8, and was read as Windows-1252")
    damaged = 0
    with source.open_text() as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), "")):
            if len(line) == LONGEST_LINE:
                raise InputError(f"it has a line of over {LONGEST_LINE:,} characters. Split it.")
            if number % 1000 == 0:
                reading.done = source.done()
            damaged += "\ufffd" in line
            yield line.lstrip("\ufeff")
    if damaged:
        reading.notes.append(f"{damaged:,} lines have characters that could not be decoded")


@contextmanager
def open_table(source: Source, options: Options, reading: Reading) -> Iterator[Table]:
    reading.unit = "line {}"
    limit, text = csv.field_size_limit(LONGEST_LINE), _lines(source, reading)
    try:
        head = head_lines(source)
        declared = re.fullmatch(r'"?sep=(.)"?\s*', head[0])
        separator = declared[1] if declared else _layout(head)[0]
        # Tab-separated files are mostly written without quoting, so a text may start with a quote.
        quoted = separator != "\t" or _parses(head, separator)
        rows = islice(_records(text, separator, quoted), int(bool(declared)), None)
        yield _table(rows, options, reading)
    finally:
        csv.field_size_limit(limit)
        text.close()


def _records(text: Iterator[str], separator: str, quoted: bool) -> Iterator[Row]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader, place = csv.reader(text, delimiter=separator, quoting=quoting, strict=True), 1
    try:
        for cells in reader:
            yield Row(place, cells)
            place = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"line {place} has a quote that is not closed, or text after it. Write a quote within "
            'quoted text as "". If each line is one text, name the file .txt.'
        ) from None


def _table(rows: Iterator[Row], options: Options, reading: Reading) -> Table:
    first = list(islice(rows, 200))
    filled = [row for row in first if _count(row)]
    if not filled:
        raise NoRows
    width = Counter(len(row.cells) for row in filled).most_common(1)[0][0]
    usual = sorted(map(_count, filled))[len(filled) // 2]
    # A title fills one cell, and stands above a header. Without a header it may be data.
    named = next((r for r in filled[:6] if has_known_name(r.cells)), None)
    top = (
        named
        if named and usual == 1
        else next((r for r in filled[:6] if _count(r) > 1 or r is named), filled[0])
    )
    header = _is_header(top, filled) if options.header is None else options.header
    top = top if header else filled[0]
    if titles := [str(row.place) for row in filled if row.place < top.place]:
        reading.notes.append(f"passed over as titles: line {', '.join(titles)}")
    if header and not has_known_name(top.cells) and options.header is None:
        reading.notes.append(
            f"line {top.place} is read as the header. If it is data, pass --no-header"
        )
    if not header:
        reading.notes.append("no header row, so the columns are numbered from 1")
    names = [cell.strip() for cell in top.cells] if header else numbered(width)

    def body(rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if row.place < top.place + header:
                continue
            short = _count(row) and any(names[len(row.cells) :])
            if short or any(cell.strip() for cell in row.cells[len(names) :]):
                raise InputError(
                    f"the rows are ragged: line {row.place} has {len(row.cells):,} cells, and the "
                    f"table has {len(names):,} columns. Quote a text that has the separator "
                    "in it. If each line is one text, name the file .txt."
                )
            if header and len(names) > 1 and row.cells == top.cells:
                reading.notes.append(f"passed over as a repeated header: line {row.place}")
                continue
            yield Row(row.place, [*row.cells, *[""] * len(names)][: len(names)])

    sample = [row for row in filled if row.place >= top.place + header]
    return Table(names, header, sample, lambda _: body(chain(first, rows)))


def _count(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def has_known_name(cells: Sequence[str]) -> bool:
    return any(str(cell).strip().lower() in _KNOWN_NAMES for cell in cells)


def _is_header(top: Row, rows: list[Row]) -> bool:
    """Names are short, are no sentences or numbers, and do not come again as data."""
    names = [cell.strip() for cell in top.cells if cell.strip()]
    if any(len(n.split()) > 3 or len(n) > 40 or n[-1] in ".?!。" for n in names):
        return False
    if has_known_name(names) or not top.cells[0].strip() or names == ["0"]:
        return True
    below = {cell.strip() for row in rows if row.place > top.place for cell in row.cells}
    return not any(name in below or _cells.kind(name) == "number" for name in names)


def _layout(head: list[str]) -> tuple[str, list[list[str]]]:
    """The separator that cuts the first rows most evenly, and those rows."""
    best: tuple[tuple[bool, float], str, list[list[str]]] = (False, 0.8), "", []
    for separator in _SEPARATORS:
        quoted = separator != "\t" or _parses(head, separator)
        reader = (
            csv.reader(head, delimiter=separator) if quoted else (line.split("\t") for line in head)
        )
        rows = [cells for cells in islice(reader, 200) if any(map(str.strip, cells))] or [[]]
        width, count = Counter(map(len, rows)).most_common(1)[0]
        headed = any(len(cells) == width and has_known_name(cells) for cells in rows[:6])
        if width > 1 and (merit := (headed, count / len(rows))) > best[0]:
            best = merit, separator, rows
    if best[1] and (best[0][0] or not has_known_name(head[:1])):
        return best[1], best[2]
    return "\x1f" if has_known_name(head[:1]) else ",", [[""]]


def _parses(head: list[str], separator: str) -> bool:
    try:
        rows = list(
            islice(csv.reader(head, delimiter=separator, strict=True), max(len(head) // 2, 200))
        )
    except csv.Error as error:
        return (
            "end of data" in str(error) and sum(map(len, head)) > 2**13
        )  # the head ends in a cell
    return not any(cell.count("\n") and cell.count(separator) > 1 for row in rows for cell in row)
