"""Each example runs, and finds what it says that it does."""

import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from diversa import CollapseWarning

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """What a script prints. It runs in this process, which has its imports loaded already."""

    def output(script, *arguments):
        monkeypatch.setattr("sys.argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return output


def test_the_simsiam_example_warns_early_and_only_of_the_run_that_collapses():
    train = runpy.run_path(str(EXAMPLES / "simsiam.py"))["train"]
    quiet, kept = train(stop_gradient=True)
    with pytest.warns(CollapseWarning):
        alarm, lost = train(stop_gradient=False)
    assert (quiet, alarm <= 200, lost < kept - 0.05) == (None, True, True)


def test_the_example_writes_a_submission_that_beats_equal_weights(run, shared, tmp_path):
    output = run("submission.py", shared / "winequality-white.csv", tmp_path)
    equal, fitted = map(float, re.findall(r"test MAE with [\w ]+: (.*)", output))
    lines = (tmp_path / "submission.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == ("id,quality", 992)
    assert fitted < equal - 0.03


def test_vendi_loss_spreads_the_sampler_over_every_mode():
    names = runpy.run_path(str(EXAMPLES / "sampler.py"))
    train, coverage = names["train"], names["coverage"]
    assert [coverage(train(weight, 0))[0] for weight in (0, 30)] == [1, 8]


def test_the_example_finds_the_generators_that_collapsed_and_memorised(run, shared, tmp_path):
    for name in ("train.csv", "test.csv"):
        rows = pd.read_csv(shared / "banking77" / name)
        rows[rows.category < "e"].to_csv(tmp_path / name, index=False)
    output = run("generators.py", tmp_path)
    assert "collapsed is less diverse than fresh" in output
    assert "memorised copies the reference: 100%" in output
    assert "fresh copies" not in output


def test_the_example_predicts_the_score_of_a_library_from_a_tenth(run, shared, tmp_path):
    pytest.importorskip("rdkit")
    molecules = (shared / "nci-5k.smi").read_text().splitlines(keepends=True)
    (tmp_path / "nci-5k.smi").write_text("".join(molecules[::7]))
    shutil.copy(shared / "bci.csv", tmp_path)
    output = run("enough.py", tmp_path, tmp_path / "page.html")
    low, high, score = map(int, re.findall(r"\((\d+) to (\d+)\).\s+They do score (\d+)", output)[0])
    assert low <= score <= high
    assert "Richest as counted: plot19, with 109.0 species." in output
    assert (tmp_path / "page.html").exists()


def test_the_example_curates_a_training_set(run, shared, tmp_path, text_model):
    for name in ("train.csv", "test.csv"):
        rows = pd.read_csv(shared / "banking77" / name)
        is_wanted = rows.category.isin(["apple_pay_or_google_pay", "age_limit", "change_pin"])
        rows[is_wanted].groupby("category").head(30).to_csv(tmp_path / name, index=False)
    output = run("curate.py", tmp_path, tmp_path / "picks.csv")
    assert "They are 0.0% of it" in output
    assert pd.read_csv(tmp_path / "picks.csv").category.nunique() == 3
