"""Keep the fine classes without ever showing their labels to the network.

Each method's settings are chosen on the last sixth of the training images. Fine labels serve
only to fit and judge probes, and the test images only for the final table.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn

from diversa.torch import NeighborLoss, VendiLoss
from experiments.coarse_to_fine.table import NAMES, coarse, frozen, load, measured
from experiments.coarse_to_fine.training import Network, Penalty, Trainer, tiny_mlp
from experiments.data import Split
from experiments.runs import Lab, Result, Run, publish, spread, table

# By method, its title and the weights to try.
METHODS = {
    "none": ("no regulariser", (0.0,)),
    "vendi": ("`VendiLoss`", (0.01, 0.1)),
    "neighbors": ("`NeighborLoss` on 50 principal components", (0.05, 0.1, 0.3)),
    "head": ("the same through a linear head", (0.05, 0.1, 0.3)),
    "edges": ("through a head, on edges and pixels", (0.05, 0.1, 0.3)),
    "prepared-none": ("prepared, with no regulariser", (0.0,)),
    "prepared-edges": ("prepared, through a head on edges and pixels", (0.05, 0.1, 0.3)),
}
# The coarse accuracy that a setting may cost, and still be chosen.
ALLOWED_COST = 0.004


def components(x: Tensor, whitening: float = 0) -> Tensor:
    """The first 50 principal components, each divided by this power of its spread."""
    centered = x - x.mean(0)
    variances, directions = torch.linalg.eigh(centered.T @ centered)
    return centered @ (directions[:, -50:] / variances[-50:] ** (whitening / 2))


def edges(x: Tensor) -> Tensor:
    """How strongly the brightness changes in eight directions, on an 8 x 8 grid."""
    down, across = torch.gradient(x.view(-1, 1, 28, 28).sqrt(), dim=(2, 3))
    angles = torch.arange(8, device=x.device).view(8, 1, 1) * torch.pi / 4
    energy = (across * angles.cos() + down * angles.sin()).relu() ** 2
    return nn.functional.avg_pool2d(energy, 7, 3).flatten(1) ** 0.25


@cache
def reference(x: Tensor, with_edges: bool) -> Tensor:
    if not with_edges:
        return components(x)
    views = x.sqrt(), torch.cat([edges(part) for part in x.split(500)])
    return torch.cat([nn.functional.normalize(components(view, 0.5)) for view in views], 1)


class ThroughHead(nn.Module):
    """The head is thrown away. It frees the layer, whose ReLUs allow no negative cosine."""

    def __init__(self, rows: Tensor, weight: float) -> None:
        super().__init__()
        self.head, self.rows, self.weight = nn.Linear(16, 50, device=rows.device), rows, weight
        self.loss = NeighborLoss(0.1, reference_temperature=0.05)

    def forward(self, embeddings: Tensor, rows: Tensor) -> Tensor:
        return self.weight * self.loss(self.head(embeddings), self.rows[rows])


def penalty(method: str, weight: float, x: Tensor) -> Penalty | None:
    if method == "none":
        return None
    if method == "vendi":
        vendi = VendiLoss()
        return lambda embeddings, _: weight * vendi(embeddings)
    if method == "neighbors":
        neighbors, pixels = NeighborLoss(), reference(x, False)
        return lambda embeddings, rows: weight * neighbors(embeddings, pixels[rows])
    return ThroughHead(reference(x, method == "edges"), weight)


def prepared(model: Network, *splits: Split) -> list[Split]:
    """Centred square roots of the pixels, and ReLUs that start open, so less is lost at once."""
    for layer in model.body[::2]:
        layer.bias.data += 1
    mean = splits[0].x.sqrt().mean(0)
    return [split._replace(x=split.x.sqrt() - mean) for split in splits]


@cache
def splits(data: Path, dataset: str, limit: int | None, device: str, tuning: bool) -> tuple:
    train, test = load(data, dataset, limit, device)
    cut = len(train.y) * 5 // 6
    return (train.take(slice(cut)), train.take(slice(cut, None))) if tuning else (train, test)


@dataclass(frozen=True)
class Recovery(Run):
    dataset: str
    method: str
    weight: float
    seed: int
    tuning: bool
    epochs: int
    limit: int | None

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        train, held_out = splits(data, self.dataset, self.limit, device, self.tuning)
        torch.manual_seed(self.seed)
        model = tiny_mlp(2).to(device)
        term = penalty(self.method.removeprefix("prepared-"), self.weight, train.x)
        if self.method.startswith("prepared-"):
            train, held_out = prepared(model, train, held_out)
        last = Trainer(
            model,
            coarse(train),
            coarse(held_out),
            batch=256,
            epochs=self.epochs,
            schedule="cosine",
            penalty=term,
        ).run()
        return last | measured(model, held_out, 1000) | frozen(model, train, held_out)


def chosen(trials: dict[Recovery, Result], dataset: str, method: str) -> Recovery:
    """The best probe among the settings that keep the coarse accuracy, if any does."""
    own = {run: result for run, result in trials.items() if run.dataset == dataset}
    floor = next(r["val_acc"] for run, r in own.items() if run.method == "none") - ALLOWED_COST
    return max(
        (run for run in own if run.method == method),
        key=lambda run: (min(own[run]["val_acc"], floor), own[run]["test_accuracy"]),
    )


def main(lab: Lab) -> None:
    seeds, *size = (1, 1, 600) if lab.size == "quick" else (3, 25, None)
    trials = lab.results(
        Recovery(dataset, method, weight, 100, True, *size)
        for dataset, method in product(NAMES, METHODS)
        for weight in METHODS[method][1]
    )
    settings = [chosen(trials, *key) for key in product(NAMES, METHODS)]
    finals = [[replace(run, seed=seed, tuning=False) for seed in range(seeds)] for run in settings]
    results = lab.results(run for runs in finals for run in runs)
    columns = {"test_accuracy": 3, "val_acc": 4, "vendi": 1}
    lines = [
        [
            *(NAMES[runs[0].dataset], METHODS[runs[0].method][0], runs[0].weight),
            *(spread((results[r][key] for r in runs), digits) for key, digits in columns.items()),
        ]
        for runs in finals
    ]
    headings = ["Data", "Method", "Weight", "Frozen probe, test", "Coarse accuracy", "Score"]
    publish(lab, "recovery", [table("Recovering the fine classes", headings, lines)])
