"""Choosing weights, and choosing members."""

import math
from collections.abc import Callable
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.ensemble._criteria import Criterion, checked_criterion
from diversa.ensemble._objectives import Objective, Solution

# Up to this many subsets, every one is tried.
_EXHAUSTIVE = 256
# Otherwise a step fits this many of the most promising additions.
_SHORTLIST = 4
_SWAP_ROUNDS = 3


def fit_weights(
    predictions: Any,
    y: Any,
    *,
    loss: str,
    metric: str | Callable[..., float] | None = None,
    sample_weight: Any = None,
    mask: Any = None,
    classes: Any = None,
    abstain: Any = None,
) -> Array:
    """Weights for the members: non-negative, and summing to 1.

    Use samples that the members did not train on, and judge the weights by ``cross_validate``.

    Parameters
    ----------
    predictions, y, sample_weight, classes, abstain
        As for ``decompose``.
    loss
        How the members are combined, as for ``combine``.
    metric
        What the weights are for. ``"mae"``, ``"rmse"``, ``"log_loss"`` and ``"brier"`` are solved
        to their optimum. ``"accuracy"``, ``"f1_macro"``, ``"roc_auc"``, or a function of
        ``(y, combined)`` to minimise, get a search that does no worse on these samples than equal
        weights or the best member. By default, the weights minimise the ensemble's loss, or for
        a vote its tandem certificate, or with ``abstain`` its error.
    mask
        members x samples, true where the member did not train on the sample.

    Returns
    -------
    numpy.ndarray
        A weight per member.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.fit_weights([[1, 2], [-3, -2]], [0, 1], loss="squared").round(3)
    array([0.75, 0.25])
    >>> ensemble.fit_weights([[1, 1, 9], [-1, -1, -1]], [0, 0, 0], loss="squared", metric="mae")
    array([0.1, 0.9])
    """
    criterion, _ = checked_criterion(
        predictions, y, loss, metric, sample_weight, mask, classes, abstain
    )
    return best_weights(criterion, None)


def prune(
    predictions: Any,
    y: Any,
    k: int,
    *,
    loss: str,
    metric: str | Callable[..., float] | None = None,
    sample_weight: Any = None,
    mask: Any = None,
    classes: Any = None,
    abstain: Any = None,
) -> Array:
    """Weights for the best k members that a search finds, and 0 for the rest.

    Up to 256 subsets, all are tried. Beyond, members are added greedily and then swapped.

    Parameters
    ----------
    predictions, y, loss, metric, sample_weight, mask, classes, abstain
        As for ``fit_weights``, which also says what the weights are fitted for.
    k
        How many members to keep. Fewer may end with any weight.

    Returns
    -------
    numpy.ndarray
        A weight per member of the whole pool.

    Examples
    --------
    >>> from diversa import ensemble
    >>> ensemble.prune([[1, 1], [2, 0], [-2, 0]], [0, 0], 2, loss="squared").round(3)
    array([0. , 0.5, 0.5])
    """
    if k is None:
        raise InputError("k is None. Pass the number of members to keep, or use fit_weights.")
    criterion, _ = checked_criterion(
        predictions, y, loss, metric, sample_weight, mask, classes, abstain
    )
    return best_weights(criterion, k)


def best_weights(criterion: Criterion, k: int | None) -> Array:
    """A weight per member of the pool, of which at most k are positive. None allows all."""
    n_members = criterion.shape[0]
    if k is not None and not (isinstance(k, Integral) and 1 <= k <= n_members):
        raise InputError(
            f"cannot keep {k!r} of {n_members:,} members. "
            f"Pass a whole number from 1 to {n_members}."
        )
    fit = _search(criterion.objective(), k or n_members)
    weights = np.zeros(n_members)
    weights[list(fit.members)] = fit.weights
    return weights


def _search(objective: Objective, k: int) -> Solution:
    if math.comb(objective.pool_size, k) <= _EXHAUSTIVE:
        subsets = combinations(range(objective.pool_size), k)
        return min(map(objective.fit, subsets), key=lambda fit: fit.value)
    best = Solution(math.inf, (), np.zeros(0))
    for _ in range(k):
        best = _extended(objective, best)
    if k == 1:
        return best
    for _ in range(_SWAP_ROUNDS):
        before = best
        for member in before.members:
            others = objective.fit(tuple(m for m in best.members if m != member))
            swapped = _extended(objective, others, barred=member)
            if swapped.value < best.value - 1e-9 * abs(best.value):
                best = swapped
        if best is before:
            break
    return best


def _extended(objective: Objective, fit: Solution, barred: int | None = None) -> Solution:
    """The best fit with one more member."""
    even = 1 / (len(fit.members) + 1)
    shortlist: dict[int, None] = {}
    # A strong member shows at an even share, and a weak but different one at a small share.
    shares = [even, even / 10] if fit.members else [even]
    for share in shares:
        ranked = np.argsort(objective.screening_costs(fit, share), kind="stable").tolist()
        free = [member for member in ranked if member not in fit.members and member != barred]
        shortlist |= dict.fromkeys(free[:_SHORTLIST])
    return min((objective.fit((*fit.members, new)) for new in shortlist), key=lambda fit: fit.value)
