"""Estimated Hill numbers by the size of the sample."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from diversa._core._arrays import Array
from diversa.measures._estimate import HillEstimate, entries_by_site
from diversa.plot._canvas import expect, legend, literal, panel

_MOST_CURVES = 8


def rarefaction(estimate: HillEstimate, *, ax: Axes | None = None) -> Axes:
    """Each site's Hill number by the number of individuals, with its interval as a band.

    A line is dashed where it is extrapolated, and an asymptote is a triangle at the right edge.
    Of more than eight sites it shows eight, from the lowest to the highest.

    Parameters
    ----------
    estimate
        What ``diversa.hill_estimate`` returned.
    ax
        The Matplotlib axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib import pyplot
    >>> import diversa as dv
    >>> curve = dv.hill_estimate([9, 4, 2, 1, 1], q=0, sample_size="curve")
    >>> dv.plot.rarefaction(curve).get_xlabel()
    'individuals'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(estimate, HillEstimate, "dv.hill_estimate")
    ax, sites = panel(ax), entries_by_site(estimate)
    highest = np.array([estimate.value[entries].max() for entries in sites])
    shown = np.sort(spread(highest, _MOST_CURVES))  # a site keeps its colour at every order
    lines = [_curve(ax, estimate, sites[i]) for i in shown]
    some = f" ({len(shown)} of {len(sites):,} sites)" if len(shown) < len(sites) else ""
    ax.set(xlabel=f"individuals{some}", ylabel=f"effective species at q = {estimate.q:g}")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if ax.get_xlim()[1] > 10_000:
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    legend(ax, lines if len(lines) > 1 else [])
    return ax


def spread(values: Array, most: int) -> Array:
    """The positions of some values at even ranks, from the highest to the lowest. NaN has none."""
    ranked = np.argsort(-values)[: np.count_nonzero(~np.isnan(values))]
    return ranked[np.linspace(0, len(ranked) - 1, min(most, len(ranked))).round().astype(int)]


def _curve(ax: Axes, estimate: HillEstimate, entries: Array) -> Line2D:
    entries = entries[np.argsort(estimate.size[entries])]
    size, value = estimate.size[entries], estimate.value[entries]
    low, high, n = estimate.low[entries], estimate.high[entries], estimate.individuals[entries[0]]
    (line,) = ax.plot(size[size <= n], value[size <= n])
    line.set_label(literal(estimate.site[entries[0]], 24))
    color, beyond = line.get_color(), slice(max(np.sum(size <= n) - 1, 0), None)
    ax.plot(size[beyond], value[beyond], "--", color=color)
    ax.plot(size[size == n], value[size == n], "o", color=color)
    is_finite = np.isfinite(size) & np.isfinite(high)
    if is_finite.sum() == 1:  # a band needs two ends
        ax.vlines(size[is_finite], low[is_finite], high[is_finite], color=color)
        ax.plot(size, value, ".", color=color)
    ax.fill_between(size[is_finite], low[is_finite], high[is_finite], fc=color, alpha=0.18)
    for limit in value[np.isinf(size) & np.isfinite(value)]:
        ax.plot(1, limit, "<", color=color, transform=ax.get_yaxis_transform(), clip_on=False)
        ax.update_datalim([(0, limit)], updatex=False)
    return line
