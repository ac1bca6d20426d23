"""Member loss minus diversity is also the mean of a loss on pairs of members."""

from typing import NamedTuple

import numpy as np

from diversa._arrays import Array, slices
from diversa.ensemble._losses import Loss, gram


class Pairs(NamedTuple):
    """members x members: the mean pair loss, over the samples that both members held out."""

    losses: Array
    #: How many samples that is. Where it is 0, the loss is 0 too.
    counts: Array


def pair_losses(loss: Loss, evidence: Array, mask: Array) -> Pairs:
    m, n = evidence.shape[:2]
    sums, counts = np.zeros((m, m)), np.full((m, m), float(n) if mask is None else 0.0)
    for rows in slices(n, max(64, 2**20 // evidence[:, 0].size)):
        held_out = None if mask is None else mask[:, rows]
        sums += _sums(loss, evidence[:, rows], held_out)
        counts += 0 if mask is None else gram(held_out)
    return Pairs(sums / np.maximum(counts, 1), counts)


def _sums(loss: Loss, evidence: Array, mask: Array) -> Array:
    if loss.name == "zero_one":  # both err
        return gram(evidence != 0 if mask is None else (evidence != 0) & mask)
    if loss.name == "squared":  # (h - y)(h' - y)
        return gram(evidence if mask is None else evidence * mask[:, :, None]) / evidence.shape[2]
    # -(ln p + ln p') / 2 - (p - p')^2 / (4 m^2). With a mask, m is 1: the pool's largest
    # probability would bring in members that trained on the sample.
    ratios = evidence / evidence.max(axis=0) if mask is None else evidence
    held_out = np.ones_like(evidence) if mask is None else mask.astype(np.float64)
    own = ((-np.log(evidence) / 2 - ratios**2 / 4) * held_out) @ held_out.T
    return own + own.T + gram(ratios * held_out) / 2
