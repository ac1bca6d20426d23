"""An ensemble's predictions and labels: stacked, in one table, or in a file per member."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument
from diversa.data._reading import Options, listing
from diversa.data.meaning.predictions import _gaps, _roles
from diversa.data.meaning.predictions._alignment import row_orders
from diversa.data.meaning.predictions._classes import by_class, by_output
from diversa.data.meaning.predictions._members import Member, member_of, members_in, sums_to_one
from diversa.data.tables._frame import Frame


class Headings(NamedTuple):
    """What the sources call things, for an output and for other predictions of these members."""

    ids: list[str]
    #: The targets' names, or else the name of the one column that all members' files have.
    outputs: list[str]
    #: The distinct labels, unless the targets are values.
    labels: list[Any]
    #: By member, the classes that it has a column for, where it names them.
    classes: dict[str, list[Any]]
    #: How false and true were written, if those are the labels. They are read as 0 and 1.
    flags: list[Any]


@dataclass(frozen=True)
class Request:
    options: Options
    label_columns: Sequence[str]
    classes: Sequence[str]
    #: By field of the result, the column that it is to hold.
    beside: dict[str, str | None]
    abstain: Any
    like: Headings | None = None
    #: Whether even a single file is one member, named after it.
    is_a_file_a_member: bool = False


def interpret(
    frames: dict[str, Frame], truth: Frame | None, mask: Frame | None, request: Request
) -> dict[str, Any]:
    """Fields of ``Predictions``. ``frames`` go by members' names, and ``truth`` may be one."""
    everyone = [frame for frame in dict.fromkeys([*frames.values(), truth, mask]) if frame]
    like, options = request.like or Headings([], [], [], {}, []), request.options
    likely = request.label_columns or (_roles.likely_targets(truth) if truth else ())
    orders = row_orders(everyone, likely, like.ids)

    def ordered(values: Array, frame: Frame) -> Array:
        return values[orders[frame]] if frame in orders else values

    fields: dict[str, Any] = dict.fromkeys(request.beside)
    for field, name in request.beside.items():
        if name is not None:
            holder = _holder_of(name, field, [truth, *everyone] if truth else everyone)
            fields[field] = ordered(holder.labels(name), holder)
    targets = _roles.target_columns(truth, request.label_columns, options) if truth else []
    labeled = truth or next(iter(frames.values()))
    flags = like.flags or _flags(
        labeled, targets or [n for n in labeled.cells if n not in labeled.ids]
    )
    # Without labels, those of the predictions that these are like still say what a class is.
    y = ordered(_targets(truth, targets), truth) if truth else np.array(like.labels)[:0]
    vocabulary, members = y if truth else np.array(like.labels), []
    for stem, frame in frames.items():
        if request.abstain is not None:
            _gaps.fill(frame, request.abstain, [*frame.ids, *targets])
        its_y = y[np.argsort(orders[frame])] if frame in orders and truth else y
        holds_labels = truth in frames.values()
        names = _roles.prediction_columns(
            frame, options, its_y, vocabulary, targets, holds_labels=holds_labels
        )
        is_alone = len(frames) == 1 and not request.is_a_file_a_member
        new = members_in(frame, names, stem, y) if is_alone else [member_of(frame, names, stem, y)]
        members += [member._replace(values=ordered(member.values, frame)) for member in new]
    outputs = (targets if truth and truth.named else like.outputs) or _shared_columns(members)
    if y.ndim == 1 if truth else like.labels or sums_to_one(members[0].values):
        arrays, known, columns = by_class(members, vocabulary, request.classes)
        outputs = outputs if len(outputs) == 1 else []
    else:
        (arrays, outputs), known, columns = by_output(members, outputs), None, {}
    if request.abstain is not None:
        arrays = {name: _gaps.as_nan(votes, request.abstain) for name, votes in arrays.items()}
    with_ids = next((frame for frame in everyone if frame.ids), None)
    id_names, ids = _ids(with_ids) if with_ids else ([], None)
    return fields | {
        "by_member": arrays,
        "y": y if truth else None,
        "classes": known,
        "ids": ordered(ids, with_ids) if with_ids else None,
        "mask": ordered(_mask(mask, list(arrays)), mask).T if mask else None,
        "_abstain": None if request.abstain is None else np.nan,
        "_headings": Headings(id_names, outputs, _distinct_labels(vocabulary), columns, flags),
    }


def _holder_of(name: str, option: str, frames: Sequence[Frame]) -> Frame:
    for frame in frames:
        if name in frame.cells:
            return frame
    raise InputError(argument(option) + f" {name} is no column of the labels or the predictions.")


def _flags(frame: Frame, names: list[str]) -> list[Any]:
    if not names or any(frame.kind(name) != "flag" for name in names):
        return []
    spelled = {str(cell).strip().lower(): cell for cell in frame.cells[names[0]]}
    return [spelled.get("false", False), spelled.get("true", True)]


def _shared_columns(members: list[Member]) -> list[str]:
    first = members[0].columns
    return first if all(member.columns == first for member in members) else []


def _distinct_labels(y: Array) -> list[Any]:
    return np.unique(y).tolist() if y.ndim == 1 and y.dtype.kind != "f" else []


def _targets(frame: Frame, names: list[str]) -> Array:
    y = frame.matrix(names) if len(names) > 1 else frame.labels(names[0])
    return y.ravel() if y.ndim == 2 and 1 in y.shape else y


def _ids(frame: Frame) -> tuple[list[str], Array]:
    names = [name for name in frame.ids if name not in frame.index] or frame.ids
    columns = [np.asarray(frame.cells[name]) for name in names]
    headings = ["" if name.startswith("(column ") else name for name in names]
    return headings, columns[0] if len(columns) == 1 else np.stack(columns, axis=1, dtype=object)


def _mask(frame: Frame, members: list[str]) -> Array:
    """samples x members, from a stacked array or a table with a column per member."""
    if frame.named and set(members) <= set(frame.cells):
        return frame.matrix(members)
    if frame.named and frame.is_table:
        raise _roles.refusal(frame, "a mask needs a column for each of {a}.", a=listing(members))
    mask = frame.matrix(["mask"] if "mask" in frame.cells else list(frame.cells))
    return mask[:, 0].T if mask.ndim == 3 else mask
