"""The ways to combine members, their cross-validation, and the choice among them."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diversa._core import _progress, _threads
from diversa._core._arrays import Array
from diversa.ensemble._criteria import MetricCriterion, best_weights, counting
from diversa.ensemble._validation import BASELINE, Folds, Scored
from diversa.ensemble.weights._blend import Blend, calibrated, decided
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._metrics import FunctionMetric, Judge, Metric
from diversa.ensemble.weights._pool import fit_pool, log_losses
from diversa.ensemble.weights._subsets import Subset, fits, good_subsets

#: The ways to take a mean, from the simplest.
MEANS = (BASELINE, "best_member", "fitted_weights")
# A fold's fit takes at most this many predictions, or this many rows for each member.
_MOST_PREDICTIONS, _ROWS_PER_MEMBER = 2_000_000, 200
# In standard errors: a difference that is noise, and one that is clear.
_NOISE, _CLEAR = 1.0, 2.0


class Choice(NamedTuple):
    way: str
    decision: str | None = None

    @property
    def name(self) -> str:
        return "+".join(filter(None, self))


class Budget(NamedTuple):
    costs: Array
    #: The most that any panel of this fit may cost.
    most: float


class Fitter:
    """Fits each choice to some samples. Choices that share a way share its fit."""

    def __init__(self, criterion: MetricCriterion, budget: Budget | None) -> None:
        self.criterion = MetricCriterion(criterion.metric, criterion.combination.with_ties_broken())
        self.budget = budget
        self._blends: dict[tuple[str, tuple[int, ...]], Blend] = {}

    @cached_property
    def subsets(self) -> list[Subset]:
        assert self.budget is not None
        return good_subsets(self.criterion.combination, self.criterion.metric, *self.budget)

    def panel(self, most: float, way: str) -> tuple[int, ...]:
        """The members that this way may use, at a cost of at most this."""
        if self.budget is None or fits(self.budget.costs.sum(), most):
            return tuple(range(self.criterion.shape[0]))
        if way == "best_member":
            return tuple(np.flatnonzero(fits(self.budget.costs, most)).tolist())
        return next(subset.members for subset in self.subsets if fits(subset.cost, most))

    def blend(self, choice: Choice, most: float) -> Blend:
        key = choice.way, self.panel(most, choice.way)
        if key not in self._blends:
            self._blends[key] = self._fitted(*key)
        if choice.decision is None:
            return self._blends[key]
        combination, metric = self.criterion.combination, self.criterion.metric
        return decided(self.calibrated(choice.way, most), combination, metric, choice.decision)

    def calibrated(self, way: str, most: float) -> Blend:
        key = f"{way}, calibrated", self.panel(most, way)
        if key not in self._blends:
            self._blends[key] = calibrated(
                self.blend(Choice(way), most), self.criterion.combination
            )
        return self._blends[key]

    def _fitted(self, way: str, members: tuple[int, ...]) -> Blend:
        part = MetricCriterion(
            self.criterion.metric, self.criterion.combination.of_members(members)
        )
        weights, intercepts = np.full(len(members), 1 / len(members)), None
        if way == "best_member":
            weights = np.eye(len(members))[part.best_member()]
        elif way == "fitted_weights":
            weights = best_weights(part, None)
        elif way not in MEANS:
            weights, intercepts = fit_pool(part.combination)
        if part.combination.vote_sizes is not None:
            weights = weights * part.combination.vote_sizes
        spread = np.zeros(self.criterion.shape[0])
        spread[list(members)] = weights / weights.sum() if way in MEANS else weights
        return Blend(spread, way not in MEANS, intercepts)


class Trials:
    """Each choice is fitted on four folds and predicts the fifth."""

    def __init__(self, criterion: MetricCriterion, units: Array, budget: Budget | None) -> None:
        split, m = Folds.of(units), criterion.shape[0]
        self.n_folds, self._metric = split.n_folds, criterion.metric
        # A user's function may not be safe in threads, and small folds gain nothing from them.
        is_large = criterion.combination.outputs.size > 100_000
        self._is_threaded = is_large and not isinstance(self._metric, FunctionMetric)
        held_out = [np.flatnonzero(split.folds == fold) for fold in range(self.n_folds)]

        def parts(fold: int) -> tuple[Fitter, Combination]:
            rows = np.flatnonzero(split.folds != fold)
            most = min(len(rows), max(_MOST_PREDICTIONS // m, _ROWS_PER_MEMBER * m))
            seen = criterion.of_samples(rows[np.arange(most) * len(rows) // most])
            return Fitter(seen, budget), criterion.combination.of_samples(held_out[fold])

        self._folds = _threads.for_each(parts, range(self.n_folds), threaded=self._is_threaded)
        order = np.concatenate(held_out)
        self._all = criterion.combination.without_outputs().of_samples(order)
        self._blocks, self._everywhere = split.blocks[order], np.ones(len(order), bool)

    def score(self, choice: Choice, most: float) -> Scored:
        scores = self._joined(lambda fitter, new: fitter.blend(choice, most).scores(new))
        return self._scored(self._metric.judge(self._all, scores))

    def scores(self, choices: Sequence[Choice], most: float) -> dict[Choice, Scored]:
        scored = {}
        for done, choice in enumerate(choices):
            _progress.report("Cross-validating", done, len(choices))
            scored[choice] = self.score(choice, most)
        return scored

    def log_loss(self, way: str, most: float) -> Scored:
        """The cross-entropy of its probabilities, once they are calibrated."""
        losses = self._joined(
            lambda fitter, new: log_losses(new, fitter.calibrated(way, most).logits(new))
        )
        return self._scored(lambda shares: float(losses @ shares))

    def _joined(self, predict: Callable[[Fitter, Combination], Array]) -> Array:
        parts = _threads.for_each(lambda f: predict(*f), self._folds, threaded=self._is_threaded)
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    def _scored(self, judge: Judge) -> Scored:
        return Scored.of(counting(judge, self._all.shares), self._blocks, self._everywhere)


def shortfall(one: Scored, other: Scored, higher_is_better: bool) -> float:
    """By how many standard errors the first is worse."""
    difference, error = other.minus(one) if higher_is_better else one.minus(other)
    if not difference > 0:
        return 0.0 if difference <= 0 or np.isnan(other.value) else np.inf
    return difference / error if error > 0 else np.inf


def simple_ways(criterion: MetricCriterion, member_values: Array, units: Array) -> list[str]:
    """Equal weights suit members that are alike, and the best member one that is clearly ahead.

    Otherwise, either would keep up with a fit only by luck.
    """
    from scipy.special import ndtri

    is_higher_better, blocks = criterion.metric.is_higher_better, Folds.of(units).blocks
    order = np.argsort(-member_values if is_higher_better else member_values).tolist()
    if len(order) == 1:
        return [BASELINE]

    def alone(member: int) -> Scored:
        scores, is_judged = criterion.combination.of_members((member,)).held_out_scores(np.ones(1))
        return Scored.of(criterion.judge(scores), blocks, is_judged)

    best, second, worst = (alone(order[place]) for place in (0, 1, -1))
    by_chance = -ndtri(0.025 / math.comb(len(order), 2))  # over all pairs, by Bonferroni
    are_alike = shortfall(worst, best, is_higher_better) <= by_chance
    has_leader = shortfall(second, best, is_higher_better) > by_chance
    return [way for way, suits in ((BASELINE, are_alike), ("best_member", has_leader)) if suits]


def chosen(
    scored: dict[Choice, Scored],
    log_loss: dict[str, Scored],
    metric: Metric,
    simple: list[str],
) -> Choice:
    """The first of the ``simple`` ways that is within the noise of the best, or else the best.

    On few samples the top score is mostly luck. So the best is taken to be the pool, or else the
    fitted weights, unless another is clearly better. And a metric that counts labels tells little,
    so a simpler way must also keep up in ``log_loss``, where that has each way's.
    """
    higher_is_better = metric.is_higher_better
    # A user's function may well price one error above another, so any gain earns it its decision.
    too_little = 0 if isinstance(metric, FunctionMetric) and metric.reads == "labels" else _NOISE

    def behind(choice: Choice, other: Choice) -> float:
        return shortfall(scored[choice], scored[other], higher_is_better)

    def top(choices: list[Choice]) -> Choice:
        sign = -1 if higher_is_better else 1
        return min(choices, key=lambda c: np.nan_to_num(sign * scored[c].value, nan=np.inf))

    def keeps_up(choice: Choice, best: Choice) -> bool:
        if not log_loss or np.array_equal(scored[choice].left_out, scored[best].left_out):
            return behind(choice, best) <= _NOISE
        in_log_loss = shortfall(log_loss[choice.way], log_loss[best.way], False)
        return max(behind(choice, best), in_log_loss) <= _NOISE

    by_way = {}
    for way in dict.fromkeys(choice.way for choice in scored):
        own = [choice for choice in scored if choice.way == way]
        by_way[way] = next(choice for choice in own if behind(choice, top(own)) <= too_little)
    best, leader = by_way.get("log_pool", by_way["fitted_weights"]), top(list(by_way.values()))
    best = leader if behind(best, leader) > _CLEAR else best
    return next((by_way[way] for way in simple if keeps_up(by_way[way], best)), best)
