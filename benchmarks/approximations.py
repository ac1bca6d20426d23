"""The linear-time approximations, against exact scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import spearmanr

import diversa as dv
from benchmarks.measure import banking_texts, fashion_images, show

N, SEEDS, ORDERS = 4000, 5, (1, 2, np.inf)


def _datasets() -> Iterator[tuple[str, Any, Any]]:
    rng, images = np.random.default_rng(0), fashion_images()[:N] / 255
    for bandwidth in (12, 6, 3):
        yield f"Fashion-MNIST, bandwidth {bandwidth}", images, dv.kernels.RBF(bandwidth)
    yield "Gaussian, 64 columns", rng.normal(size=(N, 64)), dv.kernels.RBF(11)
    yield "Gaussian, 3 columns", rng.normal(size=(N, 3)), dv.kernels.RBF(0.7)
    centres = rng.normal(size=(500, 20))[np.minimum(rng.zipf(1.3, N), 500) - 1]
    yield "long-tailed clusters", centres + 0.1 * rng.normal(size=(N, 20)), dv.kernels.RBF(1.5)
    yield "banking77, n-grams", list(rng.choice(banking_texts(), N, replace=False)), "ngram"


def _row(name: str, exact: dv.Spectrum, runs: list[dv.Spectrum]) -> int:
    errors = [100 * (run.vendi() / exact.vendi() - 1) for run in runs]
    low, high = np.median([np.array(run.interval()) / run.vendi() - 1 for run in runs], axis=0)
    held = sum(r.interval(q)[0] <= exact.vendi(q) <= r.interval(q)[1] for r in runs for q in ORDERS)
    print(
        f"  {name:<48} exact {exact.vendi():8.2f} error {min(errors):+6.1f} to {max(errors):+6.1f}%"
        f"  interval {low:+.1%} to {high:+.1%}  held {held} of {len(runs) * len(ORDERS)}",
        flush=True,
    )
    return held


def errors() -> None:
    """Nyström and Fourier features on 4,000 rows; 5 seeds, and intervals at q = 1, 2 and inf"""
    held: dict[str, list[int]] = {"Nyström": [], "Fourier": []}
    for name, x, kernel in _datasets():
        truncated = dv.spectrum(x, kernel=kernel, truncate=500, method="dense")
        runs = [
            dv.spectrum(x, kernel=kernel, truncate=500, method="nystrom", rng=seed)
            for seed in range(SEEDS)
        ]
        held["Nyström"].append(_row(f"Nyström at 500: {name}", truncated, runs))
        if kernel is not None:
            features = (dv.kernels.RandomFourier(kernel.bandwidth, 2048, s) for s in range(SEEDS))
            runs = [dv.spectrum(x, kernel=own) for own in features]
            whole = dv.spectrum(x, kernel=kernel)
            held["Fourier"].append(_row(f"2,048 features: {name}", whole, runs))
    for name, counts in held.items():
        print(f"  {name}: {sum(counts)} of {len(counts) * SEEDS * len(ORDERS)} intervals held")


def rarity() -> None:
    """Nyström's rarities against exact ones, on 6,000 rows of which 600 are near-copies"""
    rng, originals = np.random.default_rng(0), np.repeat(range(150), 4)
    images = fashion_images()[:6000] / 255
    images[:600] = images[originals] + 0.01 * rng.normal(size=(600, 784))
    texts = list(rng.choice(banking_texts(), 6000, replace=False))
    endings = [" please", " thanks", " now", " ?"] * 150
    texts[:600] = [texts[row] + ending for row, ending in zip(originals, endings, strict=True)]
    for name, x, kernel in [
        ("Fashion-MNIST, bandwidth 6", images, dv.kernels.RBF(6)),
        ("banking77", texts, "ngram"),
    ]:
        estimated, exact = (dv.rarity(x, kernel=kernel, method=m) for m in ("nystrom", "dense"))
        errors = 100 * abs(estimated / exact - 1)
        show(f"{name}: rank correlation", spearmanr(estimated, exact).statistic, "")
        show(f"{name}: near-copies' median error", np.median(errors[:600]), "%")
        show(f"{name}: near-copies' largest error", errors[:600].max(), "%", at_most=15)
        show(f"{name}: other rows' median error", np.median(errors[600:]), "%")
        show(f"{name}: other rows' largest error", errors[600:].max(), "%")


def reweight() -> None:
    """the score that Nyström's weights report, and their exact one, on 4,500 rows with copies"""
    x, kernel = fashion_images()[:4500] / 255, dv.kernels.RBF(6)
    x[:600] = x[np.repeat(range(150), 4)] + 0.01 * np.random.default_rng(0).normal(size=(600, 784))
    best = dv.reweight(x, kernel=kernel, method="nystrom")
    reached = dv.vendi(x, kernel=kernel, weights=best.weights, method="dense")
    what = f"from {best.original:.1f} to {best.score:.1f}, where {reached:.1f} is exact: error"
    show(what, 100 * abs(best.score / reached - 1), "%", at_most=1)
