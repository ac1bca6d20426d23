"""Tell the header of a grid from its titles and its first row of data.

A row is never passed over if it could be damaged data: it stays, and fails with its own message.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import median_high
from typing import Any, NamedTuple

from diversa._core._errors import InputError, message
from diversa.data import _cells
from diversa.data._names import role
from diversa.data._reading import Reading
from diversa.data.formats._content import Row
from diversa.data.tables._shard import describe, filled

_YEARS = range(1800, 2200)
_FAULT = re.compile(r"^#|\berr|fail|invalid", re.IGNORECASE)


class _Agreement(NamedTuple):
    """In how many of the columns of values a row has such a value, and in how many another."""

    values: int
    others: int


class RowShape:
    """The width, and the columns that hold values, judged by the rows richest in values."""

    def __init__(self, rows: list[Row]) -> None:
        kinds = [_cells.kinds(row.cells) for row in rows]
        counts = [sum(map(row.count, _cells.VALUES)) for row in kinds]
        typical = median_high([count for count in counts if count] or [-1])
        rich = [row for row, count in zip(kinds, counts, strict=True) if 2 * count > typical]
        self.width = Counter(map(len, rich)).most_common(1)[0][0]
        full = [row for row in rich if len(row) == self.width]
        usual = map(_usual_kind, zip(*(full[1:] or full), strict=True))  # full[0] may be a header
        self.columns = {i: kind for i, kind in enumerate(usual) if kind in _cells.VALUES}

    def fit(self, cells: Sequence[Any]) -> _Agreement:
        values = others = 0
        for i, expected in self.columns.items():
            kind = _cells.kind(cells[i]) if i < len(cells) else "missing"
            if kind == expected:
                values += 1
            elif kind != "missing":
                others += 1
        return _Agreement(values, others)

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


def _rising_steps(cells: Sequence[Any]) -> list[float] | None:
    """The steps between these cells, if they are at least three rising numbers."""
    try:
        steps = [float(b) - float(a) for a, b in pairwise(cells)]
    except (TypeError, ValueError, OverflowError):
        return None
    return steps if len(steps) > 1 and min(steps) > 0 else None


def _is_numbered(rows: list[Row], shape: RowShape) -> bool | None:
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
    if counting and numbers[0] in (0, 1) and shape.fit(cells).others:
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
    steps = _rising_steps([row.cells[i] for i in spots if i < len(row.cells)])
    return steps is not None and len(steps) >= 3 and max(steps) - min(steps) < 1e-6 * min(steps)


def find_header(
    rows: list[Row], after_gap: set[int], shape: RowShape, reading: Reading
) -> tuple[Row | None, int]:
    """The header among these non-empty rows, if any, and the index at which the data starts.

    ``after_gap`` holds the places of the rows that follow an empty one.
    """
    told = reading.options.header
    if not shape.columns:
        return _among_words(rows, told)
    first = next((i for i, row in enumerate(rows) if shape.is_mostly_data(row.cells)), 0)

    def gap_between(above: int, below: int) -> bool:
        return any(row.place in after_gap for row in rows[above + 1 : below + 1])

    if told is not False and (cornered := _over_index(rows, first)) is not None:
        start = cornered + 1
        # Under a header of several rows, pandas gives the index's name a row of its own.
        names_index = 0 < cornered < len(rows) - 2 and filled(rows[start]) == [rows[start].cells[0]]
        return rows[cornered], start + names_index
    numbered = told is not False and _is_numbered(rows[first:], shape)
    worded = [i for i in range(first) if told is not False and _is_worded(rows[i], shape)]
    worded = [i for i in worded if len(rows[i].cells) >= shape.width or not gap_between(i, i + 1)]
    for i in worded[1:]:
        if i - 1 in worded and _is_damaged(rows[i], rows[i - 1], rows[first:], shape):
            first, worded = i, [above for above in worded if above < i]
            break
    if worded:
        # Group names above the header, and units below it, repeat themselves or have gaps.
        block = [i for i in worded if not gap_between(i, worded[-1])]
        best = max(block, key=lambda i: (_distinct_names(rows[i]), i))
        start = best + 1
        while start < first and _is_subheading(rows[start], shape, len(block)):
            start += 1
        if not (numbered is not False and start == first and gap_between(best, first)):
            return rows[best], start

    def is_title(i: int) -> bool:
        cells = filled(rows[i])
        apart = numbered or gap_between(i, first) or len(cells) == 1 or is_comment(rows[i])
        return _cells.kind(cells[0]) == "text" and bool(apart)

    start = next((i for i in range(first) if not is_title(i)), first)
    if told or (numbered and start == first):
        return rows[start], start + 1
    if numbered is None and start == first:
        raise InputError(
            f"{describe([rows[first]], reading)} may be a header or a row of data. "
            + message("Say which, with {--header:True} or {--header:False}.")
        )
    return None, start


def settle_header(
    header: Row | None, titles: list[Row], names: list[str], is_doubtful: bool, reading: Reading
) -> None:
    """Tell the user, and any writer, what was found."""
    reading.anatomy.names = names
    if titles:
        reading.note(f"passed over as titles: {describe(titles, reading)}")
    if header is None:
        reading.note("no header row, so the columns are numbered from 1")
        return
    reading.anatomy.heading.append(header.place)
    if is_doubtful and reading.options.header is None:
        advice = message("If it is data, pass {--header:False}")
        reading.note(f"{describe([header], reading)} is read as the header. " + advice)


def header_names(header: Row, body: list[Row], width: int) -> list[str]:
    names = ["" if c is None else _cells.tidy(str(c)) for c in _uncommented(header)]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) == width - 1:
        if all(_cells.is_blank(row.cells[-1]) for row in body if len(row.cells) == width):
            return [*names, ""]
        keys = [row.cells[0] for row in body]
        distinct = len(set(map(str, keys))) == len(keys)
        if distinct and not any(map(_cells.is_fraction, keys)):
            return ["", *names]  # R writes no name for its column of row names
    return names


def _is_worded(row: Row, shape: RowShape) -> bool:
    if is_comment(row) and len(row.cells) != shape.width:
        return False
    if len(row.cells) < shape.width - 1 or any(map(_cells.is_fraction, row.cells)):
        return False
    names_enough = len(filled(row)) > 1 or len(shape.columns) == 1
    return names_enough and 2 * shape.fit(_uncommented(row)).others >= len(shape.columns)


def _is_damaged(row: Row, above: Row, data: list[Row], shape: RowShape) -> bool:
    """Whether a row of words under another is data, with a word in place of its only value."""
    if len(shape.columns) > 1 or not len(filled(row)) == len(filled(above)) == shape.width > 1:
        return False
    if any(role(str(cell)) or str(cell).startswith(("(", "[")) for cell in row.cells):
        return False
    pairs = (
        zip(row.cells, other.cells, strict=False) for other in data if other.cells != row.cells
    )
    recurs = any(ours == theirs for pair in pairs for ours, theirs in pair)
    return recurs or any(role(str(cell)) for cell in above.cells)


def _is_subheading(row: Row, shape: RowShape, headings: int) -> bool:
    """Units under the header, or the name of the index under a header of several rows."""
    values, others = shape.fit(row.cells)
    cells = filled(row)
    if values or any(_FAULT.search(str(cell)) for cell in cells):
        return False
    return bool(others) or set(map(str, cells)) == {"-"} or (headings > 1 and len(cells) == 1)


def _over_index(rows: list[Row], first: int) -> int | None:
    """The last row near the top that names the columns but not the index, as pandas and R write."""
    last = rows[min(first + 3, len(rows) - 1)]
    spots = [i for i, cell in enumerate(last.cells) if not _cells.is_blank(cell)]
    corner = min(
        next(i for i, c in enumerate(r.cells) if not _cells.is_blank(c)) for r in rows[first:]
    )
    keys = [r.cells[corner] for r in rows[first:20] if r.cells[corner:]]
    keys = [key for key in keys if not _cells.is_blank(key)]
    if not keys or any(map(_cells.is_fraction, keys)):
        return None

    def is_cornered(row: Row) -> bool:
        blanks = [_cells.is_blank(cell) for cell in row.cells[corner : spots[-1] + 1]]
        whole = len(blanks) == spots[-1] + 1 - corner
        if not whole or not blanks[0] or blanks[-1] or blanks != sorted(blanks, reverse=True):
            return False
        names = filled(row)
        if all(_cells.kind(name) == "missing" for name in names):
            return False
        # Fractions may be names, such as wavelengths, if they rise. Else an id is missing.
        return not any(map(_cells.is_fraction, names)) or _rising_steps(names) is not None

    found = None
    for i in range(max(first - 1, 0), len(rows) - 1):
        if is_cornered(rows[i]) and (i >= first or not _is_under_names(rows, i)):
            found = i
        elif i >= first or _is_under_names(rows, i):
            break
    if found is not None and found >= first > 0 and _names_corner(rows[first - 1], corner, spots):
        return None  # the header is above, and this row lacks its id
    return found


def _is_under_names(rows: list[Row], i: int) -> bool:
    """Whether a row is units, below a row with more names than it has."""
    return i > 0 and _distinct_names(rows[i - 1]) > _distinct_names(rows[i])


def _names_corner(row: Row, corner: int, spots: list[int]) -> bool:
    return all(i < len(row.cells) and not _cells.is_blank(row.cells[i]) for i in (corner, *spots))


def _among_words(rows: list[Row], told: bool | None) -> tuple[Row | None, int]:
    """In a grid of labels, the header is the first full row, unless its words come again below."""
    widest = median_high(len(filled(row)) for row in rows)

    def is_full(row: Row) -> bool:
        count = len(filled(row))  # a header may leave an index without a name
        lacks_index = count == widest - 1 and (count > 1 or _cells.is_blank(row.cells[0]))
        return (count >= widest or lacks_index) and not is_comment(row)

    top = next((i for i, row in enumerate(rows) if is_full(row)), 0)
    below = {str(cell).strip() for row in rows[top + 1 :] for cell in filled(row)}
    recurs = any(str(cell).strip() in below for cell in filled(rows[top]))
    is_header = not recurs if told is None else told
    return (rows[top], top + 1) if is_header else (None, top)


def _uncommented(row: Row) -> Sequence[Any]:
    """np.savetxt puts '# ' before its header."""
    first = row.cells[0]
    return [first.removeprefix("# "), *row.cells[1:]] if is_comment(row) else row.cells


def _distinct_names(row: Row) -> float:
    """How much a row looks like a header. A number is less of a name than a word is."""
    names = {str(cell).strip(): _cells.kind(cell) for cell in row.cells}
    worth = {"missing": 0, "number": 0.5}
    return sum(
        worth.get(kind, 1) for name, kind in names.items() if not name.startswith(("(", "["))
    )
