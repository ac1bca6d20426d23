"""Counts of the n-grams of many texts, with hashes in place of their tokens.

The tokens are those of ``_tokens.tokens``, found by NumPy in batches on several threads. Among ten
million different n-grams, the chance that any two have the same hash is under one in a thousand.
"""

import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from diversa._core import _progress, _threads
from diversa._core._arrays import Array, runs_of
from diversa.kinds.text import _tokens
from diversa.kinds.text._hashes import batches, mixed, polynomial_sums

# What a character is to a token. The pattern in ``tokens`` splits a text that has an intricate one.
_SPACE, _LETTER, _ALONE, _COMBINING, _INTRICATE, _UNKNOWN = range(6)
_PATTERNS = {
    _SPACE: _tokens.SPACE,
    _COMBINING: _tokens.COMBINING,
    # What may join a neighbour in a grapheme, and four controls that are spaces only in ASCII text.
    _INTRICATE: r"[^\p{GCB=Other}\p{GCB=Control}\p{GCB=LV}\p{GCB=LVT}]|[\x1c-\x1f]",
    _LETTER: _tokens.SPACED_LETTER,
}
#: It fills as characters are met, since all of Unicode would take seconds.
_ROLES = np.full(0x110000, _UNKNOWN, np.uint8)

# A key holds a text's place in its batch and then an n-gram's hash, so one sort counts a batch.
_PLACE_BITS, _HASH_BITS = 8, 56
# So many hashes stay in the processor's cache while they are sorted.
_SORTED_AT_ONCE = 2**19


def counts(
    texts: Sequence[str], orders: Sequence[int], *, casefold: bool = False
) -> Iterator[Array]:
    """For each order, ascending, a sparse array of texts x n-grams.

    A text shorter than the order counts as one n-gram.
    """
    tallies = [_Tally() for _ in orders]

    def count(batch: Sequence[str]) -> list[tuple[Array, Array, Array]]:
        hashes, lengths = _token_hashes([text.casefold() for text in batch] if casefold else batch)
        return [_counted(*ngrams) for ngrams in _ngram_hashes(hashes, lengths, orders)]

    def collect(results: list[tuple[Array, Array, Array]]) -> None:
        for tally, result in zip(tallies, results, strict=True):
            tally.add(*result)

    _threads.for_each(count, list(_batches(texts)), collect, threaded=True, stage="Reading words")
    for done in range(len(orders)):
        _progress.report("Counting n-grams", done, len(orders))
        yield tallies.pop(0).matrix()


def _batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    for rows in batches(texts):
        for start in range(rows.start, rows.stop, 2**_PLACE_BITS):
            yield texts[start : min(start + 2**_PLACE_BITS, rows.stop)]


def _token_hashes(texts: Sequence[str]) -> tuple[Array, Array]:
    """The hashes of all the texts' tokens, and how many each text has."""
    codes, roles, bounds = _characters(texts)
    # Letters run together, and every other character but a space is a token.
    is_letter, in_token = roles == _LETTER, roles != _SPACE
    is_edge = np.ones(len(roles) + 1, bool)
    is_edge[1:-1] = ~(is_letter[1:] & is_letter[:-1])
    starts = np.flatnonzero(in_token & is_edge[:-1])
    stops = np.flatnonzero(in_token & is_edge[1:]) + 1
    sums, inverses = polynomial_sums(((codes + 1) * in_token).astype(np.uint64), stops)
    firsts: Array = np.searchsorted(starts, bounds)
    return mixed(sums * inverses.take(starts)), firsts[1:] - firsts[:-1]


def _characters(texts: Sequence[str]) -> tuple[Array, Array, Array]:
    """The codes of the joined texts, whether each is a space, a letter or alone, and the bounds."""
    forms = [unicodedata.normalize("NFC", text) for text in texts]
    codes, roles, bounds = _joined(forms)
    if roles.max() <= _ALONE:
        return codes, roles, bounds
    # Combining marks continue a word. After anything else, they are part of a grapheme.
    before = np.roll(roles, 1)
    is_stray = (roles == _COMBINING) & (before != _LETTER) & (before != _COMBINING)
    places = np.flatnonzero(is_stray | (roles == _INTRICATE))
    intricate = np.unique(np.searchsorted(bounds, places, "right") - 1).tolist()
    for i in intricate:
        forms[i] = "\n".join(_tokens.tokens(texts[i]))  # no token has a line break
    codes, roles, bounds = _joined(forms)
    roles[roles == _COMBINING] = _LETTER
    for i in intricate:
        text = slice(bounds[i], bounds[i + 1])
        roles[text] = np.where(codes[text] == ord("\n"), _SPACE, _LETTER)
    return codes, roles, bounds


def _joined(texts: list[str]) -> tuple[Array, Array, Array]:
    codes = np.frombuffer("\n".join([*texts, ""]).encode("utf-32-le", "surrogatepass"), "<u4")
    roles = _ROLES.take(codes, mode="wrap")
    if roles.max() == _UNKNOWN:
        for code in np.unique(codes[roles == _UNKNOWN]).tolist():
            _ROLES[code] = _role(chr(code))
        roles = _ROLES.take(codes)
    return codes, roles, np.cumsum([0, *(len(text) + 1 for text in texts)])


def _role(character: str) -> int:
    found = (role for role, rule in _PATTERNS.items() if _tokens.compiled(rule).match(character))
    return next(found, _ALONE)


def _ngram_hashes(
    tokens: Array, lengths: Array, orders: Sequence[int]
) -> Iterator[tuple[Array, Array]]:
    """For each order, the hashes of all the texts' n-grams, and how many each text has."""
    # Zeros after each text keep n-grams apart, and fill up a text that is too short.
    spans = lengths + orders[-1]
    padded = np.zeros(spans.sum(), np.uint64)
    padded[_tokens.first_places(lengths, spans)] = tokens
    hashes = padded
    for order in range(1, orders[-1] + 1):
        if order > 1:
            hashes = mixed(hashes[:-1]) + padded[order - 1 :]
        if order in orders:
            sizes = np.maximum(lengths - order + 1, 1)
            yield hashes[_tokens.first_places(sizes, spans)[: len(hashes)]], sizes


def _counted(hashes: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Each text's different hashes, ascending; how often each occurs; and where they end."""
    places = np.arange(len(sizes), dtype=np.uint64) << _HASH_BITS
    keys = hashes >> _PLACE_BITS
    keys |= np.repeat(places, sizes)
    keys.sort()
    starts, times = runs_of(keys)
    keys = keys.take(starts)
    ends = np.searchsorted(keys, places | (2**_HASH_BITS - 1), "right")
    return keys << _PLACE_BITS, times.astype(np.int32), ends


class _Tally:
    """The counts of one order. Its buffers grow in place, where joining arrays would copy them."""

    def __init__(self) -> None:
        self._hashes, self._times = bytearray(), bytearray()
        self._ends = [np.zeros(1, int)]

    def add(self, hashes: Array, times: Array, ends: Array) -> None:
        self._hashes += hashes.data
        self._times += times.data
        self._ends.append(self._ends[-1][-1] + ends)

    def matrix(self) -> Array:
        from scipy.sparse import csr_array

        columns, width = _ranks(np.frombuffer(self._hashes, np.uint64))
        times, ends = np.frombuffer(self._times, np.int32), np.concatenate(self._ends)
        return csr_array((times, columns, ends.astype(columns.dtype)), shape=(len(ends) - 1, width))


def _ranks(hashes: Array) -> tuple[Array, int]:
    """Each hash's place among the different ones, and their number.

    It sorts those with the same first bits at a time, which takes little memory and many threads.
    """
    bits = min((len(hashes) // _SORTED_AT_ONCE).bit_length(), 8)
    parts = np.right_shift(hashes, 64 - bits, out=np.empty(len(hashes), np.uint8), casting="unsafe")
    ranks, total = np.empty(len(hashes), np.int32 if len(hashes) < 2**31 else np.int64), 0

    def rank(part: int) -> tuple[Array, Array, Array]:
        places = np.flatnonzero(parts == part)
        return places, *np.unique(hashes.take(places), return_inverse=True)

    def collect(result: tuple[Array, Array, Array]) -> None:
        nonlocal total
        places, different, within = result
        ranks[places] = total + within
        total += len(different)

    _threads.for_each(rank, range(2**bits), collect, threaded=True)
    return ranks, total
