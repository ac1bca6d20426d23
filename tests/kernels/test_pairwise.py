"""Kernels that users write: ``Pairwise``, and subclasses of ``Kernel``."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import cosine_similarity

import diversa as dv
from diversa.kernels import RBF, Kernel, Pairwise


def gaussian(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / 8)


def jaccard(a, b):
    return [[len(s & t) / len(s | t) for t in b] for s in a]


class Gaussian(Kernel):
    def __init__(self, bandwidth):
        self.bandwidth, self.table, self._private = np.float32(bandwidth), np.eye(2), 1

    def __call__(self, a, b):
        return np.exp(-cdist(a, b, "sqeuclidean") / (2 * self.bandwidth**2))


@pytest.fixture
def x(rng):
    rows = rng.normal(size=(600, 3))
    rows[550:] = rows[:50]
    return rows


@pytest.mark.parametrize("kernel", [Pairwise(gaussian), Gaussian(2)])
@pytest.mark.parametrize(
    "options",
    [{}, {"q": 2}, {"q": 0.5}, {"method": "lanczos"}, {"method": "nystrom", "truncate": 20}],
)
@pytest.mark.filterwarnings("ignore::diversa.EstimateWarning")
def test_every_solver_gives_the_built_in_kernels_score(x, rng, kernel, options):
    weights = rng.random(len(x))
    expected = dv.vendi(x, kernel=RBF(2), weights=weights, **options)
    assert dv.vendi(x, kernel=kernel, weights=weights, **options) == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, k: dv.rarity(x, kernel=k),
        lambda x, k: dv.select(x, 8, kernel=k).indices,
        lambda x, k: dv.duplicates(x, kernel=k, threshold=0.995).keep,
        lambda x, k: dv.by_group(x, np.arange(len(x)) % 3, kernel=k).between,
        lambda x, k: dv.modes(x, 3, kernel=k).prevalence,
        lambda x, k: dv.metrics.intdiv(x, kernel=k),
        lambda x, k: dv.conditional_vendi(x, np.arange(len(x)) % 2, kernel=k),
        lambda x, k: dv.compare({"a": x[:60], "b": x[-60:]}, kernel=k).scores["b"],
    ],
)
@pytest.mark.parametrize("as_objects", [False, True])
def test_every_function_on_samples_takes_one(x, call, as_objects):
    x = x[np.r_[:250, 550:600]]
    expected = call(x, RBF(2))
    if as_objects:
        kernel = Pairwise(lambda a, b: gaussian(*([item["x"] for item in s] for s in (a, b))))
        np.testing.assert_allclose(call([{"x": row} for row in x], kernel), expected, rtol=1e-5)
    else:
        np.testing.assert_allclose(call(x, Pairwise(gaussian)), expected, rtol=1e-5)


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, sparse.coo_array, np.float32])
def test_numbers_come_in_any_form(x, form):
    score = dv.vendi(form(x), kernel=Pairwise(cosine_similarity))
    assert score == pytest.approx(dv.vendi(x), 1e-5)


def test_other_samples_come_as_lists():
    assert dv.vendi([{1, 2}, {1, 2}, {3}, {3}], kernel=Pairwise(jaccard)) == pytest.approx(2)
    equal = Pairwise(lambda a, b: np.equal.outer(np.array(a), np.array(b)))
    assert dv.vendi(pd.Series(["a", "b", "c"], [7, 8, 9]), kernel=equal) == pytest.approx(3)
    assert dv.vendi(["a"], kernel=equal) == pytest.approx(1)


def test_gradients_reach_the_samples_and_the_functions_parameters(x):
    def score(rows, scale):
        kernel = Pairwise(lambda a, b: torch.exp(-scale * (a[:, None] - b).square().sum(-1)))
        return dv.vendi(rows, kernel=kernel)

    rows, scale = torch.tensor(x[:6]), torch.tensor(0.3, dtype=torch.float64)
    assert torch.autograd.gradcheck(score, (rows.requires_grad_(), scale.requires_grad_()))
    kernel = Pairwise(lambda a, b: torch.exp(-torch.cdist(a, b).square() / 8))
    expected = dv.rarity(x, kernel=RBF(2))
    np.testing.assert_allclose(dv.rarity(torch.tensor(x), kernel=kernel), expected, rtol=1e-5)


def test_the_matrix_of_all_pairs_is_not_held(rng):
    x, sides = rng.normal(size=(5000, 3)), []

    def recording(a, b):
        sides.append(max(len(a), len(b)))
        return gaussian(a, b)

    tracemalloc.start()
    dv.spectrum(x, kernel=Pairwise(recording), method="nystrom", truncate=10, landmarks=64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(sides) == 256
    assert peak < 5000**2


def test_a_function_that_works_in_place_leaves_the_samples_alone(x):
    def cosine(a, b):
        a /= np.linalg.norm(a, axis=1, keepdims=True)
        b /= np.linalg.norm(b, axis=1, keepdims=True)
        return a @ b.T

    before = x.copy()
    assert dv.vendi(x, kernel=Pairwise(cosine)) == pytest.approx(dv.vendi(before))
    np.testing.assert_array_equal(x, before)


@pytest.mark.parametrize(
    ("f", "complaint"),
    [
        (lambda a, b: 1.0, r"returned shape \(\) for 256 samples"),
        (lambda a, b: gaussian(b, a), r"len\(a\) x len\(b\)"),
        (lambda a, b: None, "the kernel's result is a NoneType"),
        (cdist, "looks like a distance matrix"),
        (lambda a, b: a @ b.T, "on its diagonal"),
        (lambda a, b: gaussian(a, b) * np.where(a[:, :1] < b[:, 0], 0.5, 1), "not symmetric"),
        (lambda a, b: 1 + cdist(a, b), "between -1 and 1"),
        (lambda a, b: 1.0 * (cdist(a, b) < 2), "negative eigenvalues"),
        (lambda a, b: np.exp(-cdist(a, b) / np.median(cdist(a, b))), "in one block and"),
    ],
)
def test_a_function_that_is_no_kernel_is_refused(x, f, complaint):
    with pytest.raises(dv.InputError, match=complaint):
        dv.vendi(x, kernel=Pairwise(f))


def test_a_bad_sample_is_named(x):
    x[300] = np.nan
    with pytest.raises(dv.InputError, match=r"row 300 .* similarity of nan"):
        dv.vendi(x, kernel=Pairwise(gaussian))


def test_a_subclass_shows_its_name_and_plain_settings(x):
    spectrum = pickle.loads(pickle.dumps(dv.spectrum(x[:9], kernel=Gaussian(2))))
    result = json.loads(json.dumps(spectrum.to_dict()))
    assert (result["kernel"], result["kernel_options"]) == ("gaussian", {"bandwidth": 2})


def test_misuse_says_what_to_do(x):
    with pytest.raises(dv.InputError, match="Give it a method __call__"):
        dv.vendi(x, kernel=type("Empty", (Kernel,), {})())
    with pytest.raises(TypeError, match="Subclass Kernel itself"):
        type("Wider", (RBF,), {"__call__": gaussian})
    with pytest.raises(dv.InputError, match="takes a function"):
        Pairwise(np.eye(2))
    with pytest.raises(dv.InputError, match="pairwise kernel compares every pair"):
        dv.Accumulator(Pairwise(gaussian))
    with pytest.raises(dv.InputError, match="no rows"):
        dv.vendi(x[:0], kernel=Pairwise(gaussian))


def test_the_default_bandwidth_of_an_even_count_of_pairs_is_numpys_median():
    bandwidth = dv.spectrum([0, 1, 3, 7], kernel="rbf").kernel.bandwidth
    assert bandwidth == pytest.approx(np.median([1, 3, 7, 2, 6, 4]))
