"""What the runs share: the paper's optimiser, the loaders, and how a result is read."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from diversa import ensemble
from diversa.torch import Ensemble, P2BLoss
from experiments.data import Split, cifar
from experiments.runs import Result

MEMBERS = 4
# By method: the diversity weight, and whether the form is tight.
METHODS = {"ordinary": (0, True), "plain P2B": (1, False), "tight P2B": (1, True)}


class Shuffled:
    """Batches in a new order each epoch. Images may be padded, cropped and flipped."""

    def __init__(self, split: Split, batch: int, *, augment: bool = False) -> None:
        self.split, self.batch, self.augment = split, batch, augment

    def __len__(self) -> int:
        return -(-len(self.split.y) // self.batch)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.randperm(len(self.split.y)).split(self.batch):
            x, y = self.split.take(rows)
            yield augmented(x) if self.augment else x, y


def augmented(images: Tensor) -> Tensor:
    n, side = len(images), images.shape[-1]
    padded = nn.functional.pad(images, (side // 8,) * 4).permute(0, 2, 3, 1)
    rows, columns = torch.randint(side // 4 + 1, (2, n, 1)) + torch.arange(side)
    columns = torch.where(torch.rand(n, 1) < 0.5, columns, columns.flip(1))
    picked = padded[torch.arange(n)[:, None, None], rows[:, :, None], columns[:, None, :]]
    return picked.permute(0, 3, 1, 2)


def images(data: Path, dataset: str, part: str, limit: int | None, side: int, device: str) -> Split:
    x, y = cifar(data / dataset, part, limit, "label" if dataset == "cifar10" else "fine_label")
    return Split(nn.functional.avg_pool2d(x, 32 // side), y).to(device)


def fitted(
    model: Ensemble,
    loss: P2BLoss,
    folder: Path,
    *loaders: Any,
    epochs: int,
    rate: float,
    **options: Any,
) -> list[dict[str, Any]]:
    """The history of a run with the paper's optimiser. A short run keeps its first rate longer.

    The held-out loader is only watched: nothing is chosen or stopped by it.
    """
    short = [round(share * epochs) for share in (0.6, 0.8, 0.9)]
    milestones = [75, 150, 200] if epochs == 250 else short
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "in epoch")  # the history records these
        return model.fit(
            *loaders,
            loss=loss,
            epochs=epochs,
            optimizer=partial(
                torch.optim.SGD, lr=rate, momentum=0.9, nesterov=True, weight_decay=2e-4
            ),
            scheduler=partial(
                torch.optim.lr_scheduler.MultiStepLR, milestones=milestones, gamma=0.2
            ),
            # An epoch of the Wine data takes less time than a checkpoint.
            checkpoint=folder / "checkpoint" if loss.loss != "squared" else None,
            progress=False,
            **options,
        ).history


def judged(model: Ensemble, test: Split, loss: str) -> Result:
    """By name, the decompositions of the test loss."""
    with torch.no_grad():
        outputs = torch.cat([model.eval()(x) for x in test.x.split(500)], 1).cpu().double()
    if loss == "squared":
        return {"squared": ensemble.decompose(outputs[:, :, 0], test.y, loss=loss).to_dict()}
    forms: dict[str, dict[str, Any]] = {
        "cross-entropy": {"loss": loss},
        "tight cross-entropy": {"loss": loss, "tight": True},
        "vote": {"loss": "zero_one"},
    }
    p = outputs.softmax(2)
    return {name: ensemble.decompose(p, test.y, **form).to_dict() for name, form in forms.items()}
