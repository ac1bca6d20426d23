"""``diversa dedup``."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import typer

import diversa as dv
from diversa._core import _progress
from diversa._core._display import count
from diversa._core._errors import InputError, message_of
from diversa.cli import _options, _output
from diversa.cli._dedup_outcome import DatasetSide, Outcome
from diversa.cli._options import FileOptions, KernelOptions, RawDataOptions
from diversa.cli._output import TimeLeft
from diversa.curate.duplicates._find import Request
from diversa.curate.duplicates._other_set import columns_of, is_corpus, is_empty, with_items
from diversa.data._reading import Options
from diversa.data.dataset._binding import notes_on_several, unclear_columns
from diversa.data.dataset._dataset import opened, view_of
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
            metavar="FILE|FOLDER",
            help="Write the kept rows to this file, in the input's format, or a shard for each "
            "input to this folder. Images are copied to a new folder.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="DATASET",
            help="Drop the rows that repeat or contain a row of this dataset, such as a test set "
            "or a corpus. The input's rows are then compared with each other only with --within.",
        ),
    ] = None,
    against_column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="The column of --against that has its items, if it is not the input's. You can "
            "repeat it.",
        ),
    ] = None,
    within: Annotated[
        bool,
        typer.Option(
            "--within", help="With --against, also drop the rows that repeat an earlier one."
        ),
    ] = False,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="The column or file that has each row's group. Only rows of one group are "
            "compared.",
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
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Search texts or embeddings on the Dask cluster with this scheduler. Its workers "
            "read the shards, and write them to the folder of -o.",
        ),
    ] = None,
    as_json: _options.Json = False,
) -> None:
    """Drop the rows that are copies of an earlier one, and write the rest with all their columns.

    Without -o it only shows what it would drop, at this threshold and at others.
    """
    job = _Job(inputs, kernels, raw, files, against, against_column, by, labels, output, pairs)
    request = Request(threshold, method, preview=True, within=within or not against)
    forecast = TimeLeft(_progress.FINDING_DUPLICATES, _suggest_approximate)
    watching = (
        _progress.overhearing(forecast) if method == "exact" and not scheduler else nullcontext()
    )
    search = job.on_cluster(request, scheduler) if scheduler else job.here(request)
    with _output.running():
        if against_column and not against:
            raise InputError("--against-column belongs to --against. Name that set, or drop it.")
        with watching, search as outcome:
            if pairs:
                save_records(pairs, *outcome.pairs())
            notes = outcome.notes + (outcome.write() if output else [])
            tables = [] if as_json else outcome.tables()
    _output.notes(notes)
    if as_json:
        _output.print_json(outcome.to_dict() | {"output": output, "pairs": pairs} | outcome.facts)
        return
    _output.say(outcome.headline(is_written=bool(output)))
    if output:
        _output.say(f"wrote the other {len(outcome.result.keep):,} to {output}")
    if against and within:
        _output.say(f"{outcome.new_share:.1%} of the samples are new")
    if pairs:
        _output.say(f"listed each with its match in {pairs}")
    _output.say()
    _output.print_tables(tables)


@dataclass(frozen=True)
class _Job:
    inputs: list[str]
    kernels: KernelOptions
    raw: RawDataOptions
    files: FileOptions
    against: str | None
    against_column: list[str] | None
    by: str | None
    labels: str | None
    output: str | None
    pairs: str | None

    @contextmanager
    def here(self, request: Request) -> Iterator[Outcome]:
        raw, per_row = self.raw, {"labels": self.labels, "groups": self.by}
        data = raw.read(self.inputs, self.files, self.kernels, every_text=True, **per_row)
        other = self._other(data, request.within)
        read = [path for part in (data, other) if part is not None for path in view_of(part).paths]
        read += filter(None, per_row.values())
        if self.output:
            view_of(data).check_output(self.output, read)
        self._check_pairs(read)
        data = raw.embedded(data)
        has_other = other is not None and not is_empty(other)
        other = raw.embedded(other) if other is not None and has_other else other
        kernel = self.kernels.for_dataset(data)
        result = dv.duplicates(
            data,
            threshold=request.threshold,
            kernel=kernel,
            against=other,
            within=request.within,
            method=request.method,
            preview=True,
            **per_row,
        )
        sets = [data, other] if has_other else [data]
        yield Outcome(
            result,
            [DatasetSide(part, self.labels) for part in sets],
            self.against,
            within=request.within,
            notes=notes_on_several(sets, kernel)
            + self._on_corpus(list(map(columns_of, sets)), request),
            facts=view_of(data).account().facts,
            write=lambda: data.take(result.keep).write(str(self.output)),
        )

    @contextmanager
    def on_cluster(self, request: Request, scheduler: str) -> Iterator[Outcome]:
        from diversa.dask._cluster import connected
        from diversa.dask._duplicates import check_folder, found_on, opened_on

        raw, kernel = self.raw, self.kernels.kernel
        if (
            RawDataOptions(kind=raw.kind, role=raw.role) != raw
            or KernelOptions(kernel) != self.kernels
        ):
            raise InputError(
                "--scheduler compares texts or saved embeddings as they are. Drop the options on "
                "models and kernels, or work on one machine."
            )
        data = opened(self.inputs, **asdict(self.files), kind=raw.kind, role=raw.role)
        other = None
        if self.against:
            raw, files = self._for_other()
            other = opened(self.against, **asdict(files), kind=raw.kind, role=raw.role)
        self._check_pairs(
            [path for part in (data, other) if part is not None for path in view_of(part).paths]
        )
        with connected(scheduler) as client:
            _progress.report("Waiting for the workers")
            per_row = {"labels": self.labels, "groups": self.by}
            sets = opened_on(
                client, data, other, Options(), request.within, is_for_command=True, **per_row
            )
            if self.output:
                check_folder(sets, self.output)
            result = found_on(sets, request._replace(preview=not self.output), kernel)
            notes, facts = sets[0].account()
            yield Outcome(
                result,
                sets,
                self.against,
                within=request.within,
                notes=notes
                + [f"{o.name}: {n}" for o in sets[1:] for n in o.account().notes if n not in notes]
                + self._on_corpus([o.columns for o in sets if o.kind.has_items], request),
                facts=facts,
                write=lambda: sets[0].write(result.keep, str(self.output)),
            )

    def _for_other(self) -> tuple[RawDataOptions, FileOptions]:
        """A set with a column of its own has another layout than the input."""
        if not self.against_column:
            return self.raw, self.files
        files = replace(self.files, column=self.against_column, exclude=None)
        return replace(self.raw, role=None), files

    def _other(self, data: dv.Dataset, within: bool) -> dv.Dataset | None:
        raw, files = self._for_other()
        beside: dict[str, Any] = {"labels": self.labels, "groups": self.by}
        try:
            other = raw.read_other(self.against, "--against", files, self.kernels, **beside)
            if other is None or is_empty(other):
                return other
            if raw.role and unclear_columns(other):  # which are no chats
                other = replace(raw, role=None).read(
                    [str(self.against)], files, self.kernels, **beside
                )
            return with_items(other, columns_of(data), within=within)
        except InputError as error:
            if self.against_column or not files.column:
                raise
            advice = f" If {self.against} has another layout than the input, pass --against-column."
            raise InputError(message_of(error) + advice) from None

    def _on_corpus(self, columns: list[Sequence[str]], request: Request) -> list[str]:
        if not (all(columns) and is_corpus(columns, within=request.within)):
            return []
        return [
            f"{self.against} has the input's columns, so it is taken for a corpus. "
            "If it is a benchmark, drop its leaks first, without --within"
        ]

    def _check_pairs(self, read: list[str]) -> None:
        if self.pairs:
            check_destination(self.pairs, read, SUFFIXES, "--pairs")
        if self.pairs and self.output:
            check_apart(self.pairs, "--pairs", self.output, "-o")


def _suggest_approximate(minutes: int) -> None:
    _output.note(
        f"the exact search will take about {count(minutes, 'minute')}. --method approximate is "
        "far faster, and estimates the share of the duplicates that it finds."
    )
