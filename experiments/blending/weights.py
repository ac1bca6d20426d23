"""Each way to combine the members is fitted on the validation rows, and judged on the test rows."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from diversa import ensemble
from experiments.blending import rivals
from experiments.blending.tasks import TASKS, Task, validation_and_test
from experiments.runs import Lab, Result, Run, publish, table

OURS = "diversa"


@dataclass(frozen=True)
class Weights(Run):
    dataset: str
    loss: str
    metric: str
    seed: int
    with_autogluon: bool

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        task = Task(self.dataset, self.loss, self.metric)
        parts = validation_and_test(task, self.seed, data, folder.parents[1] / "predictions")
        validation, test = (rivals.as_scores(part, self.loss) for part in parts)
        weights = {
            "equal": np.full(len(test.predictions), 1 / len(test.predictions)),
            "best member": rivals.best_member(self.metric, validation),
        }
        if self.with_autogluon:
            weights["AutoGluon"] = rivals.autogluon(self.metric, validation)
        combiner = ensemble.fit(*parts[0], loss=self.loss, metric=self.metric)
        predict = combiner.predict if self.loss == "squared" else combiner.predict_proba
        combined = {OURS: predict(parts[1].predictions)}
        combined |= {name: np.tensordot(w, test.predictions, 1) for name, w in weights.items()}
        combined["stacked"] = rivals.stacked(validation, test)
        scores = {name: rivals.score(self.metric, test.y, x) for name, x in combined.items()}
        return {"test": scores, "choice": combiner.choice}


def rival_cell(metric: str, ours: np.ndarray, theirs: np.ndarray) -> str:
    """Its mean, and a mark if it differs from ours by over two standard errors of the seeds."""
    gains = (ours - theirs) * (1 if metric in rivals.IS_HIGHER_BETTER else -1)
    margin = 2 * gains.std(ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else np.inf
    mark = " (won)" if gains.mean() > margin else " (**lost**)" if gains.mean() < -margin else ""
    return f"{theirs.mean():.4f}{mark}"


def main(lab: Lab) -> None:
    tasks, seeds = (TASKS[1:4:2], 1) if lab.size == "quick" else (TASKS, 10)
    means = []
    for task in tasks:
        runs = [Weights(*task, seed, rivals.HAS_AUTOGLUON) for seed in range(seeds)]
        done = lab.results(runs).values()
        results = [result["test"] for result in done]
        usual, times = Counter(result["choice"] for result in done).most_common(1)[0]
        scores = {name: np.array([result[name] for result in results]) for name in results[0]}
        ours = scores.pop(OURS)
        cells = [rival_cell(task.metric, ours, theirs) for theirs in scores.values()]
        means.append(
            [task.dataset, task.metric, f"{ours.mean():.4f}", *cells, f"`{usual}` ({times})"]
        )
    headings = ["Task", "Metric", OURS, *scores, "Usual choice"]
    publish(lab, "weights", [table("Means over the seeds", headings, means)])
