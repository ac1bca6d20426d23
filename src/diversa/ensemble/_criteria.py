"""The criterion by which weights are fitted and judged: the ensemble's own loss, or a metric."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array, slices
from diversa._core._errors import InputError, argument
from diversa.ensemble import _metrics, losses
from diversa.ensemble._blend import Blend
from diversa.ensemble._members import check_row_order
from diversa.ensemble._metrics import Metric
from diversa.ensemble._objectives import Objective
from diversa.ensemble.losses import Loss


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
    blend: Blend

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.blend), self.blend.n

    def of_samples(self, rows: Array) -> "MetricCriterion":
        return MetricCriterion(self.metric, self.blend.of_samples(rows))

    def objective(self) -> Objective:
        blend = self.blend
        if blend.mask is not None and blend.mask.any():
            blend = blend.of_samples(np.flatnonzero(blend.mask.any(axis=0)))
        return self.metric.objective(blend)

    def outcomes(self, weights: Array) -> tuple[Array, Array]:
        return self.blend.held_out_scores(weights)

    def judge(self, outcomes: Array, is_counted: Array) -> float:
        if is_counted.all():
            return self.metric.value(self.blend, outcomes)
        if not is_counted.any():
            return np.nan
        rows = np.flatnonzero(is_counted)
        part = self.blend.without_outputs().of_samples(rows)
        return self.metric.value(part, np.take(outcomes, rows, axis=1))

    def best_member(self) -> int:
        alone = (self.blend.of_members((i,)) for i in range(len(self.blend)))
        values = np.array([self.judge(*one.held_out_scores(np.ones(1))) for one in alone])
        costs = -values if self.metric.is_higher_better else values
        return int(np.nan_to_num(costs, nan=np.inf).argmin())


def checked_criterion(
    predictions: Any,
    y: Any,
    loss: str,
    metric: Any,
    sample_weight: Any,
    mask: Any,
    classes: Any,
    abstain: Any,
) -> tuple[Criterion, Array]:
    """Check a fit's arguments. Return the criterion, and the indices of the samples that it covers.

    Samples of weight 0 are left out.
    """
    rule = losses.named(loss).with_vote_rules("smallest", abstain)
    check_row_order(predictions, y=y, sample_weight=sample_weight, mask=mask)
    panel = rule.checked(predictions, y, classes)
    mask, counts = panel.mask(mask), panel.counts(sample_weight)
    if mask is not None and mask.all():
        mask = None
    metric = rule.default_metric if metric is None else metric
    criterion: Criterion
    if metric is None:
        criterion = LossCriterion(rule, rule.all_evidence(panel), mask, counts)
    else:
        measure = _metrics.named(metric)
        check_suited(measure, rule)
        criterion = MetricCriterion(measure, replace(rule.blend(panel), counts=counts, mask=mask))
    rows = np.arange(panel.members.n) if counts is None else np.flatnonzero(counts)
    if len(rows) < panel.members.n:
        criterion = criterion.of_samples(rows)
    if isinstance(criterion, MetricCriterion):
        remedy = "Pass fewer samples, or no metric."
        _memory.require(
            64 * criterion.blend.width * len(rows), "a score per class and sample", remedy
        )
        criterion.metric.check(criterion.blend)
    return criterion, rows


def check_suited(metric: Metric, loss: Loss) -> None:
    if loss.combines not in metric.kinds:
        raise InputError(
            f"{metric.name} judges {' or '.join(metric.kinds)}, but {loss.name} loss combines "
            f"{loss.combines}. Make "
            + argument("loss")
            + f" {losses.combining(metric.kinds[0]).name}, or choose another metric."
        )
