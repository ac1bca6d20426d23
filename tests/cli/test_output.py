import os
import subprocess
import sys

import numpy as np
import pytest

import diversa as dv


@pytest.fixture
def rows(tmp_path, rng):
    np.save(tmp_path / "rows.npy", rng.normal(size=(20, 3)))
    return tmp_path / "rows.npy"


def run(arguments, stdout):
    command = [sys.executable, "-m", "diversa", *map(str, arguments)]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
@pytest.mark.parametrize("option", ["--json", "--help"])
def test_a_full_standard_output_is_no_failed_gate(rows, option):
    with open("/dev/full", "w") as full:
        result = run(["score", rows, option], full)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("error: standard output cannot be written")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("option", ["--q=1", "--help"])
def test_nor_is_a_closed_pipe(rows, option):
    reading, writing = os.pipe()
    os.close(reading)
    result = run(["score", rows, option], writing)
    os.close(writing)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)


def test_a_file_named_like_an_option_keeps_its_name(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "memory=x.csv").write_text("a,b\n1.5,2\n0,inf\n")
    assert cli.error("score", "memory=x.csv").startswith("error: memory=x.csv: line 3")


@pytest.mark.parametrize(
    "arguments",
    [
        ["select", "-k", 2, "-o", "absent/picks.txt"],
        ["embed", "-o", "absent/rows.npz"],
        ["report", "-o", "absent/page.html"],
        ["compare", "texts.txt", "--report", "absent/page.html"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_an_unwritable_output_is_refused_before_a_model_is_sought(
    cli, tmp_path, monkeypatch, arguments
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.txt").write_text("red fox\nblue whale\na hen\n")
    (tmp_path / "no-model").mkdir()
    error = cli.error(*arguments, "texts.txt", "--embed", "no-model")
    assert "its folder does not exist" in error


def test_the_encoding_can_be_named(cli, tmp_path):
    texts = ["猫が好きです", "犬が好きです", "今日は雨"]
    (tmp_path / "texts.txt").write_text("\n".join(texts), "shift_jis")
    score = cli.score(tmp_path / "texts.txt", "--encoding", "shift_jis")
    assert score == (3, pytest.approx(dv.vendi(texts)))
    assert "--encoding 'klingon'" in cli.error(
        "score", tmp_path / "texts.txt", "--encoding=klingon"
    )
