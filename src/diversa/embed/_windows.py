"""A text model sees the whole of each text, or none of it.

A text that is too long is cut into windows, and its row is their mean. A text in a script that the
model's vocabulary lacks is refused, since all such texts would get one row.
"""

import re
from abc import abstractmethod
from functools import cached_property
from itertools import pairwise

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import Message
from diversa.embed._encoder import BadItem, Encoder

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Letters past Latin, and those among them that are a syllable or a word each.
_FOREIGN = re.compile(r"[^\W\d_\x00-\u036f\u1e00-\u1fff]")
_SYLLABLES = re.compile(r"[\u1100-\u11ff\u3040-\u9fff\uac00-\ud7af]")
_CHECKED_WORDS = 64
# A window ends at a space, if there is one this near.
_LONGEST_WORD = 40


class TextEncoder(Encoder):
    LONG_TEXTS = "the mean of their windows"
    #: The most tokens that the model takes, and the token for what it cannot spell.
    limit: int | None = None
    unknown: int | None = None

    @abstractmethod
    def tokens(self, texts: list[str], *, bare: bool = False) -> list[list[int]]:
        """All that the model would be given. ``bare`` leaves out its prompt and its markers."""

    @abstractmethod
    def embed(self, texts: list[str]) -> Array:
        """A row for each of these texts, which are all different and within the limit."""

    def prepare(self, item: str) -> str:
        try:
            item.encode()
        except UnicodeEncodeError:  # JSON can hold one, and no tokenizer takes it
            raise BadItem("has half of a character (a lone surrogate)") from None
        if not item.isascii() and self._is_unreadable(item):
            remedy = Message(f'embed("{MULTILINGUAL}")', f"--embed {MULTILINGUAL}")
            raise BadItem(
                f"is in a script that {self.provenance['model']} cannot read ("
                + remedy
                + " reads 50 languages)"
            )
        return str(item)

    def encode(self, prepared: list[str]) -> Array:
        distinct = list(dict.fromkeys(prepared))
        windows = dict(zip(distinct, self._windows(distinct), strict=True))
        pieces = list(dict.fromkeys(piece for some in windows.values() for piece in some))
        rows = dict(zip(pieces, self.embed(pieces), strict=True))
        for text, some in windows.items():
            if len(some) > 1:
                rows[text] = _mean(np.stack([rows[piece] for piece in some]))
        return np.stack([rows[text] for text in prepared])

    def windowed(self, prepared: list[str]) -> int:
        return sum(len(ids) > (self.limit or len(ids)) for ids in self.tokens(prepared))

    def _windows(self, texts: list[str]) -> list[list[str]]:
        """Each text in about equal parts. A part that is still too long is cut again."""
        windows = []
        for text, ids in zip(texts, self.tokens(texts), strict=True):
            if self.limit is None or len(ids) <= self.limit or len(text) < 2:
                windows.append([text])
                continue
            count = min(int(np.ceil(1.1 * len(ids) / self.limit)), len(text))
            windows.append([w for some in self._windows(_parts(text, count)) for w in some])
        return windows

    @cached_property
    def _lacks_foreign_words(self) -> bool:
        """A multilingual model spells out a rare word too, but not the Russian for "person"."""
        return len(self.tokens(["человек"], bare=True)[0]) > 4

    def _is_unreadable(self, text: str) -> bool:
        """Whether a third of its letters are unknown to the model, or known only one by one."""
        words = text.split()
        words = words[:: 1 + len(words) // _CHECKED_WORDS]
        foreign = [word for word in words if _FOREIGN.search(word)]
        unread = 0.0
        for word, ids in zip(foreign, foreign and self.tokens(foreign, bare=True), strict=True):
            letters = len(_FOREIGN.findall(word))
            is_spelled_out = letters >= 4 and len(ids) >= 0.8 * len(word)
            if is_spelled_out and self._lacks_foreign_words and not _SYLLABLES.search(word):
                unread += letters
            elif ids and self.unknown is not None:
                unread += letters * ids.count(self.unknown) / len(ids)
        return unread >= 2 and 3 * unread > sum(map(str.isalnum, "".join(words)))


def _parts(text: str, count: int) -> list[str]:
    step = len(text) // count
    cuts = [i * len(text) // count for i in range(1, count)]
    spaces = (text.rfind(" ", cut - min(_LONGEST_WORD, step // 2), cut) for cut in cuts)
    cuts = [space if space > 0 else cut for cut, space in zip(cuts, spaces, strict=True)]
    return [text[start:stop] for start, stop in pairwise([0, *cuts, len(text)])]


def _mean(rows: Array) -> Array:
    """As long as the rows are, so that a model's unit rows give a unit row."""
    mean = rows.mean(axis=0)
    return mean * (np.linalg.norm(rows, axis=1).mean() / (np.linalg.norm(mean) or 1))
