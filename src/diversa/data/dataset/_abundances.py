"""A table of abundances, as sites x species."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from diversa._core._arrays import Array, first_true, is_sparse
from diversa._core._errors import InputError, message
from diversa.data._files import Files
from diversa.data._reading import Options, Reading, naming
from diversa.data._shards import Shards
from diversa.data.dataset._contents import Contents, picked
from diversa.data.dataset._dataset import Dataset
from diversa.data.dataset._numbers import Numbers
from diversa.data.dataset._settings import Purpose
from diversa.data.meaning._abundances import community
from diversa.kinds._base import Kind
from diversa.kinds._numbers import ABUNDANCE


class Abundances(Contents):
    """Its samples are the sites."""

    def __init__(self, files: Files, options: Options, transpose: bool) -> None:
        super().__init__(files, replace(options, labeled=True))
        self._shards = Shards(files, self.options)
        values, row_names = self._shards.table(may_be_sparse=True)
        table, reading = values.reshape(values.shape[0], -1), self._shards.readings[0]
        with naming(reading.name):
            found = community(table, row_names, reading, transpose)
        self._counts, sites, self.species, self._species_in_rows = found
        as_stored = self._counts.T if self._species_in_rows else self._counts
        if (row := _first_unsound(as_stored)) is not None:
            raise InputError(
                f"{self._shards.where(row)} has a negative or non-finite abundance. "
                "Use counts of 0 or more."
            )
        self.sites = sites or [str(i + 1) for i in self.rows]

    @property
    def kind(self) -> Kind:
        return ABUNDANCE

    @property
    def values(self) -> Array:
        return self._counts

    @property
    def rows(self) -> range:
        return range(self._counts.shape[0])

    @property
    def readings(self) -> list[Reading]:
        return self._shards.readings

    def place(self, sample: int) -> tuple[Reading, Any]:
        if self._species_in_rows:
            raise InputError(
                f"{self.files.name} has a column for each site, so a site is no record of it. "
                "Use the samples, which have a row for each."
            )
        return self._shards.place(sample)

    def where(self, sample: int) -> str:
        return f"{self.files.name}: {self.name_of(sample)}"

    def name_of(self, sample: int) -> str:
        return f"site {self.sites[sample]}"

    def _read_cells(self, column: str) -> Sequence[Any]:
        self.place(0)  # only a site that is a record has columns beside it
        return Numbers(self.files, self.options).cells(column)


def abundances_of(dataset: Dataset) -> tuple[Array, list[str], list[str] | None]:
    """Sites x species, and the names of both."""
    contents = dataset._for(Purpose(kind=ABUNDANCE))._given_to_call()
    whole = contents.whole
    if not isinstance(whole, Abundances):
        raise InputError(
            message(
                "{name} was read as {kind}. Read it with {--kind:abundance}.",
                name=contents.files.name,
                kind=contents.kind,
            )
        )
    return contents.values, picked(whole.sites, contents.rows), whole.species


def named_matrix(dataset: Dataset) -> tuple[Array, list[str] | None, list[str] | None]:
    """The values, and any names of their rows and of their columns."""
    contents = dataset._as_matrix()._contents()
    if not isinstance(contents, Numbers):
        raise InputError(
            f"{contents.files.name} is no whole matrix of similarities. Read one without a kind."
        )
    values, rows = contents.table()
    reading = contents.readings[0]
    return values, rows, reading.used if reading.named else None


def _first_unsound(counts: Array) -> int | None:
    cells = counts.tocoo() if is_sparse(counts) else None
    values = counts.ravel() if cells is None else cells.data
    is_sound = (values >= 0) & (values < float("inf"))
    if is_sound.all():
        return None
    at = first_true(~is_sound)
    return at // counts.shape[1] if cells is None else int(cells.row[at])
