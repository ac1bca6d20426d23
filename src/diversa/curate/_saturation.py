"""What more samples from the same source would add.

The slope s of the log score over the log size falls from 1 towards 0. Its logit is nearly a line
in the log size, so the last slopes are carried on along that line, and integrated.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, data_frame, rounded
from diversa._core._errors import InputError
from diversa.curate.duplicates._find import check_threshold, found_among
from diversa.curate.duplicates._result import Duplicates
from diversa.data.dataset._binding import bind
from diversa.explain._pooling import similarity_on_host
from diversa.explain._resampling import log_score, log_scores
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike
from diversa.kernels._similarity import Features, Similarity
from diversa.spectral._choice import Request, solve
from diversa.spectral._result import Spectrum

#: The prediction rests on this many halvings, in which every subset is scored.
FULL_HALVINGS = 4
FEWEST_SAMPLES = 2 * 2**FULL_HALVINGS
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

#: The multiples of the sample's size that tables and JSON give predictions for.
_MULTIPLES = (2, 10)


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


@dataclass(frozen=True, eq=False)
class Saturation(Tabular):
    """The Vendi score of order 1 by the number of samples, up to theirs and beyond.

    Attributes
    ----------
    sizes, scores
        Sizes that double up to the number of samples, and the geometric mean of the scores of
        random subsets of each size.
    new_share
        The share of the samples that have no duplicate among the others. It estimates the chance
        that the next sample is new.
    threshold
        The similarity from which two samples count as duplicates.
    kernel
        The kernel, with the bandwidth that was used.

    Examples
    --------
    >>> import diversa as dv
    >>> curve = dv.saturation(["red fox", "blue whale"] * 20)
    >>> int(curve.sizes[-1]), round(curve.predict(400), 1), curve.new_share
    (40, 2.0, 0.0)
    """

    sizes: Array
    scores: Array
    new_share: float
    threshold: float
    kernel: Kernel
    _forecast: Forecast = field(repr=False)
    #: The score that no number of samples can pass.
    _ceiling: float = field(repr=False)

    def predict(self, n: Any) -> Any:
        """The score that more, or fewer, samples of the same source would have.

        Parameters
        ----------
        n
            A number of samples, or several.

        Returns
        -------
        float or array
            The score at each.

        Examples
        --------
        >>> import diversa as dv
        >>> dv.saturation(["red fox", "blue whale"] * 20).predict([80, 400]).round(1)
        array([2., 2.])
        """
        return _like(n, self._figures(n)[0])

    def interval(self, n: Any) -> tuple[Any, Any]:
        """A 90% interval for the predicted score. It was tested up to ten times the samples.

        Parameters
        ----------
        n
            A number of samples, or several.

        Returns
        -------
        tuple
            The low and the high end, as floats or as arrays.

        Examples
        --------
        >>> import diversa as dv
        >>> low, high = dv.saturation(["red fox", "blue whale"] * 20).interval(400)
        >>> low < 2 < high
        True
        """
        _, low, high = self._figures(n)
        return _like(n, low), _like(n, high)

    def to_dict(self) -> dict[str, Any]:
        """The fields, and ``predictions`` for 2 and 10 times the samples, ready for strict JSON."""
        return {
            "sizes": self.sizes.tolist(),
            "scores": self.scores.tolist(),
            "new_share": self.new_share,
            "threshold": self.threshold,
            **self.kernel.to_record(),
            "predictions": [
                {"n_samples": size, "vendi": score, "low": low, "high": high}
                for size, score, low, high in forecasts(self)
            ],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per size, those that are predicted included.

        The columns are ``n_samples``, ``vendi``, ``low``, ``high`` and ``predicted``.
        """
        sizes = np.append(self.sizes, self.sizes[-1] * np.array(_MULTIPLES))
        figures = dict(zip(("vendi", "low", "high"), self._figures(sizes), strict=True))
        return data_frame({"n_samples": sizes, **figures, "predicted": sizes > self.sizes[-1]})

    def _tables(self) -> list[TextTable]:
        measured = zip(self.sizes[-4:], self.scores[-4:], strict=True)
        rows = [[f"{size:,}", rounded(score), "measured"] for size, score in measured]
        for size, score, low, high in forecasts(self):
            rows.append([f"{size:,}", rounded(score), f"{rounded(low)} to {rounded(high)}"])
        return [
            TextTable(saturation_sentence(self), ["samples", "Vendi score", "90% interval"], rows)
        ]

    def _figures(self, n: Any) -> Array:
        """Three rows: the scores at these sizes, and the ends of their intervals."""
        sizes = np.array([_checked_size(size) for size in np.ravel(n).tolist()])
        figures = []
        for size in sizes:
            span = math.log(size / self._forecast.n)
            log = self._forecast.at(span) if span > 0 else self._interpolated(size)
            down, up = self._forecast.reach(span)
            figures.append([log, log - down, log + up])
        scores = np.exp(np.reshape(figures, (-1, 3)).T)
        return np.clip(scores, 1, np.minimum(sizes, self._ceiling))

    def _interpolated(self, size: float) -> float:
        logs = np.log([np.append(1, self.sizes), np.append(1, self.scores)])
        return float(np.interp(math.log(size), *logs))


def saturation(
    samples: Any,
    *,
    kernel: KernelLike = None,
    threshold: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
) -> Saturation:
    """Predict the Vendi score of more samples from the same source, and how many would be new.

    It takes the samples to be independent draws, as they came. After deduplication or selection
    they are not, and both figures are too high.

    Parameters
    ----------
    samples, kernel
        As for ``vendi``, with at least 32 samples. A default bandwidth is fixed on these.
    threshold
        As for ``duplicates``.
    rng
        The seed of the subsets.

    Returns
    -------
    Saturation
        The score by sample size, with ``predict(n)``, ``interval(n)`` and ``new_share``.

    References
    ----------
    Good (1953) for the share of new samples.

    Examples
    --------
    >>> import diversa as dv
    >>> curve = dv.saturation(["red fox", "blue whale", "a hen", "one owl"] * 100)
    >>> round(curve.predict(4000), 1), curve.new_share
    (4.0, 0.0)
    """
    check_threshold(threshold)
    generator, call = _checks.generator(rng), bind(samples, kernel)
    with call:
        similarity = similarity_on_host(call.kernel, call.values)
    if similarity.n < FEWEST_SAMPLES:
        raise InputError(
            f"there are {similarity.n} samples, too few to show a trend. "
            f"Pass at least {FEWEST_SAMPLES}."
        )
    whole = solve(similarity, Request.auto(1), None, only_qs=True)
    copies = found_among(call, threshold)
    return saturation_of(similarity, whole, copies, generator)


def saturation_of(
    similarity: Similarity, whole: Spectrum, copies: Duplicates, rng: np.random.Generator
) -> Saturation:
    levels = _halvings(similarity, whole, rng)
    # Sparse features, such as n-grams, gain columns with the samples.
    ceiling = math.inf
    if isinstance(similarity, Features) and not similarity.sparse:
        ceiling = similarity.dim
    return Saturation(
        sizes=np.array([level.size for level in reversed(levels)]),
        scores=np.exp([level.logs.mean() for level in reversed(levels)]),
        new_share=1 - sum(map(len, copies.clusters)) / similarity.n,
        threshold=copies.threshold,
        kernel=similarity.kernel,
        _forecast=_forecast(levels),
        _ceiling=ceiling,
    )


def forecasts(result: Saturation) -> list[tuple[int, float, float, float]]:
    sizes = [int(result.sizes[-1]) * multiple for multiple in _MULTIPLES]
    return list(zip(sizes, *result._figures(sizes).tolist(), strict=True))


def saturation_sentence(result: Saturation) -> str:
    size = int(result.sizes[-1])
    gain = result.predict(2 * size) / result.scores[-1] - 1
    change = f"by about {gain:.0%}" if gain >= 0.01 else "by under 1%"
    return (
        f"Twice the samples would raise the score {change}, and about {result.new_share:.0%} of "
        "the next ones would be new."
    )


def _checked_size(size: Any) -> float:
    if isinstance(size, bool | str) or _checks.positive(size, "n") < 1:
        raise InputError(f"n is a number of samples, so it must be 1 or more, not {size!r}.")
    return float(size)


def _like(n: Any, values: Array) -> Any:
    return values.reshape(np.shape(n)) if np.ndim(n) else float(values[0])


class Level(NamedTuple):
    """The subsets of one size."""

    size: int
    #: The log scores. Subsets 2i and 2i + 1 are the halves of subset i of the level before.
    logs: Array
    #: What a solver's estimates may add to one of them.
    margin: float


def _halvings(similarity: Similarity, whole: Spectrum, rng: np.random.Generator) -> list[Level]:
    """The levels from the whole down to the smallest subsets.

    A level's subsets are disjoint, so they share the whole's luck, and slopes have little noise.
    """
    cuts = min(max(_ROWS_CUT // similarity.n, 1), _MOST_CUTS)
    request = replace(Request.auto(1), rng=int(rng.integers(2**32)))
    log, margin = log_score(whole, 1)
    levels = [Level(similarity.n, np.full(cuts, log), margin)]
    subsets = np.array([rng.permutation(similarity.n) for _ in range(cuts)])
    for halving in range(1, similarity.n.bit_length() - 1):
        size = similarity.n >> halving
        subsets = subsets[:, : 2 * size].reshape(-1, size)
        if halving > FULL_HALVINGS:
            subsets = subsets[:_SUBSETS_SHOWN]
        stage = f"Scoring subsets of {size:,}"
        logs, margins = log_scores(similarity, list(np.sort(subsets)), request, stage)
        levels.append(Level(size, logs[:, 0], float(margins.mean())))
    return levels


def _forecast(levels: list[Level]) -> Forecast:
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
