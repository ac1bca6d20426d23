"""The mean loss of equally weighted subsets of the members."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from diversa._core._arrays import Array, slices

# About this many predictions are drawn for each size.
_DRAWS = 2**24
_MOST_ROUNDS = 256


def subset_sizes(members: int) -> Array:
    """Every size up to 16, and from there sizes that grow by a quarter or so."""
    if members <= 16:
        return np.arange(1, members + 1)
    larger = np.geomspace(16, members, 2 + int(3 * math.log2(members / 16))).round()
    return np.union1d(np.arange(1, 16), larger.astype(int))


def mean_losses(
    of_ensemble: Callable[[Array, Array], Array], evidence: Array, sizes: Array
) -> tuple[Array, bool]:
    """The mean loss of the subsets of each size, and whether every subset was tried."""
    m, n = evidence.shape[:2]
    rounds = min(max(_DRAWS // evidence.size, 1), _MOST_ROUNDS)

    def loss(subset: Array) -> float:
        equal = np.full(len(subset), 1 / len(subset))
        parts = (of_ensemble(subset[:, rows], equal).sum() for rows in slices(n, 2**14))
        return float(sum(parts) / n)

    sums = np.zeros(len(sizes))
    is_drawn = np.array([math.comb(m, size) > rounds for size in sizes])
    for i in np.flatnonzero(~is_drawn):
        sums[i] = np.mean([loss(evidence[[*kept]]) for kept in combinations(range(m), sizes[i])])
    rng = np.random.default_rng(0)
    for _ in range(rounds if is_drawn.any() else 0):
        # Each sample draws members of its own, so that the luck of the draw averages out.
        order = rng.permuted(np.broadcast_to(np.arange(m, dtype=np.int32), (n, m)), axis=1)
        shuffled = evidence[order.T, np.arange(n)]
        sums[is_drawn] += [loss(shuffled[:size]) / rounds for size in sizes[is_drawn]]
    return sums, not is_drawn.any()
