"""``diversa dedup``."""

from contextlib import nullcontext
from typing import Annotated, Literal

import typer

import diversa as dv
from diversa import _progress
from diversa._datasets import notes_on_several, with_every_text
from diversa._printing import count
from diversa.cli import _options, _output
from diversa.cli._bundles import FileOptions, KernelOptions, RawDataOptions
from diversa.cli._dedup_report import Outcome
from diversa.cli._progress_display import Forecast
from diversa.storage._atomic import check_apart, check_destination
from diversa.storage._records import SUFFIXES, save_records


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
    forecast = Forecast(_progress.FINDING_DUPLICATES, _suggest_approximate)
    watching = _progress.overhearing(forecast) if method == "exact" else nullcontext()
    with _output.running(), watching:
        data = raw.read(inputs, files, kernels, labels=labels)
        data = data if against else with_every_text(data)
        other = raw.read_other(against, "--against", files, kernels, labels=labels)
        read = [path for part in (data, other) if part is not None for path in part._paths]
        if labels:
            read.append(labels)
        if output:
            data._check_output(output, read)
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
        outcome = Outcome(duplicates, data, other, labels)
        notes = notes_on_several([data, other], kernel)
        if pairs:
            save_records(pairs, *outcome.pairs())
        if output:
            notes += data.take(duplicates.keep).write(output)
        tables = [] if as_json else outcome.tables()
    _output.notes(notes)
    if as_json:
        _output.print_json(outcome.to_dict() | {"output": output, "pairs": pairs} | data._facts())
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
