"""Do diverse picks cover rare classes, and make a better training set?

banking77's training set is cut to a long tail. Each selector picks from it without the labels, and
a logistic regression on the picks is judged on the balanced test set. Needs apricot-select.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import diversa as dv
from experiments.baselines import SELECTORS
from experiments.data import existing
from experiments.kernels import embedded
from experiments.runs import Result, Run, command, publish, spread, table

# The largest class keeps up to this many questions, and the smallest 2.
HEAD, TAIL = 180, 2


def split(data: Path, folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    source = existing(data / "banking77" / f"{part}.csv")
    with source.open(encoding="utf-8", newline="") as file:
        labels = np.array([row["category"] for row in csv.DictReader(file)])
    (folder / part).mkdir(parents=True, exist_ok=True)
    return embedded(source, folder / part), labels


def long_tailed(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    classes = rng.permutation(np.unique(labels))
    sizes = np.geomspace(HEAD, TAIL, len(classes)).round().astype(int)
    kept = [
        rng.permutation(np.flatnonzero(labels == c))[:n]
        for c, n in zip(classes, sizes, strict=True)
    ]
    return rng.permutation(np.concatenate(kept))


@dataclass(frozen=True)
class Picking(Run):
    k: int
    seed: int

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        (x, y), test = (split(data, folder.parents[1], part) for part in ("train", "test"))
        rows = long_tailed(y, np.random.default_rng(self.seed))
        result: Result = {"n": len(rows)}
        for name, selector in SELECTORS.items():
            picks = rows[selector(x[rows], self.k, self.seed)]
            # The picks have uneven classes, and the test set even ones.
            model = LogisticRegression(C=100, class_weight="balanced", max_iter=2000)
            accuracy = model.fit(x[picks], y[picks]).score(*test)
            result[name] = [dv.vendi(x[picks]), len(set(y[picks])), accuracy]
        return result


if __name__ == "__main__":
    lab, _ = command("long_tail", __doc__, ["banking77"])
    for part in ("train", "test"):
        split(lab.data, lab.out, part)  # once, before the runs need it
    seeds = range(1 if lab.size == "quick" else 5)
    found = list(lab.results(Picking(200, seed) for seed in seeds).values())
    lines = [
        [
            name,
            *(
                spread((run[name][i] for run in found), digits)
                for i, digits in enumerate((1, 1, 3))
            ),
        ]
        for name in SELECTORS
    ]
    title = f"200 of about {np.mean([run['n'] for run in found]):,.0f} questions"
    publish(
        lab, "banking77", [table(title, ["Selector", "Vendi score", "Classes", "Accuracy"], lines)]
    )
