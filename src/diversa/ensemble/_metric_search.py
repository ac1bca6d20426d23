"""Weights for a metric that is not convex. Neither search can prove that it found the best."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble._blend import Blend
from diversa.ensemble._objectives import Objective, Solution
from diversa.ensemble._simplex import minimize_over_softmax

#: A function of a blend and its scores that gives the number to minimise.
Cost = Callable[[Blend, Array], float]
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


class _Candidate(NamedTuple):
    cost: float
    weights: Array


class _Search(Objective):
    def __init__(self, blend: Blend, cost: Cost) -> None:
        self.pool_size, self._blend, self._cost = len(blend), blend, cost

    def screening_costs(self, fit: Solution, share: float) -> Array:
        weights = np.zeros(self.pool_size)
        weights[list(fit.members)] = fit.weights
        return self._costs(self._blend, weights, np.full(self.pool_size, share))

    def _costs(self, blend: Blend, weights: Array, steps: Array) -> Array:
        """For each member, the cost after its step from these weights towards it."""
        return np.array([self._cost(blend, scores) for scores in blend.moves(weights, steps)])

    def _judged(self, blend: Blend, weights: Array) -> _Candidate:
        return _Candidate(self._cost(blend, blend.scores(weights)), weights)

    def _selected(self, blend: Blend) -> Array:
        """The best stage of greedy selection with replacement (Caruana et al. 2004)."""
        m, stages = len(blend), []
        weights = np.full(m, 1 / m)
        for size in range(1, _GREEDY_STEPS + 1):
            costs = self._costs(blend, weights, np.full(m, 1 / size))
            weights = (1 - 1 / size) * weights + np.eye(m)[costs.argmin()] / size
            stages.append(_Candidate(costs.min(), weights))
        return _best(stages).weights


class SmoothedSearch(_Search):
    """Descend a smooth surrogate of the metric, and keep the result unless a simpler one is better.

    The simpler ones are equal weights, the best member and greedy selection. The last can win on
    few samples, or among a few voters, where small changes move no vote and the surrogate is flat.
    """

    def __init__(self, blend: Blend, cost: Cost, surrogate: Surrogate) -> None:
        super().__init__(blend, cost)
        self._surrogate = surrogate

    def fit(self, members: tuple[int, ...]) -> Solution:
        blend, m = self._blend.of_members(members), len(members)
        equal = self._judged(blend, np.full(m, 1 / m))
        if m == 1:
            return Solution(equal.cost, members, equal.weights)
        smooth = self._judged(blend, self._descended(blend, equal.weights))
        subsample = blend.of_samples(np.arange(0, blend.n, math.ceil(blend.n / _GREEDY_SAMPLES)))
        greedy = self._judged(blend, self._selected(subsample))
        best_member = self._costs(blend, equal.weights, np.ones(m)).argmin()
        candidates = [smooth, equal, greedy, self._judged(blend, np.eye(m)[best_member])]
        if greedy.cost < smooth.cost:
            start = 0.8 * greedy.weights + 0.2 * equal.weights
            candidates.insert(1, self._judged(blend, self._descended(blend, start)))
        best = _best(candidates)
        return Solution(best.cost, members, best.weights)

    def _descended(self, blend: Blend, start: Array) -> Array:
        penalty = _KL_PENALTY * (blend.shares @ blend.shares)

        def smooth(weights: Array) -> tuple[float, Array]:
            scores, logs = blend.scores(weights), np.log(weights * len(weights))
            value, slope = self._surrogate(scores)
            gradient = blend.gradient(weights, scores, slope)
            value += penalty * weights @ logs
            return _SCALE * value, _SCALE * (gradient + penalty * logs)

        _, weights = minimize_over_softmax(smooth, start, maxiter=_ITERATIONS, ftol=1e-5)
        weights[weights < 1e-4 * weights.max()] = 0  # a softmax never quite drops a member
        return weights / weights.sum()


class GreedySearch(_Search):
    """Greedy selection, and then ever smaller steps towards members and away from them."""

    def fit(self, members: tuple[int, ...]) -> Solution:
        blend, m = self._blend.of_members(members), len(members)
        best, step = self._judged(blend, np.full(m, 1 / m)), 1 / 16
        if m == 1:
            return Solution(best.cost, members, best.weights)
        best = _best([best, self._judged(blend, self._selected(blend))])
        for _ in range(_FINE_STEPS):
            moved = _best(self._neighbors(blend, best, step))
            if moved.cost < best.cost - 1e-12 * abs(best.cost):
                best = moved
            elif (step := step / 2) < 1 / 512:
                break
        return Solution(best.cost, members, best.weights)

    def _neighbors(self, blend: Blend, start: _Candidate, step: float) -> list[_Candidate]:
        """The weights after the single best step, and after all helpful steps at three lengths."""
        weights, m = start.weights, len(blend)
        # A step away from a member ends where its weight is 0.
        room = np.divide(weights, 1 - weights, out=np.zeros(m), where=weights < 1 - 1e-9)
        both_ways = np.stack([np.full(m, step), -np.minimum(room, step)])
        costs = np.stack([self._costs(blend, weights, steps) for steps in both_ways])
        steps = both_ways[costs.argmin(axis=0), np.arange(m)]
        gains = start.cost - costs.min(axis=0)
        single, together = steps * np.eye(m)[gains.argmax()], steps * (gains > 0)
        neighbors = []
        for taken in (single, together, together / 2, together / 4):
            moved = (1 - taken.sum()) * weights + taken
            moved[moved < 1e-12] = 0
            neighbors.append(self._judged(blend, moved / moved.sum()))
        return neighbors


def _best(candidates: list[_Candidate]) -> _Candidate:
    """The candidate of the lowest cost. The first wins a tie."""
    return min(candidates, key=lambda candidate: candidate.cost)
