"""Working in step with the other processes of ``torch.distributed``, sharded or not."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

import torch
from torch import distributed, nn

from diversa._core._arrays import loaded

T = TypeVar("T")
_END = object()


class Processes(NamedTuple):
    """All the processes if ``sync`` and there is a group; otherwise this one alone."""

    sync: bool
    #: The model, whose device is the one that this process uses.
    model: nn.Module | None = None

    @property
    def joined(self) -> bool:
        return self.sync and distributed.is_available() and distributed.is_initialized()

    @property
    def first(self) -> bool:
        return not self.joined or distributed.get_rank() == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, in the order of the ranks. All must call this together."""
        if not self.joined:
            return [value]
        values: list[Any] = [None] * distributed.get_world_size()
        weights = None if self.model is None else next(self.model.parameters(), None)
        # NCCL sends objects through the current GPU, which is the first in every process unless
        # the program has set it.
        gpu = weights.device if weights is not None and weights.is_cuda else None
        with nullcontext() if gpu is None else torch.cuda.device(gpu):
            distributed.all_gather_object(values, value)
        return values


ALONE = Processes(sync=False)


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
