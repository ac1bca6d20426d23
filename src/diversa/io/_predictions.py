"""An ensemble's predictions and labels: stacked, in one table, or in a file per member."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diversa._arrays import Array
from diversa._errors import InputError
from diversa.io._alignment import id_columns, row_orders
from diversa.io._classes import Member, on_one_basis
from diversa.io._frame import Frame, read_frame
from diversa.io._prediction_columns import data_columns, target_columns
from diversa.io._reading import Options, Reading, listing


@dataclass
class Predictions:
    members: dict[str, Array]
    y: Array
    classes: list[Any] | None
    mask: Array
    readings: list[Reading]


def read_predictions(
    paths: Sequence[str],
    labels: str,
    label_columns: Sequence[str],
    classes: Sequence[str],
    mask: str | None,
    options: Options,
    cleanup: ExitStack,
) -> Predictions:
    """``labels`` is a file, or a column of the first file of predictions."""
    frames = [read_frame(path, options, cleanup) for path in paths]
    if labels == "-" or os.path.exists(labels):
        truth = read_frame(labels, options, cleanup)
        targets = target_columns(truth, label_columns)
    elif alike := [name for name in frames[0].cells if name.lower() == labels.lower()]:
        truth, targets = frames[0], [labels] if labels in alike else alike[:1]
    else:
        raise InputError(
            f"--labels {labels} is no file, and no column of {frames[0].reading.name}."
        )
    held_out = None if mask is None else read_frame(mask, options, cleanup)
    everyone = list({id(f): f for f in (*frames, truth, held_out) if f is not None}.values())
    order = dict(zip(map(id, everyone), row_orders(everyone), strict=True))
    y = _targets(truth, targets)[order[id(truth)]]
    beside = targets if labels in paths or truth is frames[0] else ()
    members = []
    for frame, name in zip(frames, _member_names(paths), strict=True):
        chosen = data_columns(frame, options, y, beside)
        found = _members(frame, chosen, name, y, several=len(frames) == 1)
        members += [m._replace(values=m.values[order[id(frame)]]) for m in found]
    arrays, known = on_one_basis(members, y, targets, classes)
    masks = None
    if held_out is not None:
        masks = _mask(held_out, list(arrays))[:, order[id(held_out)]]
    return Predictions(arrays, y, known, masks, [frame.reading for frame in everyone])


def _member_names(paths: Sequence[str]) -> list[str]:
    stems = [Path(Path(path).name.removesuffix(".gz")).stem for path in paths]
    if len(set(paths)) < len(paths):
        raise InputError("a file of predictions is given twice. Give each member once.")
    return stems if len(set(stems)) == len(stems) else list(paths)


def _targets(frame: Frame, names: list[str]) -> Array:
    if len(names) > 1:
        return np.stack([frame.numbers(name) for name in names], axis=1)
    y = frame.labels(names[0])
    return y.ravel() if y.ndim == 2 and 1 in y.shape else y


def _members(frame: Frame, names: list[str], stem: str, y: Array, *, several: bool) -> list[Member]:
    """``several`` says that this is the only file, so that it may hold many members."""

    def column(name: str) -> Array:
        words = (
            y.dtype.kind == "U" and frame.kind(name) != "vector" and not _is_fractional(frame, name)
        )
        return frame.texts(name) if words and frame.is_table else frame.labels(name)

    if len(names) == 1:
        values = column(names[0])
        if several and values.ndim > 1 and (len(values) != len(y) or values.shape[1] == len(y)):
            return [Member(str(i), member) for i, member in enumerate(values)]
        if several and values.ndim > 1 and not (_sums_to_one(values) or values.shape == y.shape):
            raise InputError(
                f"{frame.reading.name}: its shape is {values.shape} for {len(y):,} labels, so the "
                "axes look swapped. A stacked array is members x samples: transpose it."
            )
        own = [names[0]] if frame.named and frame.is_table else None
        return [Member(names[0] if several and own else stem, values, None if several else own)]
    scalars = [name for name in names if frame.kind(name) == "number"]
    if several and (not frame.is_table or len(scalars) < len(names)):
        return [Member(name, column(name)) for name in names]
    if not several and len(scalars) < 2:
        vectors = [name for name in names if frame.kind(name) == "vector"]
        if len(vectors) == 1:
            return _members(frame, _only(frame, vectors), stem, y, several=False)
        raise InputError(
            f"{frame.reading.name}: choose its predictions with --column: {listing(names)}."
        )
    if not several and y.ndim == 1:  # a predicted label often stands beside the probabilities
        scalars = [
            n
            for n in scalars
            if not re.fullmatch(r"(y.?)?pred(icted|iction)?(.label|.class)?", n.lower())
        ]
    if several and y.dtype.kind == "U" and not any(_is_fractional(frame, name) for name in names):
        return [Member(name, column(name)) for name in names]
    matrix = np.stack([frame.numbers(name) for name in scalars], axis=1)
    if several and not (matrix.dtype.kind == "f" and _sums_to_one(matrix)):
        return [Member(name, frame.numbers(name)) for name in names]
    return [Member(stem, matrix, _only(frame, scalars) if frame.named else None)]


def _only(frame: Frame, names: list[str]) -> list[str]:
    frame.reading.left_out |= {
        n: "beside the probabilities" for n in frame.reading.used if n not in names
    }
    frame.reading.used = names
    return names


def _is_fractional(frame: Frame, name: str) -> bool:
    cells = frame.cells[name]
    if isinstance(cells, np.ndarray):
        return frame.has_fractions(name)
    return frame.kind(name) == "number" and any(
        "." in str(c) or "," in str(c) for c in cells[:1000]
    )


def _sums_to_one(values: Array) -> bool:
    numeric = values.ndim == 2 and values.dtype.kind == "f"
    return numeric and bool((np.abs(values[:1000].sum(axis=1, dtype=float) - 1) < 0.02).all())


def _mask(frame: Frame, members: list[str]) -> Array:
    """members x samples, from a stacked array or a table with a column per member."""
    if frame.named and set(members) <= set(frame.cells):
        names = members
    else:
        keys = {*id_columns(frame), *frame.index}
        names = [name for name in frame.cells if name not in keys]
        if frame.is_table and frame.named:
            raise InputError(
                f"{frame.reading.name}: a mask needs a column for each member: {listing(members)}."
            )
    columns = [frame.numbers(name) for name in names]
    return columns[0] if columns[0].ndim == 2 else np.stack(columns)
