"""Kernels that decay with distance."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from diversa import _checks
from diversa._arrays import (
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
    squared_lengths,
    stacked,
    storage_epsilon,
    take,
)
from diversa._errors import InputError
from diversa._locks import importing
from diversa._messages import Message
from diversa.kernels._bandwidth import median_distance
from diversa.kernels._base import Kernel
from diversa.kernels._registry import register
from diversa.kernels._similarity import Block, Similarity, Vicinity
from diversa.kinds._numbers import NUMBERS

# Exponents stop here: far below round-off, yet above the subnormals that slow BLAS down.
_FLOOR: dict[Precision, float] = {"float32": -40.0, "float64": -200.0}
# The most round-off that a similarity may carry, in units of the precision's epsilon.
_SLACK = 32
# Mending makes the host wait for a device. So there, tiles may be off by 1e-10 before it starts.
_TILE_REACH = 2**19


@dataclass(frozen=True)
class _DistanceKernel(Kernel):
    bandwidth: float | None = None
    _kind = NUMBERS

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            object.__setattr__(self, "bandwidth", _checks.positive(self.bandwidth, "bandwidth"))

    def _describe(self) -> str:
        if self.bandwidth is None:
            return super()._describe()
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
    _streaming_substitute = Message(
        "RandomFourier(bandwidth)", "--kernel fourier with a --bandwidth"
    )

    def _bind(self, samples: Any, weights: Any) -> Similarity:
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

    def _bind(self, samples: Any, weights: Any) -> Similarity:
        return _Exponential(self, samples, weights)


class _Distances(Similarity):
    metric: ClassVar[str]

    def __init__(self, kernel: _DistanceKernel, samples: Any, weights: Any) -> None:
        super().__init__(kernel, _checks.rows(samples, scalars=True), weights)
        _checks.finite_rows(self.data)
        self.bandwidth = kernel.bandwidth or median_distance(self, self.metric)
        self.kernel = type(kernel)(self.bandwidth)

    def storage_noise(self, size: int, largest: float) -> float:
        return 0.0  # distinct points have full rank, however they were rounded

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
        with importing:
            import torch

        return torch.cdist(a, b, p=1)
    if has_device(a):
        return sum(abs(a[:, k, None] - b[None, :, k]) for k in range(a.shape[1]))
    if is_sparse(a):
        with importing:
            from sklearn.metrics.pairwise import manhattan_distances

        return manhattan_distances(a, b)
    with importing:
        from scipy.spatial.distance import cdist

    return cdist(a, b, "cityblock")


def _decay(exponents: Array, precision: Precision) -> Array:
    """``exp``, reusing the memory of a NumPy argument."""
    if has_device(exponents):
        xp = namespace(exponents)
        return xp.exp(cast(xp.clip(exponents, _FLOOR[precision], 0.0), precision))
    exponents = cast(np.clip(exponents, _FLOOR[precision], 0.0, out=exponents), precision)
    return np.exp(exponents, out=exponents)
