"""EfficientNet-B0 learns CIFAR-100's 20 superclasses, and is probed for the 100 classes."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import torch

from diversa import plot
from experiments.coarse_to_fine.efficientnet import efficientnet_b0
from experiments.coarse_to_fine.table import curve, overfitting, settled
from experiments.coarse_to_fine.training import Trainer
from experiments.data import Split, cifar
from experiments.runs import Lab, Result, Run, publish, save, spread, table

# Seeds, epochs, the schedule's patience, and the images for training, the probe and the test.
SIZES = {
    "quick": (1, 2, 0, 32, 32, 32),
    "reduced": (1, 25, 2, 8000, 4000, 2000),
    "full": (3, 100, 5, None, None, None),
}


@dataclass(frozen=True)
class Superclasses(Run):
    plateau: str
    seed: int
    epochs: int
    patience: int
    trained: int | None
    probed: int | None
    tested: int | None

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        coarse, fine = [], []
        for part, limit in (("train", self.trained), ("test", self.tested)):
            x, *labels = cifar(data / "cifar100", part, limit, "coarse_label", "fine_label")
            x = x.to(device)
            coarse.append(Split(x, labels[0]).to(device))
            fine.append(Split(x, labels[1]).to(device))
        torch.manual_seed(self.seed)
        model = efficientnet_b0(20).to(device, memory_format=torch.channels_last)
        trainer = Trainer(
            model,
            *coarse,
            batch=32,
            epochs=self.epochs,
            schedule=self.plateau,
            patience=self.patience,
        )
        loaders = fine[0].take(slice(self.probed)).batches(100), fine[1].batches(100)
        return {"history": trainer.run_watched(folder, loaders)}


def main(lab: Lab) -> None:
    seeds, *size = SIZES[lab.size]
    plateaus = ("training", "validation")
    results = lab.results(Superclasses(*key, *size) for key in product(plateaus, range(seeds)))
    for run, result in results.items():
        save(plot.history(result["history"]), lab.folder(run) / "curves.png")
    last = {
        "Coarse accuracy, training": ("metrics", "train_acc"),
        "Coarse accuracy, test": ("metrics", "val_acc"),
        "Probe, training": ("probe", "train_accuracy"),
        "Probe, test": ("probe", "test_accuracy"),
        "Score per batch of 32": ("exact", "batch_mean"),
        "Exact score": ("exact", "vendi"),
    }
    columns = [
        [result["history"] for run, result in results.items() if run.plateau == plateau]
        for plateau in plateaus
    ]
    lines = [
        [name, *(spread(curve(h, *keys)[-1] for h in histories) for histories in columns)]
        for name, keys in last.items()
    ]
    settling = ([settled(curve(h, "exact", "batch_mean")) for h in own] for own in columns)
    lines.append(["Settles at", *(spread(epochs, 0) for epochs in settling)])
    names = ("Best epoch", "Then: loss", "score", "probe", "Score with probe, over epochs")
    for i, name in enumerate(names):
        lines.append([name, *(spread(overfitting(h)[i] for h in own) for own in columns)])
    headings = ["After the last epoch", "Training plateau", "Validation plateau"]
    publish(lab, "cifar", [table("CIFAR-100", headings, lines)])
