"""Fixed costs."""

import subprocess
import sys

import numpy as np
from vendi_score import vendi as peer

import diversa as dv
from benchmarks.measure import median_times, show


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
