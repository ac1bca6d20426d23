"""The samples of a search, and what decides which of them are copies: a kernel, or their kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import argument
from diversa._core._spool import Picked, Strings
from diversa.curate.duplicates._gaps import apart, without_gaps
from diversa.curate.duplicates._groups import firsts_in, in_groups
from diversa.curate.duplicates._searches import Against, Confirmed, Search, Within
from diversa.data.dataset._originals import items_of
from diversa.data.dataset._samples import Samples
from diversa.embed._encoder import are_pixels, is_fingerprint
from diversa.explain._pooling import similarity_on_host, similarity_with_other
from diversa.kernels._cosine import Cosine
from diversa.kernels._resolve import KernelLike
from diversa.kernels._samples import first_copies, joinable
from diversa.kernels._similarity import Similarity
from diversa.kinds._base import Confirmation, Evidence, SearchedRows
from diversa.kinds._numbers import NUMBERS, are_embeddings
from diversa.kinds._registry import kind_of

#: From the numbers of rows in the sets, a number for the group of each row.
Groups = Callable[[Sequence[int]], Array]


class Subject(ABC):
    """Some samples, and perhaps another set that they are held against."""

    #: The number of rows in each set.
    sizes: list[int]
    evidence: Evidence

    @abstractmethod
    def search(self, method: str, threshold: float, lowest: float) -> Search:
        """``lowest`` is the lowest threshold that the search will be asked for."""


class ByKernel(Subject):
    """For a kernel that the user named, which is applied as it is."""

    def __init__(self, sets: list[Any], kernel: KernelLike, groups: Groups) -> None:
        self._sets, self._kernel = sets, kernel
        similarity, n = self._whole
        self.sizes = [n, similarity.n - n][: len(sets)]
        self._groups = groups(self.sizes)
        self.evidence = Evidence(None, similarity.kernel.duplicate_threshold)

    def search(self, method: str, threshold: float, lowest: float) -> Search:
        groups, identities = self._groups, self.evidence.firsts
        identities = None if identities is None else firsts_in(groups, identities)
        search = Within if len(self._sets) == 1 else Against
        return search(
            self._grouped(), self._same_values, groups[: self.sizes[0]], method, identities
        )

    def _grouped(self) -> Similarity:
        return in_groups(self._whole[0], self._groups)

    @cached_property
    def _whole(self) -> tuple[Similarity, int]:
        """The similarity of all rows, and how many of them are the samples."""
        samples, *others = (list(x) if isinstance(x, Strings | Picked) else x for x in self._sets)
        if others:
            return similarity_with_other(self._kernel, samples, others[0], argument("against"))
        similarity = similarity_on_host(self._kernel, samples)
        return similarity, similarity.n

    @cached_property
    def _same_values(self) -> Array:
        return firsts_in(self._groups, first_copies(self._whole[0]))


class ByEvidence(ByKernel):
    """For the default kernel, which only proposes. ``parts`` has each Dataset's contents."""

    def __init__(
        self,
        sets: list[Any],
        kernel: KernelLike,
        groups: Groups,
        parts: list[Samples | None],
        encode: Callable[[list[str]], Array] | None,
        *,
        is_corpus: bool,
    ) -> None:
        sets, with_gaps = without_gaps(sets, parts)
        self._given, self._parts = _checked(sets), parts
        kinds = [
            part.kind if part else kind_of(x) for part, x in zip(parts, self._given, strict=True)
        ]
        are_lists = [isinstance(x, Sequence) for x in self._given]
        kind = kinds[0] if len(set(kinds)) == 1 or all(are_lists) else NUMBERS
        models = [part.embedding if part else None for part in parts]
        model = models[0] if all(models) else None
        searched = [kind.searched(x, model) for x in self._given]
        if kind == NUMBERS and not (model or any(are_lists) or are_embeddings(searched[0])):
            kernel = Cosine(zero="together")  # zeros are values like any others
        self._sets, self._kernel = searched, kernel
        if len(set(are_lists)) > 1:
            _ = self._whole  # which says what is wrong
        self.sizes = [len(x) if isinstance(x, Sequence) else x.shape[0] for x in self._given]
        self._groups = apart(groups(self.sizes), with_gaps)
        rows = SearchedRows(
            n=sum(self.sizes),
            n_others=self.sizes[1] if len(sets) > 1 else None,
            values=searched[0],
            is_embedded=not (any(are_lists) or are_pixels(model) or is_fingerprint(model)),
            model=model,
            items=self._items,
            same_values=lambda: self._same_values,
            alike=lambda row, other: self._whole[0].paired(np.array([row]), np.array([other]))[0],
            strings=[p.strings if p else x for p, x in zip(parts, self._given, strict=True)],
            groups=self._groups,
            encode=encode,
            is_corpus=is_corpus,
        )
        self.evidence = kind.evidence(rows)

    def search(self, method: str, threshold: float, lowest: float) -> Search:
        if not isinstance(self.evidence, Confirmation):
            return super().search(method, threshold, lowest)
        groups = self._groups[: self.sizes[0]]
        return Confirmed(self.evidence, self._grouped, groups, method, threshold, lowest)

    def _items(self, rows: Sequence[int]) -> Iterator[tuple[int, Any]]:
        start = 0
        for part, given, size in zip(self._parts, self._given, self.sizes, strict=True):
            own = [row - start for row in rows if start <= row < start + size]
            listed = ((i, given[i] if isinstance(given, list) else None) for i in own)
            items = items_of(part, own) if part else listed
            yield from ((start + sample, item) for sample, item in items)
            start += size


def _checked(sets: list[Any]) -> list[Any]:
    """Each as a list of items, or as rows of numbers on the host."""

    def checked_one(samples: Any) -> Any:
        return samples if isinstance(samples, Strings | Picked) else joinable(samples, scalars=True)

    if len(sets) == 1:
        return [checked_one(sets[0])]
    checked = []
    for name, samples in zip(("samples", argument("against")), sets, strict=True):
        with _checks.about(name):
            checked.append(checked_one(samples))
    return checked
