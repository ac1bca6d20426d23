import array_api_strict as strict
import numpy as np
import pytest
import torch
from array_api_compat import array_namespace
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import entr, softmax
from scipy.stats import spearmanr

import diversa as dv
from diversa.explain import _factor
from diversa.kernels import RBF, Laplacian

KERNELS = ["cosine", RBF(2), Laplacian(5)]


def eigenpairs(matrix, p):
    values, vectors = np.linalg.eigh(matrix * np.sqrt(np.outer(p, p)))
    return np.maximum(values, 0), vectors


@pytest.mark.parametrize("shape", [(60, 5), (20, 50)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_rarity_is_its_formula_and_averages_to_the_score(matrix_of, rng, kernel, shape):
    x, p = rng.normal(size=shape), rng.dirichlet(np.ones(shape[0]))
    values, vectors = eigenpairs(matrix_of(x, kernel), p)
    found = dv.rarity(x, kernel=kernel, weights=p)
    assert found == pytest.approx(np.exp(vectors**2 @ entr(values) / p), rel=1e-7)
    assert np.exp(p @ np.log(found)) == pytest.approx(dv.vendi(x, kernel=kernel, weights=p))


@pytest.mark.parametrize("method", ["covariance", "dense", "nystrom"])
@pytest.mark.parametrize("form", [np.array, csr_array, torch.tensor])
def test_m_copies_among_n_have_rarity_n_over_m(form, method):
    counts = np.array([1, 2, 7])
    found = dv.rarity(form(np.repeat(np.eye(3), counts, axis=0)), method=method)
    assert isinstance(found, torch.Tensor) == (form is torch.tensor)
    assert np.asarray(found) == pytest.approx(np.repeat(10 / counts, counts), rel=1e-5)


def test_copies_that_no_landmark_sees_are_not_taken_for_rare():
    kinds = np.append(np.arange(5000), [0] * 9 + list(range(1, 200)))
    with pytest.warns(dv.EstimateWarning, match="Nyström"):
        found = dv.rarity([f"w{kind}" for kind in kinds])
    assert found == pytest.approx(len(kinds) / np.bincount(kinds)[kinds], rel=1e-3)


def test_a_sample_of_no_weight_is_infinitely_rare_outside_the_rest():
    found = dv.rarity([[1, 0], [2, 0], [0, 1]], weights=[1, 0, 0])
    assert found == pytest.approx([1, 1, np.inf])


def test_nystrom_ranks_samples_as_the_exact_rarity_does(digits, monkeypatch):
    monkeypatch.setattr(_factor, "LANDMARKS", 300)
    found, exact = (dv.rarity(digits, kernel=RBF(25), method=m) for m in ("nystrom", "dense"))
    assert spearmanr(found, exact).statistic > 0.95
    assert np.exp(np.log(found / exact).mean()) == pytest.approx(1, abs=0.05)


@pytest.fixture
def near_copies(rng, monkeypatch):
    """Makes 500 rows, with 25 sets of four near-copies. Most sets hold none of the landmarks."""
    monkeypatch.setattr(_factor, "LANDMARKS", 50)

    def make(noise):
        x = rng.normal(size=(500, 64))
        x[:100] = np.repeat(x[:25], 4, axis=0) + noise * rng.normal(size=(100, 64))
        return rng.permutation(x)

    return make


@pytest.mark.parametrize("spread", [0, 2])
@pytest.mark.parametrize("noise", [1e-3, 0.08, 0.15])
def test_near_copies_that_no_landmark_sees_are_not_taken_for_rare(
    matrix_of, near_copies, rng, noise, spread
):
    x, p = near_copies(noise), softmax(spread * rng.normal(size=500))
    values, vectors = eigenpairs(matrix_of(x, RBF(2)), p)
    rarities = dv.rarity(x, kernel=RBF(2), weights=p, method="nystrom")
    assert rarities == pytest.approx(np.exp(vectors**2 @ entr(values) / p), rel=0.02)


@pytest.mark.parametrize("bandwidth", [2, 5])
def test_approximate_weights_reach_their_score_under_its_bound(matrix_of, near_copies, bandwidth):
    x, kernel = near_copies(1e-3), RBF(bandwidth)
    best, weighted = (dv.reweight(x, kernel=kernel, method=m) for m in ("dense", "nystrom"))
    reached = np.exp(entr(eigenpairs(matrix_of(x, kernel), weighted.weights)[0]).sum())
    assert weighted.score == pytest.approx(reached)
    assert weighted.original == pytest.approx(best.original)
    assert 0.98 * best.score < reached <= best.bound
    assert best.score <= weighted.bound


def test_near_copies_that_no_landmark_sees_are_modes(near_copies):
    x = near_copies(1e-3)
    x[7] = x[dv.duplicates(x).clusters[0][0]]
    main = dv.modes(x, 25, kernel=RBF(2), method="nystrom")
    clusters = dv.duplicates(x).clusters
    assert main.prevalence == pytest.approx([len(rows) / 500 for rows in clusters], rel=0.01)
    assert sorted(map(sorted, main.items)) == sorted(map(sorted, clusters))


@pytest.mark.parametrize("function", [dv.rarity, dv.reweight, dv.modes, dv.duplicates])
def test_bad_samples_are_named(function):
    with pytest.raises(dv.InputError, match="row 2 .* is all zeros"):
        function(np.random.default_rng(0).normal(size=(3, 64)) * [[1], [1], [0]])
    with pytest.raises(dv.InputError, match="negative eigenvalues"):
        function([[1, 0.9, 0], [0.9, 1, 0.9], [0, 0.9, 1]], kernel="precomputed")


@pytest.mark.parametrize("kernel", KERNELS)
def test_reweighting_reaches_what_a_general_optimizer_does(matrix_of, rng, kernel):
    x = rng.normal(size=(15, 4)) + 1
    matrix = matrix_of(x, kernel)
    best = minimize(lambda z: -entr(eigenpairs(matrix, softmax(z))[0]).sum(), np.zeros(15))
    found = dv.reweight(x, kernel=kernel, rtol=1e-4)
    assert found.score == pytest.approx(np.exp(-best.fun), rel=2e-4)
    assert np.exp(-best.fun) <= found.bound * (1 + 1e-9) <= found.score * 1.00011
    assert found.score == pytest.approx(dv.vendi(x, kernel=kernel, weights=found.weights))
    assert found.original == pytest.approx(dv.vendi(x, kernel=kernel))


def test_reweighting_converges_on_real_data(digits, oracle):
    found = dv.reweight(digits)
    assert found.score == pytest.approx(oracle(digits, weights=found.weights))
    assert 1.5 * found.original < found.score <= found.bound <= 1.01 * found.score


@pytest.mark.parametrize("sizes", [[50, 30, 20], [30, 30, 30]])
@pytest.mark.parametrize("method", ["covariance", "dense", "nystrom"])
def test_the_modes_of_unlike_clusters_are_those_clusters(rng, sizes, method):
    kinds = rng.permutation(np.repeat(range(3), sizes))
    axes = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    found = dv.modes(axes[kinds], 5, n_items=100, method=method)
    assert found.prevalence == pytest.approx(np.array(sizes) / sum(sizes), rel=1e-5)
    assert [len(own) for own in found.items] == sizes
    assert sorted(tuple(set(kinds[own])) for own in found.items) == [(0,), (1,), (2,)]
    assert not any(map(len, found.opposite))


def test_the_modes_are_the_top_eigenvectors(matrix_of, rng):
    x = rng.normal(size=(80, 3))
    values, vectors = eigenpairs(matrix_of(x, RBF(1)), np.full(80, 1 / 80))
    found = dv.modes(x, 4, kernel=RBF(1), n_items=2)
    assert found.prevalence == pytest.approx(values[:-5:-1])
    for vector, items in zip(vectors.T[::-1], found.items, strict=False):
        assert items.tolist() == np.argsort(-vector * np.sign(np.sum(vector**3)))[:2].tolist()


def test_modes_and_weights_become_frames():
    texts = ["oak", "cat", "cat", "cat"]
    frame = dv.modes(texts).to_frame()
    assert frame[["mode", "row"]].values.tolist() == [[0, 1], [0, 2], [0, 3], [1, 0]]
    assert frame.prevalence.tolist() == pytest.approx([0.75, 0.75, 0.75, 0.25])
    assert not frame.opposite.any()
    assert dv.reweight(texts).to_frame().weight.tolist() == pytest.approx([1 / 2] + [1 / 6] * 3)


def test_reweighting_names_the_bandwidth_of_its_score(digits):
    found = dv.reweight(digits[:200], kernel="rbf")
    assert found.score == pytest.approx(
        dv.vendi(digits[:200], kernel=found.kernel, weights=found.weights)
    )
    assert not dv.modes(digits, kernel=dv.kernels.RandomFourier(30, 16)).exact


@pytest.mark.parametrize("kernel", ["cosine", dv.kernels.RBF(3), "ngram"])
@pytest.mark.parametrize("has_weights", [False, True])
def test_rarity_within_groups_is_that_of_each_group_alone(rng, kernel, has_weights):
    x, groups = rng.normal(size=(30, 5))[rng.integers(30, size=200)], rng.integers(45, size=200)
    if kernel == "ngram":
        x = np.array([" ".join(map(str, row.round())) for row in x])
    weights = rng.uniform(1, 3, 200) if has_weights else None
    values = dv.rarity(x, groups=groups, kernel=kernel, weights=weights)
    for rows in (groups == group for group in set(groups)):
        alone = dv.rarity(x[rows], kernel=kernel, weights=weights[rows] if has_weights else None)
        assert values[rows] == pytest.approx(alone, rel=1e-6)


def test_groups_of_a_tensor_take_one_decomposition(rng, monkeypatch):
    x, calls = torch.tensor(rng.normal(size=(512, 32)), dtype=torch.bfloat16), []
    groups = torch.arange(64).repeat(8)
    expected = dv.rarity(x.float().numpy(), groups=groups.numpy())
    linalg, eigh = array_namespace(x).linalg, torch.linalg.eigh
    monkeypatch.setattr(linalg, "eigh", lambda a: calls.append(tuple(a.shape)) or eigh(a))
    values = dv.rarity(x.requires_grad_(), groups=groups)
    assert (calls, values.requires_grad) == ([(64, 8, 8)], False)
    assert values.numpy() == pytest.approx(expected)


@pytest.mark.parametrize("kernel", ["cosine", dv.kernels.RBF(3)])
def test_groups_are_scored_on_the_samples_device(rng, kernel):
    x, groups, device = rng.normal(size=(20, 4)), np.arange(20) % 3, strict.Device("device1")
    values = dv.rarity(strict.asarray(x, device=device), groups=groups, kernel=kernel)
    assert values.device == device
    assert float(values[7]) == pytest.approx(dv.rarity(x, groups=groups, kernel=kernel)[7])


def test_wide_rows_in_float32_keep_four_digits(rng):
    x, groups = rng.normal(size=(10, 2000))[rng.integers(10, size=32)] + 1, np.arange(32) // 8
    expected = dv.rarity(x, groups=groups)
    assert dv.rarity(x.astype("float32"), groups=groups) == pytest.approx(expected, rel=1e-4)


def test_groups_that_do_not_fit_are_refused():
    with pytest.raises(dv.InputError, match="groups has 2 entries"):
        dv.rarity(np.eye(3), groups=[0, 1])
    with pytest.raises(dv.InputError, match="the group 1 has no weight"):
        dv.rarity(np.eye(3), groups=[0, 0, 1], weights=[1, 1, 0])
    with pytest.raises(dv.InputError, match="row 2"):
        dv.rarity([[1.0], [2.0], [np.nan]], groups=[1, 0, 0])
