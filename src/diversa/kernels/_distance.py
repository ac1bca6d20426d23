"""Kernels that decay with distance."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import (
    EPSILON,
    Array,
    Precision,
    Rows,
    cast,
    densify,
    has_device,
    is_sparse,
    is_tensor,
    namespace,
    scalar,
    slices,
    squared_lengths,
    stacked,
    storage_epsilon,
    take,
    to_numpy,
)
from diversa._core._errors import InputError, Message
from diversa._core._threads import importing
from diversa.kernels._base import Kernel, register
from diversa.kernels._similarity import Block, Similarity, Vicinity
from diversa.kinds._numbers import NUMBERS

SUBSAMPLE = 1000


def bandwidth_rows(present: Array) -> Array:
    """Those of these rows that the default bandwidth is found on."""
    if len(present) <= SUBSAMPLE:
        return present
    # A fixed seed: the kernel is part of the quantity, which must not depend on ``rng``.
    return np.sort(np.random.default_rng(0).choice(present, SUBSAMPLE, replace=False))


def median_distance(samples: Similarity, metric: str) -> float:
    """The median over pairs of unequal rows. A row of weight 2 counts as two rows."""
    p = to_numpy(samples.proportions())
    present = np.flatnonzero(p)
    chosen = bandwidth_rows(present)
    distances = _pairwise(_take(samples, chosen), metric)
    if not distances.any() and len(chosen) < len(present):
        chosen = np.append(chosen[:1], unlike_rows(samples, chosen[:1], present))
        distances = _pairwise(_take(samples, chosen), metric)
    if not distances.any():
        return 1.0  # all rows are the same, and every bandwidth gives a score of 1
    i, j = np.triu_indices(len(chosen), 1)
    apart = distances > 0
    return _weighted_median(distances[apart], (p[chosen][i] * p[chosen][j])[apart])


def _take(samples: Similarity, indices: Array) -> Array:
    x = samples.flat(indices)
    return cast(x if is_sparse(x) else to_numpy(x), "float64")


def unlike_rows(samples: Similarity, one: Array, candidates: Array) -> Array:
    """Some rows that differ from this one, for data that is nearly all copies of it."""
    unlike = []
    for part in slices(len(candidates), SUBSAMPLE):
        rows = candidates[part]
        differences = _take(samples, rows) != _take(samples, np.repeat(one, len(rows)))
        unlike.append(rows[differences.sum(axis=1) > 0])
    return np.concatenate(unlike)[:SUBSAMPLE]


def _pairwise(x: Array, metric: str) -> Array:
    """The distances above the diagonal, row by row, with equal rows at exactly 0."""
    scale = 2.0 ** (np.frexp(abs(x).max())[1] - 1)  # exact, and keeps squares in range
    x = x / scale
    if not is_sparse(x):
        return _dense_pairwise(x, metric) * scale
    with importing:
        from sklearn.metrics import pairwise_distances

    # An offset would cancel in the expanded distances, and only a full column can have one.
    full = np.bincount(x.indices, minlength=x.shape[1]) == x.shape[0]
    x.data -= (x[:1].toarray()[0] * full)[x.indices]
    above = np.triu_indices(x.shape[0], 1)
    distances = pairwise_distances(x, metric="cityblock")[above]
    if metric != "cityblock":
        distances = pairwise_distances(x, metric=metric)[above] * (distances > 0)
    return distances * scale


def _dense_pairwise(x: Array, metric: str) -> Array:
    from scipy.spatial.distance import pdist

    if metric != "euclidean" or x.shape[1] <= 32:
        return pdist(x, metric)
    # Wide rows go far faster as a product. Close pairs cancel in it, and are subtracted instead.
    centered = x - x.mean(axis=0)
    products, (i, j) = centered @ centered.T, np.triu_indices(len(x), 1)
    sizes = products.diagonal()[i] + products.diagonal()[j]
    squares = sizes - 2 * products[i, j]
    close = np.flatnonzero(squares <= 1e-2 * sizes)
    if len(close) > len(squares) / 8:
        return pdist(x, metric)
    for part in slices(len(close), max(1, 2**20 // x.shape[1])):
        squares[close[part]] = squared_lengths(x[i[close[part]]] - x[j[close[part]]])
    return np.sqrt(squares)


def _weighted_median(values: Array, weights: Array) -> float:
    ascending = np.argsort(values)
    values, reached = values[ascending], np.cumsum(weights[ascending])
    # Where the halfway point falls between two values, take their mean, as np.median does.
    ends = np.searchsorted(reached, reached[-1] * np.array([0.5 - 1e-10, 0.5 + 1e-10]))
    return float(values[ends].mean())


# Exponents stop here: far below round-off, yet above the subnormals that slow BLAS down.
_FLOOR: dict[Precision, float] = {"float32": -40.0, "float64": -200.0}
# The most round-off that a similarity may carry, in units of the precision's epsilon.
_SLACK = 32
# Mending makes the host wait for a device. So there, tiles may be off by 1e-10 before it starts.
_TILE_REACH = 2**19


@dataclass(frozen=True)
class _DistanceKernel(Kernel):
    bandwidth: float | None = None
    sample_kind = NUMBERS

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            object.__setattr__(self, "bandwidth", _checks.positive(self.bandwidth, "bandwidth"))

    def description(self) -> str:
        if self.bandwidth is None:
            return super().description()
        return f"{self.name} kernel of bandwidth {self.bandwidth:.6g}"


@register
@dataclass(frozen=True)
class RBF(_DistanceKernel):
    """``exp(-d**2 / (2 * bandwidth**2))``, where d is the Euclidean distance.

    Parameters
    ----------
    bandwidth
        The distance over which samples stop being alike. By default it is the median non-zero
        distance among at most 1,000 rows, and ``Spectrum.kernel`` shows the result. Scores compare
        only at one bandwidth.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.spectrum([[0.0], [3.0], [4.0]], kernel="rbf").kernel
    RBF(bandwidth=3.0)
    """

    name: ClassVar[str] = "rbf"
    streaming_substitute = Message(
        "RandomFourier(bandwidth)", "--kernel fourier with a --bandwidth"
    )

    def bound_to(self, samples: Any, weights: Any) -> Similarity:
        return _Gaussian(self, samples, weights)


@register
@dataclass(frozen=True)
class Laplacian(_DistanceKernel):
    """``exp(-d / bandwidth)``, where d is the Manhattan distance.

    Parameters
    ----------
    bandwidth
        By default the median non-zero Manhattan distance, found as for ``RBF``.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.vendi([0, 0, 10, 10, 20, 20], kernel=dv.kernels.Laplacian(1)), 6)
    3.0
    """

    name: ClassVar[str] = "laplacian"

    def bound_to(self, samples: Any, weights: Any) -> Similarity:
        return _Exponential(self, samples, weights)


class _Distances(Similarity):
    metric: ClassVar[str]

    def __init__(self, kernel: _DistanceKernel, samples: Any, weights: Any) -> None:
        super().__init__(kernel, _checks.rows(samples, scalars=True), weights)
        _checks.finite_rows(self.data)
        self.bandwidth = kernel.bandwidth or median_distance(self, self.metric)
        self.kernel = type(kernel)(self.bandwidth)

    @property
    def _pairs_at_a_time(self) -> int:
        return max(1, 2**16 // self.row_entries)

    def _differences(self, rows: Array, columns: Array) -> Array:
        """Between the samples of each pair, in bandwidths."""
        a, b = cast(self.flat(rows), "float64"), cast(self.flat(columns), "float64")
        return (a - b) / self.bandwidth


class _Exponential(_Distances):
    metric = "cityblock"

    def blocks(self, precision: Precision) -> Block:
        self.require_copies(1, "float64")
        x = cast(self.flat(), "float64")
        return lambda rows, columns: _decay(
            _manhattan(take(x, rows), take(x, columns)) / -self.bandwidth, precision
        )

    def vicinity(self, similarity: float) -> Vicinity:
        # A Euclidean distance is never longer than the Manhattan one.
        return Vicinity(self.flat, -math.log(similarity) * self.bandwidth)

    def _paired(self, rows: Array, columns: Array) -> Array:
        return np.exp(-abs(self._differences(rows, columns)).sum(axis=1))


class _Gaussian(_Distances):
    """Expands ``-|a - b|^2 / 2`` as ``a.b - |a|^2 / 2 - |b|^2 / 2``, to make it a product.

    That cancels badly for close points far from the origin. So the data is centred, the product
    is taken in float64 unless float32 is safe, and what is still unsafe is subtracted directly.
    """

    metric = "euclidean"

    def vicinity(self, similarity: float) -> Vicinity:
        return Vicinity(self.flat, math.sqrt(-2 * math.log(similarity)) * self.bandwidth)

    def _paired(self, rows: Array, columns: Array) -> Array:
        return np.exp(squared_lengths(self._differences(rows, columns)) / -2)

    def blocks(self, precision: Precision) -> Block:
        x, halves, reach = self._points(precision)
        if precision == "float32" and not reach <= _SLACK:
            del x
            x, halves, reach = self._points("float64")
        if not math.isfinite(reach):
            raise InputError(
                f"the bandwidth {self.bandwidth:g} is over 1e150 times smaller than the data. "
                "Pass a larger bandwidth."
            )
        safe_reach = _SLACK * EPSILON[precision] / storage_epsilon(x)

        def block(rows: Rows, columns: Rows) -> Array:
            exponents = densify(take(x, rows) @ take(x, columns).T)
            down, across = take(halves, rows)[:, None], take(halves, columns)[None, :]
            exponents -= down
            exponents -= across
            is_tile = has_device(x) and tuple(exponents.shape) != (self.n, self.n)
            if reach > safe_reach and (reach > _TILE_REACH or not is_tile):
                self._mend(exponents, (down + across) / safe_reach, rows, columns, precision)
            return _decay(exponents, precision)

        return block

    def _points(self, precision: Precision) -> tuple[Array, Array, float]:
        """The centred rows in bandwidths, half their squared lengths, and the longest's square."""
        self.require_copies(1, precision)
        xp, size = self.xp, max(1, 2**17 // self.width) * (1 if self.threaded else 64)

        def centered(rows: slice) -> Array:
            with np.errstate(all="ignore"):
                part = cast(self.flat(rows), "float64") - origin
                part /= self.bandwidth
                return cast(part, precision)

        def halved(points: Array) -> Array:
            with np.errstate(all="ignore"):
                return squared_lengths(cast(points, "float64")) / 2

        with np.errstate(all="ignore"):
            if is_sparse(self.data):
                x = cast(cast(self.data, "float64") / self.bandwidth, precision)
                halves = halved(x)
            else:
                some = self.flat(slice(0, self.n, -(-self.n // 256)))
                origin = xp.mean(cast(some, "float64"), axis=0)
                x = stacked(centered, self.n, size, threaded=True)
                halves = stacked(lambda rows: halved(take(x, rows)), self.n, size, threaded=True)
            return x, cast(halves, precision), 2 * scalar(xp.max(halves))

    def _mend(
        self, exponents: Array, excess: Array, rows: Rows, columns: Rows, precision: Precision
    ) -> None:
        """Recompute the pairs whose error, similarity x ``excess``, may pass what is allowed."""
        xp = self.xp
        at_most = exponents + excess * (16 * _SLACK * EPSILON[precision])
        unsafe = (excess > 1) & (at_most > -xp.log(excess + 1))
        (i, j), down, across = xp.nonzero(unsafe), self.flat(rows), self.flat(columns)

        def exact(part: slice) -> Array:
            a, b = cast(take(down, i[part]), "float64"), cast(take(across, j[part]), "float64")
            return squared_lengths((a - b) / self.bandwidth) / -2

        if i.shape[0]:
            exponents[unsafe] = stacked(exact, i.shape[0], max(1, 2**18 // min(self.width, 2**12)))


def _manhattan(a: Array, b: Array) -> Array:
    if is_tensor(a):
        import torch

        return torch.cdist(a, b, p=1)
    if has_device(a):
        return sum(abs(a[:, k, None] - b[None, :, k]) for k in range(a.shape[1]))
    if is_sparse(a):
        with importing:
            from sklearn.metrics.pairwise import manhattan_distances

        return manhattan_distances(a, b)
    from scipy.spatial.distance import cdist

    return cdist(a, b, "cityblock")


def _decay(exponents: Array, precision: Precision) -> Array:
    """``exp``, reusing the memory of a NumPy argument."""
    if has_device(exponents):
        xp = namespace(exponents)
        return xp.exp(cast(xp.clip(exponents, _FLOOR[precision], 0.0), precision))
    exponents = cast(np.clip(exponents, _FLOOR[precision], 0.0, out=exponents), precision)
    return np.exp(exponents, out=exponents)
