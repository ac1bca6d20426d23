"""The Lanczos solver beside the peer's full eigendecomposition."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from vendi_score import vendi as peer

import diversa as dv
from benchmarks.measure import (
    fashion_images,
    median_times,
    pass_seconds,
    peak_megabytes,
    show,
    timed,
)


def fashion() -> None:
    """bandwidth 6 on the first 10,000 and 20,000 Fashion-MNIST images"""
    double = fashion_images()[:20_000] / 255
    x = double[:10_000]

    def ours(rows: np.ndarray, seed: int = 0) -> float:
        return dv.spectrum(rows, kernel=dv.kernels.RBF(6), rng=seed).vendi()

    their_run = []
    their_peak = peak_megabytes(
        lambda: their_run.extend(timed(lambda: peer.score_K(rbf_kernel(x, gamma=1 / 72))))
    )
    theirs, exact = their_run
    seconds, scores = np.transpose([timed(lambda s=seed: ours(x, s)) for seed in range(20)])
    errors = 100 * np.abs(scores / exact - 1)
    show("rbf_kernel and the peer's score_K", theirs, "s")
    show("diversa, median of 20 seeds", np.median(seconds), "s")
    show("speed over the peer", theirs / np.median(seconds), "x", at_least=50)
    show("median error", np.median(errors), "%", at_most=0.5)
    show("largest error", errors.max(), "%")
    show("peak memory", peak_megabytes(lambda: ours(x)), "MB")
    show("the peer's peak memory", their_peak, "MB")
    small, large = median_times(lambda: ours(x), lambda: ours(double))
    show("time for 20,000 over 10,000", large / small, "x", at_most=5)
    show("peak memory for 20,000", peak_megabytes(lambda: ours(double)), "MB")


def passes() -> None:
    """the same, with the matrix in memory, with half its size as the budget, and with none kept"""
    images = fashion_images()[:30_000] / 255
    for n in (10_000, 20_000, 30_000):
        x = images[:n]
        # The working copy of the rows and the vectors take the first 11,000 bytes a row.
        for memory, most in ((None, 3), (n * n, 7), (12_000 * n, 7))[: 2 if n == 10_000 else 3]:
            score = partial(dv.spectrum, x, kernel=dv.kernels.RBF(6), memory=memory)
            runs = [_passes_of(score, x) for _ in range(3)]
            seconds, in_system, count = np.median(runs, axis=0)
            budget = f"in {memory / 1e6:,.0f} MB" if memory else "in memory"
            what = f"{n:,} {budget}: {seconds:.2f} s, system time {in_system:.2f} s"
            show(what, count, "passes", at_most=most)


def _passes_of(score: Callable[[], object], x: np.ndarray) -> tuple[float, float, float]:
    """The machine's speed drifts, so a pass is the faster of one before and one after."""
    before, system = pass_seconds(*x.shape), os.times().system
    seconds, _ = timed(score)
    system = os.times().system - system
    return seconds, system, seconds / min(before, pass_seconds(*x.shape))
