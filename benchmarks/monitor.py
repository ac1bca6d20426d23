"""What watching a layer costs."""

import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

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
        plain, watched = median_times(*epochs(model, layer, shape, batch), rounds=rounds)
        show(f"{name}: an epoch", plain * 1e3, "ms")
        show("  added by watching", 100 * (watched / plain - 1), "%", at_most=target)


def steps() -> None:
    """a small transformer's steps, with and without a monitor that records every 50"""
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    encoder = nn.TransformerEncoder(block, 4, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(1000, 128), encoder, nn.Linear(128, 1000))
    optimizer, batches = torch.optim.AdamW(model.parameters()), torch.randint(1000, (50, 16, 33))
    warnings.simplefilter("ignore", CollapseWarning)  # the data is noise

    def plain() -> None:
        for ids in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(ids[:, :-1]).mT, ids[:, 1:]).backward()
            optimizer.step()

    def watched(layers: str, pool: Any) -> None:
        with Monitor(model, layers, pool=pool) as monitor:
            plain()
            monitor.record(step=len(batches))

    cases = {
        "its last block": partial(watched, "1.layers.3", None),
        "all four blocks": partial(watched, "1.layers.*", None),
        "its last block's tokens": partial(watched, "1.layers.3", "tokens"),
    }
    alone, *others = median_times(plain, *cases.values(), rounds=7)
    show("4 blocks of width 128, 16 x 32 tokens: 50 steps", alone, "s")
    for name, seconds in zip(cases, others, strict=True):
        show(f"  added by watching {name}", 100 * (seconds / alone - 1), "%", at_most=3)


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


def epochs(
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
