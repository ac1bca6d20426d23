"""What a row of data looks like in a grid of cells, whose titles and header are still in it."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import median_high
from typing import Any, NamedTuple

from diversa.data import _cells
from diversa.data.formats._content import Row


class Fit(NamedTuple):
    """In how many of the columns of values a row has such a value, and in how many another."""

    values: int
    others: int


class Profile:
    """The width, and the columns that hold values, judged by the rows richest in values."""

    def __init__(self, rows: list[Row]) -> None:
        kinds = [list(map(_cells.kind, row.cells)) for row in rows]
        counts = [sum(map(row.count, _cells.VALUES)) for row in kinds]
        typical = median_high([count for count in counts if count] or [-1])
        rich = [row for row, count in zip(kinds, counts, strict=True) if 2 * count > typical]
        self.width = Counter(map(len, rich)).most_common(1)[0][0]
        full = [row for row in rich if len(row) == self.width]
        usual = map(_usual_kind, zip(*(full[1:] or full), strict=True))  # full[0] may be a header
        self.columns = {i: kind for i, kind in enumerate(usual) if kind in _cells.VALUES}

    def fit(self, cells: Sequence[Any]) -> Fit:
        values = others = 0
        for i, expected in self.columns.items():
            kind = _cells.kind(cells[i]) if i < len(cells) else "missing"
            if kind == expected:
                values += 1
            elif kind != "missing":
                others += 1
        return Fit(values, others)

    def is_mostly_data(self, cells: Sequence[Any]) -> bool:
        return 2 * self.fit(cells).values > len(self.columns)


@lru_cache(64)  # the columns of a wide table are mostly alike
def _usual_kind(kinds: tuple[str, ...]) -> str:
    """Of equally common kinds, the lowest row's."""
    present = Counter(kind for kind in reversed(kinds) if kind != "missing")
    return present.most_common(1)[0][0] if present else "missing"


def is_comment(row: Row) -> bool:
    first = row.cells[0]
    return isinstance(first, str) and re.match(r"#[\s#]|//|```", first) is not None
