"""How well the other rows predict a probe.

Take K for the covariance of a Gaussian process, and observe each row of weight p with noise t / p.
The variance that is left at a probe, as a function of t, gives its share of the spectrum. Here the
probe's neighbourhood and the landmarks stand in for all the other rows.
"""

import math
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import (
    EPSILON,
    Array,
    Precision,
    as_type_of,
    cast,
    move_like,
    namespace,
    runs_of,
    slices,
    take,
    to_numpy,
)
from diversa.spectral._scores import check_semidefinite
from diversa.spectral.sampled._design import NEGLIGIBLE, Design
from diversa.spectral.sampled._source import Batch, Compare, Source, joined

# The probes of one task, and those that go through the products together. The first batch of each
# task also gives the trend.
_TASK, _BATCH = 32, 8
# Eigenvalues within this of each other, in their logarithm, are damped alike.
_BAND = 0.2


class Grid(NamedTuple):
    #: The values of t. They are e^2 apart, since the variance is a smooth function of ln t.
    noises: Array
    #: Those for the landmarks. They are twice as dense, and stop where round-off would rule.
    far: Array
    #: For each t, its place in ``far``, or else the first.
    own: Array
    #: The least noise on a neighbour, for the same reason.
    least: float

    @classmethod
    def of(cls, weights: Array, precision: Precision, epsilon: float) -> "Grid":
        typical = float(np.median(weights[weights > 0]))
        # A row unlike all others has its weight as an eigenvalue, and low orders need far less.
        lowest = max(typical * (1e-3 if precision == "float32" else 1e-7), 1e-18)
        noises = np.exp(np.arange(2, math.log(lowest) - 2, -1.0))[::-1]
        far = noises[noises >= min(max(12 * EPSILON[precision], 1e-11, epsilon / 8), 1e-3)]
        noises = noises[::-2][::-1]
        least = max(256 * EPSILON[precision], 1e-10, 8 * epsilon)
        return cls(noises, far, np.searchsorted(far, noises), least)


class Variances(NamedTuple):
    #: By probe and t.
    left: Array
    #: The part of that which comes only from thinning the rings.
    excess: Array
    #: By t and the landmarks' own t: the variance left, summed over some of the probes.
    trend: Array
    #: By t and landmark: the square of its part in predicting those probes, summed.
    reliance: Array


class _Landmarks(NamedTuple):
    rows: Batch
    #: B, for which B diag(damping) B' is the inverse of the landmarks' K plus their noise.
    basis: Array
    #: The ends of the bands of its columns, and the damping by t and band.
    bands: Array
    damping: Array
    #: By t and landmark: the variance that the other landmarks leave at it.
    left_out: Array


def variances(
    source: Source, design: Design, grid: Grid, taken: Array, floors: Array, precision: Precision
) -> tuple[Variances, Array]:
    """With the variances that the landmarks leave at each other, by t and landmark."""
    workers, weights, tasks = source.workers, source.weights, slices(len(taken), _TASK)
    rows, *batches = source.fetch([design.landmarks, *(taken[task].ravel() for task in tasks)])
    decompose = partial(
        _decomposed, source.compare, precision, source.epsilon, grid, design.stands_for
    )
    (landmarks,) = workers.keep("Finding eigenvalues", decompose, [rows])
    (left_out,) = workers.run("Finding eigenvalues", attrgetter("left_out"), [landmarks])
    places = np.searchsorted(design.landmarks, taken).clip(max=len(design.landmarks) - 1)
    places[design.landmarks[places] != taken] = -1
    own = weights[taken[:, 1:]]
    parts = workers.run(
        "Sampling rarities",
        partial(_of_probes, source.compare, precision, grid, floors),
        [landmarks] * len(tasks),
        batches,
        [places[task] for task in tasks],
        [own[task] for task in tasks],
    )
    return _together(parts), left_out


def _together(parts: list[Variances]) -> Variances:
    left, excess, trend, reliance = zip(*parts, strict=True)
    return Variances(np.vstack(left), np.vstack(excess), sum(trend), sum(reliance))


def _decomposed(
    compare: Compare,
    precision: Precision,
    epsilon: float | None,
    grid: Grid,
    weights: Array,
    rows: Batch,
) -> _Landmarks:
    matrix = compare(rows, precision)(slice(None), slice(None))
    roots = as_type_of(np.sqrt(weights), matrix)
    matrix *= roots[:, None]
    matrix *= roots
    values, basis = _eigh(matrix)
    del matrix
    values = to_numpy(values).astype(float)
    if epsilon is not None:
        check_semidefinite(-values[values < 0].sum(), len(values), epsilon)
    values = np.maximum(values, 0)
    lifted = values + grid.far[0]
    basis *= roots[:, None]
    basis *= as_type_of(lifted**-0.5, basis)
    exact = as_type_of(lifted / (values + grid.far[:, None]), basis)
    inverses = to_numpy(exact @ (basis * basis).T)
    left_out = np.clip(1 / inverses - grid.far[:, None] / weights, 0, 1)
    starts, sizes = runs_of(np.floor(np.log(lifted) / _BAND))
    centres = np.exp(np.add.reduceat(np.log(lifted), starts) / sizes)
    damping = centres / (centres + grid.far[:, None] - grid.far[0])
    return _Landmarks(rows, basis, np.append(starts, len(values)), damping, left_out)


def _eigh(matrix: Array) -> tuple[Array, Array]:
    if not isinstance(matrix, np.ndarray):
        return namespace(matrix).linalg.eigh(matrix)  # type: ignore[no-any-return]
    from scipy.linalg import eigh  # NumPy's always works in float64

    return eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")  # type: ignore[no-any-return]


def _of_probes(
    compare: Compare,
    precision: Precision,
    grid: Grid,
    floors: Array,
    landmarks: _Landmarks,
    batch: Batch,
    places: Array,
    weights: Array,
) -> Variances:
    """``places`` has each neighbourhood's rows among the landmarks, or -1."""
    block = compare(joined([landmarks.rows, batch]), precision)
    m, size = landmarks.basis.shape[0], places.shape[1]
    parts = []
    for some in slices(len(places), _BATCH):
        first, last = m + some.start * size, m + some.stop * size
        own = [slice(start, start + size) for start in range(first, last, size)]
        far = block(slice(first, last), slice(0, m))
        near = namespace(far).stack([block(rows, rows) for rows in own])
        given = _GivenLandmarks(near, far, landmarks, places[some])
        stands_for = np.maximum(weights[some], np.maximum(floors, NEGLIGIBLE))
        noise = grid.noises[:, None] / stands_for[:, None, :] + grid.least
        thinned = 1 - weights[some] / stands_for
        parts.append(_given_neighbors(given, grid, noise, thinned, with_trend=not some.start))
    return _together(parts)


class _GivenLandmarks:
    """The covariance of some neighbourhoods, given the landmarks outside each."""

    def __init__(self, near: Array, far: Array, landmarks: _Landmarks, places: Array) -> None:
        xp, (count, size), basis = namespace(far), places.shape, landmarks.basis
        # A landmark inside a neighbourhood is taken back out by a Schur complement.
        inside = -np.sort(-places)[:, : max((places >= 0).sum(axis=1).max(), 1)]
        rows = xp.reshape(take(basis, inside.clip(min=0).ravel()), (*inside.shape, -1))
        rows = rows * as_type_of(inside[:, :, None] >= 0, rows)
        z = xp.concat([xp.reshape(far @ basis, (count, size, -1)), rows], axis=1)
        # Summed by band, so that one product serves every t.
        side, ends = z.shape[1], landmarks.bands.tolist()
        bands = [z[:, :, start:stop] for start, stop in pairwise(ends)]
        products = xp.stack([xp.reshape(band @ band.mT, (count, -1)) for band in bands], axis=1)
        explained = xp.reshape(as_type_of(landmarks.damping, z) @ products, (count, -1, side, side))
        explained = cast(explained, "float64")
        padding = move_like((inside < 0)[:, None, None, :] * np.eye(inside.shape[1]), z)
        across = explained[..., size:, :size]
        self._back = xp.linalg.solve(explained[..., size:, size:] + padding, across)
        self._z, self._landmarks = z, landmarks
        #: By probe and the landmarks' t.
        self.covariance = cast(near, "float64")[:, None, ...] - explained[..., :size, :size]
        self.covariance += across.mT @ self._back

    def reliance(self, errors: Array, own: Array) -> Array:
        """By t and landmark, from the combinations of rows that the landmarks are to predict."""
        xp, landmarks = namespace(errors), self._landmarks
        inside = -(take(self._back, own, axis=1) @ errors[..., None])[..., 0]
        combined = xp.astype(xp.concat([errors, inside], axis=2), self._z.dtype) @ self._z
        combined *= as_type_of(
            np.repeat(landmarks.damping[own], np.diff(landmarks.bands), 1), combined
        )
        parts = xp.reshape(combined, (-1, combined.shape[2])) @ landmarks.basis.T
        return xp.sum(xp.reshape(cast(parts, "float64"), combined.shape) ** 2, axis=0)


def _given_neighbors(
    given: _GivenLandmarks, grid: Grid, noise: Array, thinned: Array, *, with_trend: bool
) -> Variances:
    """``thinned`` is the share of each neighbour's weight that belongs to other rows."""
    xp, every = namespace(given.covariance), given.covariance
    noise, identity = move_like(noise, every), move_like(np.eye(noise.shape[2]), every)
    covariance = take(every, grid.own, axis=1)
    inverse = xp.linalg.inv(covariance[..., 1:, 1:] + noise[..., None] * identity)
    gains = (inverse @ covariance[..., 1:, :1])[..., 0]
    left = covariance[..., 0, 0] - xp.vecdot(gains, covariance[..., 0, 1:])
    # Rows that a neighbour stands for would each have their own part that no other row predicts,
    # and those parts would average out.
    unpredicted = 1 / xp.linalg.diagonal(inverse) - noise
    excess = xp.vecdot(gains**2 * unpredicted, move_like(thinned[:, None, :], every))
    if not with_trend:
        return Variances(to_numpy(left), to_numpy(excess), 0, 0)
    trend = []
    for j in range(len(grid.noises)):
        noisy = every[..., 1:, 1:] + noise[:, j, None, None, :] * identity
        predicted = every[..., :1, 1:] @ xp.linalg.solve(noisy, every[..., 1:, :1])
        trend.append(xp.sum(every[..., 0, 0] - predicted[..., 0, 0], axis=0))
    reliance = given.reliance(xp.concat([xp.ones_like(gains[..., :1]), -gains], axis=2), grid.own)
    return Variances(*map(to_numpy, (left, excess, xp.stack(trend), reliance)))
