import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist, pdist

import diversa as dv
from diversa.kernels import RBF, Cosine, Laplacian


def entropy_score(k):
    values = np.linalg.eigvalsh(k / len(k))
    values = values[values > 1e-15]
    return np.exp(-values @ np.log(values))


class TestCosine:
    @pytest.mark.parametrize(("dtype", "power"), [("float32", 30), ("float64", 300)])
    @pytest.mark.parametrize("form", [np.array, sp.csr_array])
    @pytest.mark.parametrize("method", ["covariance", "dense", "lanczos"])
    def test_rows_of_any_size_normalize(self, rng, oracle, dtype, power, form, method):
        x = rng.normal(size=(30, 5))
        scaled = (x * 10.0 ** rng.choice([-power, 0, power], (30, 1))).astype(dtype)
        assert dv.vendi(form(scaled), method=method) == pytest.approx(oracle(x), rel=1e-5)

    @pytest.mark.parametrize("form", [np.array, sp.csr_array])
    @pytest.mark.parametrize("method", ["covariance", "dense", "lanczos"])
    def test_zero_rows_together_are_one_more_item(self, form, method):
        x = form([[0, 0], [1, 0], [0, 0], [0, 3]])
        assert dv.vendi(x, kernel=Cosine(zero="together"), method=method) == pytest.approx(8**0.5)

    @pytest.mark.parametrize("form", [np.array, sp.csr_array])
    def test_centring_undoes_a_shared_offset(self, rng, oracle, form):
        x, w = rng.normal(size=(3000, 64)) + 5, rng.random(3000)
        assert dv.vendi(x) < 1.5
        centered = dv.vendi(form(x), kernel=Cosine(center=True), weights=w)
        assert centered == pytest.approx(oracle(x - np.average(x, 0, w), 1, w))

    def test_round_off_around_the_mean_is_no_direction(self):
        with pytest.raises(dv.InputError, match="row 1 .* equals the mean"):
            dv.vendi([[0.1, 0.7], [0.2, 0.8], [0.3, 0.9]], kernel=Cosine(center=True))


class TestDistances:
    def test_both_follow_their_formulas_across_tiles(self, rng):
        x = rng.normal(size=(1100, 5))
        rbf, laplacian = np.exp(-(cdist(x, x) ** 2) / 8), np.exp(-cdist(x, x, "cityblock") / 2)
        assert dv.vendi(x, kernel=RBF(2)) == pytest.approx(entropy_score(rbf))
        assert dv.vendi(x, kernel=Laplacian(2)) == pytest.approx(entropy_score(laplacian))

    @pytest.mark.parametrize("method", ["dense", "lanczos"])
    @pytest.mark.parametrize("form", [np.array, sp.csr_array])
    @pytest.mark.parametrize("far", [30, 1e4, 1e9])
    def test_tight_clusters_far_apart_do_not_cancel(self, rng, method, form, far):
        x = rng.normal(size=(200, 3)) + far * rng.integers(0, 3, (200, 3))
        expected = entropy_score(np.exp(-(cdist(x, x) ** 2) / 2))
        score = dv.vendi(form(x), kernel=RBF(1), method=method)
        assert score == pytest.approx(expected, rel=1e-10 if method == "dense" else 1e-3)

    def test_duplicates_add_no_rank(self, rng):
        assert dv.vendi(np.tile(rng.normal(size=(7, 50)), (9, 1)), kernel=RBF(0.01), q=0) == 7

    @pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e30, 1e200])
    @pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
    def test_the_default_bandwidth_follows_the_scale(self, rng, scale, kernel):
        x = rng.normal(size=(30, 3))
        assert dv.vendi(x * scale, kernel=kernel) == pytest.approx(dv.vendi(x, kernel=kernel))

    @pytest.mark.parametrize(
        ("kernel", "metric"), [("rbf", "euclidean"), ("laplacian", "cityblock")]
    )
    def test_the_default_bandwidth_is_the_median_non_zero_distance(self, rng, kernel, metric):
        x = np.vstack([rng.normal(size=(8, 3)), np.ones((40, 3))])
        distances = pdist(x, metric)
        bandwidth = dv.spectrum(x, kernel=kernel).kernel.bandwidth
        assert bandwidth == pytest.approx(np.median(distances[distances > 0]))

    def test_the_default_bandwidth_finds_the_one_row_that_differs(self):
        x = np.zeros((9000, 1))
        assert dv.vendi(x[:5], kernel="rbf") == 1
        x[1234] = 7
        assert dv.spectrum(x, kernel="rbf", qs=[2]).kernel == RBF(7)

    @pytest.mark.parametrize("bandwidth", [0, -1, np.inf, np.nan, "wide"])
    def test_a_bad_bandwidth_is_refused(self, bandwidth):
        with pytest.raises(dv.InputError, match="bandwidth must be"):
            RBF(bandwidth)


class TestGivenSimilarities:
    @pytest.mark.parametrize("form", [np.array, sp.csr_array])
    @pytest.mark.parametrize(("q", "method"), [(1, "auto"), (2, "auto"), (1, "lanczos")])
    @pytest.mark.parametrize(
        ("matrix", "message"),
        [
            ([[1, 0, 0], [0, 1, 0]], "must be square"),
            ([[1, 0.2], [0.5, 1]], "not symmetric"),
            ([[1, np.nan], [np.nan, 1]], "row 0 .* NaN"),
            ([[1, np.inf], [np.inf, 1]], "row 0 .* infinity"),
            ([[1, 3], [3, 1]], "similarity of 3"),
            ([[1, 0.9, 0], [0.9, 1, 0.9], [0, 0.9, 1]], "negative eigenvalues"),
        ],
    )
    def test_a_bad_matrix_is_refused(self, form, q, method, matrix, message):
        with pytest.raises(dv.InputError, match=message):
            dv.vendi(form(matrix), kernel="precomputed", q=q, method=method)

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    def test_float32_noise_in_a_matrix_is_tolerated_and_not_counted(self, rng, oracle, dtype):
        x = rng.normal(size=(400, 3)).astype("float32")
        x /= np.linalg.norm(x, axis=1)[:, None]
        spectrum = dv.spectrum((x @ x.T).astype(dtype), kernel="precomputed")
        assert spectrum.vendi() == pytest.approx(oracle(x), rel=1e-6)
        with pytest.warns(dv.PrecisionWarning):
            assert spectrum.vendi(0) == 3

    @pytest.mark.parametrize(
        ("function", "message"),
        [
            (lambda a, b: abs(a - b), "distance"),
            (lambda a, b: 1 if a == b else a / 100, "not symmetric"),
            (lambda a, b: [1, 1], "one number"),
            (lambda a, b: None, "None"),
        ],
    )
    @pytest.mark.parametrize("n", [3, 50])
    def test_a_bad_function_is_refused(self, function, message, n):
        with pytest.raises(dv.InputError, match=message):
            dv.vendi(range(n), kernel=function)

    def test_a_function_gets_the_items_as_they_are(self):
        sets = [{1, 2}, {1, 2}, {3}, {3}]
        assert dv.vendi(sets, kernel=lambda a, b: len(a & b) / len(a | b)) == pytest.approx(2)
        frame = pd.DataFrame({"a": list("xxyz"), "b": 0})
        assert dv.vendi(frame, kernel=lambda a, b: a[0] == b[0], q=0) == 3


def test_an_offset_does_not_upset_a_sparse_bandwidth():
    x = sp.csr_array([[1e9], [1e9 + 1], [1e9 + 3]])
    assert dv.spectrum(x, kernel="rbf").kernel == RBF(2)


def test_the_round_off_of_an_offset_adds_no_rank_once_centered(rng):
    x = (rng.normal(size=(500, 3)) @ rng.normal(size=(3, 64)) + 100).astype("float32")
    assert dv.vendi(x, q=0, kernel=Cosine(center=True)) == 3
