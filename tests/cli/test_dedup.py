import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import diversa as dv

ROWS = [
    ("Where is my card?", "card"),
    ("", "blank"),
    ("=SUM(1) top up", "money"),
    ("where is my  card", "delivery"),
    ("a new pin please", "pin"),
    ("=sum(1) top up", "money"),
]


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(ROWS, columns=["text", "label"]).to_csv("train.csv", index=False)
    pd.DataFrame({"text": ["hello", "A new PIN, please"], "label": "x"}).to_csv(
        "test.csv", index=False
    )
    return "train.csv", "--column", "text"


def test_the_kept_records_are_written_and_each_dropped_row_has_its_match(cli, train):
    result = cli.json("dedup", *train, "--labels", "label", "-o", "kept.csv", "--pairs", "p.csv")
    assert (result["keep"], result["match"]) == ([0, 2, 4], [-1, -1, -1, 0, -1, 2])
    assert result["conflicts"] == [[0, 3]]
    assert pd.read_csv("kept.csv").to_numpy().tolist() == [list(ROWS[i]) for i in (0, 2, 4)]
    differences = "Where is my card[-?-]", "'=[-SUM-]{+sum+}(1) top …"
    assert pd.read_csv("p.csv").to_numpy().tolist() == [
        [3, 0, 1, ROWS[3][0], ROWS[0][0], "delivery", "card", differences[0]],
        [5, 2, 1, "'" + ROWS[5][0], "'" + ROWS[2][0], "money", "money", differences[1]],
    ]


def test_without_an_output_it_shows_what_it_would_do(cli, train):
    printed = cli.run("dedup", *train, "--labels", "label").stdout
    assert printed.startswith(
        "would drop 2 of 5 samples as repeats of earlier ones (threshold 0.9, exact)"
    )
    for part in ("The labels differ in 1 pair:", "delivery", "where is my card", "--threshold"):
        assert part in printed


def test_against_drops_only_what_the_other_set_has(cli, train, tmp_path):
    options = "--against", "test.csv", "--labels", "label", "--pairs", "p.jsonl"
    result = cli.json("dedup", *train, *options)
    assert (result["keep"], result["conflicts"]) == ([0, 2, 3, 5], [[4, 1]])
    pair = json.loads((tmp_path / "p.jsonl").read_text())
    assert (pair["row"], pair["match"], pair["match_sample"]) == (4, 1, "A new PIN, please")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "train.csv"], "one of the inputs"),
        (["--against", "t*st.csv", "-o", "test.csv"], "one of the inputs"),
        (["--against", "test.csv", "--pairs", "test.csv"], "one of the inputs"),
        (["-o", "a.csv", "--pairs", "./a.csv"], "is the file of -o"),
        (["--pairs", "absent/a.csv"], "does not exist"),
        (["--against", "test.csv", "--labels", "test.csv"], "a column that both have"),
        (["--threshold", 90], "at most 1"),
    ],
)
def test_bad_requests_are_named_and_change_no_file(cli, train, tmp_path, options, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in cli.error("dedup", *train, *options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_embeddings_keep_the_librarys_rows(cli, tmp_path, rng, method):
    x = rng.normal(size=(60, 16))[rng.integers(0, 60, 200)] + 1e-3 * rng.normal(size=(200, 16))
    np.save(tmp_path / "x.npy", x)
    cli.json("dedup", tmp_path / "x.npy", "--method", method, "-o", tmp_path / "kept.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "kept.npy"), x[dv.duplicates(x).keep])


def test_images_are_copied_to_a_new_folder(cli, tmp_path, rng):
    (photos := tmp_path / "photos").mkdir()
    for name in "ab":
        image = Image.fromarray(rng.integers(0, 256, (8, 8, 3), "uint8")).resize((64, 64))
        image.save(photos / f"{name}.png")
    image.save(photos / "c.jpg", quality=70)
    cli.json("dedup", photos, "-o", tmp_path / "kept", "--pairs", tmp_path / "pairs.csv")
    assert sorted(path.name for path in (tmp_path / "kept").iterdir()) == ["a.png", "b.png"]
    assert pd.read_csv(tmp_path / "pairs.csv")["sample"].str.contains("c.jpg").tolist() == [True]


def test_files_are_named_by_their_paths(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code" / "old").mkdir(parents=True)
    for name, value in {"a.py": "first", "b.py": "second", "old/c.py": "first"}.items():
        (tmp_path / "code" / name).write_text(f"def {value}():\n    return {value!r}\n")
    printed = cli.run("dedup", "code", "--pairs", "p.csv").stdout
    assert printed.index("old/c.py") < printed.index("a.py")
    (pair,) = pd.read_csv("p.csv").to_dict("records")
    assert (pair["row"], pair["path"], pair["match_path"]) == (2, "old/c.py", "a.py")
    assert pair["sample"].startswith("def first")
