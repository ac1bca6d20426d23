"""How a layer's rows vary about their mean. The plain score is blind to much of that.

Centring needs the mean first, so the rows wait in a temporary file. A second pass over the loader
could give other rows: it may shuffle, augment or be used up.
"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from diversa.kernels._cosine import Directions
from diversa.storage._atomic import writing
from diversa.torch._losses import COSINE
from diversa.torch.monitoring._processes import ALONE, Processes
from diversa.torch.monitoring._running_spectrum import RunningSpectrum

# Rows beyond this many bytes go to the disk, and come back in parts of four times as many.
_IN_MEMORY = 2**18


@dataclass(frozen=True)
class FeatureMoments:
    """Each feature's mean, and its sum of squares about that, in float64."""

    n: int = 0
    mean: Any = None
    squares: Any = None

    @classmethod
    def of(cls, rows: Tensor) -> "FeatureMoments":
        # As offsets from one row, so that identical rows have exactly that row as mean.
        anchor = rows[0].double()
        offsets = rows - anchor
        shift = offsets.mean(0)
        return cls(len(rows), anchor + shift, (offsets - shift).square().sum(0))

    def __add__(self, other: "FeatureMoments") -> "FeatureMoments":
        if not self.n or not other.n:
            return self if self.n else other
        n, gap = self.n + other.n, other.mean - self.mean
        squares = self.squares + other.squares + gap.square() * (self.n * other.n / n)
        return FeatureMoments(n, self.mean + gap * (other.n / n), squares)

    @property
    def deviation(self) -> Tensor:
        deviation: Tensor = (self.squares / self.n).sqrt()
        return deviation

    @property
    def varies(self) -> Tensor:
        """Which features differ between rows by more than round-off."""
        varies: Tensor = self.deviation > 4 * torch.finfo(torch.float32).eps * self.mean.abs()
        return varies


class StoredRows:
    def __init__(self) -> None:
        self.moments = FeatureMoments()
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._dtype = torch.float32

    def close(self) -> None:
        self._file.close()

    def add(self, rows: Tensor) -> None:
        """Append at least one row. They must be on the CPU, and as wide as those before."""
        if not self.moments.n:
            self._dtype = rows.dtype
        self.moments += FeatureMoments.of(rows)
        with writing(f"the temporary file of features in {tempfile.gettempdir()}"):
            self._file.write(rows.to(self._dtype).numpy().tobytes())
            self._file.flush()

    def __iter__(self) -> Iterator[Tensor]:
        if not self.moments.n:
            return
        width = len(self.moments.mean)
        row_bytes = width * self._dtype.itemsize
        self._file.seek(0)
        while part := self._file.read(max(1, 4 * _IN_MEMORY // row_bytes) * row_bytes):
            yield torch.frombuffer(bytearray(part), dtype=self._dtype).view(-1, width)


_NAMES = ("centered", "standardized", "spread", "offset", "constant")


def variation(
    rows: Iterable[Tensor], moments: FeatureMoments, processes: Processes
) -> dict[str, Any]:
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


def all_scores(rows: Iterable[Tensor], moments: FeatureMoments) -> dict[str, Any]:
    """The plain score and the others, of rows that can be gone through twice."""
    plain = RunningSpectrum()
    for part in rows:
        plain.add(part)
    return plain.summary(plain.spectrum()) | variation(rows, moments, ALONE)


def _score(rows: RunningSpectrum, processes: Processes) -> float:
    return float(RunningSpectrum.merged(processes.gather(rows)).spectrum().vendi())


def _root_mean_square(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
