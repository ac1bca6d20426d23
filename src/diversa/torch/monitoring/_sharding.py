"""Passes through a model whose weights FSDP has sharded over the processes."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from diversa._core._arrays import loaded
from diversa.torch.monitoring._processes import Processes

_END = object()


def in_step(model: nn.Module, loader: Iterable[Any]) -> Iterator[tuple[Any, bool]]:
    """Each batch, and whether it counts.

    Every call of a sharded model waits for all processes. So one that has run out of batches
    repeats its last, and one that has none borrows another's.
    """
    if not _sharded(model, "FSDPModule") and not _sharded(model, "FullyShardedDataParallel"):
        yield from ((batch, True) for batch in loader)
        return
    processes = Processes(sync=True, model=model)
    batches = iter(loader)
    last = _END
    while True:
        batch = next(batches, _END)
        if batch is not _END:
            last = batch
        states = processes.gather((batch is not _END, last is not _END))
        has_more, has_any = zip(*states, strict=True)
        if not any(has_more):
            return
        if not all(has_any):
            offers = processes.gather([] if last is _END else [last])
            if last is _END:
                last = offers[has_any.index(True)][0]
        yield last, batch is not _END


def reshard(model: nn.Module) -> None:
    """Shard the weights again. After a pass with no backward, FSDP2 keeps stale whole copies."""
    for module in _sharded(model, "FSDPModule"):
        module.reshard()


def _sharded(model: nn.Module, kind: str) -> list[Any]:
    base = loaded("torch.distributed.fsdp", kind)
    return [module for module in model.modules() if base and isinstance(module, base)]
