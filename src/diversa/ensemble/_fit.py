"""One fit for the user's metric: the way to combine the members, and the decision at its end."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from diversa._core import _checks, _threads
from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument, message
from diversa.ensemble._budget import checked_budget, panels
from diversa.ensemble._certificate import Certificate, binomial_certificate
from diversa.ensemble._choice import (
    MEANS,
    Choice,
    Fitter,
    Trials,
    chosen,
    simple_ways,
)
from diversa.ensemble._combiner import MOST_EXPLAINED, Combiner, Findings
from diversa.ensemble._criteria import MetricCriterion, metric_criterion
from diversa.ensemble._decomposition import correlations, effective_votes
from diversa.ensemble._predictor import Predictor
from diversa.ensemble._validation import compared, shuffled_units
from diversa.ensemble.files._arguments import (
    Arguments,
    gathered,
    labeled_rows,
    unpacked,
    without_labels,
)
from diversa.ensemble.files._inference import inferred_loss
from diversa.ensemble.files._predictions import Predictions
from diversa.ensemble.inputs._reversal import check_class_order
from diversa.ensemble.inputs._task import Task
from diversa.ensemble.losses import Loss
from diversa.ensemble.losses._zero_one import answers_of
from diversa.ensemble.weights._blend import Blend, decision_for
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._metrics import METRICS
from diversa.ensemble.weights._pool import split_loss
from diversa.ensemble.weights._sums import winners

_FEW_CLASSES = 16


def fit(
    predictions: Any,
    y: Any = None,
    *,
    loss: str | None = None,
    metric: str | Callable[..., float] | None = None,
    abstain: Any = None,
    groups: Any = None,
    same: Callable[[Any], Hashable] | None = None,
    costs: Any = None,
    budget: float | None = None,
    holdout: float | None = None,
    classes: Any = None,
) -> Combiner:
    """Find the best way to combine these members for a metric.

    It tries equal weights, the best member, fitted weights and a pool. Each is tried with the
    decision that the metric can gain from: a threshold, offsets for the classes, a temperature or
    rounding. It keeps the simplest that cross-validation cannot tell from the best.

    Parameters
    ----------
    predictions, classes, abstain
        As for ``decompose``, on samples that the members did not train on.
    y
        One label or target per sample. Samples whose label is missing are not fitted on.
    loss
        Whether the members give values, probabilities or votes, as for ``combine``. By default it
        is inferred from the predictions.
    metric
        As for ``fit_weights``. By default ``"rmse"``, ``"log_loss"`` or ``"accuracy"``.
    groups
        As for ``cross_validate``.
    same
        A function that gives each answer its normal form, in place of the built-in one. Answers
        with equal forms are one, and None is no answer.
    costs
        What each member costs to run, as a list or as a dict by name. The result then has the best
        panel at each cost.
    budget
        The most that the members in use may cost together. Without ``costs``, each costs 1.
    holdout
        The share of the labelled samples to keep back from the fit, for a bound on the error rate.

    Returns
    -------
    Combiner
        It predicts, says what it chose and gained, and can be saved.

    Notes
    -----
    A function as the metric is first tried on good and bad predictions. That shows whether higher
    is better, and whether it takes probabilities or labels. It gets ``sample_weight=`` if there are
    sample weights, and a decision is kept for any gain in a function of labels.

    Offsets need 8 samples for each class on average. A fold's fit takes at most 2 million
    predictions, or 200 rows for each member, and the final fit takes all. If the members vote among
    fixed classes, the result refuses any other label.

    Examples
    --------
    >>> from diversa import ensemble
    >>> y = [3, 5, 4, 6] * 10
    >>> combiner = ensemble.fit([[grade + 0.3 for grade in y]], y, metric="mae")
    >>> combiner.choice, combiner.predict([[4.2, 5.4]]).tolist()
    ('equal_weights+rounding', [4.0, 5.0])
    """
    given = gathered(predictions, y, classes=classes, abstain=abstain, groups=groups, same=same)
    data = predictions if isinstance(predictions, Predictions) else None
    return fitted(
        given, data, loss=loss, metric=metric, costs=costs, budget=budget, holdout=holdout
    )


@_threads.workers()
def fitted(
    given: Arguments,
    data: Predictions | None = None,
    *,
    loss: str | None,
    metric: Any,
    costs: Any = None,
    budget: float | None = None,
    holdout: float | None = None,
    delta: float = 0.05,
    only_weights: bool = False,
) -> Combiner:
    """As ``fit``. With ``only_weights`` the result is a weighted mean, and nothing more."""
    is_labeled = labeled_rows(data, given.y)
    labeled = given.of_rows(is_labeled)
    rule, task = labeled.checked(loss or inferred_loss(labeled.predictions, labeled.y, metric)[0])
    check_class_order(task)
    equal = Predictor.of(Blend(task.members.weights(None)), rule.name, task, given, data)
    criterion, rows = metric_criterion(labeled, rule, task, _combination(rule, task, equal), metric)
    combination = criterion.combination
    units = shuffled_units(labeled.groups, labeled.y, rows)
    is_fitted = np.ones(len(rows), bool) if combination.mask is None else combination.mask.any(0)
    kept_back = _kept_back(holdout, units, combination)
    is_fitted &= ~np.isin(units, units[kept_back])
    units = np.unique_inverse(units[is_fitted]).inverse_indices
    if not units.any():
        raise InputError(
            "fewer than two labelled samples or groups are left to fit on, so no choice can be "
            "checked. Pass more."
        )
    seen = combination if is_fitted.all() else combination.of_samples(np.flatnonzero(is_fitted))
    criterion = MetricCriterion(criterion.metric, seen)
    limit = checked_budget(costs, budget, task.members)
    most = math.inf if limit is None else limit.most

    trials, choices = Trials(criterion, units, limit), _choices(criterion, only_weights)
    scored = trials.scores(choices, most)
    counts_labels = seen.kind != "values" and criterion.metric.name not in ("log_loss", "brier")
    ways = dict.fromkeys(choice.way for choice in choices)
    log_loss = {way: trials.log_loss(way, most) for way in ways} if counts_labels else {}
    member_scores = criterion.member_values()
    simple = simple_ways(criterion, member_scores, units)
    choice = chosen(scored, log_loss, criterion.metric, simple)
    fitter = Fitter(criterion, limit)
    blend = fitter.blend(choice, most)

    by_name = {choice.name: score for choice, score in scored.items()}
    # The effective number of votes is exact, and the others' correlations are only drawn.
    alike = correlations(seen if seen.kind == "votes" else seen.thinned(MOST_EXPLAINED))
    weights = task.members.weights(None)
    richest = Choice(choices[-1].way, choice.decision if choice.decision != "temperature" else None)
    return Combiner(
        choice=choice.name,
        metric=criterion.metric.name,
        validation=compared(by_name, criterion, rule.name, trials.n_folds),
        certificate=_certificate(blend, combination, kept_back, labeled, delta),
        coverage=_coverage(seen),
        effective_votes=effective_votes(alike, weights) if seen.kind == "votes" else None,
        panels=[] if costs is None else panels(trials, fitter, richest, equal.layout.members),
        _predictor=replace(equal, blend=blend, gives_labels=criterion.metric.reads == "labels"),
        _findings=Findings(
            samples=len(is_labeled),
            fitted=seen.n,
            member_scores=member_scores.tolist(),
            beside_best=list(scored[choice].interval(by_name["best_member"])),
            pool_split=_pool_split(blend, seen),
            budget=None if math.isinf(most) else most,
            costs=None if limit is None or costs is None else limit.costs.tolist(),
        ),
        _correlations=alike,
    )


def of_weights(data: Predictions, loss: str, weights: Any) -> Predictor:
    """A plain weighted mean or vote. It knows the classes, if these predictions have labels."""
    _, task = (without_labels(data) if data.y is None else unpacked(data)).checked(loss)
    return Predictor.of(
        Blend(task.members.weights(weights)), loss, task, gathered(data, None), data
    )


def score_on(combiner: Combiner, data: Predictions) -> tuple[str, float]:
    """A metric's name, and the combiner's value on other labelled predictions.

    The metric is the combiner's own, unless that was a user's function.
    """
    metric = combiner.metric if combiner.metric in METRICS else None
    is_vote = combiner.loss == "zero_one"
    predict = combiner.predict_proba if combiner.loss == "cross_entropy" else combiner.predict
    alone = replace(data, by_member={"combiner": predict(data)}, mask=None)
    given = unpacked(alone, abstain=combiner._predictor.abstain if is_vote else None)
    rule, task = given.checked(combiner.loss)
    criterion, _ = metric_criterion(given, rule, task, rule.combination(task), metric)
    return criterion.metric.name, float(criterion.member_values()[0])


def _combination(loss: Loss, task: Task, predictor: Predictor) -> Combination:
    """Votes get a column per class, and so intercepts and offsets, only among a few fixed ones."""
    if loss.combines != "votes":
        return loss.combination(task)
    votes, truth, labels = answers_of(task)
    fixed = predictor.layout.classes or predictor.allowed or ()
    is_dense = len(labels) == len(fixed) <= max(2 * len(votes), _FEW_CLASSES)
    return Combination.of_votes(np.stack(votes), truth, labels, is_dense=is_dense)


def _choices(criterion: MetricCriterion, only_weights: bool) -> list[Choice]:
    """From the simplest."""
    combination = criterion.combination
    if only_weights:
        return [Choice(way) for way in MEANS]
    decision = decision_for(combination, criterion.metric)
    choices = [Choice(way, last) for way in MEANS for last in dict.fromkeys([None, decision])]
    # With a mask, a sample sees some of the members, and a pool of all would be far too sure.
    if combination.mask is None:
        pool = "linear_pool" if combination.kind == "values" else "log_pool"
        lasts = [None, None if decision == "temperature" else decision]
        choices += [Choice(pool, last) for last in dict.fromkeys(lasts)]
    return choices


def _kept_back(holdout: float | None, units: Array, combination: Combination) -> Array:
    """The samples to certify on. They must be independent, so a group gives only one."""
    if holdout is None:
        return np.zeros(0, int)
    share = _checks.positive(holdout, argument("holdout"))
    if share >= 1:
        raise InputError(f"holdout is {share:g}, but it is a share of the samples, such as 0.5.")
    if combination.kind == "values":
        raise InputError(
            "holdout bounds an error rate, and these members give values. For a bound on their "
            + message("squared error, use ensemble.certify with {--value-range}.")
        )
    if combination.counts is not None or combination.mask is not None:
        raise InputError("holdout cannot allow for sample weights or a mask. Drop it, or them.")
    order = np.random.default_rng(0).permutation(len(units))
    firsts = order[np.unique(units[order], return_index=True)[1]]
    return firsts[: math.ceil(share * len(firsts))]


def _certificate(
    blend: Blend, combination: Combination, rows: Array, given: Arguments, delta: float
) -> Certificate | None:
    if not len(rows):
        return None
    part = combination.of_samples(rows)
    is_wrong = winners(blend.scores(part)) != part.truth
    return binomial_certificate(
        is_wrong, part.codes(part.truth), delta, is_grouped=given.groups is not None
    )


def _coverage(combination: Combination) -> Array:
    if combination.kind != "votes":
        return np.ones(len(combination))
    return np.array([np.average(x >= 0, weights=combination.counts) for x in combination.outputs])


def _pool_split(blend: Blend, combination: Combination) -> list[float] | None:
    if not blend.is_pool or combination.kind == "values":
        return None
    return list(split_loss(combination.thinned(MOST_EXPLAINED), blend.weights, blend.intercepts))
