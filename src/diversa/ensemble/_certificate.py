"""Guarantees on an ensemble's loss on new data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diversa import _checks
from diversa._arrays import Array
from diversa._errors import InputError
from diversa._tables import Table, Tabular
from diversa.ensemble import _losses, _panel
from diversa.ensemble._bounds import divergence_from_uniform, kl_upper, pac_bayes
from diversa.ensemble._losses import Loss
from diversa.ensemble._pairs import pair_losses
from diversa.ensemble._panel import Panel, Probabilities


@dataclass(frozen=True)
class Certificate(Tabular):
    """With probability 1 - delta, the ensemble's expected loss on new data is at most ``bound``.

    ``print`` it to read it in words.

    Attributes
    ----------
    bound
        The smallest of the bounds, after delta is split among them.
    bounds
        Each bound with the whole delta. One of them holds only if it was chosen beforehand.
    guess
        The loss that a blind guess is sure to reach: a random class, equal probabilities, or the
        middle of the range.
    vacuous
        Whether the bound is no better than that.
    assumptions
        What must be true for the bound to hold.
    """

    loss: str
    bound: float
    bounds: dict[str, float]
    delta: float
    guess: float
    vacuous: bool
    assumptions: tuple[str, ...]

    def __str__(self) -> str:
        what = {
            "zero_one": "vote's error rate",
            "squared": "ensemble's mean squared error",
            "cross_entropy": "smoothed ensemble's cross-entropy",
        }[self.loss]
        lines = [
            f"With probability {100 * (1 - self.delta):.10g}%, the {what} on new data is at most "
            f"{_rounded_up(self.bound)}."
        ]
        if self.vacuous:
            lines.append(f"That is vacuous: a blind guess is sure to reach {self.guess:.4g}.")
        return "\n".join([*lines, "It assumes that:", *(f"- {a}" for a in self.assumptions)])

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for strict JSON."""
        return vars(self) | {"bounds": dict(self.bounds), "assumptions": list(self.assumptions)}

    def _tables(self) -> list[Table]:
        bounds = [[name, str(_rounded_up(bound))] for name, bound in self.bounds.items()]
        return [
            Table(str(self).partition("\nIt assumes")[0], ["each bound alone", "value"], bounds),
            Table("It assumes that", [""], [[line] for line in self.assumptions]),
        ]


def certify(
    predictions: Any,
    y: Any,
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

    The other parameters are those of :func:`decompose`.

    Examples
    --------
    >>> from diversa import ensemble
    >>> y = [0, 1] * 500
    >>> certificate = ensemble.certify([y, y], y, loss="zero_one", fixed_weights=True)
    >>> {name: round(bound, 4) for name, bound in certificate.bounds.items()}
    {'first_order': 0.0142, 'tandem': 0.0285, 'holdout': 0.003}
    """
    rule = _losses.named(loss)
    panel = _panel.checked(predictions, y, loss, classes)
    terms = Terms(delta, fixed_weights, value_range, floor)
    return certificate(panel, rule, panel.weights(weights), panel.mask(mask), terms)


class Terms(NamedTuple):
    delta: float
    fixed_weights: bool
    value_range: Any
    floor: Any


class _Scale(NamedTuple):
    """The evidence, and what is known beforehand of losses on it."""

    evidence: Array
    #: A pair loss lies from ``least`` to ``most``, and the ensemble's loss from 0 to ``most``.
    least: float
    most: float
    guess: float
    assumptions: tuple[str, ...] = ()


def certificate(panel: Panel, loss: Loss, weights: Array, mask: Array, terms: Terms) -> Certificate:
    delta = _checks.positive(terms.delta, "delta")
    if delta >= 1:
        raise InputError(f"delta is {delta:g}, but it is a chance of failure, such as 0.05.")
    scale = _scale(panel, loss, terms)
    pairs, span = pair_losses(loss, scale.evidence, mask), scale.most - scale.least
    divergence = divergence_from_uniform(weights, len(weights))
    bounds: dict[str, Callable[[float], float]] = {}
    # The counts are the smallest in the whole pool, since the bounds hold for all weights.
    if loss.name == "zero_one":
        rate, fewest = float(weights @ pairs.losses.diagonal()), pairs.counts.diagonal().min()
        bounds["first_order"] = lambda d: 2 * pac_bayes(rate, divergence, fewest, d)
    tandem = float(weights @ pairs.losses @ weights - scale.least) / span
    bounds["tandem"] = lambda d: (
        loss.alpha * (scale.least + span * pac_bayes(tandem, 2 * divergence, pairs.counts.min(), d))
    )
    all_held_out = mask is None or bool(mask.all())
    if terms.fixed_weights and all_held_out:
        n = panel.members.n
        total = sum(loss.of_ensemble(scale.evidence[:, r], weights).sum() for r in panel.parts())
        own = float(total) / n / scale.most
        bounds["holdout"] = lambda d: scale.most * kl_upper(own, -math.log(d) / n)
    bound = min(at(delta / len(bounds)) for at in bounds.values())
    return Certificate(
        loss=loss.name,
        bound=bound,
        bounds={name: at(delta) for name, at in bounds.items()},
        delta=delta,
        guess=scale.guess,
        vacuous=bound >= scale.guess,
        assumptions=_assumptions(all_held_out, "holdout" in bounds) + scale.assumptions,
    )


def _assumptions(all_held_out: bool, fixed: bool) -> tuple[str, ...]:
    return (
        "the samples are drawn independently, from the same distribution as the new data",
        "no member was trained or tuned on "
        + (
            "these samples"
            if all_held_out
            else "a sample that the mask, row for row, marks as held out"
        ),
        "the predictions come from the very models that will be used, not from out-of-fold copies",
        "the members and their weights were fixed before these samples were seen"
        if fixed
        else "every member that was considered is included, if only with weight 0",
    )


def _scale(panel: Panel, loss: Loss, terms: Terms) -> _Scale:
    for name, owner in (("value_range", "squared"), ("floor", "cross_entropy")):
        if getattr(terms, name) is not None and loss.name != owner:
            raise InputError(
                f"{name} belongs to {owner} loss, and the loss is {loss.name}. Drop it."
            )
    if loss.name == "squared":
        return _within_range(panel, loss, terms.value_range)
    classes = panel.n_classes if isinstance(panel, Probabilities) else len(np.unique(panel.y))
    if loss.name == "zero_one":
        return _Scale(loss.all_evidence(panel), 0, 1, 1 - 1 / max(classes, 2))
    if terms.floor is None:
        raise InputError(
            "cross-entropy is unbounded, so there is no certificate without a floor. "
            "Pass floor=, such as 0.001, to certify the ensemble smoothed to that floor."
        )
    floor = _checks.positive(terms.floor, "floor")
    if floor * classes >= 1:
        raise InputError(
            f"floor is {floor:g}, but with {classes} classes it must be under 1/{classes}."
        )
    smoothed = (1 - classes * floor) * loss.all_evidence(panel) + floor
    assumption = f"every probability p is smoothed to (1 - {classes} * {floor:g}) p + {floor:g}"
    return _Scale(smoothed, 0, -math.log(floor), math.log(classes), (assumption,))


def _within_range(panel: Panel, loss: Loss, value_range: Any) -> _Scale:
    if value_range is None:
        raise InputError(
            "squared loss is unbounded, so there is no certificate without a range. "
            "Pass value_range=(low, high), which no target or prediction can leave."
        )
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < 1e150:
        raise InputError(
            f"value_range must be (low, high), finite and rising, not {value_range!r}."
        )
    outside = f"outside the range {low:g} to {high:g}"
    if panel.y.min() < low or panel.y.max() > high:
        raise InputError(
            f"y runs from {panel.y.min():g} to {panel.y.max():g}, {outside}. Widen it."
        )
    evidence = []
    for rows in panel.parts():
        block = panel.block(rows)
        if (bad := (block.outputs < low) | (block.outputs > high)).any():
            fix = f"That is {outside}. Widen it, or clip the predictions, here and in use."
            raise panel.members.refuse(bad, block.outputs, rows, fix)
        evidence.append(loss.evidence(block))
    most = (high - low) ** 2
    assumption = f"targets and predictions always lie from {low:g} to {high:g}"
    return _Scale(np.concatenate(evidence, axis=1), -most, most, most / 4, (assumption,))


def _rounded_up(bound: float) -> str:
    """Four digits, never below the bound."""
    unit = 10.0 ** (math.floor(math.log10(bound)) - 3)
    return f"{math.ceil(bound / unit) * unit:.4g}"
