"""Matrices with the spectrum we want, in the one form that Lanczos needs: times a block.

Vectors are the rows of a block throughout.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _memory, _threads
from diversa._core._arrays import (
    ITEMSIZE,
    Array,
    Precision,
    cast,
    densify,
    diagonal_of,
    move_like,
    scalar,
    slices,
    take,
    to_numpy,
)
from diversa.kernels._similarity import Features, Similarity
from diversa.spectral._exact import squares_are_cheap, sum_of_squares, tile_squares


@dataclass
class Operator:
    """A symmetric size x size matrix A without negative eigenvalues."""

    times: Callable[[Array], Array]
    size: int
    precision: Precision
    #: Any array on the device that ``times`` works on.
    like: Array
    #: The traces of A and, if it is known, of A^2. They are right after the first product.
    trace: float = 1.0
    squares: float | None = None


def of_features(features: Features, precision: Precision, *, with_squares: bool) -> Operator:
    squares = None
    if with_squares or squares_are_cheap(features):
        squares = scalar(sum_of_squares(features, precision))
    roots = cast(features.xp.sqrt(features.proportions()), precision)
    build = _sparse_product if features.sparse else _dense_product
    times, size = build(features, roots, precision)
    return Operator(times, size, precision, roots, squares=squares)


def _sparse_product(
    features: Features, roots: Array, precision: Precision
) -> tuple[Callable[[Array], Array], int]:
    """M'M V, with X turned so that V is on its shorter side.

    A band of M's rows at a time: the long side's product is never held, and V stays in cache.
    """
    x = features.rows(slice(0, features.n), precision)
    if x.shape[1] > x.nnz:  # hashed features leave most columns empty
        used, indices = np.unique(x.indices, return_inverse=True)
        x = type(x)((x.data, indices, x.indptr), shape=(features.n, len(used)))
    x = type(x)((x.data * np.repeat(roots, np.diff(x.indptr)), x.indices, x.indptr), shape=x.shape)
    x = x.T.tocsr() if x.shape[0] <= x.shape[1] else x
    size, work = x.shape[1], x.indptr + np.arange(x.shape[0] + 1)
    cuts = np.searchsorted(work, np.arange(0, work[-1], max(2**16, 16 * size)))
    bands = [x[start:stop] for start, stop in pairwise(np.unique([*cuts, x.shape[0]]))]

    def times(vectors: Array) -> Array:
        result = np.zeros_like(vectors)
        for some in slices(len(vectors), 32):
            columns = np.ascontiguousarray(vectors[some].T)
            total = np.zeros_like(columns)
            product = partial(_band_product, columns)
            _threads.for_each(product, bands, total.__iadd__, threaded=True)
            result[some] = total.T
        return result

    return times, size


def _band_product(columns: Array, band: Array) -> Array:
    return band.T @ (band @ columns)


def _dense_product(
    features: Features, roots: Array, precision: Precision
) -> tuple[Callable[[Array], Array], int]:
    """The same for dense features, which are scaled a block at a time and never copied whole."""
    xp, parts = features.xp, slices(features.n, max(16, 2**21 // features.dim))

    def over_blocks(work: Callable[[slice, Array], Array], collect: Any = None) -> list[Array]:
        def of_block(rows: slice) -> Array:
            return work(rows, features.rows(rows, precision))

        return _threads.for_each(of_block, parts, collect, threaded=features.threaded)

    def total(count: int, work: Callable[[slice, Array], Array]) -> Array:
        sums = xp.zeros((count, features.dim), dtype=xp.float64, device=roots.device)
        over_blocks(work, sums.__iadd__)
        return cast(sums, precision)

    def in_features(vectors: Array) -> Array:
        return total(vectors.shape[0], lambda rows, x: ((vectors @ x.T) * roots[rows] ** 2) @ x)

    def in_samples(vectors: Array) -> Array:
        inner = total(vectors.shape[0], lambda rows, x: (vectors[:, rows] * roots[rows]) @ x)
        return xp.concat(over_blocks(lambda _, x: inner @ x.T), axis=1) * roots

    return (in_features, features.dim) if features.dim <= features.n else (in_samples, features.n)


# A thread takes this many tiles at a time: few enough that Ctrl-C is prompt, and its results small.
_STRIP = 16
_LANDMARKS = 256
# What an entry costs beyond its product, in multiplications.
_ENTRY_COST = 100


class _Strip(NamedTuple):
    rows: slice
    columns: list[slice]

    @property
    def entries(self) -> int:
        width = self.columns[-1].stop - self.columns[0].start
        return int((self.rows.stop - self.rows.start) * width)


class _Products(NamedTuple):
    """A strip's share of the result at its rows, at its columns, and of the two traces."""

    at_rows: Array
    at_columns: list[tuple[slice, Array]]
    trace: Array
    squares: Array


class Tiles:
    """The tiles on and above the diagonal, each used twice while it is in cache.

    Those that ``leave`` has room for are kept, and the rest are computed again in every pass. The
    sums are the same either way. ``on_progress`` gets the share of a pass done.
    """

    def __init__(
        self, similarity: Similarity, precision: Precision, on_progress: Callable[[float], None]
    ) -> None:
        self._similarity, self._on_progress = similarity, on_progress
        self._block, self._p = similarity.blocks(precision), similarity.proportions()
        self._roots = cast(similarity.xp.sqrt(self._p), precision)
        parts = slices(similarity.n, similarity.tile)
        self._strips = [
            _Strip(rows, parts[j : j + _STRIP])
            for i, rows in enumerate(parts)
            for j in range(i, len(parts), _STRIP)
        ]
        #: How many entries lie before each strip, and in all.
        self._starts = np.cumsum([0, *(strip.entries for strip in self._strips)])
        self._spare = _memory.spare(getattr(similarity.data, "device", None))
        self._room = 0
        self._slab: Array = None
        self._kept: dict[int, list[Array]] = {}
        self.operator = Operator(self._times, similarity.n, precision, self._roots)

    def leave(self, reserved: float) -> None:
        """Keep as many tiles as leave these bytes for the caller."""
        precision = self.operator.precision
        entries = (self._spare - reserved) / ITEMSIZE[precision]
        room = int(np.searchsorted(self._starts[1:], entries, side="right"))
        if room == self._room:
            return
        self._room, self._slab, self._kept = room, None, {}
        if isinstance(self._similarity.data, np.ndarray) and not self._similarity.stored:
            # One allocation gets huge pages, and is sure to go back to the system when it is freed.
            self._slab = np.empty(self._starts[room], precision)

    def later_cost(self, vectors: int) -> float:
        """About the time of a pass with so many vectors once the tiles are kept, over the first."""
        computing = self._similarity.row_entries + _ENTRY_COST
        kept = self._starts[self._room] / self._starts[-1]
        return float(1 - kept * computing / (computing + 2 * vectors))

    def guesses(self, count: int, rng: "np.random.Generator") -> Array:
        """Rough leading eigenvectors, as long as sign vectors: those of a few rows, extended."""
        n, xp = self._similarity.n, self._similarity.xp
        landmarks = rng.choice(n, _LANDMARKS, p=to_numpy(self._p))
        _, vectors = np.linalg.eigh(to_numpy(densify(self._block(landmarks, landmarks))))
        leading = move_like(vectors[:, -count:].T.copy(), self._roots)
        parts = _threads.for_each(
            lambda columns: leading @ densify(self._block(landmarks, columns)),
            slices(n, 2 * self._similarity.tile),
            threaded=self._similarity.threaded,
        )
        guesses = xp.concat(parts, axis=1) * self._roots
        lengths = xp.sqrt(xp.vecdot(guesses, guesses) / n)
        return guesses / (lengths[:, None] + 1e-30)

    def _times(self, vectors: Array) -> Array:
        # As columns, the vectors of a tile lie together, and BLAS multiplies them faster.
        vectors, first = _transposed(vectors * self._roots), self.operator.squares is None
        result, trace, squares = self._similarity.xp.zeros_like(vectors), 0.0, 0.0

        def add(numbered: tuple[int, _Products]) -> None:
            nonlocal trace, squares
            i, products = numbered
            for part, product in [(self._strips[i].rows, products.at_rows), *products.at_columns]:
                result[part, :] += product
            trace, squares = trace + products.trace, squares + products.squares
            self._on_progress(self._starts[i + 1] / self._starts[-1])

        _threads.for_each(
            lambda i: (i, self._products(i, vectors, first)),
            range(len(self._strips)),
            add,
            threaded=self._similarity.threaded,
        )
        if first:
            self.operator.trace, self.operator.squares = scalar(trace), scalar(squares)
        return _transposed(result) * self._roots

    def _products(self, i: int, vectors: Array, first: bool) -> _Products:
        rows, strip = self._strips[i]
        at_rows, at_columns, trace, squares = 0, [], 0.0, 0.0
        for columns, tile in zip(strip, self._kept.get(i) or self._computed(i), strict=True):
            at_columns.append((columns, tile.T @ take(vectors, rows)))
            if columns != rows:
                at_rows = at_rows + tile @ take(vectors, columns)
            elif first:
                trace = cast(diagonal_of(tile), "float64") @ self._p[rows]
            if first:
                squares = squares + tile_squares(tile, rows, columns, self._similarity)
        return _Products(at_rows, at_columns, trace, squares)

    def _computed(self, i: int) -> Iterator[Array]:
        """The tiles of a strip, which are kept if there is room."""
        strip, start, made = self._strips[i], self._starts[i], []
        for columns in strip.columns:
            tile = self._block(strip.rows, columns)
            yield tile
            if i >= self._room:
                continue
            if self._slab is not None and isinstance(tile, np.ndarray):
                tile = _moved_into(self._slab[start:], tile)
                start += tile.size
            made.append(tile)
        if made:
            self._kept[i] = made


def _moved_into(slab: Array, tile: Array) -> Array:
    """A copy at the start of the slab. It keeps the tile's layout, and so its products' digits."""
    copy = slab[: tile.size].reshape(tile.shape, order="F" if np.isfortran(tile) else "C")
    copy[...] = tile
    return copy


def _transposed(x: Array) -> Array:
    return np.ascontiguousarray(x.T) if isinstance(x, np.ndarray) else x.T
