"""Jobs that the last release can do too. Each function prepares one, and returns the call to time.

The report is not among them, since the release makes a smaller page, and crashes now and then.

Run as a program, it prepares the job that it is given, and times it once for each line of input.
"""

import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import diversa as dv
from benchmarks import cosine, duplicates
from benchmarks.measure import banking_texts, data_file, fashion_images, timed
from benchmarks.selection import clustered

Call = Callable[[], Any]


def _python(*arguments: object) -> Call:
    words = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, words, check=True, capture_output=True)


def _command(*arguments: object) -> Call:
    return _python("-m", "diversa", *arguments)


def _repeated(call: Call, times: int) -> Call:
    return lambda: [call() for _ in range(times)]


def _images(n: int) -> np.ndarray:
    return fashion_images()[:n] / 255


def _accumulate() -> Call:
    batches = np.split(cosine.embeddings(200_000), 10)

    def call() -> None:
        accumulator = dv.Accumulator()
        for batch in batches:
            accumulator.update(batch)
        accumulator.spectrum()

    return call


def _score_file(name: str, shards: int = 1) -> Call:
    cosine.writers(cosine.embeddings(20_000))[name](Path(name))
    return _command("score", *[name] * shards)


def _score_texts() -> Call:
    Path("texts.txt").write_text("\n".join(" ".join(text.split()) for text in banking_texts()))
    return _command("score", "texts.txt")


def _score_images() -> Call:
    Path("images").mkdir()
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(640, 94, 125, 3))):
        Image.fromarray(pixels.astype("uint8")).resize((500, 375)).save(f"images/{i}.jpg")
    return _command("score", "images")


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, "float32")


def _on_votes(function: str, *shape: Any, **options: str) -> Call:
    from benchmarks.ensembles import votes

    return partial(getattr(dv.ensemble, function), *votes(*shape), **options)


def _decompose_probabilities() -> Call:
    p = np.exp(_normal(10, 30_000, 1000))
    p /= p.sum(axis=2, keepdims=True)
    return partial(dv.ensemble.decompose, p, p[0].argmax(axis=1), loss="cross_entropy")


def _monitor() -> Call:
    from benchmarks import monitor

    return _repeated(monitor.epochs(monitor.tiny_mlp(2), "body", (60_000, 784), 256)[1], 3)


def _train() -> Call:
    from benchmarks import p2b

    epoch = p2b.together(p2b.Ensemble(p2b.mlp50, 16), p2b.P2BLoss("squared"), p2b.regression(32))
    return _repeated(epoch, 3)


def _duplicates(name: str) -> Call:
    return partial(duplicates.search, dict(duplicates.datasets(100_000))[name])


JOBS: dict[str, Callable[[], Call]] = {
    "import diversa": lambda: _python("-c", "import diversa"),
    "cosine, 256 x 16": lambda: _repeated(partial(dv.vendi, _normal(256, 16)), 3000),
    "cosine, 300,000 x 768": lambda: partial(dv.vendi, cosine.embeddings(300_000)),
    "Accumulator": _accumulate,
    "score, npy": partial(_score_file, "x.npy"),
    "score, 20 shards": partial(_score_file, "x.npy", 20),
    "score, Parquet lists": partial(_score_file, "lists.parquet"),
    "score, Parquet columns": partial(_score_file, "columns.parquet"),
    "score, CSV": partial(_score_file, "x.csv"),
    "score, JSON Lines": partial(_score_file, "x.jsonl"),
    "score, texts": _score_texts,
    "score, images": _score_images,
    "score, molecules": lambda: _command("score", data_file("nci-5k.smi"), "--skip-bad"),
    "RBF": lambda: partial(dv.spectrum, _images(10_000), kernel=dv.kernels.RBF(6)),
    "Nyström": lambda: partial(
        dv.spectrum, _normal(30_000, 64), kernel="rbf", truncate=1000, method="nystrom"
    ),
    "Fourier": lambda: partial(
        dv.vendi, _normal(30_000, 64), kernel=dv.kernels.RandomFourier(11, 2048)
    ),
    "n-grams": lambda: partial(dv.spectrum, banking_texts(), kernel="ngram"),
    "self-BLEU": lambda: _repeated(partial(dv.metrics.self_bleu, banking_texts()[:3000]), 20),
    "prdc": lambda: partial(dv.metrics.prdc, *_normal(2, 10_000, 384)),
    "select, exact": lambda: partial(dv.select, _images(20_000), 100),
    "select, pooled": lambda: partial(dv.select, clustered(20_000), 500, method="pooled"),
    "rarity": lambda: partial(dv.rarity, _images(60_000)),
    "modes": lambda: partial(dv.modes, _images(60_000)),
    "reweight": lambda: partial(dv.reweight, _images(5000)),
    "pairwise": lambda: _repeated(_on_votes("pairwise", 30, 10_000, 10, 0.8, measure="kappa"), 200),
    "decompose, 10 classes": partial(_on_votes, "decompose", 100, 10**6, 10, 0.8, loss="zero_one"),
    "decompose, 1,000": partial(_on_votes, "decompose", 100, 500_000, 1000, 0.3, loss="zero_one"),
    "decompose, probabilities": _decompose_probabilities,
    "monitor": _monitor,
    "train 16 MLPs": _train,
    "duplicates, clustered": partial(_duplicates, "clustered"),
    "duplicates, isotropic": partial(_duplicates, "isotropic"),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = JOBS[sys.argv[1]]()
    for _ in sys.stdin:
        print(timed(job)[0], flush=True)
