"""The kernel for measurements, whose columns each have their own unit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import (
    EPSILON,
    Array,
    cast,
    densify,
    move_like,
    slices,
    stacked,
    take,
    to_numpy,
)
from diversa._core._errors import InputError
from diversa.kernels._base import StreamingKernel, register
from diversa.kernels._cosine import Directions
from diversa.kernels._similarity import Features
from diversa.kinds._numbers import MEASUREMENTS

_ENTRIES = 2**20


class Moments(NamedTuple):
    """Each column's mean and standard deviation, in rows of this total weight."""

    weight: float = 0.0
    mean: Array = 0.0
    deviation: Array = 0.0

    def merged(self, other: "Moments") -> "Moments":
        """By Chan et al. (1983). A constant column keeps a deviation of exactly 0."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, step = self.weight + other.weight, other.mean - self.mean
        mine, theirs = self.weight / weight, other.weight / weight
        within = np.hypot(mine**0.5 * self.deviation, theirs**0.5 * other.deviation)
        deviation = np.hypot(within, (mine * theirs) ** 0.5 * step)
        return Moments(weight, self.mean + theirs * step, deviation)


@register
@dataclass(frozen=True)
class Standardized(StreamingKernel):
    """The cosine between two rows, once each column has mean 0 and variance 1.

    Rows that equal the mean count as one more item.
    """

    name: ClassVar[str] = "standardized"
    zero: ClassVar[str] = "together"
    sample_kind = MEASUREMENTS
    rounding_adds_rank = True

    def bound_to(self, samples: Any, weights: Any) -> Features:
        x = _checks.rows(samples, scalars=True)
        if weights is not None:
            weights = _checks.sample_weights(weights, x.shape[0], x)
        return self.batch_features(x, weights, self.origin_of([(0, x, weights)]))

    def for_stream(self) -> StreamingKernel:
        raise InputError(
            "the standardized kernel needs each column's mean and deviation before the first "
            "batch, so it cannot stream. Standardize the batches yourself, and use cosine."
        )

    def by_shard(self) -> StreamingKernel:
        return self

    @property
    def needs_origin(self) -> bool:
        return True

    def origin_of(self, batches: Iterable[tuple[int, Array, Any]]) -> Moments:
        moments = Moments()
        for first_row, values, weights in batches:
            x = _checks.rows(values, scalars=True)
            w = np.ones(x.shape[0]) if weights is None else to_numpy(weights)
            for rows in slices(x.shape[0], _rows_at_a_time(x)):
                part = to_numpy(_flat(x, rows))
                _checks.finite_rows(part, first_row + rows.start)
                moments = moments.merged(_moments(part, w[rows]))
        return moments

    def batch_features(self, batch: Array, weights: Any, origin: Any = None) -> Features:
        x = _checks.rows(batch, scalars=True)
        mean = move_like(np.atleast_1d(origin.mean), x)
        scale = move_like(
            np.atleast_1d(np.where(origin.deviation > 0, origin.deviation, np.inf)), x
        )

        def scores(rows: slice) -> Array:
            centered = _flat(x, rows) - mean
            # What is left of a value that equals the mean is round-off, not a direction.
            return centered * (abs(centered) > 8 * EPSILON["float64"] * abs(mean)) / scale

        return Directions(self, stacked(scores, x.shape[0], _rows_at_a_time(x)), weights)

    def feature_count(self, width: int) -> int:
        return width + 1

    def description(self) -> str:
        return "standardized cosine kernel"


def _rows_at_a_time(x: Array) -> int:
    return max(1, _ENTRIES // int(np.prod(x.shape[1:])))


def _flat(x: Array, rows: slice) -> Array:
    part = cast(densify(take(x, rows)), "float64")
    return part.reshape(part.shape[0], -1)


def _moments(x: Array, weights: Array) -> Moments:
    if not (total := float(weights.sum())):
        return Moments()
    # Offsets from one row are exactly 0 in a constant column, and are scaled so that squares fit.
    x, p = x[weights > 0], weights[weights > 0] / total
    offsets = x - x[0]
    unit = np.abs(offsets).max(axis=0)
    offsets /= np.where(unit > 0, unit, 1)
    mean = p @ offsets
    return Moments(total, x[0] + unit * mean, unit * np.sqrt(p @ np.square(offsets - mean)))
