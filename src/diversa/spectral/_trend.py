"""Approximate spectra, with an interval from how their score moves as they are refined.

Landmarks and random features both leave a bias that shrinks as their number doubles. Scores from a
half and a quarter of them come almost free, and show how much further the score has to go.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from diversa._core._arrays import Array, Precision, detached, scalar, take
from diversa.spectral import _exact
from diversa.spectral._scores import Eigenvalues, Score, Scores

# The steps still to come are taken to shrink no faster than this, whatever the last two did.
_FASTEST_SHRINK = 0.5
_SLOWEST_SHRINK = 0.95


@dataclass(frozen=True, eq=False)
class Trend:
    """``coarser`` has the scores from halves, from quarters and so on, one or several of each."""

    finest: Scores
    coarser: list[list[Scores]]
    #: At an order, what the true score cannot pass.
    limits: Callable[[float], tuple[float, float]]
    #: How far round-off may have moved the score, as a share of it.
    round_off: float
    #: The interval covers at least this share of the way up to the limit, whatever the trend.
    headroom: float = 0.0
    exact: ClassVar[bool] = False

    @property
    def eigenvalues(self) -> Array:
        return self.finest.eigenvalues

    def truncated(self, count: int) -> "Trend":
        def top(scores: Any) -> Scores:
            cut: Scores = scores.truncated(count)
            return cut

        return replace(
            self,
            finest=top(self.finest),
            coarser=[list(map(top, level)) for level in self.coarser],
            limits=lambda q: (1, min(self.limits(q)[1], count)),
        )

    def at(self, q: float) -> Score:
        finest = self.finest.at(q)
        value = scalar(finest.value)
        least, most = self.limits(q)
        least, most = min(least, value), max(most, value)
        if len(self.coarser) < 2 or q == 0:
            return Score(finest.value, least, most, False)
        logs = [np.log([scalar(part.at(q).value) for part in level]) for level in self.coarser]
        last, before = math.log(value) - logs[0].mean(), logs[0].mean() - logs[1].mean()
        shrink = min(max(abs(last) / (abs(before) + 1e-12), _FASTEST_SHRINK), _SLOWEST_SHRINK)
        ahead = 1.5 * shrink / (1 - shrink) * last
        noise = _noise(logs[-1]) if len(logs[-1]) > 1 else max(abs(last), abs(before) / 2) / 2
        down = noise - min(ahead, 0)
        up = max(noise + max(ahead, 0), self.headroom * math.log(most / value))
        low = scalar(finest.low) * math.exp(-down - self.round_off)
        high = scalar(finest.high) * math.exp(min(up + self.round_off, 100))
        return Score(finest.value, max(low, least), min(high, most), False)


def _noise(logs: Array) -> float:
    """A 99% margin for the mean of independent parts."""
    from scipy.special import stdtrit

    return float(stdtrit(len(logs) - 1, 0.995) * logs.std(ddof=1) / math.sqrt(len(logs)))


def approximation(
    scores: Scores, of_frequencies: Callable[[slice], Scores], dim: int, n: int
) -> Trend:
    counts = (2, 4, 8) if dim >= 16 else ()
    coarser = []
    for count in counts:
        cuts = [dim // 2 * i // count for i in range(count + 1)]
        coarser.append([of_frequencies(slice(start, stop)) for start, stop in pairwise(cuts)])
    # In float32, small eigenvalues are cut. Beyond 0.1% of the score, that brings a warning.
    is_coarse = isinstance(scores, Eigenvalues) and scores.doubt is not None
    return Trend(scores, coarser, lambda q: (1, n), round_off=1e-3 if is_coarse else 1e-7)


def from_covariance(matrix: Array, precision: Precision, n: int) -> Callable[[slice], Scores]:
    """Some frequencies' covariance is a part of that of them all."""
    count = matrix.shape[0] // 2

    def of_frequencies(some: slice) -> Scores:
        columns = np.r_[some, count + some.start : count + some.stop]
        part = take(take(detached(matrix), columns), columns, axis=1) * (2 * count / len(columns))
        return _exact.decompose(part, precision, n, 0, _exact.additions(n))

    return of_frequencies
