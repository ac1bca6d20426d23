"""Keep the fine classes without ever showing their labels to the network.

Each method's weight is chosen on a sixth of the training rows. Fine labels serve only to fit and
judge probes, and the test rows only for the final table.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import nn

from diversa.torch import probe
from experiments.coarse_to_fine.penalties import PENALTIES
from experiments.coarse_to_fine.table import NAMES, coarse, load, measured
from experiments.coarse_to_fine.training import Network, Trainer, tiny_mlp
from experiments.data import WORDS, Split, banking, hashed_words
from experiments.runs import Lab, Result, Run, publish, spread, table

TASKS = NAMES | {"banking77": "banking77"}
# By method, its title and the weights to try.
METHODS = {
    "none": ("no added loss", (0.0,)),
    "vendi": ("`VendiLoss`", (0.01, 0.1)),
    "maskcon": ("MaskCon", (0.1, 0.3)),
    "reconstruction": ("a linear reconstruction head", (0.3, 1.0, 3.0)),
    "neighbors": ("`NeighborLoss` on 50 principal components", (0.1, 0.3)),
    "fine": ("`FineClassLoss`", (0.1, 0.2)),
}
# The coarse accuracy that a setting may cost, and still be chosen.
ALLOWED_COST = 0.004
# An intent's topic is the first of these that its name holds, or else a topic for the rest.
TOPICS = ("top", "transfer", "card")


@cache
def splits(data: Path, dataset: str, limit: int | None, device: str, tuning: bool) -> list[Split]:
    """The rows to train on and to judge on. For both, a row of the coarse and the fine label."""
    if dataset in NAMES:
        parts = load(data, dataset, limit, device)
        train, test = (Split(p.x, torch.stack([coarse(p).y, p.y], 1)) for p in parts)
    else:
        train, test = (_questions(data / dataset, p, limit).to(device) for p in ("train", "test"))
    cut = len(train.y) * 5 // 6
    return [train.take(slice(cut)), train.take(slice(cut, None))] if tuning else [train, test]


def _questions(folder: Path, part: str, limit: int | None) -> Split:
    texts, intents = banking(folder, part)
    names = sorted(set(intents))
    topics = [next((i for i, word in enumerate(TOPICS) if word in each), 3) for each in intents]
    labels = torch.tensor([topics, [names.index(intent) for intent in intents]]).T
    order = torch.randperm(len(texts), generator=torch.Generator().manual_seed(0))
    return Split(hashed_words(texts, 32), labels).take(order[:limit])


def text_network() -> Network:
    words = nn.EmbeddingBag(WORDS, 64, padding_idx=0)
    nn.init.normal_(words.weight[1:].detach(), std=0.1)
    return Network(nn.Sequential(words, nn.ReLU(), nn.Linear(64, 32), nn.ReLU()), 32, 4)


@dataclass(frozen=True)
class Recovery(Run):
    dataset: str
    method: str
    weight: float
    seed: int
    tuning: bool
    epochs: int
    limit: int | None
    #: The width of the first hidden layer, for images.
    first: int = 64

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        both = splits(data, self.dataset, self.limit, device, self.tuning)
        (train, held_out), fine = ([Split(x, y[:, level]) for x, y in both] for level in (0, 1))
        torch.manual_seed(self.seed)
        is_images = self.dataset in NAMES
        model = (tiny_mlp(2, self.first) if is_images else text_network()).to(device)
        penalty = (
            PENALTIES[self.method](model, train, self.weight).to(device) if self.weight else None
        )
        options = {"batch": 256 if is_images else 128, "epochs": self.epochs, "penalty": penalty}
        result = Trainer(model, train, held_out, schedule="cosine", **options).run()
        loaders = [split.batches(2500) for split in fine]
        result["fine"] = probe(model, "body", *loaders).test_accuracy
        if self.method == "none":
            result["before"] = probe(model, "body.1", *loaders).test_accuracy
        return result | {"vendi": measured(model, held_out, 1000)["vendi"]}


def chosen(trials: dict[Recovery, Result], dataset: str, method: str) -> float:
    """The weight with the best probe among those that keep the coarse accuracy, if any does."""

    def mean(key: str, *setting: object) -> float:
        own = (r for run, r in trials.items() if (run.dataset, run.method, run.weight) == setting)
        return float(np.mean([result[key] for result in own]))

    floor = mean("val_acc", dataset, "none", 0) - ALLOWED_COST
    return max(
        METHODS[method][1],
        key=lambda weight: (
            min(mean("val_acc", dataset, method, weight), floor),
            mean("fine", dataset, method, weight),
        ),
    )


def main(lab: Lab) -> None:
    seeds, *size = (1, 1, 600) if lab.size == "quick" else (5, 15, None)
    trials = lab.results(
        Recovery(dataset, method, weight, 100 + seed, True, *size)
        for dataset, method in product(TASKS, METHODS)
        for weight, seed in product(METHODS[method][1], range(seeds))
    )
    finals = lab.results(
        replace(run, seed=run.seed - 100, tuning=False)
        for run in trials
        if run.weight == chosen(trials, run.dataset, run.method)
    )
    narrow = lab.results(
        replace(run, first=16)
        for run in finals
        if run.dataset in NAMES and run.method in ("none", "fine")
    )
    tables = [
        _table("Keeping the fine classes", finals),
        _table("On the thesis's network", narrow),
        _table("On held-out training rows", trials),
    ]
    publish(lab, "recovery", tables)


def _table(title: str, results: dict[Recovery, Result]) -> str:
    lines = []
    for setting in dict.fromkeys(replace(run, seed=0) for run in results):
        own = [result for run, result in results.items() if replace(run, seed=0) == setting]
        fine, accuracy, score = (
            spread((result[key] for result in own), digits)
            for key, digits in (("fine", 3), ("val_acc", 4), ("vendi", 1))
        )
        task = TASKS[setting.dataset]
        lines.append(
            [task, METHODS[setting.method][0], setting.weight or "", fine, accuracy, score]
        )
        if setting.method == "none":
            lines.append(
                [task, "the layer before", "", spread(r["before"] for r in own), accuracy, ""]
            )
    return table(
        title, ["Data", "Method", "Weight", "Fine probe", "Coarse accuracy", "Score"], lines
    )
