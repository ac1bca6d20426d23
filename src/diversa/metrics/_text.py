"""Metrics on the n-grams of texts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data.dataset._binding import bind
from diversa.kinds.text import _tokens

Tokenizer: TypeAlias = Callable[[str], Sequence[Any]]

_LONGEST = 100


def distinct_n(texts: Any, n: int = 2, *, tokenizer: Tokenizer | None = None) -> float:
    """The number of different n-grams, over the number of all of them (Li et al. 2016).

    The share falls as the texts grow in number or length, so compare at equal sizes.

    Parameters
    ----------
    texts
        Strings, or lists of tokens.
    n
        The length of the n-grams.
    tokenizer
        A function from a string to its tokens. By default strings are split as by ``NGram``.

    Returns
    -------
    float
        A share of at most 1. Higher is more diverse.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.metrics.distinct_n(["a red fox", "a red hen"])
    0.75
    """
    n = _checks.whole(n, "n")
    *_, counts = _corpus(texts, tokenizer, n).counts()
    if not counts.nnz:
        raise InputError(f"no text has {n} tokens, so there are no {n}-grams. Lower n.")
    return int(np.count_nonzero(np.bincount(counts.indices))) / int(counts.data.sum())


def self_bleu(texts: Any, n: int = 4, *, tokenizer: Tokenizer | None = None) -> float:
    """The mean BLEU of each text, with all the others as its references (Zhu et al. 2018).

    An order without a match counts as 0.1 of one, as in NLTK's ``method1``.

    Parameters
    ----------
    texts, tokenizer
        As for ``distinct_n``, with at least two texts.
    n
        The longest n-grams. The orders from 1 to n count equally.

    Returns
    -------
    float
        From 0 to 1. Lower is more diverse.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.metrics.self_bleu(["the quick red fox", "the quick red fox"])
    1.0
    """
    words = _corpus(texts, tokenizer, _checks.whole(n, "n"))
    if len(words.lengths) < 2:
        raise InputError("texts has one text, so it has no references. Pass two or more.")
    lengths = np.sort(words.lengths)
    at = np.searchsorted(lengths, words.lengths)  # the first of its length stands for the text
    padded = np.concatenate([[-np.inf], lengths, [np.inf]])
    nearest = closest(words.lengths, padded[at], padded[at + 2])
    return float(bleu(map(_matches_in_others, words.counts()), words.lengths, nearest).mean())


def corpus(texts: Any, tokenizer: Tokenizer | None, longest: int) -> _tokens.Corpus:
    """The texts' tokens, ready to count n-grams of up to ``longest`` tokens."""
    items = _tokens.texts(texts, "texts", tokenized=True)
    split = tokenizer or _tokens.tokens
    if not callable(split):
        raise InputError(f"tokenizer is {split!r}. Pass a function from a string to its tokens.")
    if longest > _LONGEST:
        raise InputError(f"n is {longest:,}, and the limit is {_LONGEST}. Lower it.")
    token_lists = (split(item) if isinstance(item, str) else item for item in items)
    return _tokens.Corpus(token_lists, len(items), longest)


def closest(lengths: Array, below: Array, above: Array) -> Array:
    """For each length, the nearer of two references' lengths. A tie goes to the shorter."""
    return np.where(lengths - below <= above - lengths, below, above)


def bleu(matches: Iterable[Array], lengths: Array, references: Array) -> Array:
    """Each text's BLEU, from its clipped matches at each order and its reference's length."""
    hits = np.array(list(matches), float)
    totals = np.maximum(lengths - np.arange(len(hits))[:, None], 1)
    logs = np.log(np.where(hits > 0, hits, 0.1) / totals).mean(axis=0)
    brevity = np.minimum(1 - references / np.maximum(lengths, 1), 0)
    return np.where(hits[0] > 0, np.exp(logs + brevity), 0.0)


def row_sums(counts: Array, values: Array) -> Array:
    """The sum per row of ``values``, which has one for each stored entry of ``counts``."""
    return np.diff(np.append(0, np.cumsum(values))[counts.indptr])


def _matches_in_others(counts: Array) -> Array:
    """Per text, its n-grams that other texts have, each clipped to its top count among those.

    Clipping changes a count only in the one text that has more of the n-gram than any other.
    """
    grams, in_text = counts.indices, counts.data
    highest, second = np.zeros((2, counts.shape[1]), in_text.dtype)
    np.maximum.at(highest, grams, in_text)
    leads = in_text == highest[grams]
    alone = leads & (np.bincount(grams[leads], minlength=counts.shape[1])[grams] == 1)
    np.maximum.at(second, grams[~alone], in_text[~alone])
    return row_sums(counts, np.where(alone, second[grams], in_text))


def _corpus(texts: Any, tokenizer: Tokenizer | None, n: int) -> Any:
    with bind(texts) as call:
        return corpus(call.texts(), tokenizer, n)
