"""The jackknife's 95% interval."""

import numpy as np

from diversa._core._arrays import Array


def jackknife_margin(left_out: Array) -> Array:
    """Half of the interval. Row i of ``left_out`` is the statistic without the i-th block."""
    from scipy.special import stdtrit

    degrees = len(left_out) - 1
    return stdtrit(degrees, 0.975) * np.sqrt(degrees * np.var(left_out, axis=0))
