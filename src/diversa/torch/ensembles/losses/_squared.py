"""Squared loss, on the members' values."""

import torch
from torch import Tensor

from diversa.torch.ensembles.losses._base import Terms, TrainingLoss, mismatch, registered, variance


@registered
class Squared(TrainingLoss):
    name = "squared"

    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        # Broadcasting a column against a row is the classic silent mistake.
        if y.shape[:1] != outputs.shape[1:2] or _squeezed(y.shape) != _squeezed(outputs.shape[1:]):
            raise mismatch(outputs, y, "members x batch, with any further axes of y")
        residuals = _flat(outputs) - y.reshape(len(y), -1).to(outputs)
        ensemble = residuals.detach().mean(0).square().mean(1)
        return Terms(residuals.square().mean(2), self.disagreement(outputs), ensemble)

    def combined(self, outputs: Tensor) -> Tensor:
        return outputs.mean(0)

    def disagreement(self, outputs: Tensor) -> Tensor:
        return variance(_flat(outputs))

    def blind_loss(self, means: Tensor) -> float:
        """The variance of the targets."""
        return float((means[1] - means[0] ** 2).mean())


def _flat(outputs: Tensor) -> Tensor:
    return outputs.reshape(*outputs.shape[:2], -1)


def _squeezed(shape: torch.Size) -> list[int]:
    return [size for size in shape if size != 1]
