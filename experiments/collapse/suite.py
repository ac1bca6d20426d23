"""The runs, and all that is written down during one."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import diversa as dv
from diversa.torch import Monitor
from diversa.torch.monitoring import _evaluation
from diversa.torch.monitoring._hooks import watched_layers
from experiments.collapse.applied import Distillation, Groups, Reward, Topic, Triplets, Wine
from experiments.collapse.generative import Gan, Vae
from experiments.collapse.held_out import Chemistry, Intents, Overlays, Student, Tasting, Vehicles
from experiments.collapse.language import FineTuning, LanguageModel
from experiments.collapse.narrow import Ink, OneLogit
from experiments.collapse.self_supervised import Byol, SimClr, SimSiam, VicReg
from experiments.collapse.supervised import Convolutional, DyingRelus, Perceptron, WeightDecay
from experiments.collapse.task import Task
from experiments.runs import Result, Run

#: The rule was designed on these families, and those held out were scored only once it was fixed.
DESIGN = (
    *(SimSiam, SimClr, Vae, DyingRelus, Perceptron, LanguageModel),
    *(Byol, VicReg, Gan, WeightDecay, Convolutional, FineTuning, OneLogit, Ink),
    *(Topic, Groups, Wine, Triplets, Reward, Distillation),
)
HELD_OUT = (Vehicles, Overlays, Chemistry, Intents, Tasting, Student)
FAMILIES = {family.name: family for family in DESIGN + HELD_OUT}
ORDERS = (0.5, 1, 2, math.inf)
#: How many of a run's checks also score and probe every layer.
CHECKPOINTS = 4


@dataclass(frozen=True)
class Trial(Run):
    family: str
    variant: str
    dataset: str
    seed: int
    steps: int
    checks: int

    def compute(self, data: Path, folder: Path, device: str) -> Result:
        """The networks are too small to gain from a GPU."""
        torch.manual_seed(self.seed)
        family = FAMILIES[self.family]
        task = family(data / self.dataset, **family.variants[self.variant])
        watched, checkpoints = task.layers[-1], []
        with warnings.catch_warnings(), Monitor(task.model, watched) as monitor:
            warnings.simplefilter("ignore")  # the alarm is read from the records
            monitor.measure(task.loader)
            checks = [_outside(task)]
            for step in range(1, self.steps + 1):
                loss = task.step((step - 1) / self.steps)
                if step % (self.steps // self.checks):
                    continue
                monitor.measure(task.loader)
                monitor.record(step=step, loss=loss)
                checks.append(_outside(task))
                if task.probe_loaders and step % (self.steps // CHECKPOINTS) == 0:
                    checkpoints += [_checkpoint(task, layer, step) for layer in task.layers]
        records = monitor.history
        return {"chance": task.chance, "checks": checks, "records": records, "layers": checkpoints}


def trials(families: tuple[type[Task], ...], *, quick: bool) -> list[Trial]:
    if quick:  # every other family
        return [
            Trial(family.name, variant, family.datasets[0], 0, 8, 4)
            for family in families[::2]
            for variant in ("usual", list(family.variants)[-1])
        ]
    return [
        Trial(family.name, variant, dataset, seed, family.steps, family.checks)
        for family in families
        for dataset in family.datasets
        for seed in family.seeds
        for variant in family.variants
    ]


def rankme(rows: Tensor) -> float:
    """The exponential of the entropy of the singular values (Garrido et al. 2023)."""
    values = torch.linalg.svdvals(rows.double())
    return float(torch.special.entr(values / values.sum()).sum().exp()) if values.any() else 0.0


def deviation(rows: Tensor) -> float:
    """Each feature's standard deviation in rows of length 1, averaged, as SimSiam's paper plots."""
    return float(functional.normalize(rows).std(0).mean())


def _features(task: Task, layer: str) -> Tensor:
    """Rows that hold NaN count as zeros."""
    parts: list[Any] = []
    _evaluation.run(watched_layers(task.model, layer, None), task.loader, None, parts.append)
    rows = torch.cat([part.rows for part in parts])
    return rows if rows.isfinite().all() else torch.zeros_like(rows)


def _outside(task: Task) -> dict[str, float]:
    rows = _features(task, task.layers[-1])
    return {"fact": task.fact(), "RankMe": rankme(rows), "deviation": deviation(rows)}


def _checkpoint(task: Task, layer: str, step: int) -> dict[str, Any]:
    rows = _features(task, layer)
    plain = rows.double().numpy()
    centered = plain - plain.mean(0)
    spread = centered.std(0)
    varies = spread > 5e-7 * np.abs(plain.mean(0))
    forms = {
        "plain": plain,
        "centred": centered * varies,
        "standardised": np.divide(centered, spread, out=np.zeros_like(plain), where=varies),
    }
    scores = {"RankMe": rankme(rows)}
    for form, x in forms.items():
        spectrum = dv.spectrum(x, kernel=dv.kernels.Cosine(zero="together"), qs=ORDERS)
        scores |= {f"{form}, q = {q:g}": spectrum.vendi(q) for q in ORDERS}
    return {"layer": layer, "step": step, "accuracy": task.accuracy(layer), "scores": scores}
