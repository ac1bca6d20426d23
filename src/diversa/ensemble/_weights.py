"""Choosing weights, and choosing members."""

import math
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np

from diversa._arrays import Array
from diversa._errors import InputError
from diversa.ensemble import _losses, _panel
from diversa.ensemble._losses import Loss
from diversa.ensemble._objectives import Fit, Objective, objective

# Up to this many subsets, every one is tried.
_EXHAUSTIVE = 256
# Otherwise a step fits this many of the most promising additions.
_SHORTLIST = 4
_SWAP_ROUNDS = 3


def fit_weights(
    predictions: Any, y: Any, *, loss: str, mask: Any = None, classes: Any = None
) -> Array:
    """Weights for the members: non-negative, and summing to 1.

    They minimise the tandem certificate for zero-one loss, and the ensemble's loss for the
    others. Use samples that the members did not train on, or a ``mask`` as in :func:`certify`.
    The other parameters are those of :func:`decompose`.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.fit_weights([[1, 2], [-3, -2]], [0, 1], loss="squared").round(3)
    array([0.75, 0.25])
    """
    return _choose(predictions, y, None, loss, mask, classes)


def prune(
    predictions: Any, y: Any, k: int, *, loss: str, mask: Any = None, classes: Any = None
) -> Array:
    """Weights for the best k members that a search finds, and 0 for the rest.

    The aim and the parameters are those of :func:`fit_weights`. Up to 256 subsets, all are tried.
    Beyond, members are added greedily and then swapped. Fewer than k may end with any weight.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.prune([[1, 1], [2, 0], [-2, 0]], [0, 0], 2, loss="squared").round(3)
    array([0. , 0.5, 0.5])
    """
    if k is None:
        raise InputError("k is None. Pass the number of members to keep, or use fit_weights.")
    return _choose(predictions, y, k, loss, mask, classes)


def _choose(predictions: Any, y: Any, k: int | None, loss: str, mask: Any, classes: Any) -> Array:
    rule, panel = _losses.named(loss), _panel.checked(predictions, y, loss, classes)
    return best_weights(rule, rule.all_evidence(panel), panel.mask(mask), k)


def best_weights(loss: Loss, evidence: Array, mask: Array, k: int | None) -> Array:
    pool = len(evidence)
    if k is not None and not (isinstance(k, Integral) and 1 <= k <= pool):
        raise InputError(
            f"cannot keep {k!r} of {pool:,} members. Pass a whole number from 1 to {pool}."
        )
    fit = _search(objective(loss, evidence, mask), k or pool)
    weights = np.zeros(pool)
    weights[list(fit.members)] = fit.weights
    return weights


def _search(aim: Objective, k: int) -> Fit:
    if math.comb(aim.pool, k) <= _EXHAUSTIVE:
        return min(map(aim.fit, combinations(range(aim.pool), k)), key=lambda fit: fit.value)
    best = Fit(math.inf, (), np.zeros(0))
    for _ in range(k):
        best = _extended(aim, best)
    for _ in range(_SWAP_ROUNDS if k > 1 else 0):
        before = best
        for member in before.members:
            trial = _extended(aim, aim.fit(tuple(m for m in best.members if m != member)), member)
            if trial.value < best.value - 1e-9 * abs(best.value):
                best = trial
        if best is before:
            break
    return best


def _extended(aim: Objective, fit: Fit, barred: int | None = None) -> Fit:
    """The best fit with one more member."""
    even = 1 / (len(fit.members) + 1)
    shortlist: dict[int, None] = {}
    # A strong member shows at an even share, and a weak but different one at a small share.
    for share in (even, even / 10) if fit.members else (even,):
        ranked = np.argsort(aim.promise(fit, share), kind="stable").tolist()
        free = [member for member in ranked if member not in fit.members and member != barred]
        shortlist |= dict.fromkeys(free[:_SHORTLIST])
    return min((aim.fit((*fit.members, new)) for new in shortlist), key=lambda fit: fit.value)
