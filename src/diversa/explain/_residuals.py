"""What Nyström's features F miss of a kernel: the residual matrix R = K - FF'.

A few near-copies seldom include a landmark, and then all that they share lies in R. So R is kept
exactly within small neighborhoods of rows. Between those, only its typical size is used.

With A the sum of p x x' over the kernel's own features, a row's log rarity is

    -x' ln(A) x = -ln p + integral over t > 0 of (x' (A + t)^-1 x - 1 / (p + t)) dt.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from diversa import _threads
from diversa._arrays import Array, cast, densify, slices, squared_lengths
from diversa.explain._neighborhoods import neighborhoods
from diversa.kernels._copies import first_copies
from diversa.kernels._similarity import Block, Similarity

Result = TypeVar("Result")

# More near-copies than a neighborhood holds have this many landmarks among them, on average.
_LANDMARKS_PER_NEIGHBORHOOD = 8
_SMALLEST, _LARGEST = 192, 1024
_PROBES = 1500
# If the features miss no more of any row, then they show its near-copies too.
_NEGLIGIBLE = 0.01
# The trapezoid rule's step in ln t, which is good to about 0.1%.
_STEP = 2.0
# Weights under this share of the mean are beyond what float32 resolves.
_LIGHTEST = 1e-6


class Nystrom(NamedTuple):
    """What the residuals are measured against."""

    similarity: Similarity
    block: Block
    landmarks: int


class Eigenpairs(NamedTuple):
    """The eigenpairs of a neighborhood's weighted residuals. A vector is a column over ``rows``."""

    rows: Array
    values: Array
    vectors: Array


class Residuals:
    """R within each neighborhood. Identical rows count as the first, with their weights summed."""

    def __init__(self, nystrom: Nystrom, features: Callable[[Array], Array]) -> None:
        similarity, n = nystrom.similarity, nystrom.similarity.n
        self._block, self._features = nystrom.block, features
        self.firsts = first_copies(similarity)
        distinct = np.unique(self.firsts)
        size = _LANDMARKS_PER_NEIGHBORHOOD * n // nystrom.landmarks
        size = min(max(size, _SMALLEST), _LARGEST)
        self._neighborhoods = [distinct[part] for part in slices(len(distinct), size)]
        if any(squared_lengths(features(r)).min() < 1 - _NEGLIGIBLE for r in self._neighborhoods):
            self._neighborhoods = neighborhoods(self._block, distinct, size)
        self._draw_probes(self.merged(similarity.proportions()))

    def merged(self, p: Array) -> Array:
        """The weights, with those of later copies moved to the first."""
        return np.bincount(self.firsts, p, len(p))

    def eigenpairs(self, p: Array, keep: Callable[[Eigenpairs], Result]) -> list[Result]:
        """Solve each neighborhood, and list what ``keep`` takes from its eigenpairs."""
        roots = np.sqrt(self.merged(p))

        def solved(rows: Array) -> Result:
            weighted = self._matrix(rows, self._features(rows)) * np.outer(roots[rows], roots[rows])
            values, vectors = np.linalg.eigh(weighted)
            return keep(Eigenpairs(rows, np.maximum(values, 0), vectors))

        results: list[Result] = []
        _threads.for_each(solved, self._neighborhoods, results.append, threaded=True)
        return results

    def log_rarities(self, p: Array, axes: tuple[Array, Array]) -> Array:
        """Each row's log rarity. ``axes`` are the eigenpairs of the features' covariance."""
        p, logs = self.merged(p), np.zeros(len(p))
        crowding = self._crowding(p)

        def fill(rows: Array) -> None:
            x, weights = self._features(rows), np.maximum(p[rows], _LIGHTEST / len(p))
            residuals = _semidefinite(self._matrix(rows, x))
            logs[rows] = _log_rarities(x @ axes[1], axes[0], residuals, weights, crowding)

        _threads.for_each(fill, self._neighborhoods, lambda _: None, threaded=True)
        return logs[self.firsts]

    def _matrix(self, rows: Array, x: Array) -> Array:
        return cast(densify(self._block(rows, rows)) - x @ x.T, "float64")

    def _draw_probes(self, p: Array) -> None:
        """Draw rows by weight, and keep the squares of their residuals across neighborhoods."""
        homes = np.zeros(len(p), int)
        for home, rows in enumerate(self._neighborhoods):
            homes[rows] = home
        self._probes = probes = np.random.default_rng(0).choice(len(p), _PROBES, p=p)
        matrix = self._matrix(probes, self._features(probes))
        self._probe_chances, self._probe_lengths = p[probes], matrix.diagonal().copy()
        self._probe_squares = np.square(matrix) * (homes[probes, None] != homes[probes])

    def _crowding(self, p: Array) -> float:
        """The weight that other neighborhoods put along a typical row's residual."""
        weights = p[self._probes] / self._probe_chances
        weights /= weights.sum()
        mean = weights @ self._probe_squares @ weights / max(weights @ self._probe_lengths, 1e-6)
        # That weight is uneven over directions, so in a logarithm it counts for less than its mean.
        # Half was the best of 1, 1/2 and 1/4 on images, texts and Gaussian rows.
        return float(mean / 2)


def _semidefinite(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def _log_rarities(
    along: Array, eigenvalues: Array, residuals: Array, p: Array, crowding: float
) -> Array:
    """One neighborhood's log rarities, from its coordinates ``along`` the axes and its R."""
    nodes = np.exp(np.arange(math.log(p.min() / 30), math.log(30) + _STEP, _STEP))
    steps = _STEP * nodes
    steps[[0, -1]] /= 1 - math.exp(-_STEP)  # beyond both ends, the terms fall geometrically
    identity, logs = np.eye(len(p)), -np.log(p)
    for t, step in zip(nodes, steps, strict=True):
        scaled = along / cast(np.sqrt(eigenvalues + t), "float32")
        explained = cast(scaled @ scaled.T, "float64")
        # Woodbury's identity takes these rows' features out of the covariance, and puts the whole
        # rows back.
        missed = (identity - explained * p) @ residuals / (t + crowding)
        forms = np.linalg.solve(identity + missed * p, explained + missed).diagonal()
        alone = 1 / (p + t)
        logs += step * (np.clip(forms, 1 / (1 + t), alone) - alone)
    return logs
