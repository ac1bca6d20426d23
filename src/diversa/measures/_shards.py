"""A dataset's sum, a shard at a time, so that shards can be read anywhere and a run can resume."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import Array, on_device, precision_of
from diversa._core._display import count
from diversa._core._errors import InputError, RowError, argument, locating, message
from diversa.data import _locations
from diversa.data._files import Files
from diversa.data._reading import Options, Reading, naming, reading_notes
from diversa.data.dataset._binding import Bound, is_name
from diversa.data.dataset._samples import facts_of, saved_model
from diversa.data.dataset._view import Account
from diversa.data.meaning._numbers import Batch, FirstColumns, NumberPass
from diversa.data.tables._table import Table
from diversa.kernels._base import StreamingKernel
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kernels._standardized import Moments
from diversa.kinds._numbers import NUMBERS, kind_of_columns
from diversa.spectral import _accumulator
from diversa.spectral._accumulator import State, batch_state, state_spectrum
from diversa.spectral._choice import Request, truncated
from diversa.spectral._result import Spectrum
from diversa.storage._atomic import check_destination, writing

# A checkpoint is saved after each shard, unless that would take over this share of the time.
_SAVING = 0.05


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
        try:
            values = on_device(batch.values, device)
            state += batch_state(kernel, values, batch.weights, precision, origin)
        except RowError as error:
            raise RowError(batch.first_row + error.row, error.problem) from None
    return state


@dataclass(frozen=True)
class Job:
    """All that is needed to sum a shard."""

    kernel: StreamingKernel
    request: Request
    options: Options
    device: str | None = None
    #: Whether no kernel was named, so that the columns choose it.
    is_default: bool = False
    #: Those of all the shards, for a kernel that needs them first.
    moments: Moments | None = None

    @classmethod
    def checked(
        cls, kernel: KernelLike, request: Request, options: Options, device: Any = None
    ) -> Self:
        if request.method not in ("auto", "covariance"):
            raise InputError(
                message("{--method:{m}} cannot go a shard at a time. Drop it.", m=request.method)
            )
        if request.landmarks:
            raise InputError(
                argument("landmarks")
                + " is for Nyström, which cannot go a shard at a time. Drop it."
            )
        return cls(resolve(kernel).by_shard(), request, options, device, kernel is None)

    def for_columns(self, names: Sequence[str]) -> Self:
        """With the default kernel for these columns, unless one was named."""
        if not self.is_default:
            return self
        kernel = resolve(kind_of_columns(names).kernel_for(len(names)))
        return replace(self, kernel=kernel.by_shard(), is_default=False)

    def shard_moments(self, path: str, columns: FirstColumns) -> Moments:
        run = number_pass([path], self.options, columns)
        with locating(run.where):
            batches = ((batch.first_row, batch.values, batch.weights) for batch in run.batches())
            moments: Moments = self.kernel.origin_of(batches)
        return moments

    def with_moments(self, parts: Sequence[Moments]) -> Self:
        return replace(self, moments=reduce(Moments.merged, parts))

    def shard(self, path: str, columns: FirstColumns) -> tuple[State, Reading]:
        run = number_pass([path], self.options, columns)
        device = _checks.solver_device(self.device)  # here, since a worker has its own devices
        with locating(run.where):
            state = summed(run.batches(), self.kernel, self.request, device, self.moments)
        return state, run.readings[0]

    def spectrum(self, state: State) -> Spectrum:
        return truncated(state_spectrum(state, self.kernel), self.request.truncate)


def number_pass(paths: Sequence[str], options: Options, columns: FirstColumns | None) -> NumberPass:
    return NumberPass(Table(Files(paths), replace(options, kind=NUMBERS)), options, columns)


def first_columns(paths: Sequence[str], options: Options) -> FirstColumns:
    """The columns of the first shard that has rows. Every other shard must have them too."""
    if options.weights and os.path.isfile(options.weights):
        raise InputError(
            f"{options.weights} has the weights of all shards, which are read one by one. "
            "Make them a column of each shard."
        )
    run = number_pass(paths, options, None)
    next(run.batches())
    assert run.first_columns is not None
    return run.first_columns


def shard_options(call: Bound) -> tuple[KernelLike, Options]:
    """How to read a dataset a shard at a time. No more than its first rows are read here."""
    view, weights = call.view, call.arguments.get("weights")
    assert view is not None
    if weights is not None and not is_name(weights):
        raise InputError("weights must name a column here. Add one to the data, and pass its name.")
    options, named = view.options, view.options.kind
    # Files that only a cluster can see are taken for numbers.
    is_here = all(map(os.path.exists, view.files.local_paths[:1]))
    is_raw = options.embeddings or options.skip_bad or (named and named.has_items)
    if is_raw or not view.is_whole or (is_here and view.kind.has_items):
        raise InputError(
            f"only whole files of numbers go a shard at a time, and {view.files.name} holds raw "
            "items, embeddings in memory or some of the rows. Save the embeddings, and read those."
        )
    saved_model(view.files.local_paths)  # which refuses shards of two models
    kernel = named.kernel if call.given_kernel is None and named else call.given_kernel
    return kernel, replace(options, weights=weights and os.fspath(weights))


def note_readings(
    call: Bound, readings: list[Reading], resumed: int = 0, checkpoint: str | None = None
) -> None:
    """Let the dataset tell how its shards were read, without reading them again."""
    assert call.view is not None
    names = next((reading.use.columns for reading in readings if reading.use.used), None)
    kind = call.view.options.kind or (call.view.kind if names is None else kind_of_columns(names))
    notes = reading_notes(readings)
    notes += [f"took {count(resumed, 'shard')} from {checkpoint}"] * bool(resumed)
    call.view.contents.account = Account(notes, facts_of(readings, kind) | {"resumed": resumed})


def checkpointed(call: Bound, request: Request, device: str | None, path: str) -> Spectrum:
    assert call.view is not None
    kernel, options = shard_options(call)
    job = Job.checked(kernel, request, options, device)
    job, state, readings, resumed = _resumable(job, call.view.files.paths, path)
    note_readings(call, readings, resumed, path)
    return job.spectrum(state)


def _resumable(
    job: Job, paths: Sequence[str], checkpoint: str
) -> tuple[Job, State, list[Reading], int]:
    """Sum the shards that the checkpoint lacks, and save the progress in it.

    Returns the job with the kernel that was used, the whole sum, how each new shard was read, and
    how many the checkpoint had.
    """
    check_destination(checkpoint, paths, flag="--checkpoint")
    signatures, columns = list(map(_signature, paths)), first_columns(paths, job.options)
    _check_apart(paths, signatures)
    precision = job.request.precision("float32")
    # Tuples become lists on the way through JSON, as they are in what is loaded.
    run = json.loads(json.dumps([_stored_options(job.options), precision, columns.use.used]))
    job, state, done = _load(checkpoint, job, columns, run, signatures)
    if job.kernel.needs_origin and job.moments is None:
        job = job.with_moments([job.shard_moments(path, columns) for path in paths])
    n_resumed = len(done)
    to_skip = Counter(done)  # a shard may be given twice
    readings = []
    next_save = 0.0

    def save() -> None:
        shards = {"run": run, "done": list(map(json.loads, done))}
        if job.moments:
            moments = [np.asarray(value).tolist() for value in job.moments]
            shards |= {"moments": moments, "moments_of": sorted(signatures)}
        with writing(checkpoint):
            _accumulator.save(checkpoint, state, job.kernel, {"dtype": None, "shards": shards})

    try:
        for i, (path, signature) in enumerate(zip(paths, signatures, strict=True)):
            if to_skip[signature]:
                to_skip[signature] -= 1
                continue
            with _progress.within(f"Reading {len(paths):,} shards", i, len(paths)):
                part, reading = job.shard(path, columns)
            # In one statement, or Ctrl-C could come between the sum and the record of it.
            state, done = state + part, [*done, signature]
            readings.append(reading)
            if (started := time.monotonic()) >= next_save:
                save()
                next_save = started + (time.monotonic() - started) / _SAVING
    finally:
        if done:  # even with no new shard, since an older file may hold a URL's secret
            save()
    return job, state, readings, n_resumed


def _stored_options(options: Options) -> dict[str, Any]:
    """The options that decide a shard's rows. The keys belong to the file format: keep them."""
    return {
        "columns": options.columns or None,
        "exclude": options.exclude or None,
        "weights": options.weights,
        "header": options.header,
        "decimal": options.decimal,
        "sheet": options.sheet,
        "orient": options.orient,
        "encoding": options.encoding,
    }


def _is_same_run(saved: Any, run: list[Any]) -> bool:
    """Whether a checkpoint was made with these options, this precision and these columns.

    Releases differ in their options. One that the checkpoint lacks counts as not given, and one
    that only the checkpoint has is ignored.
    """
    if not isinstance(saved, list) or saved[1:] != run[1:] or not isinstance(saved[0], dict):
        return False
    given = {name: value for name, value in saved[0].items() if value != []}
    return all(given.get(name) == value for name, value in run[0].items())


def _signature(path: str) -> str:
    """JSON that names a shard, and changes when the shard does."""
    with naming(path):
        if not _locations.is_url(path) and not os.path.isfile(path):
            raise InputError("there is no such file, and a checkpoint needs one. Check the path.")
        return json.dumps(_locations.signature(path))


def _check_apart(paths: Sequence[str], signatures: list[str]) -> None:
    """A token may be what names a file, and a checkpoint does not keep it."""
    firsts: dict[str, str] = {}
    for path, signature in zip(paths, signatures, strict=True):
        first = firsts.setdefault(signature, path)
        if _locations.is_url(path) and _locations.whole(first) != _locations.whole(path):
            raise InputError(
                f"{path} stands for two inputs that differ only in a password or a token, so a "
                "checkpoint cannot tell them apart. Download them, or go without one."
            )


def _renewed(saved: Any, signatures: list[str]) -> list[str]:
    """Saved signatures as they are made now. Older ones have a URL's secret, and a hash of it."""
    # Older ones knew a file on the web or in an archive by its name alone.
    by_name = {json.dumps(json.loads(signature)[:2]): signature for signature in signatures}
    renewed = []
    for entry in saved:
        match entry:
            case [str(url), str(key), *version] if _locations.is_url(url):
                name = _locations.concealed(url)
                entry = [name, "" if json.dumps([name, ""]) in by_name else key, *version]
        renewed.append(by_name.get(json.dumps(entry), json.dumps(entry)))
    return renewed


def _load(
    path: str, job: Job, columns: FirstColumns, run: Any, signatures: list[str]
) -> tuple[Job, State, list[str]]:
    """The job as the checkpoint began it, its sum, and the signatures of the shards in that."""
    if not os.path.exists(path):
        return job.for_columns(columns.use.columns), State(), []
    state, saved_kernel, header = _accumulator.load(path)
    if saved_kernel != job.kernel:  # or else it began under cosine, and goes on so
        job = job.for_columns(columns.use.columns)
    fix = "Name another checkpoint, or delete this one to start again."
    shards = header.get("shards")
    if not isinstance(shards, dict) or not isinstance(shards.get("done"), list):
        raise InputError(f"{path} is an accumulator, but no checkpoint. {fix}")
    if saved_kernel != job.kernel or not _is_same_run(shards.get("run"), run):
        raise InputError(f"{path} was made with another kernel, other options or orders. {fix}")
    done = _renewed(shards["done"], signatures)
    if stale := list(Counter(done) - Counter(signatures)):
        name = json.loads(stale[0])[0] if stale[0].startswith('["') else stale[0]
        raise InputError(f"{path} has summed {name}, which has changed or is no input now. {fix}")
    if not job.kernel.needs_origin:
        return job, state, done
    with _accumulator.FORMAT.reading(path):
        measured = _renewed(map(json.loads, shards.get("moments_of", ())), signatures)
        if sorted(measured) != sorted(signatures):
            return job, State(), []  # further shards move the mean, so all are summed again
        weight, mean, deviation = shards["moments"]
        mean, deviation = np.array([mean, deviation], float).reshape(2, state.width)
    return replace(job, moments=Moments(weight, mean, deviation)), state, done
