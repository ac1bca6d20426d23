"""The training loop that every part of the study shares."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR, ReduceLROnPlateau

from diversa.torch import Monitor
from experiments.data import Split


class Penalty(nn.Module):
    """From a batch's embeddings, and the batch, to a term that is added to the loss."""

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight


class Network(nn.Module):
    def __init__(self, body: nn.Module, width: int, classes: int, dropout: float = 0) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))


def tiny_mlp(classes: int, first: int = 16) -> Network:
    body = nn.Sequential(nn.Linear(784, first), nn.ReLU(), nn.Linear(first, 16), nn.ReLU())
    return Network(body, 16, classes)


class Trainer:
    """Adam and cross-entropy. ``schedule`` is "training" or "validation" plateau, or "cosine"."""

    def __init__(
        self,
        model: Network,
        train: Split,
        held_out: Split,
        *,
        batch: int,
        epochs: int,
        schedule: str,
        patience: int = 5,
        penalty: Penalty | None = None,
    ) -> None:
        self.model, self.train, self.held_out = model, train, held_out
        self.batch, self.epochs, self.schedule, self.penalty = batch, epochs, schedule, penalty
        extra = () if penalty is None else penalty.parameters()
        rate = 3e-3 if schedule == "cosine" else 1e-3
        self.optimizer = torch.optim.Adam([*model.parameters(), *extra], rate, fused=True)
        self.scheduler: Any = (
            CosineAnnealingLR(self.optimizer, epochs)
            if schedule == "cosine"
            else ReduceLROnPlateau(self.optimizer, factor=0.1, patience=patience)
        )

    def run(self) -> dict[str, float]:
        """Every epoch, unwatched. Returns the last one's metrics."""
        return [self.epoch() for _ in range(self.epochs)][-1]

    def run_watched(self, folder: Path, probe: tuple[Any, Any]) -> list[dict[str, Any]]:
        """Every epoch, with a record of each. It goes on from its checkpoint, if there is one."""
        parts = {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}
        checkpoint, done = folder / "checkpoint.pt", 0
        if checkpoint.exists():
            saved = torch.load(checkpoint, "cpu", weights_only=True)
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            torch.set_rng_state(saved["random"])
            done = saved["epoch"]
        with Monitor(self.model, "body", history=folder / "history.jsonl", probe=probe) as monitor:
            for epoch in range(done + 1, self.epochs + 1):
                metrics = self.epoch()
                monitor.measure(self.held_out.batches(self.batch))
                monitor.end_epoch(epoch=epoch, **metrics)
                state = {name: part.state_dict() for name, part in parts.items()}
                torch.save(
                    state | {"random": torch.get_rng_state(), "epoch": epoch}, folder / "part"
                )
                os.replace(folder / "part", checkpoint)
        return monitor.history

    def epoch(self) -> dict[str, float]:
        self.model.train()
        x, y = self.train
        logits, order = [], torch.randperm(len(y)).to(y.device)
        for rows in order.split(self.batch):
            batch = Split(x.index_select(0, rows), y[rows])
            embeddings = self.model.body(batch.x)
            output = self.model.head(embeddings)
            loss = nn.functional.cross_entropy(output, batch.y)
            if self.penalty is not None:
                loss = loss + self.penalty.weight * self.penalty(embeddings, batch)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            logits.append(output.detach())
        self.model.eval()
        with torch.no_grad():
            held_out = torch.cat([self.model(part) for part in self.held_out.x.split(500)])
        metrics = _metrics("train", torch.cat(logits), y[order])
        metrics |= _metrics("val", held_out, self.held_out.y)
        metrics["learning_rate"] = self.optimizer.param_groups[0]["lr"]
        if self.schedule == "cosine":
            self.scheduler.step()
        else:
            self.scheduler.step(
                metrics["train_loss" if self.schedule == "training" else "val_loss"]
            )
        return metrics


def _metrics(prefix: str, logits: Tensor, y: Tensor) -> dict[str, float]:
    return {
        f"{prefix}_loss": nn.functional.cross_entropy(logits, y).item(),
        f"{prefix}_acc": (logits.argmax(1) == y).float().mean().item(),
    }
