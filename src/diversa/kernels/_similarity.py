"""What solvers know of a kernel: the matrix K of some samples, a block at a time."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from diversa._core import _checks, _memory
from diversa._core._arrays import (
    EPSILON,
    ITEMSIZE,
    Array,
    Precision,
    Rows,
    cast,
    densify,
    has_device,
    is_sparse,
    is_tensor,
    move_like,
    namespace,
    needs_gradient,
    on_host,
    precision_of,
    slices,
    stacked,
    storage_epsilon,
    take,
)

if TYPE_CHECKING:
    from diversa.kernels._base import Kernel

Block = Callable[[Rows, Rows], Array]
# A sparse column that more than this share of the rows have is multiplied faster as a dense one.
_COMMON = 0.05


class Vicinity(NamedTuple):
    """Points such that any two samples above some similarity lie within ``radius``."""

    points: Callable[[Rows], Array]
    radius: float


class Similarity(ABC):
    """An n x n similarity matrix, and the weights of its n samples."""

    #: Whether ``data`` is the matrix itself.
    stored: ClassVar[bool] = False
    #: Whether the entries are the user's, so that solvers must check for negative eigenvalues.
    from_user: ClassVar[bool] = False

    def __init__(self, kernel: "Kernel", data: Array, weights: Any) -> None:
        self.kernel = kernel
        self.data = data
        self.n: int = data.shape[0]
        self.width: int = math.prod(data.shape[1:])
        self.xp = namespace(data)
        self.precision = precision_of(data)
        #: How coarsely the input was rounded, relative to what the kernel sees of it.
        self.epsilon = storage_epsilon(data)
        #: Sums to 1. None stands for equal weights, and saves scaling by them.
        self.weights: Array | None = None
        if weights is not None:
            given = _checks.sample_weights(weights, self.n, data)
            self.weights = _checks.proportions(given, "weights")

    @abstractmethod
    def blocks(self, precision: Precision) -> Block:
        """Prepare, and return a function from rows and columns to that block of K."""

    def among(self, indices: Array, precision: Precision) -> Block:
        """``blocks`` of these samples alone, counted from 0, without preparing the rest."""
        if not self.from_user:
            return self.subset(indices).blocks(precision)
        block = self.blocks(precision)
        return lambda rows, columns: block(indices[rows], indices[columns])

    def matrix_of(self, rows: Array) -> Array:
        """The similarities among a few samples, in float64."""
        return densify(self.among(rows, "float64")(slice(None), slice(None)))

    def between(self, rows: Array, columns: Array) -> Array:
        """The similarities of a few samples to a few, in float64."""
        block = self.among(np.concatenate([rows, columns]), "float64")
        return densify(block(slice(0, len(rows)), slice(len(rows), None)))

    def paired(self, rows: Array, columns: Array) -> Array:
        """The similarity of each of ``rows`` to the sample beside it in ``columns``, in float64."""
        parts = slices(len(rows), self._pairs_at_a_time)
        return np.concatenate([[], *(self._paired(rows[part], columns[part]) for part in parts)])

    @property
    def _pairs_at_a_time(self) -> int:
        return 64

    def _paired(self, rows: Array, columns: Array) -> Array:
        return self.between(rows, columns).diagonal()

    @property
    def sameness(self) -> float:
        """Similarities within this of each other differ only by round-off."""
        return max(1e-10, 4 * self.epsilon) if self.from_user else 1e-10

    def check_rows(self) -> None:  # noqa: B027
        """Raise now for a bad row that would otherwise be found only when it is used."""

    def check_size(self) -> None:  # noqa: B027
        """Raise now if the samples are too many to be compared all together."""

    def vicinity(self, similarity: float) -> Vicinity | None:
        """A way to rule pairs out without the kernel, if it has one."""
        return None

    @property
    def ceiling(self) -> int:
        """The highest score that this many samples could have."""
        if self.weights is None:
            return self.n
        return int(self.xp.sum(cast(self.weights > 0, "float64")))

    @property
    def differentiable(self) -> bool:
        return needs_gradient(self.data) or needs_gradient(self.weights)

    @property
    def threaded(self) -> bool:
        """PyTorch runs its own threads, and its autograd and autocast modes are per thread."""
        return not has_device(self.data)

    @property
    def tile(self) -> int:
        """The side of a block: on a CPU, one that stays in a core's cache between two uses."""
        return 512 if self.threaded else 2048

    def tiles(self, side: int | None = None) -> list[tuple[slice, slice]]:
        """The blocks on and above the diagonal. Symmetry gives the rest."""
        parts = slices(self.n, side or self.tile)
        return [(rows, columns) for i, rows in enumerate(parts) for columns in parts[i:]]

    def proportions(self) -> Array:
        if self.weights is not None:
            return self.weights
        device = getattr(self.data, "device", None)
        return self.xp.full((self.n,), 1 / self.n, dtype=self.xp.float64, device=device)

    def storage_noise(self, size: int, largest: float) -> float:
        """The largest eigenvalue that the rounding of the input alone could make."""
        if self.from_user:
            # Independent errors of epsilon in n x n entries have a norm near epsilon sqrt(n).
            return 8 * self.epsilon * math.sqrt(largest / size)
        return feature_noise(self.epsilon, size) if self.kernel.rounding_adds_rank else 0.0

    def on_host(self) -> "Similarity":
        """For entries from the user, which may be tensors: the same with NumPy blocks."""
        return self

    def flat(self, rows: Rows = slice(None)) -> Array:
        """These rows of the data. Flattening a part at a time never copies the whole."""
        part = take(self.data, rows)
        return part if part.ndim == 2 else self.xp.reshape(part, (part.shape[0], self.width))

    @property
    def row_entries(self) -> int:
        """How many numbers a row holds, on average."""
        return int(self.data.nnz // self.n + 1) if is_sparse(self.data) else self.width

    def parts(self, entries: int = 2**22) -> list[slice]:
        """Runs of rows that hold about this many numbers."""
        return slices(self.n, max(1, entries // self.row_entries))

    def subset(self, indices: Array) -> Self:
        """These samples alone, with the bandwidth or the centre that was fixed on them all."""
        part = copy.copy(self)
        part.data, part.n = take(self.data, indices), len(indices)
        if self.stored:
            part.data, part.width = take(part.data, indices, axis=1), part.n
        if self.weights is not None:
            part.weights = _checks.proportions(take(self.weights, indices), "weights")
        return part

    def require_memory(self, needed: float, job: str, remedy: str) -> None:
        if on_host(self.data):
            _memory.require(needed, job, remedy)

    def require_copies(self, count: int, precision: Precision) -> None:
        if not is_sparse(self.data):
            self.require_memory(
                count * self.n * self.width * ITEMSIZE[precision],
                f"a working copy of the {self.n:,} x {self.width:,} samples",
                "Score a random sample of the rows.",
            )


class Features(Similarity):
    """A similarity K = FF', where F has a row of length 1 per sample and ``dim`` columns."""

    dim: int

    @abstractmethod
    def rows(self, rows: slice, precision: Precision) -> Array:
        """These rows of F: dense, or sparse if the data is."""

    def rows_into(self, rows: slice, precision: Precision, buffer: Array) -> Array:
        """The same, in this NumPy buffer where that spares an allocation."""
        return self.rows(rows, precision)

    @property
    def ceiling(self) -> int:
        return min(super().ceiling, self.dim)

    @property
    def sparse(self) -> bool:
        return is_sparse(self.data)

    def blocks(self, precision: Precision) -> Block:
        features = self.all_rows(precision)
        return lambda rows, columns: take(features, rows) @ take(features, columns).T

    def among(self, indices: Array, precision: Precision) -> Block:
        if not self.sparse:
            return super().among(indices, precision)
        x = self.subset(indices).all_rows(precision)
        _, columns, counts = np.unique(x.indices, return_inverse=True, return_counts=True)
        x = type(x)((x.data, columns, x.indptr), shape=(len(indices), len(counts)))
        is_common = counts > _COMMON * len(indices)
        common, rare = x[:, is_common].toarray(), x[:, ~is_common]

        def block(rows: Rows, columns: Rows) -> Array:
            return common[rows] @ common[columns].T + (rare[rows] @ rare[columns].T).toarray()

        return block

    def with_frequencies(self, some: slice) -> "Features":
        """For a kernel that approximates another: a run of its ``dim / 2`` random frequencies."""
        raise NotImplementedError

    def all_rows(self, precision: Precision) -> Array:
        if self.sparse:
            return self.rows(slice(0, self.n), precision)
        size = self.n * self.dim * ITEMSIZE[precision]
        self.require_memory(size, f"the features of {self.n:,} samples", "Use a random sample.")
        return stacked(lambda rows: self.rows(rows, precision), self.n, max(1, 2**22 // self.dim))

    def vicinity(self, similarity: float) -> Vicinity:
        radius = math.sqrt(2 - 2 * similarity) + 8 * EPSILON[self.precision]
        return Vicinity(lambda rows: self._any_rows(rows, self.precision), radius)

    def between(self, rows: Array, columns: Array) -> Array:
        return densify(self._any_rows(rows, "float64") @ self._any_rows(columns, "float64").T)

    def _any_rows(self, rows: Rows, precision: Precision) -> Array:
        if isinstance(rows, slice):
            return self.rows(rows, precision)
        return self.subset(rows).rows(slice(0, len(rows)), precision)

    @property
    def _pairs_at_a_time(self) -> int:
        return max(1, 2**16 // (self.row_entries if self.sparse else self.dim))

    def _paired(self, rows: Array, columns: Array) -> Array:
        a, b = self._any_rows(rows, "float64"), self._any_rows(columns, "float64")
        return a.multiply(b).sum(axis=1) if is_sparse(a) else np.vecdot(a, b)


def feature_noise(epsilon: float, size: int) -> float:
    """Rounding the features adds a mass under epsilon^2, spread over ``size`` directions."""
    return 2 * epsilon**2 / size


class Product(Similarity):
    """It has the first one's weights, kernel and device."""

    def __init__(self, first: Similarity, second: Similarity) -> None:
        super().__init__(first.kernel, first.data, None)
        self.weights, self._parts = first.weights, (first, second)
        self.precision = (
            "float32" if "float32" in (first.precision, second.precision) else "float64"
        )

    @property
    def differentiable(self) -> bool:
        return is_tensor(self.data) and any(part.differentiable for part in self._parts)

    @property
    def threaded(self) -> bool:
        return all(part.threaded for part in self._parts)

    def check_rows(self) -> None:
        for part in self._parts:
            part.check_rows()

    def storage_noise(self, size: int, largest: float) -> float:
        return sum(part.storage_noise(size, largest) for part in self._parts)

    def blocks(self, precision: Precision) -> Block:
        return _product(*(part.blocks(precision) for part in self._parts))

    def among(self, indices: Array, precision: Precision) -> Block:
        return _product(*(part.among(indices, precision) for part in self._parts))


def _product(first: Block, second: Block) -> Block:
    def block(rows: Rows, columns: Rows) -> Array:
        entries = densify(first(rows, columns))
        return entries * move_like(densify(second(rows, columns)), entries)

    return block
