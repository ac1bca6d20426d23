"""Fitting an ensemble: one run per weight, each from the same start, and the run that is kept."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from torch import nn

from diversa._core._display import data_frame, for_json
from diversa._core._errors import DivergenceError, InputError, warn
from diversa.torch import _passes
from diversa.torch.ensembles._checkpoint import Checkpoint
from diversa.torch.ensembles._p2b import P2BLoss
from diversa.torch.ensembles._plan import TrainingPlan
from diversa.torch.ensembles._run import TrainingRun, snapshot

#: A run that is over, as a checkpoint stores it: its diversity ``weight``, its ``history``, and the
#: ``epoch`` that it kept, with that epoch's ``loss`` and its loss on each of the ``samples``. Only
#: a run that may be chosen has the model's ``weights``.
RunResult: TypeAlias = dict[str, Any]
# The attributes that shape a schedule. Resuming would silently replace new values by saved ones.
_SCHEDULE = (
    *("T_max", "T_0", "total_steps", "total_iters", "max_lrs", "milestones", "step_size"),
    *("gamma", "factor", "patience"),
)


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

    Notes
    -----
    A record's ``"train"`` and ``"validation"`` are measured in evaluation mode. They hold
    ``ensemble_loss``, ``member_loss``, ``member_losses``, ``diversity``, ``bound`` and ``gap``, as
    in ``diversa.ensemble.decompose``, and for classes the same under ``"vote"``. ``blind_loss`` is
    the loss of a guess that ignores the inputs. The record's ``"warning"`` is ``"collusion"``,
    ``"vanished"`` or None.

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
            {"weight": weight, "loss": for_json(self.losses.get(weight)), "history": history}
            for weight, history in self.histories.items()
        ]
        return {"weight": self.weight, "epoch": self.epoch, "verdict": self.verdict, "trials": runs}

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


def search(
    model: nn.Module, plan: TrainingPlan, path: "str | os.PathLike[str] | None", progress: bool
) -> Fit:
    """Train at each of the plan's weights, and leave the model as the chosen run left it."""
    _passes.check_materialized(model)
    # A checkpoint holds this state, and under "trial" the state of the run that is under way.
    state: dict[str, Any] = {
        "random": _passes.random_state(plan.loaders),
        "done": [],
        "start": snapshot(model) if len(plan.losses) > 1 else None,
    }
    run = TrainingRun(model, plan, plan.losses[0], state["random"])
    checkpoint = Checkpoint(path, _settings(run))
    state = checkpoint.load() or state
    run.random = state["random"]
    if (epoch := len(state.get("trial", {}).get("history", ()))) > plan.epochs:
        raise InputError(
            f"{path} is at epoch {epoch}, past epochs={plan.epochs}. Raise it, or use a new file."
        )
    results: list[RunResult] = state["done"]
    loaded = list(results)
    for loss in plan.losses[len(loaded) :]:
        if state["start"] is not None:
            run = _restarted(run, loss, state)
        diverged = not _train(run, state, checkpoint, progress)
        results.append(_result_of(run, diverged, results))
    if state.get("best"):  # an older checkpoint kept only the weights of its best run
        min(loaded, key=lambda result: result["loss"])["weights"] = state["best"]
    kept = chosen(results, is_cautious=plan.is_cautious)
    model.load_state_dict(kept["weights"])
    model.eval()
    fit = summary(results, kept, in_shares=run.loss._rule.is_non_negative)
    if len(plan.losses) > 1 and fit.weight and (symptom := run.symptom(fit.history[: fit.epoch])):
        warn(f"at the chosen weight of {fit.weight:g}, {symptom.advice}", UserWarning)
    return fit


def _restarted(earlier: TrainingRun, loss: P2BLoss, state: dict[str, Any]) -> TrainingRun:
    """A new run with this loss, from the model and the random state at the search's start."""
    model, plan = earlier.model, earlier.plan
    _passes.restore_random(state["random"], plan.loaders)
    model.load_state_dict(state["start"])
    run = TrainingRun(model, plan, loss, state["random"])
    if earlier.optimizer.param_groups[0] is run.optimizer.param_groups[0]:
        raise InputError(
            "optimizer gave the same optimiser or groups twice, so each weight would start "
            "where the last one ended. Build them inside the function."
        )
    return run


def _train(run: TrainingRun, state: dict[str, Any], checkpoint: Checkpoint, progress: bool) -> bool:
    """Take the run to its end. Return False if it diverged, and the search can do without it."""
    if "trial" in state:
        run.resume(state.pop("trial"))
    else:
        checkpoint.save(state | {"trial": run.state()})
    try:
        with _progress_bar(run, progress) as (after_step, after_epoch):
            while not run.finished:
                run.epoch(after_step)
                checkpoint.save(state | {"trial": run.state()})
                after_epoch()
    except DivergenceError:
        if len(run.plan.losses) == 1 or not run.loss.weight:
            raise
        return False
    return True


def _result_of(run: TrainingRun, diverged: bool, done: list[RunResult]) -> RunResult:
    """What is kept of a run that is over. ``done`` are the results at the lower weights."""
    result: RunResult = {"loss": math.inf} if diverged else dict(run.kept)
    weights = result.pop("weights", None) or run.weights
    # A lower weight with a loss as low is always preferred, so only then may this run be chosen.
    if all(result["loss"] < earlier["loss"] for earlier in done):
        result["weights"] = weights
    return result | {"weight": run.loss.weight, "history": run.history}


def _settings(run: TrainingRun) -> dict[str, Any]:
    """The settings that a checkpoint must share with the run that resumes it.

    The keys end an error's sentence: "comes from a run with another ...". The number of epochs may
    change if only one weight is tried.
    """
    plan, loss, model = run.plan, run.plan.losses[-1], run.model
    options = ("lr", "momentum", "betas", "weight_decay")
    groups = [[str(group.get(key)) for key in options] for group in run.optimizer.param_groups]
    leaves = [module for module in model.modules() if not list(module.children())]
    return {
        "model": [[name, *p.shape] for name, p in model.named_parameters()],
        "set of layers": [
            [type(m).__name__, m.p if isinstance(m, nn.Dropout) else 0] for m in leaves
        ],
        "seed": str(model._seed),
        "loss": [loss._rule.name, loss.tight, loss.unlabeled_weight],
        "weight": [each.weight for each in plan.losses],
        "number of epochs": plan.epochs if len(plan.losses) > 1 else None,
        "precision": str(plan.precision.dtype),
        "patience": plan.patience,
        "optimizer": [type(run.optimizer).__name__, groups],
        "scheduler": [
            *(type(run.scheduler).__name__, plan.interval),
            *(str(getattr(run.scheduler, key, None)) for key in _SCHEDULE),
        ],
        "set of loaders": [plan.steps, plan.validation is None, plan.unlabeled is None],
        "set of generators": len(_passes.random_state(plan.loaders)["loaders"]),
    }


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
            f'is {kept["loss"]:.4g}. To compare weights, pass validation data and weight="auto".'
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


@contextmanager
def _progress_bar(
    run: TrainingRun, shown: bool
) -> Iterator[tuple[Callable[[], None], Callable[[], None]]]:
    """Show the run's progress. It yields what to call after a step, and after an epoch."""
    if not shown:
        yield lambda: None, lambda: None
        return
    from rich import progress
    from rich.console import Console

    console, plan = Console(stderr=True, highlight=False), run.plan
    live = console.is_terminal or console.is_jupyter
    columns = progress.TextColumn("{task.description}"), progress.BarColumn(20)
    bar = progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=console, disable=not live
    )
    steps = plan.steps or 0
    task = bar.add_task(_status(run), total=steps * plan.epochs or None)
    bar.advance(task, steps * len(run.history))
    if run.history:
        console.print(f"going on from the checkpoint: {_status(run)}", soft_wrap=True)

    def show() -> None:
        bar.update(task, description=_status(run))
        if not live:  # a log file gets a line per epoch
            console.print(_status(run), soft_wrap=True)

    if live:
        bar.start()
    try:
        yield lambda: bar.advance(task), show
    finally:
        if live:
            bar.stop()


def _status(run: TrainingRun) -> str:
    text = f"weight {run.loss.weight:g}, epoch {len(run.history)}/{run.plan.epochs}"
    if run.history:
        record = run.history[-1]
        name = "validation" if "validation" in record else "train"
        text += f", {name} loss {record[name]['ensemble_loss']:.4g}"
    return text
