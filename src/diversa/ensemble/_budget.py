"""What the members cost, and the best panel that each budget buys."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import to_numpy
from diversa._core._errors import InputError, argument
from diversa.data._reading import listing
from diversa.ensemble._choice import Budget, Choice, Fitter, Trials, shortfall
from diversa.ensemble._combiner import Panel
from diversa.ensemble._validation import Scored
from diversa.ensemble.files._weights import counterparts
from diversa.ensemble.inputs._members import Members
from diversa.ensemble.weights._subsets import fits

# The budgets at which a panel is chosen, for the curve of the metric against the cost.
_BUDGETS = 14


def checked_budget(costs: Any, budget: float | None, members: Members) -> Budget | None:
    if costs is None and budget is None:
        return None
    name = argument("costs")
    if hasattr(costs, "keys") and (members.keys or isinstance(costs, Mapping)):
        keys = [str(key) for key in members.keys or range(members.count)]
        by_name = {str(key): costs[key] for key in costs.keys()}  # noqa: SIM118
        names = counterparts(keys, by_name)
        if missing := [key for key in keys if key not in names]:
            raise InputError(
                name + f" has none for {listing(missing)}. Give every member a cost, by its name."
            )
        costs = [by_name[names[key]] for key in keys]
    if costs is None:
        costs = np.ones(members.count)
    costs = to_numpy(_checks.amounts(costs, name, "Use prices or times"))
    if costs.shape != (members.count,):
        raise InputError(
            name + f" has shape {costs.shape}, but there are {members.count:,} members. "
            "Pass one cost per member."
        )
    most = math.inf if budget in (None, math.inf) else _checks.positive(budget, argument("budget"))
    if not fits(costs.min(), most):
        raise InputError(
            argument("budget") + f" is {most:g}, but the cheapest member costs {costs.min():g}. "
            "Raise it."
        )
    return Budget(costs, most)


def panels(trials: Trials, fitter: Fitter, choice: Choice, names: list[str]) -> list[Panel]:
    """The best panel at each of several budgets, from the cheapest."""
    assert fitter.budget is not None
    costs, top = fitter.budget.costs, min(fitter.budget.most, fitter.budget.costs.sum())
    lowest = min(costs[costs > 0].min(initial=top), top)
    budgets = [costs.min(), *(np.geomspace(lowest, top, _BUDGETS) if top else ())]
    panels = {fitter.panel(most, choice.way) for most in budgets}
    priced = sorted((float(costs[list(members)].sum()), members) for members in panels)
    is_higher_better = fitter.criterion.metric.is_higher_better
    front: list[tuple[float, list[str], Scored]] = []
    for cost, members in priced:
        score = trials.score(choice, cost)
        if not front or shortfall(front[-1][2], score, is_higher_better) > 0:
            front.append((cost, [names[i] for i in members], score))
    return [Panel(cost, listed, x.value, *x.interval(front[-1][2])) for cost, listed, x in front]
