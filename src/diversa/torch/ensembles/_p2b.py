"""The loss that trains an ensemble for diversity."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from diversa._core._arrays import no_autocast
from diversa._core._errors import InputError
from diversa.torch._batches import working_type
from diversa.torch.ensembles import _losses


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
        self._rule = _losses.resolved(loss)
        self.loss = loss
        self.weight = checked_weight(weight, "weight")
        self.tight = bool(tight)
        self.unlabeled_weight = unlabeled_weight
        if unlabeled_weight is not None:
            self.unlabeled_weight = checked_weight(unlabeled_weight, "unlabeled_weight")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the rule, whose class is private. It follows from ``loss``."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_rule": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._rule = _losses.resolved(self.loss)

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
            A target or a class index per sample.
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
            terms = self._rule.terms(outputs, torch.as_tensor(y, device=outputs.device), self.tight)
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
