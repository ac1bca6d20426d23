"""One run per weight, each from the same start, with a checkpoint after every epoch."""

import math
import os
from typing import Any

from torch import nn

from diversa._core._errors import DivergenceError, InputError, warn
from diversa.torch import _isolation
from diversa.torch.ensembles import _verdict
from diversa.torch.ensembles._checkpoint import Checkpoint
from diversa.torch.ensembles._fit import Fit
from diversa.torch.ensembles._p2b import P2BLoss
from diversa.torch.ensembles._plan import TrainingPlan
from diversa.torch.ensembles._progress import progress_bar
from diversa.torch.ensembles._run import TrainingRun, snapshot
from diversa.torch.ensembles._verdict import RunResult

# The attributes that shape a schedule. Resuming would silently replace new values by saved ones.
_SCHEDULE = (
    *("T_max", "T_0", "total_steps", "total_iters", "max_lrs", "milestones", "step_size"),
    *("gamma", "factor", "patience"),
)


def search(
    model: nn.Module, plan: TrainingPlan, path: "str | os.PathLike[str] | None", progress: bool
) -> Fit:
    """Train at each of the plan's weights, and leave the model as the chosen run left it."""
    _isolation.check_materialized(model)
    # A checkpoint holds this state, and under "trial" the state of the run that is under way.
    state: dict[str, Any] = {
        "random": _isolation.random_state(plan.loaders),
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
    chosen = _verdict.chosen(results, is_cautious=plan.is_cautious)
    model.load_state_dict(chosen["weights"])
    model.eval()
    fit = _verdict.summary(results, chosen, in_shares=run.loss._rule.is_non_negative)
    if len(plan.losses) > 1 and fit.weight:
        symptom = run.symptom(fit.history[: fit.epoch])
        if symptom is not None:
            warn(f"at the chosen weight of {fit.weight:g}, {symptom.advice}", UserWarning)
    return fit


def _restarted(earlier: TrainingRun, loss: P2BLoss, state: dict[str, Any]) -> TrainingRun:
    """A new run with this loss, from the model and the random state at the search's start."""
    model, plan = earlier.model, earlier.plan
    _isolation.restore_random(state["random"], plan.loaders)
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
        with progress_bar(run, progress) as (after_step, after_epoch):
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
        "set of generators": len(_isolation.random_state(plan.loaders)["loaders"]),
    }
