"""Near-duplicates: from the samples of a call, through the search that suits them, to a result."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, count, data_frame, fields_for_json
from diversa._core._errors import InputError, argument, message
from diversa.curate.duplicates._dropping import clusters_of
from diversa.curate.duplicates._neighbors import METHODS
from diversa.curate.duplicates._review import (
    Alternative,
    Pair,
    conflicts_within,
    label_codes,
    lower_thresholds,
    other_answers,
    preview_of,
)
from diversa.curate.duplicates._searches import Against, Confirmed, Search, Within
from diversa.data.dataset._binding import Bound, bind, is_name, together
from diversa.data.dataset._dataset import Dataset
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

_LISTED = 8


@dataclass(frozen=True, eq=False)
class Duplicates(Tabular):
    """Samples that are linked by similarities of at least ``threshold``.

    Attributes
    ----------
    clusters
        The rows of each cluster, the largest first. Links form chains, so the two ends of a large
        cluster may be less alike than the threshold. Among texts and images, a cluster is a kept
        row and its copies. There are none with ``against``.
    keep
        The rows that remain if, in order, each is dropped that duplicates a row already kept. No
        two of them are duplicates, and every dropped row has a duplicate among them. With
        ``against``, the rows that duplicate nothing there.
    redundant
        How many rows are dropped.
    threshold
        The similarity from which two samples counted as duplicates.
    match, similarity
        For a dropped row, the most alike of the rows kept before it, or of those of ``against``,
        and how alike they are. For a kept row, -1 and NaN.
    conflicts
        A line for each pair of duplicates whose labels differ: the earlier row, then the later. A
        row is listed with at most 16 earlier ones. With ``against``: a row, then its match.
        Without labels, a line for each pair of kept rows with one prompt and different answers.
    exact, recall
        False for the approximate method, and its estimate of the share of duplicates that it found.
    alternatives
        With ``preview``, for this threshold and a few around it: the ``threshold``, how many rows
        are ``redundant`` there, and whether that count is ``exact``.
    borderline
        With ``preview``, the pairs just over and just under the threshold. Each has a ``row``, its
        ``match``, their ``similarity``, and whether the row is ``dropped``.

    Examples
    --------
    >>> import diversa as dv
    >>> copies = dv.duplicates(["Top up", "Where is my card?", "top up!"])
    >>> copies.redundant, copies.keep, copies.clusters
    (1, array([0, 1]), [array([0, 2])])
    """

    clusters: list[Array] = field(repr=False)
    keep: Array = field(repr=False)
    redundant: int
    threshold: float
    match: Array = field(repr=False)
    similarity: Array = field(repr=False)
    conflicts: Array = field(repr=False)
    exact: bool
    recall: float
    alternatives: list[Alternative] = field(repr=False)
    borderline: list[Pair] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON. A kept row's similarity is None."""
        return fields_for_json(self) | {
            "similarity": [None if math.isnan(x) else x for x in self.similarity.tolist()],
            "alternatives": [alternative._asdict() for alternative in self.alternatives],
            "borderline": [pair._asdict() for pair in self.borderline],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per sample.

        The columns are ``row``, ``cluster`` (or -1), ``keep``, ``match`` and ``similarity``.
        """
        cluster = np.full(len(self.match), -1)
        for number, members in enumerate(self.clusters):
            cluster[members] = number
        return data_frame(
            {
                "row": np.arange(len(self.match)),
                "cluster": cluster,
                "keep": self.match < 0,
                "match": self.match,
                "similarity": self.similarity,
            }
        )

    def _tables(self) -> list[TextTable]:
        caption = (
            f"{count(self.redundant, 'redundant sample')} at a similarity of {self.threshold:g}"
        )
        if not self.exact:
            caption += f" (approximate: about {self.recall:.1%} found)"
        is_against = self.redundant and not self.clusters
        tables = [self._match_table(caption) if is_against else self._cluster_table(caption)]
        if len(self.conflicts):
            rows = [[str(first), str(second)] for first, second in self.conflicts.tolist()]
            tables.append(
                TextTable("Rows whose labels or answers differ", ["row", "other row"], rows)
            )
        if self.borderline:
            rows = [
                [str(row), str(match), f"{similarity:.4f}", "dropped" if dropped else "kept"]
                for row, match, similarity, dropped in self.borderline
            ]
            tables.append(
                TextTable("Around the threshold", ["row", "match", "similarity", ""], rows)
            )
        if self.alternatives:
            rows = [
                [f"{threshold:g}", f"{redundant:,}" if exact else f"about {redundant:,}"]
                for threshold, redundant, exact in self.alternatives
            ]
            tables.append(TextTable("At other thresholds", ["threshold", "dropped"], rows))
        return tables

    def _cluster_table(self, caption: str) -> TextTable:
        rows = []
        for number, members in enumerate(self.clusters, 1):
            listed = ", ".join(map(str, members[:_LISTED]))
            if len(members) > _LISTED:
                listed += ", ..."
            rows.append([str(number), f"{len(members):,}", listed])
        return TextTable(caption, ["cluster", "size", "rows"], rows)

    def _match_table(self, caption: str) -> TextTable:
        rows = [
            [str(row), str(self.match[row]), f"{self.similarity[row]:.4f}"]
            for row in np.flatnonzero(self.match >= 0)
        ]
        return TextTable(caption, ["row", "match in the other set", "similarity"], rows)


def duplicates(
    samples: Any,
    *,
    threshold: float | None = None,
    kernel: KernelLike = None,
    against: Any = None,
    labels: Any = None,
    method: str = "exact",
    preview: bool = False,
) -> Duplicates:
    """Find the samples that are copies of another, and the rows to keep.

    A row is dropped only on evidence. A text needs nearly the same words in the same order, in
    every field. An image needs the same picture, and an embedding nearly the same direction.
    Measurements, molecules and sequences must be the same.

    Parameters
    ----------
    samples
        As for ``vendi``. Where a table has several columns of text, all are fields of the sample.
    threshold
        The similarity from which two samples are duplicates: above 0, and at most 1, which means
        identical but for spelling. By default it is 0.9 for texts, 0.95 for images, 0.99 for
        embeddings of an unknown model, and else 1.
    kernel
        As for ``vendi``. A kernel that you name decides alone, with no other evidence, from 0.9
        for text, k-mers and Tanimoto, and else from 0.99.
    against
        Other samples, such as a test set. The rows that duplicate one of those are dropped, and
        rows are not compared with each other.
    labels
        One per sample, to find the duplicates whose labels differ. With ``against``, a column that
        both Datasets have, or ``{"samples": ..., "against": ...}``.
    method
        ``"exact"``, or ``"approximate"``, which is far faster on many rows and may miss a few.
    preview
        Also find the pairs around the threshold, and what other thresholds would drop.

    Returns
    -------
    Duplicates
        The rows to keep, and each other row's match.

    Examples
    --------
    >>> import diversa as dv
    >>> copies = dv.duplicates(["I lost my card", "Top up", "I lsot my card."])
    >>> copies.keep, copies.match
    (array([0, 1]), array([-1, -1,  0]))
    >>> dv.duplicates(["Top up", "Where is my card?"], against=["where is my card"]).keep
    array([0])
    """
    theirs = None
    if against is not None and labels is not None:
        labels, theirs = _labels_of_both(labels, against)
    call, other = bind(samples, kernel, labels=labels, every_text=against is None), None
    if against is not None:
        other = bind(against, kernel, aside=call.columns, labels=theirs)
    if kernel is None:
        for part in filter(None, (call, other)):
            _check_whole_texts(part.samples)
    return found_among(call, threshold, other, method, preview=preview)


def found_among(
    call: Bound,
    threshold: float | None,
    against: Bound | None = None,
    method: str = "exact",
    *,
    preview: bool = False,
) -> Duplicates:
    """As ``duplicates``, to describe the samples."""
    check_threshold(threshold)
    method = _checks.one_of(method, argument("method"), METHODS)
    calls = {"samples": call} | ({"against": against} if against else {})
    with together(calls) as (sets, kernel):
        parts = [part.samples for part in calls.values()]
        is_named = call.given_kernel is not None
        subject = ByKernel(sets, kernel) if is_named else ByEvidence(sets, kernel, parts)
        labels = call.labels, against and against.labels
        return _duplicates(subject, *labels, threshold, method, preview)


def check_threshold(threshold: float | None) -> None:
    option = argument("threshold")
    if threshold is not None and _checks.positive(threshold, option) > 1:
        raise InputError(option + f" is {threshold}, but it is a similarity. Pass at most 1.")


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


def _check_whole_texts(contents: Samples | None) -> None:
    if contents and not contents.kind.has_items and (contents.embedding or {}).get("truncated"):
        raise InputError(
            f"{contents.name} was embedded from the openings of texts, which cannot show "
            + message("that two are copies. Pass the texts, with this file as {--embeddings}.")
        )


def _duplicates(
    subject: ByKernel,
    labels: Any,
    other_labels: Any,
    threshold: float | None,
    method: str,
    preview: bool,
) -> Duplicates:
    threshold = float(threshold or subject.threshold)
    search = subject.search(method, threshold, preview=preview)
    codes = None if labels is None else label_codes(search, labels, other_labels)
    dropping = search.at(threshold)
    match, similarity = dropping.match, dropping.similarity
    dropped = np.flatnonzero(match >= 0)
    conflicts = np.empty((0, 2), int)
    if codes is not None and search.offset:
        rows = dropped[codes[dropped] != codes[match[dropped]]]
        conflicts = np.column_stack([rows, match[rows] - search.offset])
    elif codes is not None:
        conflicts = conflicts_within(search, dropping.roots, codes, threshold)
    elif not search.offset and (same_prompts := subject.same_prompts()) is not None:
        conflicts = other_answers(same_prompts, match)
    alternatives, borderline = preview_of(search, threshold, dropping) if preview else ([], [])
    return Duplicates(
        clusters=clusters_of(dropping.roots),
        keep=np.flatnonzero(match < 0),
        redundant=len(dropped),
        threshold=threshold,
        match=np.where(match < 0, -1, match - search.offset),
        similarity=np.clip(similarity, threshold, 1),  # only round-off puts it outside
        conflicts=conflicts,
        exact=search.method == "exact",
        recall=dropping.recall,
        alternatives=alternatives,
        borderline=borderline,
    )


def _labels_of_both(labels: Any, against: Any) -> tuple[Any, Any]:
    if isinstance(labels, Mapping) and set(labels) == {"samples", "against"}:
        return labels["samples"], labels["against"]
    is_table = isinstance(against, Dataset) or hasattr(against, "columns")
    if not (is_name(labels) and is_table) or os.path.isfile(labels):
        raise InputError(
            message(
                "with {--against}, both sets need labels. Name a column that both have, or pass "
                'labels={{"samples": ..., "against": ...}}.'
            )
        )
    return labels, labels


def _checked(sets: list[Any]) -> list[Any]:
    """Each as a list of items, or as rows of numbers on the host."""
    if len(sets) == 1:
        return [joinable(sets[0], scalars=True)]
    checked = []
    for name, samples in zip(("samples", argument("against")), sets, strict=True):
        with _checks.about(name):
            checked.append(joinable(samples, scalars=True))
    return checked
