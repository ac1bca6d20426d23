"""Scores from a matrix, from features, or from a similarity function.

``K`` is a square matrix of similarities and ``X`` has a row of features per sample, dense or
sparse. ``k`` is a function from two items to their similarity. ``p`` is a weight per sample, or
None for equal ones, and is scaled to sum to 1. ``q`` is the order, from 0 to ``math.inf`` or
``"inf"``. ``normalize`` scales ``K`` or ``k`` to ones on the diagonal, and the rows of ``X`` to
length 1. Without it they must be so already.

>>> print(round(score(["cat", "cat", "dog"], lambda a, b: a == b, q=2), 6))
1.8
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, densify, is_sparse, squared_lengths, to_numpy
from diversa._core._errors import InputError, as_input_errors
from diversa.kernels._matrix import tolerance
from diversa.kernels._resolve import similarity_of
from diversa.kernels._similarity import Similarity
from diversa.metrics._features import mean_similarity
from diversa.spectral._choice import Request, solve
from diversa.spectral._scores import effective_number

Function = Callable[[Any, Any], float]


def weight_K(K: Any, p: Any = None) -> Array:
    """``diag(sqrt p) K diag(sqrt p)``, with p scaled to sum to 1."""
    K = _array(K, "K")
    return K / K.shape[0] if p is None else _scaled(K, np.sqrt(_shares(p, K)))


def normalize_K(K: Any) -> Array:
    """The matrix scaled to have ones on its diagonal."""
    K = _array(K, "K")
    if K.ndim != 2 or K.shape[0] != K.shape[1] or not (K.diagonal() > 0).all():
        raise InputError("K is not square, or its diagonal is not positive. Pass a kernel matrix.")
    return _scaled(K, 1 / np.sqrt(K.diagonal()))


def entropy_q(p: Any, q: float | str = 1) -> float:
    """The Rényi entropy, in nats, of the positive entries of p, scaled to sum to 1."""
    p = _array(p, "p").astype(float)
    p = _checks.proportions(p[p > 0], "p")
    return math.log(effective_number(p, p, _checks.order(q)))


def score_K(K: Any, q: float | str = 1, p: Any = None, normalize: bool = False) -> float:
    """The Vendi score of a similarity matrix."""
    return _exact(
        similarity_of("precomputed", normalize_K(K) if normalize else _array(K, "K"), p), q
    )


def score_X(X: Any, q: float | str = 1, p: Any = None, normalize: bool = True) -> float:
    """The cosine Vendi score of rows of features."""
    return _exact(_cosines(X, p, normalize), q)


def score_dual(X: Any, q: float | str = 1, normalize: bool = True) -> float:
    """The same as ``score_X``. Both use the smaller of the two matrices."""
    return score_X(X, q, None, normalize)


def score(
    samples: Sequence[Any], k: Function, q: float | str = 1, p: Any = None, normalize: bool = False
) -> float:
    """The Vendi score of any items under the similarity function k."""
    return _exact(_pairs(samples, k, p, normalize), q)


def intdiv_K(K: Any, q: float = 1, p: Any = None) -> float:
    """One minus the weighted mean of the similarities, each to the power q."""
    K = densify(_array(K, "K"))
    p = _shares(np.ones(len(K)) if p is None else p, K)
    return float(1 - p @ K**q @ p)


def intdiv_X(X: Any, q: float = 1, p: Any = None, normalize: bool = True) -> float:
    """``intdiv_K`` of the cosines between rows."""
    return 1 - mean_similarity(_cosines(X, p, normalize), q)


def intdiv(elems: Sequence[Any], k: Function, q: float = 1, p: Any = None) -> float:
    """``intdiv_K`` of any items under the similarity function k."""
    return 1 - mean_similarity(_pairs(elems, k, p, False), q)


def _exact(similarity: Similarity, q: float | str = 1) -> float:
    request = Request.exactly(_checks.order(q))
    with as_input_errors():
        return np.float64(solve(similarity, request, None, only_qs=True).vendi(q))


def _array(data: Any, name: str) -> Array:
    x = _checks.numbers(data, name)
    return x if is_sparse(x) else to_numpy(x)


def _shares(p: Any, K: Array) -> Array:
    return _checks.proportions(_checks.sample_weights(p, K.shape[0], None), "p")


def _scaled(K: Array, factors: Array) -> Array:
    scaled = K * factors[:, None] * factors
    return scaled.tocsr() if is_sparse(K) else scaled


def _cosines(X: Any, p: Any, normalize: bool) -> Similarity:
    X = _array(X, "X")
    similarity = similarity_of("cosine", X, p)
    if not normalize:
        squares = squared_lengths(similarity.flat().astype(float))
        if np.abs(squares - 1).max() > tolerance(X):
            raise InputError(
                "the rows of X do not have length 1, so their products are no similarities. "
                "Pass normalize=True."
            )
    return similarity


def _pairs(samples: Sequence[Any], k: Function, p: Any, normalize: bool) -> Similarity:
    items = list(samples)
    diagonal = [float(k(item, item)) if normalize else 1.0 for item in items]
    if not all(value > 0 for value in diagonal):
        raise InputError("k gives some item no similarity with itself. Pass a kernel function.")

    def similarity(i: int, j: int) -> Any:
        value = k(items[i], items[j])
        value = to_numpy(value) if hasattr(value, "shape") else value
        return value / math.sqrt(diagonal[i] * diagonal[j]) if normalize else value

    return similarity_of(similarity, range(len(items)), p)
