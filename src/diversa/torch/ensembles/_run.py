"""Training at one weight, an epoch at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from diversa._errors import DivergenceError, InputError, warn
from diversa.torch import _state
from diversa.torch.ensembles import _symptoms
from diversa.torch.ensembles._evaluation import evaluate
from diversa.torch.ensembles._p2b import P2BLoss, checked_outputs
from diversa.torch.ensembles._plan import TrainingPlan

# Looking at the loss makes a GPU wait, so it is done only this often.
_STEPS_BETWEEN_CHECKS = 50


def snapshot(model: nn.Module) -> dict[str, Any]:
    state = model.state_dict().items()
    return {k: v.to("cpu", copy=True) if isinstance(v, Tensor) else v for k, v in state}


class TrainingRun:
    def __init__(
        self, model: nn.Module, plan: TrainingPlan, loss: P2BLoss, random: dict[str, Any]
    ) -> None:
        self.model, self.plan, self.loss, self.random = model, plan, loss, random
        parameters = list(model.parameters())
        self.optimizer = plan.optimizer(parameters)
        _check_optimizer(self.optimizer, parameters, stacked=bool(model.vectorized))
        self.scheduler = None if plan.scheduler is None else plan.scheduler(self.optimizer)
        self._scaler = plan.precision.scaler()
        self._plateau = isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau)
        cyclic = isinstance(self.scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
        interval = plan.interval or ("step" if cyclic else "epoch")
        self._each_step = interval == "step" and not self._plateau
        self.history: list[dict[str, Any]] = []
        self.first_loss: float | None = None
        #: The last good epoch's weights.
        self.weights = snapshot(model)
        #: The epoch to end on, its weights if it is not the last, and its validation losses.
        self.kept: dict[str, Any] = {}

    @property
    def finished(self) -> bool:
        done, patience = len(self.history), self.plan.patience or math.inf
        return done >= self.plan.epochs or done - self.kept.get("epoch", 0) >= patience

    def state(self) -> dict[str, Any]:
        return {
            "weights": self.weights,
            "optimizer": self.optimizer.state_dict(),
            "scheduler": None if self.scheduler is None else self.scheduler.state_dict(),
            "scaler": self._scaler.state_dict(),
            "random": _state.random_state(self.plan.loaders),
            "history": self.history,
            "first_loss": self.first_loss,
            "kept": self.kept,
        }

    def resume(self, state: dict[str, Any]) -> None:
        self.weights, self.history = state["weights"], state["history"]
        self.first_loss, self.kept = state["first_loss"], state["kept"]
        self.model.load_state_dict(self.weights)
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state["scheduler"])
        if state.get("scaler"):
            self._scaler.load_state_dict(state["scaler"])
        _state.restore_random(state["random"], self.plan.loaders)

    def epoch(self, advance: Callable[[], None]) -> None:
        record: dict[str, Any] = {
            "epoch": len(self.history) + 1,
            "learning_rate": float(self.optimizer.param_groups[0]["lr"]),
        }
        self._train(advance)
        record["train"], samples = self._evaluate("train_eval")
        if self.plan.validation is not None:
            record["validation"], samples = self._evaluate("validation")
            if not self.history and _symptoms.blown_up(record, math.inf):
                self._blame_data(self.plan.validation, "validation_loader")
        if _symptoms.blown_up(record, self.first_loss or 0):
            raise self._diverged()
        judged = record.get("validation", record["train"])["ensemble_loss"]
        if self.scheduler is not None and self._plateau:
            self.scheduler.step(judged)
        elif self.scheduler is not None and not self._each_step:
            self.scheduler.step()
        self.weights = snapshot(self.model)
        if not self.plan.patience or judged < self.kept.get("loss", math.inf):
            weights = self.weights if self.plan.patience else None
            self.kept = {"epoch": record["epoch"], "loss": judged, "samples": samples}
            self.kept["weights"] = weights
        self.history.append(record)
        self._diagnose(record)

    def _train(self, advance: Callable[[], None]) -> None:
        self.model.train()
        total, step, unlabeled = torch.zeros(()), 0, self._unlabeled()
        for step, batch in enumerate(_state.apart(self.plan.train), 1):
            outputs, y = self.plan.run(self.model, batch)
            loss = self.loss(outputs, y, next(unlabeled))
            if self.first_loss is None:
                terms = self.loss._rule.terms(
                    checked_outputs(outputs.detach(), "outputs"), y, False
                )
                self.first_loss = float(terms.members.mean())
            self.optimizer.zero_grad()
            self._scaler.scale(loss).backward()
            self._scaler.step(self.optimizer)
            self._scaler.update()
            if self.scheduler is not None and self._each_step:
                self.scheduler.step()
            total = total + loss.detach()
            if step % _STEPS_BETWEEN_CHECKS == 0 and not total.isfinite():
                break
            advance()
        if not step:
            raise InputError("train_loader gave no batches. Check its dataset, and drop_last.")
        if not total.isfinite():
            raise self._diverged()

    def _unlabeled(self) -> Iterator[Tensor | None]:
        """The outputs on the next unlabelled batch, for ever."""
        rewarded = self.loss.unlabeled_weight or (
            self.loss.unlabeled_weight is None and self.loss.weight
        )
        while self.plan.unlabeled is None or not rewarded:
            yield None
        while True:
            batch = None
            for batch in _state.apart(self.plan.unlabeled):
                with _statistics_kept(self.model):
                    outputs = self.plan.run(self.model, batch, labelled=False)[0]
                yield outputs
            if batch is None:
                raise InputError("unlabeled_loader gave no batches. Check its dataset.")

    def _evaluate(self, name: str) -> tuple[dict[str, Any], Tensor]:
        return evaluate(self.model, self.plan, self.loss, name, self.random)

    def symptom(self, history: list[dict[str, Any]]) -> _symptoms.Symptom | None:
        """The rules compare losses by their ratios."""
        return _symptoms.symptom(history) if self.loss._rule.is_non_negative else None

    def _diagnose(self, record: dict[str, Any]) -> None:
        symptom = self.symptom(self.history) if self.loss.weight else None
        record["warning"] = None if symptom is None else symptom.name
        if symptom is None or len(self.plan.losses) > 1:
            return  # in a search, the verdict speaks for the weights that lose
        if all(earlier["warning"] != symptom.name for earlier in self.history[:-1]):
            warn(f"in epoch {record['epoch']}, {symptom.advice}", UserWarning)

    def _blame_data(self, loader: Any, name: str) -> None:
        """NaN in the data looks just like divergence, and has another cure."""
        with _state.aside(self.model, loader):
            for number, batch in enumerate(_state.apart(loader)):
                if _holds_nan(batch):
                    self.model.load_state_dict(self.weights)
                    raise InputError(
                        f"batch {number} of {name} holds NaN or infinity. Remove or fill it."
                    )

    def _diverged(self) -> DivergenceError:
        if not self.history:
            self._blame_data(self.plan.train, "train_loader")
        self.model.load_state_dict(self.weights)
        done = len(self.history)
        cure = "the weight" if self.loss.weight > 1 else "the learning rate"
        cure += ", or unlabeled_weight" if self.plan.unlabeled is not None else ""
        return DivergenceError(
            f"training at weight {self.loss.weight:g} diverged in epoch {done + 1}. The ensemble "
            f"is back where it was {f'after epoch {done}' if done else 'at the start'}, and so is "
            f"any checkpoint. Lower {cure}, and check that the data is finite and scaled."
        )


def _holds_nan(batch: Any) -> bool:
    if isinstance(batch, Tensor):
        return not batch.isfinite().all()
    if isinstance(batch, np.ndarray):
        return batch.dtype.kind == "f" and not np.isfinite(batch).all()
    if hasattr(batch, "values") and hasattr(batch, "keys"):
        return any(map(_holds_nan, batch.values()))
    return isinstance(batch, tuple | list) and any(map(_holds_nan, batch))


def _check_optimizer(optimizer: Any, parameters: list[nn.Parameter], *, stacked: bool) -> None:
    groups = getattr(optimizer, "param_groups", ())
    if not {id(p) for group in groups for p in group["params"]} & set(map(id, parameters)):
        raise InputError(
            "optimizer did not return an optimiser of the ensemble's parameters. Build it from "
            "the list that it is given."
        )
    if isinstance(optimizer, torch.optim.LBFGS):
        raise InputError("LBFGS needs a closure, which fit does not give. Use your own loop.")
    # Groups by the number of axes leave one empty, since a stacked bias has two.
    by_shape = not all(group["params"] for group in groups)
    if stacked and (by_shape or type(optimizer).__name__ in ("Adafactor", "Muon")):
        raise InputError(
            "the optimiser or its groups go by the shapes of the parameters, and those of a "
            "vectorised ensemble have one more axis. Make the ensemble with vectorize=False."
        )


@contextmanager
def _statistics_kept(model: nn.Module) -> Iterator[None]:
    """Unlabelled inputs may come from elsewhere, and must not shape batch norm's running means."""
    with ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats:
                stack.callback(setattr, module, "track_running_stats", True)
                module.track_running_stats = False
        yield
