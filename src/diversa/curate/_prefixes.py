"""The Vendi score of the first 1, 2, 3, ... samples."""

from collections.abc import Callable

import numpy as np

from diversa import _progress
from diversa._arrays import Array, densify, slices
from diversa.curate._gain import Quadrature, eigenpairs, score, sum_of_logs
from diversa.explain._factor import factor
from diversa.kernels._base import Features, Similarity
from diversa.spectral._choice import Request, solve

_SIZES = 40
# Up to this many samples, all sizes are solved in one call of LAPACK.
_FEW = 64
_WIDEST = 2048
# The most samples whose own matrix is factored, to be exact under any kernel.
_MOST_FACTORED = 1000


def scores(similarity: Similarity) -> Array:
    if similarity.n <= _FEW:
        return _few(similarity)
    if isinstance(similarity, Features) and similarity.dim <= _WIDEST:
        return _exact(similarity.n, similarity.dim, lambda rows: similarity.rows(rows, "float64"))
    if similarity.n <= _MOST_FACTORED:
        features = factor(similarity, "dense", 0)
        return _exact(features.n, features.dim, features.rows)
    return _interpolated(similarity)


def _few(similarity: Similarity) -> Array:
    sizes = np.arange(1, similarity.n + 1)
    matrix = densify(similarity.blocks("float64")(slice(None), slice(None)))
    is_in = np.maximum(sizes, sizes[:, None]) <= sizes[:, None, None]
    values = np.maximum(np.linalg.eigvalsh(matrix * is_in), 1e-300)
    return score(np.vecdot(values, np.log(values)), sizes)


def _exact(n: int, dim: int, features: Callable[[slice], Array]) -> Array:
    """At each node, a block's Cholesky factor has its samples' successive costs on the diagonal."""
    rule, total, sums = Quadrature.fine(n), np.zeros((dim, dim)), []
    for rows in slices(n, 256):
        x = densify(features(rows))
        values, vectors = eigenpairs(total)
        along, costs = x @ vectors, np.zeros(len(x))
        for t, weight in zip(*rule, strict=True):
            if t > 1e-11:
                costs += weight * (np.log1p(1 / t) - _log_pivots(along / np.sqrt(values + t)))
        sums.append(sum_of_logs(values) + np.cumsum(costs))
        total += x.T @ x
    return score(np.concatenate(sums), np.arange(n) + 1)


def _log_pivots(x: Array) -> Array:
    """The logarithms of the Cholesky pivots of I + x x', accurate even where they are near 0."""
    products = x @ x.T
    lower = np.tril(np.linalg.cholesky(products + np.eye(len(x))), -1)
    return np.log1p(np.maximum(products.diagonal() - np.vecdot(lower, lower), 0))


def _interpolated(similarity: Similarity) -> Array:
    """Solved at some sizes, the last among them, and interpolated between those."""
    sizes = np.unique(np.geomspace(1, similarity.n, _SIZES).round().astype(int))
    request, logs = Request.auto(1), []
    for size in sizes:
        _progress.report("Scoring the picks")
        logs.append(np.log(solve(similarity.subset(np.arange(size)), request, None).vendi()))
    return np.exp(np.interp(np.log(np.arange(similarity.n) + 1), np.log(sizes), logs))
