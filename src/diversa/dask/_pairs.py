"""Scores on a cluster under a kernel that compares pairs. The shards stay with the workers."""

import math
import os
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, concatenated
from diversa._core._errors import InputError, argument, locating, message
from diversa.dask._cluster import delayed, workers_for
from diversa.dask._numbers import Layout, Split, numbers_of
from diversa.dask._shards import READING, Shards, Wanted
from diversa.data._reading import Options, Reading
from diversa.data.dataset._binding import check_comparable, is_name
from diversa.data.dataset._view import Account
from diversa.data.meaning._numbers import FirstColumns
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kinds._numbers import kind_of_columns
from diversa.measures._parts import parts_spectrum
from diversa.measures._shards import number_pass
from diversa.spectral._choice import Request
from diversa.spectral._result import Spectrum


class _Facts(NamedTuple):
    layout: Layout
    #: One for each row.
    weights: Array
    readings: list[Reading]


class _Part(NamedTuple):
    values: Array
    facts: _Facts


def of_items(
    data: Any,
    options: Options,
    kernel: KernelLike,
    weights: Any,
    request: Request,
    client: Any,
    device: str | None,
) -> tuple[Spectrum, Account]:
    """Of texts, molecules or sequences."""
    if is_name(weights) and os.path.isfile(weights):
        raise InputError("weights must name a column here. Add one to the data, and pass its name.")
    named = {"weights": weights} if is_name(weights) else {}
    shards = Shards(data, options, Wanted(named, is_for_score=True), client)
    if not shards.sizes:
        raise InputError(f"{shards.name} has no rows. Check the step that wrote it.")
    chosen = _checked(kernel or shards.kind.kernel, request)
    if shards.paths:
        check_comparable(chosen, shards.kind, shards.kind)
    weights = shards.per_row("weights") if named else delayed(weights).compute(scheduler=client)
    with locating(shards.where):
        parts = shards.workers, shards.values, shards.sizes
        found = parts_spectrum(*parts, weights, chosen, request, device)
    return found, shards.account() if shards.paths else Account([], {})


def of_numbers(
    shards: Split, kernel: KernelLike, request: Request, client: Any, device: str | None
) -> tuple[Spectrum, list[Reading]]:
    default = kind_of_columns(shards.columns).kernel_for(len(shards.columns))
    chosen = _checked(kernel or default, request)
    workers, blocks = workers_for(client, shards.blocks)
    if shards.first:
        held = workers.keep(READING, partial(_file, shards.options, shards.first), shards.names)
    else:
        inputs = shards.names, blocks, workers_for(client, shards.weights)[1]
        held = workers.keep(READING, partial(_block, shards.options), *inputs)
    every: list[_Facts] = workers.run(READING, attrgetter("facts"), held)
    facts = [one for one in every if len(one.weights)]
    if not facts:
        raise InputError(_checks.NO_ROWS)
    for other in facts:
        facts[0].layout.check(other.layout)
    held = [part for part, one in zip(held, every, strict=True) if len(one.weights)]
    parts, sizes = (
        workers.keep(READING, attrgetter("values"), held),
        [len(f.weights) for f in facts],
    )
    del held

    def where(row: int) -> str:
        i = int(np.searchsorted(np.cumsum(sizes), row, "right"))
        return f"{facts[i].layout.name}: row {row - sum(sizes[:i])} (counting from 0)"

    weights = np.concatenate([one.weights for one in facts])
    with locating(where):
        found = parts_spectrum(workers, parts, sizes, weights, chosen, request, device)
    return found, [reading for one in every for reading in one.readings]


def _file(options: Options, first: FirstColumns, path: str) -> _Part:
    run, rows, weights = number_pass([path], options, first), [], [np.empty(0)]
    with locating(run.where):
        for values, own, start in run.batches(whole=True):
            rows.append(_checks.rows(values, scalars=True))
            _checks.finite_rows(rows[-1], start)
            weights.append(np.ones(values.shape[0]) if own is None else own)
    layout = Layout(run.readings[0].name, math.prod(first.shape))
    return _Part(rows and concatenated(rows), _Facts(layout, np.concatenate(weights), run.readings))


def _block(options: Options, name: str, block: Any, weights: Any) -> _Part:
    with _checks.about(name):
        x, weights, columns = numbers_of(block, weights, options)
        if x.ndim and not x.shape[0]:
            return _Part(None, _Facts(Layout(name, 0), np.empty(0), []))
        x, n = _checks.rows(x, scalars=True), x.shape[0]
        _checks.finite_rows(x)
        weights = np.ones(n) if weights is None else _checks.sample_weights(weights, n, None)
    width = math.prod(x.shape[1:])
    return _Part(x.reshape(n, width), _Facts(Layout(name, width, columns), weights, []))


def _checked(given: KernelLike, request: Request) -> Kernel:
    kernel = resolve(given)
    if request.method not in ("auto", "sampled") or request.truncate:
        method = message("{--method:{m}}", m=request.method)
        raise InputError(
            (argument("truncate") if request.truncate else method)
            + f" needs all the rows on one machine under the {kernel.name} kernel. Drop it."
        )
    if not kernel.is_pairwise:
        is_summed = kernel.as_streaming()
        raise InputError(
            f"a cluster cannot sample under the {kernel.description()}, which needs all the rows "
            "at once. " + (message("Drop {--method}.") if is_summed else "Use one machine.")
        )
    return kernel
