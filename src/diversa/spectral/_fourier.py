"""The score of random Fourier features, as an estimate of the RBF kernel's."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from diversa._arrays import Array, Precision, detached, take
from diversa.spectral import _covariance
from diversa.spectral._scores import Scores
from diversa.spectral._trend import Trend


def approximation(
    scores: Scores, of_frequencies: Callable[[slice], Scores], dim: int, n: int
) -> Trend:
    counts = (2, 4, 8) if dim >= 16 else ()
    cuts = ([dim // 2 * i // count for i in range(count + 1)] for count in counts)
    coarser = [[of_frequencies(slice(*ends)) for ends in pairwise(own)] for own in cuts]
    return Trend(scores, coarser, lambda q: (1, n))


def from_covariance(matrix: Array, precision: Precision, n: int) -> Callable[[slice], Scores]:
    """Some frequencies' covariance is a part of that of them all."""
    count = matrix.shape[0] // 2

    def of_frequencies(some: slice) -> Scores:
        columns = np.r_[some, count + some.start : count + some.stop]
        part = take(take(detached(matrix), columns), columns, axis=1) * (2 * count / len(columns))
        return _covariance.decompose(part, precision, n, 0, _covariance.additions(n))

    return of_frequencies
