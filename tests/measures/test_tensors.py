import math

import numpy as np
import pytest
import torch

import diversa as dv
from diversa.kernels import RBF, Cosine, Laplacian

KERNELS = [Cosine(), Cosine(zero="together", center=True), RBF(2.0), RBF(0.2), Laplacian(3.0)]


@pytest.fixture
def x(rng):
    return torch.tensor(rng.normal(size=(7, 4)), requires_grad=True)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("q", [0.5, 1, 2, math.inf])
def test_values_match_numpy_and_gradients_match_differences(x, rng, kernel, q):
    w = torch.tensor(rng.random(7) + 0.1, requires_grad=True)
    score = dv.vendi(x, weights=w, q=q, kernel=kernel)
    expected = dv.vendi(x.detach().numpy(), weights=w.detach().numpy(), q=q, kernel=kernel)
    assert (score.shape, score.dtype, score.item()) == ((), x.dtype, pytest.approx(expected))
    assert torch.autograd.gradcheck(lambda a, b: dv.vendi(a, weights=b, q=q, kernel=kernel), (x, w))


def test_gradients_pass_through_a_function_and_a_precomputed_matrix(x):
    def by_function(a):
        return dv.vendi(a, kernel=lambda u, v: torch.exp(-((u - v) ** 2).sum() / 8))

    def by_matrix(a):
        return dv.vendi(torch.exp(-((a[:, None] - a) ** 2).sum(-1) / 8), kernel="precomputed")

    (expected,) = torch.autograd.grad(dv.vendi(x, kernel=RBF(2)), x)
    for score in (by_function, by_matrix):
        torch.testing.assert_close(torch.autograd.grad(score(x), x)[0], expected)


@pytest.mark.parametrize("kernel", [Cosine(zero="together"), *KERNELS[1:]])
@pytest.mark.parametrize("q", [0, 0.5, 1, 2, math.inf])
@pytest.mark.parametrize("rows", [[[1.0, 2, 3]] * 5, np.eye(3), [[0.0, 0], [1, 2], [1, 2], [0, 0]]])
def test_gradients_are_finite_on_repeated_and_zero_eigenvalues(kernel, q, rows):
    x = torch.tensor(rows, dtype=torch.float32, requires_grad=True)
    w = torch.arange(len(x), dtype=torch.float32, requires_grad=True)
    dv.vendi(x, kernel=kernel, q=q, weights=w).backward()
    assert x.grad.isfinite().all()
    assert w.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_half_precision_and_autocast_do_not_lower_the_arithmetic(rng, oracle, dtype):
    x = torch.tensor(rng.normal(size=(300, 20)) + 1).to(dtype)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        spectrum = dv.spectrum(x)
        scores = torch.stack([spectrum.vendi(), dv.vendi(x, q=2)])
    assert scores.dtype == spectrum.eigenvalues.dtype == torch.float32
    assert scores.tolist() == pytest.approx([oracle(x.double(), q) for q in (1, 2)], rel=1e-5)


@pytest.mark.parametrize("kernel", ["cosine", "rbf"])
def test_lanczos_runs_on_tensors(rng, kernel):
    x = torch.tensor(rng.normal(size=(2500, 300)) * 0.97 ** np.arange(300))
    low, high = dv.spectrum(x, kernel=kernel, method="lanczos").interval()
    assert torch.is_tensor(low)
    assert low <= dv.vendi(x.numpy(), kernel=kernel) <= high


def test_a_tensor_that_needs_gradients_is_never_estimated(x, monkeypatch):
    monkeypatch.setattr("diversa.spectral._choice.EXACT_SIDE", 2)
    assert dv.spectrum(x, kernel="rbf").method == "dense"
    assert dv.spectrum(x.detach(), kernel="rbf").method == "lanczos"
    with pytest.raises(dv.InputError, match="needs gradients"):
        dv.vendi(x, method="lanczos")


def test_integer_tensors_and_lists_of_tensors(rng, oracle):
    x = torch.tensor(rng.integers(0, 256, (9, 2, 3)), dtype=torch.uint8)
    assert dv.vendi(x).item() == dv.vendi(list(x)).item() == pytest.approx(oracle(x))


def test_hill_numbers_have_gradients():
    counts = torch.tensor([7.0, 3.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda c: dv.hill(c, similarity=[[1, 0.2], [0.2, 1]]), counts)


@pytest.mark.parametrize("kernel", ["cosine", RBF(2.0)])
@pytest.mark.parametrize("q", [2, 3, math.inf])
def test_a_zero_weight_has_its_one_sided_gradient(x, kernel, q):
    w = torch.arange(7.0, dtype=torch.float64, requires_grad=True)
    dv.vendi(x, weights=w, q=q, kernel=kernel).backward()
    scores = [dv.vendi(x, weights=[h, *range(1, 7)], q=q, kernel=kernel).item() for h in (0, 1e-6)]
    assert w.grad[0].item() == pytest.approx((scores[1] - scores[0]) / 1e-6, rel=1e-3)
