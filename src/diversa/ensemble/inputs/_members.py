"""The members' outputs as the user holds them, checked for their shape and their order."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, first_true, is_sparse, is_tensor, slices, to_numpy
from diversa._core._errors import InputError, argument, message
from diversa._core._labels import is_reordered
from diversa.data.tables._keys import join_by_index, keyed_by_index
from diversa.ensemble.inputs._answers import normal_form

_LAYOUT = "members x samples, or members x samples x classes"


class Members:
    """One array per member, each with a row per sample. Nothing is copied whole."""

    def __init__(self, predictions: Any, n: int | None) -> None:
        """Check the predictions' shapes against ``n``, the number of targets, if there are any."""
        #: The members' own names, if they have any.
        self.keys = list(predictions) if isinstance(predictions, Mapping) else None
        if isinstance(predictions, Mapping):
            predictions = list(predictions.values())
        #: The classes, if the members are DataFrames that name their columns.
        self.columns: list[Any] | None = None
        #: Whether some DataFrame lacked one of those columns, and was given zeros for it.
        self.has_filled_columns = False
        self._stacked: Array = None
        if isinstance(predictions, list | tuple):
            if predictions and all(hasattr(member, "columns") for member in predictions):
                narrowest = min(frame.shape[1] for frame in predictions)
                predictions, self.columns = _by_column(predictions)
                self.has_filled_columns = narrowest < len(self.columns or ())
            keys = self.keys or range(len(predictions))
            self.arrays = [
                as_array(member, f"member {key!r}")
                for key, member in zip(keys, predictions, strict=True)
            ]
        else:
            self._stacked = as_array(predictions, "predictions")
            if self._stacked.ndim < 2:
                raise InputError(
                    f"predictions has shape {tuple(self._stacked.shape)}, but must be {_LAYOUT}. "
                    "For one member, pass [predictions]."
                )
            _check_axes(tuple(self._stacked.shape), n)
            self.arrays = list(self._stacked)
        self.count = len(self.arrays)
        self.names = [f"member {name!r}" for name in self.keys or range(self.count)]
        self._check_shapes(n)
        self.n: int = self.arrays[0].shape[0]
        #: The numbers that a member gives for one sample.
        self.width: int = math.prod(self.arrays[0].shape[1:])

    def parts(self, cells: int) -> list[slice]:
        """Slices of the samples, each of about ``cells`` numbers and a multiple of 64 samples."""
        return slices(self.n, max(64, cells // (self.count * self.width) // 64 * 64))

    def block(self, rows: slice) -> Array:
        """These samples as a NumPy array of members x samples x width. It may be a view."""
        if self._stacked is not None:
            block = to_numpy(self._stacked[:, rows])
            return block.reshape(self.count, -1, self.width)
        return np.stack([to_numpy(a[rows]).reshape(-1, self.width) for a in self.arrays])

    def kinds(self) -> list[str]:
        """NumPy's letter for each member's type."""
        return [to_numpy(a[:0]).dtype.kind for a in self.arrays]

    def weights(self, given: Any) -> Array:
        """One weight per member, scaled to sum to 1. None gives equal weights."""
        return member_weights(given, self.keys, self.count)

    def error_at(self, bad: Array, block: Array, rows: slice, fix: str) -> InputError:
        """An error that names the first entry of the block where ``bad`` is true."""
        at = np.unravel_index(first_true(bad), bad.shape)
        return InputError(
            f"{self.names[at[0]]} has {block[at]:g} at sample {rows.start + at[1]}"
            f" (counting from 0). " + fix
        )

    def check_finite(self, block: Array, rows: slice) -> None:
        if block.dtype.kind == "f" and not np.isfinite(block).all():
            fix = "NaN and infinity cannot be scored: fix the member, or remove the sample."
            raise self.error_at(~np.isfinite(block), block, rows, fix)

    def _check_shapes(self, n: int | None) -> None:
        if not self.arrays:
            raise InputError("predictions has no members. Pass at least one.")
        shapes = [tuple(array.shape) for array in self.arrays]
        if not all(shapes):
            raise InputError(
                f"predictions holds single values, but must be {_LAYOUT}. "
                "For one member, pass [predictions]."
            )
        if len(set(shapes)) == 1:
            _check_axes((self.count, *shapes[0]), n)
        for name, shape in zip(self.names, shapes, strict=True):
            if shape[0] != (shapes[0][0] if n is None else n):
                other = f"{self.names[0]} has {shapes[0][0]:,}" if n is None else f"y has {n:,}"
                raise InputError(
                    f"{name} has length {shape[0]:,}, but {other}. "
                    "Give every member one prediction per sample, in the same order."
                )
            if math.prod(shape[1:]) != math.prod(shapes[0][1:]):
                raise InputError(
                    f"{name} has shape {shape}, but {self.names[0]} has {shapes[0]}. Give all the "
                    "same columns; a class that a member never saw gets a column of zeros."
                )
        if 0 in shapes[0]:
            raise InputError("predictions has no samples. Pass at least one.")


def member_weights(given: Any, keys: list[Any] | None, count: int) -> Array:
    """As ``Members.weights``, for members with these names, or with none."""
    if given is None:
        return np.full(count, 1 / count)
    if hasattr(given, "keys"):  # a dict or a Series goes by the members' names
        positions = list(range(count))
        if keys and set(given.keys()) == set(keys):
            given = [given[key] for key in keys]
        elif isinstance(given, Mapping) or (keys and list(given.keys()) != positions):
            raise InputError(
                "weights has other names than the members. Pass predictions as a dict with "
                "the same keys, or weights as a list."
            )
        elif set(given.keys()) == set(positions) and list(given.keys()) != positions:
            raise InputError(
                "weights is indexed by the members' positions, but in another order. Pass "
                "weights.sort_index(), or weights.to_numpy() if its order is the members'."
            )
    weights = to_numpy(_checks.amounts(given, "weights"))
    if weights.shape != (count,):
        raise InputError(
            f"weights has shape {weights.shape}, but there are {count:,} members. "
            "Pass one weight per member."
        )
    # Saved weights must give the same digits again.
    return weights if abs(weights.sum() - 1) < 1e-14 else _checks.proportions(weights, "weights")


def members_and_targets(predictions: Any, y: Any) -> tuple[Members, Array]:
    """Check the predictions and y, each alone and against each other. y may be None."""
    if y is None:
        return Members(predictions, None), None
    outputs = list(getattr(y, "columns", ()))
    y = to_numpy(as_array(y, "y"))
    if not y.ndim or not y.size:
        raise InputError("y has no samples. Pass one label or target per sample.")
    if y.dtype.kind == "f":
        with _checks.about("y"):
            _checks.finite_rows(y.reshape(len(y), -1))
    members = Members(predictions, len(y))
    are_distinct = len(set(outputs)) == len(outputs)
    if members.columns and are_distinct and set(members.columns) == set(outputs):
        y = y[:, [outputs.index(name) for name in members.columns]]  # named outputs go by name
    return members, y


def in_one_order(predictions: Any, *per_sample: Any) -> tuple[Any, ...]:
    """If all are pandas objects, join them by their index, in the order of the first member."""
    members = list(_by_name(predictions, "member").values())
    given = [*members, *(value for value in per_sample if value is not None)]
    if not members or not all(hasattr(value, "iloc") for value in given):
        return predictions, *per_sample

    def ordered(value: Any) -> Any:
        if is_reordered(given[0], value):
            with suppress(InputError):  # check_row_order names the two that cannot be joined
                found = join_by_index(keyed_by_index("", given[0]), keyed_by_index("", value))
                return value if found is None else value.iloc[found.rows]
        return value

    if isinstance(predictions, Mapping):
        predictions = {name: ordered(member) for name, member in predictions.items()}
    elif isinstance(predictions, list | tuple):
        predictions = list(map(ordered, predictions))
    return predictions, *map(ordered, per_sample)


def check_row_order(predictions: Any, *, mask: Any = None, **per_sample: Any) -> None:
    """Refuse pandas objects that have one index in two orders, since rows are read by position."""
    inputs = {argument(name): value for name, value in per_sample.items()}
    inputs |= _by_name(predictions, "member") | _by_name(mask, "the mask of member")
    indexed = [(name, value) for name, value in inputs.items() if hasattr(value, "iloc")]
    for name, value in indexed[1:]:
        first_name, first = indexed[0]
        if is_reordered(first, value):
            raise InputError(
                message(
                    "{name} has the same index as {first_name}, in another order. Align them "
                    "with .loc, or pass .to_numpy() if the rows match by position.",
                    name=name,
                    first_name=first_name,
                )
            )


def _by_name(per_member: Any, noun: str) -> dict[Any, Any]:
    if isinstance(per_member, list | tuple):
        per_member = dict(enumerate(per_member))
    if not isinstance(per_member, Mapping):
        return {}
    return {f"{noun} {key!r}": value for key, value in per_member.items()}


def as_array(data: Any, name: str) -> Array:
    """Numbers or text, as an array or a tensor."""
    if is_tensor(data):
        return _checks.numbers(data, name)
    if is_sparse(data):
        raise InputError(f"{name} is sparse. Pass a dense array.")
    if np.ma.is_masked(data):
        raise InputError(f"{name} has masked entries. Fill them in, or remove those samples.")
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError):
        return _checks.numbers(data, name)  # ragged, or a list of tensors
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        _check_listed_texts(np.asarray(data, dtype=object), name)
    if array.dtype.kind in "US":
        return array.astype(str, copy=False)
    if array.dtype.kind in "OT":
        is_text = np.array([isinstance(value, str) for value in array.flat], dtype=bool)
        if is_text.any() and not is_text.all():
            raise _among_texts(array, first_true(~is_text), name)
        if is_text.any():
            return np.array(array.tolist(), dtype=str)
    return _checks.numbers(array, name)


def _check_listed_texts(values: Array, name: str) -> None:
    """Refuse numbers that NumPy would hide among text labels: NaN as "nan", or 1 beside "1"."""
    distinct = set(values.flat)
    if all(isinstance(value, str) for value in distinct):
        return
    for position, value in enumerate(values.flat):
        if not isinstance(value, str) and (value != value or str(value) in distinct):
            raise _among_texts(values, position, name)


def _among_texts(values: Array, position: int, name: str) -> InputError:
    at = tuple(int(i) for i in np.unravel_index(position, values.shape))
    texts = [str(value) for value in values.flat if isinstance(value, str)]
    example = str(values[at]) if str(values[at]) in texts else texts[0]
    return InputError(
        f"{name} has {values[at]!r} at {list(at)}, among text labels such as {example!r}. "
        "Fill in missing labels, and write all in the same way."
    )


def _check_axes(shape: tuple[int, ...], n: int | None) -> None:
    if n is not None and shape[1] != n and n in shape:
        axis = shape.index(n)
        raise InputError(
            f"predictions has shape {shape}, so member 0 has {shape[1]:,} predictions for the "
            f"{n:,} samples of y. The axes look swapped: it must be {_LAYOUT}. "
            f"Transpose it, with np.swapaxes(predictions, {min(axis, 1)}, {max(axis, 1)})."
        )


def _by_column(frames: Any) -> tuple[list[Any], list[Any] | None]:
    """The DataFrames with their columns in one order, and those columns' names.

    A column that one of them lacks is filled with zeros. Single columns need no names.
    """
    if all(frame.shape[1] == 1 for frame in frames):
        return list(frames), None
    check_class_columns([frame.columns for frame in frames])
    columns = list(dict.fromkeys(column for frame in frames for column in frame.columns))
    return [frame.reindex(columns=columns, fill_value=0.0) for frame in frames], columns


def check_class_columns(columns: Sequence[Iterable[Any]]) -> None:
    """Refuse two spellings of one class among the members' columns, unless a member has both."""
    used = [set(names) for names in columns]
    by_form: dict[str, set[Any]] = {}
    for name in sorted(set().union(*used), key=str):
        by_form.setdefault(normal_form(name), set()).add(name)
    for spellings in by_form.values():
        if not any(spellings <= names for names in used):
            one, other = sorted(spellings, key=repr)[:2]
            raise InputError(
                f"one member has a column {one!r}, and another {other!r}. Name them alike."
            )


def other_spelling(label: Any, classes: Iterable[Any]) -> Any:
    """The class that differs from the label only in how it is written, or None."""
    return next((name for name in classes if normal_form(name) == normal_form(label)), None)
