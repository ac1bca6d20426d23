"""Which samples may still be picked, and which of them is best."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, Rows
from diversa._core._errors import InputError, argument

# Samples are taken from the lowest rank that has any.
NEW, DUPLICATE, BARRED = 0, 1, 2
# Merits this close are equal but for round-off.
_TIE = 1e-12


class Rules:
    """``members`` are the rows of each group. A row in none has no quota.

    With a ``tradeoff``, quality is added to diversity, and else it multiplies it.
    """

    def __init__(
        self,
        n: int,
        k: int,
        quality: Array | None,
        members: dict[Any, Array] | None,
        quota: Any,
        chosen: Array,
        barred: Rows = slice(0),
        tradeoff: float | None = None,
    ) -> None:
        self.k, self.chosen = k, chosen
        self.picks: list[int] = []
        self.ranks = np.full(n, NEW, np.int8)
        self.ranks[barred] = BARRED
        self.tradeoff = tradeoff
        self._quality = _scaled(quality, tradeoff)
        self._total_quality = 0.0
        self._members = list((members or {}).values())
        self._groups = np.full(n, -1)
        for group, rows in enumerate(self._members):
            self._groups[rows] = group
        # Without a quota, all groups are filled to one level, and this many of them one above it.
        self._extras = 0
        level, extras = quota, 0
        if self._members and quota is None:
            level, extras = self._level()
        self._room = _quotas(members or {}, level + 1 if extras else level)
        self._close_full_groups()
        for row in chosen:
            self.take(int(row))
        self._extras = extras
        self._check_enough()

    @property
    def left(self) -> int:
        return len(self.chosen) + self.k - len(self.picks)

    def take(self, row: int) -> None:
        self.picks.append(row)
        self.ranks[row] = BARRED
        if self._quality is not None:
            self._total_quality += self._quality[row]
        group = self._groups[row]
        if group < 0:
            return
        self._room[group] -= 1
        if self._room[group] <= 0:
            self.ranks[self._members[group]] = BARRED
            self._extras -= 1
            if not self._extras:
                self._room -= 1
                self._close_full_groups()

    def mark_duplicates(self, rows: Array) -> None:
        self.ranks[rows] = np.maximum(self.ranks[rows], DUPLICATE)

    def merits(self, rows: Rows, costs: Array) -> Array:
        """For the Vendi score: the set's size times its objective, less a constant.

        That is ln(mean quality x score), or (1 - tradeoff) mean quality + tradeoff ln(score).
        """
        if self._quality is None:
            return -costs
        if self.tradeoff is not None:
            return self._quality[rows] - self.tradeoff * costs
        if self._total_quality:
            gains = np.log1p(self._quality[rows] / self._total_quality)
        else:
            gains = np.log(self._quality[rows] + 1e-300)
        return (len(self.picks) + 1) * gains - costs

    def worths(self, rows: Rows, gains: Array) -> Array:
        """For the other objectives, from gains of about 1 at most."""
        if self._quality is None:
            return gains
        if self.tradeoff is None:
            return self._quality[rows] * gains
        return self._quality[rows] + self.tradeoff * gains

    def best(self, rows: Rows, costs: Array, rank: int) -> int | None:
        return self.first_best(rows, self.merits(rows, costs), rank)

    def first_best(self, rows: Rows, merits: Array, rank: int) -> int | None:
        """Its position in ``rows``: the first of equals. None if no row there has this rank."""
        merits = np.where(self.ranks[rows] == rank, merits, -np.inf)
        top = float(merits[merits.argmax()])
        return int((merits >= top - _TIE * (1 + abs(top))).argmax()) if top > -np.inf else None

    def promising(self, rows: Array, count: int) -> Array:
        """The first of these rows, and the best by quality."""
        if self._quality is None:
            return rows[:count]
        by_quality = np.argsort(-self._quality[rows], kind="stable")
        return np.union1d(rows[:count], rows[by_quality[: count // 4]])

    def _close_full_groups(self) -> None:
        for group in np.flatnonzero(self._room <= 0).tolist():
            self.ranks[self._members[group]] = BARRED

    def _level(self) -> tuple[int, int]:
        """The highest level that k picks can fill all groups to, and the picks left over."""
        sizes, held = self._per_group(slice(None)), self._per_group(self.chosen)

        def needed(level: int) -> int:
            return int(np.clip(level - held, 0, sizes - held).sum())

        level = bisect_right(range(sizes.max() + 1), self.k, key=needed) - 1
        return level, self.k - needed(level)

    def _per_group(self, rows: Rows) -> Array:
        return np.bincount(self._groups[rows] + 1, minlength=len(self._members) + 1)[1:]

    def _check_enough(self) -> None:
        free = np.flatnonzero(self.ranks != BARRED)
        if not self._members and len(free) >= self.k:
            return
        within = np.clip(self._room, 0, self._per_group(free)).sum()
        most = within + np.count_nonzero(self._groups[free] < 0)
        if most >= self.k:
            return
        problem = argument("k", "-k") + f" is {self.k:,}, but only {most:,} samples can be picked"
        if any(self._room < self._per_group(slice(None)) - self._per_group(self.chosen)):
            raise InputError(problem + " within the quotas. Raise them, or lower k.")
        raise InputError(problem + ". Lower k.")


def _scaled(quality: Array | None, tradeoff: float | None) -> Array | None:
    """To 1 at most. With a tradeoff, from 0 to the weight that it leaves to quality."""
    if quality is None:
        return None
    if tradeoff is None:
        return quality / quality.max() if quality.any() else None
    above_worst = quality / 2 - quality.min() / 2  # halves cannot overflow
    return above_worst * ((1 - tradeoff) / (above_worst.max() or 1))


def _quotas(members: dict[Any, Array], quota: Any) -> Array:
    if not isinstance(quota, Mapping):
        return np.array([_checks.whole(quota, argument("quota"), 0) for _ in members], int)
    for label in quota:
        if label not in members:
            raise InputError(f"quota names {label!r}, which is no group. Check the labels.")
    limits = (quota.get(label, len(rows)) for label, rows in members.items())
    return np.array([_checks.whole(limit, "a group's quota", 0) for limit in limits], int)
