"""Rows that are compared only within their groups."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from diversa._core._arrays import Array, Precision, first_equal, pieces, runs_of
from diversa.curate.duplicates._screen import LEAF
from diversa.explain._pooling import members_of
from diversa.kernels._similarity import Block, Similarity, Vicinity

#: The group of a row that is not searched.
LEFT_OUT = -1


def codes_of(name: str, *sets: tuple[Any, int]) -> Array:
    """A number for the value of each row. Each set is its values, and the number of its rows."""
    known: dict[Any, int] = {}
    coded = [np.empty(n, int) for _, n in sets]
    for codes, (values, n), whose in zip(coded, sets, ("", "against's "), strict=False):
        for value, rows in members_of(values, n, whose + name).items():
            codes[rows] = known.setdefault(value, len(known))
    return np.concatenate(coded)


def firsts_in(groups: Array, firsts: Array) -> Array:
    """For each row, its first copy in its own group."""
    if not groups.any():
        return firsts
    return np.where(groups == LEFT_OUT, np.arange(len(groups)), first_equal(firsts, groups))


def in_groups(similarity: Similarity, groups: Array) -> Similarity:
    return _InGroups(similarity, groups) if groups.max() > 0 else similarity


def searched_together(similarity: Similarity, rows: Array) -> Iterator[Array]:
    """These rows in parts, none of which has anything in common with another."""
    if not isinstance(similarity, _InGroups):
        yield rows
        return
    rows = rows[np.argsort(similarity.groups[rows], kind="stable")]
    starts, _ = runs_of(similarity.groups[rows])
    # Small groups share a call of the kernel.
    bounds = np.append(starts[runs_of(starts // (LEAF // 4))[0]], len(rows))
    yield from map(np.sort, pieces(rows, bounds))


class _InGroups(Similarity):
    """For searches, to which rows of different groups are not alike at all."""

    def __init__(self, whole: Similarity, groups: Array) -> None:
        super().__init__(whole.kernel, whole.data, None)
        self._whole, self.groups = whole, groups

    def blocks(self, precision: Precision) -> Block:
        every = np.arange(self.n)
        return lambda rows, columns: self.between(every[rows], every[columns])

    def between(self, rows: Array, columns: Array) -> Array:
        is_in_group = self.groups[rows, None] == self.groups[columns]
        return np.where(is_in_group, self._whole.between(rows, columns), -1)

    def paired(self, rows: Array, columns: Array) -> Array:
        is_in_group = self.groups[rows] == self.groups[columns]
        return np.where(is_in_group, self._whole.paired(rows, columns), -1)

    @property
    def sameness(self) -> float:
        return self._whole.sameness

    def vicinity(self, similarity: float) -> Vicinity | None:
        return self._whole.vicinity(similarity)
