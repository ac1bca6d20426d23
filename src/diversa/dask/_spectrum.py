"""Scores of data that is spread over a Dask cluster.

Under a kernel with features, each worker sums its own shards to a d x d matrix, and only those
travel, merged in a tree. Other kernels take the sampled solver.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import on_device, precision_of, slices
from diversa._core._errors import InputError, needing
from diversa._core._workers import Work
from diversa.dask import _pairs
from diversa.dask._cluster import FAN_IN, INSTALL, check_readable, connected, delayed, watch
from diversa.dask._numbers import Layout, Split, holds_items, numbers_of, of_files, split
from diversa.data._reading import AmbiguousInput, Options, Reading, name_of
from diversa.data.dataset._binding import bind, opened_for, options_for
from diversa.data.dataset._dataset import Dataset, opened, view_of
from diversa.data.dataset._view import Account
from diversa.data.meaning._numbers import FirstColumns
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kernels._standardized import Moments
from diversa.measures._shards import Job, note_readings, shard_options
from diversa.spectral._accumulator import State, batch_state
from diversa.spectral._choice import Request
from diversa.spectral._result import Spectrum, is_estimate, warn_of_estimate

with needing("dask", INSTALL):
    import dask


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
        with _naming_columns():
            if holds_items(data, reading, kernel, client):
                return _pairs.of_items(data, reading, kernel, weights, request, client, device)[0]
            return _of_numbers(
                split(data, weights, options, client), kernel, request, client, device
            )[0]


@contextmanager
def _naming_columns() -> Iterator[None]:
    try:
        yield
    except AmbiguousInput as error:
        raise InputError(f"{error} Here that is columns=.") from None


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
    if holds_items(call.data, Options(), kernel, client):
        found, (notes, facts) = _pairs.of_items(
            call.data, Options(), kernel, weights, request, client, device
        )
        view_of(data).contents.account = Account(notes, facts | {"resumed": 0})
        return found
    (kernel, options), paths = shard_options(call), view_of(data).files.paths
    check_readable(paths)
    files = of_files(paths, options, client)
    found, readings = _of_numbers(files, kernel, request, client, device, watched=watched)
    note_readings(call, readings)
    return found


class _Sum(NamedTuple):
    """The sum of one shard or of several. ``layout`` is the first one's."""

    layout: Layout
    state: State
    readings: list[Reading]


def _of_numbers(
    shards: Split,
    kernel: KernelLike,
    request: Request,
    client: Any,
    device: str | None,
    *,
    watched: bool = False,
) -> tuple[Spectrum, list[Reading]]:
    chosen = resolve(kernel)
    if request.method == "sampled" or not (chosen.as_streaming() or chosen.approximates):
        return _pairs.of_numbers(shards, kernel, request, client, device)
    job = Job.checked(kernel, request, shards.options, device).for_columns(shards.columns)
    if job.kernel.needs_origin:
        parts = _leaves(shards, job, Job.shard_moments, _block_moments)
        job = job.with_moments(delayed(list)(parts).compute(scheduler=client))
    whole = _computed(_leaves(shards, job, _file, _block), client, watched=watched)
    return job.spectrum(whole.state), whole.readings


def _leaves(shards: Split, job: Job, of_file: Work, of_block: Work) -> list[Any]:
    if shards.first:
        return _tasks(partial(of_file, job, columns=shards.first), shards.names)
    return _tasks(partial(of_block, job), shards.names, shards.blocks, shards.weights)


def _tasks(work: Work, names: Sequence[str], *arguments: Any) -> list[Any]:
    """A delayed call of ``work`` for each name.

    Their keys form one group, which Dask queues for idle workers. A key also holds the name, so
    that an error can say which shard killed its workers.
    """
    group = f"diversa-{uuid.uuid4().hex}"
    return [
        delayed(partial(work, name))(*inputs, dask_key_name=(group, i, name_of(name)))
        for i, (name, *inputs) in enumerate(zip(names, *arguments, strict=True))
    ]


def _file(job: Job, path: str, columns: FirstColumns) -> _Sum:
    state, reading = job.shard(path, columns)
    return _Sum(Layout(reading.name, state.width), state, [reading])


def _block(job: Job, name: str, block: Any, weights: Any) -> _Sum:
    with _checks.about(name):
        x, weights, columns = numbers_of(block, weights, job.options)
        if x.ndim and not x.shape[0]:
            return _Sum(Layout(name, 0), State(), [])
        precision = job.request.precision(precision_of(x))
        x = on_device(x, _checks.solver_device(job.device))
        state = batch_state(job.kernel, x, weights, precision, job.moments)
        return _Sum(Layout(name, state.width, columns), state, [])


def _block_moments(job: Job, name: str, block: Any, weights: Any) -> Moments:
    with _checks.about(name):
        x, weights, _ = numbers_of(block, weights, job.options)
        if x.ndim and not x.shape[0]:
            return Moments()
        if weights is not None:
            weights = _checks.sample_weights(weights, x.shape[0], None)
        moments: Moments = job.kernel.origin_of([(0, x, weights)])
    return moments


def _merged(*parts: _Sum) -> _Sum:
    first, *rest = [part for part in parts if part.state.n_samples] or parts
    for part in rest:
        first.layout.check(part.layout)
    state = sum((part.state for part in rest), first.state)
    readings = [reading for part in parts for reading in part.readings]
    return _Sum(first.layout, state, readings)


def _computed(leaves: list[Any], client: Any, *, watched: bool = False) -> _Sum:
    """Merge the leaves in a tree, and run it. ``watched`` reports each leaf as it ends."""
    level = leaves
    while len(level) > 1:
        level = [delayed(_merged)(*level[some]) for some in slices(len(level), FAN_IN)]
    (root,) = level
    whole: _Sum = _watch(root, leaves, client) if watched else root.compute(scheduler=client)
    return whole


def _watch(root: Any, leaves: list[Any], client: Any) -> Any:
    # A future of the leaf itself would keep its matrix in memory to the end.
    whole, *marks = client.compute([root, *(delayed(bool)(leaf) for leaf in leaves)])
    watch(client, f"Reading {len(leaves):,} shards", marks)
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
