"""The searches for weights, where a metric is not convex."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._objectives import (
    LeastSquares,
    Objective,
    Solution,
    minimize_over_softmax,
    pair_losses,
    residual_pair_sums,
)
from diversa.ensemble.weights._sums import agreements, gram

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


def least_squares(combination: Combination) -> LeastSquares:
    """The squared error of the mean. A vote counts as a probability of 1, and a gap as none."""
    mask, counts = combination.mask, combination.counts
    if combination.kind != "votes":
        residuals = combination.outputs - combination.targets[-combination.outputs.shape[1] :]
        return LeastSquares(
            pair_losses(residual_pair_sums, residuals.transpose(0, 2, 1), mask, counts)
        )
    # Two residuals share the true class if neither has it, and one more if they err alike.
    errors = combination.errors()
    neither = pair_losses(_both, errors, mask, counts)
    is_wrong = errors & (combination.outputs >= 0) & (True if mask is None else mask)
    own_codes = -1 - np.arange(len(combination), dtype=np.int32)[:, None]
    alike = agreements(np.where(is_wrong, combination.outputs, own_codes), counts)
    np.fill_diagonal(alike, gram(is_wrong, counts).diagonal())
    return LeastSquares(neither._replace(losses=neither.losses + alike / neither.counts.clip(1e-9)))


def _both(are_true: Array, mask: Array) -> Array:
    return gram(are_true if mask is None else are_true * mask)


class _Candidate(NamedTuple):
    cost: float
    weights: Array


def sketched(combination: Combination, cost: Cost, squares: Solution) -> _Candidate:
    """The better of some members' least-squares weights and equal ones."""
    part, m = combination.of_members(squares.members), len(squares.members)
    choices = [squares.weights, np.full(m, 1 / m)] if m > 1 else [squares.weights]
    return _best([_Candidate(cost(part, part.scores(weights)), weights) for weights in choices])


class _MetricSearch(Objective):
    """Weights for a metric that is not convex. No search can prove that it found the best."""

    finalists = 6

    def __init__(self, combination: Combination, cost: Cost) -> None:
        self.pool_size, self._combination, self._cost = len(combination), combination, cost

    @cached_property
    def _least_squares(self) -> LeastSquares:
        return least_squares(self._combination)

    def sketch(self, members: tuple[int, ...]) -> Solution:
        squares = self._least_squares.fit(members)
        best = sketched(self._combination, self._cost, squares)
        return Solution(best.cost, members, best.weights)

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
        greedy = self._judged(combination, self._selected(combination.thinned(_GREEDY_SAMPLES)))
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

    def __init__(self, combination: Combination, cost: Cost, *, refines: bool) -> None:
        super().__init__(combination, cost)
        self._fine_steps = _FINE_STEPS if refines else 0

    def fit(self, members: tuple[int, ...]) -> Solution:
        combination, m = self._combination.of_members(members), len(members)
        best, step = self._judged(combination, np.full(m, 1 / m)), 1 / 16
        if m == 1:
            return Solution(best.cost, members, best.weights)
        best = _best([best, self._judged(combination, self._selected(combination))])
        for _ in range(self._fine_steps):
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
