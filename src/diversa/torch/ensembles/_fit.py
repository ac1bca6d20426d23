"""What fitting an ensemble found: the run that is kept, and what the runs show."""

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from diversa._core._display import data_frame, for_json


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of ``Ensemble.fit``. It prints as its verdict.

    Attributes
    ----------
    weight, epoch
        The diversity weight and the epoch whose model the ensemble now holds.
    verdict
        In words, whether that weight beat an ordinary deep ensemble.
    losses
        By weight tried, the ensemble's validation loss: infinite if training diverged. Empty
        without validation data.
    history, histories
        A record per epoch: at the chosen weight, and by weight tried.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import Ensemble
    >>> ensemble = Ensemble(lambda: torch.nn.Linear(3, 1), 2, seed=0)
    >>> batches = [(torch.eye(3), torch.ones(3, 1))]
    >>> fit = ensemble.fit(batches, loss="squared", weight=0.5, epochs=2, progress=False)
    >>> fit.weight, fit.epoch, len(fit.history)
    (0.5, 2, 2)
    """

    weight: float
    epoch: int
    verdict: str
    losses: dict[float, float]
    histories: dict[float, list[dict[str, Any]]] = field(repr=False)

    @property
    def history(self) -> list[dict[str, Any]]:
        """A record per epoch, at the weight that was kept."""
        return self.histories[self.weight]

    def __str__(self) -> str:
        return self.verdict

    def to_dict(self) -> dict[str, Any]:
        """Everything, ready for strict JSON."""
        runs = [
            {
                "weight": weight,
                "loss": for_json(self.losses.get(weight)),
                "history": history,
            }
            for weight, history in self.histories.items()
        ]
        return {
            "weight": self.weight,
            "epoch": self.epoch,
            "verdict": self.verdict,
            "trials": runs,
        }

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row per weight and epoch.

        Figures have columns such as ``validation_ensemble_loss`` and ``train_vote_diversity``.
        Each member's own loss is only in ``histories``.
        """
        rows = [
            {"weight": weight} | _flattened(record)
            for weight, history in self.histories.items()
            for record in history
        ]
        names = dict.fromkeys(name for row in rows for name in row)
        return data_frame({name: [row.get(name) for row in rows] for name in names})


def _flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}_")
        elif not isinstance(value, list):
            flat[prefix + name] = value
    return flat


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
