"""Hill's formula, for abundances and eigenvalues alike."""

from diversa._core._arrays import Array, namespace

# From here on the score equals its limit to the last digit, and q * log(p) could overflow.
INFINITE_ORDER = 1e18


def effective_number(p: Array, ordinariness: Array, q: float) -> Array:
    """``(sum p * ordinariness**(q - 1)) ** (1 / (1 - q))``, with its limits at 1 and infinity.

    Both vectors are positive, and p sums to 1. With ``ordinariness = p`` this is a Hill number.
    """
    xp = namespace(p)
    if q == 0:
        return xp.sum(p / ordinariness)
    if q >= INFINITE_ORDER:
        return 1 / xp.max(ordinariness)
    logs = xp.log(ordinariness)
    if q == 1:
        return xp.exp(-xp.sum(p * logs))
    pivot = xp.max(logs) if q > 1 else xp.min(logs)
    exponents = (q - 1) * (logs - pivot)  # never above 0, so nothing overflows
    if abs(q - 1) < 0.01:  # the sum is nearly 1: keep the digits of its difference from 1
        log_sum = xp.log1p(xp.sum(p * xp.expm1(exponents)))
    else:
        log_sum = xp.log(xp.sum(p * xp.exp(exponents)))
    return xp.exp(-pivot - log_sum / (q - 1))
