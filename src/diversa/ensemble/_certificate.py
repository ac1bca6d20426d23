"""Guarantees on an ensemble's loss on new data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, data_frame
from diversa._core._errors import InputError, argument, message
from diversa.ensemble import losses
from diversa.ensemble.files._arguments import unpacked
from diversa.ensemble.inputs._task import Task
from diversa.ensemble.losses._base import BoundedEvidence, Loss
from diversa.ensemble.weights._objectives import (
    divergence_from_uniform,
    kl_upper,
    pac_bayes,
    pair_losses,
)

_BoundAtDelta = Callable[[float], float]


@dataclass(frozen=True)
class Certificate(Tabular):
    """With probability 1 - delta, the ensemble's expected loss on new data is at most ``bound``.

    ``print`` it to read it in words.

    Attributes
    ----------
    loss, delta
        The name of the loss, and the chance that the bound is wrong.
    bound
        The smallest of the bounds, after delta is split among them.
    bounds
        Each bound with the whole delta. One of them holds only if it was chosen beforehand.
    guess
        The loss of the best constant prediction on these samples: the commonest class, the
        classes' shares, or the mean.
    vacuous
        Whether the bound is no better than that.
    assumptions
        What must be true for the bound to hold.

    Examples
    --------
    >>> from diversa import ensemble
    >>> y = [0, 1] * 500
    >>> certificate = ensemble.certify([y, y], y, loss="zero_one")
    >>> certificate.bound < 0.02, certificate.guess, certificate.vacuous
    (True, 0.5, False)
    """

    loss: str
    bound: float
    bounds: dict[str, float]
    delta: float
    guess: float
    vacuous: bool
    assumptions: tuple[str, ...]

    def __str__(self) -> str:
        assumptions = [f"- {assumption}" for assumption in self.assumptions]
        return "\n".join([statement(self), "It assumes that:", *assumptions])

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for strict JSON."""
        return vars(self) | {"bounds": dict(self.bounds), "assumptions": list(self.assumptions)}

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each of ``bounds``."""
        return data_frame({"method": list(self.bounds), "bound": list(self.bounds.values())})

    def _tables(self) -> list[TextTable]:
        useful = {name: bound for name, bound in self.bounds.items() if bound < self.guess}
        bounds = [[name, _rounded_up(bound)] for name, bound in useful.items()]
        return [
            TextTable(statement(self), ["each bound alone", "value"], bounds),
            TextTable("It assumes that", [""], [[line] for line in self.assumptions]),
        ]


def statement(certificate: Certificate) -> str:
    """What it guarantees, in a sentence."""
    what, chance = losses.named(certificate.loss).certified, 100 * (1 - certificate.delta)
    if certificate.vacuous:
        return (
            f"The bound on the {what} is vacuous: it is no better than a constant prediction, "
            f"which reaches {certificate.guess:.4g}."
        )
    bound = _rounded_up(certificate.bound)
    return f"With probability {chance:.10g}%, the {what} on new data is at most {bound}."


def binomial_certificate(
    is_wrong: Array, truth: Array, delta: float, *, is_grouped: bool
) -> Certificate:
    """The exact bound of Clopper and Pearson, from samples that informed no choice."""
    from scipy.special import betaincinv

    delta = _checked_delta(delta)
    errors, n = int(is_wrong.sum()), len(is_wrong)
    bound = float(betaincinv(errors + 1, n - errors, 1 - delta)) if errors < n else 1.0
    guess = 1 - float(np.unique_counts(truth).counts.max() / n)
    kept_back = f"the bound rests on {n:,} samples that were kept back, of which {errors:,} failed"
    if is_grouped:
        kept_back += ". Each is from another group, so the error rate counts every group alike"
    assumptions = (*_assumptions(True, True)[:-1], "only one fit is certified on these samples")
    return Certificate(
        "zero_one",
        bound,
        {"binomial": bound},
        delta,
        guess,
        bound >= guess,
        (*assumptions, kept_back),
    )


def certify(
    predictions: Any,
    y: Any = None,
    *,
    loss: str,
    weights: Any = None,
    delta: float = 0.05,
    mask: Any = None,
    fixed_weights: bool = False,
    value_range: tuple[float, float] | None = None,
    floor: float | None = None,
    classes: Any = None,
) -> Certificate:
    """Bound the ensemble's loss on new data, from samples that its members did not train on.

    The bounds hold for all weights at once, so the weights may be fitted on these samples. Pass
    every member that was considered, with weight 0 for those dropped.

    Parameters
    ----------
    predictions, y, loss, weights, classes
        As for ``decompose``.
    delta
        The chance, over the draw of the samples, that the bound is wrong.
    mask
        members x samples, true where the member did not train on the sample.
    fixed_weights
        State that the members and weights were fixed before these samples were seen. That adds
        the far tighter ``holdout`` bound, unless a mask shows that some member trained on them.
    value_range
        For squared loss: (low, high), which no target or prediction ever leaves.
    floor
        For cross-entropy: the certificate is for the ensemble with every probability p smoothed
        to ``(1 - classes * floor) * p + floor``.

    Returns
    -------
    Certificate
        The bound, and what must be true for it to hold.

    Notes
    -----
    Let KL be the weights' divergence from equal ones, ``c = ln(2 sqrt(n) / delta)``, and
    ``kl_inv(x, b)`` the largest y whose binary divergence ``kl(x, y)`` is at most b. A vote's error
    is at most:

    - ``first_order``: ``2 kl_inv(member loss, (KL + c) / n)``
    - ``tandem``: ``4 kl_inv(member loss - diversity, (2 KL + c) / n)``
    - ``holdout``: ``kl_inv(ensemble loss, ln(1 / delta) / n)``, if the smallest label wins a tie

    The other losses have only the last two. With a mask, each error rate is taken on its own
    held-out samples, and n is the smallest such count.

    Examples
    --------
    >>> from diversa import ensemble
    >>> y = [0, 1] * 500
    >>> certificate = ensemble.certify([y, y], y, loss="zero_one", fixed_weights=True)
    >>> {name: round(bound, 4) for name, bound in certificate.bounds.items()}
    {'first_order': 0.0142, 'tandem': 0.0285, 'holdout': 0.003}
    """
    given = unpacked(predictions, y, classes=classes, mask=mask)
    given.refuse("certify", "sample_weight", "groups")
    rule, task = given.checked(loss)
    weights, mask = task.members.weights(weights), task.mask(given.mask)
    delta = _checked_delta(delta)
    bounded = rule.bounded(task, _limit_of(rule, value_range=value_range, floor=floor))
    bounds = _bounds_for_all_weights(rule, bounded, weights, mask)
    all_held_out = mask is None or bool(mask.all())
    if fixed_weights and all_held_out:
        bounds["holdout"] = _holdout_bound(rule, bounded, weights, task)
    bound = min(at(delta / len(bounds)) for at in bounds.values())
    guess = rule.of_best_constant(task)
    return Certificate(
        loss=rule.name,
        bound=bound,
        bounds={name: at(delta) for name, at in bounds.items()},
        delta=delta,
        guess=guess,
        vacuous=bool(bound >= guess),
        assumptions=_assumptions(all_held_out, "holdout" in bounds) + bounded.assumptions,
    )


def _checked_delta(delta: float) -> float:
    delta = _checks.positive(delta, argument("delta"))
    if delta >= 1:
        raise InputError(
            argument("delta") + f" is {delta:g}, but it is a chance of failure, such as 0.05."
        )
    return delta


def _limit_of(loss: Loss, **given: Any) -> Any:
    """The value of the one option that bounds this loss. Another loss's option is an error."""
    limit = None if loss.limit is None else given.pop(loss.limit.option)
    for other in losses.LOSSES.values():
        if other.limit is not None and given.get(other.limit.option) is not None:
            raise InputError(
                message(
                    "{option} belongs to {other.name} loss, and the loss is {loss.name}. Drop it.",
                    option=argument(other.limit.option),
                    other=other,
                    loss=loss,
                )
            )
    if loss.limit is not None and limit is None:
        raise InputError(loss.limit.request)
    return limit


def _bounds_for_all_weights(
    loss: Loss, bounded: BoundedEvidence, weights: Array, mask: Array
) -> dict[str, _BoundAtDelta]:
    """The PAC-Bayes bounds, each as a function of delta.

    They hold for all weights at once, so their sample size is the smallest in the whole pool.
    """
    pairs = pair_losses(loss.pair_sums, bounded.evidence, mask)
    divergence = divergence_from_uniform(weights, len(weights))

    def upper(mean: float, divergence: float, counts: Array, delta: float) -> float:
        span = bounded.most - bounded.least
        rate = float(mean - bounded.least) / span
        return bounded.least + span * pac_bayes(rate, divergence, counts.min(), delta)

    bounds: dict[str, _BoundAtDelta] = {}
    if factor := loss.first_order_factor:
        member_loss, counts = weights @ pairs.losses.diagonal(), pairs.counts.diagonal()
        bounds["first_order"] = lambda delta: factor * upper(member_loss, divergence, counts, delta)
    tandem = weights @ pairs.losses @ weights
    bounds["tandem"] = lambda delta: loss.alpha * upper(tandem, 2 * divergence, pairs.counts, delta)
    return bounds


def _holdout_bound(
    loss: Loss, bounded: BoundedEvidence, weights: Array, task: Task
) -> _BoundAtDelta:
    """The Chernoff bound for an ensemble that was fixed beforehand, as a function of delta."""
    n = task.members.n
    total = sum(loss.of_ensemble(bounded.evidence[:, rows], weights).sum() for rows in task.parts())
    rate = float(total) / n / bounded.most
    return lambda delta: bounded.most * kl_upper(rate, -math.log(delta) / n)


def _assumptions(all_held_out: bool, fixed_weights: bool) -> tuple[str, ...]:
    unseen = "these samples"
    if not all_held_out:
        unseen = "a sample that the mask, row for row, marks as held out"
    choice = "every member that was considered is included, if only with weight 0"
    if fixed_weights:
        choice = "the members and their weights were fixed before these samples were seen"
    return (
        "the samples are drawn independently, from the same distribution as the new data",
        f"no member was trained or tuned on {unseen}",
        "the predictions come from the very models that will be used, not from out-of-fold copies",
        choice,
    )


def _rounded_up(bound: float) -> str:
    """The bound to four digits, rounded up so that it still holds."""
    unit = 10.0 ** (math.floor(math.log10(bound)) - 3)
    return f"{math.ceil(bound / unit) * unit:.4g}"
