"""Copies among embeddings that are in shards. Only two shards meet at a time.

A shard is searched against what each earlier one keeps, and then against itself. That drops the
rows that one pass in order would drop, and never holds the pairs of a crowd.
"""

from collections.abc import Sequence
from functools import partial
from operator import getitem

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, concatenated, pieces
from diversa._core._errors import InputError, message
from diversa._core._progress import FINDING_DUPLICATES
from diversa.curate.duplicates._dropping import Dropping
from diversa.curate.duplicates._groups import LEFT_OUT
from diversa.curate.duplicates._searches import ROUND_OFF, KernelSearch, Search
from diversa.curate.duplicates._subjects import ByKernel, Groups, Subject
from diversa.dask._shards import Shards
from diversa.embed._encoder import check_one_model
from diversa.kernels._cosine import Cosine
from diversa.kinds._base import Evidence
from diversa.kinds._numbers import looked_at, threshold_for


class ShardedVectors(Subject):
    """``threshold`` is the user's, and ``is_named`` says that the user asked for the cosine."""

    def __init__(
        self, sets: Sequence[Shards], groups: Groups, threshold: float | None, *, is_named: bool
    ) -> None:
        self._sets, self.sizes = sets, [int(shards.bounds[-1]) for shards in sets]
        self._groups = groups(self.sizes)
        default = Cosine.duplicate_threshold if is_named else self._default()
        if default is None and threshold in (None, 1):
            raise InputError(
                f"the rows of {sets[0].name} are no embeddings of whole items, so only equal rows "
                "are copies, and a cluster does not look for those. Work on one machine, or pass "
                + message("a {--threshold} under 1 to go by their cosine.")
            )
        self.evidence = Evidence(None, default or 1)

    def search(self, method: str, threshold: float, lowest: float) -> Search:
        return _ByShard(self._sets, self._groups, method)

    def _default(self) -> float | None:
        shards, n = self._sets[0], self.sizes[0]
        models = [model for shards in self._sets for model in shards.models]
        check_one_model(models)
        are_known = len(models) == sum(len(shards.sizes) for shards in self._sets)
        windowed = any(model.get("windowed") for _, model in models)
        model = {**models[0][1], "windowed": windowed} if are_known else None
        rows = shards.by_shard(np.arange(n)[looked_at(n)])
        some = shards.workers.run(FINDING_DUPLICATES, getitem, shards.values, rows)
        for name, part in zip(shards.names, some, strict=True):
            if part.shape[1:] != some[0].shape[1:]:
                raise InputError(
                    f"{name} has other columns than {shards.names[0]}. Give all rows the same."
                )
        return threshold_for(concatenated(some), model)


class _ByShard(Search):
    def __init__(self, sets: Sequence[Shards], groups: Array, method: str) -> None:
        self._own, self._others = sets[0], sets[1] if len(sets) > 1 else None
        n = int(self._own.bounds[-1])
        super().__init__(np.arange(len(groups)), groups[:n], method)
        self.offset, self._other_groups = n if self._others else 0, groups[n:]

    def least(self, threshold: float) -> float:
        return threshold - ROUND_OFF

    def at(self, threshold: float, looser: Dropping | None = None) -> Dropping:
        own, dropping = self._own, Dropping.of_none(np.arange(self.n))
        # Each shard's groups, in which the rows that no later one may match are left out.
        groups, recalls = pieces(self.groups, own.bounds), [1.0]
        targets = self._others or own
        kept = pieces(self._other_groups, targets.bounds) if self._others else []
        for number, (name, values) in enumerate(zip(own.names, own.values, strict=True)):
            first, count = own.bounds[number], len(kept)
            rows = np.arange(first, own.bounds[number + 1])
            match = partial(_matches, self.method, threshold, name, groups[number])
            arguments = [values] * count, targets.names[:count], targets.values[:count], kept
            for start, found in zip(
                targets.bounds, own.workers.run(FINDING_DUPLICATES, match, *arguments), strict=False
            ):
                dropping.improve(rows, found.match + start + self.offset, found.similarity)
                recalls.append(found.recall)
            if self._others:
                continue
            among = partial(_among, self.method, threshold, name, groups[number])
            (found,) = own.workers.run(
                FINDING_DUPLICATES, among, [values], [dropping.match[rows] >= 0]
            )
            dropping.improve(rows, found.match + first, found.similarity)
            recalls.append(found.recall)
            kept.append(np.where(dropping.match[rows] < 0, groups[number], LEFT_OUT))
        is_copy = (dropping.match >= 0) & (self._others is None)
        return dropping._replace(
            roots=np.where(is_copy, dropping.match, dropping.roots), recall=min(recalls)
        )


def _search(sets: list[Array], groups: Array, method: str, threshold: float) -> KernelSearch:
    search = ByKernel(sets, Cosine(), lambda _: groups).search(method, threshold, threshold)
    assert isinstance(search, KernelSearch)
    return search


def _matches(
    method: str,
    threshold: float,
    name: str,
    groups: Array,
    values: Array,
    other_name: str,
    others: Array,
    other_groups: Array,
) -> Dropping:
    """Of a shard's rows among another's, which count from 0."""
    found = Dropping.of_none(np.arange(len(groups)))
    rows, targets = (np.flatnonzero(some != LEFT_OUT) for some in (groups, other_groups))
    if not (len(rows) and len(targets)):
        return found
    with _checks.about(f"{name} and {other_name}"):
        both = np.append(groups[rows], other_groups[targets])
        own = _search([values[rows], others[targets]], both, method, threshold).at(threshold)
    hit = np.flatnonzero(own.match >= 0)
    found.improve(rows[hit], targets[own.match[hit] - len(rows)], own.similarity[hit])
    return found._replace(recall=own.recall)


def _among(
    method: str, threshold: float, name: str, groups: Array, values: Array, is_dropped: Array
) -> Dropping:
    """Of a shard's rows. One that an earlier shard has dropped may have a nearer match here."""
    with _checks.about(name):
        found = _search([values], np.where(is_dropped, LEFT_OUT, groups), method, threshold).at(
            threshold
        )
        kept = np.flatnonzero((found.match < 0) & ~is_dropped & (groups != LEFT_OUT))
        search = _search([values], groups, method, threshold)
        nearer = search.nearest(np.flatnonzero(is_dropped), kept, threshold)
    found.improve(np.arange(len(groups)), nearer.match, nearer.similarity)
    return found
