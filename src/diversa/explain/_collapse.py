"""Has a generator collapsed on a few prompts? The mean over all prompts would hide that.

If both datasets have one source, a prompt's answers could as well have been dealt to either. So
they are dealt anew many times, and the prompts' large losses are held against those of the deals.
The scores are of order 2, which repeats lower most, and which needs no eigenvalues.
"""

import math

import numpy as np

from diversa._core import _progress
from diversa._core._arrays import Array
from diversa.kernels._similarity import Similarity

#: The chance that samples of one source are said to differ, in either direction.
RISK = 0.01
# A loss counts from here, where a third of the effective answers are gone.
_LEAST_LOSS = math.log(1.5)
# A group is named if this share of its deals lose as much, or if none loses more.
_RARE = 0.002
# Enough deals that this many are more extreme, at the threshold of the test.
_DEALS_IN_TAIL = 10
_FIRST_DEALS = 150
_MOST_PER_SIDE = 50


def collapses(
    whole: Similarity, groups: list[tuple[Array, Array]], risk: float, rng: np.random.Generator
) -> Array:
    """For each of two datasets, whether it collapsed in each group.

    A group is its rows of ``whole`` in the first dataset, and those in the second.
    """
    groups = [(_some(first, rng), _some(second, rng)) for first, second in groups]
    # A few deals show that most losses are ordinary.
    chances, stands_out = _dealt(whole, groups, _FIRST_DEALS, rng)
    if chances.min() <= 5 * RISK:
        chances, stands_out = _dealt(whole, groups, round(_DEALS_IN_TAIL / (risk / 2)), rng)
    return stands_out & (chances <= risk / 2)[:, None]


def _some(rows: Array, rng: np.random.Generator) -> Array:
    return rng.permutation(rows)[:_MOST_PER_SIDE]


def _dealt(
    whole: Similarity, groups: list[tuple[Array, Array]], deals: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """For each dataset, the share of deals that lose as much in all, and the groups to blame."""
    totals, stands_out = np.zeros((2, deals)), np.zeros((2, len(groups)), bool)
    for j, (first, second) in enumerate(groups):
        with _progress.within("Looking for collapses", j, len(groups)):
            losses = _losses(whole, first, second, deals, rng).round(9) * [[1], [-1]]
        losses[losses < _LEAST_LOSS] = 0
        # The cube lets a few deep losses outweigh many shallow ones.
        totals += losses**3
        seen = losses[:, :1]
        is_rare = np.mean(losses >= seen, axis=1) <= _RARE
        stands_out[:, j] = (seen[:, 0] > 0) & (is_rare | (losses <= seen).all(axis=1))
    return np.mean(totals >= totals[:, :1], axis=1), stands_out


def _losses(
    whole: Similarity, first: Array, second: Array, deals: int, rng: np.random.Generator
) -> Array:
    """The log of the second's score over the first's, in each deal. Deal 0 is the real one."""
    rows, size = np.concatenate([first, second]), min(len(first), len(second))
    squares = np.square(whole.matrix_of(rows))
    is_first = np.tile(np.arange(len(rows)) < len(first), (deals, 1)).astype(float)
    is_first[1:] = rng.permuted(is_first[1:], axis=1)

    def inverse_score(is_dealt: Array, n: int) -> Array:
        between = (np.vecdot(is_dealt @ squares, is_dealt) - n) / (n * (n - 1))
        return (1 + (size - 1) * between) / size

    return np.log(inverse_score(is_first, len(first)) / inverse_score(1 - is_first, len(second)))
