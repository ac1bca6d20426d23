"""Texts as tokens, and tokens as counts of n-grams."""

import array
import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from diversa._core import _progress
from diversa._core._arrays import Array, is_tensor
from diversa._core._errors import InputError, RowError

_ASCII_TOKEN = re.compile(r"\w+|[^\w\s]")
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
#: For the ``regex`` module: the scripts that are written without spaces, and a word of any other.
UNSPACED = "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + "\u30fc"
SPACED_LETTER = rf"[\p{{L}}\p{{N}}_--[{UNSPACED}]]"
COMBINING, SPACE = r"[\p{M}\u200c\u200d]", r"[\s\u200b\ufeff]"
SPACED_WORD = rf"{SPACED_LETTER}[{SPACED_LETTER}{COMBINING}]*"


def tokens(text: str) -> list[str]:
    """Runs of word characters, and single marks. A script without spaces splits per character."""
    if text.isascii():
        return _ASCII_TOKEN.findall(text)
    # A grapheme keeps an emoji with its modifiers, and a letter with its combining marks.
    token = compiled(rf"{SPACED_WORD}|(?!{SPACE})\X")
    found: list[str] = token.findall(unicodedata.normalize("NFC", text))
    return found


@functools.cache
def compiled(pattern: str) -> Any:
    """A pattern that needs Unicode's properties or sets, which ``re`` lacks."""
    import regex

    return regex.compile(pattern, regex.V1)


def holds_text(samples: Any) -> bool:
    """Whether the first item that is not missing is a string."""
    samples = _as_column(samples)
    kind = getattr(getattr(samples, "dtype", None), "kind", "O")
    if kind not in "OUT" or hasattr(samples, "columns") or getattr(samples, "ndim", 1) != 1:
        return False
    if isinstance(samples, str | dict) or not hasattr(samples, "__len__"):
        return False
    first = itertools.islice(samples, 100) if isinstance(samples, Iterable) else ()
    present = (x for x in first if x is not None and not (isinstance(x, float) and x != x))
    return isinstance(next(present, None), str)


def first_texts(samples: Any, count: int) -> list[str]:
    """The strings among the first items of samples that hold text, stripped."""
    first = itertools.islice(_as_column(samples), count)
    return [item.strip() for item in first if isinstance(item, str)]


def _as_column(samples: Any) -> Any:
    """The cells of a data frame that has one column. Anything else is left as it is."""
    has_one_column = hasattr(samples, "columns") and len(samples.columns) == 1
    return np.asarray(samples).ravel() if has_one_column else samples


def texts(samples: Any, name: str = "samples", *, tokenized: bool = False) -> list[Any]:
    """A list of strings. With ``tokenized``, a text may be a list of tokens instead."""
    samples = _as_column(samples)
    if hasattr(samples, "columns"):
        raise InputError(f"{name} has {len(samples.columns)} columns. Pass the one with text.")
    if isinstance(samples, str | bytes | dict) or not isinstance(samples, Iterable):
        raise InputError(f"{name} is a {type(samples).__name__}. Pass a list of strings.")
    items = list(samples)
    if not items:
        raise InputError(f"{name} has no texts. Pass at least one.")
    for row, item in enumerate(items):
        if not isinstance(item, (str, list, tuple) if tokenized else str):
            raise RowError(row, f"holds {str(item)[:40]!r}, which is no text. Remove or fill it.")
    return items


class Corpus:
    """Every text's tokens as numbers, in one array. Zeros after each text keep n-grams apart."""

    def __init__(self, token_lists: Iterable[Sequence[Any]], n: int, longest: int) -> None:
        numbers: dict[Any, int] = defaultdict(itertools.count(1).__next__)
        flat, lengths, gap = array.array("i"), [], [0] * longest
        for i, words in enumerate(token_lists):
            if not isinstance(words, list):
                _check_tokens(words)
            flat.fromlist([*map(numbers.__getitem__, words), *gap])
            lengths.append(len(words))
            if i % 2000 == 0:
                _progress.report("Reading words", i, n)
        self._ids = np.frombuffer(flat, np.intc)
        self._words = len(numbers) + 1
        self._longest = longest
        self.lengths = np.array(lengths)

    def counts(self, *, short_is_one: bool = False) -> Iterator[Array]:
        """For orders 1, 2, ..., a sparse array of texts x n-grams.

        With ``short_is_one``, a text shorter than the order counts as one n-gram.
        """
        from scipy.sparse import csr_array

        codes, kinds = self._ids, self._words
        for order in range(1, self._longest + 1):
            _progress.report("Counting n-grams", order - 1, self._longest)
            if order > 1:
                codes, kinds = _renumbered(codes[:-1], self._ids[order - 1 :], self._words)
            sizes = np.maximum(self.lengths - order + 1, int(short_is_one))
            starts = first_places(sizes, self.lengths + self._longest)[: len(codes)]
            ends = np.append(0, np.cumsum(sizes)).astype(np.int32 if len(codes) < 2**31 else int)
            counts = csr_array(
                (np.ones(ends[-1], np.int32), codes[starts], ends), shape=(len(sizes), kinds)
            )
            counts.sum_duplicates()
            yield counts


def first_places(counts: Array, lengths: Array) -> Array:
    """A mask of the first ``counts`` places in each of some runs that lie end to end."""
    runs = np.empty(2 * len(counts), int)
    runs[::2], runs[1::2] = counts, lengths - counts
    return np.repeat(np.arange(len(runs)) % 2 == 0, runs)


def _check_tokens(words: Any) -> None:
    """A dict would give its keys as the tokens, and a tensor's items never equal one another."""
    if isinstance(words, Mapping) or is_tensor(words) or not isinstance(words, Sized):
        raise InputError(
            f"tokenizer returned a {type(words).__name__}. Pass a function that returns a list of "
            "tokens, such as a Hugging Face tokenizer's .tokenize."
        )


def _renumbered(first: Array, second: Array, base: int) -> tuple[Array, int]:
    """A number from 0 for each distinct pair. It needs half the memory of ``np.unique``."""
    pairs = first.astype(np.int64)
    pairs *= base
    pairs += second
    ascending = np.argsort(pairs)
    pairs.sort()
    ranks = np.zeros(len(pairs), np.int32)
    np.cumsum(pairs[1:] != pairs[:-1], out=ranks[1:])
    del pairs
    codes = np.empty_like(ranks)
    codes[ascending] = ranks
    return codes, int(ranks[-1]) + 1
