"""The covariance solver: in memory, streaming, and behind each reader."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from vendi_score import vendi as peer

import diversa as dv
from benchmarks.measure import command, median_times, peak_megabytes, show, timed

ROWS, COLUMNS = 500_000, 768


def embeddings(rows: int = ROWS) -> np.ndarray:
    x = np.random.default_rng(0).standard_normal((rows, COLUMNS), dtype="float32")
    x *= np.arange(1, COLUMNS + 1, dtype="float32") ** -0.5
    return x


def in_memory() -> None:
    """500,000 x 768 float32"""
    x = embeddings()
    ours, bare, theirs = median_times(
        lambda: dv.vendi(x), lambda: x.T @ x, lambda: peer.score_dual(x)
    )
    show("diversa", ours, "s")
    show("time over a bare X.T @ X", ours / bare, "x", at_most=1.1)
    show("speed over the peer's score_dual", theirs / ours, "x", at_least=1)
    show("memory beyond the input", peak_megabytes(lambda: dv.vendi(x)), "MB", at_most=200)
    show("the peer's memory beyond the input", peak_megabytes(lambda: peer.score_dual(x)), "MB")


def streaming() -> None:
    """the same from a file, and at 10 x the rows (the file given as 10 shards)"""
    x = embeddings()

    def accumulate(passes: int) -> None:
        accumulator = dv.Accumulator()
        for batch in np.split(x, 25) * passes:
            accumulator.update(batch)
        accumulator.spectrum()

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.npy")
        np.save(path, x)
        command("score", path)  # so that both runs find the file in the page cache
        once, tenfold = command("score", path), command("score", *[path] * 10)
    memory, batched = median_times(lambda: dv.vendi(x), lambda: accumulate(1), rounds=3)
    show("the command on the file, start-up included", once[0], "s")
    show("time over the call in memory", once[0] / memory, "x")
    show(f"time for {10 * ROWS:,} rows over {ROWS:,}", tenfold[0] / once[0], "x", at_most=11)
    show("peak resident memory", once[1], "MB")
    show("peak at 10 x the rows over that", tenfold[1] / once[1], "x", at_most=1.1)
    show("Accumulator, batches of 20,000: time over one call", batched / memory, "x")
    show("Accumulator: time at 10 x the rows", timed(lambda: accumulate(10))[0] / batched, "x")
    show("Accumulator: allocated", peak_megabytes(lambda: accumulate(1)), "MB")
    show("Accumulator: allocated at 10 x the rows", peak_megabytes(lambda: accumulate(10)), "MB")


def writers(x: np.ndarray) -> dict[str, Callable[[Path], None]]:
    """By a file's name, what writes these rows in its format."""
    lists = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(x.ravel(), COLUMNS)})
    columns = pa.table({f"x{i}": column for i, column in enumerate(x.T)})

    def write_lines(path: Path) -> None:
        with path.open("w") as file:
            for row in x:
                print(json.dumps({"embedding": row.astype(float).round(8).tolist()}), file=file)

    return {
        "x.npy": lambda path: np.save(path, x),
        "lists.parquet": lambda path: pyarrow.parquet.write_table(lists, path),
        "columns.parquet": lambda path: pyarrow.parquet.write_table(columns, path),
        "x.csv": lambda path: pyarrow.csv.write_csv(columns, path),
        "x.jsonl": write_lines,
    }


def readers() -> None:
    """the whole command on 50,000 x 768, by format"""
    for name, write in writers(embeddings(50_000)).items():
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name))
            seconds, peak, _ = command("score", path)
            show(f"{name}, {path.stat().st_size / 1e6:.0f} MB, peak {peak:.0f} MB", seconds, "s")
            if path.suffix in (".csv", ".jsonl"):
                _beside_pyarrow(path)
    with tempfile.TemporaryDirectory() as folder:
        columns = np.random.default_rng(0).standard_normal((128, 150_000), "float32")
        table = pa.table({f"x{i}": column for i, column in enumerate(columns)})
        pyarrow.csv.write_csv(table, path := Path(folder, "x.csv"))
        ours, bare = median_times(
            lambda: dv.vendi(dv.read(path)), lambda: pyarrow.csv.read_csv(path)
        )
        show("150,000 x 128 as CSV, in one process: time over PyArrow's read", ours / bare, "x")
        _beside_pyarrow(path)


def _beside_pyarrow(path: Path) -> None:
    form = path.suffix.strip(".l")
    code = f"import sys, pyarrow.{form}; pyarrow.{form}.read_{form}(sys.argv[1])"
    ours, bare = median_times(
        lambda: command("score", path),
        lambda: subprocess.run([sys.executable, "-c", code, path], check=True),
        rounds=3,
    )
    show("  time over a process that only reads it with PyArrow", ours / bare, "x", at_most=1.4)
