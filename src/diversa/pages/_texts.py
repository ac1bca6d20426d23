"""A text on a page: its fields, what is marked in it, and the parts that are shown at first."""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from diversa._core._arrays import Array
from diversa.kinds.text._kind import named_fields

_INDENTED = re.compile(r"^(\t| {2,})[^\s*•-]", re.MULTILINE)


class Room(NamedTuple):
    """So many characters, in at most so many parts. A line break counts as ``line`` of them."""

    characters: int
    parts: int
    line: int


EXCERPT, OPENED = Room(400, 3, 20), Room(20_000, 20, 1)
# An excerpt that hides less than this share is not worth opening.
_SLACK = 0.2
# The share of a part that leads up to its mark.
_LEAD = 0.3
# A cut moves this far to spare a word.
_LONGEST_WORD = 20


class Style(IntEnum):
    """The names are the page's classes."""

    plain = 0
    field = 1
    differs = 2
    repeats = 3
    cut = 4


class Piece(NamedTuple):
    text: str
    style: str


class MarkedText(NamedTuple):
    #: Where there are fields, such as a chat's turns, each follows a line with its name.
    text: str
    names: Sequence[slice] = ()
    #: An empty one is where another text has words that this one lacks.
    marks: Sequence[slice] = ()
    style: Style = Style.differs

    @classmethod
    def of(cls, sample: str) -> Self:
        fields = named_fields(sample)
        if not fields:
            return cls(str(sample))
        text, names = "", []
        for name, field in fields:
            text += "\n" if text else ""
            names.append(slice(len(text), len(text) + len(name) + 1))
            text += f"{name}\n{field}"
        return cls(text, names)

    @property
    def is_code(self) -> bool:
        start = self.text[: OPENED.characters]
        return len(_INDENTED.findall(start)) > 0.15 * (start.count("\n") + 1)

    def excerpt(self) -> list[Piece] | None:
        """None if the text is short enough to be shown whole."""
        is_short = _costs(self.text, EXCERPT)[-1] * (1 - _SLACK) <= EXCERPT.characters
        return None if is_short else self._pieces(EXCERPT)

    def opened(self) -> list[Piece]:
        return self._pieces(OPENED)

    def _pieces(self, room: Room) -> list[Piece]:
        styles = np.full(len(self.text), Style.plain, np.uint8)
        for mark in self.marks:
            styles[mark] = self.style
        for name in self.names:
            styles[name] = Style.field
        styles[~self._is_shown(room)] = Style.cut
        bounds = [0, *(np.flatnonzero(np.diff(styles)) + 1).tolist(), len(styles)]
        runs = [(self.text[a:b], Style(styles[a])) for a, b in pairwise(bounds) if a < b]
        return [
            Piece(_ellipsis(text) if style == Style.cut else text, style.name)
            for text, style in runs
        ]

    def _is_shown(self, room: Room) -> Array:
        """The parts at the marks, or else at the start of each field."""
        places = [span.start for span in self.marks or self.names] or [0]
        is_shown = np.zeros(len(self.text), bool)
        for part in _parts(self.text, places, room, _LEAD if self.marks else 0):
            is_shown[part] = True
            for name in [name for name in self.names if name.start <= part.start][-1:]:
                is_shown[name] = True
        return is_shown


def _costs(text: str, room: Room) -> Array:
    """The room that the text takes up to each position."""
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    return np.append(0, np.cumsum(np.where(codes == ord("\n"), room.line, 1)))


def _parts(text: str, places: list[int], room: Room, lead: float) -> list[slice]:
    """The fewest that show all these places, or else as many as there is room for."""
    costs = _costs(text, room)
    for number in range(1, room.parts + 1):
        size, parts = room.characters // number, list[slice]()
        for place in places:
            if not parts or parts[-1].stop <= place < len(text) or parts[-1].stop < place:
                parts.append(_part(text, costs, place, size, lead))
        if len(parts) <= number:
            break
    return parts[: room.parts]


def _part(text: str, costs: Array, place: int, size: int, lead: float) -> slice:
    """It starts with a line if it can, so that code keeps its indentation."""
    first = max(min(costs[place] - lead * size, costs[-1] - size), 0)
    start, stop = np.searchsorted(costs, [first, first + size]).tolist()
    if start:
        line = text.find("\n", start - 1, place)
        word = text.find(" ", start - 1, min(place, start + _LONGEST_WORD))
        start = line + 1 or word + 1 or start
    if stop < len(text):
        earliest = max(place + 1, stop - _LONGEST_WORD)
        stop = max(text.rfind(" ", earliest, stop), text.rfind("\n", earliest, stop), 0) or stop
    return slice(start, stop)


def _ellipsis(hidden: str) -> str:
    before = "\n" if hidden.startswith("\n") else " " * hidden.startswith(" ")
    after = "\n" if hidden.endswith("\n") else " "
    return f"{before}…{after}"
