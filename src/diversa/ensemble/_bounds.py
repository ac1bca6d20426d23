"""The PAC-Bayes-kl inequality."""

import math

import numpy as np

from diversa._arrays import Array


def kl_upper(x: float, budget: float) -> float:
    """The largest y whose binary divergence kl(x, y) is at most the budget."""
    x = min(max(x, 0.0), 1.0)
    low, high = x, 1.0
    while low < (y := (low + high) / 2) < high:
        divergence = (x * math.log(x / y) if x else 0) + (1 - x) * math.log1p((y - x) / (1 - y))
        low, high = (y, high) if divergence <= budget else (low, y)
    return high  # the safe side


def divergence_from_uniform(weights: Array, pool: int) -> float:
    present = weights[weights > 0]
    return max(float(present @ np.log(present * pool)), 0.0)


def pac_bayes(rate: float, divergence: float, n: float, delta: float) -> float:
    """With probability 1 - delta, for all weights at once, a bound on the true rate."""
    if n < 1:
        return 1.0
    return kl_upper(rate, (divergence + math.log(2 * math.sqrt(n) / delta)) / n)
