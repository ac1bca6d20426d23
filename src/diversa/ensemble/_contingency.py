"""Measures of how two members' errors relate (Kuncheva and Whitaker 2003).

Each is a function of the counts of samples where both members are right (a), where just one is
(b and c), and where both are wrong (d).
"""

from collections.abc import Callable

import numpy as np

from diversa._core._arrays import Array


def _ratio(top: Array, bottom: Array, b: Array, c: Array) -> Array:
    """Divide, and take 0 / 0 as 1 for members with the same errors and as 0 for others."""
    return np.divide(top, bottom, out=(b + c == 0).astype(float), where=bottom != 0)


MEASURES: dict[str, Callable[[Array, Array, Array, Array], Array]] = {
    "disagreement": lambda a, b, c, d: (b + c) / (a + b + c + d),
    "double_fault": lambda a, b, c, d: d / (a + b + c + d),
    "q_statistic": lambda a, b, c, d: _ratio(a * d - b * c, a * d + b * c, b, c),
    "correlation": lambda a, b, c, d: _ratio(
        a * d - b * c, np.sqrt(((a + b) * (c + d)) * ((a + c) * (b + d))), b, c
    ),
    "kappa": lambda a, b, c, d: _ratio(
        2 * (a * d - b * c), (a + b) * (b + d) + (a + c) * (c + d), b, c
    ),
    "covariance": lambda a, b, c, d: (a * d - b * c) / (a + b + c + d) ** 2,
}
