"""Texts in parts, which workers hold: their words as numbers, and which rows are the same.

The process that directs the work has a few numbers for each row, and no text.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, first_equal, pieces, spread
from diversa._core._spool import Picked, lengths_of
from diversa._core._workers import Workers
from diversa.kinds.text._hashes import BATCH, Words, mixed
from diversa.kinds.text._spelling import bare_text

#: The words in a phrase (Broder 1997). A text is followed by one zero less, so that its first and
#: last words make phrases of their own.
PHRASE = 5
# A part has about this many characters, and a task that judges pairs this many words. Every part
# deals to every task, so past this many of them, they grow in size as well as in number.
_PART, _JUDGED_TOGETHER, _MANY_TASKS = 2**23, 2**19, 32
_MADE_KEPT = 256

#: The strings of a row that are compared.
Fields = Callable[[str], Sequence[str]]


class Parts(NamedTuple):
    """A sequence of texts for each part, or what stands for it among the workers."""

    texts: list[Any]
    sizes: list[int]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Parts":
        ends = np.cumsum(lengths_of(texts) + PHRASE)
        bounds = _even_bounds(ends, _PART)
        return cls([Picked(texts, range(*run)) for run in pairwise(bounds)], [*np.diff(bounds)])


class Block(NamedTuple):
    """The words of a part."""

    ids: Array
    #: Where each field starts among the words, and each row among the fields.
    starts: Array
    first_field: Array
    #: For each field, a hash of its letters.
    letters: Array
    #: For each row, the length of its text.
    characters: Array

    @property
    def bounds(self) -> Array:
        """Where each row starts among the words."""
        return self.starts[self.first_field]

    def take(self, rows: Any) -> "Block":
        """Of these rows alone."""
        counts = np.diff(self.first_field)[rows]
        fields = spread(self.first_field[rows], counts)
        sizes = np.diff(self.starts)[fields]
        ids = self.ids.take(spread(self.starts[fields], sizes))
        starts, first_field = (np.append(0, np.cumsum(x)) for x in (sizes, counts))
        return Block(ids, starts, first_field, self.letters[fields], self.characters[rows])


class Fetch(NamedTuple):
    """``work(rows, *arguments)`` gives a tuple for each of some rows of a part.

    Those travel to the task that judges the rows, which calls ``made`` with each.
    """

    corpus: "Corpus"
    work: Callable[..., list[Any]]
    #: Each has an entry for every part.
    arguments: list[list[Any]]
    made: Callable[..., Any]


class Corpus:
    """Rows of different ``groups`` have no word in common. A negative group is left out."""

    def __init__(
        self, workers: Workers, sets: Sequence[Parts], fields: Fields, groups: Array
    ) -> None:
        self.workers, self.fields, self.groups = workers, fields, groups
        self.texts = [texts for parts in sets for texts in parts.texts]
        #: The first row of each part, and then the number of rows.
        self.bounds = np.cumsum([0, *(size for parts in sets for size in parts.sizes)])
        index = partial(_block, fields)
        self.blocks = workers.keep("Reading words", index, self.texts, self.by_part(groups))
        summaries = workers.run("Reading words", _summary, self.blocks)
        #: For each row: its words with their padding, its fields and characters, and two hashes.
        self.lengths, self.n_fields, self.characters, self._letters, self._last_letters = map(
            np.concatenate, zip(*summaries, strict=True)
        )

    def by_part(self, values: Array) -> list[Array]:
        return pieces(values, self.bounds)

    def first_spellings(self, rows: Array, *, with_last: bool = True) -> Array:
        """For each of these rows, the first of them whose fields have the same bare texts."""
        letters = self._letters if with_last else self._letters - self._last_letters
        some = slice(None if with_last else -1)
        # Marks are slow to find, and matter only between different texts with the same letters.
        alike = first_equal(letters[rows], self.groups[rows])
        identical = self._refined(rows, alike, partial(_digests, str, self.fields, some))
        distinct = np.flatnonzero(identical == np.arange(len(rows)))
        digests = partial(_digests, bare_text, self.fields, some)
        firsts = rows.copy()
        firsts[distinct] = rows[distinct][self._refined(rows[distinct], alike[distinct], digests)]
        return firsts[identical]

    def fetched(self, work: Callable[..., Array], rows: Array, *arguments: list[Any]) -> Array:
        """``work(rows, *arguments)`` in each part that has some of these ascending rows."""
        parts, own = self._in_parts(rows)
        chosen = ([argument[part] for part in parts] for argument in arguments)
        return np.concatenate(self.workers.run("Comparing spellings", work, own, *chosen))

    def _refined(self, rows: Array, classes: Array, digests: Callable[..., Array]) -> Array:
        """The position of the first row with each row's class and digest."""
        firsts = np.arange(len(rows))
        crowded = np.flatnonzero(np.bincount(classes)[classes] > 1)
        if len(crowded):
            found = self.fetched(digests, rows[crowded], self.texts)
            firsts[crowded] = crowded[first_equal(classes[crowded], *found.T)]
        return firsts

    def _in_parts(self, rows: Array) -> tuple[list[int], list[Array]]:
        """The parts that have some of these ascending rows, and their numbers there."""
        own = pieces(rows, np.searchsorted(rows, self.bounds))
        parts = [part for part, some in enumerate(own) if len(some)]
        return parts, [own[part] - self.bounds[part] for part in parts]


def judged(
    stage: str, judge: Callable[..., Any], sides: Sequence[Fetch], pairs: Array
) -> list[Any]:
    """``judge(first, second)`` for each pair, of what the two ``sides`` fetch for its rows."""
    if not pairs.shape[1]:
        return []
    workers = sides[0].corpus.workers
    words = np.cumsum(sum(side.corpus.lengths[rows] for side, rows in zip(sides, pairs)))  # noqa: B905
    tasks = pieces(pairs.T, _even_bounds(words, _JUDGED_TOGETHER))
    dealt, places = [], []
    for number, (corpus, work, arguments, _) in enumerate(sides):
        rows, which = zip(*(np.unique(t[:, number], return_inverse=True) for t in tasks))  # noqa: B905
        asked: dict[int, dict[int, list[int]]] = {}
        for task, some in enumerate(rows):
            for part, own in zip(*corpus._in_parts(some), strict=True):
                asked.setdefault(part, {})[task] = own.tolist()
        parts = sorted(asked)
        chosen = ([argument[part] for part in parts] for argument in arguments)
        fetch = partial(_for_tasks, work, len(tasks))
        dealt.append(workers.deal(stage, fetch, len(tasks), [asked[p] for p in parts], *chosen))
        places.append(which)
    judge = partial(_judged, judge, sides[0].made, sides[1].made)
    with workers.in_turn():
        results = workers.run(stage, judge, *dealt, *places)
    return [result for some in results for result in some]


def _for_tasks(
    work: Callable[..., list[Any]], count: int, asked: dict[int, list[int]], *arguments: Any
) -> list[list[Any]]:
    rows = sorted({row for some in asked.values() for row in some})
    values = dict(zip(rows, work(rows, *arguments), strict=True))
    return [[values[row] for row in asked.get(task, ())] for task in range(count)]


def _judged(
    judge: Callable[..., Any],
    make_first: Callable[..., Any],
    make_second: Callable[..., Any],
    firsts: list[Any],
    seconds: list[Any],
    i: Array,
    j: Array,
) -> list[Any]:
    first, second = _made_on_demand(make_first, firsts), _made_on_demand(make_second, seconds)
    return [judge(first(a), second(b)) for a, b in zip(i.tolist(), j.tolist(), strict=True)]


def _made_on_demand(make: Callable[..., Any], parts: list[Any]) -> Callable[[int], Any]:
    """What is made of a text is many times its size, so only the latest are kept."""
    values = [value for part in parts for value in part]
    return lru_cache(_MADE_KEPT)(lambda place: make(*values[place]))


def _even_bounds(ends: Array, size: int) -> Array:
    """Where to cut things that end at these places, into runs of about this size."""
    size = max(size, math.isqrt(size * int(ends[-1]) // _MANY_TASKS))
    return np.unique([0, *np.searchsorted(ends, np.arange(size, ends[-1], size)), len(ends)])


def in_batches(fields: Fields, texts: Iterable[str]) -> Iterator[tuple[Words, list[int]]]:
    """The words of a few rows at a time, and the number of each row's fields."""
    batch, counts, size = list[str](), list[int](), 0
    for own in map(fields, texts):
        batch += own
        counts.append(len(own))
        size += sum(map(len, own)) + len(own)
        if size >= BATCH:
            yield Words(batch), counts
            batch, counts, size = [], [], 0
    if counts:
        yield Words(batch), counts


def padded(values: Array, firsts: Array) -> Array:
    """A value for each word, with zeros after those of each field."""
    return np.insert(values, np.repeat(firsts[1:], PHRASE - 1), 0)


def _block(fields: Fields, texts: Sequence[str], groups: Array) -> Block:
    ids, sizes, letters, counts = [], [], [], [0]
    for words, n_fields in in_batches(fields, texts):
        own, sizes_of_fields = words.ids(), np.diff(words.firsts)
        salts = groups[len(counts) - 1 :][: len(n_fields)].astype(np.uint32) << 1
        if salts.any():
            own ^= np.repeat(np.repeat(salts, n_fields), sizes_of_fields)
        ids.append(padded(own, words.firsts))
        sizes.append(sizes_of_fields + PHRASE - 1)
        letters.append(words.letters())
        counts += n_fields
    starts = np.cumsum(np.concatenate([[0], *sizes]))
    every, first_fields = np.concatenate(ids), np.cumsum(counts)
    return Block(every, starts, first_fields, np.concatenate(letters), lengths_of(texts))


def _summary(block: Block) -> tuple[Array, ...]:
    first, n_fields = block.first_field[:-1], np.diff(block.first_field)
    terms = mixed(block.letters + mixed(spread(1, n_fields)))
    last = terms[block.first_field[1:] - 1]
    return np.diff(block.bounds), n_fields, block.characters, np.add.reduceat(terms, first), last


def _digests(
    form: Callable[[str], str], fields: Fields, some: slice, rows: Array, texts: Sequence[str]
) -> Array:
    """128 bits for each row, as two numbers."""

    def digest(row: int) -> bytes:
        own = list(map(form, fields(texts[row])[some]))
        whole = f"{list(map(len, own))}{''.join(own)}"
        return hashlib.sha256(whole.encode(errors="surrogatepass")).digest()[:16]

    return np.frombuffer(b"".join(map(digest, rows.tolist())), np.uint64).reshape(-1, 2)
