import gzip
import io
import json
import pickle
import struct
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import scipy.sparse as sp
import torch

X = np.random.default_rng(0).integers(-200, 200, (300, 6)) / 8  # exact in every float type
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(id=range(300), text="a b", label=1)
LISTS = pd.DataFrame({"id": range(300), "score": 0.5, "embedding": X.tolist()})


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def arrow_stream(file):
    table = pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(-1, 2, 3))})
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=70)


def as_json(value):
    return json.dumps(value).encode()


BINARY = {
    "npy": lambda: written(lambda f: np.save(f, X)),
    "npy of images": lambda: written(lambda f: np.save(f, X.reshape(-1, 2, 3).astype(">f2"))),
    "npy by columns": lambda: written(lambda f: np.save(f, np.asfortranarray(X))),
    "npy appended": lambda: written(lambda f: [np.save(f, part) for part in np.split(X, 3)]),
    "npz": lambda: written(lambda f: np.savez(f, y=np.arange(300), x=X, names=np.array([None]))),
    "npz compressed": lambda: written(lambda f: np.savez_compressed(f, X)),
    "npz sparse": lambda: written(lambda f: sp.save_npz(f, sp.csc_array(X))),
    "safetensors": lambda: safetensors.numpy.save({"ids": np.arange(300), "x": X.astype("f4")}),
    "bfloat16": lambda: safetensors.torch.save({"x": torch.tensor(X).bfloat16()}),
    "idx": lambda: b"\0\0\x0d\x03" + struct.pack(">3I", 300, 3, 2) + X.astype(">f4").tobytes(),
    "parquet": lambda: FRAME.to_parquet(row_group_size=70),
    "parquet with an index": lambda: FRAME.set_index(pd.Index(X[:, 0], name="t")).to_parquet(),
    "parquet of lists": LISTS.to_parquet,
    "parquet of strings": LISTS.astype(str).to_parquet,
    "parquet of structs": lambda: pd.DataFrame({"s": LISTS.to_dict("records")}).to_parquet(),
    "arrow file": lambda: written(lambda f: pa.feather.write_feather(FRAME, f, chunksize=70)),
    "arrow stream": lambda: written(arrow_stream),
    "xlsx": lambda: written(lambda f: FRAME.to_excel(f, startrow=2, startcol=1)),
    "xlsx from pandas": lambda: written(pd.DataFrame(X).to_excel),
    "xlsx with two-level labels": lambda: written(
        pd.concat(
            {"a": pd.DataFrame(X, [np.arange(300) // 5, np.arange(300) % 5])}, axis=1
        ).to_excel
    ),
    "parquet of tokens": LISTS.rename(columns={"embedding": "e_target"})
    .assign(input_ids=[[5, 7]] * 300, attention_mask=[[1, 1]] * 300)
    .to_parquet,
    "json of replies": lambda: as_json(
        [{"status": 200, "tags": [], "data": [{"v": v}]} for v in X.tolist()]
    ),
    "json of lists": lambda: as_json(X.tolist()),
    "json under a key": lambda: as_json({"model": "m", "embeddings": X.tolist()}),
    "json from an api": lambda: as_json({"data": LISTS.to_dict("records"), "usage": {"n": 1}}),
    "json of columns": lambda: as_json(FRAME.to_dict("list")),
    "json of numbered columns": lambda: pd.DataFrame(X).to_json().encode(),
    **{
        f"json {orient}": lambda orient=orient: FRAME.to_json(orient=orient).encode()
        for orient in ("columns", "index", "records", "split", "table")
    },
}
FILES = BINARY | {
    "csv": lambda: FRAME.to_csv().encode(),
    "jsonl": lambda: LISTS.to_json(orient="records", lines=True).encode(),
    "jsonl of lists": lambda: b"\n".join(as_json(row) for row in X.tolist()),
}


@pytest.fixture
def file(tmp_path):
    def write(content, name="data"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("diversa.data._reading.CHUNK_BYTES", 4000)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("way", ["plain", "gzipped", "piped", "in small chunks"])
def test_every_format_gives_the_same_score(cli, oracle, file, request, name, way):
    content = FILES[name]()
    if way == "in small chunks":
        request.getfixturevalue("small_chunks")
    if way == "piped":
        result = cli.cosine("-", stdin=content)
    else:
        result = cli.cosine(file(gzip.compress(content) if way == "gzipped" else content))
    assert result == (300, pytest.approx(oracle(X), rel=1e-6))


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("gzipped", [False, True])
def test_a_truncated_file_is_called_so(cli, file, name, gzipped):
    content = gzip.compress(BINARY[name]()) if gzipped else BINARY[name]()
    assert "data: " in (message := cli.error("score", file(content[: len(content) * 4 // 5])))
    assert "truncated" in message


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_a_score_or_one_error(cli, file, rng, name):
    whole = FILES[name]()
    for _ in range(6):
        content = bytearray(whole)
        for at in (rng.integers(0, 130), rng.integers(len(whole)), -rng.integers(1, 200)):
            content[at] = rng.integers(256)
        assert cli.run("score", file(content)).exit_code in (0, 2)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a user's file was unpickled",)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(Trap()),
        pickle.dumps(X, protocol=0),
        gzip.compress(pickle.dumps(Trap())),
        written(lambda f: np.save(f, np.array([Trap()]))),
        written(lambda f: np.savez(f, np.array([Trap()]))),
        written(lambda f: torch.save(torch.ones(2, 2), f)),
    ],
    ids=range(6),
)
def test_a_pickle_is_refused_unopened(cli, file, content):
    assert "pickle" in cli.error("score", file(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"[]", "no rows"),
        (written(lambda f: np.save(f, X[:0])), "no rows"),
        (FRAME[:0].to_parquet(), "no rows"),
        (written(lambda f: np.save(f, X[:, 0])), "single vector"),
        (written(lambda f: np.savez(f, train=X, test=X)), "--column"),
        (bytes(range(256)) * 9, "format is unknown"),
        (b"[[1, 2], [3, 4], [5]]", "ragged: item 2"),
        (b'{"v": [1, 2]}\n\n{"v": [1, null]}', "line 3"),
        (b'{"a": 1.5}\n{"a": 1.5,,}\n', "line 2 is not valid JSON"),
        (b'{"a": [1, 2], "b": [3, 5]}', "may name columns or samples"),
        (b'{"a": 1.5}\n' * 300 + b'{"a": 1.5, "b": 2}', "line 301 has a number under 'b'"),
        (b"[" * 100_000, "nested too deeply"),
        (pd.DataFrame({"v": [*X.tolist(), [1.0] * 5, [1.0] * 7]}).to_parquet(), "ragged: row 300"),
        (pd.DataFrame({"v": [*X.tolist(), None]}).to_parquet(), "row 300"),
        (LISTS.assign(other=X.tolist()).to_parquet(), "Choose one with --column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_cause(cli, file, content, message):
    assert message in cli.error("score", file(content))


@pytest.mark.parametrize("spell", [list, lambda row: dict(enumerate(row))])
def test_json_keys_that_may_name_rows_are_asked_about(cli, oracle, file, spell):
    path = file(
        as_json({word: spell(row) for word, row in zip(["key", *"abcdefg"], X[:8], strict=True)})
    )
    assert "--orient" in cli.error("score", path)
    assert cli.cosine(path, "--orient", "index") == (8, pytest.approx(oracle(X[:8])))


def test_a_shard_without_rows_is_passed_over(cli, oracle, file):
    shards = file(FRAME[:0].to_parquet(), "0"), file(FRAME.to_parquet(), "1")
    assert cli.cosine(*shards) == (300, pytest.approx(oracle(X)))


def test_a_row_of_spreadsheet_errors_is_not_an_empty_row(cli, file):
    frame = pd.DataFrame({"a": [1.5, 2.5, "#DIV/0!", 1], "b": [1.5, 0.5, "#DIV/0!", 2]})
    assert "row 4" in cli.error("score", file(written(lambda f: frame.to_excel(f, index=False))))


def test_a_header_that_claims_more_than_the_file_holds_is_refused_quickly(cli, file):
    idx = b"\0\0\x08\x03" + struct.pack(">3I", 2**32 - 1, 28, 28) + bytes(100)
    for content in (idx, gzip.compress(idx)):
        assert "truncated" in cli.error("score", file(content))


def test_workbooks_with_several_sheets_or_a_stray_cell(cli, oracle, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        FRAME.to_excel(book, sheet_name="all")
        FRAME[:50].to_excel(book, sheet_name="some")
    assert "--sheet: all, some" in cli.error("score", path)
    assert cli.cosine(path, "--sheet", "some") == (50, pytest.approx(oracle(X[:50])))
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        FRAME.to_excel(book, sheet_name="all")
        book.sheets["all"]["XFD1048576"] = 1
    assert "XFD1048576" in cli.error("score", path)


@pytest.mark.parametrize("suffix", ["npy", "npy.gz", "npz", "parquet", "csv", "jsonl"])
def test_large_files_stream(cli, rng, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("diversa.data._reading.CHUNK_BYTES", 2**18)
    monkeypatch.setattr("diversa.data.formats._delimited._STRETCH", 2**16)
    peaks = []
    for n in (2000, 2000, 16_000):  # the first run pays for imports
        x, path = rng.normal(size=(n, 64)).round(2), tmp_path / f"x.{suffix}"
        if suffix == "parquet":
            pq.write_table(pa.table({"v": list(x)}), path)
        elif suffix == "csv":
            np.savetxt(path, x, "%g", ",")
        elif suffix == "jsonl":
            path.write_text("\n".join(map(str, x.tolist())))
        else:
            content = written(lambda f, x=x: (np.savez if suffix == "npz" else np.save)(f, x))
            path.write_bytes(gzip.compress(content, 1) if suffix.endswith("gz") else content)
        tracemalloc.start()
        assert cli.score(path)[0] == n
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < x.nbytes / 4


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ("", None),
        ('{"a": "2.5", "b": 1}', None),
        ('{"a": 2.5, "b": 1, "note": "new"}', None),
        ('{"a": NaN, "b": 1}', "line 5001, column 'a'"),
        ('{"b": 1}', "line 5001, column 'a', has no value"),
        ('{"a": 2.5, "b": 1, "c": 3}', "line 5001 has a number under 'c'"),
    ],
)
def test_an_odd_line_among_plain_json_lines(cli, oracle, rng, tmp_path, monkeypatch, odd, cause):
    monkeypatch.setattr("diversa.data._reading.CHUNK_BYTES", 2**17)
    x = rng.normal(size=(9000, 2))
    lines = [json.dumps({"a": a, "b": b}) for a, b in x.tolist()]
    (path := tmp_path / "a.jsonl").write_text("\n".join([*lines[:5000], odd, *lines[5000:]]))
    if cause:
        assert cause in cli.error("score", path)
    else:
        x = np.vstack([x, [2.5, 1]]) if odd else x
        assert cli.cosine(path) == (len(x), pytest.approx(oracle(x), rel=1e-9))
