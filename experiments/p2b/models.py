"""The paper's networks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def mlp50(features: int = 11) -> nn.Module:
    return nn.Sequential(
        nn.Linear(features, 50), nn.ReLU(), nn.BatchNorm1d(50), nn.Dropout(0.4), nn.Linear(50, 1)
    )


def mlp50_of_keras() -> nn.Module:
    """With the defaults of Keras, in which the paper's code is written."""
    model = mlp50()
    first, _, norm, _, last = model.children()
    norm.eps, norm.momentum = 1e-3, 0.01
    for layer in (first, last):
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return model


def lenet5(classes: int, side: int = 32) -> nn.Module:
    """Pooling before the ReLU gives the same numbers as after it, from a quarter of the work."""
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 16, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 120, 5, padding=2), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(120 * (side // 4) ** 2, 84), nn.ReLU(), nn.Linear(84, classes)),
    )


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.path = nn.Sequential(*_unit(before, after, stride), nn.ReLU(), *_unit(after, after))
        self.shortcut = nn.Identity() if stride == 1 else nn.Conv2d(before, after, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu()


def resnet20(classes: int) -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        *(*_unit(3, 16), nn.ReLU(), *map(Residual, widths, widths[1:])),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes)),
    )


def _unit(before: int, after: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)]


def initialized(model: nn.Module) -> nn.Module:
    """He's initialisation. From PyTorch's smaller default, LeNet5 idles for its first epochs."""
    layers = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    for layer in layers:
        nn.init.kaiming_normal_(
            layer.weight, nonlinearity="linear" if layer is layers[-1] else "relu"
        )
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return model


def network(name: str, classes: int, side: int) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        model = lenet5(classes, side) if name == "lenet5" else resnet20(classes)
        return initialized(model).to(memory_format=torch.channels_last)

    return build
