"""A similarity matrix that the user has computed."""

from dataclasses import dataclass
from typing import Any, ClassVar

from diversa import _checks
from diversa.kernels._base import Kernel
from diversa.kernels._matrix import StoredMatrix
from diversa.kernels._registry import register
from diversa.kernels._similarity import Similarity
from diversa.kinds._numbers import NUMBERS


@register
@dataclass(frozen=True)
class Precomputed(Kernel):
    name: ClassVar[str] = "precomputed"
    _kind = NUMBERS
    _takes_matrix = True

    def _bind(self, samples: Any, weights: Any) -> Similarity:
        return StoredMatrix(self, _checks.numbers(samples, "the similarity matrix"), weights)
