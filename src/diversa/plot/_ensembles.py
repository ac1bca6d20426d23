"""An ensemble's loss in its parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.ensemble import Combiner, Decomposition, SizeCurve
from diversa.ensemble._combiner import cheapest_good_panel, member_columns
from diversa.ensemble._decomposition import overall_losses
from diversa.ensemble.weights._combination import Reliability
from diversa.plot._canvas import expect, legend, literal, log_axis, panel, panels, ranked_bars

_PARTS = {"member_loss": "Member loss", "diversity": "Diversity", "ensemble_loss": "Ensemble loss"}


def decomposition(results: Any, *, axes: Any = None) -> Figure:
    """Member loss, diversity and ensemble loss, side by side.

    Parameters
    ----------
    results
        What ``Ensemble.fit`` returned, which is drawn by epoch. Or a dict that gives each name a
        ``Decomposition`` or a list of them, such as one per seed, drawn as bars at their mean.
    axes
        Three Matplotlib axes to draw on. By default, those of a new figure.

    Returns
    -------
    Figure
        The figure that holds the panels.

    Examples
    --------
    >>> from matplotlib import pyplot
    >>> from diversa import ensemble, plot
    >>> parts = ensemble.decompose([[1, 3], [3, 5]], [2, 3], loss="squared")
    >>> [ax.get_title() for ax in plot.decomposition({"two models": parts}).axes]
    ['Member loss', 'Diversity', 'Ensemble loss']
    >>> pyplot.close()  # or pyplot.show()
    """
    series = _series(results)
    figure, axes = panels(3, axes)
    for ax, (key, title) in zip(axes, _PARTS.items(), strict=True):
        ax.set_title(title)
        if _is_fit(results):
            lines = _by_epoch(ax, series, key, len(series) // len(results.histories))
            legend(ax, lines if ax is axes[-1] else [], outside=True)
        else:
            _bars(ax, series, key)
    return figure


def gap(results: Any, *, ax: Axes | None = None) -> Axes:
    """Diversity against the gap between members and ensemble, which is at least as large.

    Parameters
    ----------
    results
        As for ``decomposition``.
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
    >>> parts = dv.ensemble.decompose([[1.5, 2.5], [0.5, 1.0]], [1.0, 2.0], loss="squared")
    >>> dv.plot.gap({"two models": parts}).get_xlabel()
    'diversity'
    >>> pyplot.close()  # or pyplot.show()
    """
    series = _series(results)
    ax = panel(ax)
    lines: list[Line2D] = []
    for i, (name, runs) in enumerate(series.items()):
        x, y = _values(runs, "diversity"), _values(runs, "gap")
        (line,) = ax.plot(x, y, "o", ms=4, alpha=0.7, label=literal(name))
        if _is_fit(results):  # the colours of decomposition
            line.set_color(f"C{i // (len(series) // len(results.histories))}")
            line.set_fillstyle("none" if name.endswith("training") else "full")
        lines.append(line)
    all_runs = [run for runs in series.values() for run in runs]
    diversities = _values(all_runs, "diversity")
    if _is_wide(diversities + _values(all_runs, "gap")):
        ax.set(xscale="log", yscale="log")
    middle = float(np.median(diversities)) or 1.0
    diagonal = ax.axline(
        (middle, middle),
        (1.01 * middle, 1.01 * middle),
        color="0.4",
        linestyle=":",
        label="gap = diversity",
    )
    ax.set(xlabel="diversity", ylabel="gap between members and ensemble")
    legend(ax, [*lines, diagonal], outside=len(lines) > 4)
    return ax


def members(result: Decomposition, names: Sequence[str] = (), *, ax: Axes | None = None) -> Axes:
    """Each member's loss, the best on top, beside the ensemble's. A gap counts as an error.

    Parameters
    ----------
    result
        What ``ensemble.decompose`` returned.
    names
        One per member. By default they are numbered from 0.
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
    >>> parts = dv.ensemble.decompose([[1.5, 2.5], [0.5, 1.0]], [1.0, 2.0], loss="squared")
    >>> dv.plot.members(parts, ["forest", "network"]).get_xlabel()
    'loss'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(result, Decomposition, "ensemble.decompose")
    ax, count = panel(ax), len(result.member_losses)
    if len(names) and len(set(names)) != count:
        raise InputError(f"names must have {count} different names, one per member. Or drop it.")
    ranked_bars(ax, dict(zip(list(names) or range(count), overall_losses(result), strict=True)), {})
    legend(ax, [ax.axvline(result.ensemble_loss, color="C1", label="the ensemble")])
    if shown := ax.get_legend():  # the bars may leave no room for it
        shown.set_loc("lower right")
        shown.set_bbox_to_anchor((1, 0.98))
    ax.set_xlabel("loss")
    return ax


def size_curve(curve: SizeCurve, *, ax: Axes | None = None) -> Axes:
    """The loss by the number of members, and its estimate for up to eight times as many.

    Parameters
    ----------
    curve
        What ``ensemble.size_curve`` returned.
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
    >>> predictions = [[1.5, 2.5], [0.5, 1.0], [1.0, 3.0], [0.0, 2.0]]
    >>> curve = dv.ensemble.size_curve(predictions, [1.0, 2.0], loss="squared")
    >>> dv.plot.size_curve(curve).get_xlabel()
    'members'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(curve, SizeCurve, "ensemble.size_curve")
    ax = panel(ax)
    larger = np.geomspace(curve.sizes[-1], 8 * curve.sizes[-1], 25)
    lines = ax.plot(curve.sizes, curve.losses, "o-", ms=4, label="mean of subsets")
    lines += ax.plot(larger, curve.predict(larger), "--", color="C0", label="estimate")
    beyond = np.geomspace(curve.sizes[-1] + 1, larger[-1], 25)
    if np.isfinite(curve.interval(beyond)).all():
        ax.fill_between(beyond, *curve.interval(beyond), color="C0", alpha=0.2, linewidth=0)
    if curve.enough <= larger[-1]:
        lines.append(ax.axvline(curve.enough, color="C1", ls=":", label="enough members"))
    ax.set(xlabel="members", ylabel="loss")
    log_axis(ax, "x")
    legend(ax, lines)
    return ax


def costs(combiner: Combiner, *, ax: Axes | None = None) -> Axes:
    """The held-out metric of the best panel at each cost, beside each member alone.

    Parameters
    ----------
    combiner
        What ``ensemble.fit`` returned, with ``costs``.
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
    >>> y = ["a", "b"] * 10
    >>> combiner = dv.ensemble.fit([["a"] * 20, y], y, costs=[1, 10])
    >>> dv.plot.costs(combiner).get_ylabel()
    'accuracy'
    >>> pyplot.close()  # or pyplot.show()
    """
    expect(combiner, Combiner, "ensemble.fit")
    if not combiner.panels:
        raise InputError("the combiner has no panels. Pass costs= to ensemble.fit.")
    ax, members, good = panel(ax), member_columns(combiner), cheapest_good_panel(combiner)
    prices, scores = zip(*((p.cost, p.score) for p in combiner.panels), strict=True)
    lines = ax.plot(prices, scores, "o-", ms=4, label="best panel, held out")
    lines += ax.plot(members["cost"], members[combiner.metric], ".", c="0.55", label="one member")
    style: dict[str, Any] = {"ms": 11, "mfc": "none", "mew": 1.8, "color": "C1"}
    lines += ax.plot(good.cost, good.score, "o", label="cheapest near the best", **style)
    ax.set(xlabel="cost", ylabel=literal(combiner.metric))
    log_axis(ax, "x")
    legend(ax, lines)
    return ax


def error_map(correlations: Array, names: Sequence[str], *, ax: Axes) -> None:
    """The correlations of the members' errors, with those that err together side by side."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = (1 - correlations)[np.triu_indices(len(names), 1)].clip(0)
    order = leaves_list(linkage(distances, "average", optimal_ordering=True))
    shown = np.ma.masked_where(np.eye(len(order), dtype=bool), correlations[np.ix_(order, order)])
    mesh = ax.pcolormesh(shown, cmap="viridis")
    labels, size = [literal(names[member], 32) for member in order], min(8, 150 / len(order) + 1)
    ax.set_yticks(np.arange(len(order)) + 0.5, labels, fontsize=size)
    ax.set_xticks([])
    ax.set_xlabel("the same, in this order", fontsize="small")
    ax.invert_yaxis()
    ax.tick_params(length=0)
    bar = ax.figure.colorbar(mesh, ax=ax, location="bottom", label="correlation")
    if bar.solids is not None:
        bar.solids.set(rasterized=False, edgecolor="face")


def reliability(
    whole: Reliability, members: Sequence[Reliability], labels: tuple[str, str], *, ax: Axes
) -> None:
    ax = panel(ax)
    lines = [ax.plot(m.stated, m.observed, color="0.55", lw=0.7, alpha=0.6)[0] for m in members]
    for line in lines:
        line.set_label("members")
    (ensemble,) = ax.plot(whole.stated, whole.observed, "o-", ms=4, label="the ensemble")
    start = float(whole.stated[0])
    diagonal = ax.axline((start, start), slope=1, color="C1", linestyle=":", label="calibrated")
    ax.set(xlabel=labels[0], ylabel=labels[1])
    legend(ax, [ensemble, *lines[:1], diagonal])


def _bars(ax: Axes, series: dict[str, list[Any]], key: str) -> None:
    labels = []
    for i, (name, runs) in enumerate(series.items()):
        values = _values(runs, key)
        ax.bar(i, np.mean(values), color=f"C{i}", alpha=0.7)
        ax.plot([i] * len(values), values, "k.", visible=len(values) > 1)
        labels.append(f"{literal(name)}\n{np.mean(values):.4g}")
    ax.set_xticks(range(len(series)), labels)


def _by_epoch(ax: Axes, series: dict[str, list[Any]], key: str, per_weight: int) -> list[Line2D]:
    lines: list[Line2D] = []
    for i, (name, runs) in enumerate(series.items()):
        style: dict[str, Any] = {
            "linestyle": "--" if name.endswith("training") else "-",
            "marker": "." if len(runs) < 15 else "",
        }
        epochs = range(1, len(runs) + 1)
        lines += ax.plot(epochs, _values(runs, key), c=f"C{i // per_weight}", label=name, **style)
    if _is_wide([run[key] for runs in series.values() for run in runs]):
        ax.set_yscale("log")
    ax.set_xlabel("epoch")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return lines


def _values(runs: list[Any], key: str) -> list[float]:
    return [run[key] for run in runs]


def _is_fit(results: Any) -> bool:
    """Asking for its class would import PyTorch."""
    return hasattr(results, "histories")


def _is_wide(values: list[float]) -> bool:
    return min(values) > 0 and max(values) > 50 * min(values)


def _series_of_fit(fit: Any) -> dict[str, list[Any]]:
    series = {}
    for weight, history in fit.histories.items():
        name = f"weight {weight:g}"
        if len(fit.losses) > 1 and weight == fit.weight:
            name += " (chosen)"
        for key, label in (("train", "training"), ("validation", "validation")):
            if key in fit.history[0]:
                series[f"{name}, {label}"] = [record[key] for record in history]
    return series


def _series(results: Any) -> dict[str, list[Any]]:
    """By name, dicts with a decomposition's fields."""
    if _is_fit(results):
        return _series_of_fit(results)
    is_named = isinstance(results, Mapping) and "gap" not in results
    series = {}
    for name, given in (results if is_named else {"ensemble": results}).items():
        runs = given if isinstance(given, list | tuple) else [given]
        series[str(name)] = [getattr(run, "__dict__", run) for run in runs]
    runs = [run for listed in series.values() for run in listed or [None]]
    if not runs or not all(isinstance(r, Mapping) and r.keys() >= {*_PARTS, "gap"} for r in runs):
        raise InputError(
            "results holds no decompositions. Pass what Ensemble.fit returned, or a dict of the "
            "results of ensemble.decompose."
        )
    return series
