"""An ensemble's loss as its members' loss minus their diversity."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from diversa import _checks, _threads
from diversa._arrays import Array
from diversa._errors import InputError, warn
from diversa._tables import Table, Tabular, figure
from diversa.ensemble import _losses, _panel, _votes
from diversa.ensemble._losses import Loss
from diversa.ensemble._panel import Panel, Probabilities
from diversa.measures._vendi import vendi


@dataclass(frozen=True, eq=False)
class Decomposition(Tabular):
    """``ensemble_loss <= bound = alpha * (member_loss - diversity)``, on the samples given.

    Alpha is 4 for zero-one loss and 1 for the others. For squared loss the two sides are equal.

    Attributes
    ----------
    member_loss, member_losses
        The members' weighted mean loss, and each one's own.
    diversity, sample_diversity
        The variance between members: its mean, and its value on each sample.
    gain, gap
        ``member_loss - ensemble_loss``, and ``member_loss - ensemble_loss / alpha``.
    variance, covariance
        The variance over members and samples together, and the mean covariance of two members.
        Their difference is the diversity.
    effective_members
        The Vendi score of the members' residuals. Label noise lowers it, so it does not say how
        far to prune.
    best_member
        The index of the member with the lowest loss, whatever its weight.
    beats_best_condition
        True if the diversity alone proves that the ensemble beats that member here. False is
        inconclusive.
    loss_without
        The ensemble's loss without each member, the other weights scaled up. It is infinite
        where no member would be left.
    averaged_accuracy
        The accuracy of the averaged probabilities. None without probabilities.
    """

    loss: str
    ensemble_loss: float
    member_loss: float
    diversity: float
    bound: float
    gain: float
    gap: float
    variance: float
    covariance: float
    effective_members: float
    best_member: int
    beats_best_condition: bool
    averaged_accuracy: float | None
    member_losses: Array = field(repr=False)
    loss_without: Array = field(repr=False)
    sample_diversity: Array = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field but ``sample_diversity``, ready for strict JSON."""
        return {k: _checks.for_json(v) for k, v in vars(self).items() if k != "sample_diversity"}

    def _tables(self, names: Sequence[str] = (), weights: Sequence[float] = ()) -> list[Table]:
        names = names or [str(i) for i in range(len(self.member_losses))]
        excess = "member loss - diversity"
        rows = [
            ("ensemble loss", self.ensemble_loss, ""),
            ("member loss", self.member_loss, "the members' mean"),
            ("gain", self.gain, "member loss - ensemble loss"),
            ("diversity", self.diversity, "the variance between members"),
            ("bound", self.bound, f"4 x ({excess})" if self.loss == "zero_one" else excess),
            ("best member", self.member_losses[self.best_member], names[self.best_member]),
            ("effective members", self.effective_members, "by how alike their errors are"),
            ("accuracy", self.averaged_accuracy, "of the averaged probabilities"),
        ]
        whole = [[name, figure(value), words] for name, value, words in rows if value is not None]
        members = [
            [
                name,
                figure(self.member_losses[i]),
                self._change(i),
                *(f"{w:.4f}" for w in weights[i : i + 1]),
            ]
            for i, name in enumerate(names)
        ]
        headings = ["member", "loss", "change if removed", "weight"][: len(members[0])]
        return [
            Table("Decomposition", ["ensemble", "value", ""], whole),
            Table("Members", headings, members),
        ]

    def _change(self, member: int) -> str:
        change = float(self.loss_without[member]) - self.ensemble_loss
        if len(self.member_losses) == 1 or np.isnan(change):
            return "-"
        change = change if abs(change) > 1e-12 * self.ensemble_loss else 0.0
        return "+" * (change > 0) + figure(change)


def decompose(
    predictions: Any,
    y: Any,
    *,
    loss: str,
    weights: Any = None,
    tight: bool = False,
    classes: Any = None,
) -> Decomposition:
    """Split an ensemble's loss into its members' loss and their diversity.

    Parameters
    ----------
    predictions
        members x samples (values, labels, or the probability of the second of two classes), or
        members x samples x classes or outputs. An array or a tensor, or a list or dict with one
        per member.
    y
        One label or target per sample.
    loss
        ``"squared"`` for the weighted mean, ``"cross_entropy"`` for the weighted mean of
        probabilities, or ``"zero_one"`` for the weighted vote, where the smallest label wins a tie.
    weights
        One per member, scaled to sum to 1. Equal by default.
    tight
        For cross-entropy, use the tighter diversity of Masegosa (2020).
    classes
        The label of each column of probabilities, unless the labels are column indices.

    Examples
    --------
    >>> from diversa import ensemble
    >>> parts = ensemble.decompose([[1, 3], [3, 5]], [2, 3], loss="squared")
    >>> parts.ensemble_loss, parts.member_loss, parts.diversity
    (0.5, 1.5, 1.0)
    """
    rule = _losses.named(loss)
    panel = _panel.checked(predictions, y, loss, classes)
    return decomposition(panel, rule, panel.weights(weights), tight)


class _Sums(NamedTuple):
    """What adds up over samples."""

    member_losses: Array
    ensemble_loss: float
    gain: float
    without: Array
    products: Array
    right: int


class _Moments:
    """The variance of each column, a block of rows at a time (Chan, Golub and LeVeque)."""

    def __init__(self) -> None:
        self._n, self._mean, self._squares = 0, 0.0, 0.0

    def add(self, rows: Array) -> None:
        mean, n = rows.mean(axis=0), self._n + len(rows)
        shift = mean - self._mean
        self._squares += np.sum((rows - mean) ** 2, axis=0) + shift**2 * (self._n * len(rows) / n)
        self._n, self._mean = n, self._mean + shift * (len(rows) / n)

    def mean_variance(self) -> float:
        return float(np.mean(self._squares)) / self._n


def decomposition(panel: Panel, loss: Loss, weights: Array, tight: bool) -> Decomposition:
    if tight and loss.name != "cross_entropy":
        raise InputError(f"only cross-entropy has a tight form, not {loss.name} loss. Drop tight.")
    n, present = panel.members.n, weights > 0
    sample_diversity, moments = np.empty(n), _Moments()
    totals: list[Array] = [0] * len(_Sums._fields)

    def work(rows: slice) -> tuple[_Sums, Array]:
        block = panel.block(rows)
        evidence = loss.evidence(block)
        mean, sample_diversity[rows] = loss.spread(loss.f(block, evidence, weights, tight), weights)
        return _sums(block, evidence, loss, weights, isinstance(panel, Probabilities)), mean

    def collect(result: tuple[_Sums, Array]) -> None:
        totals[:] = (total + part for total, part in zip(totals, result[0], strict=True))
        moments.add(result[1])

    _threads.for_each(work, panel.parts(), collect, threaded=True, stage="Decomposing")
    means = _Sums._make(total / n for total in totals)
    member_loss = float(weights[present] @ means.member_losses[present])
    ensemble_loss, diversity = float(means.ensemble_loss), float(sample_diversity.mean())
    _warn_of_infinite_losses(panel, loss, means.member_losses)
    best = int(means.member_losses.argmin())
    bound = loss.alpha * max(member_loss - diversity, 0.0)
    gain = member_loss - ensemble_loss if np.isfinite(ensemble_loss) else float(means.gain)
    return Decomposition(
        loss=loss.name,
        ensemble_loss=ensemble_loss,
        member_loss=member_loss,
        diversity=diversity,
        bound=bound,
        gain=gain,
        gap=gain if loss.alpha == 1 else member_loss - ensemble_loss / loss.alpha,
        variance=moments.mean_variance() + diversity,
        covariance=moments.mean_variance(),
        effective_members=_effective_members(means.products, weights),
        best_member=best,
        beats_best_condition=bool(bound < means.member_losses[best] * (1 - 1e-12)),
        averaged_accuracy=float(means.right) if isinstance(panel, Probabilities) else None,
        member_losses=means.member_losses,
        loss_without=means.without,
        sample_diversity=sample_diversity,
    )


def _sums(block: _panel.Block, evidence: Array, loss: Loss, w: Array, averaged: bool) -> _Sums:
    own, present = loss.of_members(evidence), w > 0
    if present.sum() > 1:
        joint, without = loss.with_and_without(evidence, w)
    else:
        joint = loss.of_ensemble(evidence, w)
        without = np.where(present, np.inf, joint.sum())
    gain = 0.0
    if loss.name == "cross_entropy":
        # For an infinite ensemble loss. Where all members give 0 they agree, and gain nothing.
        finite = np.isfinite(joint)
        gain = np.sum(w[present] @ own[present][:, finite] - joint[finite])
    right = 0
    if averaged:
        mean = np.tensordot(w.astype(block.outputs.dtype), block.outputs, 1)
        right = int(np.count_nonzero(_votes.winner(mean) == block.truth))
    products = loss.residual_products(block, evidence)
    return _Sums(own.sum(axis=1), joint.sum(), gain, without, products, right)


def _effective_members(products: Array, weights: Array) -> float:
    lengths = np.sqrt(products.diagonal())
    perfect = lengths == 0  # these have no direction, and count as alike
    lengths = lengths + perfect
    cosines = products / lengths / lengths[:, None] + np.outer(perfect, perfect)
    return float(vendi(cosines, kernel="precomputed", weights=weights, method="dense"))


def _warn_of_infinite_losses(panel: Panel, loss: Loss, member_losses: Array) -> None:
    names = [panel.members.names[i] for i in np.flatnonzero(np.isinf(member_losses))]
    if not names:
        return
    listed = ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
    if loss.name == "squared":
        raise InputError(f"the squared errors of {listed} overflow. Scale the values down.")
    warn(
        f"{listed}: the true class gets a probability of 0 on some sample, so the member loss is "
        "infinite. For a finite one, smooth the probabilities: (1 - classes * 1e-6) * p + 1e-6.",
        RuntimeWarning,
    )
