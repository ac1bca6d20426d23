import numpy as np
import pytest
import scipy.sparse as sp

import diversa as dv
from diversa.kernels import RBF


@pytest.fixture
def large(rng):
    return rng.normal(size=(4200, 3))


def test_auto_decomposes_the_smaller_matrix(rng):
    tall, wide = dv.spectrum(rng.random((9, 4))), dv.spectrum(rng.random((3, 9)))
    assert (tall.method, tall.exact, tall.n_samples, tall.ceiling) == ("covariance", True, 9, 4)
    assert (wide.method, wide.exact, wide.n_samples, wide.ceiling) == ("dense", True, 3, 3)
    assert tall.interval() == (tall.vendi(), tall.vendi())


def test_a_bare_estimate_warns_with_its_interval_at_the_callers_line(large):
    spectrum = dv.spectrum(large, kernel=RBF(1))
    assert (spectrum.method, spectrum.exact) == ("lanczos", False)
    with pytest.warns(dv.EstimateWarning, match=f"{spectrum.interval()[0]:.6g} to") as caught:
        assert dv.vendi(large, kernel=RBF(1)) == spectrum.vendi()
    assert caught[0].filename == __file__


def test_a_large_sparse_identity_is_estimated_without_a_dense_matrix():
    spectrum = dv.spectrum(sp.eye_array(60_000))
    assert (spectrum.method, spectrum.vendi()) == ("lanczos", pytest.approx(60_000, rel=1e-4))


def test_order_two_is_exact_and_needs_no_eigenvalues(large, oracle, monkeypatch):
    from sklearn.metrics.pairwise import rbf_kernel

    expected = 1 / np.mean(rbf_kernel(large, gamma=0.5) ** 2), oracle(large, 2)
    monkeypatch.delattr(np.linalg, "eigvalsh")
    monkeypatch.delattr(np.linalg, "eigh")
    scores = dv.vendi(large, q=2, kernel=RBF(1)), dv.vendi(large, q=2)
    assert scores == pytest.approx(expected, rel=1e-12)
    spectrum = dv.spectrum(large, qs=[2], kernel=RBF(1))
    assert spectrum.exact
    with pytest.raises(dv.InputError, match="order 2 alone"):
        spectrum.vendi(1)


def test_auto_falls_back_to_an_exact_solver_only_while_that_is_affordable(rng, monkeypatch):
    monkeypatch.setattr("diversa.spectral._choice.EXACT_SIDE", 10)
    assert dv.vendi(np.eye(40), q=0) == 40
    monkeypatch.setattr("diversa.spectral._choice.FALLBACK_SIDE", 20)
    with pytest.raises(dv.InputError, match='method="covariance"'):
        dv.vendi(np.eye(40), q=0)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3_000_000, 1), {"kernel": RBF(1), "method": "dense"}),
        ((1_000_000, 1), {"kernel": lambda a, b: pytest.fail("the job started")}),
        ((1, 3_000_000), {"method": "covariance"}),
    ],
)
def test_a_job_too_large_for_memory_is_refused_with_what_would_fit(shape, options):
    with pytest.raises(dv.InputError, match=r"GB of memory.*About [\d,]+ \w+ would fit"):
        dv.vendi(np.ones(shape), **options)


class TestPrecision:
    @pytest.mark.parametrize("dtype", ["float16", "float32"])
    def test_small_eigenvalues_survive_under_order_one(self, digits, dtype):
        assert dv.vendi(digits.astype(dtype), q=0) == 61

    def test_a_float32_spectrum_warns_of_an_order_it_cannot_support(self, digits):
        spectrum = dv.spectrum(digits.astype("float32"))
        assert spectrum.vendi() == pytest.approx(4.6776126052, rel=1e-5)
        with pytest.warns(dv.PrecisionWarning, match="float64"):
            spectrum.vendi(0)

    def test_the_float32_cut_off_keeps_a_faint_tail(self, rng, oracle):
        x = (1 + 0.03 * rng.normal(size=(3000, 512))).astype("float32")
        assert dv.vendi(x) == pytest.approx(oracle(x), rel=1e-5)

    @pytest.mark.parametrize("d", [3, 64, 500])
    def test_many_repeated_float32_rows_do_not_drift(self, rng, oracle, d):
        x = rng.normal(size=(3, d)).astype("float32")
        assert dv.vendi(np.repeat(x, 20_000, axis=0)) == pytest.approx(oracle(x), rel=1e-4)

    @pytest.mark.parametrize("seed", range(10))
    def test_many_repeated_rows_add_no_rank(self, seed):
        x = np.repeat(np.random.default_rng(seed).normal(size=(3, 4)), 100_000, axis=0)
        assert dv.vendi(x, q=0) == 3
        with pytest.warns(dv.PrecisionWarning, match="from 3 to 4"):
            dv.spectrum(x.astype("float32")).vendi(0)
