"""The score of samples that no process holds together, under a kernel that compares their pairs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, Precision, on_device
from diversa._core._errors import RowError
from diversa._core._workers import Workers
from diversa.kernels._base import Kernel
from diversa.kernels._distance import RBF, SUBSAMPLE, bandwidth_rows, unlike_rows
from diversa.kernels._resolve import similarity_of
from diversa.kernels._similarity import Block
from diversa.spectral._choice import EXACT_SIDE, Request, sampled, solve
from diversa.spectral._result import Spectrum
from diversa.spectral.sampled._solver import FEWEST_ROWS
from diversa.spectral.sampled._source import FETCHING, Batch, Source, among, joined


def parts_spectrum(
    workers: Workers,
    parts: Sequence[Any],
    sizes: Sequence[int],
    weights: Array | None,
    kernel: Kernel,
    request: Request,
    device: str | None,
) -> Spectrum:
    """The kernel must be ``is_pairwise``. A RowError counts through all the parts."""
    n = sum(sizes)
    weights = _checks.sample_weights(np.ones(n) if weights is None else weights, n, None)
    compare = partial(_compared, kernel, device)
    source = Source(workers, parts, sizes, _checks.proportions(weights, "weights"), compare)
    try:
        return _spectrum(source, kernel, request, device)
    except RowError:  # its row was counted in some batch of drawn rows
        workers.run("Checking the rows", partial(_check, kernel), parts, source.bounds[:-1])
        raise


def _spectrum(source: Source, kernel: Kernel, request: Request, device: str | None) -> Spectrum:
    present = np.flatnonzero(source.weights)
    if len(present) <= (FEWEST_ROWS if request.method == "sampled" else EXACT_SIDE):
        similarity = similarity_of(kernel, source.rows(present), source.weights[present])
        return replace(solve(similarity, request, None), n_samples=len(source.weights))
    kernel = _settled(kernel, source, present)
    source = replace(source, compare=partial(_compared, kernel, device))
    return sampled(source, kernel, len(present), request)


def _settled(kernel: Kernel, source: Source, present: Array) -> Kernel:
    """With the bandwidth or the alphabet that it would find on all the rows."""
    chosen = bandwidth_rows(present)
    rows = source.rows(chosen)
    if "bandwidth" in kernel.json_options() and not len(_unlike(rows[:1], rows, 0)):
        find = partial(_unlike, rows[:1])
        found = source.workers.run(FETCHING, find, source.parts, source.bounds[:-1])
        chosen = np.append(chosen[0], np.intersect1d(np.concatenate(found), present)[:SUBSAMPLE])
        rows = source.rows(chosen)
    return similarity_of(kernel, rows, source.weights[chosen]).kernel


def _unlike(one: Batch, part: Batch, first: int) -> Array:
    """Some of a part's rows that differ from this one, for data that is nearly all copies of it."""
    both = similarity_of(RBF(1), joined([one, part]), None)
    return first - 1 + unlike_rows(both, np.arange(1), np.arange(both.n))


def _compared(kernel: Kernel, device: str | None, rows: Batch, precision: Precision) -> Block:
    # The device is checked here, since a worker has its own.
    similarity = similarity_of(kernel, on_device(rows, _checks.solver_device(device)), None)
    return among(similarity, np.arange(similarity.n), precision)


def _check(kernel: Kernel, part: Batch, first: int) -> None:
    try:
        similarity_of(kernel, part if hasattr(part, "shape") else list(part), None).check_rows()
    except RowError as error:
        raise RowError(int(first) + error.row, error.problem) from None
