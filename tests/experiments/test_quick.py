"""Each study runs from end to end, and a second time does nothing again."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("study", "parts", "picture"),
    [
        ("coarse_to_fine", {"table", "classes", "recovery", "cifar"}, "curves.png"),
        ("p2b", {"wine", "cifar", "perfect-fit", "theorems", "uncertainty"}, "theorems.png"),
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


def test_the_comparison_of_kernels_runs(shared, tmp_path, text_model):
    output = python(
        "-m", "experiments.kernels", shared, "--quick", "--out", tmp_path, "--only", "banking77"
    )
    assert "| self-BLEU |" in output


def test_the_suite_of_collapses_runs(shared, tmp_path):
    output = python("-m", "experiments.collapse", shared, "--quick", "--out", tmp_path)
    assert "| the monitor, no loader |" in output
    assert "| standardised, q = 1 |" in output


def test_the_simsiam_example_warns_early_and_only_of_the_run_that_collapses():
    code = "from examples.simsiam import *; print([train(stop_gradient=s) for s in (True, False)])"
    (quiet, kept), (alarm, lost) = ast.literal_eval(python("-c", code))
    assert (quiet, alarm <= 200, lost < kept - 0.05) == (None, True, True)


def test_the_study_of_blending_runs(shared, tmp_path):
    output = python("-m", "experiments.blending", shared, "--quick", "--out", tmp_path)
    assert output.count("## ") == 5


def test_the_example_writes_a_submission_that_beats_equal_weights(shared, tmp_path):
    output = python("examples/submission.py", shared / "winequality-white.csv", tmp_path)
    equal, fitted = map(float, re.findall(r"test MAE with \w+ weights: (.*)", output))
    lines = (tmp_path / "submission.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == ("id,quality", 992)
    assert fitted < equal


def test_vendi_loss_spreads_the_sampler_over_every_mode():
    code = "from examples.sampler import *; print(*(coverage(train(w, 0))[0] for w in (0, 30)))"
    assert python("-c", code).split() == ["1", "8"]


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


def test_the_example_finds_the_generators_that_collapsed_and_memorised(shared):
    output = python("examples/generators.py", shared / "banking77")
    assert "collapsed is less diverse than fresh" in output
    assert "memorised copies the reference: 100%" in output
    assert "fresh copies" not in output


def test_the_example_predicts_the_score_of_a_library_from_a_tenth(shared, tmp_path):
    pytest.importorskip("rdkit")
    molecules = (shared / "nci-5k.smi").read_text().splitlines(keepends=True)
    (tmp_path / "nci-5k.smi").write_text("".join(molecules[::7]))
    shutil.copy(shared / "bci.csv", tmp_path)
    output = python("examples/enough.py", tmp_path, tmp_path / "page.html")
    low, high, score = map(int, re.findall(r"\((\d+) to (\d+)\).\s+They do score (\d+)", output)[0])
    assert low <= score <= high
    assert "Richest as counted: plot19, with 109.0 species." in output
    assert (tmp_path / "page.html").exists()


def test_the_example_curates_a_training_set(shared, tmp_path, text_model):
    import pandas as pd

    for name in ("train.csv", "test.csv"):
        rows = pd.read_csv(shared / "banking77" / name)
        is_wanted = rows.category.isin(["apple_pay_or_google_pay", "age_limit", "change_pin"])
        rows[is_wanted].groupby("category").head(30).to_csv(tmp_path / name, index=False)
    output = python("examples/curate.py", tmp_path, tmp_path / "picks.csv")
    assert "They are 0.0% of it" in output
    assert pd.read_csv(tmp_path / "picks.csv").category.nunique() == 3
