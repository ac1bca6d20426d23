import datetime as dt
import gzip
import io
import json
import os
import struct
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors
import scipy.sparse as sp
from PIL import Image

import diversa as dv
from diversa import InputError
from diversa.data.dataset._dataset import opened, view_of

X = np.random.default_rng(0).integers(-200, 200, (30, 6)) / 8
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(id=range(30), label="cat")
ROWS = [29, 0, 7]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def select(paths, output, rows=ROWS, **options):
    """Write the rows with these numbers, and return the notes."""
    data = dv.read(paths.split(), **options)
    view_of(data).check_output(output)
    return data.take(rows).write(output)


def put(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def got(name):
    with open(name, "rb") as file:
        return file.read()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("codec", "mark"),
    [
        ("utf-8", ""),
        ("utf-8", "\ufeff"),
        ("cp1252", ""),
        ("utf-16-be", "\ufeff"),
        ("utf-16-le", ""),
    ],
)
def test_a_table_of_numbers_is_copied_verbatim_without_titles_and_totals(codec, mark, end):
    rows = [f'"é\n{i}";{i},50;-{i * i},25\n' for i in range(5)]
    lines = ["sep=;\n", "Survey\n", "\n", "name;a;b\n", *rows, "Total;12,5;-31,25"]
    put("in.csv", (mark + "".join(lines).replace("\n", end)).encode(codec))
    assert select("in.csv", "out.csv", [4, 1]) == []
    expected = mark + (lines[0] + lines[3] + rows[4] + rows[1]).replace("\n", end)
    assert got("out.csv") == expected.encode(codec)


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_a_carriage_return_in_an_unquoted_cell_stays_in_its_row(end):
    rows = [b"id,text,note", b"1,one thing,a", b"2,left(x\right),b\rb", b"3,another thing,c"]
    put("in.csv", end.join([*rows, b""]))
    assert select("in.csv", "out.csv", [2, 1]) == []
    assert got("out.csv") == end.join([rows[0], rows[3], rows[2], b""])


def test_rows_from_the_fast_path_are_the_right_lines():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)), columns=list("abc"))
    frame.to_csv("in.tsv.gz", sep="\t", index=False)
    select("in.tsv.gz", "out.tsv.gz", [2999, 1500, 0])
    expected = pd.read_csv("in.tsv.gz", sep="\t").iloc[[2999, 1500, 0]]
    assert pd.read_csv("out.tsv.gz", sep="\t").values.tolist() == expected.values.tolist()


def test_texts_keep_their_line_breaks_and_formulas_get_one_note():
    texts = ['He said "no",\n=and left', "=1+1", "@SUM(A1) is a formula", "plain words here"]
    frame = pd.DataFrame({"text": texts, "label": [-1, -2, -3, -4]})
    put("in.csv", frame.to_csv(index=False).rstrip())
    (note,) = select("in.csv", "out.csv", [3, 0, 2, 1])
    assert "2 cells" in note
    assert pd.read_csv("out.csv").values.tolist() == frame.iloc[[3, 0, 2, 1]].values.tolist()
    assert select("in.csv", "out.csv", [0, 3]) == []


def test_lines_of_text_come_from_a_pipe_and_keep_bad_bytes(monkeypatch):
    lines = b"the first line\n" * 5000 + b"a bad \xff byte\x0c here\nthe last line"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(lines))))
    select("-", "out.txt", [5001, 5000], encoding="cp1252")
    assert got("out.txt") == b"the last line\na bad \xff byte\x0c here\n"


def test_word2vec_gets_its_new_count():
    put("in.vec", "3 2\ncat 0.5 1.5\ndog 0.25 1.0\neel 2.5 0.5\n")
    select("in.vec", "out.vec", [2, 0])
    assert got("out.vec") == b"2 2\neel 2.5 0.5\ncat 0.5 1.5\n"


def test_shards_share_one_header_or_are_refused():
    FRAME[:10].to_csv("a.csv", index=False)
    FRAME[10:].to_csv("b.csv", index=False, encoding="utf-16")
    assert "UTF-8" in select("a.csv b.csv", "out.csv")[0]
    assert pd.read_csv("out.csv").values.tolist() == FRAME.iloc[ROWS].values.tolist()
    FRAME[10:].iloc[:, ::-1].to_csv("b.csv", index=False)
    with pytest.raises(InputError, match="b.csv and a.csv differ in their columns or their order"):
        select("a.csv b.csv", "other.csv")
    assert sorted(os.listdir()) == ["a.csv", "b.csv", "out.csv"]


def test_molecules_keep_their_names_and_properties():
    chem = pytest.importorskip("rdkit.Chem")
    put("in.smi", "# made today\nsmiles name\nCCO ethanol\nCCN amine\nc1ccccc1 benzene\n")
    select("in.smi", "out.smi", [2, 0])
    assert got("out.smi") == b"smiles name\nc1ccccc1 benzene\nCCO ethanol\n"
    with chem.SDWriter("in.sdf") as writer:
        for i, smiles in enumerate(["CCO", "CCN", "c1ccccc1"]):
            (molecule := chem.MolFromSmiles(smiles)).SetIntProp("rank", i)
            writer.write(molecule)
    put("in.sdf", got("in.sdf").removesuffix(b"$$$$\n"))
    select("in.sdf", "out.sdf", [2, 0])
    found = [(chem.MolToSmiles(m), m.GetIntProp("rank")) for m in chem.SDMolSupplier("out.sdf")]
    assert found == [("c1ccccc1", 2), ("CCO", 0)]


def test_json_values_keep_their_spelling():
    values = [f'{{"v":  [{i}.10, 1e0], "id": "\\u00e9{i}"}}' for i in range(4)]
    put("in.jsonl", "\r\n\r\n".join(values))
    put("one.jsonl", values[1])
    select("in.jsonl one.jsonl", "out.jsonl", [3, 4, 0])
    assert got("out.jsonl").decode() == "".join(values[i] + "\r\n" for i in (3, 1, 0))
    put("in.json", f"[{','.join(values)}]")
    select("in.json", "out.json", [3, 0])
    assert got("out.json").decode() == f"[\n{values[3]},\n{values[0]}\n]\n"


def test_samples_that_share_a_line_are_refused():
    put("in.jsonl", "[1.5, 2] [3.5, 4]\n[5.5, 6]\n")
    with pytest.raises(InputError, match="in.jsonl: line 1 holds several samples"):
        select("in.jsonl", "out.jsonl", [1])


@pytest.mark.parametrize("orient", ["split", "records", "index", "columns", "table"])
def test_pandas_layouts_are_kept(orient):
    FRAME.to_json("in.json", orient=orient)
    assert select("in.json", "out.json") == []
    assert json.loads(got("out.json")) == json.loads(FRAME.iloc[ROWS].to_json(orient=orient))


def test_a_json_key_that_cannot_be_decoded_is_refused():
    put("in.json", b'{"a": {"x": 1.5, "id": "p"}, "\x9d": {"x": 2.5, "id": "q"}}')
    with pytest.raises(InputError, match="line 1 has the byte 0x9d"):
        select("in.json", "out.json", [1])
    select("in.json", "out.json", [1], encoding="latin-1")
    assert json.loads(got("out.json")) == {"\x9d": {"x": 2.5, "id": "q"}}


def test_a_json_table_keeps_its_header_row():
    put("in.json", json.dumps([list("abcdef"), *X.tolist()]))
    select("in.json", "out.json")
    assert json.loads(got("out.json")) == [list("abcdef"), *X[ROWS].tolist()]


def test_several_json_objects_become_records():
    put("a.json", '{"text": ["one small step", "two big leaps"]}')
    put("b.json", '{"text": ["three blind mice", "four tall trees"]}')
    assert "list of records" in select("a.json b.json", "out.json", [3, 0])[0]
    assert json.loads(got("out.json")) == [{"text": "four tall trees"}, {"text": "one small step"}]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("opener", [open, gzip.open])
def test_npy_keeps_its_type_and_shape(opener, order):
    images = X.reshape(30, 2, 3).astype(">f2")
    with opener("in.npy", "wb") as file:
        for part in np.split(images, 3):
            np.save(file, np.asarray(part, order=order))
    select("in.npy", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), images[ROWS], strict=True)


def test_idx_stays_idx_or_becomes_npy():
    put("in.gz", gzip.compress(struct.pack(">4B3I", 0, 0, 13, 3, 30, 3, 2) + X.astype(">f4").data))
    select("in.gz", "out-idx3")
    header = struct.pack(">4B3I", 0, 0, 13, 3, 3, 3, 2)
    assert got("out-idx3") == header + X[ROWS].astype(">f4").tobytes()
    select("in.gz", "out.npy")
    expected = X[ROWS].reshape(3, 3, 2).astype("f4")
    np.testing.assert_array_equal(np.load("out.npy"), expected, strict=True)


def test_memory_follows_the_picks():
    np.save("in.npy", np.ones((20_000, 256), "f4"))
    last = dv.read("in.npy").take([19_999])
    tracemalloc.start()
    last.write("out.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_npz_cuts_every_array_with_a_row_per_sample():
    names = np.array([f"n{i}" for i in range(30)])
    for path, part in ("a.npz", slice(8)), ("b.npz", slice(8, 30)):
        np.savez_compressed(path, x=X[part], file_=names[part], classes=[4, 5])
    notes = select("a.npz b.npz", "out.npz.gz")
    assert notes == ["copied whole from a.npz: classes"]
    found = {
        k: v.tolist() for k, v in np.load(io.BytesIO(gzip.decompress(got("out.npz.gz")))).items()
    }
    assert found == {"x": X[ROWS].tolist(), "file_": ["n29", "n0", "n7"], "classes": [4, 5]}


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_array, sp.coo_array])
def test_a_sparse_matrix_stays_sparse(kind):
    sp.save_npz("in.npz", kind(X))
    select("in.npz", "out.npz")
    assert type(found := sp.load_npz("out.npz")) is kind
    assert found.toarray().tolist() == X[ROWS].tolist()


def test_safetensors_keeps_its_types_and_metadata():
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    tensors = {"x": torch.tensor(X).bfloat16(), "ids": torch.arange(30), "scale": torch.tensor(2.0)}
    save_file(tensors, "in.safetensors", {"model": "m"})
    select("in.safetensors", "out.safetensors")
    with safetensors.safe_open("out.safetensors", "pt") as file:
        assert file.metadata() == {"model": "m"}
        assert file.get_tensor("x").dtype == torch.bfloat16
        assert file.get_tensor("x").tolist() == X[ROWS].tolist()
        assert (file.get_tensor("ids").tolist(), file.get_tensor("scale").item()) == (ROWS, 2)


def png(shade):
    Image.new("L", (4, 4), shade).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


@pytest.mark.parametrize(
    ("suffix", "write", "read"),
    [
        ("parquet", lambda t, path: pq.write_table(t, path, row_group_size=4), pq.read_table),
        ("feather", pa.feather.write_feather, lambda p: pa.ipc.open_file(got(p)).read_all()),
        ("arrow", write_stream, lambda path: pa.ipc.open_stream(got(path)).read_all()),
    ],
)
def test_arrow_formats_keep_their_schema(suffix, write, read):
    # An older PyArrow cannot write views to Parquet.
    text = pa.string_view() if int(pa.__version__.split(".")[0]) >= 21 else pa.string()
    table = pa.table(
        {
            "image": [{"bytes": png(i), "path": f"{i}.png"} for i in range(30)],
            "label": pa.array(list("xyz") * 10).dictionary_encode(),
            "id": pa.array([f"a long name, number {i}" for i in range(30)], text),
        },
        metadata={"huggingface": "{}"},
    )
    write(table[:9], f"a.{suffix}")
    write(table[9:].select([2, 0, 1]), f"b.{suffix}")
    assert select(f"a.{suffix} b.{suffix}", f"out.{suffix}") == []
    found = read(f"out.{suffix}")
    assert found.schema.equals(read(f"a.{suffix}").schema, check_metadata=True)
    assert found.to_pylist() == [table.to_pylist()[row] for row in ROWS]


def test_a_workbook_keeps_its_types_and_runs_nothing():
    book = openpyxl.Workbook()
    book.active.title = "Data"
    header = ["name", "a", "b", "ok", "day", "at"]
    names = ["=1+1", "https://example.com", "<r>&</r>", "007x"]
    when = [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5)]
    rows = [[name, i + 0.5, -i * i, i > 1, *when] for i, name in enumerate(names)]
    for row in [["Survey"], [], header, *rows, ["Total", 8, -14]]:
        book.active.append(row)
    book.active["A4"].data_type = "s"
    book.save("in.xlsx")
    select("in.xlsx", "out.xlsx", [2, 0, 1])
    sheet = openpyxl.load_workbook("out.xlsx")["Data"]
    assert list(map(list, sheet.values)) == [header, rows[2], rows[0], rows[1]]
    assert [cell.data_type for cell in sheet[3]] == list("snnbdd")
    assert sheet["A4"].hyperlink is None


def test_a_workbook_keeps_every_digit():
    book = openpyxl.Workbook()
    for row in [["a", "b"], ["0.30000000000000004", 1e-30], [2.5, 1.5], [3.5, 0.5]]:
        book.active.append(row)
    book.active["A2"].data_type = "n"
    book.save("in.xlsx")
    select("in.xlsx", "out.xlsx", [0])
    assert list(openpyxl.load_workbook("out.xlsx").active.values)[1] == (0.1 + 0.2, 1e-30)


@pytest.fixture
def pictures():
    for shade, name in enumerate(["pets/cat/1.png", "pets/dog/1.png", "wild/cat/1.png"]):
        os.makedirs(os.path.dirname(name))
        put(name, png(shade))


@pytest.mark.usefixtures("pictures")
def test_images_are_copied_with_their_subfolders_or_listed():
    select("pets", "one", [1])
    assert (os.listdir("one"), got("one/dog/1.png")) == (["dog"], png(1))
    os.mkdir("two")
    select("pets wild/cat/1.png", "two/", [2, 0])
    assert [got("two/wild/cat/1.png"), got("two/pets/cat/1.png")] == [png(2), png(0)]
    select("pets wild", "list.txt", [2, 0])
    assert got("list.txt") == b"wild/cat/1.png\npets/cat/1.png\n"


@pytest.mark.usefixtures("pictures")
@pytest.mark.parametrize(
    ("paths", "output", "message"),
    [
        ("in.csv", "out.parquet", "as CSV. End the name in .csv"),
        ("in.csv", "out.tsv.gz", "End the name in .csv"),
        ("in.npy", "out.csv", "End the name in .npy"),
        ("in.csv", "in.csv", "is one of the inputs"),
        ("in.csv", "link.csv", "is one of the inputs"),
        ("in.csv", "gone/out.csv", "its folder does not exist"),
        ("in.csv", "wild", "holds other files, such as cat"),
        ("in.csv in.npy", "out.csv", "in.npy is npy, but in.csv is CSV"),
        ("pets", "wild", "is not an empty folder"),
        ("pets", "pets/best", "lies inside the input pets"),
        ("pets", "out.csv", "Name a new folder"),
        ("pets", "gone/best", "its folder does not exist"),
    ],
)
def test_an_output_that_will_not_do_is_refused_first(paths, output, message):
    FRAME.to_csv("in.csv")
    np.save("in.npy", X)
    os.symlink("in.csv", "link.csv")
    with pytest.raises(InputError, match=message):
        view_of(opened(paths.split())).check_output(output)


def test_a_full_disk_leaves_the_old_file(monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    np.save("in.npy", X)
    put("out.npy", "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match="out.npy cannot be written: No space left"):
        select("in.npy", "out.npy")
    assert (got("out.npy"), sorted(os.listdir())) == (b"old", ["in.npy", "out.npy"])
