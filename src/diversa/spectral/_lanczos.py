"""The Lanczos solver: refine an estimate until it meets the tolerance, or say that it cannot."""

import math
from contextlib import ExitStack, suppress

import numpy as np

from diversa._core import _memory, _progress, _threads
from diversa._core._arrays import EPSILON, ITEMSIZE, Precision, trusted
from diversa._core._errors import InputError, argument, message
from diversa.kernels._similarity import Features, Similarity
from diversa.spectral._krylov import Krylov
from diversa.spectral._operators import Operator, Tiles, of_features
from diversa.spectral._quadrature import LOWEST_ORDER, Estimate
from diversa.spectral._scores import check_semidefinite, cutoff

# More steps shrink the quadrature's error; a wider block shrinks the sampling error.
WIDTHS = (32, 128, 512)
_FIRST_STEPS = 6
_FIRST_COSTLY_STEPS = 4
# Beside the tiles of wide rows, more vectors cost little and save passes. Guesses at the leading
# eigenvectors save more than further probes would. A small matrix is computed only once anyway.
_WIDE_ROWS, _SMALL_SIDE = 128, 8192
# The eigenvalues that slow the quadrature down grow in number with the rows, and so do the guesses.
_ROWS_PER_GUESS, _FEWEST_GUESSES, _MOST_GUESSES = 210, 48, 128
# Steps also shrink the sampling error, as more eigenvalues converge. Widen only after this many.
_PATIENCE = 18
_COSTLY_SIDE = 20_000
_USUAL_PASSES = 8
_SIGNS = np.array([-1.0, 1.0])
MOST_VECTORS = 3072
_USUAL_VECTORS, _STEP_VECTORS = 800, 1200


class NotEstimable(InputError):
    """No estimate can give what was asked, though an exact solver could."""


class _NeedsFloat64(Exception):
    """Eigenvalues that matter are as small as float32's round-off of the largest."""


def solve(
    similarity: Similarity, qs: tuple[float, ...], rtol: float, rng: "np.random.Generator"
) -> Estimate:
    precision = trusted(_precision(similarity, qs, rtol), similarity.data)
    with suppress(_NeedsFloat64):
        return _refine(similarity, qs, rtol, rng, precision)
    return _refine(similarity, qs, rtol, rng, "float64")


def _refine(
    similarity: Similarity,
    qs: tuple[float, ...],
    rtol: float,
    rng: "np.random.Generator",
    precision: Precision,
) -> Estimate:
    is_tall = isinstance(similarity, Features) and similarity.dim <= similarity.n
    way_out = message("{--method:covariance}" if is_tall else "{--method:dense}")
    if min(qs) < LOWEST_ORDER:
        raise NotEstimable(
            f"q={min(qs):g} cannot be estimated: under order {LOWEST_ORDER}, the score rests on "
            "eigenvalues too small for Lanczos to resolve. "
            + message("Use {way_out}, which is exact, or a higher order.", way_out=way_out)
        )
    clock = _Clock()
    matrix, tiles = _operator(similarity, precision, clock, with_squares=2 in qs)
    # Where a pass costs far more than the interval, none is made without looking at it first.
    costly = tiles is not None and similarity.n > _COSTLY_SIDE
    guessed = _guess_count(similarity) if tiles else 0
    best = np.inf
    with ExitStack() as stack:
        if tiles:
            stack.callback(tiles.leave, math.inf)  # or they would wait for the garbage collector
        if similarity.threaded:
            # Products run on our own threads. BLAS's would spin between their turns and take cores.
            stack.enter_context(_threads.workers())
        for width in WIDTHS:
            guesses = tiles.guesses(guessed, rng) if tiles and guessed else None
            krylov = Krylov(matrix, rng.choice(_SIGNS, (width, matrix.size)), guesses)
            steps = _FIRST_COSTLY_STEPS if costly or guessed else _FIRST_STEPS
            most = MOST_VECTORS // (width + guessed)
            while True:
                _make_room(krylov, tiles, steps, width + guessed, costly)
                clock.later = tiles.later_cost(width + guessed) if tiles else 1
                while krylov.steps < steps and not krylov.exhausted:
                    clock.show(0)
                    krylov.step()
                    clock.passes += 1
                estimate = _estimate(krylov, matrix, similarity, qs, rtol)
                margin, worst = max((estimate.at(q).margin, q) for q in qs)
                if margin <= rtol:
                    return estimate
                if precision == "float32" and estimate.drowned_sum(worst) > rtol / 2:
                    raise _NeedsFloat64
                best = min(best, margin)
                widen = krylov.exhausted or (steps >= _PATIENCE and estimate.lacks_probes(worst))
                if widen or steps == most:
                    break
                clock.expect(_next_steps(steps, margin / rtol) - steps, best, rtol)
                steps = min(steps + 1 if costly else _next_steps(steps, margin / rtol), most)
            if not widen and width == WIDTHS[0]:
                break  # it is short of steps, and a wider block would get fewer
    raise NotEstimable(
        message(
            "the estimate at q={q:g} came within {best:.2g}% at best, and {rtol} asks for "
            "{asked:.2g}%. Raise {rtol}, or use {way_out}, which is exact.",
            q=worst,
            best=100 * best,
            asked=100 * rtol,
            rtol=argument("rtol"),
            way_out=way_out,
        )
    )


class _Clock:
    """Progress in passes over the matrix, of as many as the last interval suggests."""

    def __init__(self) -> None:
        self.passes, self._expected, self._stage = 0, _USUAL_PASSES, _progress.ESTIMATING
        #: The time of a later pass over that of the first, which computes every tile.
        self.later = 1.0

    def expect(self, more: int, margin: float, rtol: float) -> None:
        self._expected = self.passes + more
        self._stage = f"{_progress.ESTIMATING}: within {margin:.1%}, aiming for {rtol:.1%}"
        self.show(0)

    def show(self, share: float) -> None:
        passes = self.passes + share, max(self._expected, self.passes + 1)
        _progress.report(self._stage, *(min(p, 1) + max(p - 1, 0) * self.later for p in passes))


def _operator(
    similarity: Similarity, precision: Precision, clock: _Clock, *, with_squares: bool
) -> tuple[Operator, Tiles | None]:
    if isinstance(similarity, Features):
        return of_features(similarity, precision, with_squares=with_squares), None
    tiles = Tiles(similarity, precision, clock.show)
    return tiles.operator, tiles


def _make_room(krylov: Krylov, tiles: Tiles | None, steps: int, width: int, costly: bool) -> None:
    """Share the memory between the tiles and a basis of so many steps.

    Few estimates need a large basis, so the tiles give way only once it comes to that.
    """
    if tiles:
        size, precision = tiles.operator.size, tiles.operator.precision
        is_usual = steps * width <= _USUAL_VECTORS
        vectors, each = _USUAL_VECTORS if is_usual else MOST_VECTORS, size * ITEMSIZE[precision]
        # Beside the basis: its copy while it grows, or the blocks of one step.
        beside = _STEP_VECTORS if costly or is_usual else MOST_VECTORS
        tiles.leave((min(vectors, size) + min(beside, size)) * each)
        if costly and _memory.fits(vectors * each):
            steps = vectors // width  # growing it step by step would take twice the room
    krylov.reserve(steps - krylov.steps)


def _guess_count(similarity: Similarity) -> int:
    """There are none unless a tile takes far longer to compute than to apply."""
    is_wide = not similarity.from_user and similarity.row_entries >= _WIDE_ROWS
    if not is_wide or similarity.n <= _SMALL_SIDE:
        return 0
    count = 16 * math.ceil(similarity.n / _ROWS_PER_GUESS / 16)  # BLAS works in sixteens
    return min(max(count, _FEWEST_GUESSES), _MOST_GUESSES)


def _precision(similarity: Similarity, qs: tuple[float, ...], rtol: float) -> Precision:
    """float32 wherever its round-off is far inside the tolerance, as it halves time and memory."""
    # Past 100,000 rows, ordinary eigenvalues are as small as the round-off of the largest.
    if min(qs) < 1 or rtol < 1e-3 or similarity.n > 100_000:
        return "float64"
    # The user's entries are used as they come, and order 2 is exact in the input's own precision.
    return similarity.precision if similarity.from_user or 2 in qs else "float32"


def _next_steps(steps: int, excess: float) -> int:
    """When to compute the interval next, which costs two small eigendecompositions.

    The interval shrinks at least as the square of the steps.
    """
    return math.ceil(steps * min(max(math.sqrt(excess), 1.1), 1.5))


def _estimate(
    krylov: Krylov, matrix: Operator, similarity: Similarity, qs: tuple[float, ...], rtol: float
) -> Estimate:
    zero = cutoff("float64", matrix.size, 1) + similarity.storage_noise(matrix.size, 1)
    estimate = Estimate.of(krylov, matrix, zero, qs, rtol)
    if similarity.from_user:
        epsilon = max(similarity.epsilon, EPSILON[matrix.precision])
        check_semidefinite(estimate.negative_mass, matrix.size, epsilon)
    return estimate
