"""How the loss falls as members are added."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, data_frame, figure, for_json, span
from diversa._core._errors import InputError, message
from diversa.ensemble._validation import jackknife_margin
from diversa.ensemble.files._arguments import unpacked

# More members stop paying where doubling their number gains less than this share of the loss.
_WORTHWHILE = 0.01
# The jackknife leaves out each of this many groups of members.
_GROUPS = 8


@dataclass(frozen=True, eq=False)
class SizeCurve(Tabular):
    """The loss by the number of members, with equal weights. ``print`` it for the advice.

    Attributes
    ----------
    loss
        The name of the loss.
    sizes, losses
        Numbers of members up to all, and the mean loss of the subsets of each size.
    exact
        Whether those means are over every subset, and not over random ones.

    Examples
    --------
    >>> from diversa import ensemble
    >>> curve = ensemble.size_curve([[1, 3], [3, 1]], [0, 0], loss="squared")
    >>> curve.sizes, curve.losses, curve.exact
    (array([1, 2]), array([5., 4.]), True)
    """

    loss: str
    sizes: Array
    losses: Array
    exact: bool
    #: Sizes beyond the pool's, ending in infinity, with their predicted losses and the margins.
    _larger: Array = field(repr=False)
    _predicted: Array = field(repr=False)
    _margins: Array = field(repr=False)

    def __str__(self) -> str:
        return " ".join(finding_and_advice(self))

    def predict(self, m: Any) -> Any:
        """The expected loss, on these samples, of m members that are made as these were.

        Parameters
        ----------
        m
            A number of members, or several. It may be infinity.

        Returns
        -------
        float or numpy.ndarray
            The loss at each size. Beyond the number of members that were given, it is an estimate.

        Examples
        --------
        >>> from diversa import ensemble
        >>> curve = ensemble.size_curve([[1, 3], [3, 1]], [0, 0], loss="squared")
        >>> curve.predict([2, 8, float("inf")])
        array([4.  , 3.25, 3.  ])
        """
        return self._at(m, np.concatenate([self.losses, self._predicted]))

    def interval(self, m: Any) -> tuple[Any, Any]:
        """A 95% interval on ``predict``, which allows for the luck of which members were made.

        Parameters
        ----------
        m
            A number of members, or several.

        Returns
        -------
        tuple
            The low end and the high end. Up to the number of members that were given they are
            equal, since those losses are measured. Beyond it, the high end is infinite if fewer
            than four were given.

        Examples
        --------
        >>> from diversa import ensemble
        >>> members = [[1, 3], [3, 1], [2, 2], [2, 3]]
        >>> curve = ensemble.size_curve(members, [0, 0], loss="squared")
        >>> low, high = curve.interval(16)
        >>> bool(low < curve.predict(16) < high)
        True
        """
        margin = self._at(m, np.concatenate([np.zeros(len(self.sizes)), self._margins]))
        return np.maximum(self.predict(m) - margin, 0), self.predict(m) + margin

    @property
    def enough(self) -> int:
        """The fewest members from which doubling their number lowers the loss by under 1%."""
        sizes = np.arange(1, int(self._larger[-2]) + 1)
        pays = self.predict(2 * sizes) < (1 - _WORTHWHILE) * self.predict(sizes)
        return int(sizes[pays].max(initial=0)) + 1

    def to_dict(self) -> dict[str, Any]:
        """The measured curve, and some predictions, ready for strict JSON."""
        predictions = [
            {"size": m, "loss": self.predict(m), "interval": for_json(np.array(self.interval(m)))}
            for m in self._shown()
        ]
        return {
            "loss": self.loss,
            "sizes": self.sizes.tolist(),
            "losses": self.losses.tolist(),
            "exact": self.exact,
            "enough": self.enough,
            "predictions": predictions,
        }

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row per measured size."""
        return data_frame({"size": self.sizes, "loss": self.losses})

    def _shown(self) -> list[int]:
        return [factor * int(self.sizes[-1]) for factor in (2, 4, 8)]

    def _at(self, m: Any, values: Array) -> Any:
        """Interpolate in 1 / m between ``values``, which has one for each known size."""
        sizes = _checks.numbers(m, "m")
        if not (sizes >= 1).all():
            raise InputError(f"m is {m!r}, but an ensemble has 1 member or more.")
        result = np.interp(-1 / sizes, -1 / np.concatenate([self.sizes, self._larger]), values)
        return result if sizes.ndim else float(result)

    def _tables(self) -> list[TextTable]:
        n_members = int(self.sizes[-1])
        doublings = [2**power for power in range((n_members - 1).bit_length())]
        rows = [[f"{m:,}", figure(self.predict(m)), ""] for m in [*doublings, n_members]]
        for m in self._shown():
            low, high = self.interval(m)
            interval = span(low, high) if math.isfinite(high) else "unknown"
            rows.append([f"{m:,} (estimate)", figure(self.predict(m)), interval])
        return [TextTable("Loss by size", ["members", "loss", "95% interval"], rows)]


def finding_and_advice(curve: SizeCurve) -> tuple[str, str]:
    m = int(curve.sizes[-1])
    return (
        f"The loss is {figure(curve.losses[-1])} with all {m:,} members, and an estimated "
        f"{figure(curve.predict(4 * m))} with {4 * m:,}.",
        f"More members stop paying at about {curve.enough:,}: from there, doubling their number "
        f"gains under {_WORTHWHILE:.0%}.",
    )


def size_curve(
    predictions: Any, y: Any = None, *, loss: str, classes: Any = None, floor: float | None = None
) -> SizeCurve:
    """The loss of fewer members, and an estimate of it for more.

    The estimate takes the members as independent draws from one recipe, such as a forest's trees
    or one network under several seeds.

    Parameters
    ----------
    predictions, y, loss, classes, floor
        As for ``decompose``, with at least two members.

    Returns
    -------
    SizeCurve
        The measured losses, with ``predict(m)`` and ``interval(m)`` for any number of members.

    Notes
    -----
    For squared loss the estimate is ``member loss - diversity * (1 - 1/m)``, which is unbiased. For
    cross-entropy it is a cubic in 1/(m + 1), and trees need ``floor``. For a vote it comes from a
    model of each sample's votes. The interval is the jackknife's, over members.

    Examples
    --------
    >>> from diversa import ensemble
    >>> curve = ensemble.size_curve([[1, 3], [3, 1]], [0, 0], loss="squared")
    >>> curve.losses, curve.predict(8)
    (array([5., 4.]), 3.25)
    """
    given = unpacked(predictions, y, classes=classes)
    given.refuse("size_curve", "sample_weight")
    rule, task = given.checked(loss)
    if floor is not None:
        rule.smooth(task, floor)
    evidence = rule.all_evidence(task)
    n_members = len(evidence)
    if n_members < 2:
        raise InputError("one member does not show what more would add. Pass at least two.")
    if not np.isfinite(rule.of_members(evidence)).all():
        raise InputError(
            message(
                "a member's loss is infinite, so the curve has no start. For probabilities of 0, "
                "pass a floor such as {--floor:0.001}."
            )
        )
    sizes = _measured_sizes(n_members)
    measured, exact = rule.by_size(evidence, sizes)
    larger = _larger_sizes(n_members)
    predicted = np.maximum(rule.extrapolated(task, evidence, larger), 0)
    margins = np.full(len(larger), np.inf)
    if n_members >= 4:
        groups = np.arange(n_members) % _GROUPS
        without = [rule.extrapolated(task, evidence[groups != g], larger) for g in set(groups)]
        margins = jackknife_margin(without)
    return SizeCurve(rule.name, sizes, measured, exact, larger, predicted, margins)


def _measured_sizes(members: int) -> Array:
    """Every size up to 16, and from there sizes that grow by a quarter or so."""
    if members <= 16:
        return np.arange(1, members + 1)
    larger = np.geomspace(16, members, 2 + int(3 * math.log2(members / 16))).round()
    return np.union1d(np.arange(1, 16), larger.astype(int))


def _larger_sizes(n_members: int) -> Array:
    """The sizes to predict for: one more member, four to each of ten doublings, and infinity."""
    sizes = np.union1d(n_members + 1, (n_members * 2 ** (np.arange(1, 41) / 4)).round())
    return np.append(sizes[sizes > n_members], np.inf)
