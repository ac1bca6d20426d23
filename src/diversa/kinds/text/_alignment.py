"""How alike two texts are: their words are aligned, and each edit is weighed.

The similarity is 1 less three times the share of the words that differ, since a changed word breaks
three runs of three. That share is of the texts' own words: those outside any template.
"""

import re
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import OSA

from diversa._core._arrays import Array
from diversa.kinds._base import ALMOST
from diversa.kinds.text import _spelling
from diversa.kinds.text._corpus import PHRASE
from diversa.kinds.text._differences import differing_runs
from diversa.kinds.text._phrases import MANY

_BROKEN = 3
# What an edit costs, in changed words: a typo or a greeting, and a number, a negation or a mark.
_SLIP, _WEIGHTY = 0.08, 5
# An edit that may be the whole point of a row is set against this many words, not against the text.
_SENTENCE = 20
_FEW_QUESTIONS = 3
NEGATIONS = frozenset({"no", "not", "t", "never", "cannot", "non", "without"})
NUMBER_WORDS = frozenset(
    {"one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "twice", "half"}
    | {"eleven", "twelve", "fifteen", "twenty", "thirty", "forty", "fifty", "sixty", "hundred"}
)
_DIGITS = re.compile(r"\d+")
_COURTESY = re.compile(r"((hi|hello|hey|please( help)?|thanks|thank you) ?)+")
_SENTENCE_END = re.compile(r"[.?!][\"')\]]?\s|[\n\u3002]")
# Straight after a word, and so not as in ``a ? b : c``.
_QUESTION_END = re.compile(r"[^\s?\u061f]*+[?\u061f]")


class Passage:
    """A text, and what the other texts have of it."""

    def __init__(self, text: str, sharing: Array, occurrences: Array = None) -> None:
        self.text, self.words = text, _spelling.words_of(text)
        #: By its last word, the number of rows that have each phrase.
        self.sharing = sharing
        #: How often each of its words occurs in all the rows.
        self.occurrences = np.ones(len(self.words), int) if occurrences is None else occurrences
        #: In words of five keystrokes, since a Chinese character says less than a long name does.
        self.length = len(" ".join(self.words)) / 5

    @cached_property
    def own_length(self) -> float:
        in_template = np.convolve(self.sharing >= MANY, np.ones(PHRASE, bool), "valid")
        return len(" ".join(compress(self.words, (~in_template).tolist()))) / 5

    @cached_property
    def _pieces(self) -> list[str]:
        return _spelling.gaps_and_words(_spelling.folded(self.text))

    @cached_property
    def gaps(self) -> list[str]:
        """What stands before each word, and after the last."""
        return self._pieces[::2]

    def marks(self, start: int, stop: int | None) -> list[str]:
        """Of these gaps. They are slow to find, and depend only on the words around them."""
        left, stop = max(start - 2, 0), len(self.gaps) if stop is None else stop
        around = "".join(self._pieces[2 * left : 2 * stop + 3])
        return _spelling.marks(around)[start - left : stop - left]

    @cached_property
    def questions(self) -> Array:
        """For each word and for the end, the number of the question that it is in, or 0."""
        numbers, start, count = np.zeros(len(self.words) + 1, int), 0, 0
        for stop, gap in enumerate(self.gaps):
            is_inside_word = gap == "?" and stop < len(self.words) and self.words[stop].isascii()
            if _QUESTION_END.match(gap) and not is_inside_word:
                numbers[start : stop + 1] = count = count + 1
            is_abbreviation = gap == ". " and stop > 0 and len(self.words[stop - 1]) <= 2
            if _SENTENCE_END.search(gap) and not is_abbreviation:
                start = stop
        return numbers


class _Span(NamedTuple):
    """One side of an edit."""

    passage: Passage
    start: int
    stop: int

    @property
    def words(self) -> list[str]:
        return self.passage.words[self.start : self.stop]

    @property
    def size(self) -> float:
        """Its number of words, where one that is joined by marks, as in ``a->b``, counts once."""
        count = self.stop - self.start
        if count < 2:
            return count
        inner = self.passage.gaps[self.start + 1 : self.stop]
        return max(count - sum(gap.split() == [gap] for gap in inner), count / 4)

    @property
    def rows_with_it(self) -> int:
        """How many rows have these words in this place."""
        return int(max(self.passage.sharing[self.start : self.stop + PHRASE - 1].tolist()))

    @property
    def is_in_template(self) -> bool:
        """Whether many rows have these words between the same phrases, and few have others."""
        sharing = self.passage.sharing
        around = sharing[max(self.start - 1, 0) : self.stop + PHRASE].tolist()
        return bool(min(around) >= MANY and 2 * min(around) > max(around[0], around[-1]))

    def is_within(self, words: int) -> bool:
        """Whether it comes this close to either end of the text."""
        return self.start <= words or self.stop >= len(self.passage.words) - words


Edit = tuple[_Span, _Span]


def similarity(a: Passage, b: Passage, least: float, *, by_wording: bool = False) -> float:
    """From 0 to 1. What is under ``least`` is not worked out to the end.

    ``by_wording``, other numbers and marks only keep it from being 1.
    """
    if not (a.words and b.words):
        return float(_spelling.bare_text(a.text) == _spelling.bare_text(b.text))
    whole, own = max(a.length, b.length, 1), max(a.own_length, b.own_length, 1)
    losses: dict[Edit, float] = {}
    slips: set[Edit] = set()
    loss = 0.0
    for edit in (edits := _edits(a, b)):
        if by_wording and _wording(edit[0]) == _wording(edit[1]):
            continue
        fewer, more = sorted([edit[0].rows_with_it, edit[1].rows_with_it])
        # Where one row departs from a template's wording, the template is what was copied.
        is_departure = fewer < MANY <= more
        if _is_slip(*edit):
            slips.add(edit)
            loss += _SLIP / (whole if is_departure else own)
        else:
            scope = whole if is_departure and any(span.is_in_template for span in edit) else own
            scope = min(scope, _SENTENCE) if _is_new_instruction(*edit) else scope
            losses[edit] = _cost(*edit) / scope
            loss += losses[edit]
        if 1 - _BROKEN * loss < least - 1e-9:
            return 0.0
    changes = list(losses)
    loss += sum(max(_cost(*edit) / _SENTENCE - losses[edit], 0) for edit in _asked(changes))
    if by_wording:
        most = ALMOST if edits or _changed_marks(a, b, [], slips) else 1.0
        return max(min(1 - _BROKEN * loss, most), 0.0)
    if 1 - _BROKEN * loss < least - 1e-9:
        return 0.0
    loss += _WEIGHTY * _changed_marks(a, b, edits, slips) / own
    return max(1 - _BROKEN * loss, 0.0)


def _edits(a: Passage, b: Passage) -> list[Edit]:
    runs = differing_runs(a.words, b.words)
    return [(_Span(a, x.start, x.stop), _Span(b, y.start, y.stop)) for x, y in runs]


def _is_number(word: str) -> bool:
    """A digit anywhere makes one, as in a colour, a hash or a version: e7e9db, int8, v2."""
    return any(map(str.isdigit, word)) or word in NUMBER_WORDS


def _wording(span: _Span) -> str:
    return _DIGITS.sub("", "".join(word for word in span.words if word not in NUMBER_WORDS))


def _cost(a: _Span, b: _Span) -> float:
    first, second = a.words, b.words
    is_other_number = all(any(map(_is_number, words)) for words in (first, second))
    is_negated = NEGATIONS.isdisjoint(first) != NEGATIONS.isdisjoint(second)
    fewer, more = sorted([a.rows_with_it, b.rows_with_it])
    # Many rows have each, as where a template asks for French or for German.
    is_choice = bool(first and second) and fewer >= max(MANY, more / 20)
    return max(a.size, b.size, _WEIGHTY * (is_other_number or is_negated or is_choice))


def _asked(changes: list[Edit]) -> list[Edit]:
    """Those that change what a prompt asks: it has few questions, or one has all the changes."""
    numbers = [a.passage.questions[a.start] for a, _ in changes]
    if not changes or (
        changes[0][0].passage.questions.max() > _FEW_QUESTIONS and len(set(numbers)) > 1
    ):
        return []
    return [edit for edit, number in zip(changes, numbers, strict=True) if number]


def _is_new_instruction(a: _Span, b: _Span) -> bool:
    """A prompt says what to do before its passage or after it."""
    return a.is_within(_SENTENCE // 2) and min(a.size, b.size) >= 2


def _is_slip(a: _Span, b: _Span) -> bool:
    """Other spacing, a typo, or a greeting or thanks that was added at an end."""
    first, second = a.words, b.words
    if not (first and second):
        return a.is_within(0) and _COURTESY.fullmatch(" ".join(first + second)) is not None
    if len(first) == len(second) == 1:
        return _is_typo(a, b)
    return "".join(first) == "".join(second)


def _is_typo(a: _Span, b: _Span) -> bool:
    """One wrong letter, where it is unlikely to have made another word, as in Iran and Iraq."""
    (first,), (second,) = a.words, b.words
    if not (first + second).isalpha() or OSA.distance(first, second, score_cutoff=1) > 1:
        return False
    rare, common = sorted(s.passage.occurrences[s.start] for s in (a, b))
    if rare > max(2, common / 10):
        return False  # both are in use
    is_known, letters = common >= MANY * rare, max(len(first), len(second))
    if sorted(first) == sorted(second):
        return is_known or letters >= 3
    if first.title() in a.passage.text and second.title() in b.passage.text:
        return False  # two names
    is_inside = first[0] == second[0] and first[-1] == second[-1]
    least_letters = 8 if len(first) == len(second) else 6
    return (is_known and letters >= 4) or (is_inside and letters >= least_letters)


def _changed_marks(a: Passage, b: Passage, edits: list[Edit], slips: set[Edit]) -> int:
    """In how many places the same words stand among other marks."""
    count, i, j = 0, 0, 0
    ends = [(x.start, x.stop + 1, y.stop + 1) for x, y in edits] + [(len(a.gaps), 0, 0)]
    for stop, *following in ends:
        for shift, (first, second) in enumerate(
            zip(a.gaps[i:stop], b.gaps[j : j + stop - i], strict=True)
        ):
            if first != second and not (first.isspace() and second.isspace()):
                count += a.marks(i + shift, i + shift + 1) != b.marks(j + shift, j + shift + 1)
        i, j = following
    # The gaps in a slip and beside it count as one.
    for edit in slips:
        count += len({"".join(s.passage.marks(s.start, s.stop + 1)) for s in edit}) > 1
    return count
