"""The kernels for text, which compare its words and runs of words."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from diversa._core import _checks, _memory
from diversa._core._arrays import Array, Precision, cast
from diversa._core._errors import InputError
from diversa.kernels._base import Kernel, register
from diversa.kernels._similarity import Features
from diversa.kinds.text import _tokens
from diversa.kinds.text._kind import TEXT

LONGEST = 16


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
    # One changed word costs far more similarity than a little noise does.
    duplicate_threshold = 0.9

    def __init__(self, orders: int | Iterable[int] = (1, 2)) -> None:
        given = orders if isinstance(orders, Iterable) else [orders]
        checked = sorted({_checks.whole(order, "an n-gram order") for order in given})
        if not checked or checked[-1] > LONGEST:
            raise InputError(f"orders is {checked}. Pass one or more, from 1 to {LONGEST}.")
        object.__setattr__(self, "orders", tuple(checked))

    def bound_to(self, samples: Any, weights: Any) -> Features:
        texts = _checked(samples, len(self.orders))
        return self.of_tokens(map(_tokens.tokens, texts), len(texts), weights)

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
    duplicate_threshold = NGram.duplicate_threshold

    def bound_to(self, samples: Any, weights: Any) -> Features:
        texts = _checked(samples, 2)
        token_lists = (_tokens.tokens(text.casefold()) for text in texts)
        counts = _tokens.Corpus(token_lists, len(texts), 2).counts(short_is_one=True)
        return _mean_cosine(self, (of_order.sign() for of_order in counts), 2, weights)


def _checked(samples: Any, n_orders: int) -> list[str]:
    texts = _tokens.texts(samples)
    _memory.require(
        3 * (n_orders + 1) * sum(map(len, texts)),
        f"counting the n-grams of {len(texts):,} texts",
        "Score a random sample.",
    )
    return texts


def _mean_cosine(kernel: Kernel, counts: Iterable[Array], n_orders: int, weights: Any) -> Features:
    from scipy.sparse import hstack

    parts = [unit_rows(of_order, n_orders) for of_order in counts]
    return UnitRows(kernel, hstack(parts, format="csr"), weights)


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
    into one column of the same length.
    """
    from scipy.sparse import csr_array, diags_array, hstack

    starts = counts.indptr[:-1]
    squares = np.square(counts.data, dtype=np.float64)
    totals = np.add.reduceat(squares, starts) * parts
    shared = np.bincount(counts.indices, minlength=counts.shape[1]) > 1
    kept = shared[counts.indices]
    squares[kept] = 0
    private = np.sqrt(np.add.reduceat(squares, starts) / totals)
    del squares
    spans = np.add.reduceat(kept, starts, dtype=starts.dtype)
    values = np.repeat(totals**-0.5, spans)
    values *= counts.data[kept]
    columns = (np.cumsum(shared, dtype=starts.dtype) - 1)[counts.indices[kept]]
    ends = np.append(0, np.cumsum(spans)).astype(starts.dtype)
    common = csr_array((values, columns, ends), shape=(len(starts), int(shared.sum())))
    merged = diags_array(private, format="csr")[:, np.flatnonzero(private)]
    return hstack([common, merged], format="csr")
