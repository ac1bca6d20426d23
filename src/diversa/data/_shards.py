"""The rows of numbers in a dataset's files, as batches with the same columns."""

import math
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diversa._core import _memory, _progress
from diversa._core._arrays import Array, concatenated, densify, first_true, is_sparse
from diversa._core._errors import InputError, RowError
from diversa.data._files import Files
from diversa.data._reading import Chunk, NoRows, Options, Reading, name_of, naming
from diversa.data.meaning._numbers import chunks_of, plain_columns
from diversa.kinds._numbers import NUMBERS


class Batch(NamedTuple):
    values: Array
    weights: Array
    labels: list[str] | None
    first_row: int


class Columns(NamedTuple):
    """The columns of the first rows, which all later rows must have too."""

    reading: Reading
    shape: tuple[int, ...]


class Shards:
    """A pass over files of numbers. With ``columns``, they are a part, and may have no rows."""

    def __init__(self, files: Files, options: Options, columns: Columns | None = None) -> None:
        files.check_unchanged()
        self._files, self._is_part, self.columns = files, columns is not None, columns
        self._weights: Array = None
        if options.weights and os.path.isfile(options.weights):
            self._weights = _read_weights(options.weights)
            options = replace(options, weights=None)
        self._options = replace(options, kind=NUMBERS)
        self.readings: list[Reading] = []
        self._spans: list[tuple[int, Reading, Sequence[int]]] = []

    def batches(self, *, whole: bool = False) -> Iterator[Batch]:
        """All rows from the start, flattened. ``whole`` says that they will be held together."""
        self.readings, self._spans = [], []
        count, paths = 0, self._files.paths
        for shard in range(len(paths)):
            for chunk in self._chunks(shard, whole):
                reading, size = self.readings[-1], len(chunk.places)
                with naming(reading.name):
                    values = self._aligned(chunk.values, reading)
                self._spans.append((count, reading, chunk.places))
                weights = chunk.weights
                if self._weights is not None:
                    weights = self._weights[count : count + size]
                if weights is None or len(weights) == size:
                    yield Batch(values, self._checked(weights, count), chunk.labels, count)
                count += size
                _progress.report("Reading", shard + reading.done, len(paths))
        if not count and not self._is_part:
            raise InputError(f"{self.readings[0].name}: {NoRows()}")
        if self._weights is not None and len(self._weights) != count:
            raise InputError(
                f"there are {len(self._weights):,} weights for {count:,} rows. Give one a row."
            )

    def column_names(self) -> list[str]:
        """The plain columns of the first shard that has rows, from a look at its first ones."""
        for shard in range(len(self._files.paths)):
            reading = Reading(name_of(self._files.paths[shard]), shard=shard, options=self._options)
            with naming(reading.name), suppress(NoRows):
                return plain_columns(self._files.source(shard, self._options.encoding), reading)
        return []

    def table(self, *, may_be_sparse: bool = False) -> tuple[Array, list[str] | None]:
        """All values of a small dataset, and the rows' names if every row has one."""
        batches = list(self.batches())
        parts = [batch.values for batch in batches]
        if not (may_be_sparse and all(map(is_sparse, parts))):
            size = 16 * sum(math.prod(part.shape) for part in parts)
            _memory.require(size, f"{self.readings[0].name} as a full table", "Pass a smaller one.")
            parts = list(map(densify, parts))
        values = concatenated(parts)
        labels = [label for batch in batches for label in batch.labels or ()]
        return values, labels if len(labels) == values.shape[0] else None

    def place(self, row: int) -> tuple[Reading, int]:
        """The file and line of a row that has been read."""
        start, reading, places = self._spans[bisect_right(self._spans, row, key=lambda s: s[0]) - 1]
        return reading, int(places[row - start])

    def where(self, row: int) -> str:
        reading, place = self.place(row)
        return reading.where(place)

    def _chunks(self, shard: int, whole: bool) -> Iterator[Chunk]:
        reading = Reading(name_of(self._files.paths[shard]), shard=shard, options=self._options)
        self.readings.append(reading)
        with naming(reading.name):
            try:
                source = self._files.source(shard, self._options.encoding)
                yield from chunks_of(source, reading, whole=whole)
            except NoRows:
                reading.notes.append("passed over, since it has no rows")

    def _aligned(self, values: Array, reading: Reading) -> Array:
        """The values with the first shard's columns, in its order."""
        if values.ndim > 2:
            values = values.reshape(len(values), -1)
        self.columns = self.columns or Columns(reading, values.shape[1:])
        first, width = self.columns.reading, self.columns.shape
        if reading.named and first.named and reading.used != first.used:
            values = values[:, first.positions_in(reading)]
        if values.shape[1:] != width:
            raise InputError(
                f"its rows have {values[:1].size if values.ndim < 2 else values.shape[1]:,} "
                f"numbers, but earlier rows have {(*width, 1)[0]:,}. Give all the same features."
            )
        return values

    def _checked(self, weights: Array, first_row: int) -> Array:
        if weights is None:
            return None
        weights = np.asarray(weights, dtype=np.float64)
        is_sound = (weights >= 0) & (weights < np.inf)
        if not is_sound.all():
            row = first_true(~is_sound)
            raise InputError(
                f"{self.where(first_row + row)} has the weight {weights[row]:g}. "
                "Weights must be finite, and not negative."
            )
        return weights


@contextmanager
def locating(where: Callable[[int], str]) -> Iterator[None]:
    """Restate a RowError by the row's place in the input."""
    try:
        yield
    except RowError as error:
        raise InputError(f"{where(error.row)} " + error.problem) from None


def _read_weights(path: str) -> Array:
    values, _ = Shards(Files([path]), Options()).table()
    if values.size != max(values.shape):
        raise InputError(f"{path}: it has shape {values.shape}. Give one column of weights.")
    return values.ravel()
