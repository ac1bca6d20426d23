"""An ensemble's decomposition over a loader, a batch at a time and in log space."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from diversa._core._errors import InputError
from diversa.torch import _isolation
from diversa.torch.ensembles._p2b import P2BLoss, checked_outputs
from diversa.torch.ensembles._plan import TrainingPlan
from diversa.torch.ensembles.losses import Terms


def evaluate(
    model: nn.Module, plan: TrainingPlan, loss: P2BLoss, name: str, random: dict[str, Any]
) -> tuple[dict[str, Any], Tensor]:
    """The figures for the history, and the ensemble's loss on each sample.

    ``name`` is that of one of the plan's loaders. Every pass starts from the same ``random`` state,
    so that two passes see the same samples.
    """
    loader, rule = getattr(plan, name), loss._rule
    sums, vote_sums, samples = _Sums(), _Sums(), []
    blind_sums = torch.zeros(())
    with _isolation.undisturbed(model, *plan.loaders):
        _isolation.restore_random(random, plan.loaders)
        for batch in _isolation.with_new_workers(loader):
            outputs, y = plan.outputs_and_labels(model, batch)
            outputs = rule.for_evaluation(checked_outputs(outputs, "the members' output"))
            y = rule.for_evaluation(y)
            terms = Terms._make(term.cpu().double() for term in rule.terms(outputs, y, loss.tight))
            sums.add(terms)
            samples.append(terms.ensemble)
            blind_sums = blind_sums + rule.blind_sums(outputs, y)
            if (vote := rule.vote(outputs, y)) is not None:
                vote_sums.add(vote)
    if not samples:
        raise InputError(f"{name.removesuffix('_eval')}_loader gave no batches. Check its dataset.")
    figures = sums.figures(alpha=1, least=0.0 if rule.is_non_negative else -math.inf)
    figures |= {"n_samples": sums.n, "blind_loss": rule.blind_loss(blind_sums / sums.n)}
    if vote_sums.n:
        figures["vote"] = vote_sums.figures(alpha=4, least=0.0)
    return figures, torch.cat(samples)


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
