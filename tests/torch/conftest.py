import pytest
import torch
from torch import nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def mlp():
    def make(seed=0):
        torch.manual_seed(seed)
        return nn.Sequential(
            *(nn.Linear(8, 12), nn.BatchNorm1d(12), nn.ReLU(inplace=True), nn.Dropout(0.2)),
            *(nn.Linear(12, 6), nn.Tanh(), nn.Linear(6, 3)),
        )

    return make


@pytest.fixture
def blobs():
    """90 rows of 8 features in three classes."""
    generator = torch.Generator().manual_seed(1)
    y = torch.arange(90) % 3
    return torch.randn(90, 8, generator=generator) + 2 * torch.eye(8)[y], y


@pytest.fixture
def batches(blobs):
    return list(zip(blobs[0].split(32), blobs[1].split(32), strict=True))
