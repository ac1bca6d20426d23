"""What was asked of ``Ensemble.fit``, checked."""

import copy
from collections.abc import Callable, Iterable, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from diversa._core._errors import InputError
from diversa.torch._passes import InputAdapter, Unpack, check_reusable, unpacked
from diversa.torch.ensembles._p2b import P2BLoss, checked_weight

# PyTorch's names, and those of Lightning and Accelerate.
_TYPES = {
    torch.float32: ("float32", "fp32", "32", "32-true"),
    torch.bfloat16: ("bfloat16", "bf16", "bf16-mixed"),
    torch.float16: ("float16", "fp16", "16", "16-mixed"),
}
DEFAULT_OPTIMIZER = partial(torch.optim.AdamW, lr=1e-3)
_AUTO_WEIGHTS = (0.0, 0.5, 0.9, 1.0)


class Autocast(NamedTuple):
    device_type: str
    #: The type for autocast. Float32 stands for no autocast.
    dtype: torch.dtype

    @classmethod
    def checked(cls, given: Any, model: nn.Module) -> "Autocast":
        """The precision that was asked for. None takes that of any autocast around the call."""
        device_type = next((p.device.type for p in model.parameters()), "cpu")
        if given is None:
            if torch.is_autocast_enabled(device_type):
                return cls(device_type, torch.get_autocast_dtype(device_type))
            return cls(device_type, torch.float32)
        for dtype, names in _TYPES.items():
            if str(given).removeprefix("torch.") in names:
                return cls(device_type, dtype)
        raise InputError(f'precision must be "float32", "bfloat16" or "float16", not {given!r}.')

    def forward(self) -> AbstractContextManager[Any]:
        """The context for the members' forward pass.

        Autocast caches its casts of the weights until the outermost autocast ends. Within one of
        the caller's, every step would then see the first step's weights. So the cache is off.
        """
        if self.dtype == torch.float32:
            return self.off()
        return torch.autocast(self.device_type, self.dtype, cache_enabled=False)

    def off(self) -> AbstractContextManager[Any]:
        """The context for the loss, the backward pass and the optimiser: no autocast."""
        return torch.autocast(self.device_type, enabled=False)

    def scaler(self) -> torch.GradScaler:
        """A scaler that keeps small gradients from vanishing in float16, and is idle otherwise."""
        return torch.GradScaler(self.device_type, enabled=self.dtype == torch.float16)


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    train: Any
    validation: Any
    unlabeled: Any
    train_eval: Any
    #: One loss per weight to try.
    losses: list[P2BLoss]
    #: Whether a smaller weight is preferred to one that is better only within the noise.
    is_cautious: bool
    epochs: int
    optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer]
    scheduler: Callable[[torch.optim.Optimizer], Any] | None
    interval: str | None
    patience: int | None
    unpack: Unpack | None
    adapter: InputAdapter
    precision: Autocast

    def __post_init__(self) -> None:
        check_reusable(self.train, "train_loader")
        check_reusable(self.train_eval, "train_eval_loader")
        if self.validation is not None:
            check_reusable(self.validation, "validation_loader")
        elif self.patience or len(self.losses) > 1:
            asked = "patience" if self.patience else "choosing the weight"
            raise InputError(f"{asked} needs held-out data. Pass a validation_loader.")
        if self.unlabeled is not None:
            check_reusable(self.unlabeled, "unlabeled_loader")
        elif self.losses[-1].unlabeled_weight:
            raise InputError("the loss has an unlabeled_weight. Pass an unlabeled_loader with it.")
        _check_factory(self.optimizer, "optimizer", "lambda parameters: SGD(parameters, lr=0.01)")
        _check_factory(self.scheduler, "scheduler", "lambda optimizer: StepLR(optimizer, 30)")
        if self.interval not in (None, "epoch", "step"):
            raise InputError(
                f'scheduler_interval must be "epoch" or "step", not {self.interval!r}.'
            )

    @property
    def loaders(self) -> list[Any]:
        return [self.train, self.validation, self.unlabeled, self.train_eval]

    @property
    def steps(self) -> int | None:
        """The number of steps in an epoch, or None if the loader has no length."""
        try:
            return len(self.train) if isinstance(self.train, Sized) else None
        except TypeError:  # a DataLoader over a stream
            return None

    def outputs_and_labels(self, model: nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
        inputs, y = unpacked(batch, self.unpack)
        if y is None:
            raise InputError("a batch has no labels. Give pairs of inputs and labels, or unpack=.")
        outputs = self._outputs(model, inputs)
        try:
            return outputs, torch.as_tensor(y)
        except (TypeError, ValueError, RuntimeError):
            raise InputError("the labels are not numbers. Encode classes as 0, 1, 2, ...") from None

    def unlabeled_outputs(self, model: nn.Module, batch: Any) -> Tensor:
        """The outputs on an unlabelled batch, which needs ``unpack`` only with several parts."""
        has_one_part = isinstance(batch, tuple | list) and len(batch) == 1
        is_bare = isinstance(batch, Tensor) or has_one_part
        inputs, _ = unpacked(batch, None if is_bare else self.unpack)
        return self._outputs(model, inputs)

    def _outputs(self, model: nn.Module, inputs: Any) -> Tensor:
        args, kwargs = self.adapter.arguments(inputs)
        try:
            with self.precision.forward():
                outputs: Tensor = model(*args, **kwargs)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                "batch norm cannot train on a batch of one. Give the loader drop_last=True."
            ) from None
        return outputs


def _check_factory(factory: Any, name: str, example: str) -> None:
    if factory is not None and not callable(factory):
        raise InputError(
            f"{name} is a {type(factory).__name__}. Each weight and each resumed run "
            f"needs a new one, so pass a function that builds it: {example}."
        )


def is_auto(weight: Any) -> bool:
    return isinstance(weight, str) and weight == "auto"


def losses_to_try(loss: Any, weight: Any) -> list[P2BLoss]:
    """A copy of the loss at each weight, in rising order. Several weights always include 0."""
    loss = loss if isinstance(loss, P2BLoss) else P2BLoss(loss)
    if is_auto(weight):
        weight = _AUTO_WEIGHTS
    elif weight is None:
        weight = loss.weight
    elif hasattr(weight, "tolist"):
        weight = weight.tolist()
    several = isinstance(weight, Iterable) and not isinstance(weight, str)
    given = [0, *weight] if several else [weight]
    losses = []
    for each in sorted({checked_weight(each, "weight") for each in given}):
        weighted = copy.copy(loss)
        weighted.weight = each
        losses.append(weighted)
    if several:  # the ordinary ensemble that the others must beat gets no reward at all
        losses[0].unlabeled_weight = 0
    return losses
