"""A similarity matrix in memory, and the checks that its entries must pass."""

from typing import TYPE_CHECKING, Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import (
    Array,
    Precision,
    cast,
    diagonal_of,
    has_device,
    is_sparse,
    scalar,
    storage_epsilon,
    take,
    to_numpy,
)
from diversa._core._errors import InputError
from diversa.kernels._similarity import Block, Similarity

if TYPE_CHECKING:
    from diversa.kernels._base import Kernel


class StoredMatrix(Similarity):
    stored = from_user = True

    def __init__(self, kernel: "Kernel", matrix: Array, weights: Any) -> None:
        check_unit_diagonal(matrix)
        super().__init__(kernel, matrix, weights)
        self._check_entries()

    @property
    def tile(self) -> int:
        return self.n if is_sparse(self.data) else super().tile

    def blocks(self, precision: Precision) -> Block:
        return lambda rows, columns: cast(take(take(self.data, rows), columns, axis=1), precision)

    def on_host(self) -> Similarity:
        if not has_device(self.data):
            return self
        weights = None if self.weights is None else to_numpy(self.weights)
        return StoredMatrix(self.kernel, to_numpy(self.data), weights)

    def _check_entries(self) -> None:
        xp, block, allowed = self.xp, self.blocks(self.precision), tolerance(self.data)

        def faults(rows: slice, columns: slice) -> tuple[Array, Array]:
            upper, lower = block(rows, columns), block(columns, rows).T
            with np.errstate(all="ignore"):
                return abs(upper - lower), abs(upper)

        tiles = self.tiles()
        tops = [x.max() if is_sparse(x) else xp.max(x) for t in tiles for x in faults(*t)]
        worst = to_numpy(xp.stack(tops)).reshape(-1, 2)
        for tile, (gap, size) in zip(tiles, worst, strict=True):
            if not gap <= allowed:
                _checks.finite_rows(self.data)
                i, j = _largest_at(faults(*tile)[0], *tile)
                raise InputError(
                    f"the similarity is not symmetric: items {i} and {j} have "
                    f"{self._entry(i, j):g} one way and {self._entry(j, i):g} the other. "
                    "Average the two, as in (K + K.T) / 2."
                )
            if size > 1 + allowed:
                i, j = _largest_at(faults(*tile)[1], *tile)
                raise InputError(
                    f"items {i} and {j} have a similarity of {self._entry(i, j):g}, so the matrix "
                    "is not positive semidefinite. Use a similarity that lies between -1 and 1."
                )

    def _entry(self, i: int, j: int) -> float:
        return scalar(self.data[i, j])


def tolerance(matrix: Array) -> float:
    """How far an entry may be off. A float64 matrix has often been through float32."""
    return max(1e-4, 4 * storage_epsilon(matrix))


def check_unit_diagonal(matrix: Array) -> None:
    shape = tuple(matrix.shape)
    if shape[:1] == (0,):
        raise InputError("the similarity matrix has no rows. Pass at least one item.")
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(
            f"the similarity matrix has shape {shape}, but it must be square: a row and a column "
            "per item. If the rows are features, use another kernel, such as cosine."
        )
    check_ones(diagonal_of(matrix))


def check_ones(entries: Array) -> None:
    """The diagonal of a similarity matrix."""
    diagonal = to_numpy(entries).astype(float)
    _checks.finite_rows(diagonal[:, None])
    if np.abs(diagonal).max() <= 1e-2:  # distances by expansion are not quite 0 there
        raise InputError(
            "the similarity matrix has zeros on its diagonal, so it looks like a distance matrix. "
            "Convert it first, for example with exp(-D**2 / (2 * bandwidth**2))."
        )
    worst = int(np.argmax(np.abs(diagonal - 1)))
    if abs(diagonal[worst] - 1) > tolerance(entries):
        raise InputError(
            f"the similarity matrix has {diagonal[worst]:g} on its diagonal, in row {worst}, but "
            "an item's similarity to itself must be 1. "
            "Normalize it: K[i, j] / sqrt(K[i, i] * K[j, j])."
        )


def _largest_at(block: Array, rows: slice, columns: slice) -> tuple[int, int]:
    i, j = divmod(int((block if is_sparse(block) else to_numpy(block)).argmax()), block.shape[1])
    return rows.start + i, columns.start + j
