"""Counting votes. Labels are integer codes, members x samples."""

import numpy as np

from diversa._arrays import Array

# Weights that are equal on paper, such as 0.1 + 0.2 and 0.3, must tie.
TIE = 1e-12


def tally(codes: Array, weights: Array, classes: int) -> Array:
    """samples x classes: the weight behind each class. Weights may differ by sample."""
    n = codes.shape[1]
    cells = (codes + classes * np.arange(n)).ravel()
    spread = np.broadcast_to(weights.reshape(len(codes), -1), codes.shape).ravel()
    return np.bincount(cells, spread, n * classes).reshape(n, classes)


def winner(votes: Array) -> Array:
    """The class with the most weight, and the smallest of those that tie."""
    return np.argmax(votes >= votes.max(axis=1, keepdims=True) - TIE, axis=1)


def compact(codes: Array) -> tuple[Array, int]:
    """Codes from 0 in the same order within each sample, and few enough to tally."""
    low, high = int(codes.min(initial=0)), int(codes.max(initial=0))
    if high - low < 2 * len(codes):
        return codes.astype(np.int32) - low, high - low + 1
    order = np.argsort(codes, axis=0)
    ascending = np.take_along_axis(codes, order, axis=0)
    ranks = np.zeros(codes.shape, np.int32)
    np.cumsum(ascending[1:] != ascending[:-1], axis=0, out=ranks[1:])
    dense = np.empty_like(ranks)
    np.put_along_axis(dense, order, ranks, axis=0)
    return dense, int(ranks[-1].max(initial=0)) + 1


def agreements(codes: Array) -> Array:
    """members x members: the samples on which two members give the same label.

    A product of one-hot matrices would cost as much again for every class.
    """
    m, n = codes.shape
    if codes.size and int(codes.max()) - int(codes.min()) < 256:
        codes = codes.astype(np.uint8)  # wraps, but keeps equal and unequal apart
    counts = np.zeros((m, m))
    same = np.zeros((m, -(-n // 64) * 64), bool)
    for i in range(m - 1):
        np.equal(codes[i + 1 :], codes[i], out=same[i + 1 :, :n])
        words = np.packbits(same[i + 1 :]).view(np.uint64).reshape(m - i - 1, -1)
        counts[i, i + 1 :] = np.bitwise_count(words).sum(axis=1)
    return counts + counts.T + n * np.eye(m)
