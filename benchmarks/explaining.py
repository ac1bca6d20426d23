"""Reports, explanations and comparisons."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import diversa as dv
from benchmarks.measure import banking_texts, command, data_file, fashion_images, show, timed


def report() -> None:
    """the whole command on Fashion-MNIST's 60,000 training images, by class"""
    images = data_file("fashion-mnist/train-images-idx3-ubyte.gz")
    labels = data_file("fashion-mnist/train-labels-idx1-ubyte.gz")
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        seconds, peak, _ = command("report", images, "--by", labels, "-o", page)
        show(f"time, in {peak:,.0f} MB resident", seconds, "s", at_most=30)
        show("the page", page.stat().st_size / 1e6, "MB", at_most=3)


def growth() -> None:
    """cosine on 15,000 and 60,000 Fashion-MNIST images in float32"""
    x = fashion_images().astype("float32")
    for function in (dv.rarity, dv.modes, dv.duplicates, dv.reweight):
        few, all_ = (timed(partial(function, x[:n]))[0] for n in (15_000, 60_000))
        show(f"{function.__name__}: {all_:.1f} s; at 4 x the rows", all_ / few, "x")


def halves() -> None:
    """how often two random halves of one dataset are called different, in 200 splits each"""
    rng, images, texts = np.random.default_rng(0), fashion_images() / 255, np.array(banking_texts())
    cases = {
        "digits, 2 x 400": (load_digits().data, 400, {}),
        "the same at q = 1 alone": (load_digits().data, 400, {"qs": 1}),
        "the same at 100 samples": (load_digits().data, 400, {"qs": 1, "sample_size": 100}),
        "Fashion-MNIST, RBF, 2 x 100": (images, 100, {"kernel": "rbf"}),
        "Fashion-MNIST, 2 x 12": (images, 12, {}),
        "banking77, 2 x 100": (texts, 100, {}),
        "Zipf's law, 2 x 100": (np.eye(60)[np.minimum(rng.zipf(1.5, 9999), 60) - 1], 100, {}),
        "rare repeats, 2 x 100, q = 1": (np.arange(1000).astype(str).repeat(20), 100, {"qs": 1}),
    }
    for name, (x, size, options) in cases.items():
        draws = (np.split(x[rng.choice(len(x), 2 * size, replace=False)], 2) for _ in range(200))
        verdicts = [dv.compare({"a": a, "b": b}, rng=rng, **options).verdict for a, b in draws]
        show(name, 100 - verdicts.count("not distinguishable") / 2, "%", at_most=5)
