"""Find the near-duplicates in blocks of pairs, asking the kernel only about those that are near.

Nearness is judged in a projection: a few columns in which near-duplicates stay near, and most other
pairs stay apart. Along principal axes no distance grows, so no pair is lost, but they need a
falling spectrum. Along random axes a squared distance is the true one times a chi-squared variable,
so they are scaled down until a true pair is lost less than once in a billion. A sample of the rows
shows which kind, and how many, make the search cheapest.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from diversa._core import _threads
from diversa._core._arrays import Array, cast, densify, is_sparse, slices, squared_lengths
from diversa.kernels._similarity import Similarity, Vicinity

#: Leaves and cells are cut in this many of the leading columns.
LEADING = 64
_SAMPLE = 2048
_WIDTHS = (16, 24, 32, 40, 48, 64, 80, 96, 128, 192)
_MOST_RANDOM = 128
_MISS = 1e-9 / len(_WIDTHS)
# Costs, in float32 multiply-adds: of looking at a product, and of confirming a pair, per column.
LOOK, _CONFIRM = 24, 300
# The round-off of a float32 product of the points, as a share of their squared lengths.
_SLACK = 6e-5
# Cutting coordinates off here keeps their squares finite, and lengthens no distance.
_FARTHEST = 1e15
# Rows within this many radii of the origin are projected in float32. That moves a point by about
# 1e-5, and the test of nearness has room for 1e-3.
_FLOAT32_REACH = 16

_SIEVE_WIDTHS = (16, 24, 32, 48, 64)
# A sieve's width is chosen by trial on this many strips, if they are a small part of all.
TRIED_STRIPS, FEWEST_STRIPS = 24, 100
_BLOCK = 512

#: The side of a block, whose products stay in a core's cache.
LEAF = 512
#: How many blocks a thread takes at a time.
STRIP = 16
# A pair on its own costs about as much as this many within a block.
_ALONE = 64
Result = TypeVar("Result")


class Projection(NamedTuple):
    """The ``points`` of two near-duplicates are at most 1 apart."""

    #: A row per sample, as ``as_right`` gives it. Only those asked for are set.
    right: Array
    #: Where the points move when rows move to the threshold, in directions that the data takes.
    steps: Array

    @property
    def points(self) -> Array:
        return self.right[:, :-2]


class Strip(NamedTuple):
    """The pairs of one of ``down``, at most a leaf of rows, with one of ``across``."""

    down: Array
    across: Array
    #: Which of the pairs count, where some are met twice. None stands for all.
    counts: Callable[[Array, Array], Array] | None = None


class Pairs(NamedTuple):
    down: Array
    across: Array
    similarities: Array


def strips_of(
    down: Array, across: Array, counts: Callable[[Array, Array], Array] | None = None
) -> list[Strip]:
    """Every pair of a row of each."""
    parts = np.array_split(down, -(-len(down) // LEAF)) if len(down) else []
    runs = slices(len(across), STRIP * LEAF)
    return [Strip(part, across[run], counts) for part in parts for run in runs]


class Sieve:
    """A first look at a strip through the leading columns alone, in which no distance grows.

    Telling the rows of one cluster apart takes many columns, but telling clusters apart takes few.
    Most rows of a strip are in other clusters than any row of its leaf, and need no second look.
    """

    def __init__(self, points: Array, width: int) -> None:
        self._right = as_right(points[:, :width])

    def passing(self, down: Array, across: Array) -> Array:
        """The rows of ``across`` that may be near one of ``down``."""
        left = as_left(self._right[down, :-2])
        blocks = (across[block] for block in slices(len(across), _BLOCK))
        is_near = [_is_near(left, self._right.take(block, axis=0)) for block in blocks]
        return across[np.concatenate(is_near)]


class Screen:
    """Without a projection, the kernel is asked about every pair."""

    def __init__(self, similarity: Similarity, least: float, projection: Projection | None) -> None:
        self._similarity, self._least, self._projection = similarity, least, projection

    def search(
        self,
        strips: Sequence[Strip],
        reduce: Callable[[Pairs], Result],
        collect: Callable[[Result], object],
        stage: str,
    ) -> None:
        """``reduce`` runs on the threads, so that the pairs of a crowded strip are never held."""

        def collect_all(results: list[Result]) -> None:
            for result in results:
                collect(result)

        def reduced(strip: Strip) -> list[Result]:
            if sieve is not None:
                strip = strip._replace(across=sieve.passing(strip.down, strip.across))
            return [reduce(pairs) for pairs in self._pairs(strip) if len(pairs.down)]

        sieve = self._sieve_for(strips)
        _threads.for_each(reduced, strips, collect_all, threaded=True, stage=stage)

    def _sieve_for(self, strips: Sequence[Strip]) -> Sieve | None:
        if self._projection is None or len(strips) < FEWEST_STRIPS:
            return None
        tried = np.random.default_rng(0).choice(len(strips), TRIED_STRIPS)
        return cheapest_sieve(self._projection.points, [strips[i][:2] for i in tried])

    def _pairs(self, strip: Strip) -> Iterator[Pairs]:
        blocks = slices(len(strip.across), LEAF)
        if self._projection is None:
            for block in blocks:
                yield self._in_block(strip._replace(across=strip.across[block]))
            return
        left = as_left(self._projection.points[strip.down]).T
        scattered = [np.empty(0, int)]
        for block in blocks:
            is_near = self._projection.right.take(strip.across[block], axis=0) @ left >= 0
            near = np.flatnonzero(is_near)
            if len(near) > LEAF // 2:
                down, across = strip.down[is_near.any(0)], strip.across[block][is_near.any(1)]
                if _ALONE * len(near) > len(down) * len(across):
                    yield self._in_block(Strip(down, across, strip.counts))
                    continue
            scattered.append(near + block.start * len(strip.down))
        j, i = np.divmod(np.concatenate(scattered), len(strip.down))
        yield self._one_by_one(strip, strip.down[i], strip.across[j])

    def _in_block(self, block: Strip) -> Pairs:
        similarities = self._similarity.between(block.down, block.across)
        i, j = np.divmod(np.flatnonzero(similarities >= self._least), len(block.across))
        if block.counts:
            counts = block.counts(block.down[i], block.across[j])
            i, j = i[counts], j[counts]
        return Pairs(block.down[i], block.across[j], similarities[i, j])

    def _one_by_one(self, strip: Strip, down: Array, across: Array) -> Pairs:
        if strip.counts:
            counts = strip.counts(down, across)
            down, across = down[counts], across[counts]
        similarities = self._similarity.paired(down, across)
        is_alike = similarities >= self._least
        return Pairs(down[is_alike], across[is_alike], similarities[is_alike])


def cheapest_sieve(points: Array, tried: Sequence[tuple[Array, Array]]) -> Sieve | None:
    """``tried`` has the rows down and across some strips. None means that no sieve would pay."""
    full_cost = points.shape[1] + LOOK
    thinned = ((down, across[:: 1 + len(across) // _BLOCK]) for down, across in tried)
    blocks = [(points[down], points[across]) for down, across in thinned]

    def cost(width: int) -> float:
        is_near = [_is_near(as_left(a[:, :width]), as_right(b[:, :width])) for a, b in blocks]
        return float(width + LOOK + np.concatenate(is_near).mean() * full_cost)

    costs = {width: cost(width) for width in _SIEVE_WIDTHS if 2 * width <= points.shape[1]}
    best = min(costs, key=costs.__getitem__, default=None)
    return None if best is None or costs[best] > 0.9 * full_cost else Sieve(points, best)


def _is_near(left: Array, right: Array) -> Array:
    return (left @ right.T).max(axis=0) >= 0


class _Axes(NamedTuple):
    """The first ``width`` of these columns, divided by ``stretch``."""

    columns: Array
    width: int
    stretch: float = 1.0


def project(similarity: Similarity, vicinity: Vicinity, rows: Array, share: float) -> Projection:
    """The points of these rows, for a search that looks at this share of their pairs."""
    rng = np.random.default_rng(0)
    size = min(_SAMPLE, max(64, 2**24 // similarity.row_entries), max(64, len(rows) // 8))
    sample = cast(vicinity.points(rng.permutation(rows)[:size]), "float64")
    origin = None if is_sparse(sample) else np.median(sample[:64], axis=0)

    def centered(x: Array) -> Array:
        return cast(x, "float64") if origin is None else x - origin

    sample = centered(sample) / vicinity.radius
    choices = _choices(sample, len(rows), rng)
    best = min(choices, key=lambda axes: _cost(sample, axes, share))
    axes = cast(best.columns[:, : best.width], "float64") / best.stretch
    narrow_axes = cast(axes, "float32")
    right = np.zeros((similarity.n, best.width + 2), np.float32)

    def fill(part: slice) -> None:
        x = centered(vicinity.points(rows[part])) / vicinity.radius
        with np.errstate(over="ignore"):
            is_near = squared_lengths(x).max() <= _FLOAT32_REACH**2
        points = cast(x, "float32") @ narrow_axes if is_near else _narrowed(x @ axes)
        right[rows[part]] = as_right(points)

    # A sparse product walks through all the axes, so it takes more rows at a time.
    parts = slices(
        len(rows), max(1, (2**20 if origin is None else 2**17) // similarity.row_entries)
    )
    _threads.for_each(fill, parts, threaded=True, stage="Projecting rows")
    return Projection(right, _steps(sample, axes))


def as_left(points: Array) -> Array:
    """``as_left(a) @ as_right(b).T`` is negative only where two points are over 1 apart."""
    return np.column_stack([points, np.ones_like(points[:, 0]), 0.501 - _halves(points)])


def as_right(points: Array) -> Array:
    return np.column_stack([points, -_halves(points), np.ones_like(points[:, 0])])


def _halves(points: Array) -> Array:
    return squared_lengths(points) * ((1 - _SLACK) / 2)


def _narrowed(points: Array) -> Array:
    return cast(np.clip(points, -_FARTHEST, _FARTHEST), "float32")


def _choices(sample: Array, n: int, rng: np.random.Generator) -> list[_Axes]:
    from scipy.special import chdtri

    dim = sample.shape[1]
    if dim <= _WIDTHS[0]:
        return [_Axes(np.eye(dim), dim)]
    # Very wide rows get fewer axes, which would otherwise take more memory than the data.
    widths = [width for width in _WIDTHS if width < dim and width * dim <= 2**27] or [_WIDTHS[0]]
    random = rng.standard_normal((dim, min(widths[-1], _MOST_RANDOM)), "float32")
    choices = [
        _Axes(random, width, float(chdtri(width, _MISS)) ** 0.5)
        for width in widths
        if width <= _MOST_RANDOM
    ]
    if dim <= _WIDTHS[-1]:
        choices.append(_Axes(np.eye(dim), dim))
    if not is_sparse(sample) and n >= 3 * dim:  # else finding them would outlast the search
        principal = _principal_axes(sample, widths[-1], rng)
        choices += [_Axes(principal, width) for width in widths if width <= principal.shape[1]]
    return choices


def _principal_axes(sample: Array, count: int, rng: np.random.Generator) -> Array:
    """Orthonormal columns near the leading axes. They are fitted on rows that do not judge them."""
    x = _narrowed(sample[len(sample) // 2 :])
    x = x - x.mean(axis=0)
    x /= max(np.abs(x).max(), 1)
    sketch = rng.standard_normal((len(x), min(count + 32, *x.shape)), "float32")
    basis = np.linalg.qr(cast(x.T @ (x @ (x.T @ sketch)), "float64"))[0]
    within = x @ cast(basis, "float32")
    return basis @ np.linalg.eigh(cast(within.T @ within, "float64"))[1][:, ::-1]


def _cost(sample: Array, axes: _Axes, share: float) -> float:
    """Per pair of rows: that of the products, and of confirming the pairs that they let pass."""
    count, dim = sample.shape[0] // 2, sample.shape[1]
    points = _narrowed(sample[:count] @ axes.columns[:, : axes.width] / axes.stretch)
    left, right = as_left(points), as_right(points)
    passed = sum(np.count_nonzero(left[part] @ right.T >= 0) for part in slices(count, 256))
    entries = 8 * sample.nnz / sample.shape[0] if is_sparse(sample) else dim
    rate = max(passed - count, 0) / count**2
    return float(share * (axes.width + LOOK) + rate * _CONFIRM * max(entries, 64))


def _steps(sample: Array, axes: Array) -> Array:
    differences = sample[1:] - sample[:-1]
    with np.errstate(over="ignore"):
        lengths = np.sqrt(squared_lengths(differences))
    return _narrowed(densify(differences @ axes) / np.maximum(lengths, 1e-30)[:, None])
