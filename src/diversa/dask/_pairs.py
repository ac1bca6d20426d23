"""Scores on a cluster under a kernel that compares pairs. The shards stay with the workers."""

import os
from typing import Any

from diversa._core._errors import InputError, argument, locating, message
from diversa.dask._cluster import delayed
from diversa.dask._shards import Shards, Wanted, first_kind
from diversa.data._reading import Options
from diversa.data.dataset._binding import check_comparable, is_name
from diversa.embed._encoder import check_one_model
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike, resolve
from diversa.measures._parts import parts_spectrum
from diversa.spectral._choice import Request
from diversa.spectral._result import Spectrum


def compares_pairs(
    data: Any, options: Options, kernel: KernelLike, request: Request, client: Any
) -> bool:
    """Whether the score needs pairs of rows, or else is a sum over the rows."""
    if request.method == "sampled":
        return True
    if kernel is None and not hasattr(data, "rechunk"):
        kind = first_kind(data, options, client)
        kernel = kind.kernel if kind else None
    return resolve(kernel).as_streaming() is None and not resolve(kernel).approximates


def of_pairs(
    data: Any,
    options: Options,
    kernel: KernelLike,
    weights: Any,
    request: Request,
    client: Any,
    device: str | None,
) -> tuple[Spectrum, Shards]:
    _check(resolve(kernel), request)
    if is_name(weights) and os.path.isfile(weights):
        raise InputError("weights must name a column here. Add one to the data, and pass its name.")
    named = {"weights": weights} if is_name(weights) else {}
    shards = Shards(data, options, Wanted(named, every_text=False), client)
    if not shards.sizes:
        raise InputError(f"{shards.name} has no rows. Check the step that wrote it.")
    shards.check_shapes()
    check_one_model(shards.models)
    chosen = resolve(kernel or shards.kind.kernel)
    _check(chosen, request)
    if shards.paths:
        check_comparable(chosen, shards.kind, shards.kind)
    weights = shards.per_row("weights") if named else delayed(weights).compute(scheduler=client)
    with locating(shards.where):
        parts = shards.workers, shards.values, shards.sizes
        return parts_spectrum(*parts, weights, chosen, request, device), shards


def _check(kernel: Kernel, request: Request) -> None:
    if request.method not in ("auto", "sampled") or request.truncate:
        option = (
            argument("truncate")
            if request.truncate
            else message("{--method:{m}}", m=request.method)
        )
        raise InputError(
            option + f" needs all the rows on one machine under the {kernel.name} kernel. Drop it."
        )
    if not kernel.is_pairwise:
        remedy = (
            message("Drop {--method}.") if kernel.as_streaming() else "Score them on one machine."
        )
        raise InputError(
            f"a cluster cannot sample under the {kernel.description()}, which needs all the rows "
            "at once. " + remedy
        )
