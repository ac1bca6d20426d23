"""Ways to pick k of n unit rows, for comparison with diversa's. The last needs apricot-select."""

from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans

import diversa as dv


def vendi(x: np.ndarray, k: int, seed: int) -> np.ndarray:
    return dv.select(x, k, method="exact").indices


def at_random(x: np.ndarray, k: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(len(x), k, replace=False)


def k_means(x: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The row nearest each cluster's centre."""
    model = KMeans(k, n_init=1, random_state=seed).fit(x)
    own = model.labels_[:, None] == np.arange(k)
    return np.where(own, model.transform(x), np.inf).argmin(axis=0)


def farthest_point(x: np.ndarray, k: int, seed: int) -> np.ndarray:
    picks, nearest = [int(np.random.default_rng(seed).integers(len(x)))], np.full(len(x), -1.0)
    while len(picks) < k:
        nearest = np.maximum(nearest, x @ x[picks[-1]])
        picks.append(int(nearest.argmin()))
    return np.array(picks)


def facility_location(x: np.ndarray, k: int, seed: int) -> np.ndarray:
    from apricot import FacilityLocationSelection

    return FacilityLocationSelection(k, metric="cosine", random_state=seed).fit(x).ranking


SELECTORS: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    "diversa": vendi,
    "random": at_random,
    "k-means": k_means,
    "farthest point": farthest_point,
    "facility location": facility_location,
}
