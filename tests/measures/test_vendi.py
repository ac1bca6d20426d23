import math
import tracemalloc

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

import diversa as dv
from diversa.kernels import RBF

ORDERS = (0, 0.5, 1, 2, 5, math.inf)
seeds = st.integers(0, 2**32 - 1)


def decay(a, b):
    return math.exp(-abs(a - b))


class TestReferenceValues:
    def test_function_kernel(self):
        assert dv.vendi([0, 0, 10, 10, 20, 20], kernel=decay) == pytest.approx(2.999999995877701)

    def test_precomputed(self):
        spectrum = dv.spectrum([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1]], kernel="precomputed")
        expected = [2.4203483571, 2.1573004834, 1.9480519481, 1.5789473684]
        assert spectrum.profile([0.5, 1, 2, "inf"]) == pytest.approx(expected, abs=1e-10)

    @pytest.mark.parametrize(("corner", "expected"), [(0, 1.9301337186), (0.1, 2.0142655620)])
    def test_more_similarity_can_raise_the_score(self, corner, expected):
        k = [[1, 0.7, corner], [0.7, 1, 0.7], [corner, 0.7, 1]]
        assert dv.vendi(k, kernel="precomputed") == pytest.approx(expected, abs=1e-10)

    @pytest.mark.parametrize("method", ["covariance", "dense"])
    def test_digits(self, digits, method):
        scores = dv.spectrum(digits, method=method).profile([0, 1, 2])
        assert scores == pytest.approx([61, 4.6776126052, 2.0640962969], abs=1e-10)

    def test_fashion_cosine(self, fashion):
        scores = dv.spectrum(fashion).profile([1, 2, "inf"])
        assert scores == pytest.approx([9.2149716291, 2.6200788076, 1.6482666246], abs=1e-10)
        assert dv.vendi(fashion.astype("float32")) == pytest.approx(9.2149716291, rel=1e-6)

    def test_fashion_rbf_exact(self, fashion):
        score = dv.vendi(fashion[:1500] / 255, kernel=RBF(6), method="dense")
        assert score == pytest.approx(107.56243864, rel=1e-9)

    def test_fashion_rbf_estimated(self, fashion):
        qs = (0.5, 1, 2, math.inf)
        spectrum = dv.spectrum(fashion[:5000] / 255, qs=qs, kernel=RBF(6))
        assert spectrum.vendi(2) == pytest.approx(15.413640600, rel=1e-9)
        for q, exact in [(0.5, 1363.9293623), (1, 147.96723646), (math.inf, 4.5410246293)]:
            low, high = spectrum.interval(q)
            assert 0.98 * exact < low < exact < high < 1.02 * exact

    def test_agrees_with_the_peer_where_the_peer_is_right(self, rng):
        from vendi_score import vendi

        x = rng.normal(size=(200, 12)) + 1
        assert dv.vendi(x) == pytest.approx(vendi.score_dual(x), rel=1e-12)


class TestWhereThePeerIsWrong:
    @pytest.mark.parametrize("kernel", ["cosine", "precomputed"])
    @pytest.mark.parametrize("method", ["auto", "dense", "lanczos"])
    def test_sparse_identity(self, kernel, method):
        identity = sp.csr_matrix(np.eye(50))
        assert dv.vendi(identity, kernel=kernel, method=method) == pytest.approx(50, rel=1e-5)

    @pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
    @pytest.mark.parametrize("shape", [(600, 600), (600, 40), (40, 600), (5, 4), (50_000, 8)])
    def test_rank_three_scores_three_at_order_zero(self, rng, dtype, shape):
        left, right = rng.normal(size=(shape[0], 3)), rng.normal(size=(3, shape[1]))
        assert dv.vendi(left.astype(dtype) @ right.astype(dtype), q=0) == 3

    @pytest.mark.parametrize("q", [math.inf, "inf", 2000, 1e300])
    def test_huge_orders_are_finite(self, q):
        expected = (4 / 3) ** (2000 / 1999) if q == 2000 else 4 / 3
        assert dv.vendi(np.eye(2), weights=[3, 1], q=q) == pytest.approx(expected, rel=1e-12)

    def test_the_order_is_used(self):
        assert dv.vendi([[1, 0], [1, 0], [1, 0], [0, 1]], q=2) == pytest.approx(1.6)

    @pytest.mark.parametrize("scale", [2, 1e-320, 1.7e308])
    def test_weights_are_scaled(self, scale):
        assert dv.vendi(np.eye(2), weights=(scale, scale)) == pytest.approx(2)

    def test_diagonal_of_two(self):
        with pytest.raises(dv.InputError, match="has 2 on its diagonal"):
            dv.vendi(2 * np.eye(3), kernel="precomputed")

    def test_distance_matrix(self):
        with pytest.raises(dv.InputError, match="distance matrix"):
            dv.vendi(1 - np.eye(3), kernel="precomputed")

    @pytest.mark.parametrize("form", [np.array, sp.csr_array])
    def test_zero_row(self, form):
        with pytest.raises(dv.InputError, match="row 1 .* all zeros"):
            dv.vendi(form([[1, 2], [0, 0], [3, 1]]))


class TestTheorems:
    @given(st.integers(1, 60), st.sampled_from(ORDERS))
    def test_unlike_items_score_n_and_identical_ones_one(self, n, q):
        assert dv.vendi(np.eye(n), q=q) == pytest.approx(n)
        assert dv.vendi(np.tile([0.1, 0.7, 3.0], (n, 1)), q=q) == pytest.approx(1)

    @given(seeds, st.sampled_from(ORDERS), st.sampled_from(["cosine", "rbf", "laplacian"]))
    def test_counts_equal_repeats_in_any_order(self, seed, q, kernel):
        rng = np.random.default_rng(seed)
        x, counts = rng.normal(size=(7, 4)), rng.integers(0, 4, 7) + np.eye(7, dtype=int)[0]
        repeated = rng.permutation(np.repeat(x, counts, axis=0))
        weighted = dv.vendi(x, q=q, weights=counts, kernel=kernel)
        assert weighted == pytest.approx(dv.vendi(repeated, q=q, kernel=kernel))

    @given(seeds)
    def test_the_score_never_rises_with_the_order(self, seed):
        x = np.random.default_rng(seed).normal(size=(30, 6)) + 1
        profile = dv.spectrum(x).profile([0, 0.1, 0.995, 1, 1.005, 1.02, 3, 100, "inf"])
        assert (np.diff(profile) <= 0).all()

    @given(seeds)
    def test_unlike_groups_combine(self, seed):
        rng = np.random.default_rng(seed)
        groups = [rng.normal(size=(rng.integers(1, 9), 3)) for _ in range(4)]
        p = np.array([len(g) for g in groups]) / sum(map(len, groups))
        expected = np.prod((np.array([dv.vendi(g) for g in groups]) / p) ** p)
        assert dv.vendi(block_diag(*groups)) == pytest.approx(expected)

    def test_eigenvalues_of_groups_are_their_prevalences(self):
        spectrum = dv.spectrum(list("abacabaaba"), kernel=lambda a, b: a == b)
        assert spectrum.eigenvalues == pytest.approx([0.6, 0.3, 0.1])

    @pytest.mark.parametrize(
        "q", [1e-9, 0.3, 0.989, 0.991, 1 - 1e-12, 1 + 1e-15, 1 + 1e-7, 77, 1e5]
    )
    def test_every_order_matches_high_precision(self, q):
        counts = [10**9, 3 * 10**8, 5000, 1]
        with mpmath.workdps(80):
            order, total = mpmath.mpf(q), mpmath.mpf(sum(counts))
            expected = float(sum((c / total) ** order for c in counts) ** (1 / (1 - order)))
        assert dv.vendi(np.eye(4), weights=counts, q=q) == pytest.approx(expected, rel=1e-12)

    def test_truncation_shares_out_the_rest(self):
        weights = [5, 3, 1, 1]
        spectrum = dv.spectrum(np.eye(4), weights=weights, truncate=2)
        assert (spectrum.eigenvalues.tolist(), spectrum.ceiling) == (pytest.approx([0.6, 0.4]), 2)
        assert dv.vendi(np.eye(4), weights=weights, truncate=2, q=2) == pytest.approx(1 / 0.52)
        assert dv.vendi(np.eye(4), truncate=9) == pytest.approx(4)


class TestInputs:
    @pytest.mark.parametrize(
        "form",
        [
            np.ndarray.tolist,
            np.asfortranarray,
            list,
            lambda x: x.astype("uint8"),
            lambda x: x.astype(">f8"),
            lambda x: x.astype(object),
            lambda x: x.reshape(-1, 2, 3),
            pd.DataFrame,
            lambda x: pd.DataFrame(x).astype({0: "Int64", 1: "float32"}),
            lambda x: pd.Series(list(x)),
            lambda x: pd.DataFrame({"embedding": x.tolist()}),
            sp.csr_matrix,
            sp.coo_array,
            lambda x: sp.csc_array(x.astype("uint8")),
        ],
    )
    @pytest.mark.parametrize("kernel", ["cosine", "rbf", "laplacian"])
    @pytest.mark.parametrize("q", [1, 2])
    def test_every_container_gives_the_same_float(self, rng, form, kernel, q):
        x = rng.integers(0, 256, (40, 6)) * (rng.random((40, 6)) < 0.9).astype(float)
        score = dv.vendi(form(x), kernel=kernel, q=q)
        assert type(score) is float
        assert score == pytest.approx(dv.vendi(x, kernel=kernel, q=q), rel=1e-12)

    @pytest.mark.parametrize("method", ["covariance", "dense", "lanczos"])
    def test_inputs_are_not_modified(self, rng, oracle, method):
        x, w = rng.normal(size=(50, 5)), rng.random(50)
        x.flags.writeable = w.flags.writeable = False
        assert dv.vendi(x, weights=w, method=method) == pytest.approx(oracle(x, 1, w), rel=1e-4)

    def test_a_sparse_matrix_with_repeated_entries_is_summed_and_left_alone(self):
        x = sp.csr_array(([1.0, 1, 2, 2, 2], [1, 1, 0, 0, 1], [0, 3, 5]), shape=(2, 2))
        assert dv.vendi(x) == pytest.approx(1)
        assert x.indices.tolist() == [1, 1, 0, 0, 1]

    def test_a_memory_map_is_not_copied(self, rng, oracle, tmp_path):
        from threadpoolctl import threadpool_limits

        np.save(tmp_path / "x.npy", rng.random((200_000, 64), dtype="float32"))
        x = np.load(tmp_path / "x.npy", mmap_mode="r")
        tracemalloc.start()
        with threadpool_limits(2):
            score = dv.vendi(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 5
        assert score == pytest.approx(oracle(x), rel=1e-5)

    @pytest.mark.parametrize(
        "kernel", ["cosine", "rbf", "laplacian", dv.kernels.Cosine(center=True)]
    )
    @pytest.mark.parametrize("form", [np.array, sp.csr_array])
    @pytest.mark.parametrize("bad", [np.nan, -np.inf])
    def test_a_row_that_is_not_finite_is_named(self, rng, kernel, form, bad):
        x = rng.normal(size=(3000, 3))
        x[2500, 1] = bad
        with pytest.raises(dv.InputError, match="row 2500 .* NaN or infinity"):
            dv.vendi(form(x), kernel=kernel)

    @pytest.mark.parametrize(
        ("samples", "options", "message"),
        [
            ([], {}, "no rows"),
            (np.zeros((0, 3)), {}, "no rows"),
            ([], {"kernel": decay}, "no rows"),
            ([], {"kernel": "precomputed"}, "no rows"),
            (np.zeros((3, 0)), {}, "no columns"),
            ([[1, 2], [3, 4], [5]], {}, "ragged: row 2"),
            ([[1, 2], [3, None]], {}, "None in row 1"),
            ([1, 2, 3], {}, "single vector"),
            (3.0, {}, "single number"),
            ("x.npy", {}, "is a str"),
            (["a cat", "a dog"], {"kernel": "cosine"}, "holds text"),
            (np.eye(2) * 1j, {}, "complex"),
            (np.ma.masked_equal([[1, 2], [3, 4]], 3), {}, "masked"),
            (pd.DataFrame({"a": [1], "who": ["x"]}), {"kernel": "precomputed"}, "not numbers: who"),
            (np.eye(2), {"weights": [1, -1]}, r"weights\[1\] is -1, which is negative"),
            (np.eye(2), {"weights": [np.nan, 1]}, "not finite"),
            (np.eye(2), {"weights": [0, 0]}, "no entry above 0"),
            (np.eye(2), {"weights": [1, 2, 3]}, "one weight per sample"),
            (np.eye(2), {"q": -1}, "q must be"),
            (np.eye(2), {"q": math.nan}, "q must be"),
            (np.eye(2), {"q": [1, 2]}, "q must be one number"),
            (np.eye(2), {"kernel": "poly"}, "kernel must be"),
            (np.eye(2), {"kernel": RBF}, "Pass an instance"),
            (np.eye(2), {"method": "fast"}, "method must be"),
            (np.eye(2), {"method": "covariance", "kernel": "rbf"}, "needs the cosine kernel"),
            (np.eye(2), {"truncate": 0}, "truncate must be"),
            (np.eye(2), {"truncate": 1, "method": "lanczos"}, "truncate needs"),
            (np.eye(2), {"rtol": 0}, "rtol must be"),
            (np.eye(2), {"rng": -1}, "rng must be"),
        ],
    )
    def test_bad_input_names_its_cause(self, samples, options, message):
        with pytest.raises(dv.InputError, match=message):
            dv.vendi(samples, **options)
