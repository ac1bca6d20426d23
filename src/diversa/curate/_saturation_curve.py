"""The score of random halves, quarters and so on of the samples."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from diversa._arrays import Array
from diversa.explain._resampling import log_score, log_scores
from diversa.kernels._base import Similarity
from diversa.spectral._choice import Request
from diversa.spectral._result import Spectrum

#: The prediction rests on this many halvings, in which every subset is scored.
FULL_HALVINGS = 4
FEWEST_SAMPLES = 2 * 2**FULL_HALVINGS
# The smaller sizes are only shown, and a few subsets do for that.
_SUBSETS_SHOWN = 16
# A small dataset is shuffled and halved several times over, until about this many rows are cut.
_ROWS_CUT, _MOST_CUTS = 4096, 8


class Level(NamedTuple):
    """The subsets of one size."""

    size: int
    #: The log scores. Subsets 2i and 2i + 1 are the halves of subset i of the level before.
    logs: Array
    #: What a solver's estimates may add to one of them.
    margin: float


def halvings(similarity: Similarity, whole: Spectrum, rng: np.random.Generator) -> list[Level]:
    """The levels from the whole down to the smallest subsets.

    A level's subsets are disjoint, so they share the whole's luck, and slopes have little noise.
    """
    cuts = min(max(_ROWS_CUT // similarity.n, 1), _MOST_CUTS)
    request = replace(Request.auto(1), rng=int(rng.integers(2**32)))
    log, margin = log_score(whole, 1)
    levels = [Level(similarity.n, np.full(cuts, log), margin)]
    for subsets in _subsets(similarity.n, cuts, rng):
        levels.append(_level(similarity, subsets, request))
    return levels


def _subsets(n: int, cuts: int, rng: np.random.Generator) -> Iterator[Array]:
    subsets = np.array([rng.permutation(n) for _ in range(cuts)])
    for halving in range(1, n.bit_length() - 1):
        size = n >> halving
        subsets = subsets[:, : 2 * size].reshape(-1, size)
        if halving > FULL_HALVINGS:
            subsets = subsets[:_SUBSETS_SHOWN]
        yield subsets


def _level(similarity: Similarity, subsets: Array, request: Request) -> Level:
    size = subsets.shape[1]
    stage = f"Scoring subsets of {size:,}"
    logs, margins = log_scores(similarity, list(np.sort(subsets)), request, stage)
    return Level(size, logs[:, 0], float(margins.mean()))
