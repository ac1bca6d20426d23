"""What a site's counts say of smaller and larger samples, after Chao et al. (2014).

A census holds one sample of a site, or all of its bootstrap replicates. So every figure is an array
with an entry for each sample, and the estimate and its interval come from the same formulas.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa.spectral._scores import effective_number

#: A sum over a species' counts in a subsample stops this many standard deviations from the mean.
_REACH = 8
#: Replicates reach a coverage at different sizes. They are computed at a few, and interpolated.
_SIZES_FOR_HILL, _SIZES_FOR_COVERAGE = 6, 12


class Census:
    """Samples of one size. ``individuals[s, i]`` are of the species that have ``counts[i]``."""

    def __init__(self, counts: Array, individuals: Array) -> None:
        self.counts, self.n = counts, round(individuals[0].sum())
        self.shares = individuals / self.n
        self.singletons = individuals[:, counts == 1].sum(axis=1)
        doubletons = individuals[:, counts == 2].sum(axis=1) / 2
        # Chao's estimate of the species that were not seen, with its form for no doubletons.
        ratio = np.where(
            doubletons, self.singletons / doubletons.clip(1), (self.singletons - 1).clip(0)
        )
        self.unseen = (self.n - 1) / self.n * self.singletons * ratio / 2
        #: The chance that one more individual is of a given unseen species.
        self.hit = _share(self.singletons, self.n * self.unseen + self.singletons, otherwise=1)

    @classmethod
    def of(cls, abundances: Array) -> "Census":
        """Of one sample, from the count of each species in it."""
        counts, species = np.unique(abundances, return_counts=True)
        return cls(counts, (counts * species)[None])

    @property
    def species(self) -> Array:
        """How many have each count, in the first sample."""
        return np.rint(self.shares[0] * self.n / self.counts).astype(int)

    def coverage(self, size: float) -> Array:
        """The share of the site's individuals whose species a sample of this size has seen."""
        if size >= self.n:
            missed = 1 - _chance_of_any(self.hit, size - self.n + 1)
            return 1 - self.singletons / self.n * missed
        below, part = int(size), size % 1
        if part:
            return (1 - part) * self.coverage(below) + part * self.coverage(below + 1)
        can_miss = self.n - self.counts >= size
        log_missed = _log_choose(self.n - self.counts[can_miss], size)
        return 1 - self.shares[:, can_miss] @ np.exp(log_missed - _log_choose(self.n - 1, size))

    def size_for(self, coverage: float) -> Array:
        """The sample size, from 1 up, with this coverage. It is linear between whole sizes."""
        reached = self.coverage(self.n)
        sizes = np.full(len(reached), float(self.n))
        if (is_past := reached > coverage).any():
            sizes[is_past] = self._smaller_sizes(coverage, is_past)
        is_short = reached < coverage
        deficit = (1 - coverage) / (1 - reached[is_short])
        with np.errstate(divide="ignore"):  # it takes an endless sample to see all
            sizes[is_short] += np.log(deficit) / np.log1p(-self.hit[is_short])
        return sizes

    def hill(self, sizes: Any, qs: Sequence[float]) -> Array:
        """Orders x samples, at one size or at a size for each. It may be larger, or infinite."""
        sizes = np.broadcast_to(np.asarray(sizes, float), self.hit.shape)
        within = sizes.clip(max=self.n)
        knots = _whole_sizes(within.min(), within.max(), _SIZES_FOR_HILL)
        weights = np.array([np.interp(within, knots, one) for one in np.eye(len(knots))])
        numbers = np.einsum("kqs,ks->qs", [self._rarefied(size, qs) for size in knots], weights)
        if (is_beyond := sizes > self.n).any():
            beyond = self._extrapolated(sizes.clip(min=self.n + 1e-9) - self.n, qs)
            numbers[:, is_beyond] = beyond[:, is_beyond]
        return numbers

    def _smaller_sizes(self, coverage: float, samples: Array) -> Array:
        """Narrow the range of sizes for as long as it holds all of these samples' answers."""
        low, high = 1, self.n
        while True:
            knots = _whole_sizes(low, high, _SIZES_FOR_COVERAGE)
            curves = np.transpose([self.coverage(size)[samples] for size in knots])
            above = (curves >= coverage).argmax(axis=1)
            narrowed = knots[max(above.min() - 1, 0)], knots[above.max()]
            if narrowed == (low, high):
                return np.array([np.interp(coverage, curve, knots) for curve in curves])
            low, high = narrowed

    def _rarefied(self, size: int, qs: Sequence[float]) -> Array:
        """Hill's formula, on the expected numbers of species with 1, 2, ... individuals."""
        if size == self.n:
            # A count that a sample lacks must not pass for its largest.
            ordinariness = np.where(self.shares, self.counts, self.counts[0]) / self.n
            return np.array([effective_number(self.shares, ordinariness, q) for q in qs])
        k, chances = self._counts_in_subsample(size, max(qs))
        rarities = [effective_number(chances, k / size, q) for q in qs]
        pairs = zip(rarities, qs, strict=True)
        return np.array([effective_number(self.shares, 1 / rarity, q) for rarity, q in pairs])

    def _counts_in_subsample(self, size: int, q: float) -> tuple[Array, Array]:
        """For each count: what an individual's species may have in a subsample, and how likely."""
        from scipy.special import gammaln

        count = self.counts[:, None]
        mean = size * count / self.n
        deviation = np.sqrt(mean * (1 - count / self.n) * (1 - size / self.n))
        reach = _REACH * (deviation + 2) + 2 * q
        fewest = np.maximum(size + count - self.n, np.floor(mean - reach)).clip(1)
        most = np.minimum(count, np.floor(mean + reach)).clip(max=size)
        # Over a smooth bell, three terms for each deviation give the sum to the last digit.
        stride = np.floor(deviation / 3).clip(1)
        steps = fewest + stride * np.arange(((most - fewest) // stride).max() + 1)
        k = np.minimum(steps, most)
        logs = -gammaln(k) - gammaln(count - k + 1) - gammaln(size - k + 1)
        logs -= gammaln(self.n - count - size + k + 1)
        chances = np.exp(logs - logs.max(axis=1, keepdims=True)) * (steps <= most)
        return k, chances / chances.sum(axis=1, keepdims=True)

    def _extrapolated(self, more: Array, qs: Sequence[float]) -> Array:
        rows = zip(qs, self._rarefied(self.n, qs), self._rarefied(self.n - 1, qs), strict=True)
        numbers = []
        for q, observed, before in rows:
            limit = np.maximum(self._asymptote(q), observed)
            if q == 2:
                numbers.append(self._simpson(self.n + more, limit))
            else:
                numbers.append(_approach(before, observed, limit, more))
        return np.array(numbers)

    @staticmethod
    def _simpson(size: Array, limit: Array) -> Array:
        """Order 2 needs no model: two draws are of one individual, or else alike by chance."""
        return _share(1, 1 / size + (1 - 1 / size) / limit, otherwise=math.inf)

    def _asymptote(self, q: float) -> Array:
        """The Hill number of the whole site, by Chao and Jost (2015), with their series summed.

        It is infinite if no species has enough individuals to show the order.
        """
        from scipy.special import digamma

        if abs(q - 1) < 1e-6:
            entropy = self.shares @ (digamma(self.n) - digamma(self.counts))
            return np.exp(entropy + self._unseen_part(1))
        if q > self.n:
            return np.full(len(self.hit), math.inf)
        total = self.shares @ _power_estimate(self.counts, self.n, q)
        if q < 2 or q % 1:  # at other orders, a singleton's estimate is 0
            total += (1 - q) * _power_estimate(1.0, self.n, q) * self._unseen_part(q)
        with np.errstate(divide="ignore", over="ignore"):
            return total.clip(0) ** (1 / (1 - q))

    def _unseen_part(self, q: float) -> Array:
        """The unseen species' series converges far too slowly, but equals a mean over a beta law.

        That is the mean of 1 / (hit + miss * s), where s is Beta(q, n + 1 - q).
        """
        from scipy.special import expit, log_expit

        hit, miss, pull = self.hit, 1 - self.hit, np.zeros(len(self.hit))
        if q > 0:
            # Taking out the value at s = 0 leaves a mean over Beta(q + 1, ...), with a short tail.
            odds = np.arange(math.log(min(hit.min(), 1 / self.n)) - 36, 36, 0.25)
            logs = (q + 1) * log_expit(odds) + (self.n + 1 - q) * log_expit(-odds)
            weights = np.exp(logs - logs.max())
            inverses = 1 / (hit[:, None] + miss[:, None] * expit(odds))
            pull = q / (self.n + 1) * (inverses @ weights) / weights.sum()
        return self.singletons * miss * (1 - miss * pull) / hit / self.n**2


def _power_estimate(counts: Any, n: int, q: float) -> Any:
    """An estimate of p**(q - 1). At whole orders, the chance that q - 1 others are alike."""
    from scipy.special import poch

    part = q % 1
    estimate = poch(counts + 1 - part, part - 1) / poch(n + 1 - part, part - 1)
    for drawn in part + np.arange(int(q)):
        estimate = estimate * (counts - drawn) / (n - drawn)
    return estimate


def _approach(before: Array, observed: Array, limit: Array, more: Array) -> Array:
    """Each further individual closes the share of the gap to the limit that the last one did."""
    step = (observed - before).clip(0)
    closed = _share(step, limit - before, otherwise=1).clip(max=1)
    with np.errstate(invalid="ignore"):  # of the two forms, one may be infinity times 0
        gained = np.where(
            np.isinf(limit), step * more, (limit - observed) * _chance_of_any(closed, more)
        )
    return np.where(np.isinf(more), limit, observed + gained)


def _chance_of_any(chance: Array, tries: Any) -> Array:
    """``1 - (1 - chance)**tries``, which keeps its digits for a tiny chance."""
    from scipy.special import xlog1py

    return -np.expm1(xlog1py(tries, -chance))


def _share(part: Any, whole: Array, *, otherwise: float) -> Array:
    return np.divide(part, whole, out=np.full(len(whole), float(otherwise)), where=whole > 0)


def _whole_sizes(low: float, high: float, most: int) -> list[int]:
    """Those that span this range: all of them if they are few, and else some at equal ratios."""
    low, high = math.floor(low), math.ceil(high)
    if high - low < most:
        return list(range(low, high + 1))
    return sorted({round(size) for size in np.geomspace(low, high, most)})


def _log_choose(n: Any, k: Any) -> Any:
    from scipy.special import gammaln

    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
