"""Duplicates whose labels differ, and prompts whose answers do."""

from typing import Any

import numpy as np

from diversa._arrays import Array, slices
from diversa.curate._dropping import batched, clusters_of
from diversa.curate._screen import LEAF
from diversa.curate._searches import Search

#: A thousand copies under two labels would otherwise make a quarter of a million pairs.
MOST_PER_ROW = 16


def label_codes(members: dict[Any, Array], known: dict[Any, int]) -> Array:
    """A number per row. Labels that are not yet ``known`` are added to it."""
    codes = np.empty(sum(map(len, members.values())), int)
    for label, rows in members.items():
        codes[rows] = known.setdefault(label, len(known))
    return codes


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
    pairs, room = [], np.full(len(rows), MOST_PER_ROW)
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


def other_answers(same_prompts: Array, match: Array) -> Array:
    """A line for each kept row whose prompt an earlier one has: the first such row, then it."""
    kept = np.flatnonzero(match < 0)
    _, firsts, which = np.unique(same_prompts[kept], return_index=True, return_inverse=True)
    pairs = np.column_stack([kept[firsts[which]], kept])
    return _in_order(pairs[pairs[:, 0] != pairs[:, 1]])


def _in_order(pairs: Array) -> Array:
    return pairs[np.lexsort(pairs.T[::-1])]
