"""Run every writer under many limits on the size of a file, and print what went wrong as JSON.

The limit holds for a whole process, so test_atomic.py runs this one in an empty folder. An
argument sets how many limits each writer meets, beyond those near the end of its files.
"""

import io
import json
import resource
import shutil
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.feather
import scipy.sparse
import torch
from PIL import Image
from safetensors.numpy import save_file
from typer.main import get_command

import diversa as dv
from diversa.cli import app
from diversa.kinds._molecules import Fingerprints
from diversa.storage import _embeddings
from diversa.storage._history import History
from diversa.torch.ensembles._checkpoint import Checkpoint

ROWS = np.random.default_rng(0).normal(size=(80, 16))
OUT = Path("out")
COMMAND = get_command(app)
#: Two fingerprints, and the archive around them.
LARGEST_PART = 6_000


def make_inputs():
    frame = pd.DataFrame(ROWS).add_prefix("x")
    np.save("in.npy", ROWS)
    np.save("more.npy", ROWS + 1)
    np.save("flat.npy", np.eye(80, 16) + 1)  # its picks shrink under gzip
    np.savez("in.npz", x=ROWS)
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(ROWS))
    save_file({"x": ROWS}, "in.safetensors")
    Path("in.idx").write_bytes(b"\0\0\x0e\2\0\0\0\x50\0\0\0\x10" + ROWS.astype(">f8").tobytes())
    frame.to_csv("in.csv", index=False)
    frame.to_json("in.json", orient="records")
    frame.to_json("in.jsonl", orient="records", lines=True)
    frame.to_parquet("in.parquet")
    frame.to_excel("in.xlsx", index=False)
    pyarrow.feather.write_feather(frame, "in.arrow")
    Path("in.txt").write_text("".join(f"text number {i} of {i * i}\n" for i in range(80)))
    Path("in.smi").write_text("".join("C" * i + "O\n" for i in range(1, 9)))
    Path("other.smi").write_text("N#N\n")
    frame.iloc[:, :4].to_csv("members.csv", index=False)
    Path("pictures").mkdir()
    for i, row in enumerate(ROWS[:4]):
        Image.fromarray((row > 0).reshape(4, 4)).save(f"pictures/{i}.png")


def command(line):
    """Raises OSError if the command reports that it could not write."""
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = io.StringIO(), io.StringIO()
    try:
        status = COMMAND.main(line.split(), standalone_mode=False)
        said = sys.stderr.getvalue()
    finally:
        sys.stdout, sys.stderr = streams
    if status == 2 and "cannot be written" in said:
        raise OSError(said)
    assert not status, (line, status, said)


def save_accumulator(rows):
    accumulator = dv.Accumulator()
    accumulator.update(rows)
    accumulator.save(OUT / "sum.npz")


def save_embeddings(rows):
    """The description is the larger file, and so fails once the array is whole."""
    header = {"input": {"columns": ["name"] * 200}}
    _embeddings.save("out/rows.npy", _embeddings.Saved(rows, np.arange(len(rows)), header))


def save_checkpoint(rows):
    Checkpoint(OUT / "run", {}).save({"weights": torch.tensor(rows)})


def add_epoch():
    history = History(OUT / "history.jsonl")
    history.add(history.next_epoch, {"scores": ROWS[0].tolist()})


def commands(first, second):
    return partial(command, first), partial(command, second)


def writers():
    """Each has a call that makes the old output, and one that replaces it."""
    formats = "npy npz safetensors idx csv json jsonl parquet arrow xlsx txt".split()  # noqa: SIM905
    picks = [(f"in.{suffix}", f"picks.{suffix}") for suffix in formats]
    picks += [("sparse.npz", "picks.npz"), ("in.idx", "picks.npy")]
    picks += [("flat.npy", "picks.npy.gz"), ("in.csv", "picks.csv.gz")]
    for source, output in picks:
        line = f"select {source} -o out/{output} -k "
        yield f"select {source} to {output}", commands(line + "2", line + "40")
    yield "select images", (OUT.touch, partial(command, "select pictures -k 3 -o out/best"))
    for output in ("e.npy", "e.npz"):
        line = f"embed -o out/{output} "
        yield f"embed to {output}", commands(line + "other.smi", line + "in.smi")
    yield "description", (partial(save_embeddings, ROWS[:1]), partial(save_embeddings, ROWS[:2]))
    for suffix in ("csv", "json", "npy"):
        line = (
            f"ensemble members.csv --loss squared --fit-weights -o out/weights.{suffix} --labels "
        )
        yield f"weights as {suffix}", commands(line + "x0", line + "x1")
    for suffix in ("csv", "parquet", "npy"):
        line = f"ensemble members.csv --loss squared -o out/combined.{suffix} --exclude "
        yield f"combined predictions as {suffix}", commands(line + "x0", line + "x1")
    line = "score --checkpoint out/run.npz in.npy"
    yield "shard checkpoint", commands(line, line + " more.npy")
    line = "report -o out/page.html "
    yield (
        "page",
        (partial((OUT / "page.html").write_text, "old"), partial(command, line + "in.npy")),
    )
    yield "accumulator", (partial(save_accumulator, ROWS[:2]), partial(save_accumulator, ROWS))
    yield "fit checkpoint", (partial(save_checkpoint, ROWS[:2]), partial(save_checkpoint, ROWS))
    yield "history", (add_epoch, add_epoch)


@contextmanager
def size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def content(path):
    if path.is_dir():
        return None
    if path.suffix == ".xlsx":  # it holds the time at which it was written
        return pd.read_excel(path, engine="calamine").to_csv()
    return path.read_bytes()


def outputs():
    return {str(path): content(path) for path in OUT.rglob("*")}


def restore():
    shutil.rmtree(OUT)
    shutil.copytree("old", OUT)


def limits(sizes, count):
    """Buffers hide a failure best in a file's last bytes."""
    spread = np.linspace(0, max(sizes), count, dtype=int).tolist()
    return sorted({*spread, *(size - 1 for size in sizes), 2 * max(sizes) + 20_000})


def faults(make_old, write, count):
    for folder in ("old", OUT):
        shutil.rmtree(folder, ignore_errors=True)
    OUT.mkdir()
    make_old()
    shutil.copytree(OUT, "old")
    old = outputs()
    write()
    new = outputs()
    assert new != old
    sizes = [path.stat().st_size for path in OUT.rglob("*") if path.is_file()]
    if any(name.endswith(".npy.gz") for name in new):
        sizes.append(40 * ROWS[0].nbytes + 128)  # before it is packed
    outcomes = set()
    for size in limits(sizes, count):
        restore()
        try:
            with size_limit(size):
                write()
        except OSError:
            outcomes.add("failure")
            yield from faults_of_failure(size, old, new, write)
        else:
            outcomes.add("success")
            if outputs() != new:
                yield f"at {size} bytes, a file that is not whole was reported as saved"
    if len(outcomes) < 2:
        yield f"every limit gave {outcomes}"


def faults_of_failure(size, old, new, write):
    left = outputs()
    parts = {name for name in left if ".partial/" in name and name.endswith(".npz")}
    work = parts | {str(Path(name).parent) for name in parts}
    if {name: left[name] for name in left.keys() - work} != old:
        yield f"at {size} bytes, the old file was changed or litter was left: {sorted(left)}"
    if any("/e.np" in name for name in new) and size >= LARGEST_PART and not parts:
        yield f"at {size} bytes, the finished parts were not kept"
    if parts:
        write()
        if outputs() != new:
            yield f"at {size} bytes, the parts that were kept gave another result"


if __name__ == "__main__":
    Fingerprints.chunk = 2
    make_inputs()
    count = int(sys.argv[1])
    report = {
        name: list(faults(*calls, count if name != "page" else count // 8))
        for name, calls in writers()
    }
    print(json.dumps(report))
