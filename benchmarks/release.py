"""This checkout beside the last release, on the same jobs and the same libraries."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import Missing, show
from benchmarks.workloads import JOBS

FIRST, RELEASE = "71767d9", "0bb3854"  # versions 0.1.0 and 0.2.0
ROOT = Path(__file__).parents[1]
_SECONDS_PER_JOB = 30

Timer = Callable[[], float]


def exact_duplicates() -> None:
    """100,000 x 384 at 0.9: the share of version 0.1.0's time"""
    compare([name for name in JOBS if name.startswith("duplicates")], FIRST, rounds=3, at_most=0.5)


def all_jobs() -> None:
    """every job that both can do: the share of the last release's time"""
    compare(JOBS, RELEASE, rounds=5, at_most=1.05)


def compare(names: Iterable[str], commit: str, rounds: int, at_most: float) -> None:
    """The figure is the median of the ratios within a turn, in at least ``rounds`` turns."""
    with _released_source(commit) as released:
        compileall.compile_dir(released, quiet=1)
        compileall.compile_dir(ROOT / "src", quiet=1)
        for name in names:
            with _timer(name, ROOT / "src") as ours, _timer(name, released) as theirs:
                turns = _turns(ours, theirs, rounds)
            seconds = statistics.median(new for new, _ in turns)
            ratio = statistics.median(new / old for new, old in turns)
            show(f"{name}: {seconds:.2f} s, {len(turns)} turns", ratio, "x", at_most=at_most)


def _turns(ours: Timer, theirs: Timer, rounds: int) -> list[tuple[float, float]]:
    """After a turn to warm up. They go first in alternation, and short jobs take more turns."""
    turns = []
    for turn in range(max(rounds, int(_SECONDS_PER_JOB / (ours() + theirs())))):
        if turn % 2:
            old, new = theirs(), ours()
        else:
            new, old = ours(), theirs()
        turns.append((new, old))
    return turns


@contextmanager
def _released_source(commit: str) -> Iterator[Path]:
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise Missing(f"it needs a git checkout with the commit {commit}.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        yield Path(folder, "src")


@contextmanager
def _timer(name: str, source: Path) -> Iterator[Timer]:
    """A process of its own does the job with this source, each time that it is asked."""
    paths = os.pathsep.join([str(source), str(ROOT), os.environ.get("PYTHONPATH", "")])
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.workloads", name],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as worker,
    ):

        def seconds() -> float:
            print(file=worker.stdin, flush=True)
            if not (line := worker.stdout.readline()):
                raise Missing(f"the job {name!r} failed, as shown above.")
            return float(line)

        yield seconds
