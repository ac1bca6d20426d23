"""``diversa report``."""

import os
from typing import Annotated

import typer

import diversa as dv
from diversa.cli import _compare, _ensemble, _options, _output
from diversa.cli._ensemble_options import EnsembleOptions
from diversa.cli._options import FileOptions, KernelOptions, RawDataOptions
from diversa.pages._recognition import is_survey
from diversa.pages._report import check_options, contents_of, in_command_words
from diversa.storage._history import is_history

_MORE_ON_ENSEMBLES = (
    "the loss was inferred from the predictions. To choose it, fit weights or get a certificate, "
    "use diversa ensemble with --report"
)


def report(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="One dataset, several datasets to compare, a table of abundances, a training "
            "history, or an ensemble's predictions with --labels. For a dataset in several "
            "shards, give a pattern in quotes.",
        ),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PAGE.html", help="The page to write.")
    ],
    kernels: KernelOptions,
    raw: RawDataOptions,
    files: FileOptions,
    by: _options.By = None,
    weights: _options.Weights = None,
    sample_size: Annotated[
        str | None,
        typer.Option(
            metavar="N|smallest",
            help="Score each group or dataset on this many samples, or each site on this many "
            "individuals.",
        ),
    ] = None,
    threshold: _options.Threshold = None,
    reference: _options.Reference = None,
    labels: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|COLUMN",
            help="An ensemble's true labels. For its other options, use diversa ensemble --report.",
        ),
    ] = None,
    transpose: Annotated[
        bool,
        typer.Option("--transpose", help="Read abundances with species as rows, sites as columns."),
    ] = False,
    as_json: _options.Json = False,
) -> None:
    """Write one offline HTML page on a dataset, a comparison, a survey, training or an ensemble."""
    with _output.running():
        _options.check_page(output, [*inputs, by, weights, reference, labels, raw.embeddings], "-o")
        size = _options.sample_size(sample_size)
        options = {"groups": by, "weights": weights, "sample_size": size, "threshold": threshold}
        given = options | {"reference": reference, "kernel": kernels.kernel, "embed": raw.embed}
        is_plain = kernels == KernelOptions() and not raw.embed
        if labels:
            check_options(given, (), "an ensemble")
            explained = _ensemble.explained(inputs, labels, files, EnsembleOptions())
            # The other notes name options that only diversa ensemble has.
            notes = [*explained.data.notes, _MORE_ON_ENSEMBLES]
            made = dv.Report(explained._replace(notes=notes).page(), explained.result)
        elif transpose:
            check_options(given, ("sample_size",), "abundances")
            survey = files.read(inputs, kind=raw.kind or "abundance", transpose=True)
            made = dv.report(survey, sample_size=size)
        elif len(inputs) > 1 and not (is_plain and _are_surveys(inputs, files, raw)):
            check_options(
                given, ("sample_size", "reference", "groups", "kernel", "embed"), "a comparison"
            )
            datasets, comparing = _compare.read_compared(inputs, reference, files, raw, kernels, by)
            made = dv.report(datasets, sample_size=size, **comparing)
        elif is_history(inputs[0]):
            check_options(given, (), "a training history")
            made = dv.report(inputs[0])
        else:
            data = raw.read(inputs, files, kernels, weights=weights, groups=by)
            real = raw.read_other(
                reference, "--reference", files, kernels, weights=weights, groups=by
            )
            data = raw.embedded(data)
            made = dv.report(
                data,
                kernel=None if is_plain else kernels.for_dataset(data),
                weights=weights,
                groups=by,
                sample_size=size,
                threshold=threshold,
                reference=None if real is None else raw.embedded(real),
            )
        in_command_words(made).save(output)
    page, facts = contents_of(made)
    _output.notes(page.notes)
    if as_json:
        _output.print_json({"output": output, "finding": page.finding} | facts)
    else:
        _output.say(page.finding)
        for action in page.actions:
            _output.say(f"- {action.title}")
        _output.say(f"wrote {output}")


def _are_surveys(inputs: list[str], files: FileOptions, raw: RawDataOptions) -> bool:
    """Their sites then make one survey."""
    if not all(map(os.path.isfile, inputs)):  # a pipe can be looked at only once
        return raw.kind == "abundance"
    return all(is_survey(raw.read([path], files, KernelOptions())) for path in inputs)
