"""Block Lanczos: an orthonormal basis for Z, AZ, AAZ, ..., and A as seen in that basis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diversa._core import _memory, _threads
from diversa._core._arrays import (
    EPSILON,
    ITEMSIZE,
    Array,
    cast,
    has_device,
    move_like,
    namespace,
    on_host,
    slices,
    take,
    to_numpy,
)
from diversa._core._errors import argument, message
from diversa.spectral._operators import Operator

_RUN = 1024


class Stage(NamedTuple):
    """What is known of A after some steps."""

    #: V A V', for the basis V of the blocks that A has been applied to.
    projection: Array
    #: The part of A that leads from the last of those blocks out of the basis.
    coupling: Array


class Krylov:
    """Vectors stay on the operator's device. The small matrices are NumPy float64.

    ``guesses`` at leading eigenvectors, of about the probes' length, may join the first block.

    Attributes
    ----------
    start
        The probes Z in the coordinates of the first block, a column each.
    stage, previous
        After the last step, and after the one before.
    """

    def __init__(self, operator: Operator, probes: Array, guesses: Array = None) -> None:
        self._operator = operator
        self._xp = namespace(operator.like)
        self._epsilon = EPSILON[operator.precision]
        probes = self._on_device(probes)
        self._basis = probes[:0, :]
        first = probes if guesses is None else self._xp.concat([probes, guesses])
        self._next = self._orthonormal(first, self._basis, noise=1e-3)
        self.start = _small(_inner(self._next, probes))
        self.stage = self.previous = Stage(np.zeros((0, 0)), np.zeros((0, 0)))
        self.steps = 0

    @property
    def size(self) -> int:
        """The number of vectors that A has been applied to."""
        return len(self.stage.projection)

    @property
    def exhausted(self) -> bool:
        """Whether A leads nowhere new, so that more steps would add nothing."""
        return not self._next.shape[0]

    @property
    def has_narrowed(self) -> bool:
        """Whether directions were dropped as round-off, with more of the space still to see."""
        seen = self.size + self._next.shape[0]
        return bool(self._next.shape[0] < len(self.start) and seen < self._operator.size)

    def reserve(self, steps: int) -> None:
        """Make room in the basis for this many more steps."""
        size, length, width = self.size, self._operator.size, self._next.shape[0]
        room = min(size + steps * width, length + width)
        if room <= self._basis.shape[0]:
            return
        if on_host(self._next):
            _memory.require(
                room * length * ITEMSIZE[self._operator.precision],
                f"refining the estimate with {room:,} vectors of length {length:,}",
                "Raise "
                + argument("rtol")
                + message(", or use {--truncate:1000}, which takes less."),
            )
        basis = self._xp.empty((room, length), dtype=self._next.dtype, device=self._next.device)
        basis[:size, :] = take(self._basis, slice(0, size))
        self._basis = basis

    def step(self) -> None:
        old = self.size
        size = old + self._next.shape[0]
        self._basis[old:size, :] = self._next
        basis = self._basis[:size, :]
        image = self._operator.times(self._next)
        # In exact arithmetic, only the last two blocks overlap with the image.
        recent = len(self.previous.projection)
        overlaps = _inner(image, basis[recent:, :])
        residual = image - _combined(overlaps, basis[recent:, :])
        # Round-off brings the others back. A second, small projection takes them out and corrects
        # the overlaps. Without it, a dominant eigenvalue's round-off would drown the small ones.
        again = _inner(residual, basis)
        residual -= _combined(again, basis)
        rows = _small(again)
        rows[:, recent:] += _small(overlaps)
        rows[:, old:] = (rows[:, old:] + rows[:, old:].T) / 2
        projection = np.block([[self.stage.projection, rows[:, :old].T], [rows]])
        noise = 4 * self._epsilon * float(np.abs(projection).max())
        self._next = self._orthonormal(residual, basis, noise)
        coupling = _small(_inner(self._next, residual))
        self.previous, self.stage = self.stage, Stage(projection, coupling)
        self.steps += 1

    def _orthonormal(self, block: Array, basis: Array, noise: float) -> Array:
        """An orthonormal block with the same span, less the directions that are only noise.

        It whitens twice by the Gram matrix: all matrix products, and unlike Cholesky, safe
        when the block has lost rank.
        """
        lengths, directions = _principal_axes(block)
        floor = max(noise, 1e-6 * lengths[-1])  # a Gram matrix resolves nothing smaller
        block = _combined(self._on_device(directions / np.maximum(lengths, floor)[:, None]), block)
        if lengths[0] < 1e-2 * lengths[-1] or lengths[0] < 1e3 * noise:
            # Scaling up has magnified what was left of the basis.
            block -= _combined(_inner(block, basis), basis)
        lengths, directions = _principal_axes(block)
        kept = lengths > max(noise / floor / 4, self._epsilon**0.33)
        return _combined(self._on_device(directions[kept] / lengths[kept, None]), block)

    def _on_device(self, x: Array) -> Array:
        return move_like(cast(x, self._operator.precision), self._operator.like)


def _principal_axes(block: Array) -> tuple[Array, Array]:
    """The block's singular values, ascending, and its left singular vectors as rows."""

    def gram(run: slice) -> Array:
        part = cast(block[:, run], "float64")
        return part @ part.T

    squares, vectors = np.linalg.eigh(to_numpy(sum(_over_runs(gram, block))))
    return np.sqrt(np.maximum(squares, 0)), vectors.T


def _inner(a: Array, b: Array) -> Array:
    return sum(_over_runs(lambda run: a[:, run] @ b[:, run].T, a))


def _combined(coefficients: Array, vectors: Array) -> Array:
    if has_device(vectors):
        return coefficients @ vectors
    result = np.empty((len(coefficients), vectors.shape[1]), vectors.dtype)
    _over_runs(lambda run: np.matmul(coefficients, vectors[:, run], out=result[:, run]), vectors)
    return result


def _over_runs(work: Callable[[slice], Array], vectors: Array) -> list[Array]:
    """Work on runs of the vectors' entries. Our threads do it, since they hold BLAS's meanwhile."""
    length = vectors.shape[1]
    is_cut = not has_device(vectors) and length >= 4 * _RUN
    runs = slices(length, max(_RUN, -(-length // 32)) if is_cut else length)
    return _threads.for_each(work, runs, threaded=True)


def _small(x: Array) -> Array:
    return to_numpy(x).astype(np.float64)
