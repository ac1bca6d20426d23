"""Watch and steer diversity while a PyTorch model trains.

The integrations are in ``diversa.torch.lightning``, ``diversa.torch.huggingface`` and
``diversa.torch.torchmetrics``.
"""

from diversa._core._errors import DivergenceError, needing

with needing("torch", "pip install torch"):
    import torch as _  # noqa: F401

from diversa.storage import _migrations
from diversa.torch._fine_classes import FineClassLoss
from diversa.torch._losses import NeighborLoss, VendiLoss
from diversa.torch.ensembles._ensemble import Ensemble, Prediction
from diversa.torch.ensembles._fit import Fit
from diversa.torch.ensembles._p2b import P2BLoss
from diversa.torch.monitoring._monitor import Monitor
from diversa.torch.monitoring._probe import Probe, probe
from diversa.torch.monitoring._profile import Profile, profile

__all__ = [
    "DivergenceError",
    "Ensemble",
    "FineClassLoss",
    "Fit",
    "Monitor",
    "NeighborLoss",
    "P2BLoss",
    "Prediction",
    "Probe",
    "Profile",
    "VendiLoss",
    "probe",
    "profile",
]

# A pickle names a class by its module, and only this one is sure to stay.
for _saved in (Ensemble, FineClassLoss, Fit, NeighborLoss, P2BLoss, Prediction, VendiLoss):
    _saved.__module__ = __name__
_migrations.restore_paths(__name__)
