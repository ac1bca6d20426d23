"""The spectrum of a Dataset, by the way that takes the least memory."""

import os
from typing import Any

from diversa._core._arrays import on_device
from diversa._core._errors import InputError, message
from diversa._datasets import is_name, meant_for, prepared
from diversa.data._shards import locating
from diversa.data.dataset._dataset import Dataset
from diversa.data.dataset._numbers import Numbers
from diversa.kernels._resolve import KernelLike, bind
from diversa.kinds._numbers import NUMBERS
from diversa.measures._shards import Job, resumable
from diversa.measures._stream import numbers_spectrum
from diversa.spectral._choice import Request, solve
from diversa.spectral._result import Spectrum


def dataset_spectrum(
    dataset: Dataset,
    kernel: KernelLike,
    weights: Any,
    request: Request,
    *,
    checkpoint: "str | os.PathLike[str] | None" = None,
    device: str | None = None,
    only_qs: bool = False,
) -> Spectrum:
    if checkpoint is not None:
        numbers, job = shard_job(dataset, kernel, weights, request, device)
        job, state, readings, resumed = resumable(job, numbers.files.paths, os.fspath(checkpoint))
        numbers.summed_by_shard(readings, resumed, os.fspath(checkpoint))
        return job.spectrum(state)
    data = prepared(dataset, kernel, weights=weights)
    contents, chosen = data.contents, data.kernel(kernel)
    with locating(contents.where):
        if isinstance(contents, Numbers) and (weights is None or is_name(weights)):
            return numbers_spectrum(contents, chosen, request, device, only_qs=only_qs)
        weights = data.per_row("weights", weights)
        similarity = bind(chosen, on_device(contents.values, device), weights)
        return solve(similarity, request, None, only_qs=only_qs)


def doubt_of_units(dataset: Dataset, kernel: KernelLike, q: Any, score: Any) -> str | None:
    """Unnamed columns that score near 1 may be measurements. Exactly 1 comes from copies."""
    if kernel is not None or q != 1 or not 1.0001 < score < 1.25 or dataset._kind != NUMBERS:
        return None
    if dataset._reader.settings.kind or dataset._contents().embedding:
        return None
    return message(
        "the rows share a large mean or a few large columns, and have no names to say what they "
        "are. If they are measurements, pass {--kind:measurements}"
    )


def shard_job(
    dataset: Dataset, kernel: KernelLike, weights: Any, request: Request, device: str | None
) -> tuple[Numbers, Job]:
    """Prepare to sum a dataset a shard at a time. No more than its first rows are read here."""
    if weights is not None and not is_name(weights):
        raise InputError("weights must name a column here. Add one to the data, and pass its name.")
    dataset = meant_for(dataset, kernel, weights=weights)
    numbers = dataset._shards_of_numbers()
    if numbers is None:
        raise InputError(
            message(
                "only whole files of numbers go a shard at a time, and {name} holds raw items, "
                "embeddings in memory or some of the rows. Save the embeddings, and read those.",
                name=dataset._reader.files.name,
            )
        )
    if kernel is None and numbers.named_kind:
        kernel = numbers.named_kind.kernel
    return numbers, Job.checked(kernel, request, numbers.options, device)
