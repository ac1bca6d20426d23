"""Does the score follow the number of coarse classes? A class is the fine label modulo that."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import torch

from experiments.coarse_to_fine.table import NAMES, coarse, frozen, load, measured
from experiments.coarse_to_fine.training import Trainer, tiny_mlp
from experiments.runs import Lab, Result, Run, publish, spread, table

COUNTS = (2, 3, 5, 10)


@dataclass(frozen=True)
class Classes(Run):
    dataset: str
    count: int
    seed: int
    epochs: int
    limit: int | None

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        train, test = load(data, self.dataset, self.limit, device)
        torch.manual_seed(self.seed)
        model, splits = (
            tiny_mlp(self.count).to(device),
            [coarse(s, self.count) for s in (train, test)],
        )
        last = Trainer(model, *splits, batch=256, epochs=self.epochs, schedule="training").run()
        return last | measured(model, splits[1], 256) | frozen(model, train, test)


def main(lab: Lab) -> None:
    seeds, *size = (1, 1, 600) if lab.size == "quick" else (3, 25, None)
    results = lab.results(Classes(*key, *size) for key in product(NAMES, COUNTS, range(seeds)))
    columns = {"vendi": 2, "centered": 2, "within": 2, "between": 2, "test_accuracy": 3}
    lines = []
    for dataset, count in product(NAMES, COUNTS):
        own = [r for run, r in results.items() if (run.dataset, run.count) == (dataset, count)]
        figures = (spread((r[key] for r in own), digits) for key, digits in columns.items())
        lines.append([NAMES[dataset], count, *figures])
    headings = ["Data", "Classes", "Score", "Centred", "Within", "Between", "Probe"]
    publish(lab, "classes", [table("The number of coarse classes", headings, lines)])
