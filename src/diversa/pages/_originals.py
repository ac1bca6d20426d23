"""The samples as the user knows them: texts, images, molecules, or else a few of their numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from diversa._arrays import Array, densify, is_sparse, to_numpy
from diversa._datasets import prepared
from diversa.data.dataset._contents import Contents
from diversa.data.dataset._dataset import Dataset
from diversa.data.dataset._originals import originals
from diversa.kernels._resolve import KernelLike
from diversa.kernels._samples import items_of
from diversa.kinds import _molecules
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS
from diversa.kinds.text._kind import TEXT
from diversa.kinds.text._tokens import holds_text
from diversa.pages._exhibits import is_picture

_NUMBERS_SHOWN = 6

KindAndValues = tuple[Kind | None, Mapping[int, Any]]


class Originals(NamedTuple):
    #: From rows to their kind, and by row a text, an image's bytes, a molecule or an array.
    values: Callable[[Sequence[int]], KindAndValues]
    name: Callable[[int], str]


def originals_of(samples: Any, kernel: KernelLike) -> Originals:
    if isinstance(samples, Dataset):
        return _of_contents(prepared(samples, kernel).contents)
    return _of_samples(samples)


def _of_contents(contents: Contents) -> Originals:
    def values(rows: Sequence[int]) -> KindAndValues:
        shape = contents.readings[0].shape
        if not contents.kind.has_items and is_picture(shape):
            return NUMBERS, {row: contents.values[row].reshape(shape) for row in rows}
        kind, items = originals(contents, rows)
        return kind, items or {row: _start_of(densify(contents.values[[row]])) for row in rows}

    return Originals(values, contents.name_of)


def _of_samples(samples: Any) -> Originals:
    def values(rows: Sequence[int]) -> KindAndValues:
        is_indexed = isinstance(samples, np.ndarray | list | tuple)
        items = samples if is_indexed else items_of(samples)
        shown = {row: items[row] for row in rows}
        first = shown[rows[0]]
        if holds_text(samples):
            return TEXT, {row: str(np.ravel(text)[0]) for row, text in shown.items()}
        if _molecules.is_from_rdkit(first) or not _is_numeric(first):
            return TEXT, {row: _label(item) for row, item in shown.items()}
        arrays = {row: to_numpy(item) for row, item in shown.items()}
        if is_picture(arrays[rows[0]].shape):
            return NUMBERS, arrays
        return TEXT, {row: _start_of(array) for row, array in arrays.items()}

    return Originals(values, "row {}".format)


def _is_numeric(item: Any) -> bool:
    try:
        return is_sparse(item) or to_numpy(item).dtype.kind in "biuf"
    except ValueError:  # a ragged list, which only a function can compare
        return False


def _label(item: Any) -> str:
    return _molecules.smiles_of(item) if hasattr(item, "GetAtoms") else str(item)


def _start_of(row: Array) -> str:
    numbers = np.ravel(row)
    shown = [f"{float(x):.4g}" for x in numbers[:_NUMBERS_SHOWN]]
    return ", ".join([*shown, "…"] if len(numbers) > _NUMBERS_SHOWN else shown)
