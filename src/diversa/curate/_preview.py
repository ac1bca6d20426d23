"""What helps to choose a threshold: the pairs around it, and what others would drop."""

from typing import NamedTuple

import numpy as np

from diversa._arrays import Array
from diversa.curate._dropping import Dropping
from diversa.curate._searches import KernelSearch, Search
from diversa.kinds._base import ALMOST

_LADDER = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 1.0)
_STEPS, _PAIRS_PER_SIDE = 2, 3
# A search at a lower threshold rules few pairs out, so it is run in full only up to this many.
_MOST_PAIRS = 2e8
_PROBES = 2000


class Alternative(NamedTuple):
    """How many rows a threshold would drop."""

    threshold: float
    redundant: int
    exact: bool


class Pair(NamedTuple):
    """A row, and the one that it duplicates or nearly does."""

    row: int
    match: int
    similarity: float
    dropped: bool


def lower_thresholds(threshold: float) -> list[float]:
    return [step for step in _LADDER if step < threshold][-_STEPS:] or [threshold / 2]


def preview_of(
    search: Search, threshold: float, dropping: Dropping
) -> tuple[list[Alternative], list[Pair]]:
    """``dropping`` is the outcome at ``threshold``."""
    lower = lower_thresholds(threshold)
    higher = [step for step in _LADDER if step > threshold][:_STEPS]
    kept = np.flatnonzero(dropping.match < 0)
    if not isinstance(search, KernelSearch) or search.pairs <= _MOST_PAIRS:
        looser = search.at_each(lower)
        alternatives, near = _counted(search, lower, looser), looser[-1]
    else:
        probes = np.sort(np.random.default_rng(0).permutation(kept)[:_PROBES])
        near, scale = search.nearest(probes, kept, lower[0]), len(kept) / max(len(probes), 1)
        alternatives = []
        for step in lower:
            # Within one set this errs high, since a row's match may itself be dropped.
            more = np.count_nonzero(near.similarity >= search.least(step))
            alternatives.append(
                Alternative(step, search.n - len(kept) + round(scale * more), False)
            )
    stricter = search.at_each(higher, dropping)
    alternatives += _counted(search, [threshold, *higher], [dropping, *stricter])
    is_under = near.similarity < search.least(threshold)
    pairs = _closest(search, dropping, dropping.match >= 0, threshold, dropped=True)
    pairs += _closest(search, near, is_under & (dropping.match < 0), threshold, dropped=False)
    return alternatives, sorted(pairs, key=lambda pair: -pair.similarity)


def _counted(
    search: Search, thresholds: list[float], outcomes: list[Dropping]
) -> list[Alternative]:
    return [
        Alternative(threshold, int(np.count_nonzero(outcome.match >= 0)), search.method == "exact")
        for threshold, outcome in zip(thresholds, outcomes, strict=True)
    ]


def _closest(
    search: Search, outcome: Dropping, is_wanted: Array, threshold: float, *, dropped: bool
) -> list[Pair]:
    """Of the wanted rows' pairs, those nearest to the threshold."""
    rows = np.flatnonzero(is_wanted)
    most = ALMOST if threshold == 1 and not dropped else 1.0  # so that it is not shown as 1
    gaps = np.abs(outcome.similarity[rows] - threshold)
    return [
        Pair(
            row=int(row),
            match=int(outcome.match[row]) - search.offset,
            similarity=min(float(outcome.similarity[row]), most),
            dropped=dropped,
        )
        for row in rows[np.argsort(gaps, kind="stable")[:_PAIRS_PER_SIDE]]
    ]
