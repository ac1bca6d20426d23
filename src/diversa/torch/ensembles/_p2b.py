"""The loss that trains an ensemble for diversity, and the members' losses that it is made from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from diversa._core._arrays import no_autocast
from diversa._core._errors import InputError
from diversa.ensemble.losses._base import likelihood_scale, mean_and_variance
from diversa.torch._passes import working_type

# Without a least variance, a member could gain without limit on a single sample.
_LEAST_LOG_VARIANCE = math.log(1e-12)


class P2BLoss(nn.Module):
    """``member loss - weight * diversity``, in the terms of ``diversa.ensemble.decompose``.

    The member loss is the mean over members, so at weight 0 each gets its own gradient divided
    by their number. Weight decay, which is the bound's last term, is left to the optimiser.

    Parameters
    ----------
    loss
        ``"squared"``, ``"cross_entropy"`` on logits, or ``"gaussian"`` on a mean and a log
        variance. Or a function of one member's output and y, which gives a loss per sample. Its
        diversity is the member loss minus the loss of the members' mean output.
    weight
        0 trains an ordinary deep ensemble, and 1 is the method of the paper. Above 0, the
        members' disagreement is inflated, and is no longer a measure of uncertainty.
    tight
        For the two likelihoods, use the tighter diversity of Masegosa (2020).
    unlabeled_weight
        The weight of the disagreement on unlabelled inputs. By default it is ``weight``.

    Notes
    -----
    As in the paper's code, no gradient goes through the largest probability or the tight factor, so
    ``gradcheck`` does not apply.

    References
    ----------
    Ortega, Cabañas and Masegosa (2022).

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import P2BLoss
    >>> outputs, y = torch.tensor([[1.0, 3.0], [3.0, 5.0]]), torch.tensor([2.0, 3.0])
    >>> P2BLoss("squared", weight=0)(outputs, y), P2BLoss("squared")(outputs, y)
    (tensor(1.5000), tensor(0.5000))
    """

    def __init__(
        self,
        loss: str | Callable[[Tensor, Tensor], Tensor],
        weight: float = 1.0,
        tight: bool = True,
        *,
        unlabeled_weight: float | None = None,
    ) -> None:
        super().__init__()
        self._rule = loss_named(loss)
        self.loss = loss
        self.weight = checked_weight(weight, "weight")
        self.tight = bool(tight)
        if unlabeled_weight is not None:
            unlabeled_weight = checked_weight(unlabeled_weight, "unlabeled_weight")
        self.unlabeled_weight = unlabeled_weight

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the rule, whose class is private. It follows from ``loss``."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_rule": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._rule = loss_named(self.loss)

    @property
    def _weight_on_unlabeled(self) -> float:
        return self.weight if self.unlabeled_weight is None else self.unlabeled_weight

    def extra_repr(self) -> str:
        return f"{self._rule.name!r}, weight={self.weight:g}, tight={self.tight}"

    def forward(self, outputs: Tensor, y: Tensor, unlabeled: Tensor | None = None) -> Tensor:
        """The loss of one batch.

        Parameters
        ----------
        outputs
            The members' outputs: members x batch, or members x batch x classes.
        y
            A target or a class index per sample, on any device. An index that is no class is an
            error on the CPU. On a GPU it makes the loss NaN, since a check would wait for the GPU.
        unlabeled
            The members' outputs on unlabelled inputs, where their disagreement is rewarded too.
            That is the variance of the predictions, or for cross-entropy the mutual information
            between member and class.

        Returns
        -------
        torch.Tensor
            One number, with gradients.

        Examples
        --------
        >>> import torch
        >>> from diversa.torch import P2BLoss
        >>> outputs, y = torch.tensor([[1.0, 3.0], [3.0, 5.0]]), torch.tensor([2.0, 3.0])
        >>> P2BLoss("squared")(outputs, y, unlabeled=torch.tensor([[0.0], [1.0]]))
        tensor(0.2500)
        """
        outputs = checked_outputs(outputs, "outputs")
        with no_autocast(outputs):
            terms = self._rule.terms(outputs, torch.as_tensor(y), self.tight)
            total = terms.members.mean()
            if self.weight:
                total = total - self.weight * terms.diversity.mean()
            if unlabeled is None:
                return total
            unlabeled = checked_outputs(unlabeled, "unlabeled")
            if len(unlabeled) != len(outputs) or unlabeled[0, 0].numel() != outputs[0, 0].numel():
                raise InputError(
                    f"unlabeled has shape {tuple(unlabeled.shape)}, and outputs "
                    f"{tuple(outputs.shape)}. Pass the members' outputs on the unlabelled inputs."
                )
            if self._weight_on_unlabeled:
                disagreement = self._rule.disagreement(unlabeled).mean()
                total = total - self._weight_on_unlabeled * disagreement
            return total


def checked_weight(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number of 0 or more, not {value!r}.")
    return float(value)


def checked_outputs(outputs: Any, name: str) -> Tensor:
    """The members' outputs as one tensor of at least float32. They may come as a list."""
    listed = isinstance(outputs, list | tuple) and all(isinstance(x, Tensor) for x in outputs)
    if listed and len({x.shape for x in outputs}) == 1:
        outputs = torch.stack(list(outputs))
    if not isinstance(outputs, Tensor) or outputs.ndim < 2 or 0 in outputs.shape:
        given = type(outputs).__name__
        if shape := tuple(getattr(outputs, "shape", ())):
            given += f" of shape {shape}"
        raise InputError(
            f"{name} is a {given}. Pass a tensor of members x batch, or members x batch x classes."
        )
    return outputs.to(working_type(outputs))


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
        """The members' losses, their diversity and the ensemble's loss, on each sample.

        ``y`` may be on another device.
        """

    def combined(self, outputs: Tensor) -> Tensor:
        """The ensemble's prediction."""
        return outputs.mean(0)

    def disagreement(self, outputs: Tensor) -> Tensor:
        """The members' disagreement on each sample, as in ``diversa.ensemble.disagreement``."""
        return _variance(_flat(outputs))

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


def _flat(outputs: Tensor) -> Tensor:
    return outputs.reshape(*outputs.shape[:2], -1)


def _beside(y: Tensor, outputs: Tensor) -> Tensor:
    """y on the outputs' device. Real numbers take their type first, since MPS has no float64."""
    y = y.to(outputs.dtype) if y.is_floating_point() else y
    # A blocking copy would wait for the members' forward pass.
    return y.to(outputs.device, non_blocking=outputs.is_cuda)


def _variance(f: Tensor) -> Tensor:
    """The variance over equally weighted members, of f as members x batch x outputs."""
    spread: Tensor = mean_and_variance(f, f.new_full((len(f),), 1 / len(f)))[1]
    return spread


def _likelihood_terms(logs: Tensor, tight: bool) -> Terms:
    """The terms from each member's log probability or log density at the truth, members x batch."""
    # As in the paper's code, no gradient goes through the largest p or the tight factor.
    largest = logs.detach().amax(0)
    ratios = (logs - largest).exp()
    mean = ratios.detach().mean(0)
    f = ratios * likelihood_scale(mean, tight)
    return Terms(-logs, _variance(f[:, :, None]), 0 - largest - mean.log())


def _mismatch(outputs: Tensor, y: Tensor, expected: str) -> InputError:
    return InputError(
        f"the outputs have shape {tuple(outputs.shape)}, and y has {tuple(y.shape)}. "
        f"Pass outputs of {expected}."
    )


class SquaredLoss(TrainingLoss):
    name = "squared"

    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        # Broadcasting a column against a row is the classic silent mistake.
        if y.shape[:1] != outputs.shape[1:2] or _squeezed(y.shape) != _squeezed(outputs.shape[1:]):
            raise _mismatch(outputs, y, "members x batch, with any further axes of y")
        residuals = _flat(outputs) - _beside(y, outputs).reshape(len(y), -1).to(outputs)
        ensemble = residuals.detach().mean(0).square().mean(1)
        return Terms(residuals.square().mean(2), self.disagreement(outputs), ensemble)

    def blind_loss(self, means: Tensor) -> float:
        """The variance of the targets."""
        return float((means[1] - means[0] ** 2).mean())


def _squeezed(shape: torch.Size) -> list[int]:
    return [size for size in shape if size != 1]


class CrossEntropyLoss(TrainingLoss):
    name = "cross_entropy"

    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        logs = _log_probabilities(outputs)
        classes, is_class = _classes_of(y, logs)
        logs = logs.gather(2, classes.expand(len(logs), -1)[:, :, None])[:, :, 0]
        return _likelihood_terms(logs.where(is_class, math.nan), tight)

    def combined(self, outputs: Tensor) -> Tensor:
        return _log_probabilities(outputs).exp().mean(0)

    def disagreement(self, outputs: Tensor) -> Tensor:
        # A masked class has a logit of minus infinity, and must add 0 rather than NaN.
        logs = _log_probabilities(outputs).clamp(min=-1e4)
        mixed = logs.logsumexp(0) - math.log(len(logs))
        return (logs.exp() * (logs - mixed)).sum(2).mean(0).clamp(min=0)

    def blind_sums(self, outputs: Tensor, y: Tensor) -> Tensor:
        return torch.tensor(len(y) * outputs.shape[2], dtype=torch.float64)

    def blind_loss(self, means: Tensor) -> float:
        """The loss of equal probabilities. ``means`` is the number of classes."""
        return math.log(float(means))

    def entropy(self, combined: Tensor) -> Tensor:
        entropy: Tensor = torch.special.entr(combined).sum(1)
        return entropy

    def aleatoric(self, outputs: Tensor) -> Tensor:
        entropies: Tensor = torch.special.entr(_log_probabilities(outputs).exp())
        return entropies.sum(2).mean(0)

    def vote(self, outputs: Tensor, y: Tensor) -> Terms:
        """The terms of zero-one loss, where a tie goes to the smallest label."""
        labels, truth = outputs.argmax(2), _classes_of(y, outputs)[0]
        wrong = (labels != truth).double()
        counts = torch.zeros_like(outputs[0]).scatter_add_(1, labels.T, torch.ones_like(wrong.T))
        return Terms(wrong, _variance(wrong[:, :, None]), (counts.argmax(1) != truth).double())


def _classes_of(y: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Indices that are safe to look up, on the logits' device, and which of them y truly holds."""
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.shape != logits.shape[1:2]:
        raise _mismatch(logits, y, "members x batch x classes, with one class index per sample")
    classes = y.long().clamp(0, logits.shape[2] - 1)
    is_class = classes == y
    if y.is_cpu and not is_class.all():  # a look at any other device would wait for it
        raise InputError(
            f"y holds {y[~is_class][0].item()}, but the outputs have {logits.shape[2]} classes. "
            f"Pass class indices from 0 to {logits.shape[2] - 1}, and drop unlabelled samples."
        )
    return _beside(classes, logits), _beside(is_class, logits)


def _log_probabilities(outputs: Tensor) -> Tensor:
    if outputs.ndim != 3 or outputs.shape[2] < 2:
        raise InputError(
            f"the outputs have shape {tuple(outputs.shape)}, but cross-entropy needs logits of "
            "members x batch x classes. For two classes, give the model two outputs."
        )
    return outputs.log_softmax(2)


class GaussianLoss(TrainingLoss):
    """A member gives the means of its k targets, and then the logarithms of their variances.

    The ensemble is the mixture of its members' normals.
    """

    name = "gaussian"
    is_non_negative = False

    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        means, log_variances = _means_and_log_variances(outputs)
        if y.shape[:1] != means.shape[1:2] or y.numel() != means[0].numel():
            raise _mismatch(outputs, y, "members x batch x 2, for a mean and a log variance")
        squares = (means - _beside(y, means).reshape(means.shape[1:]).to(means)).square()
        logs = -(squares * (-log_variances).exp() + log_variances + math.log(2 * math.pi)) / 2
        return _likelihood_terms(logs.sum(2), tight)

    def combined(self, outputs: Tensor) -> Tensor:
        return _means_and_log_variances(outputs)[0].mean(0).squeeze(1)

    def disagreement(self, outputs: Tensor) -> Tensor:
        return _variance(_means_and_log_variances(outputs)[0])

    def aleatoric(self, outputs: Tensor) -> Tensor:
        return _means_and_log_variances(outputs)[1].exp().mean((0, 2))

    def blind_loss(self, means: Tensor) -> float:
        """The loss of one normal distribution that is fitted to all the targets."""
        log_variances = (means[1] - means[0] ** 2).clamp(min=0).log().clamp(min=_LEAST_LOG_VARIANCE)
        return float((log_variances + math.log(2 * math.pi) + 1).sum() / 2)


def _means_and_log_variances(outputs: Tensor) -> tuple[Tensor, Tensor]:
    if outputs.ndim != 3 or outputs.shape[2] % 2:
        raise InputError(
            f"the outputs have shape {tuple(outputs.shape)}, but the Gaussian likelihood needs "
            "members x batch x 2. Give the model two outputs: a mean, and a log variance."
        )
    means, log_variances = outputs.chunk(2, dim=2)
    return means, log_variances.clamp(min=_LEAST_LOG_VARIANCE)


class FunctionLoss(TrainingLoss):
    """A member loss of the user's own. The ensemble predicts the mean of the members' outputs.

    The diversity is member loss - ensemble loss, which for squared loss is the variance.
    """

    is_non_negative = False

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        y = _beside(y, outputs)
        members = torch.stack([self._by_sample(output, y) for output in outputs])
        ensemble = self._by_sample(outputs.mean(0), y)
        return Terms(members, members.mean(0) - ensemble, ensemble.detach())

    def for_evaluation(self, x: Tensor) -> Tensor:
        """Leave them as they are, since the function may hold tensors such as class weights."""
        return x

    def blind_sums(self, outputs: Tensor, y: Tensor) -> Tensor:
        return torch.zeros(())

    def blind_loss(self, means: Tensor) -> None:
        return None

    def _by_sample(self, output: Tensor, y: Tensor) -> Tensor:
        losses = self._function(output, y)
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


_LOSSES = {loss.name: loss for loss in (SquaredLoss(), GaussianLoss(), CrossEntropyLoss())}


def loss_named(loss: Any) -> TrainingLoss:
    """The loss of this name, or the one made from a function of a member's output and y."""
    if callable(loss):
        return FunctionLoss(loss)
    if not isinstance(loss, str) or loss not in _LOSSES:
        known = " or ".join(f'"{name}"' for name in _LOSSES)
        raise InputError(f"loss must be {known}, or a function of (output, y), not {loss!r}.")
    return _LOSSES[loss]
