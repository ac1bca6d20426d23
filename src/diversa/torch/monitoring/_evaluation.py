"""A pass over a loader in evaluation mode, which gives the features of some layers."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from diversa._core._errors import InputError
from diversa.torch import _passes
from diversa.torch._passes import Unpack
from diversa.torch.monitoring import _processes
from diversa.torch.monitoring._hooks import LayerHook, WatchedLayer
from diversa.torch.monitoring._pooling import warn_of_guess

NO_SAMPLES = "the loader gave no samples. If it is an iterator, pass a new one."


class LayerBatch(NamedTuple):
    """One layer's output on one batch."""

    layer: str
    rows: Tensor
    pooling: str
    #: As the batch gave them, if it has some for each row.
    labels: Any


def run(
    layers: list[WatchedLayer],
    loader: Any,
    unpack: Unpack | None,
    take: Callable[[LayerBatch], None],
) -> None:
    """Pass the loader through the model, and give ``take`` each layer's features on each batch."""
    outputs: dict[str, list[tuple[Tensor, str]]] = {layer.name: [] for layer in layers}

    def keep(name: str, rows: Tensor, pooling: str) -> None:
        outputs[name].append((rows, pooling))

    with ExitStack() as stack:
        for layer in layers:
            stack.callback(LayerHook(layer, partial(keep, layer.name), training=False).close)
        batches = stack.enter_context(closing(calls(layers[0].lineage[0], loader, unpack)))
        for number, call in enumerate(batches):
            for layer in layers:
                if call.counts:
                    features = _features(layer, outputs[layer.name], call.labels)
                    take(features)
                    if number == 0:
                        warn_of_guess(layer.name, features.pooling)
                outputs[layer.name].clear()


class Call(NamedTuple):
    """One call of the model, on one batch."""

    #: As the batch gave them, or None.
    labels: Any
    #: False for a batch that was run only to keep step with the other processes.
    counts: bool


def calls(model: nn.Module, loader: Any, unpack: Unpack | None) -> Generator[Call, None, None]:
    """Run the model on each batch, so that its hooks fire. Closing this restores its state."""
    _passes.check_loader(loader, "the loader")
    adapter = _passes.InputAdapter(model)
    with ExitStack() as stack:
        stack.enter_context(_passes.undisturbed(model, loader))
        stack.callback(_processes.reshard, model)
        if any(map(_is_compiled, model.modules())):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for batch, counts in _processes.in_step(model, _passes.with_new_workers(loader)):
            inputs, labels = _passes.unpacked(batch, unpack)
            args, kwargs = adapter.arguments(inputs, labels)
            model(*args, **kwargs)
            yield Call(labels, counts)


def _features(layer: WatchedLayer, outputs: list[tuple[Tensor, str]], labels: Any) -> LayerBatch:
    if len(outputs) != 1:
        raise InputError(
            f"layer {layer.name!r} ran {len(outputs)} times in one evaluation-mode call of the "
            "model. Name a layer that runs once, such as the block that holds it."
        )
    rows, pooling = outputs[0]
    if not hasattr(labels, "__len__") or getattr(labels, "ndim", 1) == 0:
        labels = None
    if labels is not None and len(labels) != len(rows):
        if layer.pool is None and _passes.class_labels(labels) is not None:
            raise InputError(
                f"layer {layer.name!r} gave {len(rows):,} rows (pooling: {pooling}) for a batch of "
                f"{len(labels):,} labels. Pass pool=, a function from its output and the padding "
                "mask to a row per sample."
            )
        labels = None  # the user's pooling makes other things the items, such as tokens
    return LayerBatch(layer.name, rows, pooling, labels)


def _is_compiled(module: torch.nn.Module) -> bool:
    return (
        module._compiled_call_impl is not None
        or "_orig_mod" in module._modules
        or hasattr(module.forward, "_torchdynamo_orig_callable")
    )
