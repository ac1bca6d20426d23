"""Pairwise measures beside DESlib, and the decomposition at scale."""

from itertools import combinations

import numpy as np
from deslib.util import diversity, diversity_batch

from benchmarks.measure import median_times, peak_megabytes, show, timed
from diversa import ensemble

SHARED = {
    "disagreement": diversity.disagreement_measure,
    "double_fault": diversity.double_fault,
    "q_statistic": diversity.Q_statistic,
    "correlation": diversity.correlation_coefficient,
}
BATCHED = (
    diversity_batch.disagreement_measure,
    diversity_batch.double_fault,
    diversity_batch.Q_statistic,
)


def votes(members: int, samples: int, classes: int, right: float) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=samples)
    labels = rng.integers(classes, size=(members, samples))
    for row in labels:
        np.copyto(row, y, where=rng.random(samples) < right)
    return labels, y


def pairwise() -> None:
    """30 members x 10,000 samples"""
    p, y = votes(30, 10_000, 10, 0.8)
    pairs = list(combinations(range(len(p)), 2))

    def ours(measures: list[str]) -> list[np.ndarray]:
        return [ensemble.pairwise(p, y, measure=measure) for measure in measures]

    theirs, values = timed(lambda: [[f(y, p[i], p[j]) for i, j in pairs] for f in SHARED.values()])
    gap = np.abs(np.array(ours([*SHARED]))[:, *np.transpose(pairs)] - values).max()
    six, three, batched = median_times(
        lambda: ours([*SHARED, "kappa", "covariance"]),
        lambda: ours([*SHARED][:3]),
        lambda: [f(y, p[i], p[i + 1 :]) for f in BATCHED for i in range(len(p) - 1)],
        rounds=21,
    )
    show("DESlib's four measures", theirs, "s")
    show("diversa's six", six * 1e3, "ms")
    show("speed over DESlib", theirs / six, "x", at_least=500)
    show("largest difference in value", gap * 1e12, "e-12", at_most=1)
    show("speed over DESlib's three batched measures", batched / three, "x")


def decompose() -> None:
    """labels as int64, and probabilities as float32"""

    def run(name: str, p: np.ndarray, y: np.ndarray, loss: str) -> None:
        def call() -> None:
            ensemble.decompose(p, y, loss=loss)

        show(name, *median_times(call, rounds=3), "s", at_most=5)
        show("  memory beyond the input", peak_megabytes(call), "MB", at_most=500)

    run("100 x 1,000,000 labels, 10 classes, 80% right", *votes(100, 10**6, 10, 0.8), "zero_one")
    run("the same, 1,000 classes, 30% right", *votes(100, 10**6, 1000, 0.3), "zero_one")
    run("the same, 1,000 classes, random votes", *votes(100, 10**6, 1000, 0), "zero_one")
    rng = np.random.default_rng(0)
    p = rng.random((10, 50_000, 1000), dtype="float32")
    p /= p.sum(axis=2, keepdims=True)
    run("10 x 50,000 x 1,000 probabilities", p, rng.integers(1000, size=50_000), "cross_entropy")
