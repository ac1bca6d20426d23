"""Diversity within groups, and between them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, converted_like, is_tensor, scalar
from diversa._core._display import (
    Tabular,
    TextTable,
    data_frame,
    figure,
    label_for_json,
    order_for_json,
    span,
)
from diversa._core._errors import EstimateWarning, InputError, argument, message, warn
from diversa.data.dataset._binding import bind
from diversa.explain._pooling import members_of, similarity_on_host
from diversa.explain._resampling import RESAMPLES, check_unweighted, resampled
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike, similarity_of
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import Request, solve
from diversa.spectral._result import Spectrum, score_at


@dataclass(frozen=True, eq=False)
class Groups(Tabular):
    """Each group's Vendi score, and the split ``total = within * between``.

    Attributes
    ----------
    groups, sizes
        By label, each group's score and its number of samples. A group of no weight has no score.
    within
        The geometric mean of the groups' scores, each weighted by its share.
    between
        The effective number of distinct groups: from 1, where all are alike, to the effective
        number of labels. The split holds at order 1 only; at others, both its parts are None.
    total
        The score of all samples together.
    exact
        False if any of the scores is an estimate.
    q, kernel
        The order, and the kernel with the bandwidth that all groups shared.
    sample_size, intervals
        The common size, if one was asked for, and by label a 95% interval for the score at it. A
        smaller group has no score, and there is no split.

    Examples
    --------
    >>> import diversa as dv
    >>> parts = dv.by_group(["cat", "dog", "oak", "oak"], ["animal", "animal", "tree", "tree"])
    >>> round(parts.groups["animal"], 3), round(parts.groups["tree"], 3), round(parts.between, 3)
    (2.0, 1.0, 2.0)
    """

    groups: dict[Any, Any]
    within: Any
    between: Any
    total: Any
    exact: bool
    sizes: dict[Any, int] = field(repr=False)
    q: float = field(repr=False)
    kernel: Kernel = field(repr=False)
    sample_size: int | None = field(default=None, repr=False)
    intervals: dict[Any, tuple[float, float]] = field(default_factory=dict, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The scores and how they were computed, ready for strict JSON."""
        split = {"within": self.within, "between": self.between, "total": self.total}
        return {
            "q": order_for_json(self.q),
            "kernel": self.kernel.name,
            "exact": self.exact,
            "sample_size": self.sample_size,
            **{name: None if value is None else scalar(value) for name, value in split.items()},
            "groups": [self._group_dict(label) for label in self.sizes],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per group. A group without a score has NaN.

        The columns are ``label``, ``n_samples`` and ``vendi``, and at a common sample size also
        ``low`` and ``high``.
        """
        labels = list(self.sizes)
        columns = {
            "label": labels,
            "n_samples": list(self.sizes.values()),
            "vendi": np.array([self._score(label) for label in labels], float),
        }
        if self.intervals:
            ends = np.array([self.intervals.get(label, (np.nan, np.nan)) for label in labels])
            columns |= {"low": ends[:, 0], "high": ends[:, 1]}
        return data_frame(columns)

    def _score(self, label: Any) -> float | None:
        return scalar(self.groups[label]) if label in self.groups else None

    def _group_dict(self, label: Any) -> dict[str, Any]:
        group = {
            "label": label_for_json(label),
            "n_samples": self.sizes[label],
            "vendi": self._score(label),
        }
        if label in self.intervals:
            group["low"], group["high"] = self.intervals[label]
        return group

    def _tables(self) -> list[TextTable]:
        rows = []
        for label, size in self.sizes.items():
            score = self._score(label)
            row = [str(label), f"{size:,}", "" if score is None else figure(score)]
            if label in self.intervals:
                row.append(span(*self.intervals[label]))
            rows.append(row)
        caption = f"Groups at q = {self.q:g}"
        if self.sample_size:
            caption += f", at {self.sample_size:,} samples each"
        elif self.within is not None:
            within, between = figure(scalar(self.within)), figure(scalar(self.between))
            caption += f": {within} within a group, times {between} distinct groups"
        if not self.exact:
            caption += " (estimated)"
        headings = ["group", "samples", "Vendi score"]
        if self.intervals:
            headings.append("95% interval")
        return [TextTable(caption, headings, rows)]


def by_group(
    samples: Any,
    labels: Any,
    *,
    q: float | str = 1,
    kernel: KernelLike = None,
    weights: Any = None,
    sample_size: int | Literal["smallest"] | None = None,
    method: str = "auto",
    rtol: float | None = None,
    rng: "int | np.random.Generator | None" = 0,
) -> Groups:
    """Score each group of samples, and split the total into within and between.

    With group shares p, ``within = prod(score ** p)`` and ``between = total / within``. A
    bandwidth or a centre is fixed once, on all the samples.

    Parameters
    ----------
    samples, q, kernel, weights, method, rtol, rng
        As for ``vendi``.
    labels
        One label per sample, of any hashable kind.
    sample_size
        A larger group tends to score higher. This scores each by random subsets of one size, which
        may be that of the ``"smallest"`` group. With one label for all, it gives a whole dataset's
        score at that size, as ``diversa score --sample-size`` does.

    Returns
    -------
    Groups
        Each group's score, and the split or the intervals.

    Examples
    --------
    >>> import diversa as dv
    >>> parts = dv.by_group([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1]], ["a", "a", "b", "b"])
    >>> {label: round(score, 3) for label, score in parts.groups.items()}
    {'a': 2.0, 'b': 1.0}
    >>> round(parts.within, 3), round(parts.between, 3), round(parts.total, 3)
    (1.414, 2.0, 2.828)
    """
    request = Request.checked(_checks.order(q), method, None, rtol, rng)
    with bind(samples, kernel, labels=labels, weights=weights) as call:
        samples, kernel, labels, weights = call.values, call.kernel, call.labels, call.weights
        if sample_size is not None:
            whole = similarity_on_host(kernel, samples, weights)
            total = solve(whole, request, None, only_qs=True)
            members = members_of(labels, whole.n)
            return at_common_size(whole, members, request, total, sample_size)[0]
        whole = similarity_of(kernel, samples, weights)
        members = members_of(labels, whole.n)
        # The whole comes first, so that an error counts rows as the user does.
        total = solve(whole, request, samples, only_qs=True)
        (groups,) = grouped(whole, members, request, total, samples)
    if method == "auto" and not groups.exact and not total.kernel.approximates:
        is_sampled = total.method == "sampled"
        warn(
            message(
                "some of these scores are estimates, {how}. "
                "Use {--method:{method}} to accept that silently, or {--method:dense}.",
                how="good to some percent"
                if is_sampled
                else f"each within {request.rtol:.1%} with 95% confidence",
                method="sampled" if is_sampled else "lanczos",
            ),
            EstimateWarning,
        )
    return groups


def grouped(
    whole: Similarity, members: dict[Any, Array], request: Request, total: Spectrum, like: Any
) -> list[Groups]:
    """The groups' scores and their split, at each of the request's orders."""
    p = whole.proportions()
    shares = {label: p[rows].sum() for label, rows in members.items()}
    spectra = {
        label: solve(whole.subset(rows), request, like, only_qs=True)
        for label, rows in members.items()
        if shares[label] > 0
    }
    sizes = {label: len(rows) for label, rows in members.items()}
    by_order = []
    for q in request.qs:
        exact = all(score_at(spectrum, q).exact for spectrum in (total, *spectra.values()))
        scores = {label: spectrum.vendi(q) for label, spectrum in spectra.items()}
        within, between = None, None
        if q == 1:
            scored_shares = [shares[label] for label in scores]
            within, between = split(total.vendi(), list(scores.values()), scored_shares)
        by_order.append(
            Groups(scores, within, between, total.vendi(q), exact, sizes, q, total.kernel)
        )
    return by_order


def at_common_size(
    whole: Similarity, members: dict[Any, Array], request: Request, total: Spectrum, size: Any
) -> list[Groups]:
    """The groups' scores from subsets of one size, at each of the request's orders."""
    check_unweighted(whole)
    sizes = {label: len(rows) for label, rows in members.items()}
    size = _common_size(size, sizes)
    rng = _checks.generator(request.rng)
    estimates = {
        label: resampled(whole.subset(rows), size, request, RESAMPLES, rng).scores(size)
        for label, rows in members.items()
        if len(rows) >= size
    }
    by_order = []
    for i, q in enumerate(request.qs):
        scores, ends = {}, {}
        for label, (score, low, high) in estimates.items():
            scores[label] = float(score[i])
            ends[label] = (float(low[i]), float(high[i]))
        by_order.append(
            Groups(scores, None, None, total.vendi(q), False, sizes, q, total.kernel, size, ends)
        )
    return by_order


def _common_size(asked: Any, sizes: dict[Any, int]) -> int:
    option = argument("sample_size")
    size = min(sizes.values()) if asked == "smallest" else _checks.whole(asked, option, 2)
    if size < 2:
        raise InputError(
            message(
                "the group {label!r} has one sample, and a single sample always scores 1. "
                "Pass {option} as a number, which leaves smaller groups out.",
                label=min(sizes, key=sizes.__getitem__),
                option=option,
            )
        )
    if size > max(sizes.values()):
        raise InputError(
            message(
                "{option} is {size:,}, but the largest group has {largest:,} samples. "
                'Lower it, or pass "smallest".',
                option=option,
                size=size,
                largest=max(sizes.values()),
            )
        )
    return size


def split(total: Any, scores: Sequence[Any], shares: Sequence[Any]) -> tuple[Any, Any]:
    """Within and between, from the scores at order 1 and shares that sum to 1."""
    if is_tensor(total):
        logs = (converted_like(p, total) * s.log() for p, s in zip(shares, scores, strict=True))
        within = sum(logs, total.new_zeros(())).exp()
        return within, total / within
    p = np.array(shares, float)
    # Round-off, or an estimate's error, must not carry the split past its bounds.
    between = float(np.clip(total / np.exp(p @ np.log(scores)), 1, np.exp(-p @ np.log(p))))
    return total / between, between
