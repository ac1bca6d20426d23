"""The search for the best few members at each cost."""

from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._metrics import Metric
from diversa.ensemble.weights._objectives import LeastSquares, Solution
from diversa.ensemble.weights._searches import least_squares, sketched

# The subsets of each size that the search goes on from.
_BEAM = 12


class Subset(NamedTuple):
    #: Its metric as a number to minimise, and then its squared error. Subsets sort by these.
    loss: float
    squared_error: float
    cost: float
    members: tuple[int, ...]


def fits(cost: Array, budget: float) -> Array:
    """Costs that add up to the budget on paper must be within it."""
    return cost <= budget * (1 + 1e-9)


def good_subsets(
    combination: Combination, metric: Metric, costs: Array, budget: float
) -> list[Subset]:
    """Subsets within the budget, the best first. Each affordable member alone is among them.

    A beam search adds one member at a time. It goes by the squared error, which takes no pass over
    the samples, and which rewards a second voter though only a third can change the vote.
    """
    squares = least_squares(combination)
    level = [squares.fit((member,)) for member in np.flatnonzero(fits(costs, budget)).tolist()]
    found = []
    while level:
        found += level
        level = [squares.fit(members) for members in _extensions(squares, level, costs, budget)]
    return sorted(
        Subset(
            sketched(combination, metric.cost, fit).cost,
            fit.value,
            float(costs[list(fit.members)].sum()),
            fit.members,
        )
        for fit in found
    )


def _extensions(
    squares: LeastSquares, level: list[Solution], costs: Array, budget: float
) -> list[tuple[int, ...]]:
    """The most promising subsets with one more member, at all costs."""
    errors: dict[tuple[int, ...], float] = {}
    for fit in level:
        members = list(fit.members)
        # The error after the best step from these weights towards each member.
        own = fit.weights @ squares.matrix[np.ix_(members, members)] @ fit.weights
        slope = own - squares.matrix[:, members] @ fit.weights
        curvature = (squares.matrix.diagonal() - own + 2 * slope).clip(1e-300)
        steps = (slope / curvature).clip(0, 1)
        after = own - steps * (2 * slope - steps * curvature)
        helps = (after < own * (1 - 1e-6)) & fits(costs[members].sum() + costs, budget)
        helps[members] = False
        for new in np.flatnonzero(helps).tolist():
            subset = tuple(sorted([*members, new]))
            errors[subset] = min(after[new], errors.get(subset, np.inf))
    subsets = sorted(errors, key=errors.__getitem__)
    prices = np.array([costs[list(subset)].sum() for subset in subsets])
    # The front holds each subset that is cheaper than every better one.
    front = np.flatnonzero(prices < np.minimum.accumulate(np.append(np.inf, prices))[:-1])
    spread = front[np.linspace(0, len(front) - 1, min(len(front), _BEAM)).round().astype(int)]
    return [subsets[i] for i in dict.fromkeys([*spread, *range(min(len(subsets), _BEAM // 2))])]
