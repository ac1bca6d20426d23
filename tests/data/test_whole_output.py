"""What is written back has all that belongs to the chosen rows, or is refused."""

import io
import json
import os
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import xlsxwriter
from PIL import Image

import diversa as dv
from diversa import InputError, ensemble

TEXTS = [f"{word} is the word here" for word in ("fox", "hen", "owl", "elk", "yak")]
RECORDS = [{"text": text} for text in TEXTS]
X = np.random.default_rng(0).normal(size=(5, 8))
ROWS = [4, 0, 3]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(source, output, rows=ROWS, **options):
    return dv.read(source, **options).take(rows).write(output)


# Frames and tables.

INDEXES = [
    pd.RangeIndex(100, 105, name="doc"),
    pd.RangeIndex(5, name="doc"),
    pd.RangeIndex(20, 10, -2),
    pd.RangeIndex(5, name="text"),
]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_range_index_stays_with_its_rows(index, suffix):
    frame = pd.DataFrame({"text": TEXTS}, index=index)
    for name, part in ("all", frame), ("a", frame.iloc[:2]), ("b", frame.iloc[2:]):
        getattr(part, f"to_{suffix}")(f"{name}.{suffix}")
    for source in f"all.{suffix}", [f"a.{suffix}", f"b.{suffix}"], frame:
        write(source, f"out.{suffix}")
        pd.testing.assert_frame_equal(
            getattr(pd, f"read_{suffix}")(f"out.{suffix}"), frame.iloc[ROWS]
        )


def test_a_range_index_becomes_a_column_of_csv_and_json():
    frame = pd.DataFrame({"text": TEXTS}, index=INDEXES[0])
    write(frame, "out.csv")
    write(frame, "out.jsonl")
    for found in pd.read_csv("out.csv"), pd.read_json("out.jsonl", lines=True):
        pd.testing.assert_frame_equal(found.set_index("doc"), frame.iloc[ROWS])


def test_a_range_index_is_a_column_and_no_feature_in_every_batch():
    x = np.random.default_rng(0).normal(size=(500, 3))
    pd.DataFrame(x, pd.RangeIndex(7, 1507, 3, name="doc"), list("abc")).to_parquet("in.parquet")
    np.testing.assert_array_equal(dv.read("in.parquet").samples, x)
    ids = dv.read("in.parquet", column="doc").samples
    np.testing.assert_array_equal(ids.ravel(), range(7, 1507, 3))


def test_slices_of_a_frame_keep_its_default_index():
    frame = pd.DataFrame({"text": TEXTS})
    write([frame.iloc[:2], frame.iloc[2:]], "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame.iloc[ROWS])


def test_row_numbers_and_an_outdated_range_are_no_ids():
    outdated = pa.table(pd.DataFrame({"text": TEXTS}, index=INDEXES[0])).slice(1)
    for source in pd.DataFrame({"text": TEXTS}), outdated:
        write(source, "out.parquet", [3, 2, 1, 0, 0])
        schema = pq.read_schema("out.parquet")
        assert (schema.names, schema.pandas_metadata["index_columns"]) == (["text"], [])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_polars_strings_and_categories_are_written(suffix):
    pl = pytest.importorskip("polars")
    labels = list("xyxyz")
    frame = pl.DataFrame({"text": TEXTS, "label": pl.Series(labels, dtype=pl.Categorical)})
    frame = frame.with_columns(split=pl.Series(labels, dtype=pl.Enum(list("zyx"))))
    if suffix == "parquet":
        frame = frame.with_columns(tags=pl.concat_list("label"), inner=pl.struct("label", "text"))
    write(frame, f"out.{suffix}", column="text")
    found = getattr(pl, f"read_{suffix}")(f"out.{suffix}")
    assert found.to_dicts() == frame[ROWS].to_dicts()
    assert suffix == "csv" or found.schema == frame.schema


def test_lists_are_refused_as_csv():
    with pytest.raises(InputError, match=r"a \.csv file cannot hold .* \.parquet"):
        write(pa.table({"embedding": X.tolist()}), "out.csv")
    assert os.listdir() == []


def test_a_hive_folder_is_shards_with_its_keys_as_columns():
    keys = {"year": [2023, 2023, 2024, 2024, 2024], "shop": ["007", "a/b c", "007", "x", None]}
    table = pa.table({"text": TEXTS, **keys})
    pq.write_to_dataset(table, "hive", partition_cols=list(keys))
    Path("hive/_SUCCESS").touch()
    Path("hive/year=2023/.part.crc").touch()
    data = dv.read("hive", column="text")
    assert sorted(data.samples) == sorted(TEXTS)
    assert set(dv.by_group(data, "year").groups) == {2023, 2024}
    data.take([data.samples.index(TEXTS[row]) for row in ROWS]).write("out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == table.take(ROWS).to_pylist()


def test_a_hive_folders_keys_are_not_preferred_to_its_texts():
    keys = {"year": [2022, 2023, 2024, 2024, 2024], "month": [1, 2, 3, 3, 4]}
    pq.write_to_dataset(pa.table({"text": TEXTS, **keys}), "hive", partition_cols=list(keys))
    data = dv.read("hive")
    assert sorted(data.samples) == sorted(TEXTS)
    assert set(dv.by_group(data, "year").groups) == {2022, 2023, 2024}


def test_a_hive_folders_keys_are_features_only_when_named():
    frame = pd.DataFrame(X).add_prefix("f")[["f0", "f1"]].assign(year=[1, 1, 2, 2, 2])
    frame.to_parquet("hive", partition_cols=["year"])
    np.testing.assert_array_equal(dv.read("hive").samples, frame[["f0", "f1"]])
    np.testing.assert_array_equal(dv.read("hive", column=list(frame)).samples, frame)
    write("hive", "out.parquet")
    assert pd.read_parquet("out.parquet").values.tolist() == frame.values[ROWS].tolist()


@pytest.mark.parametrize("folder", ["train", "_delta_log"])
def test_other_folders_of_parquet_are_not_pooled(folder):
    os.makedirs(f"all/{folder}")
    for path in "all/a.parquet", f"all/{folder}/b.parquet":
        pq.write_table(pa.table({"text": TEXTS}), path)
    with pytest.raises(InputError, match="Pass its files"):
        len(dv.read("all"))


@pytest.mark.parametrize("source", ["memory", "saved", "in.parquet"])
def test_hugging_face_json_and_class_labels_are_decoded_and_written_as_stored(source):
    datasets = pytest.importorskip("datasets")
    chats = [
        [{"role": "user", "content": t}, {"role": "assistant", "content": "no", "n": 1}]
        for t in TEXTS
    ]
    types = {
        "messages": datasets.List(datasets.Json()),
        "label": datasets.ClassLabel(names=["z", "a"]),
    }
    columns = {"messages": chats, "label": [0, 1, 1, 0, -1]}
    stored = datasets.Dataset.from_dict(columns, features=datasets.Features(types))
    stored.save_to_disk("saved")
    stored.to_parquet("in.parquet")
    data = dv.read(stored if source == "memory" else source)
    assert data.samples == [f"{text}\nno" for text in TEXTS]
    assert set(dv.by_group(data, "label").groups) == {"z", "a", "-1"}
    data.take(ROWS).write(output := "out.arrow" if source == "saved" else "out.parquet")
    if source == "saved":
        found = datasets.Dataset.from_file(output)
    else:
        found = datasets.Dataset(pq.read_table(output))
    assert (found.features, found[:]) == (stored.features, stored[ROWS])


def test_predictions_are_compared_with_the_numbers_of_class_labels():
    datasets = pytest.importorskip("datasets")
    types = datasets.Features({"label": datasets.ClassLabel(names=["z", "a"])})
    datasets.Dataset.from_dict({"label": [0, 1, 1]}, features=types).to_parquet("y.parquet")
    Path("p.csv").write_text("one,two\n0,0\n1,0\n1,1\n")
    assert ensemble.read("p.csv", labels="y.parquet").y.tolist() == [0, 1, 1]


# JSON.


def cut_json(document, **options):
    Path("in.json").write_text(json.dumps(document))
    write("in.json", "out.json", **options)
    return json.loads(Path("out.json").read_text())


@pytest.mark.parametrize(
    "layout",
    [
        lambda rows: {"data": [RECORDS[i] for i in rows], "labels": list(rows), "n": 1},
        lambda rows: {"vectors": X[rows].tolist()},
        lambda rows: {"columns": ["text"], "data": [[TEXTS[i]] for i in rows], "y": list(rows)},
    ],
)
def test_lists_beside_the_records_are_cut_with_them(layout):
    def document(rows):
        return layout(rows) | {"meta": {"by": {"id": [f"d{i}" for i in rows]}, "tags": ["a", "b"]}}

    assert cut_json(document([0, 1, 2, 3, 4])) == document(ROWS)


@pytest.mark.parametrize(("orient", "width"), [("split", 5), ("table", 4)])
def test_the_columns_of_a_square_table_are_not_cut(orient, width):
    frame = pd.DataFrame(X[:, :width], columns=list("abcde")[:width])
    expected = json.loads(frame.iloc[ROWS].to_json(orient=orient))
    assert cut_json(json.loads(frame.to_json(orient=orient))) == expected


@pytest.mark.parametrize(
    "document",
    [
        {"data": RECORDS, "meta": {"runs": [{"scores": list(range(5))}]}},
        {"data": RECORDS, "labels": dict(enumerate("abcde"))},
        {"vectors": X[:, :5].tolist(), "meta": {"names": list("abcde")}},
    ],
)
def test_a_list_that_may_not_go_with_the_rows_is_refused(document):
    with pytest.raises(InputError, match="in.json: it is unclear whether"):
        cut_json(document)
    assert os.listdir() == ["in.json"]


def test_lists_beside_the_records_of_several_objects_are_refused():
    for name in "a.json", "b.json":
        Path(name).write_text(json.dumps({"data": RECORDS, "labels": list("abcde")}))
    with pytest.raises(InputError, match="without labels"):
        write(["a.json", "b.json"], "out.json", [0, 9])


# Arrays.


def test_ids_of_object_type_are_refused_before_the_work(cli):
    np.savez("in.npz", x=X * np.nan, ids=np.array(TEXTS, object))
    assert "'ids' holds Python objects" in cli.error("select", "in.npz", "-k", 2, "-o", "out.npz")


def test_ids_beside_a_sparse_matrix_are_refused():
    scipy.sparse.save_npz("plain.npz", scipy.sparse.csr_array(X))
    np.savez("in.npz", **np.load("plain.npz"), ids=np.arange(5))
    with pytest.raises(InputError, match="ids would be lost"):
        write("in.npz", "out.npz")


# Image folders.

IMAGES = ["cat/1.png", "cat/1.b.png", "dog/1.png"]


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def png(shade):
    Image.new("L", (4, 4), shade).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def files_in(folder):
    return {p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.fixture
def pets():
    """In the order of reading: cat/1.b.png, cat/1.png, dog/1.png."""
    for shade, name in enumerate(IMAGES):
        put(f"pets/{name}", png(shade))


@pytest.mark.usefixtures("pets")
@pytest.mark.parametrize("source", ["pets", "pets/*/*.png"])
@pytest.mark.parametrize(
    ("suffix", "save", "load"),
    [
        ("csv", lambda f, p: f.to_csv(p, index=False), lambda p: pd.read_csv(p, dtype=str)),
        ("parquet", pd.DataFrame.to_parquet, pd.read_parquet),
        (
            "jsonl",
            lambda f, p: f.to_json(p, orient="records", lines=True),
            lambda p: pd.read_json(p, lines=True, dtype=False),
        ),
    ],
)
def test_metadata_is_cut_to_the_chosen_images(source, suffix, save, load):
    frame = pd.DataFrame({"text": ["a,\nb", "c", "d"], "file_name": IMAGES, "code": "007"})
    save(frame, f"pets/metadata.{suffix}")
    save(frame[:2].assign(file_name=["./1.png", "1.b.png"]), f"pets/cat/metadata.{suffix}")
    assert write(source, "out", [1, 2]) == []
    assert load(f"out/metadata.{suffix}").values.tolist() == frame.iloc[[0, 2]].values.tolist()
    assert load(f"out/cat/metadata.{suffix}").values.tolist() == [["a,\nb", "./1.png", "007"]]


@pytest.mark.usefixtures("pets")
def test_captions_and_annotations_go_with_their_image():
    its = {"cat/1.txt", "cat/1.png.json", "cat/1.en.txt", "labels/cat/1.xml"}
    for name in *its, "cat/1.b.txt", "dog/1.txt", "labels/dog/1.xml", "README.md":
        put(f"pets/{name}", name)
    (note,) = write("pets", "out", [1])
    assert note.endswith(": README.md")
    assert files_in("out") == {"cat/1.png", *its}


@pytest.mark.usefixtures("pets")
@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("image,label\ncat/1.png,a\n", "Give it a column file_name"),
        ("a_file_name,b_file_name\ncat/1.png,dog/1.png\n", "line 2 names several files"),
    ],
)
def test_metadata_that_cannot_be_cut_is_refused(table, cause):
    put("pets/metadata.csv", table)
    with pytest.raises(InputError, match=cause):
        write("pets", "out", [1])
    assert os.listdir() == ["pets"]


@pytest.mark.usefixtures("pets")
def test_an_image_that_changed_is_not_copied():
    data = dv.read("pets").take([2])
    put("pets/dog/1.png", png(99) + b" ")
    with pytest.raises(InputError, match="1.png has changed"):
        data.write("out")
    assert os.listdir() == ["pets"]


# Workbooks.


def workbook(path, change=lambda book, sheet: None):
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("About").write("A1", "First_x0020_Name")
        sheet, postcode = book.add_worksheet("Data"), book.add_format({"num_format": "00000"})
        sheet.write_row(0, 0, ["text", "id", "link"], book.add_format({"bold": True}))
        sheet.set_column(0, 0, 40)
        for row, text in enumerate(TEXTS, 1):
            sheet.write(row, 0, text)
            sheet.write(row, 1, 120 + row, postcode)
            sheet.write_url(row, 2, f"https://example.com/{row}", string="site")
            sheet.write_comment(row, 0, f"note {row}")
        change(book, sheet)


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")  # from pandas' own call
@pytest.mark.parametrize(("shards", "rows"), [("a", ROWS), ("ab", [9, 0, 8])])
def test_a_workbook_keeps_its_sheets_links_and_number_formats(shards, rows):
    for name in shards:
        workbook(f"{name}.xlsx")
    assert write([f"{name}.xlsx" for name in shards], "out.xlsx", rows, sheet="Data") == []
    book = openpyxl.load_workbook("out.xlsx")
    assert book.sheetnames == ["About", "Data"]
    assert pd.read_excel("out.xlsx", engine="calamine").columns.tolist() == ["First_x0020_Name"]
    assert book["Data"]["A1"].font.bold
    assert book["Data"].column_dimensions["A"].width > 39
    assert [
        (a.value, a.comment.text, b.value, b.number_format, c.hyperlink.target)
        for a, b, c in book["Data"].iter_rows(2)
    ] == [
        (TEXTS[i], f"note {i + 1}", 121 + i, "00000", f"https://example.com/{i + 1}") for i in ROWS
    ]


def test_nothing_in_a_workbook_points_at_other_rows():
    def change(book, sheet):
        about = book.get_worksheet_by_name("About")
        about.write_formula("A2", "=Data!B2", value=121)
        about.write_url("A3", "internal:Data!A6", string="yak")
        about.write_url("A4", "internal:Data!A3", string="hen")
        book.define_name("Hen", "=Data!$A$3")
        sheet.write_formula("B6", "=B5+1", value=125)
        sheet.write("D1", "group")
        sheet.merge_range("D2:D6", "all")

    workbook("in.xlsx", change)
    assert len(write("in.xlsx", "out.xlsx", sheet="Data", column="text")) == 2
    book = openpyxl.load_workbook("out.xlsx")
    about, data = book
    assert (about["A2"].value, data["B2"].value, data["D2"].value) == (121, 125, "all")
    assert (about["A3"].hyperlink.location, data["A2"].value) == ("Data!A2", TEXTS[4])
    assert (about["A4"].hyperlink, list(book.defined_names)) == (None, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _, sheet: sheet.insert_textbox("F1", "look"), "charts, pictures or shapes"),
        (lambda _, sheet: sheet.write_formula("C2", '=HYPERLINK("a.pdf")'), "links that are made"),
        (lambda _, sheet: sheet.write_formula("B2", "=1+1", value=""), "saved without a value"),
        (lambda book, _: book.add_worksheet("More").write("A1", "x"), "their other sheets"),
    ],
)
def test_a_workbook_that_would_lose_something_is_refused(change, cause):
    workbook("a.xlsx")
    workbook("b.xlsx", change)
    with pytest.raises(InputError, match=cause):
        write(["a.xlsx", "b.xlsx"], "out.xlsx", [0, 9], sheet="Data", column="text")
    assert not os.path.exists("out.xlsx")


def test_a_hidden_sheet_is_read_only_by_name():
    with pd.ExcelWriter("in.xlsx", engine="openpyxl") as writer:
        pd.DataFrame(X).add_prefix("f").to_excel(writer, sheet_name="Lookup", index=False)
        pd.DataFrame(RECORDS).to_excel(writer, sheet_name="Texts", index=False)
        writer.book["Lookup"].sheet_state = "hidden"
    assert dv.read("in.xlsx").samples == TEXTS
    np.testing.assert_allclose(dv.read("in.xlsx", sheet="Lookup").samples, X)
