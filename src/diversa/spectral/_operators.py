"""Matrices with the spectrum we want, in the one form that Lanczos needs: times a block.

Vectors are the rows of a block throughout.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from diversa import _memory, _threads
from diversa._arrays import (
    ITEMSIZE,
    Array,
    Precision,
    cast,
    on_host,
    scalar,
    slices,
    to_numpy,
)
from diversa.kernels._base import Features, Similarity
from diversa.spectral import _order_two


@dataclass(frozen=True)
class Operator:
    """A symmetric size x size matrix A without negative eigenvalues."""

    times: Callable[[Array], Array]
    size: int
    precision: Precision
    #: Any array on the device that ``times`` works on.
    like: Array
    trace: float = 1.0
    #: The trace of A^2, if it is known.
    squares: float | None = None


def operator(similarity: Similarity, precision: Precision, *, with_squares: bool) -> Operator:
    if not isinstance(similarity, Features):
        return _tiled(similarity, precision)
    squares = None
    if with_squares or _order_two.is_cheap(similarity):
        squares = scalar(_order_two.sum_of_squares(similarity, precision))
    roots = cast(similarity.xp.sqrt(similarity.proportions()), precision)
    build = _sparse_product if similarity.sparse else _dense_product
    times, size = build(similarity, roots, precision)
    return Operator(times, size, precision, roots, squares=squares)


def _tiled(similarity: Similarity, precision: Precision) -> Operator:
    """Holds the tiles on and above the diagonal, and uses each twice while it is in cache."""
    xp, n = similarity.xp, similarity.n
    _require_room(similarity, precision)
    block, p = similarity.blocks(precision), similarity.proportions()
    roots = cast(xp.sqrt(p), precision)
    # A thread takes a band of tiles at a time. The longest come first, which evens the load.
    parts = slices(n, similarity.tile)
    bands: list[list[Array]] = []
    squares: list[float] = []

    def build(i: int) -> tuple[list[Array], float]:
        band, total = [], 0.0
        for columns in parts[i:]:
            band.append(block(parts[i], columns))
            total += scalar(_order_two.tile_squares(band[-1], parts[i], columns, p))
        return band, total

    def keep(built: tuple[list[Array], float]) -> None:
        bands.append(built[0])
        squares.append(built[1])

    indices, threaded = range(len(parts)), similarity.threaded
    _threads.for_each(build, indices, keep, threaded=threaded, stage="Comparing samples")

    def times(vectors: Array) -> Array:
        vectors = vectors * roots
        result = xp.zeros_like(vectors)

        def band_times(i: int) -> tuple[int, Array]:
            pieces = [vectors[:, parts[i]] @ bands[i][0]]
            for columns, tile in zip(parts[i + 1 :], bands[i][1:], strict=True):
                pieces.append(vectors[:, parts[i]] @ tile)
                pieces[0] += vectors[:, columns] @ tile.T
            return parts[i].start, xp.concat(pieces, axis=1)

        def add(part: tuple[int, Array]) -> None:
            result[:, part[0] :] += part[1]

        _threads.for_each(band_times, indices, add, threaded=threaded)
        return result * roots

    diagonal = np.concatenate([to_numpy(band[0].diagonal()) for band in bands])
    return Operator(times, n, precision, roots, float(diagonal @ to_numpy(p)), sum(squares))


def _require_room(similarity: Similarity, precision: Precision) -> None:
    n, per_entry = similarity.n, ITEMSIZE[precision] / 2
    if similarity.stored and (similarity.tile >= n or similarity.data.dtype == precision):
        return  # the tiles are sparse, or views of the user's matrix
    if on_host(similarity.data) and not _memory.fits(per_entry * n * n):
        _memory.require(
            per_entry * n * n,
            f"the similarity matrix of {n:,} samples",
            f"About {_memory.largest_square(1.1 * per_entry):,} samples would fit: score a random "
            "sample. The cosine kernel, and q=2 alone with any built-in kernel, need no such "
            "matrix.",
        )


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
    parts = slices(features.n, max(16, 2**21 // features.dim))

    def over_blocks(
        work: Callable[[slice, Array], Array], collect: Callable[[Array], None]
    ) -> None:
        _threads.for_each(
            lambda rows: work(rows, features.rows(rows, precision)),
            parts,
            collect,
            threaded=features.threaded,
        )

    def total(work: Callable[[slice, Array], Array]) -> Array:
        sums: Array = 0

        def add(part: Array) -> None:
            nonlocal sums
            sums = sums + cast(part, "float64")

        over_blocks(work, add)
        return cast(sums, precision)

    def in_features(vectors: Array) -> Array:
        return total(lambda rows, x: ((vectors @ x.T) * roots[rows] ** 2) @ x)

    def in_samples(vectors: Array) -> Array:
        inner = total(lambda rows, x: (vectors[:, rows] * roots[rows]) @ x)
        pieces: list[Array] = []
        over_blocks(lambda _, x: inner @ x.T, pieces.append)
        return features.xp.concat(pieces, axis=1) * roots

    return (in_features, features.dim) if features.dim <= features.n else (in_samples, features.n)
