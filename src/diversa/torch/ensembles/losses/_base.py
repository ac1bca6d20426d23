"""The interface of a loss on tensors."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor

from diversa._core._errors import InputError
from diversa.ensemble import _diversity


class Terms(NamedTuple):
    """Each member's loss, the diversity, and the ensemble's detached loss, all per sample."""

    members: Tensor
    diversity: Tensor
    ensemble: Tensor


class TrainingLoss(ABC):
    """A loss on tensors of members x batch x outputs."""

    name: str
    #: Whether it has a floor at 0, so that one loss can be a share or a multiple of another.
    is_non_negative: ClassVar[bool] = True

    @abstractmethod
    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        """The members' losses, their diversity and the ensemble's loss, on each sample."""

    @abstractmethod
    def combined(self, outputs: Tensor) -> Tensor:
        """The ensemble's prediction."""

    @abstractmethod
    def disagreement(self, outputs: Tensor) -> Tensor:
        """The members' disagreement on each sample, as in ``diversa.ensemble.disagreement``."""

    def blind_sums(self, outputs: Tensor, y: Tensor) -> Tensor:
        """What ``blind_loss`` needs of a batch: by default, the sums of y and of its squares."""
        targets = y.double().reshape(len(y), -1)
        return torch.stack([targets.sum(0), targets.square().sum(0)])

    @abstractmethod
    def blind_loss(self, means: Tensor) -> float | None:
        """The loss of a guess that ignores the inputs, from the means of ``blind_sums``."""

    def for_evaluation(self, x: Tensor) -> Tensor:
        """Outputs or labels, on the device and in the type for the history's figures."""
        return x.cpu().double() if x.is_floating_point() else x.cpu()

    def entropy(self, combined: Tensor) -> Tensor | None:
        """The entropy of each combined prediction, or None if that is not a distribution."""
        return None

    def aleatoric(self, outputs: Tensor) -> Tensor | None:
        """The members' own mean uncertainty on each sample, in the disagreement's units."""
        return None

    def vote(self, outputs: Tensor, y: Tensor) -> Terms | None:
        """The terms of zero-one loss, where the members can vote."""
        return None


_LOSSES: dict[str, TrainingLoss] = {}

_LossClass = TypeVar("_LossClass", bound=type[TrainingLoss])


def registered(loss: _LossClass) -> _LossClass:
    _LOSSES[loss.name] = loss()
    return loss


def named(name: Any) -> TrainingLoss:
    if not isinstance(name, str) or name not in _LOSSES:
        known = " or ".join(f'"{known}"' for known in sorted(_LOSSES, reverse=True))
        raise InputError(f"loss must be {known}, or a function of (output, y), not {name!r}.")
    return _LOSSES[name]


def variance(f: Tensor) -> Tensor:
    """The variance over equally weighted members, of f as members x batch x outputs."""
    spread: Tensor = _diversity.mean_and_variance(f, f.new_full((len(f),), 1 / len(f)))[1]
    return spread


def likelihood_terms(logs: Tensor, tight: bool) -> Terms:
    """The terms from each member's log probability or log density at the truth, members x batch."""
    # As in the paper's code, no gradient goes through the largest p or the tight factor.
    largest = logs.detach().amax(0)
    ratios = (logs - largest).exp()
    mean = ratios.detach().mean(0)
    f = ratios * _diversity.likelihood_scale(mean, tight)
    return Terms(-logs, variance(f[:, :, None]), 0 - largest - mean.log())


def mismatch(outputs: Tensor, y: Tensor, expected: str) -> InputError:
    return InputError(
        f"the outputs have shape {tuple(outputs.shape)}, and y has {tuple(y.shape)}. "
        f"Pass outputs of {expected}."
    )
