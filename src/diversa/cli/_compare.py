"""``diversa compare``."""

import inspect
import os
import re
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import diversa as dv
from diversa._core._display import tables_of
from diversa._core._errors import InputError
from diversa.cli import _options, _output
from diversa.cli._options import FileOptions, KernelOptions, RawDataOptions
from diversa.data.dataset._binding import bind, notes_on_several
from diversa.data.dataset._silence import with_answers_chosen, with_empty_answers
from diversa.pages._report import on_comparison

_DEFAULTS = inspect.signature(dv.compare).parameters


def compare(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="A B...",
            help="Two or more datasets, or one with --reference. For a dataset in several "
            "shards, give a pattern in quotes.",
        ),
    ],
    kernels: KernelOptions,
    raw: RawDataOptions,
    files: FileOptions,
    q: Annotated[
        list[str] | None,
        typer.Option(
            "--q",
            "-q",
            metavar="ORDER",
            help="An order at which to compare. You can repeat it. By default 0.5, 1, 2 and inf "
            "are tested, and one is printed.",
        ),
    ] = None,
    reference: _options.Reference = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column that has each row's prompt. The datasets are then compared within "
            "each prompt, and those where A loses most are listed.",
        ),
    ] = None,
    sample_size: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Score each dataset on this many samples. By default it is the size of the "
            "smallest, up to 1,000, or up to 10,000 under cosine.",
        ),
    ] = None,
    resamples: Annotated[
        int, typer.Option(help="How many random subsets of each dataset are scored.")
    ] = _DEFAULTS["resamples"].default,
    rng: _options.Seed = 0,
    fail_if_less: Annotated[
        bool,
        typer.Option(
            "--fail-if-less",
            help="Exit with status 1 if A is clearly less diverse than another dataset at any "
            "order, or has collapsed on some prompts.",
        ),
    ] = False,
    report: _options.Report = None,
    as_json: _options.Json = False,
) -> None:
    """Say whether A is more diverse than B, by more than chance.

    All datasets are scored under one kernel, at one sample size and length of text.
    """
    with _output.running():
        _options.check_page(report, [*inputs, reference, by], "--report")
        datasets, options = read_compared(inputs, reference, files, raw, kernels, by, rng)
        comparison = dv.compare(
            datasets,
            qs=q or _DEFAULTS["qs"].default,
            sample_size=sample_size,
            resamples=resamples,
            rng=rng,
            **options,
        )
        notes = notes_on_several([*datasets.values(), options["reference"]], options["kernel"])
        if report:
            on_comparison(comparison, datasets, **options).save(report)
            notes.append(f"wrote {report}")
    _output.notes(notes)
    if as_json:
        _output.print_json(comparison.to_dict())
    else:
        scores, by_size, *others = tables_of(comparison)
        is_curve = len(by_size.rows) > 1
        _output.print_tables([scores, by_size, *others] if is_curve else [scores, *others])
        _output.say()
        for sentence in str(comparison).splitlines():
            _output.say(sentence)
    if fail_if_less:
        _gate(comparison, inputs[0])


def _gate(comparison: dv.Comparison, first: str) -> None:
    against_first = comparison.contrasts[: len(comparison.scores) - 1]
    for contrast in against_first:
        if contrast.falls_short:
            where = "at one order or more" if (contrast.high < 1).any() else "in some groups"
            _output.fail(f"{first} is less diverse than {contrast.second}, {where}")


def read_compared(
    inputs: Sequence[str],
    reference: str | None,
    files: FileOptions,
    raw: RawDataOptions,
    kernels: KernelOptions,
    by: str | None,
    rng: int = 0,
) -> tuple[dict[str, dv.Dataset], dict[str, Any]]:
    """The datasets by name, and the ``kernel``, ``reference`` and ``groups`` to compare by."""
    if len(inputs) < 2 and not reference:
        raise InputError("there is only one dataset. Pass two or more, or a --reference.")
    if raw.embeddings:
        raise InputError("--embeddings is for one dataset. Pass the embeddings as the inputs.")
    paths = [*inputs, reference] if reference else inputs
    opened = [raw.read([path], files, kernels, groups=by) for path in paths]
    chosen = with_answers_chosen([bind(data, kernels.kernel, groups=by) for data in opened])
    embedded = (bind(raw.embedded(call.data), kernels.kernel, groups=by) for call in chosen)
    datasets = [with_empty_answers(call).data for call in embedded]
    options = {
        "kernel": kernels.for_dataset(datasets[0], rng),
        "reference": datasets.pop() if reference else None,
        "groups": by,
    }
    return dict(zip(_names(inputs), datasets, strict=True)), options


def _names(paths: Sequence[str]) -> list[str]:
    """Without the folder that they share. A path that is given again is numbered."""
    paths = [path.rstrip(os.sep) for path in paths]
    folders = [match.end() for match in re.finditer(r"[/\\]", paths[0])]
    start = max((i for i in folders if all(p[:i] == paths[0][:i] for p in paths)), default=0)
    return [
        f"{path[start:]} ({i + 1})" if path in paths[:i] else path[start:]
        for i, path in enumerate(paths)
    ]
