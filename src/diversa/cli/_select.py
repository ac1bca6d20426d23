"""``diversa select``."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer

import diversa as dv
from diversa._core import _checks
from diversa._core._display import TextTable, count, figure, shortened
from diversa._core._errors import InputError
from diversa.cli import _options, _output
from diversa.cli._options import FileOptions, KernelOptions, RawDataOptions
from diversa.curate.selection._select import check_options
from diversa.data._output import embeddings_beside
from diversa.data.dataset._binding import bind
from diversa.data.dataset._dataset import view_of
from diversa.data.dataset._originals import texts_of

# So many picks are shown as the rarest, judged among so many other rows.
_RAREST, _BACKGROUND = 5, 2000
# The characters shown of a text.
_LONGEST = 70


def select(
    inputs: _options.Inputs,
    k: Annotated[int, typer.Option("--k", "-k", help="How many rows to pick.", show_default=False)],
    kernels: KernelOptions,
    raw: RawDataOptions,
    files: FileOptions,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE|FOLDER",
            help="Write the picks to this file, in the input's format, or a shard for each input "
            "to this folder. Images are copied to a new folder.",
        ),
    ] = None,
    objective: Annotated[
        str,
        typer.Option(
            help="What to pick for. 'coverage' gives every row a pick that is like it, which "
            "suits a training set. 'vendi' gives the most varied set. 'farthest' reaches "
            "rare kinds and outliers."
        ),
    ] = "vendi",
    tradeoff: Annotated[
        float | None,
        typer.Option(
            help="How much diversity counts against --quality. At 0 the picks are the top K by "
            "quality, and at 1 quality plays no part. With a tradeoff, the quality may be "
            "any scores."
        ),
    ] = None,
    quality: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="The column or file that has each row's quality. Rows of higher quality are "
            "preferred.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="The column or file that has each row's group. The groups get equal shares of "
            "the picks.",
        ),
    ] = None,
    quota: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Let each group of --by have up to N picks, in place of equal shares."
        ),
    ] = None,
    chosen: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="The rows that you have already, which the new picks add to. Give a file like "
            "the input, or a column or file with a 0 or 1 for each row.",
        ),
    ] = None,
    method: Annotated[
        str,
        typer.Option(
            help="'exact' tries every row for each pick. 'pooled' is approximate, and faster "
            "for thousands of picks. 'auto' is exact unless that would be slow."
        ),
    ] = "auto",
    as_json: _options.Json = False,
) -> None:
    """Pick K diverse rows, and write them with all their columns.

    For a training set, use --objective coverage.
    """
    with _output.running():
        _checks.whole(k, "-k")
        check_options(method, objective, tradeoff, quality, quota, by or None)
        per_row: dict[str, Any] = {"quality": quality, "groups": by, "chosen": chosen}
        data = raw.read(inputs, files, kernels, **per_row)
        if output:
            view_of(data).check_output(output, [name for name in per_row.values() if name])
        data = raw.embedded(data)
        kernel = kernels.for_dataset(data)
        if chosen and raw.embeddings and _holds_items(chosen, data):
            # -o saved their vectors beside them. Otherwise the input's file may have those.
            own = embeddings_beside(chosen)
            vectors = own if os.path.isfile(own) else raw.embeddings
            per_row["chosen"] = replace(raw, embeddings=vectors).read([chosen], files, kernels)
        selection = dv.select(
            data,
            k,
            objective=objective,
            tradeoff=tradeoff,
            kernel=kernel,
            quota=quota,
            method=method,
            **per_row,
        )
        notes = data.notes
        if output:
            notes += data.take(selection.indices).write(output)
        may_be_junk = not quality and objective != "coverage"
        rarest = _rarest_picks(data, selection) if may_be_junk else []
        tables = [] if as_json else _tables(data, selection, rarest, lists_picks=not output)
    width = data.samples.shape[1] if len(getattr(data.samples, "shape", ())) == 2 else len(data)
    if caveat := selection.kernel.caveat(width, len(data)):
        notes.append("note: " + caveat)
    if may_be_junk:
        notes.append(
            "without --quality, diversity alone favours outliers and junk. Check the rarest picks, "
            "and for a training set, use --objective coverage"
        )
    _output.notes(notes)
    if as_json:
        rows = view_of(data).samples().rows
        result = {"n_samples": len(data), "output": output} | selection.to_dict()
        result["indices"] = [rows[i] for i in selection.indices]
        result["rarest"] = [rows[i] for i in rarest]
        _output.print_json(result | view_of(data).account().facts)
    else:
        _print(selection, len(data), output, tables)


def _holds_items(chosen: str, data: dv.Dataset) -> bool:
    """Whether --chosen names a file, and that has no flag for each row."""
    with suppress(InputError):
        bind(data, chosen=chosen).chosen  # noqa: B018
        return False
    return os.path.exists(chosen)


def _rarest_picks(data: dv.Dataset, selection: dv.Selection) -> list[int]:
    """The picks that are rarest among a random sample of the other rows."""
    picks = selection.indices[:_BACKGROUND]
    others = np.setdiff1d(np.arange(len(data)), selection.indices)
    background = np.random.default_rng(0).permutation(others)[:_BACKGROUND]
    both = data.take(np.append(picks, background)).samples
    logs = np.log(dv.rarity(both, kernel=selection.kernel)[: len(picks)])
    rarest: list[int] = picks[np.argsort(-logs.round(9), kind="stable")[:_RAREST]].tolist()
    return rarest


def _tables(
    data: dv.Dataset, selection: dv.Selection, rarest: list[int], *, lists_picks: bool
) -> list[TextTable]:
    name_of, tables = view_of(data).samples().name_of, []
    if lists_picks:
        picks = selection.indices.tolist()
        texts = texts_of(view_of(data).samples(), sorted(picks))
        rows = [
            [name_of(row), figure(score), shortened(texts.get(row, ""), _LONGEST)]
            for row, score in zip(picks, selection.scores, strict=True)
        ]
        tables.append(TextTable("", ["pick", "Vendi score", ""], rows))
    if rarest:
        texts = texts_of(view_of(data).samples(), rarest)
        rows = [[name_of(row), shortened(texts.get(row, ""), _LONGEST)] for row in rarest]
        tables.append(TextTable("", ["rarest picks", ""], rows))
    return tables


def _print(selection: dv.Selection, size: int, output: str | None, tables: list[TextTable]) -> None:
    how = "exact greedy" if selection.exact else "approximate greedy (pooled)"
    if selection.objective != "vendi":
        how += f", by {selection.objective}"
    if selection.tradeoff is not None:
        how += f", at a tradeoff of {selection.tradeoff:g}"
    picked = f"picked {len(selection.indices):,} of {count(size, 'sample')}"
    _output.say(f"{picked}, {selection.kernel.description()}: {how}")
    _output.say(f"the set's Vendi score is {figure(selection.scores[-1])}")
    if output:
        _output.say(f"wrote them to {output}, in the order of picking")
    if tables:
        _output.say()
    _output.print_tables(tables)
