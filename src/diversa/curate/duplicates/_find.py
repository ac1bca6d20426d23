"""Near-duplicates: from the arguments of a call, through its searches, to a result."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument, message
from diversa.curate.duplicates._dropping import clusters_of
from diversa.curate.duplicates._groups import LEFT_OUT, codes_of
from diversa.curate.duplicates._neighbors import METHODS
from diversa.curate.duplicates._other_set import bound_pair, is_corpus, used_columns
from diversa.curate.duplicates._result import Duplicates, both, with_sets
from diversa.curate.duplicates._review import (
    conflicts_within,
    lower_thresholds,
    other_answers,
    preview_of,
)
from diversa.curate.duplicates._searches import WithLeaks
from diversa.curate.duplicates._subjects import ByEvidence, ByKernel, Groups, Subject
from diversa.data.dataset._binding import Bound, together
from diversa.data.dataset._samples import Samples
from diversa.kernels._resolve import KernelLike
from diversa.kinds._base import Evidence, Leak
from diversa.kinds.text._tokens import holds_text


def duplicates(
    samples: Any,
    *,
    threshold: float | None = None,
    kernel: KernelLike = None,
    against: Any = None,
    within: bool | None = None,
    groups: Any = None,
    labels: Any = None,
    method: str = "exact",
    preview: bool = False,
) -> Duplicates:
    """Find the samples that are copies of another, and the rows to keep.

    A row is dropped only on evidence. A text needs nearly the same words in the same order, in
    every field. An image needs the same picture, and an embedding nearly the same direction.
    Measurements, molecules and sequences must be the same. A table's row with a missing number is
    a copy only of one with the same values and the same gaps.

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
        Other samples, such as a test set or a corpus. A row is dropped that is a copy of one, and
        a text also if it contains one, in any field or turn. It may be empty.
    within
        Whether rows are also compared with each other. By default they are without ``against``.
        Another set with the rows' own columns is then a corpus, whose short rows are no leaks.
    groups
        One per sample. Only rows of one group are compared. ``against`` counts for every group,
        unless it has groups too, as for ``labels``.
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
    >>> item = "Why was my card declined today?"
    >>> dv.duplicates([f"Hello. {item} Bye"], against=[item]).spans
    array([[ 7, 38]])
    """
    call, other = bound_pair(samples, against, kernel, within=within, labels=labels, groups=groups)
    calls = [call] if other is None else [call, other]
    if kernel is None:
        for part in calls:
            _check_whole_texts(part.samples)
    within = against is None if within is None else within
    check_within(within, against)
    request = Request(
        threshold,
        method,
        preview,
        within=within,
        labels=[part.labels for part in calls],
        groups=[part.groups for part in calls],
        is_corpus=is_corpus([used_columns(part) for part in calls], within=within),
    )
    found = _found_in(calls, request)
    if not all(part.view or holds_text(part.data) for part in calls):
        return found
    # A list of texts is copied, since its owner may go on to drop the duplicates from it.
    return with_sets(found, [part.data if part.view else copy(part.data) for part in calls])


def found_among(call: Bound, threshold: float | None) -> Duplicates:
    """As ``duplicates``, to describe the samples."""
    return _found_in([call], Request(threshold, labels=[call.labels]))


class Request(NamedTuple):
    """The arguments of ``duplicates``. The labels and the groups are those of each set, or None."""

    threshold: float | None
    method: str = "exact"
    preview: bool = False
    within: bool = True
    labels: Sequence[Any] = (None,)
    groups: Sequence[Any] = (None,)
    is_corpus: bool = False


def check_threshold(threshold: float | None) -> None:
    option = argument("threshold")
    if threshold is not None and _checks.positive(threshold, option) > 1:
        raise InputError(option + f" is {threshold}, but it is a similarity. Pass at most 1.")


def check_within(within: Any, against: Any) -> None:
    if not isinstance(within, bool | np.bool_):
        raise InputError(f"within must be True, False or None, not {within!r}.")
    if not within and against is None:
        raise InputError("within=False leaves nothing to compare the rows with. Pass against=.")


def found_by(
    subject: Callable[[int, Groups], Subject], n_sets: int, request: Request
) -> Duplicates:
    """``subject`` takes so many of the sets. Leaks go first, and then repeats among the rest."""
    check_threshold(request.threshold)
    _checks.one_of(request.method, argument("method"), METHODS)
    leaked = None
    if n_sets > 1:
        leaked = _searched(subject(2, lambda sizes: _groups(request, sizes)), request)
        if not request.within:
            return leaked
        request = request._replace(threshold=leaked.threshold)

    def of_the_rest(sizes: Sequence[int]) -> Array:
        is_searched = request.within if leaked is None else leaked.match < 0
        return np.where(is_searched, _groups(request, sizes), LEFT_OUT)

    repeated = _searched(subject(1, of_the_rest), request)
    return repeated if leaked is None else both(leaked, repeated)


def _groups(request: Request, sizes: Sequence[int]) -> Array:
    """Another set without groups counts for the rows of every group."""
    sets = list(zip(request.groups, sizes, strict=False))
    if any(values is None for values, _ in sets):
        return np.zeros(sum(sizes), int)
    return codes_of("groups", *sets)


def _found_in(calls: list[Bound], request: Request) -> Duplicates:
    call, parts = calls[0], [part.samples for part in calls]
    named = dict(zip(("samples", "against"), calls, strict=False))
    with together(named, streams=True, keeps_gaps=call.given_kernel is None) as (sets, kernel):

        def subject(n_sets: int, groups: Groups) -> Subject:
            if call.given_kernel is not None:
                return ByKernel(sets[:n_sets], kernel, groups)
            encode = call.encoder()
            return ByEvidence(
                sets[:n_sets], kernel, groups, parts[:n_sets], encode, is_corpus=request.is_corpus
            )

        return found_by(subject, len(calls), request)


def _check_whole_texts(contents: Samples | None) -> None:
    if contents and not contents.kind.has_items and (contents.embedding or {}).get("truncated"):
        raise InputError(
            f"{contents.name} was embedded from the openings of texts, which cannot show "
            + message("that two are copies. Pass the texts, with this file as {--embeddings}.")
        )


def _searched(subject: Subject, request: Request) -> Duplicates:
    evidence, preview = subject.evidence, request.preview
    threshold = float(request.threshold or evidence.threshold)
    lowest = lower_thresholds(threshold)[0] if preview else threshold
    labels = list(zip(request.labels, subject.sizes, strict=False))
    codes = None if request.labels[0] is None else codes_of("labels", *labels)
    search = subject.search(request.method, threshold, lowest)
    leaks = evidence.leaks(lowest) if search.offset else []
    search = WithLeaks(search, leaks) if leaks else search
    dropping = search.at(threshold)
    match, similarity = dropping.match, dropping.similarity
    dropped = np.flatnonzero(match >= 0)
    conflicts = np.empty((0, 2), int)
    if codes is not None and search.offset:
        rows = dropped[codes[dropped] != codes[match[dropped]]]
        conflicts = np.column_stack([rows, match[rows] - search.offset])
    elif codes is not None:
        conflicts = conflicts_within(search, dropping.roots, codes, threshold)
    elif not search.offset and (same_prompts := evidence.same_prompts()) is not None:
        conflicts = other_answers(same_prompts, np.flatnonzero(search.is_searched & (match < 0)))
    alternatives, borderline = preview_of(search, threshold, dropping) if preview else ([], [])
    match = np.where(match < 0, -1, match - search.offset)
    leaks = [leak for leak in leaks if leak.similarity >= search.least(threshold)]
    pairs, spans = _leaked(dropped if search.offset else dropped[:0], match, leaks, evidence)
    return Duplicates(
        clusters=clusters_of(dropping.roots),
        keep=np.flatnonzero(match < 0),
        redundant=len(dropped),
        threshold=threshold,
        match=match,
        similarity=np.clip(similarity, threshold, 1),  # only round-off puts it outside
        leaks=pairs,
        spans=spans,
        conflicts=conflicts,
        exact=search.method == "exact",
        recall=dropping.recall,
        alternatives=alternatives,
        borderline=borderline,
    )


def _leaked(
    rows: Array, match: Array, leaks: list[Leak], evidence: Evidence
) -> tuple[Array, Array]:
    """The pairs and the spans of these rows. One that is not in ``leaks`` is a whole copy."""
    spans = np.full((len(match), 2), -1)
    spans[rows] = evidence.whole_spans(rows)
    for leak in sorted(leaks, key=lambda leak: leak.similarity):
        if leak.item == match[leak.row]:
            spans[leak.row] = leak.start, leak.stop
    inside = np.array([leak[:2] for leak in leaks], int).reshape(-1, 2)
    return np.unique(np.vstack([np.column_stack([rows, match[rows]]), inside]), axis=0), spans
