"""Similarities that the user gives, stored or a block at a time, and the checks they must pass."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import (
    Array,
    Precision,
    Rows,
    cast,
    concatenated,
    densify,
    diagonal_of,
    has_device,
    is_sparse,
    is_tensor,
    move_like,
    namespace,
    scalar,
    slices,
    storage_epsilon,
    take,
    to_numpy,
)
from diversa._core._errors import InputError, RowError
from diversa.kernels._samples import items_of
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


if TYPE_CHECKING:
    from diversa.kernels._base import Kernel

# A function that broadcasts holds this many squared, times the samples' width.
_SIDE = 256


class Evaluated(Similarity):
    """``data`` is the diagonal, which has the type, device and gradients of every block."""

    from_user = True

    def __init__(
        self, kernel: "Kernel", function: Callable[[Any, Any], Any], samples: Any, weights: Any
    ) -> None:
        self._function, self._samples, self._to_host = function, _sliceable(samples), False
        n = len(self._samples) if isinstance(self._samples, list) else self._samples.shape[0]
        #: Where each of these samples stands among those that the user gave.
        self._places = np.arange(n)
        super().__init__(kernel, self._diagonal(), weights)
        self.width = n if isinstance(self._samples, list) else int(np.prod(self._samples.shape[1:]))
        self._check_across_blocks()

    @property
    def tile(self) -> int:
        return _SIDE

    def blocks(self, precision: Precision) -> Block:
        def checked(rows: Array, columns: Array) -> Array:
            values = self._values(rows, columns)
            _check_range(values, rows, columns)
            return cast(values, precision)

        def block(rows: Rows, columns: Rows) -> Array:
            across = self._runs(columns)
            strips = [
                self._joined([checked(down, run) for run in across], axis=1)
                for down in self._runs(rows)
            ]
            return self._joined(strips, axis=0)

        return block

    def flat(self, rows: Rows = slice(None)) -> Array:
        """Samples that are not numbers are told apart by their similarities."""
        if isinstance(self._samples, list):
            return self.blocks(self.precision)(rows, slice(None))
        part = take(self._samples, self._places[rows])
        return part if is_sparse(part) else to_numpy(part).reshape(part.shape[0], -1)

    def subset(self, indices: Array) -> Self:
        part = super().subset(indices)
        part._places = self._places[to_numpy(indices)]
        return part

    def on_host(self) -> Similarity:
        moved = copy.copy(self)
        moved._to_host, moved.xp, moved.data = True, np, to_numpy(self.data)
        moved.weights = None if self.weights is None else to_numpy(self.weights)
        return moved

    def _runs(self, rows: Rows) -> list[Array]:
        places = self._places[rows if isinstance(rows, slice) else to_numpy(rows)]
        return [places[run] for run in slices(len(places), _SIDE)] or [places]

    def _joined(self, parts: list[Array], axis: int) -> Array:
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=axis)

    def _picked(self, places: Array) -> Any:
        """A copy, so that a function that works in place leaves the samples as they are."""
        if isinstance(self._samples, list):
            return [self._samples[place] for place in places]
        return take(self._samples, places)

    def _values(self, rows: Array, columns: Array) -> Array:
        if not len(rows) or not len(columns):
            return move_like(np.zeros((len(rows), len(columns))), self.data)
        result = self._function(self._picked(rows), self._picked(columns))
        values = densify(_checks.numbers(result, "the kernel's result"))
        if tuple(values.shape) != (len(rows), len(columns)):
            raise InputError(
                f"the kernel returned shape {tuple(values.shape)} for {len(rows)} samples against "
                f"{len(columns)}. It must return the len(a) x len(b) matrix. A function of two "
                "single items is passed as kernel=f, without Pairwise."
            )
        if self._to_host:
            values = to_numpy(values)
        elif is_tensor(self._samples):
            values = move_like(values, self._samples)
        is_floating = namespace(values).isdtype(values.dtype, "real floating")
        return values if is_floating else cast(values, "float64")

    def _diagonal(self) -> Array:
        runs, parts = self._runs(slice(None)), []
        for run in runs:
            values = self._values(run, run)
            host = to_numpy(values)
            _check_finite(host, run, run)
            _check_symmetry(host, run, tolerance(values))
            parts.append(1 * diagonal_of(values))  # a view would keep its whole block
            _progress.report("Checking the kernel", len(parts), len(runs))
        diagonal = namespace(parts[0]).concat(parts)
        check_ones(diagonal)
        return diagonal

    def _check_across_blocks(self) -> None:
        """On samples from all over, in runs of unequal length, which show a transposed result."""
        rows = np.unique(np.linspace(0, self.n - 1, _SIDE).astype(int))
        half = slice(0, (len(rows) + 1) // 2)
        values = self._values(rows, rows)
        whole, allowed = to_numpy(values), tolerance(values)
        _check_range(values, rows, rows)
        _check_symmetry(whole, rows, allowed)
        part = to_numpy(self._values(rows[half], rows))
        corner = to_numpy(self._values(rows[half], rows[half]))
        for again, first in ((part, whole[half]), (corner, whole[half, half])):
            gaps = np.abs(again - first)
            if not gaps.max() <= allowed:
                i, j = np.unravel_index(gaps.argmax(), gaps.shape)
                raise InputError(
                    f"items {rows[i]} and {rows[j]} have a similarity of {first[i, j]:g} in one "
                    f"block and {again[i, j]:g} in another. The kernel sees a few samples at a "
                    "time, so find any bandwidth, mean or vocabulary beforehand, on them all."
                )


def _sliceable(samples: Any) -> Any:
    """Numbers as an array, and any other samples as a list."""
    is_array = isinstance(samples, np.ndarray) or has_device(samples) or is_sparse(samples)
    if is_array and samples.ndim and samples.shape[0]:
        if is_sparse(samples) or has_device(samples):
            return _checks.numbers(samples, _checks.SAMPLES)
        if samples.dtype.kind in "biufc" and not np.ma.is_masked(samples):
            return np.asarray(samples)
    items = items_of(samples)
    if is_sparse(items[0]):
        return concatenated(items)
    if not isinstance(items[0], str):  # long texts would make a huge array before it is refused
        with suppress(InputError, TypeError):
            return _checks.numbers(items, _checks.SAMPLES)
    return items


def _check_finite(block: Array, rows: Array, columns: Array) -> None:
    is_bad = ~np.isfinite(block)
    if is_bad.any():
        i = int(is_bad.sum(axis=1).argmax())  # a bad sample spoils its whole row
        j = int(is_bad[i].argmax())
        raise RowError(
            int(rows[i]),
            f"has a similarity of {block[i, j]:g} to item {columns[j]}. "
            "Remove it, or make the kernel finite there.",
        )


def _check_range(values: Array, rows: Array, columns: Array) -> None:
    sizes = abs(values)
    if 0 in sizes.shape or namespace(sizes).max(sizes) <= 1 + tolerance(values):
        return
    block = to_numpy(values)
    _check_finite(block, rows, columns)
    i, j = np.unravel_index(np.abs(block).argmax(), block.shape)
    raise InputError(
        f"items {rows[i]} and {columns[j]} have a similarity of {block[i, j]:g}, so the matrix "
        "is not positive semidefinite. Use a similarity that lies between -1 and 1."
    )


def _check_symmetry(block: Array, places: Array, allowed: float) -> None:
    gaps = np.abs(block - block.T)
    if gaps.max() > allowed * max(1, np.abs(block).max()):
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"the similarity is not symmetric: items {places[i]} and {places[j]} have "
            f"{block[i, j]:g} one way and {block[j, i]:g} the other. "
            "Average the two, as in (f(a, b) + f(b, a).T) / 2."
        )
