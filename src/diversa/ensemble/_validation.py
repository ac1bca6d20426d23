"""Cross-validation of a choice of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, data_frame, figure, for_json, span
from diversa._core._errors import InputError, argument
from diversa._core._labels import group_rows
from diversa.ensemble._criteria import Criterion, Tally, checked_criterion, tie_breaking_weights
from diversa.ensemble.files._arguments import unpacked

_FOLDS = 5
# The jackknife leaves out each of this many blocks of samples, or of groups.
_BLOCKS = 40
BASELINE = "equal_weights"
_WORDS = {
    "best_member": "the best member",
    "log_pool": "the logarithmic pool",
    "linear_pool": "the linear pool",
    "threshold": "a threshold",
    "temperature": "a temperature",
}


class Scored(NamedTuple):
    """A held-out score, and its value without each block of the samples."""

    value: float
    left_out: Array

    @classmethod
    def of(cls, tally: Tally, blocks: Array, is_judged: Array) -> "Scored":
        left_out = [
            tally(is_judged & (blocks != int(block)))
            for block in np.flatnonzero(np.bincount(blocks))
        ]
        return cls(tally(is_judged), np.array(left_out))

    def minus(self, other: "Scored") -> tuple[float, float]:
        """The difference, and its standard error, which is NaN if a score is infinite."""
        difference = self.value - other.value
        if abs(difference) < 1e-9 * abs(other.value):
            difference = 0.0  # round-off, as between identical members
        with np.errstate(invalid="ignore"):
            return difference, float(_standard_error(self.left_out - other.left_out))

    def interval(self, other: "Scored") -> tuple[float, float]:
        """A 95% interval on the difference."""
        difference, error = self.minus(other)
        margin = _quantile(len(self.left_out)) * error
        return difference - margin, difference + margin


class Folds(NamedTuple):
    """Each sample's fold, and its block for the jackknife. A group stays together."""

    folds: Array
    blocks: Array

    @classmethod
    def of(cls, units: Array) -> "Folds":
        return cls(units % _FOLDS, (units % _BLOCKS).astype(np.int8))

    @property
    def n_folds(self) -> int:
        return int(self.folds.max()) + 1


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
        or ``"pruned"`` or both. A ``Combiner``'s has every choice that ``fit`` tried.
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
            f"{figure(self.scores[BASELINE])}"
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
            if choice != BASELINE:
                difference, (low, high) = self.differences[choice], self.intervals[choice]
                comparison = [f"{difference:+.4f}", span(low, high)] if low <= high else ["-", "-"]
            name = names.get(choice, choice.replace("_", " ").replace("+", " + "))
            rows.append([name, figure(score), *comparison])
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
    if given.groups is None and len(kept) < _FOLDS:
        raise InputError(
            f"{len(kept)} samples are too few for {_FOLDS}-fold cross-validation. Pass more."
        )
    split = Folds.of(shuffled_units(given.groups, given.y, kept))
    choices: dict[str, Callable[[Criterion], Array]] = {
        BASELINE: lambda _: np.full(m, 1 / m),
        "best_member": lambda seen: np.eye(m)[seen.best_member()],
    }
    if fit_weights:
        choices["fitted_weights"] = lambda seen: tie_breaking_weights(seen, None)
    if k is not None:
        choices["pruned"] = lambda seen: tie_breaking_weights(seen, k)
    outcomes = _held_out_outcomes(criterion, split.folds, choices)
    scored = {
        choice: Scored.of(criterion.judge(x), split.blocks, is_judged)
        for choice, (x, is_judged) in outcomes.items()
    }
    return compared(scored, criterion, loss, split.n_folds, k)


def in_words(choice: str) -> str:
    """Such as "the best member and rounding"."""
    return " and ".join(_WORDS.get(part, part.replace("_", " ")) for part in choice.split("+"))


def compared(
    scored: dict[str, Scored], criterion: Criterion, loss: str, folds: int, k: int | None = None
) -> CrossValidation:
    higher_is_better = criterion.metric is not None and criterion.metric.is_higher_better
    baseline = scored[BASELINE]
    others = {choice: score for choice, score in scored.items() if choice != BASELINE}
    intervals = {choice: score.interval(baseline) for choice, score in others.items()}
    return CrossValidation(
        loss=loss,
        metric=None if criterion.metric is None else criterion.metric.name,
        higher_is_better=higher_is_better,
        scores={choice: score.value for choice, score in scored.items()},
        differences={choice: score.minus(baseline)[0] for choice, score in others.items()},
        intervals=intervals,
        helps={
            c: low > 0 if higher_is_better else high < 0 for c, (low, high) in intervals.items()
        },
        folds=folds,
        k=k,
    )


def shuffled_units(groups: Any, y: Any, kept: Array) -> Array:
    """For each kept sample, the number of its group, or else its own, in a fixed random order."""
    if groups is None:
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
    return _quantile(len(left_out)) * _standard_error(left_out)


def _standard_error(left_out: Array) -> Array:
    return np.sqrt((len(left_out) - 1) * np.var(left_out, axis=0))


def _quantile(blocks: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(blocks - 1, 0.975))
