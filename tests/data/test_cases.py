"""Files that once gave a believable wrong number. Each has the result of its plain twin."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import diversa as dv

CASES = Path(__file__).parent / "cases"


@pytest.fixture(autouse=True)
def _among_the_cases(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(CASES, tmp_path / "cases"))


def lines(name):
    return Path(name).read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize(
    ("command", "twin"),
    [
        ("batch-output.jsonl", "answers.txt"),
        ("two-choices.jsonl", "answers.txt"),
        ("two-choices.jsonl --column choices.message.content", "answers.txt"),
        ("batch-output.jsonl --column response.body.choices.message.content", "answers.txt"),
        ("parts.jsonl --role assistant", "answers.txt"),
        ("preferences.jsonl --role assistant --column chosen", "answers.txt"),
        ("one-column.tsv", "one-column.tsv"),
        ("japanese-shift-jis.txt", "japanese-utf8.txt"),
        ("japanese-shift-jis.txt --encoding shift_jis", "japanese-utf8.txt"),
    ],
)
def test_texts(cli, command, twin):
    assert cli.score(*command.split()) == (len(lines(twin)), pytest.approx(dv.vendi(lines(twin))))


def test_a_preference_pair_is_a_question(cli):
    assert "(chosen, rejected)" in cli.error("score", "preferences.jsonl", "--role", "assistant")
    assert dv.read("preferences.jsonl", role="user").samples[0] == "What is the capital of France?"


def test_calls_of_tools_are_text():
    first = dv.read("tool-calls.jsonl", role="assistant").samples[0]
    assert first == 'weather({"city": "Oslo"})\nDone.'


def test_a_fasta_record_is_one_sequence(cli):
    assert dv.read("proteins.fasta").kind == "sequences"
    two_and_one = np.exp(-(2 / 3) * np.log(2 / 3) - (1 / 3) * np.log(1 / 3))
    assert cli.score("proteins.fasta") == (3, pytest.approx(two_and_one))


@pytest.mark.parametrize(
    "name",
    ["otu-table.tsv", "table.biom", "counts-with-habitat.csv", "counts-with-empty-site.csv"],
)
def test_abundances(name):
    counts = np.array([[30, 10, 0, 4], [0, 20, 12, 0], [5, 0, 9, 40]])
    samples = dv.read(name, kind="abundance").samples
    dense = samples.toarray() if hasattr(samples, "toarray") else samples
    np.testing.assert_array_equal(dense[:3], counts)


def test_the_word_total_has_a_vector_too(cli, oracle):
    assert cli.score("words.vec") == (5, pytest.approx(oracle(np.load("vectors.npy")), 1e-4))


def test_printed_arrays_are_vectors(cli, oracle):
    rows = [list(map(float, line.strip("[]").split())) for line in lines("numpy-repr.csv")[1:]]
    assert cli.score("numpy-repr.csv") == (30, pytest.approx(oracle(rows)))


def test_smiles_in_a_text_file_are_molecules(cli):
    assert "read as molecules" in cli.run("score", "smiles.txt").stderr
    assert "--kind" not in cli.run("score", "answers.txt").stderr


class TestImagePaths:
    @pytest.fixture
    def paths(self, rng):
        paths = [line.split(",")[0] for line in lines("image-paths.csv")[1:]]
        for path in map(Path, paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 255, (8, 8, 3), dtype=np.uint8)).save(path)
        return paths

    def test_they_stand_for_the_images(self, cli, paths, monkeypatch):
        Path("list.txt").write_text("\n".join(paths))
        expected = (6, pytest.approx(cli.score("images")[1]))
        assert cli.score("image-paths.csv", "--column", "path") == expected
        assert cli.score("list.txt") == expected
        monkeypatch.chdir("..")
        assert cli.score("cases/image-paths.csv") == expected

    def test_one_that_is_missing_is_a_bad_item(self, cli, paths):
        Path(paths[2]).unlink()
        assert "line 4" in cli.error("score", "image-paths.csv")
        assert cli.score("image-paths.csv", "--skip-bad")[0] == 5

    def test_without_the_images_it_asks(self, cli):
        assert "--kind text" in cli.error("score", "image-paths.csv", "--column", "path")
        assert cli.score("image-paths.csv", "--column", "path", "--kind", "text")[0] == 6

    def test_beside_captions_it_asks(self, cli, paths):
        rows = [f"{path},this is picture number {i}" for i, path in enumerate(paths)]
        Path("captions.csv").write_text("\n".join(["file_name,text", *rows]))
        assert "images and text (file_name, text)" in cli.error("score", "captions.csv")


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("gbk", ["今天天气很好", "我想去北京旅游"]),
        ("big5", ["今天天氣很好", "我想去台北旅遊"]),
        ("euc_kr", ["오늘 날씨가 좋습니다", "저는 학생입니다"]),
        ("cp1251", ["Сегодня хорошая погода", "Где находится вокзал"]),
        ("cp1250", ["Dziś jest ładna pogoda", "Jestem studentką"]),
        ("cp1252", ["Temperature is 20°C", "costs 5 € only"]),
        ("shift_jis", ["今日は天気がいいです", "駅はどこですか"]),
        ("iso2022_jp", ["今日は天気がいいです", "駅はどこですか"]),
        ("cp1252", ["Zoë was here", "but not for long"]),
    ],
)
def test_two_lines_show_their_encoding(encoding, texts):
    Path("a.txt").write_bytes("\n".join(texts).encode(encoding))
    assert dv.read("a.txt").samples == texts


@pytest.mark.parametrize(
    "content",
    [
        "LOCUS       AB000100  12 bp\nORIGIN\n        1 acgtacgtac gt\n//\n",
        "# STOCKHOLM 1.0\nfirst ACDE.F\nsecond ACDEGF\n//\n",
        "# made by a docking run\n@<TRIPOS>MOLECULE\nbenzene\n",
        "clips/a.wav\nclips/b.wav\n",
        "data:image/png;base64,iVBORw0KGgoAA\ndata:image/png;base64,iVBORw0KGgoBB\n",
        "response\n" + "\"{'id': 'a', 'choices': [{'text': 'it is so'}]}\"\n" * 2,
    ],
)
def test_what_only_stands_for_the_samples_is_a_question(cli, content):
    Path("data").write_text(content)
    assert "--kind text" in cli.error("score", "data")
    assert cli.score("data", "--kind", "text")[0] >= 2


def test_paths_are_a_question_among_several_columns_too(cli):
    Path("a.csv").write_text("clip,said\nclips/a.wav,good morning all\nclips/b.wav,see you soon\n")
    both = "a.csv", "--column", "clip", "--column", "said"
    assert "the paths of files" in cli.error("score", *both)
    assert cli.score(*both, "--kind", "text")[0] == 2
