"""Shards of numbers, whose columns the first shard settles for all before the workers read them."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from diversa._core import _checks
from diversa._core._errors import InputError
from diversa.dask._cluster import delayed
from diversa.dask._shards import sources_in
from diversa.data._files import Files
from diversa.data._locations import absolute, sources_of
from diversa.data._reading import Options
from diversa.data.dataset._dataset import Dataset, read, view_of
from diversa.data.dataset._view import View
from diversa.data.meaning._numbers import FirstColumns
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS
from diversa.kinds._registry import kind_of
from diversa.measures._shards import first_columns

# A frame's columns are chosen by this many rows.
_FIRST_ROWS = 2000
_VECTOR = re.compile(r"\[([-+.,\d\s\[\]e]|nan|inf|None)*\]")


class Split(NamedTuple):
    """Files, or blocks: arrays or data frames, which may be delayed."""

    #: The files' paths, or what errors call the blocks.
    names: list[str]
    options: Options
    #: The names that choose the default kernel.
    columns: Sequence[str] = ()
    #: For files.
    first: FirstColumns | None = None
    blocks: Sequence[Any] = ()
    weights: Sequence[Any] = ()


class Layout(NamedTuple):
    name: str
    width: int
    #: The names of a DataFrame's columns.
    columns: tuple[Any, ...] = ()

    def check(self, other: "Layout") -> None:
        if other.width != self.width:
            raise InputError(
                f"{other.name} has {other.width:,} columns, but {self.name} has "
                f"{self.width:,}. Give all rows the same features."
            )
        if other.columns and self.columns and other.columns != self.columns:
            raise InputError(
                f"{other.name} names its columns differently from {self.name}, or in another "
                "order. Pass the same ones as columns=."
            )


def holds_items(data: Any, options: Options, kernel: KernelLike, client: Any) -> bool:
    """Whether the samples are texts, molecules or sequences. A worker looks at the first ones."""
    kind = None if kernel is None else resolve(kernel).sample_kind
    if hasattr(data, "rechunk"):
        return False
    if not (kind == NUMBERS or (kind and kind.is_string)):
        *_, options, sources = sources_in(data, options)
        found = (delayed(partial(_kind, options))(one).compute(scheduler=client) for one in sources)
        kind = next(filter(None, found), None)
    return bool(kind and (kind.is_string or kind.is_fingerprinted))


def split(data: Any, weights: Any, options: Options, client: Any) -> Split:
    if hasattr(data, "rechunk"):
        return _of_array(data, weights, options)
    if weights is not None and not options.weights:
        raise InputError("weights must name a column here. Add one to the data, and pass its name.")
    if hasattr(data, "to_delayed"):
        return _of_frames("partition", data.to_delayed(), options, client)
    shards = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(shards, list | tuple) or not shards or isinstance(shards[0], list | tuple):
        raise InputError(
            "data must be a Dask array, a Dask DataFrame, or a list of shards: arrays or paths."
        )
    if all(isinstance(shard, str | os.PathLike) for shard in shards):
        return of_files(sources_of(list(shards)), options, client)
    return _of_frames("shard", shards, options, client)


def of_files(paths: Sequence[str], options: Options, client: Any) -> Split:
    paths = list(map(absolute, paths))  # a worker's folder may be another
    # Found beforehand: tasks that shared an input would be dealt out to workers at once, unevenly.
    first = delayed(partial(first_columns, paths, options))().compute(scheduler=client)
    return Split(paths, options, first.use.columns, first)


def numbers_of(block: Any, weights: Any, options: Options) -> tuple[Any, Any, tuple[Any, ...]]:
    """A block's rows, their weights, and the names of its columns."""
    if options.columns or options.weights:
        block, weights = _columns_of(block, options)
    x = _checks.numbers(_with_vectors_restored(block), "it")
    return x, weights, tuple(getattr(block, "columns", ()))


def _of_array(array: Any, weights: Any, options: Options) -> Split:
    import dask.array

    if options.columns or options.weights:
        raise InputError("an array has no named columns. Slice it, and pass weights as an array.")
    if not array.ndim:
        raise InputError("data is a single number. Pass an array with one row per sample.")
    blocks = array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel()
    whole = _of_blocks("block", blocks, options)
    if weights is None:
        return whole
    weights = dask.array.asarray(weights)  # type: ignore[no-untyped-call]
    if weights.shape != array.shape[:1]:
        raise InputError(
            f"weights has shape {weights.shape}, and data {array.shape}. Pass one weight per row, "
            "and where sizes are unknown, call compute_chunk_sizes() on both."
        )
    return whole._replace(weights=weights.rechunk(array.chunks[:1]).to_delayed())


def _of_blocks(noun: str, blocks: Sequence[Any], options: Options) -> Split:
    names = [f"{noun} {i}" for i in range(len(blocks))]
    return Split(names, options, blocks=blocks, weights=[None] * len(blocks))


def _of_frames(noun: str, blocks: Sequence[Any], options: Options, client: Any) -> Split:
    """For blocks that may be data frames. The first with rows settles the columns."""
    whole = _of_blocks(noun, blocks, options)
    for name, block in zip(whole.names, blocks, strict=True):
        if settled := delayed(partial(_settled, options, name))(block).compute(scheduler=client):
            return whole._replace(options=settled[0], columns=settled[1])
    return whole


def _settled(options: Options, name: str, block: Any) -> tuple[Options, Sequence[str]] | None:
    """With the columns that ``read`` finds in a frame. None if it has no rows."""
    if not hasattr(block, "columns"):
        return options, ()
    if not len(block):
        return None
    with _checks.about(name):
        data = _first_rows(block, options)
        if not isinstance(data, Dataset):
            return options, ()
        if view_of(data).kind.has_items:
            raise InputError(f"it holds {data.kind}. Embed it first, or pass columns= of numbers.")
        use = view_of(data).samples().use
    labels = {str(label): label for label in _columns_of(block, options)[0].columns}
    if set(use.used) != set(labels):
        options = replace(options, columns=tuple(labels[name] for name in use.used))
    return options, use.columns


def _kind(options: Options, source: Any) -> Kind | None:
    """None if it has no rows."""
    if isinstance(source, str):
        view = View.of(Files([source]), options)
        return view.kind if view.has_rows else None
    if not hasattr(source, "iloc") and not hasattr(source, "columns"):
        return kind_of(source) if getattr(source, "shape", None) or source else None
    if not len(source):
        return None
    data = _first_rows(source, options)
    return view_of(data).kind if isinstance(data, Dataset) else kind_of(data)


def _first_rows(block: Any, options: Options) -> Any:
    """A Dataset of a frame's columns, or the values of a single column of vectors or a Series."""
    if options.columns or options.weights:
        block = _columns_of(block, options)[0]
    block = _with_vectors_restored(block[:_FIRST_ROWS])
    if not hasattr(block, "columns"):
        return block
    return read(block, column=list(map(str, block.columns)) if options.columns else None)


def _with_vectors_restored(block: Any) -> Any:
    """Parse a column of vectors that Dask has turned into strings.

    A Python list's string has all its digits, and is JSON. A NumPy array's is neither.
    """
    if not hasattr(block, "iloc") or not len(block) or (block.ndim == 2 and block.shape[1] != 1):
        return block
    cells = block if block.ndim == 1 else block.iloc[:, 0]
    if not (isinstance(cells.iloc[0], str) and _VECTOR.fullmatch(cells.iloc[0])):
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
