"""How close datasets come to a reference, since noise is diverse too, and whether they copy it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diversa._core import _threads
from diversa._core._arrays import Array, cast, densify, is_sparse, slices, squared_lengths
from diversa.explain._factor import factor
from diversa.kernels._samples import first_copies
from diversa.kernels._similarity import Similarity
from diversa.metrics import frechet_distance, prdc

_CHECKED, _TILE = 2000, 1024
_ROUND_OFF = 1e-9
# The standard errors by which a share must pass the expected one. The rows of a mutual pair count
# together, so this is about three of the true ones.
_CLEARLY = 3.5

# Fidelity is judged on at most this many samples of each set.
_MOST, _MOST_BY_KERNEL = 10_000, 1000


class Fidelity(NamedTuple):
    """How close a dataset is to the reference, at ``sample_size`` samples of each."""

    frechet_distance: float
    precision: float
    recall: float
    sample_size: int


class Copies(NamedTuple):
    """How many of a dataset's rows copy a row of the reference."""

    #: The share among ``checked`` of its rows: all, or a random sample.
    share: float
    #: The share among reference rows, each held out in turn.
    expected: float
    checked: int
    #: Whether the share is clearly above the expected one.
    excessive: bool


def fidelities(whole: Similarity, rows: list[Array], rng: np.random.Generator) -> list[Fidelity]:
    """Each dataset's fidelity. ``rows`` has each one's rows, and last the reference's.

    Distances are those between the rows of numbers, or where there are none, the kernel's own.
    """
    size = min(*map(len, rows), _MOST if _has_dense_rows(whole) else _MOST_BY_KERNEL)
    *drawn, real = (np.sort(rng.choice(part, size, replace=False)) for part in rows)
    results = []
    for sample in drawn:
        both = whole.subset(np.concatenate([real, sample]))
        if _has_dense_rows(whole):
            points = both.flat()
        else:
            # Round-off would set a factor's copies apart, and give their balls radii of noise.
            points = factor(both, "dense", 0).whole()[first_copies(both)]
        a, b = np.split(points, 2)
        overlap = prdc(a, b)
        results.append(Fidelity(frechet_distance(a, b), overlap.precision, overlap.recall, size))
    return results


def copies(whole: Similarity, rows: list[Array], rng: np.random.Generator) -> list[Copies]:
    """The copies in each dataset. ``rows`` has each one's rows, and last the reference's.

    Every other measure would reward a copy. A row is one if it is nearer to its nearest reference
    row than any other reference row is, or equals it (Alaa et al. 2022). Fresh rows meet that test
    too, so their rate is shown beside it. Distances are those that precision and recall use.
    """
    *checked, held_out = (np.sort(rng.permutation(part)[:_CHECKED]) for part in rows)
    search = _CopyTest(whole, rows[-1])
    expected, results = search.share_of_copies(held_out), []
    for part in checked:
        share = search.share_of_copies(part)
        pooled = np.average([share, expected], weights=[len(part), len(held_out)])
        error = math.sqrt(pooled * (1 - pooled) * (1 / len(part) + 1 / len(held_out)))
        results.append(Copies(share, expected, len(part), share - expected > _CLEARLY * error))
    return results


class _CopyTest:
    def __init__(self, whole: Similarity, reference: Array) -> None:
        self._reference = reference
        self._distances = (
            _euclidean(whole, reference) if _has_dense_rows(whole) else _by_kernel(whole)
        )

    def share_of_copies(self, rows: Array) -> float:
        """Where the rows are the reference's own, each is held out of it in turn."""
        nearest, distances = self._nearest(rows, rows)
        radii = self._nearest(nearest, rows)[1]
        return float(np.mean((distances == 0) | (distances < radii * (1 - _ROUND_OFF))))

    def _nearest(self, rows: Array, barred: Array) -> tuple[Array, Array]:
        """Each row's nearest reference row and its distance, leaving out itself and ``barred``."""
        nearest, least = np.zeros(len(rows), int), np.full(len(rows), np.inf)

        def search(part: slice) -> None:
            for run in slices(len(self._reference), _TILE):
                others = self._reference[run]
                tile = self._distances(rows[part], others)
                tile[(others == rows[part, None]) | (others == barred[part, None])] = np.inf
                values = tile.min(axis=1)
                is_nearer = values < least[part]
                nearest[part][is_nearer] = others[tile.argmin(axis=1)[is_nearer]]
                least[part][is_nearer] = values[is_nearer]

        parts = slices(len(rows), _TILE // 2)
        _threads.for_each(search, parts, threaded=True, stage="Looking for copies")
        return nearest, least


def _has_dense_rows(whole: Similarity) -> bool:
    """Whether there are rows of numbers to measure distances between. If not, the kernel does."""
    return not (whole.from_user or is_sparse(whole.data))


def _by_kernel(whole: Similarity) -> Callable[[Array, Array], Array]:
    block = whole.blocks("float64")

    def distances(rows: Array, others: Array) -> Array:
        gaps = 1 - densify(block(rows, others))
        return np.where(gaps > whole.sameness, gaps, 0)

    return distances


def _euclidean(whole: Similarity, reference: Array) -> Callable[[Array, Array], Array]:
    origin = np.median(cast(whole.flat(reference[:_TILE]), "float64"), axis=0)

    def squares(rows: Array, others: Array) -> Array:
        a, b = whole.flat(rows) - origin, whole.flat(others) - origin
        sizes = squared_lengths(a)[:, None] + squared_lengths(b)
        gaps = sizes - 2 * (a @ b.T)
        return np.where(gaps > 1e-13 * sizes, gaps, 0)

    return squares
