"""A text is a copy if each of its fields has nearly the same words in the same order.

With a model, a short text is also a copy of one that the model takes for a rewording of it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import NamedTuple, cast

import numpy as np
from rapidfuzz.distance import Levenshtein

from diversa._core import _memory, _progress
from diversa._core._arrays import Array, pieces
from diversa._core._workers import Held, Workers
from diversa.kinds._base import ALMOST, Confirmation, Leak, SearchedRows
from diversa.kinds._numbers import model_threshold
from diversa.kinds.text import _alignment, _containment
from diversa.kinds.text._alignment import NEGATIONS, Passage
from diversa.kinds.text._corpus import Block, Corpus, Fetch, Fields, Parts, judged
from diversa.kinds.text._kind import SPECIFIC, fields_of, prompt_of, searched_text
from diversa.kinds.text._phrases import MANY, SLIPS, Counts, Phrases, allowed_edits, phrase_hashes
from diversa.kinds.text._rewordings import Rewordings

# One changed word in 30.
_THRESHOLD = 0.9
# Candidates are always sought down to this, so that a preview changes no result.
_SOUGHT = 0.8
# A model's verdict counts up to this many words, which any model takes in at once, and only if the
# two texts share no passage of this many, which would drown what differs.
_LONGEST_REWORDED, _PASSAGE = 100, 16
# A passage of this share of a row is the row.
_MOST = 0.9
# The bytes of the work that stay in memory. A search for leaks needs little of it at a time.
_ROOM, _ROOM_AGAINST = 2**31, 2**25
# Those before the surrogates, which decode slowly.
_CHARACTERS = 0xD800


class Model(NamedTuple):
    """What embedded the rows."""

    threshold: float
    alike: Callable[[int, int], float]
    encode: Callable[[list[str]], Array] | None


def same_words(rows: SearchedRows) -> "SameWords":
    return SameWords(
        Workers(_ROOM_AGAINST if rows.n_others else min(_ROOM, _memory.available() // 4)),
        [Parts.of(cast(Sequence[str], texts)) for texts in rows.strings],
        rows.groups,
        Model(model_threshold(rows.model), rows.alike, rows.encode) if rows.is_embedded else None,
        is_corpus=rows.is_corpus,
    )


class SameWords(Confirmation):
    """``sets`` has the rows, and perhaps another set to hold them against."""

    def __init__(
        self,
        workers: Workers,
        sets: list[Parts],
        groups: Array,
        model: Model | None = None,
        *,
        is_corpus: bool = False,
    ) -> None:
        self._sets, self._model, self._n = sets, model, sum(sets[0].sizes)
        self._is_corpus = is_corpus
        corpus = self._by_fields = Corpus(workers, sets, fields_of, groups)
        own, others = np.split(corpus.n_fields, [self._n])
        if len(others) and not is_corpus and set(own.tolist()) != set(others.tolist()):
            corpus = Corpus(workers, sets, _whole, groups)  # two layouts can only be compared so
        self._corpus = corpus
        is_searched = groups >= 0
        if len(others):  # a far longer row copies none of them
            is_searched &= corpus.lengths <= 2 * corpus.lengths[self._n :].max() + SLIPS
        firsts, rows = np.arange(len(groups)), np.flatnonzero(is_searched)
        firsts[rows] = corpus.first_spellings(rows)
        super().__init__(firsts, model.threshold if model else _THRESHOLD)
        # The index has one row of each spelling, and if it can, one of the other set.
        rows = np.roll(rows, len(others))
        self._is_indexed = np.zeros(len(groups), bool)
        self._is_indexed[rows[np.unique(firsts[rows], return_index=True)[1]]] = True

    def proposed_from(self, least: float) -> float | None:
        return least if self._model else None

    def candidates(self, least: float) -> Array:
        least = min(least, _SOUGHT)
        pairs = self._phrases.candidates(least)
        side = Fetch(self._corpus, _characters, [self._corpus.blocks], str)
        are_near = judged("Comparing words", partial(_are_near, least), [side, side], pairs)
        return pairs[:, np.array(are_near, bool)]

    def similarities(self, pairs: Array, least: float) -> list[float]:
        corpus, model = self._corpus, self._model
        arguments = [corpus.texts, corpus.blocks, self._phrases.common, self._occurrences]
        side = Fetch(corpus, partial(_with_counts, corpus.fields), arguments, _passages)
        judge = partial(_judgement, min(least, _SOUGHT), model is not None)
        verdicts = judged("Confirming copies", judge, [side, side], pairs)
        similarities = []
        for (by_words, may_be_reworded), pair in zip(verdicts, pairs.T.tolist(), strict=True):
            # A model that finds no difference at all between other words has not seen them.
            cosine = model.alike(*pair) if model and may_be_reworded else 0.0
            similarities.append(
                max(min(self._rescaled(by_words), ALMOST), cosine * (cosine < ALMOST))
            )
        return similarities

    def leaks(self, least: float) -> list[Leak]:
        rows, fields = self._by_fields, _if_specific if self._is_corpus else prompt_of
        items = Corpus(rows.workers, self._sets[1:], fields, rows.groups[self._n :])
        n_parts, sought = len(self._sets[0].sizes), min(least, _SOUGHT)
        found = _containment.leaks(rows, n_parts, items, sought, any_numbers=not self._is_corpus)
        found = [leak._replace(similarity=self._rescaled(leak.similarity)) for leak in found]
        if self._is_corpus:  # a passage that many longer rows hold is boilerplate, as a licence is
            parts = [x for x in found if x.stop - x.start < _MOST * rows.characters[x.row]]
            holders = Counter(leak.item for leak in parts)
            return sorted(set(found) - {leak for leak in parts if holders[leak.item] >= MANY})
        if self._model and self._model.encode and least < 1:
            found += self._reworded(self._model.encode, {leak.row for leak in found})
        return found

    def whole_spans(self, rows: Array) -> Array:
        return np.column_stack([np.zeros(len(rows), int), self._corpus.characters[rows]])

    def same_prompts(self) -> Array | None:
        answered = np.flatnonzero(self._corpus.n_fields > 1)
        if not len(answered):
            return None
        firsts = np.arange(self._n)
        firsts[answered] = self._corpus.first_spellings(answered, with_last=False)
        return firsts

    def _reworded(self, encode: Callable[[list[str]], Array], done: set[int]) -> Iterator[Leak]:
        """In the rows that are not ``done``. The items' threshold stands for the default."""
        rows, others = (chain.from_iterable(parts.texts) for parts in self._sets)
        groups, holders = self._corpus.groups, defaultdict(list)
        for item, text in enumerate(others):
            holders["\n".join(prompt_of(text))].append(item)
        rewordings, items = Rewordings(list(holders), encode), list(holders.values())
        scale = (1 - self.threshold) / max(1 - rewordings.threshold, 1e-9)
        for row, text in enumerate(rows):
            _progress.report("Finding rewordings", row, self._n)
            if row in done:
                continue
            for _, which, cosine, start, stop in rewordings.found_in([searched_text(text)]):
                similarity = min(1 - scale * (1 - cosine), ALMOST)
                own = (item for item in items[which] if groups[self._n + item] == groups[row])
                yield from (Leak(row, item, similarity, start, stop) for item in own)

    @cached_property
    def _phrases(self) -> Phrases:
        first_other = self._n if len(self._sets) > 1 else None
        return Phrases(self._corpus, self._is_indexed, first_other=first_other)

    @cached_property
    def _occurrences(self) -> list[Held]:
        return self._phrases.occurrences()

    def _rescaled(self, by_words: float) -> float:
        """Near-copies go on the model's scale, so that by default a model only adds copies."""
        scale = (1 - self.threshold) / (1 - _THRESHOLD)
        return 1 - scale * (1 - by_words) if by_words >= _SOUGHT else by_words


def _whole(text: str) -> tuple[str]:
    return (text,)


def _if_specific(text: str) -> tuple[str]:
    """A corpus's row may recur in a new one: a phrase, or a prompt that gets another answer."""
    return (text if len(fields_of(text)) == 1 and len(text) >= SPECIFIC else "",)


def _characters(rows: list[int], block: Block) -> list[tuple[str]]:
    """Each row with a character per word, which is what RapidFuzz reads fastest."""
    some = block.take(rows)
    whole = (some.ids % _CHARACTERS).astype("<u2").tobytes().decode("utf-16-le")
    return [(whole[start:stop],) for start, stop in pairwise(some.bounds.tolist())]


def _are_near(least: float, a: str, b: str) -> bool:
    allowed = int(allowed_edits(len(a), least))
    return Levenshtein.distance(a, b, score_cutoff=allowed) <= allowed


def _with_counts(
    fields: Fields,
    rows: list[int],
    texts: Sequence[str],
    block: Block,
    common: Counts,
    words: Counts,
) -> list[tuple[Sequence[str], list[bytes]]]:
    """The counts go as bytes, since many small arrays are slow to send."""
    some = block.take(rows)
    counts = np.column_stack([common.of(phrase_hashes(some.ids)), words.of(some.ids)])
    by_field = [own.tobytes() for own in pieces(counts.astype(np.int32), some.starts)]
    by_row = pieces(by_field, some.first_field)
    return [(fields(texts[row]), own) for row, own in zip(rows, by_row, strict=True)]


def _passages(fields: Sequence[str], counts: list[bytes]) -> list[Passage]:
    both = (np.frombuffer(own, np.int32) for own in counts)
    return [Passage(text, own[::2], own[1::2]) for text, own in zip(fields, both, strict=True)]


def _judgement(
    least: float, is_embedded: bool, row: list[Passage], other: list[Passage]
) -> tuple[float, bool]:
    """How alike the least alike fields are by their words, and whether a model may say more."""
    if len(row) != len(other):
        return 0.0, False
    lowest = 1.0
    # An answer is short and tells most rows apart, so it goes first.
    for a, b in zip(reversed(row), reversed(other), strict=True):
        if a.text != b.text and lowest >= least - 1e-9:
            lowest = min(lowest, _alignment.similarity(a, b, least))
    return lowest, is_embedded and len(row) == 1 and _may_be_reworded(row[0], other[0])


def _may_be_reworded(a: Passage, b: Passage) -> bool:
    """Models make little of numbers, marks and negations, so those must agree."""
    if max(a.length, b.length) > _LONGEST_REWORDED:
        return False
    numbers = [{word for word in passage.words if word[0].isdigit()} for passage in (a, b)]
    return (
        not (numbers[0] - numbers[1] and numbers[1] - numbers[0])
        and NEGATIONS.isdisjoint(a.words) == NEGATIONS.isdisjoint(b.words)
        and "".join(a.marks(0, None)).split() == "".join(b.marks(0, None)).split()
        and SequenceMatcher(None, a.words, b.words, False).find_longest_match().size < _PASSAGE
    )
