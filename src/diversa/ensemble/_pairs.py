"""Losses on pairs of members. Their weighted mean equals member loss minus diversity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array, slices
from diversa.ensemble._sums import gram


class Pairs(NamedTuple):
    """Each pair's mean loss, members x members, over the samples that both members held out."""

    losses: Array
    #: How many samples that is. Where it is 0, the loss is 0 too.
    counts: Array


def pair_losses(
    pair_sums: Callable[[Array, Array], Array], evidence: Array, mask: Array, counts: Array = None
) -> Pairs:
    """The mean loss of each pair, from ``pair_sums`` of each block of the evidence.

    ``counts`` are the samples' weights. They reach ``pair_sums`` through the mask, as a square root
    for each member of a pair.
    """
    m, n = evidence.shape[:2]
    sums = np.zeros((m, m))
    totals = np.zeros((m, m))
    for rows in slices(n, max(64, 2**20 // evidence[:, 0].size)):
        held_out = None if mask is None else mask[:, rows]
        if counts is not None:
            held_out = np.sqrt(counts[rows]) * (np.ones((m, 1)) if mask is None else held_out)
        block = evidence[:, rows]
        sums += pair_sums(block, held_out)
        totals += block.shape[1] if held_out is None else gram(held_out)
    return Pairs(sums / np.where(totals > 0, totals, 1), totals)


def residual_pair_sums(residuals: Array, mask: Array) -> Array:
    """The sums of the pair loss (h - y)(h' - y). Residuals are members x samples x outputs."""
    residuals = residuals.astype(np.float64, copy=False)
    return gram(residuals if mask is None else residuals * mask[:, :, None]) / residuals.shape[2]
