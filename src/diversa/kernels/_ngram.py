"""The kernels for text, which compare its words and runs of words."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from diversa._core import _checks, _memory, _progress
from diversa._core._arrays import Array, Precision, cast
from diversa._core._errors import InputError
from diversa.kernels._base import Kernel, register
from diversa.kernels._similarity import Features
from diversa.kinds.text import _ngrams, _tokens
from diversa.kinds.text._kind import TEXT

LONGEST = 16
# Measured: for each different n-gram of each text, and for each character of a text being split.
_BYTES_PER_NGRAM, _BYTES_PER_CHARACTER = 32, 48
_SAMPLED_TEXTS, _SAMPLED_LENGTH = 32, 2**15


@register
@dataclass(frozen=True)
class NGram(Kernel):
    """The mean, over the orders, of the cosine between two texts' counts of n-grams.

    It is the kernel of Friedman and Dieng (2023). Tokens are runs of word characters, and single
    marks or emoji, with case kept. Scripts without spaces split per character. A text shorter than
    an order counts as one n-gram.

    Parameters
    ----------
    orders
        The lengths of the n-grams, each from 1 to 16. The default is single words and pairs.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.vendi(["red fox", "red fox", "blue whale", "blue whale"], kernel="ngram"), 6)
    2.0
    >>> round(dv.vendi(["red fox", "fox red"], kernel=dv.kernels.NGram([1])), 6)
    1.0
    """

    orders: tuple[int, ...] = (1, 2)
    name: ClassVar[str] = "ngram"
    sample_kind = TEXT
    counts_words = True
    # One changed word costs far more similarity than a little noise does.
    duplicate_threshold = 0.9

    def __init__(self, orders: int | Iterable[int] = (1, 2)) -> None:
        given = orders if isinstance(orders, Iterable) else [orders]
        checked = sorted({_checks.whole(order, "an n-gram order") for order in given})
        if not checked or checked[-1] > LONGEST:
            raise InputError(f"orders is {checked}. Pass one or more, from 1 to {LONGEST}.")
        object.__setattr__(self, "orders", tuple(checked))

    def bound_to(self, samples: Any, weights: Any) -> Features:
        texts = _checked(samples, self.orders)
        return _mean_cosine(self, _ngrams.counts(texts, self.orders), len(self.orders), weights)

    def of_tokens(self, token_lists: Iterable[Any], n: int, weights: Any) -> Features:
        counts = _tokens.Corpus(token_lists, n, self.orders[-1]).counts(short_is_one=True)
        wanted = (of_order for order, of_order in enumerate(counts, 1) if order in self.orders)
        return _mean_cosine(self, wanted, len(self.orders), weights)


@register
@dataclass(frozen=True)
class Words(Kernel):
    """The mean of two cosines: between two texts' sets of tokens, and their sets of pairs.

    Tokens are those of ``NGram``, without their case. Each counts once however often it occurs, so
    frequent words and marks do not make all long texts alike.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.vendi(["Red fox", "red FOX", "blue whale", "blue whale"]), 6)
    2.0
    """

    name: ClassVar[str] = "words"
    sample_kind = TEXT
    counts_words = True
    duplicate_threshold = NGram.duplicate_threshold

    def bound_to(self, samples: Any, weights: Any) -> Features:
        counts = _ngrams.counts(_checked(samples, (1, 2)), (1, 2), casefold=True)
        return _mean_cosine(self, map(_once_each, counts), 2, weights)


def _once_each(counts: Array) -> Array:
    counts.data.fill(1)
    return counts


def _checked(samples: Any, orders: tuple[int, ...]) -> list[str]:
    texts = _tokens.texts(samples)
    job = f"counting the n-grams of {len(texts):,} texts"
    _memory.require(_bytes_needed(texts, orders), job, "Score a random sample.")
    return texts


def _bytes_needed(texts: list[str], orders: tuple[int, ...]) -> float:
    """The peak beyond the texts. It rests on their different n-grams, which a sample tells."""
    sizes = np.fromiter(map(len, texts), int, len(texts)) + 1
    total, per_character = int(sizes.sum()), float(len(orders))
    if total > _SAMPLED_TEXTS * _SAMPLED_LENGTH:
        # A text is drawn as often as it is long.
        places = (np.arange(_SAMPLED_TEXTS) + 0.5) * total / _SAMPLED_TEXTS
        sample = [texts[i][:_SAMPLED_LENGTH] for i in np.searchsorted(np.cumsum(sizes), places)]
        with _progress.listening(lambda *_: None):  # or the forecast would count from here
            different = sum(np.diff(counts.indptr) for counts in _ngrams.counts(sample, orders))
        per_character = float(np.mean(different / (1 + np.array(list(map(len, sample))))))
    held = _BYTES_PER_NGRAM * (per_character * total + len(texts) * len(orders))
    return held + _BYTES_PER_CHARACTER * int(sizes.max())


def _mean_cosine(kernel: Kernel, counts: Iterable[Array], n_orders: int, weights: Any) -> Features:
    # Unlike a loop, map lets go of one order's counts before the next are made.
    parts = list(map(partial(unit_rows, parts=n_orders), counts))
    return UnitRows(kernel, _side_by_side(parts), weights)


def _side_by_side(parts: list[Array]) -> Array:
    """It empties the list as it goes. SciPy's ``hstack`` would hold every entry three times."""
    from scipy.sparse import csr_array

    size, width = sum(part.nnz for part in parts), sum(part.shape[1] for part in parts)
    index_type = np.int32 if size < 2**31 else np.int64
    spans = np.column_stack([np.diff(part.indptr) for part in parts])
    n, n_parts = spans.shape
    owners = np.repeat(np.tile(np.arange(n_parts, dtype=np.uint8), n), spans.ravel())
    values, columns, offset = np.empty(size), np.empty(size, index_type), width
    while parts:
        part = parts.pop()
        offset -= part.shape[1]
        is_own = owners == len(parts)
        values[is_own], columns[is_own] = part.data, part.indices + index_type(offset)
    ends = np.append(0, np.cumsum(spans.sum(axis=1))).astype(index_type)
    return csr_array((values, columns, ends), shape=(n, width))


class UnitRows(Features):
    """Features that have length 1 already."""

    def __init__(self, kernel: Kernel, data: Array, weights: Any) -> None:
        super().__init__(kernel, data, weights)
        self.dim = self.width

    def rows(self, rows: slice, precision: Precision) -> Array:
        return cast(self.data if rows == slice(0, self.n) else self.data[rows], precision)


def unit_rows(counts: Array, parts: int) -> Array:
    """Rows of squared length 1 / parts, with the cosines of the counts, and far fewer columns.

    Most n-grams occur in one text only, and add to no cosine between two. Each text's are merged
    into the column of the first, which takes their length.
    """
    from scipy.sparse import csr_array

    is_used = np.bincount(counts.indices, minlength=counts.shape[1]) > 1
    kept = is_used[counts.indices]
    private = np.flatnonzero(~kept)
    # The rows with private n-grams, and where in ``private`` those of each begin.
    bounds = np.searchsorted(private, counts.indptr)
    begins = bounds[:-1][bounds[1:] > bounds[:-1]]
    merged = np.sqrt(np.add.reduceat(np.square(counts.data[private], dtype=np.float64), begins))
    firsts = private[begins]
    kept[firsts] = is_used[counts.indices[firsts]] = True
    index_type = counts.indices.dtype
    columns = (np.cumsum(is_used, dtype=index_type) - 1)[counts.indices[kept]]
    values = counts.data[kept].astype(np.float64)
    # Each has moved up by the private n-grams before it, less those that were kept.
    values[firsts - begins + np.arange(len(begins))] = merged
    spans = np.add.reduceat(kept, counts.indptr[:-1], dtype=index_type)
    ends = np.append(0, np.cumsum(spans)).astype(index_type)
    values *= np.repeat((parts * np.add.reduceat(np.square(values), ends[:-1])) ** -0.5, spans)
    return csr_array((values, columns, ends), shape=(len(spans), int(is_used.sum())))
