"""The sample sizes or coverages at which sites are compared, and whether their counts allow it."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, to_numpy
from diversa._core._errors import EstimateWarning, InputError, Message, argument, message, warn
from diversa.data._reading import listing
from diversa.measures._census import Census
from diversa.measures._community import Site, site_name

#: Totals that differ by more than this factor get a warning.
_UNEQUAL = 3
#: Beyond this, differences of log factorials lose the digits of a probability.
_MOST_INDIVIDUALS = 10**10
_HIGHEST_ORDER = 100
#: The sizes of a curve, as multiples of a site's total. They crowd where it bends.
_CURVE = (0, 0.01, 0.03, 0.06, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.25, 1.5, 1.75, 2)


class Level(NamedTuple):
    """An effort at one site. It has a coverage only if that is what was asked for."""

    size: float
    coverage: float | None = None


class Effort(NamedTuple):
    """Sample sizes or coverages, as they were asked for. With neither, each site is as counted."""

    sizes: Sequence[float | str] = ()
    coverages: Sequence[float | str] = ()

    @classmethod
    def of(cls, sample_size: Any, coverage: Any) -> "Effort":
        if sample_size is not None and coverage is not None:
            raise InputError(message("{--sample-size} does not go with {--coverage}. Drop one."))
        sizes = [_size(size) for size in _several(sample_size, "sample_size")]
        return cls(sizes, [_coverage(share) for share in _several(coverage, "coverage")])

    @property
    def option(self) -> Message:
        return argument("coverage" if self.coverages else "sample_size")

    @property
    def is_as_counted(self) -> bool:
        return not (self.sizes or self.coverages)

    def check_order(self, q: float) -> None:
        if q > _HIGHEST_ORDER and not self.is_as_counted:
            raise InputError(
                self.option + f" takes orders up to {_HIGHEST_ORDER}, not {q:g}. Lower q."
            )

    def levels(
        self, censuses: dict[int, Census], names: list[str] | None
    ) -> dict[int, list[Level]]:
        """Those of each site, by its row."""
        fewest = min(census.n for census in censuses.values())
        lowest = min(float(census.coverage(census.n)[0]) for census in censuses.values())
        shares = [lowest if share == "smallest" else float(share) for share in self.coverages]
        by_row = {}
        for row, census in censuses.items():
            levels = [Level(census.size_for(share)[0], share) for share in shares]
            levels += [Level(size) for size in self._sizes_at(census.n, fewest)]
            by_row[row] = levels or [Level(census.n)]
            if census.n == 1 and any(level.size > 1 for level in levels):
                raise InputError(
                    f"{site_name(names, row)} has one individual, too few to extrapolate from. "
                    "Leave it out."
                )
        return by_row

    def _sizes_at(self, n: int, fewest: int) -> Iterable[float]:
        for size in self.sizes:
            if size == "curve":
                yield from sorted({max(round(n * times), 1) for times in _CURVE}) if n > 1 else [1]
            else:
                yield fewest if size == "smallest" else float(size)


def at_equal_effort(
    sites: list[Site | None], names: list[str] | None, q: float, sample_size: Any, coverage: Any
) -> Array:
    """Each site's Hill number at one sample size or coverage. An empty site has NaN."""
    effort = Effort.of(sample_size, coverage)
    if np.ndim(sample_size) or np.ndim(coverage) or sample_size == "curve":
        raise InputError(effort.option + " takes one value here. For more, use dv.hill_estimate.")
    effort.check_order(q)
    censuses = censuses_of(sites, names, effort.option)
    levels = effort.levels(censuses, names)
    numbers = np.full(len(sites), np.nan)
    for row, (level,) in levels.items():
        numbers[row] = censuses[row].hill(level.size, [q]).item()
    warn_of_far_sizes(censuses, levels, names, effort.option)
    return numbers


def censuses_of(sites: list[Site | None], names: list[str] | None, user: str) -> dict[int, Census]:
    """By row, of the sites that have individuals. ``user`` is the option or function to blame."""
    censuses = {}
    for row, site in enumerate(sites):
        if site is None:
            continue
        counts = to_numpy(site.counts)
        if problem := why_no_counts(counts):
            raise InputError(
                user + f" needs counts of individuals, and {site_name(names, row)} has {problem}. "
                "Pass whole numbers as they were counted, or measure the abundances as they are."
            )
        censuses[row] = Census.of(counts)
    return censuses


def why_no_counts(abundances: Array) -> str | None:
    """What keeps one site's abundances from being numbers of individuals."""
    if (abundances % 1).any():
        return "fractions"
    if abundances.max() > _MOST_INDIVIDUALS or abundances.sum() > _MOST_INDIVIDUALS:
        return f"a total above {_MOST_INDIVIDUALS:,}"
    return None


def warn_of_far_sizes(
    censuses: dict[int, Census],
    levels: dict[int, list[Level]],
    names: list[str] | None,
    option: str,
) -> None:
    far = [
        site_name(names, row)
        for row, census in censuses.items()
        if any(2 * census.n < level.size < math.inf for level in levels[row])
    ]
    if far:
        warn(
            f"these figures are extrapolated to over twice the individuals at {listing(far)}, and "
            "may be too low there. Lower the " + option + " for surer ones.",
            EstimateWarning,
        )


def warn_of_unequal_totals(sites: list[Site | None]) -> None:
    """Warn if the sites were sampled unequally. Only counts show that: not cover, nor biomass."""
    counts = [to_numpy(site.counts) for site in sites if site]
    if any(map(why_no_counts, counts)):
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


def _several(given: Any, option: str) -> list[Any]:
    if given is None:
        return []
    given = given.tolist() if hasattr(given, "tolist") else given
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values:
        raise InputError(argument(option) + " is empty. Pass at least one, or drop it.")
    return values


def _size(size: Any) -> float | str:
    if size in ("smallest", "curve"):
        return str(size)
    if size == "inf":
        return math.inf
    if isinstance(size, bool) or not isinstance(size, Real) or not float(size) >= 1:
        raise InputError(
            argument("sample_size")
            + f" must be a whole number from 1, or inf, smallest or curve, not {size!r}."
        )
    return cast(float, size)


def _coverage(share: Any) -> float | str:
    if share == "smallest":
        return "smallest"
    if (number := _checks.positive(share, argument("coverage"))) >= 1:
        raise InputError(
            argument("coverage")
            + f" is {number:g}, but it is a share. Pass one under 1, or for the whole site, "
            + argument("sample_size")
            + " inf."
        )
    return number
