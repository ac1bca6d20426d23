"""The thesis's table, and its claims about overfitting and batch size.

As in the thesis, the test set serves as the validation data, and the score is the mean of the
batches' scores. It has settled once it stays within 1% of its last value. The optimiser's settings
are our own choice. Overfitting is the training after the lowest validation loss.
"""

import copy
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr

from diversa import plot
from diversa.torch import Monitor, probe
from experiments.coarse_to_fine.training import Network, Trainer, tiny_mlp
from experiments.data import Split, mnist_like
from experiments.runs import Lab, Result, Run, publish, save, spread, table

NAMES = {"fashion-mnist": "Fashion", "mnist": "MNIST"}
# Coarse accuracy, fine accuracy, the score, and the epochs to settle (Prol Prieto 2024).
PUBLISHED = {
    ("fashion-mnist", 256, "training"): (0.975, 0.86, 3.2, 125),
    ("fashion-mnist", 1024, "training"): (0.975, 0.865, 2.6, 150),
    ("mnist", 256, "training"): (0.98, 0.94, 2.25, 115),
    ("mnist", 1024, "training"): (0.975, 0.95, 2.5, 140),
    ("fashion-mnist", 256, "validation"): (0.975, 0.86, 2.8, 25),
    ("fashion-mnist", 1024, "validation"): (0.97, 0.86, 2.18, 50),
    ("mnist", 256, "validation"): (0.98, 0.95, 3.35, 25),
    ("mnist", 1024, "validation"): (0.975, 0.95, 2.5, 40),
}
EPOCHS = {"training": 150, "validation": 60}
BATCHES = (8, 32, 256, 1024)


def load(data: Path, dataset: str, limit: int | None, device: str) -> tuple[Split, Split]:
    train, test = (
        mnist_like(data / dataset, part).take(slice(limit)) for part in ("train", "t10k")
    )
    return train.to(device), test.to(device)


def coarse(split: Split, classes: int = 2) -> Split:
    return Split(split.x, split.y % classes)


def frozen(model: Network, train: Split, test: Split) -> dict[str, Any]:
    return probe(model, "body", train.batches(2500), test.batches(2500)).to_dict()


def measured(model: Network, split: Split, batch: int) -> dict[str, Any]:
    with Monitor(model, "body") as monitor:
        monitor.measure(split.batches(batch))
        return monitor.end_epoch()["layers"]["body"]["exact"]


def curve(history: list[dict[str, Any]], *keys: str) -> np.ndarray:
    values = history
    for key in keys if keys[0] == "metrics" else ("layers", "body", *keys):
        values = [value[key] for value in values]
    return np.array(values, float)


def settled(scores: np.ndarray) -> int:
    """The epoch from which the score stays within 1% of its last value."""
    return int(np.flatnonzero(np.append(True, abs(scores / scores[-1] - 1) > 0.01))[-1]) + 1


@dataclass(frozen=True)
class Row(Run):
    dataset: str
    batch: int
    plateau: str
    seed: int
    epochs: int
    limit: int | None
    #: The training images that each epoch's probe sees. The last probe sees them all.
    probed: int | None

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        train, test = load(data, self.dataset, self.limit, device)
        torch.manual_seed(self.seed)
        model = tiny_mlp(2).to(device)
        untrained = frozen(model, train, test)
        options: dict[str, Any] = {"batch": self.batch, "schedule": self.plateau}
        trainer = Trainer(model, coarse(train), coarse(test), epochs=self.epochs, **options)
        loaders = train.take(slice(self.probed)).batches(5000), test.batches(5000)
        history = trainer.run_watched(folder, loaders)
        whole = Network(copy.deepcopy(model.body), 16, 10).to(device)
        options["schedule"] = "training"  # so that the test labels steer nothing
        return {
            "history": history,
            "untrained": untrained,
            "frozen": frozen(model, train, test),
            "retrained": Trainer(whole, train, test, epochs=min(self.epochs, 25), **options).run(),
            "batch_means": [measured(model, test, size)["batch_mean"] for size in BATCHES],
        }


def main(lab: Lab) -> None:
    quick = lab.size == "quick"
    limit, probed = (600 if quick else None), (None if lab.size == "full" else 10_000)
    runs = [
        Row(*key, seed, 3 if quick else EPOCHS[key[2]], limit, probed)
        for key, seed in product(PUBLISHED, range(1 if quick else 3))
    ]
    rows: dict[tuple[str, int, str], list[Result]] = {key: [] for key in PUBLISHED}
    for run, result in lab.results(runs).items():
        rows[run.dataset, run.batch, run.plateau].append(result)
        if not (quick and run != runs[0]):
            save(plot.history(result["history"]), lab.folder(run) / "curves.png")
    publish(lab, "table", [_beside_thesis(rows), _fine(rows), _overfitting(rows), _batches(rows)])


def _label(key: tuple[str, int, str]) -> str:
    return f"{NAMES[key[0]]}, {key[1]}, {key[2]}"


def _beside_thesis(rows: dict[Any, list[Result]]) -> str:
    lines = []
    for key, results in rows.items():
        accuracy, _, score, epochs = PUBLISHED[key]
        histories = [result["history"] for result in results]
        scores = [curve(history, "exact", "batch_mean") for history in histories]
        ours = spread(curve(history, "metrics", "val_acc")[-1] for history in histories)
        last, when = spread((s[-1] for s in scores), 2), spread(map(settled, scores), 0)
        lines.append([_label(key), accuracy, ours, score, last, epochs, when])
    headings = ["Coarse accuracy", "Ours", "Score", "Ours", "Settles at", "Ours"]
    return table("The thesis's figures, and ours", ["Data, batch, plateau", *headings], lines)


def _fine(rows: dict[Any, list[Result]]) -> str:
    columns = [
        ("retrained", "train_acc"),
        ("retrained", "val_acc"),
        ("frozen", "train_accuracy"),
        ("frozen", "test_accuracy"),
        ("untrained", "test_accuracy"),
    ]
    lines = [
        [_label(key), PUBLISHED[key][1], *(spread(r[a][b] for r in results) for a, b in columns)]
        for key, results in rows.items()
    ]
    headings = ["Thesis, training", "Retrained, training", "test", "Frozen, training", "test"]
    return table("Fine accuracy", ["Data, batch, plateau", *headings, "Untrained, test"], lines)


def overfitting(history: list[dict[str, Any]]) -> list[float]:
    """From the epoch of least validation loss to the last, and the two curves' correlation."""
    loss, score = curve(history, "metrics", "val_loss"), curve(history, "exact", "vendi")
    fine, best = curve(history, "probe", "test_accuracy"), int(loss.argmin())
    changes = [values[-1] - values[best] for values in (loss, score, fine)]
    return [best + 1, *changes, float(spearmanr(score, fine).statistic)]


def _overfitting(rows: dict[Any, list[Result]]) -> str:
    lines = []
    for key, results in rows.items():
        if key[2] == "training":
            columns = zip(*(overfitting(result["history"]) for result in results), strict=True)
            lines.append([_label(key), *map(spread, columns, (0, 3, 2, 3, 2))])
    finals = {
        name: spearmanr(
            [curve(r["history"], "exact", "vendi")[-1] for r in results],
            [r["frozen"]["test_accuracy"] for r in results],
        )
        for dataset, name in NAMES.items()
        if (results := [r for key, own in rows.items() if key[0] == dataset for r in own])
    }
    across = ", ".join(f"{n} {r.statistic:.2f} (p = {r.pvalue:.2g})" for n, r in finals.items())
    headings = ["Best epoch", "Then: loss", "score", "probe", "Score with probe, over epochs"]
    text = table("Overfitting", ["Data, batch, plateau", *headings], lines)
    return f"{text}\nThe rank correlation of the last score and probe, across runs: {across}.\n"


def _batches(rows: dict[Any, list[Result]]) -> str:
    lines = []
    for dataset, batch in product(NAMES, (256, 1024)):
        results = [r for key, own in rows.items() if key[:2] == (dataset, batch) for r in own]
        means = zip(*(result["batch_means"] for result in results), strict=True)
        exact = spread((curve(result["history"], "exact", "vendi")[-1] for result in results), 2)
        lines.append([f"{NAMES[dataset]}, {batch}", *(f"{np.mean(m):.2f}" for m in means), exact])
    headings = ["Trained with", *(f"Measured in {size}s" for size in BATCHES), "Exact"]
    return table("Batch size", headings, lines)
