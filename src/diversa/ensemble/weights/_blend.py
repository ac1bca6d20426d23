"""A fitted way from the members' outputs to one prediction, and the decision at its end."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._metrics import Metric
from diversa.ensemble.weights._pool import fit_temperature, logits_of_mean, pooled

# Targets with up to this many different values may be rounded to.
_MOST_LEVELS = 256
# A mean is shrunk towards the middle, and a metric of agreement gains from undoing that.
_STRETCHES = np.array([1.0, 1.1, 1.2, 1.35, 1.5, 1.75])
# Offsets are these multiples of minus the log of the classes' shares. 1 makes them equally likely.
_TILTS = np.linspace(-0.5, 1.5, 17)
_THRESHOLDS = 41
_FEWEST_PER_CLASS = 8
# With this many samples of each, up to this many classes also get offsets of their own.
_PER_CLASS, _FEW_CLASSES = 200, 10
_OWN_STEPS = np.linspace(-1.5, 1.5, 13)


@dataclass(frozen=True, eq=False)
class Blend:
    weights: Array
    #: Whether the weights are a pool's, and not a mean's.
    is_pool: bool = False
    #: A pool's, per class or output.
    intercepts: Array = None
    #: It divides the logarithms of a mean's probabilities, or the shares of a vote.
    temperature: float | None = None
    #: Added to the classes' logits last. Of two classes, they are a threshold.
    offsets: Array = None
    #: The values to round to, after a stretch by this factor about the center.
    levels: Array = None
    stretch: float = 1.0
    center: float = 0.0

    def logits(self, combination: Combination) -> Array:
        """Before the offsets. For values, they are the values before rounding."""
        if not self.is_pool:
            scores = combination.scores(self.weights)
            if combination.kind == "values":
                return scores
            return logits_of_mean(combination, scores) / (self.temperature or 1)
        logits = pooled(combination, self.weights)
        return logits if self.intercepts is None else logits + self.intercepts[:, None]

    def scores(self, combination: Combination) -> Array:
        """Laid out as the combination's. A sample on which no weighted member votes has zeros."""
        if combination.kind == "values":
            return self.rounded(self.logits(combination))
        if not self.is_pool and self.temperature is None:
            return combination.scores(self.weights)
        return self.probabilities(combination, self.logits(combination))

    def probabilities(self, combination: Combination, logits: Array) -> Array:
        if self.offsets is not None:
            logits = logits + self.offsets[:, None]
        if combination.kind != "votes":
            return _softmax(logits)
        is_voted = combination.scores((self.weights != 0).astype(float)) > 0
        if self.offsets is None and self.intercepts is None:  # only an answer that was given wins
            logits = np.where(is_voted, logits, logits.min() - 1000)
        return _softmax(logits) * is_voted.any(axis=0)

    def rounded(self, values: Array) -> Array:
        if self.levels is None:
            return values
        stretched = self.center + self.stretch * (values - self.center)
        return self.levels[np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, stretched)]


def _softmax(logits: Array) -> Array:
    p = np.exp(logits - logits.max(axis=0), dtype=np.float64)
    return p / p.sum(axis=0)


def decision_for(combination: Combination, metric: Metric) -> str | None:
    """The name of the decision that this metric could gain from, on such data."""
    if metric.reads == "ranks":
        return None
    if combination.kind == "values":
        most = min(combination.truth.size / 5, _MOST_LEVELS)
        return "rounding" if 1 < len(np.unique(combination.truth)) <= most else None
    if metric.reads == "scores":
        return "temperature"
    if combination.slots is not None or combination.n < _FEWEST_PER_CLASS * combination.width:
        return None
    return "threshold" if combination.width == 2 else "offsets"


def calibrated(blend: Blend, combination: Combination) -> Blend:
    """With the temperature that makes its probabilities right. A pool has that already."""
    if blend.is_pool or combination.kind == "values":
        return blend
    return replace(
        blend, temperature=fit_temperature(combination, combination.scores(blend.weights))
    )


def decided(blend: Blend, combination: Combination, metric: Metric, decision: str) -> Blend:
    """A calibrated blend, with its decision fitted for the metric."""
    if decision == "temperature":
        return blend
    logits = blend.logits(combination)
    if decision == "rounding":
        levels, center = np.unique(combination.truth), float(combination.truth.mean())
        choices = [replace(blend, levels=levels, stretch=s, center=center) for s in _STRETCHES]
        return min(choices, key=lambda choice: metric.cost(combination, choice.rounded(logits)))

    raised = logits - logits.min() + 1  # only the winners count, and a score of 0 is no vote

    def cost(offsets: Array) -> float:
        return metric.cost(
            combination, raised + (offsets - offsets.min()).astype(raised.dtype)[:, None]
        )

    return replace(blend, offsets=_offsets(combination, logits, cost))


def _offsets(combination: Combination, logits: Array, cost: Callable[[Array], float]) -> Array:
    """A search along few directions, since a free offset for each class would fit the noise."""
    classes, sizes = combination.width, np.bincount(combination.truth, minlength=combination.width)
    offsets = np.zeros(classes)
    if classes == 2:
        # Thresholds are closest together where the rarer class is.
        margins, shares = logits[1] - logits[0], 1 / sizes[combination.truth]
        order = np.argsort(margins)
        ranks = np.linspace(0.01, 0.99, _THRESHOLDS) * shares.sum()
        cuts = np.unique([0, *margins[order[np.searchsorted(shares[order].cumsum(), ranks)]]])
        return _along(
            offsets,
            np.array([0.0, -1.0]),
            (cuts[1:] + cuts[:-1]) / 2 if cuts[1:].size else cuts,
            cost,
        )
    rarity = -np.log(
        np.bincount(combination.truth, combination.shares, classes) + 1 / combination.n
    )
    offsets = _along(offsets, rarity - rarity.mean(), _TILTS, cost)
    if classes <= _FEW_CLASSES:
        for direction in np.eye(classes)[sizes >= _PER_CLASS]:
            offsets = _along(offsets, direction, _OWN_STEPS, cost)
    return offsets


def _along(start: Array, direction: Array, steps: Array, cost: Callable[[Array], float]) -> Array:
    """The best step, once each is averaged with its neighbours. The shortest wins a tie."""
    costs = np.array([cost(start + step * direction) for step in steps])
    smooth = np.convolve(np.pad(costs, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    return start + steps[np.lexsort([np.abs(steps), smooth])[0]] * direction
