"""What the plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from diversa._errors import InputError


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


def literal(text: object) -> str:
    """A user's name stays text, where Matplotlib would read dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def legend(ax: Axes, lines: Sequence[Line2D], *, outside: bool = False) -> None:
    """Naming the lines keeps those whose label starts with an underscore."""
    if lines:
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
        shown = ax.legend(lines, ["line"] * len(lines), fontsize="small", **place)
        for text, line in zip(shown.get_texts(), lines, strict=True):
            text.set_text(str(line.get_label()))
