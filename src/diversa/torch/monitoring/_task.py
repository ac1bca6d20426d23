"""How many directions the task needs of a layer, as the first steps of training show.

A layer that feeds one number may narrow to one direction and lose nothing. The model's last layer
gives that width. A linear head outside the model shows in the gradient that comes back from it.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from diversa.torch.monitoring._hooks import UncopiedHook, WatchedLayer, is_ordinary_call
from diversa.torch.monitoring._pooling import features_in, pooled, stated_width
from diversa.torch.monitoring._processes import Processes

# A gradient's rank is read from this many rows of one batch, at least and at most.
_FEWEST_ROWS, _MOST_ROWS = 4, 32
# Round-off in half precision stays under this share of the largest eigenvalue.
_NEGLIGIBLE = 1e-4


class TaskWatcher:
    """Hooks that last until the first record of training."""

    def __init__(self, layers: list[WatchedLayer]) -> None:
        self._layers = layers
        self._outputs: int | None = None
        self._ranks: dict[str, int | None] = {}
        self._handles: list[Any] = []

    def open(self) -> None:
        hooks = [(layer.lineage[-1], partial(self._follow, layer)) for layer in self._layers]
        for module in self._layers[0].lineage[0].modules():
            if stated := stated_width(module):
                hooks.append((module, partial(self._ran, stated[0])))
        self._handles = [module.register_forward_hook(UncopiedHook(hook)) for module, hook in hooks]

    def close(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def entry(self, layer: str, processes: Processes) -> dict[str, int | None]:
        """What a record keeps of a layer's task. Every process must call this."""
        seen = processes.gather((self._outputs, self._ranks.get(layer)))
        outputs, rank = (max(filter(None, each), default=None) for each in zip(*seen, strict=True))
        return {"outputs": outputs, "gradient_rank": rank}

    def _ran(self, width: int, *_: Any) -> None:
        # A teacher or a moving average runs without gradients, and is no head.
        if torch.is_grad_enabled() and is_ordinary_call():
            self._outputs = width

    def _follow(self, layer: WatchedLayer, module: nn.Module, _: Any, output: Any) -> None:
        # A hook on a tensor would split a compiled graph, and a user's pooling takes no gradient.
        if torch.compiler.is_compiling() or callable(layer.pool) or layer.name in self._ranks:
            return
        if layer.lineage[0].training and is_ordinary_call():
            features = features_in(output)
            if isinstance(features, Tensor) and features.requires_grad:
                features.register_hook(partial(self._take, layer))  # type: ignore[no-untyped-call]

    def _take(self, layer: WatchedLayer, gradient: Tensor | None) -> None:
        if gradient is None or torch._C._are_functorch_transforms_active():
            return
        rows = pooled(gradient, None, layer.clues, None).rows
        rows = rows[rows.isfinite().all(1) & rows.any(1)][:_MOST_ROWS]
        if len(rows) >= _FEWEST_ROWS:
            self._ranks.setdefault(layer.name, _rank(rows.cpu().double()))


def _rank(gradient: Tensor) -> int | None:
    """The rank of a batch's gradient, or None if the batch is too small to show it.

    Dropout or a ReLU before the head zeroes other features in each row. So each pair of rows is
    compared on the features that both have.
    """
    rows = gradient / gradient.abs().amax(1, keepdim=True)
    shared = rows.square() @ (rows != 0).double().T
    cosines = (rows @ rows.T / (shared * shared.T).sqrt()).nan_to_num()
    values = torch.linalg.eigvalsh(cosines).abs()
    rank = int((values > _NEGLIGIBLE * values.max()).sum())
    return rank if 2 * rank < len(rows) else None
