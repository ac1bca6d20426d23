"""The Lanczos solver: refine an estimate until it meets the tolerance, or say that it cannot."""

from collections.abc import Iterator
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
# The steps after which the interval is computed, which costs two small eigendecompositions.
_CHECKS = (6, 9, 12, 15, 19, 24, 32, 44, 64, 96)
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
            for estimate, steps in _refinements(similarity, matrix, width, rng):
                margin, worst = max((estimate.at(q).margin, q) for q in qs)
                if margin <= rtol:
                    return estimate
                best = min(best, margin)
                _progress.report(f"Estimating: within {best:.1%}, aiming for {rtol:.1%}")
                if steps >= 19 and width < WIDTHS[-1] and _needs_more_probes(estimate, worst):
                    break
            else:
                if steps >= _CHECKS[-1]:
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


def _refinements(
    similarity: Similarity, matrix: Operator, width: int, rng: np.random.Generator
) -> Iterator[tuple[Estimate, int]]:
    """Ever better estimates from one block of probes, with the steps that each took."""
    size = matrix.size
    krylov = None
    for steps in _CHECKS:
        if steps * width > MOST_VECTORS or (krylov and krylov.exhausted):
            return
        if on_host(matrix.like):
            _memory.require(
                2 * min(steps * width, size) * size * ITEMSIZE[matrix.precision],
                f"refining the estimate with {steps * width:,} vectors of length {size:,}",
                "Raise rtol, or score a random sample.",
            )
        krylov = krylov or Krylov(matrix, rng.choice(np.array([-1.0, 1.0]), (width, size)))
        krylov.advance(steps - krylov.steps)
        zero = cutoff("float64", size, 1) + similarity.storage_noise(size, 1)
        estimate = Estimate.of(krylov, matrix, zero)
        if similarity.stored:
            epsilon = max(storage_epsilon(similarity.data), EPSILON[matrix.precision])
            check_semidefinite(estimate.negative_mass, size, epsilon)
        yield estimate, krylov.steps


def _needs_more_probes(estimate: Estimate, q: float) -> bool:
    if q > 8:
        return False
    errors = estimate.errors(q)
    return errors.sampling > 2 * errors.quadrature
