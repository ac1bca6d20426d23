"""From the landmarks to all the rows that they stand for.

A landmark that stands for many rows is still one row. The part of it that no other row predicts
acts as noise, which those many would average out. So the landmarks leave too much variance.

By random matrix theory, rows with the noise t act through one number, the effective ridge: t plus
their weight times the variance that they leave at each other. The variance at a probe is a
Stieltjes function of that ridge. It is fitted where the landmarks reach, and continued to the ridge
of all rows.
"""

import numpy as np

from diversa._core._arrays import Array
from diversa.spectral.sampled._variances import Grid, Variances

_POLE_STEP = 0.25


def shrinkage(
    grid: Grid,
    found: Variances,
    left_out: Array,
    weights: Array,
    stands_for: Array,
    smoothness: float,
) -> Array:
    """By t, the variance that all rows leave over that which the landmarks leave.

    ``weights`` are the landmarks' own. The more ``smoothness``, the less the fit follows the data.
    """
    ratios = []
    for t, own, trend, reliance in zip(
        grid.noises, grid.own, found.trend, found.reliance, strict=True
    ):
        # The landmarks that predict the probes matter, and not those that stand for themselves.
        unpredicted = np.average(
            left_out, axis=1, weights=reliance * (1 - weights / stands_for) + 1e-30
        )
        ridges = _ridge(grid.far[:, None], stands_for * unpredicted[:, None], stands_for)
        noise = weights * unpredicted[own]
        trend = np.maximum(trend, 1e-12)
        lowest = min(float(_ridge(t, noise, stands_for)), ridges[own])
        poles, masses = _stieltjes(ridges, trend / trend[own], own, lowest, smoothness)
        ratio = 1.0
        for _ in range(20):  # the variance sets the ridge, and the ridge the variance
            ends = np.array([_ridge(t, noise * ratio, stands_for), ridges[own]])
            ratio = np.divide(*(1 / (1 + poles / ends[:, None]) @ masses))
        ratios.append(ratio)
    return np.array(ratios)


def _ridge(t: Array, noise: Array, stands_for: Array) -> Array:
    return 1 / np.sum(stands_for / (t + noise), axis=-1)


def _stieltjes(
    ridges: Array, values: Array, own: int, lowest: float, smoothness: float
) -> tuple[Array, Array]:
    """The poles and masses for which ``sum(masses / (1 + poles / ridge))`` fits the values."""
    from scipy.optimize import nnls

    poles = np.append(0, np.exp(np.arange(np.log(lowest) - 2.5, 1, _POLE_STEP)))
    trust = np.minimum(ridges / ridges[own], ridges[own] / ridges)
    fit = (trust / values)[:, None] / (1 + poles / ridges[:, None])
    bends = smoothness * np.diff(np.eye(len(poles))[1:], 2, axis=0)
    wanted = np.append(trust, np.zeros(len(bends)))
    return poles, nnls(np.vstack([fit, bends]), wanted, maxiter=100 * len(poles))[0]
