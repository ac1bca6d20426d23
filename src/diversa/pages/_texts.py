"""A text on a page: its fields, what is marked in it, and the parts that are shown at first."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import chain, groupby, pairwise
from typing import NamedTuple, Self

import numpy as np
from rapidfuzz.distance import Prefix

from diversa._core._arrays import Array
from diversa.kinds.text._differences import differing_spans
from diversa.kinds.text._kind import SPECIFIC, fields_of, named_fields, prompt_of, searched_text

_INDENTED = re.compile(r"^(\t| {2,})[^\s*•-]", re.MULTILINE)
# The comments that open a file of code are mostly a licence, which says nothing of the file.
_OPENING_COMMENTS = re.compile(r"((#([ \t!].*)?|//.*|/\*.*| \*.*)\r?\n+){3,}+(?=\s*\S)")


class Room(NamedTuple):
    """So many characters, in at most so many parts. A line break counts as ``line`` of them."""

    characters: int
    parts: int
    line: int


_EXCERPT = Room(400, 3, 20)
#: The characters of a page's opened texts, all together.
PAGE_ROOM = 2_000_000
_OPENED_PARTS, _LOOKED_AT = 20, 5000
# An excerpt that hides less than this share is not worth opening.
_SLACK = 0.2
# The share of a part that leads up to its mark.
_LEAD = 0.3
# A cut moves this far to spare a word.
_LONGEST_WORD = 20
# An opening that fewer texts have may be that of a few near-duplicates.
_MANY = 5
# So many characters of a file's own may stand before its licence.
_LONGEST_TITLE = 300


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
    differs: Sequence[slice] = ()
    repeats: Sequence[slice] = ()
    #: The length of an opening that it shares with other texts, which its excerpt leaves out.
    shared: int = 0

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
        start = self.text[:_LOOKED_AT]
        is_indented = len(_INDENTED.findall(start)) > 0.15 * (start.count("\n") + 1)
        return is_indented or bool(_OPENING_COMMENTS.match(start))

    def excerpt(self) -> list[Piece] | None:
        """None if the text is short enough to be shown whole."""
        is_short = _costs(self.text, _EXCERPT)[-1] * (1 - _SLACK) <= _EXCERPT.characters
        return None if is_short and not self.shared else self._pieces(_EXCERPT, self.shared)

    def opened(self, longest: int) -> list[Piece]:
        return self._pieces(Room(longest, _OPENED_PARTS, 1))

    def _pieces(self, room: Room, skipped: int = 0) -> list[Piece]:
        styles = np.full(len(self.text), Style.plain, np.uint8)
        layers = {Style.repeats: self.repeats, Style.differs: self.differs, Style.field: self.names}
        for style, spans in layers.items():
            for span in spans:
                styles[span] = style
        styles[~self._is_shown(room, skipped)] = Style.cut
        bounds = [0, *(np.flatnonzero(np.diff(styles)) + 1).tolist(), len(styles)]
        runs = [(self.text[a:b], Style(styles[a])) for a, b in pairwise(bounds) if a < b]
        return [
            Piece(_ellipsis(text) if style == Style.cut else text, style.name)
            for text, style in runs
        ]

    def _is_shown(self, room: Room, skipped: int) -> Array:
        """The parts at the marks, or else at the start of each field, after those ``skipped``."""
        costs = _costs(self.text, room)
        if costs[-1] - costs[skipped] <= room.characters:
            parts = [slice(skipped, len(self.text))]
        elif marks := [*self.repeats, *self.differs]:
            parts = _fewest_parts(self.text, costs, sorted(span.start for span in marks), room)
        else:
            comments = _OPENING_COMMENTS.match(self.text[:_LOOKED_AT])
            first = max(skipped, comments.end() if comments and not self.names else 0)
            starts = [first, *(name.start for name in self.names if name.start > first)]
            starts = starts[: room.parts]
            size = room.characters // len(starts)
            parts = [_part(self.text, costs, start, size, 0) for start in starts]
        is_shown = np.zeros(len(self.text), bool)
        for part in parts:
            start = max(part.start, skipped)
            is_shown[start : part.stop] = True
            for name in [name for name in self.names if name.start <= start][-1:]:
                is_shown[name] = True
        return is_shown


class Openings:
    """How some texts begin. What many share, as a system prompt or a licence, tells none apart."""

    def __init__(self, texts: Iterable[MarkedText]) -> None:
        self._sorted = sorted({marked.text for marked in texts})
        self._many = min(max(len(self._sorted), 2), _MANY)
        lines = (set(text[:_LOOKED_AT].splitlines(keepends=True)) for text in self._sorted)
        self._texts_with = Counter(chain.from_iterable(lines))

    def noted_in(self, marked: MarkedText) -> MarkedText:
        """One of the texts, with the length of its shared opening, if anything follows that."""
        ends = self._end_of_prefix(marked), self._end_of_header(marked)
        ends_before_more = (end for end in ends if marked.text[end:].strip())
        return marked._replace(shared=max(ends_before_more, default=0))

    def _end_of_prefix(self, marked: MarkedText) -> int:
        """Of the fields, lines or words that half of the texts begin with."""
        text, texts = marked.text, self._sorted
        many, at = max(self._many, len(texts) // 2), bisect_left(texts, text)
        # Texts with one prefix are neighbours, and the ends of a run have what all of it shares.
        firsts = range(max(at - many + 1, 0), min(at, len(texts) - many) + 1)
        shared = max((Prefix.similarity(texts[i], texts[i + many - 1]) for i in firsts), default=0)
        end = text.rfind("\n", 0, shared) + 1
        if shared - end >= SPECIFIC:
            end = max(end, text.rfind(" ", 0, shared) + 1) or shared
        # A field's name goes with its text.
        end = next((name.start for name in marked.names if name.stop == end), end)
        has_whole_field = any(0 < name.start <= end for name in marked.names)
        return end if end >= SPECIFIC or has_whole_field else 0

    def _end_of_header(self, marked: MarkedText) -> int:
        """Of a run of lines that many files have. In code, a title or a year may come first."""
        lines = [] if marked.names else marked.text[:_LOOKED_AT].splitlines(keepends=True)
        start, latest = 0, _LONGEST_TITLE if marked.is_code else 0
        for is_common, run in groupby(lines, lambda line: self._texts_with[line] >= self._many):
            if start > latest:
                break
            size = sum(map(len, run))
            if is_common and size >= SPECIFIC:
                return start + size
            start += size
        return 0


def longest_opened(texts: Iterable[MarkedText]) -> int:
    """The length to which the longest of a page's texts are cut, so that all of them fit."""
    lengths, room = sorted(len(marked.text) for marked in texts), PAGE_ROOM
    for done, length in enumerate(lengths):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return PAGE_ROOM


def compared(first: str, second: str) -> tuple[MarkedText, MarkedText]:
    """Each with the words that the other lacks."""
    return _with_differences(MarkedText.of(first), MarkedText.of(second))


def leaked(sample: str, item: str, start: int, stop: int) -> tuple[MarkedText, MarkedText]:
    """A sample whose characters from ``start`` to ``stop`` repeat an item. Those may be -1."""
    own, theirs = MarkedText.of(sample), MarkedText.of(item)
    if stop < 0:
        return _with_differences(own, theirs)
    own = own._replace(repeats=_located(sample, own, start, stop))
    spans = _spans_of_fields(theirs)
    if (start, stop) != (0, len(sample)) or len(spans) != len(fields_of(sample)):
        passage = searched_text(sample)[start:stop]
        asking = [span for span in spans if theirs.text[span] in prompt_of(item)]
        spans = min(spans, asking, key=lambda some: abs(_length(some) - len(passage)))
    return _with_differences(own, theirs._replace(repeats=spans))


def _length(spans: list[slice]) -> int:
    return sum(span.stop - span.start for span in spans)


def _spans_of_fields(marked: MarkedText) -> list[slice]:
    starts = [name.stop for name in marked.names] or [0]
    stops = [name.start - 1 for name in marked.names[1:]] + [len(marked.text)]
    return list(map(slice, starts, stops))


def _located(sample: str, marked: MarkedText, start: int, stop: int) -> list[slice]:
    """A span counts in the text that was searched, whose fields stand in another order."""
    searched, spans, done = searched_text(sample), [], 0
    for field, shown in zip(fields_of(sample), _spans_of_fields(marked), strict=True):
        at = searched.find(field, done)
        at = at if at >= 0 else searched.find(field)
        done = at + len(field)
        first, last = max(start, at), min(stop, done)
        if first < last:
            spans.append(slice(shown.start + first - at, shown.start + last - at))
    return spans


def _with_differences(first: MarkedText, second: MarkedText) -> tuple[MarkedText, MarkedText]:
    old, new = differing_spans(_comparable(first), _comparable(second))
    return first._replace(differs=old), second._replace(differs=new)


def _comparable(marked: MarkedText) -> str:
    """What repeats, or else the fields, with spaces for the rest."""
    text = ""
    for span in marked.repeats or _spans_of_fields(marked):
        text = text.ljust(span.start) + marked.text[span]
    return text


def _costs(text: str, room: Room) -> Array:
    """The room that the text takes up to each position."""
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    return np.append(0, np.cumsum(np.where(codes == ord("\n"), room.line, 1)))


def _fewest_parts(text: str, costs: Array, places: list[int], room: Room) -> list[slice]:
    """Those that show all these places, or else as many as there is room for."""
    for number in range(1, room.parts + 1):
        size, parts = room.characters // number, list[slice]()
        for place in places:
            if not parts or parts[-1].stop <= min(place, len(text) - 1):
                parts.append(_part(text, costs, place, size, _LEAD))
            if len(parts) > number:
                break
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
