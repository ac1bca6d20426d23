"""What the plots share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from diversa._core._errors import InputError

MOST_BARS = 30


def panels(count: int, given: Any) -> tuple[Figure, list[Axes]]:
    """The user's axes, or a new row of them."""
    if given is None:
        from matplotlib import pyplot

        given = pyplot.subplots(1, count, figsize=(1 + 4.2 * count, 3.9), layout="constrained")[1]
    axes = list(np.ravel(given))
    if len(axes) != count or not all(isinstance(ax, Axes) for ax in axes):
        raise InputError(f"this plot has {count} panels. Pass that many Matplotlib axes, or none.")
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(axis="y", alpha=0.25)
    return axes[0].figure.figure, axes


def panel(given: Any) -> Axes:
    return panels(1, given)[1][0]


def expect(result: Any, kind: type | tuple[()], source: str) -> None:
    if not isinstance(result, kind):
        raise InputError(f"this plot takes what {source} returns, not a {type(result).__name__}.")


def literal(text: object, most: int = 60) -> str:
    """A user's name stays text, where Matplotlib would read dollar signs as mathematics."""
    printable = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", str(text))
    if len(printable) > most:  # names often differ only at their ends
        printable = f"{printable[: most // 2]}…{printable[1 - most // 2 :]}"
    return printable.replace("$", r"\$")


def log_axis(ax: Axes, name: str) -> None:
    """Logarithmic if the data is wide enough for that, and with plain numbers."""
    low, high = getattr(ax.dataLim, f"interval{name}")
    if 0 < 10 * low < high:
        ax.set(**{f"{name}scale": "log"})
        axis = getattr(ax, f"{name}axis")
        axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=8))
        axis.set_major_formatter(lambda x, _: f"{x:,.0f}" if 1 <= x < 1e6 else f"{x:g}")
        axis.set_minor_formatter(NullFormatter())


def ranked_bars(ax: Axes, values: Mapping[Any, float], intervals: Mapping[Any, Any]) -> None:
    """The lowest on top. Of too many, the middle ones are left out, and counted."""
    names, half = sorted(values, key=values.__getitem__), MOST_BARS // 2
    labels, places = [literal(name, 24) for name in names], list(range(len(names)))
    if len(names) > MOST_BARS + 1:
        labels = [*labels[:half], f"({len(names) - MOST_BARS:,} more)", *labels[-half:]]
        names, places = names[:half] + names[-half:], [*range(half), *range(half + 1, 2 * half + 1)]
    ax.barh(places, [values[name] if np.isfinite(values[name]) else np.nan for name in names])
    for place, name in zip(places, names, strict=True):
        if name in intervals:
            ax.plot(intervals[name], [place, place], "k")
        elif not np.isfinite(values[name]):
            ax.annotate(" infinite", (0, place), va="center")
    ax.set_yticks(range(len(labels)), labels, fontsize="small")
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.grid(False, axis="y")


def legend(ax: Axes, lines: Sequence[Line2D], *, outside: bool = False) -> None:
    """Naming the lines keeps those whose label starts with an underscore."""
    if lines:
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
        shown = ax.legend(lines, ["line"] * len(lines), fontsize="small", **place)
        for text, line in zip(shown.get_texts(), lines, strict=True):
            text.set_text(str(line.get_label()))
