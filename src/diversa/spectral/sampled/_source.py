"""Samples in parts, wherever they are kept: in memory, in a temporary file, or on a cluster."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from diversa._core._arrays import (
    EPSILON,
    Array,
    Precision,
    Rows,
    concatenated,
    densify,
    picked,
    pieces,
    to_numpy,
    trusted,
)
from diversa._core._workers import Held, Workers
from diversa.kernels._similarity import Block, Similarity

#: Some samples: an array with a row for each, or a sequence of strings.
Batch: TypeAlias = Any
#: It prepares a batch, and returns a function from rows and columns to their similarities.
Compare: TypeAlias = Callable[[Batch, Precision], Block]

FETCHING = "Fetching rows"
#: The rows of a part, where there is a choice. Fewer would be outnumbered by the drawn rows.
PART_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Source:
    workers: Workers
    #: Each is a batch, which the workers may hold.
    parts: Sequence[Any]
    sizes: Sequence[int]
    #: Of all rows. They sum to 1.
    weights: Array
    compare: Compare
    #: How coarsely the similarities were rounded, if they are the user's.
    epsilon: float | None = None

    @classmethod
    def of(cls, similarity: Similarity) -> "Source":
        """A batch is then the numbers of its rows."""
        parts = np.array_split(np.arange(similarity.n), math.ceil(similarity.n / PART_ROWS))
        return cls(
            Workers(math.inf, threaded=similarity.threaded),
            parts,
            list(map(len, parts)),
            to_numpy(similarity.proportions()),
            partial(among, similarity),
            # A matrix in float64 has often been through float32.
            max(similarity.epsilon, EPSILON["float32"]) if similarity.from_user else None,
        )

    @cached_property
    def bounds(self) -> Array:
        """The first row of each part, and then the number of rows."""
        return np.cumsum([0, *self.sizes])

    def fetch(self, requests: Sequence[Array]) -> list[Held]:
        """For each list of rows, a batch of them in that order. A row travels once for a list."""
        distinct, places = zip(*(np.unique(r, return_inverse=True) for r in requests), strict=True)
        by_part = zip(*(pieces(r, np.searchsorted(r, self.bounds)) for r in distinct), strict=True)
        dealt = self.workers.deal(
            FETCHING, _dealt, len(requests), self.parts, self.bounds[:-1], by_part
        )
        return self.workers.keep(FETCHING, _ordered, dealt, places)

    def rows(self, rows: Array) -> Batch:
        """The same for one list, in this process."""
        return self.workers.run(FETCHING, joined, [self.fetch([rows])])[0]


def among(similarity: Similarity, rows: Array, precision: Precision) -> Block:
    block = similarity.among(rows, trusted(precision, similarity.data))

    def lifted(down: Rows, across: Rows) -> Array:
        # Far under round-off. It keeps products from becoming subnormal, which slows BLAS down.
        entries = densify(block(down, across))
        entries += EPSILON[precision] / 1000
        return entries

    return lifted


def joined(batches: Sequence[Batch]) -> Batch:
    if hasattr(batches[0], "shape"):
        return concatenated(list(batches))
    return list(chain.from_iterable(batches))


def _dealt(part: Batch, first: int, requests: Sequence[Array]) -> list[Batch]:
    return [picked(part, rows - first) for rows in requests]


def _ordered(batches: list[Batch], places: Array) -> Batch:
    return picked(joined(batches), places)
