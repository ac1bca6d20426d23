"""``diversa score``."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

import typer

from diversa._errors import InputError, RowError
from diversa.cli import _options, _output, _samples
from diversa.cli._samples import Samples
from diversa.cli._score_report import print_score
from diversa.explain._groups import grouped
from diversa.io._dataset import Dataset
from diversa.io._reading import Options
from diversa.kernels import RBF, Cosine, Laplacian
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import NAMED, bind
from diversa.measures._relatives import Conditioned, Ratio, bind_conditions, mean_quality
from diversa.spectral._choice import METHODS, Request, solve
from diversa.spectral._stream import dataset_spectrum

Zero = Literal["raise", "together"]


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
        Zero | None,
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
        name, extras = _kernel_name(kernel, "--kernel"), (by, condition, quality)
        if name or bandwidth is not None:
            _kernel(name or "cosine", bandwidth, center, zero)  # before any slow work
        if _kernel_name(condition_kernel, "--condition-kernel") and not condition:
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
            samples = _load(dataset, options, raw, name, whole=any(extras))
            if samples is None:
                chosen = _kernel(name or "cosine", bandwidth, center, zero)
                result = dataset_spectrum(dataset, chosen, request).to_dict(request.qs)
            else:
                pixels = (samples.facts.get("embedding") or {}).get("model") == "pixels"
                name = name or _default_kernel(samples)
                zero = zero or ("together" if pixels and name == "cosine" else None)  # black images
                chosen = _kernel(name, bandwidth, center, zero)
                with _locating(samples):
                    result = _scores(samples, chosen, request, *extras, condition_kernel)
    result |= {"truncate": truncate} | _samples.report(samples, dataset.readings)
    narrow = samples is None and result["ceiling"] == 1 < result["n_samples"]
    if isinstance(chosen, Cosine) and narrow and not truncate:
        _output.note("note: cosine scores any single column as 1. Try --kernel rbf.")
    if as_json:
        _output.print_json(result)
    else:
        print_score(result, all_groups=bool(by))


def _load(
    dataset: Dataset, options: Options, raw: _samples.Raw, kernel: str | None, *, whole: bool
) -> Samples | None:
    """None for numbers that can stream."""
    if raw.embeddings:
        return _samples.of_embeddings(dataset, options, raw)
    for_text = raw.embed or raw.roles or kernel == "ngram"
    hint: Any = "molecules" if kernel == "tanimoto" else "text" if for_text else None
    items = _samples.detected(dataset, options, raw, hint)
    is_text = items.kind == "text" and not raw.embed
    if kernel and is_text != (kernel == "ngram"):
        fix = "Add --embed MODEL, or drop --kernel" if is_text else "Choose another kernel"
        held = "embeddings" if raw.embed else items.kind or "numbers"
        raise InputError(f"the {kernel} kernel does not compare {held}. {fix}.")
    if items.kind is not None:
        return _samples.of_items(items, options, raw)
    if raw.embed or raw.skip_bad:
        flag = "--embed" if raw.embed else "--skip-bad"
        raise InputError(
            f"{flag} is for raw items, and the input holds numbers. Drop it, or name a --column."
        )
    return _samples.of_numbers(dataset, options) if whole else None


def _scores(
    samples: Samples,
    kernel: Kernel,
    request: Request,
    by: str | None,
    condition: str | None,
    quality: str | None,
    condition_kernel: str | None,
) -> dict[str, Any]:
    beside = samples.beside
    labels = beside.labels("--by", by) if by else None
    if not by and samples.facts.get("kind") == "images" and not request.truncate:
        with suppress(KeyError):
            labels = folders if len(set(folders := list(beside.column("folder")))) > 1 else None
    qualities = beside.amounts("--quality", quality) if quality else None
    given = (
        bind_conditions(beside.conditions("--condition", condition), condition_kernel)
        if condition
        else None
    )
    similarity = bind(kernel, samples.values, samples.weights)
    spectrum = solve(similarity, request, None)
    result, relatives = spectrum.to_dict(request.qs), dict[str, Ratio]()
    if given is not None:
        both = Conditioned(similarity, given, request, None)
        relatives |= {"conditional": both.conditional(), "information": both.information()}
        result["condition_kernel"] = given.kernel.name
    if qualities is not None:
        relatives["quality"] = Ratio(
            [(spectrum, 1)], mean_quality(qualities, similarity.proportions())
        )
    for order, row in zip(request.qs, result["scores"], strict=True):
        row |= {name: ratio.to_dict(order) for name, ratio in relatives.items()}
    if labels is not None:
        requests = (replace(request, qs=(order,)) for order in request.qs)
        result["by"] = [grouped(similarity, labels, own, None).to_dict() for own in requests]
    return result


@contextmanager
def _locating(samples: Samples) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise InputError(f"{samples.beside.where(error.row)} {error.problem}") from None


def _default_kernel(samples: Samples) -> str:
    if isinstance(samples.values, list):
        return "ngram"
    return (
        "tanimoto"
        if samples.facts.get("kind") == "molecules" and samples.facts["embedding"]
        else "cosine"
    )


def _kernel_name(name: str | None, flag: str) -> str | None:
    if name is not None and name.lower() not in NAMED:
        raise InputError(f"{flag} must be one of {', '.join(NAMED)}, not {name!r}.")
    return name and name.lower()


def _kernel(name: str, bandwidth: float | None, center: bool, zero: Zero | None) -> Kernel:
    if name != "cosine" and (center or zero == "together"):
        raise InputError(f"--center and --zero belong to the cosine kernel. Drop them for {name}.")
    if name in ("rbf", "laplacian"):
        return RBF(bandwidth) if name == "rbf" else Laplacian(bandwidth)
    if bandwidth is not None:
        raise InputError(
            f"the {name} kernel has no bandwidth. Add --kernel rbf, or drop --bandwidth."
        )
    return Cosine(zero or "raise", center) if name == "cosine" else NAMED[name]
