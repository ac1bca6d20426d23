"""What a drift along the rows does to a forecast.

The rows cannot tell whether they were sorted after a fair draw, or came from a source that changes
as it goes. So the interval is widened to hold for both.
"""

import math
from typing import NamedTuple

import numpy as np

from diversa.curate._forecast import Forecast, Level, forecast_of, ordered_halvings
from diversa.curate._order import has_order
from diversa.kernels._similarity import Similarity
from diversa.spectral._result import Spectrum

#: Chance moves the halves' gap by about this over the number of samples.
_GAP_NOISE = 2.0
#: A drift is ignored if it moves neither end of the log score of twice the samples by this much.
_SLIGHT = 0.02
_ROUND_OFF = 1e-9


class Drift(NamedTuple):
    """Three ways in which a source may go on as it began."""

    #: New runs of related rows follow: the forecast from runs of consecutive rows.
    by_runs: Forecast
    #: It moves on steadily: how far the log score of each half lies under a random half's.
    gap: float
    #: It narrows or broadens: what that adds to the log score for each sample's worth of rows.
    tilt: float

    def widened(self, low: float, high: float, span: float) -> tuple[float, float]:
        """The ends of the log score's interval, from those of shuffled rows."""
        tilted = self.tilt * math.expm1(span)
        low += min(tilted, 0)
        high += max(tilted, 0) + self._moved(span)
        runs_low, runs_high = self.by_runs.ends(span)
        log_size = math.log(self.by_runs.n) + span
        return min(low, runs_low), min(max(high, runs_high), log_size)

    def _moved(self, span: float) -> float:
        """What a steady move adds to the log score.

        The score grows as the rows' spread along the move. The move's share of that variance grows
        as the square of the size, so a half has a quarter of it.
        """
        share = min(4 / 3 * -math.expm1(-2 * self.gap), 1)
        return span + math.log(share + (1 - share) * math.exp(-2 * span)) / 2


def drift_of(
    similarity: Similarity, whole: Spectrum, shuffled: list[Level], rng: np.random.Generator
) -> Drift | None:
    """None if the rows' order could be a random one, or hardly matters."""
    if not has_order(similarity, rng):
        return None
    ordered = ordered_halvings(similarity, whole, rng)
    gap = max(float(shuffled[1].logs.mean() - ordered[1].logs.mean()), 0)
    drift = Drift(forecast_of(ordered), gap + _GAP_NOISE / similarity.n, _tilt(ordered))
    ends = forecast_of(shuffled).ends(math.log(2))
    moves = np.subtract(drift.widened(*ends, math.log(2)), ends)
    return drift if abs(moves).max() > _SLIGHT else None


def _tilt(ordered: list[Level]) -> float:
    """The rise from the first half to the second, as far as the shortest runs lie on a line."""
    (first, second), runs = ordered[1].logs, ordered[-1].logs
    if runs.std() < _ROUND_OFF:
        return 0
    explained = np.corrcoef(runs, np.arange(len(runs)))[0, 1] ** 2
    return float(2 * (second - first) * explained)
