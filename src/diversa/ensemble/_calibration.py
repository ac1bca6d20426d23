"""Whether predictions mean what they say: a confidence of 80% should be right 80% of the time."""

from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble._blend import Blend, winners

_BINS = 10


class Reliability(NamedTuple):
    """The points of a reliability diagram. Bins with under 1% of the samples are left out."""

    #: Per bin, the mean confidence or the mean predicted value.
    stated: Array
    #: Per bin, the accuracy or the mean target.
    observed: Array
    #: The mean distance between the two, by the bins' sizes. For classes, that is the ECE.
    error: float


def of_members(blend: Blend) -> list[Reliability]:
    """Each member's reliability. The list is empty for votes, which state no confidence."""
    if blend.kind == "votes":
        return []
    m = len(blend)
    return [_reliability(blend, scores) for scores in blend.moves(np.full(m, 1 / m), np.ones(m))]


def of_ensemble(blend: Blend, weights: Array) -> Reliability:
    """The ensemble's reliability. A vote's confidence is the winner's share of it."""
    return _reliability(blend, blend.scores(weights))


def _reliability(blend: Blend, scores: Array) -> Reliability:
    if blend.kind == "values":
        stated, observed = scores.ravel(), blend.truth.ravel()
        edges = np.quantile(stated, np.arange(1, _BINS) / _BINS)
    else:
        totals = scores.sum(axis=0)  # under 1 where members abstain
        stated = scores.max(axis=0) / np.where(totals > 0, totals, 1)
        observed = winners(scores) == blend.truth
        edges = np.arange(1, _BINS) / _BINS + 1e-6
    bins = np.searchsorted(edges, stated)
    shares = np.resize(blend.shares, len(stated))  # repeated for each output
    sizes = np.bincount(bins, shares)
    stated = np.bincount(bins, shares * stated)
    observed = np.bincount(bins, shares * observed)
    error = float(np.abs(stated - observed).sum() / sizes.sum())
    filled = sizes >= 0.01 * sizes.sum()  # a few samples would only draw their noise
    return Reliability(stated[filled] / sizes[filled], observed[filled] / sizes[filled], error)
