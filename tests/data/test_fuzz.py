"""Any file gives a result, or one error. The mutations are seeded, so a failure repeats."""

import gzip
import io
import json
import os
import random
import re
import struct
import zipfile
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.sparse as sp
import typer
from sklearn.preprocessing import scale

import diversa as dv
from diversa.cli import app

TESTS = Path(__file__).parents[1]
COMMAND = typer.main.get_command(app)
X = np.random.default_rng(0).integers(1, 200, (5, 3)) / 8
FRAME = pd.DataFrame(X, columns=list("abc")).assign(id=range(5), name=list("vwxyz"))
TEXTS = pd.DataFrame({"text": ['He said "no", and\nleft', "it is a café", "one more"], "label": 1})
TURNS = [{"role": "user", "content": "how are you"}, {"role": "assistant", "content": "very well"}]
MOLECULE = "m\n\n\n  1  0  0  0  0  0  0  0  0  0999 V2000\n" + "    0.0000" * 3 + " C   0  0\n"
TOKENS = [
    *'",; \t\n\r\0#[]{}():-.0\ufeff\u0663\u00b2\x85',
    *("\r\n", "-1", "nan", "inf", "1e999", "null", "true", "[]", "{}", '""', "\\ud800"),
    *("Total", "sep=", "$$$$", "index", '"x"', "1.5", "[[1]]", '{"a":1}'),
    *("9" * 10, "9" * 19, "9" * 400, "9" * 5000, "[" * 2000),
]


def written(write, *arguments, **options):
    write(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


SAMPLES = {
    "a.npy": written(np.save, X),
    "columns.npy": written(np.save, np.asfortranarray(X.astype(">f2"))),
    "a.npz": written(np.savez, x=X, y=np.arange(5), names=list("vwxyz"), scale=2),
    "sparse.npz": written(sp.save_npz, sp.csr_array(X), compressed=False),
    "a.safetensors": safetensors.numpy.save({"x": X.astype("f4"), "y": np.arange(5)}),
    "a.idx": struct.pack(">4B2I", 0, 0, 13, 2, 5, 3) + X.astype(">f4").tobytes(),
    "a.parquet": FRAME.to_parquet(),
    "a.xlsx": written(FRAME.to_excel, startrow=1),
    "a.csv": FRAME.to_csv(),
    "european.csv": "sep=;\nSurvey\n\n" + FRAME.to_csv(sep=";", decimal=",") + "Total;1;2;3;;\n",
    "vectors.tsv": pd.DataFrame({"v": X.tolist(), "label": 1}).to_csv(sep="\t"),
    "spaces.txt": "5 3\n" + FRAME.set_index("name")[list("abc")].to_csv(sep=" ", header=False),
    "texts.csv": TEXTS.to_csv(index=False),
    "texts.txt": "the first line\nand the second one\n\nthen a third\n",
    "texts.xlsx": written(TEXTS.to_excel),
    "a.jsonl": lines({"id": i, "data": [{"embedding": v}]} for i, v in enumerate(X.tolist())),
    "rows.json": json.dumps([list("abc"), *X.tolist()]),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    **{f"{o}.json": FRAME.to_json(orient=o) for o in ("split", "index", "columns", "table")},
    "chat.jsonl": lines([{"messages": TURNS}] * 3),
    "chat.csv": pd.DataFrame({"messages": [TURNS] * 3}).to_csv(),
    "alpaca.json": json.dumps([{"instruction": "add them", "input": "", "output": "it is 2"}] * 3),
    "a.smi": "smiles name\nCCO ethanol\nc1ccccc1 benzene\n",
    "a.sdf": (MOLECULE + "M  END\n> <rank>\n1\n\n$$$$\n") * 2,
    "replies.jsonl": (TESTS / "data/cases/batch-output.jsonl").read_bytes(),
    "calls.jsonl": (TESTS / "data/cases/tool-calls.jsonl").read_bytes(),
    "a.fasta": ">a gene\nACGT\nTTGA\n>b\nGGCATC\n",
    "a.fastq": "@a\nACGTT\n+\n@III#\n@b\nGGCAT\n+\nIIIII\n",
    "hill.biom": (TESTS / "data/cases/table.biom").read_bytes(),
    "hill.tsv": (TESTS / "data/cases/otu-table.tsv").read_bytes(),
    "hill.csv": "site,oak,ash,Total\nA,3,4,7\nB,0,9,9\nC,5,1,6\n",
    "ensemble.csv": "id,rf,nn,y\n1,cat,dog,cat\n2,dog,dog,dog\n3,cat,cat,dog\n",
    "ensemble-p.csv": "rf_0,rf_1,nn_0,nn_1,y\n.2,.8,.4,.6,1\n.7,.3,.5,.5,0\n.1,.9,.6,.4,1\n",
    "ensemble.npz": written(np.savez, rf=X[:, 0], nn=X[:, 1], y=X[:, 2]),
    "history.jsonl": (TESTS / "torch/history-v1.jsonl").read_bytes()[:2000],
    "embeddings.npz": (TESTS / "cli/embeddings-v1.npz").read_bytes(),
    "embeddings.npy.json": (TESTS / "cli/embeddings-v1.npy.json").read_bytes(),
}

# The samples come first that hold the numbers X.
OF_X = {*list(SAMPLES)[:12], "a.jsonl", "rows.json", "lists.json", "split.json", "table.json"}


def mutated(data, rng):
    if data.startswith(b"PK\3\4") and rng.random() < 0.8:
        with suppress(Exception):
            return with_a_mutated_member(data, rng)
    start = rng.randrange(min(len(data), rng.choice([128, 2**20])) + 1)
    end, token = start + rng.choice([0, 1, 1, 4, 30]), rng.choice(TOKENS).encode()
    way = rng.random()
    words = list(re.finditer(rb'"[^"\n]{0,30}"|\[[^][]{0,99}\]|[\w.]+', data[:5000]))
    if way < 0.45 and words:
        start, end = rng.choice(words).span()
        token = token if way < 0.3 else rng.choice(words)[0]
    elif way < 0.6:
        token = rng.randbytes(end - start)
    elif way < 0.7:
        token = data[start:end] * rng.choice([0, 2, 3, 50])
    elif way < 0.75:
        return data[:start]
    return data[:start] + token + data[end:]


def with_a_mutated_member(data, rng):
    """Else the archive's checksum would stop nearly every mutation."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        chosen = rng.choice([n for n in old.namelist() if not re.search("theme|docProps", n)])
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), rng) if name == chosen else old.read(name))
    return out.getvalue()


def run(*arguments):
    with redirect_stdout(out := io.StringIO()), redirect_stderr(errors := io.StringIO()):
        status = COMMAND.main([*arguments, "--json"], standalone_mode=False)
    if status:
        assert (status, out.getvalue(), errors.getvalue().count("\n")) == (2, "", 1)
        return None
    return json.loads(out.getvalue(), parse_constant=pytest.fail)


def copy_every_row(path, output):
    dv.read(path).take(slice(None)).write(output)


def exercise(name, data):
    """In the current folder. Returns whether the file gave a result."""
    Path(name).write_bytes(data)
    if name.startswith("history"):
        with suppress(dv.InputError):
            assert all(isinstance(record["epoch"], int) for record in dv.read_history(name))
            return True
        return False
    if name.startswith("embeddings"):
        Path("a.smi").write_text("CCO\nc1ccccc1\nC1CC\nCc1ccccc1\nN#N")
        Path("embeddings.npy").write_bytes((TESTS / "cli/embeddings-v1.npy").read_bytes())
        return run("score", "a.smi", "--embeddings", name.removesuffix(".json"))
    if name.startswith("hill"):
        return run("hill", name)
    if name.startswith("ensemble"):
        return run("ensemble", name, "--labels", "y")
    if result := run("score", name):
        assert 0.999 < result["scores"][0]["vendi"] < result["n_samples"] + 0.001
        with suppress(dv.InputError):
            copy_every_row(name, "copy-" + name)
    return result


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutated_file_gives_a_result_or_one_error(name, tmp_path, monkeypatch, oracle):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    rng, sample = random.Random(name), SAMPLES[name]
    sample = sample.encode() if isinstance(sample, str) else sample
    result = exercise(name, sample)
    assert result, "the file as it was saved must be read"
    if name in OF_X:
        rows = scale(X) if result["kind"] == "measurements" else X
        assert result["scores"][0]["vendi"] == pytest.approx(oracle(rows))
    for _ in range(25):
        data = mutated(sample, rng)
        exercise(name, gzip.compress(data) if rng.random() < 0.1 else data)
