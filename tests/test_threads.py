"""Users' threads, and ours, get the results that one thread would."""

import copy
import pickle
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import diversa as dv

FIRST_CALLS = """
import threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from scipy import sparse
import diversa as dv

x = np.random.default_rng(0).normal(size=(60, 4))
calls = [
    lambda: dv.vendi(sparse.csr_array(x), kernel=dv.kernels.Laplacian(1)),
    lambda: dv.vendi(sparse.csr_array(x), kernel="rbf"),
    lambda: dv.duplicates(x),
    lambda: dv.vendi(["red fox", "blue whale"]),
    lambda: dv.vendi(x, kernel="laplacian"),
    lambda: dv.vendi(x, kernel="rbf", method="lanczos"),
    lambda: dv.rarity(x, kernel=dv.kernels.RBF(1)),
    lambda: dv.metrics.inception_score(np.eye(3)),
    lambda: dv.metrics.precision_recall_curve(x, x + 1, n_runs=1),
]
start = threading.Barrier(len(calls))
with ThreadPoolExecutor(len(calls)) as pool:
    list(pool.map(lambda call: (start.wait(), call()), calls))
"""


@pytest.fixture
def together():
    """Runs each function on a thread of its own, and switches between them often."""

    def run(*functions):
        with ThreadPoolExecutor(len(functions)) as pool:
            for future in [pool.submit(function) for function in functions]:
                future.result()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield run
    sys.setswitchinterval(interval)


def test_an_accumulator_keeps_every_row_from_every_thread(rng, together, tmp_path):
    batch, accumulator, part = rng.normal(size=(16, 128)), dv.Accumulator(), dv.Accumulator()
    accumulator.update(batch)
    part.update(batch)
    expected = dv.vendi(batch)

    def update():
        for _ in range(100):
            accumulator.update(batch)

    def merge():
        for _ in range(100):
            accumulator.merge(part)

    def read():
        for _ in range(5):
            accumulator.save(tmp_path / "sum.npz")
            saved = dv.Accumulator.load(tmp_path / "sum.npz")
            pickled = pickle.loads(pickle.dumps(accumulator))
            for view in (accumulator, saved, pickled, copy.deepcopy(accumulator)):
                assert view.spectrum().vendi() == pytest.approx(expected)

    together(update, update, merge, merge, read)
    assert accumulator.n_samples == 401 * 16


def test_the_torchmetrics_metric_keeps_every_row_from_every_thread(together):
    torch = pytest.importorskip("torch")
    from diversa.torch.torchmetrics import VendiScore

    metric, rows = pickle.loads(pickle.dumps(VendiScore())), torch.eye(64)
    metric.update(rows)

    def update():
        for _ in range(40):
            metric.update(rows[:32])

    def forward():
        for _ in range(40):
            assert float(metric(rows[32:])) == pytest.approx(32)

    def read():
        for _ in range(20):
            metric.compute()
            clone = metric.clone()
            assert float(clone.matrix.trace()) == pytest.approx(int(clone.n_samples))

    together(update, update, forward, forward, read)
    assert int(metric.n_samples) == 64 + 160 * 32
    assert float(metric.compute()) == pytest.approx(64)


@pytest.mark.parametrize("library", ["scipy.sparse", "torch"])
def test_a_library_that_another_thread_is_importing_is_not_touched(monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, types.ModuleType(library))
    assert dv.vendi(np.eye(3)) == pytest.approx(3)


def test_threads_may_make_the_first_calls_of_a_process():
    result = subprocess.run([sys.executable, "-c", FIRST_CALLS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
