"""The spectrum of data that arrives in batches: streamed where the kernel allows, else gathered."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from diversa import _checks, _memory
from diversa._arrays import Array, concatenated, is_sparse, precision_of
from diversa._errors import RowError
from diversa.io._dataset import Batch, Dataset
from diversa.kernels._base import Kernel
from diversa.kernels._cosine import Cosine, Directions
from diversa.spectral._accumulator import batch_state, state_spectrum
from diversa.spectral._choice import FALLBACK_SIDE, Request, solve, truncated
from diversa.spectral._result import Spectrum
from diversa.spectral._state import State


def dataset_spectrum(dataset: Dataset, kernel: Kernel, request: Request) -> Spectrum:
    """Row numbers in errors count through the whole dataset."""
    if not isinstance(kernel, Cosine) or request.method not in ("auto", "covariance"):
        return _gathered(dataset.batches(whole=True), kernel, request)
    batches = dataset.batches()
    held: list[Batch] = []
    for batch in batches:
        held.append(batch)
        width = batch.values[:1].size
        if is_sparse(batch.values) or (width > FALLBACK_SIDE and request.method == "auto"):
            break
        if batch.first_row >= width:  # more rows than columns, and more than one batch of them
            return _streamed(dataset, _released(held, batches), kernel, request)
    return _gathered(_released(held, batches), kernel, request)


def _released(held: list[Batch], rest: Iterator[Batch]) -> Iterator[Batch]:
    return chain((held.pop(0) for _ in range(len(held))), rest)


def _streamed(
    dataset: Dataset, batches: Iterable[Batch], kernel: Cosine, request: Request
) -> Spectrum:
    origin = None
    if kernel.center:
        origin, batches = _mean(batches, kernel), dataset.batches()
    state = State()
    for batch in batches:
        precision = request.precision(precision_of(batch.values))
        with _counting_from(batch.first_row):
            state += batch_state(kernel, batch.values, batch.weights, precision, origin)
    return truncated(state_spectrum(state, kernel), request.truncate)


def _mean(batches: Iterable[Batch], kernel: Cosine) -> Array:
    mean, total = 0.0, 0.0
    for batch in batches:
        weight = len(batch.values) if batch.weights is None else batch.weights.sum()
        if weight:
            with _counting_from(batch.first_row):
                own = Directions(kernel, _checks.rows(batch.values), batch.weights).mean()
            total += weight
            mean = mean + (own - mean) * (weight / total)
    return mean


def _gathered(batches: Iterable[Batch], kernel: Kernel, request: Request) -> Spectrum:
    values, weights = whole_rows(batches)
    return solve(kernel._bind(values, weights), request, values)


def whole_rows(batches: Iterable[Batch]) -> tuple[Array, Array]:
    """The values and the weights."""
    parts, size = [], 0
    for batch in batches:
        parts.append(batch)
        size += 0 if is_sparse(batch.values) else batch.values.nbytes
        if len(parts) > 1:
            _memory.require(
                size,
                f"holding the first {batch.first_row + batch.values.shape[0]:,} rows together",
                'Score a sample, or use the cosine kernel with method="covariance", which streams.',
            )
    values = concatenated([part.values for part in parts])
    weights = None if parts[0].weights is None else concatenated([part.weights for part in parts])
    return values, weights


@contextmanager
def _counting_from(first_row: int) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise RowError(first_row + error.row, error.problem) from None
