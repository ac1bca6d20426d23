"""Vendi scores, of samples in memory and of tables that may stream."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from diversa._core import _checks, _memory
from diversa._core._arrays import is_sparse, on_device, slices
from diversa._core._errors import InputError, message, warn
from diversa._core._workers import Workers
from diversa.data.dataset._binding import Bound, bind
from diversa.data.dataset._dataset import Dataset
from diversa.data.meaning._numbers import Batch
from diversa.kernels._base import Kernel, StreamingKernel
from diversa.kernels._resolve import KernelLike, similarity_of
from diversa.kinds._numbers import NUMBERS
from diversa.measures._parts import parts_spectrum
from diversa.measures._shards import checkpointed, summed
from diversa.spectral._accumulator import state_spectrum
from diversa.spectral._choice import FALLBACK_SIDE, LANCZOS_SIDE, Request, solve, truncated
from diversa.spectral._result import Spectrum, is_estimate, warn_of_estimate
from diversa.spectral.sampled._source import PART_ROWS

# Rows that take two passes are parsed only once, if they take no more than this.
_KEPT_BYTES = 2**28
# About what the sampled solver takes beside the rows.
_SOLVER_BYTES = 2**30


def table_spectrum(
    call: Bound,
    request: Request,
    checkpoint: "str | os.PathLike[str] | None" = None,
    device: str | None = None,
    *,
    only_qs: bool = False,
) -> Spectrum:
    """Solve the rows in memory, unless they prove so many that they are better taken in turn."""
    if checkpoint is not None:
        return checkpointed(call, request, device, os.fspath(checkpoint))
    kernel, numbers = call.kernel, call.stream
    streaming = kernel.as_streaming() if request.method in ("auto", "covariance") else None
    most = _most_held(kernel, request)
    if numbers is None or (streaming is None and numbers.has_at_most(most)):
        values, weights = call.values, call.weights  # a memory map stays one
    else:
        batches, seen = call.batches(), list[Batch]()
        for batch in batches:
            seen.append(batch)
            if streaming is None:
                if batch.first_row + batch.values.shape[0] > most:
                    return _in_parts(_released(seen, batches), kernel, request, device)
                continue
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
        if room >= 0:
            kept.append(batch)
        else:
            kept.clear()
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


def _most_held(kernel: Kernel, request: Request) -> float:
    """The rows past which the sampled solver takes a table, which it does in parts."""
    if not kernel.is_pairwise or kernel.as_streaming():
        return math.inf
    if request.method == "auto" and not request.truncate and set(request.qs) != {2}:
        return LANCZOS_SIDE
    return 0 if request.method == "sampled" else math.inf


def _in_parts(
    batches: Iterable[Batch], kernel: Kernel, request: Request, device: str | None
) -> Spectrum:
    """The files are parsed once. The rows that do not fit in memory go to a temporary file."""
    workers = Workers(_memory.spare() - _SOLVER_BYTES, threaded=device is None)
    parts, sizes, weights = [], [], []
    for values, own, _ in batches:
        for run in slices(values.shape[0], PART_ROWS):
            # A copy, since each view of a memory map would keep a file open.
            parts.append(workers.hold(values[run].copy()))
            sizes.append(run.stop - run.start)
        weights.append(np.ones(values.shape[0]) if own is None else own)
    return parts_spectrum(workers, parts, sizes, np.concatenate(weights), kernel, request, device)


def vendi(
    samples: Any,
    *,
    q: float | str = 1,
    kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    truncate: int | None = None,
    rtol: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
    landmarks: int | None = None,
    memory: int | str | None = None,
    checkpoint: "str | os.PathLike[str] | None" = None,
    device: str | None = None,
) -> Any:
    """The effective number of different samples.

    With the eigenvalues l of ``diag(sqrt p) K diag(sqrt p)``, where K holds the similarities and
    p the weights, the score is ``(sum l**q) ** (1 / (1 - q))``.

    Parameters
    ----------
    samples
        A row per sample: an array, memory map, sparse array or tensor. Further axes are
        flattened. Or a list of strings or of RDKit molecules; with a function as kernel, of any
        objects. Or a ``Dataset``, whose numbers stream where the kernel allows. A data frame is
        taken as ``read`` takes it. A tensor is scored on its device, without autocast and in at
        least float32. Apple's MPS has no float64, so its tensors are scored on the CPU.
    q
        The order, from 0 to ``math.inf`` or ``"inf"``. Low orders count rare kinds in full, and
        high orders count only common ones.
    kernel
        ``"cosine"`` (the default for numbers), ``"standardized"`` (for named measurements),
        ``"words"`` (for text), ``"tanimoto"`` (for molecules), ``"canonical"`` (for sequences),
        ``"ngram"``, ``"kmer"``, ``"rbf"``, ``"laplacian"``, ``"precomputed"``, an object from
        ``diversa.kernels``, or a function of two items.
    weights
        One non-negative number per sample. They are scaled to sum to 1, so counts work. With a
        Dataset, the name of a column.
    method
        ``"covariance"`` and ``"dense"`` are exact. ``"lanczos"`` estimates, and ``"sampled"`` does
        so less closely, in linear time. ``"nystrom"`` estimates the truncated score. ``"auto"`` is
        exact where that is cheap, and warns with ``EstimateWarning`` when it estimates.
    truncate
        Keep this many eigenvalues, and share the mass of the rest equally among them.
    rtol
        An estimate's 95% interval reaches at most this share of the score to either side. By
        default Lanczos goes to 0.01, and the sampled solver makes its usual effort, for about
        0.05. If the sampled solver cannot meet it, or by default 0.1, it warns.
    rng
        The seed of an estimate.
    landmarks
        For Nyström, the rows that all are compared with: twice ``truncate``, and at least 1,024.
    memory
        The most that the call may take beyond its input, in bytes or as ``"4G"``. What does not
        fit of a similarity matrix is computed again in each pass, with the same result.
    checkpoint
        For a Dataset of shards of numbers: a file to save progress in, and to go on from.
    device
        For a Dataset: the PyTorch device to score it on, such as ``"cuda"``. Rows that stream are
        moved there a batch at a time, and the score is a float.

    Returns
    -------
    float
        The score. For a tensor, it is a 0-d tensor on the same device, with gradients. They flow to
        the samples and the weights, but not through a default bandwidth.

    See Also
    --------
    by_group : With one label for all rows, the score at a given ``sample_size``, and its interval.

    References
    ----------
    Friedman and Dieng (2023) for the score, and Pasarkar and Dieng (2024) for its orders.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.vendi([[1, 0], [1, 0], [0, 1], [0, 1]]), 6)
    2.0
    >>> round(dv.vendi(["cat", "cat", "dog"], kernel=lambda a, b: a == b, q=2), 6)
    1.8
    """
    request = Request.checked(_checks.order(q), method, truncate, rtol, rng, landmarks)
    call = bind(samples, kernel, weights=weights, skips_empty=True)
    result = _solve(call, request, memory, checkpoint, device, only_qs=True)
    if method == "auto" and is_estimate(result, request.qs[0]):
        closer = 'method="lanczos" for a closer one, which takes hours'
        warn_of_estimate(
            result,
            request.qs[0],
            f'Use dv.spectrum to get the interval, method="{result.method}" to accept an estimate '
            "silently, or "
            + (closer if result.method == "sampled" else 'method="dense" for the exact score')
            + ".",
        )
    score = result.vendi(q)
    if isinstance(samples, Dataset) and (doubt := doubt_of_units(call, q, score)):
        warn(doubt, UserWarning)
    return score


def spectrum(
    samples: Any,
    *,
    qs: Any = (1,),
    kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    truncate: int | None = None,
    rtol: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
    landmarks: int | None = None,
    memory: int | str | None = None,
    checkpoint: "str | os.PathLike[str] | None" = None,
    device: str | None = None,
) -> Spectrum:
    """The spectrum of the samples, which gives their Vendi score at many orders for one price.

    Parameters
    ----------
    samples, kernel, weights, method, truncate, rtol, rng, landmarks, memory, checkpoint, device
        As for ``vendi``, except that an estimate comes without a warning. The result's ``exact``
        says whether it is one.
    qs
        The orders that you will ask for. An estimate meets ``rtol`` at those, and an order under 1
        makes the products float64.

    Returns
    -------
    Spectrum
        The eigenvalues, with the score and its interval at any order.

    Examples
    --------
    >>> import diversa as dv
    >>> spectrum = dv.spectrum([[1, 0], [0, 1]], weights=[3, 1])
    >>> spectrum.method, spectrum.exact, round(spectrum.vendi(2), 6)
    ('covariance', True, 1.6)
    """
    request = Request.checked(qs, method, truncate, rtol, rng, landmarks)
    call = bind(samples, kernel, weights=weights, skips_empty=True)
    return _solve(call, request, memory, checkpoint, device, only_qs=False)


def _solve(
    call: Bound, request: Request, memory: Any, checkpoint: Any, device: Any, *, only_qs: bool
) -> Spectrum:
    with _memory.budget(memory), call:
        if call.view is not None:
            device = _checks.solver_device(device)
            return table_spectrum(call, request, checkpoint, device, only_qs=only_qs)
        if checkpoint is not None:
            raise InputError("checkpoint is for shards in files. Open them with dv.read first.")
        if device is not None:
            raise InputError("device is for a Dataset. Pass other samples as a tensor on it.")
        similarity = similarity_of(call.kernel, call.values, call.weights)
        return solve(similarity, request, call.values, only_qs=only_qs)
