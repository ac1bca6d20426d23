"""The cosine kernel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import (
    EPSILON,
    Array,
    Precision,
    cast,
    densify,
    detached,
    first_true,
    has_device,
    is_sparse,
    move_like,
    namespace,
    scalar,
    slices,
    squared_lengths,
    stacked,
    to_numpy,
)
from diversa._core._errors import InputError, Message, RowError, message
from diversa.kernels._base import StreamingKernel, register
from diversa.kernels._samples import joinable
from diversa.kernels._similarity import Features
from diversa.kinds._numbers import NUMBERS

# Squared lengths in this range lose nothing to overflow or underflow, even in float32.
_SAFE = (1e-24, 1e24)


@register
@dataclass(frozen=True)
class Cosine(StreamingKernel):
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
    sample_kind = NUMBERS
    rounding_adds_rank = True

    def __post_init__(self) -> None:
        if self.zero not in ("raise", "together"):
            raise InputError(f'zero must be "raise" or "together", not {self.zero!r}.')

    def bound_to(self, samples: Any, weights: Any) -> "Directions":
        directions = Directions(self, _checks.rows(samples), weights)
        if self.center:
            directions.center_on(directions.mean())
        return directions

    def joinable(self, samples: Any) -> Any:
        return joinable(samples, scalars=False)

    def for_stream(self) -> StreamingKernel:
        if self.center:
            raise InputError(
                message("{--center:True} needs the mean before the first batch, ")
                + "so it cannot stream. "
                + Message(
                    "Subtract a known mean from each batch, or use dv.spectrum on a memory map.",
                    "Drop it, or --scheduler and --checkpoint.",
                )
            )
        return self

    def batch_features(self, batch: Array, weights: Any, origin: Array = None) -> Features:
        return Directions(self, _checks.rows(batch), weights, origin)

    def feature_count(self, width: int) -> int:
        return width + (self.zero == "together")

    def sample_width(self, feature_count: int) -> int:
        return max(feature_count - (self.zero == "together"), 0)

    @property
    def needs_origin(self) -> bool:
        return self.center

    def origin_of(self, batches: Iterable[tuple[int, Array, Any]]) -> Array:
        mean, total = 0.0, 0.0
        for first_row, values, weights in batches:
            weight = len(values) if weights is None else weights.sum()
            if not weight:
                continue
            try:
                batch_mean = Directions(self, _checks.rows(values), weights).mean()
            except RowError as error:
                raise RowError(first_row + error.row, error.problem) from None
            total += weight
            mean = mean + (batch_mean - mean) * (weight / total)
        return mean

    def caveat(self, ceiling: int, n_samples: int) -> str | None:
        if ceiling == 1 < n_samples:
            return message("cosine scores any single column as 1. Try {--kernel:rbf}.")
        return None

    def description(self) -> str:
        return "centered cosine kernel" if self.center else "cosine kernel"


class Directions(Features):
    """The rows scaled to length 1, as seen from ``origin`` if there is one."""

    def __init__(self, kernel: Any, data: Array, weights: Any, origin: Array = None) -> None:
        super().__init__(kernel, data, weights)
        self.origin: Array = None
        #: Whether every row's squared length is safe. It is known only for rows on a device.
        self._plain: bool | None = None
        self._zeros_together = kernel.zero == "together"
        self.dim = self.width + self._zeros_together
        if origin is not None:
            self.center_on(origin)

    def center_on(self, origin: Array) -> None:
        """Taking an offset away leaves its round-off behind, on shorter rows."""
        self.origin = origin = move_like(origin, self.data)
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

    def check_rows(self) -> None:
        for rows in self.parts(2**18):
            self.rows(rows, self.precision)

    def mean(self) -> Array:
        _checks.finite_rows(self.data)
        p = self.proportions()
        # Summed as offsets from one row, so that identical rows have exactly that row as mean.
        anchor = cast(densify(self.flat(slice(0, 1))), "float64")[0, :]
        total = 0
        for part in slices(self.n, max(1, 2**20 // self.width)):
            total = total + p[part] @ (cast(densify(self.flat(part)), "float64") - anchor)
        return anchor + total

    def rows(self, rows: slice, precision: Precision) -> Array:
        x = self._widened(rows, precision)
        if is_sparse(x):
            unit, zero = _unit_sparse(x, rows.start)
            self._refuse_zeros(zero, rows.start)
        elif has_device(x) and x.shape[0] < self.n:
            plain = self._all_rows_are_plain()
            unit, zero = (_scaled(x, squared_lengths(x)), None) if plain else _unit_any(x)
        else:
            unit, zero = self._checked_unit(x, rows.start)
        unit = cast(unit, precision)
        return _with_column(unit, zero) if self._zeros_together else unit

    def rows_into(self, rows: slice, precision: Precision, buffer: Array) -> Array:
        x = self.flat(rows)
        if self.origin is None and not self._zeros_together and x.dtype == precision:
            with np.errstate(all="ignore"):
                squares = squared_lengths(x)
            if np.abs(squares - 1).max() <= 4 * EPSILON[precision]:
                return x  # many models' rows come at length 1, as nearly as scaling would put them
            if _are_safe(squares):
                return np.multiply(x, (1 / np.sqrt(squares))[:, None], out=buffer[: len(x)])
        return self.rows(rows, precision)

    def centered(self, x: Array) -> Array:
        xp = self.xp
        x = cast(densify(x), "float64") - self.origin
        # What is left of a row that equals the mean is round-off, not a direction.
        noise = 8 * EPSILON["float64"] * xp.max(xp.abs(self.origin))
        return xp.where(xp.max(xp.abs(x), axis=1, keepdims=True) <= noise, 0.0, x)

    def _widened(self, rows: slice, precision: Precision) -> Array:
        if self.origin is not None:
            return self.centered(self.flat(rows))
        # float64 is narrowed only once it is scaled: it may not fit before.
        return cast(self.flat(rows), precision if self.precision == "float32" else "float64")

    def _checked_unit(self, x: Array, first_row: int) -> tuple[Array, Array | None]:
        """The rows at length 1, and a mask of the zero rows if there can be any."""
        with np.errstate(all="ignore"):
            squares = squared_lengths(x)
        if _are_safe(squares):
            if isinstance(x, np.ndarray) and x.dtype != self.data.dtype:  # a copy already
                return np.multiply(x, (1 / np.sqrt(squares))[:, None], out=x), None
            return _scaled(x, squares), None
        _checks.finite_rows(x, first_row)
        unit, zero = _unit_any(x)
        self._refuse_zeros(zero, first_row)
        return unit, zero

    def _all_rows_are_plain(self) -> bool:
        """Check all rows at once, since a look at each block would stall a device each time."""
        if self._plain is None:
            xp, size = self.xp, max(1, 2**22 // self.width)

            def over_rows(reduce: Callable[[Array], Array]) -> Array:
                def part(rows: slice) -> Array:
                    return reduce(detached(self._widened(rows, self.precision)))

                return stacked(part, self.n, size)

            with np.errstate(all="ignore"):
                plain = _are_safe(over_rows(squared_lengths))
            if not plain:
                _checks.finite_rows(self.data)
                self._refuse_zeros(over_rows(lambda x: xp.all(x == 0, axis=1)), 0)
            self._plain = plain
        return self._plain

    def _refuse_zeros(self, zero: Array, first_row: int) -> None:
        if not self._zeros_together and namespace(zero).any(zero):
            what = "is all zeros" if self.origin is None else "equals the mean row"
            raise RowError(
                first_row + first_true(zero),
                f"{what}, so it has no direction for cosine. Remove it, or count all such rows "
                + Message(
                    'as one item with Cosine(zero="together").', "as one item with --zero together."
                ),
            )


class FiniteDirections(Directions):
    """For dense rows that are known to be finite, with the zeros together.

    No row can then be refused, so none is looked at, and a device is never waited for.
    """

    def rows(self, rows: slice, precision: Precision) -> Array:
        unit, zero = _unit_any(self._widened(rows, precision))
        return _with_column(cast(unit, precision), zero)


def _are_safe(squares: Array) -> bool:
    """NaN and infinity fail this test too, so good data needs no pass to look for them."""
    xp = namespace(squares)
    return bool((xp.min(squares) > _SAFE[0]) & (xp.max(squares) < _SAFE[1]))


def _scaled(x: Array, squares: Array) -> Array:
    return x * (1 / namespace(x).sqrt(squares))[:, None]


def _unit_any(x: Array) -> tuple[Array, Array]:
    """Finite rows of any size at length 1, and a mask of the zero rows."""
    xp = namespace(x)
    largest = xp.max(xp.abs(detached(x)), axis=1)
    zero = largest == 0
    x = x / xp.where(zero, 1.0, largest)[:, None]
    lengths = xp.sqrt(xp.where(zero, 1.0, xp.vecdot(x, x)))
    return x * xp.where(zero, 0.0, 1 / lengths)[:, None], zero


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


def _with_column(x: Array, zero: Array | None) -> Array:
    if is_sparse(x):
        from scipy.sparse import csr_array, hstack

        return hstack([x, csr_array(np.asarray(zero)[:, None], dtype=x.dtype)], format="csr")
    xp = namespace(x)
    column = xp.zeros_like(x[:, 0]) if zero is None else xp.astype(zero, x.dtype)
    return xp.concat([x, column[:, None]], axis=1)
