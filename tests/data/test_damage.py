"""Files that once crashed a reader, held it for long, or were misread."""

import io
import itertools
import json
import shutil
import struct
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diversa as dv

X = np.random.default_rng(0).integers(1, 200, (5, 3)) / 8
WORDS = ["".join(letters) for letters in itertools.product("bcdfghjkmpq", repeat=4)]


@pytest.fixture
def file(tmp_path):
    def write(content, name="data"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def one_gigabyte(monkeypatch):
    monkeypatch.setattr("diversa._core._memory.available", lambda: 10**9)


def npz(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def npy(shape, descr="<f8"):
    header = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + np.ones(8).tobytes()


def safetensors(shape, offsets):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": offsets}}).encode()
    return struct.pack("<Q", len(header)) + header + np.ones(4, "f4").tobytes()


def repacked(archive, *changes, packing=zipfile.ZIP_DEFLATED):
    """With these replacements in the members and in their names."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(packed, "w", packing) as new:
        for name in old.namelist():
            content = old.read(name)
            for before, after in changes:
                name = name.replace(before, after)
                content = content.replace(before.encode(), after.encode())
            new.writestr(name, content)
    return packed.getvalue()


def workbook(*changes, rows=""):
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.to_excel(buffer := io.BytesIO(), index=False, engine="xlsxwriter")
    return repacked(buffer.getvalue(), ("</sheetData>", rows + "</sheetData>"), *changes)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def bad_lzma():
    archive = repacked(npz(x=X), packing=zipfile.ZIP_LZMA)
    return archive[:45] + b"\xff" * 10 + archive[55:]


DAMAGED = {
    "too many axes": lambda: npy((2,) + (1,) * 70),
    "a size of 4,000 digits": lambda: npy((2, 10**4000, 10**4000)),
    "a size that is true": lambda: npy((True, 2)),
    "an empty type": lambda: npy((5,), ()),
    "a shape smaller than its member": lambda: npz(x=np.ones((3000, 4))).replace(
        b"(3000", b"(1000"
    ),
    "a bad LZMA stream": bad_lzma,
    "a size with a fraction": lambda: safetensors([2.9, 2], [0, 16]),
    "an offset beyond any file": lambda: safetensors([2, 2], [10**30, 10**30 + 16]),
    "row pointers that fall": lambda: npz(
        format="csr", shape=[2, 2], data=[], indices=np.ones(0, int), indptr=[0, 10**8, 0]
    ),
    "a sparse format that is a number": lambda: npz(format=3, shape=[2, 2], data=[1.0]),
    "a row number of 5,000 digits": lambda: workbook(('r="C6"', f'r="C{"9" * 5000}"')),
    "an entity": lambda: workbook(("<worksheet ", '<!DOCTYPE w [<!ENTITY e "e">]><worksheet ')),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_header_that_cannot_be_true_is_damage(cli, file, name):
    assert "truncated or damaged" in cli.error("score", file(DAMAGED[name]()))


def test_an_encrypted_archive_is_called_so(cli, file):
    archive = bytearray(npz(x=X))
    archive[archive.index(b"PK\1\2") + 8] |= 1
    assert "encrypted" in cli.error("score", file(archive))


def test_characters_beyond_unicode_are_damage(cli, file):
    path = file(npz(a=np.array([2**31, 5], "u4").view("U1"), b=["a", "b"], y=["a", "b"]))
    assert "damaged" in cli.error("ensemble", path, "--labels", "y")


SHARING = "".join(f'<row r="{i}"><c t="s"><v>0</v></c></row>' for i in range(7, 2000))
BOMBS = {
    "a far cell in other quotes": lambda: workbook(('r="C6"', "r = 'zz99999'")),
    "a far row of unnumbered cells": lambda: workbook(
        rows='<row r="99000000"><c><v>1</v></c></row>'
    ),
    "a sheet in another folder": lambda: workbook(('"C6"', '"ZZ99999"'), ("worksheets/", "w/")),
    "one long string in many cells": lambda: workbook((">a<", f">{'a' * 10**6}<"), rows=SHARING),
    "a tall sparse matrix": lambda: npz(format="coo", shape=[10**9, 2], data=[1], row=[0], col=[0]),
}


@pytest.mark.usefixtures("one_gigabyte")
@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_that_would_fill_the_memory_is_refused_first(cli, file, name):
    assert "1.0 GB is free" in cli.error("score", file(BOMBS[name]()))


@pytest.mark.usefixtures("one_gigabyte")
def test_one_long_label_does_not_fill_the_memory(cli, file):
    path = file("a,b,y\n" + "cat,dog,cat\n" * 5000 + "c" * 30_000 + ",dog,cat\n")
    assert dv.ensemble.read(path, labels="y").by_member["a"].nbytes < 100_000
    grouped = "ensemble", path, "--labels", "y", "--column", "b", "--groups", "a", "--fit-weights"
    assert cli.json(*grouped)["n_samples"] == 5001


def test_error_cells_are_found_whatever_the_sheet_file_is_called(cli, file):
    row = "<row>" + '<c t="e"><v>#DIV/0!</v></c>' * 3 + "</row>"
    error = cli.error("score", file(workbook(("sheet1.xml", "sheet2.xml"), rows=row)))
    assert "row 7, column 'a', holds '#DIV/0!'" in error


def test_formulas_without_values_get_a_note(cli, file):
    result = cli.run("score", file(workbook(rows="<row>" + "<c><f>1+1</f><v/></c>" * 3 + "</row>")))
    assert "without a value are read as empty (3 in all)" in result.stderr
    sparkline = ("</worksheet>", "<extLst><xm:f>A2:C2</xm:f></extLst></worksheet>")
    result = cli.run("score", file(workbook(sparkline, ("<v>21.25", "<f>1</f><v>21.25"))))
    assert (result.exit_code, "without a value" in result.stderr) == (0, False)


def test_a_control_character_beside_a_number_is_space(cli, oracle, file):
    path = file("a,b\n" + "7,2.5\n5,1.5\n" * 9 + "3\x1d,0.5\n")
    assert cli.cosine(path) == (19, pytest.approx(oracle([[7, 2.5], [5, 1.5]] * 9 + [[3, 0.5]])))


def test_an_underscore_does_not_group_digits(cli, file):
    rows = "a,b\n" + "1.5,2\n2.5,1\n" * 5
    assert "holds '2021_03'" in cli.error("score", file(rows + "2021_03,2\n"))
    vectors = "v\n" + '"[1.5, 2]"\n' * 5
    assert "line 7" in cli.error("score", file(vectors + '"[1_0, 2]"\n'))


def test_records_with_keys_of_their_own_make_no_huge_table(cli, file):
    diagonal = json.dumps({word: {word.upper(): 1.5} for word in WORDS})
    assert "few keys in common" in cli.error("score", file(diagonal))
    counts = lines(dict.fromkeys(WORDS[i : i + 20], 1.5) for i in range(0, 8000, 20))
    assert "few keys in common" in cli.error("score", file(counts))


SLOW = {
    "rare.jsonl": (
        lambda: lines([dict.fromkeys(["text", *WORDS], "a b c"), *[{"text": "a b c"}] * 20_000]),
        20_001,
    ),
    "blank.csv": (
        lambda: ",".join(["text", *WORDS]) + "\na b c d" + "," * len(WORDS) + "\n" * 100_000,
        1,
    ),
    "comment.xlsx": (lambda: workbook(rows="<!--" + "<c " * 100_000 + "-->"), 5),
}


@pytest.mark.parametrize("name", SLOW)
def test_time_follows_the_size_of_the_file(cli, file, name):
    content, n_samples = SLOW[name]
    path, start = file(content(), name), time.process_time()
    assert cli.score(path)[0] == n_samples
    assert time.process_time() - start < 10


def test_a_blank_line_between_turns_is_an_empty_row(cli, file):
    path = file("role,content\nassistant,very well thanks\n\nassistant,not at all\n", "a.csv")
    result = cli.json("score", path)
    assert (result["n_samples"], result["skipped"]["empty"]) == (2, 1)


def test_odd_columns_beside_predictions_are_left_out_or_named(cli, file):
    path = file(lines([{"a": 1, "b": 0, "tags": ["a", ["b"]], "y": 1}] * 3))
    assert cli.json("ensemble", path, "--labels", "y")["n_samples"] == 3
    path = file(f"p0,p{'9' * 400},y\n.2,.8,1\n.6,.4,0\n")
    assert "do not name the labels" in cli.error("ensemble", path, "--labels", "y")


@pytest.mark.parametrize(
    "change",
    [
        ('"embedding"', '"other"'),
        ('"preprocessing"', '"other"'),
        ('"roles": []', '"roles": 1'),
        ('"radius": 2', '"radius": NaN'),
        ("[0, 1, 3, 4]", "[0, 1, 3]"),
        ("[0, 1, 3, 4]", "[0, 1, 3, -1]"),
        ("[0, 1, 3, 4]", "[0, 1, 1, 4]"),
        ("[0, 1, 3, 4]", "[0, 1, 3, 1e999]"),
    ],
)
def test_a_damaged_description_of_embeddings_is_called_so(cli, file, tmp_path, change):
    saved = Path(__file__).parents[1] / "cli/embeddings-v1.npy"
    shutil.copy(saved, tmp_path / "e.npy")
    file(saved.with_suffix(".npy.json").read_text().replace(*change), "e.npy.json")
    molecules = file("CCO\nc1ccccc1\nC1CC\nCc1ccccc1\nN#N", "a.smi")
    assert "is damaged" in cli.error("score", molecules, "--embeddings", tmp_path / "e.npy")


def test_a_title_named_total_does_not_make_the_total_row_data(cli, oracle, file):
    table = pd.DataFrame(X, columns=list("abc"), index=list("vwxyz")).to_csv()
    path = file(f"Total\n\n{table}Total,1,2,3\n")
    assert cli.cosine(path) == (5, pytest.approx(oracle(X)))


def test_a_stray_quote_does_not_change_the_separator(cli, tmp_path):
    rows = ["\tv\tlabel", '0\t"\t1', *(f"{i}\t[6.75, 7.{i}, 1.125]\t1" for i in range(1, 5))]
    (tmp_path / "v.tsv").write_text("\n".join(rows) + "\n")
    assert "v.tsv: " in cli.error("score", tmp_path / "v.tsv")


def test_a_huge_molecule_is_refused(cli, tmp_path):
    (tmp_path / "m.smi").write_text("C" * 50_000)
    assert "line 1 is too long" in cli.error("score", tmp_path / "m.smi")
