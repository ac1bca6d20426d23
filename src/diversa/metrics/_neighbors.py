"""Precision, recall, density and coverage, from nearest neighbours.

Distances are screened in float32, a tile at a time. The few that decide anything are then
computed directly in float64, so the result is that of exact arithmetic, ties included.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from diversa import _checks, _threads
from diversa._arrays import EPSILON, Array, slices
from diversa.metrics._input import pair

_TILE = 1024


@dataclass(frozen=True)
class PRDC:
    """A sample's ball reaches to its k-th nearest neighbour in its own set.

    Attributes
    ----------
    precision, recall
        The share of fake samples inside some real ball, and of real ones inside some fake ball.
    density
        The mean number of real balls that hold a fake sample, over k.
    coverage
        The share of real balls that hold some fake sample.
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


def prdc(real: Any, fake: Any, k: int = 5) -> PRDC:
    """Precision and recall (Kynkäänniemi et al. 2019), density and coverage (Naeem et al. 2020).

    Distances are Euclidean, and a point on a ball's surface is outside it.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.metrics.prdc([0, 1, 10, 11], [0.2, 0.7], k=1)
    PRDC(precision=1.0, recall=0.5, density=2.0, coverage=0.5)
    """
    k = _checks.whole(k, "k")
    x, y = pair(real, fake, k + 1)
    origin = x.mean(axis=0, dtype=np.float64)
    reach = max(
        float(np.abs(end(z, axis=0) - origin).max()) for z in (x, y) for end in (np.min, np.max)
    )
    a, b = (_Points(z, origin, 2.0 ** -np.frexp(reach)[1]) for z in (x, y))
    radii_a, radii_b = _radii(a, k), _radii(b, k)
    balls, covered, recalled = np.zeros(len(y), int), np.zeros(len(x), bool), np.zeros(len(x), bool)

    def compare(tile: tuple[slice, slice]) -> tuple[Array, Array, Array]:
        rows, columns = tile
        lowest = a.at_least(rows, b, columns)
        i, j = _nonzero((lowest < _up(radii_a[rows, None])) | (lowest < _up(radii_b[columns])))
        floor, i, j = lowest[i, j], i + rows.start, j + columns.start
        found = floor + 2 * (a.slack[i] + b.slack[j])  # no less than the distance
        unsure = ((floor < radii_a[i]) & (radii_a[i] <= found)) | (
            (floor < radii_b[j]) & (radii_b[j] <= found)
        )
        found[unsure] = a.exact(i[unsure], b, j[unsure])
        inside = found < radii_a[i]
        return i[inside], j[inside], i[found < radii_b[j]]

    def count(found: tuple[Array, Array, Array]) -> None:
        np.add.at(balls, found[1], 1)
        covered[found[0]] = recalled[found[2]] = True

    tiles = [(rows, columns) for rows in a.parts for columns in b.parts]
    _threads.for_each(compare, tiles, count, threaded=True, stage="Comparing samples")
    return PRDC(
        *map(float, (np.mean(balls > 0), recalled.mean(), balls.mean() / k, covered.mean()))
    )


class _Points:
    """All distances are squared, and in units that keep float32 in range."""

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
        squares = (-2 * self._rough[rows]) @ other._rough[columns].T
        squares += self._lengths[rows, None]
        squares += other._lengths[columns]
        return squares

    def exact(self, i: Array, other: "_Points", j: Array) -> Array:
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

    def merge(found: list[tuple[slice, Array, Array, Array]]) -> None:
        for rows, i, j, values in found:
            size = len(bounds[rows])
            i = np.concatenate([np.repeat(np.arange(size), kept), i])
            j, values = np.append(whose[rows], j), np.append(bounds[rows], values)
            order = np.argsort(values)
            order = order[np.argsort(i[order].astype(np.int16), kind="stable")]
            best = order[np.searchsorted(i[order], np.arange(size))[:, None] + np.arange(kept)]
            bounds[rows], whose[rows] = values[best], j[best]

    parts = points.parts
    for tiles in (
        [(p, p) for p in parts],
        [(p, q) for n, p in enumerate(parts) for q in parts[n + 1 :]],
    ):
        _threads.for_each(screen, tiles, merge, threaded=True, stage="Finding neighbours")
    radii = np.empty(n)

    def settle(rows: slice) -> None:
        own = np.arange(n)[rows]
        exact = points.exact(np.repeat(own, kept), points, whose[rows].ravel()).reshape(-1, kept)
        radii[rows] = np.partition(exact, k, axis=1)[:, k]
        for i in own[(radii[rows] > np.maximum(bounds[rows, -1], 0)) & (kept < n)]:
            (j,) = np.nonzero(points.at_least(slice(i, i + 1), points, slice(0, n))[0] <= radii[i])
            radii[i] = np.partition(points.exact(np.full(len(j), i), points, j), k)[k]

    _threads.for_each(settle, parts, lambda _: None, threaded=True)
    return radii


def _up(radii: Array) -> Array:
    """In float32, and no smaller. Nothing is inside a ball of radius 0."""
    return np.where(radii > 0, np.nextafter(radii.astype(np.float32), np.inf), -np.inf)


def _nonzero(mask: Array) -> tuple[Array, Array]:
    return np.divmod(np.flatnonzero(mask), mask.shape[1])  # several times faster than np.nonzero
