"""MLP50 on the white wines of Cortez et al. (2009), with squared loss."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch
from pyarrow import csv
from sklearn.ensemble import RandomForestRegressor

from diversa import ensemble, plot
from diversa.torch import Ensemble, P2BLoss
from experiments.data import Split, existing
from experiments.p2b import setup
from experiments.p2b.models import mlp50, mlp50_of_keras
from experiments.runs import Lab, Result, Run, publish, save, spread, table

PARTS = ("member_loss", "diversity", "ensemble_loss")
PUBLISHED = {0: (0.781, 0.113, 0.668), 1: (2.135, 1.588, 0.548)}
METHODS = {0: "ordinary", 1: "P2B"}


def splits(data: Path, seed: int, standardize: bool, device: str) -> list[Split]:
    """70% for training, and 15% each for validation and the test."""
    path = existing(data / "winequality-white.csv")
    separator = ";" if ";" in path.read_text()[:200] else ","
    columns = csv.read_csv(path, parse_options=csv.ParseOptions(delimiter=separator)).columns
    rows = np.random.default_rng(seed).permutation(np.column_stack(columns))
    x, y = torch.tensor(rows[:, :-1]).float(), torch.tensor(rows[:, -1]).float()
    a, b = int(0.7 * len(y)), int(0.85 * len(y))
    x = (x - x[:a].mean(0)) / x[:a].std(0) if standardize else x
    return [Split(x, y).to(device).take(part) for part in (slice(a), slice(a, b), slice(b, None))]


@dataclass(frozen=True)
class Wine(Run):
    keras: bool
    standardize: bool
    weight: int
    seed: int
    epochs: int

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        train, validation, test = splits(data, self.seed, self.standardize, device)
        torch.manual_seed(self.seed)
        model = Ensemble(mlp50_of_keras if self.keras else mlp50, setup.MEMBERS, seed=self.seed).to(
            device
        )
        history = setup.fitted(
            *(model, P2BLoss("squared", self.weight), folder),
            *(setup.Shuffled(train, 256), [validation]),
            epochs=self.epochs,
            rate=0.001 * 256 / 128,
            train_eval_loader=[train],
        )
        return {"history": history, "test": setup.judged(model, test, "squared")}


@dataclass(frozen=True)
class Forest(Run):
    seed: int
    trees: int

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        train, _, test = splits(data, self.seed, False, "cpu")
        model = RandomForestRegressor(self.trees, random_state=self.seed).fit(*train)
        parts = ensemble.decompose(
            ensemble.predictions(model, test.x.numpy()), test.y, loss="squared"
        )
        seen = set(map(tuple, train.x.tolist()))
        repeated = np.mean([tuple(row) in seen for row in test.x.tolist()])
        return {"history": [], "test": {"squared": parts.to_dict()}, "repeated": repeated}


def runs(size: str) -> list[Run]:
    seeds, epochs, trees = (1, 2, 3) if size == "quick" else (5, 250, 100)
    networks = [
        Wine(*key, epochs) for key in product((True, False), (False, True), METHODS, range(seeds))
    ]
    return [*networks, *(Forest(seed, trees) for seed in range(seeds))]


def main(lab: Lab) -> None:
    results, groups = lab.results(runs(lab.size)), {}
    for run, result in results.items():
        name = "random forest"
        if isinstance(run, Wine):
            name = f"{METHODS[run.weight]}, {'standardised' if run.standardize else 'raw'}"
            name += "" if run.keras else ", PyTorch's defaults"
        groups.setdefault(name, []).append(result["test"]["squared"])
    lines = [[f"paper: {METHODS[weight]}", *figures, ""] for weight, figures in PUBLISHED.items()]
    for name, own in groups.items():
        change = ""
        if name.startswith("P2B"):
            pairs = zip(own, groups[name.replace("P2B", "ordinary")], strict=True)
            ratios = [100 * (a["ensemble_loss"] / b["ensemble_loss"] - 1) for a, b in pairs]
            change = f"{spread(ratios, 1)}%, lower in {sum(r < 0 for r in ratios)} of {len(own)}"
        lines.append([name, *(spread(run[key] for run in own) for key in PARTS), change])
    headings = ["Test, squared loss", "Member loss", "Diversity", "Ensemble loss", "Seed for seed"]
    repeated = np.mean([result["repeated"] for result in results.values() if "repeated" in result])
    note = f"{repeated:.0%} of the test wines repeat a training row.\n"
    publish(lab, "wine", [table("Wine", headings, lines), note])
    shown = {
        name.replace(", ", "\n").replace("standardised", "scaled"): own
        for name, own in groups.items()
        if name.count(",") == 1
    }
    save(plot.decomposition(shown), lab.out / "wine.png")
