"""The score of a source at a given sample size, from random subsets of its samples.

The mean log score of subsets of m of the n samples is a U-statistic. By Hoeffding's inequality for
those, its variance is at most m / (n - m) times the variance between the subsets. That grows
useless as m nears n, so beyond half the samples it is judged by halves, as a jackknife does.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diversa._core import _threads
from diversa._core._arrays import Array, scalar
from diversa._core._errors import InputError, argument
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import Request, exact_method, solve
from diversa.spectral._result import Spectrum, is_estimate, score_at
from diversa.spectral._scores import effective_number

RESAMPLES = 30
FEWEST_SAMPLES = 8
ROUND_OFF = 1e-6
# Log scores are skewed, and in simulations Student's 95% interval for one held only 93%.
_NOMINAL_LEVEL = 0.97
# A sort of row that a sample holds this many of on average is still absent from 2.5% of samples.
_UNSEEN_ROWS = -math.log(0.025)
# Fewer than the fewest samples show no spread to trust. This makes their interval hold any score.
_UNKNOWN_VARIANCE = 100.0


class Resampled(NamedTuple):
    """Per order, the mean log score of subsets of n samples, and how sure it is."""

    qs: tuple[float, ...]
    logs: Array
    #: The mean's variance from the samples' own randomness, and from using only some subsets.
    sampling_variances: Array
    subset_variances: Array
    #: What a solver's estimate may add.
    margins: Array
    n: int
    subsets: int

    @property
    def freedom(self) -> int:
        return max(min(self.subsets, self.n) - 1, 1)

    def scores(self, size: int) -> Array:
        """Three rows: the scores, and the low and high ends of their 95% intervals."""
        variances = self.sampling_variances + self.subset_variances
        reach = student(self.freedom, _NOMINAL_LEVEL) * np.sqrt(variances)
        down, up = np.hypot(reach, self._unseen(size)) + self.margins
        ends = np.exp([self.logs, self.logs - down, self.logs + up])
        return np.clip(ends, 1, size)

    def over(self, other: "Resampled", level: float) -> tuple[Array, Array, Array]:
        """The ratio of two independent scores, and the ends of its interval.

        A small sample that happens to have no repeats, or nothing else, shows no spread. If both
        have one source, the larger shows the spread to expect. So the variance is the larger of
        Welch's, which takes each sample's own, and Student's, which pools them.
        """
        apart = self.sampling_variances + other.sampling_variances
        per_row = np.average(
            [self.n * self.sampling_variances, other.n * other.sampling_variances],
            axis=0,
            weights=[self.n, other.n],
        )
        pooled = per_row * (1 / self.n + 1 / other.n)
        variances = np.maximum(apart, pooled) + self.subset_variances + other.subset_variances
        reach = student(min(self.freedom, other.freedom), level) * np.sqrt(variances)
        reach += self.margins + other.margins + ROUND_OFF
        logs = self.logs - other.logs
        return np.exp(logs), np.exp(logs - reach), np.exp(logs + reach)

    def _unseen(self, size: int) -> Array:
        """Two rows: how far down and up rows that the subsets never showed could move the logs.

        The spectrum is taken to be flat. The unseen rows either all repeat one of its kinds, or
        are each unlike any other.
        """
        expected = _UNSEEN_ROWS * max(size / self.n, 1 / self.subsets)
        # Under one row to a subset, it is the chance that a subset has one.
        chance, share = min(expected, 1), min(max(expected, 1) / size, 0.999)
        moves = []
        for q, log in zip(self.qs, self.logs, strict=True):
            kind = math.exp(-log)
            grown = min(kind + share, 0.999)
            low = effective_number(np.array([grown, 1 - grown]), np.array([grown, kind]), q)
            shrunk = np.array([kind * (1 - share), 1 / size])
            high = effective_number(np.array([1 - share, share]), shrunk, q)
            moves.append([log - math.log(low), math.log(high) - log])
        return chance * np.maximum(np.transpose(moves), 0)


def student(freedom: int, level: float) -> float:
    """How many standard errors a two-sided interval of Student's reaches at this level."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + level) / 2))


def resampled(
    similarity: Similarity, size: int, request: Request, count: int, rng: "np.random.Generator"
) -> Resampled:
    """The score at this size, from ``count`` subsets of at most half the samples."""
    n = similarity.n
    logs, margins = subset_scores(similarity, min(size, max(n // 2, 1)), request, count, rng)
    spread = logs.var(axis=0, ddof=1)
    if n < FEWEST_SAMPLES:
        spread = np.full_like(spread, _UNKNOWN_VARIANCE)
    if 2 * size <= n:
        of_samples = spread * size / (n - size)
        of_subsets = spread / count
    else:
        # The halves gave the spread. The score itself comes from a few subsets of the full size.
        draws = 1 if size == n else max(count // 3, 2)
        logs, margins = subset_scores(similarity, size, request, draws, rng)
        of_samples = spread * _from_halves(request.qs, n)
        of_subsets = logs.var(axis=0, ddof=1) / draws if draws > 1 else np.zeros_like(spread)
    means, margins = logs.mean(axis=0), margins.mean(axis=0)
    return Resampled(request.qs, means, of_samples, of_subsets, margins, n, count)


def _from_halves(qs: tuple[float, ...], n: int) -> Array:
    """Per order, the factor from the variance between halves' log scores to the whole's."""
    # Halves show three quarters of the variance that pairs of rows cause, such as chance repeats.
    pairs = 4 / 3
    # A lone row adds n ** -q to Hill's sum, so under order 1 halves show less of its variance.
    lone_rows = 4.0 ** (1 - np.array(qs))
    # A few rows give a skewed score. This allowance was set by simulation, on 8 to 100 rows.
    few_rows = 1 + FEWEST_SAMPLES / n
    return np.maximum(pairs, lone_rows) * few_rows


def subset_scores(
    similarity: Similarity, size: int, request: Request, count: int, rng: "np.random.Generator"
) -> tuple[Array, Array]:
    """The ``log_scores`` of ``count`` random subsets of this size."""
    subsets = [np.sort(rng.choice(similarity.n, size, replace=False)) for _ in range(count)]
    request = replace(request, rng=int(rng.integers(2**32)))
    return log_scores(similarity, subsets, request, "Resampling")


def log_scores(
    similarity: Similarity, subsets: list[Array], request: Request, stage: str
) -> tuple[Array, Array]:
    """The log scores of subsets of one size, and the solver's margins.

    Both have a row per subset and a column per order.
    """

    def scored(rows: Array) -> list[tuple[float, float]]:
        spectrum = solve(similarity.subset(rows), request, None, only_qs=True)
        return [log_score(spectrum, q) for q in request.qs]

    results: list[list[tuple[float, float]]] = []
    # A small eigenproblem cannot use several cores, and a large one needs its memory.
    side = min(len(subsets[0]), exact_method(similarity)[1])
    threaded = similarity.threaded and 64 < side <= 2048
    _threads.for_each(scored, subsets, results.append, threaded=threaded, stage=stage)
    logs, margins = np.moveaxis(np.array(results), -1, 0)
    return logs, margins


def log_score(spectrum: Spectrum, q: float) -> tuple[float, float]:
    """The log of the score, and how far that may be off if the solver only estimates it."""
    score = score_at(spectrum, q)
    return math.log(scalar(score.value)), score.margin if is_estimate(spectrum, q) else 0.0


def check_unweighted(similarity: Similarity) -> None:
    if similarity.weights is not None:
        raise InputError(
            argument("sample_size")
            + " does not go with weights, since a row may stand for many samples. "
            "Drop one, or repeat the rows by their counts."
        )


def check_size(size: int | None, n: int, name: str) -> None:
    """Refuse n samples that are too few for an interval, or for the sample size asked for."""
    if n < FEWEST_SAMPLES:
        raise InputError(
            f"{name} has {n} samples, too few for an interval. Pass at least {FEWEST_SAMPLES}."
        )
    if size is not None and size > n:
        raise InputError(
            argument("sample_size")
            + f" is {size:,}, but {name} has only {n:,} samples. Lower it to that or less."
        )
