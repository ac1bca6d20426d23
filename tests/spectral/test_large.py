"""The solvers for data whose similarity matrix does not fit."""

import re
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import diversa as dv
from diversa._core import _memory, _progress
from diversa.cli import _output
from diversa.kernels import RBF, RandomFourier
from diversa.spectral import _choice, _lanczos

ORDERS = (0.5, 1, 2, np.inf)


def truncated(x, bandwidth, count, q=1, weights=None):
    p = np.ones(len(x)) / len(x) if weights is None else weights / weights.sum()
    matrix = np.exp(-cdist(x, x, "sqeuclidean") / (2 * bandwidth**2)) * np.sqrt(np.outer(p, p))
    top = np.linalg.eigvalsh(matrix)[-count:]
    return dv.hill(top + (1 - top.sum()) / count, q=q)


@pytest.mark.parametrize("kernel", [RBF(20), "laplacian", "tanimoto"])
def test_memory_never_changes_an_estimate(digits, kernel, monkeypatch):
    found = []
    for spare in (0, 3e7, 1e12):
        monkeypatch.setattr(_memory, "spare", lambda device, spare=spare: spare)
        found.append(dv.spectrum(digits, kernel=kernel, method="lanczos").interval())
    assert found[0] == found[1] == found[2]
    assert found[0][0] < dv.vendi(digits, kernel=kernel, method="dense") < found[0][1]


def test_a_budget_keeps_the_matrix_out_of_memory(rng):
    x = rng.normal(size=(9000, 3)).astype("float32")
    tracemalloc.start()
    found = dv.spectrum(x, kernel=RBF(2), memory="80M")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6 < 2 * len(x) ** 2
    assert found.vendi() == dv.spectrum(x, kernel=RBF(2)).vendi()


def test_a_budget_too_small_for_the_dense_solver_gives_a_labelled_estimate(digits):
    with pytest.warns(dv.EstimateWarning):
        found = dv.vendi(digits, kernel=RBF(20), memory=10**7)
    assert found == pytest.approx(dv.vendi(digits, kernel=RBF(20), memory="1GiB"), rel=0.01)


def test_looking_after_every_pass_keeps_the_interval_true(digits, monkeypatch):
    monkeypatch.setattr(_lanczos, "_COSTLY_SIDE", 0)
    x = np.tile(digits, 2)
    exact = dv.spectrum(x, kernel=RBF(25))
    for seed in range(4):
        low, high = dv.spectrum(x, kernel=RBF(25), method="lanczos", rng=seed).interval()
        assert low < exact.vendi() < high < 1.021 * low


@pytest.mark.parametrize("memory", ["4", "lots", "-1G", 0, True, "4 parsecs"])
def test_a_budget_is_a_size(memory):
    with pytest.raises(dv.InputError, match="memory must be a size such as 4G"):
        dv.vendi(np.eye(2), memory=memory)


def test_a_log_gets_the_time_left(digits, monkeypatch, capsys):
    monkeypatch.setattr(_output, "_LOG_EVERY", 0)
    with _progress.listening(_output._Log()):
        dv.spectrum(digits, kernel=RBF(20), method="lanczos")
    assert re.match(r"Estimating: \d+%, about 0:00:0", capsys.readouterr().err)


def test_the_command_forecasts_a_long_estimate_and_names_the_linear_one(
    cli, digits, tmp_path, monkeypatch
):
    np.save(tmp_path / "x.npy", digits)
    arguments = "score", tmp_path / "x.npy", "--kernel", "rbf", "--method", "lanczos"
    monkeypatch.setattr(_output, "_FORECAST_AFTER", 0)
    assert "sampled" not in cli.run(*arguments).stderr
    monkeypatch.setattr(_output, "_LONG", 0)
    said = re.findall(
        r"Lanczos will take about 0 minutes. --method sampled", cli.run(*arguments).stderr
    )
    assert len(said) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_ctrl_c_stops_the_command_cleanly(tmp_path, rng):
    np.save(tmp_path / "x.npy", rng.normal(size=(90_000, 8)).astype("float32"))
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "from diversa import cli; cli._output._LOG_EVERY = 0; cli.main()"
    )
    command = [sys.executable, "-c", code, "score", tmp_path / "x.npy", "--kernel", "rbf"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--memory", "200M"], **pipes) as process:
        assert "Estimating" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate(timeout=60)
    assert (process.returncode, out, errors.splitlines()[-1]) == (130, "", "stopped")
    assert "Traceback" not in errors


class TestNystrom:
    @pytest.mark.parametrize("weighted", [False, True])
    @pytest.mark.parametrize("bandwidth", [12, 25, 60])
    def test_its_interval_holds_the_truncated_score(self, digits, bandwidth, weighted):
        x = digits[:900]
        options = {"weights": np.arange(900.0) % 4} if weighted else {}
        found = dv.spectrum(
            x,
            qs=ORDERS,
            kernel=RBF(bandwidth),
            truncate=100,
            method="nystrom",
            landmarks=300,
            **options,
        )
        assert (found.method, found.exact, len(found.eigenvalues)) == ("nystrom", False, 100)
        assert found.vendi() == pytest.approx(truncated(x, bandwidth, 100, **options), rel=0.04)
        for q in ORDERS:
            low, high = found.interval(q)
            assert low <= truncated(x, bandwidth, 100, q, **options) <= high

    def test_landmarks_that_span_the_data_give_its_score(self, rng):
        x = np.repeat(rng.normal(size=(7, 3)), 300, axis=0)
        found = dv.spectrum(x, kernel=RBF(1), truncate=50, method="nystrom")
        assert found.interval() == pytest.approx([dv.vendi(x[::300], kernel=RBF(1))] * 2, rel=1e-4)
        assert found.vendi(0) == pytest.approx(7)

    def test_unlike_items_score_the_truncation(self):
        texts = [f"w{i}" for i in range(3000)]
        assert dv.vendi(texts, truncate=40, method="nystrom") == pytest.approx(40)

    def test_auto_takes_it_for_large_data_and_says_so(self, digits, monkeypatch):
        monkeypatch.setattr(_choice, "FALLBACK_SIDE", 1000)
        with pytest.warns(dv.EstimateWarning, match='method="nystrom"'):
            dv.vendi(digits, kernel="rbf", truncate=50, landmarks=200)

    def test_it_needs_a_truncation(self):
        with pytest.raises(dv.InputError, match="only the truncated score"):
            dv.vendi(np.eye(3), method="nystrom")

    def test_on_fashion_it_is_within_3_percent(self, fashion):
        found = dv.spectrum(fashion[:10_000] / 255, kernel=RBF(6), truncate=1000, method="nystrom")
        assert found.vendi() == pytest.approx(107.31, rel=0.03)
        assert found.interval()[0] < 107.31 < found.interval()[1]


class TestRandomFourier:
    @pytest.mark.parametrize("n", [200, 1500])
    def test_it_approximates_rbf_and_says_so(self, digits, n):
        found = dv.spectrum(digits[:n], kernel=RandomFourier(50, 1024))
        exact = dv.vendi(digits[:n], kernel=RBF(50))
        assert (found.exact, found.kernel.name) == (False, "fourier")
        assert found.vendi() == pytest.approx(exact, rel=0.1)
        assert found.interval()[0] < exact < found.interval()[1] < 1.4 * exact

    def test_its_interval_reaches_past_too_few_features(self, digits):
        found = dv.spectrum(digits, kernel=RandomFourier(10, 64))
        assert found.vendi() < 64 < dv.vendi(digits, kernel=RBF(10)) <= found.interval()[1]

    def test_an_offset_does_not_matter_in_float32(self, digits):
        kernel, x = RandomFourier(30, 128), digits.astype("float32")
        assert dv.vendi(x + 1e6, kernel=kernel) == pytest.approx(
            dv.vendi(x, kernel=kernel), rel=1e-4
        )

    def test_it_streams_merges_and_saves(self, digits, tmp_path):
        kernel = RandomFourier(30, 256)
        first, second = dv.Accumulator(kernel), dv.Accumulator(kernel)
        first.update(digits[:500])
        second.update(digits[500:])
        second.save(tmp_path / "second")
        first.merge(dv.Accumulator.load(tmp_path / "second"))
        whole = dv.spectrum(digits, kernel=kernel)
        assert first.spectrum().interval() == pytest.approx(whole.interval())
        with pytest.raises(dv.InputError, match="has 3 columns, but earlier rows had 64"):
            first.update(np.eye(3))
        with pytest.raises(dv.InputError, match="same kernel"):
            first.merge(dv.Accumulator(RandomFourier(30, 256, rng=1)))

    def test_a_version_2_file_opens_and_has_todays_frequencies(self):
        saved = dv.Accumulator.load(Path(__file__).with_name("accumulator-v2.npz"))
        x = np.arange(24.0).reshape(12, 2) / 3
        saved.update(x)
        assert saved.n_samples == 24
        assert saved.spectrum().vendi() == pytest.approx(dv.vendi(x, kernel=RandomFourier(2, 32)))

    @pytest.mark.parametrize(
        ("kernel", "message"), [(RandomFourier(), "Pass a bandwidth"), (RBF(1), "RandomFourier")]
    )
    def test_what_cannot_stream_says_what_can(self, kernel, message):
        with pytest.raises(dv.InputError, match=message):
            dv.Accumulator(kernel)
