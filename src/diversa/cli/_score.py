"""``diversa score``."""

from typing import Annotated, Any, Literal

import typer

from diversa._errors import InputError
from diversa.cli import _options, _output
from diversa.io._dataset import Dataset
from diversa.io._reading import Options
from diversa.kernels import RBF, Cosine, Laplacian
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import NAMED
from diversa.spectral._choice import METHODS, Request
from diversa.spectral._stream import dataset_spectrum


def score(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="A file with a row per sample, or - for standard input. Several files are the "
            "shards of one dataset.",
        ),
    ],
    q: _options.Orders = None,
    kernel: Annotated[str, typer.Option(help=f"One of {', '.join(NAMED)}.")] = "cosine",
    bandwidth: Annotated[
        float | None, typer.Option(help="For rbf and laplacian; the median distance by default.")
    ] = None,
    center: Annotated[
        bool, typer.Option("--center", help="For cosine: subtract the mean row first.")
    ] = False,
    zero: Annotated[
        Literal["raise", "together"],
        typer.Option(help="For cosine: rows of zeros are an error, or count together as one item."),
    ] = "raise",
    weights: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|FILE", help="A weight or count for each row."),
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
    column: _options.Columns = None,
    exclude: _options.Exclude = None,
    header: _options.Header = None,
    decimal: _options.Decimal = None,
    sheet: _options.Sheet = None,
    orient: _options.Orient = None,
) -> None:
    """Print the Vendi score of a dataset: its effective number of different samples.

    Reads npy, npz, safetensors, IDX, Parquet, Arrow, CSV, TSV, JSON(L) and xlsx, gzipped too.
    """
    with _output.running():
        request = Request.checked(q or [1], method, truncate, rtol, rng)
        chosen = _kernel(kernel.lower(), bandwidth, center, zero)
        options = Options(
            tuple(column or ()),
            tuple(exclude or ()),
            weights,
            header,
            decimal,
            sheet,
            orient,
            labeled=chosen.name == "precomputed",
        )
        with Dataset(inputs, options) as dataset:
            result = dataset_spectrum(dataset, chosen, request).to_dict(request.qs)
    result |= {"truncate": truncate} | _output.report_readings(dataset.readings)
    if isinstance(chosen, Cosine) and result["ceiling"] == 1 < result["n_samples"] and not truncate:
        _output.note("note: cosine scores any single column as 1. Try --kernel rbf.")
    if as_json:
        _output.print_json(result)
    else:
        _print(result)


def _kernel(
    name: str, bandwidth: float | None, center: bool, zero: Literal["raise", "together"]
) -> Kernel:
    if name not in NAMED:
        raise InputError(f"--kernel must be one of {', '.join(NAMED)}, not {name!r}.")
    if name != "cosine" and (center or zero != "raise"):
        raise InputError(f"--center and --zero belong to the cosine kernel. Drop them for {name}.")
    if name in ("rbf", "laplacian"):
        return RBF(bandwidth) if name == "rbf" else Laplacian(bandwidth)
    if bandwidth is not None:
        raise InputError(
            f"the {name} kernel has no bandwidth. Add --kernel rbf, or drop --bandwidth."
        )
    return Cosine(zero, center) if name == "cosine" else NAMED[name]


def _print(result: dict[str, Any]) -> None:
    settings, scores = result["kernel_options"], result["scores"]
    facts = [f"{result['n_samples']:,} sample{'s' * (result['n_samples'] > 1)}"]
    facts.append(f"{'centered ' * settings.get('center', False)}{result['kernel']} kernel")
    if "bandwidth" in settings:
        facts[-1] += f" of bandwidth {settings['bandwidth']:.6g}"
    if result["truncate"]:
        facts.append(f"truncated at {result['truncate']:,}")
    exact = all(row["exact"] for row in scores)
    _output.say(f"{', '.join(facts)}: {'exact' if exact else 'estimated'} ({result['method']})")
    _output.say()
    headings = ["q", "Vendi score", "ceiling"] + ["95% interval"] * (not exact)
    rows = (
        [str(row["q"]), _output.figure(row["vendi"]), f"{result['ceiling']:,}", _interval(row)]
        for row in scores
    )
    _output.print_table(headings, (row[: len(headings)] for row in rows))


def _interval(row: dict[str, Any]) -> str:
    low, high = _output.figure(row["low"]), _output.figure(row["high"])
    return "exact" if row["exact"] else f"{low} to {high}"
