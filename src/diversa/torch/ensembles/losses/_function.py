"""A member loss of the user's own. The ensemble predicts the mean of the members' outputs."""

from collections.abc import Callable

import torch
from torch import Tensor

from diversa._core._errors import InputError
from diversa.torch.ensembles.losses._base import Terms, TrainingLoss, variance


class FunctionLoss(TrainingLoss):
    """The diversity is member loss - ensemble loss, which for squared loss is the variance."""

    is_non_negative = False

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        members = torch.stack([self._by_sample(output, y) for output in outputs])
        ensemble = self._by_sample(outputs.mean(0), y)
        return Terms(members, members.mean(0) - ensemble, ensemble.detach())

    def for_evaluation(self, x: Tensor) -> Tensor:
        """Leave them as they are, since the function may hold tensors such as class weights."""
        return x

    def combined(self, outputs: Tensor) -> Tensor:
        return outputs.mean(0)

    def disagreement(self, outputs: Tensor) -> Tensor:
        return variance(outputs.reshape(*outputs.shape[:2], -1))

    def blind_sums(self, outputs: Tensor, y: Tensor) -> Tensor:
        return torch.zeros(())

    def blind_loss(self, means: Tensor) -> None:
        return None

    def _by_sample(self, output: Tensor, y: Tensor) -> Tensor:
        losses = self._function(output, y.to(output.dtype) if y.is_floating_point() else y)
        if not isinstance(losses, Tensor) or losses.shape[:1] != output.shape[:1]:
            raise InputError(
                f"the loss {self.name} must give a value per sample. For one of PyTorch's, pass "
                'reduction="none".'
            )
        if losses.numel() > max(output.numel(), y.numel()):
            raise InputError(
                f"the loss {self.name} gives the shape {tuple(losses.shape)}, from an output of "
                f"{tuple(output.shape)} and y of {tuple(y.shape)}, so it has compared each sample "
                "with all the others. Give the two one shape."
            )
        return losses.reshape(len(losses), -1).mean(1)
