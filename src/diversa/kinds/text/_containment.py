"""Leaks: rows that contain an item of another set.

A few phrases that only one item has are its anchors. A row that has enough of them is searched for
the passage that is most like the item, and that passage must be a copy of the item.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from diversa._core._arrays import Array, first_equal, pieces, runs_of, spread
from diversa._core._spool import Picked
from diversa.kinds._base import Leak
from diversa.kinds.text import _alignment, _spelling
from diversa.kinds.text._alignment import NUMBER_WORDS, Passage
from diversa.kinds.text._corpus import (
    PHRASE,
    Block,
    Corpus,
    Fetch,
    Fields,
    in_batches,
    judged,
    padded,
)
from diversa.kinds.text._hashes import Words
from diversa.kinds.text._kind import prompt_of, searched_text
from diversa.kinds.text._phrases import MANY, Counts, Phrases, allowed_edits, phrase_hashes

_STAGE = "Finding leaks"
_ANCHORS = 24
# What an item's anchors are, from the best on: its own and without numbers, its own, or rare.
_WORDING, _OWN, _RARE, _USELESS = range(4)
# With this many phrases of its own wording, an item is the same whatever its numbers.
_FEWEST_WORDINGS = 4
_MOST_HOLDERS = 64
# Chance puts a short item anywhere. In words of five keystrokes: under the first length it must end
# a sentence, under the second it must also start one, and under the third be a whole prompt.
_ANYWHERE, _ENDING, _SENTENCES = 10, 8, 5
_FEWEST_WORDS = 3
_BOUNDARY = re.compile(r"[.?!:\n\"\u3002\u061f]")
# These make another formula. Other marks may come from a comment, a quote or a currency.
_OPERATOR = re.compile(r"[+^=]")
# Where a comment or a quotation goes on in the next line.
_MARGIN = re.compile(r"\n[ \t]*(#+|//+|--|[*>;%]+)(?=\s)")
_WORD = re.compile(r"\w")
_PLACES_TRIED = 8


class _Anchors(NamedTuple):
    #: In order, each with its item.
    hashes: Array
    items: Array
    #: For each item: how many of them a row must have, and whether its numbers may differ.
    needed: Array
    any_numbers: Array


def leaks(
    rows: Corpus, n_parts: int, items: Corpus, least: float, *, any_numbers: bool
) -> list[Leak]:
    """Of ``items`` in the first parts of ``rows``. Identical items are found together.

    With ``any_numbers``, an item that has wording of its own is found with other numbers too.
    """
    workers, every = items.workers, np.arange(items.bounds[-1])
    firsts = items.first_spellings(every)
    is_first = firsts == every
    common = Phrases(items, is_first, first_other=0, common_from=2).common
    arguments = items.texts, items.blocks, common, items.by_part(is_first), items.bounds[:-1]
    anchors = workers.keep(_STAGE, partial(_anchors, items.fields, any_numbers), *arguments)
    table = workers.keep(_STAGE, _Table.of, [anchors]) * n_parts
    hits = workers.run(_STAGE, _hits, table, rows.blocks[:n_parts], rows.bounds[:n_parts])
    pairs = np.hstack(hits)
    sought = (items.lengths - (PHRASE - 1) * (items.n_fields - 1))[pairs[1]]  # padded once
    pairs = pairs[:, rows.lengths[pairs[0]] >= sought - allowed_edits(sought, least)]
    sides = (
        Fetch(rows, _texts, [rows.texts], _Row),
        Fetch(
            items,
            partial(_items, items.fields),
            [items.texts, items.blocks, common, anchors],
            _Item,
        ),
    )
    found = judged(_STAGE, partial(_contained, least), sides, pairs)
    spellings: dict[int, list[int]] = {}
    for item in np.flatnonzero(~is_first).tolist():
        spellings.setdefault(int(firsts[item]), []).append(item)
    return [
        Leak(row, item, *passage)
        for (row, first), passage in zip(pairs.T.tolist(), found, strict=True)
        if passage
        for item in (first, *spellings.get(first, ()))
    ]


def _anchors(
    fields: Fields,
    may_differ: bool,
    texts: Sequence[str],
    block: Block,
    common: Counts,
    is_first: Array,
    first: int,
) -> _Anchors:
    hashes, starts = phrase_hashes(block.ids), block.bounds[:-1]
    item = np.repeat(np.arange(len(starts)), np.diff(block.bounds))
    grades = _grades(fields, texts, block, common.of(hashes))
    grades[~is_first[item]] = _USELESS
    any_numbers = np.add.reduceat(grades == _WORDING, starts, dtype=int) >= _FEWEST_WORDINGS
    any_numbers &= may_differ
    taken = np.where(any_numbers, _WORDING, np.minimum.reduceat(grades, starts).clip(_OWN, _RARE))
    places = np.flatnonzero(grades <= taken[item])
    # They are spread evenly over the item.
    _, sizes = runs_of(item[places])
    steps = spread(0, sizes) * _ANCHORS
    places = places[steps % np.repeat(sizes, sizes) < _ANCHORS]
    places = places[np.unique(first_equal(hashes[places], item[places]))]
    counts = np.bincount(item[places], minlength=len(starts))
    needed = np.where(taken == _RARE, counts, (counts + 3) // 4)
    return _Anchors(hashes[places], first + item[places], needed, any_numbers)


def _grades(fields: Fields, texts: Sequence[str], block: Block, counts: Array) -> Array:
    """What the phrase that ends at each place is worth as an anchor."""
    numbers = Words([" ".join(NUMBER_WORDS)]).ids()
    batches = (words for words, _ in in_batches(fields, texts))
    is_number = np.concatenate(
        [padded(w.start_with_digits() | np.isin(w.ids(), numbers), w.firsts) for w in batches]
    )
    has_number = np.convolve(is_number, np.ones(PHRASE, bool))[: len(counts)]
    grades = np.select([counts > _MOST_HOLDERS, counts > 1, has_number], [_USELESS, _RARE, _OWN])
    # A row has other words where the item has its padding, unless the item is a whole field.
    sizes = np.diff(block.starts)
    places, last = spread(0, sizes), np.repeat(sizes - PHRASE, sizes)
    is_whole = (places <= last) & (places >= last.clip(_FEWEST_WORDS - 1, PHRASE - 1))
    return np.where(is_whole, grades, _USELESS)


class _Table(NamedTuple):
    anchors: _Anchors
    #: By the high bits of a hash, whether any anchor has them. It rules out most phrases at once.
    may_be_anchor: Array
    shift: int

    @classmethod
    def of(cls, parts: list[_Anchors]) -> "_Table":
        hashes, items, needed, any_numbers = map(np.concatenate, zip(*parts, strict=True))
        order, bits = np.argsort(hashes), min(len(hashes).bit_length() + 5, 26)
        may_be_anchor = np.zeros(2**bits, bool)
        may_be_anchor[hashes >> 64 - bits] = True
        anchors = _Anchors(hashes[order], items[order], needed, any_numbers)
        return cls(anchors, may_be_anchor, 64 - bits)


def _hits(table: _Table, block: Block, first: int) -> Array:
    """A line of rows, and a line of the items whose anchors they have."""
    anchors, hashes = table.anchors, phrase_hashes(block.ids)
    places = np.flatnonzero(table.may_be_anchor.take((hashes >> table.shift).view(np.int64)))
    hashes, rows = hashes[places], np.searchsorted(block.bounds, places, "right") - 1
    low: Array = np.searchsorted(anchors.hashes, hashes)
    high: Array = np.searchsorted(anchors.hashes, hashes, "right")
    once = np.flatnonzero(high > low)
    once = once[np.unique(first_equal(low[once], rows[once]))]
    sizes = (high - low)[once]
    entries = spread(low[once], sizes)
    count = len(anchors.needed)
    pairs = np.repeat(rows[once], sizes) * count + anchors.items[entries]
    pairs, hits = np.unique(pairs, return_counts=True)
    rows, items = np.divmod(pairs[hits >= anchors.needed[pairs % count]], count)
    return np.array([first + rows, items])


def _texts(rows: list[int], texts: Sequence[str]) -> list[tuple[str]]:
    return [(text,) for text in Picked(texts, rows)]


def _items(
    fields: Fields,
    rows: list[int],
    texts: Sequence[str],
    block: Block,
    common: Counts,
    anchors: _Anchors,
) -> list[tuple[Sequence[str], list[Array], bool]]:
    some = block.take(rows)
    counts = common.of(phrase_hashes(some.ids))
    # Whatever two items have in common tells neither apart, like a template.
    sharing = pieces(np.where(counts > 1, np.maximum(counts, MANY), 1), some.starts)
    return [
        (fields(texts[row]), own, bool(anchors.any_numbers[row]))
        for row, own in zip(rows, pieces(sharing, some.first_field), strict=True)
    ]


class _Item:
    def __init__(self, fields: Sequence[str], sharing: list[Array], any_numbers: bool) -> None:
        passages = filter(lambda passage: passage.words, map(Passage, fields, sharing))
        #: The longest first.
        self.fields = sorted(passages, key=lambda passage: -passage.length)
        self.any_numbers = any_numbers
        #: Whether other items have all of its phrases.
        self.is_stock = all(_whole_phrases(field).min() > 1 for field in self.fields)


class _Row:
    def __init__(self, text: str) -> None:
        self.prompt, self.text = prompt_of(text), searched_text(text)

    @cached_property
    def words(self) -> list[str]:
        return _spelling.words_of(self.text)

    @cached_property
    def _spaced(self) -> str:
        return f" {' '.join(self.words)} "

    @cached_property
    def folded(self) -> str:
        return _spelling.folded(self.text)

    @cached_property
    def _edges(self) -> list[int]:
        """Where each gap and each word starts in the folded text, by turns, and where that ends."""
        return [0, *accumulate(map(len, _spelling.gaps_and_words(self.folded)))]

    def places(self, phrase: list[str]) -> Iterator[int]:
        """The numbers of the words from which it has this phrase."""
        wanted, at, number = f" {' '.join(phrase)} ", -1, -1
        while (found := self._spaced.find(wanted, at + 1)) >= 0:
            at, number = found, number + self._spaced.count(" ", at + 1, found + 1)
            yield number

    def characters(self, start: int, stop: int) -> tuple[int, int]:
        """Where these words stand in the folded text."""
        return self._edges[2 * start + 1], self._edges[2 * stop]

    def gaps_around(self, start: int, stop: int) -> tuple[str, str]:
        """What stands before these words and after them. The text's ends count as line ends."""
        edges = self._edges
        before, after = (self.folded[edges[2 * i] : edges[2 * i + 1]] for i in (start, stop))
        return "\n" * (start == 0) + before, after + "\n" * (stop == len(self.words))

    def unfolded(self, start: int, stop: int) -> tuple[int, int]:
        """From places in the folded text to those in the text."""
        if self.text.isascii():
            return start, stop
        places = range(len(self.text) + 1)

        def size(place: int) -> int:
            return len(_spelling.folded(self.text[:place]))

        last = bisect_left(places, stop, key=size)
        return bisect_right(places, start, key=size) - 1, min(last, len(self.text))


def _contained(least: float, row: _Row, item: _Item) -> tuple[float, int, int] | None:
    """How alike the least alike field is to its passage, and the span of the longest field's."""
    if item.fields[0].length < (_ANYWHERE if item.is_stock else _SENTENCES):
        return _as_whole_prompt(row, item)
    text = item.fields[0].text.strip()
    if len(item.fields) == 1 and item.fields[0].length >= _ANYWHERE:
        start = row.text.find(text)  # which is far faster than splitting the row
        stop = start + len(text)
        if start >= 0 and not _WORD.search(row.text[start - 1 : start] + row.text[stop : stop + 1]):
            return 1.0, start, stop
    found = []
    for number, field in enumerate(item.fields):
        runs = [run for start in _starts(row, field) if (run := _aligned(row, field, start, least))]
        if number == 0:
            runs = [run for run in runs if _is_beyond_chance(field.length, *row.gaps_around(*run))]
        alike = [(_similarity(row, field, run, least, item.any_numbers), run) for run in runs]
        found.append(max(alike, key=lambda pair: pair[0], default=(0.0, (0, 0))))
        if found[-1][0] < least - 1e-9:
            return None
    return min(value for value, _ in found), *_span(row, item.fields[0], found[0][1])


def _is_beyond_chance(length: float, before: str, after: str) -> bool:
    has_start = length >= _ENDING or _BOUNDARY.search(before)
    return length >= _ANYWHERE or bool(has_start and _BOUNDARY.search(after))


def _as_whole_prompt(row: _Row, item: _Item) -> tuple[float, int, int] | None:
    prompt = {_spelling.bare_text(field): field for field in row.prompt}
    found = [prompt.get(_spelling.bare_text(field.text)) for field in item.fields]
    if found[0] is None or None in found:
        return None
    start = row.text.find(found[0])
    return 1.0, start, start + len(found[0])


def _whole_phrases(field: Passage) -> Array:
    """How many items share each of them."""
    return field.sharing[min(PHRASE, len(field.words)) - 1 : len(field.words)]


def _starts(row: _Row, field: Passage) -> list[int]:
    """The words of the row at which the field would start, by the votes of its rarest phrases."""
    size = min(PHRASE, len(field.words))
    sharing = _whole_phrases(field)
    rarest = np.flatnonzero(sharing == sharing.min()).tolist()
    votes: Counter[int] = Counter()
    for first in rarest[:: 1 + len(rarest) // (2 * _ANCHORS)]:
        places = islice(row.places(field.words[first : first + size]), _PLACES_TRIED)
        votes.update(place - first for place in places)
    starts: list[int] = []
    for start, _ in votes.most_common(_PLACES_TRIED):
        if all(abs(start - other) > len(field.words) // 4 for other in starts):
            starts.append(start)
    return starts


def _aligned(row: _Row, field: Passage, start: int, least: float) -> tuple[int, int] | None:
    """The run of the row's words near this one that stands for the field."""
    size = len(field.words)
    if row.words[max(start, 0) : start + size] == field.words:
        return max(start, 0), start + size
    slack = int(allowed_edits(size, least))
    left, right = max(start - slack, 0), start + size + slack
    edits = Levenshtein.editops(field.words, row.words[left:right], score_hint=32)
    # One word may match by chance, so the ends are sought from the outermost runs of three.
    same = [run for run in edits.as_matching_blocks() if run.size >= 3]
    if not same:
        return None
    first, last = same[0], same[-1]
    start, stop = left + first.b, left + last.b + last.size
    before = _reach(field.words[: first.a][::-1], row.words[left:start][::-1])
    return start - before, stop + _reach(field.words[last.a + last.size :], row.words[stop:right])


def _reach(wanted: list[str], words: list[str]) -> int:
    """How many of these first words come closest to the wanted ones."""
    size = min(len(wanted), len(words))
    sizes = range(max(size - PHRASE, 0), min(size + PHRASE, len(words)) + 1)
    return min(sizes, key=lambda n: (Levenshtein.distance(wanted, words[:n]), abs(n - size)))


def _similarity(
    row: _Row, field: Passage, run: tuple[int, int], least: float, any_numbers: bool
) -> float:
    """The marks around the passage belong to the row, so it gets the field's."""
    text = field.gaps[0] + row.folded[slice(*row.characters(*run))] + field.gaps[-1]
    if "\n" not in field.text:
        text = _MARGIN.sub(" ", text)
    known = dict(zip(_phrases(field.words), field.sharing.tolist(), strict=True))
    sharing = [known.get(phrase, 1) for phrase in _phrases(_spelling.words_of(text))]
    passage = Passage(text, np.array(sharing))
    by_wording = any_numbers and _OPERATOR.findall(text) == _OPERATOR.findall(field.text)
    return _alignment.similarity(field, passage, least, by_wording=by_wording)


def _phrases(words: list[str]) -> Iterator[tuple[str, ...]]:
    padding = [""] * (PHRASE - 1)
    whole = padding + words + padding
    return zip(*(whole[first:] for first in range(PHRASE)), strict=False)


def _span(row: _Row, field: Passage, run: tuple[int, int]) -> tuple[int, int]:
    """With the field's first and last marks, where the row has them too."""
    (start, stop), (before, after) = row.characters(*run), row.gaps_around(*run)
    opening, closing = field.gaps[0].lstrip(), field.gaps[-1].rstrip()
    start -= len(opening) * before.endswith(opening)
    return row.unfolded(start, stop + len(closing) * after.startswith(closing))
