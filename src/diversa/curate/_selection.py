"""Pick a diverse subset."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import Array, to_numpy
from diversa._datasets import ChosenItems, accepts_datasets
from diversa._errors import EstimateWarning, InputError, warn
from diversa._json import fields_for_json
from diversa._labels import check_alignment
from diversa._messages import Message, argument, message
from diversa._printing import Table, Tabular, data_frame, figure
from diversa.curate import _chosen, _objectives, _prefixes
from diversa.curate._rules import Rules
from diversa.explain._input import bind_on_host, members_of
from diversa.kernels._base import Kernel, Similarity
from diversa.kernels._resolve import KernelLike
from diversa.measures._relatives import checked_quality

METHODS = ("auto", "exact", "pooled")
_K, _METHOD, _OBJECTIVE = argument("k", "-k"), argument("method"), argument("objective")


@dataclass(frozen=True, eq=False)
class Selection(Tabular):
    """The rows picked, in the order of picking.

    Attributes
    ----------
    indices
        The k new rows, without those that were already chosen.
    scores
        The Vendi score of the set after each pick, with those already chosen and without quality.
        Past 1,000 picks with a kernel other than cosine, it may be solved at 40 sizes, the last
        among them, and interpolated.
    method, exact
        ``"exact"`` and True where every pick was the best of all candidates.
    kernel
        The kernel, with the bandwidth that was used.
    objective, tradeoff
        What the picks were chosen for.

    Examples
    --------
    >>> import diversa as dv
    >>> texts = ["red fox", "red fox", "red hen", "blue whale"]
    >>> picks = dv.select(texts, 2)
    >>> [texts[row] for row in picks.indices], picks.exact
    (['red fox', 'blue whale'], True)
    """

    indices: Array
    scores: Array = field(repr=False)
    method: str
    exact: bool
    kernel: Kernel
    objective: str = "vendi"
    tradeoff: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return fields_for_json(self) | self.kernel._to_dict()

    def to_frame(self) -> Any:
        """A pandas frame with each pick's ``row``, and the set's score after it as ``vendi``."""
        return data_frame({"row": self.indices, "vendi": self.scores})

    def _tables(self) -> list[Table]:
        picks = enumerate(zip(self.indices, self.scores, strict=True), 1)
        rows = [[f"{i:,}", str(row), figure(score)] for i, (row, score) in picks]
        caption = f"{'Exact' if self.exact else 'Approximate'} greedy selection"
        if self.objective != "vendi":
            caption += f", by {self.objective}"
        return [Table(caption, ["pick", "row", "Vendi score"], rows)]


@accepts_datasets
def select(
    samples: Any,
    k: int,
    *,
    objective: str = "vendi",
    tradeoff: float | None = None,
    quality: Any = None,
    kernel: KernelLike = None,
    groups: Any = None,
    quota: int | Mapping[Any, int] | None = None,
    chosen: Any = None,
    method: str = "auto",
) -> Selection:
    """Pick k samples, each time the one that serves the objective best.

    No duplicate of a pick is taken while anything else is left, and ties go to the lowest row.

    Parameters
    ----------
    samples, kernel
        As for ``vendi``.
    k
        How many to pick.
    objective
        ``"vendi"`` raises the set's Vendi score, for the most varied set. ``"coverage"`` raises the
        sum of all samples' similarities to their nearest pick, for a training set. ``"farthest"``
        takes the sample least like its nearest pick, to reach rare kinds. The first and the last
        favour outliers, and so junk: look at the picks, or pass ``quality``.
    quality
        A number per sample. Without a tradeoff it must be 0 or more, and it multiplies: the set's
        score by its mean, or else each candidate's gain.
    tradeoff
        From 0, the top k by quality, duplicates and all, to 1, diversity alone. Quality may then be
        any scores, such as a retriever's, since it is rescaled to run from 0 to 1.
    groups, quota
        A label per sample, and the most that a group may have in the set: one number, or one by
        label. Without a quota, the groups get equal shares as far as their sizes allow.
    chosen
        Rows that are in the set already, as numbers or a mask. They count towards the quotas.
        With a Dataset, also a column of flags, or another Dataset of such items.
    method
        ``"exact"``, or ``"pooled"``, which picks from a changing pool of promising samples and
        suits large jobs. ``"auto"`` goes by the shape, and warns if it is not exact. Farthest
        picks are always exact.

    Returns
    -------
    Selection
        The rows in the order of picking, and the set's score after each.

    Examples
    --------
    >>> import diversa as dv
    >>> picks = dv.select(["red fox", "red fox", "red hen", "blue whale"], 2)
    >>> picks.indices, picks.scores.round(2)
    (array([0, 3]), array([1., 2.]))
    """
    k = _checks.whole(k, _K)
    tradeoff = check_options(method, objective, tradeoff, quality)
    if quota is not None and groups is None:
        raise InputError(
            Message(
                "quota needs groups. Pass a label per sample as groups=.",
                "--quota needs --by. Name the groups, or drop the quota.",
            )
        )
    for name, values in {"groups": groups, "quality": quality, "chosen": chosen}.items():
        check_alignment(samples, values, name)
    similarity = bind_on_host(kernel, samples)
    n = similarity.n
    quality = None if quality is None else _checked_quality(quality, n, tradeoff)
    members = None if groups is None else members_of(groups, n, "groups")
    if isinstance(chosen, ChosenItems):
        similarity, rows, replaced = _chosen.joined(similarity, samples, chosen, members)
        if quality is not None:
            quality = np.append(quality, np.full(similarity.n - n, quality.mean()))
        rules = Rules(similarity.n, k, quality, members, quota, rows, replaced, tradeoff)
    else:
        rules = Rules(n, k, quality, members, quota, _rows(chosen, n), tradeoff=tradeoff)
    result = _selection(similarity, rules, objective, method)
    if method == "auto" and not result.exact:
        warn(
            message(
                "exact greedy selection would take long, so these picks are approximate. Use "
                "{--method:pooled} to accept that silently, or {--method:exact} to wait."
            ),
            EstimateWarning,
        )
    return result


def _selection(similarity: Similarity, rules: Rules, objective: str, method: str) -> Selection:
    start = len(rules.picks)
    pick = _objectives.by_quality if rules.tradeoff == 0 else _objectives.NAMED[objective]
    is_exact, scores = pick(similarity, rules, method)
    rows = np.array(rules.picks)
    if scores is None:
        scores = _prefixes.scores(similarity.subset(rows))[start:]
    return Selection(
        indices=rows[start:],
        scores=scores,
        method="exact" if is_exact else "pooled",
        exact=is_exact,
        kernel=similarity.kernel,
        objective=objective,
        tradeoff=rules.tradeoff,
    )


def check_options(method: str, objective: str, tradeoff: Any, quality: Any) -> float | None:
    """Check the options that need no samples, and return the tradeoff as a float."""
    _checks.one_of(method, _METHOD, METHODS)
    _checks.one_of(objective, _OBJECTIVE, tuple(_objectives.NAMED))
    return _checked_tradeoff(tradeoff, quality)


def _checked_tradeoff(tradeoff: Any, quality: Any) -> float | None:
    if tradeoff is None:
        return None
    if (
        isinstance(tradeoff, bool)
        or not isinstance(tradeoff, Real)
        or not 0 <= float(tradeoff) <= 1
    ):
        raise InputError(argument("tradeoff") + f" must be a number from 0 to 1, not {tradeoff!r}.")
    if quality is None:
        raise InputError(
            argument("tradeoff")
            + message(" weighs diversity against quality. Add {--quality}, or drop it.")
        )
    return float(tradeoff)


def _checked_quality(quality: Any, n: int, tradeoff: float | None) -> Array:
    if tradeoff is None:
        return to_numpy(checked_quality(quality, n))
    values = np.asarray(to_numpy(_checks.numbers(quality, "quality")), float)
    if values.shape != (n,) or not np.isfinite(values).all():
        checked_quality(np.abs(values), n)  # its error names the fault
    return values


def _rows(chosen: Any, n: int) -> Array:
    if chosen is None:
        return np.empty(0, int)
    chosen = sorted(chosen) if isinstance(chosen, Set) else chosen
    rows = to_numpy(_checks.numbers(chosen, "chosen"))
    if rows.dtype == bool and rows.shape == (n,):
        return np.flatnonzero(rows)
    if rows.size and (
        rows.ndim != 1 or rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < n
    ):
        raise InputError(
            f"chosen must hold row numbers from 0 to {n - 1:,}, or be a mask of {n:,} booleans."
        )
    if len(np.unique(rows)) < len(rows):
        raise InputError("chosen names a row twice. Name each once, or pass a mask of booleans.")
    return rows.astype(int)
