"""The cosine kernel."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from diversa import _checks
from diversa._arrays import (
    EPSILON,
    Array,
    Precision,
    cast,
    densify,
    first_true,
    is_sparse,
    move_like,
    namespace,
    scalar,
    slices,
    to_numpy,
)
from diversa._errors import InputError, RowError
from diversa.kernels._base import Features, Kernel

# Squared lengths in this range lose nothing to overflow or underflow, even in float32.
_SAFE = (1e-24, 1e24)


@dataclass(frozen=True)
class Cosine(Kernel):
    """The cosine of the angle between two rows.

    Parameters
    ----------
    zero
        A row of zeros has no direction. ``"raise"`` makes it an error that names the row.
        ``"together"`` counts all such rows as one more item, unlike every other.
    center
        Subtract the weighted mean row first. An offset that all rows share makes them look alike.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.vendi([[1, 0], [0, 0]], kernel=dv.kernels.Cosine(zero="together")), 6)
    2.0
    """

    zero: Literal["raise", "together"] = "raise"
    center: bool = False
    name: ClassVar[str] = "cosine"

    def __post_init__(self) -> None:
        if self.zero not in ("raise", "together"):
            raise InputError(f'zero must be "raise" or "together", not {self.zero!r}.')

    def _bind(self, samples: Any, weights: Any) -> "Directions":
        directions = Directions(self, _checks.rows(samples), weights)
        if self.center:
            directions.center_on(directions.mean())
        return directions


class Directions(Features):
    """The rows scaled to length 1, as seen from ``origin`` if there is one."""

    def __init__(self, kernel: Cosine, data: Array, weights: Any, origin: Array = None) -> None:
        super().__init__(kernel, data, weights)
        self.origin: Array = None
        self._zeros_together = kernel.zero == "together"
        self.dim = self.width + self._zeros_together
        if origin is not None:
            self.center_on(origin)

    def center_on(self, origin: Array) -> None:
        """Taking an offset away leaves its round-off behind, on shorter rows."""
        self.origin = origin
        some = self.centered(self.flat(slice(0, max(8, 2**17 // self.width))))
        lengths = np.abs(to_numpy(some)).max(axis=1)
        lengths = lengths[(lengths > 0) & (lengths < np.inf)]
        if len(lengths):
            growth = 1 + scalar(self.xp.max(self.xp.abs(origin))) / np.quantile(lengths, 0.1)
            # Capped, so that the cut-off never takes a mass that would show at order 1.
            self.epsilon = max(self.epsilon, min(self.epsilon * growth, 2e-3))

    @property
    def sparse(self) -> bool:
        return super().sparse and self.origin is None

    def mean(self) -> Array:
        p = self.proportions()
        # Summed as offsets from one row, so that identical rows have exactly that row as mean.
        anchor = cast(densify(self.flat(slice(0, 1))), "float64")[0]
        total = 0
        for part in slices(self.n, max(1, 2**20 // self.width)):
            x = self.flat(part)
            _checks.finite_rows(x, part.start)
            total = total + p[part] @ (cast(densify(x), "float64") - anchor)
        return anchor + total

    def rows(self, rows: slice, precision: Precision) -> Array:
        x = self.flat(rows)
        if self.origin is not None:
            x = self.centered(x)
        elif self.precision == "float32":
            x = cast(x, precision)
        else:
            x = cast(x, "float64")  # narrowed only once it is scaled: it may not fit before
        unit, zero = (_unit_sparse if is_sparse(x) else _unit_dense)(x, rows.start)
        unit = cast(unit, precision)
        if self._zeros_together:
            return _with_column(unit, np.zeros(x.shape[0], bool) if zero is None else zero)
        if zero is not None and namespace(zero).any(zero):
            what = "is all zeros" if self.origin is None else "equals the mean row"
            raise RowError(
                rows.start + first_true(zero),
                f"{what}, so it has no direction for cosine. Remove it, or count all such rows "
                'as one item with Cosine(zero="together").',
            )
        return unit

    def centered(self, x: Array) -> Array:
        xp = self.xp
        x = cast(densify(x), "float64") - self.origin
        # What is left of a row that equals the mean is round-off, not a direction.
        noise = 8 * EPSILON["float64"] * scalar(xp.max(xp.abs(self.origin)))
        return x * (xp.max(xp.abs(x), axis=1, keepdims=True) > noise)


def _unit_dense(x: Array, first_row: int) -> tuple[Array, Array | None]:
    """The rows at length 1, and a mask of the zero rows if there can be any."""
    xp = namespace(x)
    with np.errstate(all="ignore"):
        squares = xp.vecdot(x, x)
    # NaN and infinity fail this test too, so good data needs no pass to look for them.
    if xp.min(squares) > _SAFE[0] and xp.max(squares) < _SAFE[1]:
        return x * (1 / xp.sqrt(squares))[:, None], None
    _checks.finite_rows(x, first_row)
    largest = xp.max(xp.abs(x if xp is np else x.detach()), axis=1)
    zero = largest == 0
    x = x / xp.where(zero, 1.0, largest)[:, None]
    lengths = xp.sqrt(xp.where(zero, 1.0, xp.vecdot(x, x)))
    return x * (~zero / lengths)[:, None], zero


def _unit_sparse(x: Array, first_row: int) -> tuple[Array, Array]:
    _checks.finite_rows(x, first_row)
    counts = np.diff(x.indptr)
    starts = x.indptr[:-1][counts > 0]

    def per_row(reduce: np.ufunc, values: Array) -> Array:
        result = np.zeros(len(counts))
        result[counts > 0] = reduce.reduceat(values, starts)
        return result

    largest = per_row(np.maximum, np.abs(x.data))
    zero = largest == 0
    values = x.data / np.repeat(largest + zero, counts)
    values /= np.repeat(np.sqrt(per_row(np.add, values**2)) + zero, counts)
    return type(x)((values, x.indices, x.indptr), shape=x.shape), zero


def _with_column(x: Array, column: Array) -> Array:
    if is_sparse(x):
        from scipy.sparse import csr_array, hstack

        return hstack([x, csr_array(column[:, None], dtype=x.dtype)], format="csr")
    xp = namespace(x)
    return xp.concat([x, xp.astype(move_like(column, x), x.dtype)[:, None]], axis=1)
