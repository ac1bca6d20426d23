"""Hill numbers of counts at equal sample size or coverage, after Chao et al. (2014)."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, to_numpy
from diversa._core._errors import EstimateWarning, InputError, argument, message, warn
from diversa.data._reading import listing
from diversa.measures._community import Site, site_name
from diversa.spectral._scores import effective_number

#: Totals that differ by more than this factor get a warning.
_UNEQUAL = 3
#: Beyond this, differences of log factorials lose the digits of a probability.
_MOST_INDIVIDUALS = 10**10
_HIGHEST_ORDER = 100
#: A sum over a species' counts in a subsample stops this many standard deviations from the mean.
_REACH = 12


class Census:
    """One site's counts. ``species[i]`` species have ``counts[i]`` individuals each."""

    def __init__(self, counts: Array) -> None:
        self.counts, self.species = np.unique(counts, return_counts=True)
        self.n = int(counts.sum())
        self.shares = self.counts * self.species / self.n
        self.singletons = int(np.count_nonzero(counts == 1))
        doubletons = int(np.count_nonzero(counts == 2))
        # Chao's estimate of the species that were not seen, with its form for no doubletons.
        ratio = self.singletons / doubletons if doubletons else max(self.singletons - 1, 0)
        self.unseen = (self.n - 1) / self.n * self.singletons * ratio / 2
        #: The log of the chance that one more individual is not of a given unseen species.
        self.log_miss = -math.inf
        if self.unseen:
            self.log_miss = -math.log1p(self.singletons / (self.n * self.unseen))

    def coverage(self, size: int) -> float:
        """The share of the site's individuals whose species a sample of this size has seen."""
        if size >= self.n:
            return 1 - self.singletons / self.n * math.exp((size - self.n + 1) * self.log_miss)
        can_miss = self.n - self.counts >= size
        log_missed = _log_choose(self.n - self.counts[can_miss], size)
        return float(1 - self.shares[can_miss] @ np.exp(log_missed - _log_choose(self.n - 1, size)))

    def size_for(self, coverage: float) -> float:
        """The sample size, from 1 up, with this coverage. It is linear between whole sizes."""
        if coverage == self.coverage(self.n):
            return self.n
        if coverage > self.coverage(self.n):
            deficit = (1 - coverage) * self.n / self.singletons
            return self.n + math.log(deficit) / self.log_miss - 1
        above = bisect_left(range(self.n), coverage, lo=1, key=self.coverage)
        if above == 1:
            return 1
        low, high = self.coverage(above - 1), self.coverage(above)
        return above - (high - coverage) / (high - low)

    def hill(self, size: float, q: float) -> float:
        """The Hill number of a sample of this size, which may be larger than the census."""
        if size > self.n:
            return self._extrapolated(size, q)
        below, part = int(size), size % 1
        if not part:
            return self._rarefied(below, q)
        return (1 - part) * self._rarefied(below, q) + part * self._rarefied(below + 1, q)

    def _rarefied(self, size: int, q: float) -> float:
        """Hill's formula, on the expected numbers of species with 1, 2, ... individuals."""
        ordinariness = [1 / self._rarity(int(count), size, q) for count in self.counts]
        return float(effective_number(self.shares, np.array(ordinariness), q))

    def _rarity(self, count: int, size: int, q: float) -> float:
        """The mean of order 1 - q of size / k, where k is a species' count in a subsample."""
        mean = size * count / self.n
        reach = _REACH * (math.sqrt(mean * (1 - size / self.n)) + 2) + 2 * q
        fewest = max(1, size + count - self.n, int(mean - reach))
        k = np.arange(fewest, min(count, size, int(mean + reach)) + 1.0)
        logs = np.log(k) + _log_choose(count, k) + _log_choose(self.n - count, size - k)
        chances = np.exp(logs - logs.max())
        return float(effective_number(chances / chances.sum(), k / size, q))

    def _extrapolated(self, size: float, q: float) -> float:
        if q == 2:
            alike = self.shares @ (self.counts - 1) / (self.n - 1)
            return float(1 / (1 / size + (1 - 1 / size) * alike))
        observed, before = self._rarefied(self.n, q), self._rarefied(self.n - 1, q)
        limit = self.species.sum() + self.unseen if q == 0 else math.exp(self._entropy())
        if limit <= observed:
            return observed
        # Each further individual closes the share of the gap to the limit that the last one did.
        closed = (observed - before) / (limit - before)
        return float(limit - (limit - observed) * (1 - closed) ** (size - self.n))

    def _entropy(self) -> float:
        """The entropy of the whole site, as Chao, Wang and Jost (2013) estimate it."""
        from scipy.integrate import quad
        from scipy.special import digamma

        seen = float(self.shares @ (digamma(self.n) - digamma(self.counts)))
        if not self.unseen:
            return seen
        # Their series, the sum over j >= 1 of miss**j / (n - 1 + j), converges far too slowly.
        integral, _ = quad(
            lambda u: math.exp(-u) / -math.expm1(self.log_miss - u / self.n), 0, math.inf
        )
        return seen + float(self.singletons * math.exp(self.log_miss) * integral / self.n**2)


def at_equal_effort(
    sites: list[Site | None], names: list[str] | None, q: float, sample_size: Any, coverage: Any
) -> Array:
    """Each site's Hill number at one sample size or coverage. An empty site has NaN."""
    if sample_size is not None and coverage is not None:
        raise InputError(message("{--sample-size} does not go with {--coverage}. Drop one."))
    option = argument("coverage" if sample_size is None else "sample_size")
    if q > _HIGHEST_ORDER:
        raise InputError(option + f" takes orders up to {_HIGHEST_ORDER}, not {q:g}. Lower q.")
    censuses = {
        row: _census(site, site_name(names, row), option) for row, site in enumerate(sites) if site
    }
    sizes = dict(zip(censuses, _sizes([*censuses.values()], sample_size, coverage), strict=True))
    numbers, far = np.full(len(sites), np.nan), []
    for row, census in censuses.items():
        if sizes[row] > census.n:
            _check_extrapolation(census, site_name(names, row), q, option)
        if sizes[row] > 2 * census.n:
            far.append(site_name(names, row))
        numbers[row] = census.hill(sizes[row], q)
    if far:
        warn(
            f"these figures are extrapolated to over twice the individuals at {listing(far)}, and "
            "may be too low there. Lower the " + option + " for surer ones.",
            EstimateWarning,
        )
    return numbers


def warn_of_unequal_totals(sites: list[Site | None]) -> None:
    """Warn if the sites were sampled unequally. Only counts show that: not cover, nor biomass."""
    counts = [to_numpy(site.counts) for site in sites if site]
    if any(row.max() > _MOST_INDIVIDUALS or (row % 1).any() for row in counts):
        return
    totals = [row.sum() for row in counts]
    if max(totals) > _UNEQUAL * min(totals):
        warn(
            message(
                "the sites' totals range from {least:,.0f} to {most:,.0f}, and a larger sample "
                "shows more species. To compare the sites at equal effort, pass "
                "{--sample-size:smallest} or {--coverage:smallest}.",
                least=min(totals),
                most=max(totals),
            ),
            UserWarning,
        )


def _census(site: Site, name: str, option: str) -> Census:
    counts = to_numpy(site.counts)
    if (counts % 1).any():
        raise InputError(
            option + f" needs counts of individuals, and {name} has fractions. Pass whole numbers."
        )
    if counts.max() > _MOST_INDIVIDUALS or counts.sum() > _MOST_INDIVIDUALS:
        raise InputError(
            option + f" takes up to {_MOST_INDIVIDUALS:,} individuals, and {name} has more. "
            "Drop the option."
        )
    return Census(counts)


def _sizes(censuses: list[Census], sample_size: Any, coverage: Any) -> list[float]:
    if sample_size == "smallest":
        return [min(census.n for census in censuses)] * len(censuses)
    if sample_size is not None:
        return [_checks.whole(sample_size, argument("sample_size"))] * len(censuses)
    if coverage == "smallest":
        coverage = min(census.coverage(census.n) for census in censuses)
    elif (coverage := _checks.positive(coverage, argument("coverage"))) >= 1:
        raise InputError(
            argument("coverage") + f" is {coverage:g}, but it is a share. Pass one under 1."
        )
    return [census.size_for(coverage) for census in censuses]


def _check_extrapolation(census: Census, name: str, q: float, option: str) -> None:
    if census.n < 2:
        raise InputError(f"{name} has one individual, too few to extrapolate from. Leave it out.")
    if q not in (0, 1, 2):
        raise InputError(
            f"{name} has only {census.n:,} individuals, and only the orders 0, 1 and 2 can be "
            "extrapolated. Use one of those, or a lower " + option + "."
        )


def _log_choose(n: Any, k: Any) -> Any:
    from scipy.special import gammaln

    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
