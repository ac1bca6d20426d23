"""How often the intervals of ``hill_estimate`` hold the truth, in samples of known assemblages."""

import itertools
import math
import warnings

import numpy as np
from scipy import optimize, special, stats

import diversa as dv

SAMPLES, SPECIES, ORDERS, COVERAGE = 500, 200, (0, 1, 2), 0.7


def assemblages() -> dict[str, np.ndarray]:
    ranks = np.arange(1, SPECIES + 1)
    weights = {
        "log-normal": np.exp(1.5 * stats.norm.ppf((ranks - 0.5) / SPECIES)),
        "Zipf": 1 / ranks,
        "even": np.ones(SPECIES),
    }
    return {name: w / w.sum() for name, w in weights.items()}


def expected(p: np.ndarray, size: float, q: int) -> float:
    """Hill's formula on the mean numbers of species with 1, 2, ... individuals in such a sample."""
    if size == math.inf:
        return float(dv.hill(p, q=q))
    k = np.arange(1, round(size) + 1)
    species, shares = stats.binom.pmf(k[:, None], round(size), p).sum(axis=1), k / round(size)
    if q == 1:
        return math.exp(species @ special.entr(shares))
    return float(species @ shares**q) ** (1 / (1 - q))


def size_for(p: np.ndarray, coverage: float) -> float:
    return optimize.brentq(lambda size: p @ (1 - p) ** size - (1 - coverage), 1, 1e6)


def bounds(counts: np.ndarray, q: int, sizes: list[float]) -> np.ndarray:
    """The low and the high ends at these sizes, and then at the coverage."""
    by_size = dv.hill_estimate(counts, q, sample_size=sizes)
    by_coverage = dv.hill_estimate(counts, q, coverage=COVERAGE)
    return np.hstack([[one.low, one.high] for one in (by_size, by_coverage)])


def intervals() -> None:
    """500 samples each of three assemblages of 200 species, at two sizes"""
    warnings.simplefilter("ignore", dv.EstimateWarning)
    rng = np.random.default_rng(0)
    for (name, p), n in itertools.product(assemblages().items(), (200, 2000)):
        samples = rng.multinomial(n, p, SAMPLES)
        sizes = {"n/2": n / 2, "n": n, "2n": 2 * n, "5n": 5 * n, "asymptote": math.inf}
        targets = sizes | {f"coverage {COVERAGE}": size_for(p, COVERAGE)}
        for q in ORDERS:
            truth = np.array([expected(p, size, q) for size in targets.values()])
            low, high = np.stack([bounds(x, q, [*sizes.values()]) for x in samples], axis=1)
            held = ((low <= truth + 1e-9) & (truth - 1e-9 <= high)).mean(axis=0)
            shares = (f"{label} {x:.0%}" for label, x in zip(targets, held, strict=True))
            print(f"  {name}, n = {n:,}, q = {q}:", ", ".join(shares), flush=True)
