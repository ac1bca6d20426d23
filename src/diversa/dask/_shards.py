"""A dataset whose shards stay with the workers. This process has a few numbers for each row."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, pieces
from diversa._core._display import count
from diversa._core._errors import InputError, message
from diversa._core._spool import Picked
from diversa.curate.duplicates._other_set import is_empty, with_items
from diversa.dask._cluster import check_readable, workers_for
from diversa.data._files import Files
from diversa.data._locations import absolute, sources_of
from diversa.data._output import shard_outputs
from diversa.data._reading import Options, Reading, name_of, reading_notes
from diversa.data.dataset._binding import Bound, bind, opened_for, unclear_columns, with_columns
from diversa.data.dataset._dataset import Dataset, opened, view_of
from diversa.data.dataset._items import OnlyEmptyRows
from diversa.data.dataset._originals import texts_of
from diversa.data.dataset._view import Account, View
from diversa.embed._encoder import Provenance
from diversa.kernels._samples import joinable
from diversa.kinds._base import Kind
from diversa.kinds._registry import kind_of
from diversa.storage._atomic import replacing_in_folder

READING = "Reading the shards"


class Wanted(NamedTuple):
    """How a set is to be read."""

    #: The columns with a value for each row, by the arguments that name them.
    per_row: dict[str, str]
    #: For a set to hold rows against: the columns of those, and whether they are compared too.
    beside: tuple[Sequence[str], bool] | None = None
    #: Whether it is opened for this call alone, as a command opens it. A Dataset has its own rows.
    is_for_command: bool = False
    #: Whether it is for a score. That takes one column of text, and has no use for row numbers.
    is_for_score: bool = False


class _Plan(NamedTuple):
    """What the first shard with rows settles for all, as it does on one machine."""

    #: They decide which rows are empty.
    options: Options
    #: Those that hold the samples, where they can be named.
    columns: tuple[str, ...] = ()


class _Shard(NamedTuple):
    #: None for an array or a list.
    data: Dataset | None
    values: Any
    facts: "_Facts"


class _Facts(NamedTuple):
    kind: Kind | None = None
    #: Where its samples stand among its rows, and the number of those.
    rows: Sequence[int] = ()
    total: int = 0
    columns: Sequence[str] = ()
    model: Provenance | None = None
    per_row: dict[str, Sequence[Any]] | None = None
    account: Account | None = None
    readings: Sequence[Reading] = ()
    is_in_folder: bool = False


class Shards:
    """Shards without rows are in ``paths``, and nowhere else."""

    def __init__(self, source: Any, options: Options, wanted: Wanted, client: Any) -> None:
        self.name, self.paths, options, sources = sources_in(source, options)
        self._names = list(map(name_of, self.paths)) or [f"shard {i}" for i in range(len(sources))]
        self.workers, sources = workers_for(client, sources)
        settle = partial(_settled, options, wanted)
        found = (self.workers.run(READING, settle, [one])[0] for one in sources)
        plan = next(filter(None, found), _Plan(options))
        self._all = self.workers.keep(READING, partial(_opened, plan, wanted), self._names, sources)
        facts: list[_Facts] = self.workers.run(READING, attrgetter("facts"), self._all)
        self._filled = [i for i, shard in enumerate(facts) if len(shard.rows)]
        self._blank = sum(shard.total for shard in facts if not len(shard.rows))
        self._held = [self._all[i] for i in self._filled]
        self._facts = [facts[i] for i in self._filled]
        self.names = [self._names[i] for i in self._filled]
        self.values = self.workers.keep(READING, attrgetter("values"), self._held)
        self.sizes = [len(shard.rows) for shard in self._facts]
        #: The first sample of each shard, and then the number of samples.
        self.bounds = np.cumsum([0, *self.sizes])
        starts = np.cumsum([0, *(shard.total for shard in self._facts)])
        #: Where each sample stands among the rows of all the files, and the number of those.
        self.rows = np.concatenate(
            [np.empty(0, int), *(np.add(f.rows, starts[i]) for i, f in enumerate(self._facts))]
        )
        self.total = int(starts[-1])

    @property
    def kind(self) -> Kind:
        return self._common("kind", "holds another kind of samples than")  # type: ignore[no-any-return]

    @property
    def columns(self) -> Sequence[str]:
        return self._facts[0].columns

    @property
    def is_in_folder(self) -> bool:
        return any(shard.is_in_folder for shard in self._facts)

    @property
    def models(self) -> list[tuple[str, Provenance]]:
        return [(name, f.model) for name, f in zip(self.names, self._facts, strict=True) if f.model]

    def per_row(self, name: str) -> list[Any] | None:
        """The values of an argument, such as ``labels``, if all the shards have them."""
        parts: list[Any] = [(shard.per_row or {}).get(name) for shard in self._facts]
        return (
            None
            if any(part is None for part in parts)
            else [value for part in parts for value in part]
        )

    def account(self) -> Account:
        """What holds for several shards is said once, and what they skipped is added up."""
        accounts = [shard.account for shard in self._facts if shard.account]
        notes = reading_notes([reading for shard in self._facts for reading in shard.readings])
        for shard in self._facts:
            own = reading_notes(shard.readings)
            said = shard.account.notes if shard.account else []
            notes += [note for note in said if note not in own and not note.startswith("skipped")]
        kinds = accounts[0].facts["skipped"]
        skipped = {why: sum(account.facts["skipped"][why] for account in accounts) for why in kinds}
        skipped["empty"] += self._blank
        nouns = {"empty": "empty row", "bad": "bad item"}
        notes += [f"skipped {count(n, nouns[why])}" for why, n in skipped.items() if n]
        return Account(list(dict.fromkeys(notes)), accounts[0].facts | {"skipped": skipped})

    def by_shard(self, samples: Array) -> list[Array]:
        """These ascending samples, by their numbers in each shard."""
        own = pieces(samples, np.searchsorted(samples, self.bounds))
        return [some - first for some, first in zip(own, self.bounds, strict=False)]

    def shown(self, samples: Sequence[int]) -> list[str]:
        """The text of each, or else its place."""
        return self._described(_shown, samples)

    def paths_of(self, samples: Sequence[int]) -> list[str]:
        return self._described(_places, samples)

    def _described(self, describe: Callable[..., list[str]], samples: Sequence[int]) -> list[str]:
        wanted, which = np.unique(np.array(samples, int), return_inverse=True)
        parts = self.workers.run(READING, describe, self.names, self._held, self.by_shard(wanted))
        return list(Picked([text for part in parts for text in part], which.tolist()))

    def where(self, sample: int) -> str:
        """A sample's file and its place there, or its shard and row."""
        i = int(np.searchsorted(self.bounds, sample, "right")) - 1
        work = partial(_where, self.names[i], sample - int(self.bounds[i]))
        return str(self.workers.run(READING, work, [self._held[i]])[0])

    def write(self, keep: Array, folder: str) -> list[str]:
        """A shard for each of ``paths``, with its samples that are in ``keep``. Returns notes."""
        kept = dict(zip(self._filled, self.by_shard(keep), strict=True))
        rows = [kept.get(i) for i in range(len(self.paths))]
        with replacing_in_folder(folder, shard_outputs(self.paths, folder)) as paths:
            notes = self.workers.run("Writing the shards", _written, self._all, rows, paths)
            # A worker that was killed has left a part of a file.
            for stray in {p for path in paths for p in Path(path).parent.glob(".*")} - {
                *map(Path, paths)
            }:
                stray.unlink()
        return list(dict.fromkeys(note for some in notes for note in some))

    def _common(self, field: str, differs: str) -> Any:
        first = getattr(self._facts[0], field)
        for name, shard in zip(self.names, self._facts, strict=True):
            if getattr(shard, field) != first:
                raise InputError(f"{name} {differs} {self.names[0]}. Pass shards of one dataset.")
        return first


def sources_in(source: Any, options: Options) -> tuple[str, list[str], Options, list[Any]]:
    """The set's name, any paths, how to read those, and a source for each shard."""
    if hasattr(source, "rechunk"):
        source = source.rechunk(dict.fromkeys(range(1, source.ndim), -1))
    if hasattr(source, "to_delayed"):
        blocks = source.to_delayed()
        return "the data", [], options, blocks if isinstance(blocks, list) else list(blocks.flat)
    if not isinstance(source, Dataset):
        shards = list(source) if isinstance(source, list | tuple) else [source]
        if not (shards and all(isinstance(shard, str | os.PathLike) for shard in shards)):
            return "the data", [], options, shards
        source = Dataset(View.of(Files(sources_of(shards)), options))
    view = view_of(source)
    if not view.is_whole or view.options.embeddings:
        raise InputError(
            "workers read whole files, and embed nothing. Write the rows or their embeddings to "
            "files first, and pass those."
        )
    check_readable(view.files.paths)
    paths = list(map(absolute, view.files.paths))  # a worker's folder may be another
    return view.files.name, paths, view.options, paths


def _dataset(options: Options, source: Any) -> Dataset | None:
    """None for an array or a list."""
    if not (isinstance(source, str) or hasattr(source, "columns")):
        return None
    return Dataset(View.of(view_of(opened(source)).files, options))


def _settled(options: Options, wanted: Wanted, source: Any) -> _Plan | None:
    """By a shard's first rows. None if it has none."""
    data = _dataset(options, source)
    if is_empty(source if data is None else data):
        return None
    if data is None:
        return _Plan(options)
    counted = unclear_columns(data)
    if wanted.beside:
        used, within = wanted.beside
        data = with_items(data, used, within=within)
    view = view_of(opened_for(data, every_text=not wanted.is_for_score, **_named(data, wanted)))
    columns, choice = options.columns, view.contents.choice(view.options)
    if choice is None:
        columns = tuple(view.samples().use.used)
    elif not (choice.chat or view.contents.table.first.kind):
        columns = tuple(choice.names)
    if wanted.is_for_command or not counted or choice is None:
        counted = columns
    return _Plan(replace(view.options, kind=view.kind, columns=tuple(counted)), columns)


def _named(data: Dataset, wanted: Wanted) -> dict[str, Any]:
    """Another set need not have the rows' groups."""
    shown = view_of(data).contents.table.first.shown
    return {key: name for key, name in wanted.per_row.items() if not wanted.beside or name in shown}


def _opened(plan: _Plan, wanted: Wanted, name: str, source: Any) -> _Shard:
    data = _dataset(plan.options, source)
    if is_empty(source if data is None else data):
        return _Shard(data, None, _Facts())
    if data is None:
        if wanted.per_row and not wanted.beside:
            raise InputError(f"{name} has no named columns. Pass files or a DataFrame.")
        with _checks.about(name):
            values = joinable(source, scalars=True)
        size = len(values) if isinstance(values, list) else values.shape[0]
        return _Shard(None, values, _Facts(kind_of(values), range(size), size))
    call = bind(with_columns(data, plan.columns), **_named(data, wanted))
    try:
        return _of_call(call, name, may_skip=isinstance(source, str) or wanted.is_for_score)
    except OnlyEmptyRows as error:
        if not wanted.is_for_score:
            raise
        return _Shard(data, None, _Facts(total=error.count))


def _of_call(call: Bound, name: str, *, may_skip: bool) -> _Shard:
    samples = call.samples
    assert samples is not None
    values = samples.strings if samples.are_strings else samples.values
    if not may_skip and len(samples.rows) < samples.total:
        raise InputError(
            f"{name} has empty rows, which would shift the others. " + message("Remove them.")
        )
    per_row = {key: getattr(call, key) for key in call.arguments}
    account = view_of(call.data).account()
    facts = _Facts(
        samples.kind,
        samples.rows,
        samples.total,
        samples.use.used,
        samples.embedding,
        per_row,
        account,
        samples.readings,
        samples.is_in_folder,
    )
    return _Shard(call.data, values, facts)


def _where(name: str, sample: int, shard: _Shard) -> str:
    if shard.data is None or not view_of(shard.data).paths:
        return f"{name}: row {sample} (counting from 0)"
    return view_of(shard.data).samples().where(sample)


def _shown(name: str, shard: _Shard, rows: Array) -> list[str]:
    assert shard.data is not None
    samples = view_of(shard.data).samples()
    texts = texts_of(samples, rows.tolist())
    return [texts.get(row) or f"{name}: {samples.name_of(row)}" for row in rows.tolist()]


def _places(name: str, shard: _Shard, rows: Array) -> list[str]:
    assert shard.data is not None
    samples = view_of(shard.data).samples()
    places = map(samples.name_of, rows.tolist())
    return [place if place == name else f"{name}: {place}" for place in places]


def _written(shard: _Shard, rows: Array | None, path: str) -> list[str]:
    assert shard.data is not None
    return (shard.data if rows is None else shard.data.take(rows)).write(path)
