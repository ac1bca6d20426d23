"""The dense solver: every eigenvalue of the n x n matrix.

It works in float64 whatever the input, since the eigensolver costs far more than the products.
"""

import numpy as np

from diversa._core import _memory, _progress, _threads
from diversa._core._arrays import (
    Array,
    densify,
    has_device,
    on_host,
    safe_sqrt,
    scalar,
)
from diversa._core._errors import message
from diversa.kernels._similarity import Similarity
from diversa.spectral._scores import Eigenvalues, ascending_eigenvalues, check_semidefinite, cutoff


def solve(similarity: Similarity) -> Eigenvalues:
    n = similarity.n
    if not fits(similarity):
        per_entry = bytes_per_entry(similarity)
        _memory.require(
            per_entry * n * n,
            f"the dense solver on {n:,} samples",
            f"About {_memory.largest_square(per_entry):,} samples would fit. "
            + message("Score a random sample, or use {--method:auto} without gradients."),
        )
    values = _eigenvalues(_weighted_matrix(similarity))
    largest = scalar(values[-1])
    level = cutoff("float64", n, largest) + similarity.storage_noise(similarity.ceiling, largest)
    if similarity.from_user:
        check_semidefinite(-scalar(values[values < 0].sum()), n, similarity.epsilon)
    coarse = similarity.from_user and similarity.precision == "float32"
    return Eigenvalues.cut(values, level, similarity.ceiling, coarse=coarse)


def fits(similarity: Similarity) -> bool:
    needed = bytes_per_entry(similarity) * similarity.n**2
    return not on_host(similarity.data) or _memory.fits(needed)


def bytes_per_entry(similarity: Similarity) -> int:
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
    _threads.for_each(fill, tiles, lambda _: None, threaded=True, stage="Comparing samples")
    return matrix


def _eigenvalues(matrix: Array) -> Array:
    _progress.report("Finding eigenvalues")
    if has_device(matrix):
        return ascending_eigenvalues(matrix)
    if len(matrix) <= 2048:
        return np.linalg.eigvalsh(matrix.T)
    import scipy.linalg  # unlike NumPy, it can work in the matrix's own memory

    return scipy.linalg.eigvalsh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
