"""What a dataset's files hold, once it is decided which columns are the samples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa.data._files import Files
from diversa.data._reading import Options, Reading, listing, reading_notes
from diversa.embed._encoder import Provenance, are_pixels
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS


class Contents(ABC):
    def __init__(self, files: Files, options: Options) -> None:
        self.files, self.options = files, options
        self._columns: dict[str, Sequence[Any]] = {}

    def cells(self, column: str) -> Sequence[Any]:
        """A column's value for each sample. Raises KeyError if there is no such column."""
        if column not in self._columns:
            self._columns[column] = self._read_cells(column)
        return self._columns[column]

    @property
    @abstractmethod
    def kind(self) -> Kind:
        """Embedding does not change it."""

    @property
    @abstractmethod
    def values(self) -> Any:
        """The samples: a list of strings, or an array with a row each."""

    @property
    @abstractmethod
    def rows(self) -> Sequence[int]:
        """Where the samples stand among the input's rows, some of which may be empty or bad."""

    @property
    @abstractmethod
    def readings(self) -> list[Reading]:
        """How each file was read."""

    @abstractmethod
    def place(self, sample: int) -> tuple[Reading, Any]:
        """A sample's file, and its place there."""

    @abstractmethod
    def _read_cells(self, column: str) -> Sequence[Any]: ...

    @property
    def whole(self) -> "Contents":
        """What these samples were taken from, or else the contents themselves."""
        return self

    @property
    def total(self) -> int:
        """The number of the input's rows."""
        return len(self.rows)

    @property
    def known_size(self) -> int | None:
        """The number of samples, if finding it takes no reading."""
        return len(self.rows)

    @property
    def embedding(self) -> Provenance | None:
        """What made the rows of numbers, where that is known."""
        return None

    @property
    def compared_as(self) -> Kind:
        """The kind that a kernel sees. Embedded texts are numbers, for example."""
        return self.kind

    @property
    def default_kernel(self) -> str:
        return self.compared_as.kernel

    @property
    def are_pixels(self) -> bool:
        return are_pixels(self.embedding)

    @property
    def file_names(self) -> Sequence[str]:
        """The samples' paths, if they are files in a folder."""
        return ()

    def column_names(self) -> str:
        """The first file's columns, for a message."""
        reading = self.readings[0]
        return listing([*reading.used, *reading.left_out], 16) or "none"

    def notes(self) -> list[str]:
        return reading_notes(self.readings)

    def facts(self) -> dict[str, Any]:
        """What the notes say, ready for strict JSON."""
        nothing_skipped = {"skipped": {"empty": 0, "bad": 0}, "embedding": None}
        return reading_facts(self.readings) | {"kind": self.kind.name} | nothing_skipped

    def where(self, sample: int) -> str:
        reading, place = self.place(sample)
        return reading.where(place)

    def name_of(self, sample: int) -> str:
        """Like ``where``, but as short as the dataset allows."""
        reading, place = self.place(sample)
        name = reading.place(place).removesuffix(" (counting from 0)")
        if name == "it":
            return reading.name
        return f"{reading.name}: {name}" if len(self.files.paths) > 1 else name


class Taken(Contents):
    """Some samples of other contents, in any order."""

    def __init__(self, whole: Contents, indices: Array) -> None:
        super().__init__(whole.files, whole.options)
        self._whole, self.indices = whole, indices

    @property
    def whole(self) -> Contents:
        return self._whole

    @property
    def kind(self) -> Kind:
        return self.whole.kind

    @cached_property
    def values(self) -> Any:
        rows = self.indices
        if self.options.labeled and self.kind == NUMBERS:  # a matrix of similarities
            return self.whole.values[np.ix_(rows, rows)]
        return picked(self.whole.values, rows)

    @cached_property
    def rows(self) -> Sequence[int]:
        rows = self.whole.rows
        return [rows[i] for i in self.indices.tolist()]

    @property
    def readings(self) -> list[Reading]:
        return self.whole.readings

    def place(self, sample: int) -> tuple[Reading, Any]:
        return self.whole.place(int(self.indices[sample]))

    def _read_cells(self, column: str) -> Sequence[Any]:
        cells: Sequence[Any] = picked(self.whole.cells(column), self.indices)
        return cells

    @property
    def total(self) -> int:
        return self.whole.total

    @property
    def embedding(self) -> Provenance | None:
        return self.whole.embedding

    @property
    def compared_as(self) -> Kind:
        return self.whole.compared_as

    @property
    def default_kernel(self) -> str:
        return self.whole.default_kernel

    @property
    def file_names(self) -> Sequence[str]:
        return self.whole.file_names

    def notes(self) -> list[str]:
        took = f"took {len(self.indices):,} of {len(self.whole.rows):,} samples"
        return [*self.whole.notes(), took]

    def facts(self) -> dict[str, Any]:
        return self.whole.facts()


def picked(values: Any, indices: Any) -> Any:
    if hasattr(values, "shape"):
        return values[np.asarray(indices, int)]
    return [values[i] for i in indices]


def reading_facts(readings: Sequence[Reading]) -> dict[str, Any]:
    left_out = {name: reason for reading in readings for name, reason in reading.left_out.items()}
    used = next((reading.used for reading in readings if reading.used), [])
    return {"columns": {"used": used, "left_out": left_out}}
