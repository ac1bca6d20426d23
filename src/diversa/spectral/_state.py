"""What an accumulator holds, and its file format.

The file is a NumPy ``.npz`` archive with no pickles in it. ``matrix`` is the float64 sum of
w x x', and ``header`` is a JSON string with ``format``, ``version`` and the other fields.
Version 1 has only the cosine kernel, and no ``width``. A checkpoint also has ``shards``.
"""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from diversa._arrays import EPSILON, Array, Precision
from diversa._errors import InputError
from diversa.kernels._streaming import StreamingKernel, saved_kernel
from diversa.storage._archives import Format
from diversa.storage._atomic import FilePath

FORMAT = Format(
    "diversa.accumulator",
    version=2,
    complaint="is not a saved accumulator, or it is truncated or damaged. "
    "Pass a whole file written by Accumulator.save.",
)


@dataclass(frozen=True, eq=False)
class State:
    matrix: Array = None
    weight: float = 0.0
    n_samples: int = 0
    #: The samples of positive weight.
    n_present: int = 0
    #: How many products were added up, which bounds the round-off.
    terms: int = 0
    #: The lowest precision of any product, and the coarsest storage of any batch.
    precision: Precision = "float64"
    epsilon: float = 0.0
    #: The columns of the samples.
    width: int = 0

    def __post_init__(self) -> None:
        if self.weight == math.inf:
            raise InputError("the weights add up to more than float64 holds. Scale them down.")

    def __add__(self, other: "State") -> "State":
        if self.matrix is None or other.matrix is None:
            return other if self.matrix is None else self
        return State(
            self.matrix + other.matrix,
            self.weight + other.weight,
            self.n_samples + other.n_samples,
            self.n_present + other.n_present,
            self.terms + other.terms,
            "float32" if "float32" in (self.precision, other.precision) else "float64",
            max(self.epsilon, other.epsilon),
            self.width,
        )


def save(path: FilePath, state: State, kernel: StreamingKernel, settings: dict[str, Any]) -> None:
    totals = {name: value for name, value in vars(state).items() if name != "matrix"}
    header = {"kernel": kernel.name, **kernel._options(), **settings, **totals}
    matrix = np.zeros((0, 0)) if state.matrix is None else state.matrix
    FORMAT.save(path, header, {"matrix": matrix})


def load(path: FilePath) -> tuple[State, StreamingKernel, dict[str, Any]]:
    """The state, its kernel, and the header for the other settings."""
    with FORMAT.open(path) as (header, arrays):
        kernel = saved_kernel(header)
        return _checked(arrays["matrix"], kernel, header), kernel, header


def _checked(matrix: Array, kernel: StreamingKernel, header: dict[str, Any]) -> State:
    width = kernel._sample_width(len(matrix))
    if width is not None:
        header = header | {"width": width}
    elif len(matrix) not in (0, kernel._feature_count(header["width"])):
        raise ValueError
    totals = {field.name: header[field.name] for field in fields(State)[1:]}
    state = State(matrix if matrix.size else None, **totals)
    sound = (
        matrix.dtype == np.float64
        and matrix.shape == (len(matrix), len(matrix))
        and np.isfinite(matrix).all()
        and math.isclose(np.trace(matrix), state.weight, rel_tol=1e-3)
        and 0 <= state.n_present <= state.n_samples
        and state.terms >= 0
        and all(type(n) is int for n in (state.n_samples, state.n_present, state.width))
        and state.precision in EPSILON
        and 0 <= state.epsilon < 1
    )
    if not sound:
        raise ValueError
    return state
