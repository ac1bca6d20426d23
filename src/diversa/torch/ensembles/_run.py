"""Training at one weight, an epoch at a time: its steps, its figures and its symptoms."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from diversa._core._errors import DivergenceError, InputError, warn
from diversa.storage._history import Record
from diversa.torch import _passes
from diversa.torch.ensembles._p2b import P2BLoss, Terms, checked_outputs
from diversa.torch.ensembles._plan import TrainingPlan

# Looking at the loss makes a GPU wait, so it is checked only this often.
_STEPS_BETWEEN_CHECKS = 50


class Symptom(NamedTuple):
    name: str
    advice: str


class TrainingRun:
    def __init__(
        self, model: nn.Module, plan: TrainingPlan, loss: P2BLoss, random: dict[str, Any]
    ) -> None:
        self.model = model
        self.plan = plan
        self.loss = loss
        #: Every evaluation pass starts from this random state, so that all see the same samples.
        self.random = random
        parameters = list(model.parameters())
        self.optimizer = plan.optimizer(parameters)
        _check_optimizer(self.optimizer, parameters, stacked=bool(model.vectorized))
        self.scheduler = None if plan.scheduler is None else plan.scheduler(self.optimizer)
        self._scaler = plan.precision.scaler()
        self._plateau = isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau)
        cyclic = isinstance(self.scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
        interval = plan.interval or ("step" if cyclic else "epoch")
        self._each_step = interval == "step" and not self._plateau
        self.history: list[Record] = []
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
            "random": _passes.random_state(self.plan.loaders),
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
        _passes.restore_random(state["random"], self.plan.loaders)

    def epoch(self, advance: Callable[[], None]) -> None:
        record: Record = {
            "epoch": len(self.history) + 1,
            "learning_rate": float(self.optimizer.param_groups[0]["lr"]),
        }
        self._train(advance)
        record["train"], samples = self._evaluate("train_eval")
        if self.plan.validation is not None:
            record["validation"], samples = self._evaluate("validation")
            if not self.history and _blown_up(record, math.inf):
                self._refuse_nan(self.plan.validation, "validation_loader")
        if _blown_up(record, self.first_loss or 0):
            raise self._diverged()
        judged = record["validation" if "validation" in record else "train"]["ensemble_loss"]
        if self.scheduler is not None and self._plateau:
            self.scheduler.step(judged)
        elif self.scheduler is not None and not self._each_step:
            self.scheduler.step()
        self.weights = snapshot(self.model)
        if not self.plan.patience or judged < self.kept.get("loss", math.inf):
            self.kept = {
                "epoch": record["epoch"],
                "loss": judged,
                "samples": samples,
                "weights": self.weights if self.plan.patience else None,
            }
        self.history.append(record)
        self._diagnose(record)

    def _train(self, advance: Callable[[], None]) -> None:
        self.model.train()
        total, step = torch.zeros(()), 0
        unlabeled = self._unlabeled()
        for step, batch in enumerate(_passes.with_new_workers(self.plan.train), 1):
            outputs, y = self.plan.outputs_and_labels(self.model, batch)
            loss = self.loss(outputs, y, next(unlabeled))
            if self.first_loss is None:
                detached = checked_outputs(outputs.detach(), "outputs")
                terms = self.loss._rule.terms(detached, y, tight=False)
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
        """Yield, for ever, the outputs on the next unlabelled batch, or None if none is used."""
        while self.plan.unlabeled is None or not self.loss._weight_on_unlabeled:
            yield None
        while True:
            batch = None
            for batch in _passes.with_new_workers(self.plan.unlabeled):
                with _frozen_batch_norm(self.model):
                    outputs = self.plan.unlabeled_outputs(self.model, batch)
                yield outputs
            if batch is None:
                raise InputError("unlabeled_loader gave no batches. Check its dataset.")

    def _evaluate(self, name: str) -> tuple[Record, Tensor]:
        """The figures for the history, and the ensemble's loss on each sample.

        ``name`` is that of one of the plan's loaders.
        """
        plan, loss, rule = self.plan, self.loss, self.loss._rule
        sums, vote_sums, samples = _Sums(), _Sums(), []
        blind_sums = torch.zeros(())
        with _passes.undisturbed(self.model, *plan.loaders):
            _passes.restore_random(self.random, plan.loaders)
            for batch in _passes.with_new_workers(getattr(plan, name)):
                outputs, y = plan.outputs_and_labels(self.model, batch)
                outputs = rule.for_evaluation(checked_outputs(outputs, "the members' output"))
                y = rule.for_evaluation(y)
                terms = Terms._make(t.cpu().double() for t in rule.terms(outputs, y, loss.tight))
                sums.add(terms)
                samples.append(terms.ensemble)
                blind_sums = blind_sums + rule.blind_sums(outputs, y)
                if (vote := rule.vote(outputs, y)) is not None:
                    vote_sums.add(vote)
        if not samples:
            loader = name.removesuffix("_eval") + "_loader"
            raise InputError(f"{loader} gave no batches. Check its dataset.")
        figures = sums.figures(alpha=1, least=0.0 if rule.is_non_negative else -math.inf)
        figures |= {"n_samples": sums.n, "blind_loss": rule.blind_loss(blind_sums / sums.n)}
        if vote_sums.n:
            figures["vote"] = vote_sums.figures(alpha=4, least=0.0)
        return figures, torch.cat(samples)

    def symptom(self, history: list[Record]) -> Symptom | None:
        """What is going wrong, if anything. The rules take ratios, so need a loss of 0 or more."""
        return _symptom(history) if self.loss._rule.is_non_negative else None

    def _diagnose(self, record: Record) -> None:
        symptom = self.symptom(self.history) if self.loss.weight else None
        record["warning"] = None if symptom is None else symptom.name
        if symptom is None or len(self.plan.losses) > 1:
            return  # in a search, the verdict speaks for the weights that lose
        if all(earlier["warning"] != symptom.name for earlier in self.history[:-1]):
            warn(f"in epoch {record['epoch']}, {symptom.advice}", UserWarning)

    def _refuse_nan(self, loader: Any, name: str) -> None:
        """Refuse data with NaN in it, which looks just like divergence but has another cure."""
        with _passes.undisturbed(self.model, loader):
            for number, batch in enumerate(_passes.with_new_workers(loader)):
                if _holds_nan(batch):
                    self.model.load_state_dict(self.weights)
                    raise InputError(
                        f"batch {number} of {name} holds NaN or infinity. Remove or fill it."
                    )

    def _diverged(self) -> DivergenceError:
        if not self.history:
            self._refuse_nan(self.plan.train, "train_loader")
        self.model.load_state_dict(self.weights)
        if not self.history:
            self._evaluate("train")  # this names a bad label, which on a GPU only made the loss NaN
        done = len(self.history)
        cure = "the weight" if self.loss.weight > 1 else "the learning rate"
        if self.plan.unlabeled is not None:
            cure += ", or unlabeled_weight"
        restored = f"after epoch {done}" if done else "at the start"
        return DivergenceError(
            f"training at weight {self.loss.weight:g} diverged in epoch {done + 1}. The ensemble "
            f"is back where it was {restored}, and so is "
            f"any checkpoint. Lower {cure}, and check that the data is finite and scaled."
        )


def snapshot(model: nn.Module) -> dict[str, Any]:
    """A copy of the model's state dict, on the CPU."""
    state = model.state_dict().items()
    return {k: v.to("cpu", copy=True) if isinstance(v, Tensor) else v for k, v in state}


class _Sums:
    def __init__(self) -> None:
        self.n = 0
        self._totals = [torch.zeros((), dtype=torch.float64)] * 3

    def add(self, terms: Terms) -> None:
        self.n += len(terms.ensemble)
        self._totals = [total + t.sum(-1) for total, t in zip(self._totals, terms, strict=True)]

    def figures(self, alpha: int, least: float) -> dict[str, Any]:
        """The means, under the names of ``diversa.ensemble.Decomposition``."""
        members = (self._totals[0] / self.n).tolist()
        diversity, ensemble = (float(total) / self.n for total in self._totals[1:])
        member = sum(members) / len(members)
        return {
            "ensemble_loss": ensemble,
            "member_loss": member,
            "diversity": diversity,
            "bound": alpha * max(member - diversity, least),
            "gap": member - ensemble / alpha,
            "member_losses": members,
        }


def _blown_up(record: Record, first_loss: float) -> bool:
    """Whether the loss is not finite, or has run away, as it can long before it overflows."""
    parts = [record[name] for name in ("train", "validation") if name in record]
    finite = all(math.isfinite(p[k]) for p in parts for k in ("member_loss", "diversity"))
    return not finite or record["train"]["member_loss"] > 1e6 * max(first_loss, 1)


def _symptom(history: list[Record]) -> Symptom | None:
    """What the last epoch shows: collusion, vanished diversity, or None."""
    train, validation = history[-1]["train"], history[-1].get("validation")
    members = train["member_loss"]
    if members > 2 * train["ensemble_loss"]:
        colluding = members > max(10 * train["ensemble_loss"], train["blind_loss"])
        if validation is not None:
            best = min(record["validation"]["ensemble_loss"] for record in history)
            colluding |= members > best and validation["ensemble_loss"] > 1.2 * best
        if colluding:
            return Symptom(
                "collusion",
                f"the members collude: their own training loss is {members:.3g}, in errors that "
                f"cancel to {train['ensemble_loss']:.3g} and need not cancel on new data. Lower "
                'the weight, or choose it with weight="auto".',
            )
    if validation is None:
        vanished = members < train["blind_loss"] / 200
    else:
        vanished = all(train[key] < validation[key] / 20 for key in ("member_loss", "diversity"))
    if vanished:
        return Symptom(
            "vanished",
            f"training diversity has vanished ({train['diversity']:.2g}): the members fit their "
            "training data, so the weight has nothing to act on. Augment the data, or use smaller "
            "members.",
        )
    return None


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
def _frozen_batch_norm(model: nn.Module) -> Iterator[None]:
    """Freeze batch norm's running statistics, as unlabelled inputs may have another source."""
    with ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats:
                stack.callback(setattr, module, "track_running_stats", True)
                module.track_running_stats = False
        yield
