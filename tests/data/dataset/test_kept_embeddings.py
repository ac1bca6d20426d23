"""Rows that are written keep their vectors, and a saved file serves for some of its rows."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import diversa as dv
from diversa import InputError
from diversa.data.dataset._dataset import view_of

TEXTS = [f"the {word} is here" for word in ("fox", "hen", "owl", "elk", "yak")]
FRAME = pd.DataFrame({"id": list("abcde"), "text": TEXTS})
ROWS = [4, 0, 3]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("in.csv", index=False)


def letters(texts):
    return np.array([list(text[4:7].encode()) for text in texts], np.float32).reshape(-1, 3)


def model_of(data):
    return view_of(data).samples().embedding


@pytest.mark.parametrize("source", ["own.npz", "own.npy", "foreign.npy", "foreign.parquet"])
@pytest.mark.parametrize("rows", [ROWS, [2, 2], [1]])
def test_written_rows_keep_their_vectors_and_their_model(source, rows):
    model = None
    if source.startswith("own"):
        model = model_of(dv.read("in.csv").embed(letters, path=source))
    np.save("foreign.npy", letters(TEXTS))
    FRAME[["id"]].assign(embedding=list(letters(TEXTS)))[::-1].to_parquet("foreign.parquet")
    (note,) = dv.read("in.csv", embeddings=source).take(rows).write("out.csv.gz")
    assert note.endswith(" out.embeddings.npz")
    beside = dv.read("out.csv.gz", embeddings="out.embeddings.npz")
    for data in beside, dv.read("out.embeddings.npz"):
        np.testing.assert_array_equal(data.samples, letters(TEXTS)[rows])
        assert model_of(data) == model


def test_no_rows_leave_an_empty_file_of_embeddings():
    dv.read("in.csv").embed(letters, path="e.npz")
    dv.read("in.csv", embeddings="e.npz").take([]).write("out.csv")
    assert np.load("out.embeddings.npz")["embeddings"].shape == (0, 3)
    assert not view_of(dv.read("out.embeddings.npz")).has_rows
    assert not view_of(dv.read("out.csv", embeddings="out.embeddings.npz")).has_rows


@pytest.mark.parametrize("has_texts", [True, False])
def test_a_folder_of_shards_has_one_file_beside_it(has_texts):
    frame = FRAME.assign(x=[0.5, 2.5, 1.5, 0.25, 3.5], y=0.1).drop(columns="id")
    frame = frame[["text"]] if has_texts else frame[["x", "y"]]
    frame[:2].to_csv("b.csv", index=False)
    frame[2:].to_csv("a.csv", index=False)
    np.save("e.npy", letters(TEXTS))
    dv.read(["b.csv", "a.csv"], embeddings="e.npy").take([4, 0, 3]).write("out.v2/")
    found = dv.read("out.v2/*", embeddings="out.v2.embeddings.npz").samples
    np.testing.assert_array_equal(found, letters(TEXTS)[[4, 3, 0]])


def test_chats_are_read_back_with_their_roles():
    chats = [
        [{"role": "user", "content": t}, {"role": "assistant", "content": "no"}] for t in TEXTS
    ]
    Path("in.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    dv.read("in.jsonl", role="user").embed(letters, path="e.npz")
    dv.read("in.jsonl", embeddings="e.npz").take(ROWS).write("out.jsonl")
    for path in "e.npz", "out.embeddings.npz":
        found = dv.read("out.jsonl", embeddings=path).samples
        np.testing.assert_array_equal(found, letters(TEXTS)[ROWS])


def test_images_are_known_by_their_bytes():
    os.mkdir("in")
    for shade in range(5):
        Image.new("L", (2, 2), shade).save(f"in/{shade}.png")
    dv.read("in").embed(lambda images: [[np.max(image), 1] for image in images], path="e.npz")
    dv.read("in", embeddings="e.npz").take(ROWS).write("out")
    for path in "e.npz", "out.embeddings.npz":
        assert dv.read("out", embeddings=path).samples[:, 0].tolist() == sorted(ROWS)


def test_the_file_beside_the_output_replaces_no_input():
    dv.read("in.csv").embed(letters, path="in.embeddings.npz")
    view = view_of(dv.read("in.csv", embeddings="in.embeddings.npz"))
    Path("old.embeddings.npz").touch()
    for output in "in.csv.gz", "in/", "old.csv":
        with pytest.raises(InputError, match="would replace the input"):
            view.check_output(output, ["old.embeddings.npz"])


@pytest.mark.parametrize("path", ["e.npz", "e.npy"])
def test_a_file_serves_for_some_of_its_texts_and_for_no_others(path):
    dv.read("in.csv").embed(letters, path=path)
    FRAME.iloc[[3, 1, 3]].to_csv("some.csv", index=False)
    found = dv.read("some.csv", embeddings=path).samples
    np.testing.assert_array_equal(found, letters(TEXTS)[[3, 1, 3]])
    Path("some.csv").write_text(f"text\n{TEXTS[2]}\nthe eel is here\n")
    with pytest.raises(InputError, match="no vector for some.csv: line 3"):
        len(dv.read("some.csv", embeddings=path))


def test_equal_texts_with_different_vectors_are_not_guessed_at():
    FRAME.iloc[[0, 1, 0]][["text"]].to_csv("in.csv", index=False)
    np.save("e.npy", np.eye(3))
    dv.read("in.csv", embeddings="e.npy").write("out.csv")
    found = dv.read("out.csv", embeddings="out.embeddings.npz").samples
    np.testing.assert_array_equal(found, np.eye(3))
    dv.read("out.csv").take([2, 1]).write("some.csv")
    with pytest.raises(InputError, match="different vectors for rows like some.csv: line 2"):
        len(dv.read("some.csv", embeddings="out.embeddings.npz"))
