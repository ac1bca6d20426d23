"""The weights under which no sample is rarer than another."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, data_frame, fields_for_json, figure
from diversa._core._errors import EstimateWarning, argument, message, warn
from diversa.data.dataset._binding import bind
from diversa.explain._factor import Eigenpairs, Factor, Residuals, factor
from diversa.explain._pooling import similarity_on_host
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import LANCZOS_SIDE, Request, solve

_MOST_STEPS = 1000
# A weight may sink this far under the largest, in logarithms, and still come back in a few steps.
_DEEPEST = 25
# An approximate climb ends when this many steps have gained little.
_PATIENCE = 3
_SCORE_RTOL = 0.01


@dataclass(frozen=True, eq=False)
class Reweighting(Tabular):
    """The sample weights of the greatest Vendi score.

    Attributes
    ----------
    weights
        One per sample, summing to 1.
    score, original
        The score at these weights, and at equal ones.
    bound
        No weights score higher. With Nyström's features it may lie far above the best score.
    effective_samples
        ``1 / sum(weights**2)``: how many samples are left to learn from.
    method
        The solver that gave the features.
    exact
        False if the weights were found with an approximation of the kernel. The scores are still
        those of ``kernel``, as ``vendi`` gives them: exact, or estimated within 1%.
    kernel
        The kernel of these scores. Its bandwidth, and any centre, are those of equal weights.

    Examples
    --------
    >>> import diversa as dv
    >>> best = dv.reweight(["cat", "cat", "cat", "oak"])
    >>> round(best.original, 2), round(best.score, 2), round(best.effective_samples, 1)
    (1.75, 2.0, 3.0)
    """

    weights: Array = field(repr=False)
    score: float
    original: float
    bound: float
    effective_samples: float
    method: str
    exact: bool
    kernel: Kernel

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return fields_for_json(self) | self.kernel.to_record()

    def to_frame(self) -> Any:
        """A pandas frame with each sample's ``row`` and ``weight``."""
        return data_frame({"row": np.arange(len(self.weights)), "weight": self.weights})

    def _tables(self) -> list[TextTable]:
        rows = [
            ["score at equal weights", figure(self.original)],
            ["score at these weights", figure(self.score)],
            ["bound on any weights' score", figure(self.bound)],
            ["effective samples", figure(self.effective_samples)],
        ]
        caption = "Reweighting" if self.exact else "Reweighting (approximate)"
        return [TextTable(caption, ["", "value"], rows)]


def reweight(
    samples: Any,
    *,
    kernel: KernelLike = None,
    method: str = "auto",
    rtol: float = 0.01,
    rng: "int | np.random.Generator | None" = 0,
) -> Reweighting:
    """Weight the samples so that their Vendi score is within ``rtol`` of the highest possible.

    It repeats ``p <- p * rarity``, with momentum, until the largest rarity, which bounds the
    optimum, is that close. Outliers get the most weight, junk among them.

    Parameters
    ----------
    samples, kernel, method, rng
        As for ``rarity``.
    rtol
        How far under the bound the score may stay. Nyström's features cannot promise that: their
        climb ends when three steps gain less than half of it.

    Returns
    -------
    Reweighting
        The weights, and the score that they reach.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.reweight(["cat", "cat", "oak"]).weights.round(2)
    array([0.25, 0.25, 0.5 ])
    """
    rtol = _checks.positive(rtol, argument("rtol"))
    with bind(samples, kernel) as call:
        similarity = similarity_on_host(call.kernel, call.values)
        features = factor(similarity, method, rng).held()
    features.warn_if_chosen(method, "these weights and scores are")
    weights, logs, log_bound = _climb(features, math.log1p(rtol))
    score, original, bound = math.exp(max(logs)), math.exp(logs[0]), math.exp(log_bound)
    if features.residuals:
        # The climb exploits the approximation's errors, so the kernel itself judges its weights.
        equal = similarity.proportions()
        score, original = _score(similarity, weights, rng), _score(similarity, equal, rng)
        if score < original:
            weights, score = equal, original
        bound = _bound(features, features.residuals, 0.99 * weights + 0.01 * equal)
    elif bound > score * (1 + rtol):
        warn(
            message(
                "after {steps:,} steps the score is {score:.6g}, and the best weights may reach "
                "{bound:.6g}. Raise {rtol} to accept that.",
                steps=_MOST_STEPS,
                score=score,
                bound=bound,
                rtol=argument("rtol"),
            ),
            EstimateWarning,
        )
    return Reweighting(
        weights=weights,
        score=score,
        original=original,
        bound=max(bound, score),
        effective_samples=float(1 / (weights @ weights)),
        method=features.method,
        exact=features.faithful,
        kernel=features.kernel,
    )


def _climb(features: Factor, tolerance: float) -> tuple[Array, list[float], float]:
    """The best weights, the log score of every step, and the log of the lowest bound."""
    # Log weights: where the last step led, and where momentum carries that.
    reached = ahead = np.zeros(features.n)
    best, bound, gains_in_a_row = ahead, math.inf, 0
    scores: list[float] = []
    for _ in range(_MOST_STEPS):
        p = np.exp(ahead) / np.exp(ahead).sum()
        logs = features.log_rarities(p)
        scores.append(float(p @ logs))
        if scores[-1] == max(scores):
            best = p
        bound = min(bound, float(logs.max()))
        if bound - max(scores) <= tolerance:
            break
        # Approximate rarities need never level out, so that climb ends when it stops gaining.
        earlier_best = max(scores[:-_PATIENCE], default=-math.inf)
        if not features.exact and max(scores) - earlier_best <= tolerance / 2:
            break
        _progress.report(f"Reweighting: within {math.expm1(bound - max(scores)):.1%}")
        has_gained = scores[-1] == max(scores[-2:])
        gains_in_a_row = gains_in_a_row + 1 if has_gained else 0  # an overshoot ends the momentum
        step = ahead + logs - logs.max()
        ahead = step + gains_in_a_row / (gains_in_a_row + 3) * (step - reached)
        ahead = np.maximum(ahead - ahead.max(), -_DEEPEST)
        reached = np.maximum(step - step.max(), -_DEEPEST)
    return best, scores, bound


def _score(similarity: Similarity, weights: Array, rng: Any) -> float:
    """The score at these weights, under the bandwidth or the centre of equal ones."""
    weighted = copy.copy(similarity)
    weighted.weights = weights
    method = "lanczos" if similarity.n > LANCZOS_SIDE else "auto"
    request = Request.checked(1, method, None, _SCORE_RTOL, rng)
    return float(solve(weighted, request, None).vendi())


def _bound(features: Factor, residuals: Residuals, p: Array) -> float:
    """An upper bound on any weights' score under the kernel itself. Any positive p gives one.

    Setting the features and each neighborhood's residuals at right angles to one another can only
    raise a score. The largest rarity bounds the highest score of what results.
    """
    from scipy.special import entr

    logs = features.own_log_rarities(p)
    merged = residuals.merged(p)

    def largest(pairs: Eigenpairs) -> float:
        of_residuals = np.square(pairs.vectors) @ entr(pairs.values) / merged[pairs.rows]
        return float(np.max(logs[pairs.rows] + of_residuals))

    return min(math.exp(max(residuals.eigenpairs(p, largest))), int(np.count_nonzero(merged)))
