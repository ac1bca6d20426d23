"""Farthest first: each pick is the sample least like its nearest earlier pick.

A sample's distance never grows. So picks come from a shortlist for as long as they beat what the
rest last had, and only then are all samples compared with them, in one product.
"""

import numpy as np

from diversa import _progress
from diversa._arrays import Array
from diversa.curate._cover import Cover, mark_duplicates
from diversa.curate._rules import Rules
from diversa.kernels._base import Similarity

_SHORTLIST = 1024


def pick(similarity: Similarity, rules: Rules) -> None:
    cover = Cover(similarity, rules)
    while rules.left:
        cover.update()
        _pick_from_shortlist(cover, rules)
        _progress.report("Selecting", rules.k - rules.left, rules.k)


def _pick_from_shortlist(cover: Cover, rules: Rules) -> None:
    rank = rules.ranks.min()
    rows = np.flatnonzero(rules.ranks == rank)
    bar, last_row = -np.inf, 0
    if len(rows) > _SHORTLIST:
        worths = rules.worths(rows, _distances(cover.values[rows]))
        bar = np.partition(worths, -_SHORTLIST)[-_SHORTLIST]
        level = rows[worths == bar][:_SHORTLIST]
        rows, last_row = np.union1d(rows[worths > bar], level), level[-1]
    nearest = cover.values[rows]
    # A slice spares a copy of the samples at each pick.
    columns = slice(None) if len(rows) == len(cover.values) else rows
    while rules.left:
        worths = rules.worths(rows, _distances(nearest))
        j = rules.first_best(rows, worths, rank)
        if j is None:
            return
        beats_the_rest = (worths[j], -rows[j]) >= (bar, -last_row)
        if not beats_the_rest and len(rules.picks) > cover.seen:
            return
        row = int(rows[j])
        rules.take(row)
        alike = cover.block(slice(row, row + 1), columns)[0]
        np.maximum(nearest, alike, out=nearest)
        mark_duplicates(cover.similarity, rules, rows, alike, rows[j : j + 1])


def _distances(similarities: Array) -> Array:
    return np.maximum(np.subtract(1, similarities, dtype="float64"), 0)
