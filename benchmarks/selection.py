"""Greedy selection: against brute force, against other selectors, and at scale."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import entr
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize
from vendi_score import vendi as peer

import diversa as dv
from benchmarks.measure import (
    Missing,
    banking_texts,
    command,
    fashion_images,
    median_times,
    show,
    timed,
)
from experiments.baselines import SELECTORS


def clustered(n: int) -> np.ndarray:
    """384 columns with a falling spectrum, in 1,000 clusters of very uneven size."""
    rng = np.random.default_rng(0)
    sizes = 1 / np.arange(1, 1001)
    x = rng.standard_normal((1000, 384), "float32")[rng.choice(1000, n, p=sizes / sizes.sum())]
    x += 0.7 * rng.standard_normal((n, 384), "float32")
    return x * np.arange(1, 385, dtype="float32") ** -0.5


def _brute_force(matrix: np.ndarray, k: int) -> list[int]:
    """Every candidate's eigenvalues, in one call of LAPACK per pick."""
    picks: list[int] = []
    for _ in range(k):
        rest = np.setdiff1d(np.arange(len(matrix)), picks)
        sets = np.column_stack([np.tile(picks, (len(rest), 1)), rest]).astype(int)
        values = np.linalg.eigvalsh(matrix[sets[:, :, None], sets[:, None, :]]) / sets.shape[1]
        picks.append(int(rest[entr(np.maximum(values, 0)).sum(axis=1).argmax()]))
    return picks


def _with_the_peer(matrix: np.ndarray, k: int) -> list[int]:
    """As a user of vendi-score would write it."""
    picks: list[int] = []
    for _ in range(k):
        rest = [row for row in range(len(matrix)) if row not in picks]
        sets = ([*picks, row] for row in rest)
        picks.append(rest[np.argmax([peer.score_K(matrix[np.ix_(own, own)]) for own in sets])])
    return picks


def against_brute_force() -> None:
    """50 of 2,000 Fashion-MNIST images, RBF of bandwidth 6"""
    x, kernel = fashion_images()[:2000] / 255, dv.kernels.RBF(6)
    picks = dv.select(x, 50, kernel=kernel).indices
    for name, search in (("a loop over score_K", _with_the_peer), ("batched LAPACK", _brute_force)):
        theirs, expected = timed(lambda s=search: s(rbf_kernel(x, gamma=1 / 72), 50))
        (ours,) = median_times(lambda: dv.select(x, 50, kernel=kernel), rounds=15)
        show(f"picks that are those of {name}", np.sum(picks == expected), "", at_least=50)
        show(f"speed over it, in {1000 * ours:.0f} ms", theirs / ours, "x", at_least=100)


def against_baselines() -> None:
    """200 of 20,000 Fashion-MNIST images, cosine"""
    if not importlib.util.find_spec("apricot"):
        raise Missing("it needs apricot-select.")
    x, scores = normalize(fashion_images()[:20_000].astype("float32")), {}
    for name, selector in SELECTORS.items():
        seconds, picks = timed(lambda s=selector: s(x, 200, 0))
        scores[name] = dv.vendi(x[picks])
        show(f"{name}: a score of {scores[name]:.1f}", seconds, "s")
    show(
        "score over the best of the others",
        scores.pop("vendi") / max(scores.values()),
        "x",
        at_least=1,
    )


def pooled() -> None:
    """the whole command: 10,000 of 200,000 x 384"""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "x.npy"), clustered(200_000))
        options = ("-k", 10_000, "--method", "pooled", "-o", Path(folder, "picks.npy"))
        seconds, peak, result = command("select", path, *options)
    show(f"a score of {result['scores'][-1]:.1f}", seconds, "s", at_most=300)
    show("peak resident memory", peak, "MB", at_most=2000)


def pooled_against_exact() -> None:
    """the pooled score as a share of exact greedy's"""
    images = fashion_images()[:20_000] / 255
    for name, x, k, kernel in [
        ("clusters, cosine", clustered(50_000), 2500, None),
        ("Fashion-MNIST, cosine", images, 1000, None),
        ("Fashion-MNIST, RBF", images, 1000, dv.kernels.RBF(6)),
        ("banking77, n-grams", banking_texts(), 1000, "ngram"),
    ]:
        (slow, exact), (fast, found) = (
            timed(lambda x=x, k=k, kernel=kernel, m=m: dv.select(x, k, kernel=kernel, method=m))
            for m in ("exact", "pooled")
        )
        what = f"{name}, {k:,} of {len(x):,}: {fast:.0f} s for {slow:.0f}"
        show(what, 100 * found.scores[-1] / exact.scores[-1], "%", at_least=98)
