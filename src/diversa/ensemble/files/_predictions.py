"""An ensemble's predictions as they were read, and the files that are made from them."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, to_numpy
from diversa._core._errors import InputError, argument, message
from diversa.data._reading import listing
from diversa.ensemble.files._columns import Spellings, sums_to_one
from diversa.ensemble.inputs._members import Members, check_row_order, in_one_order
from diversa.ensemble.weights import _metrics
from diversa.ensemble.weights._combination import OutputKind, winner
from diversa.storage._atomic import FilePath, check_destination, replacing
from diversa.storage._records import DELIMITERS, inert, save_rows

COMBINED_SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")
WEIGHTS_SUFFIXES = (".csv", ".tsv", ".json", ".npy")
_HEADER = ["member", "weight"]
_SPLITS = re.compile(
    r"oof|cv|val|valid|validation|holdout|dev|train|test|new|sub|submission"
    r"|preds?|predictions?|probas?|probs"
)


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


@dataclass(frozen=True, eq=False, repr=False)
class Predictions:
    """What ``read`` found, with the rows of every input in one order.

    Pass it to any function of ``ensemble`` in place of ``predictions`` and ``y``. It brings its
    classes, mask, sample weights, groups and abstentions, unless an argument overrules them.

    Attributes
    ----------
    by_member
        Each member's predictions, under its name.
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
        return _inferred_loss(self.by_member, self.y, kinds)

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
        if combined.dtype.kind != "f" or np.isnan(combined).any():  # only a vote may be missing
            combined = self._as_spelled(combined)
        id_columns = [] if self.ids is None else self.ids.reshape(shape[0], -1).T
        named_ids = dict(zip(self._headings.ids, id_columns, strict=True))
        _save_combined(path, named_ids, self._column_names(combined[:1].size), combined)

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

    def write_weights(self, weights: Any, path: FilePath) -> None:
        """Save the members' weights, scaled to sum to 1.

        Parameters
        ----------
        weights
            One per member, in the order of ``members`` or as a dict by name.
        path
            A .csv, .tsv, .json or .npy file. In the last, a second array holds the names.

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
        shares = Members(self.by_member, None).weights(weights)
        _save_weights(path, dict(zip(self.members, shares.tolist(), strict=True)))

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
        weights = _load_weights(os.fspath(path), self.members)
        return Members(self.by_member, None).weights(weights)


class Arguments(NamedTuple):
    """What a public function was given about the members and the samples."""

    predictions: Any
    y: Any
    classes: Any
    sample_weight: Any
    mask: Any
    groups: Any
    abstain: Any

    def refuse(self, function: str, *options: str) -> None:
        """Refuse what a ``Predictions`` brought along, where ignoring it would mislead."""
        for option in options:
            if getattr(self, option) is not None:
                raise InputError(
                    f"the predictions were read with {option}=, which {function} cannot allow "
                    "for. If it may be ignored, read them without it."
                )


def unpacked(
    predictions: Any,
    y: Any = None,
    *,
    classes: Any = None,
    sample_weight: Any = None,
    mask: Any = None,
    groups: Any = None,
    abstain: Any = None,
    needs_labels: bool = True,
) -> Arguments:
    """A call's arguments. Those that it leaves out come from its ``Predictions``, if it has one."""
    if isinstance(predictions, Predictions):
        data, predictions = predictions, predictions.by_member
        y = data.y if y is None and needs_labels else y
        classes = data.classes if classes is None else classes
        sample_weight = data.sample_weight if sample_weight is None else sample_weight
        mask = data.mask if mask is None else mask
        groups = data.groups if groups is None else groups
        abstain = data._abstain if abstain is None else abstain
    if y is None and needs_labels:
        raise InputError("there are no labels. Pass y, or read the predictions with labels=.")
    predictions, y, sample_weight, groups = in_one_order(predictions, y, sample_weight, groups)
    check_row_order(predictions, y=y, sample_weight=sample_weight, groups=groups, mask=mask)
    return Arguments(predictions, y, classes, sample_weight, mask, groups, abstain)


def _inferred_loss(predictions: Any, y: Array, kinds: Sequence[OutputKind]) -> tuple[str, str]:
    """The loss's name, and the reason. ``kinds`` are the predictions that the metric can judge."""
    members = Members(predictions, None if y is None else len(y))
    if list(kinds) == ["values"]:
        return "squared", "the metric is one of regression"
    if y is None:
        return _without_labels(members)
    if y.dtype.kind == "f" and (y != np.round(y)).any():
        return "squared", "the targets have fractions"
    if y[0].size > 1:
        if np.isin(y, (0, 1)).all():
            raise InputError(
                message("y looks one-hot. Give one label per sample, or pass {--loss:squared}.")
            )
        return "squared", "there are several targets per sample"
    if members.width > 1:
        return "cross_entropy", "the members give a probability per class"
    if not members.has_fractions():
        return "zero_one", "the members give labels"
    if y.dtype.kind != "U" and len(np.unique(y)) > 2:
        return "squared", "the members give fractions, and the targets take many values"
    for name, member in zip(members.names, map(to_numpy, members.arrays), strict=True):
        if member.dtype.kind == "f" and ((member < 0) | (member > 1)).any():
            if list(kinds) == ["probabilities", "values"]:
                return "squared", "the members give scores that are not probabilities"
            raise InputError(
                message(
                    "there are two classes, but {name} has values outside 0 to 1. If they are "
                    "logits, apply a sigmoid first. For regression, pass {--loss:squared}.",
                    name=name,
                )
            )
    return "cross_entropy", "the members give the probability of one of two classes"


def _without_labels(members: Members) -> tuple[str, str]:
    if sums_to_one(to_numpy(members.arrays[0])):
        return "cross_entropy", "the members give a probability per class"
    if members.width > 1 or members.has_fractions():
        return "squared", "the members give values, or one probability, to average"
    return "zero_one", "the members give labels"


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


def _save_weights(path: str, weights: dict[str, float]) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in DELIMITERS:
        return save_rows(path, [_HEADER, *((inert(name), w) for name, w in weights.items())])
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, np.array(list(weights.values())))
            np.save(file, np.array(list(weights)))  # np.load gives only the first array
        else:
            file.write(json.dumps(weights, indent=1).encode() + b"\n")


def _load_weights(path: str, members: list[str]) -> Any:
    """The saved weights, in the order of ``members``. Other names must have a weight of 0."""
    suffix = Path(path).suffix.lower()
    if suffix not in WEIGHTS_SUFFIXES:
        raise InputError(f"{path}: a file of weights ends in one of {', '.join(WEIGHTS_SUFFIXES)}.")
    try:
        saved = _saved_weights(path, suffix)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its name.") from None
    except (ValueError, TypeError, EOFError, csv.Error):
        raise InputError(
            f"{path} is not a file of weights, or it is damaged. It should give each member's "
            "name once, with a number."
        ) from None
    if isinstance(saved, list):
        return saved
    alike = counterparts(members, saved)
    names = [inert(name) if inert(name) in saved else alike.get(name) for name in members]
    for member, name in zip(members, names, strict=True):
        if name not in saved:
            raise InputError(f"{path} has no weight for member {member!r}. Add one, or drop it.")
    for name, weight in saved.items():
        if weight and name not in names:
            raise InputError(f"{path} gives weight to {name!r}, which is not a member. Add it.")
    return [saved[str(name)] for name in names]


def _saved_weights(path: str, suffix: str) -> dict[str, float] | list[float]:
    """The weights by name, or a bare array's list. Anything malformed is a ValueError."""
    content = Path(path).read_bytes()
    rows: list[Any]
    if suffix == ".npy":
        file = io.BytesIO(content)
        values = [float(weight) for weight in np.lib.format.read_array(file).tolist()]
        if file.tell() == len(content):
            return values
        rows = list(zip(np.lib.format.read_array(file).tolist(), values, strict=True))
    elif suffix == ".json":
        rows = json.loads(content.decode("utf-8-sig"), object_pairs_hook=list)
    else:
        text = io.StringIO(content.decode("utf-8-sig"))
        header, *rows = filter(None, csv.reader(text, delimiter=DELIMITERS[suffix]))
        if header != _HEADER:
            raise ValueError
    weights = {str(name): float(weight) for name, weight in rows}
    if len(weights) < len(rows):
        raise ValueError
    return weights


def counterparts(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """Match each name to the same name among the others, or else to the only one that is alike.

    Two names are alike if they differ only in case, punctuation, and words for a split. A name
    without a match is left out.
    """
    names, others = list(names), list(others)
    pairs = {name: name for name in names if name in others}
    cores = {name: _core(name) for name in names if name not in pairs}
    other_cores = {other: _core(other) for other in others if other not in pairs}
    for name, core in cores.items():
        alike = [other for other, other_core in other_cores.items() if other_core == core]
        if core and len(alike) == 1 and list(cores.values()).count(core) == 1:
            pairs[name] = alike[0]
    return pairs


def _core(name: str) -> list[str]:
    """The words of a name, without those for a split."""
    words = re.findall(r"\d+\.\d+|[^\W_]+", name.lower())
    return [word for word in words if not _SPLITS.fullmatch(word)]
