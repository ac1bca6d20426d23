"""What every family of runs has in common."""

from abc import ABC, abstractmethod
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from diversa.torch import probe
from experiments.data import Split, mnist_like

SIDE = 14
PIXELS = SIDE * SIDE
#: The rows that are measured. A probe is fitted to twice as many others, and judged on these.
HELD_OUT = 500


class Task(ABC):
    """A model, a way to train it, and a fact about it that owes nothing to diversa's scores."""

    name: ClassVar[str]
    #: Settings by the name of a variant. The first is the usual recipe: the family's control.
    variants: ClassVar[dict[str, dict[str, Any]]]
    datasets: ClassVar[tuple[str, ...]] = ("fashion-mnist", "mnist")
    seeds: ClassVar[tuple[int, ...]] = (0,)
    steps: ClassVar[int] = 600
    checks: ClassVar[int] = 40
    #: In order of depth. The last is the one that the alarm watches.
    layers: ClassVar[tuple[str, ...]]

    model: nn.Module
    optimizer: torch.optim.Optimizer
    #: What the monitor measures. It has labels only if training does.
    loader: list[Any]
    #: Labelled batches to fit a probe to, and to judge it on.
    probe_loaders: tuple[list[Any], list[Any]] | None = None
    #: The fact's value for a model that knows nothing.
    chance = 0.1

    @abstractmethod
    def loss(self, progress: float) -> Tensor:
        """On a new batch. ``progress`` runs from 0 to 1."""

    def step(self, progress: float) -> float:
        self.optimizer.zero_grad()
        loss = self.loss(progress)
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def fact(self) -> float:
        return self.accuracy(self.layers[-1])

    def accuracy(self, layer: str) -> float:
        accuracy = probe(self.model, layer, *self.probe_loaders).test_accuracy
        return self.chance if accuracy != accuracy else accuracy  # NaN features know nothing


class ImageTask(Task):
    def __init__(self, folder: Path) -> None:
        self.train, held_out = small_images(folder, "train"), small_images(folder, "t10k")
        self.held_out = held_out.take(slice(HELD_OUT))
        self.probe_train = held_out.take(slice(HELD_OUT, 3 * HELD_OUT))
        self.probe_loaders = self.probe_train.batches(HELD_OUT), self.held_out.batches(HELD_OUT)
        self.loader = [self.held_out.x]

    def batch(self, size: int = 128) -> Split:
        return self.train.take(torch.randint(len(self.train.x), (size,)))


@cache
def small_images(folder: Path, part: str) -> Split:
    """The first 20,000 images at 14 x 14, as rows."""
    x, y = mnist_like(folder, part).take(slice(20_000))
    return Split(functional.avg_pool2d(x.view(-1, 1, 28, 28), 2).flatten(1), y)


def dense(inputs: int, outputs: int, *, norm: bool = True) -> nn.Sequential:
    middle = [nn.BatchNorm1d(outputs)] if norm else []
    return nn.Sequential(nn.Linear(inputs, outputs), *middle, nn.ReLU())
