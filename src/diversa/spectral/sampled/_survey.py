"""The one pass over all rows. It finds the probes' neighbours, and sums that cut sampling error.

The leading eigenvectors of a few rows, the anchors, give every row some features. Those give the
top of the spectrum, and a rough rarity whose mean is known, as a control variate.
"""

import math
from functools import partial, reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import (
    Array,
    as_type_of,
    cast,
    is_tensor,
    move_like,
    namespace,
    picked,
    pieces,
    slices,
    take,
    to_numpy,
)
from diversa.kernels._similarity import Block
from diversa.spectral.sampled._design import Design, Rings
from diversa.spectral.sampled._source import FETCHING, Batch, Compare, Source, joined

_FEATURES = 128
# The similarities of so many pairs of a probe and a row are held at a time, in tiles of these rows.
_PAIRS, _TILE = 2**23, 512
# Similarities are ranked with this much noise, so that a probe takes random ones among copies.
_JITTER = 1e-3


class Nearest(NamedTuple):
    """For each probe, the rows of one level that are most like it, in no order."""

    closeness: Array
    rows: Array


class Sums(NamedTuple):
    """Weighted sums over some rows, or over all."""

    controls: Array
    #: Of the features' outer products.
    covariance: Array
    #: For each surveyed row: of the features times its similarity to them; of its squared
    #: similarities; and of their eighth powers, to which only near-copies add much.
    products: Array
    density: Array
    crowding: Array
    nearest: list[Nearest]


class Survey(NamedTuple):
    sums: Sums
    #: Those of the surveyed rows.
    features: Array
    controls: Array
    #: The control variates of the landmarks.
    of_landmarks: Array

    @property
    def unseen(self) -> tuple[float, Array]:
        """The share of the trace that lies outside the features, and that of each surveyed row."""
        return self.sums.controls[0], self.controls[:, 0]

    @property
    def unseen_weight(self) -> float:
        """The typical weight of the rows that hold that share."""
        return math.exp(self.sums.controls[1] / self.sums.controls[0])


class _Anchors(NamedTuple):
    #: From the similarities to the anchors to the features.
    basis: Array
    #: The anchors' own eigenvalue for each feature.
    eigenvalues: Array
    #: That of a row drawn by weight, on average.
    weight: float

    def describe(self, similarities: Array, weights: Array) -> tuple[Array, Array]:
        """The features and the control variates of rows, from their similarities to the anchors."""
        xp = namespace(similarities)
        features = similarities @ self.basis
        squares = cast(features, "float64") ** 2
        residual = xp.clip(1 - xp.sum(squares, axis=1), 1e-12, 1.0)
        density = cast(xp.vecdot(similarities, similarities), "float64") / self.basis.shape[0]
        # Each is about 1 in size, or less if it matters less.
        controls = [
            residual,
            residual * xp.log(weights + 1e-300),
            residual * xp.log(residual),
            squares @ xp.log(self.eigenvalues),
            weights / self.weight,
            density / xp.vecdot(self.eigenvalues, self.eigenvalues),
            xp.log(density + weights + 1e-300),
        ]
        return features, xp.stack(controls, axis=1)

    def moved_like(self, like: Array) -> "_Anchors":
        return _Anchors(
            as_type_of(self.basis, like), move_like(self.eigenvalues, like), self.weight
        )


class _Drawn(NamedTuple):
    #: The anchors, and then the surveyed rows.
    rows: Batch
    anchors: _Anchors
    #: Those of the surveyed rows.
    features: Array
    #: Those of the surveyed rows, and then of the landmarks.
    controls: Array


def survey(source: Source, design: Design) -> Survey:
    workers, compare, count = source.workers, source.compare, len(design.anchors)
    rows, landmarks = source.fetch([np.append(design.anchors, design.surveyed), design.landmarks])
    weights = source.weights[np.append(design.surveyed, design.landmarks)]
    describe = partial(_described, compare, count, len(design.surveyed), weights)
    (drawn,) = workers.keep(FETCHING, describe, [rows], [landmarks])
    ((features, controls),) = workers.run(FETCHING, attrgetter("features", "controls"), [drawn])
    scan = partial(_part_sums, compare, design.rings, len(design.probes))
    sums = workers.reduce(
        "Comparing samples",
        scan,
        partial(_merged, design.rings),
        [drawn] * len(source.parts),
        source.parts,
        source.bounds[:-1],
        pieces(source.weights, source.bounds),
    )
    return Survey(sums, features, *np.split(controls, [len(features)]))


def neighborhoods(design: Design, nearest: list[Nearest]) -> tuple[Array, Array]:
    """A row for each probe: itself, and what it takes of each level. And each column's floor."""
    taken = design.probes[:, None]
    for (closeness, rows), size in zip(nearest, design.rings.sizes, strict=True):
        is_taken = (rows[:, :, None] == taken[:, None, :]).any(axis=2)
        order = np.lexsort((rows, -closeness, is_taken))
        taken = np.hstack([taken, np.take_along_axis(rows, order[:, :size], axis=1)])
    return taken, np.repeat(design.rings.floors, design.rings.sizes)


def _described(
    compare: Compare, count: int, surveyed: int, weights: Array, rows: Batch, landmarks: Batch
) -> _Drawn:
    block, own = compare(joined([rows, landmarks]), "float32"), slice(0, count)
    values, vectors = np.linalg.eigh(to_numpy(block(own, own)).astype(float))
    # Smaller ones are float32's round-off of the largest.
    top = np.flatnonzero(values > 1e-3)[: -_FEATURES - 1 : -1]
    basis = vectors[:, top] / np.sqrt(values[top])
    anchors = _Anchors(basis, values[top] / count, float(weights[:surveyed].mean()))
    similarities = to_numpy(block(slice(count, None), own))
    features, controls = anchors.moved_like(similarities).describe(similarities, weights)
    return _Drawn(rows, anchors, features[:surveyed].astype(float), controls)


def _part_sums(
    compare: Compare,
    rings: Rings,
    probes: int,
    drawn: _Drawn,
    part: Batch,
    first: int,
    weights: Array,
) -> Sums:
    def of_run(run: slice) -> Sums:
        rows = joined([drawn.rows, picked(part, np.arange(run.start, run.stop))])
        sums, closeness = _compared(compare(rows, "float32"), drawn, probes, weights[run])
        return Sums(*sums, _nearest(closeness, rings, first + run.start, weights[run]))  # type: ignore[call-arg]

    return reduce(partial(_merged, rings), map(of_run, slices(len(weights), _PAIRS // probes)))


def _compared(
    block: Block, drawn: _Drawn, probes: int, weights: Array
) -> tuple[list[Array], Array]:
    """The sums over the rows that follow the drawn ones, and their closeness to each probe."""
    count = len(drawn.anchors.basis)
    start, like = count + len(drawn.features), block(slice(0, 1), slice(0, 1))
    xp, anchors, weights = namespace(like), drawn.anchors.moved_like(like), move_like(weights, like)
    sums, closeness = [0] * 5, []
    for tile in slices(weights.shape[0], _TILE):
        rows, p = slice(start + tile.start, start + tile.stop), take(weights, tile)
        features, controls = anchors.describe(block(rows, slice(0, count)), p)
        similarities, narrow = block(slice(count, start), rows), xp.astype(p, like.dtype)
        closeness.append(xp.abs(similarities[:probes, :]))
        weighted = features * narrow[:, None]
        terms = [p @ controls, features.T @ weighted, similarities @ weighted]
        similarities *= similarities
        terms.append(similarities @ narrow)
        similarities += 1e-6  # or the powers would be subnormal, and slow
        similarities *= similarities
        similarities *= similarities
        terms.append(similarities @ narrow)
        sums = [total + cast(term, "float64") for total, term in zip(sums, terms, strict=True)]
    return list(map(to_numpy, sums)), xp.concat(closeness, axis=1)


def _nearest(closeness: Array, rings: Rings, first: int, weights: Array) -> list[Nearest]:
    keys, noise = rings.draws(first, len(weights))
    closeness *= move_like((1 + _JITTER * noise).astype("float32"), closeness)
    nearest = []
    for floor, count in zip(rings.floors, _lengths(rings), strict=True):
        left = np.flatnonzero(keys * floor < weights)
        some = closeness if len(left) == len(weights) else take(closeness, left, axis=1)
        values, places = map(to_numpy, _largest(some, count))
        nearest.append(Nearest(values, first + left[places]))
    return nearest


def _lengths(rings: Rings) -> list[int]:
    """Of each level's list. It may start with all that the probe has taken of earlier levels."""
    return list(1 + np.cumsum(rings.sizes))


def _largest(values: Array, count: int) -> tuple[Array, Array]:
    """So many of each row, or all, and their places."""
    xp, count = namespace(values), min(int(count), values.shape[1])
    if is_tensor(values):
        return values.topk(count, sorted=False)  # type: ignore[no-any-return]
    if xp is np and count:
        runs = slices(len(values), 64)  # since the places of all would take twice their memory
        places = np.vstack(
            [np.argpartition(values[run], -count)[:, -count:].copy() for run in runs]
        )
    else:
        places = xp.argsort(-values, axis=1)[:, :count]
    return xp.take_along_axis(values, places, axis=1), places


def _merged(rings: Rings, a: Sums, b: Sums) -> Sums:
    nearest = []
    for one, other, count in zip(a.nearest, b.nearest, _lengths(rings), strict=True):
        closeness, places = _largest(np.hstack([one.closeness, other.closeness]), count)
        rows = np.take_along_axis(np.hstack([one.rows, other.rows]), places, axis=1)
        nearest.append(Nearest(closeness, rows))
    return Sums(*map(np.add, a[:-1], b[:-1]), nearest)  # type: ignore[call-arg]
