"""Which way round a table of abundances is, and which of its numbers are no abundances."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array, is_sparse
from diversa._core._errors import InputError, message
from diversa.data._reading import Options, Use, listing

# The name of a column that names species, and of one that QIIME or mothur puts beside that.
_NAMES_SPECIES = re.compile(
    r"species|tax(on|a)|otu|asv|genus|scientific|feature|clade|representative", re.IGNORECASE
)
_LINEAGE = re.compile(r"lineage|taxonomy", re.IGNORECASE)
# A taxon as sequencing pipelines call it: by number, lineage, hash or sequence.
_TAXON = re.compile(r"(?i:z?otu|asv)[_ -]?\d+|.*;.*|[a-z]__.*|[0-9a-f]{32}|[ACGT]{30,}")
# Measures of a site. The first are known anywhere in a name, and the others only by themselves.
_HABITAT = re.compile(
    r"\b(latitude|longitude|elevation|altitude|easting|northing|ph|temperature|salinity|moisture"
    r"|humidity|rainfall|precipitation|conductivity|distance|depth|richness|evenness|shannon"
    r"|simpson|nitrogen|phosphorus|oxygen|latitud|utm)\b"
    r"|^(plot |site |soil |mean )?(lat|long?|lng|elev|alt|temp|slope|aspect|area|effort|day|week"
    r"|season|block|replicate|rep|age|canopy( cover)?)( (c|k?m2?|ha|deg|dd))?$"
)


class Community(NamedTuple):
    #: Sites x species.
    counts: Array
    sites: list[str] | None
    species: list[str] | None
    species_are_rows: bool


def community(table: Array, rows: list[str] | None, use: Use, options: Options) -> Community:
    """``rows`` are the names of the table's rows, and ``use`` has those of its columns."""
    columns = use.used if use.named else None
    if options.transpose or table.shape[1] == 1 or _are_species(rows, use):
        _check_species(rows or [], use)
        use.notes.append("the rows are read as species")
        return Community(table.T, columns, rows, True)
    if "numOtus" in use.left_out and rows and len(set(rows)) < len(rows):
        raise InputError(
            "it has each group once for each of mothur's labels. Keep the rows of one label."
        )
    if columns and not options.columns:
        table = _without_habitat(table, use)
        _check_alike(table, use)
    if not _are_taxa(columns):
        advice = message("If they are species, pass {--transpose:True}")
        use.notes.append("the rows are read as sites. " + advice)
    return Community(table, rows, use.used if use.named else None, False)


def _are_species(rows: list[str] | None, use: Use) -> bool:
    if _are_taxa(use.used):
        return False
    has_lineages = any(map(_LINEAGE.search, use.left_out))
    return bool(_NAMES_SPECIES.search(use.label or "")) or has_lineages or _are_taxa(rows)


def _are_taxa(names: Sequence[str] | None) -> bool:
    names = (names or [])[:1000]
    return 2 * sum(bool(_TAXON.fullmatch(name)) for name in names) > len(names)


def _check_species(species: list[str], use: Use) -> None:
    has_ranks = "taxlevel" in (*use.used, *use.left_out)
    if has_ranks or not {name.rpartition("|")[0] for name in species}.isdisjoint(
        filter(None, species)
    ):
        raise InputError(
            "its rows are taxa of several ranks, which count the same organisms again. "
            "Keep the rows of one rank."
        )
    if len(set(species)) < len(species):
        raise InputError(
            f"names repeat in the column {use.label!r}, so it looks like a list of records. "
            "Pivot it to a row per site and a column per species."
        )


def _without_habitat(table: Array, use: Use) -> Array:
    def is_habitat(name: str) -> bool:
        words = re.findall(r"[a-z\d]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())
        return bool(_HABITAT.search(" ".join(words)))

    habitat = np.array([is_habitat(name) for name in use.used])
    if habitat.all() or not habitat.any():
        return table
    names = np.array(use.used)
    use.left_out |= dict.fromkeys(names[habitat].tolist(), "habitat")
    use.used = names[~habitat].tolist()
    return table[:, ~habitat]


def _check_alike(table: Array, use: Use) -> None:
    """Ask about columns that are unlike the rest in their names, or fractions beside counts."""
    odd = []
    if _are_taxa(use.used):
        odd = [name for name in use.used if not _TAXON.fullmatch(name)]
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
