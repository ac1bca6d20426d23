import functools
import gc
import gzip
import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from scipy.spatial.distance import cdist
from typer.main import get_command
from typer.testing import CliRunner

from diversa.cli import app

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects that stay. Frozen, the garbage collector skips them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def command_built_once():
    """The runner would build every option anew for each call, which takes longer than most do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("typer.testing._get_command", functools.cache(get_command), raising=False)
        yield


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real datasets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def fashion(shared):
    raw = gzip.decompress((shared / "fashion-mnist/train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784)


@pytest.fixture(scope="session")
def digits():
    from sklearn.datasets import load_digits

    return load_digits().data


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["whole", "in parts"])
def in_parts(request, monkeypatch):
    """As it is, and with a few texts handled like a large corpus: in many parts, and on disk."""
    if request.param == "in parts":
        monkeypatch.setattr("diversa._core._spool.HELD_CHARACTERS", 500)
        monkeypatch.setattr("diversa.kinds.text._corpus._PART", 4000)
        monkeypatch.setattr("diversa.kinds.text._corpus._JUDGED_TOGETHER", 2000)
        monkeypatch.setattr("diversa.kinds.text._phrases._BUCKET", 11)
        monkeypatch.setattr("diversa.kinds.text._evidence._ROOM", 0)
        monkeypatch.setattr("diversa.kinds.text._evidence._ROOM_AGAINST", 0)


@pytest.fixture(scope="session")
def oracle():
    """The cosine Vendi score straight from its definition, by singular values."""

    def vendi(x, q=1, weights=None):
        x = np.asarray(x, dtype=float).reshape(len(x), -1)
        p = np.ones(len(x)) if weights is None else np.asarray(weights, dtype=float)
        rows = x / np.linalg.norm(x, axis=1)[:, None] * np.sqrt(p / p.sum())[:, None]
        values = np.linalg.svd(rows, compute_uv=False) ** 2
        values = values[values > 1e-20]
        if q == 1:
            return np.exp(-values @ np.log(values))
        return 1 / values[0] if q == np.inf else np.sum(values**q) ** (1 / (1 - q))

    return vendi


@pytest.fixture(scope="session")
def matrix_of():
    """Each kernel's matrix, from its definition."""

    def matrix(x, kernel):
        if kernel == "cosine":
            return 1 - cdist(x, x, "cosine")
        if kernel == "tanimoto":
            return 1 - cdist(x > 0, x > 0, "jaccard")
        if kernel.name == "rbf":
            return np.exp(-cdist(x, x, "sqeuclidean") / (2 * kernel.bandwidth**2))
        return np.exp(-cdist(x, x, "cityblock") / kernel.bandwidth)

    return matrix


@pytest.fixture(scope="session")
def python():
    """The command that runs some code, or a script, in a new process.

    It seldom collects garbage, which is a quarter of the time of a short run with PyTorch.
    """

    def command(code, *arguments):
        if isinstance(code, Path):
            code = f"import runpy; runpy.run_path({str(code)!r}, run_name='__main__')"
        start = "import atexit, gc; gc.set_threshold(200_000); atexit.register(gc.freeze)"
        return [sys.executable, "-c", f"{start}; {code}", *map(str, arguments)]

    return command


class Command:
    def run(self, *arguments, stdin=None):
        return CliRunner().invoke(app, [str(a) for a in arguments], stdin, catch_exceptions=False)

    def json(self, *arguments, stdin=None):
        result = self.run(*arguments, "--json", stdin=stdin)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout, parse_constant=pytest.fail)

    def score(self, *arguments, stdin=None):
        """The number of samples and the score."""
        result = self.json("score", *arguments, stdin=stdin)
        return result["n_samples"], result["scores"][0]["vendi"]

    def cosine(self, *arguments, stdin=None):
        """The same of the numbers as they were read, with no column standardized."""
        return self.score(*arguments, "--kernel", "cosine", stdin=stdin)

    def error(self, *arguments, stdin=None):
        result = self.run(*arguments, stdin=stdin)
        assert (result.exit_code, result.stdout) == (2, "")
        assert len(result.stderr.splitlines()) == 1
        return result.stderr


@pytest.fixture(scope="session")
def cli():
    return Command()


def hub_model(name):
    from diversa import InputError
    from diversa.embed._models import locate

    try:
        locate(name, None)
    except InputError as error:
        pytest.skip(f"the model is not to be had: {error}")
    return name


@pytest.fixture(scope="session")
def text_model():
    pytest.importorskip("sentence_transformers")
    return hub_model("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def onnx_folder():
    """A copy of the default text model that has only its ONNX file for weights."""
    from diversa import InputError
    from diversa.embed import _minilm

    if not find_spec("onnxruntime"):  # an import here would come before its telemetry is off
        pytest.skip("onnxruntime is not installed")
    try:
        return Path(_minilm._download(_minilm.COPY, None).folder)
    except InputError as error:
        pytest.skip(f"the model is not to be had: {error}")


@pytest.fixture(scope="session")
def vision_model():
    return hub_model("facebook/dinov2-small")


@pytest.fixture(scope="session")
def prefixed_model():
    return hub_model("intfloat/e5-small-v2")
