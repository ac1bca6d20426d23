"""Cross-validation of a choice of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, data_frame, figure, for_json, span
from diversa._core._errors import InputError, argument
from diversa._core._labels import group_rows
from diversa.ensemble._combining import Criterion, best_weights, checked_criterion
from diversa.ensemble.files._predictions import unpacked

_FOLDS = 5
# The jackknife leaves out each of this many blocks of samples, or of groups.
_BLOCKS = 40
_BASELINE = "equal_weights"


@dataclass(frozen=True)
class CrossValidation(Tabular):
    """How each way to choose weights does on samples that did not inform the choice.

    ``print`` it for the verdict.

    Attributes
    ----------
    loss, metric
        Their names. The metric is None if the scores are the ensemble's loss.
    higher_is_better
        Whether a higher score is the better one, as for accuracy.
    folds
        The number of folds.
    scores
        The held-out metric under ``"equal_weights"``, ``"best_member"``, and ``"fitted_weights"``
        or ``"pruned"`` or both.
    differences, intervals
        Each other choice's score minus that of equal weights, and a 95% interval on that.
    helps
        For each of those, whether the whole interval is on the better side of 0.
    k
        The number of members that pruning kept, or None.

    Examples
    --------
    >>> from diversa import ensemble
    >>> result = ensemble.cross_validate([[1] * 5, [-3] * 5], [0] * 5, loss="squared")
    >>> result.scores["equal_weights"], round(result.scores["fitted_weights"], 6)
    (1.0, 0.0)
    """

    loss: str
    metric: str | None
    higher_is_better: bool
    scores: dict[str, float]
    differences: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    helps: dict[str, bool]
    folds: int
    k: int | None

    def __str__(self) -> str:
        return self.verdict

    @property
    def verdict(self) -> str:
        """In words, whether the fitted or pruned weights beat equal ones."""
        chosen: list[str] = [name for name in ("fitted_weights", "pruned") if name in self.scores]
        return " ".join(map(self._sentence, chosen or ["best_member"]))

    def to_dict(self) -> dict[str, Any]:
        """The fields and the verdict, ready for strict JSON."""
        figures = {
            name: {choice: for_json(np.array(x)) for choice, x in vars(self)[name].items()}
            for name in ("scores", "differences", "intervals")
        }
        return vars(self) | figures | {"helps": dict(self.helps), "verdict": self.verdict}

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row per choice: its score, its difference and the interval."""
        ends = [self.intervals.get(choice, (0.0, 0.0)) for choice in self.scores]
        return data_frame(
            {
                "choice": list(self.scores),
                self.metric or "loss": list(self.scores.values()),
                "difference": [self.differences.get(choice, 0.0) for choice in self.scores],
                "low": [low for low, _ in ends],
                "high": [high for _, high in ends],
            }
        )

    def _sentence(self, choice: str) -> str:
        subject = {
            "fitted_weights": "Fitted weights are",
            "pruned": f"The weights pruned to {self.k} are",
            "best_member": "The best member is",
        }[choice]
        figures = (
            f"the held-out {self.metric or 'loss'} is {figure(self.scores[choice])} against "
            f"{figure(self.scores[_BASELINE])}"
        )
        low, high = self.intervals[choice]
        if self.helps[choice]:
            return f"{subject} better than equal weights: {figures}."
        if low > 0 or high < 0:
            reason = "which is worse"
        elif low <= high:
            reason = "a difference within the noise"
        else:
            reason = "and the difference has no interval"
        return f"{subject} no better than equal weights: {figures}, {reason}."

    def _tables(self) -> list[TextTable]:
        names, rows = {"pruned": f"pruned to {self.k}"}, []
        for choice, score in self.scores.items():
            comparison = ["", ""]
            if choice != _BASELINE:
                difference, (low, high) = self.differences[choice], self.intervals[choice]
                comparison = [f"{difference:+.4f}", span(low, high)] if low <= high else ["-", "-"]
            rows.append([names.get(choice, choice.replace("_", " ")), figure(score), *comparison])
        title = f"{self.folds}-fold cross-validation"
        return [
            TextTable("Weights", [title, self.metric or "loss", "difference", "95% interval"], rows)
        ]


def cross_validate(
    predictions: Any,
    y: Any = None,
    *,
    loss: str,
    metric: str | Callable[..., float] | None = None,
    groups: Any = None,
    k: int | None = None,
    fit_weights: bool = True,
    sample_weight: Any = None,
    mask: Any = None,
    classes: Any = None,
    abstain: Any = None,
) -> CrossValidation:
    """Compare fitted weights with equal ones and with the best member, on five fixed folds.

    Each choice is made on four folds and predicts the fifth. The metric is then taken over all
    the samples, and the interval is the jackknife's, over blocks of samples or of groups.

    Parameters
    ----------
    predictions, y, loss, metric, sample_weight, classes, abstain
        As for ``fit_weights``.
    groups
        One label per sample, for samples that are not independent, such as one patient's. A group
        stays in one fold, and counts as one draw in the interval.
    k
        Also try ``prune``, to this many members.
    fit_weights
        Whether to try ``fit_weights`` on all the members.
    mask
        members x samples, true where the member did not train on the sample. Each sample is then
        judged by the members that held it out, and not at all if it has none.

    Returns
    -------
    CrossValidation
        Each choice's held-out score, and whether it beats equal weights.

    Examples
    --------
    >>> from diversa import ensemble
    >>> result = ensemble.cross_validate([[1] * 5, [-3] * 5], [0] * 5, loss="squared", metric="mae")
    >>> print(result)
    Fitted weights are better than equal weights: the held-out mae is 0.0000 against 1.0000.
    """
    given = unpacked(
        predictions,
        y,
        classes=classes,
        sample_weight=sample_weight,
        mask=mask,
        groups=groups,
        abstain=abstain,
    )
    criterion, kept = checked_criterion(given, loss, metric)
    m = criterion.shape[0]
    units = _shuffled_units(given.groups, given.y, kept)
    choices: dict[str, Callable[[Criterion], Array]] = {
        _BASELINE: lambda _: np.full(m, 1 / m),
        "best_member": lambda seen: np.eye(m)[seen.best_member()],
    }
    if fit_weights:
        choices["fitted_weights"] = lambda seen: best_weights(seen, None)
    if k is not None:
        choices["pruned"] = lambda seen: best_weights(seen, k)
    folds, blocks = units % _FOLDS, units % _BLOCKS
    outcomes = _held_out_outcomes(criterion, folds, choices)
    scores = {choice: criterion.judge(*outcome) for choice, outcome in outcomes.items()}
    without_a_block = {
        choice: np.array([criterion.judge(x, is_judged & (blocks != b)) for b in np.unique(blocks)])
        for choice, (x, is_judged) in outcomes.items()
    }
    higher_is_better = criterion.metric is not None and criterion.metric.is_higher_better
    differences, intervals, helps = {}, {}, {}
    for choice in list(choices)[1:]:
        difference = scores[choice] - scores[_BASELINE]
        if abs(difference) < 1e-9 * abs(scores[_BASELINE]):
            difference = 0.0  # round-off, as between identical members
        with np.errstate(invalid="ignore"):  # NaN if a loss is infinite
            margin = float(jackknife_margin(without_a_block[choice] - without_a_block[_BASELINE]))
        low, high = difference - margin, difference + margin
        differences[choice], intervals[choice] = difference, (low, high)
        helps[choice] = low > 0 if higher_is_better else high < 0
    return CrossValidation(
        loss=loss,
        metric=None if criterion.metric is None else criterion.metric.name,
        higher_is_better=higher_is_better,
        scores=scores,
        differences=differences,
        intervals=intervals,
        helps=helps,
        folds=int(folds.max()) + 1,
        k=k,
    )


def _shuffled_units(groups: Any, y: Any, kept: Array) -> Array:
    """For each kept sample, the number of its group, or else its own, in a fixed random order."""
    if groups is None:
        if len(kept) < _FOLDS:
            raise InputError(
                f"{len(kept)} samples are too few for {_FOLDS}-fold cross-validation. Pass more."
            )
        return np.random.default_rng(0).permutation(len(kept))
    name = argument("groups")
    with _checks.about(name):
        members = list(group_rows(groups).values())
    if len(groups) != len(y):
        raise InputError(
            name + f" has {len(groups):,} entries, but y has {len(y):,}. Pass one per sample."
        )
    codes = np.empty(len(y), int)
    for code, rows in enumerate(members):
        codes[rows] = code
    distinct, codes = np.unique(codes[kept], return_inverse=True)
    if len(distinct) < 2:
        raise InputError(name + " has only one group, so none can be held out. Pass several.")
    return np.random.default_rng(0).permutation(len(distinct))[codes]


def _held_out_outcomes(
    criterion: Criterion, folds: Array, choices: dict[str, Callable[[Criterion], Array]]
) -> dict[str, list[Array]]:
    """For each way to choose weights, every sample's outcome from a fit to the other folds."""
    parts: dict[str, list[tuple[Array, Array]]] = {choice: [] for choice in choices}
    count = int(folds.max()) + 1
    for fold in range(count):
        _progress.report("Cross-validating", fold, count)
        seen = criterion.of_samples(np.flatnonzero(folds != fold))
        new = criterion.of_samples(np.flatnonzero(folds == fold))
        for choice, choose in choices.items():
            parts[choice].append(new.outcomes(choose(seen)))
    back = np.argsort(np.argsort(folds, kind="stable"))  # from the folds' order to the samples'
    return {
        choice: [np.concatenate(x, axis=-1).take(back, axis=-1) for x in zip(*pairs, strict=True)]
        for choice, pairs in parts.items()
    }


def jackknife_margin(left_out: Array) -> Array:
    """Half of the interval. Row i of ``left_out`` is the statistic without the i-th block."""
    from scipy.special import stdtrit

    degrees = len(left_out) - 1
    return stdtrit(degrees, 0.975) * np.sqrt(degrees * np.var(left_out, axis=0))
