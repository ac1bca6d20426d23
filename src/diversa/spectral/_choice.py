"""The choice of solver, by shape alone, so that the same call gives the same number."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import Array, Precision, is_tensor, no_autocast, precision_of
from diversa._errors import InputError
from diversa.kernels._base import Features, Similarity
from diversa.spectral import _covariance, _dense, _lanczos, _order_two
from diversa.spectral._result import Spectrum
from diversa.spectral._scores import Eigenvalues, OrderTwo, Scores

METHODS = ("auto", "covariance", "dense", "lanczos")
# The side of the largest matrix that "auto" decomposes by choice: a few seconds' work.
EXACT_SIDE = 4096
# The same where no estimate will do: a minute or two.
FALLBACK_SIDE = 12_000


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

    @classmethod
    def exactly(cls, q: float) -> "Request":
        """One checked order, by the cheapest method that is exact."""
        return cls((q,), "auto", None, 0.01, 0, exact=True)

    @classmethod
    def checked(cls, qs: Any, method: Any, truncate: Any, rtol: Any, rng: Any) -> "Request":
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
        if truncate is not None:
            if not isinstance(truncate, Integral) or int(truncate) < 1:
                raise InputError(f"truncate must be a whole number from 1, not {truncate!r}.")
            if method == "lanczos":
                raise InputError(
                    "truncate needs the top eigenvalues exactly, which Lanczos does not promise. "
                    'Use method="auto".'
                )
        rtol = _checks.positive(rtol, "rtol")
        if rtol >= 1:
            raise InputError(f"rtol is {rtol:g}, but it is a share of the score: 0.01 is 1%.")
        if not (type(rng) is int and rng >= 0):
            try:
                rng = np.random.default_rng(rng)
            except (TypeError, ValueError):
                raise InputError(
                    f"rng must be a seed of 0 or more, or a NumPy Generator, not {rng!r}."
                ) from None
        return cls(_checks.orders(qs), method, truncate and int(truncate), rtol, rng)

    def precision(self, own: Precision) -> Precision:
        """Under order 1 the smallest eigenvalues count, and float32 loses them."""
        return "float64" if min(self.qs) < 1 else own


def solve(
    similarity: Similarity, request: Request, samples: Any, *, only_qs: bool = False
) -> Spectrum:
    """``only_qs`` says that no other order will be asked for, so eigenvalues may be skipped."""
    with no_autocast(similarity.data):
        method, scores = _run(similarity, request, only_qs)
    spectrum = Spectrum(
        method=method,
        exact=scores.exact,
        n_samples=similarity.n,
        kernel=similarity.kernel,
        ceiling=similarity.ceiling,
        _scores=scores,
        _rtol=request.rtol,
        _like=_output_like(samples if is_tensor(samples) else similarity.data),
    )
    return truncated(spectrum, request.truncate)


def truncated(spectrum: Spectrum, count: int | None) -> Spectrum:
    scores = spectrum._scores
    if count is None or not isinstance(scores, Eigenvalues):
        return spectrum
    return replace(spectrum, ceiling=min(spectrum.ceiling, count), _scores=scores.truncated(count))


def _run(similarity: Similarity, request: Request, only_qs: bool) -> tuple[str, Scores]:
    _check_method(similarity, request.method)
    exact, side = "dense", similarity.n
    if isinstance(similarity, Features) and similarity.dim <= similarity.n:
        exact, side = "covariance", similarity.dim
    method = request.method
    # A user's matrix goes through a solver even at order 2, to be checked for negative eigenvalues.
    squares_do = set(request.qs) == {2} and not request.truncate and not similarity.stored
    if squares_do and (only_qs or (method == "auto" and side > EXACT_SIDE)):
        return "pairwise", OrderTwo(_order_two.sum_of_squares(similarity, similarity.precision))
    if method == "auto":
        must_be_exact = request.exact or similarity.differentiable or request.truncate
        method = exact if side <= EXACT_SIDE or must_be_exact else "lanczos"
    if method == "lanczos":
        try:
            rng = np.random.default_rng(request.rng)
            return method, _lanczos.solve(similarity, request.qs, request.rtol, rng)
        except _lanczos.NotEstimable as error:
            if request.method == "lanczos" or side > FALLBACK_SIDE:
                raise InputError(str(error)) from None
            method = exact
    if method == "covariance" and isinstance(similarity, Features):
        return method, _covariance.solve(similarity, request.precision(similarity.precision))
    return method, _dense.solve(similarity)


def _check_method(similarity: Similarity, method: str) -> None:
    if method == "covariance" and not isinstance(similarity, Features):
        raise InputError(
            f"the covariance solver needs the cosine kernel, not the {similarity.kernel.name} "
            'kernel. Use method="auto".'
        )
    if method == "lanczos" and similarity.differentiable:
        raise InputError(
            "the tensor needs gradients, and a Lanczos estimate has none. "
            'Use method="auto", or detach the tensor.'
        )


def _output_like(x: Array) -> Array:
    if not is_tensor(x):
        return None
    import torch

    return torch.empty(0, dtype=getattr(torch, precision_of(x)), device=x.device)
