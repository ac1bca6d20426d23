"""Scores of data that is spread over a Dask cluster.

Under a kernel with features, each worker sums its own shards to a d x d matrix, and only those
travel, merged in a tree. Other kernels take the sampled solver.
"""

import json
import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import on_device, precision_of, slices
from diversa._core._errors import InputError, needing
from diversa.dask._cluster import FAN_IN, INSTALL, check_readable, connected, delayed
from diversa.dask._pairs import compares_pairs, of_pairs
from diversa.data._locations import absolute, sources_of
from diversa.data._reading import Options, Reading, name_of
from diversa.data.dataset._binding import bind, opened_for, options_for
from diversa.data.dataset._dataset import Dataset, opened, read, view_of
from diversa.data.dataset._view import Account
from diversa.data.meaning._numbers import FirstColumns
from diversa.kernels._resolve import KernelLike
from diversa.kernels._standardized import Moments
from diversa.measures._shards import Job, note_readings, shard_job
from diversa.spectral._accumulator import State, batch_state
from diversa.spectral._choice import Request
from diversa.spectral._result import Spectrum, is_estimate, warn_of_estimate

with needing("dask", INSTALL):
    import dask

# A frame's columns are chosen by this many rows.
_FIRST_ROWS = 2000


def vendi(data: Any, *, q: float | str = 1, **options: Any) -> float:
    """The Vendi score of data that is spread over a cluster.

    Parameters
    ----------
    data
        As for ``diversa.dask.spectrum``.
    q
        The order, from 0 to ``math.inf`` or ``"inf"``.
    **options
        Any other argument of that function, but ``qs``.

    Returns
    -------
    float
        The score. Under cosine it is exact. An estimate comes with an ``EstimateWarning``, unless
        ``method`` asked for it.

    Examples
    --------
    >>> import dask.array, diversa.dask
    >>> round(diversa.dask.vendi(dask.array.eye(4, chunks=2), q=2), 6)
    4.0
    """
    result = spectrum(data, qs=(q := _checks.order(q)), **options)
    if options.get("method", "auto") == "auto" and is_estimate(result, q):
        warn_of_estimate(
            result,
            q,
            'Use diversa.dask.spectrum to get the interval, or method="sampled" to accept an '
            "estimate silently.",
        )
    return float(result.vendi(q))


def spectrum(
    data: Any,
    *,
    qs: Any = (1,),
    kernel: KernelLike = None,
    weights: Any = None,
    columns: str | Sequence[str] = (),
    method: str = "auto",
    truncate: int | None = None,
    rtol: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
    client: Any = None,
    device: str | None = None,
) -> Spectrum:
    """The spectrum of a Dask array, a Dask DataFrame, a Dataset of files, or a list of shards.

    Parameters
    ----------
    data
        A shard is an array, a list of texts, or a path or pattern of any file that ``diversa
        score`` reads as numbers, texts, molecules or sequences. Paths go through fsspec, and every
        worker must be able to open them. A Dask bag of texts works too.
    qs, truncate, rtol, rng
        As for ``diversa.spectrum``.
    kernel
        Any but a matrix, a function of two items, and cosine with centring. ``RandomFourier``
        needs a bandwidth. By default it is the one that ``diversa.spectrum`` would take.
    method
        ``"auto"`` is exact under cosine and ``"standardized"``. Under other kernels it is exact up
        to 4,096 rows, and beyond that ``"sampled"``.
    weights
        For an array, one per row. For a DataFrame or files, the name of a column.
    columns
        For a DataFrame or files, the columns that are data. By default ids and labels are left out,
        as ``diversa.read`` leaves them out of the first rows.
    client
        A ``distributed.Client``. By default Dask's current scheduler runs the work.
    device
        The PyTorch device on which each worker multiplies its rows, such as ``"cuda"``.

    Returns
    -------
    Spectrum
        That of all the rows together, as one machine would have found it.

    Examples
    --------
    >>> import dask.array, diversa.dask
    >>> round(diversa.dask.spectrum(dask.array.eye(4, chunks=2)).vendi(), 6)
    4.0
    """
    request = Request.checked(qs, method, truncate, rtol, rng)
    if isinstance(data, Dataset):
        if columns:
            raise InputError("a Dataset has its columns already. Pass column= to dv.read instead.")
        return _of_dataset(data, kernel, weights, request, client, device=device)
    named = weights if isinstance(weights, str) else None
    options = Options((columns,) if isinstance(columns, str) else tuple(columns), weights=named)
    # Dask would otherwise turn a column of vectors into strings, wherever it still can.
    with dask.config.set({"dataframe.convert-string": False}):
        reading = options_for(options, kernel, {"weights": named}, ())
        if compares_pairs(data, reading, kernel, request, client):
            return of_pairs(data, reading, kernel, weights, request, client, device)[0]
        job, leaves = _leaves(data, weights, Job.checked(kernel, request, options, device), client)
        return job.spectrum(_computed(leaves, client).state)


def _of_dataset(
    data: Dataset,
    kernel: KernelLike,
    weights: Any,
    request: Request,
    client: Any,
    *,
    device: str | None = None,
    watched: bool = False,
) -> Spectrum:
    call = bind(data, kernel, weights=weights)
    if compares_pairs(call.data, Options(), kernel, request, client):
        found, shards = of_pairs(call.data, Options(), kernel, weights, request, client, device)
        notes, facts = shards.account()
        view_of(data).contents.account = Account(notes, facts | {"resumed": 0})
        return found
    job, paths = shard_job(call, request, device), view_of(data).files.paths
    check_readable(paths)
    job, leaves = _of_files(paths, job, client)
    whole = _computed(leaves, client, watched=watched)
    note_readings(call, whole.readings)
    return job.spectrum(whole.state)


class _Sum(NamedTuple):
    """The sum of one shard or of several. ``name`` is the first one's, for errors."""

    name: str
    state: State
    readings: list[Reading]
    #: The names of a DataFrame's columns.
    columns: tuple[Any, ...] = ()


def _leaves(data: Any, weights: Any, job: Job, client: Any) -> tuple[Job, list[Any]]:
    """The job with its kernel settled, and a delayed ``_Sum`` for each block or shard."""
    if hasattr(data, "rechunk"):
        return _of_array(data, weights, job, client)
    if weights is not None and not job.options.weights:
        raise InputError("weights must name a column here. Add one to the data, and pass its name.")
    if hasattr(data, "to_delayed"):
        return _of_frames("partition", data.to_delayed(), job, client)
    shards = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(shards, list | tuple) or not shards or isinstance(shards[0], list | tuple):
        raise InputError(
            "data must be a Dask array, a Dask DataFrame, or a list of shards: arrays or paths."
        )
    if all(isinstance(shard, str | os.PathLike) for shard in shards):
        return _of_files(sources_of(list(shards)), job, client)
    return _of_frames("shard", shards, job, client)


def _of_array(array: Any, weights: Any, job: Job, client: Any) -> tuple[Job, list[Any]]:
    import dask.array

    if job.options.columns or job.options.weights:
        raise InputError("an array has no named columns. Slice it, and pass weights as an array.")
    if not array.ndim:
        raise InputError("data is a single number. Pass an array with one row per sample.")
    blocks = array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel()
    if weights is None:
        return _of_blocks("block", blocks, job, client)
    weights = dask.array.asarray(weights)  # type: ignore[no-untyped-call]
    if weights.shape != array.shape[:1]:
        raise InputError(
            f"weights has shape {weights.shape}, and data {array.shape}. Pass one weight per row, "
            "and where sizes are unknown, call compute_chunk_sizes() on both."
        )
    return _of_blocks("block", blocks, job, client, weights.rechunk(array.chunks[:1]).to_delayed())


def _of_frames(noun: str, blocks: Sequence[Any], job: Job, client: Any) -> tuple[Job, list[Any]]:
    """For blocks that may be data frames. The first with rows settles the columns."""
    for i, block in enumerate(blocks):
        settle = delayed(partial(_for_frame, job, f"{noun} {i}"))
        if settled := settle(block).compute(scheduler=client):
            return _of_blocks(noun, blocks, settled, client)
    return _of_blocks(noun, blocks, job, client)


def _of_blocks(
    noun: str, blocks: Sequence[Any], job: Job, client: Any, weights: Any = None
) -> tuple[Job, list[Any]]:
    block_weights = [None] * len(blocks) if weights is None else weights
    names = [f"{noun} {i}" for i in range(len(blocks))]
    if job.kernel.needs_origin:
        parts = _tasks(partial(_block_moments, job), names, blocks, block_weights)
        job = job.with_moments(delayed(list)(parts).compute(scheduler=client))
    return job, _tasks(partial(_block, job), names, blocks, block_weights)


def _of_files(paths: Sequence[str], job: Job, client: Any) -> tuple[Job, list[Any]]:
    paths = list(map(absolute, paths))  # a worker's folder may be another
    # Found beforehand: tasks that shared an input would be dealt out to workers at once, unevenly.
    columns = delayed(partial(job.columns, paths))().compute(scheduler=client)
    job = job.for_columns(columns.use.columns)
    if job.kernel.needs_origin:
        parts = _tasks(partial(job.shard_moments, columns=columns), paths)
        job = job.with_moments(delayed(list)(parts).compute(scheduler=client))
    return job, _tasks(partial(_file, job, columns), paths)


def _for_frame(job: Job, name: str, block: Any) -> Job | None:
    """With the columns and the kernel that ``read`` finds in a frame. None if it has no rows."""
    if not hasattr(block, "columns"):
        return job
    if not len(block):
        return None
    with _checks.about(name):
        if job.options.columns or job.options.weights:
            block = _columns_of(block, job.options)[0]
        block = _with_vectors_restored(block)
        if not hasattr(block, "columns"):
            return job
        labels = {str(label): label for label in block.columns}
        data = read(block[:_FIRST_ROWS], column=list(labels) if job.options.columns else None)
        if view_of(data).kind.has_items:
            raise InputError(f"it holds {data.kind}. Embed it first, or pass columns= of numbers.")
        use = view_of(data).samples().use
    if set(use.used) != set(labels):
        options = replace(job.options, columns=tuple(labels[name] for name in use.used))
        job = replace(job, options=options)
    return job.for_columns(use.columns)


def _tasks(work: Callable[..., Any], names: Sequence[str], *arguments: Any) -> list[Any]:
    """A delayed call of ``work`` for each name.

    Their keys form one group, which Dask queues for idle workers. A key also holds the name, so
    that an error can say which shard killed its workers.
    """
    group = f"diversa-{uuid.uuid4().hex}"
    return [
        delayed(partial(work, name))(*inputs, dask_key_name=(group, i, name_of(name)))
        for i, (name, *inputs) in enumerate(zip(names, *arguments, strict=True))
    ]


def _file(job: Job, columns: FirstColumns, path: str) -> _Sum:
    state, reading = job.shard(path, columns)
    return _Sum(reading.name, state, [reading])


def _block(job: Job, name: str, block: Any, weights: Any) -> _Sum:
    with _checks.about(name):
        x, weights, columns = _numbers_of(block, weights, job.options)
        if x.ndim and not x.shape[0]:
            return _Sum(name, State(), [])
        precision = job.request.precision(precision_of(x))
        x = on_device(x, _checks.solver_device(job.device))
        return _Sum(name, batch_state(job.kernel, x, weights, precision, job.moments), [], columns)


def _block_moments(job: Job, name: str, block: Any, weights: Any) -> Moments:
    with _checks.about(name):
        x, weights, _ = _numbers_of(block, weights, job.options)
        if x.ndim and not x.shape[0]:
            return Moments()
        if weights is not None:
            weights = _checks.sample_weights(weights, x.shape[0], None)
        moments: Moments = job.kernel.origin_of([(0, x, weights)])
    return moments


def _numbers_of(block: Any, weights: Any, options: Options) -> tuple[Any, Any, tuple[Any, ...]]:
    """A block's rows, their weights, and the names of its columns."""
    if options.columns or options.weights:
        block, weights = _columns_of(block, options)
    x = _checks.numbers(_with_vectors_restored(block), "it")
    return x, weights, tuple(getattr(block, "columns", ()))


def _with_vectors_restored(block: Any) -> Any:
    """Parse a column of vectors that Dask has turned into strings.

    A Python list's string has all its digits, and is JSON. A NumPy array's is neither.
    """
    if not hasattr(block, "iloc") or not len(block) or (block.ndim == 2 and block.shape[1] != 1):
        return block
    cells = block if block.ndim == 1 else block.iloc[:, 0]
    if not (isinstance(cells.iloc[0], str) and cells.iloc[0].startswith("[")):
        return block
    try:
        return [json.loads(cell) for cell in cells]
    except (ValueError, TypeError):
        raise InputError(
            f"Dask has turned the vectors in its column {cells.name!r} into text, which has lost "
            'digits or has gaps. Call dask.config.set({"dataframe.convert-string": False}) before '
            "you make the DataFrame."
        ) from None


def _columns_of(frame: Any, options: Options) -> tuple[Any, Any]:
    present = list(getattr(frame, "columns", ()))
    for name in filter(None, (*options.columns, options.weights)):
        if name not in present:
            raise InputError(f"it has no column {name!r}. Check the name.")
    names = list(options.columns) or [name for name in present if name != options.weights]
    return frame[names], frame[options.weights] if options.weights else None


def _merged(*parts: _Sum) -> _Sum:
    first, *rest = [part for part in parts if part.state.n_samples] or parts
    for part in rest:
        if part.state.width != first.state.width:
            raise InputError(
                f"{part.name} has {part.state.width:,} columns, but {first.name} has "
                f"{first.state.width:,}. Give all rows the same features."
            )
        if part.columns and first.columns and part.columns != first.columns:
            raise InputError(
                f"{part.name} names its columns differently from {first.name}, or in another "
                "order. Pass the same ones as columns=."
            )
    state = sum((part.state for part in rest), first.state)
    readings = [reading for part in parts for reading in part.readings]
    return _Sum(first.name, state, readings, first.columns)


def _computed(leaves: list[Any], client: Any, *, watched: bool = False) -> _Sum:
    """Merge the leaves in a tree, and run it. ``watched`` reports each leaf as it ends."""
    level = leaves
    while len(level) > 1:
        level = [delayed(_merged)(*level[some]) for some in slices(len(level), FAN_IN)]
    (root,) = level
    whole: _Sum = _watch(root, leaves, client) if watched else root.compute(scheduler=client)
    return whole


def _watch(root: Any, leaves: list[Any], client: Any) -> Any:
    from distributed import as_completed

    # A future of the leaf itself would keep its matrix in memory to the end.
    whole, *marks = client.compute([root, *(delayed(bool)(leaf) for leaf in leaves)])
    for done, mark in enumerate(as_completed(marks, loop=client.loop), 1):  # type: ignore[no-untyped-call]
        mark.result()
        _progress.report(f"Reading {len(leaves):,} shards", done, len(leaves))
    return whole.result()


def on_cluster(
    address: str,
    paths: Sequence[str],
    reading: dict[str, Any],
    kernel: KernelLike,
    weights: str | None,
    request: Request,
    device: str | None,
) -> tuple[Dataset, Spectrum]:
    """Run ``diversa score --scheduler``. This machine need not see the files.

    ``reading`` holds the options of ``read``.
    """
    data = opened_for(opened(paths, **reading), kernel, weights=weights)
    with connected(address) as client:
        _progress.report("Waiting for the workers")
        return data, _of_dataset(
            data, kernel, weights, request, client, device=device, watched=True
        )
