"""A known table, in each format and spelling, gives its own rows or a question."""

import gzip
import itertools
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import diversa as dv

WORDS = ["total", "mean", "café", "naïve", "x, y", 'a "b"', "one; two", "#tag", "NA", "12", "a|b"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


def numbers(rng):
    shape = rng.randint(4, 30), rng.randint(2, 9)
    x = np.random.default_rng(rng.randrange(2**32)).normal(size=shape).round(4)
    names = rng.choice([[f"f{i}" for i in range(9)], list("abcdefghi"), list(range(9))])
    frame = pd.DataFrame(x, columns=names[: shape[1]])
    if rng.random() < 0.5:
        frame.insert(0, "name", [rng.choice(WORDS[:4]) + "s" * i for i in range(len(x))][::-1])
    return frame, x


def texts(rng):
    rows = [
        " ".join(["we saw", *rng.choices(WORDS, k=4), "there"]) for _ in range(rng.randint(4, 30))
    ]
    frame = pd.DataFrame({"text": rows})
    if rng.random() < 0.5:
        frame.insert(rng.randint(0, 1), "label", rng.choices(["yes", "no"], k=len(rows)))
    return frame, rows


def as_text(frame, rng, folder):
    separator = rng.choice(",;\t|")
    text = frame.to_csv(
        sep=separator,
        index=rng.random() < 0.5,
        decimal="," if separator == ";" and rng.random() < 0.5 else ".",
        quoting=rng.choice([0, 1]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    text = rng.choice(["", "", "Survey of 2024\n\n"]) + text + rng.choice(["", "\n\n"])
    raw, name = text.encode(rng.choice(ENCODINGS)), "a.tsv" if separator == "\t" else "a.csv"
    if rng.random() < 0.2:
        raw, name = gzip.compress(raw), name + ".gz"
    (folder / name).write_bytes(raw)
    return folder / name


def as_json(frame, rng, folder):
    orient = rng.choice(["records", "split", "table", "columns", "index", "lines"])
    style = {"orient": "records", "lines": True} if orient == "lines" else {"orient": orient}
    frame.to_json(folder / "a.json", force_ascii=rng.random() < 0.5, **style)
    return folder / "a.json"


def as_workbook(frame, rng, folder):
    place = {"startrow": rng.randint(0, 2), "startcol": rng.randint(0, 1)}
    frame.to_excel(folder / "a.xlsx", index=rng.random() < 0.5, **place)
    return folder / "a.xlsx"


def as_arrow(frame, rng, folder):
    frame = frame.rename(columns=str)
    rng.choice([frame.to_parquet, frame.to_feather])(folder / "a")
    return folder / "a"


def in_memory(frame, rng, _):
    frame = frame.rename(columns=str)
    return rng.choice([frame, pa.table(frame), pl.from_pandas(frame)])


@pytest.mark.parametrize(
    ("table", "write"),
    list(itertools.product([numbers, texts], [as_text, as_json, as_workbook, as_arrow, in_memory])),
)
def test_the_rows_come_back(table, write, tmp_path):
    trials, questions = 60 if write is as_text else 15, []
    for seed in range(trials):
        rng = random.Random(seed)
        frame, expected = table(rng)
        try:
            samples = dv.read(write(frame, rng, tmp_path)).samples
        except dv.InputError as error:
            questions.append(str(error))
        else:
            np.testing.assert_array_equal(samples, expected, err_msg=f"seed {seed}")
    assert all("=" in question for question in questions), questions  # each names an option
    assert len(questions) <= (trials / 3 if write is as_json else trials / 12), questions


def test_a_parquet_column_of_tensors(tmp_path, rng):
    x = rng.normal(size=(300, 2, 3))
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(x)
    pyarrow.parquet.write_table(pa.table({"t": column}), tmp_path / "a.parquet")
    data = dv.read(tmp_path / "a.parquet")
    np.testing.assert_array_equal(data.samples, x.reshape(300, 6))
    data.take([7, 250]).write(tmp_path / "b.parquet")
    np.testing.assert_array_equal(dv.read(tmp_path / "b.parquet").samples, data.samples[[7, 250]])
