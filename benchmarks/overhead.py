"""Fixed costs."""

import compileall
import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from vendi_score import vendi as peer

import diversa as dv
from benchmarks.measure import median_times, show

_EMPTY_COMMAND = """
import numpy, typer
def main(rows: int = 1): pass
typer.run(main)
"""


def small_call() -> None:
    """256 x 16, one call, checks included"""
    x = np.random.default_rng(0).normal(size=(256, 16))
    ours, theirs = median_times(lambda: dv.vendi(x), lambda: peer.score_dual(x), rounds=2000)
    show("diversa", ours * 1e6, "us")
    show("time over the peer's score_dual", ours / theirs, "x", at_most=2)


def import_time() -> None:
    """a new process each time"""

    def run(code: str) -> None:
        subprocess.run([sys.executable, "-c", code], check=True)

    ours, base = median_times(
        lambda: run("import diversa"), lambda: run("import numpy, scipy.linalg"), rounds=21
    )
    show("import diversa", ours * 1e3, "ms")
    show("time over import numpy, scipy.linalg", ours / base, "x", at_most=1.3)


def start_up() -> None:
    """``diversa score`` on a tiny file, as a process, over ``import numpy``"""
    compileall.compile_dir(Path(dv.__file__).parent, quiet=1)  # as pip does when it installs

    def run(*arguments: object) -> None:
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("x.npy", "x.csv", "x.txt")]
        np.save(paths[0], np.eye(3))
        paths[1].write_text("a,b,c\n1,2,3\n4,5,7\n2,9,1\n")
        paths[2].write_text("Where is my card?\nI lost my card\nTop up failed\n")
        base, empty, *times = median_times(
            partial(run, "-c", "import numpy"),
            partial(run, "-c", _EMPTY_COMMAND),
            *(partial(run, "-m", "diversa", "score", path) for path in paths),
            rounds=21,
        )
    show("import numpy", base * 1e3, "ms")
    show(f"that and an empty command of Typer {version('typer')}", empty / base, "x")
    for path, seconds in zip(paths, times, strict=True):
        show(f"{path.name}: {seconds * 1e3:.0f} ms", seconds / base, "x", at_most=2.5)
