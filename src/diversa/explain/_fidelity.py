"""How close datasets come to a reference, since noise is diverse too."""

from typing import NamedTuple

import numpy as np

from diversa._arrays import Array
from diversa.explain._copying import has_dense_rows
from diversa.explain._factor import factor
from diversa.kernels._base import Similarity
from diversa.kernels._copies import first_copies
from diversa.metrics import frechet_distance, prdc

_MOST, _MOST_BY_KERNEL = 10_000, 1000


class Fidelity(NamedTuple):
    """How close a dataset is to the reference, at ``sample_size`` samples of each."""

    frechet_distance: float
    precision: float
    recall: float
    sample_size: int


def fidelities(whole: Similarity, rows: list[Array], rng: np.random.Generator) -> list[Fidelity]:
    """Each dataset's fidelity. ``rows`` has each one's rows, and last the reference's.

    Distances are those between the rows of numbers, or where there are none, the kernel's own.
    """
    size = min(*map(len, rows), _MOST if has_dense_rows(whole) else _MOST_BY_KERNEL)
    *drawn, real = (np.sort(rng.choice(part, size, replace=False)) for part in rows)
    results = []
    for sample in drawn:
        both = whole.subset(np.concatenate([real, sample]))
        if has_dense_rows(whole):
            points = both.flat()
        else:
            # Round-off would set a factor's copies apart, and give their balls radii of noise.
            points = factor(both, "dense", 0).whole()[first_copies(both)]
        a, b = np.split(points, 2)
        overlap = prdc(a, b)
        results.append(Fidelity(frechet_distance(a, b), overlap.precision, overlap.recall, size))
    return results
