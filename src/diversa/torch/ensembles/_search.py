"""One run per weight, each from the same start, with a checkpoint after every epoch.

The checkpoint is a NumPy ``.npz`` archive with no pickles in it. ``header`` is JSON in UTF-8, with
``format``, ``version``, the run's ``settings`` and its ``state``. In the state, whatever JSON
lacks is an object that names its kind, and each tensor is an entry of raw bytes.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from diversa._core._errors import DivergenceError, InputError, warn
from diversa.storage._archives import SavedFormat
from diversa.storage._atomic import writing
from diversa.torch import _isolation
from diversa.torch.ensembles import _fit
from diversa.torch.ensembles._fit import Fit, RunResult
from diversa.torch.ensembles._p2b import P2BLoss
from diversa.torch.ensembles._plan import TrainingPlan
from diversa.torch.ensembles._run import TrainingRun, snapshot

FORMAT = SavedFormat(
    "diversa.checkpoint",
    version=1,
    complaint="is not a checkpoint of Ensemble.fit, or it is damaged. It was left as it is. "
    "Name another file to start again.",
    compact=True,
)


class Checkpoint:
    def __init__(self, path: "str | os.PathLike[str] | None", settings: dict[str, Any]) -> None:
        if path is not None and not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be a file's path, not a {type(path).__name__}.")
        self._path = None if path is None else os.path.abspath(os.path.expanduser(path))
        self._settings = settings

    def save(self, state: dict[str, Any]) -> None:
        if self._path is None:
            return
        arrays: dict[str, Any] = {}
        header = {"settings": self._settings, "state": _encoded(state, arrays, {})}
        with writing(self._path):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
        FORMAT.save(self._path, header, arrays)

    def load(self) -> dict[str, Any] | None:
        """The saved state, or None if there is no file yet."""
        if self._path is None or not os.path.exists(self._path):
            return None
        with FORMAT.open(self._path) as (header, arrays):
            self._check_settings(header["settings"])
            return dict(_decoded(header["state"], arrays))

    def _check_settings(self, settings: dict[str, Any]) -> None:
        for name, saved in settings.items():
            if saved != self._settings[name]:
                raise InputError(
                    f"{self._path} comes from a run with another {name}. Use that run's settings "
                    "to go on with it, or name another file to start again."
                )


def _encoded(value: Any, arrays: dict[str, Any], seen: dict[int, Any]) -> Any:
    """The value as JSON, with its tensors and arrays moved to ``arrays``.

    ``seen`` holds the keys of the tensors so far, so that one that occurs twice is stored once.
    """
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        if id(value) not in seen:
            seen[id(value)] = key = f"array_{len(arrays)}"
            arrays[key] = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        dtype = str(value.dtype).removeprefix("torch.")
        return {"tensor": seen[id(value)], "dtype": dtype, "shape": list(value.shape)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        key = f"array_{len(arrays)}"
        arrays[key] = value
        return {"array": key}
    if isinstance(value, Mapping):
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return {"fields": {k: _encoded(v, arrays, seen) for k, v in value.items()}}
        pairs = [[_encoded(x, arrays, seen) for x in pair] for pair in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    if isinstance(value, list | tuple):
        items = [_encoded(item, arrays, seen) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    raise InputError(
        f"the state of the model, optimiser or scheduler holds a {type(value).__name__}, which "
        "only a pickle could store. Leave it out of their state_dict(), or drop checkpoint=."
    )


def _decoded(value: Any, archive: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item, archive) for item in value]
    match value:
        case {"fields": fields}:
            return {key: _decoded(item, archive) for key, item in fields.items()}
        case {"float": text}:
            return float(text)
        case {"tensor": key, "dtype": name, "shape": shape}:
            raw, dtype = torch.from_numpy(archive[key]), vars(torch)[name]
            flat = raw.view(dtype) if len(raw) else torch.empty(0, dtype=dtype)
            return flat.view(shape)
        case {"array": key}:
            return archive[key]
        case {"tuple": items}:
            return tuple(_decoded(items, archive))
        case {"dict": pairs}:
            return dict(_decoded(pairs, archive))
        case {"counter": pairs}:
            return Counter(dict(_decoded(pairs, archive)))
    return value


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
    chosen = _fit.chosen(results, is_cautious=plan.is_cautious)
    model.load_state_dict(chosen["weights"])
    model.eval()
    fit = _fit.summary(results, chosen, in_shares=run.loss._rule.is_non_negative)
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
        "set of generators": len(_isolation.random_state(plan.loaders)["loaders"]),
    }
