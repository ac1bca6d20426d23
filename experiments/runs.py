"""Runs that are done once: each keeps its result in a folder named after its settings."""

import argparse
import json
import multiprocessing
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from matplotlib import pyplot
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

Result = dict[str, Any]


@dataclass(frozen=True)
class Run(ABC):
    """Its fields are all that decides its result."""

    @abstractmethod
    def compute(self, data: Path, folder: Path, device: str) -> Result: ...

    @property
    def name(self) -> str:
        values = (f"{field.name}={getattr(self, field.name)}" for field in fields(self))
        return f"{type(self).__name__.lower()}/{','.join(values)}"


R = TypeVar("R", bound=Run)


@dataclass(frozen=True)
class Lab:
    data: Path
    out: Path
    device: str
    jobs: int
    size: str

    def results(self, runs: Iterable[R]) -> dict[R, Result]:
        runs = list(runs)
        waiting = [run for run in runs if not (self.folder(run) / "result.json").exists()]
        if self.jobs == 1 or len(waiting) < 2:
            for run in waiting:
                _finish(self, run)
        else:
            with ProcessPoolExecutor(self.jobs, multiprocessing.get_context("spawn")) as pool:
                list(pool.map(partial(_finish, self), waiting))
        return {run: json.loads((self.folder(run) / "result.json").read_text()) for run in runs}

    def folder(self, run: Run) -> Path:
        return self.out / run.name


def _finish(lab: Lab, run: Run) -> None:
    # One thread, so that a result does not depend on --jobs.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    folder, start = lab.folder(run), time.process_time()
    folder.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        result = run.compute(lab.data, folder, lab.device)
    result["cpu_seconds"] = time.process_time() - start
    (folder / "result.part").write_text(json.dumps(result))
    os.replace(folder / "result.part", folder / "result.json")
    print(f"done in {result['cpu_seconds']:.0f} s: {run.name}", flush=True)


def command(name: str, description: str | None, parts: Sequence[str]) -> tuple[Lab, list[str]]:
    parser = argparse.ArgumentParser(f"python -m experiments.{name}", description=description)
    parser.add_argument("data", type=Path, help="the folder with the datasets")
    parser.add_argument("--out", type=Path, default=Path("results") / name)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--jobs", type=int, help="runs at a time: one per core, or one on a GPU")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    sizes = parser.add_mutually_exclusive_group()
    for size, text in (("quick", "seconds, to check that it runs"), ("full", "for a GPU")):
        sizes.add_argument(f"--{size}", action="store_const", dest="size", const=size, help=text)
    given = parser.parse_args()
    size = given.size or "reduced"
    jobs = given.jobs or (1 if size == "quick" or given.device != "cpu" else os.cpu_count() or 1)
    (given.out / size).mkdir(parents=True, exist_ok=True)
    return Lab(given.data, given.out / size, given.device, jobs, size), given.only


def spread(values: Iterable[float], digits: int = 3) -> str:
    """The mean, and the standard deviation over seeds."""
    values = list(values)
    deviation = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{deviation}"


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def publish(lab: Lab, part: str, tables: Iterable[str]) -> None:
    text = "\n".join(tables)
    (lab.out / f"{part}.md").write_text(text, encoding="utf-8")
    print(f"\n{text}", flush=True)


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path)
    pyplot.close(figure)
