"""Features for any kernel: K = FF', exactly where that is cheap, and else by Nyström.

Nyström's features miss the residual matrix R = K - FF'. A few near-copies seldom include a
landmark, and then all that they share lies in R. So R is kept exactly within small neighborhoods of
rows. Between those, only its typical size is used.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from diversa._core import _checks, _memory, _threads
from diversa._core._arrays import (
    EPSILON,
    ITEMSIZE,
    Array,
    Precision,
    Rows,
    cast,
    densify,
    slices,
    squared_lengths,
)
from diversa._core._errors import EstimateWarning, InputError, message, warn
from diversa.kernels._base import Kernel
from diversa.kernels._samples import first_copies
from diversa.kernels._similarity import Block, Features, Similarity
from diversa.spectral import _nystrom
from diversa.spectral._choice import EXACT_SIDE, exact_method
from diversa.spectral._scores import cutoff

METHODS = ("auto", "covariance", "dense", "nystrom")
LANDMARKS = 2000
_BLOCK_ROWS, _TILE = 2048, 1024
_USE_NYSTROM = message("Use {--method:nystrom}.")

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

Result = TypeVar("Result")


class Nystrom(NamedTuple):
    """What the residuals are measured against."""

    similarity: Similarity
    block: Block
    landmarks: int


@dataclass(frozen=True, eq=False)
class Factor:
    """F, an n x dim matrix whose rows' products are the similarities. ``rows`` gives some of it."""

    kernel: Kernel
    method: str
    n: int
    dim: int
    precision: Precision
    rows: Callable[[Any], Array]
    nystrom: Nystrom | None = None

    @property
    def exact(self) -> bool:
        return self.method != "nystrom"

    @property
    def faithful(self) -> bool:
        """Whether the features are exact, and the kernel does not approximate another."""
        return self.exact and not self.kernel.approximates

    def over_rows(self, work: Callable[[Array], Array]) -> Array:
        """``work`` on each block of features, with the results stacked."""
        results: list[Array] = []
        parts = slices(self.n, _BLOCK_ROWS)
        _threads.for_each(lambda rows: work(self.rows(rows)), parts, results.append, threaded=True)
        return np.concatenate(results)

    def axes(self, p: Array) -> tuple[Array, Array]:
        """The eigenvalues of the sum of p x x', descending, and its eigenvectors as columns.

        Eigenvalues that are only round-off are 0.
        """
        roots, total = cast(np.sqrt(p), self.precision), np.zeros((self.dim, self.dim))

        def product(rows: slice) -> Array:
            x = densify(self.rows(rows)) * roots[rows, None]
            return x.T @ x

        _threads.for_each(product, slices(self.n, _BLOCK_ROWS), total.__iadd__, threaded=True)
        values, vectors = np.linalg.eigh(total)
        level = max(cutoff(self.precision, self.dim, values[-1]), -2 * values[0])
        return np.where(values > level, values, 0)[::-1], cast(vectors[:, ::-1], self.precision)

    def log_rarities(self, p: Array) -> Array:
        """Each sample's log rarity at the weights p."""
        if self.residuals:
            return self.residuals.log_rarities(p, self.axes(p))
        return self.own_log_rarities(p)

    def own_log_rarities(self, p: Array) -> Array:
        """The same by these features alone, without what they miss of the kernel."""
        values, vectors = self.axes(p)
        # A sample of positive weight has only round-off along an axis of none.
        floor = values[values > 0][-1]
        columns = np.stack([-np.log(np.maximum(values, floor)), values == 0], axis=1)
        logs, outside = self.over_rows(lambda x: np.square(x @ vectors) @ columns).T
        return np.where((p == 0) & (outside > math.sqrt(EPSILON[self.precision])), np.inf, logs)

    def held(self) -> "Factor":
        """This factor, with the features kept in memory if they fit, for many passes."""
        if self.method == "dense" or self.n * self.dim * ITEMSIZE[self.precision] > _memory.spare():
            return self
        return replace(self, rows=self.whole().__getitem__)

    def whole(self) -> Array:
        features = np.empty((self.n, self.dim), self.precision)

        def fill(rows: slice) -> None:
            features[rows] = densify(self.rows(rows))

        parts, stage = slices(self.n, _BLOCK_ROWS), "Finding features"
        _threads.for_each(fill, parts, threaded=True, stage=stage)
        return features

    @cached_property
    def residuals(self) -> "Residuals | None":
        """What approximate features miss. Finding it may compare every pair of rows once."""
        return Residuals(self.nystrom, self.rows) if self.nystrom else None

    def warn_if_chosen(self, method: str, what: str) -> None:
        """Warn if ``method="auto"`` chose to approximate. ``what`` is like "these modes are"."""
        if method == "auto" and not self.exact:
            warn(
                message(
                    "{what} approximate, from the Nyström features of up to {count:,} landmarks. "
                    "Use {--method:nystrom} to accept that silently, or {--method:dense} to be "
                    "exact.",
                    what=what,
                    count=LANDMARKS,
                ),
                EstimateWarning,
            )


def factor(similarity: Similarity, method: str, rng: Any, landmarks: int | None = None) -> Factor:
    """The features by one of the ``METHODS``. ``rng`` and ``landmarks`` are for Nyström."""
    rng = _checks.generator(rng)
    if _checks.one_of(method, "method", METHODS) == "auto":
        method, side = exact_method(similarity)
        method = method if side <= EXACT_SIDE else "nystrom"
    if method == "nystrom":
        return _by_landmarks(similarity, landmarks or LANDMARKS, rng)
    if method == "dense":
        features = _cholesky(similarity)
        n, dim = features.shape
        return Factor(similarity.kernel, method, n, dim, "float64", features.__getitem__)
    if not isinstance(similarity, Features):
        raise InputError(
            message(
                "the {name} kernel has no covariance. Use {--method:auto}.",
                name=similarity.kernel.name,
            )
        )
    dim, precision = similarity.dim, similarity.precision
    _memory.require(48 * dim**2, f"the axes of {dim:,} columns", _USE_NYSTROM)
    rows = partial(similarity.rows, precision=precision)
    return Factor(similarity.kernel, method, similarity.n, dim, precision, rows)


def _cholesky(similarity: Similarity) -> Array:
    """Exact features. Pivoting stops at the rank, and it costs a tenth of the eigenvectors."""
    from scipy.linalg.lapack import dpstrf

    n = similarity.n
    _memory.require(48 * n * n, f"the matrix of {n:,} samples", _USE_NYSTROM)
    matrix = np.array(densify(similarity.blocks("float64")(slice(0, n), slice(0, n))))
    noise = max(1e-13, 16 * similarity.epsilon) if similarity.from_user else 1e-13
    lower, pivots, rank, _ = dpstrf(matrix.T, tol=noise, lower=True, overwrite_a=True)
    return np.tril(lower)[np.argsort(pivots), :rank]


def _by_landmarks(similarity: Similarity, count: int, rng: np.random.Generator) -> Factor:
    landmarks, block = _nystrom.draw_landmarks(similarity, count, rng), similarity.blocks("float32")
    matrix = cast(densify(block(landmarks, landmarks)), "float64")
    root = cast(_nystrom.whitening(similarity, matrix, "float32"), "float32")

    def rows(part: Rows) -> Array:
        return densify(block(part, landmarks)) @ root

    nystrom = Nystrom(similarity, block, len(landmarks))
    dim = root.shape[1]
    return Factor(similarity.kernel, "nystrom", similarity.n, dim, "float32", rows, nystrom)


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
            self._neighborhoods = _neighborhoods(self._block, distinct, size)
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

        _threads.for_each(fill, self._neighborhoods, threaded=True)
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


def _neighborhoods(block: Block, rows: Array, most: int) -> list[Array]:
    """Blocks of at most ``most`` of these rows, so that a row shares one with its near-copies.

    Each row is linked to the most similar row before it. Those links join every set of rows that
    are more alike to one another than to the rest. They are then followed from the strongest down,
    for as long as the sets fit a block.
    """
    from scipy.cluster.hierarchy import DisjointSet

    nearest, similarities = _nearest_earlier(block, rows)
    sets = DisjointSet(range(len(rows)))
    for i in np.argsort(-similarities, kind="stable").tolist():
        j = int(nearest[i])
        if sets.subset_size(i) + sets.subset_size(j) <= most:
            sets.merge(i, j)
    blocks: list[list[int]] = [[]]
    for members in sorted(map(sorted, sets.subsets()), key=len):
        if len(blocks[-1]) + len(members) > most:
            blocks.append([])
        blocks[-1] += members
    return [rows[members] for members in blocks]


def _nearest_earlier(block: Block, rows: Array) -> tuple[Array, Array]:
    """For each position in ``rows``, the most similar one before it, and how similar that is."""
    nearest, best = np.zeros(len(rows), int), np.full(len(rows), -np.inf)

    def search(down: slice) -> None:
        for across in slices(down.stop, _TILE):
            # Opposite rows lie along one axis, and so count as copies too.
            tile = np.abs(densify(block(rows[down], rows[across])))
            if across == down:
                tile[np.triu_indices(len(tile))] = -np.inf
            columns = tile.argmax(axis=1)
            values = tile[np.arange(len(tile)), columns]
            nearest[down] = np.where(values > best[down], across.start + columns, nearest[down])
            best[down] = np.maximum(values, best[down])

    parts = slices(len(rows), _TILE)
    _threads.for_each(search, parts, threaded=True, stage="Finding neighbors")
    return nearest, best


def _semidefinite(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def _log_rarities(
    along: Array, eigenvalues: Array, residuals: Array, p: Array, crowding: float
) -> Array:
    """One neighborhood's log rarities, from its coordinates ``along`` the axes and its R.

    With A the sum of p x x' over the kernel's own features, a row's log rarity is

        -x' ln(A) x = -ln p + integral over t > 0 of (x' (A + t)^-1 x - 1 / (p + t)) dt.
    """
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
