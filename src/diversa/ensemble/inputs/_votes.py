"""Classification in which each member gives a label, or none.

Labels become codes that rise with them, so the smallest code is the smallest label.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array, is_tensor, to_numpy
from diversa._core._errors import InputError, argument, warn
from diversa.ensemble.inputs._answers import GAP, OFTEN, Answers, agreement, as_cells, coded
from diversa.ensemble.inputs._members import Members, members_and_targets
from diversa.ensemble.inputs._task import Probabilities, Task, TaskBlock, one_label_each, shares_of

# The check of how classes are numbered looks at about this many samples.
_SAMPLES = 128


class VoteRules(NamedTuple):
    """The options that only a vote takes."""

    ties: str = "smallest"
    abstain: Any = None
    same: Callable[[Any], Hashable] | None = None


class Votes(Task):
    """Plain numbers stay as they are. Text, and votes with gaps, are positions in ``answers``."""

    cells = 2**21

    def __init__(
        self, members: Members, y: Array, answers: Array = None, *, has_gaps: bool = False
    ) -> None:
        super().__init__(members, y if y is None or answers is None else answers[y])
        self._truth, self._answers, self.has_gaps = y, answers, has_gaps

    def block(self, rows: slice) -> TaskBlock:
        votes = self.members.block(rows)[:, :, 0]
        self.members.check_finite(votes, rows)
        voting = votes != GAP if self.has_gaps else None
        if self.y is None:
            return TaskBlock(_codes(votes, votes[0])[0], None, voting)
        return TaskBlock(*_codes(votes, self._truth[rows]), voting)

    def labels(self, rows: slice) -> Array:
        """The votes as they are spelt, members x samples. A gap has an arbitrary one."""
        votes = self.members.block(rows)[:, :, 0]
        return votes if self._answers is None else self._answers[votes]

    def class_shares(self, counts: Array = None) -> Array:
        return shares_of(self._truth, counts)

    def answers(self) -> Answers:
        """All the votes, numbered in one way."""
        if self._answers is not None:
            return Answers(self.members.arrays, self._truth, self._answers)
        return numbered([to_numpy(array).ravel() for array in self.members.arrays], self.y)


def numbered(votes: list[Array], y: Array) -> Answers:
    """Number labels that need no normal form."""
    first = votes[0] if y is None else y
    labels = np.unique(np.concatenate([first, *(np.unique(v[v != first]) for v in votes)]))
    codes = [np.searchsorted(labels, member).astype(np.int32) for member in votes]
    return Answers(codes, None if y is None else np.searchsorted(labels, y), labels)


def voting_task(predictions: Any, y: Any, classes: Any, rules: VoteRules) -> Task:
    """The members' votes, or else the probabilities whose likeliest class they vote for."""
    columns = single_columns(predictions)
    truth = None if y is None else as_cells(y)
    if columns is None or _are_measured(columns, truth):
        if rules.abstain is not None or rules.same is not None:
            option = argument("same" if rules.abstain is None else "abstain")
            raise InputError(option + " is for votes. Give every member one label per sample.")
        return Probabilities(*members_and_targets(predictions, y), classes)
    declared = [] if classes is None else as_cells(list(classes)).tolist()
    keys = list(predictions) if isinstance(predictions, Mapping) else range(len(columns))
    are_plain = all(cells.dtype.kind in "biuf" for cells in [*columns, truth] if cells is not None)
    has_nan = any(cells.dtype.kind == "f" and np.isnan(cells).any() for cells in columns)
    if are_plain and not has_nan and rules.abstain is None and rules.same is None:
        members, truth = members_and_targets(predictions, y)
        task = Votes(members, None if y is None else one_label_each(truth))
    else:
        if truth is not None and (not truth.ndim or not truth.size):
            raise InputError("y has no samples. Pass one label or target per sample.")
        named = {f"member {key!r}": cells for key, cells in zip(keys, columns, strict=True)}
        truth = None if truth is None else one_label_each(truth)
        votes, truth, answers = coded(named, truth, declared, rules.abstain, rules.same)
        by_member = dict(zip(keys, votes, strict=True))
        members = Members(
            by_member if isinstance(predictions, Mapping) else votes,
            None if y is None else len(truth),
        )
        has_gaps = rules.abstain is not None or any(codes.min() == GAP for codes in votes)
        task = Votes(members, truth, answers, has_gaps=has_gaps)
    if y is not None:
        _check_numbering(task, set(declared))
    return task


def single_columns(predictions: Any) -> list[Array] | None:
    """Each member's cells, if every member gives one per sample. Otherwise None."""
    if isinstance(predictions, Mapping):
        predictions = list(predictions.values())
    try:
        listed = predictions if isinstance(predictions, list | tuple) else as_cells(predictions)
        if any(is_tensor(member) and member[:1].numel() > 1 for member in listed):
            return None
        columns = [as_cells(member) for member in listed]
    except (ValueError, TypeError, IndexError, RuntimeError):  # Members names what is wrong
        return None
    if not columns or not all(c.ndim and c.size == len(c) > 0 for c in columns):
        return None
    columns = [cells.ravel() for cells in columns]
    return None if any(np.ndim(cells[0]) for cells in columns) else columns


def _are_measured(columns: list[Array], y: Array) -> bool:
    """Whether fractions are probabilities or scores, and not labels such as 401.9."""
    if not all(cells.dtype.kind in "biuf" for cells in columns):
        return False
    fractions = [cells for cells in columns if has_fractions(cells)]
    if not fractions:
        return has_fractions(y) and bool(np.mean(y % 1 > 0) >= 0.5)
    if not has_fractions(y) and not any(((c < 0) | (c > 1)).any() for c in fractions):
        return True
    return agreement(columns, y) < OFTEN


def has_fractions(cells: Array) -> bool:
    if cells is None or cells.dtype.kind != "f":
        return False
    return bool((np.abs(np.modf(cells)[0]) > 0).any())  # false for NaN and infinity


def _check_numbering(task: Votes, declared: set[Any]) -> None:
    """Refuse votes that are class indices, and warn of a member whose labels y often lacks.

    Votes of -1 and 1 against 0 and 1, or of 0 to 9 against 1 to 10, give a plausible wrong loss.
    """
    members = task.members
    rows = slice(0, None, max(1, members.n // _SAMPLES))
    votes, truth = task.labels(rows), task.y[rows]
    if task.has_gaps:
        votes = np.where(task.block(rows).voting, votes, truth)
    if votes.dtype.kind == "O" or np.isin(votes, truth).all():
        return  # long free text, or what is usual, and known without a pass over all of y
    known = np.unique(task.y)
    is_unknown = ~np.isin(votes, known)
    if len(known) < 2 or not is_unknown.any():
        return
    are_numbers = votes.dtype.kind != "U"
    if are_numbers and not declared.issuperset(votes[is_unknown].tolist()):
        _refuse_indices(votes, truth, known)
    if len(known) > members.n / 10:
        return  # with so many classes, one that y lacks is ordinary
    shares = is_unknown.mean(axis=1)
    if are_numbers:  # 0 to 9 against 1 to 10 has few unknown labels, but most are off by one
        offsets = votes.astype(float) - truth
        off_by_one = np.maximum((offsets == 1).mean(axis=1), (offsets == -1).mean(axis=1))
        shares[(shares > 0) & (off_by_one >= 0.5)] = 1
    worst = int(shares.argmax())
    if shares[worst] > 0.25:
        warn(
            f"{members.names[worst]} often predicts labels that y never has, such as "
            f"{votes[worst][is_unknown[worst]][0].item()!r}. Check that both use the same labels.",
            UserWarning,
        )


def _refuse_indices(votes: Array, truth: Array, classes: Array) -> None:
    """scikit-learn's ensembles train their members on class indices, in place of the labels."""
    if len(votes) < 2 or len(truth) < 20:
        return  # too little to go by
    right_as_indices = np.mean(votes == np.searchsorted(classes, truth))
    if right_as_indices > np.mean(votes == truth) + 0.25:
        raise InputError(
            "the members seem to predict class indices 0, 1, ... in place of the labels of y, "
            f"{classes[0].item()!r}, {classes[1].item()!r}, ... A forest's own trees do that. "
            "Pass the fitted ensemble itself to ensemble.predictions, or look the indices up in "
            "its classes_."
        )


def _codes(labels: Array, truth: Array) -> tuple[Array, Array]:
    """Code labels and truth as integers from 0, in the labels' order. Each block has its own."""
    low = min(labels.min().item(), truth.min().item())
    high = max(labels.max().item(), truth.max().item())
    is_small = 0 <= low <= high < 2**15 or -(2**14) <= low <= high < 2**14
    if is_small and not has_fractions(labels) and not has_fractions(truth):
        offset = np.int16(low)
        return labels.astype(np.int16) - offset, truth.astype(np.int16) - offset
    known = np.unique(truth)
    codes = np.searchsorted(known, labels)
    if (new := known[np.minimum(codes, len(known) - 1)] != labels).any():
        known = np.union1d(known, labels[new])
        codes = np.searchsorted(known, labels)
    return codes.astype(np.int32), np.searchsorted(known, truth).astype(np.int32)
