"""What a GPU needs, as far as a CPU can show it."""

import array_api_strict as strict
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.overrides import TorchFunctionMode

import diversa as dv
from diversa.kernels import RBF, Cosine, Laplacian, RandomFourier
from diversa.kernels._similarity import Similarity
from diversa.spectral import _exact, _lanczos, _nystrom

ELSEWHERE = strict.Device("device1")
KERNELS = [
    Cosine(),
    Cosine(zero="together", center=True),
    RBF(),
    RBF(0.05),
    Laplacian(4),
    "tanimoto",
    "precomputed",
    RandomFourier(2, 64),
]
SOLVERS = [
    {"method": "dense"},
    {"method": "lanczos"},
    {"method": "nystrom", "truncate": 20, "landmarks": 60},
    {"method": "covariance"},
    {"qs": (2,), "memory": "1M"},
]
CASES = [
    pytest.param(kernel, options, id=f"{kernel}-{options.get('method', 'pairwise')}")
    for kernel in KERNELS
    for options in SOLVERS
    if options.get("method") != "covariance" or isinstance(kernel, Cosine | RandomFourier)
    if options.get("method") != "nystrom" or not isinstance(kernel, RandomFourier)
]


def samples(kernel, n):
    x = np.random.default_rng(0).random((n, 6))
    if kernel == KERNELS[1]:
        x[0] = 0
    return np.exp(-cdist(x, x)) if kernel == "precomputed" else x


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(Similarity, "tile", 128)
    monkeypatch.setattr(_exact, "BLOCK_ROWS", 16)
    monkeypatch.setattr(_nystrom, "_BLOCK_ROWS", 128)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("kernel", "options"), CASES)
def test_every_solver_keeps_to_the_array_api_and_to_the_device(kernel, options, dtype):
    x, weights = samples(kernel, 400).astype(dtype), np.arange(400.0) % 3
    q = options.get("qs", (1,))[0]
    expected = dv.spectrum(x, kernel=kernel, weights=weights, **options)
    found = dv.spectrum(
        strict.asarray(x, device=ELSEWHERE), kernel=kernel, weights=weights, **options
    )
    assert found.method == expected.method
    assert found.vendi(q) == pytest.approx(expected.vendi(q), rel=2e-4)


@pytest.mark.parametrize("move", [torch.tensor, lambda x: strict.asarray(x, device=ELSEWHERE)])
def test_guesses_at_eigenvectors_are_made_on_the_device(move, monkeypatch):
    monkeypatch.setattr(Similarity, "tile", 512)
    monkeypatch.setattr(_lanczos, "_SMALL_SIDE", 0)
    x = np.tile(samples(None, 1100), 22)
    found = dv.vendi(move(x), kernel=RBF(2), method="lanczos")
    assert float(found) == pytest.approx(dv.vendi(x, kernel=RBF(2)), rel=0.005)


@pytest.mark.parametrize(
    ("kernel", "move"),
    [
        (RBF(0.5), torch.tensor),
        (RBF(0.5), lambda x: strict.asarray(x, device=ELSEWHERE)),
        ("precomputed", lambda x: strict.asarray(x, device=ELSEWHERE)),
    ],
)
def test_the_sampled_solver_keeps_to_the_array_api_and_to_the_device(kernel, move):
    x = samples(kernel, 900).astype("float32")
    options = {"kernel": kernel, "weights": np.arange(900.0) % 3, "method": "sampled", "rtol": 0.2}
    found = dv.spectrum(move(x), **options)
    assert found.method == "sampled"
    assert float(found.vendi()) == pytest.approx(dv.vendi(x, **options), rel=1e-3)


def test_an_accumulator_takes_batches_on_a_device(digits, oracle):
    accumulator = dv.Accumulator()
    accumulator.update(strict.asarray(digits, device=ELSEWHERE))
    assert accumulator.spectrum().vendi() == pytest.approx(oracle(digits))


@pytest.mark.parametrize(("value", "problem"), [(0, "is all zeros"), (np.nan, "holds NaN")])
@pytest.mark.parametrize("move", [torch.tensor, lambda x: strict.asarray(x, device=ELSEWHERE)])
def test_a_bad_row_on_a_device_is_named(move, value, problem):
    x = samples(None, 400)
    x[333] = value
    with pytest.raises(dv.InputError, match=f"row 333 .* {problem}"):
        dv.vendi(move(x))


class Waits(TorchFunctionMode):
    """Counts the calls that make the host wait for a GPU."""

    NAMES = "__bool__ __float__ __int__ item tolist numpy cpu nonzero masked_select"

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in self.NAMES.split()
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("kernel", "options"), CASES)
def test_the_host_waits_no_more_often_with_more_blocks(kernel, options, monkeypatch):
    x, counts = torch.tensor(samples(kernel, 512)), []
    for size in (256, 64):
        monkeypatch.setattr(Similarity, "tile", size)
        monkeypatch.setattr(_exact, "BLOCK_ROWS", size // 8)
        monkeypatch.setattr(_nystrom, "_BLOCK_ROWS", size)
        with Waits() as waits:
            dv.spectrum(x, kernel=kernel, **options)
        counts.append(waits.count)
    assert counts[0] == counts[1] > 0


class CoarseProducts(TorchFunctionMode):
    """Rounds the factors of float32 products to TF32's 10 bits, as a GPU would."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("matmul", "__matmul__") and args[0].dtype == torch.float32:
            args = [(x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32) for x in args]
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "options", [{"kernel": RBF(1), **SOLVERS[1]}, {"kernel": RBF(1), **SOLVERS[2]}]
)
def test_tf32_does_not_spoil_a_score(options):
    x = torch.tensor(samples(None, 400) + 3, dtype=torch.float32)
    expected = float(dv.vendi(x.double(), **options))
    torch.set_float32_matmul_precision("high")
    try:
        with CoarseProducts():
            found = float(dv.vendi(x, **options))
            assert (x.T @ x - x.double().T @ x.double()).abs().max() > 1
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert found == pytest.approx(expected, rel=4e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(("kernel", "options"), CASES)
def test_a_gpu_gives_the_cpus_score(kernel, options):
    x, q = samples(kernel, 400).astype("float32"), options.get("qs", (1,))[0]
    found = dv.spectrum(torch.tensor(x, device="cuda"), kernel=kernel, **options).vendi(q)
    assert found.is_cuda
    assert float(found) == pytest.approx(
        dv.spectrum(x, kernel=kernel, **options).vendi(q), rel=2e-4
    )
