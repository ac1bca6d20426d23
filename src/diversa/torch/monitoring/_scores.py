"""The scores of a layer's rows, in memory that does not grow with the samples.

The plain cosine score is blind to much of how rows vary about their mean, so they are also scored
centred. That needs the mean first, so the rows wait in a temporary file. A second pass over the
loader could give other rows: it may shuffle, augment or be used up.
"""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from diversa._core._arrays import EPSILON, Precision, precision_of
from diversa._core._errors import InputError
from diversa._core._threads import borrow_blas_threads
from diversa.kernels._cosine import Directions
from diversa.spectral._accumulator import State, batch_state, state_spectrum
from diversa.spectral._choice import Request, solve
from diversa.spectral._result import Spectrum
from diversa.spectral._scores import Undefined
from diversa.storage._atomic import writing
from diversa.torch._losses import COSINE
from diversa.torch.monitoring._processes import ALONE, Processes

#: A d x d sum of this side takes 2 GB, and its eigenvalues take minutes.
WIDEST = 16_384
# Rows wait until they hold about this many numbers, so that a training step only appends.
_WAITING = 2**18
# Up to this many numbers, NumPy's cheaper calls matter more than PyTorch's threads.
_FEW = 2**16
_SMALL_SIDE = 1024
_EXACT = Request.exactly(1.0)
# Rows beyond this many bytes go to the disk, and come back in parts of four times as many.
_IN_MEMORY = 2**18
_VARIATIONS = ("centered", "standardized", "spread", "offset", "constant")


@dataclass
class RunningSpectrum:
    """Rows are kept until they are as many as the features, and then folded into a d x d sum."""

    precision: Precision | None = "float64"
    #: How many numbers may wait.
    fold_after: int = _WAITING
    n_samples: int = 0
    width: int = 0
    _dead: int = 0
    _nonfinite: int = 0
    _state: State = field(default_factory=State)
    _waiting: list[Tensor] = field(default_factory=list)
    _n_waiting: int = 0

    def add(self, rows: Tensor) -> None:
        count, width = rows.shape
        if width != self.width:
            self._set_width(width)
        if count:
            self._waiting.append(rows)
        self.n_samples += count
        self._n_waiting += count
        if self._n_waiting >= width and self._n_waiting * width >= self.fold_after:
            self._fold()

    @classmethod
    def merged(cls, parts: Iterable["RunningSpectrum"]) -> "RunningSpectrum":
        whole = cls()
        for part in parts:
            if part.n_samples:
                whole._set_width(part.width)
                whole.n_samples += part.n_samples - part._n_waiting
                whole._dead += part._dead
                whole._nonfinite += part._nonfinite
                whole._state += part._state
                for rows in part._waiting:
                    whole.add(rows)
        return whole

    def spectrum(self) -> Spectrum:
        """The spectrum of all rows so far. With NaN in any row, every score is NaN."""
        if self._waiting and self._n_waiting == self.n_samples < self.width:
            rows = torch.cat(self._waiting)
            return exact_spectrum(rows) if rows.isfinite().all() else self._undefined()
        self._fold()
        if self._nonfinite:
            return self._undefined()
        with _beside_pytorch(self.width):
            return state_spectrum(self._state, COSINE)

    def summary(self, spectrum: Spectrum) -> dict[str, Any]:
        dead, nonfinite = _counts(torch.cat(self._waiting)) if self._waiting else (0, 0)
        return {
            "vendi": nan_as_none(spectrum.vendi()),
            "n_samples": self.n_samples,
            "dead": (self._dead + dead) / self.n_samples,
            "nonfinite": (self._nonfinite + nonfinite) / self.n_samples,
        }

    def __getstate__(self) -> dict[str, Any]:
        """Move the waiting rows to the CPU, since another process may lack this one's device."""
        return vars(self) | {"_waiting": [rows.cpu().clone() for rows in self._waiting]}

    def _fold(self) -> None:
        if not self._waiting:
            return
        rows = torch.cat(self._waiting)
        self._waiting, self._n_waiting = [], 0
        dead, nonfinite = _counts(rows)
        self._dead += dead
        self._nonfinite += nonfinite
        if self._nonfinite:
            return
        if rows.is_cpu and rows.numel() <= _FEW:
            with _beside_pytorch(self.width):
                self._state += batch_state(COSINE, rows.numpy(), None, self.precision)
        else:
            self._state += batch_state(COSINE, rows, None, self.precision)

    def _undefined(self) -> Spectrum:
        return Spectrum(
            method="covariance",
            exact=True,
            n_samples=self.n_samples,
            kernel=COSINE,
            ceiling=min(self.n_samples, self.width + 1),
            _scores=Undefined(),
        )

    def _set_width(self, width: int) -> None:
        check_width(width, self.width or width)
        self.width = width


def check_width(width: int, earlier: int) -> None:
    if width != earlier:
        raise InputError(
            f"it gave {earlier:,} features, and then {width:,}. Name a layer that is used "
            "in one place, or pass pool= to give it one width."
        )
    if not 0 < width <= WIDEST:
        raise InputError(
            f"it has {width:,} features, and the limits are 1 and {WIDEST:,}. Name a layer "
            "before it is flattened or widened, or pass pool= to reduce it."
        )


def exact_spectrum(rows: Tensor) -> Spectrum:
    x = rows.cpu().numpy()
    with _beside_pytorch(min(x.shape)):
        return solve(COSINE.bound_to(x, None), _EXACT, x)


def _beside_pytorch(side: int) -> AbstractContextManager[Any]:
    """Hold BLAS to one thread for work on a small matrix.

    Its threads would otherwise fight for the cores with PyTorch's, which spin after each operation.
    """
    return borrow_blas_threads() if side <= _SMALL_SIDE else nullcontext()


def nan_as_none(score: float) -> float | None:
    """The score for strict JSON, which has no NaN."""
    return None if math.isnan(score) else score


def _counts(rows: Tensor) -> tuple[int, int]:
    """How many rows are all zeros, and how many hold NaN or infinity."""
    largest = rows.abs().amax(dim=1)
    dead, finite = torch.stack([(largest == 0).sum(), largest.isfinite().sum()]).tolist()
    return dead, len(rows) - finite


@dataclass(frozen=True)
class FeatureMoments:
    """Each feature's mean, and its sum of squares about that, in float64."""

    n: int = 0
    mean: Any = None
    squares: Any = None
    #: The relative spacing of the numbers that the rows came in.
    epsilon: float = 0.0

    @classmethod
    def of(cls, rows: Tensor) -> "FeatureMoments":
        # As offsets from one row, so that identical rows have exactly that row as mean.
        anchor = rows[0].double()
        offsets = rows - anchor
        shift = offsets.mean(0)
        squares = (offsets - shift).square().sum(0)
        return cls(len(rows), anchor + shift, squares, EPSILON[precision_of(rows)])

    def __add__(self, other: "FeatureMoments") -> "FeatureMoments":
        if not self.n or not other.n:
            return self if self.n else other
        n, gap = self.n + other.n, other.mean - self.mean
        squares = self.squares + other.squares + gap.square() * (self.n * other.n / n)
        mean = self.mean + gap * (other.n / n)
        return FeatureMoments(n, mean, squares, max(self.epsilon, other.epsilon))

    @property
    def deviation(self) -> Tensor:
        deviation: Tensor = (self.squares / self.n).sqrt()
        return deviation

    @property
    def varies(self) -> Tensor:
        """Which features differ between rows by more than round-off."""
        varies: Tensor = self.deviation > 4 * self.epsilon * self.mean.abs()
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


def variation(
    rows: Iterable[Tensor], moments: FeatureMoments, processes: Processes
) -> dict[str, Any]:
    """The scores about the mean, from this process's rows and the moments of all processes."""
    if not moments.squares.isfinite().all():
        return dict.fromkeys(_VARIATIONS)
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
