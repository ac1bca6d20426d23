"""An ensemble's predictions as they were read, and the files that are made from them."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from diversa._core._arrays import Array, to_numpy
from diversa._core._errors import InputError, argument
from diversa.data._reading import listing
from diversa.data.meaning.predictions._reader import Headings
from diversa.ensemble import _loss_inference, _metrics, _submission, _votes, _weights_file
from diversa.ensemble._members import Members, checked_weights
from diversa.storage._atomic import FilePath, check_destination


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """What ``read`` found, with the rows of every input in one order.

    Attributes
    ----------
    by_member
        Each member's predictions, under its name. Passed in place of ``predictions``, it saves a
        copy, and results and errors name the members.
    y
        The labels or targets. None if none were given.
    classes
        The class of each column of probabilities. None if the inputs do not say.
    ids
        The samples' ids as they were written, with a column each if there are several kinds.
        None if there are none.
    mask
        members x samples, if one was given.
    sample_weight, groups
        The columns that were named for them, or None.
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
    #: NaN if it was read with abstentions.
    _abstain: float | None
    #: The files that it was read from, which no output may replace.
    _paths: tuple[str, ...]

    def __repr__(self) -> str:
        n = len(self.by_member[self.members[0]])
        return f"Predictions({n:,} samples; members {listing(self.members)})"

    @property
    def members(self) -> list[str]:
        """The members' names."""
        return list(self.by_member)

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
        kinds = () if metric is None else _metrics.named(metric).kinds
        return _loss_inference.infer_loss(self.by_member, self.y, kinds)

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
        ...     data.write(ensemble.combine(data.by_member, loss="squared"), path)
        ...     path.read_text().split()
        ['prediction', '2.0', '3.5']
        """
        path, combined = os.fspath(path), to_numpy(combined)
        check_destination(path, self._paths, _submission.SUFFIXES)
        shape = self.by_member[self.members[0]].shape
        if combined.shape not in (shape, shape[:1]):
            raise InputError(
                f"combined has shape {combined.shape}, but a member's predictions have {shape}. "
                "Pass what ensemble.combine gives for these."
            )
        if as_labels:
            combined = self._most_likely(combined)
        if self._headings.flags and combined.dtype.kind in "iu":
            combined = np.array(self._headings.flags)[combined]
        id_columns = [] if self.ids is None else self.ids.reshape(shape[0], -1).T
        named_ids = dict(zip(self._headings.ids, id_columns, strict=True))
        _submission.save(path, named_ids, self._column_names(combined[:1].size), combined)

    def _most_likely(self, combined: Array) -> Array:
        """Turn probabilities into labels. A vote's labels are returned as they are."""
        if combined.dtype.kind != "f" or np.isnan(combined).any():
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
        return classes[order][_votes.winner(p[:, order])]

    def _column_names(self, width: int) -> list[str]:
        if len(self._headings.outputs) == width:
            return self._headings.outputs
        return ["prediction"] if width == 1 else list(map(str, self.classes or range(width)))

    def write_weights(self, weights: Any, path: FilePath) -> None:
        """Save the members' weights, scaled to sum to 1.

        Parameters
        ----------
        weights
            One per member, in the order of ``members`` or as a dict by name.
        path
            A .csv, .tsv or .json file, or a .npy file, which holds no names.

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
        check_destination(path, self._paths, _weights_file.SUFFIXES)
        shares = checked_weights(weights, Members(self.by_member, None))
        _weights_file.save_weights(path, dict(zip(self.members, shares.tolist(), strict=True)))

    def read_weights(self, path: FilePath) -> Array:
        """Load saved weights for these members.

        Parameters
        ----------
        path
            A file that ``write_weights`` saved. Weights are matched to members by name, or in a
            .npy file by position.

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
        weights = _weights_file.load_weights(os.fspath(path), self.members)
        return checked_weights(weights, Members(self.by_member, None))
