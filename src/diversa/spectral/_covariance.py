"""The covariance solver: for K = FF', the d x d matrix F'PF has the same spectrum."""

import threading

import numpy as np

from diversa._core import _memory, _progress, _threads
from diversa._core._arrays import (
    Array,
    Precision,
    cast,
    densify,
    on_host,
    safe_sqrt,
    scalar,
    slices,
)
from diversa._core._errors import message
from diversa.kernels._similarity import Features
from diversa.spectral._scores import Eigenvalues, ascending_eigenvalues, cutoff

# Enough rows to hide the cost of adding a d x d result; few enough that float32 sums stay tight.
BLOCK_ROWS = 2048
# About as many terms as BLAS adds one after another, within one product.
_SUM_IN_PRODUCT = 256
# Beyond this width the product is nearly all the work, and a result per thread costs memory.
_THREADED_WIDTH = 2048
# Above this share of non-zero entries, a dense product beats a sparse one.
_DENSE_SHARE = 0.03


def solve(features: Features, precision: Precision, matrix: Array = None) -> Eigenvalues:
    if matrix is None:
        matrix = covariance(features, precision, stage="Multiplying rows")
    ceiling = features.ceiling
    noise = features.storage_noise(ceiling, 1)
    return decompose(matrix, precision, ceiling, noise, additions(features.n))


def covariance(features: Features, precision: Precision, stage: str | None = None) -> Array:
    """The sum of p x x' over the rows: multiplied in ``precision``, and added in float64."""
    d = features.dim
    needed = memory_needed(d)
    if on_host(features.data) and not _memory.fits(needed):
        _memory.require(
            needed,
            f"the {d:,} x {d:,} covariance matrix",
            f"About {_memory.largest_square(32):,} columns would fit. "
            + message("Reduce the columns, or use {--method:lanczos}."),
        )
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
    values = ascending_eigenvalues(matrix)
    largest, size = scalar(values[-1]), matrix.shape[0]
    # With repeated rows, the errors of a sum do not cancel: within a product, or between them.
    sums = cutoff("float64", _SUM_IN_PRODUCT + terms, largest)
    level = max(cutoff(precision, size, largest), sums) + noise
    return Eigenvalues.cut(values, level, ceiling, coarse=precision == "float32")


def memory_needed(d: int) -> int:
    """The sum, one product, the eigensolver's copy, and as much again for blocks in flight."""
    return 32 * d * d
