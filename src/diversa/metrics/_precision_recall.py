"""Precision and recall: from nearest neighbours, and as a curve from clusters.

Neighbours' distances are screened in float32, a tile at a time. The few that decide anything are
then computed directly in float64, so the result is that of exact arithmetic, ties included.
"""

import math
import warnings
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from diversa._core import _checks, _threads
from diversa._core._arrays import EPSILON, Array, slices
from diversa._core._display import data_frame, fields_for_json
from diversa._core._threads import importing
from diversa.metrics._features import pair

_TILE = 1024


@dataclass(frozen=True)
class PRDC:
    """The four numbers of ``prdc``, by attribute or by key.

    A sample's ball reaches to its k-th nearest neighbour in its own set.

    Attributes
    ----------
    precision, recall
        The share of fake samples inside some real ball, and of real ones inside some fake ball.
    density
        The mean number of real balls that hold a fake sample, over k.
    coverage
        The share of real balls that hold some fake sample.

    Examples
    --------
    >>> import diversa as dv
    >>> result = dv.metrics.prdc([0, 1, 10, 11], [0.2, 0.7], k=1)
    >>> result.precision, result["recall"]
    (1.0, 0.5)
    """

    precision: float
    recall: float
    density: float
    coverage: float

    def __getitem__(self, name: str) -> float:
        return self.to_dict()[name]

    def to_dict(self) -> dict[str, float]:
        """The four numbers by name."""
        return asdict(self)

    def to_frame(self) -> Any:
        """A pandas frame with one row, and a column for each of the four numbers."""
        return data_frame({name: [value] for name, value in self.to_dict().items()})


def prdc(real: Any, fake: Any, k: int = 5) -> PRDC:
    """Precision and recall (Kynkäänniemi et al. 2019), density and coverage (Naeem et al. 2020).

    Distances are Euclidean, and a point on a ball's surface is outside it. A row with over k
    copies in its own set has a ball of radius 0. That ball holds the row's exact copies, and for
    density each of them lies in k such balls, as it would on average if noise set them apart.

    Parameters
    ----------
    real, fake
        A row of features per sample.
    k
        Which neighbour sets a ball's radius.

    Returns
    -------
    PRDC
        Precision and density measure fidelity. Recall and coverage measure diversity.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.metrics.prdc([0, 1, 10, 11], [0.2, 0.7], k=1)
    PRDC(precision=1.0, recall=0.5, density=2.0, coverage=0.5)
    """
    k = _checks.whole(k, "k")
    x, y = pair(real, fake, k + 1)
    origin = x.mean(axis=0, dtype=np.float64)
    corners = np.array([x.min(axis=0), x.max(axis=0), y.min(axis=0), y.max(axis=0)])
    reach = float(np.abs(corners - origin).max())
    scale = 2.0 ** -np.frexp(reach)[1]
    a, b = _Points(x, origin, scale), _Points(y, origin, scale)
    radii_a, radii_b = _radii(a, k), _radii(b, k)
    # The balls of radius 0 are settled here, and the tiles see only the others.
    repeated_x, repeated_y = radii_a == 0, radii_b == 0
    balls = k * _occur_in(y, x[repeated_x])
    recalled = _occur_in(x, y[repeated_y])
    covered = np.zeros(len(x), bool)
    covered[repeated_x] = _occur_in(x[repeated_x], y[balls > 0])

    def compare(tile: tuple[slice, slice]) -> tuple[Array, Array, Array]:
        rows, columns = tile
        lowest = a.at_least(rows, b, columns)
        may_be_in_real = lowest < _rounded_up(radii_a[rows, None])
        may_be_in_fake = lowest < _rounded_up(radii_b[columns])
        i, j = _nonzero(may_be_in_real | may_be_in_fake)
        floor, i, j = lowest[i, j], i + rows.start, j + columns.start
        distances = floor + 2 * (a.slack[i] + b.slack[j])  # no less than the true ones
        near_real_surface = (floor < radii_a[i]) & (radii_a[i] <= distances)
        near_fake_surface = (floor < radii_b[j]) & (radii_b[j] <= distances)
        unsure = near_real_surface | near_fake_surface
        distances[unsure] = a.exact(i[unsure], b, j[unsure])
        inside = distances < radii_a[i]
        return i[inside], j[inside], i[distances < radii_b[j]]

    def count(hits: tuple[Array, Array, Array]) -> None:
        real_balls, fakes_inside, reals_inside = hits
        np.add.at(balls, fakes_inside, 1)
        covered[real_balls] = True
        recalled[reals_inside] = True

    tiles = [(rows, columns) for rows in a.parts for columns in b.parts]
    _threads.for_each(compare, tiles, count, threaded=True, stage="Comparing samples")
    return PRDC(
        precision=float(np.mean(balls > 0)),
        recall=float(recalled.mean()),
        density=float(balls.mean() / k),
        coverage=float(covered.mean()),
    )


def _occur_in(rows: Array, others: Array) -> Array:
    """For each row, whether it equals one of the others."""
    if not len(others):
        return np.zeros(len(rows), bool)

    def key(row: Array) -> bytes:
        return bytes((row.astype(np.float64) + 0.0).tobytes())  # adding 0 turns -0.0 into 0.0

    known = set(map(key, others))
    return np.array([key(row) in known for row in rows], bool)


class _Points:
    """One set of rows. Distances are squared, and in units that keep float32 in range."""

    def __init__(self, x: Array, origin: Array, scale: float) -> None:
        self._x, self._scale, self.parts = x, scale, slices(len(x), _TILE)
        self._rough = np.empty(x.shape, np.float32)
        for rows in self.parts:
            self._rough[rows] = (x[rows] - origin) * scale
        lengths = np.einsum("ij,ij->i", self._rough, self._rough, dtype=np.float64)
        #: Each point's share of what round-off may do to a distance.
        self.slack = lengths * EPSILON["float32"] * (8 + 2 * x.shape[1] ** 0.5) + 1e-36
        self._lengths = (lengths - self.slack).astype(np.float32)

    def at_least(self, rows: slice, other: "_Points", columns: slice) -> Array:
        """Lower bounds, in float32, on the distances from these rows to those of the other."""
        squares = (-2 * self._rough[rows]) @ other._rough[columns].T
        squares += self._lengths[rows, None]
        squares += other._lengths[columns]
        return squares

    def exact(self, i: Array, other: "_Points", j: Array) -> Array:
        """The distance, in float64, from each row i to the other's row j."""
        squares = np.empty(len(i))
        for part in slices(len(i), max(1, 2**15 // self._x.shape[1])):
            gaps = np.subtract(self._x[i[part]], other._x[j[part]], dtype=np.float64)
            gaps *= self._scale
            squares[part] = np.square(gaps, out=gaps).sum(axis=1)
        return squares


def _radii(points: _Points, k: int) -> Array:
    """The distance to the k-th neighbour. A point is its own nearest, at position 0."""
    n = len(points.slack)
    # Per point, the smallest lower bounds so far, and whose they are. The spare ones nearly always
    # hold the true neighbours, and a point for which they may not is measured again.
    kept = min(k + 4, n)
    bounds, whose = np.full((n, kept), np.inf, np.float32), np.zeros((n, kept), int)

    def screen(tile: tuple[slice, slice]) -> list[tuple[slice, Array, Array, Array]]:
        rows, columns = tile
        lowest = points.at_least(rows, points, columns)
        if rows == columns:
            j = np.argpartition(lowest, min(kept, len(lowest)) - 1, axis=1)[:, :kept]
            i, j = np.repeat(np.arange(len(j)), j.shape[1]), j.ravel()
            return [(rows, i, j + rows.start, lowest[i, j])]
        i, j = _nonzero(lowest < bounds[rows, -1:])
        u, v = _nonzero(lowest < bounds[columns, -1].copy())
        return [
            (rows, i, j + columns.start, lowest[i, j]),
            (columns, v, u + rows.start, lowest[u, v]),
        ]

    def merge(candidates: list[tuple[slice, Array, Array, Array]]) -> None:
        for rows, i, j, values in candidates:
            size = len(bounds[rows])
            i = np.concatenate([np.repeat(np.arange(size), kept), i])
            j, values = np.append(whose[rows], j), np.append(bounds[rows], values)
            order = np.argsort(values)
            order = order[np.argsort(i[order].astype(np.int16), kind="stable")]
            best = order[np.searchsorted(i[order], np.arange(size))[:, None] + np.arange(kept)]
            bounds[rows], whose[rows] = values[best], j[best]

    parts = points.parts
    on_diagonal = [(part, part) for part in parts]
    for tiles in (on_diagonal, list(combinations(parts, 2))):
        _threads.for_each(screen, tiles, merge, threaded=True, stage="Finding neighbours")
    radii = np.empty(n)

    def settle(rows: slice) -> None:
        numbers = np.arange(n)[rows]
        exact = points.exact(np.repeat(numbers, kept), points, whose[rows].ravel())
        radii[rows] = np.partition(exact.reshape(-1, kept), k, axis=1)[:, k]
        for i in numbers[(radii[rows] > np.maximum(bounds[rows, -1], 0)) & (kept < n)]:
            (j,) = np.nonzero(points.at_least(slice(i, i + 1), points, slice(0, n))[0] <= radii[i])
            radii[i] = np.partition(points.exact(np.full(len(j), i), points, j), k)[k]

    _threads.for_each(settle, parts, threaded=True)
    return radii


def _rounded_up(radii: Array) -> Array:
    """The radii rounded up to float32. A radius of 0 becomes -inf, so that nothing is inside."""
    return np.where(radii > 0, np.nextafter(radii.astype(np.float32), np.inf), -np.inf)


def _nonzero(mask: Array) -> tuple[Array, Array]:
    return np.divmod(np.flatnonzero(mask), mask.shape[1])  # several times faster than np.nonzero


_SLOPES = np.tan(np.linspace(1e-10, np.pi / 2 - 1e-10, 1001))


@dataclass(frozen=True, eq=False)
class PrecisionRecallCurve:
    """The curve at 1,001 angles, and the two numbers that sum it up.

    Attributes
    ----------
    f8, f1_8
        The curve's highest F score with beta = 8, which is mostly recall, and with beta = 1/8,
        which is mostly precision.
    precision, recall
        The points of the curve, as two arrays.

    Examples
    --------
    >>> import diversa as dv
    >>> curve = dv.metrics.precision_recall_curve([0, 0, 9, 9], [0, 0], n_clusters=2, n_runs=1)
    >>> round(curve.f8, 2), round(curve.f1_8, 2)
    (0.5, 0.98)
    """

    f8: float
    f1_8: float
    precision: Array = field(repr=False)
    recall: Array = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return fields_for_json(self)

    def to_frame(self) -> Any:
        """A pandas frame with a row per point of the curve: ``precision`` and ``recall``."""
        return data_frame({"precision": self.precision, "recall": self.recall})


def precision_recall_curve(
    real: Any,
    fake: Any,
    *,
    n_clusters: int = 20,
    n_runs: int = 10,
    rng: "int | np.random.Generator | None" = 0,
) -> PrecisionRecallCurve:
    """How much of each set's distribution the other covers (Sajjadi et al. 2018).

    Both sets are clustered together by k-means, with the same weight, and their shares of each
    cluster are compared.

    Parameters
    ----------
    real, fake
        A row of features per sample.
    n_clusters
        The number of clusters.
    n_runs
        The number of clusterings that the curve is a mean over.
    rng
        A seed or a generator.

    Returns
    -------
    PrecisionRecallCurve
        The curve, and the two F scores that sum it up.

    Examples
    --------
    >>> import diversa as dv
    >>> curve = dv.metrics.precision_recall_curve([0, 0, 9, 9], [0, 0, 0, 0], n_clusters=2)
    >>> round(float(curve.precision.max()), 3), round(float(curve.recall.max()), 3)
    (1.0, 0.5)
    """
    with importing:
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

    n_clusters, n_runs = _checks.whole(n_clusters, "n_clusters"), _checks.whole(n_runs, "n_runs")
    a, b = pair(real, fake, math.ceil(n_clusters / 2))
    both, sizes = np.concatenate([a, b]), np.array([len(a), len(b)])
    weights = np.repeat(sizes[::-1] / sizes.max(), sizes)  # so that both sets weigh the same
    precision = np.zeros(len(_SLOPES))
    for seed in _checks.generator(rng).integers(2**31, size=n_runs):
        with warnings.catch_warnings():  # repeated rows may leave clusters empty, which is harmless
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = KMeans(n_clusters, n_init=1, max_iter=50, random_state=seed)
            labels = model.fit_predict(both, sample_weight=weights)
        p = np.bincount(labels[: len(a)], minlength=n_clusters) / len(a)
        q = np.bincount(labels[len(a) :], minlength=n_clusters) / len(b)
        precision += np.minimum(_SLOPES[:, None] * p, q).sum(axis=1) / n_runs
    precision, recall = np.minimum(precision, 1), np.minimum(precision / _SLOPES, 1)
    f8, f1_8 = _best_f_score(precision, recall, 8), _best_f_score(precision, recall, 1 / 8)
    return PrecisionRecallCurve(f8, f1_8, precision, recall)


def _best_f_score(precision: Array, recall: Array, beta: float) -> float:
    denominators = np.maximum(beta**2 * precision + recall, 1e-300)
    return float(np.max((1 + beta**2) * precision * recall / denominators))
