"""The Lanczos solver: refine an estimate until it meets the tolerance, or say that it cannot."""

import math
from contextlib import nullcontext

import numpy as np

from diversa import _memory, _progress, _threads
from diversa._arrays import EPSILON, ITEMSIZE, Precision, on_host, storage_epsilon
from diversa._errors import InputError
from diversa.kernels._base import Features, Similarity
from diversa.spectral._krylov import Krylov
from diversa.spectral._operators import Operator, operator
from diversa.spectral._quadrature import LOWEST_ORDER, Estimate
from diversa.spectral._scores import check_semidefinite, cutoff

# More steps shrink the quadrature's error; a wider block shrinks the sampling error.
WIDTHS = (32, 128, 512)
_FIRST_STEPS = 6
# Steps also shrink the sampling error, as more eigenvalues converge. Widen only after this many.
_PATIENCE = 18
_SIGNS = np.array([-1.0, 1.0])
MOST_VECTORS = 3072


class NotEstimable(InputError):
    """No estimate can give what was asked, though an exact solver could."""


def solve(
    similarity: Similarity, qs: tuple[float, ...], rtol: float, rng: np.random.Generator
) -> Estimate:
    way_out = 'method="covariance"' if _is_tall(similarity) else 'method="dense"'
    if min(qs) < LOWEST_ORDER:
        raise NotEstimable(
            f"q={min(qs):g} cannot be estimated: under order {LOWEST_ORDER}, the score rests on "
            f"eigenvalues too small for Lanczos to resolve. Use {way_out}, which is exact, or a "
            "higher order."
        )
    precision = _precision(similarity, qs, rtol)
    matrix = operator(similarity, precision, with_squares=2 in qs)
    best = np.inf
    # Tiles run on our own threads. BLAS's would spin between their turns and take the cores.
    tiled = similarity.threaded and not isinstance(similarity, Features)
    with _threads.borrow_blas_threads() if tiled else nullcontext():
        for width in WIDTHS:
            krylov, steps, most = None, _FIRST_STEPS, MOST_VECTORS // width
            while True:
                _require_room(matrix, steps * width)
                krylov = krylov or Krylov(matrix, rng.choice(_SIGNS, (width, matrix.size)))
                krylov.advance(steps - krylov.steps)
                estimate = _estimate(krylov, matrix, similarity)
                margin, worst = max((estimate.at(q).margin, q) for q in qs)
                if margin <= rtol:
                    return estimate
                best = min(best, margin)
                _progress.report(f"Estimating: within {best:.1%}, aiming for {rtol:.1%}")
                widen = krylov.exhausted or (steps >= _PATIENCE and estimate.lacks_probes(worst))
                if widen or steps == most:
                    break
                steps = min(_next_steps(steps, margin / rtol), most)
            if not widen and width == WIDTHS[0]:
                break  # it is short of steps, and a wider block would get fewer
    raise NotEstimable(
        f"the estimate at q={worst:g} came within {100 * best:.2g}% at best, and rtol asks for "
        f"{100 * rtol:.2g}%. Raise rtol, or use {way_out}, which is exact."
    )


def _is_tall(similarity: Similarity) -> bool:
    return isinstance(similarity, Features) and similarity.dim <= similarity.n


def _precision(similarity: Similarity, qs: tuple[float, ...], rtol: float) -> Precision:
    """float32 wherever its round-off is far inside the tolerance, as it halves time and memory."""
    # Past 100,000 rows, ordinary eigenvalues are as small as the round-off of the largest.
    if min(qs) < 1 or rtol < 1e-3 or similarity.n > 100_000:
        return "float64"
    # A stored matrix is used in place, and order 2 is exact in the input's own precision.
    return similarity.precision if similarity.stored or 2 in qs else "float32"


def _next_steps(steps: int, excess: float) -> int:
    """When to compute the interval next, which costs two small eigendecompositions.

    The interval shrinks at least as the square of the steps.
    """
    return math.ceil(steps * min(max(math.sqrt(excess), 1.1), 1.5))


def _require_room(matrix: Operator, vectors: int) -> None:
    if on_host(matrix.like):
        _memory.require(
            2 * min(vectors, matrix.size) * matrix.size * ITEMSIZE[matrix.precision],
            f"refining the estimate with {vectors:,} vectors of length {matrix.size:,}",
            "Raise rtol, or score a random sample.",
        )


def _estimate(krylov: Krylov, matrix: Operator, similarity: Similarity) -> Estimate:
    zero = cutoff("float64", matrix.size, 1) + similarity.storage_noise(matrix.size, 1)
    estimate = Estimate.of(krylov, matrix, zero)
    if similarity.stored:
        epsilon = max(storage_epsilon(similarity.data), EPSILON[matrix.precision])
        check_semidefinite(estimate.negative_mass, matrix.size, epsilon)
    return estimate
