"""A table of abundances as sites, each with only the species that it has."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from diversa import _checks
from diversa._arrays import Array, first_true, is_sparse, namespace
from diversa._errors import InputError, warn
from diversa._printing import count
from diversa.data._reading import listing
from diversa.measures._species import cell_of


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
