"""Sharing results between the processes of ``torch.distributed``."""

from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

import torch
from torch import distributed, nn

T = TypeVar("T")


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
