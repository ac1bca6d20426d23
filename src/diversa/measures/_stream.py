"""The spectrum of a Dataset: streamed where its samples and the kernel allow, and else gathered."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from diversa._core._arrays import Array, is_sparse, on_device, precision_of
from diversa._core._errors import RowError
from diversa.data._shards import Batch
from diversa.data.dataset._numbers import Numbers
from diversa.kernels._base import Kernel, StreamingKernel
from diversa.kernels._resolve import bind
from diversa.spectral._accumulator import State, batch_state, state_spectrum
from diversa.spectral._choice import FALLBACK_SIDE, Request, solve, truncated
from diversa.spectral._result import Spectrum


def numbers_spectrum(
    numbers: Numbers, kernel: Kernel, request: Request, device: str | None, *, only_qs: bool
) -> Spectrum:
    """Stream the rows once they prove more than the features, and else solve them in memory.

    Row numbers in errors count through the whole dataset.
    """

    def gathered(batches: Iterable[Batch] | None = None) -> Spectrum:
        values, weights = numbers.held(batches)
        similarity = bind(kernel, on_device(values, device), weights)
        return solve(similarity, request, None, only_qs=only_qs)

    streaming = kernel.as_streaming()
    if streaming is None or numbers.is_held or request.method not in ("auto", "covariance"):
        return gathered()
    batches = numbers.batches()
    seen: list[Batch] = []
    for batch in batches:
        seen.append(batch)
        side = streaming.feature_count(math.prod(batch.values.shape[1:]))
        if is_sparse(batch.values) or (side > FALLBACK_SIDE and request.method == "auto"):
            break
        if batch.first_row >= side:  # more rows than columns, and more than one batch of them
            return _streamed(numbers, _released(seen, batches), streaming, request, device)
    return gathered(_released(seen, batches))


def summed(
    batches: Iterable[Batch],
    kernel: StreamingKernel,
    request: Request,
    device: Any,
    origin: Array = None,
) -> State:
    """The sum over the batches. ``origin`` is the mean to subtract, for a kernel that centres."""
    state = State()
    for batch in batches:
        precision = request.precision(precision_of(batch.values))
        with _counting_from(batch.first_row):
            values = on_device(batch.values, device)
            state += batch_state(kernel, values, batch.weights, precision, origin)
    return state


def _released(seen: list[Batch], rest: Iterator[Batch]) -> Iterator[Batch]:
    """All batches in turn. The list lets go of each, so that its memory can be freed."""
    return chain((seen.pop(0) for _ in range(len(seen))), rest)


def _streamed(
    numbers: Numbers,
    batches: Iterable[Batch],
    kernel: StreamingKernel,
    request: Request,
    device: str | None,
) -> Spectrum:
    origin = None
    if kernel.needs_origin:
        origin = kernel.origin_of(
            (batch.first_row, batch.values, batch.weights) for batch in batches
        )
        batches = numbers.batches()
    state = summed(batches, kernel, request, device, origin)
    return truncated(state_spectrum(state, kernel), request.truncate)


@contextmanager
def _counting_from(first_row: int) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise RowError(first_row + error.row, error.problem) from None
