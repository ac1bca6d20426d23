"""A dataset's scores by order, size, pick and group, and its eigenvalues, modes and rarities."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from diversa._core import _checks
from diversa._core._arrays import scalar, to_numpy
from diversa._core._errors import InputError
from diversa.curate._saturation import Saturation, forecasts
from diversa.curate.selection._select import Selection
from diversa.explain._groups import Groups
from diversa.explain._modes import Modes
from diversa.explain._verdict import Comparison
from diversa.plot._canvas import expect, legend, literal, log_axis, panel, ranked_bars
from diversa.spectral._result import Spectrum, supported_scores

_ORDERS = (0, 0.1, 0.25, 0.35, 0.5, 0.75, 1, 1.5, 2, 3, 4, 8, 16, math.inf)


def profile(results: Any, *, ax: Axes | None = None) -> Axes:
    """The Vendi score by order, with a band where it has an interval.

    The orders that an estimate or float32 cannot give are left out.

    Parameters
    ----------
    results
        A ``Spectrum``, a dict of them by name, or a ``Comparison``.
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
    >>> dv.plot.profile(dv.spectrum(["cat", "cat", "oak"])).get_ylabel()
    'Vendi score'
    >>> pyplot.close()  # or pyplot.show()
    """
    series = _profiles(results)
    ax, lines = panel(ax), list[Line2D]()
    for name, (qs, *scores) in series.items():
        ordered = np.argsort(qs)
        x = _squeezed(qs)[ordered]
        value, low, high = np.array(scores)[:, ordered]
        lines += ax.plot(x, value, ".-", label=literal(name))
        ax.fill_between(x, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    ticks = (0, 0.5, 1, 2, 4, math.inf)
    ax.set_xticks(_squeezed(ticks), [f"{q:g}".replace("inf", "∞") for q in ticks])
    ax.set(xlabel="order q: from rare kinds to common ones", ylabel="Vendi score")
    ax.set_xlim(min(_squeezed(qs).min() for qs, *_ in series.values()) - 0.03, 1.03)
    log_axis(ax, "y")
    legend(ax, lines if len(lines) > 1 else [])
    return ax


def spectrum(results: Any, *, ax: Axes | None = None) -> Axes:
    """The eigenvalues by rank.

    Parameters
    ----------
    results
        A ``Spectrum``, or a dict of them by name.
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
    >>> dv.plot.spectrum(dv.spectrum(["cat", "cat", "oak"])).get_ylabel()
    'eigenvalue'
    >>> pyplot.close()  # or pyplot.show()
    """
    spectra, lines = _spectra(results), list[Line2D]()
    ax = panel(ax)
    for name, one in spectra.items():
        values = to_numpy(one.eigenvalues)
        style = ".-" if len(values) < 100 else "-"
        lines += ax.plot(np.arange(len(values)) + 1, values, style, label=literal(name))
    is_partial = any(one.method in ("lanczos", "sampled") for one in spectra.values())
    ax.set(xlabel="rank, as far as they converged" if is_partial else "rank", ylabel="eigenvalue")
    log_axis(ax, "x")
    log_axis(ax, "y")
    legend(ax, lines if len(lines) > 1 else [])
    return ax


def sample_size(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Each dataset's score by the number of samples. A curve that still climbs needs more.

    Parameters
    ----------
    comparison
        What ``diversa.compare`` returned.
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
    >>> comparison = dv.compare({"many": list("abcd") * 4, "few": list("ab") * 8}, resamples=5)
    >>> dv.plot.sample_size(comparison).get_ylabel()
    'Vendi score at q = 1'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(comparison, Comparison, "dv.compare")
    ax = panel(ax)
    lines = [
        ax.plot(comparison.curve_sizes, curve, ".-", label=literal(name))[0]
        for name, curve in comparison.curve.items()
    ]
    ax.set(xlabel="samples", ylabel=f"Vendi score at q = {comparison.curve_q:g}")
    log_axis(ax, "x")
    legend(ax, lines)
    return ax


def saturation(result: Saturation, *, ax: Axes | None = None) -> Axes:
    """The score by the number of samples, and its prediction up to ten times as many.

    The title gives the share of new samples, since a score can be flat while they are all new.

    Parameters
    ----------
    result
        What ``diversa.saturation`` returned.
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
    >>> dv.plot.saturation(dv.saturation(["cat", "dog", "oak", "elm"] * 8)).get_xlabel()
    'samples'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(result, Saturation, "dv.saturation")
    ax = panel(ax)
    ahead, scores, low, high = np.transpose(forecasts(result, np.geomspace(1, 10, 20).tolist()))
    (measured,) = ax.plot(result.sizes, result.scores, ".-", label="measured")
    color = measured.get_color()
    label = "if only sorted: the samples drift" if result.drifts else "predicted"
    (predicted,) = ax.plot(ahead, scores, "--", color=color, label=label)
    ax.fill_between(ahead, low, high, color=color, alpha=0.2, linewidth=0)
    title = f"{result.new_share:.0%} of the samples repeat no other"
    ax.set(xlabel="samples", ylabel="Vendi score", title=title)
    log_axis(ax, "x")
    legend(ax, [measured, predicted])
    return ax


def selection(result: Selection, *, ax: Axes | None = None) -> Axes:
    """The score after each pick.

    Parameters
    ----------
    result
        What ``diversa.select`` returned.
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
    >>> dv.plot.selection(dv.select(["cat", "cat", "dog", "oak"], 3)).get_xlabel()
    'picks'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(result, Selection, "dv.select")
    ax = panel(ax)
    marker = "." if len(result.scores) < 50 else ""
    ax.plot(np.arange(len(result.scores)) + 1, result.scores, marker=marker)
    ax.set(xlabel="picks", ylabel="Vendi score")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def groups(result: Groups, *, ax: Axes | None = None) -> Axes:
    """Each group's score, the least diverse on top. Of many, the lowest and the highest.

    Parameters
    ----------
    result
        What ``diversa.by_group`` returned.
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
    >>> parts = dv.by_group(["cat", "dog", "oak", "oak"], ["animal", "animal", "tree", "tree"])
    >>> dv.plot.groups(parts).get_xlabel()
    'Vendi score'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(result, Groups, "dv.by_group")
    ax = panel(ax)
    scores = {label: scalar(score) for label, score in result.groups.items()}
    ranked_bars(ax, scores, result.intervals)
    size = f", at {result.sample_size:,} samples each" if result.sample_size else ""
    ax.set_xlabel(f"Vendi score{size}")
    return ax


def modes(result: Modes, *, ax: Axes | None = None) -> Axes:
    """Each mode's eigenvalue.

    Parameters
    ----------
    result
        What ``diversa.modes`` returned.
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
    >>> dv.plot.modes(dv.modes(["cat", "cat", "oak"])).get_ylabel()
    'eigenvalue'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(result, Modes, "dv.modes")
    ax, numbers = panel(ax), np.arange(len(result.prevalence)) + 1
    ax.bar(numbers, result.prevalence)
    ax.set_xticks(numbers[:: 1 + len(numbers) // 15])
    ax.set(xlabel="mode", ylabel="eigenvalue" if result.exact else "eigenvalue (approximate)")
    return ax


def rarity(values: Any, *, ax: Axes | None = None) -> Axes:
    """A histogram of the samples' rarities. The outliers lie to the right.

    Parameters
    ----------
    values
        What ``diversa.rarity`` returned.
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
    >>> dv.plot.rarity(dv.rarity(["cat", "cat", "oak"])).get_xlabel()
    'rarity'
    >>> pyplot.close()  # or pyplot.show()
    """
    values = to_numpy(_checks.numbers(values, "values"))
    if values.ndim != 1 or not (values > 0).all() or not np.isfinite(values).any():
        raise InputError("this plot takes what dv.rarity returns: a positive number per sample.")
    finite = values[np.isfinite(values)]
    label = "rarity"
    if len(finite) < len(values):
        label += f" ({len(values) - len(finite):,} more are infinite)"
    ax = panel(ax)
    ax.hist(finite, np.geomspace(finite.min() / 1.05, finite.max() * 1.05, 41).tolist())
    ax.set(xlabel=label, ylabel="samples")
    log_axis(ax, "x")
    return ax


def _profiles(results: Any) -> dict[Any, tuple[Any, ...]]:
    """By name: the orders, the scores at them, and their low and high ends."""
    if isinstance(results, Comparison):
        return {
            name: (results.qs, scores, results.low[name], results.high[name])
            for name, scores in results.scores.items()
        }
    profiles = {}
    for name, one in _spectra(results).items():
        by_order = supported_scores(one, _ORDERS)
        values, lows, highs, _ = np.array(list(by_order.values())).T
        profiles[name] = (list(by_order), values, lows, highs)
    return profiles


def _squeezed(qs: Any) -> Any:
    """Orders from 0 to infinity on an axis from 0 to 1, with order 1 in the middle."""
    return 1 - 1 / (1 + np.array(qs, float))


def _spectra(results: Any) -> Mapping[Any, Spectrum]:
    named = results if isinstance(results, Mapping) else {"": results}
    if not named or not all(isinstance(one, Spectrum) for one in named.values()):
        raise InputError("this plot takes what dv.spectrum returns, or a dict of those by name.")
    return named
