"""Networks with one or a few outputs, whose healthy layers narrow to what the task needs."""

from abc import abstractmethod
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import torch
from sklearn.metrics import r2_score
from torch import Tensor, nn
from torch.nn import functional

from experiments.collapse.supervised import momentum_sgd
from experiments.collapse.task import HELD_OUT, PIXELS, Task, small_images
from experiments.data import Split


class Fitted(Task):
    """A body, which is watched, and a head. The fact is the network's own held-out metric."""

    layers = ("body",)
    batch_size = 64

    def __init__(
        self,
        body: nn.Module,
        head: nn.Module,
        train: Split,
        held_out: Split,
        *,
        rate: float = 1e-3,
        last_rate: float | None = None,
        decay: float = 0,
        optimizer: Any = torch.optim.Adam,
        head_outside: bool = False,
    ) -> None:
        self.network = nn.Sequential()
        self.network.body, self.network.head = body, head
        self.model = self.network[:1] if head_outside else self.network
        self.optimizer = optimizer(self.network.parameters(), rate, weight_decay=decay)
        self.rates = rate, last_rate or rate
        self.train, self.held_out, self.loader = train, held_out, [held_out]

    @abstractmethod
    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def metric(self, outputs: Tensor, y: Tensor) -> float: ...

    def loss(self, progress: float) -> Tensor:
        first, last = self.rates
        self.optimizer.param_groups[0]["lr"] = first * (last / first) ** progress
        x, y = self.train.take(torch.randint(len(self.train.y), (self.batch_size,)))
        return self.criterion(self.network(x), y)

    def fact(self) -> float:
        self.network.eval()
        with torch.no_grad():
            outputs = self.network(self.held_out.x)
        self.network.train()
        if not outputs.isfinite().all():
            return self.chance
        return max(self.chance, self.metric(outputs, self.held_out.y))


def perceptron(
    *widths: int, activation: Any = nn.ReLU, norm: Any = None, dropout: float = 0
) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layers.append(nn.Linear(inputs, outputs))
        layers.extend([norm(outputs)] if norm else [])
        layers.extend([activation(), nn.Dropout(dropout)])
    return layers


def ranked_right(high: Tensor, low: Tensor) -> float:
    """The share of pairs in the right order. Outputs within 0.01 are tied, and count as half."""
    gaps = high - low
    return float(((gaps > 0.01).float() + (gaps.abs() <= 0.01) / 2).mean())


def area_under_roc(logits: Tensor, y: Tensor) -> float:
    return ranked_right(logits[y == 1, None], logits[y == 0])


class Detection(Fitted):
    """Logits, each for a label of its own."""

    chance = 0.5

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs, y.float().view_as(outputs))

    def metric(self, outputs: Tensor, y: Tensor) -> float:
        areas = list(map(area_under_roc, outputs.T, y.view_as(outputs).T))
        return sum(areas) / len(areas)


class Regression(Fitted):
    chance = 0.0

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(outputs, y)

    def metric(self, outputs: Tensor, y: Tensor) -> float:
        """A shift is forgiven, since the outputs' level wanders with each step."""
        return float(r2_score(y, outputs - (outputs - y).mean(0)))


#: Ways to train a perceptron, some of which destroy it.
_WAYS: dict[str, dict[str, Any]] = {
    "usual": {},
    "faster": {"rate": 0.01},
    "weight decay 0.003": {"decay": 3e-3},
    "SGD": {"optimizer": momentum_sgd, "rate": 0.02, "decay": 1e-3},
    "tanh": {"parts": {"activation": nn.Tanh}, "rate": 3e-3},
    "dropout": {"parts": {"dropout": 0.2}, "rate": 3e-3},
    "batch norm": {"parts": {"norm": nn.BatchNorm1d}, "rate": 0.01, "decay": 1e-3},
    "head outside": {"head_outside": True, "rate": 3e-3},
    "rate 0.05": {"rate": 0.05},
    "rate 0.3": {"rate": 0.3},
    "rate rising to 3": {"last_rate": 3},
    "weight decay 0.3": {"decay": 0.3},
    "SGD, weight decay 0.3": {"optimizer": momentum_sgd, "rate": 0.02, "decay": 0.3},
    "tanh, rate rising to 3": {"parts": {"activation": nn.Tanh}, "last_rate": 3},
    "dropout, rate rising to 3": {"parts": {"dropout": 0.2}, "last_rate": 3},
    "layer norm and dropout, rate rising to 10": {
        "parts": {"norm": nn.LayerNorm, "activation": nn.GELU, "dropout": 0.1},
        "last_rate": 10,
    },
    "tanh and dropout, rate 0.1": {"parts": {"activation": nn.Tanh, "dropout": 0.1}, "rate": 0.1},
    "head outside, rate rising to 3": {"head_outside": True, "last_rate": 3},
}


def image_splits(folder: Path) -> tuple[Split, Split]:
    return small_images(folder, "train"), small_images(folder, "t10k").take(slice(HELD_OUT))


class OneLogit(Detection):
    """Is the label even? Or, where that is rare, is it 8?"""

    name = "Two classes of images"
    variants: ClassVar = _WAYS | {"rare": {"rare": True, "rate": 0.01, "decay": 1e-4}}

    def __init__(self, folder: Path, rare: bool = False, parts: Any = (), **training: Any) -> None:
        splits = (Split(x, (y == 8 if rare else y % 2).long()) for x, y in image_splits(folder))
        body = perceptron(PIXELS, 128, 64, 64, **dict(parts))
        super().__init__(body, nn.Linear(64, 1), *splits, **training)


class Ink(Regression):
    """How much ink is in an image's lower half, from its upper half."""

    name = "Regression on images"
    variants: ClassVar = _WAYS | {
        "targets near 200": {"offset": 200, "scale": 21, "rate": 0.01},
        "small targets": {"scale": 0.02},
    }

    def __init__(
        self, folder: Path, offset: float = 0, scale: float = 1, parts: Any = (), **training: Any
    ) -> None:
        halves = [x.chunk(2, dim=1) for x, _ in image_splits(folder)]
        spread, mean = torch.std_mean(halves[0][1].sum(1))
        splits = (
            Split(upper, offset + scale * (lower.sum(1, keepdim=True) - mean) / spread)
            for upper, lower in halves
        )
        body = perceptron(PIXELS // 2, 128, 64, 64, **dict(parts))
        super().__init__(body, nn.Linear(64, 1), *splits, **training)
