"""Choosing among the runs at several weights, and saying what they show."""

import math
from typing import Any, TypeAlias

from diversa.torch.ensembles._fit import Fit

#: A run that is over, as a checkpoint stores it: its diversity ``weight``, its ``history``, and the
#: ``epoch`` that it kept, with that epoch's ``loss`` and its loss on each of the ``samples``. Only
#: a run that may be chosen has the model's ``weights``.
RunResult: TypeAlias = dict[str, Any]


def chosen(runs: list[RunResult], *, is_cautious: bool) -> RunResult:
    """The best run. If cautious, the run of the smallest weight within a standard error of it."""
    best = min(runs, key=lambda run: run["loss"])  # a tie goes to the lowest weight
    if not is_cautious:
        return best
    for run in runs:
        if "weights" in run and run["loss"] - best["loss"] <= _standard_error(run, best):
            return run
    return best


def summary(runs: list[RunResult], kept: RunResult, *, in_shares: bool) -> Fit:
    """The result of the fit. ``in_shares`` lets a gain be stated as a share of the loss."""
    validated = "validation" in kept["history"][0]
    if len(runs) == 1:
        verdict = (
            f"At weight {kept['weight']:g}, the {'validation' if validated else 'training'} loss "
            f'is {kept["loss"]:.4g}. To compare with an ordinary ensemble, pass weight="auto".'
        )
    else:
        best = min(runs[1:], key=lambda run: run["loss"])
        verdict = _comparison(runs[0], kept if kept["weight"] else best, kept, in_shares)
        if kept["weight"] and kept is not best:
            verdict += (
                f" Weight {best['weight']:g} reached {best['loss']:.4g}, which is within a "
                "standard error of that."
            )
        if diverged := [f"{run['weight']:g}" for run in runs if math.isinf(run["loss"])]:
            verdict += f" Training diverged at weight {', '.join(diverged)}."
    if kept["weight"]:
        verdict += " This weight inflates the members' disagreement: do not read it as uncertainty."
    losses = {run["weight"]: run["loss"] for run in runs if validated}
    histories = {run["weight"]: run["history"] for run in runs}
    return Fit(kept["weight"], kept["epoch"], verdict, losses, histories)


def _comparison(ordinary: RunResult, rival: RunResult, kept: RunResult, in_shares: bool) -> str:
    figures = (
        f"the validation loss is {rival['loss']:.4g} at weight {rival['weight']:g}, and "
        f"{ordinary['loss']:.4g} for an ordinary ensemble"
    )
    gain = ordinary["loss"] - rival["loss"]
    if kept is ordinary:
        reason = " The difference is within a standard error." if gain > 0 else ""
        return f"Training for diversity does not help here: {figures}, which is kept.{reason}"
    size = f"The gain of {gain / ordinary['loss']:.1%}" if in_shares else f"The gain of {gain:.3g}"
    if gain > 2 * _standard_error(ordinary, rival) > 0:
        return f"Training for diversity helps here: {figures}. {size} is over two standard errors."
    return f"Training for diversity may help here: {figures}. {size} is within sampling noise."


def _standard_error(one: RunResult, other: RunResult) -> float:
    """The standard error of the difference in loss, paired by sample, or 0 without pairs."""
    first, second = one.get("samples", ()), other.get("samples", ())
    if not len(first) == len(second) > 1:
        return 0.0
    return float((first - second).std()) / math.sqrt(len(first))
