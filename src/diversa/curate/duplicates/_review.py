"""What helps to review duplicates: labels that conflict, and pairs around the threshold."""

from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array, slices
from diversa.curate.duplicates._dropping import Dropping, batched, clusters_of
from diversa.curate.duplicates._screen import LEAF
from diversa.curate.duplicates._searches import KernelSearch, Search
from diversa.kinds._base import ALMOST

# A thousand copies under two labels would otherwise make a quarter of a million pairs.
_MOST_PER_ROW = 16

# A preview tries the few of these thresholds that are next to the one asked for.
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


def preview_of(
    search: Search, threshold: float, dropping: Dropping
) -> tuple[list[Alternative], list[Pair]]:
    """``dropping`` is the outcome at ``threshold``."""
    lower = lower_thresholds(threshold)
    higher = [step for step in _LADDER if step > threshold][:_STEPS]
    kept = np.flatnonzero(search.is_searched & (dropping.match < 0))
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
                Alternative(step, int(np.sum(dropping.match >= 0)) + round(scale * more), False)
            )
    stricter = search.at_each(higher, dropping)
    alternatives += _counted(search, [threshold, *higher], [dropping, *stricter])
    is_under = near.similarity < search.least(threshold)
    pairs = _closest(search, dropping, dropping.match >= 0, threshold, dropped=True)
    pairs += _closest(search, near, is_under & (dropping.match < 0), threshold, dropped=False)
    return alternatives, sorted(pairs, key=lambda pair: -pair.similarity)


def lower_thresholds(threshold: float) -> list[float]:
    return [step for step in _LADDER if step < threshold][-_STEPS:] or [threshold / 2]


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


def conflicts_within(search: Search, roots: Array, codes: Array, threshold: float) -> Array:
    """A line per pair, in order, with the earlier row first."""
    pairs = [np.empty((0, 2), int)]
    is_mixed = np.isin(roots, roots[codes != codes[roots]])
    for members in batched(clusters_of(roots, is_mixed)):
        for part in slices(len(members), LEAF):
            rows, others = members[part], members[: part.stop]
            pairs += _with_earlier(search, rows, others, roots, codes, threshold)
    return _in_order(np.concatenate(pairs))


def _with_earlier(
    search: Search, rows: Array, others: Array, roots: Array, codes: Array, threshold: float
) -> list[Array]:
    pairs, room = [], np.full(len(rows), _MOST_PER_ROW)
    while len(rows) and len(others):
        if (codes[rows] == codes[rows[0]]).all():  # so that a huge cluster is soon done
            others = others[codes[others] != codes[rows[0]]]
        run, others = others[:LEAF], others[LEAF:]
        is_conflict = (run < rows[:, None]) & (codes[run] != codes[rows, None])
        if is_conflict.any():
            is_conflict &= search.are_alike(rows, run, roots, threshold)
        is_conflict &= is_conflict.cumsum(axis=1) <= room[:, None]
        later, earlier = np.nonzero(is_conflict)
        pairs.append(np.column_stack([run[earlier], rows[later]]))
        room -= is_conflict.sum(axis=1)
        rows, room = rows[room > 0], room[room > 0]
    return pairs


def other_answers(same_prompts: Array, kept: Array) -> Array:
    """A line for each kept row whose prompt an earlier one has: the first such row, then it."""
    _, firsts, which = np.unique(same_prompts[kept], return_index=True, return_inverse=True)
    pairs = np.column_stack([kept[firsts[which]], kept])
    return _in_order(pairs[pairs[:, 0] != pairs[:, 1]])


def _in_order(pairs: Array) -> Array:
    return pairs[np.lexsort(pairs.T[::-1])]
