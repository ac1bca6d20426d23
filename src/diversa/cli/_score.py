"""``diversa score``."""

import os
from typing import Annotated

import typer

from diversa._errors import InputError
from diversa.cli import _options, _output, _samples, _scoring
from diversa.cli._score_report import print_score
from diversa.io._dataset import Dataset
from diversa.io._reading import Options
from diversa.kernels import Cosine
from diversa.kernels._resolve import NAMED
from diversa.spectral._choice import METHODS, Request
from diversa.spectral._stream import dataset_spectrum


def score(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="A file with a row per sample, a folder of images, or - for standard input. "
            "Several are the shards of one dataset.",
        ),
    ],
    q: _options.Orders = None,
    kernel: Annotated[
        str | None,
        typer.Option(
            help=f"One of {', '.join(NAMED)}. By default ngram for text, tanimoto for molecules, "
            "and else cosine."
        ),
    ] = None,
    bandwidth: Annotated[
        float | None, typer.Option(help="For rbf and laplacian; the median distance by default.")
    ] = None,
    center: Annotated[
        bool, typer.Option("--center", help="For cosine: subtract the mean row first.")
    ] = False,
    zero: Annotated[
        _scoring.Zero | None,
        typer.Option(help="For cosine: rows of zeros are an error, or count together as one item."),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|FILE", help="A weight or count for each row."),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|FILE", help="Also score each group of rows with one label."),
    ] = None,
    condition: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="Each row's prompt or class. Adds the diversity beyond it, and that due to it.",
        ),
    ] = None,
    condition_kernel: Annotated[
        str | None, typer.Option(help="The kernel for the conditions, if not their default.")
    ] = None,
    quality: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE", help="Each row's quality. Adds the score times its mean."
        ),
    ] = None,
    method: Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")] = "auto",
    truncate: Annotated[
        int | None, typer.Option(help="Keep this many eigenvalues: the truncated score.")
    ] = None,
    rtol: Annotated[
        float, typer.Option(help="The reach of an estimate's interval, as a share of the score.")
    ] = 0.01,
    rng: Annotated[int, typer.Option(metavar="SEED", help="The seed of an estimate.")] = 0,
    as_json: _options.Json = False,
    embed: _options.Embed = None,
    embeddings: _options.Embeddings = None,
    revision: _options.Revision = None,
    device: _options.Device = None,
    batch_size: _options.BatchSize = 32,
    kind: _options.Kind = None,
    role: _options.Roles = None,
    skip_bad: _options.SkipBad = False,
    column: _options.Columns = None,
    exclude: _options.Exclude = None,
    header: _options.Header = None,
    decimal: _options.Decimal = None,
    sheet: _options.Sheet = None,
    orient: _options.Orient = None,
) -> None:
    """Print the Vendi score of a dataset: its effective number of different samples.

    Reads text, chat records, images, SMILES and SD files, and numbers from npy, npz, safetensors,
    IDX, Parquet, Arrow, CSV, TSV, JSON(L) and xlsx, gzipped too.
    """
    with _output.running():
        request = Request.checked(q or [1], method, truncate, rtol, rng)
        name, extras = _scoring.kernel_name(kernel, "--kernel"), (by, condition, quality)
        if name or bandwidth is not None:
            _scoring.kernel_from(name or "cosine", bandwidth, center, zero)  # before any slow work
        if _scoring.kernel_name(condition_kernel, "--condition-kernel") and not condition:
            raise InputError("--condition-kernel needs --condition. Add it, or drop the kernel.")
        if truncate and (by or condition):
            raise InputError("--truncate does not go with --by or --condition. Drop one.")
        options = Options(
            *(tuple(column or ()), tuple(exclude or ()), weights, header, decimal, sheet, orient),
            labeled=name == "precomputed",
            beside=tuple(n for n in (weights, *extras) if n and not os.path.isfile(n)),
        )
        kind = "numbers" if name == "precomputed" and not kind else kind
        raw = _samples.Raw(
            kind, role or (), embed, revision, device, batch_size, skip_bad, embeddings
        )
        with Dataset(inputs, options) as dataset:
            samples = _scoring.load(dataset, options, raw, name, whole=any(extras))
            if samples is None:
                chosen = _scoring.kernel_from(name or "cosine", bandwidth, center, zero)
                result = dataset_spectrum(dataset, chosen, request).to_dict(request.qs)
            else:
                pixels = (samples.facts.get("embedding") or {}).get("model") == "pixels"
                name = name or _scoring.default_kernel(samples)
                zero = zero or ("together" if pixels and name == "cosine" else None)  # black images
                chosen = _scoring.kernel_from(name, bandwidth, center, zero)
                with _scoring.locating(samples):
                    result = _scoring.scores(samples, chosen, request, *extras, condition_kernel)
    result |= {"truncate": truncate} | _samples.report(samples, dataset.readings)
    narrow = samples is None and result["ceiling"] == 1 < result["n_samples"]
    if isinstance(chosen, Cosine) and narrow and not truncate:
        _output.note("note: cosine scores any single column as 1. Try --kernel rbf.")
    if as_json:
        _output.print_json(result)
    else:
        print_score(result, all_groups=bool(by))
