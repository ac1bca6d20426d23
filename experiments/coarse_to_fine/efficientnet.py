"""EfficientNet-B0 (Tan and Le 2019), from random weights."""

import torch
from torch import Tensor, nn

from experiments.coarse_to_fine.training import Network

# Expansion, kernel, stride, channels and repeats.
_STAGES = (
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
)


class Convolution(nn.Conv2d):
    """The same numbers as ``Conv2d``, whose CPU kernels are slow on maps of a few pixels."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        size, stride, side = self.kernel_size[0], self.stride[0], x.shape[-1]
        if size == 1:
            y = nn.functional.linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias)
            return y.permute(0, 3, 1, 2)
        if self.groups == 1 or side > 4:
            return super().forward(x)
        if side == 1:
            return x * self.weight[:, 0, size // 2, size // 2, None, None]
        # Per channel, a matrix from every input pixel to every output pixel.
        offsets = torch.arange(side)[:, None] - torch.arange(0, side, stride) + size // 2
        taps = (offsets == torch.arange(size)[:, None, None]).to(x.dtype)
        placement = torch.einsum("uia,vjb->uvijab", taps, taps).reshape(size * size, -1)
        matrices = (self.weight.flatten(1) @ placement).view(self.groups, side * side, -1)
        y = x.flatten(2).transpose(0, 1).contiguous() @ matrices
        y = y.transpose(0, 1).unflatten(2, (offsets.shape[1], -1))
        return y.contiguous(memory_format=torch.channels_last)


def _unit(
    before: int, after: int, size: int = 1, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    convolution = Convolution(before, after, size, stride, size // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(after), nn.SiLU()]


class Block(nn.Module):
    def __init__(self, before: int, after: int, expand: int, size: int, stride: int, drop: float):
        super().__init__()
        wide, narrow = before * expand, before // 4
        expansion = _unit(before, wide) if expand > 1 else []
        self.spatial = nn.Sequential(*expansion, *_unit(wide, wide, size, stride, wide))
        self.gate = nn.Sequential(
            nn.Linear(wide, narrow), nn.SiLU(), nn.Linear(narrow, wide), nn.Sigmoid()
        )
        self.project = nn.Sequential(*_unit(wide, after)[:2])
        self.residual, self.drop = before == after and stride == 1, drop

    def forward(self, x: Tensor) -> Tensor:
        y = self.spatial(x)
        y = self.project(y * self.gate(y.mean((2, 3)))[:, :, None, None])
        if not self.residual:
            return y
        return x + y * nn.functional.dropout(y.new_ones(len(y), 1, 1, 1), self.drop, self.training)


def efficientnet_b0(classes: int) -> Network:
    blocks: list[nn.Module] = []
    before = 32
    for expand, size, stride, after, repeats in _STAGES:
        for i in range(repeats):
            blocks.append(Block(before, after, expand, size, 1 if i else stride, len(blocks) / 80))
            before = after
    body = [*_unit(3, 32, 3, 2), *blocks, *_unit(320, 1280), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return Network(nn.Sequential(*body), 1280, classes, dropout=0.2)
