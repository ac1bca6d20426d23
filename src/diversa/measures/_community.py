"""A table of abundances as sites, and its species' similarities, matched by their names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, cast, first_true, is_sparse, move_like, namespace, to_numpy
from diversa._core._display import count
from diversa._core._errors import InputError, warn
from diversa.data._reading import listing
from diversa.kernels._matrix import check_unit_diagonal, tolerance


class Site(NamedTuple):
    #: The columns of the species that are present, or a mask of them.
    species: Array
    counts: Array
    shares: Array
    #: Zp: how much of the site is like each species.
    ordinariness: Array


def checked_counts(data: Any, name: str) -> Array:
    """In float64. A sparse table stays sparse."""
    if is_sparse(data) and data.ndim == 2:
        counts = _checks.numbers(data, name).astype(float, copy=False)
        is_bad = ~((counts.data >= 0) & (counts.data < np.inf))
        if is_bad.any():
            at = first_true(is_bad)
            raise InputError(
                f"{name}{cell_of(counts, at)} is {counts.data[at]:g}. "
                "Use counts or proportions: finite, and 0 or more."
            )
    else:
        counts = _checks.amounts(list(data.values()) if isinstance(data, Mapping) else data, name)
    if counts.ndim not in (1, 2) or 0 in counts.shape:
        raise InputError(
            f"{name} has shape {tuple(counts.shape)}. Pass one number per species, or a table "
            "with a row per site and a column per species."
        )
    return counts


def sites_of(counts: Array, z: Array, name: str, names: list[str] | None) -> list[Site | None]:
    """None stands for a site without individuals."""
    every = _sparse_sites(counts, z) if is_sparse(counts) else _dense_sites(counts, z)
    sites = [site if site.shares.shape[0] else None for site in every]
    empty = [site_name(names, row) for row, site in enumerate(sites) if site is None]
    if len(empty) == len(sites):
        raise InputError(f"{name} is all zeros. At least one species must be present.")
    if empty:
        warn(
            f"no individuals, and so no diversity, at {count(len(empty), 'site')}: "
            f"{listing(empty)}. The figures are those of the other sites.",
            UserWarning,
        )
    return sites


def site_name(names: list[str] | None, row: int) -> str:
    return names[row] if names else f"row {row}"


def _dense_sites(counts: Array, z: Array) -> Iterator[Site]:
    xp = namespace(counts)
    largest = xp.max(counts, axis=1, keepdims=True)
    is_empty, ones = largest == 0, xp.ones_like(largest)
    p = counts / xp.where(is_empty, ones, largest)  # so that the sum cannot overflow
    p = p / xp.where(is_empty, ones, xp.sum(p, axis=1, keepdims=True))
    ordinariness = p if z is None else p @ z.T
    for row, shares, ordinary, is_present in zip(counts, p, ordinariness, p > 0, strict=True):
        yield Site(is_present, row[is_present], shares[is_present], ordinary[is_present])


def _sparse_sites(counts: Array, z: Array) -> Iterator[Site]:
    for start, stop in pairwise(counts.indptr):
        row = counts.data[start:stop]
        shares = _checks.proportions(row, "a site") if row.any() else row
        is_present = shares > 0
        species, shares = counts.indices[start:stop][is_present], shares[is_present]
        if z is None:
            ordinariness = shares
        elif is_sparse(z):
            ordinariness = z[species][:, species] @ shares
        else:
            ordinariness = z[np.ix_(species, species)] @ shares
        yield Site(species, row[is_present], shares, ordinariness)


Names = Iterable[Any] | None


def species_of(abundance: Any) -> Names:
    if is_sparse(abundance):  # the keys of one stored as a dictionary are its cells
        return None
    return abundance.keys() if hasattr(abundance, "keys") else getattr(abundance, "columns", None)


def matched(similarity: Any, species: Names) -> Array:
    z = _checks.numbers(similarity, "similarity")
    if not hasattr(similarity, "columns"):
        return z
    return in_order_of(species, z, getattr(similarity, "index", None), similarity.columns)


def checked_similarity(similarity: Any, species: Names, counts: Array) -> Array | None:
    """In float64, beside the counts. A sparse one stays sparse for counts on the host."""
    if similarity is None:
        return None
    z, size = matched(similarity, species), counts.shape[1]
    if tuple(z.shape) != (size, size):
        raise InputError(
            f"similarity has shape {tuple(z.shape)}, but there are {size:,} species. "
            "Give it a row and a column per species."
        )
    check_unit_diagonal(z)
    values = z.data if is_sparse(z) else to_numpy(z).ravel()
    is_outside = ~(np.abs(values - 0.5) <= 0.5 + tolerance(z))
    if is_outside.any():
        at = first_true(is_outside)
        raise InputError(
            f"similarity{cell_of(z, at)} is {values[at]:g}. Use similarities from 0 to 1."
        )
    if is_sparse(z) and (is_sparse(counts) or isinstance(counts, np.ndarray)):
        return z.astype(float).maximum(0).minimum(1)
    return cast(move_like(to_numpy(z) if is_sparse(z) else z, counts), "float64").clip(0, 1)


def cell_of(matrix: Array, at: int) -> list[int]:
    """The row and the column of a stored value."""
    if is_sparse(matrix):
        return [int(np.searchsorted(matrix.indptr, at, side="right")) - 1, int(matrix.indices[at])]
    return list(divmod(at, matrix.shape[1]))


def in_order_of(species: Names, matrix: Array, rows: Names, columns: Names) -> Array:
    """A similarity matrix in the order of ``species``, where both have names. Else as it is."""
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
        return matrix
    wanted, down, across = _as_text(species), _as_text(rows), _as_text(columns)
    # pandas' default labels, 0, 1, 2 and so on, are names only where the other side has them too.
    default = _as_text(range(len(matrix)))
    if not across or (across == default and down and set(down) != set(default)):
        across = down
    if not down or (down == default and set(across) != set(default)):
        down = across
    one_is_unnamed = default in (wanted, across) and set(wanted) != set(across)
    is_merely_numbered = wanted == _as_text(range(len(wanted))) and wanted != default
    if not wanted or one_is_unnamed or is_merely_numbered:
        wanted = across  # so only the matrix's rows are matched to its columns
        if set(down) != set(across):
            return matrix
    if not across:
        return matrix
    return matrix[np.ix_(_positions(wanted, down), _positions(wanted, across))]


def _as_text(names: Names) -> list[str]:
    return [] if names is None else [str(name) for name in names]


def _positions(species: Sequence[str], names: Sequence[str]) -> list[int]:
    at = {name: i for i, name in enumerate(names)}
    if len(at) < len(names):
        raise InputError("the similarity matrix names a species twice. Give each its own name.")
    for name in species:
        if name not in at:
            raise InputError(
                f"the species {name!r} is not in the similarity matrix. "
                "Use the same names in both, or give the matrix none."
            )
    return [at[name] for name in species]
