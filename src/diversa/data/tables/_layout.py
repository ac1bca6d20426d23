"""Find the table in a grid of cells: under its titles and header, and above its totals.

It is judged on the first rows. Every row that is passed over is noted. The rules for tables of
numbers do not carry over to tables of words, where "Total" and "# hashtag" are data.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np

from diversa._core._display import count
from diversa.data import _cells
from diversa.data._names import has_known_name, is_header
from diversa.data._reading import NoRows, Reading
from diversa.data.formats._content import Block, Grid, Row, Wanted
from diversa.data.tables._header import (
    RowShape,
    find_header,
    header_names,
    is_comment,
    settle_header,
)
from diversa.data.tables._shard import (
    Shard,
    check_width,
    describe,
    filled,
    is_empty,
    kind_of,
    numbered,
    take_sample,
)

Statistics = list[Callable[[Any], Any]]
_SPREADS: Statistics = [np.std, lambda values: np.std(values, ddof=len(values) > 1)]
_STATISTICS: dict[str, Statistics] = {
    **{name: [np.sum, np.mean] for name in ("total", "totals", "sum", "all")},
    **{name: [np.mean] for name in ("mean", "average")},
    **{"median": [np.median], "min": [np.min], "max": [np.max], "std": _SPREADS, "sd": _SPREADS},
}
_COLUMNS_CHECKED = 5


def _statistic(name: str) -> Statistics:
    """What a row of this name may hold."""
    return _STATISTICS.get(re.sub(r"^(grand|column) |:$", "", name.strip().lower()), [])


def _sums_up(row: Row, data: Iterable[Row], spots: list[int]) -> bool:
    """Whether most of its first numbers are those statistics of the data, but for rounding."""
    spots = spots[:_COLUMNS_CHECKED]
    table = np.array([[_number(other.cells[i : i + 1]) for i in spots] for other in data])
    matches = 0
    for i, column in zip(spots, table.T, strict=False):
        digits = re.search(r"[.,](\d*)\s*$", str(row.cells[i]))
        rounding = 0.5 * 10.0 ** -len(digits[1] if digits else "")
        values, stated = column[np.isfinite(column)], _number(row.cells[i : i + 1])
        results = [f(values) for f in _statistic(filled(row)[0]) if len(values)]
        matches += any(math.isclose(stated, x, rel_tol=0.01, abs_tol=rounding) for x in results)
    return 2 * matches > len(spots)


def _number(cells: Any) -> float:
    for cell in cells:
        for decimal in ".,":
            try:
                return float(_cells.parse(cell, decimal, is_vector=False))
            except ValueError:
                continue
    return math.nan


def shard_of_words(grid: Grid, reading: Reading) -> Shard:
    rows = list(islice((row for row in _as_words(grid) if not is_empty(row)), 200))
    if not rows:
        raise NoRows
    top, has_header = _top(rows), reading.options.header
    sample = [row for row in rows if row.place > top.place]
    if has_header is None:
        has_header = is_header(top.cells, (row.cells for row in sample))
    if has_header:
        names = [cell.strip() for cell in top.cells]
        titles = [row for row in rows if row.place < top.place]
        settle_header(top, titles, names, not has_known_name(names), reading)
    else:
        names, sample = numbered(Counter(len(row.cells) for row in rows).most_common(1)[0][0]), rows
        settle_header(None, [], names, False, reading)
    reading.anatomy.keeps_empty_rows = True
    start = top.place + 1 if has_header else rows[0].place
    needed = max((i + 1 for i, name in enumerate(names) if name), default=0)

    def body(_: object) -> Iterator[Row]:
        for row in _as_words(grid):
            if row.place < start:
                continue
            if len(row.cells) != len(names) and not is_empty(row):
                check_width(row, needed, len(names), reading)
            if has_header and len(names) > 1 and row.cells == top.cells:
                reading.note(f"passed over as a header: {reading.place(row.place)}")
            else:
                yield row

    return Shard(reading, names, has_header, sample, body)


def _as_words(grid: Grid) -> Iterator[Row]:
    for place, cells in grid.rows():
        yield Row(place, ["" if cell is None else str(cell) for cell in cells])


def _top(rows: list[Row]) -> Row:
    """The row that may be the header. A title above it fills one cell."""
    if 2 * sum(len(filled(row)) > 1 for row in rows) >= len(rows):
        left = _indent(rows[-1])  # the name of one column stands to the right of an index
        full = (row for row in rows[:6] if len(filled(row)) > 1 or _is_over_index(row, left))
        top = next(full, rows[0])
        below = rows[rows.index(top) + 1 :]
        return below[0] if below and _names_groups(top, below) else top
    # In one column, only a gap sets a title apart from data.
    for above, row in pairwise(rows[:3]):
        if row.place > above.place + 1 and has_known_name(row.cells):
            return rows[0] if has_known_name(rows[0].cells) else row
    return rows[0]


def _names_groups(row: Row, below: list[Row]) -> bool:
    """Whether a row stands above the header, with a name for each run of columns."""
    names, *data = below
    has_gaps = len(set(filled(row))) < len(filled(names))
    if not data or not has_gaps or not is_header(names.cells, (other.cells for other in data)):
        return False
    if has_known_name(row.cells) or any(_cells.kind(c) != "text" for c in filled(names)):
        return False
    # A first row of short words is data, unless it has a word where the others have numbers.
    columns = zip(names.cells, *(other.cells for other in data), strict=False)
    over_numbers = any(name.strip() and kind_of(cells) == "number" for name, *cells in columns)
    return is_header(row.cells, ()) and (over_numbers or has_known_name(names.cells))


def _is_over_index(row: Row, left: int) -> bool:
    return _indent(row) == left + 1 == len(row.cells) - 1


def _indent(row: Row) -> int:
    return next(i for i, cell in enumerate(row.cells) if cell.strip())


def shard_of_numbers(grid: Grid, reading: Reading) -> Shard:
    first_rows = take_sample(grid.rows())
    layout = _Layout(grid, first_rows, reading)
    header, width = layout.header, layout.shape.width
    # What the sample holds is noted when it is read again with the rest.
    sample = [row for row in layout.body(first_rows, Reading("")) if isinstance(row, Row)]
    names = numbered(width) if header is None else header_names(header, sample, width)
    settle_header(header, layout.titles, names, layout.header_is_doubtful, reading)

    def pieces(wanted: Wanted | None) -> Iterator[Row | Block]:
        if wanted is None or grid.blocks is None:
            return layout.body(grid.rows(), reading)
        wanted = wanted._replace(start=layout.start, header=header and header.cells)
        return layout.body(grid.blocks(wanted), reading)

    return Shard(reading, names, header is not None, sample, pieces)


class _Layout:
    def __init__(self, grid: Grid, first_rows: list[Row], reading: Reading) -> None:
        rows = [row for row in first_rows if not is_empty(row)]
        if not rows:
            raise NoRows
        self._grid, self.shape = grid, RowShape(rows)
        after_gap = {below.place for above, below in pairwise(first_rows) if is_empty(above)}
        self.header, start = find_header(rows, after_gap, self.shape, reading)
        if start == len(rows):
            raise NoRows
        self.start = rows[start].place
        self.titles = [row for row in rows[:start] if row is not self.header]
        self._has_fractions = any(map(_cells.is_fraction, rows[start].cells))
        # A word that also names earlier rows, as the label "average" may, is no total's name.
        firsts = Counter(str(row.cells[0]) for row in rows[start:])
        self._repeated = {cell for cell, count in firsts.items() if count > 1}

    @property
    def header_is_doubtful(self) -> bool:
        cells = self.header.cells if self.header else [None]
        return cells[0] not in ("", None) and self.shape.is_mostly_data(cells)

    def body(self, pieces: Iterable[Row | Block], reading: Reading) -> Iterator[Row | Block]:
        """The rows of data. What may be a total or a footnote waits to see if data follows."""
        held: list[Row] = []
        aside: list[Row] = []
        empty, gap = 0, list[Row]()
        for piece in pieces:
            if isinstance(piece, Row):
                if piece.place < self.start:
                    continue
                if is_empty(piece):
                    empty += 1
                    gap.append(piece)
                    if piece.cells == [None]:
                        reading.anatomy.gaps.add(piece.place)
                    continue
                if self._is_aside(piece):
                    aside.append(piece)
                    continue
                if piece.place > self.start and self._may_end(piece, bool(gap)):
                    held.append(piece)
                    continue
            yield from held
            yield piece
            # A line without even the separators is no row of the table.
            reading.anatomy.gaps.update(r.place for r in gap if len(r.cells) >= self.shape.width)
            held, gap = [], []
        while held and self._is_data(held[0]):
            name = describe(held[:1], reading)
            reading.note(f"{name} is used as data, since it does not sum up the rows above it")
            yield held.pop(0)
        if empty:
            reading.note(f"passed over {count(empty, 'empty row')}")
        for rows, what in ((aside, "comments or repeated headers"), (held, "totals or footnotes")):
            if rows:
                reading.note(f"passed over as {what}: {describe(rows, reading)}")

    def _is_aside(self, row: Row) -> bool:
        if is_comment(row):
            return len(row.cells) != self.shape.width or not self.shape.fit(row.cells).values
        if self.header is None or row.cells != self.header.cells:
            return False
        # In a table of integers, a second 0, 1, 2 may well be data.
        return self._has_fractions or not row.cells[0] or not self.shape.is_mostly_data(row.cells)

    def _may_end(self, row: Row, after_gap: bool) -> bool:
        first = next(cell for cell in row.cells if not _cells.is_blank(cell))
        if not isinstance(first, str):
            return False
        is_margin = self.header is not None and "All" in self.header.cells
        if _statistic(first) and first not in self._repeated and (first != "All" or is_margin):
            return bool(self.shape.fit(row.cells).values)
        is_prose = after_gap and _cells.kind(first) == "text"
        if not self.shape.columns:
            return is_prose and len(filled(row)) == 1 < self.shape.width
        return is_prose and not self.shape.is_mostly_data(row.cells)

    def _is_data(self, row: Row) -> bool:
        """A last row with the data's shape is data, unless it is what its first word says."""
        spots = self.shape.columns
        if not spots or self.shape.fit(row.cells).values < len(spots):
            return False
        if self._has_fractions and not any(_cells.is_fraction(row.cells[i]) for i in spots):
            return "vector" in spots.values()
        above = (other for other in self._grid.rows() if self.start <= other.place < row.place)
        data = (
            o for o in above if not (is_empty(o) or self._is_aside(o) or self._may_end(o, False))
        )
        return not _sums_up(row, data, list(spots))
