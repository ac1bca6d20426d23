"""Conditional, information and quality-weighted Vendi scores.

The conditional score divides by the conditions' own. Where prompts are alike but not identical, as
under a template, it credits a generator for answering different prompts differently.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, converted_like, is_tensor, move_like, scalar, to_numpy
from diversa._core._display import rounded
from diversa._core._errors import EstimateWarning, InputError, argument, message, warn
from diversa._core._labels import group_rows, warn_of_spelling_variants
from diversa.data.dataset._binding import bind
from diversa.kernels._resolve import KernelLike, similarity_of
from diversa.kernels._samples import first_copies
from diversa.kernels._similarity import Product, Similarity
from diversa.kinds.text._tokens import holds_text
from diversa.spectral._choice import Request, solve
from diversa.spectral._result import Spectrum, is_estimate, score_at

# One prompt's embeddings may differ by round-off. Conditions this similar count as identical,
# provided that there are few enough to compare them all.
_SAME, _MOST_MERGED = 1 - 1e-6, 4096
# A conditional score of over this many times the score within conditions gets a warning.
_OVERSTATED = 1.1


class WithinConditions(NamedTuple):
    """By order, the weighted geometric mean of the scores of the conditions that repeat."""

    scores: dict[float, float]
    exact: bool
    n_conditions: int
    #: The share of the samples' weight that those conditions have.
    share: float

    def caveat(self, q: float, conditional: float) -> str | None:
        if conditional <= _OVERSTATED * self.scores[q]:
            return None
        return (
            f"the score within identical conditions is {rounded(self.scores[q])}. The conditional "
            f"score of {rounded(conditional)} is higher because it also counts the differences "
            "between the outputs of conditions that are alike, such as prompts of one template."
        )


def within_conditions(
    similarity: Similarity, given: Similarity, request: Request
) -> WithinConditions | None:
    """The score within conditions, or None unless most samples share theirs with another."""
    p = to_numpy(similarity.proportions())
    groups = [rows[p[rows] > 0] for rows in group_rows(_identical(given)).values()]
    groups = [rows for rows in groups if len(rows) > 1]
    shares = np.array([p[rows].sum() for rows in groups])
    if shares.sum() < 0.5:
        return None
    spectra = [solve(similarity.subset(rows), request, None, only_qs=True) for rows in groups]
    scores = {
        q: math.exp(np.average([math.log(scalar(s.vendi(q))) for s in spectra], weights=shares))
        for q in request.qs
    }
    exact = all(score_at(spectrum, q).exact for spectrum in spectra for q in request.qs)
    return WithinConditions(scores, exact, len(groups), min(float(shares.sum()), 1.0))


def _identical(given: Similarity) -> Array:
    """A number per row, which rows of identical conditions share."""
    distinct, kinds = np.unique(first_copies(given), return_inverse=True)
    if len(distinct) > _MOST_MERGED:
        return kinds
    matrix = to_numpy(given.blocks("float32")(distinct, distinct))
    return ((matrix >= _SAME) | np.eye(len(matrix), dtype=bool)).argmax(axis=1)[kinds]


_CONDITIONS = argument("conditions", "--condition")


class Ratio(NamedTuple):
    """A product of scores, each to the power 1 or -1, and of a number."""

    factors: list[tuple[Spectrum, int]]
    scale: Any = 1.0

    def value(self, q: float) -> Any:
        return math.prod((s.vendi(q) ** power for s, power in self.factors), start=self.scale)

    def to_dict(self, q: float) -> dict[str, Any]:
        """The value with an interval, which holds wherever the factors' intervals all do."""
        low = high = scalar(self.scale)
        for spectrum, power in self.factors:
            ends = sorted(scalar(end) ** power for end in spectrum.interval(q))
            low, high = low * ends[0], high * ends[1]
        exact = all(score_at(spectrum, q).exact for spectrum, _ in self.factors)
        return {"vendi": scalar(self.value(q)), "exact": exact, "low": low, "high": high}


class Conditioned:
    """The spectra that the conditional and the information score are made of.

    ``given`` is the conditions' similarity, and ``known`` the samples' spectrum if it is at hand.
    """

    def __init__(
        self,
        similarity: Similarity,
        given: Similarity,
        request: Request,
        like: Any,
        known: Spectrum | None = None,
    ) -> None:
        self._plain = known if known and known.exact else None
        if given.n != similarity.n:
            raise InputError(
                _CONDITIONS + f" has {given.n:,} rows, but there are {similarity.n:,} samples. "
                "Pass one condition per sample, repeating a prompt for each of its outputs."
            )
        if given.differentiable and not is_tensor(similarity.data):
            raise InputError("conditions needs gradients, but samples is no tensor. Make it one.")
        given.weights = (
            None if similarity.weights is None else move_like(similarity.weights, given.data)
        )
        self._request = replace(request, rtol=request.rtol / 3.1)  # three estimates' errors add up
        self._similarity = similarity
        self._like = like
        with _checks.about(_CONDITIONS):
            self.conditions = self._solved(given)
        self.joint = self._solved(Product(similarity, given))

    def conditional(self) -> Ratio:
        if self._similarity.from_user:
            self._alone()  # only a solver finds a given matrix's negative eigenvalues
        return Ratio([(self.joint, 1), (self.conditions, -1)])

    def information(self) -> Ratio:
        return Ratio([(self._alone(), 1), (self.joint, -1), (self.conditions, 1)])

    def _alone(self) -> Spectrum:
        self._plain = self._plain or self._solved(self._similarity)
        return self._plain

    def _solved(self, similarity: Similarity) -> Spectrum:
        spectrum = solve(similarity, self._request, self._like)
        return spectrum if is_tensor(self._similarity.data) else replace(spectrum, _like=None)


def conditional_vendi(
    samples: Any,
    conditions: Any,
    *,
    q: float | str = 1,
    kernel: KernelLike = None,
    condition_kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    rtol: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
) -> Any:
    """The diversity that the conditions do not account for, such as a generator's own.

    It is ``VS(K_x * K_t) / VS(K_t)``, where VS is the Vendi score, and the similarities of the
    samples and of the conditions are multiplied entry by entry (Jalali et al.).

    Prompts of one template are alike, and the formula then credits outputs that differ only from
    prompt to prompt. Where prompts repeat and that happens, it warns, with the score within
    identical prompts. ``by_group(samples, prompts).within`` gives that score.

    Parameters
    ----------
    samples, q, kernel, weights, method, rtol, rng
        As for ``vendi``.
    conditions
        One per sample: prompts, their embeddings, or whole numbers that name classes.
    condition_kernel
        The kernel that compares the conditions. By default it is words for texts and cosine for
        vectors, and two classes are either the same or wholly unlike.

    Returns
    -------
    float
        The effective number of different samples per condition. A tensor gives a 0-d tensor.

    Examples
    --------
    >>> import diversa as dv
    >>> outputs = ["cat", "dog", "oak", "elm"]
    >>> round(dv.conditional_vendi(outputs, ["animal", "animal", "tree", "tree"]), 6)
    2.0
    """
    request = Request.checked(_checks.order(q), method, None, rtol, rng)
    with bind(samples, kernel, weights=weights, conditions=conditions) as call:
        samples, conditions = call.values, call.conditions
        similarity = similarity_of(call.kernel, samples, call.weights)
        given = similarity_of_conditions(conditions, condition_kernel)
        score = _number(Conditioned(similarity, given, request, samples).conditional(), request)
        # Classes have no likeness to mislead, and a loss should not pay for the check at each step.
        are_classes = condition_kernel is None and _single_numbers(conditions) is not None
        if not (are_classes or similarity.differentiable or given.differentiable):
            within = within_conditions(similarity, given, request)
            if caveat := within and within.caveat(request.qs[0], scalar(score)):
                warn(caveat, UserWarning)
        return score


def information_vendi(
    samples: Any,
    conditions: Any,
    *,
    q: float | str = 1,
    kernel: KernelLike = None,
    condition_kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    rtol: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
) -> Any:
    """The diversity that comes from the conditions: the Vendi score over the conditional one.

    Parameters
    ----------
    samples, conditions, q, kernel, condition_kernel, weights, method, rtol, rng
        As for ``conditional_vendi``.

    Returns
    -------
    float
        The factor by which the conditions raise the score, which at order 1 is at least 1. A tensor
        gives a 0-d tensor.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.information_vendi(["cat", "cat", "oak", "oak"], [0, 0, 1, 1]), 6)
    2.0
    """
    request = Request.checked(_checks.order(q), method, None, rtol, rng)
    with bind(samples, kernel, weights=weights, conditions=conditions) as call:
        samples, conditions = call.values, call.conditions
        similarity = similarity_of(call.kernel, samples, call.weights)
        given = similarity_of_conditions(conditions, condition_kernel)
        return _number(Conditioned(similarity, given, request, samples).information(), request)


def quality_vendi(
    samples: Any,
    quality: Any,
    *,
    q: float | str = 1,
    kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    rtol: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
) -> Any:
    """The mean quality times the Vendi score (Nguyen and Dieng).

    Parameters
    ----------
    samples, q, kernel, weights, method, rtol, rng
        As for ``vendi``. The weights count in the mean too.
    quality
        A number of 0 or more per sample, such as a rating.

    Returns
    -------
    float
        The quality-weighted score. A tensor gives a 0-d tensor.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.quality_vendi([[1, 0], [0, 1]], [0.9, 0.5]), 6)
    1.4
    """
    request = Request.checked(_checks.order(q), method, None, rtol, rng)
    with bind(samples, kernel, weights=weights, quality=quality) as call:
        similarity = similarity_of(call.kernel, call.values, call.weights)
        mean = mean_quality(call.quality, similarity.proportions())
        spectrum = solve(similarity, request, call.values, only_qs=True)
    mean = scalar(mean) if spectrum._like is None else converted_like(mean, spectrum._like)
    return _number(Ratio([(spectrum, 1)], mean), request)


def mean_quality(quality: Any, proportions: Array) -> Array:
    return proportions @ move_like(checked_quality(quality, len(proportions)), proportions)


def checked_quality(quality: Any, n: int) -> Array:
    values = _checks.amounts(quality, "quality", "Shift or rescale the scores")
    if tuple(values.shape) != (n,):
        raise InputError(
            f"quality has shape {tuple(values.shape)}, but there are {n:,} samples. "
            "Pass one number per sample."
        )
    return values


def similarity_of_conditions(conditions: Any, kernel: KernelLike) -> Similarity:
    """The similarity of the conditions. Without a kernel, whole numbers name classes."""
    if kernel is None and (numbers := _single_numbers(conditions)) is not None:
        conditions = _one_hot(numbers)
    elif kernel is None and holds_text(conditions):
        warn_of_spelling_variants(conditions)
    with _checks.about(_CONDITIONS):
        return similarity_of(kernel, conditions, None)


def _single_numbers(conditions: Any) -> Array | None:
    """The conditions as a vector, if each is one number. They may come as a single column."""
    if holds_text(conditions):
        return None
    try:
        values = _checks.numbers(conditions, "conditions")
    except InputError:
        return None  # they may be molecules, and else their kernel says what is wrong
    is_one_each = values.ndim == 1 or tuple(values.shape[1:]) == (1,)
    return to_numpy(values).ravel() if is_one_each and values.shape[0] else None


def _one_hot(classes: Array) -> Array:
    from scipy.sparse import csr_array

    if classes.dtype.kind == "f":  # cosine would find any two of one sign identical
        raise InputError(
            _CONDITIONS
            + message(
                " holds a single float per sample. Convert them to integers if they name classes, "
                "or pass {--condition-kernel:rbf} if they are measurements."
            )
        )
    codes = np.unique(classes, return_inverse=True)[1]
    return csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _number(ratio: Ratio, request: Request) -> Any:
    """The ratio's value, with a warning if it is an estimate that was not asked for."""
    q = request.qs[0]
    methods = [s.method for s, _ in ratio.factors if is_estimate(s, q)]
    if request.method == "auto" and methods:
        score = ratio.to_dict(q)
        warn(
            f"this score is an estimate, between {score['low']:.6g} and {score['high']:.6g}. Use "
            f'method="{max(methods)}" to accept that silently, or method="dense" for the exact '
            "score.",
            EstimateWarning,
        )
    return ratio.value(q)
