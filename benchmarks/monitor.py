"""What watching a layer costs."""

import subprocess
import sys
from collections.abc import Callable

import torch
from torch import nn

from benchmarks.measure import median_times, show
from diversa.torch import Monitor
from experiments.coarse_to_fine.training import tiny_mlp
from experiments.p2b.models import lenet5

_MEMORY = """
import resource, sys, torch
from diversa.torch import Monitor
model = torch.nn.Sequential(torch.nn.Linear(64, 128))
batches = lambda: ((torch.randn(500, 64), torch.arange(500) % 10) for _ in range({} // 500))
with Monitor(model, "0") as monitor:
    for x, _ in batches():
        model(x)
    monitor.measure(batches())
    monitor.end_epoch()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(peak / (1e6 if sys.platform == "darwin" else 1e3))
"""


def overhead() -> None:
    """an epoch of Adam on data in memory, with and without a monitor and its record"""
    cases = (
        ("784-16-16-2, 60,000 rows", tiny_mlp(2), "body", (60_000, 784), 256, 25, 31),
        ("LeNet5's dense layer, 2,560 images", lenet5(10), "10", (2560, 3, 32, 32), 128, 5, 21),
        ("LeNet5's first map, 2,560 images", lenet5(10), "0", (2560, 3, 32, 32), 128, 5, 21),
    )
    for name, model, layer, shape, batch, target, rounds in cases:
        plain, watched = median_times(*_epochs(model, layer, shape, batch), rounds=rounds)
        show(f"{name}: an epoch", plain * 1e3, "ms")
        show("  added by watching", 100 * (watched / plain - 1), "%", at_most=target)


def memory() -> None:
    """a process that watches and measures a layer of 128 features, with ten classes"""
    small, large = (
        float(subprocess.check_output([sys.executable, "-c", _MEMORY.format(n)]))
        for n in (100_000, 1_000_000)
    )
    show("peak resident at 100,000 samples", small, "MB")
    show("at 1,000,000, over that", large / small, "x", at_most=1.05)


def _epochs(
    model: nn.Module, layer: str, shape: tuple[int, ...], batch: int
) -> tuple[Callable[[], None], ...]:
    x, y = torch.randn(shape), torch.randint(2, shape[:1])
    batches = list(zip(x.split(batch), y.split(batch), strict=True))
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def plain() -> None:
        for inputs, labels in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()

    def watched() -> None:
        with Monitor(model, layer) as monitor:
            plain()
            monitor.end_epoch()

    return plain, watched
