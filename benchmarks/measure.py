"""Timing, memory, data and reporting for the cases."""

import csv
import gzip
import json
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# Run by a small parent of its own, since a child's peak starts from its parent's size.
_WATCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Missing(Exception):
    """A case cannot run on this machine."""


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_times(*calls: Callable[[], Any], rounds: int = 5) -> list[float]:
    """The calls take turns, so that a drift in the machine's speed hits all alike."""
    times = [[timed(call)[0] for call in calls] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def product_rate() -> float:
    """Multiply-adds per second, in a large float32 product."""
    a, b = np.random.default_rng(0).random((2, 4096, 4096), "float32")
    out = np.ones_like(a)
    return 4096**3 / median_times(lambda: np.matmul(a, b, out=out), rounds=3)[0]


def pass_seconds(rows: int, columns: int) -> float:
    """A pass is the multiply-adds of half the kernel matrix, at that rate as it is now."""
    return rows * rows * columns / 2 / product_rate()


def peak_megabytes(call: Callable[[], Any]) -> float:
    """The most that the call has allocated at once, through Python or NumPy."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def process(*arguments: object) -> tuple[float, float, Any]:
    """The seconds, peak resident megabytes and JSON result of one whole Python process."""
    words = [sys.executable, "-c", _WATCH, sys.executable, *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(words, capture_output=True, text=True, check=True))
    result, peak = done.stdout.splitlines()
    return seconds, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6, json.loads(result)


def command(*arguments: object) -> tuple[float, float, Any]:
    return process("-m", "diversa", *arguments, "--json")


def show(what: str, value: float, unit: str, *, at_most: float = 0, at_least: float = 0) -> None:
    verdict = ""
    if at_most or at_least:
        met = value <= at_most if at_most else value >= at_least
        bound = f"at most {at_most:g}" if at_most else f"at least {at_least:g}"
        verdict = f"target {bound}: {'met' if met else 'MISSED'}"
    print(f"  {what:<58}{value:>10,.{0 if value >= 100 else 2}f} {unit:<7}{verdict}", flush=True)


def data_file(name: str) -> Path:
    folder = Path(os.environ.get("DIVERSA_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / name).exists():
        raise Missing(f"{folder / name} is absent. Set DIVERSA_DATA to the folder with {name}.")
    return folder / name


def fashion_images() -> np.ndarray:
    """Fashion-MNIST's training images (Xiao, Rasul and Vollgraf), as rows of bytes."""
    return idx_images("fashion-mnist")


def idx_images(folder: str) -> np.ndarray:
    raw = gzip.decompress(data_file(f"{folder}/train-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784)


def banking_texts() -> list[str]:
    """banking77's training questions (Casanueva et al. 2020)."""
    with data_file("banking77/train.csv").open(encoding="utf-8", newline="") as file:
        return [row["text"] for row in csv.DictReader(file)]
