"""Which similarity, and which metric, follows the number of classes in a set?

Sets of 100 items are drawn from 1, 2, 5, ... classes of banking77 and of CIFAR-10.
"""

import csv
import io
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from scipy.stats import spearmanr

import diversa as dv
from diversa import metrics
from experiments.data import existing
from experiments.runs import Result, Run, command, publish, table

COUNTS = {"banking77": (1, 2, 5, 10, 20, 50), "cifar10": (1, 2, 5, 10)}
#: From the rows of a set to a number, and whether that should rise with the classes.
Measures = dict[str, tuple[Callable[[np.ndarray], float], int]]


def embedded(source: Path, folder: Path, *options: str) -> np.ndarray:
    output = folder / "embeddings.npz"
    if not output.exists():
        subprocess.run(
            [sys.executable, "-m", "diversa", "embed", source, "-o", output, *options], check=True
        )
    return np.load(output)["embeddings"]


def on_features(name: str, x: np.ndarray, reference: np.ndarray) -> Measures:
    """The bandwidth, the centre and the reference set come from rows that no set contains."""
    known = x[reference]
    rbf, centered = dv.spectrum(known, kernel="rbf").kernel, x - known.mean(axis=0)
    return {
        f"Vendi, {name}, cosine": (lambda rows: dv.vendi(x[rows]), 1),
        f"Vendi, {name}, cosine, q = 2": (lambda rows: dv.vendi(x[rows], q=2), 1),
        f"Vendi, {name}, cosine about a common mean": (lambda rows: dv.vendi(centered[rows]), 1),
        f"Vendi, {name}, RBF": (lambda rows: dv.vendi(x[rows], kernel=rbf), 1),
        f"IntDiv, {name}": (lambda rows: metrics.intdiv(x[rows]), 1),
        f"RankMe, {name}": (lambda rows: metrics.rankme(x[rows]), 1),
        f"Fréchet distance, {name} *": (lambda rows: metrics.frechet_distance(known, x[rows]), -1),
        f"recall, {name} *": (lambda rows: metrics.prdc(known, x[rows]).recall, 1),
        f"coverage, {name} *": (lambda rows: metrics.prdc(known, x[rows]).coverage, 1),
        f"F8 of the curve, {name} *": (
            lambda rows: metrics.precision_recall_curve(known, x[rows], n_runs=2).f8,
            1,
        ),
    }


def by_classifier(x: np.ndarray, y: np.ndarray, reference: np.ndarray) -> Measures:
    from sklearn.linear_model import LogisticRegression

    scaled = x / x[reference].std()
    p = LogisticRegression(max_iter=500).fit(scaled[reference], y[reference]).predict_proba(scaled)
    return {
        "Inception Score **": (lambda rows: metrics.inception_score(p[rows]), 1),
        "mode count **": (lambda rows: metrics.mode_count(p[rows]), 1),
    }


@dataclass(frozen=True)
class Tracking(Run):
    dataset: str
    #: Items in a set, and in the reference set from each class.
    size: int
    known: int
    draws: int

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        y, reference, measures = (self._texts if self.dataset == "banking77" else self._images)(
            data, folder
        )
        rng, results = np.random.default_rng(0), {name: [] for name in measures}
        pools = [np.setdiff1d(np.flatnonzero(y == label), reference) for label in np.unique(y)]
        for count in (count for count in COUNTS[self.dataset] if self.size % count == 0):
            sets = [
                np.concatenate(
                    [
                        rng.choice(pools[c], self.size // count, replace=False)
                        for c in rng.choice(len(pools), count, replace=False)
                    ]
                )
                for _ in range(self.draws)
            ]
            for name, (measure, _) in measures.items():
                results[name].append([float(measure(rows)) for rows in sets])
        return {"values": results, "signs": {name: sign for name, (_, sign) in measures.items()}}

    def _balanced(self, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Enough rows of each class that has enough, and which of them are the reference."""
        groups = [np.flatnonzero(y == label) for label in np.unique(y)]
        rng, needed = np.random.default_rng(0), self.size + self.known
        groups = [rng.permutation(rows)[:needed] for rows in groups if len(rows) >= needed][:most]
        rows = np.concatenate(groups)
        return rows, np.flatnonzero(np.arange(len(rows)) % needed < self.known)

    def _texts(self, data: Path, folder: Path) -> tuple[np.ndarray, np.ndarray, Measures]:
        with existing(data / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
            everything = np.array(list(csv.reader(file))[1:], object)
        rows, reference = self._balanced(everything[:, 1], 50)
        texts, y = everything[rows].T
        with (source := folder / "texts.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["text"], *zip(texts)])
        x, words = embedded(source, folder), dv.kernels.NGram([1])
        measures: Measures = {
            "Vendi, words": (lambda rows: dv.vendi(texts[rows]), 1),
            "Vendi, n-grams": (lambda rows: dv.vendi(texts[rows], kernel="ngram"), 1),
            "Vendi, single words": (lambda rows: dv.vendi(texts[rows], kernel=words), 1),
            "IntDiv, n-grams": (lambda rows: metrics.intdiv(texts[rows], kernel="ngram"), 1),
            "distinct-2": (lambda rows: metrics.distinct_n(texts[rows]), 1),
            "self-BLEU": (lambda rows: metrics.self_bleu(texts[rows]), -1),
        }
        return (
            y,
            reference,
            measures | on_features("MiniLM", x, reference) | by_classifier(x, y, reference),
        )

    def _images(self, data: Path, folder: Path) -> tuple[np.ndarray, np.ndarray, Measures]:
        everything = pq.read_table(next(existing(data / "cifar10").rglob("test-*.parquet")))
        rows, reference = self._balanced(everything["label"].to_numpy(), 10)
        pq.write_table(chosen := everything.take(rows), source := folder / "images.parquet")
        pictures = [Image.open(io.BytesIO(cell["bytes"])) for cell in chosen["img"].to_pylist()]
        pixels = np.stack([np.asarray(picture).ravel() for picture in pictures]) / 255
        x, y = embedded(source, folder), chosen["label"].to_numpy()
        plain = {k: v for k, v in on_features("pixels", pixels, reference).items() if "*" not in k}
        return (
            y,
            reference,
            plain | on_features("DINOv2", x, reference) | by_classifier(x, y, reference),
        )


def summary(dataset: str, result: dict[str, Any]) -> str:
    lines = []
    for name, values in result["values"].items():
        signed = result["signs"][name] * np.array(values)
        counts = np.repeat(COUNTS[dataset][: len(values)], signed.shape[1])
        # Of two sets from neighbouring counts, how often the one with more classes wins.
        wins = np.mean(np.sign(signed[1:, :, None] - signed[:-1, None, :])) / 2 + 0.5
        means = (f"{mean:.3g}" for mean in np.mean(values, axis=1))
        rank = spearmanr(counts, signed.ravel()).statistic
        lines.append([name.replace("*", r"\*"), *means, f"{rank:.2f}", f"{wins:.0%}"])
    counts = COUNTS[dataset][: len(lines[0]) - 3]
    return table(dataset, ["Classes", *map(str, counts), "Rank correlation", "Right order"], lines)


if __name__ == "__main__":
    lab, datasets = command("kernels", __doc__, list(COUNTS))
    size = {"quick": (10, 1, 2), "reduced": (100, 10, 20), "full": (100, 10, 200)}[lab.size]
    for run, result in lab.results(Tracking(dataset, *size) for dataset in datasets).items():
        publish(lab, run.dataset, [summary(run.dataset, result)])
