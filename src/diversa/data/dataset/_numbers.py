"""Samples that are rows of numbers. They are read a batch at a time, and held only on request."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from diversa._core import _memory
from diversa._core._arrays import Array, concatenated, is_sparse
from diversa._core._display import count
from diversa._core._errors import InputError, message
from diversa.data._files import Files
from diversa.data._reading import Options, Reading
from diversa.data._shards import Batch, Shards
from diversa.data.dataset._contents import Contents
from diversa.data.tables._frame import read_frame
from diversa.embed._encoder import Provenance, check_one_model, preprocessing_notes
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS, kind_of_columns
from diversa.storage import _embeddings


class Numbers(Contents):
    def __init__(self, files: Files, options: Options, kind: Kind | None = None) -> None:
        """Without a kind, the columns' names tell it."""
        super().__init__(files, options)
        self.named_kind = NUMBERS if options.labeled else kind
        self._names: list[str] | None = None
        self._embedding = _saved_model(files.local_paths)
        #: The reader of the latest pass, which knows the places of the rows that it has seen.
        self._shards: Shards | None = None
        self._size: int | None = None
        self._readings: list[Reading] | None = None
        self._held: tuple[Array, Array] | None = None
        self._resumed: tuple[int, str | None] | None = None

    @property
    def kind(self) -> Kind:
        return self.named_kind or kind_of_columns(self._column_names())

    @property
    def default_kernel(self) -> str:
        return self.kind.kernel_for(len(self._column_names()))

    def _column_names(self) -> list[str]:
        if self._names is None and self._readings is not None:
            self._names = next(
                (reading.columns for reading in self._readings if reading.used), None
            )
        if self._names is None:
            with suppress(InputError):  # it is reported when the rows are read
                self._names = Shards(self.files, self.options).column_names()
        return self._names or []

    def batches(self, *, whole: bool = False) -> Iterator[Batch]:
        """``whole`` says that they will be held together."""
        shards, size = Shards(self.files, self.options), 0
        if self._size is None:
            self._shards = shards
        for batch in shards.batches(whole=whole):
            size += batch.values.shape[0]
            yield batch
        self._shards, self._size, self._readings = shards, size, shards.readings

    @property
    def is_held(self) -> bool:
        return self._held is not None

    def held(self, batches: Iterable[Batch] | None = None) -> tuple[Array, Array]:
        """All values, and any weights. ``batches`` are those of a pass that has begun."""
        if self._held is None:
            self._held = whole_rows(self.batches(whole=True) if batches is None else batches)
        return self._held

    def table(self) -> tuple[Array, list[str] | None]:
        """All values of a small table, and the names of its rows if it has them."""
        shards = Shards(self.files, self.options)
        values, names = shards.table()
        self._shards, self._size, self._readings = shards, len(values), shards.readings
        return values, names

    def summed_by_shard(
        self, readings: list[Reading], resumed: int = 0, checkpoint: str | None = None
    ) -> None:
        """Take note of a pass that went a shard at a time, perhaps on other machines."""
        self._readings, self._resumed = readings, (resumed, checkpoint)

    @property
    def values(self) -> Array:
        return self.held()[0]

    @property
    def rows(self) -> range:
        if self._size is None:
            for _ in self.batches():
                pass
        return range(self._size or 0)

    @property
    def known_size(self) -> int | None:
        return self._size

    @property
    def readings(self) -> list[Reading]:
        if self._readings is None:
            len(self.rows)
        return self._readings or []

    def place(self, sample: int) -> tuple[Reading, Any]:
        len(self.rows)
        assert self._shards is not None
        return self._shards.place(sample)

    def where(self, sample: int) -> str:
        """A bad row is named at once, without reading on to the end."""
        return self._shards.where(sample) if self._shards else super().where(sample)

    def _read_cells(self, column: str) -> Sequence[Any]:
        options, cells = replace(self.options, weights=None), list[Any]()
        self.files.check_unchanged()
        for shard in range(len(self.files.paths)):
            frame = read_frame(self.files, options, shard)
            has_decimal_commas = frame.decimal == "," and frame.kind(column) == "number"
            cells.extend(frame.numbers(column) if has_decimal_commas else frame.cells[column])
        if len(cells) != len(self.rows):
            raise InputError(
                f"the column {column} has {len(cells):,} rows, and the input has "
                f"{len(self.rows):,}. Give one a row."
            )
        return cells

    @property
    def embedding(self) -> Provenance | None:
        return self._embedding

    def notes(self) -> list[str]:
        notes = super().notes()
        if self._embedding and self._size:
            notes += preprocessing_notes(self._embedding, self._size)
        if self._resumed and self._resumed[0]:
            notes.append(f"took {count(self._resumed[0], 'shard')} from {self._resumed[1]}")
        return notes

    def facts(self) -> dict[str, Any]:
        facts = super().facts()
        if self._resumed:
            facts["resumed"] = self._resumed[0]
        return facts


def whole_rows(batches: Iterable[Batch]) -> tuple[Array, Array]:
    """The values and the weights."""
    remedy = message(
        "Score a sample, or use the cosine kernel with {--method:covariance}, which streams."
    )
    parts, size = [], 0
    for batch in batches:
        parts.append(batch)
        size += 0 if is_sparse(batch.values) else batch.values.nbytes
        if len(parts) > 1:
            rows = batch.first_row + batch.values.shape[0]
            _memory.require(size, f"holding the first {rows:,} rows together", remedy)
    values = concatenated([part.values for part in parts])
    weights = None if parts[0].weights is None else concatenated([part.weights for part in parts])
    return values, weights


def _saved_model(paths: Sequence[str]) -> Provenance | None:
    models = [(path, model) for path in paths if (model := _embeddings.provenance(path))]
    check_one_model(models)
    counts = {
        key: sum(model.get(key, 0) for _, model in models) for key in ("truncated", "windowed")
    }
    return models[0][1] | counts if models else None
