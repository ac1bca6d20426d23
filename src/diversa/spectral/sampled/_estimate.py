"""From the probes to a spectrum, and to the other spectra that its interval rests on."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.spectral._scores import Score, effective_number
from diversa.spectral.sampled._continuation import shrinkage
from diversa.spectral.sampled._design import Design, calibrated
from diversa.spectral.sampled._survey import Survey
from diversa.spectral.sampled._variances import Grid, Variances

_LOWEST_ORDER = 0.5
# The jackknife's groups, and Student's quantile for them.
_GROUPS, _STUDENT = 32, 2.04
# The anchors find an eigenvalue that is this many times the weight of one of them.
_RESOLVED = 4
# The histogram's step, in the logarithm of the eigenvalues.
_BIN = 0.1
# How much more its fit heeds the trace and orders 0.5 and 1, and order 2, than any single t.
_FIRMLY, _LOOSELY = 300, 5

# The continuation is the mean of three fits. The ranges of the biases were set on the design
# matrices that docs/evidence/benchmarks.md names.
_SMOOTHNESS, _SMOOTHNESS_RANGE = (0.01, 0.03, 0.1), (1e-3, 1.0)
_CONTINUATION_RANGE, _EXCESS_RANGE, _SHIFT_RANGE = (0.65, 1.35), (0.5, 1.5), (0.7, 1.4)
# The chance in the landmarks, over the root of their number. At order 1 it cancels to first order,
# since every row has the same length, and at higher ones the surveyed rows overrule it.
_CHANCE, _CHANCE_PER_ORDER = 0.25, 2.5


def check_order(q: float) -> None:
    if q < _LOWEST_ORDER:
        raise InputError(
            f"q={q:g} cannot be sampled: under order {_LOWEST_ORDER}, the score rests on "
            "eigenvalues too small to estimate. Use a higher order, or score a sample of the rows."
        )


class Findings(NamedTuple):
    weights: Array
    design: Design
    survey: Survey
    grid: Grid
    variances: Variances
    left_out: Array


class Histogram(NamedTuple):
    """A spectrum, as the share of the trace that lies at each eigenvalue."""

    masses: Array
    values: Array

    def log_score(self, q: float) -> float:
        kept = self.masses > 0
        masses = self.masses[kept] / self.masses[kept].sum()
        return math.log(effective_number(masses, self.values[kept], q))


@dataclass(frozen=True, eq=False)
class Estimate:
    #: Those that were found one by one.
    eigenvalues: Array
    central: Histogram
    #: Each is made without one group of the drawn rows.
    jackknife: list[Histogram]
    #: For each source of bias, the spectra at the ends of its range.
    biases: list[list[Histogram]]
    landmarks: int
    exact: ClassVar[bool] = False

    @classmethod
    def of(cls, findings: Findings) -> "Estimate":
        weights, design, _, grid, variances, left_out = findings

        def continued(smoothness: float) -> Array:
            own = weights[design.landmarks]
            return shrinkage(grid, variances, left_out, own, design.stands_for, smoothness)

        fit, groups = _Fit(findings), np.arange(len(design.surveyed)) % _GROUPS
        ratio, means = np.mean(list(map(continued, _SMOOTHNESS)), axis=0), fit.means(groups >= 0)
        left = variances.left - variances.excess
        best = left * ratio
        others = [
            [left * continued(smoothness) for smoothness in _SMOOTHNESS_RANGE],
            [left * ratio**power for power in _CONTINUATION_RANGE],
            [(variances.left - share * variances.excess) * ratio for share in _EXCESS_RANGE],
        ]
        central = fit.histogram(means, best)
        biases = [
            *([fit.histogram(means, end) for end in ends] for ends in others),
            [fit.histogram(fit.means(groups >= 0, shift), best) for shift in _SHIFT_RANGE],
            [fit.histogram(means._replace(missed=0), best)],
            fit.with_hidden_clusters(central, means, best),
            fit.with_other_bottoms(central),
        ]
        jackknife = [fit.histogram(fit.means(groups != i), best) for i in range(_GROUPS)]
        return cls(means.top[: fit.found], central, jackknife, biases, len(design.landmarks))

    def at(self, q: float) -> Score:
        check_order(q)
        value = self.central.log_score(q)
        variance = (_GROUPS - 1) * np.var([one.log_score(q) for one in self.jackknife])
        moves = [[0, *(end.log_score(q) - value for end in ends)] for ends in self.biases]
        chance = (_CHANCE + _CHANCE_PER_ORDER * max(1 - q, 0)) / math.sqrt(self.landmarks)
        down, up = (
            math.hypot(_STUDENT * math.sqrt(variance), chance, *map(furthest, moves))
            for furthest in (min, max)
        )
        return Score(math.exp(value), math.exp(value - down), math.exp(value + up), False)


class _Means(NamedTuple):
    #: The weights that turn the probes' values into their mean over all rows.
    of_probes: Array
    #: The sum of the squared eigenvalues.
    squares: float
    #: The largest eigenvalues. The first is there even if the anchors do not resolve it.
    top: Array
    #: The mass that lies outside the features, and that the probes do not stand for.
    missed: float


class _Fit:
    def __init__(self, findings: Findings) -> None:
        weights, design, survey, grid = findings[:4]
        sums, self._survey, self._noises = survey.sums, survey, grid.noises
        self._n, self._own = np.count_nonzero(weights), weights[design.probes][:, None]
        values, axes = np.linalg.eigh(sums.covariance)
        self._ritz, axes = np.maximum(values[::-1], 1e-300), axes[:, ::-1]
        self._resolution = _RESOLVED / len(design.anchors)
        #: How many eigenvalues the anchors resolve.
        self.found = int(np.sum(self._ritz > self._resolution))
        self._features = features = survey.features @ axes
        self._residuals = sums.products @ axes - features * self._ritz
        unseen = survey.unseen[1]
        # What the features leave of a row's squared similarities says how rare the rest of it is.
        rest = sums.density - features**2 @ self._ritz - 2 * np.vecdot(features, self._residuals)
        rest = np.maximum(rest / unseen, weights[design.surveyed] * unseen)
        density, crowding = np.log(sums.density), np.log(sums.crowding)
        exact = (
            sums.density / sums.density.mean(),
            density,
            unseen * np.log(rest),
            crowding,
            unseen * crowding,
        )
        self._controls = np.column_stack([survey.controls, *exact])

    def means(self, is_kept: Array, shift: float = 1) -> _Means:
        """From these of the surveyed rows, which stand for all, as the probes do for them."""
        sums, count = self._survey.sums, len(self._own)
        surveyed = calibrated(is_kept, self._survey.controls, sums.controls)
        probes = calibrated(is_kept[:count], self._controls[:count], surveyed @ self._controls)
        # A step of Lanczos from each Ritz vector, with its sums taken over the surveyed rows.
        coupling = np.maximum(surveyed @ (self._features * self._residuals), 1e-300)
        other = surveyed @ self._residuals**2 / coupling
        top = self._ritz + shift * coupling / np.maximum(self._ritz - other, self._ritz / 2)
        largest = max(top.max(), sums.density.max())  # no row's density is over it
        top = np.append(largest, -np.sort(-top[: self.found])[1:])
        unseen, own = self._survey.unseen
        missed = max(unseen - probes @ own[:count], 0)
        return _Means(probes, max(surveyed @ sums.density, sums.density.min()), top, missed)

    def histogram(self, means: _Means, variances: Array) -> Histogram:
        """The one whose mass under each t, smoothed as t / (t + eigenvalue), is the probes'."""
        from scipy.optimize import nnls

        t, top, variances = self._noises, means.top, np.clip(variances, 0, 1)
        under = means.of_probes @ (t * variances / (t + self._own * variances))
        # Rows too rare for any probe to be among them are taken to be unlike each other.
        of_missed = t / (t + self._survey.unseen_weight)
        under = (1 - means.missed) * np.maximum(under, 0) + means.missed * of_missed
        # The scores at orders 0.5 and 1 are these sums over t.
        sums = np.stack([t**-0.5 / (t**-0.5 @ under + 1), np.ones_like(t)])
        weighing = np.vstack([np.diag((under + 1e-8) ** -0.5), _FIRMLY * sums])

        def equations(values: Array) -> Array:
            smoothed = weighing @ (t[:, None] / (t[:, None] + values))
            return np.vstack([smoothed, _FIRMLY * values**0, _LOOSELY * values / means.squares])

        unresolved = top[-1] if self.found == len(self._ritz) else self._resolution
        highest = min(top[0], 1.5 * unresolved)
        values = np.exp(np.arange(math.log(highest), math.log(t[0]) - 2, -_BIN))
        wanted = np.append(weighing @ under, [_FIRMLY, _LOOSELY]) - equations(top) @ top
        masses = nnls(equations(values), wanted, maxiter=100 * len(values))[0]
        return Histogram(np.append(top, masses[masses > 0]), np.append(top, values[masses > 0]))

    def with_hidden_clusters(
        self, central: Histogram, means: _Means, variances: Array
    ) -> list[Histogram]:
        """A small one may have escaped the surveyed rows, and a larger one the anchors."""
        masses, values = central
        small = 2 / len(self._features)
        ends = [Histogram(np.append(masses, small), np.append(values, small))]
        if not self.found:
            large = min(means.top[0] + self._resolution, 0.7 * math.sqrt(means.squares))
            ends.append(self.histogram(means._replace(top=np.maximum(means.top, large)), variances))
        return ends

    def with_other_bottoms(self, central: Histogram) -> list[Histogram]:
        """Mass under the least t may be round-off, or be spread over as many rows as there are."""
        masses, values = central
        is_under = values < self._noises[0]
        each = max(masses[is_under].sum() / self._n, 1e-300)
        return [
            Histogram(masses * ~is_under, values),
            Histogram(masses, np.where(is_under, np.minimum(values, each), values)),
        ]
