"""The public ``read`` and ``Dataset``."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from diversa._core._arrays import Array, densify, to_numpy
from diversa._core._errors import InputError, argument, message
from diversa.data._files import Files
from diversa.data._locations import concealed, sources_of
from diversa.data._reading import Options, column_names
from diversa.data.dataset import _embedding
from diversa.data.dataset._items import Items
from diversa.data.dataset._per_row import decimal_of, typed
from diversa.data.dataset._view import View
from diversa.data.tables._conversations import ROLES, role_named
from diversa.kinds._base import ModelChoice
from diversa.kinds._numbers import ABUNDANCE
from diversa.kinds._registry import kind_named
from diversa.kinds.text._kind import TEXT

Names = str | Sequence[str] | None


class NoSuchColumn(InputError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would put it in quotes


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

    _view: View

    def __len__(self) -> int:
        """The number of samples. Empty rows and skipped items are not among them."""
        view = self._view
        return len(view.numbered().rows if view.taken is None else view.taken)

    def __iter__(self) -> Iterator[Any]:
        yield from self.samples

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(densify(self.samples), dtype, copy=copy)

    def __repr__(self) -> str:
        view = self._view
        facts, known = [repr(view.files.name)], view.embedded or view.contents.known()
        if view.contents.is_open or view.files.local_paths:  # a repr downloads nothing
            with suppress(InputError):
                facts.append(f"kind={self.kind!r}")
        if view.taken is not None or (known and known.table.known_size is not None):
            facts.append(f"n_samples={len(self)}")
        if known and known.embedding:
            facts.append(f"embedding={known.embedding['model']!r}")
        return f"Dataset({', '.join(facts)})"

    def __getitem__(self, column: str) -> Any:
        """A column's value for each sample: an array of numbers or vectors, and else a list."""
        if not isinstance(column, str):
            raise InputError(
                f"a Dataset is indexed by a column's name, not by {column!r}. For rows, use take()."
            )
        samples = self._view.numbered()
        try:
            return typed(samples.cells(column), decimal_of(samples))
        except KeyError:
            name, names = samples.table.first.reading.name, samples.column_names()
            raise NoSuchColumn(f"{name} has no column {column!r}. It has: {names}.") from None

    @property
    def kind(self) -> str:
        """What it holds, by the names that ``read`` takes as ``kind``.

        Embedding does not change it.
        """
        return self._view.kind.name

    @property
    def samples(self) -> Any:
        """What is scored, all in memory: a list of strings, or an array with a row per sample."""
        return self._view.samples().values

    @property
    def notes(self) -> list[str]:
        """What was used, left out and passed over."""
        return self._view.account().notes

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
        view, contents = self._view, self._view.contents
        options = replace(view.options, preferred=view.options.preferred or TEXT)
        if options.embeddings:
            raise InputError(
                _embedding.EMBED
                + message(" makes embeddings, and {--embeddings} reads them. Drop one.")
            )
        path = None if path is None else concealed(os.fspath(path))
        if path is not None:
            _embedding.check_path(path, view.files)
        if (choice := contents.choice(options)) is None:
            raise InputError(
                f"{view.files.name} holds numbers, which need no embedding. "
                + message("For texts or images in it, name their column with {--column}.")
            )
        function = model if callable(model) else None
        name = None if model is None or callable(model) else os.fspath(model)
        rows = None if view.is_whole else view.numbered().rows
        items = _embedding.embedded(
            contents.table,
            choice,
            options,
            ModelChoice(name, revision, device, batch_size),
            function,
            only_rows=None if rows is None else set(rows),
            path=path,
        )
        arguments = {
            "model": function or name,
            "revision": revision,
            "device": device,
            "batch_size": batch_size,
        }
        embedded = Dataset(View(contents, view.options, items, arguments))
        if rows is None:
            return embedded
        positions = {row: i for i, row in enumerate(items.rows)}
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
        view = self._view
        try:
            size = len(self)
        except InputError:
            if np.size(to_numpy(indices)) or view.has_rows:
                raise
            size = 0  # even a source without rows can give none
        positions = _positions(indices, size)
        taken = positions if view.taken is None else view.taken[positions]
        return Dataset(replace(view, taken=taken))

    def write(self, path: "str | os.PathLike[str]") -> list[str]:
        """Write the samples' whole records in the source's format, and never over an input.

        Parameters
        ----------
        path
            A file, which is empty but valid if there are no samples. Or a folder, which gets a
            file for each of the source's: end its name in ``/``. Where each sample is a file, a
            new folder for their copies, or a ``.txt`` for their paths.

        Returns
        -------
        list of str
            Notes on anything that the format could not keep. If the Dataset was read with
            ``embeddings``, one names the file beside the output that has the rows' vectors.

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
        from diversa.data import _output

        view, path = self._view, concealed(os.fspath(path))
        view.check_output(path)
        if (samples := view.numbered_if_any()) is None:
            return _output.write_rows(view.files, view.options, None, path)
        samples.whole.place(0)  # it refuses samples that are no records, such as a table's columns
        empty = samples.whole.gathered.empty if isinstance(samples.whole, Items) else []
        rows = np.asarray(samples.rows, int)
        chosen = _output.Chosen(samples.table, samples.readings, rows, np.asarray(empty, int))
        beside = _output.embeddings_beside(path)  # as it was checked, before any folder is made
        notes = _output.write_rows(view.files, view.options, chosen, path)
        if view.options.embeddings:
            _embedding.save_kept(samples, chosen.order_in(path, view.options), beside)
            notes.append(f"wrote the rows' embeddings to {beside}")
        return notes


def view_of(dataset: Dataset) -> View:
    return dataset._view


def read(
    source: Any,
    *,
    column: Names = None,
    exclude: Names = None,
    kind: str | None = None,
    role: Names = None,
    encoding: str | None = None,
    header: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    sheet: str | None = None,
    orient: Literal["columns", "index"] | None = None,
    embeddings: "str | os.PathLike[str] | None" = None,
    skip_bad: bool = False,
    transpose: bool = False,
) -> Dataset:
    """Open a dataset, as the commands do. Its rows are read only when they are needed.

    Where two readings are plausible, the first use raises an error that gives the option for each.

    Parameters
    ----------
    source
        A path, URL or pattern; a list of them, which are the shards of one dataset; a pandas or
        polars frame, an Arrow table, or a Hugging Face dataset. In a folder of images, source code
        or documents, each file is a sample.
    column, exclude
        The columns or arrays that are the samples, and those that are not. Each is a name or a
        pattern such as ``"dim_*"``, or a list of them. Dots reach into nested records.
    kind
        ``"text"``, ``"images"``, ``"molecules"``, ``"sequences"``, ``"measurements"`` for columns
        in their own units, ``"numbers"`` for rows to take as they are, such as embeddings, or
        ``"abundance"`` for ``hill`` and ``partition``.
    role
        The turns of chat records to use: ``"user"``, ``"assistant"``, ``"system"`` or ``"tool"``.
    encoding
        The encoding of text files, such as ``"shift_jis"``. By default it is detected.
    header, decimal, sheet
        Whether a table has a header row, its decimal mark, and the sheet of a workbook.
    orient
        Whether the keys of a JSON object name ``"columns"`` or the ``"index"``.
    embeddings
        A file with a vector for each row. One that ``Dataset.embed`` or ``Dataset.write`` saved
        also serves for some of its rows, in any order.
    skip_bad
        Go on past images and molecules that cannot be read, and count them in the notes.
    transpose
        For abundances: the rows are species, and the columns are sites.

    Returns
    -------
    Dataset
        The samples and their other columns, for any function that takes samples.

    Examples
    --------
    >>> import diversa as dv, pyarrow as pa
    >>> data = dv.read(pa.table({"text": ["red fox", "red fox", "a hen"], "count": [1, 1, 2]}))
    >>> round(dv.vendi(data, weights="count"), 6)
    2.0
    """
    dataset = opened(
        source,
        column=column,
        exclude=exclude,
        kind=kind,
        role=role,
        encoding=encoding,
        header=header,
        decimal=decimal,
        sheet=sheet,
        orient=orient,
        embeddings=embeddings,
        skip_bad=skip_bad,
        transpose=transpose,
    )
    view_of(dataset).files.check_exist()
    return dataset


def opened(
    source: Any,
    *,
    column: Names = None,
    exclude: Names = None,
    kind: str | None = None,
    role: Names = None,
    embeddings: "str | os.PathLike[str] | None" = None,
    **others: Any,
) -> Dataset:
    """As ``read``, but the files may be ones that only a cluster's workers can see."""
    if isinstance(source, Dataset):
        raise InputError("source is a Dataset already. Use it as it is.")
    named = None if kind is None else kind_named(kind)
    if others.get("transpose") and named != ABUNDANCE:
        raise InputError(message("{--transpose:True} needs {--kind:abundance}. Add it."))
    options = Options(
        column_names(column, "column"),
        column_names(exclude, "exclude"),
        named,
        _roles(role),
        embeddings=None if embeddings is None else concealed(os.fspath(embeddings)),
        **others,
    )
    return Dataset(View.of(Files(sources_of(source)), options))


def _roles(given: Names) -> tuple[str, ...]:
    roles = [role_named(name) for name in column_names(given, "role")]
    if None in roles:
        raise InputError(argument("role") + f" must be one of {', '.join(ROLES)}.")
    return tuple(filter(None, roles))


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
