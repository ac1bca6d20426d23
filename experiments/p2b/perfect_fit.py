"""Members that fit a small part of CIFAR-10 perfectly, and the term on unlabelled images."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import torch

from diversa import plot
from diversa.torch import Ensemble, Fit, P2BLoss
from experiments.p2b import setup
from experiments.p2b.models import network
from experiments.runs import Lab, Result, Run, publish, save, spread, table

# The diversity weight, and the unlabelled images with their weight.
PLAIN = [(0, "none", 0.0), (1, "none", 0.0)]
VARIANTS = {
    "resnet20": [*PLAIN, (1, "cifar10", 0.3)],
    "lenet5": [
        *PLAIN,
        (1, "cifar10", 0.1),
        (1, "cifar10", 0.3),
        (1, "cifar10", 1.0),
        (1, "noise", 0.3),
    ],
}
# Seeds, epochs, the images' side, and how many are labelled and tested.
SIZES = {
    "quick": (1, 2, 8, 16, 32),
    "reduced": (3, 30, 16, 200, 2500),
    "full": (3, 250, 32, 2000, None),
}


@dataclass(frozen=True)
class PerfectFit(Run):
    network: str
    weight: int
    unlabeled: str
    unlabeled_weight: float
    seed: int
    epochs: int
    side: int
    labeled: int
    tested: int | None

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        pool = setup.images(data, "cifar10", "train", 20 * self.labeled, self.side, device)
        test = setup.images(data, "cifar10", "test", self.tested, self.side, device)
        train, rest = pool.take(slice(self.labeled)), pool.take(slice(self.labeled, None))
        torch.manual_seed(self.seed)
        if self.unlabeled == "noise":
            rest = rest._replace(x=torch.randn_like(rest.x))
        model = Ensemble(network(self.network, 10, self.side), setup.MEMBERS, seed=self.seed)
        loss = P2BLoss("cross_entropy", self.weight, unlabeled_weight=self.unlabeled_weight)
        history = setup.fitted(
            *(model.to(device), loss, folder),
            *(setup.Shuffled(train, 20), [test.take(slice(self.labeled))]),
            epochs=self.epochs,
            rate=0.1 if self.network == "resnet20" else 0.03,
            train_eval_loader=[train],
            unlabeled_loader=setup.Shuffled(rest, 20),  # whose labels are never looked at
        )
        return {"history": history, "test": setup.judged(model, test, "cross_entropy")}


def runs(size: str) -> list[PerfectFit]:
    seeds, *rest = SIZES[size]
    return [
        PerfectFit(name, *variant, seed, *rest)
        for name, variants in VARIANTS.items()
        for variant, seed in product(variants, range(seeds))
    ]


def main(lab: Lab) -> None:
    results, groups = lab.results(runs(lab.size)), {}
    for run, result in results.items():
        method = "P2B" if run.weight else "ordinary"
        if run.unlabeled_weight:
            method += f", {run.unlabeled_weight:g} on {run.unlabeled.replace('cifar10', 'images')}"
        groups.setdefault((run.network, method), []).append(result)
    lines = []
    for key, own in groups.items():
        train, test = [r["history"][-1]["train"] for r in own], [r["test"] for r in own]
        lines.append(
            [
                *key,
                spread(t["vote"]["member_loss"] for t in train),
                spread((t["diversity"] for t in train), 5),
                *(
                    spread(t["tight cross-entropy"][k] for t in test)
                    for k in ("diversity", "ensemble_loss")
                ),
                spread(t["vote"]["ensemble_loss"] for t in test),
            ]
        )
    headings = ["Network", "Method", "Training: members' error", "diversity", "Test: diversity"]
    publish(
        lab,
        "perfect-fit",
        [table("A perfect fit", [*headings, "cross-entropy", "vote's error"], lines)],
    )
    histories = {w: groups["resnet20", m][0]["history"] for w, m in enumerate(("ordinary", "P2B"))}
    save(plot.decomposition(Fit(1, 0, "", {}, histories)), lab.out / "perfect-fit.png")
