"""The losses that members train on, a module each. Importing one here registers it."""

from typing import Any

from diversa.torch.ensembles.losses import _base, _cross_entropy, _gaussian, _squared  # noqa: F401
from diversa.torch.ensembles.losses._base import Terms, TrainingLoss
from diversa.torch.ensembles.losses._function import FunctionLoss

__all__ = ["Terms", "TrainingLoss", "resolved"]


def resolved(loss: Any) -> TrainingLoss:
    """The loss of this name, or the one made from a function of a member's output and y."""
    return FunctionLoss(loss) if callable(loss) else _base.named(loss)
