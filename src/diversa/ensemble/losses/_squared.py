"""Squared loss, of the members' weighted mean."""

import math
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, Message, argument, message
from diversa.ensemble.inputs._members import members_and_targets
from diversa.ensemble.inputs._task import Task, TaskBlock, Values
from diversa.ensemble.losses._base import BoundedEvidence, BoundingOption, Loss, registered
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._objectives import (
    LeastSquares,
    Objective,
    pair_losses,
    residual_pair_sums,
)
from diversa.ensemble.weights._sums import gram, mix


@registered
class Squared(Loss):
    """The evidence is the residuals. With several outputs, the loss is their mean."""

    name = "squared"
    title = "squared loss of the mean"
    certified = "ensemble's mean squared error"
    combines = "values"
    metric = "rmse"
    limit = BoundingOption(
        "value_range",
        message(
            "squared loss is unbounded, so there is no certificate without a range. "
            "Pass {--value-range}{ends}, which no target or prediction can leave.",
            ends=Message("(low, high)", " LOW HIGH"),
        ),
    )

    def task(self, predictions: Any, y: Any, classes: Any) -> Task:
        return Values(*members_and_targets(predictions, y))

    def combined(self, task: Task, rows: slice, weights: Array) -> Array:
        assert isinstance(task, Values)
        return task.as_given(mix(task.block(rows).outputs, weights))

    def combination(self, task: Task, *, is_dense: bool = False) -> Combination:
        assert isinstance(task, Values)
        outputs = task.by_column(lambda rows: task.block(rows).outputs)
        truth = y = None
        if task.y is not None:
            truth = task.y.reshape(len(task.y), -1).astype(np.float64).T
            y = task.as_given(truth.T)  # a column against a row would broadcast in a user's metric
        return Combination("values", outputs, truth, task.members.width, y, None, task.as_given)

    def evidence(self, block: TaskBlock) -> Array:
        return block.outputs - block.truth

    def of_members(self, evidence: Array) -> Array:
        return np.mean(evidence**2, axis=2)

    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        return np.mean(mix(evidence, weights) ** 2, axis=1)

    def of_best_constant(self, task: Task, counts: Array = None) -> float:
        y = task.y.astype(np.float64)
        return float(np.average((y - np.average(y, 0, counts)) ** 2, 0, counts).mean())

    def by_size(self, evidence: Array, sizes: Array) -> tuple[Array, bool]:
        """The closed form: the loss falls as 1/m, at the rate of the unbiased diversity."""
        n_members = len(evidence)
        whole = self.of_ensemble(evidence, np.full(n_members, 1 / n_members)).mean()
        diversity = max(self.of_members(evidence).mean() - whole, 0) * n_members / (n_members - 1)
        return whole + diversity * (1 / sizes - 1 / n_members), True

    def extrapolated(self, task: Task, evidence: Array, sizes: Array) -> Array:
        return self.by_size(evidence, sizes)[0]

    def diversity_terms(
        self, block: TaskBlock, evidence: Array, weights: Array, tight: bool
    ) -> Array:
        return block.outputs

    def residual_products(self, block: TaskBlock, evidence: Array, counts: Array) -> Array:
        return gram(evidence, counts)

    def disagreement(self, block: TaskBlock, weights: Array) -> Array:
        return self.mean_and_variance(block.outputs, weights)[1]

    def pair_sums(self, evidence: Array, mask: Array) -> Array:
        return residual_pair_sums(evidence, mask)

    def objective(self, evidence: Array, mask: Array, counts: Array) -> Objective:
        return LeastSquares(pair_losses(self.pair_sums, evidence, mask, counts))

    def bounded(self, task: Task, limit: Any) -> BoundedEvidence:
        low, high = _checked_range(limit)
        outside = f"outside the range {low:g} to {high:g}"
        if task.y.min() < low or task.y.max() > high:
            raise InputError(
                f"y runs from {task.y.min():g} to {task.y.max():g}, {outside}. Widen it."
            )
        evidence = []
        for rows in task.parts():
            block = task.block(rows)
            is_outside = (block.outputs < low) | (block.outputs > high)
            if is_outside.any():
                fix = f"That is {outside}. Widen it, or clip the predictions, here and in use."
                raise task.members.error_at(is_outside, block.outputs, rows, fix)
            evidence.append(self.evidence(block))
        most = (high - low) ** 2
        assumption = f"targets and predictions always lie from {low:g} to {high:g}"
        return BoundedEvidence(np.concatenate(evidence, axis=1), -most, most, (assumption,))


def _checked_range(value_range: Any) -> tuple[float, float]:
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < 1e150:
        raise InputError(
            argument("value_range")
            + f" must be (low, high), finite and rising, not {value_range!r}."
        )
    return low, high
