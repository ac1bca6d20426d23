"""Each example runs, and finds what it says that it does."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_simsiam_example_warns_early_and_only_of_the_run_that_collapses():
    code = "from examples.simsiam import *; print([train(stop_gradient=s) for s in (True, False)])"
    (quiet, kept), (alarm, lost) = ast.literal_eval(python("-c", code))
    assert (quiet, alarm <= 200, lost < kept - 0.05) == (None, True, True)


def test_the_example_writes_a_submission_that_beats_equal_weights(shared, tmp_path):
    output = python("examples/submission.py", shared / "winequality-white.csv", tmp_path)
    equal, fitted = map(float, re.findall(r"test MAE with [\w ]+: (.*)", output))
    lines = (tmp_path / "submission.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == ("id,quality", 992)
    assert fitted < equal - 0.03


def test_vendi_loss_spreads_the_sampler_over_every_mode():
    code = "from examples.sampler import *; print(*(coverage(train(w, 0))[0] for w in (0, 30)))"
    assert python("-c", code).split() == ["1", "8"]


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
