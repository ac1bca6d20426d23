"""Check a device against the CPU, and time the RBF score on it: ``make gpu DEVICE=cuda``.

With the device ``cpu`` everything is small, and tensors are checked against NumPy arrays.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import diversa as dv
from benchmarks.measure import show, timed
from diversa._core import _checks
from diversa.torch import Ensemble, Monitor, P2BLoss, VendiLoss
from diversa.torch.torchmetrics import VendiScore

RBF = dv.kernels.RBF(8.0)


def clustered(n: int) -> np.ndarray:
    """Rows around 200 centres. The first 20 come again as the last."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 64))[rng.integers(200, size=n)] + 0.5 * rng.normal(size=(n, 64))
    x[-20:] = x[:20]
    return x.astype("float32")


def on_host(result: Any) -> np.ndarray:
    return torch.as_tensor(result).detach().cpu().double().numpy()


def rbf_score(rows: torch.Tensor, method: str, rtol: float | None) -> float:
    return float(dv.vendi(rows, kernel=RBF, method=method, rtol=rtol))


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))


def monitored(x: torch.Tensor) -> float:
    torch.manual_seed(0)
    model = network().to(x.device)
    with Monitor(model, layers=["1"]) as monitor:
        for batch in x.split(100):
            model(batch)
        return monitor.end_epoch()["layers"]["1"]["running"]["vendi"]


def fitted(x: torch.Tensor) -> torch.Tensor:
    """The batches stay on the host, as a loader's do. Their targets are float64, as NumPy's are."""
    model = Ensemble(network, 3, seed=0).to(x.device)
    batches = [(batch, batch[:, :1].double()) for batch in x.cpu().split(100)]
    optimizer = partial(torch.optim.SGD, lr=0.01)
    model.fit(batches, loss="squared", epochs=2, weight=0.5, optimizer=optimizer, progress=False)
    return model.predict(x[:20], loss="squared").mean


def metric_scores(x: torch.Tensor) -> torch.Tensor:
    metric = VendiScore().to(x.device)
    return torch.stack([*map(metric, x.chunk(3)), metric.compute()])


def gradient(loss: Callable[[torch.Tensor], torch.Tensor], x: Any) -> torch.Tensor:
    x = torch.as_tensor(x)[:100].clone().requires_grad_()
    return torch.autograd.grad(loss(x), x)[0]


def cross_entropy(x: torch.Tensor, labels_on: Any = "cpu") -> torch.Tensor:
    """Takes the rows as the logits of 4 members, for 25 samples."""
    return P2BLoss("cross_entropy")(x.view(4, 25, -1), torch.arange(25, device=labels_on))


def keeps_the_seed(device: str) -> bool:
    """This must come before CUDA starts, while its seed only waits."""
    torch.manual_seed(123)
    Ensemble(network, 2, seed=0)
    Ensemble(lambda: network().to(device), 2, seed=0)
    drawn = torch.rand(8, device=device)
    torch.manual_seed(123)
    return drawn.equal(torch.rand(8, device=device))


def waits(function: Callable[[], Any]) -> int:
    """How often the host waits for CUDA."""
    function()  # the first call loads libraries
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        function()
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


def raises_when_out_of_memory() -> bool:
    """One member's features take 0.4 of the free memory: a loop would fit, and a stack does not."""
    width = int(0.4 * torch.cuda.mem_get_info()[0]) // 4

    class Wide(nn.Linear):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return super().forward(x).expand(-1, width).exp().amax(1)

    model = Ensemble(lambda: Wide(1, 1), 4, vectorize=True).cuda().requires_grad_(False)
    try:
        model(torch.ones(1, 1, device="cuda"))
    except torch.OutOfMemoryError:
        return True
    return False


def facts(device: str) -> Iterator[tuple[str, bool]]:
    """What must hold on the device, and whether it does."""
    yield "an ensemble's seed leaves the device's alone", keeps_the_seed(device)
    x = torch.randn(100, 64, device=device)
    if x.is_cuda or x.is_mps:
        yield "it is the default device", _checks.device(None).type == x.device.type
    if not x.is_cuda:
        return
    for labels_on in ("cpu", device):
        count = waits(partial(gradient, partial(cross_entropy, labels_on=labels_on), x))
        yield f"cross-entropy never waits, with labels on {labels_on}", count == 0
    yield "VendiLoss never waits at order 2", waits(partial(gradient, VendiLoss(2), x)) == 0
    matrix = (x.T @ x).double().requires_grad_()
    least = waits(lambda: torch.linalg.eigvalsh(matrix).cpu())
    yield "VendiLoss waits only for eigenvalues", waits(partial(gradient, VendiLoss(), x)) <= least
    yield "stacked members raise when out of memory", raises_when_out_of_memory()


def checks() -> Iterator[tuple[str, Callable[[Any], Any], float]]:
    """Each has a name, a function of the rows, and the relative difference that is allowed."""
    yield "covariance", partial(dv.vendi, method="covariance"), 1e-4
    yield "dense", partial(dv.vendi, kernel=RBF, method="dense"), 1e-3
    yield "lanczos", partial(dv.vendi, kernel=RBF, method="lanczos"), 2e-2
    yield "sampled", partial(dv.vendi, kernel=RBF, method="sampled", rtol=0.2), 2e-3
    yield "nystrom", partial(dv.vendi, kernel=RBF, method="nystrom", truncate=100), 2e-2
    yield "fourier", partial(dv.vendi, kernel=dv.kernels.RandomFourier(8.0, 256)), 1e-3
    yield "duplicates", lambda x: dv.duplicates(x).match, 0
    for name in ("vendi", "coverage", "farthest"):
        yield f"select, {name}", lambda x, name=name: dv.select(x, 20, objective=name).scores, 2e-2
    yield "monitor", lambda x: monitored(torch.as_tensor(x)), 1e-3
    yield "fit", lambda x: fitted(torch.as_tensor(x)), 1e-2
    yield "VendiScore", lambda x: metric_scores(torch.as_tensor(x)), 1e-4
    yield "VendiLoss", partial(gradient, VendiLoss()), 1e-3
    yield "cross-entropy", partial(gradient, cross_entropy), 1e-4


def main(device: str = "cuda") -> bool:
    """Whether any check failed."""
    is_small = device == "cpu"
    x, failures = clustered(600 if is_small else 6000), 0
    for fact, holds in facts(device):
        failures += not holds
        print(f"  {fact}: {'yes' if holds else 'NO'}", flush=True)
    for name, function, allowed in checks():
        expected, found = (on_host(function(rows)) for rows in (x, torch.tensor(x, device=device)))
        difference = np.abs(found - expected).max() / np.abs(expected).max()
        failures += not difference <= allowed
        print(
            f"  {name:<20}differs by {difference:.1e}; at most {allowed:g} is allowed", flush=True
        )
    for n in (600,) if is_small else (100_000, 1_000_000):
        rows = torch.tensor(clustered(n), device=device)
        scores = []
        for method in ("sampled", "lanczos"):
            seconds, score = timed(partial(rbf_score, rows, method, 0.2 if is_small else None))
            show(f"RBF score of {n:,} x 64 by {method}, which is {score:.1f}", seconds, "s")
            scores.append(score)
        failures += not abs(scores[0] / scores[1] - 1) <= 0.05
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
