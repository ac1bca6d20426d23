"""The PAC-Bayes-kl inequality."""

import math

import numpy as np

from diversa._core._arrays import Array


def kl_upper(x: float, budget: float) -> float:
    """The largest y whose binary divergence kl(x, y) is at most the budget."""
    x = min(max(x, 0.0), 1.0)
    low, high = x, 1.0
    while low < (y := (low + high) / 2) < high:
        divergence = (1 - x) * math.log1p((y - x) / (1 - y))
        if x:
            divergence += x * math.log(x / y)
        low, high = (y, high) if divergence <= budget else (low, y)
    return high  # the upper end of the bracket, so that round-off never tightens a bound


def divergence_from_uniform(weights: Array, n_members: int) -> float:
    """The KL divergence of the weights from equal weights on the whole pool."""
    present = weights[weights > 0]
    return max(float(present @ np.log(present * n_members)), 0.0)


def pac_bayes(rate: float, divergence: float, n: float, delta: float) -> float:
    """An upper bound on the true rate. With probability 1 - delta, it holds for all weights."""
    if n < 1:
        return 1.0
    return kl_upper(rate, (divergence + math.log(2 * math.sqrt(n) / delta)) / n)
