"""The table that a source opens into. Its rows are fixed when it is opened, and they stream."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from diversa._core import _memory, _progress
from diversa._core._errors import InputError, message
from diversa.data._files import Files
from diversa.data._reading import NoRows, Options, Reading, name_of, naming
from diversa.data.formats._content import Block, Content, Entries, Records, Row, Wanted, whole_array
from diversa.data.formats._picks import Element
from diversa.data.formats._registry import format_of
from diversa.data.tables import _conversations
from diversa.data.tables._layout import shard_of_numbers, shard_of_words
from diversa.data.tables._records import shard_of_records
from diversa.data.tables._shard import Shard, check_width
from diversa.kinds._numbers import NUMBERS
from diversa.kinds._registry import TEXTS_LOOKED_AT
from diversa.kinds.text._kind import TEXT

Result = TypeVar("Result")


class Table:
    """The rows of one or more files. ``options.kind`` says which rules find them in a file.

    Nothing changes what it holds. It only remembers what a pass has parsed, so as to parse it once.
    """

    def __init__(self, files: Files, options: Options, first: Shard | None = None) -> None:
        self.files, self.options, self._first = files, options, first
        #: Samples that were made of its columns, by their kind and those columns.
        self.parsed: dict[Hashable, Any] = {}
        self._cells: dict[str, Sequence[Any]] = {}
        self._readings: dict[int, Reading] = {}
        #: Runs of rows with places that count up: each one's first row, shard and first place.
        self._runs: list[tuple[int, int, Any]] = []
        self._placed = 0
        #: The number of rows, once a pass has reached the end.
        self.known_size: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_first": None}  # an open file stays in its process

    @property
    def first(self) -> Shard:
        """The first shard that has rows. The columns are judged on its first ones."""
        if self._first is None:
            self.files.check_unchanged()
            for number, name in enumerate(map(name_of, self.files.paths)):
                with naming(name), suppress(NoRows):
                    self._first = self._open(number)
                    return self._first
            raise InputError(f"{name_of(self.files.paths[0])}: {NoRows()}")
        return self._first

    @property
    def readings(self) -> list[Reading]:
        """How each file was read, as far as a pass has come."""
        return [self._readings[number] for number in sorted(self._readings)]

    def place(self, row: int) -> tuple[Reading, Any]:
        """The file of a row that has been read, and its place there."""
        start, shard, place = self._runs[bisect_right(self._runs, row, key=lambda r: r[0]) - 1]
        return self._readings[shard], place if row == start else place + int(row) - start

    def where(self, row: int) -> str:
        reading, place = self.place(row)
        return reading.where(place)

    def cells(self, name: str) -> Sequence[Any]:
        """A column, with a cell for each row. Raises KeyError if there is none of that name."""
        self.load([name])
        return self._cells[name]

    def load(self, names: Collection[str]) -> None:
        """Read those of these columns that no pass has kept, all in one pass."""
        lacking = [name for name in names if name in self.first.shown and name not in self._cells]
        if lacking and self.first.arrays is None:
            for _ in self.scan(lambda shard: shard.pieces(shard.proof_of_rows()), lacking):
                pass
        elif lacking:
            for name in lacking:
                self._cells[name] = _joined(list(self.scan(partial(_array, name))))

    def scan(
        self, convert: Callable[[Shard], Iterator[Result]], keep: Collection[str] = ()
    ) -> Iterator[Result]:
        """One pass: what ``convert`` makes of each shard. The columns in ``keep`` are held."""
        self.files.check_unchanged()
        job, paths = "Reading", self.files.paths
        if self.options.kind and self.options.kind.has_items:
            job += f" {self.options.kind}"
        kept: dict[str, list[Any]] = {name: [] for name in keep if name not in self._cells}
        size = 0

        def pieces(shard: Shard, wanted: Wanted | None) -> Iterator[Row | Block]:
            nonlocal size
            keeper = _Keeper(shard, kept)
            for piece in shard.pieces(wanted and wanted._replace(cells=keeper.positions)):
                places = piece.places if isinstance(piece, Block) else (piece.place,)
                self._note_places(size, shard.reading.shard, places)
                keeper.add(piece)
                if size % 16 == 0 or isinstance(piece, Block):
                    _progress.report(job, shard.reading.shard + shard.reading.done, len(paths))
                size += len(places)
                yield piece

        for number, name in enumerate(map(name_of, paths)):
            with naming(name):
                try:
                    shard = self._open(number)
                except NoRows:
                    empty = Reading(name, shard=number, options=self.options)
                    empty.note("passed over, since it has no rows")
                    self._readings[number] = empty
                    continue
                self._readings.setdefault(number, shard.reading)
                yield from convert(shard.with_pieces(partial(pieces, shard)))
                self._readings[number] = shard.reading
        if size:
            self.known_size = size
            self._cells |= {name: _joined(parts) for name, parts in kept.items()}

    def _note_places(self, row: int, shard: int, places: Sequence[Any]) -> None:
        """Every pass finds the same places, so only those that are new are noted."""
        if row + len(places) <= self._placed:
            return
        start, last_shard, place = self._runs[-1] if self._runs else (0, -1, 0)
        stands_alone = isinstance(place, str | Element) or isinstance(places[0], Element)
        if shard != last_shard or stands_alone or places[0] != place + row - start:
            self._runs.append((row, shard, places[0]))
        self._placed = row + len(places)

    def _open(self, number: int) -> Shard:
        if self._first and self._first.reading.shard == number:
            return self._first
        options, kind = self.options, self.options.kind
        source = self.files.source(number, options.encoding)
        may_be_text = options.wants_items and not (kind and kind.suffixes)
        if source.is_empty and may_be_text and len(self.files.paths) > 1:
            raise NoRows
        reading = Reading(name_of(self.files.paths[number]), shard=number, options=options)
        shard = _laid_out(format_of(source, options).read(source, reading), reading)
        if not shard.sample and shard.kind != NUMBERS:
            raise NoRows
        if kind == TEXT and self._first and shard.are_files != self._first.are_files:
            raise InputError(
                "some of the inputs are one text each, and others hold a text per row. "
                "Pass their folder, or only the files of one sort."
            )

        def pieces(wanted: Wanted | None) -> Iterator[Row | Block]:
            yield from shard.pieces(wanted)
            if source.text.is_guessed:
                guess = "read as {name} text. If it is not, name its {--encoding}"
                reading.note(message(guess, name=source.text.encoding))

        return shard.with_pieces(pieces)


class _Keeper:
    """Adds the cells of a shard's rows to the columns that a pass keeps."""

    def __init__(self, shard: Shard, kept: dict[str, list[Any]]) -> None:
        self._shard = shard
        names = [name for name in kept if name in shard.shown and shard.arrays is None]
        self.positions = tuple(map(shard.shown.index, names))
        self._parts = [kept[name] for name in names]
        self._lacking = [parts for name, parts in kept.items() if name not in names]
        #: The cells of the rows since the last block.
        self._run: list[Any] = []
        self._rows = 0

    def add(self, piece: Row | Block) -> None:
        size = len(piece.places) if isinstance(piece, Block) else 1
        for parts in self._lacking:
            parts.append([None] * size)
        if not self._parts:
            return
        self._rows += 1
        if isinstance(piece, Block) or not self._run:
            new = piece.cells if isinstance(piece, Block) else [[] for _ in self._parts]
            for parts, cells in zip(self._parts, new, strict=True):
                parts.append(cells)
            self._run = [] if isinstance(piece, Block) else list(new)
        if isinstance(piece, Row):
            self._add_row(piece)

    def _add_row(self, row: Row) -> None:
        shard, cells = self._shard, row.cells
        if len(cells) != len(shard.names) and not shard.reading.options.wants_items:
            check_width(row, shard.needed, len(shard.names), shard.reading)
        for run, position in zip(self._run, self.positions, strict=True):
            run.append(cells[position] if position < len(cells) else None)
        if self._rows % max(2**20 // len(self._parts), 1) == 0:
            size = 24 * self._rows * len(self._parts)
            _memory.require(size, "holding its rows", "Save it as Parquet or npy.")


def _array(name: str, shard: Shard) -> Iterator[Any]:
    if (array := (shard.arrays or {}).get(name)) is None:
        raise InputError(f"it has no array {name!r}, unlike the first input. Save them alike.")
    if array.dtype.kind == "S":
        yield np.strings.decode(np.concatenate(list(array.blocks(True))), errors="backslashreplace")
    else:
        yield whole_array(array)


def _joined(parts: list[Any]) -> Any:
    """An array if all the parts are, and else a list."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    lists = (part.tolist() if isinstance(part, np.ndarray) else part for part in parts)
    return list(chain.from_iterable(lists))


def _laid_out(content: Content, reading: Reading) -> Shard:
    """From what a format holds to named columns, and rows with nothing else among them."""
    options = reading.options
    if isinstance(content, dict):
        return _shard_of_arrays(content, reading)
    if isinstance(content, Entries):
        return _shard_of_entries(content, reading)
    if isinstance(content, Records):
        if not options.wants_items:
            return shard_of_records(content, reading, lambda *_: False)
        if not options.columns and options.kind in (None, TEXT):
            reply = _conversations.reply_path(row.cells for row in islice(content.rows(), 200))
            if reply:
                reading.options = replace(options, columns=(reply,), kind=TEXT)
        return shard_of_records(content, reading, _conversations.is_whole)
    if content.is_numeric:
        return Shard(reading, [], False, [], lambda _: iter(()), kind=NUMBERS)
    return (shard_of_words if options.wants_items else shard_of_numbers)(content, reading)


def _shard_of_arrays(arrays: Any, reading: Reading) -> Shard:
    def pieces(wanted: Wanted | None) -> Iterator[Block]:
        assert wanted is not None
        array, start = arrays[wanted.names[wanted.numbers[0]]], 0
        for block in array.numbers(wanted.whole):
            end = start + block.shape[0]
            reading.done = min(end / max(array.shape[0], 1), 1)
            yield Block(range(start, end), [block])
            start = end

    return Shard(reading, list(arrays), "" not in arrays, [], pieces, kind=NUMBERS, arrays=arrays)


def _shard_of_entries(entries: Entries, reading: Reading) -> Shard:
    """The first column holds the items. Files and genomes are large, so one of those is enough."""
    is_small = entries.kind == TEXT or entries.kind.is_word
    first = list(islice(entries.items(), TEXTS_LOOKED_AT if is_small else 1))
    names = list(dict.fromkeys(name for _, _, fields in first for name in fields))

    def row(place: Any, value: Any, fields: Any) -> Row:
        return Row(place, [value, *map(fields.get, names)])

    def pieces(_: Wanted | None) -> Iterator[Row]:
        return (row(*entry) for entry in entries.items())

    columns, sample = [f"({entries.kind})", *names], [row(*entry) for entry in first]
    return Shard(
        reading, columns, True, sample, pieces, kind=entries.kind, are_files=entries.are_files
    )
