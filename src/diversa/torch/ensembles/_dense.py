"""A stacked ``nn.Sequential`` of dense layers, run without ``vmap``.

Activations are members x features x batch. In that order a layer of all members is one product,
and one batch norm, with nothing to copy.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

_ELEMENTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Identity)
# Dropout's probability is rounded to this many levels, so that 16 random bits decide a unit.
_LEVELS = 2**16


def forward(stacked: nn.Module, x: Tensor) -> Tensor | None:
    """The outputs as members x batch x outputs, or None for any other network or input."""
    layers = list(_leaves(stacked))
    if layers and type(layers[0]) is nn.Flatten:
        x = layers.pop(0)(x)
    if x.ndim != 2 or not layers or type(layers[0]) is not nn.Linear:
        return None
    if not all(map(_is_known, layers)) or any(map(_is_hooked, stacked.modules())):
        return None
    x = x.T.expand(len(layers[0].weight), -1, -1)
    for before, layer in zip([None, *layers], layers, strict=False):
        if isinstance(layer, nn.Linear):
            bias: Tensor | None = layer.bias
            x = layer.weight @ x if bias is None else bias[:, :, None].baddbmm(layer.weight, x)
        elif isinstance(layer, nn.BatchNorm1d):
            x = _normalized(layer, x)
        elif isinstance(layer, nn.Dropout) and _takes_fast_mask(layer, x):
            x = x * _dropout_mask(x, layer.p)
        elif isinstance(layer, nn.ReLU) and isinstance(before, nn.Linear):
            x = x.relu_()  # a product's gradient does not need its result
        else:
            x = layer(x)
    return x.transpose(1, 2).contiguous()


def _leaves(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _leaves(child)
    else:
        yield module


def _is_known(layer: nn.Module) -> bool:
    if type(layer) is nn.BatchNorm1d:
        return layer.momentum is not None and layer.track_running_stats
    return type(layer) in (nn.Linear, nn.Dropout, *_ELEMENTWISE)


def _is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def _normalized(layer: nn.BatchNorm1d, x: Tensor) -> Tensor:
    tensors = layer.running_mean, layer.running_var, layer.weight, layer.bias
    mean, variance, weight, bias = (None if t is None else t.view(-1) for t in tensors)
    flat, momentum = x.reshape(1, -1, x.shape[2]), layer.momentum or 0.0
    y = nn.functional.batch_norm(
        flat, mean, variance, weight, bias, layer.training, momentum, layer.eps
    )
    if layer.training and layer.num_batches_tracked is not None:
        layer.num_batches_tracked += 1
    return y.view_as(x)


def _takes_fast_mask(layer: nn.Dropout, x: Tensor) -> bool:
    return layer.training and x.is_cpu and 0.01 <= layer.p <= 0.99


def _dropout_mask(x: Tensor, p: float) -> Tensor:
    """A scaled dropout mask, with four units decided by each 64-bit draw.

    PyTorch's own draws take most of a step on a CPU. The scale matches the rounded p.
    """
    kept = round((1 - p) * _LEVELS)
    draws = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64, device="cpu")
    draws.random_(-(2**63), None)
    levels = draws.view(torch.int16)[: x.numel()].view(x.shape)
    # 1 for the lowest levels and 0 for the rest. Arithmetic is faster than a comparison and a cast.
    mask = levels.float().sub_(kept - _LEVELS // 2).clamp_(-1, 0)
    return mask.mul_(-_LEVELS / kept).to(x.dtype)
