"""A similarity matrix of species: checked, and matched to a table by their names."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import Array, cast, first_true, is_sparse, move_like, to_numpy
from diversa._errors import InputError
from diversa.kernels._matrix import check_unit_diagonal, tolerance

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
