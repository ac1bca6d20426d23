"""A table of abundances as sites x species, whichever way it is laid out."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diversa._core._arrays import Array, is_sparse
from diversa._core._errors import InputError, message
from diversa.data._reading import Options, Reading, Use, listing, naming
from diversa.data.dataset._samples import Numbers, Samples
from diversa.data.meaning import _taxa
from diversa.data.meaning._taxa import Community, phrase
from diversa.data.tables._table import Table
from diversa.kinds._base import Kind
from diversa.kinds._numbers import ABUNDANCE

# Measures of a site. The first are known anywhere in a name, and the others only by themselves.
_HABITAT = re.compile(
    r"\b(latitude|longitude|elevation|altitude|easting|northing|ph|temperature|salinity|moisture"
    r"|humidity|rainfall|precipitation|conductivity|distance|depth|richness|evenness|shannon"
    r"|simpson|nitrogen|phosphorus|oxygen|latitud|utm)\b"
    r"|^(plot |site |soil |mean )?(lat|long?|lng|elev|alt|temp|slope|aspect|area|effort|day|week"
    r"|season|block|replicate|rep|age|canopy( cover)?)( (c|k?m2?|ha|deg|dd))?$"
)


class Abundances(Samples):
    """Its samples are the sites."""

    def __init__(self, table: Table, options: Options) -> None:
        options = replace(options, labeled=True)
        if "taxlevel" in table.first.names:
            raise InputError(
                f"{table.files.name}: its rows are taxa of several ranks, which count the same "
                "organisms again. Keep the rows of one rank, and remove the columns that are "
                "neither their names nor their counts."
            )
        found = _taxa.of_taxon_rows(table, options) or _of_matrix(Numbers(table, options))
        self._counts, sites, self.species, use, self._sites_are_rows = found
        super().__init__(table, options, use)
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
        if not self._sites_are_rows:
            raise InputError(
                f"{self.name} has a row for each taxon, so a site is no record of it. "
                "Use the samples, which have a row for each."
            )
        return super().place(sample)

    def where(self, sample: int) -> str:
        return f"{self.name}: {self.name_of(sample)}"

    def name_of(self, sample: int) -> str:
        return f"site {self.sites[sample]}"


def are_habitat(columns: Sequence[str]) -> Array:
    return np.array([bool(_HABITAT.search(phrase(name))) for name in columns])


def _of_matrix(numbers: Numbers) -> Community:
    values, rows = numbers.matrix(may_be_sparse=True)
    counts, options = values.reshape(values.shape[0], -1), numbers.options
    use = replace(numbers.use, left_out={**numbers.use.left_out}, notes=[*numbers.use.notes])
    columns, label = use.used if use.named else None, phrase(use.label or "")
    are_species = options.transpose or (counts.shape[1] == 1 and not _taxa.PLACE.fullmatch(label))
    are_species |= bool(_taxa.ABOUT_SPECIES.fullmatch(label)) and not _taxa.are_taxa(columns)
    with naming(numbers.table.first.reading.name):
        if rows and len(set(rows)) < len(rows):
            _refuse_repeats(use, are_species)
        if columns and not (are_species or options.columns):
            counts = _of_one_rank(_without(counts, use, are_habitat(columns), "habitat"), use)
            _check_alike(counts, use)
    _taxa.check_counts(counts, numbers.table)
    if are_species:
        use.notes.append("the rows are read as species")
        return Community(counts.T, columns, rows, use)
    if not _taxa.are_taxa(columns):
        advice = message("If they are species, pass {--transpose:True}")
        use.notes.append("the rows are read as sites. " + advice)
    return Community(counts, rows, use.used if use.named else None, use, sites_are_rows=True)


def _refuse_repeats(use: Use, are_species: bool) -> None:
    if are_species:
        raise InputError(
            f"names repeat in the column {use.label!r}. Give each species one row, or "
            "call that column species, and the one with their counts count."
        )
    if "numOtus" in use.left_out:
        raise InputError(
            "it has each group once for each of mothur's labels. Keep the rows of one label."
        )


def _of_one_rank(counts: Array, use: Use) -> Array:
    totals = dict(zip(use.used, counts.sum(axis=0).tolist(), strict=True))
    ranks = _taxa.ranks_in(totals, has_ids=False)
    if ranks is None:
        return counts
    lowest = _taxa.lowest_rank(set(ranks.values()))
    return _without(counts, use, np.array([ranks[n] not in lowest for n in use.used]), "other rank")


def _without(counts: Array, use: Use, is_left_out: Array, reason: str) -> Array:
    if is_left_out.all() or not is_left_out.any():
        return counts
    names = np.array(use.used)
    use.left_out |= dict.fromkeys(names[is_left_out].tolist(), reason)
    use.used = names[~is_left_out].tolist()
    return counts[:, ~is_left_out]


def _check_alike(table: Array, use: Use) -> None:
    """Ask about columns that are unlike the rest in their names, or fractions beside counts."""
    odd = []
    if _taxa.are_taxa(use.used):
        odd = [name for name in use.used if not _taxa.TAXON.fullmatch(name)]
        odd = [name for name in odd if not re.match("other|un|rare", name, re.IGNORECASE)]
    elif not is_sparse(table) and table.shape[0] > 1:
        are_whole = (table % 1 == 0).all(axis=0)
        are_measures = ~are_whole & (table != 0).all(axis=0)
        # Among covers or masses, a few species have whole numbers by chance.
        if (are_whole | are_measures).all() and 3 * are_whole.sum() >= max(len(are_whole), 6):
            odd = [use.used[i] for i in np.flatnonzero(are_measures)]
    if odd:
        raise InputError(
            f"some columns are unlike its counts, and may describe the sites: {listing(odd)}. "
            + message("Leave them out with {--exclude}, or count all with {--column} '*'.")
        )
