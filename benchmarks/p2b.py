"""Training an ensemble: against a loop over its members, and against torchensemble.

The peer needs ``pip install --no-deps torchensemble``.
"""

import contextlib
import io
import logging
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from benchmarks.measure import Missing, median_times, show
from diversa.torch import Ensemble, P2BLoss
from experiments.p2b.models import lenet5, mlp50

Batches = list[tuple[Tensor, Tensor]]


def two_layers() -> nn.Module:
    return nn.Sequential(
        nn.Linear(11, 50), nn.ReLU(), nn.Linear(50, 50), nn.ReLU(), nn.Linear(50, 1)
    )


class OwnClass(nn.Module):
    """A ``forward`` of the user's own goes through ``vmap``."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = two_layers()

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def dense() -> None:
    """16 MLPs on 3,072 rows of 11 features, an epoch of Adam"""
    for (name, factory), size in (
        (case, size)
        for case in (("MLP50", mlp50), ("11-50-50-1", two_layers), ("in a class", OwnClass))
        for size in (32, 256)
    ):
        batches = regression(size)
        ours = together(Ensemble(factory, 16), P2BLoss("squared"), batches)
        loop, batched = median_times(_loop(factory, 16, nn.MSELoss(), batches), ours, rounds=7)
        show(f"{name}, batch {size}: faster than the loop", loop / batched, "x", at_least=2.5)


def against_torchensemble() -> None:
    """16 MLP50s, batch 256, five epochs of each library's own fit"""
    try:
        from torchensemble import FusionRegressor, VotingRegressor
    except ImportError:
        raise Missing("run: pip install --no-deps torchensemble") from None
    logging.getLogger().setLevel(logging.ERROR)
    loader = DataLoader(regression(256), batch_size=None)

    def theirs(kind: type) -> None:
        peer = kind(mlp50(), 16, cuda=False)
        peer.set_optimizer("Adam", lr=1e-3)
        with contextlib.redirect_stdout(io.StringIO()):
            peer.fit(loader, epochs=5, save_model=False)

    def ours() -> None:
        Ensemble(mlp50, 16).fit(loader, loss="squared", epochs=5, weight=1, progress=False)

    kinds = VotingRegressor, FusionRegressor
    own, *others = median_times(ours, *(partial(theirs, kind) for kind in kinds))
    for kind, seconds in zip(kinds, others, strict=True):
        show(f"faster than {kind.__name__}", seconds / own, "x", at_least=1)


def convolutional() -> None:
    """4 LeNet5s, a step of Adam on 128 images"""
    batches = [(torch.randn(128, 3, 32, 32), torch.randint(100, (128,)))]
    factory, entropy = partial(lenet5, 100), nn.CrossEntropyLoss()

    def ordinary(outputs: Tensor, y: Tensor) -> Tensor:
        return entropy(outputs.flatten(0, 1), y.repeat(len(outputs)))

    loop, plain, p2b = median_times(
        _loop(factory, 4, entropy, batches),
        together(Ensemble(factory, 4), ordinary, batches),
        together(Ensemble(factory, 4), P2BLoss("cross_entropy"), batches),
        rounds=41,
    )
    show("the loop", loop * 1e3, "ms")
    show("Ensemble's time over the loop's", plain / loop, "x", at_most=1)
    show("added by P2BLoss, from whole steps", 100 * (p2b / plain - 1), "%", at_most=5)
    outputs = torch.randn(4, 128, 100, requires_grad=True)
    (alone,) = median_times(
        lambda: P2BLoss("cross_entropy")(outputs, batches[0][1]).backward(), rounds=201
    )
    show("P2BLoss and its gradient alone, of a step", 100 * alone / plain, "%", at_most=5)


def regression(size: int) -> Batches:
    return list(
        zip(torch.randn(3072, 11).split(size), torch.randn(3072, 1).split(size), strict=True)
    )


def together(model: nn.Module, loss: Callable[..., Tensor], batches: Batches) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def epoch() -> None:
        for x, y in batches:
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()

    return epoch


def _loop(
    factory: Callable[[], nn.Module], count: int, loss: nn.Module, batches: Batches
) -> Callable[[], None]:
    """One forward pass per member, and one backward pass and step for them all."""
    members = nn.ModuleList(factory() for _ in range(count))
    optimizer = torch.optim.Adam(members.parameters(), 1e-4)

    def epoch() -> None:
        for x, y in batches:
            optimizer.zero_grad()
            sum(loss(member(x), y) for member in members).backward()
            optimizer.step()

    return epoch
