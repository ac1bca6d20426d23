"""Cross-entropy, on the members' logits."""

import math

import torch
from torch import Tensor

from diversa._core._errors import InputError
from diversa.torch.ensembles.losses._base import (
    Terms,
    TrainingLoss,
    likelihood_terms,
    mismatch,
    registered,
    variance,
)


@registered
class CrossEntropy(TrainingLoss):
    name = "cross_entropy"

    def terms(self, outputs: Tensor, y: Tensor, tight: bool) -> Terms:
        logs = _log_probabilities(outputs)
        logs = logs.gather(2, _classes_of(y, logs).expand(len(logs), -1)[:, :, None])[:, :, 0]
        return likelihood_terms(logs, tight)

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
        labels, truth = outputs.argmax(2), _classes_of(y, outputs)
        wrong = (labels != truth).double()
        counts = torch.zeros_like(outputs[0]).scatter_add_(1, labels.T, torch.ones_like(wrong.T))
        return Terms(wrong, variance(wrong[:, :, None]), (counts.argmax(1) != truth).double())


def _classes_of(y: Tensor, logits: Tensor) -> Tensor:
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.shape != logits.shape[1:2]:
        raise mismatch(logits, y, "members x batch x classes, with one class index per sample")
    classes = y.long()
    if (bad := (classes != y) | (classes < 0) | (classes >= logits.shape[2])).any():
        raise InputError(
            f"y holds {y[bad][0].item()}, but the outputs have {logits.shape[2]} classes. "
            f"Pass class indices from 0 to {logits.shape[2] - 1}, and drop unlabelled samples."
        )
    return classes


def _log_probabilities(outputs: Tensor) -> Tensor:
    if outputs.ndim != 3 or outputs.shape[2] < 2:
        raise InputError(
            f"the outputs have shape {tuple(outputs.shape)}, but cross-entropy needs logits of "
            "members x batch x classes. For two classes, give the model two outputs."
        )
    return outputs.log_softmax(2)
