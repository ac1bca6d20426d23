"""``diversa dedup``."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated, Any, Literal

import numpy as np
import typer

import diversa as dv
from diversa._core import _progress
from diversa._core._display import TextTable, count
from diversa.cli import _options, _output
from diversa.cli._options import FileOptions, KernelOptions, RawDataOptions
from diversa.cli._output import TimeLeft
from diversa.data.dataset._binding import bind, notes_on_several
from diversa.data.dataset._dataset import view_of
from diversa.data.dataset._originals import texts_of
from diversa.kinds.text._differences import excerpts, marked_differences
from diversa.storage._atomic import check_apart, check_destination
from diversa.storage._records import SUFFIXES, save_records

_LABELS_SHOWN, _ANSWERS_SHOWN = 50, 5
_LONGEST = 70


def dedup(
    inputs: _options.Inputs,
    kernels: KernelOptions,
    raw: RawDataOptions,
    files: FileOptions,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the kept rows to this file, in the input's format. Images are copied "
            "to a new folder.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="DATASET",
            help="Drop the rows that repeat a row of this dataset, such as a test set. The "
            "input's rows are then not compared with each other.",
        ),
    ] = None,
    pairs: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="List each dropped row beside its match and what differs, in a "
            ".csv, .tsv or .jsonl file.",
        ),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(
            "--labels",
            "--by",
            metavar="COLUMN|FILE",
            help="The column or file that has each row's label. Duplicates whose labels differ "
            "are listed.",
        ),
    ] = None,
    threshold: _options.Threshold = None,
    method: Annotated[
        Literal["exact", "approximate"],
        typer.Option(help="The approximate search is far faster on many rows, and may miss a few."),
    ] = "exact",
    as_json: _options.Json = False,
) -> None:
    """Drop the rows that are copies of an earlier one, and write the rest with all their columns.

    Without -o it only shows what it would drop, at this threshold and at others.
    """
    forecast = TimeLeft(_progress.FINDING_DUPLICATES, _suggest_approximate)
    watching = _progress.overhearing(forecast) if method == "exact" else nullcontext()
    with _output.running(), watching:
        data = raw.read(inputs, files, kernels, every_text=not against, labels=labels)
        other = raw.read_other(against, "--against", files, kernels, labels=labels)
        read = [path for part in (data, other) if part is not None for path in view_of(part).paths]
        if labels:
            read.append(labels)
        if output:
            view_of(data).check_output(output, read)
        if pairs:
            check_destination(pairs, read, SUFFIXES, "--pairs")
        if pairs and output:
            check_apart(pairs, "--pairs", output, "-o")
        data = raw.embedded(data)
        other = None if other is None else raw.embedded(other)
        kernel = kernels.for_dataset(data)
        duplicates = dv.duplicates(
            data,
            threshold=threshold,
            kernel=kernel,
            against=other,
            labels=labels,
            method=method,
            preview=True,
        )
        outcome = _Outcome(duplicates, data, other, labels)
        notes = notes_on_several([data, other], kernel)
        if pairs:
            save_records(pairs, *outcome.pairs())
        if output:
            notes += data.take(duplicates.keep).write(output)
        tables = [] if as_json else outcome.tables()
    _output.notes(notes)
    if as_json:
        _output.print_json(
            outcome.to_dict() | {"output": output, "pairs": pairs} | view_of(data).account().facts
        )
        return
    _output.say(outcome.headline(is_written=bool(output)))
    if output:
        _output.say(f"wrote the other {len(duplicates.keep):,} to {output}")
    if pairs:
        _output.say(f"listed each with its match in {pairs}")
    _output.say()
    _output.print_tables(tables)


def _suggest_approximate(minutes: int) -> None:
    _output.note(
        f"the exact search will take about {count(minutes, 'minute')}. --method approximate is "
        "far faster, and estimates the share of the duplicates that it finds."
    )


class _Side:
    """The rows, or the set that they are matched in."""

    def __init__(self, data: dv.Dataset, labels: str | None) -> None:
        self.contents = view_of(data).samples()
        self.rows = np.array(self.contents.rows, int)
        self.labels = bind(data, labels=labels).labels

    def shown(self, samples: Sequence[int]) -> list[str]:
        """The text of each, or else its place."""
        texts = texts_of(self.contents, sorted(set(samples)))
        return [texts.get(sample) or self.contents.name_of(sample) for sample in samples]


class _Outcome:
    def __init__(
        self, result: dv.Duplicates, data: dv.Dataset, other: dv.Dataset | None, labels: str | None
    ) -> None:
        self._result = result
        self._input = _Side(data, labels)
        self._matched = self._input if other is None else _Side(other, labels)

    def headline(self, *, is_written: bool) -> str:
        result, other = self._result, self._matched.contents.name
        verb = "dropped" if is_written else "would drop"
        match = "earlier ones" if self._matched is self._input else other
        how = "exact" if result.exact else f"approximate, with about {result.recall:.1%} found"
        return (
            f"{verb} {result.redundant:,} of {count(len(result.match), 'sample')} as repeats of "
            f"{match} (threshold {result.threshold:g}, {how})"
        )

    def tables(self) -> list[TextTable]:
        result, tables = self._result, []
        if len(result.conflicts):
            tables.append(self._conflicts())
        if result.borderline:
            tables.append(self._borderline())
        rows = [
            [f"{threshold:g}", f"{redundant:,}" if is_exact else f"about {redundant:,}"]
            for threshold, redundant, is_exact in result.alternatives
        ]
        return [*tables, TextTable("", ["--threshold", "drops"], rows)]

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

    def _conflicts(self) -> TextTable:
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
        return TextTable(caption + ":", [heading, ""], lines)

    def _borderline(self) -> TextTable:
        pairs, lines = self._result.borderline, []
        both = self._both([pair.row for pair in pairs], [pair.match for pair in pairs])
        for pair, (sample, match) in zip(pairs, both, strict=True):
            lines.append([f"{pair.similarity:.4f}", "dropped" if pair.dropped else "kept", sample])
            lines.append(["", "  like", match])
        return TextTable("The pairs nearest to the threshold:", ["similarity", "", ""], lines)

    def _both(self, samples: list[int], matches: list[int]) -> list[tuple[str, str]]:
        both = zip(self._input.shown(samples), self._matched.shown(matches), strict=True)
        return [excerpts(first, second, _LONGEST) for first, second in both]
