"""Panels of language models: fitted on a few labelled questions, and judged on half of all."""

import warnings
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from diversa import ensemble
from experiments.blending.weights import OURS, rival_cell
from experiments.runs import Lab, Result, Run, publish, table

TABLES = {
    "GSM8K": ("gsm8k/llm-answers.csv", "gold"),
    "MATH": ("math-answers.csv", "gold"),
    "MMLU-Pro": ("mmlu-pro-answers.csv", "answer"),
}


@dataclass(frozen=True)
class Answers(Run):
    table: str
    labels: int | str
    seed: int

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        path, column = TABLES[self.table]
        panel = ensemble.read(data / path, labels=column)
        order = np.random.default_rng(self.seed).permutation(len(panel.y))
        seen, new = np.split(order, [len(order) // 2])
        seen = seen[: self.labels] if isinstance(self.labels, int) else seen

        def answers(rows: np.ndarray) -> list[np.ndarray]:
            return [member[rows] for member in panel.by_member.values()]

        def parts(members: list[np.ndarray], rows: np.ndarray) -> ensemble.Decomposition:
            with warnings.catch_warnings(action="ignore"):
                return ensemble.decompose(members, panel.y[rows], loss="zero_one", ties="split")

        combiner = ensemble.fit(answers(seen), panel.y[seen])
        voters = {
            OURS: [combiner.predict(answers(new))],
            "best member": [answers(new)[parts(answers(seen), seen).best_member]],
            "plain vote": answers(new),
        }
        return {"test": {name: 1 - parts(x, new).ensemble_loss for name, x in voters.items()}}


def main(lab: Lab) -> None:
    is_quick = lab.size == "quick"
    cases, seeds = ([("MATH", 50)], 1) if is_quick else (product(TABLES, (50, 200, "half")), 10)
    rows = []
    for case in cases:
        results = [r["test"] for r in lab.results(Answers(*case, s) for s in range(seeds)).values()]
        scores = {name: np.array([result[name] for result in results]) for name in results[0]}
        ours = scores.pop(OURS)
        cells = [rival_cell("accuracy", ours, theirs) for theirs in scores.values()]
        rows.append([*case, f"{ours.mean():.4f}", *cells])
    publish(lab, "answers", [table("Accuracy", ["Table", "Labels", OURS, *scores], rows)])
