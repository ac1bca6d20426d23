"""Tell the header of a grid from its titles and its first row of data.

A row is never passed over if it could be damaged data: it stays, and fails with its own message.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from diversa._errors import InputError
from diversa.io import _cells, _columns
from diversa.io._profile import VALUES, Profile, describe, filled, is_comment
from diversa.io._reading import Reading
from diversa.io._table import Row


def find_header(
    rows: list[Row], after_gap: set[int], profile: Profile, told: bool | None, reading: Reading
) -> tuple[Row | None, int]:
    """The header among these non-empty rows, if any, and the index at which the data starts.

    ``after_gap`` holds the places of the rows that follow an empty one.
    """
    if not profile.columns:
        return (None, 0) if told is False else (rows[0], 1)
    first = next((i for i, row in enumerate(rows) if profile.is_mostly_data(row.cells)), 0)

    def gap_between(above: int, below: int) -> bool:
        return any(row.place in after_gap for row in rows[above + 1 : below + 1])

    numbered = told is not False and _is_numbered(rows[first:], profile)
    worded = [i for i in range(first) if told is not False and _is_worded(rows[i], profile)]
    if worded:
        start = worded[-1] + 1
        while start < first and _is_units(rows[start], profile):
            start += 1
        # Group names above the header, and units below it, repeat themselves or have gaps.
        block = [i for i in worded if not gap_between(i, worded[-1])]
        best = max(block, key=lambda i: (_distinct_names(rows[i]), i))
        if not (numbered and start == first and gap_between(best, first)):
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
            "Say which, with --header or --no-header."
        )
    return None, start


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


def _is_worded(row: Row, profile: Profile) -> bool:
    if is_comment(row) and len(row.cells) != profile.width:
        return False
    if len(row.cells) < profile.width - 1 or any(map(_cells.is_fraction, row.cells)):
        return False
    names_enough = len(filled(row)) > 1 or len(profile.columns) == 1
    return names_enough and 2 * profile.tally(_uncommented(row)).others >= len(profile.columns)


def _is_units(row: Row, profile: Profile) -> bool:
    values, others = profile.tally(row.cells)
    unnamed = _cells.is_blank(row.cells[0]) and all(cell == "-" for cell in filled(row))
    return not values and (others > 0 or unnamed)


def _is_numbered(rows: list[Row], profile: Profile) -> bool | None:
    """Whether the first row is a header of rising integers, such as pandas' 0, 1, 2.

    None means that it cannot be told from data.
    """
    cells = rows[0].cells
    spots = [i for i, cell in enumerate(cells) if _cells.kind(cell) in VALUES]
    corner = len(rows) > 1 and _cells.is_blank(cells[0]) and not _cells.is_blank(rows[1].cells[0])
    integer = _integer_value if corner else _cells.whole_number
    numbers = [n for i in spots if (n := integer(cells[i])) is not None]
    if not numbers or len(numbers) < len(spots) or any(a >= b for a, b in pairwise(numbers)):
        return False
    counting = numbers[0] in (0, 1) and numbers[-1] - numbers[0] == len(numbers) - 1
    if len(rows) < 2:
        return counting and numbers[0] == 0 and len(numbers) >= 4
    if any(isinstance(cell, str) and _columns.role(cell) for cell in cells):
        return True
    if counting and (corner or profile.tally(cells).others):
        return True
    below = [row.cells[i] for row in rows[1:20] for i in spots if i < len(row.cells)]
    fractions = sum(_cells.whole_number(cell) is None for cell in below) / max(len(below), 1)
    if counting and numbers[0] == 0:
        if len(numbers) == 1:
            return fractions == 1
        return True if fractions > 0.5 or len(numbers) >= 4 else None
    if counting and len(numbers) >= (3 if fractions == 1 else 8):
        return True
    return None if fractions == 1 and len(numbers) >= 3 else False


def _integer_value(cell: Any) -> int | None:
    """Also for 1.0, which over an index column is a name as surely as 1 is."""
    try:
        return int(float(cell)) if float(cell).is_integer() else None
    except (TypeError, ValueError, OverflowError):
        return None


def _uncommented(row: Row) -> Sequence[Any]:
    """np.savetxt puts '# ' before its header."""
    first = row.cells[0]
    return [first.removeprefix("# "), *row.cells[1:]] if is_comment(row) else row.cells


def _distinct_names(row: Row) -> int:
    names = {str(cell).strip() for cell in row.cells if _cells.kind(cell) != "missing"}
    return sum(not name.startswith(("(", "[")) for name in names)
