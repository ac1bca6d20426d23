"""The exact solvers.

- Covariance: for K = FF', the d x d matrix F'PF has the same spectrum.
- Dense: every eigenvalue of the n x n matrix. It works in float64 whatever the input, since the
  eigensolver costs far more than the products.
- At order 2, none is needed: the sum of squared eigenvalues is the sum of squared entries.
"""

import threading

import numpy as np

from diversa._core import _memory, _progress, _threads
from diversa._core._arrays import (
    Array,
    Precision,
    cast,
    densify,
    has_device,
    on_host,
    safe_sqrt,
    slices,
    squared_lengths,
)
from diversa._core._errors import message
from diversa.kernels._similarity import Features, Similarity
from diversa.spectral._scores import Ascending, Eigenvalues, check_semidefinite, cutoff

# Enough rows to hide the cost of adding a d x d result; few enough that float32 sums stay tight.
BLOCK_ROWS = 2048
# About as many terms as BLAS adds one after another, within one product.
_SUM_IN_PRODUCT = 256
# Beyond this width the product is nearly all the work, and a result per thread costs memory.
_THREADED_WIDTH = 2048
# Above this share of non-zero entries, a dense product beats a sparse one.
_DENSE_SHARE = 0.03
#: For each entry: the sum, one product, the eigensolver's copy, and as much for blocks in flight.
COVARIANCE_BYTES = 32
_FEWER_COLUMNS = message("Reduce the columns, or use {--method:lanczos}.")
_FEWER_SAMPLES = message("Score a random sample, or use {--method:auto} without gradients.")


def solve_covariance(features: Features, precision: Precision, matrix: Array = None) -> Eigenvalues:
    if matrix is None:
        matrix = covariance(features, precision, stage="Multiplying rows")
    ceiling = features.ceiling
    noise = features.storage_noise(ceiling, 1)
    return decompose(matrix, precision, ceiling, noise, additions(features.n))


def covariance(features: Features, precision: Precision, stage: str | None = None) -> Array:
    """The sum of p x x' over the rows: multiplied in ``precision``, and added in float64."""
    d = features.dim
    if on_host(features.data):
        job = f"the {d:,} x {d:,} covariance matrix"
        _memory.require_square(d, COVARIANCE_BYTES, job, "columns", _FEWER_COLUMNS)
    roots = None if features.weights is None else cast(safe_sqrt(features.weights), precision)
    total: Array = None

    length, per_thread = _block_length(features), threading.local()

    def block(rows: slice) -> Array:
        if features.n <= length or not isinstance(features.data, np.ndarray):
            return features.rows(rows, precision)
        # A Dask worker hands freed memory back at once, so fresh blocks cost a third of its time.
        if not hasattr(per_thread, "buffer"):
            per_thread.buffer = np.empty((length, d), precision)
        return features.rows_into(rows, precision, per_thread.buffer)

    def product(rows: slice) -> Array:
        x = block(rows)
        if features.sparse and x.nnz > _DENSE_SHARE * x.shape[0] * d:
            x = x.toarray()
        if roots is not None:
            x = x * roots[rows][:, None]
        return densify(x.T @ x)

    def add(part: Array) -> None:
        nonlocal total
        if total is None:
            total = cast(part, "float64")
        else:
            total += part

    threaded = features.threaded and d <= _THREADED_WIDTH
    _threads.for_each(product, slices(features.n, length), add, threaded=threaded, stage=stage)
    if roots is None:
        total /= features.n
    return total


def _block_length(features: Features) -> int:
    # Narrow rows come in longer blocks, or Python's overhead would show.
    length = BLOCK_ROWS * min(max(128 // features.dim, 1), 8)
    # So do rows that are enough for many threads anyway: adding up the products then costs less.
    if features.n >= 128 * BLOCK_ROWS and features.dim <= _THREADED_WIDTH // 2:
        return max(length, 4 * BLOCK_ROWS)
    return length


def additions(n: int) -> int:
    return -(-n // BLOCK_ROWS)


def decompose(
    matrix: Array, precision: Precision, ceiling: int, noise: float, terms: int
) -> Eigenvalues:
    """The spectrum of a sum of ``terms`` products, each taken in ``precision``."""
    _progress.report("Finding eigenvalues")
    values = Ascending.of(matrix)
    largest, size = values.largest, matrix.shape[0]
    # With repeated rows, the errors of a sum do not cancel: within a product, or between them.
    sums = cutoff("float64", _SUM_IN_PRODUCT + terms, largest)
    level = max(cutoff(precision, size, largest), sums) + noise
    return Eigenvalues.cut(values, level, ceiling, coarse=precision == "float32")


def solve_dense(similarity: Similarity) -> Eigenvalues:
    n = similarity.n
    if on_host(similarity.data):
        job = f"the dense solver on {n:,} samples"
        _memory.require_square(n, dense_bytes(similarity), job, "samples", _FEWER_SAMPLES)
    return _of_dense(similarity, _eigenvalues(_weighted_matrix(similarity)))


def solve_with_entropies(similarity: Similarity) -> tuple[Eigenvalues, Array]:
    """On the host. Also the diagonal of -M log M, which is each sample's part of the entropy."""
    _progress.report("Finding eigenvalues")
    values, vectors = np.linalg.eigh(_weighted_matrix(similarity), "U")
    terms = -values * np.log(np.where(values > 0, values, 1))
    return _of_dense(similarity, Ascending(values, values)), np.square(vectors) @ terms


def _of_dense(similarity: Similarity, values: Ascending) -> Eigenvalues:
    n, largest = similarity.n, values.largest
    level = cutoff("float64", n, largest) + similarity.storage_noise(similarity.ceiling, largest)
    if similarity.from_user:
        check_semidefinite(-float(values.on_host[values.on_host < 0].sum()), n, similarity.epsilon)
    coarse = similarity.from_user and similarity.precision == "float32"
    return Eigenvalues.cut(values, level, similarity.ceiling, coarse=coarse)


def dense_bytes(similarity: Similarity) -> int:
    """For each entry of the matrix."""
    if similarity.differentiable:
        return 80  # the steps that autograd keeps, and the eigenvectors
    return 40 if has_device(similarity.data) else 9


def _weighted_matrix(similarity: Similarity) -> Array:
    """diag(sqrt p) K diag(sqrt p). For NumPy, only the upper triangle is filled."""
    block, roots = similarity.blocks("float64"), safe_sqrt(similarity.proportions())

    def weighted(rows: slice, columns: slice) -> Array:
        return densify(block(rows, columns)) * roots[rows][:, None] * roots[columns][None, :]

    if has_device(similarity.data):
        matrix = weighted(slice(0, similarity.n), slice(0, similarity.n))
        return (matrix + matrix.T) / 2  # so that a stored matrix gets a symmetric gradient
    matrix = np.zeros((similarity.n, similarity.n))

    def fill(tile: tuple[slice, slice]) -> None:
        matrix[tile] = weighted(*tile)

    tiles = similarity.tiles(512)
    _threads.for_each(fill, tiles, threaded=True, stage="Comparing samples")
    return matrix


def _eigenvalues(matrix: Array) -> Ascending:
    _progress.report("Finding eigenvalues")
    if has_device(matrix):
        return Ascending.of(matrix)
    if len(matrix) <= 2048:
        return Ascending.of(matrix.T)
    import scipy.linalg  # unlike NumPy, it can work in the matrix's own memory

    values = scipy.linalg.eigvalsh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    return Ascending(values, values)


# Multiplications that take about a second.
_CHEAP_DENSE, _CHEAP_SPARSE = 5e10, 1e8


def sum_of_squares(similarity: Similarity, precision: Precision) -> Array:
    """The sum of p_i p_j K_ij^2, without holding an n x n matrix."""
    if isinstance(similarity, Features):
        if similarity.sparse:
            return _sparse_squares(similarity)
        if similarity.dim <= similarity.n and _memory.fits(COVARIANCE_BYTES * similarity.dim**2):
            matrix = covariance(similarity, precision, stage="Multiplying rows")
            return similarity.xp.sum(matrix * matrix)
    block = similarity.blocks(precision)
    parts = _threads.for_each(
        lambda tile: tile_squares(block(*tile), *tile, similarity),
        similarity.tiles(),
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


def squares_are_cheap(features: Features) -> bool:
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

    def squares(band: slice) -> float:
        return float(np.sum((left[band] @ right).data ** 2))

    return sum(_threads.for_each(squares, bands, threaded=True, stage="Comparing samples"))
