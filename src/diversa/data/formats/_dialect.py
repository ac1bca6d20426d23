"""How the lines of a text file are cut into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import Any, NamedTuple

from diversa._core._errors import message
from diversa.data import _cells
from diversa.data._names import has_known_name, is_header
from diversa.data._reading import AmbiguousInput, Options

_ONE_COLUMN = "\x1f"
_SEPARATORS = ("\t", ";", "|", ",", " ")
_NUMBER = re.compile(r"[+-]?(?:\d[\d.]*|\.\d+)(?:e[+-]?\d+)?|nan|[+-]?inf", re.IGNORECASE)
_ENOUGH = 200_000  # characters


class Dialect(NamedTuple):
    separator: str
    #: Around numbers, spaces and stray quotes mean nothing. In a text, every character counts.
    is_lenient: bool
    has_quotes: bool = True

    def split(self, line: str, more: Iterable[str] = ()) -> list[str]:
        """The cells of a line. A quoted cell may go on into ``more`` lines. Raises csv.Error."""
        if self.separator == " ":
            line = line.strip()
            is_word = line.startswith('" ') and line.count('"') == 1  # as in GloVe
            if '"' not in line or is_word:
                cells = re.split(r"[ \t]+", line)
                is_comment = cells[0] == "#" and cells[1:] and not _cells.is_fraction(cells[1])
                return [f"# {cells[1]}", *cells[2:]] if is_comment else cells
        if '"' not in line or not self.has_quotes:
            return line.split(self.separator)
        lines = (text + "\n" for text in chain([line], more))
        lenient = self.is_lenient
        return next(
            csv.reader(
                lines, delimiter=self.separator, skipinitialspace=lenient, strict=not lenient
            )
        )

    def rows(self, lines: list[str]) -> list[list[str]]:
        more = iter(lines)
        return [self.split(line, more) for line in more]


def is_mostly_numbers(lines: list[str]) -> bool:
    def is_numeric(line: str) -> bool:
        words = re.findall(r"[^\s,;|\"'()[\]{}]+", line[:2000])
        numbers = [word for word in words if _NUMBER.fullmatch(word)]
        has_fraction = any("." in number.rstrip(".") for number in numbers)
        return "=" not in words and 2 * len(numbers) + has_fraction > len(words)

    filled = [line for line in lines if not line.startswith("#")]
    return 2 * sum(map(is_numeric, filled)) >= len(filled) > 0


def find_dialect(lines: list[str], suffix: str, options: Options) -> Dialect:
    """Of the separators that cut the lines evenly, the one that leaves the least unreadable."""
    is_lenient = not options.wants_items
    lines = lines[: max(12, _ENOUGH // max(map(len, lines), default=1))][:120]
    if declared := declared_separator(lines):
        return Dialect(declared, is_lenient)
    cuts = {separator: _cut(lines, separator) for separator in _SEPARATORS}
    if not _spaces_separate(lines, cuts[" "], options):
        del cuts[" "]
    separator = _separator(lines, cuts, suffix, options)
    return Dialect(separator, is_lenient, is_lenient or _has_quotes(lines, separator))


def declared_separator(lines: list[str]) -> str | None:
    """Excel's convention for a file's first line."""
    declared = re.fullmatch(r'"?sep=([^"])"?\s*', "".join(lines[:1]))
    return declared[1] if declared else None


def corner_line(lines: list[str]) -> str | None:
    """Between spaces, the empty name over an index shows only as the header's indent."""
    split = Dialect(" ", is_lenient=True).split
    for line, below in pairwise(lines[:10]):
        cells = split(line)
        is_indented = line.startswith(" ") and not below.startswith(" ")
        if is_indented and len(cells) == len(split(below)) - 1:
            return None if any(map(_cells.is_fraction, cells)) else line
    return None


def _separator(
    lines: list[str], cuts: dict[str, list[list[str]]], suffix: str, options: Options
) -> str:
    body = [line.strip() for line in _body(lines)]
    if 2 * sum(line[0] == "[" and _cells.kind(line) == "vector" for line in body) > len(body):
        return _ONE_COLUMN
    even = {separator: rows for separator, cut in cuts.items() if (rows := _even_rows(cut))}
    if options.decimal == ",":
        even.pop(",", None)  # if commas do separate, they are all that is left below
    if " " in even and list(even) != [" "] and not _commas_are_decimal(lines, list(even)):
        del even[" "]  # any text with a number in it gains from being cut at its spaces
    if "\t" in even:  # bars and semicolons also join the parts of one cell, such as a lineage
        even = {s: rows for s, rows in even.items() if s not in "|;" or not _spans_tabs(rows)}
    named = [separator for separator, rows in even.items() if any(map(has_known_name, rows[:3]))]
    valued = [separator for separator, rows in even.items() if _unread_share(rows) < 1]
    if not named and has_known_name(lines[:2]):
        return _ONE_COLUMN  # whose commas need no quotes
    if not (named or valued) and not any(map(_doubt, body)):
        return _ONE_COLUMN
    if options.wants_items:
        valued = [separator for separator in valued if _has_column_of_values(even[separator])]
    if candidates := named or valued or _between_words(even, suffix, options):
        return min(candidates, key=lambda s: (_unread_share(even[s]), -len(even[s])))
    if options.wants_items:
        return "\t" if suffix == ".tsv" else ","
    cutting = [separator for separator, cut in cuts.items() if any(row[1:] for row in _body(cut))]
    return min(cutting, key=lambda separator: _unread_share(cuts[separator]), default=",")


def _spans_tabs(rows: list[list[str]]) -> bool:
    return all(any("\t" in cell.strip() for cell in row) for row in _body(rows))


def _between_words(even: dict[str, list[list[str]]], suffix: str, options: Options) -> list[str]:
    """Sentences have commas, and code and headlines have semicolons and bars."""
    if not options.wants_items:
        return list(even)
    if suffix == ".tsv":
        return ["\t"] if "\t" in even else []
    headed = [separator for separator, rows in even.items() if _has_header(rows)]
    is_settled = headed or "\t" in even or options.columns or options.header is not None
    after_commas = [cell for row in even.get(",", ()) for cell in row[1:]]
    if after_commas and all(cell.startswith(" ") for cell in after_commas) and not is_settled:
        raise AmbiguousInput(
            "its commas may separate columns, or may belong to its texts. If each line is one "
            + message("text, name the file .txt. If they separate, pass {--header:False}.")
        )
    return [separator for separator in even if separator in "\t," or separator in headed]


def _has_header(rows: list[list[str]]) -> bool:
    tops = (i for i, row in enumerate(rows[:3]) if sum(bool(cell.strip()) for cell in row) > 1)
    top = next(tops, None)
    return top is not None and is_header(rows[top], rows[top + 1 :])


def _has_column_of_values(rows: list[list[str]]) -> bool:
    columns = zip(*_body(rows), strict=True)
    return any(2 * sum(_cells.kind(c) in _cells.VALUES for c in cs) > len(cs) for cs in columns)


def _spaces_separate(lines: list[str], cut: list[list[str]], options: Options) -> bool:
    if options.wants_items and not options.holds_labels:
        return False
    if not options.holds_labels:  # without numbers, they stand within names
        have_values = [any(_cells.kind(c) in _cells.VALUES for c in row) for row in _body(cut)]
        return 2 * sum(have_values) >= len(have_values)
    rows = cut[1:] if lines[0].startswith('"') else cut  # R's header lacks the row names'
    return len({len(row) for row in rows if not row[0].startswith("#")}) <= 1


def _commas_are_decimal(lines: list[str], even: list[str]) -> bool:
    words = (word for line in lines for word in re.sub(r'"[^"]*"', "text", line).split())
    return even == [",", " "] and not any(_doubt(word) for word in words if "," in word)


def _cut(lines: list[str], separator: str) -> list[list[str]]:
    dialect = Dialect(separator, is_lenient=True)
    rows = dialect.rows(lines)
    if rows and rows[-1][-1].endswith("\n") and len(rows) < len(lines) / 2 + 1:
        # A quote that is never closed must not count against the separator before it.
        return dialect.rows([line.replace('"', "") for line in lines])
    return rows


def _has_quotes(lines: list[str], separator: str) -> bool:
    """Tab-separated files are often written without quoting, so a text may start with a quote."""
    try:
        Dialect(separator, is_lenient=False).rows(lines if separator == "\t" else [])
    except csv.Error as error:
        return "end of data" in str(error) and (len(lines) == 120 or sum(map(len, lines)) > 2**13)
    return True


def _body(rows: list[Any]) -> list[Any]:
    """Some rows from below any titles."""
    return rows[len(rows) // 3 :][-40:]


def _even_rows(rows: list[list[str]]) -> list[list[str]]:
    """The rows of the usual width, if most have it and it is not 1."""
    body = _body(rows)
    width, count = Counter(map(len, body)).most_common(1)[0] if body else (1, 0)
    return [row for row in rows if len(row) == width] if width > 1 and len(body) < 2 * count else []


def _unread_share(rows: list[list[str]]) -> float:
    cells = Counter(chain.from_iterable(_body(rows)))
    sizes = [(n * len("".join(cell.split())), _doubt(cell)) for cell, n in cells.items()]
    return sum(size * doubt for size, doubt in sizes) / max(sum(size for size, _ in sizes), 1)


def _doubt(cell: str) -> float:
    kind = _cells.kind(cell)
    if kind == "vector" and cell.strip()[-1] not in "])}":
        return 0.1  # bare numbers in one cell are more likely cells that were not split
    return 1.0 if kind == "text" else 0.0
