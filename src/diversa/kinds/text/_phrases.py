"""The phrases of a dataset's texts: how many rows share each, and which rows share rare ones.

A phrase is a run of five words (Broder 1997). All words lie in one array as numbers, with zeros
after each text, so that a text's first and last words make phrases of their own.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

from diversa._core import _memory, _progress
from diversa._core._arrays import Array
from diversa.kinds.text._spelling import spaced_words

PHRASE = 5
#: A phrase that this many different rows have belongs to a template.
MANY = 5
# One changed word may break all the rare phrases of a text this short.
_SHORT = 16
_PARTNERS = 8
# Typos and greetings cost little, so a short text may differ in this many words beyond its share.
_SLIPS = 3
_ODD = np.uint64(0x9E3779B97F4A7C15)
_CHARACTERS = 0x110000


class Phrases:
    """``rows`` are tuples of fields. No row may be another's respelling."""

    def __init__(self, rows: Sequence[tuple[str, ...]]) -> None:
        self.texts = [text for fields in rows for text in fields]
        _memory.require(
            12 * sum(map(len, self.texts)),
            f"indexing the words of {len(rows):,} texts",
            "Take a part of the rows at a time.",
        )
        #: Where each row starts among the texts, and each text among the words.
        self.first_text = np.cumsum([0, *map(len, rows)])
        self.ids, self.starts, self.vocabulary = _numbered(self.texts)
        #: How often each word of the vocabulary occurs.
        self.occurrences = np.bincount(self.ids)
        self._bounds = self.starts[self.first_text]
        row_at = np.repeat(np.arange(len(rows), dtype=np.int32), np.diff(self._bounds))
        self._phrases = _Holders(_phrase_hashes(self.ids), row_at)
        #: For each place in ``ids``, the number of rows that have the phrase that ends there.
        self.sharing = self._phrases.counts
        self._gapped = _Holders(*_gapped_hashes(self.ids, row_at, self._bounds))

    def candidates(self, least: float, n_others: int | None) -> Array:
        """Pairs of a row and an earlier one that may be ``least`` alike, as two lines.

        With ``n_others``, the earlier row is among that many first ones, and the later is not.
        """
        n = len(self._bounds) - 1
        votes = [holders.votes(n_others) for holders in (self._phrases, self._gapped)]
        later, earlier, weights = map(np.concatenate, zip(*votes, strict=True))
        pairs, which = np.unique(later.astype(np.int64) * n + earlier, return_inverse=True)
        later, earlier, weights = *np.divmod(pairs, n), np.bincount(which, weights)
        lengths = np.diff(self._bounds)
        allowed = _SLIPS + (1 - least) * lengths[later]
        fits = np.abs(lengths[later] - lengths[earlier]) <= allowed
        # Edits that are spread evenly leave this share of a row's phrases whole.
        shared = np.add.reduceat(self.sharing > 1, self._bounds[:-1], dtype=int)
        fits &= (shared >= least**PHRASE * lengths - PHRASE * _SLIPS)[later]
        best = np.flatnonzero(fits)[np.lexsort((-weights[fits], later[fits]))]
        best = best[np.arange(len(best)) - np.searchsorted(later[best], later[best]) < _PARTNERS]
        best = best[self._distances(later[best], earlier[best]) <= allowed[best]]
        return np.array([later[best], earlier[best]])

    def _distances(self, first: Array, second: Array) -> Array:
        """The number of words to change between the rows of each pair."""
        if not len(first):
            return first
        sides = ([self._as_strings[row] for row in rows.tolist()] for rows in (first, second))
        return cpdist(*sides, scorer=Levenshtein.distance, score_hint=32, workers=-1)

    @cached_property
    def _as_strings(self) -> list[str]:
        """Each row with a character per word, which is what RapidFuzz reads fastest."""
        codes = (self.ids % _CHARACTERS).astype("<u4").tobytes()
        whole, bounds = codes.decode("utf-32-le", "surrogatepass"), self._bounds.tolist()
        return [whole[start:stop] for start, stop in pairwise(bounds)]


class _Holders:
    """The rows that hold each hash. ``rows`` ascend, and have the row of each of ``hashes``."""

    def __init__(self, hashes: Array, rows: Array) -> None:
        # A sort of values is several times as fast as one of indices, so places go in the low bits.
        low = np.uint64(2 ** len(hashes).bit_length() - 1)
        hashes &= ~low
        hashes |= np.arange(len(hashes), dtype=np.uint64)
        hashes.sort()
        is_first = np.append(True, (hashes[1:] ^ hashes[:-1]) > low)[: len(hashes)]
        is_shared = ~(is_first & np.append(is_first[1:], True))
        places, is_first = (hashes[is_shared] & low).astype(np.int64), is_first[is_shared]
        holders = rows[places]
        is_new = is_first | (holders != np.roll(holders, 1))
        run = np.cumsum(is_first) - 1
        sizes = np.bincount(run[is_new])
        self.counts = np.ones(len(hashes), np.int32)
        self.counts[places] = sizes[run]
        self._holders, self._sizes = holders[is_new], sizes

    def votes(self, n_others: int | None) -> tuple[Array, Array, Array]:
        """Each holder votes for the first holder and the latest before it, the more if few hold it.

        That is two votes a hash, however many rows share it.
        """
        holders, sizes = self._holders, self._sizes
        places = np.arange(len(holders))
        first = np.repeat(np.cumsum(sizes) - sizes, sizes)
        latest = places - 1
        if n_others is not None:
            is_other = holders < n_others
            latest = np.where(is_other, -1, np.maximum.accumulate(np.where(is_other, places, -1)))
        weights = 1 / np.repeat(sizes, sizes)
        once, twice = latest >= first, latest > first
        return (
            np.append(holders[once], holders[twice]),
            np.append(holders[first[once]], holders[latest[twice]]),
            np.append(weights[once], weights[twice]),
        )


def _numbered(texts: list[str]) -> tuple[Array, Array, Array]:
    """The words' numbers, where each text starts among them, and the word of each number."""
    padding, spaced = b" ." * (PHRASE - 1), []
    for i, text in enumerate(texts):
        spaced.append((spaced_words(text) + padding).lstrip())
        if i % 2000 == 0:
            _progress.report("Reading words", i, len(texts))
    words = pc.ascii_split_whitespace(pa.array([b".", *spaced], pa.large_string()))
    encoded = words.flatten().dictionary_encode()
    vocabulary = encoded.dictionary.to_numpy(zero_copy_only=False)
    return encoded.indices.to_numpy()[1:], words.offsets.to_numpy()[1:] - 1, vocabulary


def _mixed(values: Array) -> Array:
    values = values.astype(np.uint64) * _ODD
    values ^= values >> np.uint64(32)
    return values * _ODD


def _phrase_hashes(ids: Array) -> Array:
    words = _mixed(ids)
    hashes = words.copy()
    for back in range(1, PHRASE):
        hashes *= _ODD
        hashes[back:] += words[:-back]
    return hashes


def _gapped_hashes(ids: Array, row_at: Array, bounds: Array) -> tuple[Array, Array]:
    """For each word of a short row, a hash of the row's other words, and the row."""
    places = np.flatnonzero((np.diff(bounds) < _SHORT + PHRASE)[row_at] & (ids > 0))
    rows = row_at[places]
    terms = _mixed(ids[places].astype(np.int64) * 2 * _SHORT + places - bounds[rows])
    totals = np.zeros(len(bounds), np.uint64)
    np.add.at(totals, rows, terms)
    return totals[rows] - terms, rows
