"""Hill numbers of counts, with their intervals and coverage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import Array
from diversa._core._display import (
    Tabular,
    TextTable,
    data_frame,
    figure,
    for_json,
    order_for_json,
)
from diversa.measures._bootstrap import deviations_as_counted, replicates_of
from diversa.measures._census import Census
from diversa.measures._effort import Effort, Level, censuses_of, warn_of_far_sizes
from diversa.measures._hill import Survey

_Z_95 = 1.959964
#: A table with more non-zero cells than this gets iNEXT's default number of replicates.
_LARGE = 50_000
_REPLICATES, _REPLICATES_IF_LARGE = 200, 50
#: In a large table, a site with this many species needs no replicates, up to this order.
_SPECIES_FOR_FORMULA, _ORDER_FOR_FORMULA = 50, 3
#: Among so many species, some would be counted just once.
_MANY_SPECIES = 20
_COLUMNS = ("size", "coverage", "value", "low", "high")
_FIELDS = ("individuals", *_COLUMNS)


@dataclass(frozen=True, eq=False, repr=False)
class HillEstimate(Tabular):
    """Estimated Hill numbers, with an entry for each site and size. Get one from ``hill_estimate``.

    A site without individuals has one entry, of NaN.

    Attributes
    ----------
    q
        The order.
    site
        The site's name, or its row if it has none.
    individuals
        How many were counted there. A smaller size is rarefied, and a larger one extrapolated.
    size
        The sample size that the entry is for. It is infinite for the asymptote.
    coverage
        The estimated share of the site's individuals whose species such a sample has seen.
    value, low, high
        The Hill number that such a sample would show, and its 95% interval.

    Examples
    --------
    >>> import diversa as dv
    >>> estimate = dv.hill_estimate([9, 4, 2, 2, 1, 1, 1], q=0)
    >>> estimate.value, estimate.coverage.round(2)
    (array([7.]), array([0.86]))
    """

    q: float
    site: list[str] | list[int]
    individuals: Array
    size: Array
    coverage: Array
    value: Array
    low: Array
    high: Array
    #: Each entry's row of the table. Names may repeat.
    _rows: Array = field(repr=False)

    def __repr__(self) -> str:
        if len(self.value) > 1:
            sites = len(entries_by_site(self))
            return f"HillEstimate(q={self.q:g}, sites={sites}, entries={len(self.value)})"
        figures = (f"{name}={getattr(self, name)[0]:.6g}" for name in _COLUMNS)
        return f"HillEstimate(q={self.q:g}, {', '.join(figures)})"

    def to_frame(self) -> Any:
        """A pandas frame with the columns site, size, coverage, value, low and high."""
        return data_frame({"site": self.site} | {name: getattr(self, name) for name in _COLUMNS})

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain numbers and lists, with None for NaN and "inf" for infinity."""
        result: dict[str, Any] = {"q": order_for_json(self.q), "site": self.site}
        for name in _FIELDS:
            result[name] = [None if np.isnan(x) else for_json(x) for x in getattr(self, name)]
        return result

    def _tables(self) -> list[TextTable]:
        caption = f"Estimated Hill numbers at q = {self.q:g}"
        if self.q < 1 and np.isinf(self.size).any():
            caption += ". The asymptote is a lower bound"
        return [table_of([self])._replace(caption=caption)]


def hill_estimate(
    counts: Any,
    q: float | str = 1,
    *,
    sample_size: Any = None,
    coverage: Any = None,
    rng: "int | np.random.Generator | None" = None,
) -> HillEstimate:
    """Each site's Hill number with a 95% interval, as counted or at another effort.

    The value is what a sample of that size would show on average. Only the asymptote is about the
    whole site, and below order 1 it is a lower bound. The interval is 1.96 standard deviations of
    samples from the estimated assemblage, unseen species included, to either side.

    Parameters
    ----------
    counts
        Numbers of individuals, in any form that ``hill`` takes. Proportions are refused, since
        they do not say how much was counted.
    q
        The order. With ``sample_size`` or ``coverage``, up to 100.
    sample_size
        A number of individuals, the ``"smallest"`` total, ``math.inf`` for the asymptote, or
        ``"curve"`` for sizes from 1 to twice each site's total. Or a list of those. By default,
        each site's own total. Below order 1, more than twice that gives a warning.
    coverage
        Instead, a share of the site's individuals whose species are seen, the ``"smallest"`` that
        a site has reached, or a list of those.
    rng
        The bootstrap's seed or generator. None is the seed 0, so a call always gives one result.

    Returns
    -------
    HillEstimate
        An entry for each site and size, whose ``to_frame()`` has the columns site, size, coverage,
        value, low and high.

    References
    ----------
    Chao et al. (2014), and Chao and Jost (2015) for the asymptote at any order.

    Examples
    --------
    >>> import math, diversa as dv
    >>> curve = dv.hill_estimate([9, 4, 2, 2, 1, 1, 1], q=0, sample_size=[10, 20, 40, math.inf])
    >>> curve.value.round(1)
    array([5. , 7. , 8.6, 9.1])
    """
    qs, effort = [_checks.order(q)], Effort.of(sample_size, coverage)
    return estimates_of(Survey.of(counts, "counts"), qs, effort, rng)[0]


def estimates_of(
    survey: Survey, qs: Sequence[float], effort: Effort, rng: Any = None
) -> list[HillEstimate]:
    """One for each order, from the same replicates."""
    effort.check_order(max(qs))
    # Every site starts from one seed, so that its interval does not depend on its row.
    seed = int(_checks.generator(0 if rng is None else rng).integers(2**63))
    user = "an estimate" if effort.is_as_counted else effort.option
    censuses = censuses_of(survey.sites, survey.names, user)
    levels = effort.levels(censuses, survey.names)
    if min(qs) < 1:
        warn_of_far_sizes(censuses, levels, survey.names, effort.option)
    is_large = survey.n_cells > _LARGE
    rows, entries = [], []
    for row in range(len(survey.sites)):
        _progress.report("Estimating the sites", row, len(survey.sites))
        found = [np.full((len(_FIELDS), len(qs)), np.nan)]
        if census := censuses.get(row):
            deviations = _deviations(census, levels[row], qs, seed, is_large)
            pairs = zip(levels[row], deviations, strict=True)
            found = [_entry(census, level.size, qs, deviation) for level, deviation in pairs]
        rows += [row] * len(found)
        entries += found
    sites = [survey.names[row] for row in rows] if survey.names else rows
    by_order = [dict(zip(_FIELDS, columns, strict=True)) for columns in np.transpose(entries)]
    return [
        HillEstimate(q, sites, **columns, _rows=np.array(rows))
        for q, columns in zip(qs, by_order, strict=True)
    ]


def caveats_of(survey: Survey, estimates: Sequence[HillEstimate]) -> list[str]:
    """What in the counts may mislead a reader of these estimates."""
    rows = [site.counts for site in survey.sites if site]
    notes = []
    if len(rows) > 1 and all(row.sum() == 100 for row in rows):
        notes.append("each site sums to 100. If those are percentages, ignore the estimates")
    if max(map(len, rows)) >= _MANY_SPECIES and all(row.min() > 1 for row in rows):
        notes.append(
            "no species was counted just once, so the coverage is 1 by its formula. If a pipeline "
            "removed those, the coverage and any extrapolation mean nothing"
        )
    if any(one.q < 1 and np.isinf(one.size).any() for one in estimates):
        notes.append("below q = 1 the asymptote is a lower bound, and so is its interval")
    return notes


def _entry(census: Census, size: float, qs: Sequence[float], deviation: Array) -> Array:
    """A row for each of the fields, and a column for each order."""
    value, margin, least = census.hill(size, qs)[:, 0], _Z_95 * deviation, np.ones(len(qs))
    if size == math.inf:  # the site has at least the species that were seen
        least[np.equal(qs, 0)] = census.species.sum()
    low = np.maximum(np.where(np.isinf(value), 0, value) - margin, least)
    about = census.n, size, census.coverage(size).clip(0, 1)
    return np.array(np.broadcast_arrays(*about, value, np.minimum(low, value), value + margin))


def _deviations(
    census: Census, levels: list[Level], qs: Sequence[float], seed: int, is_large: bool
) -> list[Array]:
    """For each level, the standard deviation of the bootstrap at each order."""
    is_smooth = census.species.sum() >= _SPECIES_FOR_FORMULA and max(qs) <= _ORDER_FOR_FORMULA
    if is_large and is_smooth and levels == [Level(census.n)]:
        return [deviations_as_counted(census, qs)]
    replicates = _REPLICATES_IF_LARGE if is_large else _REPLICATES
    others = replicates_of(census, replicates, np.random.default_rng(seed))
    # Each replicate reaches a coverage at its own size, which adds to the doubt.
    sizes = [size if share is None else others.size_for(share) for size, share in levels]
    return [_deviation(others.hill(size, qs)) for size in sizes]


def _deviation(numbers: Array) -> Array:
    """Of each row. It is infinite where the replicates set no bound."""
    is_bounded = np.isfinite(numbers).all(axis=1)
    deviations = np.full(len(numbers), math.inf)
    deviations[is_bounded] = numbers[is_bounded].std(axis=1, ddof=1)
    return deviations


def entries_by_site(estimate: HillEstimate) -> list[Array]:
    """The positions of each site's entries."""
    return np.split(np.arange(len(estimate.site)), np.flatnonzero(np.diff(estimate._rows)) + 1)


def table_of(estimates: Sequence[HillEstimate]) -> TextTable:
    """The same entries at several orders, side by side."""
    first = estimates[0]
    cells = [("site", [str(site) for site in first.site])]
    for one in estimates:
        values = ["empty" if np.isnan(x) else figure(x) for x in one.value]
        cells.append((f"Hill q={order_for_json(one.q)}", values))
        cells.append(("95% interval", list(map(interval_text, one.low, one.high))))
    cells.append(("size", list(map(_size_text, first.size))))
    cells.append(("coverage", ["" if np.isnan(x) else figure(x) for x in first.coverage]))
    if (first.size != first.individuals)[~np.isnan(first.size)].any():
        cells.append(("", list(map(_method, first.size, first.individuals))))
    headings, by_column = zip(*cells, strict=True)
    return TextTable("", headings, list(zip(*by_column, strict=True)))


def interval_text(low: float, high: float) -> str:
    """With the decimals that its width supports."""
    if np.isnan(low):
        return ""
    width = high - low
    decimals = min(max(1 - math.floor(math.log10(width)), 1), 4) if 1e-9 < width < math.inf else 1
    return f"{low:,.{decimals}f} to {high:,.{decimals}f}"


def _size_text(size: float) -> str:
    return "" if np.isnan(size) else f"{size:,.1f}".removesuffix(".0")


def _method(size: float, individuals: float) -> str:
    if np.isnan(size):
        return ""
    if size <= individuals:
        return "rarefied" if size < individuals else "counted"
    if size == math.inf:
        return "asymptote"
    return "extrapolated" if size <= 2 * individuals else "extrapolated far"
