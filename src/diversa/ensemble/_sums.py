"""Sums over members, which are on the first axis. Samples are on the second."""

import numpy as np

from diversa._core._arrays import Array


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
