"""Whether the rows' order could be a random one.

Two things speak against it: rows that lie near each other are more alike than others, or the rows
grow more or less typical along the way. Both are judged by shuffling, as in Mantel's test, so
false alarms have a known rate for any kernel.
"""

import math

import numpy as np

from diversa._core._arrays import Array
from diversa.kernels._similarity import Similarity

#: The rows' own order must beat this many random ones, as shuffled rows do once in 200.
_SHUFFLES = 199
# Of many rows, only some runs are compared, which bounds the cost.
_RUNS, _RUN = 64, 8
_ROUND_OFF = 1e-9


def has_order(similarity: Similarity, rng: np.random.Generator) -> bool:
    rows = _compared_rows(similarity.n)
    n = len(rows)
    matrix = similarity.matrix_of(rows)
    # The similarities show a mean that moves, and their squares a direction that turns.
    matrix = matrix + matrix**2
    first, second = np.triu_indices(n, 1)
    excess = _standardized(_beyond_means(matrix)[first, second])
    typicality = _standardized(matrix.sum(axis=1))
    windows = _windows(n)

    def evidence(places: Array) -> float:
        """The strongest sign of an order, in standard deviations of chance."""
        by_distance = np.bincount(abs(places[first] - places[second]), excess)
        trend = typicality @ _standardized(places) / math.sqrt(n)
        return float(max(*windows @ by_distance, (trend**2 - 1) / math.sqrt(2)))

    to_beat = evidence(np.arange(n)) - _ROUND_OFF
    return all(evidence(rng.permutation(n)) < to_beat for _ in range(_SHUFFLES))


def _compared_rows(n: int) -> Array:
    if n <= _RUNS * _RUN:
        return np.arange(n)
    starts = np.arange(_RUNS) * (n - _RUN) // (_RUNS - 1)
    return (starts[:, None] + np.arange(_RUN)).ravel()


def _windows(n: int) -> Array:
    """A row for each scale, from the next row to all n: the weight of a pair by its distance."""
    places = np.arange(n)
    widths = np.geomspace(2, n, n.bit_length() - 1)
    windows = np.maximum(1 - places / widths[:, None], 0)
    distances = abs(places[:, None] - places)
    norms = [np.linalg.norm(np.triu(_beyond_means(window[distances]), 1)) for window in windows]
    return windows / np.array(norms)[:, None]


def _beyond_means(matrix: Array) -> Array:
    """What each pair has beyond the means of its two rows. The diagonal takes no part."""
    n = len(matrix)
    sums = matrix.sum(axis=1) - matrix.diagonal()
    return matrix - (sums[:, None] + sums) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))


def _standardized(values: Array) -> Array:
    """Zeros if they differ only by round-off."""
    spread = values.std()
    return (values - values.mean()) / (spread if spread > _ROUND_OFF else math.inf)
