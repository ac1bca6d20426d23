"""The kernels that users bring: a function of two items, a vectorised one, or a matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from diversa._core import _checks, _memory, _progress
from diversa._core._arrays import Array, as_type_of, is_tensor, move_like, namespace
from diversa._core._errors import InputError
from diversa.kernels._base import Kernel, register
from diversa.kernels._matrix import StoredMatrix, check_unit_diagonal
from diversa.kernels._samples import items_of
from diversa.kernels._similarity import Similarity
from diversa.kinds._numbers import NUMBERS

# Up to this many items, every pair is tried both ways. Beyond, symmetry is spot-checked.
_BOTH_WAYS = 32


@dataclass(frozen=True)
class Function(Kernel):
    function: Callable[[Any, Any], Any]
    name: ClassVar[str] = "function"

    @property
    def is_pairwise(self) -> bool:
        return False  # it is called for every pair at once

    def bound_to(self, samples: Any, weights: Any) -> Similarity:
        items = items_of(samples)
        n = len(items)
        job = f"the matrix of a kernel function on {n:,} items"
        _memory.require_square(n, 16, job, "items", "Score a random sample.")
        if weights is not None:  # before the slow part
            _checks.proportions(_checks.sample_weights(weights, n, weights), "weights")
        matrix = self._matrix(items)
        if is_tensor(samples):
            matrix = move_like(matrix, samples)
        return StoredMatrix(self, _checks.numbers(matrix, "the similarity matrix"), weights)

    def _matrix(self, items: list[Any]) -> Array:
        n = len(items)
        diagonal = self._values(items, [(i, i) for i in range(n)])
        # A function may return a plain 1 for equal items, so one more pair shows its real type.
        # The matrix keeps that type, since its round-off sets the cut-off.
        like = self._values(items, [(0, 0), (0, n - 1)])
        matrix = namespace(like).zeros((n, n), dtype=like.dtype, device=like.device)
        diagonal = as_type_of(diagonal, matrix)
        matrix[range(n), range(n)] = diagonal
        check_unit_diagonal(matrix)
        for i in range(1, n):
            row = as_type_of(self._values(items, [(j, i) for j in range(i)]), matrix)
            matrix[:i, i] = matrix[i, :i] = row
            again = list(range(i)) if n <= _BOTH_WAYS else [i * 618 // 1000]
            matrix[i, again] = as_type_of(self._values(items, [(i, j) for j in again]), matrix)
            _progress.report("Comparing items", i * i, (n - 1) ** 2)
        return matrix

    def _values(self, items: list[Any], pairs: list[tuple[int, int]]) -> Array:
        results = [self.function(items[i], items[j]) for i, j in pairs]
        tensor = next(filter(is_tensor, results), None)
        if tensor is not None:
            results = [r if is_tensor(r) else move_like(r, tensor) for r in results]
        values = _checks.numbers(results, "the kernel function's result")
        if values.reshape(-1).shape[0] != len(pairs):
            raise InputError(
                f"the kernel function returned shape {tuple(values.shape[1:])} for two items. "
                "It must return one number."
            )
        xp, values = namespace(values), values.reshape(-1)
        floating = xp.isdtype(values.dtype, "real floating")
        return values if floating else xp.astype(values, xp.float64)


@dataclass(frozen=True)
class Pairwise(Kernel):
    """A kernel from a function that compares many samples at once.

    The function sees blocks of at most 256 x 256 pairs, so the whole matrix is held only by a
    solver that needs it. It may be called from several threads at once. Each entry must rest on
    its two samples alone, and the matrix must be symmetric and positive semidefinite, with ones on
    its diagonal. The diagonal is checked in full, and symmetry on a sample of the blocks.

    Parameters
    ----------
    f
        ``f(a, b)`` returns the ``len(a)`` x ``len(b)`` matrix of similarities. Samples that are
        numbers come as arrays or tensors, and all others as lists. Tensors keep their gradients.

    Examples
    --------
    >>> import diversa as dv
    >>> from scipy.spatial.distance import cdist
    >>> agreement = dv.kernels.Pairwise(lambda a, b: 1 - cdist(a, b, "hamming"))
    >>> round(dv.vendi([[1, 2], [1, 2], [3, 4], [3, 4]], kernel=agreement), 6)
    2.0
    """

    f: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.f):
            raise InputError(
                f"Pairwise takes a function f(a, b), not a {type(self.f).__name__}. "
                'To score a matrix, pass it as the samples with kernel="precomputed".'
            )

    def __call__(self, a: Any, b: Any) -> Any:
        return self.f(a, b)


@register
@dataclass(frozen=True)
class Precomputed(Kernel):
    name: ClassVar[str] = "precomputed"
    sample_kind = NUMBERS
    takes_matrix = True

    def bound_to(self, samples: Any, weights: Any) -> Similarity:
        return StoredMatrix(self, _checks.numbers(samples, "the similarity matrix"), weights)
