"""Watch and steer diversity while a PyTorch model trains.

The integrations are in ``diversa.torch.lightning``, ``diversa.torch.huggingface`` and
``diversa.torch.torchmetrics``.
"""

from diversa._errors import needing

with needing("torch", "pip install torch"):
    import torch as _  # noqa: F401

from diversa.torch._losses import NeighborLoss, VendiLoss
from diversa.torch._monitor import Monitor
from diversa.torch._probe import Probe, probe

__all__ = ["Monitor", "NeighborLoss", "Probe", "VendiLoss", "probe"]
