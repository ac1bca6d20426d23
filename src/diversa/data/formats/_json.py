"""JSON, JSON Lines, and BIOM 1.0, a table of taxa by samples whose samples are read as the rows.

JSON Lines streams, and any other JSON is held as text while it is read.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, islice, tee
from typing import IO, Any, NamedTuple

import numpy as np

from diversa._core import _memory
from diversa._core._errors import InputError
from diversa.data import _reading
from diversa.data._files import Source
from diversa.data._reading import Options, Reading, listing
from diversa.data._text import LONGEST_LINE, MARK
from diversa.data.formats import _copying
from diversa.data.formats._arrow_values import block_of
from diversa.data.formats._content import (
    Arrays,
    Block,
    Format,
    Grid,
    Records,
    Row,
    StoredArray,
    Wanted,
)
from diversa.data.formats._json_object import ObjectTable, table_in
from diversa.data.formats._picks import Changed, Cutter, Picks

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{"\]]|-?\d[\d.eE+-]*\s*[,\]]))')
_GAP = re.compile(rf"[\s,{MARK}]*")
_SECOND_LINE = re.compile(r"\n\s*+\S")
# A line that does not end a record, or is not followed by one.
_OPEN_LINE = re.compile(r"\n(?:(?<!\}\n)|(?=[^{]))")
_BIOM_SIGN = re.compile(r'"matrix_type"\s*:|"format"\s*:\s*"Biological Observation Matrix')
_decode = json.JSONDecoder(strict=False).raw_decode


class _Value(NamedTuple):
    place: int
    value: Any
    #: A text, and where in it the value is spelled.
    span: tuple[str, int, int] = ("", 0, 0)

    @property
    def spelling(self) -> str:
        text, start, end = self.span
        return text[start:end] or json.dumps(self.value)


def _is_json(source: Source, _: Options) -> bool:
    if source.suffix in (".csv", ".tsv"):
        return False
    starts_so = _START.match(source.text.sniffed(source.head)) is not None
    return starts_so or source.suffix in (".json", *_LINES_SUFFIXES)


def _is_json_lines(source: Source, options: Options) -> bool:
    return source.suffix in _LINES_SUFFIXES or (_is_json(source, options) and _is_run(source))


def _is_run(source: Source) -> bool:
    """Whether the file has one sample after another, rather than one value that holds them all."""
    start = _opening(source)
    try:
        value, end = _decode(start, _after_gap(start, 0))
    except ValueError:
        return False
    is_vector = isinstance(value, list) and not any(isinstance(x, list | dict) for x in value)
    return _after_gap(start, end) < len(start) or (is_vector and source.suffix in _LINES_SUFFIXES)


def _opening(source: Source) -> str:
    """About a million characters, or as many as it takes to reach a second line."""
    pieces = source.text.pieces(2**20)
    start = ["".join(islice(pieces, 2))]
    while not _SECOND_LINE.search("".join(start[-2:])):
        if len(start) > LONGEST_LINE // 2**20 or (piece := next(pieces, None)) is None:
            return start[0]
        start.append(piece)
    return "".join(start)


def _read(source: Source, reading: Reading) -> Grid | Records:
    values = _JsonFile(source, reading)

    def first() -> Iterator[Any]:
        return (value for _, value, _ in islice(values, 200))

    if any(isinstance(value, dict) for value in first()):
        return Records(lambda: (Row(place, value) for place, value, _ in values), values.blocks)
    if any(isinstance(cell, str) for value in first() if isinstance(value, list) for cell in value):
        return Grid(lambda: (Row(at, x if isinstance(x, list) else [x]) for at, x, _ in values))
    return Records(lambda: (Row(at, {"values": x}) for at, x, _ in values), named=False)


class _JsonFile:
    """The JSON value of each sample. ``table`` is set if the file is one object with rows in it."""

    def __init__(self, source: Source, reading: Reading) -> None:
        self._source, self._reading = source, reading
        self.table: ObjectTable | None = None
        self._text, self._is_array = "", False
        #: Whether the file is one object, with or without rows in it.
        self.is_object = False
        is_run = _is_run(source)
        if not is_run or not _is_whole_value(source.text.first_lines[0]):
            self._text = _whole_text(source)
            self._is_array = not is_run and self._text.startswith("[")
        if not (is_run or self._is_array):
            first = list(islice(self, 2))
            if len(first) == 1 and isinstance(first[0].value, dict):
                self.is_object = True
                self.table = table_in(first[0].value, reading, source.suffix in _LINES_SUFFIXES)
        is_numbered = self._is_array or self.table is not None
        reading.unit = "item {} (counting from 0)" if is_numbered else "line {}"

    @property
    def has_line_per_value(self) -> bool:
        """This is known once the file has been read to the end."""
        return not (self._text or self._reading.anatomy.ends)

    def __iter__(self) -> Iterator[_Value]:
        if self.table is not None:
            return (_Value(i, row) for i, row in enumerate(self.table.rows))
        if not self._is_array:
            return self._values([self._text] if self._text else self._source.text.blocks(), 0)
        if not self._text.endswith("]"):
            raise InputError("its JSON stops short, so it is truncated. Copy or write it again.")
        elements = enumerate(self._values([self._text], 1))
        return (element._replace(place=number) for number, element in elements)

    def blocks(self, wanted: Wanted) -> Iterator[Row | Block]:
        """Stretches of JSON Lines go through Arrow's parser, if it can take them whole."""
        # Arrow would turn some cells into dates, and some integers into floats.
        if self._text or self.table is not None or wanted.cells:
            yield from (Row(place, value) for place, value, _ in self)
            return
        line = 1
        for text in self._source.text.blocks(_reading.CHUNK_BYTES // 8):
            size, self._reading.done = text.count("\n"), self._source.done()
            block = _block(text, line, wanted) if _are_lines_closed(text) else None
            if block and len(block.places) == size:
                yield block
            else:
                yield from (Row(place, value) for place, value, _ in self._values([text], 0, line))
            line += size
        _copying.note_encoding(self._source, self._reading)

    def _values(self, texts: Iterable[str], margin: int, line: int = 1) -> Iterator[_Value]:
        """With their lines. ``margin`` characters at each end of a text are passed over."""
        for text in texts:
            start, stop = _after_gap(text, margin), len(text) - margin
            line += text.count("\n", 0, start)
            while start < stop:
                value, end = _decoded(text, start, line)
                if end > stop:  # the last bracket was an element's
                    raise EOFError
                following = _after_gap(text, end)
                # Finding that there is no line feed is far faster than counting them.
                inside = 0 if text.find("\n", start, end) < 0 else text.count("\n", start, end)
                after = text.count("\n", end, following)
                if (inside or not after) and not self._text:
                    self._reading.anatomy.ends[line] = line + inside
                yield _Value(line, value, (text, start, end))
                start, line = following, line + inside + after
            self._reading.done = self._source.done()
        _copying.note_encoding(self._source, self._reading)


def _decoded(text: str, start: int, line: int) -> tuple[Any, int]:
    """The value that starts here, on this line, and where it ends."""
    try:
        return _decode(text, start)
    except ValueError as error:
        line += text.count("\n", start, getattr(error, "pos", start))
        cause = getattr(error, "msg", "A number too long to read")
        raise InputError(
            f"line {line} is not valid JSON ({cause}). Correct it, or copy the file "
            "again if it is truncated."
        ) from None


def _are_lines_closed(text: str) -> bool:
    """Then as many records as lines means that each has a line to itself."""
    return text.lstrip(MARK).startswith("{") and not _OPEN_LINE.search(text)


def _block(text: str, line: int, wanted: Wanted) -> Block | None:
    import pyarrow as pa
    import pyarrow.json

    options = pyarrow.json.ReadOptions(block_size=max(2**20, 4 * text.index("\n")))
    try:
        block = block_of(pyarrow.json.read_json(pa.py_buffer(text.encode()), options), line, wanted)
    except (pa.ArrowException, ValueError):
        return None
    return block if block and all(np.isfinite(column).all() for column in block.columns) else None


def _whole_text(source: Source) -> str:
    pieces, size = [], 0
    for piece in source.text.pieces(2**24):
        pieces.append(piece.replace("\r\n", "\n"))
        size += len(piece)
        _memory.require(4 * size, "holding its JSON", "Save it as JSON Lines, which streams.")
    return "".join(pieces).lstrip(MARK).strip()


def _after_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _is_whole_value(line: str) -> bool:
    try:
        _decode(line.strip())
    except ValueError:
        return False
    return True


def _write_lines(picks: Picks, file: IO[bytes]) -> None:
    end = _copying.line_end(picks.first_source())
    _copying.write(picks, file, _copying.records(picks, partial(_spellings, picks, end)))


def _write_document(picks: Picks, file: IO[bytes]) -> None:
    """An object keeps its layout. From several files, the samples make one array."""

    def cut(source: Source, reading: Reading, _: Any) -> dict[str, Any] | None:
        samples = _JsonFile(source, reading)
        if not samples.is_object:
            return None
        cutter = _cutter(picks, source, reading)
        # Rows share their lists with the document.
        records = [value for place, value, _ in samples if cutter.cut(place, value)]
        if samples.table is None:
            return records[0] if records else None
        return samples.table.cut([place for _, place in picks.rows])

    if len(picks.readings) == 1:
        (document,) = picks.parts(cut)
        if document is not None:
            text = json.dumps(document, ensure_ascii=False) + "\n"
            file.write(text.encode("utf-8", "backslashreplace"))  # a lone surrogate stays an escape
            return
    end = _copying.line_end(picks.first_source())
    _copying.write(
        picks, file, _array(_copying.records(picks, partial(_spellings, picks, end)), end)
    )


def _array(lines: Iterator[bytes], end: bytes) -> Iterator[bytes]:
    if (first := next(lines, None)) is None:
        yield b"[]" + end
        return
    yield b"[" + end + first.removesuffix(end)
    yield from (b"," + end + line.removesuffix(end) for line in lines)
    yield end + b"]" + end


def _spellings(
    picks: Picks, end: bytes, source: Source, reading: Reading, places: Iterable[int]
) -> Iterator[bytes]:
    """The values at these places as they are spelled, each followed by ``end``."""
    samples, cutter = _JsonFile(source, reading), _cutter(picks, source, reading)

    def spelled(found: _Value) -> bytes:
        spelling = found.spelling
        if cutter.cut(found.place, found.value):
            # The file's encoding may lack a character that was escaped.
            is_escaped = spelling.isascii() or "\\u" in spelling
            spelling = json.dumps(found.value, ensure_ascii=is_escaped)
        return spelling.encode().replace(b"\n", end) + end

    if not samples.has_line_per_value:
        _check_only_records(samples, picks)
        yield from map(spelled, _values_at(samples, places))
        return
    places, again = tee(places)
    closings = b"}" + end, b"]" + end
    for place, line in zip(again, _copying.lines_at(source, reading, places), strict=True):
        if line[0] in b"{[" and line.endswith(closings) and place not in cutter.chosen:
            yield line
        else:
            text = line.decode()
            value, stop = _decoded(text, start := _after_gap(text, 0), place)
            yield spelled(_Value(place, value, (text, start, stop)))


def _values_at(samples: _JsonFile, places: Iterable[int]) -> Iterator[_Value]:
    by_place = groupby(samples, lambda value: value.place)
    for place in places:
        found = next((list(values) for at, values in by_place if at == place), None)
        if found is None:
            raise Changed
        if found[1:]:
            raise InputError(f"line {place} holds several samples. Put each on its own line.")
        yield found[0]


def _check_only_records(samples: _JsonFile, picks: Picks) -> None:
    if samples.table is None:
        return
    if beside := samples.table.beside():
        raise InputError(
            f"its rows would be written as a list of records, without {listing(beside)}. "
            "Select from this file alone, under a name that ends in .json."
        )
    picks.notes.append("the rows of the JSON objects are written as a list of records")


def _cutter(picks: Picks, source: Source, reading: Reading) -> Cutter:
    return picks.cutter(reading, lambda: (value[:2] for value in _JsonFile(source, reading)))


def _is_biom(source: Source, _: Options) -> bool:
    start = source.text.sniffed(source.head).lstrip()
    return start.startswith("{") and (source.suffix == ".biom" or bool(_BIOM_SIGN.search(start)))


def _biom_table(source: Source) -> tuple[dict[str, Any], list[str], list[str], Any]:
    """The document, the names of its samples and taxa, and the matrix of samples by taxa."""
    import scipy.sparse

    text = _whole_text(source)
    try:
        document = json.loads(text)
        samples, taxa = ([str(x["id"]) for x in document[axis]] for axis in ("columns", "rows"))
        values = np.array(document["data"], dtype=float)
        if document["matrix_type"] == "sparse":
            rows, columns, counts = values.reshape(len(values), 3).T
            values = counts, (rows.astype(int), columns.astype(int))  # type: ignore[assignment]
        matrix = scipy.sparse.coo_array(values, shape=(len(taxa), len(samples))).tocsc()
    except (ValueError, LookupError, TypeError, OverflowError):
        raise EOFError from None
    return document, samples, taxa, matrix.T


def _read_biom(source: Source, reading: Reading) -> Arrays:
    _, samples, taxa, matrix = _biom_table(source)
    reading.unit = "sample {} (counting from 0)"
    names = np.array(samples, str)
    return {
        "": StoredArray(matrix.shape, matrix.dtype, lambda _: iter([matrix]), taxa),
        "sample": StoredArray(names.shape, names.dtype, lambda _: iter([names])),
    }


def _write_biom(picks: Picks, file: IO[bytes]) -> None:
    if len(picks.readings) > 1:
        raise InputError("BIOM tables cannot share a file. Merge them, or select from each alone.")
    ((document, _, taxa, matrix),) = picks.parts(lambda source, *_: _biom_table(source))
    places = [place for _, place in picks.rows]
    cut = matrix[places].T.tocoo()
    counts = cut.data.astype(int) if document.get("matrix_element_type") == "int" else cut.data
    document["data"] = list(zip(cut.row.tolist(), cut.col.tolist(), counts.tolist(), strict=True))
    document["columns"] = [document["columns"][place] for place in places]
    document |= {"matrix_type": "sparse", "shape": [len(taxa), len(places)]}
    file.write(json.dumps(document).encode())


FORMATS = (
    Format("a BIOM table", (".biom", ".json"), _is_biom, _read_biom, _write_biom),
    Format(
        "JSON Lines",
        _LINES_SUFFIXES,
        lambda source, options: source.suffix != ".json" and _is_json_lines(source, options),
        _read,
        _write_lines,
    ),
    # JSON Lines often goes by the name of JSON.
    Format("JSON Lines", (*_LINES_SUFFIXES, ".json"), _is_json_lines, _read, _write_lines),
    Format("JSON", (".json",), _is_json, _read, _write_document),
)
