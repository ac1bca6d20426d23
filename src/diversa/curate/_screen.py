"""Find the near-duplicates in blocks of pairs, asking the kernel only about those that are near."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from diversa import _threads
from diversa._arrays import Array, slices
from diversa.curate import _sieve
from diversa.curate._projection import Projection, as_left
from diversa.kernels._similarity import Similarity

#: The side of a block, whose products stay in a core's cache.
LEAF = 512
#: How many blocks a thread takes at a time.
STRIP = 16
# A pair on its own costs about as much as this many within a block.
_ALONE = 64
Result = TypeVar("Result")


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

    def _sieve_for(self, strips: Sequence[Strip]) -> _sieve.Sieve | None:
        if self._projection is None or len(strips) < _sieve.FEWEST_STRIPS:
            return None
        tried = np.random.default_rng(0).choice(len(strips), _sieve.TRIED_STRIPS)
        return _sieve.cheapest_sieve(self._projection.points, [strips[i][:2] for i in tried])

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
