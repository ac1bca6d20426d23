"""How a layer's rows vary about their mean. The plain score is blind to much of that."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from diversa.kernels._cosine import Directions
from diversa.torch._losses import COSINE
from diversa.torch.monitoring._processes import ALONE, Processes
from diversa.torch.monitoring._running_spectrum import RunningSpectrum
from diversa.torch.monitoring._stored_rows import Moments

_NAMES = ("centered", "standardized", "spread", "offset", "constant")


def variation(rows: Iterable[Tensor], moments: Moments, processes: Processes) -> dict[str, Any]:
    """The scores about the mean, from this process's rows and the moments of all processes."""
    if not moments.squares.isfinite().all():
        return dict.fromkeys(_NAMES)
    scale = torch.where(moments.varies, 1 / moments.deviation, 0)
    centered, standardized = RunningSpectrum(), RunningSpectrum()
    for part in rows:
        offsets = Directions(COSINE, part, None, moments.mean).centered(part)
        centered.add(offsets)
        standardized.add(offsets * scale)
    return {
        "centered": _score(centered, processes),
        "standardized": _score(standardized, processes),
        "spread": _root_mean_square(moments.deviation),
        "offset": _root_mean_square(moments.mean),
        "constant": 1 - float(moments.varies.double().mean()),
    }


def all_scores(rows: Iterable[Tensor], moments: Moments) -> dict[str, Any]:
    """The plain score and the others, of rows that can be gone through twice."""
    plain = RunningSpectrum()
    for part in rows:
        plain.add(part)
    return plain.summary(plain.spectrum()) | variation(rows, moments, ALONE)


def _score(rows: RunningSpectrum, processes: Processes) -> float:
    return float(RunningSpectrum.merged(processes.gather(rows)).spectrum().vendi())


def _root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
