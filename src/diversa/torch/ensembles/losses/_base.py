"""What a loss on tensors must say of itself."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, TypeVar

from torch import Tensor

from diversa._errors import InputError
from diversa.ensemble import _diversity


class Terms(NamedTuple):
    """By sample: each member's loss, the diversity, and the ensemble's loss without gradients."""

    members: Tensor
    diversity: Tensor
    ensemble: Tensor


class TrainingLoss(ABC):
    """A loss on tensors of members x batch x outputs."""

    name: str
    #: Whether it has a floor at 0, so that one loss can be a share or a multiple of another.
    is_non_negative: ClassVar[bool] = True

    @abstractmethod
    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms: ...

    @abstractmethod
    def combined(self, outputs: Tensor) -> Tensor: ...

    @abstractmethod
    def disagreement(self, outputs: Tensor) -> Tensor:
        """One per sample, as ``diversa.ensemble.disagreement`` defines it."""

    @abstractmethod
    def blind_sums(self, outputs: Tensor, y: Tensor) -> Tensor:
        """What ``blind_loss`` needs of a batch, summed over its samples."""

    @abstractmethod
    def blind_loss(self, means: Tensor) -> float | None:
        """The loss of a guess that ignores the inputs, from the means of ``blind_sums``."""

    def for_evaluation(self, x: Tensor) -> Tensor:
        """Outputs or labels, where the history's figures are computed."""
        return x.cpu().double() if x.is_floating_point() else x.cpu()

    def entropy(self, combined: Tensor) -> Tensor | None:
        """Per sample, where the combined prediction is a distribution."""
        return None

    def aleatoric(self, outputs: Tensor) -> Tensor | None:
        """Per sample, the members' own mean uncertainty, in the units of the disagreement."""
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
    """Over equally weighted members, of members x batch x outputs."""
    spread: Tensor = _diversity.mean_and_variance(f, f.new_full((len(f),), 1 / len(f)))[1]
    return spread


def likelihood_terms(logs: Tensor, tight: bool) -> Terms:
    """Of members x batch: the logarithm of each member's probability or density at the truth."""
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
