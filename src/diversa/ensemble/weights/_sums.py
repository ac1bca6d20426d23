"""Weighted sums over members: means and votes.

Members are on the first axis and samples on the second. Votes are integer codes.
"""

import math
from collections.abc import Iterator

import numpy as np

from diversa._core._arrays import Array, slices

# Weights that are equal on paper, such as 0.1 + 0.2 and 0.3, must tie.
TIE = 1e-12


def gram(x: Array, counts: Array = None) -> Array:
    """The inner products between members, in float64. Counts in one block are exact in float32."""
    if counts is not None:
        x = x * np.sqrt(counts).reshape(-1, *[1] * (x.ndim - 2))
    flat = x.reshape(len(x), -1)
    if flat.dtype == bool:
        flat = flat.astype(np.float32)
    return (flat @ flat.T).astype(np.float64)


def total(x: Array, counts: Array) -> Array:
    """The weighted sum over samples, on the last axis. A weight of 0 hides even an infinity."""
    if counts is None:
        return x.sum(axis=-1)
    return x[..., counts > 0] @ counts[counts > 0]


def mix(x: Array, weights: Array) -> Array:
    """The weighted sum over members. The weights are one per member, or members x samples."""
    return np.einsum("m,ms...->s..." if weights.ndim == 1 else "ms,ms...->s...", weights, x)


def mix_of_others(x: Array, weights: Array) -> Array:
    """For each member, the weighted mean of the rest.

    It adds up the members before and after it. Subtracting it from the total would lose digits.
    """

    def others(terms: Array) -> Array:
        sums = np.zeros_like(terms)
        np.cumsum(terms[:-1], axis=0, out=sums[1:])
        sums[:-1] += np.cumsum(terms[:0:-1], axis=0)[::-1]
        return sums

    weights = weights.reshape(-1, *[1] * (x.ndim - 1))
    return others(weights * x) / others(weights)


def tally(codes: Array, weights: Array, classes: int) -> Array:
    """The weight behind each class, as samples x classes. Weights may differ by sample."""
    n = codes.shape[1]
    cells = (codes + classes * np.arange(n)).ravel()
    spread = np.repeat(weights, n) if weights.ndim == 1 else weights.ravel()
    return np.bincount(cells, spread, n * classes).reshape(n, classes)


def vote_sizes(error_rates: Array) -> Array:
    """Factors that give a tie to the better members, and among equals to the first."""
    order = np.arange(len(error_rates)) / len(error_rates)
    return 1 - 1e-6 * (error_rates + order / 1000)


def leaders(votes: Array) -> Array:
    """A mask of samples x classes, true for the classes with the most weight."""
    most = votes[np.arange(len(votes)), votes.argmax(axis=1)]  # on short rows, max takes longer
    return votes >= most[:, None] - TIE


def winner(votes: Array) -> Array:
    """The class with the most weight, and the smallest of those that tie."""
    return np.argmax(leaders(votes), axis=1)


def winners(scores: Array) -> Array:
    """Each sample's class: the smallest of those that tie, and -1 where nobody votes."""
    top = scores.max(axis=0)
    # The largest of these countdowns is far faster than argmax, which works across the long axis.
    countdown = np.arange(len(scores), 0, -1, dtype=np.min_scalar_type(len(scores)))[:, None]
    chosen = len(scores) - ((scores >= top - TIE) * countdown).max(axis=0).astype(np.int32)
    chosen[top <= TIE] = -1
    return chosen


def ballots(codes: Array, weights: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Count the votes in short runs of samples, which stay in cache even with many classes.

    Each run is a slice, its codes renumbered from 0 in the same order, and their ``tally``.
    """
    m, n = codes.shape
    # With still shorter runs, threads would wait for the interpreter's lock.
    for rows in slices(n, max(16, 2**17 // m)):
        part, classes = compact(codes[:, rows])
        yield rows, part, tally(part, weights if weights.ndim == 1 else weights[:, rows], classes)


def compact(codes: Array) -> tuple[Array, int]:
    """Renumber each sample's codes from 0, in the same order. Also return how many there are."""
    m, n = codes.shape
    low, high = int(codes.min()), int(codes.max())
    if high - low < 2 * m:
        return codes.astype(np.int32) - low, high - low + 1
    # Each code carries its member in its low bits, since sorting is far faster than argsort.
    bits = m.bit_length()
    fits_in_32_bits = high - low < 2 ** (31 - bits)
    keys = codes.T.astype(np.int32 if fits_in_32_bits else np.int64, order="C")
    keys -= low
    keys <<= bits
    keys |= np.arange(m, dtype=keys.dtype)
    keys.sort(axis=1)
    ranks, ascending = np.zeros((n, m), np.int32), keys >> bits
    np.cumsum(ascending[:, 1:] != ascending[:, :-1], axis=1, dtype=np.int32, out=ranks[:, 1:])
    dense = np.empty(m * n, np.int32)
    dense[(keys & (2**bits - 1)) * n + np.arange(n)[:, None]] = ranks
    return dense.reshape(m, n), int(ranks[:, -1].max()) + 1


def agreements(codes: Array, counts: Array = None) -> Array:
    """For each pair of members, the number of samples on which they give the same label.

    A product of one-hot matrices would cost as much again for every class.
    """
    m, n = codes.shape
    if codes.size and int(codes.max()) - int(codes.min()) < 256:
        codes = codes.astype(np.uint8)  # wraps, but keeps equal and unequal apart
    if counts is not None:
        return np.stack([(codes == row) @ counts for row in codes])
    agreed = np.zeros((m, m))
    same = np.zeros((m, 64 * math.ceil(n / 64)), bool)  # whole 64-bit words, to count their bits
    for i in range(m - 1):
        np.equal(codes[i + 1 :], codes[i], out=same[i + 1 :, :n])
        words = np.packbits(same[i + 1 :]).view(np.uint64).reshape(m - i - 1, -1)
        agreed[i, i + 1 :] = np.bitwise_count(words).sum(axis=1)
    return agreed + agreed.T + n * np.eye(m)
