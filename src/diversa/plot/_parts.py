"""A dataset's groups, modes and rarities."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from diversa._core import _checks
from diversa._core._arrays import scalar, to_numpy
from diversa._core._errors import InputError
from diversa.explain._groups import Groups
from diversa.explain._modes import Modes
from diversa.plot._canvas import expect, log_axis, panel, ranked_bars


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
    >>> from diversa import plot
    >>> parts = dv.by_group(["cat", "dog", "oak", "oak"], ["animal", "animal", "tree", "tree"])
    >>> plot.groups(parts).get_xlabel()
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
    >>> from diversa import plot
    >>> plot.modes(dv.modes(["cat", "cat", "oak"])).get_ylabel()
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
    >>> from diversa import plot
    >>> plot.rarity(dv.rarity(["cat", "cat", "oak"])).get_xlabel()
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
