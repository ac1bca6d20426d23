"""Cross-validation of a choice of weights."""

from collections.abc import Callable

import numpy as np

from diversa import _progress
from diversa._arrays import Array, slices
from diversa._errors import InputError
from diversa.ensemble._losses import Loss
from diversa.ensemble._weights import best_weights

FOLDS = 5


def cross_validate(
    loss: Loss, evidence: Array, mask: Array, *, fit: bool, keep: int | None
) -> dict[str, float]:
    """The loss of each way to choose weights, on samples that did not inform the choice."""
    m, n = evidence.shape[:2]
    if n < FOLDS:
        raise InputError(f"{n} samples are too few for {FOLDS}-fold cross-validation. Pass more.")
    ways: dict[str, Callable[[Array, Array], Array]] = {
        "equal_weights": lambda *_: np.full(m, 1 / m),
        "best_member": lambda seen, held_out: np.eye(m)[_best(loss, seen, held_out)],
    }
    if fit:
        ways["fitted_weights"] = lambda seen, held_out: best_weights(loss, seen, held_out, None)
    if keep is not None:
        ways["pruned"] = lambda seen, held_out: best_weights(loss, seen, held_out, keep)
    folds = np.random.default_rng(0).permutation(n) % FOLDS
    losses: dict[str, list[Array]] = {name: [] for name in ways}
    for fold in range(FOLDS):
        _progress.report("Cross-validating", fold, FOLDS)
        train, test = (
            (evidence[:, rows], None if mask is None else mask[:, rows])
            for rows in (folds != fold, folds == fold)
        )
        for name, choose in ways.items():
            losses[name] += _judged(loss, *test, choose(*train))
    joined = {name: np.concatenate(parts) for name, parts in losses.items()}
    return {name: float(each.mean()) if each.size else np.inf for name, each in joined.items()}


def _best(loss: Loss, evidence: Array, mask: Array) -> int:
    own = loss.of_members(evidence)
    if mask is None:
        return int(own.mean(axis=1).argmin())
    counts = mask.sum(axis=1)
    means = own.sum(axis=1, where=mask) / np.maximum(counts, 1)
    return int(np.where(counts > 0, means, np.inf).argmin())


def _judged(loss: Loss, evidence: Array, mask: Array, weights: Array) -> list[Array]:
    """With a mask, each sample is judged by the members that held it out, if it has any."""
    losses = []
    for rows in slices(evidence.shape[1], 2**14):
        part, shares = evidence[:, rows], weights
        if mask is not None:
            shares = mask[:, rows] * weights[:, None]
            totals = shares.sum(axis=0)
            part, shares = part[:, totals > 0], shares[:, totals > 0] / totals[totals > 0]
        losses.append(loss.of_ensemble(part, shares))
    return losses
