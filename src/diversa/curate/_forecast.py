"""The score of more samples, from the scores of halves, quarters and so on.

The slope s of the log score over the log size falls from 1 towards 0. Its logit is nearly a line
in the log size, so the last slopes are carried on along that line, and integrated.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa.explain._resampling import log_score, log_scores
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import Request
from diversa.spectral._result import Spectrum

#: The prediction rests on this many halvings, in which every subset is scored.
FULL_HALVINGS = 4
# The smaller sizes are only shown, and a few subsets do for that.
_SUBSETS_SHOWN = 16
# A small dataset is shuffled and halved several times over, until about this many rows are cut.
_ROWS_CUT, _MOST_CUTS = 4096, 8

# These were set on the calibration sources of benchmarks/saturation.py.
_STANDARD_ERRORS = 2.4
#: How far the line's own slope may be off.
_DECAY_DOUBT = 0.22
#: A sample may lack this many rows of some sort by chance: repeats, or new kinds.
_UNSEEN_ROWS = 2.0
_EDGE = 1e-9


class Forecast(NamedTuple):
    """The log score as a function of ``span``, the log of a size over the sample's size n."""

    n: int
    log: float
    #: The slope over the last doubling, and the rate at which its logit falls.
    slope: float
    decay: float
    #: The covariance of the log score and the slope, over samples of this size.
    covariance: Array

    def at(self, span: float) -> float:
        return self.log + _growth(self.slope, self.decay, span)

    def ends(self, span: float) -> tuple[float, float]:
        log, (down, up) = self.at(span), self.reach(span)
        return log - down, log + up

    def reach(self, span: float) -> tuple[float, float]:
        """How far down and up the score of a new sample may lie."""
        ahead = max(span, 0)
        growth = _growth(self.slope, self.decay, ahead)

        def change(slope: float, decay: float) -> float:
            return abs(_growth(slope, decay, ahead) - growth)

        step = max(math.sqrt(self.covariance[1, 1]), _EDGE)
        unseen = _UNSEEN_ROWS / self.n
        # Near a slope of 1, the decay is known only from the few rows that are alike.
        doubt = math.hypot(_DECAY_DOUBT, 1 / math.sqrt(1 + self.n * (1 - self.slope)))
        reaches = []
        for sign in (-1, 1):
            gradient = np.array([1, change(self.slope + sign * step, self.decay) / step])
            variance = gradient @ self.covariance @ gradient
            variance += self.covariance[0, 0] * math.exp(-span)  # the new sample has its own luck
            by_chance = _STANDARD_ERRORS * math.sqrt(max(variance, 0))
            by_model = change(self.slope, self.decay - sign * doubt)
            # A repeat that did not happen would also have shown that the kinds are running out.
            decay = self.decay if sign > 0 or self.slope < 1 - unseen else _fastest_decay(1)
            by_unseen = change(self.slope + sign * unseen, decay)
            # A new kind adds to the log score by how much rarer it is than the typical one.
            surprise = math.log(self.n) - self.log if sign > 0 else 0
            by_unseen += unseen * max(surprise, 1)
            reaches.append(math.hypot(by_chance, by_model, by_unseen))
        return reaches[0], reaches[1]


class Level(NamedTuple):
    """The subsets of one size."""

    size: int
    #: The log scores. Subsets 2i and 2i + 1 are the halves of subset i of the level before.
    logs: Array
    #: What a solver's estimates may add to one of them.
    margin: float


def random_halvings(
    similarity: Similarity, whole: Spectrum, rng: np.random.Generator
) -> list[Level]:
    """The levels from the whole down to the smallest subsets.

    A level's subsets are disjoint, so they share the whole's luck, and slopes have little noise.
    """
    cuts = min(max(_ROWS_CUT // similarity.n, 1), _MOST_CUTS)
    request = replace(Request.auto(1), rng=int(rng.integers(2**32)))
    orders = np.array([rng.permutation(similarity.n) for _ in range(cuts)])
    return _halvings(similarity, whole, orders, request, similarity.n.bit_length() - 2)


def ordered_halvings(
    similarity: Similarity, whole: Spectrum, rng: np.random.Generator
) -> list[Level]:
    """The levels that a forecast needs, of runs of consecutive rows."""
    request = replace(Request.auto(1), rng=int(rng.integers(2**32)))
    return _halvings(similarity, whole, np.arange(similarity.n)[None], request, FULL_HALVINGS)


def _halvings(
    similarity: Similarity, whole: Spectrum, orders: Array, request: Request, count: int
) -> list[Level]:
    log, margin = log_score(whole, 1)
    levels = [Level(similarity.n, np.full(len(orders), log), margin)]
    subsets = orders
    for halving in range(1, count + 1):
        size = similarity.n >> halving
        subsets = subsets[:, : 2 * size].reshape(-1, size)
        if halving > FULL_HALVINGS:
            subsets = subsets[:_SUBSETS_SHOWN]
        stage = f"Scoring subsets of {size:,}"
        logs, margins = log_scores(similarity, list(np.sort(subsets)), request, stage)
        levels.append(Level(size, logs[:, 0], float(margins.mean())))
    return levels


def forecast_of(levels: list[Level]) -> Forecast:
    whole, halves, quarters, eighths = levels[:4]
    slope = float(np.clip(_slopes(whole, halves).mean(), 0, 1))
    earlier = float(_slopes(quarters, eighths).mean())
    decay = (_logit(earlier) - _logit(slope)) / math.log(4)
    return Forecast(
        n=whole.size,
        log=float(whole.logs[0]),
        slope=slope,
        decay=min(max(decay, 0), _fastest_decay(slope)),
        covariance=_covariance(levels),
    )


def _fastest_decay(slope: float) -> float:
    """Equally common kinds run out fastest: by about this for each e-fold of the size."""
    return 1 + (1 - slope) / 2


def _slopes(level: Level, halved: Level) -> Array:
    """For each subset, the slope from the mean of its halves up to itself."""
    rise = level.logs - halved.logs.reshape(-1, 2).mean(axis=1)
    return rise / math.log(level.size / halved.size)


def _covariance(levels: list[Level]) -> Array:
    """The covariance of the whole's log score and slope.

    Disjoint eighths are independent samples, with eight times the whole's variance.
    """
    eighths, sixteenths = levels[3:5]
    figures = np.array([eighths.logs, _slopes(eighths, sixteenths)]).reshape(2, -1, 8)
    of_eighths = np.mean([np.cov(cut) for cut in figures.swapaxes(0, 1)], axis=0)
    # A solver's margin is two of its standard errors.
    whole, halves = (level.margin / 2 for level in levels[:2])
    by_solver = np.diag([whole**2, (whole**2 + halves**2) / math.log(2) ** 2])
    return of_eighths / 8 + by_solver


def _growth(slope: float, decay: float, span: float) -> float:
    """The integral of the slope. The one given holds half a doubling before the sample's size."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    logits = _logit(slope) - max(decay, 0) * (math.log(2) / 2 + span * (nodes + 1) / 2)
    return float(span / 2 * weights @ np.exp(-np.logaddexp(0, -logits)))


def _logit(slope: float) -> float:
    slope = min(max(slope, _EDGE), 1 - _EDGE)
    return math.log(slope / (1 - slope))
