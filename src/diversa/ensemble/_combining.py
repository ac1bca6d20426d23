"""The weighted ensemble's prediction, and the choice of its weights and members."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array, slices
from diversa._core._errors import InputError, argument
from diversa.ensemble import losses
from diversa.ensemble.files._predictions import Arguments, unpacked
from diversa.ensemble.losses import Loss
from diversa.ensemble.weights import _metrics
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._metrics import Metric
from diversa.ensemble.weights._objectives import Objective, Solution

# Up to this many subsets, every one is tried.
_EXHAUSTIVE = 256
# Otherwise a step fits this many of the most promising additions.
_SHORTLIST = 4
_SWAP_ROUNDS = 3


def combine(
    predictions: Any, *, loss: str, weights: Any = None, classes: Any = None, abstain: Any = None
) -> Array:
    """What the weighted ensemble predicts.

    Parameters
    ----------
    predictions, weights
        As for ``decompose``.
    loss
        ``"squared"`` for the mean of values, ``"cross_entropy"`` for the mean of probabilities, or
        ``"zero_one"`` for the vote, where the smallest label wins a tie.
    classes
        The label of each column of probabilities. Without it, a vote on them gives column indices.
    abstain
        The value that stands for no vote. A sample on which no member votes gets it too.

    Returns
    -------
    numpy.ndarray
        Values or probabilities in the shape of one member's, or a label per sample.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.combine([[1, 2], [5, 6]], loss="squared", weights=[3, 1])
    array([2., 3.])
    >>> ensemble.combine([["cat", "dog"], ["cat", "cat"], ["dog", "dog"]], loss="zero_one").tolist()
    ['cat', 'dog']
    """
    given = unpacked(predictions, classes=classes, abstain=abstain, needs_labels=False)
    rule = losses.named(loss).with_vote_rules("smallest", given.abstain)
    task = rule.checked(given.predictions, None, given.classes)
    weights = task.members.weights(weights)
    return np.concatenate([rule.combined(task, rows, weights) for rows in task.parts()])


def fit_weights(
    predictions: Any,
    y: Any = None,
    *,
    loss: str,
    metric: str | Callable[..., float] | None = None,
    sample_weight: Any = None,
    mask: Any = None,
    classes: Any = None,
    abstain: Any = None,
) -> Array:
    """Weights for the members: non-negative, and summing to 1.

    Use samples that the members did not train on, and judge the weights by ``cross_validate``.

    Parameters
    ----------
    predictions, y, sample_weight, classes, abstain
        As for ``decompose``.
    loss
        How the members are combined, as for ``combine``.
    metric
        What the weights are for. ``"mae"``, ``"rmse"``, ``"log_loss"`` and ``"brier"`` are solved
        to their optimum. ``"accuracy"``, ``"f1_macro"``, ``"roc_auc"``, or a function of
        ``(y, combined)`` to minimise, get a search that does no worse on these samples than equal
        weights or the best member. By default, the weights minimise the ensemble's loss, or for
        a vote its tandem certificate, or with ``abstain`` its error.
    mask
        members x samples, true where the member did not train on the sample.

    Returns
    -------
    numpy.ndarray
        A weight per member.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.fit_weights([[1, 2], [-3, -2]], [0, 1], loss="squared").round(3)
    array([0.75, 0.25])
    >>> ensemble.fit_weights([[1, 1, 9], [-1, -1, -1]], [0, 0, 0], loss="squared", metric="mae")
    array([0.1, 0.9])
    """
    given = unpacked(
        predictions, y, classes=classes, sample_weight=sample_weight, mask=mask, abstain=abstain
    )
    criterion, _ = checked_criterion(given, loss, metric)
    return best_weights(criterion, None)


def prune(
    predictions: Any,
    y: Any = None,
    k: int | None = None,
    *,
    loss: str,
    metric: str | Callable[..., float] | None = None,
    sample_weight: Any = None,
    mask: Any = None,
    classes: Any = None,
    abstain: Any = None,
) -> Array:
    """Weights for the best k members that a search finds, and 0 for the rest.

    Up to 256 subsets, all are tried. Beyond, members are added greedily and then swapped.

    Parameters
    ----------
    predictions, y, loss, metric, sample_weight, mask, classes, abstain
        As for ``fit_weights``, which also says what the weights are fitted for.
    k
        How many members to keep. Fewer may end with any weight. After what ``read`` returns, it
        may be the second argument.

    Returns
    -------
    numpy.ndarray
        A weight per member of the whole pool.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.prune([[1, 1], [2, 0], [-2, 0]], [0, 0], 2, loss="squared").round(3)
    array([0. , 0.5, 0.5])
    """
    if k is None and isinstance(y, Integral):  # prune(data, 3), where data holds y
        y, k = None, int(y)
    if k is None:
        raise InputError("k is None. Pass the number of members to keep, or use fit_weights.")
    given = unpacked(
        predictions, y, classes=classes, sample_weight=sample_weight, mask=mask, abstain=abstain
    )
    criterion, _ = checked_criterion(given, loss, metric)
    return best_weights(criterion, k)


class Criterion(ABC):
    """A loss or a metric, bound to the predictions and labels on which it is taken."""

    #: None for the ensemble's own loss.
    metric: Metric | None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of members and of samples."""

    @abstractmethod
    def of_samples(self, rows: Array) -> "Criterion":
        """The same criterion on just these samples."""

    @abstractmethod
    def objective(self) -> Objective:
        """What a fit of the weights minimises."""

    @abstractmethod
    def outcomes(self, weights: Array) -> tuple[Array, Array]:
        """Each sample's outcome under these weights, and a mask of the samples that have one.

        An outcome is what ``judge`` needs: a loss, or combined scores. Samples are on the last
        axis. With a mask, a sample's outcome comes only from the members that held it out.
        """

    @abstractmethod
    def judge(self, outcomes: Array, is_counted: Array) -> float:
        """The criterion's value over the samples that are counted, or NaN if there are none."""

    @abstractmethod
    def best_member(self) -> int:
        """The index of the member that does best alone."""


@dataclass(frozen=True, eq=False)
class LossCriterion(Criterion):
    loss: Loss
    evidence: Array
    mask: Array
    counts: Array
    metric = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.evidence), self.evidence.shape[1]

    def of_samples(self, rows: Array) -> "LossCriterion":
        mask = None if self.mask is None else self.mask[:, rows]
        counts = None if self.counts is None else self.counts[rows]
        return LossCriterion(self.loss, np.take(self.evidence, rows, axis=1), mask, counts)

    def objective(self) -> Objective:
        return self.loss.objective(self.evidence, self.mask, self.counts)

    def outcomes(self, weights: Array) -> tuple[Array, Array]:
        n = self.shape[1]
        losses = np.zeros(n)
        is_judged = np.ones(n, bool) if self.mask is None else self.mask[weights > 0].any(0)
        for part in slices(n, 2**14):
            rows = part.start + np.flatnonzero(is_judged[part])
            shares = weights
            if self.mask is not None:
                shares = self.mask[:, rows] * weights[:, None]
                shares /= shares.sum(axis=0)
            losses[rows] = self.loss.of_ensemble(self.evidence[:, rows], shares)
        return losses, is_judged

    def judge(self, outcomes: Array, is_counted: Array) -> float:
        if not is_counted.any():
            return np.nan
        counts = None if self.counts is None else self.counts[is_counted]
        return float(np.average(outcomes[is_counted], weights=counts))

    def best_member(self) -> int:
        by_member = self.loss.of_members(self.evidence)
        held_out = np.ones(self.shape, bool) if self.mask is None else self.mask
        means = [self.judge(*pair) for pair in zip(by_member, held_out, strict=True)]
        return int(np.nan_to_num(means, nan=np.inf).argmin())


@dataclass(frozen=True, eq=False)
class MetricCriterion(Criterion):
    metric: Metric
    combination: Combination

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.combination), self.combination.n

    def of_samples(self, rows: Array) -> "MetricCriterion":
        return MetricCriterion(self.metric, self.combination.of_samples(rows))

    def objective(self) -> Objective:
        combination = self.combination
        if combination.mask is not None and combination.mask.any():
            combination = combination.of_samples(np.flatnonzero(combination.mask.any(axis=0)))
        return self.metric.objective(combination)

    def outcomes(self, weights: Array) -> tuple[Array, Array]:
        return self.combination.held_out_scores(weights)

    def judge(self, outcomes: Array, is_counted: Array) -> float:
        if is_counted.all():
            return self.metric.value(self.combination, outcomes)
        if not is_counted.any():
            return np.nan
        rows = np.flatnonzero(is_counted)
        part = self.combination.without_outputs().of_samples(rows)
        return self.metric.value(part, np.take(outcomes, rows, axis=1))

    def best_member(self) -> int:
        alone = (self.combination.of_members((i,)) for i in range(len(self.combination)))
        values = np.array([self.judge(*one.held_out_scores(np.ones(1))) for one in alone])
        costs = -values if self.metric.is_higher_better else values
        return int(np.nan_to_num(costs, nan=np.inf).argmin())


def checked_criterion(given: Arguments, loss: str, metric: Any) -> tuple[Criterion, Array]:
    """Check a fit's arguments. Return the criterion, and the indices of the samples that it covers.

    Samples of weight 0 are left out.
    """
    rule = losses.named(loss).with_vote_rules("smallest", given.abstain)
    task = rule.checked(given.predictions, given.y, given.classes)
    mask, counts = task.mask(given.mask), task.counts(given.sample_weight)
    if mask is not None and mask.all():
        mask = None
    metric = rule.default_metric if metric is None else metric
    criterion: Criterion
    if metric is None:
        criterion = LossCriterion(rule, rule.all_evidence(task), mask, counts)
    else:
        measure = _metrics.named(metric)
        _check_suited(measure, rule)
        criterion = MetricCriterion(
            measure, replace(rule.combination(task), counts=counts, mask=mask)
        )
    rows = np.arange(task.members.n) if counts is None else np.flatnonzero(counts)
    if len(rows) < task.members.n:
        criterion = criterion.of_samples(rows)
    if isinstance(criterion, MetricCriterion):
        remedy = "Pass fewer samples, or no metric."
        _memory.require(
            64 * criterion.combination.width * len(rows), "a score per class and sample", remedy
        )
        criterion.metric.check(criterion.combination)
    return criterion, rows


def _check_suited(metric: Metric, loss: Loss) -> None:
    if loss.combines not in metric.kinds:
        raise InputError(
            f"{metric.name} judges {' or '.join(metric.kinds)}, but {loss.name} loss combines "
            f"{loss.combines}. Make "
            + argument("loss")
            + f" {losses.combining(metric.kinds[0]).name}, or choose another metric."
        )


def best_weights(criterion: Criterion, k: int | None) -> Array:
    """A weight per member of the pool, of which at most k are positive. None allows all."""
    n_members = criterion.shape[0]
    if k is not None and not (isinstance(k, Integral) and 1 <= k <= n_members):
        raise InputError(
            f"cannot keep {k!r} of {n_members:,} members. "
            f"Pass a whole number from 1 to {n_members}."
        )
    fit = _search(criterion.objective(), k or n_members)
    weights = np.zeros(n_members)
    weights[list(fit.members)] = fit.weights
    return weights


def _search(objective: Objective, k: int) -> Solution:
    if math.comb(objective.pool_size, k) <= _EXHAUSTIVE:
        subsets = combinations(range(objective.pool_size), k)
        return min(map(objective.fit, subsets), key=lambda fit: fit.value)
    best = Solution(math.inf, (), np.zeros(0))
    for _ in range(k):
        best = _extended(objective, best)
    if k == 1:
        return best
    for _ in range(_SWAP_ROUNDS):
        before = best
        for member in before.members:
            others = objective.fit(tuple(m for m in best.members if m != member))
            swapped = _extended(objective, others, barred=member)
            if swapped.value < best.value - 1e-9 * abs(best.value):
                best = swapped
        if best is before:
            break
    return best


def _extended(objective: Objective, fit: Solution, barred: int | None = None) -> Solution:
    """The best fit with one more member."""
    even = 1 / (len(fit.members) + 1)
    shortlist: dict[int, None] = {}
    # A strong member shows at an even share, and a weak but different one at a small share.
    shares = [even, even / 10] if fit.members else [even]
    for share in shares:
        ranked = np.argsort(objective.screening_costs(fit, share), kind="stable").tolist()
        free = [member for member in ranked if member not in fit.members and member != barred]
        shortlist |= dict.fromkeys(free[:_SHORTLIST])
    return min((objective.fit((*fit.members, new)) for new in shortlist), key=lambda fit: fit.value)
