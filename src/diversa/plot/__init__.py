"""Pictures of diversa's results, drawn with Matplotlib."""

from diversa.plot._ensembles import costs, decomposition, gap, members, size_curve
from diversa.plot._scores import (
    groups,
    modes,
    profile,
    rarity,
    sample_size,
    saturation,
    selection,
    spectrum,
)
from diversa.plot._surveys import rarefaction
from diversa.plot._training import history, layers

__all__ = [
    "costs",
    "decomposition",
    "gap",
    "groups",
    "history",
    "layers",
    "members",
    "modes",
    "profile",
    "rarefaction",
    "rarity",
    "sample_size",
    "saturation",
    "selection",
    "size_curve",
    "spectrum",
]
