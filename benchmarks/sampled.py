"""The full score in linear time.

The matrix of long-tailed repeats is not held out: one control variate serves it.
"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import diversa as dv
from benchmarks.matrices import MATRICES, ORDERS, Matrix, pairs, true_scores
from benchmarks.measure import Missing, command, pass_seconds, show, timed

SEEDS = 3
ROWS, COLUMNS = 1_000_000, 384


def _sampled(matrix: Matrix, qs: tuple[float, ...], seed: int = 0) -> dv.Spectrum:
    samples, kernel, weights = matrix[:3]
    with warnings.catch_warnings(action="ignore", category=dv.EstimateWarning):
        return dv.spectrum(
            samples, kernel=kernel, weights=weights, qs=qs, method="sampled", rng=seed
        )


def _outcome(found: dv.Spectrum, q: float, truth: float) -> tuple[float, float, bool]:
    """The error and the interval's reach in percent, and whether it holds the truth."""
    row = found.to_dict(q)["scores"][0]
    score, low, high = row["vendi"], row["low"], row["high"]
    reach = max(high / score - 1, 1 - low / score)
    return 100 * (score / truth - 1), 100 * reach, low <= truth <= high


def errors() -> None:
    """matrices that it was not tuned on; 3 seeds, and at q = 0.5 one"""
    outcomes: dict[float, list] = {q: [] for q in ORDERS}
    for name, make in MATRICES.items():
        try:
            matrix = make()
        except Missing as reason:
            print(f"  {name}: skipped: {reason}")
            continue
        truths = true_scores(name, matrix)
        runs = [_sampled(matrix, ORDERS[1:], seed) for seed in range(SEEDS)]
        print(f"  {name}, {runs[0].n_samples:,} rows")
        for q, truth in truths.items():
            own = [
                _outcome(run, q, truth) for run in (runs if q >= 1 else [_sampled(matrix, (q,))])
            ]
            cells = (f"{e:+6.1f}% ({r:.1f}%{'' if held else ', missed'})" for e, r, held in own)
            print(f"    q = {q:<4g}{truth:>10,.1f}", *cells, flush=True)
            outcomes[q] += own
    for q, own in outcomes.items():
        error, reach, held = np.abs(own).T
        show(f"q = {q:g}: median error", np.median(error), "%", at_most=1.5 * (q == 1))
        show("  largest error", error.max(), "%", at_most=4 * (q == 1))
        show("  median reach of the interval", np.median(reach), "%")
        show(f"  intervals that held, of {len(held)}", 100 * held.mean(), "%", at_least=93)


def million() -> None:
    """the whole command: RBF on 1,000,000 x 384 float32 in 10 files, and on a tenth of that"""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.npy") for i in range(10)]
        for path in paths:
            np.save(path, rng.standard_normal((ROWS // 10, COLUMNS), "float32"))
        tenth = command("score", paths[0], "--kernel", "rbf", "--method", "sampled")[0]
        seconds, peak, result = command("score", Path(folder, "*.npy"), "--kernel", "rbf")
    (score,) = result["scores"]
    found = f"{score['vendi']:.1f} ({score['low']:.1f} to {score['high']:.1f})"
    show(f"a score of {found}, by {result['method']}", seconds, "s", at_most=120)
    show("in passes over the matrix", seconds / pass_seconds(ROWS, COLUMNS), "", at_most=0.06)
    show("peak resident memory beyond the rows", peak - 4e-6 * ROWS * COLUMNS, "MB", at_most=1000)
    show("time over that for a tenth", seconds / tenth, "x", at_most=12)


def growth() -> None:
    """error, and the interval's reach, by the rows: all pairs of some images and some wines"""
    for side in (100, 316, 1000, 2000):
        matrix = pairs(side)
        seconds, found = timed(partial(_sampled, matrix, (1,)))
        outcomes = {1: _outcome(found, 1, matrix.exact(1))}
        if side <= 1000:
            outcomes[0.5] = _outcome(_sampled(matrix, (0.5,)), 0.5, matrix.exact(0.5))
        cells = (f"q = {q}: {e:+.1f}% ({r:.1f}%)" for q, (e, r, _) in outcomes.items())
        print(f"  {side**2:>10,} rows, {seconds:4.0f} s, a score of {matrix.exact(1):.0f}", *cells)


def rivals() -> None:
    """beside the truncated score and Fourier features of about the same time"""
    for name in ("pairs of an image and a wine", "patches of images"):
        matrix = MATRICES[name]()
        x, kernel, truth = matrix.samples, matrix.kernel, true_scores(name, matrix)[1]
        ways = {
            "sampled": partial(dv.vendi, x, kernel=kernel, method="sampled"),
            "truncated at 1,000": partial(
                dv.vendi, x, kernel=kernel, truncate=1000, method="nystrom"
            ),
            "3,072 Fourier features": partial(
                dv.vendi, x, kernel=dv.kernels.RandomFourier(kernel.bandwidth, 3072)
            ),
        }
        for way, call in ways.items():
            seconds, score = timed(call)
            show(f"{name}, {way}: {score / truth - 1:+.1%} of {truth:.0f}", seconds, "s")
