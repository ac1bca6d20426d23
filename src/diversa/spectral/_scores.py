"""Hill's formula, and what a solver hands back: something that gives the score at an order."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from diversa._core._arrays import (
    EPSILON,
    Array,
    Precision,
    detached,
    is_tensor,
    namespace,
    scalar,
    to_numpy,
)
from diversa._core._errors import InputError, Message, PrecisionWarning, warn

# From here on the score equals its limit to the last digit, and q * log(p) could overflow.
INFINITE_ORDER = 1e18


def effective_number(p: Array, ordinariness: Array, q: float) -> Array:
    """``(sum p * ordinariness**(q - 1)) ** (1 / (1 - q))``, with its limits at 1 and infinity.

    Both vectors are positive, and p sums to 1. With ``ordinariness = p`` this is a Hill number.
    Matrices give a number for each row.
    """
    xp = namespace(p)
    if q == 0:
        return xp.sum(p / ordinariness, axis=-1)
    if q >= INFINITE_ORDER:
        return 1 / xp.max(ordinariness, axis=-1)
    logs = xp.log(ordinariness)
    if q == 1:
        return xp.exp(-xp.sum(p * logs, axis=-1))
    pivot = xp.max(logs, axis=-1) if q > 1 else xp.min(logs, axis=-1)
    exponents = (q - 1) * (logs - pivot[..., None])  # never above 0, so nothing overflows
    if abs(q - 1) < 0.01:  # the sum is nearly 1: keep the digits of its difference from 1
        log_sum = xp.log1p(xp.sum(p * xp.expm1(exponents), axis=-1))
    else:
        log_sum = xp.log(xp.sum(p * xp.exp(exponents), axis=-1))
    return xp.exp(-pivot - log_sum / (q - 1))


class Score(NamedTuple):
    value: Array
    low: Array
    high: Array
    exact: bool

    @classmethod
    def known(cls, value: Array) -> "Score":
        return cls(value, value, value, True)

    @property
    def margin(self) -> float:
        """How far the interval reaches from the value, relative to the value."""
        return scalar(max(self.high - self.value, self.value - self.low) / self.value)


class Scores(Protocol):
    exact: ClassVar[bool]

    @property
    def eigenvalues(self) -> Array: ...

    def at(self, q: float) -> Score: ...


def cutoff(precision: Precision, size: int, largest: float) -> float:
    """The eigenvalues that round-off in a size x size matrix of products could make."""
    if precision == "float64":
        return max(size, 32) * EPSILON[precision] * largest
    # The same rule would drop real mass in float32. It is not needed either: the eigensolver runs
    # in float64, and the products' independent errors have a norm far below their sum.
    return 8 * EPSILON[precision] * math.sqrt(largest / size)


class Ascending(NamedTuple):
    """A matrix's eigenvalues, from the smallest up."""

    #: Only a tensor's stay on the matrix's device, for their gradients.
    values: Array
    #: The same in NumPy. Decisions are made on these, so that a device is waited for only once.
    on_host: Array

    @classmethod
    def of(cls, matrix: Array) -> "Ascending":
        values = namespace(matrix).linalg.eigvalsh(matrix)
        on_host = to_numpy(values)
        return cls(values if is_tensor(values) else on_host, on_host)

    @property
    def largest(self) -> float:
        return float(self.on_host[-1])


class Doubt(NamedTuple):
    """What low precision may have done: cut real eigenvalues under ``level``, of mass ``lost``."""

    level: float
    count_cut: int
    lost: float
    #: The spectrum that is left, in NumPy.
    kept: Array


@dataclass(frozen=True, eq=False)
class Eigenvalues:
    """A whole spectrum, with round-off cut away."""

    eigenvalues: Array
    doubt: Doubt | None = None
    exact: ClassVar[bool] = True

    @classmethod
    def cut(
        cls, ascending: Ascending, level: float, ceiling: int, *, coarse: bool
    ) -> "Eigenvalues":
        """Keep what is above ``level``. ``coarse`` says that low precision set that level."""
        values, on_host = ascending
        xp = namespace(values)
        # Noise reaches as far above zero as below, so negative eigenvalues show its true size.
        noise = -2 * float(on_host[0])
        level, coarse = max(level, noise), coarse or noise > 100 * level
        top = on_host[on_host > level][::-1][:ceiling]
        # Cut before any logarithm, so that zero eigenvalues leave gradients finite.
        kept, trace = xp.flip(values, axis=0)[: len(top)], xp.sum(values)
        # The sum of those kept, but with the whole trace's gradient: a weight of 0 needs it.
        total = trace - detached(trace - xp.sum(kept))
        if not coarse:
            return cls(kept / total)
        lost = max(float(on_host.sum() - top.sum()), 0.0)
        return cls(kept / total, Doubt(level, ceiling - len(top), lost, top / top.sum()))

    def truncated(self, count: int) -> "Eigenvalues":
        """The top eigenvalues, with the mass of the rest shared equally among them."""
        top, doubt = self.eigenvalues[:count], self.doubt
        top = top + (1 - namespace(top).sum(top)) / top.shape[0]
        if doubt:
            count_cut = min(doubt.count_cut, count - top.shape[0])
            doubt = doubt._replace(count_cut=count_cut, kept=to_numpy(top))
        return Eigenvalues(top, doubt)

    def at(self, q: float) -> Score:
        value = effective_number(self.eigenvalues, self.eigenvalues, q)
        if self.doubt and (self.doubt.count_cut or q < 1):
            _warn_if_unsupported(self.doubt, q)
        return Score.known(value)


def _warn_if_unsupported(doubt: Doubt, q: float) -> None:
    kept = doubt.kept
    if q < 1:
        # Eigenvalues too small to show in the trace count here. Those cut may be real, and those
        # just above the cut may be noise, which repeated rows pile up.
        fewest, each = kept[kept >= min(32 * doubt.level, kept[0])], doubt.level
    else:
        fewest, each = kept, doubt.lost / doubt.count_cut
    most = np.append(kept, np.full(doubt.count_cut if each else 0, each))
    low, high = (effective_number(p / p.sum(), p / p.sum(), q) for p in (fewest, most))
    if high > 1.001 * low:
        warn(
            f"in float32 or less, eigenvalues near {doubt.level:.0e} cannot be told from "
            f"round-off, so the score at q={q:g} could be anything from {low:.6g} to {high:.6g}. "
            + Message(
                'Use float64: name this order in qs=, make the Accumulator with dtype="float64", '
                "or compute a similarity matrix in float64.",
                "Save the input in float64.",
            ),
            PrecisionWarning,
        )


@dataclass(frozen=True, eq=False)
class OrderTwo:
    """The score at order 2 alone, from the sum of the squared entries."""

    squares: Array
    exact: ClassVar[bool] = True

    @property
    def eigenvalues(self) -> Array:
        return self.squares.reshape(1)[:0] if is_tensor(self.squares) else np.empty(0)

    def at(self, q: float) -> Score:
        if q != 2:
            raise InputError(
                f"this spectrum was computed for order 2 alone, which needs no eigenvalues. "
                f"For q={q:g}, compute it again with qs=({q:g}, 2)."
            )
        return Score.known(1 / self.squares)


class Undefined:
    """The scores of samples that hold NaN, for callers that record it where others refuse."""

    exact: ClassVar[bool] = True

    @property
    def eigenvalues(self) -> Array:
        return np.empty(0)

    def at(self, q: float) -> Score:
        return Score.known(math.nan)


def check_semidefinite(negative_mass: float, size: int, epsilon: float) -> None:
    """Entries that are off by epsilon give negative eigenvalues of about epsilon sqrt(n) in all."""
    if negative_mass > max(1e-4, 2 * epsilon * math.sqrt(size)):
        raise InputError(
            f"the similarity matrix has negative eigenvalues ({negative_mass:.2g} of its trace), "
            "so it is not positive semidefinite and has no Vendi score. Use a true kernel, such "
            "as cosine or RBF, and do not round or threshold its entries. Hill numbers "
            + Message("(dv.hill with similarity=)", "(diversa hill --similarity)")
            + " take such a matrix."
        )
