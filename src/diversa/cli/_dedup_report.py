"""What ``diversa dedup`` prints and lists. Its rows count those of the input, from 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import diversa as dv
from diversa._datasets import prepared
from diversa._printing import Table, count
from diversa.kinds.text._differences import excerpts, marked_differences

_LABELS_SHOWN, _ANSWERS_SHOWN = 50, 5
_LONGEST = 70


class _Side:
    """The rows, or the set that they are matched in."""

    def __init__(self, data: dv.Dataset, labels: str | None) -> None:
        self.data, self.contents = data, data._contents()
        self.rows = np.array(self.contents.rows, int)
        self.labels = prepared(data).per_row("labels", labels)

    def shown(self, samples: Sequence[int]) -> list[str]:
        """The text of each, or else its place."""
        texts = self.data._texts_of(sorted(set(samples)))
        return [texts.get(sample) or self.contents.name_of(sample) for sample in samples]


class Outcome:
    def __init__(
        self, result: dv.Duplicates, data: dv.Dataset, other: dv.Dataset | None, labels: str | None
    ) -> None:
        self._result = result
        self._input = _Side(data, labels)
        self._matched = self._input if other is None else _Side(other, labels)

    def headline(self, *, is_written: bool) -> str:
        result, other = self._result, self._matched.contents.files.name
        verb = "dropped" if is_written else "would drop"
        match = "earlier ones" if self._matched is self._input else other
        how = "exact" if result.exact else f"approximate, with about {result.recall:.1%} found"
        return (
            f"{verb} {result.redundant:,} of {count(len(result.match), 'sample')} as repeats of "
            f"{match} (threshold {result.threshold:g}, {how})"
        )

    def tables(self) -> list[Table]:
        result, tables = self._result, []
        if len(result.conflicts):
            tables.append(self._conflicts())
        if result.borderline:
            tables.append(self._borderline())
        rows = [
            [f"{threshold:g}", f"{redundant:,}" if is_exact else f"about {redundant:,}"]
            for threshold, redundant, is_exact in result.alternatives
        ]
        return [*tables, Table("", ["--threshold", "drops"], rows)]

    def pairs(self) -> tuple[list[str], list[dict[str, Any]]]:
        """The names of the columns, and a record for each dropped row."""
        own, matched = self._input, self._matched
        dropped = np.flatnonzero(self._result.match >= 0)
        matches = self._result.match[dropped]
        columns: dict[str, Any] = {
            "row": own.rows[dropped].tolist(),
            "match": matched.rows[matches].tolist(),
            "similarity": self._result.similarity[dropped].round(6).tolist(),
            "sample": own.shown(dropped.tolist()),
            "match_sample": matched.shown(matches.tolist()),
        }
        if own.labels is not None:
            columns["label"] = [own.labels[i] for i in dropped]
            columns["match_label"] = [matched.labels[i] for i in matches]
        if own.contents.kind.is_string:
            both = columns["sample"], columns["match_sample"]
            columns["difference"] = list(map(marked_differences, *both))
        lines = zip(*columns.values(), strict=True)
        return list(columns), [dict(zip(columns, line, strict=True)) for line in lines]

    def to_dict(self) -> dict[str, Any]:
        result, own, matched = self._result, self._input.rows, self._matched.rows
        fields, total = result.to_dict(), self._input.contents.total
        match, similarity = np.full(total, -1), np.full(total, None)
        match[own] = np.where(result.match < 0, -1, matched[result.match])
        similarity[own] = fields["similarity"]
        for pair in fields["borderline"]:
            pair.update(row=int(own[pair["row"]]), match=int(matched[pair["match"]]))
        return fields | {
            "n_samples": len(own),
            "clusters": [own[cluster].tolist() for cluster in result.clusters],
            "keep": own[result.keep].tolist(),
            "match": match.tolist(),
            "similarity": similarity.tolist(),
            "conflicts": [[int(own[i]), int(matched[j])] for i, j in result.conflicts],
        }

    def _conflicts(self) -> Table:
        """Pairs whose labels differ, or without labels, whose answers do."""
        own, matched, conflicts = self._input, self._matched, self._result.conflicts
        if own.labels is None:
            heading, names, matched_names, most = "row", own.rows, own.rows, _ANSWERS_SHOWN
            caption = "Kept, with an earlier row's prompt and another answer: "
            caption += count(len(conflicts), "row")
        else:
            heading, names, matched_names, most = "label", own.labels, matched.labels, _LABELS_SHOWN
            caption = f"The labels differ in {count(len(conflicts), 'pair')}"
        if len(conflicts) > most:
            caption += f". These are the first {most}, and --json has all"
        firsts, seconds = conflicts[:most].T.tolist()
        lines = []
        for i, j, (first, second) in zip(firsts, seconds, self._both(firsts, seconds), strict=True):
            lines.append([str(names[i]), first])
            lines.append([f"  {matched_names[j]}", second])
        return Table(caption + ":", [heading, ""], lines)

    def _borderline(self) -> Table:
        pairs, lines = self._result.borderline, []
        both = self._both([pair.row for pair in pairs], [pair.match for pair in pairs])
        for pair, (sample, match) in zip(pairs, both, strict=True):
            lines.append([f"{pair.similarity:.4f}", "dropped" if pair.dropped else "kept", sample])
            lines.append(["", "  like", match])
        return Table("The pairs nearest to the threshold:", ["similarity", "", ""], lines)

    def _both(self, samples: list[int], matches: list[int]) -> list[tuple[str, str]]:
        both = zip(self._input.shown(samples), self._matched.shown(matches), strict=True)
        return [excerpts(first, second, _LONGEST) for first, second in both]
