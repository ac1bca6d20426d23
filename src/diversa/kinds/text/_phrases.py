"""The phrases of a corpus: how many rows share each, and which rows share rare ones.

Each part deals its phrases into buckets by their hash. A bucket then has every row that holds one
of its phrases, and deals what it finds back to the parts of those rows.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, pieces, runs_of
from diversa._core._workers import Held
from diversa.kinds.text._corpus import PHRASE, Block, Corpus
from diversa.kinds.text._hashes import ODD, mixed

#: A phrase that this many different rows have belongs to a template.
MANY = 5
#: Typos and greetings cost little, so a text may differ in this many words beyond its share.
SLIPS = 3
# One changed word may break all the rare phrases of a text this short.
_SHORT = 16
_PARTNERS = 8
# A bucket has about 2 to this power of phrases, and past 256 buckets up to 32 times as many.
_BUCKET = 19
# A vote is one number: the row that casts it, the row that it is for, a bit that is set in a row's
# second vote for a phrase, and a rank. That is 0 for a phrase of few rows, and rises from these.
_RANKS = np.array([MANY, 16, 64, 256, 1024, 4096, 16384])
_SECOND, _VOTE_BITS = 8, 4


class Counts(NamedTuple):
    """How often some hashes occur. Any other is taken to occur once."""

    hashes: Array
    counts: Array
    #: The number of low bits that the hashes have lost.
    lost: int = 0

    @classmethod
    def joined(cls, parts: list["Counts"]) -> "Counts":
        """Of buckets, whose hashes ascend from one to the next."""
        hashes, counts, lost = zip(*parts, strict=True)
        return cls(np.concatenate(hashes), np.concatenate(counts), lost[0])

    def of(self, hashes: Array) -> Array:
        if not len(self.hashes):
            return np.ones(len(hashes), np.int32)
        hashes = hashes >> self.lost
        # A search in order is far faster, unless the table fits the cache anyway.
        order = np.argsort(hashes) if len(self.hashes) > 2**12 else slice(None)
        places = np.empty(len(hashes), int)
        places[order] = np.searchsorted(self.hashes, hashes[order]).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.counts[places], np.int32(1))


class _Layout(NamedTuple):
    """A sort of values is far faster than one of indices, so a key has a hash and then a row.

    The high bits of the hash are its bucket, and are shifted out.
    """

    bucket_bits: int
    row_bits: int
    #: The first row of each part.
    bounds: Array

    @classmethod
    def of(cls, corpus: Corpus, is_indexed: Array) -> "_Layout":
        bits = max(int(corpus.lengths[is_indexed].sum()).bit_length() - _BUCKET, 0)
        bits = bits if bits <= 8 else max(8, bits - 5)
        return cls(bits, max(len(is_indexed).bit_length(), bits), corpus.bounds)

    @property
    def lost(self) -> int:
        """The number of a hash's low bits that make room for the row."""
        return self.row_bits - self.bucket_bits

    def dealt(self, hashes: Array, rows: Array) -> list[Array]:
        count = 2**self.bucket_bits
        buckets = np.empty(len(hashes), np.min_scalar_type(count - 1))
        np.right_shift(hashes, 64 - self.bucket_bits, out=buckets, casting="unsafe")
        hashes >>= self.lost
        hashes <<= self.row_bits
        hashes |= rows
        order = np.argsort(buckets, kind="stable")
        starts = np.searchsorted(buckets, np.arange(count, dtype=buckets.dtype), sorter=order)
        return pieces(hashes.take(order), np.append(starts, len(hashes)))


class Phrases:
    """Of the rows that ``is_indexed``, no two of which may be the same but for their spelling.

    Rows vote for earlier ones, or with ``first_other`` for those from that row on.
    """

    def __init__(
        self, corpus: Corpus, is_indexed: Array, *, first_other: int | None, common_from: int = MANY
    ) -> None:
        self._corpus, self._is_indexed, workers = corpus, is_indexed, corpus.workers
        self._layout = layout = _Layout.of(corpus, is_indexed)
        count, masks = 2**layout.bucket_bits, corpus.by_part(is_indexed)
        deal = partial(_phrases_dealt, layout)
        buckets = workers.deal(_STAGE, deal, count, corpus.blocks, masks, corpus.bounds[:-1])
        find = partial(_findings, layout, first_other, common_from)
        found = workers.deal(_STAGE, find, 2 * len(masks), buckets, range(count))
        self._votes = found[len(masks) :]
        #: For each part, the number of rows that have each of its common phrases.
        self.common = workers.keep(_STAGE, Counts.joined, found[: len(masks)])

    def candidates(self, least: float) -> Array:
        """Pairs of a row and one that may be ``least`` alike, as two lines."""
        corpus = self._corpus
        pick = partial(_partners, self._layout.row_bits, least)
        arguments = self._votes, corpus.by_part(corpus.lengths), corpus.bounds[:-1]
        later, earlier = np.hstack(corpus.workers.run(_STAGE, pick, *arguments))
        lengths = corpus.lengths[later]
        fits = np.abs(lengths - corpus.lengths[earlier]) <= allowed_edits(lengths, least)
        later, earlier = later[fits], earlier[fits]
        is_best = np.arange(len(later)) - np.searchsorted(later, later) < _PARTNERS
        return np.array([later[is_best], earlier[is_best]])

    def occurrences(self) -> list[Held]:
        """For each part, how often the indexed rows of the corpus have each of its words."""
        corpus, bits = self._corpus, max(self._layout.bucket_bits - 2, 0)
        workers, masks = corpus.workers, corpus.by_part(self._is_indexed)
        buckets = workers.deal(_STAGE, partial(_words_dealt, bits), 2**bits, corpus.blocks, masks)
        return workers.keep(
            _STAGE, Counts.joined, workers.deal(_STAGE, _totals, len(masks), buckets)
        )


_STAGE = "Counting phrases"


def allowed_edits(lengths: Array, least: float) -> Array:
    """More changed words than this leave no two texts ``least`` alike."""
    return SLIPS + (1 - least) * lengths


def phrase_hashes(ids: Array) -> Array:
    """Of the phrase that ends at each place."""
    words = ids.astype(np.uint64)
    hashes = words * ODD
    for back in range(1, PHRASE):
        hashes[back:] += words[:-back]
        hashes *= ODD
    return hashes


def _indexed(block: Block, is_indexed: Array) -> tuple[Array, Array]:
    """The words of these rows, and the length of every row among those."""
    lengths = np.diff(block.bounds)
    ids = block.ids if is_indexed.all() else block.ids[np.repeat(is_indexed, lengths)]
    return ids, lengths * is_indexed


def _phrases_dealt(layout: _Layout, block: Block, is_indexed: Array, first: int) -> list[Array]:
    ids, lengths = _indexed(block, is_indexed)
    rows = np.arange(first, first + len(lengths), dtype=np.uint64)
    is_short = is_indexed & (lengths < _SHORT + PHRASE)
    gapped, sizes = _gapped_hashes(*_indexed(block, is_short))
    hashes = np.concatenate([phrase_hashes(ids), gapped])
    return layout.dealt(hashes, np.repeat(np.tile(rows, 2), np.append(lengths, sizes)))


def _gapped_hashes(ids: Array, lengths: Array) -> tuple[Array, Array]:
    """For each word of a row, a hash of the row's other words. And how many each row has."""
    places = np.flatnonzero(ids)
    rows = np.repeat(np.arange(len(lengths)), lengths)[places]
    starts = np.cumsum(lengths) - lengths
    terms = mixed(ids[places].astype(np.int64) * 2 * _SHORT + places - starts[rows])
    totals = np.zeros(len(lengths), np.uint64)
    np.add.at(totals, rows, terms)
    return totals[rows] - terms, np.bincount(rows, minlength=len(lengths))


def _findings(
    layout: _Layout, first_other: int | None, common_from: int, parts: list[Array], bucket: int
) -> list[Any]:
    """For each part the counts of its common phrases, and then for each its rows' votes."""
    keys, bits = np.concatenate(parts), layout.row_bits
    keys.sort()
    # Most phrases occur once, and are done with here.
    is_repeat = np.zeros(len(keys) + 1, bool)
    np.less(keys[1:] ^ keys[:-1], 1 << bits, out=is_repeat[1:-1])
    keys = keys.take(np.flatnonzero(is_repeat[1:] | is_repeat[:-1]))
    starts, times = runs_of(keys)
    keys = keys.take(starts)
    hashes, holders = keys >> bits, keys & (1 << bits) - 1
    _, sizes = runs_of(hashes)
    votes = np.sort(_votes(holders, times, sizes, first_other, bits))
    holding = np.repeat(sizes, sizes)
    is_common = np.flatnonzero(holding >= common_from)
    hashes = hashes[is_common] | np.uint64(bucket << 64 - bits)
    common = _by_part(layout.bounds, holders[is_common].view(int), hashes, holding[is_common])
    cuts = np.searchsorted(votes, layout.bounds.astype(np.uint64) << bits + _VOTE_BITS)
    return [Counts(hashes, counts, layout.lost) for hashes, counts in common] + pieces(votes, cuts)


def _votes(holders: Array, times: Array, sizes: Array, first_other: int | None, bits: int) -> Array:
    """Each time a row has a phrase, it votes for the first holder and the latest before it.

    That is two votes, however many rows share the phrase.
    """
    starts = np.cumsum(sizes) - sizes
    first, latest = np.repeat(starts, sizes), np.arange(-1, len(holders) - 1)
    if first_other is not None:
        is_own = holders < first_other
        first += np.repeat(np.add.reduceat(is_own, starts, dtype=int), sizes)
        latest = np.where(is_own, np.repeat(starts + sizes - 1, sizes), -1)
    ranks = np.searchsorted(_RANKS, sizes, "right").astype(np.uint64)
    voters, chosen = holders << bits + _VOTE_BITS | np.repeat(ranks, sizes), holders << _VOTE_BITS
    firsts = np.repeat(voters | chosen.take(first, mode="clip"), times * (latest >= first))
    seconds = np.repeat(voters | chosen.take(latest) | _SECOND, times * (latest > first))
    return np.append(firsts, seconds)


def _by_part(bounds: Array, rows: Array, hashes: Array, counts: Array) -> list[tuple[Array, Array]]:
    """For each part, the hashes that its rows have, once each."""
    parts = (np.searchsorted(bounds, rows, "right") - 1).astype(np.min_scalar_type(len(bounds)))
    firsts, _ = runs_of(hashes + parts)
    order = firsts[np.argsort(parts[firsts], kind="stable")]
    cuts = np.searchsorted(parts[order], np.arange(len(bounds)))
    return list(zip(pieces(hashes[order], cuts), pieces(counts[order].astype("i4"), cuts)))  # noqa: B905


def _partners(bits: int, least: float, buckets: list[Array], lengths: Array, first: int) -> Array:
    """By row, and then from the most votes down."""
    votes = np.sort(np.concatenate(buckets))
    starts, times = runs_of(votes)
    votes = votes.take(starts)
    pairs, kinds = (votes >> _VOTE_BITS).view(int), (votes % 2**_VOTE_BITS).view(int)
    rows = (pairs >> bits) - first
    shared = np.bincount(rows, times * (kinds < _SECOND), len(lengths))
    in_template = np.bincount(rows, times * ((kinds > 0) & (kinds < _SECOND)), len(lengths))
    starts, _ = runs_of(pairs)
    support = np.add.reduceat(times, starts)
    weights = np.add.reduceat(times << 2 * (len(_RANKS) - kinds % _SECOND), starts)
    pairs, rows = pairs[starts], rows[starts]
    # Edits that are spread evenly leave this share of a row's phrases whole.
    whole = least**PHRASE
    fits = (shared >= whole * lengths - PHRASE * SLIPS)[rows]
    # A copy has as much of what no template explains, though a row between them may get the vote.
    fits &= support >= (whole * (lengths - in_template) - PHRASE * SLIPS)[rows] / 2
    pairs, rows = pairs[fits][np.lexsort((-weights[fits], rows[fits]))], rows[fits]
    # Some of these will turn out to be of another length.
    pairs = pairs[np.arange(len(rows)) - np.searchsorted(rows, rows) < 4 * _PARTNERS]
    return np.array([pairs >> bits, pairs & (1 << bits) - 1])


def _words_dealt(bits: int, block: Block, is_indexed: Array) -> list[Counts]:
    ids = np.sort(_indexed(block, is_indexed)[0])
    starts, counts = runs_of(ids)
    ids, counts = ids.take(starts), counts.astype(np.int32)
    cuts = np.searchsorted(ids, np.arange(2**bits + 1) << 32 - bits)
    return list(map(Counts, pieces(ids, cuts), pieces(counts, cuts)))


def _totals(parts: list[Counts]) -> list[Counts]:
    ids, counts, _ = Counts.joined(parts)
    which = np.unique(ids, return_inverse=True)[1]
    totals = np.bincount(which, counts).clip(max=2**31 - 1).astype(np.int32)[which]
    cuts = np.cumsum([0, *(len(part.hashes) for part in parts)])
    return list(map(Counts, pieces(ids, cuts), pieces(totals, cuts)))
