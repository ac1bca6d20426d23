"""The metrics that weights can be fitted for, and the searches for those that are not convex."""

import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument, warn
from diversa.ensemble.weights._combination import Combination, OutputKind, winners
from diversa.ensemble.weights._objectives import (
    LeastAbsolute,
    LeastSquares,
    Likelihood,
    Objective,
    Solution,
    minimize_over_softmax,
    pair_losses,
    residual_pair_sums,
)

#: A function of a combination and its scores that gives the number to minimise.
Cost = Callable[[Combination, Array], float]
#: A function of the scores that gives a smooth surrogate of that number, and its gradient.
Surrogate = Callable[[Array], tuple[float, Array]]

_ITERATIONS = 30
# As in a certificate, the weights' KL divergence from equal ones costs this over the sample size.
_KL_PENALTY = 2
# The gradient in the softmax's logits is tiny. Without this factor, so would the first step be.
_SCALE = 1000
_GREEDY_SAMPLES = 5000
_GREEDY_STEPS = 25
_FINE_STEPS = 40
# Accuracy and F1 are smoothed by a softmax at this temperature. A class that leads by this much
# in probability, or in its share of the vote, counts as 73% won.
_TEMPERATURE = 0.03
# ROC AUC is smoothed likewise, at this many standard deviations of the scores.
_RANK_TEMPERATURE = 0.06
# The points of the grid on which it compares scores.
_BINS = 512


class Metric(ABC):
    name: str
    #: The kinds of prediction that it can judge, the most usual first.
    kinds: tuple[OutputKind, ...]
    is_higher_better = False

    @abstractmethod
    def value(self, combination: Combination, scores: Array) -> float: ...

    @abstractmethod
    def objective(self, combination: Combination) -> Objective: ...

    def cost(self, combination: Combination, scores: Array) -> float:
        """The value as a number to minimise. NaN counts as the worst."""
        value = self.value(combination, scores)
        if math.isnan(value):
            return math.inf
        return -value if self.is_higher_better else value

    def check(self, combination: Combination) -> None:  # noqa: B027
        """Refuse data on which the metric means nothing."""


class MeanAbsoluteError(Metric):
    name = "mae"
    kinds = ("values",)

    def value(self, combination: Combination, scores: Array) -> float:
        return float(np.abs(scores - combination.truth).mean(axis=0) @ combination.shares)

    def objective(self, combination: Combination) -> Objective:
        if combination.mask is None:
            residuals = combination.outputs - combination.truth
            if combination.counts is not None:
                residuals *= combination.counts
            return LeastAbsolute(residuals.reshape(len(combination), -1))
        scale = self.value(combination, combination.equal_scores()) or 1

        def pseudo_huber(scores: Array) -> tuple[float, Array]:
            errors = (scores - combination.truth) / scale
            lengths = np.hypot(errors, 0.01)
            slope = errors / lengths * combination.shares / scale
            return float(lengths.sum(axis=0) @ combination.shares), slope

        return SmoothedSearch(combination, self.cost, pseudo_huber)


class RootMeanSquaredError(Metric):
    name = "rmse"
    kinds = ("values",)

    def value(self, combination: Combination, scores: Array) -> float:
        return math.sqrt(np.mean((scores - combination.truth) ** 2, axis=0) @ combination.shares)

    def objective(self, combination: Combination) -> Objective:
        return _least_squares(combination)


class Brier(Metric):
    """The squared error, summed over the classes. Of two classes, only the second counts."""

    name = "brier"
    kinds = ("probabilities",)

    def value(self, combination: Combination, scores: Array) -> float:
        total = float(np.sum((scores - combination.targets) ** 2, axis=0) @ combination.shares)
        return total / 2 if combination.width == 2 else total

    def objective(self, combination: Combination) -> Objective:
        return _least_squares(combination)


class LogLoss(Metric):
    """Cross-entropy, with probabilities clipped at 2.2e-16 as in scikit-learn."""

    name = "log_loss"
    kinds = ("probabilities",)

    def value(self, combination: Combination, scores: Array) -> float:
        p = scores[combination.truth, np.arange(combination.n)].astype(np.float64)
        return float(-np.log(p.clip(np.finfo(float).eps, 1)) @ combination.shares)

    def objective(self, combination: Combination) -> Objective:
        if combination.width == 2:
            # The true class has p if it is the second, and |p - 1| if the first.
            p = np.subtract(combination.outputs[:, 0], combination.truth == 0, dtype=np.float64)
            np.abs(p, out=p)
        else:
            p = combination.outputs[:, combination.truth, np.arange(combination.n)]
            p = np.ascontiguousarray(p, np.float64)
        return Likelihood(p, combination.mask, combination.counts)


class Accuracy(Metric):
    name = "accuracy"
    kinds = ("probabilities", "votes")
    is_higher_better = True

    def value(self, combination: Combination, scores: Array) -> float:
        return float((winners(scores) == combination.truth) @ combination.shares)

    def objective(self, combination: Combination) -> Objective:
        slope = -combination.targets * combination.shares

        def soft_error(wins: Array) -> tuple[float, Array]:
            return 1 + float(np.vdot(slope, wins)), slope

        return SmoothedSearch(combination, self.cost, partial(_through_soft_wins, soft_error))


class MacroF1(Metric):
    """The mean over the classes that occur or are predicted, as in scikit-learn."""

    name = "f1_macro"
    kinds = ("probabilities", "votes")
    is_higher_better = True

    def value(self, combination: Combination, scores: Array) -> float:
        truth, shares, width = combination.truth, combination.shares, combination.width
        chosen = winners(scores)
        hits = np.bincount(truth, shares * (chosen == truth), width)
        sizes = np.bincount(chosen + 1, shares, width + 1)[1:] + np.bincount(truth, shares, width)
        return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0]))

    def objective(self, combination: Combination) -> Objective:
        hit_shares = combination.targets * combination.shares
        actual = hit_shares.sum(axis=1)
        classes = np.count_nonzero(actual)

        def soft_shortfall(wins: Array) -> tuple[float, Array]:
            sizes = (wins @ combination.shares + actual + 1e-100)[:, None]
            f1 = 2 * np.einsum("cs,cs->c", wins, hit_shares)[:, None] / sizes
            slope = (f1 * combination.shares - 2 * hit_shares) / (sizes * classes)
            return 1 - float(f1.sum()) / classes, slope

        return SmoothedSearch(combination, self.cost, partial(_through_soft_wins, soft_shortfall))


class RocAuc(Metric):
    """The area under the ROC curve. With over two classes, the mean of each against the rest."""

    name = "roc_auc"
    kinds = ("probabilities", "values")
    is_higher_better = True

    def check(self, combination: Combination) -> None:
        classes = len(np.unique(combination.truth))
        if classes < 2 or (combination.kind == "values" and (classes > 2 or combination.width > 1)):
            raise InputError(
                f"roc_auc ranks one class above another, but y has {classes:,} different values. "
                "Pass two classes and a score per sample, or a probability per class."
            )

    def value(self, combination: Combination, scores: Array) -> float:
        areas = []
        for column, positive, negative in self._one_against_rest(combination):
            # Sums that are equal on paper must tie.
            rounded = np.round(scores[column] / (np.abs(scores[column]).max() or 1), 14)
            ranks = np.unique_inverse(rounded).inverse_indices
            negatives = np.bincount(ranks, negative)
            areas.append(np.bincount(ranks, positive) @ (np.cumsum(negatives) - negatives / 2))
        return float(np.mean(areas)) if areas else math.nan

    def objective(self, combination: Combination) -> Objective:
        """All pairs are compared through histograms, on a grid that spans the members' scores."""
        from scipy.special import expit

        rankings = self._one_against_rest(combination)
        low = combination.outputs.min()
        spacing = float(combination.outputs.max() - low) / (_BINS - 1) or 1
        equal = combination.equal_scores()
        deviation = equal[-combination.outputs.shape[1] :].std(axis=1).mean()
        steps = np.arange(_BINS + 1) / max(_RANK_TEMPERATURE * deviation / spacing, 1)
        misorders = expit(steps - steps[:, None]) / max(len(rankings), 1)

        def soft_misorder(scores: Array) -> tuple[float, Array]:
            total, slope = 0.0, np.zeros_like(scores)
            for column, positive, negative in rankings:
                places = ((scores[column] - low) / spacing).clip(0, _BINS - 1)
                bins = places.astype(np.intp)
                above = places - bins
                positives, negatives = (_histogram(bins, above, w) for w in (positive, negative))
                for_positive, for_negative = misorders @ negatives, positives @ misorders
                total += float(positives @ for_positive)
                slope[column] = positive * np.diff(for_positive)[bins]
                slope[column] += negative * np.diff(for_negative)[bins]
            return total, slope / spacing

        return SmoothedSearch(combination, self.cost, soft_misorder)

    def _one_against_rest(self, combination: Combination) -> list[tuple[int, Array, Array]]:
        """For each class: its column, and the weights of its positives and of its negatives."""
        if combination.kind == "values":
            sides = {0: combination.truth[0] == combination.truth.max()}
        else:
            columns = [1] if combination.width == 2 else range(combination.width)
            sides = {column: combination.truth == column for column in columns}
        rankings = []
        for column, is_positive in sides.items():
            positive, negative = combination.shares * is_positive, combination.shares * ~is_positive
            if positive.any() and negative.any():
                rankings.append((column, positive / positive.sum(), negative / negative.sum()))
        return rankings


class FunctionMetric(Metric):
    """A user's function of the labels and of what ``combine`` gives."""

    kinds = ("values", "probabilities", "votes")

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", "metric").replace("<lambda>", "metric")

    def check(self, combination: Combination) -> None:
        if combination.counts is not None and not _takes_sample_weight(self._function):
            raise InputError(
                f"the metric {self.name} would ignore the samples' weights. Give it a parameter "
                "sample_weight, or drop them."
            )
        usual = self.value(combination, combination.equal_scores())
        if math.isnan(usual):
            raise InputError(f"the metric {self.name} gives NaN at equal weights. Correct it.")
        with warnings.catch_warnings(action="ignore"):  # such as for the logarithm of 0
            perfect = self.value(combination, combination.targets)
        if usual < perfect < math.inf:
            warn(
                f"the metric {self.name} is higher for a perfect prediction ({perfect:.4g}) than "
                f"for the ensemble ({usual:.4g}), but it is minimised. Return its negative.",
                UserWarning,
            )

    def value(self, combination: Combination, scores: Array) -> float:
        weighted = {} if combination.counts is None else {"sample_weight": combination.counts}
        value = self._function(combination.y, combination.combined(scores), **weighted)
        if np.ndim(value) or not hasattr(value, "__float__"):
            raise InputError(
                f"the metric {self.name} returns a {type(value).__name__}. Make it return one "
                "number, such as the mean over the samples."
            )
        return float(value)

    def objective(self, combination: Combination) -> Objective:
        return GreedySearch(combination, self.cost)


_KNOWN = (MeanAbsoluteError, RootMeanSquaredError, Accuracy, RocAuc, LogLoss, MacroF1, Brier)
METRICS: dict[str, Metric] = {metric.name: metric() for metric in _KNOWN}


def named(metric: Any) -> Metric:
    if callable(metric):
        return FunctionMetric(metric)
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(
            argument("metric") + f" must be one of {', '.join(METRICS)}, or a function of "
            f"(y, combined), not {metric!r}."
        )
    return METRICS[metric]


def _least_squares(combination: Combination) -> Objective:
    residuals = combination.outputs - combination.targets[-combination.outputs.shape[1] :]
    by_sample, mask = residuals.transpose(0, 2, 1), combination.mask
    return LeastSquares(pair_losses(residual_pair_sums, by_sample, mask, combination.counts))


def _through_soft_wins(function: Surrogate, scores: Array) -> tuple[float, Array]:
    """Apply ``function`` to the softmax of the scores, and carry its gradient back to them."""
    wins = np.exp(scores / _TEMPERATURE)  # scores are at most 1, so it cannot overflow
    wins /= wins.sum(axis=0)
    value, slope = function(wins)
    slope = slope - np.einsum("cs,cs->s", wins, slope)
    slope *= wins
    slope /= _TEMPERATURE
    return value, slope


def _histogram(bins: Array, above: Array, shares: Array) -> Array:
    """A histogram in which each sample is shared between the grid points on its two sides."""
    upper = np.bincount(bins, shares * above, _BINS + 1)
    return np.bincount(bins, shares, _BINS + 1) - upper + np.roll(upper, 1)


def _takes_sample_weight(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)


class _Candidate(NamedTuple):
    cost: float
    weights: Array


class _MetricSearch(Objective):
    """Weights for a metric that is not convex. No search can prove that it found the best."""

    def __init__(self, combination: Combination, cost: Cost) -> None:
        self.pool_size, self._combination, self._cost = len(combination), combination, cost

    def screening_costs(self, fit: Solution, share: float) -> Array:
        weights = np.zeros(self.pool_size)
        weights[list(fit.members)] = fit.weights
        return self._costs(self._combination, weights, np.full(self.pool_size, share))

    def _costs(self, combination: Combination, weights: Array, steps: Array) -> Array:
        """For each member, the cost after its step from these weights towards it."""
        return np.array(
            [self._cost(combination, scores) for scores in combination.moves(weights, steps)]
        )

    def _judged(self, combination: Combination, weights: Array) -> _Candidate:
        return _Candidate(self._cost(combination, combination.scores(weights)), weights)

    def _selected(self, combination: Combination) -> Array:
        """The best stage of greedy selection with replacement (Caruana et al. 2004)."""
        m, stages = len(combination), []
        weights = np.full(m, 1 / m)
        for size in range(1, _GREEDY_STEPS + 1):
            costs = self._costs(combination, weights, np.full(m, 1 / size))
            weights = (1 - 1 / size) * weights + np.eye(m)[costs.argmin()] / size
            stages.append(_Candidate(costs.min(), weights))
        return _best(stages).weights


class SmoothedSearch(_MetricSearch):
    """Descend a smooth surrogate of the metric, and keep the result unless a simpler one is better.

    The simpler ones are equal weights, the best member and greedy selection. The last can win on
    few samples, or among a few voters, where small changes move no vote and the surrogate is flat.
    """

    def __init__(self, combination: Combination, cost: Cost, surrogate: Surrogate) -> None:
        super().__init__(combination, cost)
        self._surrogate = surrogate

    def fit(self, members: tuple[int, ...]) -> Solution:
        combination, m = self._combination.of_members(members), len(members)
        equal = self._judged(combination, np.full(m, 1 / m))
        if m == 1:
            return Solution(equal.cost, members, equal.weights)
        smooth = self._judged(combination, self._descended(combination, equal.weights))
        rows = np.arange(0, combination.n, math.ceil(combination.n / _GREEDY_SAMPLES))
        greedy = self._judged(combination, self._selected(combination.of_samples(rows)))
        best_member = self._costs(combination, equal.weights, np.ones(m)).argmin()
        candidates = [smooth, equal, greedy, self._judged(combination, np.eye(m)[best_member])]
        if greedy.cost < smooth.cost:
            start = 0.8 * greedy.weights + 0.2 * equal.weights
            candidates.insert(1, self._judged(combination, self._descended(combination, start)))
        best = _best(candidates)
        return Solution(best.cost, members, best.weights)

    def _descended(self, combination: Combination, start: Array) -> Array:
        penalty = _KL_PENALTY * (combination.shares @ combination.shares)

        def smooth(weights: Array) -> tuple[float, Array]:
            scores, logs = combination.scores(weights), np.log(weights * len(weights))
            value, slope = self._surrogate(scores)
            gradient = combination.gradient(weights, scores, slope)
            value += penalty * weights @ logs
            return _SCALE * value, _SCALE * (gradient + penalty * logs)

        _, weights = minimize_over_softmax(smooth, start, maxiter=_ITERATIONS, ftol=1e-5)
        weights[weights < 1e-4 * weights.max()] = 0  # a softmax never quite drops a member
        return weights / weights.sum()


class GreedySearch(_MetricSearch):
    """Greedy selection, and then ever smaller steps towards members and away from them."""

    def fit(self, members: tuple[int, ...]) -> Solution:
        combination, m = self._combination.of_members(members), len(members)
        best, step = self._judged(combination, np.full(m, 1 / m)), 1 / 16
        if m == 1:
            return Solution(best.cost, members, best.weights)
        best = _best([best, self._judged(combination, self._selected(combination))])
        for _ in range(_FINE_STEPS):
            moved = _best(self._neighbors(combination, best, step))
            if moved.cost < best.cost - 1e-12 * abs(best.cost):
                best = moved
            elif (step := step / 2) < 1 / 512:
                break
        return Solution(best.cost, members, best.weights)

    def _neighbors(
        self, combination: Combination, start: _Candidate, step: float
    ) -> list[_Candidate]:
        """The weights after the single best step, and after all helpful steps at three lengths."""
        weights, m = start.weights, len(combination)
        # A step away from a member ends where its weight is 0.
        room = np.divide(weights, 1 - weights, out=np.zeros(m), where=weights < 1 - 1e-9)
        both_ways = np.stack([np.full(m, step), -np.minimum(room, step)])
        costs = np.stack([self._costs(combination, weights, steps) for steps in both_ways])
        steps = both_ways[costs.argmin(axis=0), np.arange(m)]
        gains = start.cost - costs.min(axis=0)
        single, together = steps * np.eye(m)[gains.argmax()], steps * (gains > 0)
        neighbors = []
        for taken in (single, together, together / 2, together / 4):
            moved = (1 - taken.sum()) * weights + taken
            moved[moved < 1e-12] = 0
            neighbors.append(self._judged(combination, moved / moved.sum()))
        return neighbors


def _best(candidates: list[_Candidate]) -> _Candidate:
    """The candidate of the lowest cost. The first wins a tie."""
    return min(candidates, key=lambda candidate: candidate.cost)
