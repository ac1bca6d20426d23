"""The covariance solver: for K = FF', the d x d matrix F'PF has the same spectrum."""

from diversa import _memory, _progress, _threads
from diversa._arrays import (
    ITEMSIZE,
    Array,
    Precision,
    cast,
    densify,
    namespace,
    on_host,
    safe_sqrt,
    scalar,
    slices,
)
from diversa.kernels._base import Features
from diversa.spectral._scores import Eigenvalues, cutoff

# Enough rows to hide the cost of adding a d x d result; few enough that float32 sums stay tight.
BLOCK_ROWS = 2048
# Beyond this width the product is nearly all the work, and a result per thread costs memory.
_THREADED_WIDTH = 2048
# Above this share of non-zero entries, a dense product beats a sparse one.
_DENSE_SHARE = 0.03


def solve(features: Features, precision: Precision) -> Eigenvalues:
    matrix = covariance(features, precision, stage="Multiplying rows")
    ceiling = features.ceiling
    return decompose(matrix, precision, ceiling, features.storage_noise(ceiling, 1))


def covariance(features: Features, precision: Precision, stage: str | None = None) -> Array:
    """The sum of p x x' over the rows: multiplied in ``precision``, and added in float64."""
    d = features.dim
    if on_host(features.data) and not _memory.fits(needed := memory_needed(d)):
        _memory.require(
            needed,
            f"the {d:,} x {d:,} covariance matrix",
            f"About {_memory.largest_square(32):,} columns would fit. "
            'Reduce the columns, or use method="lanczos".',
        )
    roots = None if features.weights is None else cast(safe_sqrt(features.weights), precision)
    total: Array = None

    def product(rows: slice) -> Array:
        x = features.rows(rows, precision)
        if features.sparse and x.nnz > _DENSE_SHARE * x.shape[0] * d:
            x = x.toarray()
        if roots is not None:
            x = x * roots[rows, None]
        return densify(x.T @ x)

    def add(part: Array) -> None:
        nonlocal total
        if total is None:
            total = cast(part, "float64")
        else:
            total += part

    threaded = features.threaded and d <= _THREADED_WIDTH
    # Narrow rows come in longer blocks where that is safe, or Python's overhead would show.
    length = max(BLOCK_ROWS, 2**20 // (d * ITEMSIZE[precision]) if precision == "float64" else 0)
    _threads.for_each(product, slices(features.n, length), add, threaded=threaded, stage=stage)
    if roots is None:
        total /= features.n
    return total


def decompose(matrix: Array, precision: Precision, ceiling: int, noise: float) -> Eigenvalues:
    """The spectrum of a covariance matrix whose products were taken in ``precision``."""
    _progress.report("Finding eigenvalues")
    values = namespace(matrix).linalg.eigvalsh(matrix)
    level = cutoff(precision, matrix.shape[0], scalar(values[-1])) + noise
    return Eigenvalues.cut(values, level, ceiling, coarse=precision == "float32")


def memory_needed(d: int) -> int:
    """The sum, one product, the eigensolver's copy, and as much again for blocks in flight."""
    return 32 * d * d
