"""Pairwise measures beside DESlib, the decomposition at scale, and fits beside AutoGluon.

That peer needs ``pip install --no-deps autogluon.core autogluon.common autogluon.features``.
"""

from functools import partial
from itertools import combinations

import numpy as np
from deslib.util import diversity, diversity_batch
from scipy.special import expit, softmax

from benchmarks.measure import Missing, median_times, peak_megabytes, show, timed
from diversa import ensemble
from experiments.blending import rivals
from experiments.blending.tasks import Part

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


def correlated_members(classes: int, members: int = 100, samples: int = 100_000) -> Part:
    """Errors of unequal size, shared by all, by a tenth, and by none. One class is regression."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=samples) if classes > 1 else rng.normal(size=samples)
    signal = {1: y, 2: 2.0 * y - 1}[classes] if classes <= 2 else 2 * np.eye(classes)[y]
    signal = signal + rng.normal(size=signal.shape)
    families = rng.normal(size=(10, *signal.shape))
    outputs = np.empty((members, *signal.shape))
    for i, size in enumerate(rng.uniform(0.4, 1.2, members)):
        outputs[i] = signal + size * (families[i % 10] + rng.normal(size=signal.shape))
    if classes > 1:
        outputs = expit(outputs) if classes == 2 else softmax(outputs, axis=2)
    return Part(outputs, y)


def weights() -> None:
    """100 members x 100,000 samples, beside AutoGluon's ensemble selection of 25 steps"""
    if not rivals.HAS_AUTOGLUON:
        raise Missing(rivals.__doc__.splitlines()[-1])
    cases = {
        1: ("mae", "rmse"),
        2: ("log_loss", "brier", "roc_auc", "accuracy", "f1_macro"),
        5: ("log_loss", "accuracy", "f1_macro"),
    }
    for classes, metrics in cases.items():
        part, loss = correlated_members(classes), "squared" if classes == 1 else "cross_entropy"
        for metric in metrics:
            calls = (
                partial(f, *part, loss=loss, metric=metric)
                for f in (ensemble.fit, ensemble.fit_weights)
            )
            whole, alone = median_times(*calls, rounds=3)
            theirs, _ = timed(partial(rivals.autogluon, metric, part))
            show(metric if classes == 1 else f"{metric}, {classes} classes", whole, "s")
            show("  fit's speed over AutoGluon", theirs / whole, "x", at_least=1)
            show("  fit_weights' speed over AutoGluon", theirs / alone, "x")
