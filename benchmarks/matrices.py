"""Matrices whose score is known, and that the sampled score was not tuned on."""

import json
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import diversa as dv
from benchmarks.measure import data_file
from diversa.kernels import RBF, Laplacian
from experiments.data import cifar, linux_files

ORDERS = (0.5, 1, 2, np.inf)
# For matrices on which Lanczos is too slow at order 0.5.
_HIGHER = ORDERS[1:]


class Matrix(NamedTuple):
    samples: Any
    kernel: Any
    weights: Any = None
    #: The true score at an order, where something quicker than Lanczos gives it.
    exact: Callable[[float], float] | None = None
    orders: tuple[float, ...] = ORDERS


def _kept(name: str) -> Path:
    """True scores and embeddings take over an hour, so they are kept between runs."""
    folder = Path(tempfile.gettempdir(), "diversa-matrices")
    folder.mkdir(exist_ok=True)
    return folder / name


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


@cache
def _images() -> np.ndarray:
    """CIFAR-100 (Krizhevsky 2009), as 3 x 32 x 32 numbers from 0 to 1."""
    return (cifar(data_file("cifar100"), "train", None)[0].numpy() + 2) / 4


def _thumbnails() -> np.ndarray:
    return _images().reshape(-1, 3, 8, 4, 8, 4).mean(axis=(3, 5)).reshape(-1, 192)


def _patches(count: int) -> np.ndarray:
    patches = _images().reshape(-1, 3, 8, 4, 8, 4).transpose(0, 2, 4, 1, 3, 5).reshape(-1, 48)
    return _rng().choice(patches, count, replace=False)


def _sentences() -> list[str]:
    """Those of GSM8K's training questions (Cobbe et al. 2021)."""
    rows = map(json.loads, data_file("gsm8k/train.jsonl").read_text("utf-8").splitlines())
    return [part for row in rows for part in re.split(r"(?<=[.?])\s+", row["question"].strip())]


def _embeddings() -> np.ndarray:
    path = _kept("embeddings.npy")
    if not path.exists():
        np.save(path, dv.read(pa.table({"text": _sentences()})).embed().samples)
    return np.load(path)


def _lines(count: int) -> list[str]:
    files = linux_files(data_file("linux"))
    lines = [line for text in files for line in text.splitlines() if line.strip()]
    return [lines[i] for i in _rng().choice(len(lines), count, replace=False)]


def _analogs() -> list[str]:
    """The NCI's molecules, and each with a few groups in front where that makes a molecule."""
    from rdkit import Chem, rdBase

    smiles = [line.split()[0] for line in data_file("nci-5k.smi").read_text().splitlines()]
    joined = [group + one for group in ("", "C", "O", "N", "Cl", "c1ccccc1") for one in smiles]
    with rdBase.BlockLogs():
        return [one for one in joined if Chem.MolFromSmiles(one)]


def _wines() -> np.ndarray:
    x = dv.read(data_file("winequality-white.csv")).samples
    return (x - x.mean(axis=0)) / x.std(axis=0)


def _reads() -> list[str]:
    rng = _rng()
    genome = "".join(rng.choice(list("ACGT"), 100_000))
    return [genome[start : start + 100] for start in rng.integers(99_900, size=20_000)]


def _repeats() -> Matrix:
    x, kernel = _thumbnails()[:6000], RBF(2)
    shares = 1 / np.arange(1, 6001)
    rows = _rng().choice(6000, 200_000, p=shares / shares.sum())
    whole = cache(
        lambda: dv.spectrum(
            x, kernel=kernel, weights=np.bincount(rows, minlength=6000), method="dense"
        )
    )
    return Matrix(x[rows], kernel, exact=lambda q: whole().vendi(q))


def _near_copies() -> Matrix:
    x = np.repeat(_thumbnails()[-2000:], 12, axis=0)
    return Matrix(x + 0.03 * _rng().standard_normal(x.shape, "float32"), RBF(2), orders=_HIGHER)


def pairs(side: int) -> Matrix:
    """Every pair of an image and a wine. Under RBF, its score is the product of theirs."""
    halves = _thumbnails()[:side] / 3, _wines()[:side].astype("float32") / 4
    x = np.hstack([np.repeat(halves[0], side, axis=0), np.tile(halves[1], (side, 1))])

    def exact(q: float) -> float:
        return float(np.prod([dv.vendi(half, q=q, kernel=RBF(1)) for half in halves]))

    return Matrix(x, RBF(1), exact=exact)


MATRICES: dict[str, Callable[[], Matrix]] = {
    "CIFAR-100's pixels, RBF": lambda: Matrix(_images().reshape(-1, 3072), RBF(12)),
    "its thumbnails, narrow RBF": lambda: Matrix(_thumbnails(), RBF(1.5)),
    "its thumbnails, Laplacian": lambda: Matrix(_thumbnails(), Laplacian(45)),
    "embeddings, RBF": lambda: Matrix(_embeddings(), RBF(0.9)),
    "embeddings, cosine": lambda: Matrix(_embeddings(), "cosine"),
    "embeddings, uneven weights": lambda: Matrix(
        x := _embeddings()[:12_000], RBF(0.9), _rng().lognormal(0, 2, len(x))
    ),
    "GSM8K's sentences": lambda: Matrix(_sentences(), "words"),
    "Linux files": lambda: Matrix(linux_files(data_file("linux"))[::4], "words"),
    "molecules": lambda: Matrix(_analogs(), "tanimoto"),
    "overlapping reads": lambda: Matrix(_reads(), "kmer"),
    "wines, 12 columns": lambda: Matrix(_wines(), RBF(1.5)),
    "colours, 3 columns": lambda: Matrix(_patches(30_000)[:, ::16], RBF(0.03), orders=_HIGHER),
    "long-tailed repeats": _repeats,
    "twelve near-copies of each": _near_copies,
    "pairs of an image and a wine": lambda: pairs(500),
    "Linux lines": lambda: Matrix(_lines(250_000), "words", orders=_HIGHER),
    "patches of images": lambda: Matrix(_patches(200_000), RBF(0.8), orders=_HIGHER),
}


def true_scores(name: str, matrix: Matrix) -> dict[float, float]:
    """By order. They are exact, or from Lanczos: within 0.5%, and for large matrices 1%."""
    path = _kept(f"{name}.json")
    if not path.exists():
        options = {"kernel": matrix.kernel, "weights": matrix.weights, "qs": matrix.orders}
        rtol = 0.005 if len(matrix.samples) < 100_000 else 0.01
        score = matrix.exact or dv.spectrum(matrix.samples, rtol=rtol, **options).vendi
        path.write_text(json.dumps([score(q) for q in matrix.orders]))
    return dict(zip(matrix.orders, json.loads(path.read_text()), strict=True))
