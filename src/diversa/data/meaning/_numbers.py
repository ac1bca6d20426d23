"""The samples of a file as chunks of numbers."""

import math
from collections.abc import Iterator
from fnmatch import fnmatchcase

import numpy as np

from diversa._core._errors import InputError, argument, message
from diversa.data._reading import Chunk, Reading, listing
from diversa.data._source import Source
from diversa.data.formats._content import Arrays, Entries
from diversa.data.formats._registry import opened
from diversa.data.meaning._converter import Converter
from diversa.data.meaning._features import choose
from diversa.data.tables._opening import table_of


def chunks_of(source: Source, reading: Reading, *, whole: bool) -> Iterator[Chunk]:
    """``whole`` says that the chunks will be held together."""
    with opened(source, reading) as content:
        if isinstance(content, Entries):
            raise InputError(f"it holds {content.kind}, not numbers. Score it alone, or embed it.")
        if isinstance(content, dict):
            yield from _from_arrays(content, reading, whole)
        else:
            yield from Converter(table_of(content, reading), reading).chunks()


def plain_columns(source: Source, reading: Reading) -> list[str]:
    """As ``Reading.columns``, but only the first rows are read."""
    with opened(source, reading) as content:
        if not isinstance(content, Entries | dict):
            choose(table_of(content, reading), reading)
    return reading.columns


def _from_arrays(arrays: Arrays, reading: Reading, whole: bool) -> Iterator[Chunk]:
    array, weights = arrays[_choose(arrays, reading)], None
    if reading.options.weights:
        blocks = arrays[reading.options.weights].numbers(whole)
        weights = np.concatenate([np.zeros(0), *map(np.ravel, blocks)])
        if weights.shape != array.shape[:1]:
            raise InputError(
                f"it has {len(weights):,} weights for shape {array.shape}. Give one a row."
            )
    reading.shape, start = array.shape[1:], 0
    if len(reading.shape) > 1:
        shape, size = " x ".join(map(str, reading.shape)), math.prod(reading.shape)
        reading.note(f"each {shape} sample is flattened to {size:,} numbers")
    for block in array.numbers(whole):
        end = start + block.shape[0]
        reading.done = min(end / max(array.shape[0], 1), 1)
        part = None if weights is None else weights[start:end]
        yield Chunk(block, range(start, end), part, array.labels and array.labels[start:end])
        start = end


def _choose(arrays: Arrays, reading: Reading) -> str:
    """The one array of samples among those in a file."""
    options = reading.options
    everything = listing([f"{name} {array.shape}" for name, array in arrays.items()])
    if options.weights and options.weights not in arrays:
        why = "and an array has no named columns"
        why = why if "" in arrays else f"nor one of its arrays: {everything}"
        raise InputError(argument("weights") + f" {options.weights} is no file, {why}.")
    if "" in arrays:
        if options.columns or options.exclude:
            raise InputError(
                message("it is one array, with no named columns. Drop {--column} and {--exclude}.")
            )
        return ""
    names = [name for name in arrays if name not in (options.weights, *options.beside)]
    names = [name for name in names if not any(fnmatchcase(name, p) for p in options.exclude)]
    if options.columns:
        names = [n for n in names if any(n == p or fnmatchcase(n, p) for p in options.columns)]
    elif len(names) > 1:
        numeric = [
            name for name in names if arrays[name].dtype.kind in "biuf" and arrays[name].shape
        ]
        names = [name for name in numeric if math.prod(arrays[name].shape[1:]) > 1] or numeric
    if len(names) != 1:
        raise InputError(
            message("choose one of its arrays with {--column}. ")
            + f"It holds: {everything or 'none'}."
        )
    reading.used = names
    reading.left_out = {
        name: "weights" if name == options.weights else f"shape {array.shape}"
        for name, array in arrays.items()
        if name not in names
    }
    return names[0]
