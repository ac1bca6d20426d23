"""Check a device against the CPU, and time the RBF score on it: ``make gpu DEVICE=cuda``.

With the device ``cpu`` everything is small, and tensors are checked against NumPy arrays.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

import diversa as dv
from benchmarks.measure import show, timed
from diversa.torch import Ensemble, Monitor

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
    """The batches stay on the host, as a loader's do."""
    model = Ensemble(network, 3, seed=0).to(x.device)
    batches = [(batch, batch[:, :1]) for batch in x.cpu().split(100)]
    optimizer = partial(torch.optim.SGD, lr=0.01)
    model.fit(batches, loss="squared", epochs=2, weight=0.5, optimizer=optimizer, progress=False)
    return model.predict(x[:20], loss="squared").mean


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


def main(device: str = "cuda") -> bool:
    """Whether any check failed."""
    is_small = device == "cpu"
    x, failures = clustered(600 if is_small else 6000), 0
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
