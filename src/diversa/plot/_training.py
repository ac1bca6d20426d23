"""A model's scores by epoch or step, and by depth."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from diversa._core._arrays import loaded
from diversa._core._errors import InputError
from diversa.plot._canvas import MOST_BARS, expect, legend, literal, log_axis, panel, panels
from diversa.storage._history import Record, baseline, read_history, timeline, value_at

_LAYER_SCORES = {"vendi": "plain", "centered": "centred", "standardized": "standardised"}

_SCORES = (
    ("exact", "vendi", "exact", "-"),
    ("exact", "centered", "exact, centred", "-."),
    ("exact", "standardized", "exact, standardised", (0, (3, 1, 1, 1, 1, 1))),
    ("exact", "batch_mean", "mean per batch", "--"),
    ("running", "vendi", "running", ":"),
    ("recent", "standardized", "recent, standardised", (0, (5, 1))),
)
_PROBES = {
    "train_accuracy": ("training", "--"),
    "test_accuracy": ("held out", "-"),
    "train_r2": ("R² in training", "--"),
    "test_r2": ("R² held out", "-"),
}


def layers(result: Any, *, ax: Axes | None = None) -> Axes:
    """Each layer's Vendi scores, in the order in which the layers run.

    Parameters
    ----------
    result
        What ``diversa.torch.profile`` returns.
    ax
        The Matplotlib axes to draw on.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import torch
    >>> from diversa import plot
    >>> from diversa.torch import profile
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh())
    >>> plot.layers(profile(model, [torch.eye(4)])).get_title()
    'Diversity by depth'
    """
    expect(result, loaded("diversa.torch", "Profile") or (), "diversa.torch.profile")
    ax, lines = panel(ax), []
    for key, label in _LAYER_SCORES.items():
        scores = [entry[key] or math.nan for entry in result.layers.values()]
        lines += ax.plot(scores, marker=".", label=label)
    named = list(enumerate(result.layers))[:: math.ceil(len(result.layers) / MOST_BARS)]
    labels = [literal(name or "output", 28) for _, name in named]
    ax.set_xticks([place for place, _ in named], labels, rotation=90, fontsize="small")
    log_axis(ax, "y")
    ax.set(ylabel="Vendi score", title="Diversity by depth")
    legend(ax, lines)
    return ax


def history(
    history: "str | os.PathLike[str] | Iterable[Record]",
    *,
    layer: str | None = None,
    metrics: Iterable[str] | None = None,
    axes: Any = None,
) -> Figure:
    """The Vendi score over a run, beside the accuracies of the model and of the probes.

    Time is in steps if the history has records at steps, and otherwise in epochs.

    Parameters
    ----------
    history
        A monitor's history file, or its records.
    layer
        One layer to show, with every kind of score. Several get one line each.
    metrics
        Which of your own metrics to show. By default, those with "acc" in their name.
    axes
        Two Matplotlib axes to draw on. Only one is used if there are no accuracies.

    Returns
    -------
    Figure
        The figure that holds the panels.

    Examples
    --------
    >>> from matplotlib import pyplot
    >>> from diversa import plot
    >>> records = [{"epoch": e, "layers": {"body": {"running": {"vendi": 2 + e}}}} for e in (1, 2)]
    >>> plot.history(records).axes[0].get_title()
    'Diversity of body'
    >>> pyplot.close()  # or pyplot.show()
    """
    records = _records(history)
    layers = _chosen("layer", None if layer is None else [layer], records)
    if isinstance(metrics, str):
        metrics = [metrics]
    names = _chosen("metric", metrics, records)
    if metrics is None:
        names = [name for name in names if "acc" in name.lower()]
    probed = [n for n in layers if any(_has(r, ("layers", n, "probe")) for r in records)]
    has_two_axes = axes is not None and not isinstance(axes, Axes)
    count = 2 if names or probed or has_two_axes else 1
    figure, axes = panels(count, axes)
    _scores(axes[0], records, layers)
    if count == 2:
        _accuracies(axes[1], records, names, probed)
        has_r2 = any(_has(r, ("layers", n, "probe", "test_r2")) for r in records for n in probed)
        axes[1].set_ylabel("accuracy" if metrics is None and not has_r2 else "")
    for ax in axes:
        _time_axis(ax, records)
    return figure


def verdict_curve(
    ax: Axes, records: list[Record], layer: str, curve: tuple[str, ...], title: str
) -> None:
    """The one figure that a verdict rests on, from its value before training."""
    ax = panel(ax)
    lines = _line(ax, records, ("layers", layer, *curve), title, "C0", "-")
    marks = []
    if lines and (start := baseline(records, layer, curve)) is not None:
        time, value = np.asarray(lines[0].get_xydata())[0]
        ax.plot([0, time], [start, value], "C0")
        marks = ax.plot(0, start, "C0o", fillstyle="none", label="baseline")
    _on_the_runs_time(ax, records, layer, title, marks)


def own_curves(
    ax: Axes, records: list[Record], layer: str, paths: Mapping[str, tuple[str, ...]], title: str
) -> None:
    """The user's metrics, or a probe, to read beside the verdict on a layer."""
    ax, lines = panel(ax), []
    for i, (name, path) in enumerate(paths.items()):
        lines += _line(ax, records, path, name, f"C{i + 1}", "-")
    _on_the_runs_time(ax, records, layer, title, lines if len(paths) > 1 else [])


def _on_the_runs_time(
    ax: Axes, records: list[Record], layer: str, title: str, named: Sequence[Line2D]
) -> None:
    """Every panel has the same time axis, with the first alarm marked on it."""
    if not ax.has_data():
        return
    if ax.dataLim.y1 > 1 or ax.dataLim.y0 < 1e-3:  # a share reads best on a plain scale
        log_axis(ax, "y")
    times = timeline(records)[1]
    for time, record in zip(times, records, strict=True):
        if value_at(record, ("layers", layer, "collapse")):
            named = [*named, ax.axvline(time, color="C3", linestyle=":", label="alarm")]
            break
    end = max(times[-1], 1)
    ax.set(xlim=(-0.03 * end, 1.03 * end), title=literal(title, 44))
    _time_axis(ax, records)
    legend(ax, named)


def _time_axis(ax: Axes, records: list[Record]) -> None:
    ax.set_xlabel(timeline(records)[0])
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def _scores(ax: Axes, records: list[Record], layers: list[str]) -> None:
    lines: list[Line2D] = []
    for i, name in enumerate(layers):
        kinds = list(_SCORES)
        if len(layers) > 1:  # the kind that most records have
            kinds = [max(kinds, key=lambda kind: _n_records_with(records, name, kind[0]))]
        for j, (source, key, label, style) in enumerate(kinds):
            label, color = (label, j) if len(layers) == 1 else (f"{name}: {label}", i)
            lines += _line(ax, records, ("layers", name, source, key), label, f"C{color}", style)
    collapsed = [
        time
        for time, record in zip(timeline(records)[1], records, strict=True)
        if any(value_at(record, ("layers", name, "collapse")) for name in layers)
    ]
    if collapsed:
        on_axis = ax.get_xaxis_transform()
        heights = [0.03] * len(collapsed)
        lines += ax.plot(collapsed, heights, "kx", transform=on_axis, label="collapsed")
    ax.set_ylabel("Vendi score")
    ax.set_title(f"Diversity of {_named(layers[0])}" if len(layers) == 1 else "Diversity")
    legend(ax, lines)


def _named(layer: str) -> str:
    if layer[:1].isdigit():
        return f"layer {literal(layer)}"
    return literal(layer or "the output")


def _n_records_with(records: list[Record], layer: str, source: str) -> int:
    return sum(bool(value_at(record, ("layers", layer, source))) for record in records)


def _accuracies(ax: Axes, records: list[Record], metrics: list[str], layers: list[str]) -> None:
    lines: list[Line2D] = []
    for i, name in enumerate(metrics):
        lines += _line(ax, records, ("metrics", name), name, f"C{i}", "-")
    for i, name in enumerate(layers):
        probe = "probe" if len(layers) == 1 else f"probe of {name}"
        for key, (data, style) in _PROBES.items():
            path = ("layers", name, "probe", key)
            lines += _line(ax, records, path, f"{probe}, {data}", f"C{len(metrics) + i}", style)
    ax.set_title("The model, and a probe" if layers else "The model")
    legend(ax, lines)


def _line(
    ax: Axes, records: list[Record], path: tuple[str, ...], label: str, color: str, style: Any
) -> list[Line2D]:
    """A record without this value is passed over. NaN leaves a gap."""
    timed = zip(timeline(records)[1], records, strict=True)
    points = [(time, value_at(record, path)) for time, record in timed if _has(record, path)]
    if not points:
        return []
    values = [value if isinstance(value, int | float) else math.nan for _, value in points]
    marker = "." if len(points) < 15 else ""
    times = [time for time, _ in points]
    return ax.plot(times, values, color=color, linestyle=style, marker=marker, label=literal(label))


def _has(record: Record, path: tuple[str, ...]) -> bool:
    return isinstance(parent := value_at(record, path[:-1]), Mapping) and path[-1] in parent


def _records(history: Any) -> list[Record]:
    if isinstance(history, str | os.PathLike):
        history = read_history(history)
    history = getattr(history, "history", history)
    records = list(history) if isinstance(history, Iterable) else [history]
    if not all(isinstance(value_at(r, ("layers",)), Mapping) and "epoch" in r for r in records):
        raise InputError("history is not a monitor's. Pass its file, or monitor.history.")
    if not records:
        raise InputError("history has no epochs. Call monitor.end_epoch() or monitor.record().")
    return records


def _chosen(kind: str, wanted: Iterable[str] | None, records: list[Record]) -> list[str]:
    known = list(dict.fromkeys(name for record in records for name in record.get(f"{kind}s", ())))
    names = known if wanted is None else list(wanted)
    for name in names:
        if name not in known:
            raise InputError(f"the history has no {kind} {name!r}. It has {known}.")
    return names
