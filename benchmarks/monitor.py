"""What watching a layer costs."""

import subprocess
import sys
import warnings
from collections.abc import Callable

import torch
from torch import nn

from benchmarks.measure import Missing, median_times, show
from diversa import CollapseWarning
from diversa.torch import Monitor
from experiments.coarse_to_fine.training import tiny_mlp
from experiments.p2b.models import lenet5

_MEMORY = """
import torch
from diversa.torch import Monitor
model = torch.nn.Sequential(torch.nn.Linear(64, 128))
batches = lambda: ((torch.randn(500, 64), torch.arange(500) % 10) for _ in range({} // 500))
with Monitor(model, "0") as monitor:
    for x, _ in batches():
        model(x)
    monitor.measure(batches())
    monitor.end_epoch()
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def overhead() -> None:
    """an epoch of Adam on data in memory, with and without a monitor and its record"""
    warnings.simplefilter("ignore", CollapseWarning)  # the data is noise
    cases = (
        ("784-16-16-2, 60,000 rows", tiny_mlp(2), "body", (60_000, 784), 256, 25, 31),
        ("LeNet5's dense layer, 2,560 images", lenet5(10), "10", (2560, 3, 32, 32), 128, 5, 15),
        ("LeNet5's first map, 2,560 images", lenet5(10), "0", (2560, 3, 32, 32), 128, 5, 15),
    )
    for name, model, layer, shape, batch, target, rounds in cases:
        plain, watched = median_times(*_epochs(model, layer, shape, batch), rounds=rounds)
        show(f"{name}: an epoch", plain * 1e3, "ms")
        show("  added by watching", 100 * (watched / plain - 1), "%", at_most=target)


def memory() -> None:
    """a process that watches and measures a layer of 128 features, with ten classes"""
    if sys.platform != "linux":  # getrusage would give this process's own peak to its children
        raise Missing("it reads the peak from /proc")
    small, large = (
        float(subprocess.check_output([sys.executable, "-c", _MEMORY.format(n)])) / 1e3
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
