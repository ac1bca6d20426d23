"""The page of a table of abundances, and that of an estimate from one."""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from diversa import plot
from diversa._core._arrays import Array
from diversa._core._display import TextTable, count, figure, rounded, tables_of
from diversa.data._reading import listing
from diversa.data.dataset._dataset import Dataset, view_of
from diversa.measures._effort import Effort, why_no_counts
from diversa.measures._estimate import (
    HillEstimate,
    caveats_of,
    entries_by_site,
    estimates_of,
    interval_text,
    table_of,
)
from diversa.measures._hill import Partition, Survey, partition, site_names
from diversa.pages._page import Page, Section, drawn
from diversa.plot._canvas import legend, literal, log_axis, panel, ranked_bars
from diversa.plot._surveys import spread

_ORDERS = (0.0, 1.0, 2.0)
_PROFILE = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_MEANINGS = ("all species", "common species", "dominant species")
#: A site is under-sampled below this coverage, or below this share of the median total.
_LOW_COVERAGE, _FEW = 0.9, 0.1
_CURVES, _FAINT_LINES = 5, 60
_INTERVALS = "Intervals are 95%, from a bootstrap that takes individuals to be drawn independently."


class _Counted(NamedTuple):
    """What can be estimated where the abundances are counts. Each list goes by order."""

    as_counted: list[HillEstimate]
    is_thin: Array
    #: The rows of the sites that are compared, and their figures at equal effort.
    rows: Array
    compared: list[HillEstimate]
    effort: str
    #: The asymptotes of all individuals together, if they have any.
    whole: list[HillEstimate]


def of_abundances(data: Dataset, sample_size: Any = None) -> tuple[Page, dict[str, Any]]:
    """The page, and its main figures for JSON."""
    survey, name = Survey.of(data, "the table"), view_of(data).files.name
    if len(survey.sites) == 1:  # it may be named only by the heading of its counts
        survey = survey._replace(names=[os.path.basename(name)])
    parts = {q: partition(data, q=q) for q in _PROFILE}
    problem = None if sample_size else survey.why_no_counts()
    counted = None if problem else _estimate(survey, data, sample_size)
    shown = _sites_to_show(parts[1], counted)
    sections = _on_counts(survey, counted, shown) if counted else [_on_sites(parts)]
    sections.append(_on_profiles(parts, shown))
    if len(survey.sites) > 1:
        sections.append(_on_partition(parts))
    method = "A Hill number is how many equally common species would be as diverse. "
    if counted:
        method += _INTERVALS
    else:
        method += f"Intervals and coverage need counts of individuals, and the table has {problem}."
    notes = data.notes + (caveats_of(survey, []) if counted else [])
    page = Page(name, _finding(parts, counted), method, sections, notes)
    return page, view_of(data).account().facts | _facts(parts, counted)


def of_estimate(estimate: HillEstimate) -> Page:
    (table,) = tables_of(estimate)
    plots = drawn(lambda ax: plot.rarefaction(estimate, ax=ax), "Hill number by individuals")
    section = Section("Estimates", "", plots, [table])
    facts = "A rarefied size is below the site's own total, and an extrapolated one above it. "
    return Page("Hill numbers", _sentence_on(estimate), facts + _INTERVALS, [section])


def _sentence_on(estimate: HillEstimate) -> str:
    """Of each site's largest size."""
    sites = [entries[estimate.size[entries].argmax()] for entries in entries_by_site(estimate)]
    last = [entry for entry in sites if not np.isnan(estimate.value[entry])]
    low, high = (pick(last, key=estimate.value.__getitem__) for pick in (min, max))
    about = f"effective species at q = {estimate.q:g}"
    if len(last) > 1:
        most = ", each at its largest size" if len(sites) < len(estimate.site) else ""
        return (
            f"The {len(last):,} sites have an estimated {rounded(estimate.value[low])} to "
            f"{rounded(estimate.value[high])} {about}{most}."
        )
    size, interval = estimate.size[low], interval_text(estimate.low[low], estimate.high[low])
    subject = f"A sample of {size:,.0f} individuals shows an estimated"
    if size == math.inf:
        subject = "The whole site has " + ("at least" if estimate.q < 1 else "an estimated")
    return f"{subject} {rounded(estimate.value[low])} {about} ({interval})."


def _estimate(survey: Survey, data: Dataset, sample_size: Any) -> _Counted:
    as_counted = estimates_of(survey, _ORDERS, Effort())
    totals, coverage = as_counted[0].individuals, as_counted[0].coverage
    # One nearly empty site would drag the comparison down to a handful of individuals.
    is_small = totals < max(_FEW * np.nanmedian(totals), 2)
    is_thin = is_small | (coverage < _LOW_COVERAGE)
    rows = np.flatnonzero((totals > 1) & ~is_small)
    compared, words, whole = [], "", []
    if len(rows) > 1 or (len(rows) and sample_size):
        lowest = coverage[rows].min()
        by_size = sample_size or lowest == 1  # without singletons, coverage tells nothing
        effort = Effort.of(sample_size or "smallest", None) if by_size else Effort([], ["smallest"])
        compared = estimates_of(survey.take(rows), _ORDERS, effort)
        words = f"the lowest coverage among them, {_percent(lowest)}"
        if by_size:
            words = f"{compared[0].size[0]:,.0f} individuals"
    pooled = np.asarray(data.samples.sum(axis=0))
    if pooled.sum() > 1 and not why_no_counts(pooled):
        whole = estimates_of(Survey.of(pooled, "the table"), _ORDERS, Effort([math.inf]))
    return _Counted(as_counted, is_thin, rows, compared, words, whole)


def _sites_to_show(part: Partition, counted: _Counted | None) -> Array:
    if counted and counted.compared:
        return counted.rows[spread(counted.compared[1].value, _CURVES)]
    return spread(part.site_alpha, _CURVES)


def _finding(parts: dict[float, Partition], counted: _Counted | None) -> str:
    sites = len(parts[1].site_alpha)
    subject = "The site shows" if sites == 1 else f"The {sites:,} sites show"
    text = (
        f"{subject} {parts[0].gamma:,.0f} species, as diverse as {rounded(parts[1].gamma)} "
        "equally common ones."
    )
    if counted is None:
        return text
    doubts = []
    if counted.whole and (unseen := round(counted.whole[0].value[0] - parts[0].gamma)):
        doubts.append(f"an estimated {unseen:,} or more went unseen")
    if thin := int(counted.is_thin.sum()):
        which = "the site" if sites == 1 else count(thin, "site")
        doubts.append(f"{which} {'is' if thin == 1 else 'are'} under-sampled")
    return f"{text} {', and '.join(doubts).capitalize()}." if doubts else text


def _on_counts(survey: Survey, counted: _Counted, shown: Array) -> list[Section]:
    sections = [_on_comparison(counted)] if counted.compared else []
    curves = estimates_of(survey.take(shown), _ORDERS, Effort(["curve"]))
    sections += [_on_curves(curves, len(survey.sites)), _on_coverage(counted)]
    return [*sections, _on_unseen(survey, counted.whole)] if counted.whole else sections


def _on_comparison(counted: _Counted) -> Section:
    common = counted.compared[1]
    names = _distinct(common.site)

    def draw(ax: Axes) -> None:
        intervals = dict(zip(names, zip(common.low, common.high, strict=True), strict=True))
        ranked_bars(panel(ax), dict(zip(names, common.value, strict=True)), intervals)
        ax.set_xlabel("effective species at q = 1")

    text = f"A larger sample shows more species, so each site is estimated at {counted.effort}."
    if len(names) > 1:
        low, high = common.value.argmin(), common.value.argmax()
        text += (
            f" At q = 1 they range from {rounded(common.value[low])} effective species at "
            f"{names[low]} to {rounded(common.value[high])} at {names[high]}."
        )
        if common.low.max() <= common.high.min():
            text += " All the intervals overlap, so the order may be chance."
    if np.delete(counted.is_thin, counted.rows).any():
        text += " Sites with under a tenth of the median site's individuals are left out."
    table = table_of(counted.compared)
    table = table._replace(rows=[table.rows[i] for i in np.argsort(common.value)])
    plots = drawn(draw, "Hill number by site", height=min(1 + 0.25 * len(names), 5.4))
    return Section("Sites at equal effort", text, plots, [table])


def _on_curves(curves: list[HillEstimate], sites: int) -> Section:
    def draw(*axes: Axes) -> None:
        for ax, curve, meaning in zip(axes, curves, _MEANINGS, strict=True):
            plot.rarefaction(curve, ax=ax).set_ylabel(f"{meaning} (q = {curve.q:g})")
        for ax in axes[1:]:  # flat curves leave no room, and the colours are the same
            if key := ax.get_legend():
                key.remove()

    text = (
        "A dot is the sample as counted. To its left the curve is rarefied, and the dashes "
        "extrapolate it to twice the individuals. Where it still climbs, more counting would "
        "find more."
    )
    if (shown := len(entries_by_site(curves[0]))) < sites:
        text += f" These are {shown} of the {sites:,} sites, from the most diverse to the least."
    labels = [f"{meaning.capitalize()} by individuals" for meaning in _MEANINGS]
    return Section("What more counting would find", text, drawn(draw, *labels))


def _on_coverage(counted: _Counted) -> Section:
    first, is_thin = counted.as_counted[0], counted.is_thin

    def draw(ax: Axes) -> None:
        panel(ax).plot(first.size[~is_thin], 100 * first.coverage[~is_thin], "o", alpha=0.7)
        ax.plot(first.size[is_thin], 100 * first.coverage[is_thin], "X", color="C3")
        ax.axhline(100 * _LOW_COVERAGE, color="C3", linestyle=":")
        ax.set(xlabel="individuals", ylabel="coverage, %")
        ax.locator_params("x", nbins=4)
        ax.xaxis.set_major_formatter("{x:,.0f}")
        log_axis(ax, "x")

    low, high = _percent(np.nanmin(first.coverage)), _percent(np.nanmax(first.coverage))
    text = (
        "Coverage is the estimated share of a site's individuals whose species were seen. It is "
        f"{low if low == high else f'{low} to {high}'}. Under-sampled means below "
        f"{_LOW_COVERAGE:.0%}, or less than a tenth of the median site's individuals. "
    )
    worst_first = np.lexsort([first.coverage, ~is_thin])
    thin = [str(first.site[row]) for row in worst_first[: is_thin.sum()]]
    text += f"Count more at: {listing(thin)}." if thin else "No site is under-sampled."
    table = table_of(counted.as_counted)
    rows = [[*table.rows[row], "under-sampled" * int(is_thin[row])] for row in worst_first]
    tables = [TextTable("Each site as counted", [*table.headings, ""], rows)]
    plots = drawn(draw, "Coverage by individuals") if len(is_thin) > 1 else []
    return Section("Coverage", text, plots, tables)


def _on_unseen(survey: Survey, whole: Sequence[HillEstimate]) -> Section:
    rows = [
        [f"{meaning} (q = {one.q:g})", figure(one.value[0]), interval_text(*one.low, *one.high)]
        for meaning, one in zip(_MEANINGS, whole, strict=True)
    ]
    text = (
        "The asymptote is what endless counting would show. At q = 0 it is a lower bound, and so "
        "is its interval: very rare species leave no trace in a sample."
    )
    if len(survey.sites) > 1:
        text += " It takes all sites as one sample, and says nothing of places between them."
    table = TextTable("", ["", "asymptote", "95% interval"], rows)
    return Section("With the unseen species", text, tables=[table])


def _on_sites(parts: dict[float, Partition]) -> Section:
    columns = [[_cell(x) for x in parts[q].site_alpha] for q in _ORDERS]
    rows = list(zip(site_names(parts[1]), *columns, strict=True))
    table = TextTable("", ["site", *(f"Hill q={q:g}" for q in _ORDERS)], rows)
    text = "At q = 0 every species counts, at 1 the common ones, and at 2 the dominant ones."
    return Section("Sites", text, tables=[table])


def _on_profiles(parts: dict[float, Partition], shown: Array) -> Section:
    profiles, names = np.array([part.site_alpha for part in parts.values()]), site_names(parts[1])

    def draw(ax: Axes) -> None:
        others = profiles[:, spread(parts[1].site_alpha, _FAINT_LINES)]
        panel(ax).plot(_PROFILE, others, color="gray", alpha=0.25, linewidth=0.6)
        lines = [
            ax.plot(_PROFILE, profiles[:, row], label=literal(names[row], 24))[0] for row in shown
        ]
        if len(names) > 1:
            lines += ax.plot(_PROFILE, [p.gamma for p in parts.values()], "k", label="all together")
        ax.set(xlabel="order q: from rare species to common ones", ylabel="effective species")
        log_axis(ax, "y")
        legend(ax, lines if len(lines) > 1 else [], outside=True)

    text = "These are the abundances as given. A steep profile means that a few species dominate."
    if len(names) > 1:
        text += " Where two cross, which site is the more diverse depends on the order."
    return Section("Profiles", text, drawn(draw, "Hill number by order"))


def _on_partition(parts: dict[float, Partition]) -> Section:
    common, names = parts[1], site_names(parts[1])
    rows = [[f"{q:g}", *map(figure, (p.alpha, p.beta, p.gamma))] for q, p in _main(parts).items()]
    unusual = np.argsort(common.representativeness)[:_CURVES]
    distinct = [[names[row], _cell(common.representativeness[row])] for row in unusual]
    text = (
        "Alpha is the diversity of an average site, gamma that of all together, and beta their "
        f"ratio. At q = 1 the sites are as varied as {rounded(common.beta)} with no species in "
        "common. A site with a low representativeness holds what the others lack."
    )
    tables = [
        TextTable("Alpha, beta and gamma", ["q", "alpha", "beta", "gamma"], rows),
        TextTable("The most distinctive sites", ["site", "representativeness"], distinct),
    ]
    return Section("Within sites and between them", text, tables=tables)


def _facts(parts: dict[float, Partition], counted: _Counted | None) -> dict[str, Any]:
    names = counted.as_counted[0].site if counted else site_names(parts[1])
    scores = [part.to_dict() for part in _main(parts).values()]
    facts: dict[str, Any] = {"sites": names, "scores": scores}
    if counted is None:
        return facts
    return facts | {
        "under_sampled": [names[row] for row in np.flatnonzero(counted.is_thin)],
        "as_counted": [one.to_dict() for one in counted.as_counted],
        "at_equal_effort": [one.to_dict() for one in counted.compared],
        "asymptote": [one.to_dict() for one in counted.whole],
    }


def _main(parts: dict[float, Partition]) -> dict[float, Partition]:
    return {q: parts[q] for q in _ORDERS}


def _distinct(sites: Sequence[object]) -> list[str]:
    """Bars go by name, and two sites may share one."""
    names = list(map(str, sites))
    if len(set(names)) == len(names):
        return names
    return [f"{name} ({number})" for number, name in enumerate(names, 1)]


def _cell(value: float) -> str:
    return "empty" if np.isnan(value) else figure(value)


def _percent(share: float) -> str:
    """With the digits that tell it from 100%."""
    return f"{share:.3%}" if 0.999 < share < 1 else f"{share:.1%}"
