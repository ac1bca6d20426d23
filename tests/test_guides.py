"""Each guide is followed from top to bottom on the real data, and must print what it shows."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
GUIDES = [DOCS / "index.md", *sorted(DOCS.glob("guides/*.md"))]
FILES = [
    *("banking77/train.csv", "banking77/test.csv", "bci.csv", "nci-5k.smi"),
    *("gsm8k/train.jsonl", "gsm8k/test.jsonl", "gsm8k/llm-answers.csv"),
    *("winequality-white.csv", "cifar10-predictions/labels.csv"),
    *("cifar10-predictions/predictions.csv", "fashion-mnist/train-images-idx3-ubyte.gz"),
]
FRACTION = re.compile(r"(-?\d+\.\d+)")


def agree(shown, printed):
    """Another machine's round-off may move the last digit that is shown."""
    shown, printed = (FRACTION.split(" ".join(text.split())) for text in (shown, printed))
    return shown[::2] == printed[::2] and all(
        float(b) == pytest.approx(float(a), rel=1e-3, abs=1.01 * 10 ** -len(a.partition(".")[2]))
        for a, b in zip(shown[1::2], printed[1::2], strict=True)
    )


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, flags):
        return agree(want, got) or super().check_output(want, got, doctest.ELLIPSIS)


def run_commands(block, cli):
    for line, output in re.findall(r"^\$ (diversa .*)\n((?:(?!\$ ).*\n)*)", block, re.M):
        result = cli.run(*shlex.split(line)[1:])
        assert result.exit_code == 0, result.output
        printed = iter(result.output.splitlines())  # an iterator, which also holds their order
        for shown in output.splitlines():
            if shown.strip("─. "):
                assert any(agree(shown, row) for row in printed), f"{shown}\n\n{result.output}"


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_prints_what_it_shows(guide, cli, shared, tmp_path, monkeypatch, request):
    text = guide.read_text("utf-8")
    for package in re.findall(r"^>>> import (torch|pandas)", text, re.M):
        pytest.importorskip(package)
    if "diversa embed" in text or ".embed()" in text:
        request.getfixturevalue("text_model")
    monkeypatch.chdir(tmp_path)
    for name in FILES:
        if Path(name).name in text:
            shutil.copy(shared / name, tmp_path)
    blocks, names = re.findall(r"^```(console|python)\n(.*?)^```", text, re.M | re.S), {}
    assert blocks
    for number, (language, block) in enumerate(blocks):
        if language == "console":
            run_commands(block, cli)
            continue
        name = f"{guide.name}, block {number}"  # doctest finds an example's source by this name
        test = doctest.DocTestParser().get_doctest(block, names, name, str(guide), 0)
        assert test.examples, "a guide's Python is written with >>>, so that it is checked"
        assert not doctest.DocTestRunner(Checker()).run(test, clear_globs=False).failed
        names = test.globs


def test_figures_agree_only_to_their_last_digit():
    assert agree("score 51.1 of 3,080", "score  51.2 of 3,080")
    assert not agree("score 51.1 of 3,080", "score 51.4 of 3,080")
    assert not agree("score 51.1 of 3,080", "score 51.1 of 3,081")
