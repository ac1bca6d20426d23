import ast
import re
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import diversa as dv


def test_import_loads_nothing_heavy():
    code = "import sys, diversa; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"torch", "sklearn", "pyarrow", "pandas", "rich", "typer", "scipy.sparse"}
    assert not heavy & set(loaded)


def test_every_public_name_is_there_though_its_module_loads_late():
    code = "import diversa; print(*dir(diversa))"
    listed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(dv.__all__) <= set(listed)
    assert all(getattr(dv, name).__name__.endswith(name) for name in dv.__all__)
    assert not hasattr(dv, "vendy")


def test_scoring_a_small_file_loads_only_what_it_needs(tmp_path):
    (tmp_path / "x.csv").write_text("a,b\n1,2\n4,3\n")
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
        "from diversa.cli import main; main()"
    )
    command = [sys.executable, "-c", code, "score", tmp_path / "x.csv"]
    loaded = set(subprocess.check_output(command, encoding="utf-8").split())
    assert "diversa.spectral" in loaded
    assert not loaded & {"diversa.curate", "diversa.ensemble", "numpy.random", "pyarrow", "scipy"}


@pytest.mark.parametrize("threads", [1, 2])
def test_blas_threads_are_left_as_found_by_concurrent_and_failing_calls(rng, threads):
    x = rng.normal(size=(20_000, 40)).astype("float32")
    dv.vendi(x)
    with threadpool_limits(threads):
        before = threadpool_info()
        callers = [threading.Thread(target=dv.vendi, args=(x,)) for _ in range(6)]
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
        x[15_000] = np.nan
        with pytest.raises(dv.InputError, match="row 15000"):
            dv.vendi(x)
        assert threadpool_info() == before


def test_an_estimate_starts_its_threads_once_and_leaves_none(rng, monkeypatch):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: started.append(self) or start(self))
    texts = [" ".join(words) for words in rng.integers(2000, size=(5000, 8)).astype(str)]
    with threadpool_limits(2):
        assert not dv.spectrum(texts, method="lanczos").exact
    assert len(started) <= 4  # two for the sum of squares, and two for all the steps
    assert not any(thread.is_alive() for thread in started)


def test_a_monitor_keeps_blas_off_pytorchs_cores(monkeypatch):
    torch = pytest.importorskip("torch")
    from diversa.torch import Monitor

    def threads():
        return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    seen, solve = set(), np.linalg.eigvalsh
    monkeypatch.setattr(np.linalg, "eigvalsh", lambda x: seen.add(threads()) or solve(x))
    model = torch.nn.Sequential(torch.nn.Identity())
    with threadpool_limits(2), Monitor(model, "0") as monitor:
        before = threads()
        model(torch.eye(8).repeat(40, 1))
        monitor.measure([torch.eye(8)])
        monitor.end_epoch()
        assert (seen, threads()) == ({1}, before)


def test_global_random_state_is_left_as_found(rng):
    before = np.random.get_state()  # noqa: NPY002
    dv.vendi(rng.normal(size=(1200, 3)), kernel="rbf", method="lanczos")
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_no_package_uses_the_underscore_attributes_of_another():
    root, defined, used = Path(dv.__file__).parent, defaultdict(set), set()
    for path in root.rglob("*.py"):
        package = path.relative_to(root).parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef):
                defined[node.name].add(package)
            elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                defined[node.target.id].add(package)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                defined[node.attr].add(package)
            elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
                used |= set() if ast.unparse(node.value) == "self" else {(package, node.attr)}
    del defined["_fields"]  # every named tuple has it
    assert len(used) > 10
    assert [use for use in used if defined[use[1]] and use[0] not in defined[use[1]]] == []
