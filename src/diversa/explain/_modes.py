"""The main directions in a dataset, and the samples that are typical of each."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import EPSILON, Array
from diversa._core._display import Tabular, TextTable, data_frame, fields_for_json, figure
from diversa.data.dataset._binding import bind
from diversa.explain._factor import Eigenpairs, Factor, factor
from diversa.explain._pooling import similarity_on_host
from diversa.kernels._resolve import KernelLike

# Tied eigenvalues beyond the last mode are looked at up to this many.
_MOST_TIED = 256
# A mode that holds this many landmarks on average is missed less than once in 20,000 times.
_SURELY_SEEN = 10
_ROUND_OFF = 1e-5


@dataclass(frozen=True, eq=False)
class Modes(Tabular):
    """The leading eigenvectors of the weighted similarity matrix.

    Attributes
    ----------
    prevalence
        Each mode's eigenvalue. It is no share of the samples, since each sample lies along many
        modes. For shares, use ``clusters``.
    items
        Per mode, the rows that lie furthest along it, most typical first.
    opposite
        Per mode, those furthest along its other, lighter end. A mode of well separated data has
        none. Where all samples are somewhat alike, the first mode is what they share, and each
        later one is a contrast between its two ends.
    method, exact
        The solver that ran, and False for Nyström's or Fourier features.

    Examples
    --------
    >>> import diversa as dv
    >>> main = dv.modes(["oak", "cat", "cat", "cat"], 1)
    >>> main.prevalence.round(2), main.items[0], main.exact
    (array([0.75]), array([1, 2, 3]), True)
    """

    prevalence: Array
    items: list[Array]
    opposite: list[Array] = field(repr=False)
    method: str
    exact: bool

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return fields_for_json(self)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each sample that a mode lists, the most typical first.

        The columns are ``mode``, from 0, its ``prevalence``, the sample's ``row``, and whether it
        lies at the ``opposite`` end.
        """
        columns: dict[str, list[Any]] = {"mode": [], "prevalence": [], "row": [], "opposite": []}
        for mode, prevalence in enumerate(self.prevalence):
            for rows, is_opposite in ((self.items[mode], False), (self.opposite[mode], True)):
                columns["mode"] += [mode] * len(rows)
                columns["prevalence"] += [prevalence] * len(rows)
                columns["row"] += rows.tolist()
                columns["opposite"] += [is_opposite] * len(rows)
        return data_frame(columns)

    def _tables(self) -> list[TextTable]:
        rows = []
        for mode, prevalence in enumerate(self.prevalence):
            typical = ", ".join(map(str, self.items[mode]))
            opposite = ", ".join(map(str, self.opposite[mode]))
            rows.append([str(mode + 1), figure(prevalence), typical, opposite])
        caption = "Modes" if self.exact else "Modes (approximate)"
        return [TextTable(caption, ["mode", "eigenvalue", "typical rows", "opposite rows"], rows)]


def modes(
    samples: Any,
    k: int = 10,
    *,
    n_items: int = 8,
    kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    rng: "int | np.random.Generator | None" = 0,
) -> Modes:
    """The k main directions, or as many as the data has, with up to ``n_items`` samples of each.

    Parameters
    ----------
    samples, kernel, weights, method, rng
        As for ``rarity``.
    k, n_items
        The most modes, and the most samples to list at each end of one.

    Returns
    -------
    Modes
        Each mode's eigenvalue, and its typical samples.

    Examples
    --------
    >>> import diversa as dv
    >>> main = dv.modes(["oak", "cat", "cat", "cat"], 2)
    >>> main.prevalence.round(2), main.items
    (array([0.75, 0.25]), [array([1, 2, 3]), array([0])])
    """
    k, n_items = _checks.whole(k, "k"), _checks.whole(n_items, "n_items")
    with bind(samples, kernel, weights=weights) as call:
        similarity = similarity_on_host(call.kernel, call.values, call.weights)
        features, p = factor(similarity, method, rng).held(), similarity.proportions()
    features.warn_if_chosen(method, "these modes are")
    eigenvalues, axes = features.axes(p)
    of_axes = eigenvalues[eigenvalues > 0]
    missed = _missed_modes(features, p, of_axes, k)
    values = np.append(of_axes, [mode.prevalence for mode in missed])
    order = np.argsort(-values, kind="stable")
    values, k = values[order], min(k, len(values))

    # Modes whose eigenvalues differ only by round-off share a rank. The k-th's ties count too.
    noise = 1e3 * EPSILON[features.precision]
    ranks = np.cumsum(np.append(0, values[1:] < values[:-1] * (1 - noise)))
    order = order[: min(np.searchsorted(ranks, ranks[k - 1], side="right"), k + _MOST_TIED)]

    # Each sample's coordinate along each mode.
    is_axis = order < len(of_axes)
    along = np.zeros((features.n, len(order)))
    along[:, is_axis] = features.over_rows(lambda x: x @ axes[:, order[is_axis]])
    for column in np.flatnonzero(~is_axis):
        mode = missed[order[column] - len(of_axes)]
        along[mode.rows, column] = mode.coordinates
    along[p == 0] = 0
    for rank in np.unique(ranks[:k]):
        start, stop = np.searchsorted(ranks, [rank, rank + 1])
        _align(along[:, start:stop], k)

    # An eigenvector's sign is arbitrary, so the heavier end is made the positive one.
    along = along[:, :k] * np.where(p @ along[:, :k] ** 3 < 0, -1, 1)
    typical = [_furthest(coordinates, n_items) for coordinates in along.T]
    opposite = [_furthest(-coordinates, n_items) for coordinates in along.T]
    return Modes(values[:k], typical, opposite, features.method, features.faithful)


class _MissedMode(NamedTuple):
    prevalence: float
    rows: Array
    coordinates: Array


def _missed_modes(features: Factor, p: Array, values: Array, k: int) -> list[_MissedMode]:
    """Sets of near-copies that no landmark is among, where they outweigh the k-th mode."""
    least = values[k - 1] if k <= len(values) else _ROUND_OFF
    if not features.nystrom or least * features.nystrom.landmarks > _SURELY_SEEN:
        return []
    residuals = features.residuals
    assert residuals
    merged = residuals.merged(p)

    def heaviest(pairs: Eigenpairs) -> list[_MissedMode]:
        columns = np.flatnonzero(pairs.values > least)[-k:]
        if not len(columns):
            return []
        rows = np.flatnonzero(np.isin(residuals.firsts, pairs.rows[merged[pairs.rows] > 0]))
        firsts = residuals.firsts[rows]
        by_row = np.argsort(pairs.rows)
        vectors = pairs.vectors[by_row[np.searchsorted(pairs.rows, firsts, sorter=by_row)]]
        return [
            _MissedMode(value, rows, vectors[:, column] * np.sqrt(value / merged[firsts]))
            for column, value in zip(columns, pairs.values[columns], strict=True)
        ]

    return [mode for modes in residuals.eigenpairs(p, heaviest) for mode in modes]


def _align(along: Array, most: int) -> None:
    """Any mixture of tied modes is one too. Turn them, in place, to point at single samples."""
    if along.shape[1] == 1:
        return
    rest = along.copy()
    for i in range(min(along.shape[1], most)):
        lengths = np.linalg.norm(rest, axis=1)
        direction = rest[np.argmax(lengths.round(6))] / lengths.max()
        along[:, i] = rest @ direction
        rest -= np.outer(along[:, i], direction)


def _furthest(along: Array, count: int) -> Array:
    order = np.argsort(-along.round(6), kind="stable")[:count]
    return order[along[order] > 0.05 * np.abs(along).max()]
