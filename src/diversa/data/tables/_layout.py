"""Find a table of numbers in a grid of cells: under its titles and header, and above its totals.

It is judged on the first rows. Every row that is passed over is noted.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from diversa._core._display import count
from diversa.data import _cells
from diversa.data._reading import NoRows, Reading
from diversa.data.formats._content import Block, Grid, Row, Wanted
from diversa.data.tables import _totals
from diversa.data.tables._header import find_header, header_names, settle_header
from diversa.data.tables._profile import Profile, is_comment
from diversa.data.tables._table import Table, describe, filled, is_empty, numbered, take_sample


def table_of_numbers(grid: Grid, reading: Reading) -> Table:
    first_rows = take_sample(grid.rows())
    layout = _Layout(grid, first_rows, reading)
    header, width = layout.header, layout.profile.width
    # What the sample holds is noted when it is read again with the rest.
    sample = [row for row in layout.body(first_rows, Reading("")) if isinstance(row, Row)]
    names = numbered(width) if header is None else header_names(header, sample, width)
    settle_header(header, layout.titles, names, layout.header_is_doubtful, reading)

    def pieces(wanted: Wanted | None) -> Iterator[Row | Block]:
        if wanted is None or grid.blocks is None:
            return layout.body(grid.rows(), reading)
        wanted = wanted._replace(start=layout.start, header=header and header.cells)
        return layout.body(grid.blocks(wanted), reading)

    return Table(names, header is not None, sample, pieces)


class _Layout:
    def __init__(self, grid: Grid, first_rows: list[Row], reading: Reading) -> None:
        rows = [row for row in first_rows if not is_empty(row)]
        if not rows:
            raise NoRows
        self._grid, self.profile = grid, Profile(rows)
        after_gap = {below.place for above, below in pairwise(first_rows) if is_empty(above)}
        self.header, start = find_header(rows, after_gap, self.profile, reading)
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
        return cells[0] not in ("", None) and self.profile.is_mostly_data(cells)

    def body(self, pieces: Iterable[Row | Block], reading: Reading) -> Iterator[Row | Block]:
        """The rows of data. What may be a total or a footnote waits to see if data follows."""
        held: list[Row] = []
        aside: list[Row] = []
        empty, after_gap = 0, False
        for piece in pieces:
            if isinstance(piece, Row):
                if piece.place < self.start:
                    continue
                if is_empty(piece):
                    empty, after_gap = empty + 1, True
                    continue
                if self._is_aside(piece):
                    aside.append(piece)
                    continue
                if piece.place > self.start and self._may_end(piece, after_gap):
                    held.append(piece)
                    continue
            yield from held
            yield piece
            held, after_gap = [], False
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
            return len(row.cells) != self.profile.width or not self.profile.fit(row.cells).values
        if self.header is None or row.cells != self.header.cells:
            return False
        # In a table of integers, a second 0, 1, 2 may well be data.
        return self._has_fractions or not row.cells[0] or not self.profile.is_mostly_data(row.cells)

    def _may_end(self, row: Row, after_gap: bool) -> bool:
        first = next(cell for cell in row.cells if not _cells.is_blank(cell))
        if not isinstance(first, str):
            return False
        is_margin = self.header is not None and "All" in self.header.cells
        if (
            _totals.statistic(first)
            and first not in self._repeated
            and (first != "All" or is_margin)
        ):
            return bool(self.profile.fit(row.cells).values)
        is_prose = after_gap and _cells.kind(first) == "text"
        if not self.profile.columns:
            return is_prose and len(filled(row)) == 1 < self.profile.width
        return is_prose and not self.profile.is_mostly_data(row.cells)

    def _is_data(self, row: Row) -> bool:
        """A last row with the data's shape is data, unless it is what its first word says."""
        spots = self.profile.columns
        if not spots or self.profile.fit(row.cells).values < len(spots):
            return False
        if self._has_fractions and not any(_cells.is_fraction(row.cells[i]) for i in spots):
            return "vector" in spots.values()
        above = (other for other in self._grid.rows() if self.start <= other.place < row.place)
        data = (
            o for o in above if not (is_empty(o) or self._is_aside(o) or self._may_end(o, False))
        )
        return not _totals.sums_up(row, data, list(spots))
