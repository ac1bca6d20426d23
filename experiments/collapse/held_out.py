"""The families on which the rule is judged. Only one of its signs was fitted to them.

That is the sign of rows that turn parallel, which was fitted afterwards to the triplets.
"""

from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from rdkit import Chem
from rdkit.Chem import Descriptors
from torch import Tensor, nn
from torch.nn import functional

from experiments.collapse.applied import (
    SEEDS,
    Preference,
    Triplets,
    molecules,
    parted,
    questions,
    wines,
)
from experiments.collapse.language import PRETRAINED
from experiments.collapse.narrow import Detection, Fitted, Regression, perceptron
from experiments.collapse.supervised import momentum_sgd
from experiments.collapse.task import PIXELS, small_images
from experiments.data import WORDS, Split, banking, cifar

AdamW, RMSprop = torch.optim.AdamW, torch.optim.RMSprop


class Vehicles(Detection):
    """A convolutional network tells CIFAR-10's vehicles from its animals."""

    name = "Binary classifier"
    datasets, seeds, steps = ("cifar10",), SEEDS, 400
    variants: ClassVar = {
        "usual": {"rate": 3e-3},
        "batch norm": {"rate": 0.01, "norm": True},
        "batch norm, SGD": {"optimizer": momentum_sgd, "rate": 0.1, "decay": 5e-3, "norm": True},
        "RMSprop": {"optimizer": RMSprop, "rate": 2e-3},
        "head outside": {"rate": 0.01, "head_outside": True},
        "weight decay 0.2": {"rate": 3e-3, "decay": 0.2},
        "rate 0.3": {"rate": 0.3},
        "SGD, rate rising to 30": {"optimizer": momentum_sgd, "rate": 0.03, "last_rate": 30},
    }

    def __init__(self, folder: Path, norm: bool = False, **training: Any) -> None:
        images, labels = cifar(folder, "train", 6000, "label")
        whole = Split(functional.avg_pool2d(images, 2), ((labels < 2) | (labels > 7)).long())
        body = nn.Sequential()
        for inputs, outputs in ((3, 12), (12, 24), (24, 40)):
            body.append(nn.Conv2d(inputs, outputs, 3, 2, 1))
            body.extend([nn.BatchNorm2d(outputs), nn.ReLU()] if norm else [nn.ReLU()])
        head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(40, 1))
        super().__init__(body, head, *parted(whole), **training)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Overlays(Detection):
    """Which classes are in two images that lie on each other. The network is residual."""

    name = "Multi-label classifier"
    variants: ClassVar = {
        "usual": {"rate": 3e-3},
        "four labels": {"rate": 3e-3, "labels": 4},
        "dropout": {"rate": 3e-3, "dropout": 0.1},
        "AdamW": {"optimizer": AdamW, "rate": 0.01, "decay": 0.3},
        "SGD": {"optimizer": momentum_sgd, "rate": 0.2, "decay": 1e-4},
        "weight decay 0.1": {"rate": 0.01, "decay": 0.1},
        "rate 0.5": {"rate": 0.5},
        "rate rising to 5": {"rate": 3e-3, "last_rate": 5},
    }

    def __init__(self, folder: Path, labels: int = 10, dropout: float = 0, **training: Any) -> None:
        x, y = small_images(folder, "train")
        present = functional.one_hot(y).maximum(functional.one_hot(y.flip(0)))
        whole = Split(x.maximum(x.flip(0)), present[:, :labels]).take(slice(len(y) // 2))
        blocks = [
            Residual(
                nn.LayerNorm(80),
                perceptron(80, 80, activation=nn.GELU, dropout=dropout),
                nn.Linear(80, 80),
            )
            for _ in range(2)
        ]
        body = nn.Sequential(nn.Linear(PIXELS, 80), *blocks, nn.LayerNorm(80))
        super().__init__(body, nn.Linear(80, labels), *parted(whole), **training)


@cache
def _properties(path: Path) -> Split:
    """The first 48 characters of each molecule's SMILES, and its logP, polar surface and weight."""
    found = molecules(path)
    codes = [list(Chem.MolToSmiles(m).encode()[:48].ljust(48)) for m in found]
    kinds = Descriptors.MolLogP, Descriptors.TPSA, Descriptors.MolWt
    y = torch.tensor([[kind(m) for kind in kinds] for m in found])
    low, high = y.quantile(torch.tensor([0.02, 0.98]), dim=0)
    return Split(torch.tensor(codes), y.clamp(low, high))


class Characters(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters, self.window = nn.Embedding(128, 12), nn.Conv1d(12, 32, 3)

    def forward(self, codes: Tensor) -> Tensor:
        return self.window(self.letters(codes).mT).relu().mean(2)


class Chemistry(Regression):
    """A molecule's properties, from its SMILES."""

    name = "Regression"
    datasets, seeds, steps = ("nci-5k.smi",), SEEDS, 400
    variants: ClassVar = {
        "usual": {"rate": 0.01},
        "three targets": {"rate": 0.01, "columns": slice(3)},
        "raw weights": {"rate": 0.03, "columns": slice(2, 3), "raw": True},
        "ELU and dropout": {"rate": 0.01, "parts": {"activation": nn.ELU, "dropout": 0.1}},
        "weight decay 0.003": {"rate": 0.01, "decay": 3e-3},
        "weight decay 0.5": {"rate": 0.01, "decay": 0.5},
        "three targets, rate 0.5": {"rate": 0.5, "columns": slice(3)},
        "rate rising to 10": {"rate": 0.01, "last_rate": 10},
    }

    def __init__(
        self,
        path: Path,
        columns: slice = slice(1),
        raw: bool = False,
        parts: Any = (),
        **training: Any,
    ) -> None:
        x, y = _properties(path)
        y = (y if raw else (y - y.mean(0)) / y.std(0))[:, columns]
        body = nn.Sequential(Characters(), perceptron(32, 64, 40, **dict(parts)))
        super().__init__(body, nn.Linear(40, y.shape[1]), *parted(Split(x, y)), **training)


def _bag_of_words(*widths: int) -> nn.Sequential:
    words = nn.EmbeddingBag(WORDS, widths[0], padding_idx=0)
    return nn.Sequential(words, perceptron(*widths[:-1]), nn.Linear(*widths[-2:]))


class Intents(Triplets):
    """Questions of one intent should lie together. It has the first twelve intents."""

    name = "Triplet network"
    datasets, seeds = ("banking77",), SEEDS
    variants: ClassVar = {
        "usual": {"rate": 3e-3},
        "unit length": {"rate": 3e-3, "unit": True},
        "eight features": {"rate": 3e-3, "width": 8},
        "semi-hard": {"rate": 0.01, "mining": "semi-hard", "unit": True},
        "hardest": {"rate": 0.02, "mining": "hardest"},
        "hardest, unit length, SGD": {
            "optimizer": momentum_sgd,
            "rate": 0.3,
            "mining": "hardest",
            "unit": True,
        },
        "no negatives, unit length": {"rate": 0.01, "mining": "positives", "unit": True},
        "weight decay 0.1": {"rate": 0.02, "decay": 0.1},
    }

    def parts(self, folder: Path, width: int) -> tuple[nn.Module, Split, Split]:
        words, intents = questions(folder)
        y = torch.tensor(np.unique(intents, return_inverse=True)[1])
        return _bag_of_words(48, 64, width), *parted(Split(words, y).take(y < 12))


class Tasting(Preference):
    """Of two wines, the one that the tasters rated higher wins."""

    name = "Reward model"
    datasets, seeds = ("winequality-white.csv",), SEEDS
    variants: ClassVar = {
        "usual": {"rate": 3e-3},
        "dropout": {"rate": 3e-3, "parts": {"dropout": 0.3}},
        "layer norm": {"rate": 0.01, "parts": {"norm": nn.LayerNorm, "activation": nn.SiLU}},
        "weight decay 0.02": {"rate": 3e-3, "decay": 0.02},
        "head outside": {"rate": 0.01, "head_outside": True},
        "dropout, weight decay 0.5": {"rate": 3e-3, "decay": 0.5, "parts": {"dropout": 0.1}},
        "tanh, rate 1": {"rate": 1, "parts": {"activation": nn.Tanh}},
        "rate rising to 5": {"rate": 3e-3, "last_rate": 5},
    }

    def __init__(self, path: Path, parts: Any = (), **training: Any) -> None:
        table = wines(path)
        x = table[:, :-1]
        splits = parted(Split((x - x.mean(0)) / x.std(0), table[:, -1]))
        body = perceptron(11, 96, 96, 56, **dict(parts))
        super().__init__(body, nn.Linear(56, 1), *splits, **training)
        self.loader = [self.held_out.x]


@cache
def _sentences(folder: Path) -> Split:
    """Every third question, with MiniLM's embedding of it."""
    from sentence_transformers import SentenceTransformer

    with torch.random.fork_rng():
        embeddings = SentenceTransformer(PRETRAINED, device="cpu").encode(
            banking(folder, "train")[0][::3]
        )
    return Split(questions(folder)[0][::3], torch.tensor(embeddings))


class Student(Fitted):
    """A bag of words learns MiniLM's embeddings. The fact is how often it picks its own of 20."""

    name = "Distillation"
    datasets, seeds, chance = ("banking77",), SEEDS, 0.05
    variants: ClassVar = {
        "usual": {"rate": 0.01},
        "slower": {"rate": 3e-3},
        "weight decay 0.00001": {"rate": 0.01, "decay": 1e-5},
        "AdamW": {"optimizer": AdamW, "rate": 0.01, "decay": 0.1},
        "head outside": {"rate": 0.01, "head_outside": True},
        "squared error, weight decay 0.001": {"rate": 0.01, "squared": True, "decay": 1e-3},
        "weight decay 0.1": {"rate": 0.01, "decay": 0.1},
        "squared error, rate rising to 10": {"rate": 0.01, "squared": True, "last_rate": 10},
    }

    def __init__(self, folder: Path, squared: bool = False, **training: Any) -> None:
        self.squared, splits = squared, parted(_sentences(folder))
        super().__init__(_bag_of_words(64, 96, 64), nn.Linear(64, 384), *splits, **training)
        self.loader = [self.held_out.x]

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.squared:
            return functional.mse_loss(outputs, y)
        return 1 - functional.cosine_similarity(outputs, y).mean()

    def metric(self, outputs: Tensor, y: Tensor) -> float:
        products = outputs.unflatten(0, (-1, 20)) @ y.unflatten(0, (-1, 20)).mT
        return float((products.argmax(2) == torch.arange(20)).float().mean())
