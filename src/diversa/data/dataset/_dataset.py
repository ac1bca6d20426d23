"""The public ``Dataset``."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, densify, to_numpy
from diversa._core._errors import InputError, message
from diversa.data._reading import AmbiguousInput
from diversa.data.dataset._contents import Contents, Taken
from diversa.data.dataset._settings import Purpose
from diversa.kinds._base import Kind, ModelChoice
from diversa.kinds._numbers import ABUNDANCE
from diversa.kinds.text._kind import TEXT

if TYPE_CHECKING:
    from diversa.data.dataset._numbers import Numbers
    from diversa.data.dataset._reader import Reader


class NoSuchColumn(InputError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would put it in quotes


class _Rows(NamedTuple):
    """Rows that were taken, and the contents whose samples they number."""

    indices: Array
    contents: Contents


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Samples in files or in a table, with the columns beside them. Get one from ``read``.

    Every function on samples takes one, and an argument with a value per row may then name a
    column, which is left out of the samples in that call. Nothing is read until it is needed.

    Examples
    --------
    >>> import diversa as dv, pyarrow as pa
    >>> data = dv.read(pa.table({"text": ["red fox", "red fox", "a hen"], "label": list("aab")}))
    >>> len(data), data.kind, data["label"]
    (3, 'text', ['a', 'a', 'b'])
    >>> data.take([2, 0]).samples
    ['a hen', 'red fox']
    """

    _reader: "Reader"
    _purpose: Purpose = Purpose()  # noqa: RUF009, it is frozen
    #: Once embedded, the samples are settled, whatever the purpose.
    _embedded: Contents | None = None
    #: The arguments that it was embedded with.
    _model: dict[str, Any] | None = None
    _taken: _Rows | None = None

    def __len__(self) -> int:
        """The number of samples. Empty rows and skipped items are not among them."""
        return len(self._taken.indices if self._taken else self._numbered().rows)

    def __iter__(self) -> Iterator[Any]:
        yield from self.samples

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(densify(self.samples), dtype, copy=copy)

    def __repr__(self) -> str:
        facts = [repr(self._reader.files.name)]
        contents = self._embedded or self._reader.kept(self._purpose)
        if contents or self._reader.files.local_paths:  # a repr downloads nothing
            with suppress(InputError):
                facts.append(f"kind={self.kind!r}")
        size = len(self._taken.indices) if self._taken else contents and contents.known_size
        if size is not None:
            facts.append(f"n_samples={size}")
        if contents and contents.embedding:
            facts.append(f"embedding={contents.embedding['model']!r}")
        return f"Dataset({', '.join(facts)})"

    def __getitem__(self, column: str) -> Any:
        """A column's value for each sample: an array of numbers or vectors, and else a list."""
        from diversa.data.dataset._per_row import typed

        if not isinstance(column, str):
            raise InputError(
                f"a Dataset is indexed by a column's name, not by {column!r}. For rows, use take()."
            )
        try:
            contents = self._restricted(self._numbered())
        except AmbiguousInput:
            contents = self._for(Purpose(frozenset([column])))._contents()
        try:
            return typed(contents.cells(column), contents.options.decimal)
        except KeyError:
            name, names = contents.readings[0].name, contents.column_names()
            raise NoSuchColumn(f"{name} has no column {column!r}. It has: {names}.") from None

    @property
    def kind(self) -> str:
        """What it holds, by the names that ``read`` takes as ``kind``.

        Embedding does not change it.
        """
        return self._kind.name

    @property
    def _kind(self) -> Kind:
        return self._embedded.kind if self._embedded else self._reader.kind(self._purpose)

    @property
    def samples(self) -> Any:
        """What is scored, all in memory: a list of strings, or an array with a row per sample."""
        return self._contents().values

    @property
    def notes(self) -> list[str]:
        """What was used, left out and passed over."""
        return self._restricted(self._numbered()).notes()

    def embed(
        self,
        model: "str | os.PathLike[str] | Callable[[list[Any]], Any] | None" = None,
        *,
        path: "str | os.PathLike[str] | None" = None,
        revision: str | None = None,
        device: str | None = None,
        batch_size: int = 32,
    ) -> "Dataset":
        """The same rows, with their embeddings as the samples.

        Parameters
        ----------
        model
            A hub name or a folder. By default texts go through all-MiniLM-L6-v2 and images
            through DINOv2-small, and molecules become Morgan fingerprints. A long text is embedded
            in windows. Or a function from a list of items to an array with a row for each: it gets
            strings, or images as Pillow's.
        path
            An ``.npz`` or ``.npy`` file to save them in, for ``read(..., embeddings=path)``. After
            a kill, the same call of a named model goes on from the parts that were finished.
        revision
            The hub model's commit, tag or branch. For a function, a name for its version.
        device
            Where the model runs: by default a GPU, if there is one.
        batch_size
            The number of items per call of the model.

        Returns
        -------
        Dataset
            A new one that keeps the texts or images and the columns, and remembers the model.

        Examples
        --------
        >>> import diversa as dv, pyarrow as pa
        >>> dv.read(pa.table({"smiles": ["CCO", "c1ccccc1"]})).embed().samples.shape
        (2, 2048)
        """
        from diversa.data.dataset import _embedding

        reader, purpose = self._reader, self._purpose | Purpose(kind=TEXT)
        if reader.settings.embeddings:
            raise InputError(
                _embedding.EMBED
                + message(" makes embeddings, and {--embeddings} reads them. Drop one.")
            )
        path = None if path is None else os.fspath(path)
        if path is not None:
            _embedding.check_path(path, reader.files)
        items = None if reader.settings.kind == ABUNDANCE else reader.items(purpose)
        if items is None or items.kind is None:
            raise InputError(
                f"{reader.files.name} holds numbers, which need no embedding. "
                + message("For texts or images in it, name their column with {--column}.")
            )
        function = model if callable(model) else None
        name = None if model is None or callable(model) else os.fspath(model)
        choice = ModelChoice(name, revision, device, batch_size)
        encoder = _embedding.model_encoder(items, items.kind, choice, function)
        rows = None
        if self._taken or self._embedded:
            rows = self._for(purpose)._contents().rows
        contents = _embedding.embedded(
            reader.files,
            reader.options(purpose),
            items,
            encoder,
            skip_bad=reader.settings.skip_bad,
            only_rows=None if rows is None else set(rows),
            path=path,
        )
        arguments = {
            "model": function or name,
            "revision": revision,
            "device": device,
            "batch_size": batch_size,
        }
        embedded = Dataset(reader, self._purpose, contents, arguments)
        if rows is None:
            return embedded
        positions = {row: i for i, row in enumerate(contents.rows)}
        return embedded.take([positions[row] for row in rows if row in positions])

    def take(self, indices: Any) -> "Dataset":
        """Some of the samples, in this order.

        Parameters
        ----------
        indices
            Their numbers, such as a selection's ``indices``, or a mask of booleans.

        Returns
        -------
        Dataset
            A new one with the same columns and the same embeddings.

        Examples
        --------
        >>> import diversa as dv, pyarrow as pa
        >>> data = dv.read(pa.table({"text": ["red fox", "red fox", "a hen"]}))
        >>> data.take(dv.duplicates(data).keep).samples
        ['red fox', 'a hen']
        """
        contents, latest = self._numbered(), self._reader.latest
        is_open = self._embedded is None and self._taken is None
        if is_open and latest is not None and len(latest.rows) != len(contents.rows):
            raise _renumbered(contents, latest)
        positions = _positions(indices, len(self))
        if self._taken:
            positions = self._taken.indices[positions]
        return replace(self, _taken=_Rows(positions, contents))

    def write(self, path: "str | os.PathLike[str]") -> list[str]:
        """Write the samples' whole records in the source's format, and never over an input.

        Parameters
        ----------
        path
            A file. For image files, a new folder for their copies, or a ``.txt`` for their paths.

        Returns
        -------
        list of str
            Notes on anything that the format could not keep.

        Examples
        --------
        >>> import pathlib, tempfile, diversa as dv
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     source, picks = pathlib.Path(folder, "all.txt"), pathlib.Path(folder, "picks.txt")
        ...     _ = source.write_text("red fox")
        ...     notes = dv.read(source).take([0]).write(picks)
        ...     picks.read_text().splitlines()
        ['red fox']
        """
        from diversa.data._output import write_picks

        path = os.fspath(path)
        self._check_output(path)
        contents = self._restricted(self._numbered())
        picks = [contents.place(sample) for sample in range(len(contents.rows))]
        return write_picks(contents.files, picks, path)

    @property
    def _paths(self) -> list[str]:
        """The local files that it is read from, which no output may replace."""
        embeddings = self._reader.settings.embeddings
        return [*self._reader.files.local_paths, *([embeddings] if embeddings else [])]

    def _check_output(self, path: str, other_inputs: Sequence[str] = ()) -> None:
        """Refuse a path that will not do for ``write``, before any slow work."""
        from diversa.data._output import output_format
        from diversa.storage._atomic import check_distinct

        check_distinct(path, [*other_inputs, *self._paths])
        output_format(self._reader.files, self._reader.options(self._purpose), path)

    def _facts(self) -> dict[str, Any]:
        """What the notes say, ready for strict JSON."""
        return self._restricted(self._numbered()).facts()

    def _texts_of(self, samples: Sequence[int]) -> dict[int, str]:
        """The text or the SMILES of each of these samples that has one."""
        from diversa.data.dataset._originals import originals

        items = {} if self._kind.suffixes else originals(self._contents(), samples)[1]
        return {sample: item for sample, item in items.items() if isinstance(item, str)}

    def _alike(self, path: str) -> "Dataset":
        """Another file, read and embedded in the same way."""
        other = Dataset(self._reader.of_other_file(path), self._purpose)
        return other if self._model is None else other.embed(**self._model)

    def _as_matrix(self) -> "Dataset":
        return self._for(Purpose(is_matrix=True))

    def _for(self, purpose: Purpose) -> "Dataset":
        return replace(self, _purpose=self._purpose | purpose)

    def _contents(self) -> Contents:
        return self._restricted(self._embedded or self._reader.contents(self._purpose))

    def _given_to_call(self) -> Contents:
        """The same. The call's result will number the samples as these contents do."""
        if self._embedded is None:
            self._reader.latest = self._reader.contents(self._purpose)
        return self._contents()

    def _shards_of_numbers(self) -> "Numbers | None":
        """The contents, if they are all the rows of files of numbers."""
        if self._embedded or self._taken:
            return None
        return self._reader.numbers(self._purpose)

    def _numbered(self) -> Contents:
        """The contents whose samples are counted and taken.

        Where only a call's arguments made the choice of samples clear, they are that call's.
        """
        if self._taken:
            return self._taken.contents
        try:
            return self._embedded or self._reader.contents(self._purpose)
        except AmbiguousInput:
            if self._reader.latest is None:
                raise
            return self._reader.latest

    def _restricted(self, contents: Contents) -> Contents:
        if self._taken is None:
            return contents
        if len(contents.rows) != len(self._taken.contents.rows):
            raise _renumbered(self._taken.contents, contents)
        return Taken(contents, self._taken.indices)


def _renumbered(first: Contents, second: Contents) -> InputError:
    return InputError(
        f"{first.files.name} has {len(first.rows):,} samples as {first.kind}, and "
        f"{len(second.rows):,} as another call read it, so the numbers of its rows are unclear. "
        + message("Say which are the samples with {--column}.")
    )


def _positions(indices: Any, size: int) -> Array:
    if isinstance(indices, slice):
        return np.arange(size)[indices]
    positions = np.array(to_numpy(indices))
    if positions.dtype == bool and positions.shape == (size,):
        return np.flatnonzero(positions)
    if positions.shape == (0,):
        return positions.astype(int)
    is_whole = positions.ndim == 1 and positions.dtype.kind in "iu"
    if not is_whole or positions.min() < 0 or positions.max() >= size:
        raise InputError(
            f"indices must hold row numbers from 0 to {size - 1:,}, or be a mask of {size:,} "
            "booleans. Of a picks, pass its indices."
        )
    return positions
