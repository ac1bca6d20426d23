"""From the samples of a call to the search that suits them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import argument
from diversa.curate.duplicates._review import lower_thresholds
from diversa.curate.duplicates._searches import Against, Confirmed, Search, Within
from diversa.data.dataset._originals import items_of
from diversa.data.dataset._samples import Samples
from diversa.embed._encoder import are_pixels, is_fingerprint
from diversa.explain._pooling import similarity_on_host, similarity_with_other
from diversa.kernels._cosine import Cosine
from diversa.kernels._resolve import KernelLike
from diversa.kernels._samples import first_copies, joinable
from diversa.kernels._similarity import Similarity
from diversa.kinds._base import Confirmation, SearchedRows
from diversa.kinds._numbers import NUMBERS, are_embeddings
from diversa.kinds._registry import kind_of


class ByKernel:
    """For a kernel that the user named, which is applied as it is.

    ``sets`` has the samples, and any other set that they are held against.
    """

    def __init__(self, sets: list[Any], kernel: KernelLike) -> None:
        self._sets, self._kernel = sets, kernel

    @property
    def threshold(self) -> float:
        """The default."""
        return self._bound[0].kernel.duplicate_threshold

    def search(self, method: str, threshold: float, *, preview: bool) -> Search:
        return self._kernel_search(method, None)

    def same_prompts(self) -> Array | None:
        return None

    def _kernel_search(self, method: str, identities: Array | None) -> Search:
        similarity, n = self._bound
        search = Within if len(self._sets) == 1 else Against
        return search(similarity, self._same_values, n, method, identities)

    @cached_property
    def _bound(self) -> tuple[Similarity, int]:
        """The similarity of all rows, and how many of them are the samples."""
        if len(self._sets) == 1:
            similarity = similarity_on_host(self._kernel, self._sets[0])
            return similarity, similarity.n
        samples, against = self._sets
        return similarity_with_other(self._kernel, samples, against, argument("against"))

    @cached_property
    def _same_values(self) -> Array:
        return first_copies(self._bound[0])


class ByEvidence(ByKernel):
    """For the default kernel, which only proposes. ``parts`` has each Dataset's contents."""

    def __init__(self, sets: list[Any], kernel: KernelLike, parts: list[Samples | None]) -> None:
        self._given, self._parts = _checked(sets), parts
        kinds = [
            part.kind if part else kind_of(x) for part, x in zip(parts, self._given, strict=True)
        ]
        are_lists = [isinstance(x, list) for x in self._given]
        kind = kinds[0] if len(set(kinds)) == 1 or all(are_lists) else NUMBERS
        models = [part.embedding if part else None for part in parts]
        model = models[0] if all(models) else None
        searched = [kind.searched(x, model) for x in self._given]
        if kind == NUMBERS and not (model or any(are_lists) or are_embeddings(searched[0])):
            kernel = Cosine(zero="together")  # zeros are values like any others
        super().__init__(searched, kernel)
        if len(set(are_lists)) > 1:
            _ = self._bound  # which says what is wrong
        self._sizes = [len(x) if isinstance(x, list) else x.shape[0] for x in self._given]
        rows = SearchedRows(
            n=sum(self._sizes),
            n_others=self._sizes[1] if len(sets) > 1 else None,
            values=searched[0],
            is_embedded=not (any(are_lists) or are_pixels(model) or is_fingerprint(model)),
            model=model,
            items=self._items,
            same_values=lambda: self._same_values,
            alike=lambda row, other: self._bound[0].paired(np.array([row]), np.array([other]))[0],
        )
        self._evidence = kind.evidence(rows)

    @property
    def threshold(self) -> float:
        return self._evidence.threshold

    def search(self, method: str, threshold: float, *, preview: bool) -> Search:
        evidence = self._evidence
        if not isinstance(evidence, Confirmation):
            return self._kernel_search(method, evidence.firsts)
        lowest = lower_thresholds(threshold)[0] if preview else threshold
        return Confirmed(
            evidence, lambda: self._bound[0], self._sizes[0], method, threshold, lowest
        )

    def same_prompts(self) -> Array | None:
        return self._evidence.same_prompts()

    def _items(self, rows: Sequence[int]) -> Iterator[tuple[int, Any]]:
        start = 0
        for part, given, size in zip(self._parts, self._given, self._sizes, strict=True):
            own = [row - start for row in rows if start <= row < start + size]
            listed = ((i, given[i] if isinstance(given, list) else None) for i in own)
            items = items_of(part, own) if part else listed
            yield from ((start + sample, item) for sample, item in items)
            start += size


def _checked(sets: list[Any]) -> list[Any]:
    """Each as a list of items, or as rows of numbers on the host."""
    if len(sets) == 1:
        return [joinable(sets[0], scalars=True)]
    checked = []
    for name, samples in zip(("samples", argument("against")), sets, strict=True):
        with _checks.about(name):
            checked.append(joinable(samples, scalars=True))
    return checked
