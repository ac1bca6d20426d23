"""What a search for duplicates found."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, count, data_frame, fields_for_json
from diversa.curate.duplicates._review import Alternative, Pair

_LISTED = 8


@dataclass(frozen=True, eq=False)
class Duplicates(Tabular):
    """Samples that are linked by similarities of at least ``threshold``.

    Attributes
    ----------
    clusters
        The rows of each cluster, the largest first. Links form chains, so the two ends of a large
        cluster may be less alike than the threshold. Among texts and images, a cluster is a kept
        row and its copies. There are none unless rows were compared with each other.
    keep
        The rows that remain if, in order, each is dropped that duplicates a row already kept. No
        two of them are duplicates, and every dropped row has a duplicate among them. With
        ``against``, none of them repeats anything there.
    redundant
        How many rows are dropped.
    threshold
        The similarity from which two samples counted as duplicates.
    match, similarity
        For a dropped row, the most alike of the rows kept before it, and how alike they are. For a
        row in ``leaks``, the most alike of those of ``against``. For a kept row, -1 and NaN.
    leaks
        A line for each row and each row of ``against`` that it repeats, in this order.
    spans
        For each text, the (start, end) of its characters that repeat its match in ``against``. For
        any other row, (-1, -1).
    conflicts
        A line for each pair of duplicates whose labels differ: the earlier row, then the later. A
        row is listed with at most 16 earlier ones. For a row in ``leaks``: it, then its match.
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
    leaks: Array = field(repr=False)
    spans: Array = field(repr=False)
    conflicts: Array = field(repr=False)
    exact: bool
    recall: float
    alternatives: list[Alternative] = field(repr=False)
    borderline: list[Pair] = field(repr=False)
    _sets: tuple[Any, ...] = field(default=(), repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no samples."""
        return vars(self) | {"_sets": ()}

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON. A kept row's similarity is None."""
        fields = fields_for_json(self)
        del fields["_sets"]
        return fields | {
            "similarity": [None if math.isnan(x) else x for x in self.similarity.tolist()],
            "alternatives": [alternative._asdict() for alternative in self.alternatives],
            "borderline": [pair._asdict() for pair in self.borderline],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per sample.

        The columns are ``row``, ``cluster`` (or -1), ``keep``, ``match``, ``similarity``, and the
        ``start`` and ``end`` of its span.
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
                "start": self.spans[:, 0],
                "end": self.spans[:, 1],
            }
        )

    def _tables(self) -> list[TextTable]:
        caption = (
            f"{count(self.redundant, 'redundant sample')} at a similarity of {self.threshold:g}"
        )
        if not self.exact:
            caption += f" (approximate: about {self.recall:.1%} found)"
        tables = [self._match_table(caption), self._item_table()] if len(self.leaks) else []
        if self.clusters or not tables:
            tables.append(self._cluster_table("Copies of each other" if tables else caption))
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
            for row in np.unique(self.leaks[:, 0])
        ]
        return TextTable(caption, ["row", "match in the other set", "similarity"], rows)

    def _item_table(self) -> TextTable:
        rows = [[str(item), f"{times:,}"] for item, times in leaked_items(self)]
        return TextTable("What leaked from the other set", ["its row", "times"], rows)


def with_sets(found: Duplicates, sets: list[Any]) -> Duplicates:
    """So that its page can show the samples, and those of any other set."""
    return replace(found, _sets=tuple(sets))


def sets_of(found: Duplicates) -> tuple[Any, ...]:
    """There are none for arrays, which a result should not keep in memory."""
    return found._sets


def leaked_items(found: Duplicates) -> list[tuple[int, int]]:
    """Rows of the other set, and how many rows repeat each. The commonest is the first."""
    items, times = np.unique(found.leaks[:, 1], return_counts=True)
    order = np.argsort(-times, kind="stable")
    return list(zip(items[order].tolist(), times[order].tolist(), strict=True))


def both(leaked: Duplicates, repeated: Duplicates) -> Duplicates:
    """``repeated`` was found among the rows that ``leaked`` keeps."""
    is_leak = leaked.match >= 0
    match: Array = np.where(is_leak, leaked.match, repeated.match)
    # At another threshold other rows would leak, and leave other rows to compare.
    alternatives = [
        Alternative(step, first + second, is_exact and step == leaked.threshold)
        for (step, first, is_exact), (_, second, _) in zip(
            leaked.alternatives, repeated.alternatives, strict=True
        )
    ]
    pairs = [pair for pair in leaked.borderline if pair.dropped] + repeated.borderline
    return replace(
        leaked,
        clusters=repeated.clusters,
        keep=np.flatnonzero(match < 0),
        redundant=leaked.redundant + repeated.redundant,
        match=match,
        similarity=np.where(is_leak, leaked.similarity, repeated.similarity),
        conflicts=np.concatenate([leaked.conflicts, repeated.conflicts]),
        exact=leaked.exact and repeated.exact,
        recall=min(leaked.recall, repeated.recall),
        alternatives=alternatives,
        borderline=sorted(pairs, key=lambda pair: -pair.similarity),
    )
