"""A benchmark's items that stand, in other words, inside longer texts.

One embedding of a long text says little about a passage in it, and there are too many passages to
embed each. So each sentence is embedded once, sums of neighbouring sentences propose a few
passages, and only those are embedded whole. A cosine means something else under each model and for
each benchmark, so every threshold comes from the items' own cosines.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array, slices
from diversa.kinds.text._tokens import tokens

# A shorter item says too little to tell a rewording from another text on its subject.
_FEWEST_WORDS = 16
# Up to this many items are too few to show how alike two different ones can be.
_FEW_ITEMS = 20
_SAMPLE = 500
# A rewording's length, as a multiple of its item's.
_SHORTEST, _LONGEST = 0.5, 2.0
# A sentence proposes passages for this many items, with up to this many sentences on each side.
_ITEMS_PER_SENTENCE, _REACH = 3, 32
# How many cosines are held at once, and how many items are embedded at once.
_COSINES, _BATCH = 2**23, 2048
# It ends at a stop or with its line. An overlong one is cut, at a space if it has any.
_SENTENCE = re.compile(
    r"(?=\S)(?:.{0,300}?(?:[.!?:][\"')\u201d]*(?=\s)|[\u3002\uff01\uff1f]|\S(?=[^\S\n]*$))"
    r"|.{0,300}\S(?=\s)|.{1,300})",
    re.MULTILINE,
)
# What starts each line of a comment or a quotation.
_MARGIN = re.compile(r"\n[\s#*/>]*")


class _Passage(NamedTuple):
    """A text's sentences from ``first`` to ``last``, and their cosine with an item."""

    cosine: float
    item: int
    first: int
    last: int


class Rewordings:
    def __init__(self, items: Sequence[str], encode: Callable[[list[str]], Array]) -> None:
        self._encode = encode
        items = _without_template(items)
        words = [_words(item) for item in items]
        self._positions = [
            i for i, some in enumerate(words) if some.count(" ") >= _FEWEST_WORDS - 1
        ]
        self._items = [items[i] for i in self._positions]
        #: The cosine from which a passage is a rewording. A close neighbour raises an item's own.
        self.threshold = 1.0
        if not self._items:
            return
        blocks = [self._items[block] for block in slices(len(self._items), _BATCH)]
        self._rows = np.vstack([self._embedded(block) for block in blocks])
        # A sum of sentences is not the row of their whole, so sums are compared with sums.
        self._sums = _unit(np.vstack([self._summed(block) for block in blocks]))
        # Items that differ only in case, spacing or marks are one item, and not neighbours.
        first = {words[i]: i for i in self._positions}
        self._identities = np.array([first[words[i]] for i in self._positions])
        self.threshold = self._calibrated()
        # A sum, or a passage with the wrong ends, may fall short of the true cosine.
        self._promising = 1 - 1.5 * (1 - self.threshold)

    def found_in(self, texts: Sequence[str]) -> list[tuple[int, int, float, int, int]]:
        """For each item in each text: their positions, the cosine, and the passage's ends."""
        if not self._items:
            return []
        return [(i, *found) for i, text in enumerate(texts) for found in self._found(text)]

    def _calibrated(self) -> float:
        """Halfway from a typical item's nearest neighbour to 1, and no less than its own halves.

        Neighbours show how alike different items are, if there are many. Halves show the model's
        scale even for one item, and the fewer the items, the further above them we stay.
        """
        count = len(self._items)
        sample = np.random.default_rng(0).permutation(count)[:_SAMPLE]
        halves = self._embedded([half for i in sample for half in _halves(self._items[i])])
        half = np.median((halves * self._rows[sample.repeat(2)]).sum(1))
        neighbour = np.median([self._neighbour(i) for i in sample])
        doubt = min(_FEW_ITEMS / count, 1) / 2
        return float(max((neighbour + 1) / 2, half + doubt * (1 - half)))

    def _neighbour(self, item: int) -> float:
        """The cosine of the nearest other item."""
        is_other = self._identities != self._identities[item]
        return float((self._rows @ self._rows[item]).max(where=is_other, initial=-1))

    def _found(self, text: str) -> Iterator[tuple[int, float, int, int]]:
        spans = _sentences(text)
        if not spans:
            return
        best: dict[int, tuple[float, int, int]] = {}
        for proposed in self._proposed(text, np.array(spans)):
            row, start, end = self._fitted(text, spans, proposed)
            cosines = self._rows @ row
            for item in np.flatnonzero(cosines >= self.threshold).tolist():
                cosine = min(float(cosines[item]), 1.0)
                if self._is_rewording(text[start:end], item, cosine):
                    best[item] = max((cosine, start, end), best.get(item, (-1.0, 0, 0)))
        for item in sorted(best):
            yield self._positions[item], *best[item]

    def _proposed(self, text: str, spans: Array) -> Iterator[_Passage]:
        """The most promising passages, less those that lie mostly within better ones."""
        rows = self._weighted([text[start:end] for start, end in spans])
        count = min(_ITEMS_PER_SENTENCE, len(self._items))
        passages = set()
        for block in slices(len(rows), max(_COSINES // len(self._items), 1)):
            nearest = np.argpartition(rows[block] @ self._sums.T, -count)[:, -count:]
            for sentence, items in enumerate(nearest.tolist(), block.start):
                passages |= {self._around(sentence, item, rows, spans) for item in items}
        is_taken = np.zeros(len(spans), bool)
        for passage in sorted(passages, reverse=True):
            inside = slice(passage.first, passage.last + 1)
            if passage.cosine >= self._promising and is_taken[inside].mean() <= 0.5:
                is_taken[inside] = True
                yield passage

    def _around(self, sentence: int, item: int, weighted: Array, spans: Array) -> _Passage:
        """Of the passages that hold this sentence, the one whose sum is most like the item."""
        low, high = max(sentence - _REACH, 0), sentence + _REACH + 1
        sums = np.vstack([np.zeros_like(weighted[0]), weighted[low:high].cumsum(0)]).astype(float)
        before, after = sums[: sentence - low + 1], sums[sentence - low + 1 :]
        squares = (before**2).sum(1)[:, None] + (after**2).sum(1) - 2 * before @ after.T
        products = after @ self._sums[item] - (before @ self._sums[item])[:, None]
        sizes = (spans[sentence:high, 1] - spans[low : sentence + 1, :1]) / len(self._items[item])
        fits = (sizes >= _SHORTEST) & (sizes <= _LONGEST)
        cosines = np.where(fits, products / np.sqrt(np.maximum(squares, 1e-9)), -1)
        first, last = divmod(int(cosines.argmax()), len(after))
        return _Passage(float(cosines.max()), item, low + first, sentence + last)

    def _fitted(
        self, text: str, spans: list[tuple[int, int]], passage: _Passage
    ) -> tuple[Array, int, int]:
        """A passage's row and ends, once no sentence more or less brings it nearer to its item."""
        item, ends = self._rows[passage.item], (passage.first, passage.last)
        rows: dict[tuple[int, int], Array] = {}
        untried = [ends]
        while untried:
            passages = [text[spans[first][0] : spans[last][1]] for first, last in untried]
            unwrapped = [_MARGIN.sub(" ", one) for one in passages]
            rows.update(zip(untried, self._embedded(unwrapped), strict=True))
            first, last = max(rows, key=lambda ends: float(rows[ends] @ item))
            if rows[first, last] @ item < self._promising and passage.cosine < self.threshold:
                break
            moved = [(first - 1, last), (first + 1, last), (first, last - 1), (first, last + 1)]
            untried = [(a, b) for a, b in moved if 0 <= a <= b < len(spans) and (a, b) not in rows]
        return rows[first, last], spans[first][0], spans[last][1]

    def _is_rewording(self, passage: str, item: int, cosine: float) -> bool:
        if not _numbers_agree(passage, self._items[item]):
            return False
        if cosine < (self._neighbour(item) + 1) / 2:
            return False
        # Two questions on one passage are alike as wholes, so what they do not share must be too.
        theirs, ours = _unshared(passage, self._items[item])
        if not ours or ours == _words(self._items[item]):
            return True
        return bool(theirs and np.dot(*self._embedded([theirs, ours])) >= self.threshold)

    def _embedded(self, texts: list[str]) -> Array:
        return _unit(np.asarray(self._encode(texts), np.float32))

    def _weighted(self, sentences: list[str]) -> Array:
        """A sum of n unrelated words grows as the root of n, and so does a sentence's weight."""
        weights = np.sqrt([len(sentence) for sentence in sentences], dtype=np.float32)
        return self._embedded(sentences) * weights[:, None]

    def _summed(self, texts: list[str]) -> Array:
        sentences = [[text[start:end] for start, end in _sentences(text)] for text in texts]
        rows = self._weighted([one for some in sentences for one in some])
        return np.add.reduceat(rows, np.cumsum([0, *map(len, sentences[:-1])]))


def _unit(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def _sentences(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in _SENTENCE.finditer(text) if any(map(str.isalnum, found[0]))]


def _words(text: str) -> str:
    return " ".join(token for token in tokens(text.casefold()) if token[0].isalnum())


def _halves(text: str) -> tuple[str, str]:
    space = text.find(" ", len(text) // 2, 3 * len(text) // 4)
    middle = space if space > 0 else len(text) // 2
    return text[:middle], text[middle:]


def _without_template(items: Sequence[str]) -> list[str]:
    """A sentence that most items have would make them all alike, and a rewording may lack it."""
    sentences = [[item[start:end] for start, end in _sentences(item)] for item in items]
    counts = Counter(sentence for some in sentences for sentence in set(some))
    most = max(len(items) / 2, _FEW_ITEMS)
    return [" ".join(one for one in some if counts[one] <= most) for some in sentences]


def _numbers_agree(passage: str, item: str) -> bool:
    """Models hardly see numbers, which a rewording keeps. It may spell some out, or add some."""
    fewer, more = sorted((set(re.findall(r"\d+", text)) for text in (passage, item)), key=len)
    return not fewer or 2 * len(fewer & more) > len(fewer)


def _unshared(passage: str, item: str) -> tuple[str, str]:
    """The words of each, without the item's sentences that the passage has word for word."""
    theirs, ours = f" {_words(passage)} ", []
    for start, end in _sentences(item):
        sentence = _words(item[start:end])
        if f" {sentence} " in theirs:
            theirs = theirs.replace(f" {sentence} ", " ", 1)
        else:
            ours.append(sentence)
    return theirs.strip(), " ".join(ours)
