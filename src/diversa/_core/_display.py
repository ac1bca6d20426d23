"""How results are shown: as JSON, and as text for notebooks, pages and the terminal."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from diversa._core._errors import needing


def order_for_json(q: float) -> float | str:
    if math.isinf(q):
        return "inf"
    return int(q) if q.is_integer() and q < 2**53 else q


def for_json(value: Any) -> Any:
    """Plain numbers and lists, with infinity and NaN as the strings "inf" and "nan"."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return [for_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def label_for_json(label: Any) -> Any:
    """A label that is a number stays one, and any other becomes a string."""
    return for_json(label) if isinstance(label, int | float) else str(label)


def fields_for_json(result: Any) -> dict[str, Any]:
    return {name: for_json(value) for name, value in vars(result).items()}


_ROWS_IN_A_NOTEBOOK = 40


class TextTable(NamedTuple):
    """Cells of text. Each column after the first that has a heading is aligned as numbers."""

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


class Tabular:
    """A result that a notebook shows as its tables."""

    def _tables(self) -> list[TextTable]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        # The classes keep Jupyter from reading dollar signs as mathematics.
        tables = "".join(map(_html, self._tables()))
        return f'<div class="tex2jax_ignore mathjax_ignore">{tables}</div>'


def tables_of(result: Tabular, *options: Any) -> list[TextTable]:
    """What notebooks, pages and the terminal show of a result."""
    return result._tables(*options)


def data_frame(columns: Mapping[str, Any] | list[dict[str, Any]]) -> Any:
    """What a result's ``to_frame()`` returns, from its columns or its rows."""
    with needing("pandas", "pip install pandas"):
        import pandas

    return pandas.DataFrame(columns)


def figure(value: float) -> str:
    """A number for a table: four decimals, unless it is very small or large."""
    if 0 < abs(value) < 0.00005:
        return f"{value:.2e}"
    return f"{value:,.2f}" if abs(value) >= 1000 else f"{value:.4f}"


def rounded(value: float) -> str:
    """A number for a sentence: three significant digits, or a whole number from 100 up."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def span(low: float, high: float) -> str:
    return f"{figure(low)} to {figure(high)}"


def count(number: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _html(table: TextTable) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    shown = list(table.rows[:_ROWS_IN_A_NOTEBOOK])
    if hidden := len(table.rows) - len(shown):
        shown.append([f"and {hidden:,} more"])
    body = "".join(row(cells, "td") for cells in shown)
    return (
        f"<table><caption>{html.escape(table.caption)}</caption>"
        f"<thead>{row(table.headings, 'th')}</thead><tbody>{body}</tbody></table>"
    )
