"""``diversa score``."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Annotated, Any

import typer

import diversa as dv
from diversa._core import _checks, _memory, _progress
from diversa._core._display import count, figure, span, tables_of
from diversa._core._errors import InputError
from diversa.cli import _options, _output
from diversa.cli._options import FileOptions, KernelOptions, RawDataOptions
from diversa.explain._summary import Extras, of_spectrum, summarize
from diversa.kernels._base import Kernel, by_name
from diversa.kinds._registry import kind_named
from diversa.spectral._choice import METHODS, Request

_RELATIVES = {
    "conditional": "conditional",
    "information": "information",
    "quality": "quality-weighted",
}
# Unasked, a longer list of groups would push the score off the screen.
_GROUPS_SHOWN = 30

_solver_option = partial(typer.Option, rich_help_panel="Solver and size")


@dataclass(frozen=True)
class ExtraOptions:
    """What is asked beyond the score."""

    by: _options.By = None
    condition: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="The column or file that has each row's prompt or class. The score is split "
            "into the part due to the prompts, and the part beyond them.",
        ),
    ] = None
    condition_kernel: Annotated[
        str | None,
        typer.Option(
            help="The kernel that compares the values of --condition. The default depends on "
            "their kind."
        ),
    ] = None
    quality: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="The column or file that has each row's quality. This adds the score "
            "multiplied by the mean quality.",
        ),
    ] = None
    sample_size: Annotated[
        str | None,
        typer.Option(
            metavar="N|smallest",
            help="Score random subsets of N rows, and give an interval. With --by, each group "
            "is scored at this size too.",
        ),
    ] = None

    def checked(self, truncate: int | None) -> Extras:
        size = _options.sample_size(self.sample_size)
        if self.condition_kernel:
            by_name(self.condition_kernel, "condition_kernel")
        if self.condition_kernel and not self.condition:
            raise InputError("--condition-kernel needs --condition. Add it, or drop the kernel.")
        if truncate and (self.by or self.condition):
            raise InputError("--truncate does not go with --by or --condition. Drop one.")
        if size and (self.condition or self.quality):
            raise InputError("--sample-size does not go with --condition or --quality. Drop one.")
        return Extras(self.by, self.condition, self.condition_kernel, self.quality, size)


def score(
    inputs: _options.Inputs,
    extra_options: ExtraOptions,
    kernels: KernelOptions,
    raw: RawDataOptions,
    files: FileOptions,
    q: _options.Orders = None,
    weights: _options.Weights = None,
    saturation: Annotated[
        bool,
        typer.Option(
            "--saturation",
            help="Also predict the score of 2 and of 10 times as many samples, at q = 1.",
        ),
    ] = False,
    fail_under: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="Exit with status 1 if the score's whole interval is under X. It needs "
            "--sample-size.",
        ),
    ] = None,
    rng: _options.Seed = 0,
    as_json: _options.Json = False,
    method: Annotated[str, _solver_option(help=f"The solver: {', '.join(METHODS)}.")] = "auto",
    truncate: Annotated[
        int | None,
        _solver_option(
            help="Keep only this many eigenvalues. That gives the truncated score, which is "
            "another quantity."
        ),
    ] = None,
    landmarks: Annotated[
        int | None,
        _solver_option(
            help="How many landmark rows the nystrom method uses. The default is twice --truncate."
        ),
    ] = None,
    rtol: Annotated[
        float | None,
        _solver_option(
            help="How accurate an estimate must be, as a share of the score. By default lanczos "
            "goes to 0.01, and sampled to about 0.05."
        ),
    ] = None,
    memory: Annotated[
        str | None,
        _solver_option(
            metavar="SIZE",
            help="The memory to use, such as 4G. By default, the similarity matrix may take half "
            "of the free memory.",
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        _solver_option(
            metavar="ADDRESS",
            help="Score on the Dask cluster with this scheduler. Its workers read the shards.",
        ),
    ] = None,
    checkpoint: Annotated[
        str | None,
        _solver_option(
            metavar="FILE",
            help="Save the progress to this file. If the command is run again, it skips the "
            "shards that are done.",
        ),
    ] = None,
) -> None:
    """Print the Vendi score of a dataset: its effective number of different samples.

    It reads text, chat records, FASTA, images, SMILES and SD files, and numbers from npy, npz,
    safetensors, IDX, Parquet, Arrow, CSV, TSV, JSON(L) and xlsx. Any file may be gzipped.
    """
    forecast = _output.TimeLeft(_progress.ESTIMATING, _suggest_sampled)
    with _output.running(), _progress.overhearing(forecast), _memory.budget(memory):
        request = Request.checked(q or [1], method, truncate, rtol, rng, landmarks)
        extras = extra_options.checked(truncate)
        if fail_under is not None:
            _checks.positive(fail_under, "--fail-under")
        if fail_under is not None and not extras.sample_size:
            raise InputError("--fail-under needs --sample-size, since a score grows with the rows.")
        if saturation and (weights or truncate or scheduler or checkpoint):
            raise InputError(
                "--saturation scores subsets of the rows, so it does not go with --weights, "
                "--truncate, --checkpoint or --scheduler. Drop one."
            )
        curve = None
        device = raw.device if scheduler else _checks.solver_device(raw.device)
        raw = raw if raw.embed else replace(raw, device=None)
        if scheduler or checkpoint:
            _check_by_shard(extras, raw, scheduler, checkpoint)
        if scheduler:
            from diversa.dask._spectrum import on_cluster

            reading = asdict(files) | {"kind": raw.kind, "role": raw.role, "skip_bad": raw.skip_bad}
            data, spectrum = on_cluster(
                scheduler, inputs, reading, kernels.for_numbers(rng), weights, request, device
            )
            summary = of_spectrum(spectrum, data, request)
        else:
            data = raw.embedded(raw.read(inputs, files, kernels, weights=weights, **extras.columns))
            kernel = kernels.for_numbers(rng) if checkpoint else kernels.for_dataset(data, rng)
            if saturation:
                curve = dv.saturation(data, kernel=kernel, rng=rng)
            summary = summarize(
                data, kernel, weights, request, extras, checkpoint=checkpoint, device=device
            )
    _output.notes(summary.notes)
    result = summary.result | {"truncate": truncate}
    if curve:
        result["saturation"] = curve.to_dict()
    if as_json:
        _output.print_json(result)
    else:
        _print_score(result, summary.kernel, all_groups=bool(extras.labels))
    if curve and not as_json:
        _output.say()
        _output.print_tables(tables_of(curve))
    if fail_under is not None:
        _gate(summary.result["scores"], fail_under)


def _check_by_shard(
    extras: Extras, raw: RawDataOptions, scheduler: str | None, checkpoint: str | None
) -> None:
    flag = "--scheduler" if scheduler else "--checkpoint"
    if scheduler and checkpoint:
        raise InputError(
            "--checkpoint is for runs without a cluster, which redoes lost work itself."
        )
    if scheduler:
        raw = replace(raw, kind=None, role=None, skip_bad=False)
    has_items = raw.kind and kind_named(raw.kind).has_items
    if extras != Extras() or replace(raw, kind=None) != RawDataOptions() or has_items:
        what = "the samples as they are" if scheduler else "numbers"
        raise InputError(
            f"{flag} gives the plain score of {what}. Drop the options on groups, conditions, "
            "quality, samples and raw items, or save embeddings first with diversa embed."
        )


def _suggest_sampled(minutes: int) -> None:
    _output.note(
        f"Lanczos will take about {count(minutes, 'minute')}. --method sampled takes time in "
        "proportion to the rows, and is good to a few percent."
    )


def _gate(scores: list[dict[str, Any]], least: float) -> None:
    for row in sorted(scores, key=lambda row: row["high"]):
        interval = span(row["low"], row["high"])
        outcome = f"at q = {row['q']} the score is {figure(row['vendi'])} ({interval})"
        if row["high"] < least:
            _output.fail(f"{outcome}, which is under {least:g}")
        if row["low"] < least:
            _output.note(f"{outcome}, so it is not clearly under {least:g}, nor clearly above")


def _print_score(result: dict[str, Any], kernel: Kernel, *, all_groups: bool) -> None:
    scores = result["scores"]
    facts = [count(result["n_samples"], "sample"), kernel.description()]
    if "sample_size" in result:
        facts.insert(1, f"scored {result['sample_size']:,} at a time")
    if result["truncate"]:
        facts.append(f"truncated at {result['truncate']:,}")
    headings, how = ["q", "Vendi score", "ceiling"], "exact"
    if not all(row["exact"] for row in scores):
        headings.append(_interval_name(result, kernel))
        how = f"an approximation of {kernel.approximates}" if kernel.approximates else "estimated"
    _output.say(f"{', '.join(facts)}: {how} ({result['method']})")
    _output.say()
    rows = (
        [str(row["q"]), figure(row["vendi"]), f"{result['ceiling']:,}", _interval(row)]
        for row in scores
    )
    _output.print_table(headings, (row[: len(headings)] for row in rows))
    _print_relatives(result)
    if "by" in result:
        _print_groups(result["by"], all_groups)


def _print_relatives(result: dict[str, Any]) -> None:
    relatives = [
        [name, str(row["q"]), figure(row[key]["vendi"]), _interval(row[key])]
        for key, name in _RELATIVES.items()
        for row in result["scores"]
        if key in row
    ]
    within = result.get("within_conditions")
    if within:  # it comes first, since the conditional score also counts alike conditions
        how = "exact" if within["exact"] else "estimated"
        name = "within identical conditions"
        first = [[name, str(row["q"]), figure(row["vendi"]), how] for row in within["scores"]]
        relatives = first + relatives
    if relatives:
        _output.say()
        _output.print_table(["", "q", "Vendi score", "interval"], relatives)
    if within:
        repeated = count(within["n_conditions"], "repeated condition")
        _output.say(f"The first is over {repeated}, with {within['share']:.0%} of the samples.")


def _print_groups(orders: list[dict[str, Any]], everything: bool) -> None:
    _output.say()
    groups = list(zip(*(order["groups"] for order in orders), strict=True))
    if everything or len(groups) <= _GROUPS_SHOWN:
        rows = (
            [str(group[0]["label"]), f"{group[0]['n_samples']:,}", *map(_group_score, group)]
            for group in groups
        )
        _output.print_table(["group", "samples", *(f"q = {order['q']}" for order in orders)], rows)
    else:
        _output.say(f"{len(groups):,} subfolders. To list their scores, add --by folder.")
    sizes, common = [group[0]["n_samples"] for group in groups], orders[0]["sample_size"]
    if common:
        small = count(sum(size < common for size in sizes), "smaller group")
        _output.say()
        _output.say(f"Each at {common:,} samples, with a 95% interval; {small} not scored.")
    elif max(sizes) > 1.2 * min(sizes):
        _output.note(
            "a larger group tends to score higher. To even that out: --sample-size smallest"
        )
    for order in orders:
        if order["within"] is not None:
            within, between = (figure(order[key]) for key in ("within", "between"))
            _output.say()
            _output.say(f"At q = 1: {within} within a group, times {between} distinct groups.")
        if not order["exact"] and not order["sample_size"]:
            _output.say(f"At q = {order['q']}, some of these figures are estimates.")


def _group_score(group: dict[str, Any]) -> str:
    if group["vendi"] is None:
        return ""
    if "low" not in group:
        return figure(group["vendi"])
    return f"{figure(group['vendi'])} ({span(group['low'], group['high'])})"


def _interval_name(result: dict[str, Any], kernel: Kernel) -> str:
    by_trend = result["method"] == "nystrom" or kernel.approximates
    return "likely range" if by_trend and "sample_size" not in result else "95% interval"


def _interval(row: dict[str, Any]) -> str:
    return "exact" if row["exact"] else span(row["low"], row["high"])
