"""The choice of solver, by shape alone, so that the same call gives the same number."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diversa._core import _checks, _memory
from diversa._core._arrays import (
    Array,
    Precision,
    is_tensor,
    no_autocast,
    precision_of,
    to_numpy,
    trusted,
)
from diversa._core._errors import InputError, argument, message, message_of
from diversa.kernels._base import Kernel
from diversa.kernels._similarity import Features, Similarity
from diversa.spectral import _exact, _lanczos, _nystrom, _trend
from diversa.spectral._result import Spectrum
from diversa.spectral._scores import Eigenvalues, OrderTwo, Scores
from diversa.spectral._trend import Trend
from diversa.spectral.sampled import _solver as _sampled
from diversa.spectral.sampled._source import Source

METHODS = ("auto", "covariance", "dense", "lanczos", "sampled", "nystrom")
# The side of the largest matrix that "auto" decomposes by choice: a few seconds' work.
EXACT_SIDE = 4096
# The same where no estimate will do: a minute or two.
FALLBACK_SIDE = 12_000
# The most samples whose pairs "auto" compares again and again: hours on a laptop.
LANCZOS_SIDE = 500_000
_FEWEST_LANDMARKS = 1024
_RTOL = 0.01
# For each entry of a matrix whose eigenvectors are found.
_EIGENVECTOR_BYTES = 48
_USE_AUTO = message("Use {--method:auto}.")


@dataclass(frozen=True)
class Request:
    """What was asked of the solvers, checked."""

    qs: tuple[float, ...]
    method: str
    truncate: int | None
    rtol: float
    rng: Any
    #: Whether "auto" must not estimate, whatever the size.
    exact: bool = False
    landmarks: int | None = None
    #: Whether ``rtol`` was named. The default is Lanczos's, which sampling seldom reaches.
    has_rtol: bool = False

    @classmethod
    def exactly(cls, q: float) -> "Request":
        """One checked order, by the cheapest method that is exact."""
        return cls((q,), "auto", None, _RTOL, 0, exact=True)

    @classmethod
    def auto(cls, qs: Any, rtol: float | None = None) -> "Request":
        """These orders, with the defaults of ``dv.spectrum``."""
        return cls.checked(qs, "auto", None, rtol, 0)

    @classmethod
    def checked(
        cls, qs: Any, method: Any, truncate: Any, rtol: Any, rng: Any, landmarks: Any = None
    ) -> "Request":
        _checks.one_of(method, argument("method"), METHODS)
        if truncate is None and (method == "nystrom" or landmarks is not None):
            raise InputError(
                message(
                    "the Nyström solver finds only the top eigenvalues, so it gives only the "
                    "truncated score. Add {--truncate:1000}, or another number of them."
                )
            )
        if truncate is not None:
            truncate = _checks.whole(truncate, argument("truncate"))
            if method in ("lanczos", "sampled"):
                raise InputError(
                    argument("truncate")
                    + f" needs the top eigenvalues exactly, which {method} does not promise. "
                    + _USE_AUTO
                )
        has_rtol = rtol is not None
        rtol = _checks.positive(rtol, argument("rtol")) if has_rtol else _RTOL
        if rtol >= 1:
            raise InputError(
                argument("rtol") + f" is {rtol:g}, but it is a share of the score: 0.01 is 1%."
            )
        if not (type(rng) is int and rng >= 0):
            rng = _checks.generator(rng)
        if landmarks is not None and method not in ("auto", "nystrom"):
            raise InputError(
                argument("landmarks")
                + message(" belongs to {--method:nystrom}. Drop it for {--method:{m}}.", m=method)
            )
        if landmarks is not None:
            landmarks = _checks.whole(landmarks, argument("landmarks"), truncate)
        qs = _checks.orders(qs)
        return cls(qs, method, truncate, rtol, rng, landmarks=landmarks, has_rtol=has_rtol)

    def precision(self, of_samples: Precision) -> Precision:
        """Under order 1 the smallest eigenvalues count, and float32 loses them."""
        return "float64" if min(self.qs) < 1 else of_samples


def solve(
    similarity: Similarity, request: Request, samples: Any, *, only_qs: bool = False
) -> Spectrum:
    """``only_qs`` says that no other order will be asked for, so eigenvalues may be skipped."""
    like = _output_like(samples if is_tensor(samples) else similarity.data)
    with no_autocast(similarity.data):
        if similarity.kernel.approximates:
            method, scores = _run_fourier(similarity, request)
        elif (method := _choose(similarity, request, only_qs)) == "sampled":
            similarity.check_rows()  # or a bad one would be counted among the drawn rows
            found = sampled(Source.of(similarity), similarity.kernel, similarity.ceiling, request)
            return replace(found, _like=like)
        else:
            method, scores = _run(method, similarity, request)
    rtol = request.rtol if method == "lanczos" and not isinstance(scores, Trend) else math.inf
    return truncated(_spectrum(similarity, method, scores, rtol, like), request.truncate)


def with_entropies(similarity: Similarity) -> tuple[Spectrum, Array] | None:
    """The spectrum and each sample's part of its entropy, if one dense solution gives both."""
    method, side = exact_method(similarity)
    is_cheap = side <= EXACT_SIDE and _memory.within_budget(_EIGENVECTOR_BYTES * side**2)
    if method != "dense" or not is_cheap or similarity.kernel.approximates:
        return None
    scores, entropies = _exact.solve_with_entropies(similarity)
    return _spectrum(similarity, method, scores, math.inf, _output_like(similarity.data)), entropies


def _spectrum(
    similarity: Similarity, method: str, scores: Scores, rtol: float, like: Array
) -> Spectrum:
    return Spectrum(
        method=method,
        exact=scores.exact,
        n_samples=similarity.n,
        kernel=similarity.kernel,
        ceiling=similarity.ceiling,
        _scores=scores,
        _rtol=rtol,
        _like=like,
    )


def sampled(source: Source, kernel: Kernel, ceiling: int, request: Request) -> Spectrum:
    rtol = request.rtol if request.has_rtol else None
    estimate = _sampled.solve(source, request.qs, rtol, np.random.default_rng(request.rng))
    # The solver has said it if an order that was asked for falls short.
    margins = [estimate.at(q).margin for q in request.qs]
    return Spectrum(
        method="sampled",
        exact=False,
        n_samples=len(source.weights),
        kernel=kernel,
        ceiling=ceiling,
        _scores=estimate,
        _rtol=max(rtol or _sampled.TOLERANCE, *margins),
    )


def truncated(spectrum: Spectrum, count: int | None) -> Spectrum:
    if count is None:
        return spectrum
    scores = spectrum._scores
    if spectrum.method != "nystrom" and isinstance(scores, Eigenvalues | Trend):
        scores = scores.truncated(count)
    return replace(spectrum, ceiling=min(spectrum.ceiling, count), _scores=scores)


def _choose(similarity: Similarity, request: Request, only_qs: bool) -> str:
    _check_method(similarity, request.method)
    exact, side = exact_method(similarity)
    # A user's matrix goes through a solver even at order 2, to be checked for negative eigenvalues.
    squares_do = set(request.qs) == {2} and not request.truncate and not similarity.from_user
    per_entry = _exact.dense_bytes(similarity) if exact == "dense" else _exact.COVARIANCE_BYTES
    fits = _memory.within_budget(per_entry * side**2)
    cheap = fits and side <= (FALLBACK_SIDE if request.truncate else EXACT_SIDE)
    if request.method == "sampled":
        present = np.count_nonzero(to_numpy(similarity.proportions()))
        return "sampled" if present > _sampled.FEWEST_ROWS else exact
    if squares_do and (only_qs or (request.method == "auto" and not cheap)):
        return "pairwise"
    if request.method != "auto":
        return request.method
    if cheap or request.exact or similarity.differentiable:
        return exact
    if request.truncate:
        return "nystrom" if 2 * _landmarks(request) < side else exact
    return "sampled" if side > LANCZOS_SIDE and not isinstance(similarity, Features) else "lanczos"


def exact_method(similarity: Similarity) -> tuple[str, int]:
    """The cheaper exact method, and the side of its matrix."""
    if isinstance(similarity, Features) and similarity.dim <= similarity.n:
        return "covariance", similarity.dim
    return "dense", similarity.n


def _landmarks(request: Request) -> int:
    return request.landmarks or max(2 * (request.truncate or 0), _FEWEST_LANDMARKS)


def _run(method: str, similarity: Similarity, request: Request) -> tuple[str, Scores]:
    precision = _precision(similarity, request)
    if method == "pairwise":
        return method, OrderTwo(_exact.sum_of_squares(similarity, precision))
    if method == "nystrom" and request.truncate:
        precision = trusted(request.precision("float32"), similarity.data)
        rng, count = np.random.default_rng(request.rng), _landmarks(request)
        return method, _nystrom.solve(similarity, request.truncate, count, precision, rng)
    if method == "lanczos":
        try:
            rng = np.random.default_rng(request.rng)
            return method, _lanczos.solve(similarity, request.qs, request.rtol, rng)
        except _lanczos.NotEstimable as error:
            method, side = exact_method(similarity)
            if request.method == "lanczos" or side > FALLBACK_SIDE:
                raise InputError(message_of(error)) from None
    if method == "covariance" and isinstance(similarity, Features):
        return method, _exact.solve_covariance(similarity, precision)
    return method, _exact.solve_dense(similarity)


def _run_fourier(features: Any, request: Request) -> tuple[str, Scores]:
    if request.method in ("nystrom", "sampled"):
        raise InputError(
            f"{features.kernel.name} features are an approximation already. " + _USE_AUTO
        )
    request, precision = replace(request, exact=True), _precision(features, request)
    method = _choose(features, request, False)
    if method == "covariance":
        matrix = _exact.covariance(features, precision, stage="Multiplying rows")
        scores: Scores = _exact.solve_covariance(features, precision, matrix)
        of_frequencies = _trend.from_covariance(matrix, precision, features.n)
    else:
        method, scores = _run(method, features, request)

        def of_frequencies(some: slice) -> Scores:
            fewer = features.with_frequencies(some)
            return _run(_choose(fewer, request, False), fewer, request)[1]

    return method, _trend.approximation(scores, of_frequencies, features.dim, features.n)


def _precision(similarity: Similarity, request: Request) -> Precision:
    return trusted(request.precision(similarity.precision), similarity.data)


def _check_method(similarity: Similarity, method: str) -> None:
    if method == "covariance" and not isinstance(similarity, Features):
        raise InputError(
            f"the covariance solver needs the cosine kernel, not the {similarity.kernel.name} "
            "kernel. " + _USE_AUTO
        )
    if method in ("lanczos", "sampled", "nystrom") and similarity.differentiable:
        raise InputError(
            "the tensor needs gradients, and an estimate has none. "
            + message("Use {--method:auto}, or detach the tensor.")
        )


def _output_like(x: Array) -> Array:
    if not is_tensor(x):
        return None
    import torch

    return torch.empty(0, dtype=getattr(torch, precision_of(x)), device=x.device)
