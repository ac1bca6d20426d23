"""The members beside the truth, checked for what a loss needs: values or probabilities."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, first_true, precision_of, to_numpy
from diversa._core._display import shortened
from diversa._core._errors import InputError, argument, message
from diversa.ensemble.inputs._answers import number_in
from diversa.ensemble.inputs._members import Members, as_array, other_spelling

# Rounding to half precision, or to three decimals, leaves a sum this close to 1.
_ROUGHLY = 0.02
_NOT_PROBABILITIES = "If these are logits, apply a softmax first, or a sigmoid to one column."


class TaskBlock(NamedTuple):
    """Some consecutive samples of a task."""

    #: Values or probabilities (members x samples x columns), or codes (members x samples).
    outputs: Array
    #: Values (samples x columns), or codes. None without labels.
    truth: Array
    #: members x samples, false where a member abstains. None if none may.
    voting: Array = None


class Task:
    """The members' predictions and y, which is None without labels, read a block at a time."""

    #: About how many numbers make a block.
    cells = 2**20

    def __init__(self, members: Members, y: Array) -> None:
        self.members, self.y = members, y

    def parts(self) -> list[slice]:
        return self.members.parts(self.cells)

    def block(self, rows: slice) -> TaskBlock:
        raise NotImplementedError

    def class_shares(self, counts: Array = None) -> Array:
        """The share of the samples in each class that y has."""
        return shares_of(self.y, counts)

    def mask(self, given: Any) -> Array:
        """The user's mask, checked: members x samples, true where a sample is held out."""
        if given is None:
            return None
        mask = to_numpy(_checks.numbers(given, "mask"))
        shape = (self.members.count, self.members.n)
        if mask.shape != shape:
            raise InputError(f"mask has shape {mask.shape}. Make it members x samples, {shape}.")
        if not ((mask == 0) | (mask == 1)).all():
            raise InputError(
                "mask holds more than true and false. Make it true where the member did not "
                "train on the sample: for in-bag counts, counts == 0."
            )
        if not mask.any():
            raise InputError("mask is all false, so no sample is held out. Pass held-out samples.")
        return mask.astype(bool, copy=False)

    def counts(self, sample_weight: Any) -> Array:
        """The samples' weights, scaled to sum to the effective number of samples (Kish's)."""
        if sample_weight is None:
            return None
        name = argument("sample_weight")
        weights = to_numpy(_checks.amounts(sample_weight, name))
        if weights.shape != (self.members.n,):
            raise InputError(
                name + f" has shape {weights.shape}, but there are {self.members.n:,} samples. "
                "Pass one weight per sample."
            )
        shares = _checks.proportions(weights, name)
        return shares / (shares @ shares)

    def by_column(self, part: Callable[[slice], Array]) -> Array:
        """Join blocks of members x samples x columns into members x columns x samples."""
        if self.members.width == 1:  # a stacked array is in that order already, and needs no copy
            return np.ascontiguousarray(part(slice(0, self.members.n)).transpose(0, 2, 1))
        first, *rest = self.parts()
        head = part(first)
        whole = np.empty((len(head), head.shape[2], self.members.n), head.dtype)
        whole[:, :, first] = head.transpose(0, 2, 1)
        for rows in rest:
            whole[:, :, rows] = part(rows).transpose(0, 2, 1)
        return whole

    def _require_numbers(self) -> None:
        members = self.members
        for name, array, kind in zip(members.names, members.arrays, members.kinds(), strict=True):
            if kind == "U":
                raise _holds_text(name, array)


class Values(Task):
    """Regression: each member gives one or several values per sample."""

    def __init__(self, members: Members, y: Array) -> None:
        super().__init__(members, y)
        self._require_numbers()
        if members.has_filled_columns:
            raise InputError(
                f"the members do not all have the same columns; together they have "
                f"{members.columns}. Give each member a column for every output, named alike."
            )
        if y is not None and y.dtype.kind == "U":
            raise _holds_text("y", y)
        if y is not None and y[0].size != members.width:
            raise InputError(
                f"{members.names[0]} has {members.width:,} outputs per sample, but y has "
                f"{y[0].size:,}. Give each a target. "
                + message("For probabilities, use {--loss:cross_entropy}.")
            )

    def block(self, rows: slice) -> TaskBlock:
        values = self.members.block(rows).astype(np.float64, copy=False)
        self.members.check_finite(values, rows)
        if self.y is None:
            return TaskBlock(values, None)
        return TaskBlock(values, self.y[rows].reshape(values.shape[1:]).astype(np.float64))

    def as_given(self, values: Array) -> Array:
        """Reshape samples x columns to the shape of a member's predictions."""
        return values.reshape(len(values), *self.members.arrays[0].shape[1:])


class Probabilities(Task):
    """Classification by probabilities. Each row is scaled to sum to 1, with its classes sorted."""

    def __init__(self, members: Members, y: Array, classes: Any) -> None:
        super().__init__(members, y)
        self._require_numbers()
        if members.arrays[0].ndim > 2:
            raise InputError(
                f"{members.names[0]} has shape {tuple(members.arrays[0].shape)}, but "
                "probabilities must be samples x classes. Flatten the other axes into samples."
            )
        self.n_classes = max(members.width, 2)
        given = [to_numpy(array[:0]).dtype for array in members.arrays]
        #: The resolution of the members' own type, at which scikit-learn clips a probability.
        self.epsilon = float(np.finfo(np.result_type(*given, 0.0)).eps)
        classes = members.columns if classes is None else classes
        y = None if y is None else one_label_each(y)
        if classes is None and y is not None and y.dtype.kind == "f" and (y % 1).any():
            raise InputError(
                f"y holds fractions, such as {y[first_true(y % 1 != 0)]:g}, so it is not labels. "
                + message("For regression, use {--loss:squared}.")
            )
        known = self._named_columns(y, classes)
        order = np.argsort(known)
        self._order = order if (np.diff(order) < 0).any() else None
        #: The label of each of a member's columns.
        self.columns = known
        #: The sorted labels, one for each column of a block.
        self.classes = known[order]
        #: Blocks are smoothed so that no probability is under this.
        self.floor = 0.0
        if y is not None:
            self._check_known(y, are_named=classes is not None)
            self.y = np.searchsorted(self.classes, y)

    def checked_floor(self, floor: Any) -> float:
        floor, classes = _checks.positive(floor, argument("floor")), self.n_classes
        if floor * classes >= 1:
            raise InputError(
                argument("floor")
                + f" is {floor:g}, but with {classes} classes it must be under 1/{classes}."
            )
        return float(floor)

    def as_given(self, p: Array) -> Array:
        """Put samples x sorted classes in the shape and order of a member's predictions."""
        p = p if self._order is None else p[:, np.argsort(self._order)]
        shape = self.members.arrays[0].shape[1:]
        return (p[:, 1] if self.members.width == 1 else p).reshape(len(p), *shape)

    def labels(self, rows: slice) -> Array:
        """Each member's most likely class, members x samples."""
        return self.classes[self.block(rows).outputs.argmax(axis=2)]

    def free_columns(self, rows: slice) -> Array:
        """A block's probabilities, but of two classes only the second's."""
        if self.members.width == 1 and self._order is None:
            return self._in_range(rows)
        p = self.block(rows).outputs
        return p[:, :, 1:] if self.n_classes == 2 else p

    def _in_range(self, rows: slice) -> Array:
        """A block as it was given, after a check that it lies from 0 to 1."""
        given = self.members.block(rows)
        p = given.astype(precision_of(given), copy=False)
        if not (p.min() >= 0 and (self.members.width > 1 or p.max() <= 1)):
            self.members.check_finite(p, rows)
            fix = "Probabilities lie from 0 to 1. " + _NOT_PROBABILITIES
            if given.dtype.kind in "iu":
                fix = message("This loss needs probabilities. For labels, use {--loss:zero_one}.")
            raise self.members.error_at((p < 0) | (p > 1), p, rows, fix)
        return p

    def block(self, rows: slice) -> TaskBlock:
        p = self._in_range(rows)
        if self.members.width == 1:
            p = np.concatenate([1 - p.astype(np.float64), p], axis=2)
        with np.errstate(over="ignore"):
            sums = np.einsum("msc->ms", p)
        if (off := ~(np.abs(sums - 1) <= _ROUGHLY)).any():
            self.members.check_finite(p, rows)
            fix = "That is the sum of its probabilities, which must be 1. " + _NOT_PROBABILITIES
            raise self.members.error_at(off, sums, rows, fix)
        if self._order is not None:
            p = p[:, :, self._order]
        p = p / sums[:, :, None]
        if self.floor:
            p = (1 - self.n_classes * self.floor) * p + self.floor
        return TaskBlock(p, None if self.y is None else self.y[rows])

    def _named_columns(self, y: Array, classes: Any) -> Array:
        """The class of each column: as given, or else its index, or -1 and 1 if y has those."""
        if classes is None:
            are_numbers = y is not None and y.dtype.kind != "U"
            are_signs = self.members.width == 1 and are_numbers and y.min() == -1
            known = np.array([-1, 1]) if are_signs else np.arange(self.n_classes)
        else:
            known = to_numpy(as_array(list(classes), "classes"))
        if known.shape != (self.n_classes,) or len(set(known.tolist())) < len(known):
            raise InputError(
                argument("classes")
                + f" must name each of the {self.n_classes:,} columns of probabilities once, "
                f"but it has {known.size:,} entries, of which {len(np.unique(known)):,} differ."
            )
        return known

    def _check_known(self, y: Array, *, are_named: bool) -> None:
        known = self.classes
        comparable = (known.dtype.kind == "U") == (y.dtype.kind == "U")
        unknown = ~np.isin(y, known) if comparable else np.ones(len(y), bool)
        if unknown.any():
            label = y[first_true(unknown)].item()
            if not are_named and self.members.width == 1:
                raise InputError(
                    f"y has the label {label!r}, and it is unclear which label the probabilities "
                    + message("are of. Name both with {--classes}, and that one last.")
                )
            if not are_named:
                raise InputError(
                    f"y has the label {label!r}, which is not a column index from 0 to "
                    f"{self.n_classes - 1}. "
                    + message("Name the columns' classes in order, with {--classes}.")
                )
            if (spelled := other_spelling(label, known.tolist())) is not None:
                raise InputError(
                    f"y has the label {label!r}, but the classes have {spelled!r}. "
                    "Write both the same way."
                )
            raise InputError(
                f"y has the label {label!r}, which is none of the classes. Correct it, or give "
                "the members a column of zeros for it."
            )


def shares_of(labels: Array, counts: Array) -> Array:
    if counts is None:
        return np.unique_counts(labels).counts / len(labels)
    totals = np.bincount(np.unique_inverse(labels).inverse_indices, counts)
    return totals[totals > 0] / totals.sum()


def one_label_each(y: Array) -> Array:
    if y[:1].size != 1:
        raise InputError(
            f"y has shape {y.shape}, but must hold one label per sample. "
            "If it is one-hot, pass y.argmax(axis=1)."
        )
    return y.ravel()


def _holds_text(name: str, texts: Array) -> InputError:
    at = next((i for i, text in enumerate(texts.flat) if np.isnan(number_in(str(text)))), 0)
    return InputError(
        f"{name} holds text, such as {shortened(str(texts.flat[at]), 40)!r} at sample {at} "
        "(counting from 0), and this loss needs numbers. "
        + message("Correct it, or for labels use {--loss:zero_one}.")
    )
