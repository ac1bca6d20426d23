"""Whatever goes with the samples is joined to them by their key."""

import json
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import diversa as dv

TEXTS = [
    f"a {a} {b} was seen here" for a in ("red", "old", "wet") for b in ("fox", "hen", "owl", "bat")
]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}
KEYS = {
    "an id": {"id": range(100, 112)},
    "ids from 0": {"id": range(12)},
    "codes": {"sku": [f"{i:03}" for i in range(7, 19)]},
    "two columns": {"store": np.repeat(list("abc"), 4), "day": ["mon", "tue", "wed", "thu"] * 3},
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def weights(rng):
    return rng.uniform(0.1, 5, 12).round(3)


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("key", KEYS)
def test_a_side_file_in_another_order_is_joined_by_the_key(key, form, weights):
    keys = pd.DataFrame(KEYS[key])
    keys.assign(text=TEXTS).to_csv("a.csv", index=False)
    WRITERS[form](keys.assign(w=weights).sample(frac=1, random_state=1), f"w.{form}")
    score = dv.vendi(dv.read("a.csv", column="text"), weights=f"w.{form}")
    assert score == pytest.approx(dv.vendi(TEXTS, weights=weights))


@pytest.mark.parametrize("form", WRITERS)
def test_numbers_and_their_labels_are_joined_too(form, rng, weights):
    x, labels = rng.normal(size=(12, 8)), np.array(list("xxyyzxzzyxyy"))
    ids = pd.DataFrame({"id": rng.permutation(12) + 50})
    WRITERS[form](ids.join(pd.DataFrame(x).add_prefix("dim")), f"a.{form}")
    ids.assign(topic=labels).sort_values("id").to_csv("by.csv", index=False)
    ids.assign(w=weights)[::-1].to_csv("w.csv", index=False)
    data = dv.read(f"a.{form}")
    assert dv.by_group(data, "by.csv").within == pytest.approx(dv.by_group(x, labels).within)
    assert dv.vendi(data, weights="w.csv") == pytest.approx(dv.vendi(x, weights=weights))


def test_a_side_file_may_have_more_rows_but_no_fewer_and_no_repeats(weights):
    pd.DataFrame({"id": range(100, 112), "text": TEXTS}).to_csv("a.csv", index=False)
    side, data = pd.DataFrame({"doc": range(100, 112), "w": weights}), dv.read("a.csv")
    side = side.rename(columns={"doc": "doc_id"})
    pd.concat([pd.DataFrame({"doc_id": [7], "w": [9.5]}), side[::-1]]).to_csv("w.csv", index=False)
    assert dv.vendi(data, weights="w.csv") == pytest.approx(dv.vendi(TEXTS, weights=weights))
    side.replace({"doc_id": {103: 7}}).to_csv("w.csv", index=False)
    with pytest.raises(dv.InputError, match="w.csv lacks 1 of the ids in a.csv, such as '103'"):
        dv.vendi(data, weights="w.csv")
    side.replace({"doc_id": {103: 104}}).to_csv("w.csv", index=False)
    with pytest.raises(dv.InputError, match="the id '104' repeats"):
        dv.vendi(data, weights="w.csv")


@pytest.mark.parametrize("index", [range(12), pd.Index(range(1, 13), name="id"), TEXTS[::-1]])
def test_rows_that_were_taken_find_their_values_in_a_file_for_all_rows(index, weights, rng):
    pd.DataFrame({"text": TEXTS}, index).to_csv("a.csv")
    pd.DataFrame({"w": weights}, index).to_csv("w.csv")
    for rows in (rng.permutation(12), [7, 1, 4, 2]):
        score = dv.vendi(dv.read("a.csv", column="text").take(rows), weights="w.csv")
        assert score == pytest.approx(dv.vendi(np.array(TEXTS)[rows], weights=weights[rows]))


def texts_with(weights_file, **columns):
    pd.DataFrame({**columns, "text": TEXTS}).to_csv("a.csv", index=False)
    return dv.vendi(dv.read("a.csv", column="text"), weights=weights_file)


IDS, HOURS = np.arange(100, 112), pd.date_range("2024", periods=12, freq="h")
SIDE_FILES = {
    "a group's id beside the key": (
        {"id": IDS, "user_id": IDS % 3},
        lambda w: pd.DataFrame({"doc_id": IDS, "user_id": IDS % 3, "w": w})[::-1].to_csv(
            index=False
        ),
    ),
    "words beside the values": (
        {"id": IDS, "topic": list("ab") * 6},
        lambda w: pd.DataFrame({"id": IDS, "topic": list("ab") * 6, "w": w})[::-1].to_csv(),
    ),
    "no header": (
        {"id": IDS},
        lambda w: pd.DataFrame({"id": IDS, "w": w})[::-1].to_csv(index=False, header=False),
    ),
    "times in another spelling": (
        {"at": HOURS},
        lambda w: pd.DataFrame({"at": HOURS, "w": w})[::-1].to_json(
            orient="records", lines=True, date_format="iso"
        ),
    ),
    "codes that lost their zeros": (
        {"id": [f"{i:05}" for i in IDS]},
        lambda w: pd.DataFrame({"id": IDS, "w": w})[::-1].to_csv(index=False),
    ),
    "an index that a filter left": (
        {"id": IDS},
        lambda w: pd.DataFrame({"w": w}, range(0, 24, 2)).to_csv(),
    ),
}


@pytest.mark.parametrize("name", SIDE_FILES)
def test_a_side_file_finds_its_key_among_other_columns(name, weights):
    columns, written = SIDE_FILES[name]
    with open("side", "w") as file:
        file.write(written(weights))
    assert texts_with("side", **columns) == pytest.approx(dv.vendi(TEXTS, weights=weights))


def test_an_id_counts_for_more_than_an_index_that_was_left_over(rng, weights):
    pd.DataFrame({"id": IDS, "text": TEXTS}, rng.permutation(12)).to_csv("a.csv")
    pd.DataFrame({"id": IDS, "w": weights}, rng.permutation(12))[::-1].to_csv("w.csv")
    score = dv.vendi(dv.read("a.csv"), weights="w.csv")
    assert score == pytest.approx(dv.vendi(TEXTS, weights=weights))


@pytest.mark.parametrize(
    ("side", "problem"),
    [
        ({"sku": [*IDS[:0:-1], 7]}, "lacks 1 of the ids"),
        ({"sku": [*IDS[:0:-1], 101]}, "the id '101' repeats"),
        ({"sku": IDS + 50}, "differ in their column 'sku'"),
        ({"sku": IDS, "votes": IDS % 5}, "has the columns votes, w"),
        ({"": IDS[::-1] - 100}, "may match by index or by position"),
    ],
)
def test_a_side_file_that_is_unclear_never_goes_by_position(side, problem, weights):
    pd.DataFrame({**side, "w": weights}).to_csv("w.csv", index=False)
    with pytest.raises(dv.InputError, match=problem):
        texts_with("w.csv", sku=IDS)


def test_ids_alone_are_no_weights_and_a_bad_weight_names_its_file(weights):
    pd.DataFrame({"id": IDS}).to_csv("w.csv", index=False)
    with pytest.raises(dv.InputError, match="w.csv has the columns id. Give a file with one of"):
        texts_with("w.csv", id=IDS)
    pd.DataFrame({"id": IDS, "w": -weights}).to_csv("w.csv", index=False)
    with pytest.raises(dv.InputError, match="a.csv: line 2: its weights in w.csv is negative"):
        texts_with("w.csv", id=IDS)


def test_lines_of_an_id_and_a_label_are_a_table():
    ids = [f"doc{i}x" for i in range(12)]
    pd.DataFrame({"id": ids, "text": TEXTS}).to_csv("a.csv", index=False)
    with open("labels.txt", "w") as file:
        file.writelines(f"{ids[i]}\t{'ab'[i > 3]}\n" for i in reversed(range(12)))
    assert dv.by_group(dv.read("a.csv"), "labels.txt").sizes == {"a": 4, "b": 8}


def test_the_unnamed_index_of_a_series_is_no_id(rng, weights):
    series = pd.Series(weights, rng.permutation(12))
    assert texts_with(series, id=range(12)) == pytest.approx(dv.vendi(TEXTS, weights=weights))
    named = series.set_axis(pd.Index(IDS, name="id"))[::-1]
    assert texts_with(named, id=IDS) == pytest.approx(dv.vendi(TEXTS, weights=weights))


def test_conditions_keep_the_columns_whose_names_the_samples_have_too(rng):
    x, c = (pd.DataFrame(rng.normal(size=(12, 8))).add_prefix("dim") for _ in range(2))
    x.to_csv("x.csv", index=False)
    c.to_csv("c.csv", index=False)
    expected = dv.conditional_vendi(x.to_numpy(), c.to_numpy())
    assert dv.conditional_vendi(dv.read("x.csv"), "c.csv") == pytest.approx(expected)


def test_a_dataset_that_has_been_read_can_be_copied():
    data = dv.read(pd.DataFrame({"id": IDS, "text": TEXTS}))
    assert len(data) == 12
    assert pickle.loads(pickle.dumps(data))["id"].tolist() == IDS.tolist()


@pytest.mark.parametrize("spelling", ["{}.png", "{}", "data/photos/{}.png"])
def test_images_are_joined_by_their_file_names(rng, spelling):
    os.mkdir("photos")
    for name in ("1.png", "10.png", "2.png"):
        Image.fromarray(rng.integers(0, 255, (8, 8, 3), "u1")).save(f"photos/{name}")
    pd.DataFrame({"image_id": list(map(spelling.format, (1, 2, 10))), "q": [0.1, 0.9, 0.1]}).to_csv(
        "q.csv", index=False
    )
    assert dv.select(dv.read("photos"), 1, quality="q.csv").indices.tolist() == [2]


@pytest.mark.parametrize("form", ["npz", "parquet", "csv"])
def test_vectors_with_ids_are_joined_to_their_texts(form, rng):
    ids, x, order = np.arange(100, 112), rng.normal(size=(12, 8)), rng.permutation(12)
    pd.DataFrame({"id": ids, "text": TEXTS}).to_csv("a.csv", index=False)
    if form == "npz":
        np.savez("e.npz", ids=ids[order], vectors=x[order])
    else:
        WRITERS[form](pd.DataFrame({"id": ids, "embedding": x.tolist()}).iloc[order], f"e.{form}")
    data = dv.read("a.csv", embeddings=f"e.{form}")
    np.testing.assert_allclose(data.samples, x)
    assert any("matched by id" in note for note in data.notes)


@pytest.mark.parametrize("lines", [["1.5", "", "2.5", "3.5"], ["w", "1.5", '""', "2.5", "3.5"]])
def test_without_a_key_a_missing_value_is_never_a_skipped_row(lines):
    pd.DataFrame({"text": [*TEXTS[:3], None], "n": "a"}).to_csv("a.csv", index=False)
    with open("w.csv", "w") as file:
        file.write("\n".join(lines) + "\n")
    with pytest.raises(dv.InputError, match="w.csv: line . has no value, and its rows are matched"):
        dv.vendi(dv.read("a.csv", column="text"), weights="w.csv")


CALLS = {
    "vendi": lambda x, v: dv.vendi(x, weights=v),
    "quality_vendi": dv.quality_vendi,
    "by_group": lambda x, v: dv.by_group(x, v > 2).within,
    "rarity": lambda x, v: dv.rarity(x, groups=v > 2),
    "select": lambda x, v: dv.select(x, 3, quality=v, chosen=v > 4).indices,
    "clusters": lambda x, v: dv.clusters(x, 2, weights=v).shares,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("index", [range(12), list("abcdefghijkl"), pd.RangeIndex(50, 62)])
@pytest.mark.parametrize("opened", [pd.DataFrame, dv.read])
@pytest.mark.parametrize("columns", [None, list("xyz")])
def test_a_series_is_joined_to_a_frame_by_the_index(name, index, opened, columns, rng, weights):
    frame = pd.DataFrame(rng.normal(size=(12, 3)), index, columns)
    shuffled = pd.Series(weights, index).sample(frac=1, random_state=0)
    assert CALLS[name](opened(frame), shuffled) == pytest.approx(CALLS[name](frame, weights))


def test_a_series_that_only_counts_its_rows_is_not_guessed_at(rng, weights):
    frame = pd.DataFrame(rng.normal(size=(24, 3)))
    with pytest.raises(dv.InputError, match="may match by index or by position"):
        dv.vendi(frame[:12][::-1], weights=pd.Series(weights))
    assert dv.vendi(frame[::2], weights=pd.Series(weights)) == dv.vendi(frame[::2], weights=weights)
    assert dv.vendi(frame[1:12:2], weights=pd.Series(weights)) == dv.vendi(
        frame[1:12:2], weights=weights[1::2]
    )
    filtered = pd.Series(weights, range(0, 24, 2))
    assert dv.vendi(frame[:12], weights=filtered) == dv.vendi(frame[:12], weights=weights)


def test_a_folder_named_like_a_column_changes_nothing_and_a_file_asks(rng, weights):
    table = pd.DataFrame(rng.normal(size=(12, 3)), columns=list("abc")).assign(rating=weights)
    table.to_csv("a.csv", index=False)
    expected = dv.select(table[list("abc")], 5, quality=weights).indices.tolist()
    os.mkdir("rating")
    assert dv.select(dv.read("a.csv"), 5, quality="rating").indices.tolist() == expected
    os.rmdir("rating")
    np.savetxt("rating", weights)
    for call in (
        lambda d: dv.select(d, 5, quality="rating"),
        lambda d: dv.vendi(d, weights="rating"),
    ):
        with pytest.raises(dv.InputError, match="both a column of a.csv and a file. Pass ./rating"):
            call(dv.read("a.csv"))
    picks = dv.select(dv.read("a.csv", exclude="rating"), 5, quality="./rating")
    assert picks.indices.tolist() == expected


def write_questions(rows):
    with open("qa.jsonl", "w") as file:
        file.writelines(json.dumps({"question": q, "answer": a}) + "\n" for q, a in rows)
    return dv.read("qa.jsonl")


def test_the_rows_of_a_table_do_not_depend_on_a_call():
    rows = list(zip(TEXTS, TEXTS[:2] * 6, strict=True))
    data = write_questions([*rows[:3], ("", ""), *rows[3:], rows[0]])
    before = len(data), data["answer"], data.notes
    assert dv.by_group(data, "answer").sizes == {TEXTS[0]: 7, TEXTS[1]: 6}
    assert (len(data), data["answer"], data.notes) == before
    assert data.take(dv.duplicates(data).keep)["question"] == TEXTS
    with pytest.raises(dv.InputError, match="the samples are unclear"):
        _ = data.samples


def test_a_call_cannot_skip_a_row_that_the_dataset_counts():
    data = write_questions([*zip(TEXTS, TEXTS[:2] * 6, strict=True), ("", TEXTS[0])])
    with pytest.raises(dv.InputError, match="line 13 has no usable text.*column="):
        dv.rarity(data, groups="answer")
    assert len(dv.rarity(dv.read("qa.jsonl", column="question"), groups="answer")) == 12


def test_texts_and_their_columns_are_parsed_once(weights):
    pd.DataFrame({"text": TEXTS, "topic": list("ab") * 6, "w": weights}).to_csv(
        "a.csv", index=False
    )
    data = dv.read("a.csv", column="text")
    score = dv.vendi(data)
    os.remove("a.csv")
    assert dv.vendi(data) == score
    assert dv.by_group(data, "topic", weights="w").sizes == {"a": 6, "b": 6}
    assert dv.duplicates(data).redundant == 0


def test_some_rows_of_a_similarity_matrix_are_not_written(cli):
    np.save("k.npy", np.eye(3))
    assert "would be none" in cli.error("dedup", "k.npy", "--kernel", "precomputed", "-o", "o.npy")
    assert not os.path.exists("o.npy")


def test_a_column_that_is_read_later_has_a_cell_for_each_element_of_a_record():
    notes = [f"{i} " * 2000 for i in range(3)]  # too long to be kept beside the texts
    answers = [TEXTS[:2], TEXTS[2:5], TEXTS[5:6]]
    pd.DataFrame({"n": [5, 6, 7], "note": notes, "answers": answers}).to_parquet("a.parquet")
    data = dv.read("a.parquet", column="answers.*")
    assert data["note"] == [notes[i] for i in (0, 0, 1, 1, 1, 2)]


def test_the_cells_of_a_long_table_are_those_of_its_rows(monkeypatch, rng):
    monkeypatch.setattr("diversa.data.formats._delimited._STRETCH", 3000)
    codes = [f"{i % 13:03}" for i in range(9000)]
    lines = [
        f"{code},{a:.4f},{b:.4f}" for code, (a, b) in zip(codes, rng.random((9000, 2)), strict=True)
    ]
    lines[7000:7000] = [",,", "label,a,b"]
    with open("a.csv", "w") as file:
        file.write("\n".join(["label,a,b", *lines]))
    assert dv.read("a.csv")["label"] == codes
