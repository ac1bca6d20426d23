"""A table of abundances, as sites x species."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from diversa._core._arrays import Array, first_true, is_sparse
from diversa._core._errors import InputError
from diversa.data._reading import Options, Reading, naming
from diversa.data.dataset._samples import Numbers, Samples
from diversa.data.meaning._abundances import community
from diversa.data.tables._table import Table
from diversa.kinds._base import Kind
from diversa.kinds._numbers import ABUNDANCE


class Abundances(Samples):
    """Its samples are the sites."""

    def __init__(self, table: Table, options: Options) -> None:
        numbers = Numbers(table, replace(options, labeled=True))
        super().__init__(table, numbers.options, numbers.use)
        values, row_names = numbers.matrix(may_be_sparse=True)
        with naming(table.first.reading.name):
            found = community(values.reshape(values.shape[0], -1), row_names, self.use, options)
        self._counts, sites, self.species, self._species_in_rows = found
        as_stored = self._counts.T if self._species_in_rows else self._counts
        if (row := _first_unsound(as_stored)) is not None:
            raise InputError(
                f"{numbers.where(row)} has a negative or non-finite abundance. "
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
    def total(self) -> int:
        return len(self.rows)

    def cells(self, column: str) -> Sequence[Any]:
        self.place(0)  # only a site that is a record has columns beside it
        return super().cells(column)

    def place(self, sample: int) -> tuple[Reading, Any]:
        if self._species_in_rows:
            raise InputError(
                f"{self.name} has a column for each site, so a site is no record of it. "
                "Use the samples, which have a row for each."
            )
        return super().place(sample)

    def where(self, sample: int) -> str:
        return f"{self.name}: {self.name_of(sample)}"

    def name_of(self, sample: int) -> str:
        return f"site {self.sites[sample]}"


def _first_unsound(counts: Array) -> int | None:
    cells = counts.tocoo() if is_sparse(counts) else None
    values = counts.ravel() if cells is None else cells.data
    is_sound = (values >= 0) & (values < float("inf"))
    if is_sound.all():
        return None
    at = first_true(~is_sound)
    return at // counts.shape[1] if cells is None else int(cells.row[at])
