import csv
import inspect
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import diversa as dv
from diversa.storage import _embeddings

TEXTS = ["red fox", "red fox", "blue whale swims", "a hen", "the hen, a fox", "green frog"] * 3


@pytest.fixture
def table(tmp_path, rng):
    """A file, and the frame that it was written from."""
    frame = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("abc"))
    frame["rating"] = rng.integers(1, 9, 40)
    frame["topic"] = ["x", "y"] * 20
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv", frame


@pytest.fixture
def texts(tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "stars": range(len(TEXTS), 0, -1), "zip": "007"})
    frame.to_csv(tmp_path / "texts.csv", index=False)
    return tmp_path / "texts.csv"


def plain(result):
    return result.to_dict() if hasattr(result, "to_dict") else np.asarray(result).tolist()


def assert_same(first, second):
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        first, second = list(first.values()), list(second.values())
    if isinstance(first, list):
        for one, other in zip(first, second, strict=True):
            assert_same(one, other)
    elif isinstance(first, float):
        assert first == pytest.approx(second, rel=1e-6, abs=1e-9)
    else:
        assert first == second


# Each takes the samples, and a function from a column's name to what stands for that column.
CALLS = {
    "vendi": lambda x, column: dv.vendi(x, weights=column("rating")),
    "spectrum": lambda x, column: dv.spectrum(x, kernel="rbf", weights=column("rating")),
    "by_group": lambda x, column: dv.by_group(x, column("topic"), weights=column("rating")),
    "rarity": lambda x, column: dv.rarity(x, weights=column("rating")),
    "modes": lambda x, column: dv.modes(x, 2, weights=column("rating")),
    "reweight": lambda x, column: dv.reweight(x),
    "duplicates": lambda x, column: dv.duplicates(x),
    "select": lambda x, column: dv.select(x, 6, quality=column("rating"), groups=column("topic")),
    "clusters": lambda x, column: dv.clusters(x, 3, weights=column("rating")),
    "saturation": lambda x, column: dv.saturation(x),
    "compare": lambda x, column: dv.compare({"a": x, "b": x}, reference=x, resamples=5),
    "conditional_vendi": lambda x, column: dv.conditional_vendi(x, column("topic")),
    "information_vendi": lambda x, column: dv.information_vendi(x, column("topic")),
    "quality_vendi": lambda x, column: dv.quality_vendi(x, column("rating")),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CALLS)
def test_a_dataset_and_its_column_names_give_what_the_arrays_give(name, table):
    path, frame = table
    from_arrays = CALLS[name](frame[list("abc")].to_numpy(), lambda column: list(frame[column]))
    from_dataset = CALLS[name](dv.read(path, column=list("abc"), kind="numbers"), str)
    assert_same(plain(from_dataset), plain(from_arrays))


def test_every_function_on_samples_is_tried_with_a_dataset():
    for name, function in inspect.getmembers(dv, inspect.isfunction):
        if "samples" in inspect.signature(function).parameters:
            assert name in CALLS


def test_a_named_column_is_no_sample_in_that_call(table, oracle):
    path, frame = table
    data = dv.read(path, kind="numbers")
    assert dv.vendi(data) == pytest.approx(oracle(frame[[*"abc", "rating"]]))
    weighted = oracle(frame[list("abc")], weights=frame["rating"])
    assert dv.vendi(data, weights="rating") == pytest.approx(weighted)


def test_a_dataset_shows_its_samples_and_columns(texts):
    data = dv.read(texts, column="text")
    assert (len(data), data.kind, data.samples) == (18, "text", TEXTS)
    assert data["stars"].tolist() == list(range(18, 0, -1))
    assert data["zip"] == ["007"] * 18
    assert repr(data) == f"Dataset({str(texts)!r}, kind='text', n_samples=18)"
    assert dv.vendi(data) == dv.vendi(TEXTS)
    with pytest.raises(KeyError, match="no column 'star'. It has: text, stars, zip"):
        data["star"]


def test_taken_rows_are_written_whole_and_never_over_the_input(texts, tmp_path):
    data = dv.read(texts, column="text")
    taken = data.take([9, 4, 2]).take([1, 2])
    assert (taken.samples, taken["stars"].tolist()) == ([TEXTS[4], TEXTS[2]], [14, 16])
    taken.write(tmp_path / "some.csv")
    with open(tmp_path / "some.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["text", "stars", "zip"], [TEXTS[4], "14", "007"], [TEXTS[2], "16", "007"]]
    with pytest.raises(dv.InputError, match="one of the inputs"):
        taken.write(texts)
    with pytest.raises(dv.InputError, match="row numbers from 0 to 17"):
        data.take([18])


def test_a_file_that_changed_after_it_was_read_is_refused(texts, tmp_path):
    picks = dv.read(texts, column="text").take([1])
    texts.write_text("text\nother\nrows\n")
    with pytest.raises(dv.InputError, match="has changed"):
        picks.write(tmp_path / "some.csv")


def test_shards_are_scored_in_memory_that_does_not_grow(tmp_path, rng, oracle):
    x = rng.normal(size=(4000, 32))
    for i in range(24):
        np.save(tmp_path / f"{i:02}.npy", x)

    def peak(count):
        tracemalloc.start()
        score = dv.vendi(dv.read(sorted(tmp_path.glob("*.npy"))[:count]))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert score == pytest.approx(oracle(x))
        return most

    peak(2)  # imports
    assert peak(24) < peak(4) + x.nbytes


def test_a_checkpoint_resumes_from_python(tmp_path, rng, oracle):
    x, paths = rng.normal(size=(90, 4)), [tmp_path / f"{i}.npy" for i in range(3)]
    for path, part in zip(paths, np.split(x, 3), strict=True):
        np.save(path, part)
    dv.vendi(dv.read(paths[:2]), checkpoint=tmp_path / "run.npz")
    data = dv.read(paths)
    assert dv.vendi(data, checkpoint=tmp_path / "run.npz") == pytest.approx(oracle(x))
    assert any("took 2 shards" in note for note in data.notes)


def test_an_accumulator_takes_datasets_and_names_a_bad_row(table, tmp_path, oracle):
    path, frame = table
    total = dv.Accumulator()
    total.update(dv.read(path), weights="rating")
    assert total.spectrum().vendi() == pytest.approx(oracle(frame[[*"abc"]], 1, frame["rating"]))
    (tmp_path / "zero.csv").write_text("a,b,c\n1.5,2,3\n0,0,0\n")
    with pytest.raises(dv.InputError, match="zero.csv: line 3"):
        total.update(dv.read(tmp_path / "zero.csv"))
    assert total.n_samples == 40


@pytest.fixture
def two_models(tmp_path, rng):
    """The same molecules' fingerprints, as saved, and as if another model had made them."""
    pytest.importorskip("rdkit")
    (tmp_path / "m.smi").write_text("\n".join("C" * n + "O" for n in range(1, 11)))
    dv.read(tmp_path / "m.smi").embed(path=tmp_path / "a.npz")
    saved = _embeddings.load(str(tmp_path / "a.npz"))
    saved.header["embedding"]["model"] = "another"
    _embeddings.save(str(tmp_path / "b.npz"), saved)
    return [dv.read(tmp_path / "m.smi", embeddings=tmp_path / f"{name}.npz") for name in "ab"]


def test_rows_of_two_models_are_not_compared(two_models, tmp_path):
    first, second = two_models
    total = dv.Accumulator()
    total.update(dv.read(tmp_path / "a.npz"))
    total.save(tmp_path / "total.npz")
    for call in (
        lambda: dv.compare({"a": first, "b": second}),
        lambda: dv.compare({"a": first, "b": first}, reference=second),
        lambda: dv.select(first, 2, chosen=second),
        lambda: dv.metrics.prdc(first, second),
        lambda: dv.vendi(dv.read([tmp_path / "a.npz", tmp_path / "b.npz"])),
        lambda: dv.Accumulator.load(tmp_path / "total.npz").update(dv.read(tmp_path / "b.npz")),
    ):
        with pytest.raises(dv.InputError, match="with another.*Embed both with one model"):
            call()


def test_abundances_keep_their_names_and_an_empty_site_has_no_number(tmp_path, cli):
    path = tmp_path / "plots.csv"
    path.write_text("plot,oak,elm\nnorth,5,5\nbare,0,0\nsouth,9,0\n")
    with pytest.warns(UserWarning, match="1 site: bare"):
        frame = dv.partition(dv.read(path, kind="abundance"), q=0).to_frame()
    assert frame["site"].tolist() == ["north", "bare", "south"]
    np.testing.assert_array_equal(frame["site_alpha"], [2, np.nan, 1])
    (scores,) = cli.json("hill", path, "-q", 0)["scores"]
    assert (scores["site_alpha"], scores["gamma"]) == ([2, None, 1], 2)


def test_the_first_example_gives_the_same_from_python_and_the_commands(
    shared, text_model, tmp_path, cli
):
    """Every 64th question, since the model takes a minute over all of them."""
    path, saved = tmp_path / "train.csv", tmp_path / "train.npz"
    pd.read_csv(shared / "banking77/train.csv")[::64].to_csv(path, index=False)
    data = dv.read(path).embed()
    picks = dv.select(data, 50)
    data.take(picks.indices).write(tmp_path / "python.csv")
    dv.report(data, tmp_path / "python.html")

    cli.json("embed", path, "-o", saved)
    given = [path, "--embeddings", saved]
    assert cli.score(*given) == (157, pytest.approx(dv.vendi(data), rel=1e-9))
    selection = cli.json("select", *given, "-k", 50, "-o", tmp_path / "command.csv")
    assert selection["indices"] == picks.indices.tolist()
    assert (tmp_path / "command.csv").read_bytes() == (tmp_path / "python.csv").read_bytes()
    page = cli.json("report", *given, "-o", tmp_path / "command.html")
    assert page["finding"] in (tmp_path / "python.html").read_text("utf-8")


def test_plain_lines_are_sequences_on_request(tmp_path, cli):
    sequences = ["ACGTACGTAC", "ACGTACGTAC", "TTTTGGGGCC"]
    (path := tmp_path / "reads.txt").write_text("\n".join(sequences))
    result = cli.json("score", path, "--kind", "sequences")
    assert (result["kind"], result["kernel"]) == ("sequences", "canonical")
    assert result["scores"][0]["vendi"] == pytest.approx(dv.vendi(sequences))
    assert dv.vendi(dv.read(path, kind="sequences")) == result["scores"][0]["vendi"]


def as_hugging_face(frame, folder=None):
    table = pytest.importorskip("datasets").Dataset.from_pandas(frame)
    if folder is None:
        return table
    table.save_to_disk(folder)
    return folder


TABLES = {
    "pandas": lambda frame, _: frame,
    "polars": lambda frame, _: pytest.importorskip("polars").from_pandas(frame),
    "arrow": lambda frame, _: pa.table(frame),
    "hugging face": lambda frame, _: as_hugging_face(frame),
    "saved": as_hugging_face,
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_scored_and_written_as_a_file_is(name, tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "stars": range(len(TEXTS), 0, -1)})
    data = dv.read(TABLES[name](frame, tmp_path / "saved"), column="text")
    assert dv.vendi(data, weights="stars") == dv.vendi(TEXTS, weights=frame["stars"])
    path = tmp_path / ("some.arrow" if name == "saved" else "some.parquet")
    data.take([4, 2]).write(path)
    written = dv.read(path, column="text")
    assert (written.samples, written["stars"].tolist()) == ([TEXTS[4], TEXTS[2]], [14, 16])


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_shards_are_scored_on_a_device(tmp_path, rng, oracle, monkeypatch, has_checkpoint):
    torch = pytest.importorskip("torch")
    rows, moved, from_numpy = rng.normal(size=(90, 4)), [], torch.from_numpy
    for i, part in enumerate(np.split(rows, 3)):
        np.save(tmp_path / f"{i}.npy", part)
    monkeypatch.setattr(torch, "from_numpy", lambda x: moved.append(len(x)) or from_numpy(x))
    checkpoint = tmp_path / "run.npz" if has_checkpoint else None
    score = dv.vendi(dv.read(tmp_path / "*.npy"), device="cpu:0", checkpoint=checkpoint)
    assert type(score) is float
    assert score == pytest.approx(oracle(rows))
    assert moved == [30, 30, 30]


def test_a_device_that_cannot_be_used_is_refused(table):
    pytest.importorskip("torch")
    with pytest.raises(dv.InputError, match="'cuda:99' is not available"):
        dv.spectrum(dv.read(table[0]), device="cuda:99")
    with pytest.raises(dv.InputError, match="device is for a Dataset"):
        dv.vendi(np.eye(2), device="cpu:0")


def test_a_measurement_is_shown_by_its_place_and_not_by_its_class(cli, tmp_path):
    rows = [f"{i + 0.5},{i * i + 0.25},{'MB'[i % 2]}" for i in [*range(8), 2]]
    (path := tmp_path / "cells.csv").write_text("\n".join(["radius,area,diagnosis", *rows]))
    cli.json("dedup", str(path), "--pairs", str(pairs := tmp_path / "pairs.csv"))
    assert pairs.read_text().splitlines()[1] == "8,2,1.0,line 10,line 4"
