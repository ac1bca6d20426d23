"""Cross-entropy, of the weighted mean of the members' probabilities."""

import math
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import message, warn
from diversa.ensemble.inputs._members import members_and_targets
from diversa.ensemble.inputs._task import Probabilities, Task, TaskBlock
from diversa.ensemble.losses._base import (
    BoundedEvidence,
    BoundingOption,
    Loss,
    likelihood_scale,
    registered,
)
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._objectives import Likelihood, Objective
from diversa.ensemble.weights._sums import gram, mix


@registered
class CrossEntropy(Loss):
    """The evidence is the probability of the true class."""

    name = "cross_entropy"
    title = "cross-entropy of the mean probabilities"
    certified = "smoothed ensemble's cross-entropy"
    has_tight_form = True
    combines = "probabilities"
    metric = "log_loss"
    limit = BoundingOption(
        "floor",
        message(
            "cross-entropy is unbounded, so there is no certificate without a floor. "
            "Pass one, such as {--floor:0.001}, to certify the ensemble smoothed to that floor."
        ),
    )

    def task(self, predictions: Any, y: Any, classes: Any) -> Task:
        return Probabilities(*members_and_targets(predictions, y), classes)

    def smooth(self, task: Task, floor: Any) -> None:
        assert isinstance(task, Probabilities)
        task.floor = task.checked_floor(floor)

    def combined(self, task: Task, rows: slice, weights: Array) -> Array:
        assert isinstance(task, Probabilities)
        return task.as_given(np.minimum(mix(task.block(rows).outputs, weights), 1))

    def combination(self, task: Task, *, is_dense: bool = False) -> Combination:
        assert isinstance(task, Probabilities)

        return Combination(
            "probabilities",
            task.by_column(task.free_columns),
            task.y,
            task.n_classes,
            None if task.y is None else task.classes[task.y],
            task.classes,
            lambda p: task.as_given(p.clip(0, 1)),
            epsilon=task.epsilon,
        )

    def evidence(self, block: TaskBlock) -> Array:
        return block.outputs[:, np.arange(len(block.truth)), block.truth].astype(np.float64)

    def of_members(self, evidence: Array) -> Array:
        with np.errstate(divide="ignore"):
            return 0 - np.log(np.minimum(evidence, 1))  # a plain minus would give -0.0

    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        return self.of_members(mix(evidence, weights))

    def of_best_constant(self, task: Task, counts: Array = None) -> float:
        shares = task.class_shares(counts)
        return float(shares @ self.of_members(shares))

    def report_infinite(self, members: str) -> None:
        warn(
            message(
                "{members}: the true class gets a probability of 0 on some sample, so the member "
                "loss is infinite. For a finite one, smooth the probabilities with a floor, such "
                "as {--floor:0.001}.",
                members=members,
            ),
            RuntimeWarning,
        )

    def diversity_terms(
        self, block: TaskBlock, evidence: Array, weights: Array, tight: bool
    ) -> Array:
        present = evidence * (weights > 0)[:, None]
        largest = present.max(axis=0)
        # Where every member gives 0 they are identical, as they are where all give the same.
        ratios = np.divide(present, largest, out=np.ones_like(present), where=largest > 0)
        return (ratios * likelihood_scale(weights @ ratios, tight))[:, :, None]

    def pool_diversity(self, block: TaskBlock, weights: Array) -> Array:
        """The members' mean KL divergence from the pool is minus the log of its normaliser."""
        present = np.flatnonzero(weights)
        p = block.outputs if len(present) == len(weights) else block.outputs[present]
        with np.errstate(divide="ignore"):
            means = np.exp(mix(np.log(p), weights[present].astype(p.dtype)))
            return np.maximum(-np.log(means.sum(axis=1, dtype=np.float64)), 0)

    def residual_products(self, block: TaskBlock, evidence: Array, counts: Array) -> Array:
        true_class = (slice(None), np.arange(len(block.truth)), block.truth)
        block.outputs[true_class] -= 1  # the block is our own copy, and another would cost a pass
        products = gram(block.outputs, counts)
        block.outputs[true_class] = evidence
        return products

    def disagreement(self, block: TaskBlock, weights: Array) -> Array:
        from scipy.special import entr

        p = block.outputs.astype(np.float64)
        information = entr(mix(p, weights)).sum(axis=1) - weights @ entr(p).sum(axis=2)
        return np.maximum(information, 0)

    def pair_sums(self, evidence: Array, mask: Array) -> Array:
        """The pair loss is -(ln p + ln p') / 2 - (p - p')^2 / (4 m^2), for the largest p, m.

        With a mask, m is 1: the largest would bring in members that trained on the sample.
        """
        if mask is None:
            ratios, held_out = evidence / evidence.max(axis=0), np.ones_like(evidence)
        else:
            ratios, held_out = evidence, mask.astype(np.float64)
        one_sided = ((-np.log(evidence) / 2 - ratios**2 / 4) * held_out) @ held_out.T
        return one_sided + one_sided.T + gram(ratios * held_out) / 2

    def objective(self, evidence: Array, mask: Array, counts: Array) -> Objective:
        return Likelihood(evidence, mask, counts)

    def bounded(self, task: Task, limit: Any) -> BoundedEvidence:
        assert isinstance(task, Probabilities)
        floor, classes = task.checked_floor(limit), task.n_classes
        smoothed = (1 - classes * floor) * self.all_evidence(task) + floor
        assumption = f"every probability p is smoothed to (1 - {classes} * {floor:g}) p + {floor:g}"
        return BoundedEvidence(smoothed, 0, -math.log(floor), (assumption,))
