"""From the rows of a table to numbers."""

from collections.abc import Iterator

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, RowError, message
from diversa.data import _cells, _reading
from diversa.data._reading import Chunk, Reading
from diversa.data.formats._content import Block, Row, Wanted
from diversa.data.meaning._features import choose
from diversa.data.tables._columns import Column, shown_name
from diversa.data.tables._table import Table, check_width


class Converter:
    """Holds every row to what the sample showed, and names the cell that does not fit."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self._table, self._reading = table, reading
        plan = self._plan = choose(table, reading)
        self._weights = [plan.weights] if plan.weights else []
        plain = self._weights if plan.is_vector else plan.used + self._weights
        self._plain = [column.position for column in plain]
        cells = (cell for column in plain for cell in column.cells)
        decimal = reading.options.decimal or _cells.decimal_mark(cells, reading.anatomy.separator)
        self._decimal = reading.anatomy.decimal = decimal
        if self._decimal == ",":
            reading.note("numbers are read with a decimal comma")
        #: The length of the vectors, once one is seen.
        self._length: int | None = None
        self._needed = max(set(range(len(table.names))) - {c.position for c in plan.watched}) + 1

    def chunks(self) -> Iterator[Chunk]:
        plan, anatomy = self._plan, self._reading.anatomy
        numbers = [column.position for column in plan.used + self._weights]
        empty = {column.position for column in plan.watched}
        wanted = None if plan.label else Wanted(self._table.names, numbers, empty, anatomy.decimal)
        rows: list[tuple[int, Array, float | None, str]] = []
        for piece in self._table.pieces(wanted):
            if isinstance(piece, Row):
                rows.append((piece.place, *self._convert(piece)))
                if len(rows) * (rows[0][1].nbytes + 300) <= _reading.CHUNK_BYTES // 2:
                    continue
            if rows:
                yield self._stacked(rows)
                rows = []
            if isinstance(piece, Block):
                yield self._joined(piece)
        if rows:
            yield self._stacked(rows)

    def _joined(self, block: Block) -> Chunk:
        weights = block.columns[-1] if self._weights else None
        if not self._plan.is_vector:
            return Chunk(np.asarray(block.columns[: len(self._plan.used)]).T, block.places, weights)
        values = block.columns[0].reshape(len(block.places), -1)
        self._check_length(values.shape[1], block.places[0])
        return Chunk(values, block.places, weights)

    def _stacked(self, rows: list[tuple[int, Array, float | None, str]]) -> Chunk:
        places, vectors, weights, labels = zip(*rows, strict=True)
        values = np.stack(vectors)
        # A total with no name cannot be told from data for sure, so it stays, with a note.
        for end in (0, -1) if min(values.shape[0] - 2, values.shape[1]) >= 2 else ():
            if values[end].all() and np.allclose(2 * values[end], values.sum(axis=0), 1e-4, 0):
                self._reading.note(
                    f"{self._reading.place(places[end])} is used as data, though it is the sum of "
                    "the other rows. If it is a total, remove it"
                )
        run = range(places[0], places[0] + len(places))
        return Chunk(
            values,
            run if places == tuple(run) else places,
            np.array(weights) if self._weights else None,
            list(labels) if self._plan.label else None,
        )

    def _convert(self, row: Row) -> tuple[Array, float | None, str]:
        """A row's values, weight and label."""
        plan, cells = self._plan, row.cells
        check_width(row, self._needed, len(self._table.names), self._reading)
        for column in [column for column in plan.watched if column.position < len(cells)]:
            self._check_empty(row, column)
        numbers = self._numbers(row, self._plain)
        values = self._vector(row) if plan.is_vector else numbers[: len(plan.used)]
        label = str(cells[plan.label.position]).strip() if plan.label else ""
        return values, numbers[-1] if self._weights else None, label

    def _numbers(self, row: Row, positions: list[int], *, is_vector: bool = False) -> Array:
        cells = list(map(row.cells.__getitem__, positions))
        try:
            return _cells.numbers(cells, self._decimal, is_vector=is_vector)
        except RowError as error:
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
            self._reading.left_out[column.shown] = "text"
        elif kind != "missing" and not self._plan.is_vector:
            raise InputError(
                self._where(row, column.position)
                + "has a value, though the first rows have none there. "
                + message("Fill the column in, or leave it out with {--exclude}.")
            )

    def _where(self, row: Row, position: int) -> str:
        name = shown_name(self._table.names[position], position)
        return f"{self._reading.place(row.place)}, column {name!r}, "
