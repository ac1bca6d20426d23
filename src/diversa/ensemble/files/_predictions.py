"""An ensemble's predictions as they were read, and the files that are made from them."""

import math
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, to_numpy
from diversa._core._errors import InputError, argument
from diversa.data._reading import listing
from diversa.ensemble.files._columns import Spellings
from diversa.ensemble.files._inference import inferred_loss
from diversa.ensemble.files._weights import WEIGHTS_SUFFIXES, by_member, load_weights, save_weights
from diversa.ensemble.inputs._answers import are_labeled, are_missing, is_text
from diversa.ensemble.inputs._members import member_weights
from diversa.ensemble.inputs._votes import has_fractions
from diversa.ensemble.weights._sums import winner
from diversa.storage._atomic import FilePath, check_destination, replacing
from diversa.storage._records import DELIMITERS, save_rows

COMBINED_SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")


class Headings(NamedTuple):
    """What the sources call things, for an output and for other predictions of these members."""

    ids: list[str]
    #: The targets' names, or else the name of the one column that all members' files have.
    outputs: list[str]
    #: The distinct labels, unless the targets are values.
    labels: list[Any]
    #: By member, the classes that it has a column for, where it names them.
    classes: dict[str, list[Any]]
    #: How the labels were written: as in y, or else as in a member.
    spellings: Spellings


NO_HEADINGS = Headings([], [], [], {}, {})


class Layout(NamedTuple):
    """What other predictions of the same members must match."""

    members: list[str]
    #: The class of each column of probabilities, if that is known.
    classes: list[Any] | None
    #: The shape of a member's prediction for one sample.
    shape: tuple[int, ...]
    headings: Headings
    #: The members that may be absent, since they have no weight.
    optional: tuple[str, ...] = ()
    same: Callable[[Any], Hashable] | None = None
    paths: tuple[str, ...] = ()
    #: What stands for no vote. NaN if only a missing value does, and None without votes.
    abstain: Any = None


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """What ``read`` found, with the rows of every input in one order.

    Pass it to any function of ``ensemble`` in place of ``predictions`` and ``y``. It brings its
    classes, mask, sample weights and groups, unless an argument overrules them. A function that
    needs labels goes by the rows that have one, and that are not marked as training data.

    ``size_curve``, ``pairwise`` and ``certify`` refuse sample weights. The mask counts only in a
    fit or a certificate, so ``decompose`` covers every sample.

    Attributes
    ----------
    by_member
        Each member's predictions, under its name.
    y
        The labels or targets, with NaN where a row has none. None if none were given.
    classes
        The class of each column of probabilities. None if the inputs do not say.
    ids
        The samples' ids as they were written, with a column each if there are several kinds.
        None if there are none.
    mask
        members x samples, if one was given.
    sample_weight, groups
        The columns that were named for them, or None. An id that repeats gives the groups.
    has_training_rows
        Whether a column such as ``split`` marks some rows as training data.
    notes
        What was used, what was left out, and how rows were matched.

    Examples
    --------
    >>> from diversa import ensemble
    >>> data = ensemble.read({"forest": [0, 1], "net": [0, 0]}, labels=[0, 1])
    >>> data.members, data.predictions.shape
    (['forest', 'net'], (2, 2))
    """

    by_member: dict[str, Array]
    y: Array
    classes: list[Any] | None
    ids: Array
    mask: Array
    sample_weight: Array
    groups: Array
    has_training_rows: bool
    notes: list[str]
    _headings: Headings
    #: The rows that are left out as the members' training data, or None.
    _is_training: Array
    _same: Callable[[Any], Hashable] | None
    _abstain: Any
    #: The files that it was read from, which no output may replace.
    _paths: tuple[str, ...]

    def __repr__(self) -> str:
        n = len(self.by_member[self.members[0]])
        return f"Predictions({n:,} samples; members {listing(self.members)})"

    @property
    def members(self) -> list[str]:
        """The members' names."""
        return list(self.by_member)

    @property
    def _layout(self) -> Layout:
        shape = self.by_member[self.members[0]].shape[1:]
        abstain, members = self._abstain, self.by_member.values()
        if (
            abstain is None
            and not shape
            and any(is_text(x) or are_missing(x).any() for x in members)
        ):
            abstain = np.nan
        layout = Layout(self.members, self.classes, shape, self._headings)
        return layout._replace(same=self._same, paths=self._paths, abstain=abstain)

    @cached_property
    def predictions(self) -> Array:
        """One array of members x samples, or members x samples x classes or outputs."""
        arrays = list(self.by_member.values())
        return np.stack([array.reshape(arrays[0].shape) for array in arrays])

    def infer_loss(self, metric: Any = None) -> tuple[str, str]:
        """Work out which loss these predictions and labels are most likely meant for.

        Parameters
        ----------
        metric
            The metric that you will judge them by, as for ``fit_weights``. It settles some doubts:
            under ``"mae"``, whole numbers are values and not labels.

        Returns
        -------
        tuple of str
            The name of the loss, and the reason for it.

        Examples
        --------
        >>> from diversa import ensemble
        >>> ensemble.read({"forest": [0, 1], "net": [0, 0]}, labels=[0, 1]).infer_loss()
        ('zero_one', 'the members give labels')
        """
        y = self.y
        if y is not None and y.ndim > 1:
            y = y[are_labeled(y)]
            return inferred_loss([x[: len(y)] for x in self.by_member.values()], y, metric)
        return inferred_loss(self.by_member, y, metric)

    def write(self, combined: Any, path: FilePath, *, as_labels: bool = False) -> None:
        """Save combined predictions beside the samples' ids. Probabilities get a column per class.

        Parameters
        ----------
        combined
            What ``combine`` gives for these predictions.
        path
            A .csv, .tsv or .parquet file, or a .npy file, which holds no ids.
        as_labels
            Save each sample's most likely class in place of its probabilities.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> from diversa import ensemble
        >>> data = ensemble.read({"forest": [1.5, 2.0], "net": [2.5, 5.0]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "combined.csv")
        ...     data.write(ensemble.combine(data, loss="squared"), path)
        ...     path.read_text().split()
        ['prediction', '2.0', '3.5']
        """
        path, combined = os.fspath(path), to_numpy(combined)
        check_destination(path, self._paths, COMBINED_SUFFIXES)
        shape = self.by_member[self.members[0]].shape
        if combined.shape not in (shape, shape[:1]):
            raise InputError(
                f"combined has shape {combined.shape}, but a member's predictions have {shape}. "
                "Pass what ensemble.combine gives for these."
            )
        if as_labels:
            combined = self._most_likely(combined)
        if not self._are_measures(combined):
            combined = self._as_spelled(combined)
        id_columns = [] if self.ids is None else self.ids.reshape(shape[0], -1).T
        named_ids = dict(zip(self._headings.ids, id_columns, strict=True))
        _save_combined(path, named_ids, self._column_names(combined[:1].size), combined)

    def _are_measures(self, combined: Array) -> bool:
        """Whether they are values or probabilities. Only a vote may be missing."""
        if combined.dtype.kind != "f" or np.isnan(combined).any():
            return False
        spellings = self._headings.spellings
        is_spelled = (str(label) in spellings for label in np.unique(combined).tolist())
        return not (spellings and has_fractions(combined) and all(is_spelled))

    def _most_likely(self, combined: Array) -> Array:
        """Turn probabilities into labels. A vote's labels are returned as they are."""
        if not self._are_measures(combined):
            return combined
        p = combined.reshape(len(combined), -1)
        p = np.hstack([1 - p, p]) if p.shape[1] == 1 else p
        if p.min() < 0 or not np.allclose(p.sum(axis=1), 1, atol=0.02):
            raise InputError(
                argument("as_labels")
                + " is for probabilities, but these are other values. Drop it."
            )
        classes = np.array(self.classes or self._headings.labels or range(p.shape[1]))
        order = np.argsort(classes)  # so that the smallest label wins a tie
        return classes[order][winner(p[:, order])]

    def _column_names(self, width: int) -> list[str]:
        if len(self._headings.outputs) == width:
            return self._headings.outputs
        if width == 1:
            return ["prediction"]
        return [str(self._headings.spellings.get(str(c), c)) for c in self.classes or range(width)]

    def _as_spelled(self, labels: Array) -> Array:
        """The labels as the sources wrote them, and None where no member voted."""
        is_cast = labels == labels
        cast, spellings = labels[is_cast], self._headings.spellings
        if cast.dtype.kind == "f" and not (cast % 1).any():  # they were floats to hold NaN
            cast = cast.astype(np.int64)
        if any(label != str(cell) for label, cell in spellings.items()):
            cast = np.array([spellings.get(str(label), label) for label in cast.tolist()])
        if is_cast.all():
            return cast.reshape(labels.shape)
        spelled = np.full(labels.shape, None)
        spelled[is_cast] = cast
        return spelled

    def write_weights(self, weights: Any, path: FilePath, *, loss: str | None = None) -> None:
        """Save the members' weights, scaled to sum to 1.

        Parameters
        ----------
        weights
            One per member, in the order of ``members`` or as a dict by name.
        path
            A .csv, .tsv, .json or .npy file. In the last, a second array holds the names.
        loss
            The loss that the weights are for. It is saved, with the target's name, if the
            predictions alone suggest another, as whole-number prices do.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> from diversa import ensemble
        >>> data = ensemble.read({"forest": [0, 1], "net": [0, 0]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "weights.csv")
        ...     data.write_weights([3, 1], path)
        ...     path.read_text().split()
        ['member,weight', 'forest,0.75', 'net,0.25']
        """
        path = os.fspath(path)
        check_destination(path, self._paths, WEIGHTS_SUFFIXES)
        shares = member_weights(weights, self.members, len(self.members))
        about = {}
        if loss is not None and self._may_mislead(loss):
            about = {"loss": loss, "output": self._column_names(1)[0]}
        save_weights(path, dict(zip(self.members, shares.tolist(), strict=True)), about)

    def _may_mislead(self, loss: str) -> bool:
        """Whether new predictions like these could be combined in the wrong way."""
        arrays = self.by_member.values()
        are_measures = any(x[:1].size > 1 or has_fractions(x) for x in arrays)
        return are_measures == (loss == "zero_one")

    def read_weights(self, path: FilePath) -> Array:
        """Load saved weights for these members.

        Parameters
        ----------
        path
            A file that ``write_weights`` saved. Weights are matched to members by name. A .npy
            file that holds no names lists them in the members' order.

        Returns
        -------
        numpy.ndarray
            The weights in the order of ``members``, scaled to sum to 1.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> from diversa import ensemble
        >>> data = ensemble.read({"forest": [0, 1], "net": [0, 0]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "weights.json")
        ...     data.write_weights({"net": 1, "forest": 3}, path)
        ...     data.read_weights(path)
        array([0.75, 0.25])
        """
        path = os.fspath(path)
        weights = by_member(load_weights(path).weights, self.members, path)
        return member_weights(weights, self.members, len(self.members))


def with_output(data: Predictions, name: str) -> Predictions:
    """The same, but that its combined predictions are written under this heading."""
    return replace(data, _headings=data._headings._replace(outputs=[name]))


def _save_combined(path: str, ids: dict[str, Array], names: list[str], combined: Array) -> None:
    """Write the ids, unless it is a .npy file, and ``combined`` under the headings ``names``.

    No cell is made inert for spreadsheets, since an id such as -3 must match its source.
    """
    suffix = Path(path).suffix.lower()
    headings = [*ids, *names]
    columns = [column.tolist() for column in ids.values()]
    columns += combined.reshape(len(combined), -1).T.tolist()
    if suffix in DELIMITERS:
        return save_rows(path, [headings, *zip(*columns, strict=True)])
    with replacing(path) as file:
        if suffix == ".npy":
            if combined.dtype.kind == "O":  # which only a pickle could hold
                combined = np.array([math.nan if x is None else x for x in combined.tolist()])
            np.save(file, combined)
        else:
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.table(list(map(pa.array, columns)), names=headings), file)
