"""The Nyström solver: the top of the spectrum, from every row's similarity to some landmarks.

With C the n x m similarities to the landmarks and W their own matrix, K is about C W^-1 C'. That
never exceeds K, and has the spectrum of the m x m matrix W^-1/2 C'PC W^-1/2. It takes time as
n m^2, and 48 m^2 bytes beside one copy of the data.
"""

import math
from typing import NamedTuple

import numpy as np

from diversa._core import _progress, _threads
from diversa._core._arrays import (
    EPSILON,
    Array,
    Precision,
    cast,
    densify,
    move_like,
    namespace,
    slices,
    take,
    to_numpy,
)
from diversa._core._errors import argument
from diversa.kernels._similarity import Similarity
from diversa.spectral._scores import Eigenvalues, Scores, check_semidefinite, effective_number
from diversa.spectral._trend import Trend

_BLOCK_ROWS = 4096
_ROUND_OFF = 1e-5
# More landmarks move mass both up and down the spectrum. Under uneven weights the two can cancel
# in the trend, which then showed nothing of errors of up to 6% of the way to the upper limit.
_HEADROOM = 0.1
# Past this ratio of the largest weight to the median, float32 loses what the light samples add.
_FLOAT32_WEIGHTS = 1e4


def draw_landmarks(similarity: Similarity, count: int, rng: "np.random.Generator") -> Array:
    """By weight, and in random order, so that the first few are a sample too."""
    p = to_numpy(similarity.proportions())
    present = np.flatnonzero(p)
    keys = np.log(rng.exponential(size=len(present))) - np.log(p[present])
    return present[np.argsort(keys)[:count]]


def whitening(similarity: Similarity, matrix: Array, precision: Precision) -> Array:
    """W^-1/2 of the landmarks' matrix, less the directions that round-off would rule."""
    xp = namespace(matrix)
    values, vectors = xp.linalg.eigh(matrix)
    ascending, epsilon = to_numpy(values), EPSILON[precision]
    size = len(ascending)
    if similarity.from_user:
        epsilon = max(epsilon, similarity.epsilon)
        check_semidefinite(-ascending[ascending < 0].sum() / size, size, epsilon)
    floor = max(1e-11 * ascending[-1], 8 * epsilon * math.sqrt(size), -4 * ascending[0])
    first = min(int(np.searchsorted(ascending, floor)), size - 1)
    return vectors[:, first:] / xp.sqrt(values[first:])


def solve(
    similarity: Similarity,
    truncate: int,
    count: int,
    precision: Precision,
    rng: "np.random.Generator",
) -> Trend:
    p = to_numpy(similarity.proportions())
    if p.max() > _FLOAT32_WEIGHTS * np.median(p[p > 0]):
        precision = "float64"
    landmarks = draw_landmarks(similarity, count, rng)
    m = len(landmarks)
    similarity.require_memory(
        48 * m * m,
        f"the Nyström solver with {m:,} landmarks",
        "Lower " + argument("truncate") + " or " + argument("landmarks") + ".",
    )
    among_landmarks, products = _sums(similarity, move_like(landmarks, similarity.data), precision)

    def top(size: int) -> _Top:
        _progress.report("Finding eigenvalues")
        root = whitening(similarity, among_landmarks[:size, :size], precision)
        values = similarity.xp.linalg.eigvalsh(root.T @ products[:size, :size] @ root)
        return _Top.of(to_numpy(values)[::-1], min(truncate, similarity.ceiling), precision)

    finest = top(m)
    coarser = [[top(m // k).scores()] for k in (2, 4) if m >= 4]
    return Trend(finest.scores(), coarser, finest.limits, _ROUND_OFF, _HEADROOM)


def _sums(similarity: Similarity, landmarks: Array, precision: Precision) -> tuple[Array, Array]:
    """W and C'PC. The second is summed in float64, since whitening magnifies its round-off."""
    block, roots = similarity.blocks(precision), similarity.xp.sqrt(similarity.proportions())
    among_landmarks = cast(densify(block(landmarks, landmarks)), "float64")
    total = similarity.xp.zeros_like(among_landmarks)

    def product(rows: slice) -> Array:
        part = densify(block(rows, landmarks)) * take(roots, rows)[:, None]
        return part.T @ part

    parts, threaded = slices(similarity.n, _BLOCK_ROWS), similarity.threaded
    _threads.for_each(product, parts, total.__iadd__, threaded=threaded, stage="Comparing samples")
    return among_landmarks, total


class _Top(NamedTuple):
    """Lower bounds on the top eigenvalues, and the mass that the landmarks did not see."""

    values: Array
    unseen: float

    @classmethod
    def of(cls, values: Array, count: int, precision: Precision) -> "_Top":
        noise = 64 * max(EPSILON[precision], 1e-12)
        values = values[values > noise * values[0] / len(values)]
        unseen = float(1 - values.sum())
        if unseen <= noise:  # the landmarks span all the data
            return cls(values[:count] / values.sum(), 0.0)
        return cls(np.pad(values[:count], (0, max(count - len(values), 0))), unseen)

    def scores(self) -> Scores:
        return Eigenvalues(self.values).truncated(len(self.values))

    def limits(self, q: float) -> tuple[float, float]:
        """The unseen mass may all belong to the top eigenvalue, or level the lowest ones."""
        count = len(self.values)
        steepest = self.values + max(1 - self.values.sum() - self.unseen, 0) / count
        steepest[0] += self.unseen
        # Water finds the lowest level that any number of the last values can be raised to.
        tails = np.cumsum(self.values[::-1]) + 1 - self.values.sum()
        flattest = np.maximum(self.values, np.min(tails / np.arange(1, count + 1)))
        low, high = (effective_number(p[p > 0], p[p > 0], q) for p in (steepest, flattest))
        return float(low) * (1 - _ROUND_OFF), float(high) * (1 + _ROUND_OFF)
