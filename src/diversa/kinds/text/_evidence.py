"""A text is a copy if each of its fields has nearly the same words in the same order.

With a model, a short text is also a copy of one that the model takes for a rewording of it.
"""

from difflib import SequenceMatcher
from functools import lru_cache, partial
from typing import cast

import numpy as np

from diversa._core._arrays import Array
from diversa.kinds._base import ALMOST, Confirmation, SearchedRows
from diversa.kinds._numbers import MODEL_THRESHOLDS, THRESHOLD
from diversa.kinds.text import _alignment
from diversa.kinds.text._alignment import NEGATIONS, Passage
from diversa.kinds.text._kind import fields_of
from diversa.kinds.text._phrases import Phrases
from diversa.kinds.text._spelling import first_spellings

# One changed word in 30.
_THRESHOLD = 0.9
# Candidates are always sought down to this, so that a preview changes no result.
_SOUGHT = 0.8
# A model's verdict counts up to this many words, which any model takes in at once, and only if the
# two texts share no passage of this many, which would drown what differs.
_LONGEST_REWORDED, _PASSAGE = 100, 16
_PASSAGES_HELD = 4096


class SameWords(Confirmation):
    def __init__(self, rows: SearchedRows) -> None:
        texts = [text for _, text in sorted(rows.items(range(rows.n)))]
        fields, n = list(map(fields_of, texts)), rows.n - (rows.n_others or 0)
        if rows.n_others and set(map(len, fields[:n])) != set(map(len, fields[n:])):
            fields = [(text,) for text in texts]  # two layouts, which can only be compared whole
        threshold = MODEL_THRESHOLDS.get(rows.model_name, THRESHOLD)
        super().__init__(first_spellings(fields), threshold if rows.is_embedded else _THRESHOLD)
        self._rows, self._fields = rows, fields
        # The index has one row of each spelling, and those of the other set first.
        order, firsts = np.roll(np.arange(rows.n), -n), cast(Array, self.firsts)
        self._indexed = order[np.sort(np.unique(firsts[order], return_index=True)[1])]
        self._n_others = rows.n_others and int(np.count_nonzero(self._indexed >= n))
        places = np.empty(rows.n, int)
        places[firsts[self._indexed]] = np.arange(len(self._indexed))
        self._phrases = Phrases([fields[row] for row in self._indexed])
        self._first_text = self._phrases.first_text[places[firsts]].tolist()
        self._passage = lru_cache(_PASSAGES_HELD)(partial(Passage, self._phrases))

    def proposed_from(self, least: float) -> float | None:
        return least if self._rows.is_embedded else None

    def candidates(self, least: float) -> Array:
        return self._indexed[self._phrases.candidates(min(least, _SOUGHT), self._n_others)]

    def similarity(self, row: int, other: int, least: float) -> float:
        if len(self._fields[row]) != len(self._fields[other]):
            return 0.0
        pairs = list(zip(self._fields[row], self._fields[other], strict=True))
        lowest = ALMOST
        # An answer is short and tells most rows apart, so it goes first.
        for field in reversed([i for i, (a, b) in enumerate(pairs) if a != b]):
            a, b = (self._passage(self._first_text[i] + field) for i in (row, other))
            lowest = min(lowest, self._rescaled(_alignment.similarity(a, b, min(least, _SOUGHT))))
            if len(pairs) == 1 and self._rows.is_embedded and _may_be_reworded(a, b):
                # A model that finds no difference at all between other words has not seen them.
                cosine = self._rows.alike(row, other)
                return max(lowest, cosine if cosine < ALMOST else 0.0)
            if lowest < least - 1e-9:
                return 0.0
        return lowest

    def _rescaled(self, by_words: float) -> float:
        """Near-copies go on the model's scale, so that by default a model only adds copies."""
        scale = (1 - self.threshold) / (1 - _THRESHOLD)
        return 1 - scale * (1 - by_words) if by_words >= _SOUGHT else by_words

    def same_prompts(self) -> Array | None:
        answered = np.flatnonzero([len(fields) > 1 for fields in self._fields])
        if not len(answered):
            return None
        firsts = np.arange(self._rows.n)
        firsts[answered] = answered[first_spellings([self._fields[i][:-1] for i in answered])]
        return firsts


def _may_be_reworded(a: Passage, b: Passage) -> bool:
    """Models make little of numbers, marks and negations, so those must agree."""
    if max(a.length, b.length) > _LONGEST_REWORDED:
        return False
    numbers = [{word for word in passage.words if word[0].isdigit()} for passage in (a, b)]
    return (
        not (numbers[0] - numbers[1] and numbers[1] - numbers[0])
        and NEGATIONS.isdisjoint(a.words) == NEGATIONS.isdisjoint(b.words)
        and "".join(a.marks).split() == "".join(b.marks).split()
        and SequenceMatcher(None, a.words, b.words, False).find_longest_match().size < _PASSAGE
    )
