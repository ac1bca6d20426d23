"""A similarity whose blocks come from the user's function, and are checked as they come."""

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
    slices,
    take,
    to_numpy,
)
from diversa._core._errors import InputError, RowError
from diversa.kernels._matrix import check_ones, tolerance
from diversa.kernels._samples import items_of
from diversa.kernels._similarity import Block, Similarity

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
