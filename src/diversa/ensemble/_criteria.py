"""What weights are fitted for and judged by, and the search for the best few members."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array, slices
from diversa._core._errors import InputError, argument
from diversa.ensemble import losses
from diversa.ensemble.files._arguments import Arguments
from diversa.ensemble.inputs._task import Task
from diversa.ensemble.losses import Loss
from diversa.ensemble.weights import _metrics
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._metrics import Metric
from diversa.ensemble.weights._objectives import Objective, Solution
from diversa.ensemble.weights._sums import vote_sizes

#: A criterion's value on fixed outcomes, from a mask of the samples that count. NaN if none does.
Tally = Callable[[Array], float]
Sketch = Callable[[tuple[int, ...]], Solution]

# Up to this many subsets, every one is tried.
_EXHAUSTIVE = 256
# Otherwise a step fits this many of the most promising additions.
_SHORTLIST = 4
_SWAP_ROUNDS = 3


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
    def judge(self, outcomes: Array) -> Tally: ...

    @abstractmethod
    def error_rates(self) -> Array:
        """In a vote, the share of the samples that each member gets wrong or skips. Else None."""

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

    def judge(self, outcomes: Array) -> Tally:
        def mean(is_counted: Array) -> float:
            if not is_counted.any():
                return np.nan
            counts = None if self.counts is None else self.counts[is_counted]
            return float(np.average(outcomes[is_counted], weights=counts))

        return mean

    def error_rates(self) -> Array:
        return np.mean(self.evidence != 0, axis=1) if self.loss.combines == "votes" else None

    def best_member(self) -> int:
        by_member = self.loss.of_members(self.evidence)
        held_out = np.ones(self.shape, bool) if self.mask is None else self.mask
        means = [self.judge(x)(rows) for x, rows in zip(by_member, held_out, strict=True)]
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

    def judge(self, outcomes: Array) -> Tally:
        return counting(self.metric.judge(self.combination, outcomes), self.combination.shares)

    def error_rates(self) -> Array:
        return self.combination.errors().mean(axis=1) if self.combination.kind == "votes" else None

    def member_values(self) -> Array:
        combination, m = self.combination, len(self.combination)
        if combination.mask is None:
            each = combination.moves(np.full(m, 1 / m), np.ones(m))
            return np.array([self.metric.value(combination, scores) for scores in each])
        scored = (combination.of_members((i,)).held_out_scores(np.ones(1)) for i in range(m))
        return np.array([self.judge(scores)(is_judged) for scores, is_judged in scored])

    def best_member(self) -> int:
        values = self.member_values()
        costs = -values if self.metric.is_higher_better else values
        return int(np.nan_to_num(costs, nan=np.inf).argmin())


def counting(judge: _metrics.Judge, shares: Array) -> Tally:
    def value(is_counted: Array) -> float:
        counted = shares * is_counted
        total = counted.sum()
        return judge(np.multiply(counted, 1 / total, out=counted)) if total else np.nan

    return value


def checked_criterion(given: Arguments, loss: str, metric: Any) -> tuple[Criterion, Array]:
    """Check a fit's arguments. Return the criterion, and the indices of the samples that it covers.

    Samples of weight 0 are left out.
    """
    rule, task = given.checked(loss)
    if metric is not None or rule.fits_metric:
        return metric_criterion(given, rule, task, rule.combination(task), metric)
    mask, counts, rows = _per_sample(given, task)
    criterion = LossCriterion(rule, rule.all_evidence(task), mask, counts)
    return criterion.of_samples(rows) if len(rows) < task.members.n else criterion, rows


def metric_criterion(
    given: Arguments, loss: Loss, task: Task, combination: Combination, metric: Any
) -> tuple[MetricCriterion, Array]:
    """As ``checked_criterion``. No metric stands for the loss's own."""
    measure = _metrics.named(loss.metric if metric is None else metric)
    _check_suited(measure, loss)
    mask, counts, rows = _per_sample(given, task)
    combination = replace(combination, counts=counts, mask=mask)
    if len(rows) < task.members.n:
        combination = combination.of_samples(rows)
    remedy = "Pass fewer samples, or no metric."
    _memory.require(64 * combination.width * len(rows), "a score per class and sample", remedy)
    return MetricCriterion(measure.suited_to(combination), combination), rows


def _per_sample(given: Arguments, task: Task) -> tuple[Array, Array, Array]:
    """The mask, the samples' weights, and the samples that have any."""
    mask, counts = task.mask(given.mask), task.counts(given.sample_weight)
    rows = np.arange(task.members.n) if counts is None else np.flatnonzero(counts)
    return None if mask is None or mask.all() else mask, counts, rows


def _check_suited(metric: Metric, loss: Loss) -> None:
    if loss.combines not in metric.kinds:
        raise InputError(
            f"{metric.name} judges {' or '.join(metric.kinds)}, but {loss.name} loss combines "
            f"{loss.combines}. Make "
            + argument("loss")
            + f" {losses.combining(metric.kinds[0]).name} if the members give those, "
            "or choose another metric."
        )


def best_weights(criterion: Criterion, k: int | None) -> Array:
    """A weight per member of the pool, of which at most k are positive. None allows all."""
    n_members = criterion.shape[0]
    if k is not None and not (isinstance(k, Integral) and 1 <= k <= n_members):
        raise InputError(
            f"cannot keep {k!r} of {n_members:,} members. "
            f"Pass a whole number from 1 to {n_members}."
        )
    objective = criterion.objective()
    if k is None or k == n_members:
        fit = objective.fit(tuple(range(n_members)))
    else:
        fit = min(map(objective.fit, _finalists(objective, k)), key=lambda fit: fit.value)
    weights = np.zeros(n_members)
    weights[list(fit.members)] = fit.weights
    return weights


def tie_breaking_weights(criterion: Criterion, k: int | None) -> Array:
    """The best weights. A vote's give a tie to the better members, unless that does worse here."""
    weights = best_weights(criterion, k)
    if (error_rates := criterion.error_rates()) is None:
        return weights
    nudged = weights * vote_sizes(error_rates)
    choices = [nudged / nudged.sum(), weights]
    values = [criterion.judge(x)(rows) for x, rows in map(criterion.outcomes, choices)]
    is_higher_better = criterion.metric is not None and criterion.metric.is_higher_better
    return choices[np.argmax(values) if is_higher_better else np.argmin(values)]


def _finalists(objective: Objective, k: int) -> list[tuple[int, ...]]:
    """The sets of k members whose sketches are best, of those that a search comes upon."""
    found: list[Solution] = []

    @cache
    def sketch(members: tuple[int, ...]) -> Solution:
        found.append(objective.sketch(members))
        return found[-1]

    if math.comb(objective.pool_size, k) <= _EXHAUSTIVE:
        for members in combinations(range(objective.pool_size), k):
            sketch(members)
    else:
        _add_and_swap(objective, sketch, k)
    whole = sorted((fit for fit in found if len(fit.members) == k), key=lambda fit: fit.value)
    return [fit.members for fit in whole[: objective.finalists]]


def _add_and_swap(objective: Objective, sketch: Sketch, k: int) -> None:
    best = Solution(math.inf, (), np.zeros(0))
    for _ in range(k):
        best = _extended(objective, sketch, best)
    for _ in range(_SWAP_ROUNDS if k > 1 else 0):
        before = best
        for member in before.members:
            others = sketch(tuple(m for m in best.members if m != member))
            swapped = _extended(objective, sketch, others, barred=member)
            if swapped.value < best.value - 1e-9 * abs(best.value):
                best = swapped
        if best is before:
            break


def _extended(
    objective: Objective, sketch: Sketch, fit: Solution, barred: int | None = None
) -> Solution:
    """The best sketch with one more member."""
    even = 1 / (len(fit.members) + 1)
    shortlist: dict[int, None] = {}
    # A strong member shows at an even share, and a weak but different one at a small share.
    shares = [even, even / 10] if fit.members else [even]
    for share in shares:
        ranked = np.argsort(objective.screening_costs(fit, share), kind="stable").tolist()
        free = [member for member in ranked if member not in fit.members and member != barred]
        shortlist |= dict.fromkeys(free[:_SHORTLIST])
    sketches = (sketch(tuple(sorted((*fit.members, new)))) for new in shortlist)
    return min(sketches, key=lambda fit: fit.value)
