import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diversa as dv
from diversa.embed import _models
from diversa.kinds._molecules import Fingerprints

HERE = Path(__file__).parent
SMILES = ["CCO", "c1ccccc1", "C1CC", "Cc1ccccc1", "N#N"]
TEXTS = [
    "Where is my card?",
    "word " * 300,
    "The weather is fine.",
    "word " * 254,
    "I lost my card.",
]


@pytest.fixture
def molecules(tmp_path):
    (path := tmp_path / "a.smi").write_text("\n".join(SMILES))
    return path


def test_minilm_at_any_batch_size_counts_what_it_takes_in_windows(
    cli, tmp_path, text_model, oracle
):
    from sentence_transformers import SentenceTransformer

    frame = pd.DataFrame(
        {"text": [*TEXTS, ""], "other": "more words here", "label": list("aabbab")}
    )
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    expected = dv.read(path, column="text").embed(text_model).samples
    is_short = [len(text) < 500 for text in TEXTS]
    theirs = SentenceTransformer(text_model).encode(TEXTS)
    np.testing.assert_allclose(expected[is_short], theirs[is_short], atol=1e-5)
    result = cli.json("score", path, "--column", "text", "--embed", "all-MiniLM-L6-v2")
    assert result["scores"][0]["vendi"] == pytest.approx(oracle(expected), rel=1e-5)
    made = result["embedding"]
    assert (made["model"], len(made["revision"]), made["windowed"]) == (text_model, 40, 1)
    saved = cli.run(
        "embed", path, "--column", "text", "-o", output := tmp_path / "e.npy", "--batch-size", 2
    )
    assert "embedded 1 long text in windows of 256 tokens" in saved.stderr
    np.testing.assert_allclose(np.load(output), expected, atol=1e-5)
    again = cli.json("score", path, "--embeddings", output, "--by", "label")
    assert (again["embedding"], again["by"][0]["groups"][1]["n_samples"]) == (made, 2)
    assert cli.score(output) == (5, pytest.approx(oracle(expected), rel=1e-5))
    folder = _models.locate(text_model, None).folder
    local = cli.json("score", path, "--column", "text", "--embed", folder)
    assert (local["scores"], local["embedding"]) == (result["scores"], made)


@pytest.mark.parametrize("name", ["embeddings-v1.npz", "embeddings-v1.npy", "embeddings-v2.npz"])
def test_the_saved_samples_open_whole(cli, molecules, name):
    result = cli.json("score", molecules, "--embeddings", HERE / name)
    assert (result["kernel"], result["skipped"]["bad"]) == ("tanimoto", 1)
    assert result["scores"] == cli.json("score", molecules, "--skip-bad")["scores"]


def test_the_saved_sample_with_hashes_serves_for_some_of_its_rows(molecules):
    molecules.write_text("\n".join(SMILES[:0:-1]))
    found = dv.read(molecules, embeddings=HERE / "embeddings-v2.npz")
    np.testing.assert_array_equal(found.samples, dv.read(molecules, skip_bad=True).samples)
    assert "skipped 1 bad item:" in found.notes


def test_embeddings_of_other_rows_are_refused(cli, molecules, tmp_path):
    for suffix in ("npy", "npy.json"):
        shutil.copy(HERE / f"embeddings-v1.{suffix}", tmp_path / f"e.{suffix}")
    molecules.write_text("\n".join(SMILES[::-1]))
    assert "in another order" in cli.error("score", molecules, "--embeddings", tmp_path / "e.npy")
    np.save(tmp_path / "e.npy", np.eye(4))
    assert "another array" in cli.error("score", molecules, "--embeddings", tmp_path / "e.npy")


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_embeddings_from_elsewhere_are_matched_by_position(cli, tmp_path, rng, oracle, name):
    (path := tmp_path / name).write_text(
        "one\n\ntwo\nthree\n"
        if name == "a.txt"
        else "prompt,answer\n" + "a b c,d e f\n,\n" + "a b c,d e f\n" * 2
    )
    x = rng.normal(size=(5, 3))
    for rows, kept in ((3, [0, 1, 2]), (4, [0, 2, 3])):
        np.save(tmp_path / "e.npy", x[:rows])
        assert cli.score(path, "--embeddings", tmp_path / "e.npy") == (
            3,
            pytest.approx(oracle(x[kept])),
        )
    np.save(tmp_path / "e.npy", x)
    assert "has 5 rows, and the input has 4" in cli.error(
        "score", path, "--embeddings", tmp_path / "e.npy"
    )


@pytest.mark.parametrize("changed", [False, True])
def test_a_stopped_run_goes_on_and_reuses_nothing_stale(
    cli, molecules, tmp_path, monkeypatch, changed
):
    arguments = "embed", molecules, "--skip-bad", "-o"
    encode, calls = Fingerprints.encode, []

    def stopping(self, prepared):
        calls.append(len(prepared))
        if len(calls) == 3:
            raise SystemExit(137)
        return encode(self, prepared)

    monkeypatch.setattr(Fingerprints, "chunk", 2)
    monkeypatch.setattr(Fingerprints, "encode", stopping)
    output = tmp_path / "e.npz"
    assert cli.run(*arguments, output).exit_code == 137
    assert not output.exists()
    molecules.write_text("C" * changed + molecules.read_text())
    result = cli.json(*arguments, output)
    assert (result["resumed"], len(calls)) == ((1, 5) if changed else (3, 4))
    cli.json(*arguments, whole := tmp_path / "whole.npz")
    np.testing.assert_equal(*(dict(np.load(path)) for path in (output, whole)))
    assert {path.name for path in tmp_path.iterdir()} == {"a.smi", "e.npz", "whole.npz"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "modules.json",
            [{"idx": 0, "name": "0", "path": "", "type": "own.Model"}],
            "code of its own",
        ),
        (
            "config.json",
            {"model_type": "own", "auto_map": {"AutoModel": "own.Model"}},
            "code of its own",
        ),
        (
            "config.json",
            {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}},
            "does not work",
        ),
        ("2_Dense/pytorch_model.bin", "", "pickled"),
    ],
)
def test_a_models_own_code_is_never_run(cli, tmp_path, name, content, message):
    (model := tmp_path / "model" / "2_Dense").mkdir(parents=True)
    (model.parent / "model.safetensors").touch()
    (model.parent / name).write_text(json.dumps(content))
    (model.parent / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    (path := tmp_path / "a.txt").write_text("some text")
    assert message in cli.error("score", path, "--embed", model.parent)
    assert not (tmp_path / "ran").exists()


def test_bad_requests_are_named(cli, molecules, tmp_path):
    np.save(numbers := tmp_path / "x.npy", np.eye(3))
    assert ".npz, .npy" in cli.error("embed", molecules, "-o", tmp_path / "e.csv")
    (tmp_path / "e.npy.json").write_text("{}")
    assert "is not diversa's" in cli.error("embed", molecules, "-o", tmp_path / "e.npy")
    assert "one of the inputs" in cli.error("embed", numbers, "-o", numbers)
    assert "need no embedding" in cli.error("embed", numbers, "-o", tmp_path / "e.npz")
    assert "holds numbers" in cli.error("score", numbers, "--embed", "any")
    assert "text or images" in cli.error("score", molecules, "--embed", "any")
