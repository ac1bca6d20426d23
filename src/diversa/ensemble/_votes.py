"""Counting votes. Labels are integer codes, members x samples."""

import math
from collections.abc import Iterator

import numpy as np

from diversa._core._arrays import Array, slices

# Weights that are equal on paper, such as 0.1 + 0.2 and 0.3, must tie.
TIE = 1e-12


def tally(codes: Array, weights: Array, classes: int) -> Array:
    """The weight behind each class, as samples x classes. Weights may differ by sample."""
    n = codes.shape[1]
    cells = (codes + classes * np.arange(n)).ravel()
    spread = np.repeat(weights, n) if weights.ndim == 1 else weights.ravel()
    return np.bincount(cells, spread, n * classes).reshape(n, classes)


def leaders(votes: Array) -> Array:
    """A mask of samples x classes, true for the classes with the most weight."""
    most = votes[np.arange(len(votes)), votes.argmax(axis=1)]  # on short rows, max takes longer
    return votes >= most[:, None] - TIE


def winner(votes: Array) -> Array:
    """The class with the most weight, and the smallest of those that tie."""
    return np.argmax(leaders(votes), axis=1)


def ballots(codes: Array, weights: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Count the votes in short runs of samples, which stay in cache even with many classes.

    Each run is a slice, its codes renumbered from 0 in the same order, and their ``tally``.
    """
    m, n = codes.shape
    # With still shorter runs, threads would wait for the interpreter's lock.
    for rows in slices(n, max(16, 2**17 // m)):
        part, classes = _compact(codes[:, rows])
        yield rows, part, tally(part, weights if weights.ndim == 1 else weights[:, rows], classes)


def _compact(codes: Array) -> tuple[Array, int]:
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
