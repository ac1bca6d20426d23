"""Features for any kernel: K = FF', exactly where that is cheap, and else by Nyström."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from diversa import _checks, _memory, _threads
from diversa._arrays import ITEMSIZE, Array, Precision, Rows, cast, densify, slices
from diversa._errors import EstimateWarning, InputError, warn
from diversa._locks import importing
from diversa._messages import message
from diversa.explain._residuals import Nystrom, Residuals
from diversa.kernels._base import Features, Kernel, Similarity
from diversa.spectral import _nystrom
from diversa.spectral._choice import EXACT_SIDE, exact_method
from diversa.spectral._scores import cutoff

METHODS = ("auto", "covariance", "dense", "nystrom")
LANDMARKS = 2000
_BLOCK_ROWS = 2048
_USE_NYSTROM = message("Use {--method:nystrom}.")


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
        return self.exact and not self.kernel._approximates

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
        _threads.for_each(fill, parts, lambda _: None, threaded=True, stage=stage)
        return features

    @cached_property
    def residuals(self) -> Residuals | None:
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
    with importing:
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
