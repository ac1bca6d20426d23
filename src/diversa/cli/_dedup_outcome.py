"""What ``diversa dedup`` found, as lines, tables, a file of pairs and JSON."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import numpy as np

import diversa as dv
from diversa._core._arrays import Array
from diversa._core._display import TextTable, count, shortened
from diversa.curate.duplicates._result import leaked_items
from diversa.data.dataset._binding import bind
from diversa.data.dataset._dataset import view_of
from diversa.data.dataset._originals import texts_of
from diversa.kinds._base import Kind
from diversa.kinds.text._differences import excerpts, marked_differences, passage_like
from diversa.kinds.text._kind import TEXT, prompt_of, searched_text

_LABELS_SHOWN, _ANSWERS_SHOWN, _ITEMS_SHOWN = 50, 5, 10
_LONGEST = 70


class Side(Protocol):
    """The rows, or the set that they are matched in."""

    #: Where each sample stands among the rows of the files, and the number of those.
    rows: Array
    total: int

    @property
    def kind(self) -> Kind: ...

    @property
    def is_in_folder(self) -> bool: ...

    def per_row(self, name: str) -> Any: ...

    def paths_of(self, samples: Sequence[int]) -> list[str]:
        """The file of each, where the samples are in a folder."""

    def shown(self, samples: Sequence[int]) -> list[str]:
        """The text of each, or else its place."""


class DatasetSide:
    def __init__(self, data: Any, labels: str | None) -> None:
        self._call, self._samples = bind(data, labels=labels), view_of(data).samples()
        self.rows, self.total = np.array(self._samples.rows, int), self._samples.total
        self.kind, self.is_in_folder = self._samples.kind, self._samples.is_in_folder

    def per_row(self, name: str) -> Any:
        return getattr(self._call, name)

    def paths_of(self, samples: Sequence[int]) -> list[str]:
        return list(map(self._samples.name_of, samples))

    def shown(self, samples: Sequence[int]) -> list[str]:
        texts = texts_of(self._samples, sorted(set(samples)))
        return [texts.get(sample) or self._samples.name_of(sample) for sample in samples]


@dataclass
class Outcome:
    """``sides`` has the input, and the set named ``against`` unless that is empty."""

    result: dv.Duplicates
    sides: Sequence[Side]
    against: str | None
    _: KW_ONLY
    within: bool
    notes: list[str]
    facts: dict[str, Any]
    #: Writes the kept rows, and returns notes.
    write: Callable[[], list[str]]

    def __post_init__(self) -> None:
        self._own, n = self.sides[0], len(self.result.match)
        self.new_share = len(self.result.keep) / n
        #: For each sample, whether its match is in the other set.
        self._is_leak = np.full(n, not self.within)
        self._is_leak[self.result.leaks[:, 0]] = True

    def headline(self, *, is_written: bool) -> str:
        result, leaked = self.result, len(np.unique(self.result.leaks[:, 0]))
        verb = "dropped" if is_written else "would drop"
        why = f" as repeats of {self.against or 'earlier ones'}"
        if self.against and self.within:
            why = f": {leaked:,}{why}, and {result.redundant - leaked:,} of earlier ones"
        how = "exact" if result.exact else f"approximate, with about {result.recall:.1%} found"
        return (
            f"{verb} {result.redundant:,} of {count(len(result.match), 'sample')}{why} "
            f"(threshold {result.threshold:g}, {how})"
        )

    def tables(self) -> list[TextTable]:
        result = self.result
        tables = [self._leaked()] if len(result.leaks) else []
        if len(result.conflicts):
            tables.append(self._conflicts())
        if result.borderline:
            tables.append(self._borderline())
        rows = [
            [f"{threshold:g}", f"{redundant:,}" if is_exact else f"about {redundant:,}"]
            for threshold, redundant, is_exact in result.alternatives
        ]
        return tables + [TextTable("", ["--threshold", "drops"], rows)] * bool(rows)

    def pairs(self) -> tuple[list[str], list[dict[str, Any]]]:
        """The names of the columns, and a record for each dropped row."""
        result, own = self.result, self._own
        dropped = np.flatnonzero(result.match >= 0).tolist()
        matches = result.match[dropped].tolist()
        texts, others = own.shown(dropped), self._of_matches(dropped, matches, _shown)
        columns: dict[str, Any] = {
            "row": own.rows[dropped].tolist(),
            "match": self._of_matches(dropped, matches, _rows),
            "similarity": result.similarity[dropped].round(6).tolist(),
            "sample": texts,
            "match_sample": others,
        }
        if own.per_row("labels") is not None:
            columns["label"] = _labels(own, dropped)
            columns["match_label"] = self._of_matches(dropped, matches, _labels)
        if self.against and self.within:
            columns["match_in"] = ["against" if self._is_leak[i] else "input" for i in dropped]
        if own.kind.is_string:
            compared = list(map(self._compared, dropped, texts, others))
            columns["difference"] = [marked_differences(*pair) for pair in compared]
            if self.against:
                columns["start"], columns["end"] = result.spans[dropped].T.tolist()
                passages = zip(compared, self._is_leak[dropped], strict=True)
                columns["passage"] = [text if is_leak else "" for (text, _), is_leak in passages]
        if any(side.is_in_folder for side in self.sides):
            columns["path"] = _paths(own, dropped)
            columns["match_path"] = self._of_matches(dropped, matches, _paths)
        lines = zip(*columns.values(), strict=True)
        return list(columns), [dict(zip(columns, line, strict=True)) for line in lines]

    def to_dict(self) -> dict[str, Any]:
        """With the rows numbered as in the files."""
        result, own, total = self.result, self._own.rows, self._own.total
        fields, others = result.to_dict(), self.sides[-1].rows
        match, similarity, spans = np.full(total, -1), np.full(total, None), np.full((total, 2), -1)
        dropped = np.flatnonzero(result.match >= 0)
        match[own[dropped]] = self._of_matches(dropped, result.match[dropped], _rows)
        similarity[own], spans[own] = fields["similarity"], result.spans
        for pair in fields["borderline"]:
            (matched,) = self._of_matches([pair["row"]], [pair["match"]], _rows)
            pair.update(row=int(own[pair["row"]]), match=matched)
        firsts, seconds = result.conflicts.T
        conflicts = zip(own[firsts].tolist(), self._of_matches(firsts, seconds, _rows), strict=True)
        return fields | {
            "n_samples": len(own),
            "new_share": self.new_share,
            "clusters": [own[cluster].tolist() for cluster in result.clusters],
            "keep": own[result.keep].tolist(),
            "match": match.tolist(),
            "similarity": similarity.tolist(),
            "leaks": [[int(own[i]), int(others[j])] for i, j in result.leaks],
            "leaked": [{"row": int(others[j]), "times": n} for j, n in leaked_items(result)],
            "spans": spans.tolist(),
            "conflicts": list(map(list, conflicts)),
        }

    def _of_matches(
        self, samples: Any, matches: Any, values: Callable[[Side, list[int]], list[Any]]
    ) -> list[Any]:
        """The value of each sample's match, from the set that it is in."""
        is_leak, matches = self._is_leak[samples], np.array(matches, int)
        own = iter(values(self._own, matches[~is_leak].tolist()))
        others = iter(values(self.sides[-1], matches[is_leak].tolist()))
        return [next(others if leaks else own) for leaks in is_leak]

    def _compared(self, sample: int, text: str, match: str) -> tuple[str, str]:
        """Of a leak inside a row, the passage and the item. Otherwise both as they are."""
        start, end = self.result.spans[sample]
        if not self._is_leak[sample] or (start, end) == (0, len(text)):
            return text, match
        item = max(prompt_of(match), key=len)
        return searched_text(text)[start:end] if end >= 0 else passage_like(item, text), item

    def _leaked(self) -> TextTable:
        leaked, other = leaked_items(self.result), self.sides[-1]
        caption = f"{len(leaked):,} of the {count(len(other.rows), 'row')} of {self.against} leaked"
        if len(leaked) > _ITEMS_SHOWN:
            caption += f". These are the {_ITEMS_SHOWN} commonest, and --json has all"
        items, lines = [item for item, _ in leaked[:_ITEMS_SHOWN]], []
        texts = [shortened(" ".join(text.split()), _LONGEST) for text in other.shown(items)]
        for (item, times), path, text in zip(leaked, _paths(other, items), texts, strict=False):
            lines += self._entry([str(other.rows[item]), f"{times:,}"], path, text)
        return TextTable(caption + ":", ["row", "times", ""], lines)

    def _conflicts(self) -> TextTable:
        """Pairs whose labels differ, or without labels, whose answers do."""
        own, conflicts = self._own, self.result.conflicts
        if own.per_row("labels") is None:
            heading, names, most = "row", _rows, _ANSWERS_SHOWN
            caption = "Kept, with an earlier row's prompt and another answer: "
            caption += count(len(conflicts), "row")
        else:
            heading, names, most = "label", _labels, _LABELS_SHOWN
            caption = f"The labels differ in {count(len(conflicts), 'pair')}"
        if len(conflicts) > most:
            caption += f". These are the first {most}, and --json has all"
        firsts, seconds = conflicts[:most].T.tolist()
        both_names = zip(names(own, firsts), self._of_matches(firsts, seconds, names), strict=True)
        lines = []
        for (name, other), (first, second) in zip(
            both_names, self._both(firsts, seconds), strict=True
        ):
            lines += self._entry([str(name)], *first) + self._entry([f"  {other}"], *second)
        return TextTable(caption + ":", [heading, ""], lines)

    def _borderline(self) -> TextTable:
        pairs, lines = self.result.borderline, []
        both = self._both([pair.row for pair in pairs], [pair.match for pair in pairs])
        for pair, (sample, match) in zip(pairs, both, strict=True):
            verdict = [f"{pair.similarity:.4f}", "dropped" if pair.dropped else "kept"]
            lines += self._entry(verdict, *sample) + self._entry(["", "  like"], *match)
        return TextTable("The pairs nearest to the threshold:", ["similarity", "", ""], lines)

    def _entry(self, cells: list[str], path: str, text: str) -> list[list[str]]:
        """A sample's lines in a table. A file is named in full, with any text of its own below."""
        if path and self._own.kind.is_string:
            return [[*cells, path], [*[""] * len(cells), text]]
        return [[*cells, path or text]]

    def _both(self, samples: list[int], matches: list[int]) -> list[list[tuple[str, str]]]:
        """For each pair, the path and a line of text of the sample, and those of its match."""
        texts = self._own.shown(samples), self._of_matches(samples, matches, _shown)
        lines = [self._lines(*pair) for pair in map(self._compared, samples, *texts)]
        own, others = _paths(self._own, samples), self._of_matches(samples, matches, _paths)
        return [
            [(path, line), (other_path, other_line)]
            for path, other_path, (line, other_line) in zip(own, others, lines, strict=True)
        ]

    def _lines(self, text: str, match: str) -> tuple[str, str]:
        """Brackets would read as part of a file's name or of SMILES."""
        if self._own.kind != TEXT and max(len(text), len(match)) <= _LONGEST:
            return " ".join(text.split()), " ".join(match.split())
        return excerpts(text, match, _LONGEST)


def _rows(side: Side, samples: list[int]) -> list[Any]:
    return list(side.rows[samples].tolist())


def _labels(side: Side, samples: list[int]) -> list[Any]:
    labels = side.per_row("labels")
    return [labels[i] for i in samples]


def _paths(side: Side, samples: list[int]) -> list[Any]:
    return side.paths_of(samples) if side.is_in_folder else [""] * len(samples)


def _shown(side: Side, samples: list[int]) -> list[Any]:
    return side.shown(samples)
