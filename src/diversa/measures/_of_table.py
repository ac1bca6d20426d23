"""The spectrum of a table: streamed where its samples and the kernel allow, and else gathered."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from diversa._core import _memory
from diversa._core._arrays import is_sparse, on_device
from diversa._core._errors import message
from diversa.data.dataset._binding import Bound
from diversa.data.meaning._numbers import Batch
from diversa.kernels._base import StreamingKernel
from diversa.kernels._resolve import similarity_of
from diversa.kinds._numbers import NUMBERS
from diversa.measures._shards import checkpointed, summed
from diversa.spectral._accumulator import state_spectrum
from diversa.spectral._choice import FALLBACK_SIDE, Request, solve, truncated
from diversa.spectral._result import Spectrum

# Rows that take two passes are parsed only once, if they take no more than this.
_KEPT_BYTES = 2**28


def table_spectrum(
    call: Bound,
    request: Request,
    checkpoint: "str | os.PathLike[str] | None" = None,
    device: str | None = None,
    *,
    only_qs: bool = False,
) -> Spectrum:
    """Stream the rows once they prove more than the features, and else solve them in memory."""
    if checkpoint is not None:
        return checkpointed(call, request, device, os.fspath(checkpoint))
    kernel, numbers = call.kernel, call.stream
    streaming = kernel.as_streaming() if request.method in ("auto", "covariance") else None
    if numbers is None or streaming is None:
        values, weights = call.values, call.weights
    else:
        batches, seen = call.batches(), list[Batch]()
        for batch in batches:
            seen.append(batch)
            side = streaming.feature_count(math.prod(batch.values.shape[1:]))
            if is_sparse(batch.values) or (side > FALLBACK_SIDE and request.method == "auto"):
                break
            if batch.first_row >= side:  # more rows than columns, and more than one batch of them
                return _streamed(call, _released(seen, batches), streaming, request, device)
        values, weights = numbers.hold(_released(seen, batches))
    similarity = similarity_of(kernel, on_device(values, device), weights)
    return solve(similarity, request, None, only_qs=only_qs)


def doubt_of_units(call: Bound, q: Any, score: Any) -> str | None:
    """Unnamed columns that score near 1 may be measurements. Exactly 1 comes from copies."""
    if call.given_kernel is not None or q != 1 or not 1.0001 < score < 1.25 or not call.samples:
        return None
    if call.samples.kind != NUMBERS or call.samples.options.kind or call.samples.embedding:
        return None
    return message(
        "the rows share a large mean or a few large columns, and have no names to say what they "
        "are. If they are measurements, pass {--kind:measurements}"
    )


def _released(seen: list[Batch], rest: Iterator[Batch]) -> Iterator[Batch]:
    """All batches in turn. The list lets go of each, so that its memory can be freed."""
    return chain((seen.pop(0) for _ in range(len(seen))), rest)


def _keeping(batches: Iterable[Batch], kept: list[Batch]) -> Iterator[Batch]:
    """Pass the batches on. ``kept`` ends with all of them if they are small, and else empty."""
    room = min(_KEPT_BYTES, _memory.spare() // 4)
    for batch in batches:
        room -= batch.values.nbytes
        kept[:] = [*kept, batch] if room >= 0 else []
        yield batch


def _streamed(
    call: Bound,
    batches: Iterable[Batch],
    kernel: StreamingKernel,
    request: Request,
    device: str | None,
) -> Spectrum:
    origin = None
    if kernel.needs_origin:
        kept: list[Batch] = []
        origin = kernel.origin_of(
            (b.first_row, b.values, b.weights) for b in _keeping(batches, kept)
        )
        batches = kept or call.batches()
    state = summed(batches, kernel, request, device, origin)
    return truncated(state_spectrum(state, kernel), request.truncate)
