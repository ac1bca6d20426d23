"""Each study runs from end to end, and a second time does nothing again."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def shared():
    if not (data := ROOT.parent / "shared/data").exists():
        pytest.skip("the real data is not in ../shared/data")
    return data


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("study", "parts", "picture"),
    [
        ("coarse_to_fine", {"table", "classes", "recovery", "cifar"}, "curves.png"),
        ("p2b", {"wine", "cifar", "perfect-fit", "theorems", "uncertainty"}, "wine.png"),
    ],
)
def test_the_quick_mode_runs_and_resumes(shared, tmp_path, study, parts, picture):
    command = "-m", f"experiments.{study}", shared, "--quick", "--out", tmp_path
    python(*command)
    tables = {path.stem: path.read_text("utf-8") for path in tmp_path.glob("quick/*.md")}
    assert tables.keys() == parts
    assert next(tmp_path.rglob(picture)).stat().st_size > 0
    next(tmp_path.rglob("*checkpoint*")).with_name("result.json").unlink()
    assert python(*command).count("done in") == 1
    assert tables == {path.stem: path.read_text("utf-8") for path in tmp_path.glob("quick/*.md")}


def test_the_comparison_of_kernels_runs(shared, tmp_path):
    output = python(
        "-m", "experiments.kernels", shared, "--quick", "--out", tmp_path, "--only", "banking77"
    )
    assert "| self-BLEU |" in output


def test_the_study_of_meaning_runs(shared):
    assert "held out" in python("-m", "experiments.meaning", shared, "--quick")


def test_the_suite_of_collapses_runs(shared, tmp_path):
    output = python("-m", "experiments.collapse", shared, "--quick", "--out", tmp_path)
    assert "| the monitor, no loader |" in output
    assert "| standardised, q = 1 |" in output


def test_the_study_of_blending_runs(shared, tmp_path):
    output = python("-m", "experiments.blending", shared, "--quick", "--out", tmp_path)
    assert output.count("## ") == 5


def test_the_efficientnet_is_b0_and_its_shortcuts_are_convolutions(monkeypatch):
    import torch

    monkeypatch.syspath_prepend(ROOT)
    from experiments.coarse_to_fine.efficientnet import Convolution, efficientnet_b0

    torch.manual_seed(0)
    model, x = efficientnet_b0(1000).double(), torch.randn(4, 3, 32, 32, dtype=torch.float64)
    assert round(sum(p.numel() for p in model.parameters()), -5) == 5_300_000  # Tan and Le, table 2
    torch.manual_seed(0)
    ours = model(x)
    monkeypatch.delattr(Convolution, "forward")
    torch.manual_seed(0)
    torch.testing.assert_close(ours, model(x))
