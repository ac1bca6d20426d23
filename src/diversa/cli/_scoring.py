"""The steps of ``diversa score``: from its options to samples, a kernel and scores."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal

from diversa._errors import InputError, RowError
from diversa.cli import _samples
from diversa.cli._samples import Samples
from diversa.explain._groups import grouped
from diversa.io._dataset import Dataset
from diversa.io._reading import Options
from diversa.kernels import RBF, Cosine, Laplacian
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import NAMED, bind
from diversa.measures._relatives import Conditioned, Ratio, bind_conditions, mean_quality
from diversa.spectral._choice import Request, solve

Zero = Literal["raise", "together"]


def load(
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


def scores(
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
def locating(samples: Samples) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise InputError(f"{samples.beside.where(error.row)} {error.problem}") from None


def default_kernel(samples: Samples) -> str:
    if isinstance(samples.values, list):
        return "ngram"
    return (
        "tanimoto"
        if samples.facts.get("kind") == "molecules" and samples.facts["embedding"]
        else "cosine"
    )


def kernel_name(name: str | None, flag: str) -> str | None:
    if name is not None and name.lower() not in NAMED:
        raise InputError(f"{flag} must be one of {', '.join(NAMED)}, not {name!r}.")
    return name and name.lower()


def kernel_from(name: str, bandwidth: float | None, center: bool, zero: Zero | None) -> Kernel:
    if name != "cosine" and (center or zero == "together"):
        raise InputError(f"--center and --zero belong to the cosine kernel. Drop them for {name}.")
    if name in ("rbf", "laplacian"):
        return RBF(bandwidth) if name == "rbf" else Laplacian(bandwidth)
    if bandwidth is not None:
        raise InputError(
            f"the {name} kernel has no bandwidth. Add --kernel rbf, or drop --bandwidth."
        )
    return Cosine(zero or "raise", center) if name == "cosine" else NAMED[name]
