"""The samples that some columns of a table make."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array, concatenated, densify, is_sparse, picked
from diversa._core._errors import InputError, message
from diversa._core._spool import Picked
from diversa.data._reading import Options, Reading, Use, listing, naming, reading_notes
from diversa.data.meaning._numbers import Batch, NumberPass, use_of
from diversa.data.tables._table import Table
from diversa.embed._encoder import Provenance, are_pixels, check_one_model, preprocessing_notes
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS, kind_of_columns
from diversa.storage import _embeddings


class Samples(ABC):
    """``use`` says which columns of the first shard they are."""

    def __init__(self, table: Table, options: Options, use: Use) -> None:
        self.table, self.options, self.use = table, options, use
        self.name = table.files.name

    @property
    @abstractmethod
    def kind(self) -> Kind:
        """Embedding does not change it."""

    @property
    @abstractmethod
    def values(self) -> Any:
        """A list of strings, or an array with a row for each sample."""

    @property
    def values_with_gaps(self) -> Any:
        """As ``values``, but a cell without its number is NaN, and no error."""
        return self.values

    @property
    @abstractmethod
    def rows(self) -> Sequence[int]:
        """Where the samples stand among the table's rows, some of which may be empty or bad."""

    @property
    def strings(self) -> Sequence[str] | None:
        """The items, if they are strings, without bringing all of them into memory."""
        return None

    @property
    def embedding(self) -> Provenance | None:
        """What made the rows of numbers, where that is known."""
        return None

    @property
    def compared_as(self) -> Kind:
        """The kind that a kernel sees. Embedded texts are numbers, for example."""
        return self.kind

    @property
    def are_strings(self) -> bool:
        """Whether the values are the ``strings``."""
        return self.compared_as.is_string and self.embedding is None

    @property
    def default_kernel(self) -> str:
        return self.compared_as.kernel_for(len(self.use.columns))

    @property
    def are_pixels(self) -> bool:
        return are_pixels(self.embedding)

    @property
    def is_in_folder(self) -> bool:
        """Whether each sample is a file of its own, and not a row of a table."""
        return self.table.first.are_files

    @property
    def whole(self) -> "Samples":
        """What these samples were taken from, or else they themselves."""
        return self

    @property
    def total(self) -> int:
        """The number of the table's rows."""
        return max(len(self.rows), self.table.known_size or 0)

    @property
    def readings(self) -> list[Reading]:
        return [replace(reading, use=self.use) for reading in self.table.readings]

    def cells(self, column: str) -> Sequence[Any]:
        """A column's value for each sample. Raises KeyError if there is no such column."""
        rows, cells = self.rows, self.table.cells(column)
        if len(cells) != self.total:  # an archive's arrays may have any length
            raise InputError(
                f"the column {column} has {len(cells):,} rows, and the input has "
                f"{self.total:,}. Give one a row."
            )
        chosen: Sequence[Any] = cells if len(rows) == len(cells) else picked(cells, rows)
        return chosen

    def place(self, sample: int) -> tuple[Reading, Any]:
        """A sample's file, and its place there."""
        return self.table.place(self.rows[sample])

    def where(self, sample: int) -> str:
        reading, place = self.place(sample)
        return reading.where(place)

    def name_of(self, sample: int) -> str:
        """Like ``where``, but as short as the dataset allows."""
        reading, place = self.place(sample)
        name = reading.place(place).removesuffix(" (counting from 0)")
        if name == "it":
            return reading.name
        return f"{reading.name}: {name}" if len(self.table.files.paths) > 1 else name

    def column_names(self) -> str:
        """The first file's columns, for a message."""
        shard = self.table.first
        return listing([name for name in shard.shown[shard.has_items :] if name], 16) or "none"

    def notes(self) -> list[str]:
        return reading_notes(self.readings)

    def facts(self) -> dict[str, Any]:
        """What the notes say, ready for strict JSON."""
        return facts_of(self.readings, self.kind)


class Taken(Samples):
    """Some of other samples, in any order."""

    def __init__(self, whole: Samples, indices: Array, *, is_noted: bool = True) -> None:
        super().__init__(whole.table, whole.options, whole.use)
        self._from, self._indices, self._is_noted = whole, indices, is_noted

    @property
    def whole(self) -> Samples:
        return self._from.whole

    @property
    def kind(self) -> Kind:
        return self._from.kind

    @cached_property
    def values(self) -> Any:
        if self.options.labeled and self.kind == NUMBERS:  # a matrix of similarities
            return self._from.values[np.ix_(self._indices, self._indices)]
        if self.are_strings:
            return list(self.strings or ())
        return picked(self._from.values, self._indices)

    @cached_property
    def values_with_gaps(self) -> Any:
        if self.options.labeled or not self.use.columns:
            return self.values
        return picked(self._from.values_with_gaps, self._indices)

    @property
    def strings(self) -> Sequence[str] | None:
        strings = self._from.strings
        return None if strings is None else Picked(strings, self._indices)

    @cached_property
    def rows(self) -> Sequence[int]:
        rows: Sequence[int] = picked(self._from.rows, self._indices)
        return rows

    @property
    def embedding(self) -> Provenance | None:
        return self._from.embedding

    @property
    def compared_as(self) -> Kind:
        return self._from.compared_as

    @property
    def total(self) -> int:
        return self._from.total

    @property
    def readings(self) -> list[Reading]:
        return self._from.readings

    def cells(self, column: str) -> Sequence[Any]:
        cells: Sequence[Any] = picked(self._from.cells(column), self._indices)
        return cells

    def place(self, sample: int) -> tuple[Reading, Any]:
        return self._from.place(int(self._indices[sample]))

    def notes(self) -> list[str]:
        took = f"took {len(self._indices):,} of {len(self._from.rows):,} samples"
        return self._from.notes() + [took] * self._is_noted

    def facts(self) -> dict[str, Any]:
        return self._from.facts()


class Numbers(Samples):
    """Rows of numbers. They are read a batch at a time, and held only on request."""

    def __init__(self, table: Table, options: Options) -> None:
        with naming(table.first.reading.name):
            super().__init__(table, options, use_of(table.first, options))
        self._key = NUMBERS, tuple(self.use.used)
        #: The pass that has come furthest, and whether it has ended.
        self._pass, self._has_ended = NumberPass(table, options), False
        self._values: Array = None
        #: Those of ``options.weights``, once the values that they came with are held.
        self.weights: Array = None
        if self._key in table.parsed:
            self._pass, self._values = table.parsed[self._key]
            self._has_ended = True

    @property
    def kind(self) -> Kind:
        named = NUMBERS if self.options.labeled else self.options.kind
        return named or kind_of_columns(self.use.columns)

    def batches(self, *, whole: bool = False, keeps_gaps: bool = False) -> Iterator[Batch]:
        """``whole`` says that they will be held together."""
        run = NumberPass(self.table, self.options, keeps_gaps=keeps_gaps)
        self._pass = self._pass if self._has_ended else run
        beside = (name for name in self.options.beside if name != self.options.weights)
        keep = [name for name in beside if whole and name in self.table.first.shown]
        yield from run.batches(whole=whole, keep=keep if self.table.first.arrays is None else ())
        self._pass, self._has_ended = run, True

    @property
    def is_held(self) -> bool:
        return self._values is not None

    def has_at_most(self, rows: float) -> bool:
        """Whether that is known without a pass, as it is for one file of arrays."""
        shard, size = self.table.first, math.inf
        if len(self.table.files.paths) == 1 and shard.arrays is not None:
            size = max(math.prod(array.shape[:1]) for array in shard.arrays.values())
        return size <= rows

    def hold(self, batches: Iterable[Batch]) -> tuple[Array, Array]:
        """The values and any weights of a whole pass. Values without gaps stay in memory."""
        remedy = message(
            "Score a sample, or use the cosine kernel with {--method:covariance}, which streams."
        )
        parts, size = [], 0
        for batch in batches:
            parts.append(batch)
            size += 0 if is_sparse(batch.values) else batch.values.nbytes
            if len(parts) > 1:
                rows = batch.first_row + batch.values.shape[0]
                _memory.require(size, f"holding the first {rows:,} rows together", remedy)
        values = concatenated([part.values for part in parts])
        weights = None if parts[0].weights is None else concatenated([p.weights for p in parts])
        if not (self.use.columns and np.isnan(values).any()):
            self._values, self.weights = values, weights
            self.table.parsed[self._key] = self._pass, values
        return values, weights

    @property
    def values(self) -> Array:
        return self._values if self.is_held else self.hold(self.batches(whole=True))[0]

    @cached_property
    def values_with_gaps(self) -> Array:
        if self.is_held:
            return self._values
        return self.hold(self.batches(whole=True, keeps_gaps=True))[0]

    def matrix(self, *, may_be_sparse: bool = False) -> tuple[Array, list[str] | None]:
        """All values of a small table, and the names of its rows if it has them."""
        values = self.values
        if is_sparse(values) and not may_be_sparse:
            size = 16 * values.shape[0] * values.shape[1]
            _memory.require(size, f"{self.name} as a full table", "Pass a smaller one.")
            values = densify(values)
        label = self.use.label
        return values, None if label is None else [str(x).strip() for x in self.cells(label)]

    @cached_property
    def rows(self) -> Sequence[int]:
        if not self._has_ended:
            for _ in self.batches(keeps_gaps=True):  # a row with a gap is a row all the same
                pass
        size, skipped = self._pass.size, self._pass.skipped
        return (
            np.delete(np.arange(size + len(skipped)), skipped).tolist() if skipped else range(size)
        )

    @property
    def readings(self) -> list[Reading]:
        len(self.rows)
        first = self.table.first.reading.shard
        return [replace(r, use=self.use) if r.shard == first else r for r in self._pass.readings]

    def where(self, sample: int) -> str:
        """A bad row is named at once, without reading on to the end."""
        if not self._pass.uses:
            len(self.rows)
        return self._pass.where(sample)

    @cached_property
    def embedding(self) -> Provenance | None:
        return saved_model(self.table.files.local_paths)

    def notes(self) -> list[str]:
        size = len(self.rows)
        return super().notes() + (
            preprocessing_notes(self.embedding, size) if self.embedding else []
        )


def facts_of(readings: Sequence[Reading], kind: Kind) -> dict[str, Any]:
    left_out = {name: reason for reading in readings for name, reason in reading.left_out.items()}
    used = next((reading.use.used for reading in readings if reading.use.used), [])
    return {
        "columns": {"used": used, "left_out": left_out},
        "kind": kind.name,
        "skipped": {"empty": 0, "bad": 0},
        "embedding": None,
    }


def saved_model(paths: Sequence[str]) -> Provenance | None:
    """What made the embeddings in these files, if ``embed`` saved them."""
    models = [(path, model) for path in paths if (model := _embeddings.provenance(path))]
    check_one_model(models)
    counts = {
        key: sum(model.get(key, 0) for _, model in models) for key in ("truncated", "windowed")
    }
    return models[0][1] | counts if models else None
