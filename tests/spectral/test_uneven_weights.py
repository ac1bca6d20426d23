"""Intervals hold when nearly all the mass lies in one eigenvalue."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import diversa as dv
from diversa.kernels import RBF, RandomFourier
from diversa.kernels._resolve import similarity_of
from diversa.spectral._nystrom import draw_landmarks

N = 500
X = np.random.default_rng(0).normal(size=(N, 6))


def weights_with(heaviest):
    return np.append(heaviest, np.ones(N - 1))


def true_score(x, bandwidth, weights, q=1, truncate=None):
    roots = np.sqrt(weights / weights.sum())
    matrix = np.exp(-cdist(x, x, "sqeuclidean") / (2 * bandwidth**2)) * np.outer(roots, roots)
    values = np.linalg.eigvalsh(matrix)[::-1][:truncate]
    values = values[values > 0]
    values = values + (1 - values.sum()) / len(values) if truncate else values
    return np.exp(-values @ np.log(values)) if q == 1 else np.sum(values**q) ** (1 / (1 - q))


@pytest.mark.parametrize(("heaviest", "q"), [(1e5, 1), (1e7, 1), (3e7, 1), (1e9, 0.5), (1e12, 0.5)])
def test_lanczos_holds_when_one_weight_dwarfs_the_rest(heaviest, q):
    weights = weights_with(heaviest)
    low, high = dv.spectrum(X, kernel=RBF(1), weights=weights, method="lanczos", qs=q).interval(q)
    assert low <= true_score(X, 1, weights, q) <= high < 1.02 * low


@pytest.mark.parametrize("rtol", [0.01, 0.001])
def test_lanczos_holds_on_nearly_identical_samples(rng, rtol):
    x = 0.01 * rng.normal(size=(1000, 600))
    low, high = dv.spectrum(x, kernel=RBF(30), method="lanczos", rtol=rtol).interval()
    assert low <= true_score(x, 30, np.ones(1000)) <= high < (1 + 2 * rtol) * low


def test_a_spectrum_that_fades_into_round_off_is_still_estimated_at_low_orders(rng):
    x = rng.normal(size=(2000, 2))
    low, high = dv.spectrum(x, kernel="rbf", method="lanczos", qs=0.3).interval(0.3)
    assert low <= dv.vendi(x, kernel="rbf", q=0.3, method="dense") <= high


@pytest.mark.parametrize("heaviest", [1e4, 1e6, 1e8, 1e10])
def test_nystrom_holds_when_one_weight_dwarfs_the_rest(heaviest):
    weights = weights_with(heaviest)
    truth = true_score(X, 1.5, weights, truncate=50)
    options = {"weights": weights, "method": "nystrom", "truncate": 50, "landmarks": 128}
    for seed in range(4):
        low, high = dv.spectrum(X, kernel=RBF(1.5), rng=seed, **options).interval()
        assert low <= truth <= high


@pytest.mark.parametrize("heaviest", [1e4, 1e8, 1e10])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fourier_features_hold_when_one_weight_dwarfs_the_rest(heaviest, dtype):
    weights = weights_with(heaviest)
    kernel = RandomFourier(1.5, 256)
    low, high = dv.spectrum(X.astype(dtype), kernel=kernel, weights=weights).interval()
    assert low <= true_score(X, 1.5, weights) <= high


def test_landmarks_are_drawn_in_proportion_to_their_weights(rng):
    similarity = similarity_of(RBF(1), X[:4], [6, 3, 1, 0])
    firsts = [draw_landmarks(similarity, 2, rng)[0] for _ in range(2000)]
    assert np.bincount(firsts) / 2000 == pytest.approx([0.6, 0.3, 0.1], abs=0.04)
