"""What stands behind a Dataset: its table, and the samples that some options pick from it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, picked
from diversa._core._errors import InputError, message
from diversa.data import _cells
from diversa.data._files import Files
from diversa.data._reading import AmbiguousInput, NoRows, Options, name_of, naming
from diversa.data.dataset import _embedding
from diversa.data.dataset._abundances import Abundances
from diversa.data.dataset._items import Gathered, Items, filled_items, gather
from diversa.data.dataset._samples import Numbers, Samples, Taken
from diversa.data.formats._content import Arrays
from diversa.data.meaning._item_columns import Choice
from diversa.data.meaning._items import choice_of, open_table
from diversa.data.tables._table import Table
from diversa.kinds._base import Kind
from diversa.kinds._numbers import ABUNDANCE, NUMBERS
from diversa.storage import _embeddings


class Account(NamedTuple):
    """How some files were read: as notes, and as facts that are ready for strict JSON."""

    notes: list[str]
    facts: dict[str, Any]


class Contents:
    """A source as ``read`` opened it. Those options alone settle its table and number its rows."""

    def __init__(self, files: Files, options: Options) -> None:
        self.files, self.options = files, options
        #: Of a pass that went a shard at a time, perhaps on other machines. It spares another.
        self.account: Account | None = None
        self._picked: dict[Options, Samples] = {}

    @cached_property
    def table(self) -> Table:
        return open_table(self.files, self._as_saved(self.options))

    @property
    def is_open(self) -> bool:
        return "table" in vars(self)

    @cached_property
    def numbered(self) -> Samples:
        """The rows that are counted and taken. Where the samples are unclear, the rows are not."""
        try:
            return self._samples(self.options)
        except AmbiguousInput as error:
            return self._filled_rows(self.options, error.columns)

    @cached_property
    def has_rows(self) -> bool:
        self.files.check_unchanged()
        if len(paths := self.files.paths) > 1:
            # A pipe gives its bytes once, so it cannot be asked apart from the others.
            return any(_is_pipe(p) or Contents(Files([p]), self.options).has_rows for p in paths)
        with naming(name_of(paths[0])):
            source = self.files.source(0, self.options.encoding)
            if source.is_empty:
                with source.open() as file:
                    if not any(map(bytes.strip, file)):
                        return False
        try:
            shard = self.table.first
        except InputError as error:
            if str(error).endswith(str(NoRows())):  # the table restates it with the file's name
                return False
            raise
        with naming(shard.reading.name):
            return shard.arrays is None or _has_filled_array(shard.arrays, self.options)

    def known(self) -> Samples | None:
        """The samples, if they have been picked."""
        return self._picked.get(self.options)

    def kind(self, options: Options) -> Kind:
        """It looks only at the first rows, where it can."""
        is_plain = not options.embeddings and options.kind != ABUNDANCE
        choice = self.choice(options) if is_plain else None
        return choice.kind if choice else self._samples(options).kind

    def samples(self, options: Options) -> Samples:
        """The samples that these options pick: always one for each of the numbered rows."""
        samples = self._samples(options)
        if options == self.options or isinstance(samples, Abundances):
            return samples
        wanted: Sequence[int] | None
        if self.table.options.kind == NUMBERS and not self.options.embeddings:
            wanted = None if isinstance(samples, Numbers) else range(samples.total)
        else:
            wanted = self.numbered.rows
        if wanted is None or len(wanted) == len(samples.rows) == samples.total:
            return samples
        positions = {row: sample for sample, row in enumerate(samples.rows)}
        if (row := next((row for row in wanted if row not in positions), None)) is not None:
            raise InputError(
                f"{self.table.where(row)} has no usable {samples.kind}. Correct it, or to skip "
                + message("such rows, say what the samples are with {--column} or {--kind}.")
            )
        if len(wanted) == len(positions):
            return samples
        return Taken(samples, np.array([positions[row] for row in wanted]), is_noted=False)

    def choice(self, options: Options) -> Choice | None:
        """The columns of items, or None for numbers."""
        table, options = self.table, self._as_saved(options)
        if table.options.kind == NUMBERS and options.preferred == self.options.preferred:
            named = set(options.beside) - set(self.options.beside)
            with suppress(InputError):  # it has no numbers to use
                if not named or named.isdisjoint(self._samples(self.options).use.used):
                    return None
        return choice_of(table, options)

    @cached_property
    def _saved(self) -> _embeddings.Saved | None:
        return _embeddings.load(self.options.embeddings) if self.options.embeddings else None

    def _as_saved(self, options: Options) -> Options:
        return _embedding.as_saved(options, self._saved) if self._saved else options

    def _samples(self, options: Options) -> Samples:
        if options not in self._picked:
            self._picked[options] = self._pick(options)
        return self._picked[options]

    def _pick(self, options: Options) -> Samples:
        table = self.table
        if options.kind == ABUNDANCE:
            return Abundances(table, options)
        if options.embeddings:
            return self._with_embeddings(self._as_saved(replace(options, preferred=None)))
        if (choice := self.choice(options)) is None:
            if options.skip_bad:
                raise InputError(
                    message(
                        "{--skip-bad:True} is for raw items, and the input holds numbers. "
                        "Drop it, or name a column with {--column}."
                    )
                )
            return Numbers(table, options)
        key = choice.kind, *choice.names
        if key not in table.parsed:
            encoder = choice.kind.encoder(filled_items(table, choice, options))
            table.parsed[key] = gather(table, choice, options, encoder)
        return Items(table, options, choice, table.parsed[key])

    def _with_embeddings(self, options: Options) -> Items:
        table, path = self.table, str(options.embeddings)
        try:
            choice = self.choice(options)
        except AmbiguousInput as error:
            if self._saved:
                raise
            return _embedding.with_foreign_embeddings(
                self._filled_rows(options, error.columns), path
            )
        if choice is None:
            return _embedding.with_foreign_embeddings(self._filled_rows(options, ()), path)
        if (key := (path, *choice.names)) not in table.parsed:
            if self._saved:
                items = _embedding.with_saved_embeddings(table, choice, options, self._saved)
            else:
                items = Items(table, options, choice, gather(table, choice, options))
                items = _embedding.with_foreign_embeddings(items, path)
            table.parsed[key] = items.gathered
        return Items(table, options, choice, table.parsed[key])

    def _filled_rows(self, options: Options, candidates: Sequence[str]) -> Items:
        """The rows that have something in a column that may be the samples, or else in any."""
        table = self.table
        if table.first.arrays is not None:
            raise InputError(
                f"{self.files.name} holds arrays, which need no embeddings. Drop them."
            )
        names = [name for name in candidates if name in table.first.shown] or table.first.shown
        table.load(names)
        gathered = Gathered()
        for row, cells in enumerate(zip(*map(table.cells, names), strict=True)):
            (gathered.empty if all(map(_cells.is_blank, cells)) else gathered.rows).append(row)
        return Items(table, options, None, gathered)


@dataclass(frozen=True, eq=False)
class View:
    """``options`` are those of the contents, and what a call's arguments add to them."""

    contents: Contents
    options: Options
    #: Once embedded, the samples are settled, whatever the options.
    embedded: Samples | None = None
    #: The arguments that it was embedded with.
    model: dict[str, Any] | None = None
    taken: Array | None = None

    @classmethod
    def of(cls, files: Files, options: Options) -> "View":
        return cls(Contents(files, options), options)

    @property
    def files(self) -> Files:
        return self.contents.files

    @property
    def kind(self) -> Kind:
        return self.embedded.kind if self.embedded else self.contents.kind(self.options)

    @property
    def is_whole(self) -> bool:
        """Whether it has all the rows of its files, as they stand there."""
        return self.embedded is None and self.taken is None

    @property
    def has_rows(self) -> bool:
        """It reads only the first rows. A missing or a damaged file is an error."""
        return self.contents.has_rows if self.taken is None else len(self.taken) > 0

    @property
    def paths(self) -> list[str]:
        """The local files that it is read from, which no output may replace."""
        return [*self.files.local_paths, *filter(None, [self.options.embeddings])]

    def samples(self) -> Samples:
        return self._restricted(self.embedded or self.contents.samples(self.options))

    def numbered(self) -> Samples:
        """The same rows, even where it is unclear which columns are the samples."""
        is_as_read = self.embedded is None and self.options == self.contents.options
        return self._restricted(self.contents.numbered) if is_as_read else self.samples()

    def numbered_if_any(self) -> Samples | None:
        """None for a source without rows."""
        try:
            samples = self.numbered()
            len(samples.rows)  # numbers are read only now
        except InputError:
            if self.contents.has_rows:
                raise
            return None
        return samples

    def account(self) -> Account:
        if self.is_whole and self.contents.account:
            return Account(list(self.contents.account.notes), self.contents.account.facts)
        samples = self.numbered()
        return Account(samples.notes(), samples.facts())

    def check_output(self, path: str, other_inputs: Sequence[str] = ()) -> None:
        """Refuse a path that will not do for ``write``, before any slow work."""
        from diversa.data._output import check_output, embeddings_beside

        if self.options.labeled:
            raise InputError(
                f"{self.files.name} is a matrix of similarities, and some of its rows alone would "
                + message("be none. Drop -o, and take the rows' numbers from {--json:True}.")
            )
        inputs = [*other_inputs, *self.paths]
        check_output(self.files, self.options, path, inputs)
        if self.options.embeddings:
            _embedding.check_beside(embeddings_beside(path), inputs)

    def _restricted(self, samples: Samples) -> Samples:
        return samples if self.taken is None else Taken(samples, self.taken)


def _is_pipe(path: str) -> bool:
    return path == "-" or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    )


def _has_filled_array(arrays: Arrays, options: Options) -> bool:
    """Beside the samples, an archive may hold others, such as the names of classes."""
    named = [arrays[name] for name in options.columns if name in arrays]
    samples = named or [array for array in arrays.values() if array.shape[1:]] or arrays.values()
    # More arrays may follow an empty one in its file, and a file that is cut short is damaged.
    return any(block.shape[0] for array in samples for block in array.blocks(False))


def for_abundances(view: View) -> View:
    return View.of(view.files, replace(view.contents.options, kind=ABUNDANCE))


def abundances_of(view: View) -> tuple[Array, list[str], list[str] | None]:
    """Sites x species, and the names of both. A table of no named kind is opened for them."""
    if view.contents.options.kind is None and view.embedded is None:
        sites = for_abundances(view)
        if view.taken is not None and len(sites.samples().rows) == len(view.contents.numbered.rows):
            sites = replace(sites, taken=view.taken)
        view = sites if (sites.taken is None) == (view.taken is None) else view
    samples = view.samples()
    if not isinstance(whole := samples.whole, Abundances):
        advice = message("Read it with {--kind:abundance}.")
        raise InputError(f"{samples.name} was read as {samples.kind}. " + advice)
    return samples.values, picked(whole.sites, samples.rows), whole.species
