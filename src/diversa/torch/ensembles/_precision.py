"""Mixed precision in ``Ensemble.fit``."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import nn

from diversa._core._errors import InputError

# PyTorch's names, and those of Lightning and Accelerate.
_TYPES = {
    torch.float32: ("float32", "fp32", "32", "32-true"),
    torch.bfloat16: ("bfloat16", "bf16", "bf16-mixed"),
    torch.float16: ("float16", "fp16", "16", "16-mixed"),
}


class Precision(NamedTuple):
    device_type: str
    #: The type for autocast. Float32 stands for no autocast.
    dtype: torch.dtype

    @classmethod
    def checked(cls, given: Any, model: nn.Module) -> "Precision":
        """The precision that was asked for. None takes that of any autocast around the call."""
        device_type = next((p.device.type for p in model.parameters()), "cpu")
        if given is None:
            if torch.is_autocast_enabled(device_type):
                return cls(device_type, torch.get_autocast_dtype(device_type))
            return cls(device_type, torch.float32)
        for dtype, names in _TYPES.items():
            if str(given).removeprefix("torch.") in names:
                return cls(device_type, dtype)
        raise InputError(f'precision must be "float32", "bfloat16" or "float16", not {given!r}.')

    def forward(self) -> AbstractContextManager[Any]:
        """The context for the members' forward pass.

        Autocast caches its casts of the weights until the outermost autocast ends. Within one of
        the caller's, every step would then see the first step's weights. So the cache is off.
        """
        if self.dtype == torch.float32:
            return self.off()
        return torch.autocast(self.device_type, self.dtype, cache_enabled=False)

    def off(self) -> AbstractContextManager[Any]:
        """The context for the loss, the backward pass and the optimiser: no autocast."""
        return torch.autocast(self.device_type, enabled=False)

    def scaler(self) -> torch.GradScaler:
        """A scaler that keeps small gradients from vanishing in float16, and is idle otherwise."""
        return torch.GradScaler(self.device_type, enabled=self.dtype == torch.float16)
