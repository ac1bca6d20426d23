"""A batch against a corpus and against itself, and duplicates within groups."""

import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import diversa as dv


def texts(rng, n):
    letters = list("abcdefghijklmnopqrstuvwxyz")
    originals = [["".join(w) for w in rng.choice(letters, (70, 6))] for _ in range(n // 4)]
    rows = [list(originals[i]) for i in rng.integers(len(originals), size=n)]
    for row in rows[::2]:
        row[rng.integers(15, 55)] = "".join(rng.choice(letters, 6))
    return [" ".join(row) for row in rows]


def vectors(rng, n):
    x = rng.normal(size=(n // 4, 24))[rng.integers(n // 4, size=n)]
    x[::2] += 0.12 * rng.normal(size=x[::2].shape)
    return x


def counts(rng, n):
    return rng.integers(3, size=(n, 3))


def some(samples, rows):
    return [samples[i] for i in rows] if isinstance(samples, list) else samples[rows]


@pytest.mark.usefixtures("in_parts")
@pytest.mark.parametrize("make", [texts, vectors, counts])
def test_one_call_keeps_what_two_calls_keep(make, rng):
    every = make(rng, 160)
    corpus, batch = every[:25], every[25:]
    first = dv.duplicates(batch, against=corpus)
    second = dv.duplicates(some(batch, first.keep), threshold=first.threshold)
    found = dv.duplicates(batch, against=corpus, within=True, preview=True)
    assert min(first.redundant, second.redundant, len(second.keep)) > 0
    assert found.keep.tolist() == first.keep[second.keep].tolist()
    assert found.leaks.tolist() == first.leaks.tolist()
    repeats = second.match >= 0
    assert (found.match[first.keep[repeats]] == first.keep[second.match[repeats]]).all()
    assert (found.threshold, found.redundant, True) in found.alternatives


@pytest.mark.usefixtures("in_parts")
@pytest.mark.parametrize("make", [texts, vectors, counts])
@pytest.mark.parametrize("n_groups", [3, 40])
def test_groups_keep_what_a_call_for_each_keeps(make, n_groups, rng):
    samples, groups = make(rng, 300), rng.integers(n_groups, size=300)
    found, expected = dv.duplicates(samples, groups=groups.astype(str)), np.full(300, -1)
    for rows in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        match = dv.duplicates(some(samples, rows), threshold=found.threshold).match
        expected[rows] = np.where(match < 0, -1, rows[match])
    assert found.match.tolist() == expected.tolist()
    assert 0 < found.redundant < dv.duplicates(samples).redundant


def test_a_large_group_and_a_named_kernel_stay_within_the_groups(rng):
    x = np.repeat(rng.normal(size=(1500, 16)), 3, axis=0) + 1e-3 * rng.normal(size=(4500, 16))
    found = dv.duplicates(x, groups=np.tile([0, 1, 0], 1500), kernel="cosine")
    assert np.flatnonzero(found.match >= 0).tolist() == list(range(2, 4500, 3))


def test_pictures_are_compared_within_their_folders(tmp_path, rng):
    image = Image.fromarray(rng.integers(0, 256, (8, 8, 3), "uint8")).resize((64, 64))
    for name in ("a/1.png", "a/2.jpg", "b/3.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name)
    assert dv.duplicates(dv.read(tmp_path), groups="folder").match.tolist() == [-1, 0, -1]


def test_another_set_counts_for_every_group_unless_it_has_groups_too():
    batch = pd.DataFrame({"text": ["a red fox", "a red fox", "a wet hen"], "shop": list("xyy")})
    corpus = pd.DataFrame({"text": ["A red fox!"], "shop": ["y"]})
    assert dv.duplicates(batch, against=corpus, groups="shop").keep.tolist() == [0, 2]
    assert dv.duplicates(batch, against=corpus[["text"]], groups="shop").keep.tolist() == [2]


@pytest.mark.parametrize("make", [texts, vectors])
def test_an_empty_corpus_and_a_batch_with_nothing_new_are_fine(make, rng):
    batch = make(rng, 40)
    assert dv.duplicates(batch, against=batch[:0], preview=True).redundant == 0
    found = dv.duplicates(batch, against=batch[:0], within=True)
    assert found.keep.tolist() == dv.duplicates(batch).keep.tolist()
    assert dv.duplicates(batch, against=batch, within=True, preview=True).redundant == 40


def test_day_after_day_the_command_adds_what_is_new(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/0.csv").write_text("id,text\n")
    days = [["a red fox", "A red fox!", "a wet hen"], ["a wet hen", "an old oak"], ["an old oak"]]
    printed = []
    for day, rows in enumerate(days, 1):
        pd.DataFrame({"id": range(len(rows)), "text": rows}).to_csv("batch.csv", index=False)
        options = "--against", "corpus/*.csv", "--within", "--pairs", f"pairs{day}.csv"
        printed.append(cli.run("dedup", "batch.csv", *options, "-o", f"corpus/{day}.csv").stdout)
    assert dv.read("corpus/*.csv").samples == ["a red fox", "a wet hen", "an old oak"]
    for share, lines in zip(("66.7%", "50.0%", "0.0%"), printed, strict=True):
        assert f"\n{share} of the samples are new" in lines
    assert "1 of 2 samples: 1 as repeats of corpus/*.csv, and 0 of earlier ones" in printed[1]
    assert [pd.read_csv(f"pairs{day}.csv").match_in[0] for day in (1, 2)] == ["input", "against"]


def test_by_names_the_groups(cli, tmp_path):
    frame = pd.DataFrame(
        {"text": ["a red fox"] * 3, "prompt": ["say a beast", "say a hue", "say a hue"]}
    )
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    assert cli.json("dedup", path, "--by", "prompt")["match"] == [-1, -1, 1]


@pytest.mark.usefixtures("in_parts")
def test_texts_on_disk_are_the_same_texts(tmp_path, rng):
    rows = texts(rng, 300)
    (path := tmp_path / "a.txt").write_text("\n".join(rows))
    data = dv.read(path)
    assert dv.duplicates(data).match.tolist() == dv.duplicates(rows).match.tolist()
    assert pickle.loads(pickle.dumps(data)).samples == data.samples == rows
    assert data.take([299, 0, 200]).samples == [rows[299], rows[0], rows[200]]


NOTICE = (
    "This file is free software, and you may share it or change it as its licence allows you to."
)
ORDER = (
    "Please transfer {} dollars from my savings account to my landlord before the end of the month."
)


@pytest.mark.parametrize(
    ("corpus", "batch"),
    [
        ([ORDER.format(7)], [ORDER.format(20), ORDER.format(31)]),
        (["#include <asm-generic/div64.h>"], ["int a;\n#include <asm-generic/div64.h>\nint b;"]),
        ([NOTICE], [f"{NOTICE}\nDriver for {x} cards" for x in ("ab", "cd", "ef", "gh", "ij")]),
    ],
)
def test_a_row_that_only_recurs_in_new_ones_is_a_leak_but_no_repeat_of_a_corpus(corpus, batch):
    assert dv.duplicates(batch, against=corpus).redundant == len(batch)
    assert dv.duplicates(batch, against=corpus, within=True).redundant == 0


def test_a_corpus_row_is_found_inside_a_new_one():
    found = dv.duplicates([f"As I said: {ORDER.format(7)}"], against=[ORDER.format(7)], within=True)
    assert found.leaks.tolist() == [[0, 0]]


def test_a_new_answer_is_new_though_the_batch_has_a_further_column():
    old = pd.DataFrame({"prompt": [ORDER.format(7)], "response": ["It is done now."]})
    new = old.assign(response="I cannot do that.", score=0.5)
    assert dv.duplicates(new, against=old, within=True).redundant == 0


def test_a_column_that_is_empty_in_the_first_shard_tells_later_rows_apart(tmp_path):
    asked = {"question": "Who wrote it, do you know?", "answer": "It was Mr Smith"}
    for name, contexts in (("0", [""]), ("1", [NOTICE, ORDER])):
        frame = pd.DataFrame([asked | {"context": context} for context in contexts])
        frame.to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True)
    assert dv.duplicates(dv.read(tmp_path / "*.jsonl")).redundant == 0


def test_yesterdays_rows_bring_their_vectors_and_their_words(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "none.npy").touch()
    days = [[ORDER.format(7)], [ORDER.format(8), ORDER.format(7).upper()]]
    for day, (rows, against) in enumerate(zip(days, ("none.npy", "kept0.csv"), strict=True)):
        pd.DataFrame({"text": rows}).to_csv("batch.csv", index=False)
        dv.read("batch.csv").embed(lambda texts: np.ones((len(texts), 16)), path=f"{day}.npz")
        options = "--embeddings", f"{day}.npz", "--against", against, "--within"
        assert cli.json("dedup", "batch.csv", *options, "-o", f"kept{day}.csv")["keep"] == [0]


def test_a_bare_answer_makes_no_copy_without_the_cells_beside_it(cli, tmp_path):
    columns = {"id": range(6), "answer": list("AAAABB"), "guess": list("ABCAAB")}
    pd.DataFrame(columns).to_csv(path := tmp_path / "a.csv", index=False)
    assert dv.duplicates(dv.read(path)).match.tolist() == [-1, -1, -1, 0, -1, -1]
    assert cli.json("dedup", path)["redundant"] == 1
