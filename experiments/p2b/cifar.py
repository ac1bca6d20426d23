"""Ordinary and P2B ensembles on CIFAR-10 and CIFAR-100 (Krizhevsky 2009).

The runs are smaller than the paper's, so compare the changes and not the levels.
"""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import torch

from diversa import plot
from diversa.torch import Ensemble, P2BLoss
from experiments.p2b import setup
from experiments.p2b.models import network
from experiments.runs import Lab, Result, Run, publish, save, spread, table

DATASETS = {"cifar100": "CIFAR-100", "cifar10": "CIFAR-10"}
# Member loss, diversity, ensemble loss and the vote's error, read off the paper's plots.
PUBLISHED = {
    ("cifar100", "lenet5"): {
        "ordinary": (2.735, 0.095, 2.537, 0.624),
        "P2B": (2.849, 0.160, 2.397, 0.588),
    },
    ("cifar10", "resnet20"): {"ordinary": ("", "", 0.248, ""), "P2B": ("", "", 0.252, "")},
}


@dataclass(frozen=True)
class Cifar(Run):
    dataset: str
    network: str
    method: str
    seed: int
    epochs: int
    side: int
    batch: int
    rate: float
    limit: int | None

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        train, test = (
            setup.images(data, self.dataset, part, self.limit, self.side, device)
            for part in ("train", "test")
        )
        torch.manual_seed(self.seed)
        factory = network(self.network, int(self.dataset.removeprefix("cifar")), self.side)
        model = Ensemble(factory, setup.MEMBERS, seed=self.seed).to(device)
        history = setup.fitted(
            *(model, P2BLoss("cross_entropy", *setup.METHODS[self.method]), folder),
            *(setup.Shuffled(train, self.batch, augment=True), test.take(slice(1000)).batches(250)),
            epochs=self.epochs,
            rate=self.rate,
            train_eval_loader=train.take(slice(1000)).batches(250),
        )
        return {"history": history, "test": setup.judged(model, test, "cross_entropy")}


def runs(size: str) -> list[Cifar]:
    if size == "full":
        keys = product(DATASETS, ("lenet5", "resnet20"), setup.METHODS, range(3))
        return [Cifar(*key, 250, 32, 512, 0.001 * 512 / 128, None) for key in keys]
    epochs = {"cifar100": 1, "cifar10": 1} if size == "quick" else {"cifar100": 10, "cifar10": 12}
    return [
        Cifar(
            dataset,
            "lenet5",
            method,
            seed,
            epochs[dataset],
            16,
            64,
            0.04,
            64 if size == "quick" else None,
        )
        for dataset, seed, method in product(
            DATASETS, range(1 if size == "quick" else 3), setup.METHODS
        )
    ]


def main(lab: Lab) -> None:
    groups: dict[tuple[str, str], dict[str, list[Result]]] = {}
    for run, result in lab.results(runs(lab.size)).items():
        groups.setdefault((run.dataset, run.network), {}).setdefault(run.method, []).append(
            result["test"]
        )
    tables = []
    for (dataset, name), methods in groups.items():
        lines = [[f"paper: {m}", *f, "", ""] for m, f in PUBLISHED.get((dataset, name), {}).items()]
        lines += [[method, *_figures(own, methods["ordinary"])] for method, own in methods.items()]
        headings = ["Test", "Member loss", "Diversity", "Cross-entropy", "Vote's error"]
        headings += ["Change in cross-entropy", "in error"]
        tables.append(table(f"{DATASETS[dataset]}, {name}", headings, lines))
        shown = {method: [r["cross-entropy"] for r in own] for method, own in methods.items()}
        save(plot.decomposition(shown), lab.out / f"{dataset}-{name}.png")
    publish(lab, "cifar", tables)


def _figures(own: list[Result], ordinary: list[Result]) -> list[str]:
    """The diversity is the plain form for every method. Changes are seed for seed."""
    parts = ("member_loss", "diversity", "ensemble_loss")
    figures = [spread(result["cross-entropy"][key] for result in own) for key in parts]
    figures.append(spread(result["vote"]["ensemble_loss"] for result in own))
    for form in ("cross-entropy", "vote"):
        pairs = zip(own, ordinary, strict=True)
        changes = [a[form]["ensemble_loss"] - b[form]["ensemble_loss"] for a, b in pairs]
        figures.append("" if own is ordinary else spread(changes))
    return figures
