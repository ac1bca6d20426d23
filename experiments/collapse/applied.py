"""Ordinary applications: classifiers, a regression, triplets, a reward model and a student."""

from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from rdkit import Chem, rdBase
from rdkit.Chem import rdFingerprintGenerator
from torch import Tensor, nn
from torch.nn import functional

from experiments.collapse.narrow import (
    Detection,
    Fitted,
    Regression,
    image_splits,
    perceptron,
    ranked_right,
)
from experiments.collapse.supervised import momentum_sgd
from experiments.collapse.task import HELD_OUT, PIXELS, SIDE, small_images
from experiments.data import WORDS, Split, banking, existing, hashed_words

LENGTH = 16
SEEDS = (0, 1)


def parted(whole: Split) -> tuple[Split, Split]:
    order = torch.randperm(len(whole.y), generator=torch.Generator().manual_seed(0))
    return whole.take(order[HELD_OUT:]), whole.take(order[:HELD_OUT])


@cache
def questions(folder: Path) -> tuple[Tensor, list[str]]:
    """Each question's hashed words, padded with 0, and its intent."""
    texts, intents = banking(folder, "train")
    return hashed_words(texts, LENGTH), intents


class LastState(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.gru = nn.Embedding(WORDS, 32), nn.GRU(32, 48, batch_first=True)

    def forward(self, words: Tensor) -> Tensor:
        return self.gru(self.words(words.flip(1)))[1][0]


class Topic(Detection):
    """A GRU reads whether a question is about a card."""

    name = "Two classes of texts"
    datasets, seeds, steps = ("banking77",), SEEDS, 400
    variants: ClassVar = {
        "usual": {"rate": 3e-3},
        "faster": {"rate": 0.02},
        "AdamW": {"rate": 0.01, "decay": 0.1, "optimizer": torch.optim.AdamW},
        "two logits": {"rate": 0.01, "logits": 2},
        "one in fifty": {"rate": 0.01, "word": "exchange_rate_for"},
        "head outside": {"rate": 0.01, "head_outside": True},
        "weight decay 0.1": {"rate": 3e-3, "decay": 0.1},
        "rate 0.5": {"rate": 0.5},
        "rate rising to 5": {"rate": 3e-3, "last_rate": 5},
    }

    def __init__(self, folder: Path, word: str = "card", logits: int = 1, **training: Any) -> None:
        words, intents = questions(folder)
        y = torch.tensor([word in intent for intent in intents]).long()
        body = nn.Sequential(LastState(), perceptron(48, 32, 32))
        super().__init__(body, nn.Linear(32, logits), *parted(Split(words, y)), **training)

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        return super().criterion(_margin(outputs), y)

    def metric(self, outputs: Tensor, y: Tensor) -> float:
        return super().metric(_margin(outputs), y)


def _margin(logits: Tensor) -> Tensor:
    return logits if logits.shape[1] == 1 else logits.diff()


def molecules(path: Path) -> list[Chem.Mol]:
    with rdBase.BlockLogs():
        lines = existing(path).read_text().splitlines()
        return [m for line in lines if (m := Chem.MolFromSmiles(line.split()[0]))]


@cache
def _fingerprints(path: Path) -> Split:
    """Fingerprints, and whether each molecule holds each of eight groups of atoms."""
    groups = (
        "[#7]",
        "[#16]",
        "[Cl,Br,I,F]",
        "c1ccccc1",
        "[OX2H]",
        "C=O",
        "[R;!c;!C]",
        "[N+](=O)[O-]",
    )
    patterns = [Chem.MolFromSmarts(group) for group in groups]
    found = molecules(path)
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=256)
    x = torch.tensor(np.stack([morgan.GetFingerprintAsNumPy(m) for m in found])).float()
    return Split(x, torch.tensor([list(map(m.HasSubstructMatch, patterns)) for m in found]).long())


class Groups(Detection):
    name = "Groups of atoms"
    datasets, seeds = ("nci-5k.smi",), SEEDS
    variants: ClassVar = {
        "usual": {},
        "three labels": {"labels": 3, "rate": 5e-3},
        "dropout": {"parts": {"dropout": 0.3}, "rate": 3e-3},
        "batch norm": {"parts": {"norm": nn.BatchNorm1d, "activation": nn.SiLU}, "rate": 0.01},
        "weight decay 0.001": {"decay": 1e-3, "rate": 3e-3},
        "SGD": {"optimizer": momentum_sgd, "rate": 0.1},
        "weight decay 0.05": {"decay": 0.05},
        "rate 0.2": {"rate": 0.2},
        "rate rising to 2": {"last_rate": 2},
    }

    def __init__(self, path: Path, labels: int = 8, parts: Any = (), **training: Any) -> None:
        x, y = _fingerprints(path)
        body = perceptron(256, 128, 96, **dict(parts))
        super().__init__(body, nn.Linear(96, labels), *parted(Split(x, y[:, :labels])), **training)


def wines(path: Path) -> Tensor:
    return torch.tensor(np.loadtxt(existing(path), delimiter=",", skiprows=1)).float()


class Wine(Regression):
    """A wine's alcohol, or its quality, from its other measurements."""

    name = "Regression on wines"
    datasets, seeds, steps = ("winequality-white.csv",), SEEDS, 800
    variants: ClassVar = {
        "usual": {},
        "raw targets": {"raw": True, "rate": 0.01},
        "deep": {"depth": 5, "rate": 3e-3, "decay": 1e-3},
        "layer norm": {"parts": {"norm": nn.LayerNorm, "activation": nn.GELU}, "rate": 3e-3},
        "SGD": {"optimizer": momentum_sgd, "rate": 0.01, "decay": 0.01},
        "head outside": {"head_outside": True, "rate": 0.01},
        "weight decay 1": {"decay": 1, "rate": 3e-3},
        "raw targets, rate 0.5": {"raw": True, "rate": 0.5},
        "SGD, rate rising to 1": {"optimizer": momentum_sgd, "rate": 0.01, "last_rate": 1},
        "sigmoid, rate rising to 5": {
            "parts": {"activation": nn.Sigmoid},
            "rate": 0.01,
            "last_rate": 5,
        },
    }

    def __init__(
        self, path: Path, raw: bool = False, depth: int = 3, parts: Any = (), **training: Any
    ) -> None:
        table = wines(path)
        standard = (table - table.mean(0)) / table.std(0)
        whole = Split(standard[:, :10], (table if raw else standard)[:, 10:11])
        body = perceptron(10, *[48] * depth, **dict(parts))
        super().__init__(body, nn.Linear(48, 1), *parted(whole), **training)


def _small_convolutional(width: int, *last: nn.Module) -> nn.Sequential:
    return nn.Sequential(
        nn.Unflatten(1, (1, SIDE, SIDE)),
        *(nn.Conv2d(1, 8, 4, 2, 1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(8 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, width), *last),
    )


class Triplets(Fitted):
    """The embedding is the network's output. The fact is its nearest neighbour's accuracy."""

    name = "Triplets of images"
    variants: ClassVar = {
        "usual": {},
        "unit length": {"unit": True},
        "faster": {"rate": 0.01},
        "semi-hard": {"mining": "semi-hard", "unit": True},
        "hardest": {"mining": "hardest", "rate": 0.01},
        "hardest, unit length": {"mining": "hardest", "unit": True, "rate": 0.01},
        "no negatives": {"mining": "positives", "rate": 0.01},
        "weight decay 1": {"decay": 1, "rate": 3e-3},
        "rate rising to 3": {"last_rate": 3},
    }

    def __init__(
        self,
        folder: Path,
        mining: str = "random",
        unit: bool = False,
        width: int = 32,
        **training: Any,
    ) -> None:
        self.mining, self.unit = mining, unit
        body, *splits = self.parts(folder, width)
        super().__init__(body, nn.Identity(), *splits, **training)
        self.loader = [self.held_out.x]

    def parts(self, folder: Path, width: int) -> tuple[nn.Module, Split, Split]:
        return _small_convolutional(width), *image_splits(folder)

    def distances(self, z: Tensor) -> Tensor:
        z = functional.normalize(z) if self.unit else z
        return torch.cdist(z, z, compute_mode="donot_use_mm_for_euclid_dist")

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        distances, same = self.distances(outputs), y[:, None] == y
        wish = distances.detach() if self.mining == "hardest" else torch.rand_like(distances)
        near = distances.gather(1, wish.masked_fill(~same, -1).argmax(1, keepdim=True))
        if self.mining == "positives":
            return near.mean()
        if self.mining == "semi-hard":
            wish = distances.detach() + 10 * (distances <= near)
        far = distances.gather(1, wish.masked_fill(same, torch.inf).argmin(1, keepdim=True))
        return (near - far + 0.2).relu().mean()

    def metric(self, outputs: Tensor, y: Tensor) -> float:
        """Distances under a tenth of the margin tell nothing apart."""
        distances = self.distances(outputs).clamp(min=0.02).fill_diagonal_(torch.inf)
        return float((y[distances.argmin(1)] == y).float().mean())


class SmallTransformer(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, 32), nn.Parameter(torch.zeros(LENGTH, 32))
        block = nn.TransformerEncoderLayer(32, 2, 64, dropout, batch_first=True)
        self.blocks = nn.TransformerEncoder(block, 2, enable_nested_tensor=False)

    def forward(self, words: Tensor) -> Tensor:
        return self.blocks(self.words(words) + self.places, src_key_padding_mask=words == 0)[:, 0]


class Preference(Fitted):
    """A scalar reward, with Bradley and Terry's loss on the pairs in a batch."""

    chance = 0.5

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.softplus(outputs.T - outputs)[y[:, None] > y].mean()

    def metric(self, outputs: Tensor, y: Tensor) -> float:
        better, worse = (y[:, None] > y).nonzero().T
        return ranked_right(outputs[better], outputs[worse])


class Reward(Preference):
    """Of two questions, the one with the more urgent intent wins."""

    name = "Preferred questions"
    datasets, seeds, steps, batch_size = ("banking77",), SEEDS, 320, 48
    variants: ClassVar = {
        "usual": {"rate": 3e-3},
        "faster": {"rate": 0.01},
        "no dropout": {"rate": 0.01, "dropout": 0},
        "AdamW": {"rate": 5e-3, "decay": 0.1, "optimizer": torch.optim.AdamW},
        "head outside": {"rate": 0.01, "head_outside": True},
        "weight decay 0.3": {"rate": 0.01, "decay": 0.3},
        "no dropout, rate 0.2": {"rate": 0.2, "dropout": 0},
        "rate rising to 2": {"rate": 3e-3, "last_rate": 2},
    }

    def __init__(self, folder: Path, dropout: float = 0.1, **training: Any) -> None:
        words, intents = questions(folder)
        ranks = ("top_up", "transfer", "card")
        y = [max((i for i, w in enumerate(ranks, 1) if w in each), default=0) for each in intents]
        splits = parted(Split(words, torch.tensor(y).float()))
        super().__init__(SmallTransformer(dropout), nn.Linear(32, 1), *splits, **training)
        self.loader = [self.held_out.x]


@cache
def _teacher(folder: Path, classes: int) -> nn.Module:
    with torch.random.fork_rng():
        torch.manual_seed(0)
        teacher = nn.Sequential(perceptron(PIXELS, 256), nn.Linear(256, classes))
        optimizer, (x, y) = (
            torch.optim.Adam(teacher.parameters(), 3e-3),
            small_images(folder, "train"),
        )
        for rows in torch.randint(len(y), (800, 128)):
            optimizer.zero_grad()
            functional.cross_entropy(teacher(x[rows]), y[rows] % classes).backward()
            optimizer.step()
    return teacher.requires_grad_(False)


class Distillation(Fitted):
    """A student matches a teacher's softened logits. The fact is how often their classes agree."""

    name = "Distilled logits"
    variants: ClassVar = {
        "usual": {"rate": 3e-3},
        "hot": {"rate": 3e-3, "temperature": 20},
        "three classes": {"rate": 3e-3, "classes": 3},
        "two classes": {"rate": 3e-3, "classes": 2},
        "SGD": {"optimizer": momentum_sgd, "rate": 0.01, "decay": 5e-4},
        "hot, unscaled, weight decay 0.01": {"temperature": 20, "scaled": False, "decay": 0.01},
        "rate 0.3": {"rate": 0.3},
        "two classes, rate rising to 3": {"classes": 2, "rate": 3e-3, "last_rate": 3},
    }

    def __init__(
        self,
        folder: Path,
        classes: int = 10,
        temperature: float = 4,
        scaled: bool = True,
        **training: Any,
    ) -> None:
        self.temperature, self.weight = temperature, temperature**2 if scaled else 1
        splits = (Split(x, _teacher(folder, classes)(x)) for x, _ in image_splits(folder))
        student = _small_convolutional(32, nn.ReLU())
        super().__init__(student, nn.Linear(32, classes), *splits, **training)
        self.chance, self.loader = 1 / classes, [self.held_out.x]

    def criterion(self, outputs: Tensor, y: Tensor) -> Tensor:
        ours, theirs = ((logits / self.temperature).log_softmax(1) for logits in (outputs, y))
        return self.weight * functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    def metric(self, outputs: Tensor, y: Tensor) -> float:
        return float((outputs.argmax(1) == y.argmax(1)).float().mean())
