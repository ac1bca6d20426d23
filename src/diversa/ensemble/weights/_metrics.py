"""The metrics that weights can be fitted for."""

import inspect
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument
from diversa.ensemble.weights._combination import Combination, OutputKind
from diversa.ensemble.weights._objectives import LeastAbsolute, Likelihood, Objective
from diversa.ensemble.weights._searches import (
    GreedySearch,
    SmoothedSearch,
    Surrogate,
    least_squares,
)
from diversa.ensemble.weights._sums import winners

#: A metric's value on fixed scores, from the samples' shares, which sum to 1 and may be 0.
Judge = Callable[[Array], float]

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
    #: What it looks at: the scores, only their order, or only the labels that they give.
    reads: Literal["scores", "ranks", "labels"] = "scores"

    @abstractmethod
    def judge(self, combination: Combination, scores: Array) -> Judge: ...

    def value(self, combination: Combination, scores: Array) -> float:
        return self.judge(combination, scores)(combination.shares)

    @abstractmethod
    def objective(self, combination: Combination) -> Objective: ...

    def cost(self, combination: Combination, scores: Array) -> float:
        """The value as a number to minimise. NaN counts as the worst."""
        value = self.value(combination, scores)
        if math.isnan(value):
            return math.inf
        return -value if self.is_higher_better else value

    def suited_to(self, combination: Combination) -> "Metric":
        """The metric as it applies to these data. Refuses those on which it means nothing."""
        return self


def _mean_of(terms: Array) -> Judge:
    return lambda shares: float(terms @ shares)


class MeanAbsoluteError(Metric):
    name = "mae"
    kinds = ("values",)

    def judge(self, combination: Combination, scores: Array) -> Judge:
        return _mean_of(np.abs(scores - combination.truth).mean(axis=0))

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

    def judge(self, combination: Combination, scores: Array) -> Judge:
        squares = np.mean((scores - combination.truth) ** 2, axis=0)
        return lambda shares: math.sqrt(squares @ shares)

    def objective(self, combination: Combination) -> Objective:
        return least_squares(combination)


class Brier(Metric):
    """The squared error, summed over the classes. Of two classes, only the second counts."""

    name = "brier"
    kinds = ("probabilities",)

    def judge(self, combination: Combination, scores: Array) -> Judge:
        columns = slice(1, None) if combination.is_binary else slice(None)
        errors = scores[columns] - combination.targets[columns]
        return _mean_of(np.einsum("cs,cs->s", errors, errors, dtype=np.float64))

    def objective(self, combination: Combination) -> Objective:
        return least_squares(combination)


class LogLoss(Metric):
    """Cross-entropy, with probabilities clipped at their own precision as in scikit-learn."""

    name = "log_loss"
    kinds = ("probabilities",)

    def judge(self, combination: Combination, scores: Array) -> Judge:
        p = scores[combination.truth, np.arange(combination.n)].astype(np.float64)
        return _mean_of(-np.log(p.clip(combination.epsilon, 1 - combination.epsilon)))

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
    reads = "labels"

    def judge(self, combination: Combination, scores: Array) -> Judge:
        error = _mean_of((winners(scores) != combination.truth).astype(np.float64))
        return lambda shares: max(1 - error(shares), 0.0)

    def objective(self, combination: Combination) -> Objective:
        combination = combination.of_contenders()
        slope = -combination.targets * combination.shares

        def soft_error(wins: Array) -> tuple[float, Array]:
            return 1 + float(np.vdot(slope, wins)), slope

        return SmoothedSearch(combination, self.cost, partial(_through_soft_wins, soft_error))


class MacroF1(Metric):
    """The mean over the classes that occur or are predicted, as in scikit-learn."""

    name = "f1_macro"
    kinds = ("probabilities", "votes")
    is_higher_better = True
    reads = "labels"

    def judge(self, combination: Combination, scores: Array) -> Judge:
        truth, chosen = combination.codes(combination.truth), combination.codes(winners(scores))
        count = len(combination.classes)

        def f1(shares: Array) -> float:
            hits = np.bincount(truth, shares * (chosen == truth), count)
            sizes = np.bincount(chosen + 1, shares, count + 1)[1:]
            sizes += np.bincount(truth, shares, count)
            return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0]))

        return f1

    def objective(self, combination: Combination) -> Objective:
        combination = combination.of_contenders()
        totals, by_column = combination.class_totals, combination.by_column
        hit_shares = combination.targets * combination.shares
        actual = totals(hit_shares)
        classes = np.count_nonzero(actual)

        def soft_shortfall(wins: Array) -> tuple[float, Array]:
            sizes = totals(wins * combination.shares) + actual + 1e-100
            f1 = 2 * totals(wins * hit_shares) / sizes
            slope = by_column(f1) * combination.shares - 2 * hit_shares
            return 1 - float(f1.sum()) / classes, slope / by_column(sizes * classes)

        return SmoothedSearch(combination, self.cost, partial(_through_soft_wins, soft_shortfall))


class RocAuc(Metric):
    """The area under the ROC curve. With over two classes, the mean of each against the rest."""

    name = "roc_auc"
    kinds = ("probabilities", "values")
    is_higher_better = True
    reads = "ranks"

    def suited_to(self, combination: Combination) -> Metric:
        classes = len(np.unique(combination.truth))
        if classes < 2 or (combination.kind == "values" and (classes > 2 or combination.width > 1)):
            raise InputError(
                f"roc_auc ranks one class above another, but y has {classes:,} different values. "
                "Pass two classes and a score per sample, or a probability per class."
            )
        return self

    def judge(self, combination: Combination, scores: Array) -> Judge:
        sides, ranks = self._sides(combination), {}
        for column in sides:
            # Sums that are equal on paper must tie.
            rounded = np.round(scores[column] / (np.abs(scores[column]).max() or 1), 14)
            ranks[column] = np.unique_inverse(rounded).inverse_indices

        def area(shares: Array) -> float:
            areas = []
            for column, positive, negative in _rankings(sides, shares):
                negatives = np.bincount(ranks[column], negative)
                below = np.cumsum(negatives) - negatives / 2
                areas.append(np.bincount(ranks[column], positive) @ below)
            return float(np.mean(areas)) if areas else math.nan

        return area

    def objective(self, combination: Combination) -> Objective:
        """All pairs are compared through histograms, on a grid that spans the members' scores."""
        from scipy.special import expit

        rankings = _rankings(self._sides(combination), combination.shares)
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

    def _sides(self, combination: Combination) -> dict[int, Array]:
        """For each column that is ranked, which samples are its positives."""
        if combination.kind == "values":
            return {0: combination.truth[0] == combination.truth.max()}
        columns = [1] if combination.width == 2 else range(combination.width)
        return {column: combination.truth == column for column in columns}


def _rankings(sides: dict[int, Array], shares: Array) -> list[tuple[int, Array, Array]]:
    """For each class: its column, and the weights of its positives and of its negatives."""
    rankings = []
    for column, is_positive in sides.items():
        positive, negative = shares * is_positive, shares * ~is_positive
        if positive.any() and negative.any():
            rankings.append((column, positive / positive.sum(), negative / negative.sum()))
    return rankings


#: A way to hand scores to a user's function.
Form = Callable[[Combination, Array], Array]


def _as_numbers(combination: Combination, scores: Array) -> Array:
    return combination.as_given(scores.T)


def _as_second_class(combination: Combination, scores: Array) -> Array:
    return scores[1]


def _as_labels(combination: Combination, scores: Array) -> Array:
    """Values become whole numbers. A sample without a vote gets a label that is no class."""
    classes = combination.classes
    if classes is None:
        return combination.as_given(scores.T.round())
    codes = combination.codes(winners(scores))
    if codes.min() < 0:
        classes = np.append(classes, "" if classes.dtype.kind in "UO" else int(classes[0]) - 1)
    return classes[codes]


_FORM_NAMES = {_as_numbers: "numbers", _as_second_class: "one column", _as_labels: "labels"}


@dataclass(frozen=True)
class FunctionMetric(Metric):
    """A user's function of the labels and the prediction. Trials show what it takes and wants."""

    function: Callable[..., Any]
    name: str
    form: Form = _as_numbers
    is_higher_better: bool = False
    reads: Literal["scores", "ranks", "labels"] = "scores"
    kinds = ("values", "probabilities", "votes")

    def suited_to(self, combination: Combination) -> Metric:
        if combination.counts is not None and not _takes_sample_weight(self.function):
            raise InputError(
                f"{self._subject} would ignore the samples' weights. Give it a parameter "
                "sample_weight, or drop them."
            )
        forms = [] if combination.kind == "votes" else [_as_numbers]
        forms += [_as_second_class] if combination.is_binary else []
        are_whole = combination.kind != "values" or not (combination.truth % 1).any()
        forms += [_as_labels] if are_whole else []
        taken, errors = [], []
        for form in forms:
            trial = replace(self, form=form, reads="labels" if form is _as_labels else "scores")
            try:
                good, bad = trial._on_good_and_bad(combination)
            except InputError:
                raise
            except (ValueError, TypeError, IndexError) as error:
                errors.append(f"As {_FORM_NAMES[form]}: {str(error).strip().rstrip('.')}.")
                continue
            if good != bad:  # a comparison with == runs on probabilities, and is blind to them
                return replace(trial, is_higher_better=good > bad)
            taken.append(trial)
        if taken:
            return taken[0]
        raise InputError(
            f"{self._subject} fails on these predictions. {' '.join(errors)} Make it a function of "
            "the labels and of one of those."
        )

    @property
    def _subject(self) -> str:
        return "the metric" if self.name == "metric" else f"the metric {self.name}"

    def _on_good_and_bad(self, combination: Combination) -> tuple[float, float]:
        """Its value on nearly perfect scores and on wrong ones. Neither is a bare label."""
        equal, perfect = combination.equal_scores(), combination.targets.astype(np.float64)
        if math.isnan(self.value(combination, equal)):
            raise InputError(f"{self._subject} gives NaN at equal weights. Correct it.")
        if combination.kind == "values":
            usual = perfect.mean() + perfect.std() / math.pi
            by_rank = np.argsort(np.argsort(perfect))
            wrong = np.take_along_axis(np.sort(perfect)[:, ::-1], by_rank, axis=1) + perfect.std()
        else:
            usual, wrong = 1 / combination.width, np.roll(perfect, 1, axis=0)
        with warnings.catch_warnings(action="ignore"):
            good, bad = (self.value(combination, x + (usual - x) / 1000) for x in (perfect, wrong))
        return good, bad

    def judge(self, combination: Combination, scores: Array) -> Judge:
        predicted, counts = self.form(combination, scores), combination.counts

        def value(shares: Array) -> float:
            rows = slice(None) if shares.all() else np.flatnonzero(shares)
            weighted = {} if counts is None else {"sample_weight": counts[rows]}
            value = self.function(combination.y[rows], predicted[rows], **weighted)
            if np.ndim(value) or not hasattr(value, "__float__"):
                raise InputError(
                    f"{self._subject} returns a {type(value).__name__}. Make it return one "
                    "number, such as the mean over the samples."
                )
            return float(value)

        return value

    def objective(self, combination: Combination) -> Objective:
        # Small steps flip single labels, which takes most of the time and fits only noise.
        return GreedySearch(combination, self.cost, refines=self.reads != "labels")


_KNOWN = (MeanAbsoluteError, RootMeanSquaredError, Accuracy, RocAuc, LogLoss, MacroF1, Brier)
METRICS: dict[str, Metric] = {metric.name: metric() for metric in _KNOWN}


def named(metric: Any) -> Metric:
    if callable(metric):
        if type(metric).__name__.endswith("Scorer"):
            raise InputError(
                "metric is a scorer, which takes an estimator. Pass the function that it wraps, "
                "such as f1_score: whether higher is better is read from the function itself."
            )
        name = getattr(getattr(metric, "func", metric), "__name__", "metric")
        return FunctionMetric(metric, name.replace("<lambda>", "metric"))
    if not isinstance(metric, str) or metric not in METRICS:
        raise InputError(
            argument("metric") + f" must be one of {', '.join(METRICS)}, or a function of "
            f"(y, combined), not {metric!r}."
        )
    return METRICS[metric]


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
