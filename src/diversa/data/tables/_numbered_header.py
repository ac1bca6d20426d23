"""Tell a header of numbers from a row of data."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from diversa.data import _cells
from diversa.data._names import role
from diversa.data.formats._content import Row
from diversa.data.tables._profile import Profile

_YEARS = range(1800, 2200)


def rising_steps(cells: Sequence[Any]) -> list[float] | None:
    """The steps between these cells, if they are at least three rising numbers."""
    try:
        steps = [float(b) - float(a) for a, b in pairwise(cells)]
    except (TypeError, ValueError, OverflowError):
        return None
    return steps if len(steps) > 1 and min(steps) > 0 else None


def is_numbered(rows: list[Row], profile: Profile) -> bool | None:
    """Whether the first row is a header of numbers, such as pandas' 0, 1, 2, or years.

    None means that it cannot be told from data.
    """
    cells = rows[0].cells
    spots = [i for i, cell in enumerate(cells) if _cells.kind(cell) in _cells.VALUES]
    numbers = [n for i in spots if (n := _cells.whole_number(cells[i])) is not None]
    below = [row.cells[i] for row in rows[1:20] for i in spots if i < len(row.cells)]
    if len(numbers) < len(spots) or not numbers:
        even = [_is_even(row, spots) for row in rows[:2]]
        return None if even == [True, False] else False
    counting = all(b - a == 1 for a, b in pairwise(numbers))
    if len(rows) < 2:
        return counting and numbers[0] == 0 and len(numbers) >= 4
    if len(set(numbers)) < len(numbers):
        return False
    fractions = sum(_cells.whole_number(cell) is None for cell in below) / max(len(below), 1)
    if numbers == sorted(numbers):
        if any(isinstance(cell, str) and role(cell) for cell in cells):
            return True
        years = all(n in _YEARS for n in numbers) and len(numbers) > 1
        if years and not any(_cells.whole_number(cell) in _YEARS for cell in below):
            return True
    if counting and numbers[0] in (0, 1) and profile.fit(cells).others:
        return True
    if counting and numbers[0] == 0:
        if len(numbers) == 1:
            return fractions == 1
        return True if fractions > 0.5 or len(numbers) >= 4 else None
    if counting and len(numbers) >= (3 if fractions == 1 else 8) and not _is_even(rows[1], spots):
        return True
    return None if fractions == 1 and len(numbers) >= 3 else False


def _is_even(row: Row, spots: list[int]) -> bool:
    """Whether at least four numbers rise by equal steps."""
    steps = rising_steps([row.cells[i] for i in spots if i < len(row.cells)])
    return steps is not None and len(steps) >= 3 and max(steps) - min(steps) < 1e-6 * min(steps)
