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
    cast,
    is_sparse,
    is_tensor,
    namespace,
    scalar,
    slices,
    squared_lengths,
    storage_epsilon,
)
from diversa._errors import InputError
from diversa.kernels._bandwidth import median_distance
from diversa.kernels._base import Block, Kernel, Similarity

# Exponents stop here: far below round-off, yet above the subnormals that slow BLAS down.
_FLOOR: dict[Precision, float] = {"float32": -40.0, "float64": -200.0}
# The most round-off that a similarity may carry, in units of the precision's epsilon.
_SLACK = 32


@dataclass(frozen=True)
class _DistanceKernel(Kernel):
    bandwidth: float | None = None

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            object.__setattr__(self, "bandwidth", _checks.positive(self.bandwidth, "bandwidth"))


@dataclass(frozen=True)
class RBF(_DistanceKernel):
    """``exp(-d**2 / (2 * bandwidth**2))``, where d is the Euclidean distance.

    Without a bandwidth, it takes the median non-zero distance among at most 1,000 rows, and
    ``Spectrum.kernel`` shows the result. Scores compare only at one bandwidth.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.spectrum([[0.0], [3.0], [4.0]], kernel="rbf").kernel
    RBF(bandwidth=3.0)
    """

    name: ClassVar[str] = "rbf"

    def _bind(self, samples: Any, weights: Any) -> Similarity:
        return _Gaussian(self, samples, weights)


@dataclass(frozen=True)
class Laplacian(_DistanceKernel):
    """``exp(-d / bandwidth)``, where d is the Manhattan distance.

    Without a bandwidth, it takes the median non-zero distance, as :class:`RBF` does.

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
        for part in slices(self.n, max(1, 2**22 // self.width)):
            _checks.finite_rows(self.flat(part), part.start)
        self.bandwidth = kernel.bandwidth or median_distance(self, self.metric)
        self.kernel = type(kernel)(self.bandwidth)

    def storage_noise(self, size: int, largest: float) -> float:
        return 0.0  # distinct points have full rank, however they were rounded


class _Exponential(_Distances):
    metric = "cityblock"

    def blocks(self, precision: Precision) -> Block:
        self.require_copies(1, "float64")
        x = cast(self.flat(), "float64")
        return lambda rows, columns: _decay(
            _manhattan(x[rows], x[columns]) / -self.bandwidth, precision
        )


class _Gaussian(_Distances):
    """Expands ``-|a - b|^2 / 2`` as ``a.b - |a|^2 / 2 - |b|^2 / 2``, to make it a product.

    That cancels badly for close points far from the origin. So the data is centred, the product
    is taken in float64 unless float32 is safe, and what is still unsafe is subtracted directly.
    """

    metric = "euclidean"

    def blocks(self, precision: Precision) -> Block:
        self.require_copies(2, "float64")
        xp = self.xp
        x = cast(self.flat(), "float64")
        with np.errstate(all="ignore"):
            x = x / self.bandwidth if is_sparse(x) else _centered(x, self.bandwidth)
            halves = squared_lengths(x) / 2
        reach = 2 * scalar(xp.max(halves))
        if not math.isfinite(reach):
            raise InputError(
                f"the bandwidth {self.bandwidth:g} is over 1e150 times smaller than the data. "
                "Pass a larger bandwidth."
            )
        if reach <= _SLACK:
            x, halves = cast(x, precision), cast(halves, precision)
        safe_reach = _SLACK * EPSILON[precision] / storage_epsilon(x)

        def block(rows: slice, columns: slice) -> Array:
            exponents = x[rows] @ x[columns].T
            if is_sparse(exponents):
                exponents = exponents.toarray()
            exponents -= halves[rows, None]
            exponents -= halves[None, columns]
            if reach > safe_reach:
                sizes = halves[rows, None] + halves[None, columns]
                self._mend(exponents, sizes / safe_reach, rows.start, columns.start, precision)
            return _decay(exponents, precision)

        return block

    def _mend(
        self, exponents: Array, excess: Array, top: int, left: int, precision: Precision
    ) -> None:
        """Recompute the pairs whose error, similarity x ``excess``, may pass what is allowed."""
        xp = self.xp
        at_most = exponents + excess * (16 * _SLACK * EPSILON[precision])
        i, j = xp.nonzero((excess > 1) & (at_most > -xp.log(excess + 1)))
        for part in slices(i.shape[0], max(1, 2**18 // min(self.width, 2**12))):
            a, b = (cast(self.flat(k), "float64") for k in (top + i[part], left + j[part]))
            exponents[i[part], j[part]] = squared_lengths((a - b) / self.bandwidth) / -2


def _centered(x: Array, scale: float) -> Array:
    centered = x - namespace(x).mean(x, axis=0)
    centered /= scale
    return centered


def _manhattan(a: Array, b: Array) -> Array:
    if is_tensor(a):
        import torch

        return torch.cdist(a, b, p=1)
    if is_sparse(a):
        from sklearn.metrics.pairwise import manhattan_distances

        return manhattan_distances(a, b)
    from scipy.spatial.distance import cdist

    return cdist(a, b, "cityblock")


def _decay(exponents: Array, precision: Precision) -> Array:
    """``exp``, reusing the memory of a NumPy argument."""
    if is_tensor(exponents):
        return cast(exponents.clamp(_FLOOR[precision], 0.0), precision).exp()
    exponents = cast(np.clip(exponents, _FLOOR[precision], 0.0, out=exponents), precision)
    return np.exp(exponents, out=exponents)
