import math

import numpy as np
import pytest
import scipy.sparse as sp

import diversa as dv
from diversa.spectral import _krylov, _lanczos, _quadrature

N = 700
RANKS = np.arange(1, N + 1)


def planted(values):
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(N, len(values))))[0]
    x = basis * np.sqrt(values)
    x /= np.linalg.norm(x, axis=1)[:, None]
    return x @ x.T


def groups(sizes, within=1.0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.maximum((labels[:, None] == labels) * within, np.eye(len(labels)))


MATRICES = {
    "flat": lambda: planted(np.linspace(0.5, 1.5, N)),
    "power law": lambda: planted(1 / RANKS),
    "steep": lambda: planted(0.9**RANKS),
    "rank 3": lambda: planted(np.ones(3)),
    "a cluster wider than the block": lambda: planted(np.where(RANKS <= 50, 60.0, 1)),
    "identity": lambda: np.eye(N),
    "all alike": lambda: np.ones((N, N)),
    "equal groups": lambda: groups([10] * 70),
    "loose groups": lambda: groups([10] * 70, 0.9),
    "duplicates and unlike items": lambda: groups([200] + [8] * 40 + [1] * 180),
}


def exact_score(k, q, weights=None):
    p = np.ones(len(k)) if weights is None else weights
    values = np.linalg.eigvalsh(k * np.sqrt(np.outer(p, p)) / p.sum())
    return dv.hill(values[values > 1e-13], q=q)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("q", [0.5, 1, 3, math.inf])
def test_the_interval_is_within_rtol_and_covers_the_exact_score(name, q):
    k = MATRICES[name]()
    exact, covered = exact_score(k, q), 0
    for seed in range(5):
        spectrum = dv.spectrum(k, qs=[q], kernel="precomputed", method="lanczos", rng=seed)
        (low, high), value = spectrum.interval(q), spectrum.vendi(q)
        assert 0.99 * value <= low <= value <= high <= 1.01 * value
        assert value == pytest.approx(exact, rel=0.01)
        covered += low <= exact * (1 + 1e-12) and exact * (1 - 1e-12) <= high
    assert covered >= 4


@pytest.mark.parametrize("n", [1, 2, 3, 31, 32, 33, 65])
@pytest.mark.parametrize("d", [1, 2, 100])
@pytest.mark.parametrize("kernel", ["cosine", "rbf"])
@pytest.mark.parametrize("q", [0.5, 1])
def test_few_rows_or_columns_do_not_upset_it(rng, n, d, kernel, q):
    x = rng.normal(size=(n, d))
    exact = dv.vendi(x, kernel=kernel, q=q)
    assert dv.vendi(x, kernel=kernel, q=q, method="lanczos") == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("shape", [(900, 3000), (3000, 900)])
@pytest.mark.parametrize("dense", [False, True])
def test_features_with_weights(rng, oracle, shape, dense):
    x = sp.csr_array(rng.random(shape) * (rng.random(shape) < 0.03))
    w = rng.integers(0, 5, shape[0]) ** 3
    spectrum = dv.spectrum(x.toarray() if dense else x, weights=w, qs=(1, 2), method="lanczos")
    low, high = spectrum.interval()
    assert low < oracle(x.toarray(), 1, w) < high
    assert spectrum.interval(2) == pytest.approx([oracle(x.toarray(), 2, w)] * 2, rel=1e-12)


@pytest.fixture
def passes(monkeypatch):
    """A list that grows by one with each pass over the matrix."""
    made, step = [], _krylov.Krylov.step
    monkeypatch.setattr(_krylov.Krylov, "step", lambda self: made.append(step(self)))
    return made


def test_extrapolating_the_rules_saves_passes_and_keeps_the_interval_true(passes, monkeypatch):
    x = np.random.default_rng(0).normal(size=(1500, 6))
    options = {"kernel": dv.kernels.RBF(1), "rtol": 0.004}
    low, high = dv.spectrum(x, method="lanczos", **options).interval()
    assert low < dv.vendi(x, **options) < high
    extrapolated = len(passes)
    passes.clear()
    monkeypatch.setattr(_quadrature, "_STEADY_STEPS", math.inf)
    dv.spectrum(x, method="lanczos", **options)
    assert extrapolated < len(passes)


@pytest.mark.parametrize("distinct", [1, 5, 400, 1200])
@pytest.mark.parametrize("spread", [0, 3])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_wide_rows_need_four_passes_with_repeats_and_weights(
    rng, passes, monkeypatch, distinct, spread, form
):
    monkeypatch.setattr(_lanczos, "_SMALL_SIDE", 0)
    x = (rng.normal(size=(distinct, 130)) / np.arange(1, 131))[np.arange(1200) % distinct]
    weights = np.exp(spread * rng.normal(size=1200))
    options = {"kernel": dv.kernels.RBF(1), "weights": weights}
    low, high = dv.spectrum(form(x), method="lanczos", **options).interval()
    assert low * (1 - 1e-12) <= dv.vendi(x, **options) <= high
    assert len(passes) <= 4


def test_tiles_that_give_way_to_a_large_basis_change_nothing(rng, monkeypatch):
    x, found = rng.normal(size=(1500, 6)), []
    monkeypatch.setattr(_lanczos, "_USUAL_VECTORS", 200)
    for spare in (1e12, 2e7):
        monkeypatch.setattr("diversa._core._memory.spare", lambda device, spare=spare: spare)
        found.append(dv.spectrum(x, kernel=dv.kernels.RBF(1), method="lanczos", rtol=0.002))
    assert found[0].interval() == found[1].interval()


def test_a_tighter_tolerance_is_met():
    k = MATRICES["power law"]()
    low, high = dv.spectrum(k, kernel="precomputed", method="lanczos", rtol=1e-4).interval()
    assert low < exact_score(k, 1) < high < low * (1 + 2.001e-4)


def test_it_is_continuous_at_order_one():
    spectrum = dv.spectrum(MATRICES["power law"](), kernel="precomputed", method="lanczos")
    assert spectrum.profile([1 - 1e-10, 1 + 1e-10]) == pytest.approx(spectrum.vendi(), rel=1e-8)


def test_only_converged_eigenvalues_are_kept():
    k = MATRICES["power law"]()
    found = dv.spectrum(k, kernel="precomputed", method="lanczos").eigenvalues
    assert 0 < len(found) < N
    assert found == pytest.approx(np.linalg.eigvalsh(k / N)[::-1][: len(found)], rel=1e-3)


def test_the_seed_decides_the_number(rng):
    x = rng.normal(size=(1500, 10))
    scores = [dv.vendi(x, kernel="rbf", method="lanczos", rng=seed) for seed in (0, 0, 1)]
    assert scores[0] == scores[1] != scores[2]


def test_what_cannot_be_estimated_names_the_way_out(rng):
    x = rng.normal(size=(300, 10))
    with pytest.raises(dv.InputError, match='cannot be estimated.*method="dense"'):
        dv.vendi(x, kernel="rbf", method="lanczos", q=0.1)
    with pytest.raises(dv.InputError, match='Raise rtol, or use method="dense"'):
        dv.vendi(x, kernel="rbf", method="lanczos", rtol=1e-14)
    spectrum = dv.spectrum(x, kernel="rbf", method="lanczos")
    with pytest.raises(dv.InputError, match='method="dense"'):
        spectrum.vendi(0)
    with pytest.raises(dv.InputError, match="0.5 in qs="):
        spectrum.vendi(0.5)


def test_an_order_that_was_not_refined_warns_if_it_misses_the_tolerance():
    spectrum = dv.spectrum(MATRICES["flat"](), kernel="precomputed", method="lanczos", rtol=2e-3)
    with pytest.warns(dv.EstimateWarning, match="only good to"):
        spectrum.vendi("inf")
