"""How time and memory grow at ten times the size, and Hill numbers of a wide table."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import diversa as dv
from benchmarks import duplicates
from benchmarks.measure import command, fashion_images, median_times, peak_megabytes, show
from benchmarks.selection import clustered

SITES, TAXA = 40, 50_000


def _counts(taxa: int) -> scipy.sparse.csr_array:
    """A site has one taxon in twenty."""
    rng = np.random.default_rng(0)
    is_present = rng.random((SITES, taxa)) < 0.05
    return scipy.sparse.csr_array(rng.geometric(0.2, is_present.shape) * is_present)


def wide_table() -> None:
    """40 sites x 50,000 taxa, at the orders 0, 1 and 2"""
    sparse = _counts(TAXA)
    dense = sparse.toarray()

    def profile(counts: Any) -> None:
        for q in (0, 1, 2):
            dv.hill(counts, q=q)

    for name, counts in (("an array", dense), ("a sparse array", sparse)):
        show(name, *median_times(partial(profile, counts)), "s", at_most=2)
    peak = 1e6 * peak_megabytes(partial(profile, sparse))
    show(f"  its {peak / 1e6:.1f} MB, for each non-zero", peak / sparse.nnz, "bytes")
    sites, taxa = [f"s{i}" for i in range(SITES)], [f"OTU_{i}" for i in range(TAXA)]
    tables = {"column": (dense, sites, taxa), "row": (dense.T, taxa, sites)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "counts.csv")
        for layout, (values, rows, columns) in tables.items():
            cells = np.vstack([["id", *columns], np.column_stack([rows, values])])
            np.savetxt(path, cells, "%s", ",")
            (seconds,) = median_times(partial(command, "hill", path))
            show(f"the command on a CSV file, a {layout} per taxon", seconds, "s", at_most=2)


def tenfold() -> None:
    """time and allocated memory at ten times the size"""
    rbf = partial(dv.spectrum, kernel=dv.kernels.RBF(6), method="lanczos")
    images = fashion_images()[:30_000] / 255
    _grow("RBF, 3,000 to 30,000 images", rbf, images[:3000], images)
    few, many = (next(duplicates.datasets(n))[1] for n in (20_000, 200_000))
    _grow("exact duplicates, 20,000 to 200,000", duplicates.search, few, many)
    few, many = (next(duplicates.datasets(n))[1] for n in (50_000, 500_000))
    approximate = partial(duplicates.search, method="approximate")
    _grow("approximate duplicates, 50,000 to 500,000", approximate, few, many)
    cover = partial(dv.select, k=500, objective="coverage", method="pooled")
    _grow("pooled coverage, 500 of 50,000 to 500,000", cover, clustered(50_000), clustered(500_000))
    _grow("hill, sparse, 50,000 to 500,000 taxa", dv.hill, _counts(TAXA), _counts(10 * TAXA))


def _grow(name: str, function: Callable[[Any], Any], small: Any, large: Any) -> None:
    calls = partial(function, small), partial(function, large)
    short, long = median_times(*calls, rounds=3)
    little, much = map(peak_megabytes, calls)
    show(f"{name}: {long:.2f} s", long / short, "x")
    show(f"  memory: {much:,.0f} MB", much / little, "x")
