"""From the rows of a table to batches of numbers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array, first_true
from diversa._core._errors import InputError, RowError, message
from diversa.data import _cells, _reading
from diversa.data._reading import NoRows, Options, Reading, Use, naming
from diversa.data.formats._content import Block, Row, Wanted, whole_array
from diversa.data.meaning._number_columns import Plan, array_of, plan_of
from diversa.data.tables._shard import Column, Shard, check_width, is_empty, shown_name
from diversa.data.tables._table import Table
from diversa.kinds._numbers import NUMBERS


class Batch(NamedTuple):
    values: Array
    weights: Array
    #: The number of its first sample.
    first_row: int


class FirstColumns(NamedTuple):
    """The columns of the first rows, which all later rows must have too."""

    name: str
    use: Use
    #: The shape of one row.
    shape: tuple[int, ...]


def use_of(shard: Shard, options: Options) -> Use:
    if shard.kind not in (None, NUMBERS):
        raise InputError(f"it holds {shard.kind}, not numbers. Score it alone, or embed it.")
    return plan_of(shard, options).use if shard.arrays is None else array_of(shard.arrays, options)


class NumberPass:
    """One pass over a table's numbers, flattened. ``like`` has the columns of other shards.

    One that ``keeps_gaps`` gives NaN for a cell without its number, and any other refuses it.
    """

    def __init__(
        self,
        table: Table,
        options: Options,
        like: FirstColumns | None = None,
        *,
        keeps_gaps: bool = False,
    ) -> None:
        self._table, self._options, self.first_columns = table, options, like
        self._keeps_gaps = keeps_gaps
        #: By shard, the columns that were used.
        self.uses: dict[int, Use] = {}
        #: The table's rows that are empty. Only a table of words has any.
        self.skipped: list[int] = []
        self.size = 0

    def batches(self, *, whole: bool = False, keep: Collection[str] = ()) -> Iterator[Batch]:
        """``whole`` says that they will be held together, and the table holds ``keep``."""
        is_part = self.first_columns is not None
        for values, weights in self._table.scan(lambda shard: self._chunks(shard, whole), keep):
            yield Batch(values, self._checked(weights), self.size)
            self.size += values.shape[0]
        if not self.size and not is_part:
            with naming(self._table.readings[0].name):
                raise NoRows

    @property
    def readings(self) -> list[Reading]:
        return [replace(r, use=self.uses.get(r.shard, r.use)) for r in self._table.readings]

    def where(self, sample: int) -> str:
        """The place of a sample that has been read."""
        for row in self.skipped:
            sample += row <= sample
        return self._table.where(sample)

    def _chunks(self, shard: Shard, whole: bool) -> Iterator[tuple[Array, Array]]:
        if shard.kind is None:
            plan = plan_of(shard, self._options)
            converter = _Converter(shard, self._options, plan, keeps_gaps=self._keeps_gaps)
            use, chunks = plan.use, converter.chunks(self._skip)
        else:
            use = use_of(shard, self._options)
            chunks = _of_arrays(shard, self._options, use, whole)
        self.uses[shard.reading.shard] = use
        for values, weights in chunks:
            if use.named:
                shard.check_late_numbers()
            yield self._aligned(values, shard.reading.name, use), weights

    def _skip(self) -> None:
        self.skipped.append(self.size + len(self.skipped))

    def _aligned(self, values: Array, name: str, use: Use) -> Array:
        """The values with the first shard's columns, in its order."""
        if values.ndim > 2:
            values = values.reshape(len(values), -1)
        first = self.first_columns = self.first_columns or FirstColumns(name, use, values.shape[1:])
        if use.named and first.use.named and use.used != first.use.used:
            values = values[:, first.use.positions_in(use, first.name)]
        if values.shape[1:] != first.shape:
            raise InputError(
                f"its rows have {values[:1].size if values.ndim < 2 else values.shape[1]:,} "
                f"numbers, but earlier rows have {(*first.shape, 1)[0]:,}. "
                "Give all the same features."
            )
        return values

    def _checked(self, weights: Array) -> Array:
        if weights is None:
            return None
        weights = np.asarray(weights, dtype=np.float64)
        is_sound = (weights >= 0) & (weights < np.inf)
        if not is_sound.all():
            at = first_true(~is_sound)
            raise InputError(
                f"{self.where(self.size + at)} has the weight "
                f"{weights[at]:g}. Weights must be finite, and not negative."
            )
        return weights


def _of_arrays(
    shard: Shard, options: Options, use: Use, whole: bool
) -> Iterator[tuple[Array, Array]]:
    assert shard.arrays is not None
    name, weights = use.used[0] if shard.named else "", None
    if options.weights:
        weights, shape = (
            whole_array(shard.arrays[options.weights]).ravel(),
            shard.arrays[name].shape,
        )
        if weights.shape != shape[:1] or weights.dtype.kind == "U":
            raise InputError(f"it has {len(weights):,} weights for shape {shape}. Give one a row.")
    for block in shard.pieces(Wanted([name], [0], set(), ".", whole=whole)):
        assert isinstance(block, Block)
        places = block.places
        yield block.columns[0], None if weights is None else weights[places.start : places.stop]


class _Converter:
    """Holds every row to what the first ones showed, and names the cell that does not fit."""

    def __init__(self, shard: Shard, options: Options, plan: Plan, *, keeps_gaps: bool) -> None:
        self._shard, self._reading, self._plan = shard, shard.reading, plan
        #: The positions of the columns that may have gaps.
        self._optional = {c.position for c in plan.used if keeps_gaps and not plan.is_vector}
        self._weights = [plan.weights] if plan.weights else []
        plain = self._weights if plan.is_vector else plan.used + self._weights
        self._plain = [column.position for column in plain]
        cells, anatomy = (cell for column in plain for cell in column.cells), shard.reading.anatomy
        self._decimal = options.decimal or _cells.decimal_mark(cells, anatomy.separator)
        if self._decimal == ",":
            anatomy.decimal = ","
            self._reading.note("numbers are read with a decimal comma")
        #: The length of the vectors, once one is seen.
        self._length: int | None = None
        self._needed = max(set(range(len(shard.names))) - {c.position for c in plan.watched}) + 1

    def chunks(self, skip: Callable[[], None]) -> Iterator[tuple[Array, Array]]:
        """Values and weights. ``skip`` is called for each empty row, after those above it."""
        plan, has_empty_rows = self._plan, self._reading.anatomy.keeps_empty_rows
        numbers = [column.position for column in plan.used + self._weights]
        empty = {column.position for column in plan.watched}
        rows: list[tuple[int, Array, float | None]] = []
        for piece in self._shard.pieces(Wanted(self._shard.names, numbers, empty, self._decimal)):
            is_skipped = has_empty_rows and isinstance(piece, Row) and is_empty(piece)
            if isinstance(piece, Row) and not is_skipped:
                rows.append((piece.place, *self._convert(piece)))
                if len(rows) * (rows[0][1].nbytes + 300) <= _reading.CHUNK_BYTES // 2:
                    continue
            if rows:
                yield self._stacked(rows)
                rows = []
            if isinstance(piece, Block):
                yield self._joined(piece)
            elif is_skipped:
                skip()
        if rows:
            yield self._stacked(rows)

    def _joined(self, block: Block) -> tuple[Array, Array]:
        weights = block.columns[-1] if self._weights else None
        if not self._plan.is_vector:
            return np.asarray(block.columns[: len(self._plan.used)]).T, weights
        values = block.columns[0].reshape(len(block.places), -1)
        self._check_length(values.shape[1], block.places[0])
        return values, weights

    def _stacked(self, rows: Sequence[tuple[int, Array, float | None]]) -> tuple[Array, Array]:
        places, vectors, weights = zip(*rows, strict=True)
        values = np.stack(vectors)
        # A total with no name cannot be told from data for sure, so it stays, with a note.
        for end in (0, -1) if min(values.shape[0] - 2, values.shape[1]) >= 2 else ():
            if values[end].all() and np.allclose(2 * values[end], values.sum(axis=0), 1e-4, 0):
                self._reading.note(
                    f"{self._reading.place(places[end])} is used as data, though it is the sum of "
                    "the other rows. If it is a total, remove it"
                )
        return values, np.array(weights) if self._weights else None

    def _convert(self, row: Row) -> tuple[Array, float | None]:
        """A row's values and weight."""
        plan = self._plan
        check_width(row, self._needed, len(self._shard.names), self._reading)
        for column in [column for column in plan.watched if column.position < len(row.cells)]:
            self._check_empty(row, column)
        numbers = self._numbers(row, self._plain)
        values = self._vector(row) if plan.is_vector else numbers[: len(plan.used)]
        return values, numbers[-1] if self._weights else None

    def _numbers(self, row: Row, positions: list[int], *, is_vector: bool = False) -> Array:
        cells = list(map(row.cells.__getitem__, positions))
        try:
            return _cells.numbers(cells, self._decimal, is_vector=is_vector)
        except RowError as error:
            is_gap = [at in self._optional and _cells.is_gap(row.cells[at]) for at in positions]
            if any(is_gap):
                values, is_filled = np.full(len(positions), np.nan), ~np.array(is_gap)
                values[is_filled] = self._numbers(row, list(compress(positions, is_filled)))
                return values
            end = "." if self._plan.is_vector else ", or leave the column out with {--exclude}."
            where = self._where(row, positions[error.row])
            raise InputError(where + error.problem + message(end)) from None

    def _vector(self, row: Row) -> Array:
        position = self._plan.used[0].position
        values = self._numbers(row, [position], is_vector=True).ravel()
        if self._length is None and np.ndim(row.cells[position]) > 1:
            self._reading.note(f"each nested list is one sample of {len(values):,} numbers")
        self._check_length(len(values), row.place)
        return values

    def _check_length(self, length: int, place: int) -> None:
        self._length = self._length or length
        if not length or length != self._length:
            raise InputError(
                f"the rows are ragged: {self._reading.place(place)} has {length:,} numbers, and "
                f"earlier rows have {self._length:,}. Give every row the same length."
            )

    def _check_empty(self, row: Row, column: Column) -> None:
        kind = _cells.kind(row.cells[column.position])
        if kind == "text":
            self._plan.watched.remove(column)
            self._plan.use.left_out[column.shown] = "text"
        elif kind != "missing" and not self._plan.is_vector:
            raise InputError(
                self._where(row, column.position)
                + "has a value, though the first rows have none there. "
                + message("Fill the column in, or leave it out with {--exclude}.")
            )

    def _where(self, row: Row, position: int) -> str:
        name = shown_name(self._shard.names[position], position)
        return f"{self._reading.place(row.place)}, column {name!r}, "
