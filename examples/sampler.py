"""Spread a sampler over the modes of a mixture: ``python examples/sampler.py [PICTURE]``.

A small network turns noise into points, and is trained to make them likely under eight
Gaussians. Nothing in that asks it to visit them all, until ``VendiLoss`` is added.
"""

import sys

import torch
from matplotlib import pyplot
from torch import Tensor, nn

import diversa as dv
from diversa.torch import VendiLoss

ANGLES = torch.arange(8) * torch.pi / 4
MODES = 3 * torch.stack([ANGLES.cos(), ANGLES.sin()], dim=1)
SPREAD = 0.4


def train(weight: float, seed: int) -> Tensor:
    """2,000 points from a sampler trained with this much of the loss at first."""
    torch.manual_seed(seed)
    sampler = nn.Sequential(
        nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    optimizer = torch.optim.Adam(sampler.parameters(), 3e-3)
    spread_out = VendiLoss(kernel=dv.kernels.RBF(1.5))
    for step in range(500):
        points = sampler(torch.randn(64, 2))
        log_density = (-((points[:, None] - MODES) ** 2).sum(2) / (2 * SPREAD**2)).logsumexp(1)
        loss = -log_density.mean()
        if weight:  # strong at first, to reach every mode; then weaker, to settle into them
            loss = loss + weight * 0.994**step * spread_out(points)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return sampler(torch.randn(2000, 2)).detach()


def coverage(points: Tensor) -> tuple[int, float]:
    """The modes that get 2% of the points, and the share of points within 3 spreads of one."""
    distances, nearest = torch.cdist(points, MODES).min(1)
    close = distances < 3 * SPREAD
    shares = nearest[close].bincount(minlength=len(MODES)) / len(points)
    return int((shares >= 0.02).sum()), float(close.float().mean())


def main(picture: str | None = None) -> None:
    figure, axes = pyplot.subplots(1, 2, figsize=(7, 3.6), layout="constrained")
    for ax, name, weight in zip(axes, ("without", "with"), (0, 30), strict=True):
        runs = [train(weight, seed) for seed in range(5)]
        modes, close = zip(*map(coverage, runs), strict=True)
        print(f"{name} VendiLoss: modes by seed {modes}, at least {min(close):.0%} near a mode")
        for centre in MODES.tolist():
            ax.add_patch(pyplot.Circle(centre, 2 * SPREAD, color="0.88"))
        ax.scatter(*runs[0].T, s=4, alpha=0.4)
        ax.set(title=f"{name} VendiLoss: {modes[0]} of 8", xlim=(-4, 4), ylim=(-4, 4), aspect=1)
        ax.axis("off")
    if picture:
        figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
