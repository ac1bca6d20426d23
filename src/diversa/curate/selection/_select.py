"""Pick a diverse subset."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, concatenated, densify, slices, to_numpy
from diversa._core._display import Tabular, TextTable, data_frame, fields_for_json, figure
from diversa._core._errors import (
    EstimateWarning,
    InputError,
    Message,
    argument,
    locating,
    message,
    warn,
)
from diversa.curate.selection import _coverage, _greedy, _pooled
from diversa.curate.selection._rules import BARRED, Rules
from diversa.data.dataset._binding import ChosenItems, bind
from diversa.data.dataset._per_row import PerRow
from diversa.explain._pooling import members_of, similarity_on_host
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike
from diversa.kernels._samples import first_copies
from diversa.kernels._similarity import Similarity
from diversa.measures._relatives import checked_quality

# The most similarities that are held at a time.
_BLOCK = 2**23
# The operations that "auto" spends on being exact: a minute or two.
_EXACT_WORK = 5e12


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
    objective: str
    tradeoff: float | None

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return fields_for_json(self) | self.kernel.to_record()

    def to_frame(self) -> Any:
        """A pandas frame with each pick's ``row``, and the set's score after it as ``vendi``."""
        return data_frame({"row": self.indices, "vendi": self.scores})

    def _tables(self) -> list[TextTable]:
        picks = enumerate(zip(self.indices, self.scores, strict=True), 1)
        rows = [[f"{i:,}", str(row), figure(score)] for i, (row, score) in picks]
        caption = f"{'Exact' if self.exact else 'Approximate'} greedy selection"
        if self.objective != "vendi":
            caption += f", by {self.objective}"
        return [TextTable(caption, ["pick", "row", "Vendi score"], rows)]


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
    So without quality, ``"vendi"`` and ``"farthest"`` start at row 0.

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
        With a Dataset, also a column of flags, or another Dataset of such items. Those that the
        samples lack get the mean quality and no group.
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
    k = _checks.whole(k, argument("k", "-k"))
    tradeoff = check_options(method, objective, tradeoff, quality, quota, groups)
    with bind(samples, kernel, quality=quality, groups=groups, chosen=chosen) as call:
        samples, groups, chosen = call.values, call.groups, call.chosen
        # With a tradeoff it is rescaled, so it may be negative.
        quality = call.quality if tradeoff is None else call.per_row("quality", PerRow.numbers)
        similarity = similarity_on_host(call.kernel, samples)
    n = similarity.n
    quality = None if quality is None else _checked_quality(quality, n, tradeoff)
    members = None if groups is None else members_of(groups, n, "groups")
    if isinstance(chosen, ChosenItems):
        similarity, rows, replaced = _joined(similarity, samples, chosen, members)
        if quality is not None:
            quality = np.append(quality, np.full(similarity.n - n, quality.mean()))
        rules = Rules(similarity.n, k, quality, members, quota, rows, replaced, tradeoff)
    else:
        rules = Rules(n, k, quality, members, quota, _rows(chosen, n), tradeoff=tradeoff)
    pick = _by_quality if tradeoff == 0 else _OBJECTIVES[objective]
    is_exact, scores = pick(similarity, rules, method)
    picks, start = np.array(rules.picks), len(rules.chosen)
    if scores is None:
        scores = _greedy.scores(similarity.subset(picks))[start:]
    if method == "auto" and not is_exact:
        warn(
            message(
                "exact greedy selection would take long, so these picks are approximate. Use "
                "{--method:pooled} to accept that silently, or {--method:exact} to wait."
            ),
            EstimateWarning,
        )
    method = "exact" if is_exact else "pooled"
    kernel = similarity.kernel
    return Selection(picks[start:], scores, method, is_exact, kernel, objective, tradeoff)


def check_options(
    method: str, objective: str, tradeoff: Any, quality: Any, quota: Any, groups: Any
) -> float | None:
    """Check the options that need no samples, and return the tradeoff as a float."""
    _checks.one_of(method, argument("method"), ("auto", "exact", "pooled"))
    _checks.one_of(objective, argument("objective"), tuple(_OBJECTIVES))
    checked = None if tradeoff is None else _checked_tradeoff(tradeoff, quality)
    if quota is not None and groups is None:
        raise InputError(
            Message(
                "quota needs groups. Pass a label per sample as groups=.",
                "--quota needs --by. Name the groups, or drop the quota.",
            )
        )
    return checked


def _checked_tradeoff(tradeoff: Any, quality: Any) -> float:
    is_number = isinstance(tradeoff, Real) and not isinstance(tradeoff, bool)
    if not (is_number and 0 <= float(tradeoff) <= 1):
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


def _joined(
    similarity: Similarity, samples: Any, items: ChosenItems, members: dict[Any, Array] | None
) -> tuple[Similarity, Array, Array]:
    """The samples and then the items; the rows that are chosen; and the items that a row replaces.

    The bandwidth stays that of the samples alone, as it was for the earlier picks.
    """
    kernel, n = similarity.kernel, similarity.n
    with locating(items.where):
        similarity_on_host(kernel, items.values)
    are_strings = isinstance(samples, list)
    whole = similarity_on_host(
        kernel, samples + items.values if are_strings else concatenated([samples, items.values])
    )
    groups = np.full(whole.n, "", object)
    for label, rows in (members or {}).items():
        groups[rows] = str(label)
    if items.labels is not None:
        groups[n:] = list(map(str, items.labels))
    chosen = _matched(whole, n, groups)
    return whole, chosen, np.setdiff1d(np.arange(n, whole.n), chosen)


def _matched(whole: Similarity, n: int, groups: Array) -> Array:
    """An item that is in the input becomes that row, so that its quality and its group count."""
    rows, block, is_free = np.arange(n, whole.n), whole.blocks("float64"), np.ones(n, bool)
    copies = first_copies(whole)
    for part in slices(len(rows), max(1, _BLOCK // n)):
        alike = densify(block(rows[part], slice(0, n))) >= 1 - whole.sameness
        for i, is_twin in enumerate(alike, part.start):
            twins = np.flatnonzero(is_twin & is_free)
            if len(twins):
                # A twin in the item's own group comes first, and then an identical one.
                fit = 2 * (groups[twins] == groups[n + i]) + (copies[twins] == copies[n + i])
                rows[i] = twins[fit.argmax()]
                is_free[rows[i]] = False
    return rows


class Picking(NamedTuple):
    is_exact: bool
    #: The Vendi score after each pick, if the picking gave it.
    scores: Array | None = None


def _by_vendi(similarity: Similarity, rules: Rules, method: str) -> Picking:
    size = len(rules.picks) + rules.k
    rank = _greedy.rank_at_most(similarity, size)
    mean = rank * (1 - rank / size / 2)
    if not _is_exact(method, rules.k * (similarity.n * (80 * mean + 20_000) + 25 * mean**3)):
        _pooled.pick_pooled(similarity, rules)
        return Picking(False)
    pick = _greedy.pick_few if _greedy.are_few(similarity, rules) else _greedy.pick_greedily
    return Picking(True, pick(similarity, rules))


def _by_coverage(similarity: Similarity, rules: Rules, method: str) -> Picking:
    # Each similarity is computed about six times, and a sparse one is slow for its length.
    is_exact = _is_exact(method, 12 * similarity.n**2 * max(similarity.row_entries, 400))
    if is_exact or (method == "auto" and similarity.n <= _coverage.HELD):
        _coverage.pick_coverage(similarity, rules)
        return Picking(True)
    _coverage.pick_coverage_pooled(similarity, rules)
    return Picking(False)


def _by_distance(similarity: Similarity, rules: Rules, method: str) -> Picking:
    _coverage.pick_farthest(similarity, rules)
    return Picking(True)


def _by_quality(similarity: Similarity, rules: Rules, method: str) -> Picking:
    """What a tradeoff of 0 leaves of any objective."""
    worths = rules.worths(slice(None), np.zeros(similarity.n))
    for row in np.argsort(-worths, kind="stable").tolist():
        if not rules.left:
            break
        if rules.ranks[row] != BARRED:
            rules.take(row)
    return Picking(True)


def _is_exact(method: str, work: float) -> bool:
    return method == "exact" or (method == "auto" and work <= _EXACT_WORK)


_OBJECTIVES = {
    "vendi": _by_vendi,
    "coverage": _by_coverage,
    "farthest": _by_distance,
}
