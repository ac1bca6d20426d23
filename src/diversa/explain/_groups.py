"""Diversity within groups, and between them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import is_tensor, scalar
from diversa._errors import EstimateWarning, InputError, warn
from diversa._labels import group_rows
from diversa.kernels._base import Kernel, Similarity
from diversa.kernels._resolve import KernelLike, bind
from diversa.spectral._choice import Request, solve


@dataclass(frozen=True, eq=False)
class Groups:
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
    """

    groups: dict[Any, Any]
    within: Any
    between: Any
    total: Any
    exact: bool
    sizes: dict[Any, int] = field(repr=False)
    q: float = field(repr=False)
    kernel: Kernel = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The scores and how they were computed, ready for strict JSON."""
        split = {"within": self.within, "between": self.between, "total": self.total}
        return {
            "q": _checks.order_for_json(self.q),
            "kernel": self.kernel.name,
            "exact": self.exact,
            **{name: None if value is None else scalar(value) for name, value in split.items()},
            "groups": [
                {
                    "label": _checks.for_json(label)
                    if isinstance(label, int | float)
                    else str(label),
                    "n_samples": size,
                    "vendi": scalar(self.groups[label]) if label in self.groups else None,
                }
                for label, size in self.sizes.items()
            ],
        }


def by_group(
    samples: Any,
    labels: Any,
    *,
    q: float | str = 1,
    kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    rtol: float = 0.01,
    rng: "int | np.random.Generator | None" = 0,
) -> Groups:
    """Score each group of samples, and split the total into within and between.

    With group shares p, ``within = prod(score ** p)`` and ``between = total / within``. A
    bandwidth or a centre is fixed once, on all the samples. ``labels`` has one label per sample,
    of any hashable kind. The other parameters are those of :func:`vendi`.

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
    _check_alignment(samples, labels)
    groups = grouped(bind(kernel, samples, weights), labels, request, samples)
    if method == "auto" and not groups.exact:
        warn(
            f"some of these scores are estimates, each within {request.rtol:.1%} with 95% "
            'confidence. Use method="lanczos" to accept that silently, or method="dense".',
            EstimateWarning,
        )
    return groups


def grouped(whole: Similarity, labels: Any, request: Request, samples: Any) -> Groups:
    """At the request's first order."""
    q, members = request.qs[0], group_rows(labels)
    if (count := sum(map(len, members.values()))) != whole.n:
        raise InputError(
            f"labels has {count:,} entries, but there are {whole.n:,} samples. "
            "Pass one label per sample."
        )
    # The whole comes first, so that an error counts rows as the user does.
    everything = solve(whole, request, samples, only_qs=True)
    p = whole.proportions()
    shares = {label: p[rows].sum() for label, rows in members.items()}
    spectra = {
        label: solve(whole.subset(rows), request, samples, only_qs=True)
        for label, rows in members.items()
        if shares[label] > 0
    }
    exact = all(s.exact for s in (everything, *spectra.values())) or request.qs == (2,)
    scores, total = {label: s.vendi(q) for label, s in spectra.items()}, everything.vendi(q)
    within, between = None, None
    if request.qs == (1,):
        within, between = split(total, list(scores.values()), [shares[k] for k in scores])
    sizes = {label: len(rows) for label, rows in members.items()}
    return Groups(scores, within, between, total, exact, sizes, request.qs[0], everything.kernel)


def split(total: Any, scores: Sequence[Any], shares: Sequence[Any]) -> tuple[Any, Any]:
    """Within and between, from the scores at order 1 and shares that sum to 1."""
    if is_tensor(total):
        logs = (share.to(total) * s.log() for share, s in zip(shares, scores, strict=True))
        within = sum(logs, total.new_zeros(())).exp()
        return within, total / within
    p = np.array(shares, float)
    # Round-off, or an estimate's error, must not carry the split past its bounds.
    between = float(np.clip(total / np.exp(p @ np.log(scores)), 1, np.exp(-p @ np.log(p))))
    return total / between, between


def _check_alignment(samples: Any, labels: Any) -> None:
    rows, own = getattr(samples, "index", None), getattr(labels, "index", None)
    if rows is None or own is None or not hasattr(rows, "equals") or not hasattr(own, "equals"):
        return
    if not rows.equals(own) and len(rows) == len(own) and set(rows) == set(own):
        raise InputError(
            "samples and labels have the same index in different orders. Align them with "
            "labels.loc[samples.index], or pass labels.to_numpy() to pair them by position."
        )
