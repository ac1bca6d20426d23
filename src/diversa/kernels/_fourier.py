"""Random Fourier features, whose cosine approximates the RBF kernel."""

import copy
import functools
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from diversa._core import _checks, _memory
from diversa._core._arrays import Array, Precision, cast, has_device, is_sparse, move_like, scalar
from diversa._core._errors import InputError, argument, message
from diversa.kernels._base import StreamingKernel, register
from diversa.kernels._distance import median_distance
from diversa.kernels._similarity import Features
from diversa.kinds._numbers import NUMBERS

# With phases under this many radians, float32 loses less than 1e-4 of one.
_FLOAT32_PHASE = 256


@register
@dataclass(frozen=True)
class RandomFourier(StreamingKernel):
    """An approximation of ``RBF(bandwidth)`` that takes time linear in the rows, and streams.

    Each row becomes the cosines and sines of its products with random frequencies (Rahimi and
    Recht 2007). The score cannot pass ``n_features``, and falls short of RBF's unless it is far
    below that. So its spectrum is never ``exact``, and its interval is one for RBF's score.

    Parameters
    ----------
    bandwidth
        As for ``RBF``. The default rests on all the samples, so a stream needs one to be given.
    n_features
        An even number: a cosine and a sine for each frequency.
    rng
        The seed of the frequencies, a whole number.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.vendi([0, 0, 10, 10], kernel=dv.kernels.RandomFourier(1.0, 512)), 1)
    2.0
    """

    bandwidth: float | None = None
    n_features: int = 2048
    rng: int = 0
    name: ClassVar[str] = "fourier"
    sample_kind = NUMBERS
    approximates = "rbf"

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            object.__setattr__(self, "bandwidth", _checks.positive(self.bandwidth, "bandwidth"))
        object.__setattr__(self, "n_features", _checks.whole(self.n_features, "n_features", 2))
        object.__setattr__(self, "rng", _checks.whole(self.rng, "rng", 0))
        if self.n_features % 2:
            raise InputError(
                argument("n_features")
                + f" is {self.n_features}, but features come in pairs. Pass an even number."
            )

    def bound_to(self, samples: Any, weights: Any) -> "FourierFeatures":
        return FourierFeatures(self, _checks.rows(samples, scalars=True), weights)

    def as_streaming(self) -> StreamingKernel | None:
        return None if self.bandwidth is None else self

    def for_stream(self) -> StreamingKernel:
        if self.bandwidth is None:
            raise InputError(
                message(
                    "the default bandwidth rests on all the samples, so it cannot stream. Pass a "
                    "bandwidth with {--bandwidth}, such as the one that rbf finds on a sample."
                )
            )
        return self

    def batch_features(self, batch: Array, weights: Any, origin: Array = None) -> Features:
        return self.bound_to(batch, weights)

    def feature_count(self, width: int) -> int:
        return self.n_features

    def description(self) -> str:
        bandwidth = f" of bandwidth {self.bandwidth:.6g}" if self.bandwidth else ""
        return f"fourier kernel{bandwidth} and {self.n_features:,} features"


class FourierFeatures(Features):
    """The cosines of all phases, and then their sines."""

    def __init__(self, kernel: RandomFourier, data: Array, weights: Any) -> None:
        super().__init__(kernel, data, weights)
        _checks.finite_rows(data)
        bandwidth = kernel.bandwidth or median_distance(self, "euclidean")
        self.kernel, self.dim = replace(kernel, bandwidth=bandwidth), kernel.n_features
        _memory.require(
            12 * self.width * self.dim,
            f"{self.dim // 2:,} frequencies of {self.width:,} columns",
            "Lower " + argument("n_features") + ".",
        )
        frequencies = _frequencies(self.width, self.dim // 2, kernel.rng) / bandwidth
        reach = self._largest() * self.width**0.5 / bandwidth
        if not reach < 1e12:
            raise InputError(
                f"the data is over 1e12 bandwidths of {bandwidth:g} from zero, where phases are "
                "round-off. Subtract its offset, or pass a larger bandwidth."
            )
        self._coarse_will_do = reach < _FLOAT32_PHASE
        self._frequencies = {"float64": move_like(frequencies, data)}
        self._frequencies["float32"] = cast(self._frequencies["float64"], "float32")

    @property
    def sparse(self) -> bool:
        return False

    def rows(self, rows: slice, precision: Precision) -> Array:
        xp, inner = self.xp, precision if self._coarse_will_do else "float64"
        phases = cast(self.flat(rows), inner) @ self._frequencies[inner]
        if inner != precision:
            phases = cast(phases % (2 * np.pi), precision)
        features = xp.concat([xp.cos(phases), xp.sin(phases)], axis=1)
        features *= (2 / self.dim) ** 0.5
        return features

    def with_frequencies(self, some: slice) -> Self:
        part = copy.copy(self)
        part._frequencies = {name: x[:, some] for name, x in self._frequencies.items()}
        part.dim = 2 * (some.stop - some.start)
        return part

    def _largest(self) -> float:
        if is_sparse(self.data):
            return float(np.abs(self.data.data.astype(float)).max(initial=0))
        xp = self.xp
        parts: Any = [self.data] if has_device(self.data) else map(self.flat, self.parts())
        if self.data.dtype == xp.bool:
            parts = (cast(part, "float32") for part in parts)
        return max(max(scalar(xp.max(part)), -scalar(xp.min(part))) for part in parts)


@functools.lru_cache(maxsize=2)
def _frequencies(width: int, count: int, seed: int) -> Array:
    """NumPy promises never to change this generator's numbers, which saved sums rest on."""
    return np.random.RandomState(seed % 2**32).standard_normal((count, width)).T.copy()
