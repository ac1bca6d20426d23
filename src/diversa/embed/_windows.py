"""A text model sees the whole of each text, or none of it.

A text that is too long is cut into windows, and its row is their mean. A text in a script that the
model's vocabulary lacks is refused, since all such texts would get one row.
"""

import re
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from types import MappingProxyType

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
    #: Whether each text that was last encoded took several windows.
    _was_long: Mapping[str, bool] = MappingProxyType({})

    @abstractmethod
    def tokens(self, texts: list[str], *, bare: bool = False) -> list[list[int]]:
        """All that the model would be given. ``bare`` leaves out its prompt and its markers."""

    @abstractmethod
    def embed(self, texts: list[str], tokens: list[list[int]]) -> Array:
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
        tokens = dict(window for some in windows.values() for window in some)
        rows = dict(zip(tokens, self.embed(list(tokens), list(tokens.values())), strict=True))
        for text, some in windows.items():
            if len(some) > 1:
                rows[text] = _mean(np.stack([rows[piece] for piece, _ in some]))
        self._was_long = {text: len(some) > 1 for text, some in windows.items()}
        return np.stack([rows[text] for text in prepared])

    def windowed(self, prepared: list[str]) -> int:
        was_long = self._was_long
        return sum(
            was_long[text] if text in was_long else len(self._windows([text])[0]) > 1
            for text in prepared
        )

    def _windows(self, texts: list[str]) -> list[list[tuple[str, list[int]]]]:
        """Each text in about equal parts, with their tokens. One still too long is cut again."""
        windows = []
        for text, ids in zip(texts, self.tokens(texts), strict=True):
            if self.limit is None or len(ids) <= self.limit or len(text) < 2:
                windows.append([(text, ids)])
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
