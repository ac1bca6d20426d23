"""CSV, TSV and their relatives.

Stretches of plain numbers go through Arrow's parser. Any stretch that it cannot take whole is read
row by row, which knows every oddity and the line that it is on.
"""

import csv
import os
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain
from typing import IO, Any

import numpy as np

from diversa._core._display import count
from diversa._core._errors import InputError
from diversa._core._threads import in_order
from diversa.data import _cells
from diversa.data._files import Source
from diversa.data._names import has_known_name
from diversa.data._reading import Options, Reading
from diversa.data._text import LONGEST_LINE, split_lines
from diversa.data.formats import _copying, _dialect, _lines
from diversa.data.formats._content import Block, Format, Grid, Row, Wanted
from diversa.data.formats._dialect import Dialect
from diversa.data.formats._picks import Picks

_STRETCH = 2**22
# At most this many stretches are converted at once, each on a thread.
_THREADS = 8
# The last lines are always read row by row, since totals and footnotes stand there.
_TAIL = 20
# More carriage returns in a row than this end lines, and are not within one row's cells.
_MOST_RETURNS = 20


def _is_table(source: Source, options: Options) -> bool:
    """Sentences have commas too, so without the file's name it takes numbers or a plain header."""
    is_said = options.columns or options.header or not options.wants_items
    return bool(is_said) or _has_plain_header(source) or _holds_numbers(source, options)


def _has_plain_header(source: Source) -> bool:
    names = re.findall(r'[^\t;|,"]+', "".join(source.text.first_lines[:1]))
    is_plain = all(re.fullmatch(r"[\w.-]+", name) for name in names) and has_known_name(names)
    return is_plain and (len(names) > 1 or source.suffix != ".txt")


def _holds_numbers(source: Source, options: Options) -> bool:
    """Whether that is sure enough to leave no column to look at."""
    lines = source.text.first_lines
    if options.wants_text or options.columns or not _dialect.is_mostly_numbers(lines):
        return False
    # The e of an exponent is no word.
    has_words = any(re.search(r"[^\W\d_eE]", line[:2000]) for line in lines[len(lines) // 2 :])
    top = (cell for line in lines[:6] for cell in re.split(r'[\t;|,"]', line))
    return not (has_words and has_known_name(top))


def _read(source: Source, reading: Reading) -> Grid:
    # The csv module has one limit for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines, options = source.text.first_lines, reading.options
    if options.wants_items and _holds_numbers(source, options):
        return Grid(lambda: iter(()), is_numeric=True)
    dialect = _dialect.find_dialect(lines, source.suffix, options)
    reading.unit, reading.anatomy.separator = "line {}", dialect.separator
    if _dialect.declared_separator(lines):
        reading.anatomy.heading.append(1)
    elif dialect.separator == " " and _starts_with_shape(lines, dialect):
        reading.anatomy.is_counted = True
        reading.note(f"passed over as the table's shape: line 1 ({lines[0].strip()!r})")
    skipped = lines[0] if reading.anatomy.heading or reading.anatomy.is_counted else None

    def pieces(wanted: Wanted | None = None) -> Iterator[Any]:
        return _Parser(source, reading, dialect).pieces(skipped, wanted)

    return Grid(pieces, pieces)


def _starts_with_shape(lines: list[str], dialect: Dialect) -> bool:
    """word2vec and fastText open with the number of words and the length of their vectors."""
    shape = re.fullmatch(r"\d+ (\d{1,9})\s*", lines[0]) if lines[1:] else None
    if shape is None:
        return False
    word, *vector = dialect.split(lines[1])
    return len(vector) == int(shape[1]) > 1 and _cells.kind(word) != "number"


def _stretches(source: Source, reading: Reading) -> Iterator[tuple[str, bool]]:
    """Runs of whole lines, and whether each is the last."""
    held = ""
    for block in source.text.blocks(_STRETCH):
        reading.done = source.done()
        if held and _start_of_tail(block):
            yield held, False
            held = ""
        held += block
    _copying.note_encoding(source, reading)
    if cut := _start_of_tail(held):
        yield held[:cut], False
    yield held[cut:], True


def _start_of_tail(text: str) -> int:
    end = len(text)
    for _ in range(_TAIL + 1):
        end = max(text.rfind("\n", 0, end), 0)
    return end and end + 1


class _Parser:
    def __init__(self, source: Source, reading: Reading, dialect: Dialect) -> None:
        self._source, self._reading, self._dialect = source, reading, dialect
        self._stretches: Iterator[tuple[str, Block | None]]
        self._pending: deque[str] = deque()
        self._count = 0

    def pieces(self, skipped: str | None, wanted: Wanted | None) -> Iterator[Row | Block]:
        is_spaced = self._dialect.separator == " "
        cornered = _dialect.corner_line(self._source.text.first_lines) if is_spaced else None
        with closing(self._converted(wanted)) as self._stretches:
            for stretch, block in self._stretches:
                if block and wanted and (first := self._count + 1) >= wanted.start:
                    self._count += len(block.places)
                    yield block._replace(places=range(first, self._count + 1))
                    continue
                self._pending.extend(split_lines(stretch))
                while self._pending:
                    line = self._pending.popleft()
                    self._count += 1
                    if line == skipped:
                        skipped = None
                    elif line == '""':  # as pandas writes a missing value in a table of one column
                        yield Row(self._count, [None])
                    elif line == cornered:
                        yield Row(self._count, ["", *self._dialect.split(line)])
                    else:
                        yield self._row(line)

    def _converted(self, wanted: Wanted | None) -> Generator[tuple[str, Block | None], None, None]:
        """Each stretch, with its block if it makes one. Those ahead are converted meanwhile."""
        stretches = _stretches(self._source, self._reading)
        # Only numbers prove that a line is data. Those of a column of cells are cast from these.
        typed = wanted and {*wanted.empty, *(wanted.numbers if wanted.decimal == "," else ())}
        if not (wanted and wanted.numbers) or set(typed or ()) & set(wanted.cells):
            yield from ((stretch, None) for stretch, _ in stretches)
            return

        def convert(entry: tuple[str, bool]) -> tuple[str, Block | None]:
            stretch, is_last = entry
            return stretch, None if is_last else self._block(stretch, wanted)

        with ThreadPoolExecutor(threads := min(os.cpu_count() or 1, _THREADS)) as pool:
            yield from in_order(pool, convert, stretches, ahead=threads + 1)

    def _row(self, line: str) -> Row:
        if self._source.text.ends_in_stray_return(self._count) and (row := self._rejoined(line)):
            return row
        place, spanned = self._count, [line]
        try:
            cells = self._dialect.split(line, self._further(spanned) if '"' in line else ())
        except csv.Error:
            raise InputError(
                f"line {place} has a quote that is not closed, or text after it. Write a quote "
                'within quoted text as "". If each line is one text, name the file .txt.'
            ) from None
        if len(spanned) > 1:
            self._reading.anatomy.ends[place] = self._count
            if self._swallows_rows(cells, spanned):
                raise InputError(
                    f"line {place} opens a quote that runs on over the rows below it, to line "
                    f'{self._count}. Close it, or put the cell in quotes and write its own as "". '
                    "If those lines are one cell, save the table as JSON Lines or Parquet."
                )
        return Row(place, cells)

    def _rejoined(self, line: str) -> Row | None:
        """A row that carriage returns in its cells cut up. Writers often leave those unquoted."""
        text, place, pieces = self._source.text, self._count, [line]
        for number, piece in enumerate(self._pending, place):
            if not text.ends_in_stray_return(number) or len(pieces) > _MOST_RETURNS:
                break
            pieces.append(piece)
        if line.count('"') % 2 or not pieces[-1].strip():
            return None
        try:
            cells = self._dialect.split(" ".join(pieces))
            width = len(self._dialect.split(text.first_lines[0]))
        except csv.Error:
            return None
        if not len(cells) == width > 1:
            return None
        for _ in pieces[1:]:
            self._pending.popleft()
        self._count = self._reading.anatomy.ends[place] = place + len(pieces) - 1
        return Row(place, cells)

    def _further(self, spanned: list[str]) -> Iterator[str]:
        """The lines that a quoted cell goes on into, in runs up to each that may close it."""
        pending = self._pending
        for stretch, _ in chain([("", None)], self._stretches):
            pending.extend(split_lines(stretch))
            while pending:
                run = [pending.popleft()]
                while '"' not in run[-1] and pending:
                    run.append(pending.popleft())
                self._count += len(run)
                spanned += run
                yield "\n".join(run)

    def _swallows_rows(self, cells: list[str], spanned: list[str]) -> bool:
        """Whether a record's lines would be rows like it, but for a stray quote."""

        def values(row: list[str]) -> int:
            return sum(_cells.kind(cell) in _cells.VALUES for cell in row)

        def shape(row: list[str]) -> list[tuple[int, bool]]:
            """Code is indented, and a sentence's commas come before a space or end the line."""
            return [(values([cell]), cell[:1] in ("", " ")) for cell in row]

        lines = [line.replace('"', "") for line in spanned[:20]]
        rows = [row for row in self._dialect.rows(lines) if len(row) == len(cells) > 1]
        if self._dialect.is_lenient:
            least = max(values(cells), 1)
            if sum(values(row) >= least for row in rows) > 1:
                return True
        # A text may hold line breaks and separators, but hardly a row's worth on every line.
        if len(rows) < 0.9 * len(lines):
            return False
        alike = list(map(shape, rows)).count(shape(cells))
        return alike > max(len(lines) / 2, 1 if self._dialect.separator == "\t" else 3)

    def _block(self, text: str, wanted: Wanted) -> Block | None:
        """These lines as numbers, if each is one complete and ordinary row."""
        import pyarrow as pa
        import pyarrow.csv

        separator = self._dialect.separator
        has_quotes = '"' in text
        if has_quotes and text.count('"') % 2:
            return None
        if wanted.header and separator.join(wanted.header) + "\n" in text:
            return None
        names = [str(i) for i in range(len(wanted.names))]
        types = {names[i]: pa.float64() for i in wanted.numbers}
        types |= {names[i]: pa.null() for i in wanted.empty}
        types |= {names[i]: pa.string() for i in wanted.cells}
        content = text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), decimal_point=wanted.decimal
                ),
            )
            floats = pa.schema((names[i], pa.float64()) for i in wanted.numbers)
            numbers = table.select(floats.names)
            (numbers,) = (numbers.cast(floats) if wanted.cells else numbers).to_batches()
            values = numbers.to_tensor(row_major=False).to_numpy()
        except (pa.ArrowException, ValueError):
            return None
        if (has_quotes and len(table) != text.count("\n")) or not np.isfinite(values).all():
            return None
        return Block(
            range(len(table)), values.T, [table[names[i]].to_pylist() for i in wanted.cells]
        )


def _write(picks: Picks, file: IO[bytes]) -> None:
    records: Iterable[bytes] = _copying.records(picks)
    anatomy = picks.first.anatomy
    if anatomy.is_counted and anatomy.names:
        shape = f"{len(anatomy.heading) + len(picks.order)} {len(anatomy.names) - 1}"
        records = chain([shape.encode() + _copying.line_end(picks.first_source())], records)
    if anatomy.separator not in (None, " "):
        records = _noting_formulas(records, str(anatomy.separator), picks.notes)
    _copying.write(picks, file, records)


def _noting_formulas(records: Iterable[bytes], separator: str, notes: list[str]) -> Iterator[bytes]:
    """The records as they are."""
    mark = re.escape(separator.encode())
    # Each match passes over ordinary cells, up to one that starts as a formula does.
    cell = rb'(?: *+"(?:[^"]++|"")*+"[^%b\r\n]*+|[^%b\r\n]*+)' % (mark, mark)
    sign = rb'(?: *+"\s*+|[^\S%b\r\n]*+)(?:[=@]|[+-](?![\d.]++(?:e[+-]?\d++)?[%b\r\n]))' % (
        mark,
        mark,
    )
    pattern = re.compile(rb"(?:(?!%b)%b(?s:.))*+(%b)(?s:.)?" % (sign, cell, cell))
    first, number = "", 0
    for block in _copying.in_blocks(records):
        cells = (_unquoted(found.decode(errors="replace")) for found in pattern.findall(block))
        for formula in filter(_is_formula, cells):
            first, number = first or formula, number + 1
        yield block
    if number:
        notes.append(
            f"a spreadsheet would run {count(number, 'cell')} of the output as a formula, such as "
            f"{_cells.quoted(first)}. Cells are copied unchanged, so import them as text"
        )


def _unquoted(cell: str) -> str:
    return cell.strip()[1:-1].strip() if cell.lstrip().startswith('"') else cell.strip()


def _is_formula(cell: str) -> bool:
    if len(cell) < 2 or cell[0] not in "=+-@":
        return False
    return _cells.kind(cell) == "text" and not _cells.is_dressed_number(cell)


FORMATS = (
    Format("CSV", (".csv",), lambda source, _: source.suffix == ".csv", _read, _write),
    Format("TSV", (".tsv", ".tab"), lambda source, _: source.suffix == ".tsv", _read, _write),
    Format("a table in text", _lines.SUFFIXES, _is_table, _read, _write),
)
