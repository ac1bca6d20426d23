"""Rows are copied in constant memory, to one file or to a file for each shard, even if none."""

import csv
import gzip
import io
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import diversa as dv
from diversa import InputError
from diversa.data import _reading, _text
from diversa.data._output import shard_outputs
from diversa.data.dataset._dataset import opened, view_of
from diversa.data.formats import _json

TEXTS = [f"the {word} is here" for word in ("fox", "hen", "owl", "elk", "yak", "eel")]
FRAME = pd.DataFrame({"text": TEXTS, "label": list("ababab")})
X = np.random.default_rng(0).normal(size=(6, 3))
SAVE = {
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "split.json": lambda frame, path: frame.to_json(path, orient="split"),
    "columns.json": lambda frame, path: frame.to_json(path),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "txt": lambda frame, path: Path(path).write_text("".join(t + "\n" for t in frame.text)),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False, row_group_size=50),
    "feather": lambda frame, path: frame.reset_index(drop=True).to_feather(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def has_rows(source, **options):
    return view_of(dv.read(source, **options)).has_rows


def files_in(folder):
    return {p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file()}


# Streaming.


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "txt"])
@pytest.mark.parametrize("rows", [range(1, 400), range(399, 0, -1)])
def test_memory_does_not_follow_the_texts(suffix, rows):
    frame = pd.DataFrame({"text": [f"{i} " + "some words " * 5000 for i in range(400)]})
    SAVE[suffix](frame, f"in.{suffix}")
    kept = dv.read(f"in.{suffix}").take(list(rows))
    tracemalloc.start()
    kept.write(f"out.{suffix}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    SAVE[suffix](frame.iloc[list(rows)], "expected")
    assert Path(f"out.{suffix}").read_bytes() == Path("expected").read_bytes()
    assert peak < os.path.getsize("expected") / 3


def test_parquet_is_written_a_row_group_at_a_time(monkeypatch):
    monkeypatch.setattr(_reading, "CHUNK_BYTES", 2**14)
    frame = pd.DataFrame({"text": [f"{i} " + "some words " * 20 for i in range(600)]})
    frame["label"] = pd.Categorical(list("xyz") * 200, list("zyxw"), ordered=True)
    frame.index = pd.RangeIndex(7, 607, name="doc")
    frame[:250].to_parquet("a.parquet")
    frame[250:].to_parquet("b.parquet")
    dv.read("?.parquet").take(np.arange(1, 600, 2)).write("out.parquet")
    assert pq.read_metadata("out.parquet").num_row_groups > 4
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame[1::2])


def test_whole_records_are_not_parsed_again(monkeypatch):
    SAVE["jsonl"](pd.concat([FRAME] * 100), "in.jsonl")
    kept, decode, calls = dv.read("in.jsonl").take(np.arange(600)), _json._decode, []
    monkeypatch.setattr(_json, "_decode", lambda *text: calls.append(1) or decode(*text))
    kept.write("out.jsonl")
    assert len(calls) < 10


@given(st.text("aé\r\n", max_size=30), st.sampled_from(["utf-8", "cp1252", "utf-16-le"]))
def test_lines_are_the_same_wherever_a_block_ends(text, encoding):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_text, "_COPIED_BLOCK", 3)
        lines = _text.Decoded(lambda: io.BytesIO(text.encode(encoding)), None).utf8_lines(encoding)
        assert [line.decode() for line in lines] == list(io.StringIO(text, newline=""))


@pytest.mark.parametrize(
    "layout", ["{}\n", "  {} ,\n\n", "\N{NO-BREAK SPACE}{}\r\n", "\ufeff{}\n", "pretty"]
)
@pytest.mark.parametrize("field", ["text", "v"])
def test_json_lines_with_padding_or_line_breaks_give_the_right_records(layout, field):
    values = TEXTS if field == "text" else X.tolist()
    lines = [json.dumps({field: value}) + "\n" for value in values]
    for i in 2, 3:
        record = {field: values[i]}
        pretty = json.dumps(record, indent=1) + "\n"
        lines[i] = pretty if layout == "pretty" else layout.format(json.dumps(record))
    Path("in.jsonl").write_bytes("".join(lines).encode())
    dv.read("in.jsonl").take([3, 4, 2]).write("out.jsonl")
    written = json.loads("[" + Path("out.jsonl").read_text().replace("}\n{", "},{") + "]")
    assert written == [{field: values[i]} for i in (3, 4, 2)]


def test_a_blank_line_does_not_hide_two_vectors_on_one():
    a, b, c, d = (json.dumps({"v": row}) for row in X[:4].tolist())
    Path("in.jsonl").write_text(f"{a}\n{b} {c}\n{d}\n\n")
    dv.read("in.jsonl").take([3]).write("out.jsonl")
    assert Path("out.jsonl").read_text() == d + "\n"
    with pytest.raises(InputError, match="line 2 holds several samples"):
        dv.read("in.jsonl").take([2]).write("out.jsonl")


def test_json_lines_stream_after_a_long_first_line(monkeypatch):
    monkeypatch.delattr(_json, "_whole_text")
    SAVE["jsonl"](pd.DataFrame({"text": ["some words " * 300_000, *TEXTS]}), "in.json")
    assert len(dv.read("in.json")) == 7


def test_a_cell_of_several_megabytes_is_read_and_written():
    texts = [TEXTS[0], 'int main() {\n\treturn "a, b";\n}\n' * 100_000, TEXTS[1]]
    SAVE["csv"](pd.DataFrame({"path": list("abc"), "text": texts}), "in.csv")
    data = dv.read("in.csv", column="text")
    assert list(data.samples) == texts
    data.take([1, 2]).write("out.csv")
    assert pd.read_csv("out.csv").text.tolist() == texts[1:]


@pytest.mark.parametrize("separator", ",;\t")
def test_every_formula_is_counted_and_nothing_else(separator):
    formulas = ["=1+1", " @SUM(A1)", '-"a", b', "+x;y", "-1+2", "=é"]
    others = ["a,=b", "a;=b", "a\t=b", 'a"\n=b', "-1.5e-3", "-", "", "-12", "é"]
    cells = np.random.default_rng(0).choice(formulas + others, (200, 2))
    with open("in.csv", "w", newline="", encoding="utf-8") as file:
        rows = ([a, "some words here", b] for a, b in cells)
        csv.writer(file, delimiter=separator).writerows([["label", "text", "id"], *rows])
    (note,) = dv.read("in.csv", column="text").write("out.csv")
    assert f"run {np.isin(cells, formulas).sum()} cells" in note


# No rows.


@pytest.mark.parametrize("suffix", SAVE)
def test_no_rows_make_an_empty_file_that_is_known_as_one(suffix):
    SAVE[suffix](FRAME, f"in.{suffix}")
    assert has_rows(f"in.{suffix}")
    dv.read(f"in.{suffix}").take([]).write(out := f"out.{suffix}")
    assert not has_rows(out)
    assert not has_rows(out, column="text")
    if suffix in ("jsonl", "txt", "json"):
        assert Path(out).read_text() == ("[]\n" if suffix == "json" else "")
    elif suffix.endswith("json"):
        found = pd.read_json(out, orient=suffix.partition(".")[0])
        assert (list(found), len(found)) == (["text", "label"], 0)
    else:
        read = getattr(pd, "read_" + suffix.partition(".")[0], None)
        found = read(out) if read else pd.read_excel(out, engine="openpyxl")
        assert (list(found), len(found)) == (["text", "label"], 0)
    dv.read(out).take([]).write(f"again.{suffix}")
    assert Path(f"again.{suffix}").read_bytes() == Path(out).read_bytes()


@pytest.mark.parametrize(
    ("name", "save", "load"),
    [
        ("npy", np.save, np.load),
        ("npz", lambda p, x: np.savez(p, x=x, classes=[1, 2]), lambda p: np.load(p)["x"]),
        (
            "npz",
            lambda p, x: scipy.sparse.save_npz(p, scipy.sparse.csr_array(x)),
            scipy.sparse.load_npz,
        ),
        (
            "safetensors",
            lambda p, x: safetensors.numpy.save_file({"x": x}, p),
            lambda p: safetensors.numpy.load_file(p)["x"],
        ),
        ("csv", lambda p, x: pd.DataFrame(x).add_prefix("f").to_csv(p, index=False), pd.read_csv),
    ],
)
def test_no_rows_of_numbers_keep_their_width(name, save, load):
    save(f"in.{name}", X)
    assert has_rows(f"in.{name}")
    dv.read(f"in.{name}").take([]).write(f"out.{name}")
    assert load(f"out.{name}").shape == (0, 3)
    assert not has_rows(f"out.{name}")


def test_a_source_is_empty_only_if_all_its_files_are_whole_and_empty():
    Path("a.jsonl").touch()
    Path("b.csv").write_text("question,answer\n")
    np.save("c.npy", X[:0])
    assert not has_rows("?.*")
    assert not has_rows(FRAME[:0])
    SAVE["parquet"](FRAME, "d.parquet")
    assert has_rows("?.*")
    os.truncate("d.parquet", 100)
    Path("cut.json").write_text("[")
    Path("late.txt").write_text("\n" * 2**17 + "a text\n")
    for source in "?.*", "cut.json", "late.txt", ["a.jsonl", "gone.jsonl"]:
        with pytest.raises(InputError):
            _ = view_of(opened(source)).has_rows


def test_a_frame_of_no_rows_is_written():
    dv.read(FRAME[:0]).write("a.csv")
    dv.read(FRAME).take([]).write("b.csv")
    assert list(pd.read_csv("a.csv")) == list(pd.read_csv("b.csv")) == ["text", "label"]


# A shard for each shard.


def shards(suffix):
    parts = {"x/a": FRAME[:0], "x/b": FRAME[:2], "y/a": FRAME[2:4], "y/b": FRAME[4:]}
    for name, part in parts.items():
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        SAVE[suffix](part, f"in/{name}.{suffix}")
    return dv.read(f"in/*/*.{suffix}")


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv.gz", "parquet"])
@pytest.mark.parametrize("folder", ["out", "out/"])
def test_each_shard_gets_its_own_rows_under_its_own_name(suffix, folder):
    data = shards(suffix)
    data.write(folder)
    data.take([5, 0, 4]).write(folder)
    assert files_in("out") == files_in("in")
    assert list(dv.read(f"out/x/b.{suffix}")) == [TEXTS[0]]
    assert list(dv.read(f"out/y/b.{suffix}")) == [TEXTS[5], TEXTS[4]]
    assert not has_rows(f"out/?/a.{suffix}")
    assert sorted(os.listdir()) == ["in", "out"]


def test_a_shard_is_compressed_like_its_input_whatever_its_name():
    Path("a.csv").write_bytes(gzip.compress(b"text\na b c\n"))
    SAVE["parquet"](FRAME, "b.txt")
    for name in "a.csv", "b.txt":
        dv.read(name, column="text").take([]).write(f"{name}.out/")
    assert gzip.decompress(Path("a.csv.out/a.csv").read_bytes()) == b"text\n"
    assert pq.read_schema("b.txt.out/b.txt").names == ["text", "label"]


@pytest.mark.parametrize("years", [[1, 1, 1, 2, 2, 2], [1] * 6])
def test_a_hive_folder_stays_one(years):
    pq.write_to_dataset(pa.table({"text": TEXTS, "year": years}), "in", partition_cols=["year"])
    dv.read("in").take([0, 5]).write("out/")
    assert pq.read_table("out").to_pydict() == {"text": TEXTS[::5], "year": years[::5]}


@pytest.mark.parametrize("is_second_run", [False, True])
def test_a_failure_leaves_the_folder_as_it_was(is_second_run):
    data = shards("jsonl")
    if is_second_run:
        data.write("out")
    before = {name: Path(name).read_bytes() for name in files_in(".")}
    with pytest.MonkeyPatch.context() as patch:
        outcomes = iter([0, 0, 0, -1])
        patch.setattr(os, "fsync", lambda _: next(outcomes) and os.close(-1))
        with pytest.raises(InputError, match="^out.* cannot be written") as raised:
            data.take([0]).write("out")
    assert ".part" not in str(raised.value)
    assert {name: Path(name).read_bytes() for name in files_in(".")} == before
    assert os.path.exists("out") == is_second_run


@pytest.mark.parametrize(
    ("source", "folder", "cause"),
    [
        ("in/*/*", "in", "in/x/a.csv is one of the inputs"),
        ("in/x/*", "in/y", "in/y/b.csv is one of the inputs"),
        ("in/x/*", "in", "holds other files, such as x/"),
        ("in/x/*", "in/y/a.csv/", "is a file"),
        ("in/x/*", "gone/out/", "its folder does not exist"),
        (["in/x/b.csv"] * 2, "out/", "several inputs would be written to out/b.csv"),
        (FRAME, "out/", "has no name"),
    ],
)
def test_a_folder_that_will_not_do_is_refused_first(source, folder, cause):
    shards("csv")
    with pytest.raises(InputError, match=cause):
        view_of(dv.read(source)).check_output(folder, ["in/y/b.csv"])


def test_sites_that_are_no_records_are_not_written():
    Path("in.csv").write_text("species,pond,lake\noak,1,2\nash,3,4\n")
    for output in "out.csv", "out/":
        with pytest.raises(InputError, match="a site is no record"):
            dv.read("in.csv", kind="abundance").take([0]).write(output)


def test_outputs_are_named_without_opening_the_inputs():
    urls = ["memory://b/x/a.jsonl.gz?token=secret", "memory://b/y/a.jsonl"]
    assert shard_outputs(urls, "out") == ["out/x/a.jsonl.gz", "out/y/a.jsonl"]
    zipped = [f"zip://a.csv::memory://b/{name}.zip" for name in "xy"]
    assert shard_outputs(zipped, "out") == ["out/x.zip/a.csv", "out/y.zip/a.csv"]
    assert shard_outputs(["gone/a.csv"], "out") == ["out/a.csv"]
    assert os.listdir() == []
