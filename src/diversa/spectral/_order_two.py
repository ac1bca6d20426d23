"""The sum of squared eigenvalues is the sum of squared entries, so order 2 needs no solver."""

import numpy as np

from diversa._core import _memory, _threads
from diversa._core._arrays import Array, Precision, cast, squared_lengths
from diversa.kernels._similarity import Features, Similarity
from diversa.spectral._covariance import covariance, memory_needed

# Multiplications that take about a second.
_CHEAP_DENSE, _CHEAP_SPARSE = 5e10, 1e8


def sum_of_squares(similarity: Similarity, precision: Precision) -> Array:
    """The sum of p_i p_j K_ij^2, without holding an n x n matrix."""
    if isinstance(similarity, Features):
        if similarity.sparse:
            return _sparse_squares(similarity)
        if similarity.dim <= similarity.n and _memory.fits(memory_needed(similarity.dim)):
            matrix = covariance(similarity, precision, stage="Multiplying rows")
            return similarity.xp.sum(matrix * matrix)
    block = similarity.blocks(precision)
    parts: list[Array] = []
    _threads.for_each(
        lambda tile: tile_squares(block(*tile), *tile, similarity),
        similarity.tiles(),
        parts.append,
        threaded=similarity.threaded,
        stage="Comparing samples",
    )
    return sum(parts)


def tile_squares(tile: Array, rows: slice, columns: slice, similarity: Similarity) -> Array:
    """One tile's share of the sum, its mirror image included."""
    p = similarity.weights
    if p is None:
        share = similarity.xp.sum(cast(squared_lengths(tile), "float64")) / similarity.n**2
    else:
        share = p[rows] @ (cast(tile * tile, "float64") @ p[columns])
    return share if rows == columns else 2 * share


def is_cheap(features: Features) -> bool:
    if features.sparse:
        return min(_sparse_costs(features.data)) <= _CHEAP_SPARSE
    return features.n * features.dim * min(features.n, features.dim) <= _CHEAP_DENSE


def _sparse_costs(x: Array) -> tuple[float, float]:
    """The multiplications in X'X and in XX'."""
    per_row, per_column = np.diff(x.indptr), _per_column(x)
    return float(np.sum(per_row**2.0)), float(np.sum(per_column**2.0))


def _per_column(x: Array) -> Array:
    return np.bincount(x.indices) if x.shape[1] <= x.nnz else np.unique_counts(x.indices).counts


def _sparse_squares(features: Features) -> float:
    x = features.rows(slice(0, features.n), "float64")
    x = (x * np.sqrt(features.proportions())[:, None]).tocsr()
    left, right = x, x.T.tocsr()
    by_columns, by_rows = _sparse_costs(x)
    if by_columns < by_rows:
        left, right = right, left
    # Bands of the product, cut so that each takes a bounded number of multiplications.
    work = np.append(0, np.cumsum(np.diff(right.indptr)[left.indices], dtype=float))[left.indptr]
    edges = np.unique(np.searchsorted(work, np.arange(0, work[-1], 2**22), side="right") - 1)
    bands = [slice(*ends) for ends in zip(edges, [*edges[1:], left.shape[0]], strict=True)]
    parts: list[float] = []
    _threads.for_each(
        lambda band: float(np.sum((left[band] @ right).data ** 2)),
        bands,
        parts.append,
        threaded=True,
        stage="Comparing samples",
    )
    return sum(parts)
