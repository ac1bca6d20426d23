"""The metrics that weights can be fitted for. Each gives its value, and an objective to fit."""

import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument, message, warn
from diversa.ensemble._blend import Blend, Kind, winners
from diversa.ensemble._metric_search import GreedySearch, SmoothedSearch, Surrogate
from diversa.ensemble._objectives import LeastAbsolute, LeastSquares, Likelihood, Objective
from diversa.ensemble._pairs import pair_losses, residual_pair_sums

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
    kinds: tuple[Kind, ...]
    is_higher_better = False

    @abstractmethod
    def value(self, blend: Blend, scores: Array) -> float: ...

    @abstractmethod
    def objective(self, blend: Blend) -> Objective: ...

    def cost(self, blend: Blend, scores: Array) -> float:
        """The value as a number to minimise. NaN counts as the worst."""
        value = self.value(blend, scores)
        if math.isnan(value):
            return math.inf
        return -value if self.is_higher_better else value

    def check(self, blend: Blend) -> None:  # noqa: B027
        """Refuse data on which the metric means nothing."""

    def _smoothed(self, blend: Blend, surrogate: Surrogate) -> Objective:
        return SmoothedSearch(blend, self.cost, surrogate)


class MeanAbsoluteError(Metric):
    name = "mae"
    kinds = ("values",)

    def value(self, blend: Blend, scores: Array) -> float:
        return float(np.abs(scores - blend.truth).mean(axis=0) @ blend.shares)

    def objective(self, blend: Blend) -> Objective:
        if blend.mask is None:
            residuals = blend.outputs - blend.truth
            if blend.counts is not None:
                residuals *= blend.counts
            return LeastAbsolute(residuals.reshape(len(blend), -1))
        scale = self.value(blend, blend.scores(np.full(len(blend), 1 / len(blend)))) or 1

        def pseudo_huber(scores: Array) -> tuple[float, Array]:
            errors = (scores - blend.truth) / scale
            lengths = np.hypot(errors, 0.01)
            slope = errors / lengths * blend.shares / scale
            return float(lengths.sum(axis=0) @ blend.shares), slope

        return self._smoothed(blend, pseudo_huber)


class RootMeanSquaredError(Metric):
    name = "rmse"
    kinds = ("values",)

    def value(self, blend: Blend, scores: Array) -> float:
        return math.sqrt(np.mean((scores - blend.truth) ** 2, axis=0) @ blend.shares)

    def objective(self, blend: Blend) -> Objective:
        return _least_squares(blend)


class Brier(Metric):
    """The squared error, summed over the classes. Of two classes, only the second counts."""

    name = "brier"
    kinds = ("probabilities",)

    def value(self, blend: Blend, scores: Array) -> float:
        total = float(np.sum((scores - blend.targets) ** 2, axis=0) @ blend.shares)
        return total / 2 if blend.width == 2 else total

    def objective(self, blend: Blend) -> Objective:
        return _least_squares(blend)


class LogLoss(Metric):
    """Cross-entropy, with probabilities clipped at 2.2e-16 as in scikit-learn."""

    name = "log_loss"
    kinds = ("probabilities",)

    def value(self, blend: Blend, scores: Array) -> float:
        p = scores[blend.truth, np.arange(blend.n)].astype(np.float64)
        return float(-np.log(p.clip(np.finfo(float).eps, 1)) @ blend.shares)

    def objective(self, blend: Blend) -> Objective:
        if blend.width == 2:  # the true class has p if it is the second, and |p - 1| if the first
            p = np.subtract(blend.outputs[:, 0], blend.truth == 0, dtype=np.float64)
            np.abs(p, out=p)
        else:
            p = np.ascontiguousarray(blend.outputs[:, blend.truth, np.arange(blend.n)], np.float64)
        return Likelihood(p, blend.mask, blend.counts)


class Accuracy(Metric):
    name = "accuracy"
    kinds = ("probabilities", "votes")
    is_higher_better = True

    def value(self, blend: Blend, scores: Array) -> float:
        return float((winners(scores) == blend.truth) @ blend.shares)

    def objective(self, blend: Blend) -> Objective:
        slope = -blend.targets * blend.shares

        def soft_error(wins: Array) -> tuple[float, Array]:
            return 1 + float(np.vdot(slope, wins)), slope

        return self._smoothed(blend, partial(_through_soft_wins, soft_error))


class MacroF1(Metric):
    """The mean over the classes that occur or are predicted, as in scikit-learn."""

    name = "f1_macro"
    kinds = ("probabilities", "votes")
    is_higher_better = True

    def value(self, blend: Blend, scores: Array) -> float:
        chosen = winners(scores)
        hits = np.bincount(blend.truth, blend.shares * (chosen == blend.truth), blend.width)
        sizes = np.bincount(chosen + 1, blend.shares, blend.width + 1)[1:]
        sizes += np.bincount(blend.truth, blend.shares, blend.width)
        return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0]))

    def objective(self, blend: Blend) -> Objective:
        hit_shares = blend.targets * blend.shares
        actual = hit_shares.sum(axis=1)
        classes = np.count_nonzero(actual)

        def soft_shortfall(wins: Array) -> tuple[float, Array]:
            sizes = (wins @ blend.shares + actual + 1e-100)[:, None]
            f1 = 2 * np.einsum("cs,cs->c", wins, hit_shares)[:, None] / sizes
            slope = (f1 * blend.shares - 2 * hit_shares) / (sizes * classes)
            return 1 - float(f1.sum()) / classes, slope

        return self._smoothed(blend, partial(_through_soft_wins, soft_shortfall))


class RocAuc(Metric):
    """The area under the ROC curve. With over two classes, the mean of each against the rest."""

    name = "roc_auc"
    kinds = ("probabilities", "values")
    is_higher_better = True

    def check(self, blend: Blend) -> None:
        classes = len(np.unique(blend.truth))
        if classes < 2 or (blend.kind == "values" and (classes > 2 or blend.width > 1)):
            raise InputError(
                f"roc_auc ranks one class above another, but y has {classes:,} different values. "
                "Pass two classes and a score per sample, or a probability per class."
            )

    def value(self, blend: Blend, scores: Array) -> float:
        areas = []
        for column, positive, negative in self._one_against_rest(blend):
            # Sums that are equal on paper must tie.
            rounded = np.round(scores[column] / (np.abs(scores[column]).max() or 1), 14)
            ranks = np.unique_inverse(rounded).inverse_indices
            negatives = np.bincount(ranks, negative)
            areas.append(np.bincount(ranks, positive) @ (np.cumsum(negatives) - negatives / 2))
        return float(np.mean(areas)) if areas else math.nan

    def objective(self, blend: Blend) -> Objective:
        """All pairs are compared through histograms, on a grid that spans the members' scores."""
        from scipy.special import expit

        rankings = self._one_against_rest(blend)
        low = blend.outputs.min()
        spacing = float(blend.outputs.max() - low) / (_BINS - 1) or 1
        equal = blend.scores(np.full(len(blend), 1 / len(blend)))
        deviation = equal[-blend.outputs.shape[1] :].std(axis=1).mean()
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

        return self._smoothed(blend, soft_misorder)

    def _one_against_rest(self, blend: Blend) -> list[tuple[int, Array, Array]]:
        """For each class: its column, and the weights of its positives and of its negatives."""
        if blend.kind == "values":
            sides = {0: blend.truth[0] == blend.truth.max()}
        else:
            columns = [1] if blend.width == 2 else range(blend.width)
            sides = {column: blend.truth == column for column in columns}
        rankings = []
        for column, is_positive in sides.items():
            positive, negative = blend.shares * is_positive, blend.shares * ~is_positive
            if positive.any() and negative.any():
                rankings.append((column, positive / positive.sum(), negative / negative.sum()))
        return rankings


class FunctionMetric(Metric):
    """A user's function of the labels and of what ``combine`` gives."""

    kinds = ("values", "probabilities", "votes")

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", "metric").replace("<lambda>", "metric")

    def check(self, blend: Blend) -> None:
        if blend.counts is not None and not _takes_sample_weight(self._function):
            raise InputError(
                f"the metric {self.name} would ignore the samples' weights. Give it a parameter "
                "sample_weight, or drop them."
            )
        usual = self.value(blend, blend.scores(np.full(len(blend), 1 / len(blend))))
        if math.isnan(usual):
            raise InputError(f"the metric {self.name} gives NaN at equal weights. Correct it.")
        with warnings.catch_warnings(action="ignore"):  # such as for the logarithm of 0
            perfect = self.value(blend, blend.targets)
        if usual < perfect < math.inf:
            warn(
                f"the metric {self.name} is higher for a perfect prediction ({perfect:.4g}) than "
                f"for the ensemble ({usual:.4g}), but it is minimised. Return its negative.",
                UserWarning,
            )

    def value(self, blend: Blend, scores: Array) -> float:
        weighted = {} if blend.counts is None else {"sample_weight": blend.counts}
        value = self._function(blend.y, blend.combined(scores), **weighted)
        if np.ndim(value) or not hasattr(value, "__float__"):
            raise InputError(
                f"the metric {self.name} returns a {type(value).__name__}. Make it return one "
                "number, such as the mean over the samples."
            )
        return float(value)

    def objective(self, blend: Blend) -> Objective:
        return GreedySearch(blend, self.cost)


METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        MeanAbsoluteError(),
        RootMeanSquaredError(),
        Accuracy(),
        RocAuc(),
        LogLoss(),
        MacroF1(),
        Brier(),
    )
}


def named(metric: Any) -> Metric:
    if callable(metric):
        return FunctionMetric(metric)
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(
            argument("metric")
            + message(
                " must be one of {names}, or a function of (y, combined), not {metric!r}.",
                names=", ".join(METRICS),
                metric=metric,
            )
        )
    return METRICS[metric]


def _least_squares(blend: Blend) -> Objective:
    residuals = blend.outputs - blend.targets[-blend.outputs.shape[1] :]
    by_sample = residuals.transpose(0, 2, 1)
    return LeastSquares(pair_losses(residual_pair_sums, by_sample, blend.mask, blend.counts))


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
