"""Is one dataset more diverse than another? From the ratios of scores to a plain verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import median_low
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._display import (
    Tabular,
    TextTable,
    data_frame,
    figure,
    label_for_json,
    order_for_json,
    shortened,
    span,
)
from diversa._core._errors import InputError, argument
from diversa.data.dataset._binding import Bound, bind, together
from diversa.explain._paired import GroupScores, members_by_dataset, paired
from diversa.explain._pooling import JointSamples
from diversa.explain._reference import Copies, Fidelity, copies, fidelities
from diversa.explain._resampling import RESAMPLES, check_size, resampled, subset_scores
from diversa.kernels._base import Kernel
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import Request, exact_method

ORDERS = (0.5, 1, 2, "inf")
# The default sample size stops where a resample would take over a tenth of a second or so. That is
# later for the covariance solver, if the features are few.
_MOST_SAMPLES = 1000
_MOST_SAMPLES_BY_COVARIANCE = 10_000
_FEW_FEATURES = 1024
# The resamples are drawn from at most this many samples of a dataset.
_MOST_HELD = 100_000
_LOSSES_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Contrast:
    """The first dataset's score over the second's, at each of ``qs``."""

    first: Any
    second: Any
    verdict: str
    qs: tuple[float, ...]
    ratio: Array
    low: Array
    high: Array

    @classmethod
    def of(
        cls, first: Any, second: Any, qs: tuple[float, ...], ratio: Array, low: Array, high: Array
    ) -> "Contrast":
        is_higher, is_lower = (low > 1).any(), (high < 1).any()
        if is_higher and is_lower:
            verdict = "depends on the order"
        elif is_higher:
            verdict = "more diverse"
        elif is_lower:
            verdict = "less diverse"
        else:
            verdict = "not distinguishable"
        return cls(first, second, verdict, qs, ratio, low, high)

    def __str__(self) -> str:
        more, less = self.low > 1, self.high < 1
        if self.verdict == "not distinguishable":
            return f"{self.first} and {self.second} are not distinguishable in diversity."
        if self.verdict == "depends on the order":
            return (
                f"It depends on the order: {self.first} is more diverse than {self.second} at "
                f"{self._orders(more)}, and less diverse at {self._orders(less)}."
            )
        clear = more | less
        at = self.qs.index(1) if 1 in np.array(self.qs)[clear] else int(np.argmax(clear))
        where = "" if clear.all() else f" It is clear only at {self._orders(clear)}."
        return (
            f"{self.first} is {self.verdict} than {self.second}: its score at q = {self.qs[at]:g} "
            f"is {abs(self.ratio[at] - 1):.1%} {'higher' if more.any() else 'lower'}.{where}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Ready for strict JSON."""
        columns = (values.tolist() for values in (self.ratio, self.low, self.high))
        return {
            "first": str(self.first),
            "second": str(self.second),
            "verdict": self.verdict,
            "ratios": [
                {"q": order_for_json(q), "ratio": ratio, "low": low, "high": high}
                for q, ratio, low, high in zip(self.qs, *columns, strict=True)
            ],
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per order: ``q``, ``ratio``, ``low`` and ``high``."""
        return data_frame({"q": self.qs, "ratio": self.ratio, "low": self.low, "high": self.high})

    def _table(self) -> TextTable:
        rows = [
            [f"{q:g}", figure(ratio), span(low, high)]
            for q, ratio, low, high in zip(self.qs, self.ratio, self.low, self.high, strict=True)
        ]
        caption = f"{self.first} over {self.second}: {self.verdict}"
        return TextTable(caption, ["q", "ratio", "joint 95% interval"], rows)

    def _orders(self, mask: Array) -> str:
        return "q = " + ", ".join(f"{q:g}" for q in np.array(self.qs)[mask])


@dataclass(frozen=True, eq=False)
class Comparison(Tabular):
    """Datasets under one kernel, at one sample size.

    Attributes
    ----------
    verdict
        Of the first dataset against the second: ``"more diverse"``, ``"less diverse"``,
        ``"not distinguishable"`` or ``"depends on the order"``.
    sample_size, qs, kernel
        The number of samples, the orders and the kernel at which every dataset was scored.
    n_samples
        By name, the number of samples that the dataset has.
    contrasts
        For every pair, ``first``, ``second``, its ``verdict``, and per order the ``ratio`` of the
        scores with ``low`` and ``high``. For samples of one source, all these intervals hold 1
        together with 95% confidence.
    scores, low, high
        By name, the score at each of ``qs``, and its own 95% interval over samples of its source.
    curve, curve_sizes, curve_q
        By name, the score at each of ``curve_sizes``, at order ``curve_q``.
    fidelity
        By name, ``frechet_distance``, ``precision`` and ``recall`` against the reference, if any.
    copies
        By name, the ``share`` of its ``checked`` rows that copy a reference row, the share
        ``expected`` of fresh rows, and whether the first is clearly ``excessive``.
    groups
        With ``groups``, each one's ``label``, ``sample_size``, ``scores`` by name at ``curve_q``,
        and the ``ratio`` of the first dataset's to the second's. The lowest ratio comes first. The
        scores above are then geometric means over the groups, and ``sample_size`` is their median.
    unpaired
        The groups that were left out, since some dataset has too few samples of them.

    Examples
    --------
    >>> import diversa as dv
    >>> result = dv.compare({"many": list("abcd") * 10, "few": list("ab") * 20}, qs=[1])
    >>> result.verdict, result.scores["many"].round(2), result.scores["few"].round(2)
    ('more diverse', array([4.]), array([2.]))
    """

    verdict: str
    sample_size: int
    qs: tuple[float, ...]
    kernel: Kernel
    scores: dict[Any, Array]
    low: dict[Any, Array] = field(repr=False)
    high: dict[Any, Array] = field(repr=False)
    n_samples: dict[Any, int] = field(repr=False)
    contrasts: list[Contrast] = field(repr=False)
    curve: dict[Any, Array] = field(repr=False)
    curve_sizes: Array = field(repr=False)
    curve_q: float = field(repr=False)
    fidelity: dict[Any, Fidelity] = field(default_factory=dict, repr=False)
    copies: dict[Any, Copies] = field(default_factory=dict, repr=False)
    groups: list[GroupScores] = field(default_factory=list, repr=False)
    unpaired: list[Any] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.contrasts), *copying_sentences(self)])

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return {
            "verdict": self.verdict,
            "sample_size": self.sample_size,
            **self.kernel.to_record(),
            "datasets": list(map(self._dataset, self.scores)),
            "contrasts": [contrast.to_dict() for contrast in self.contrasts],
            "curve_q": order_for_json(self.curve_q),
            "groups": list(map(_group_dict, self.groups)),
            "unpaired": list(map(label_for_json, self.unpaired)),
        }

    def to_frame(self) -> Any:
        """A pandas frame with a row per dataset and order.

        The columns are ``dataset``, ``q``, ``vendi``, ``low`` and ``high``. The ratios are in each
        of the ``contrasts``.
        """
        return data_frame(
            {
                "dataset": [name for name in self.scores for _ in self.qs],
                "q": np.tile(self.qs, len(self.scores)),
                "vendi": np.concatenate(list(self.scores.values())),
                "low": np.concatenate(list(self.low.values())),
                "high": np.concatenate(list(self.high.values())),
            }
        )

    def _dataset(self, name: Any) -> dict[str, Any]:
        columns = (part[name].tolist() for part in (self.scores, self.low, self.high))
        curve = zip(self.curve_sizes.tolist(), self.curve[name].tolist(), strict=True)
        return {
            "name": str(name),
            "n_samples": self.n_samples[name],
            "scores": [
                {"q": order_for_json(q), "vendi": score, "low": low, "high": high}
                for q, score, low, high in zip(self.qs, *columns, strict=True)
            ],
            "curve": [{"sample_size": size, "vendi": score} for size, score in curve],
            "reference": self.fidelity[name]._asdict() if name in self.fidelity else None,
            "copies": self.copies[name]._asdict() if name in self.copies else None,
        }

    def _tables(self) -> list[TextTable]:
        scores = [
            [str(name), f"{q:g}", figure(values[i]), span(self.low[name][i], self.high[name][i])]
            for i, q in enumerate(self.qs)
            for name, values in self.scores.items()
        ]
        curve = [
            [f"{size:,}", *(figure(values[i]) for values in self.curve.values())]
            for i, size in enumerate(self.curve_sizes)
        ]
        scope = f"At {self.sample_size:,} samples each"
        if self.groups:
            scope = f"Within each of {len(self.groups):,} groups, at {self._group_sizes()} samples"
        tables = [
            TextTable(
                f"{scope}, {self.kernel.description()}",
                ["dataset", "q", "Vendi score", "95% interval"],
                scores,
            ),
            TextTable(
                f"By sample size, at q = {self.curve_q:g}",
                ["samples", *map(str, self.curve)],
                curve,
            ),
        ]
        if self.fidelity:
            tables.append(reference_table(self))
        if self.groups:
            tables.append(losses_table(self))
        return tables + [contrast._table() for contrast in self.contrasts]

    def _group_sizes(self) -> str:
        sizes = [group.sample_size for group in self.groups]
        return f"{min(sizes):,} to {max(sizes):,}" if min(sizes) < max(sizes) else f"{sizes[0]:,}"


def copying_sentences(comparison: Comparison) -> list[str]:
    """A sentence for each dataset that copies the reference."""
    return [
        f"{name} copies the reference: {copies.share:.0%} of its rows are nearer to a "
        f"reference row than its neighbours are, against {copies.expected:.0%} of fresh rows."
        for name, copies in comparison.copies.items()
        if copies.excessive
    ]


def reference_table(comparison: Comparison) -> TextTable:
    rows = []
    for name, fidelity in comparison.fidelity.items():
        copies = comparison.copies[name]
        shares = f"{copies.share:.0%} (fresh rows: {copies.expected:.0%})"
        rows.append([str(name), *map(figure, fidelity[:3]), shares])
    size = next(iter(comparison.fidelity.values())).sample_size
    headings = ["dataset", "Fréchet distance", "precision", "recall", "copies"]
    return TextTable(f"Against the reference, at {size:,} samples each", headings, rows)


def losses_table(comparison: Comparison) -> TextTable:
    first, second, *_ = comparison.scores
    rows = [
        [shortened(str(group.label), 60), *map(figure, [*group.scores.values(), group.ratio])]
        for group in comparison.groups[:_LOSSES_SHOWN]
    ]
    caption = f"The groups where {first} is lowest against {second}, at q = {comparison.curve_q:g}"
    return TextTable(caption, ["group", *map(str, comparison.scores), "ratio"], rows)


def _group_dict(group: GroupScores) -> dict[str, Any]:
    scores = {str(name): score for name, score in group.scores.items()}
    return group._asdict() | {"label": label_for_json(group.label), "scores": scores}


def compare(
    datasets: Mapping[Any, Any],
    *,
    qs: Any = ORDERS,
    kernel: KernelLike = None,
    sample_size: int | None = None,
    reference: Any = None,
    groups: Any = None,
    resamples: int = RESAMPLES,
    rng: "int | np.random.Generator | None" = 0,
) -> Comparison:
    """Compare datasets fairly: one kernel and bandwidth, equal sample sizes, and intervals.

    One is more diverse if it is higher at some order and lower at none. Samples of one source
    are called different at most 5% of the time, provided that their rows are independent.

    Parameters
    ----------
    datasets
        Two or more sets of samples, by name. A single one is compared with the reference.
    qs, kernel, rng
        As for ``spectrum``.
    sample_size
        By default the smallest dataset's size, but at most 1,000, or 10,000 for cosine on up to
        1,024 columns. A larger dataset's score is the geometric mean over random subsets.
    reference
        Real samples. Each dataset's Fréchet distance, precision and recall against them are added,
        and the share of its rows that copy one.
    groups
        By dataset, a label per sample, such as its prompt. The datasets are then compared within
        each group, at equal counts, and the groups are the independent units. ``sample_size`` is
        then that of a group. For Datasets, the name of a column will do. A reference needs labels
        only beside a single dataset, under the name ``"reference"``.
    resamples
        The number of subsets.

    Returns
    -------
    Comparison
        The verdict, each dataset's scores, and each pair's ratios.

    Examples
    --------
    >>> import diversa as dv
    >>> print(dv.compare({"many": list("abcdefgh") * 9, "few": list("ab") * 30}).verdict)
    more diverse
    """
    request, rng = Request.auto(qs), _checks.generator(rng)
    resamples = _checks.whole(resamples, argument("resamples"), 5)
    if sample_size is not None:
        sample_size = _checks.whole(sample_size, argument("sample_size"), 2)
    calls = _bound(datasets, reference, kernel, groups)
    # With two or more datasets, the calls end in a reference that is not among the sets.
    sets = list(calls)[: max(len(datasets), 2)]
    names = [*map(str, datasets), "reference"][: len(calls)]
    with together({str(name): call for name, call in calls.items()}) as (values, kernel):
        joint = JointSamples(list(zip(names, values, strict=True)), kernel)
        sizes = dict(zip(sets, joint.sizes, strict=False))
        labels = {name: calls[name].groups for name in sets}
        members = None if groups is None else members_by_dataset(labels, sizes)
        for name, n in sizes.items():
            check_size(None if members else sample_size, n, str(name))
        limits = [n if members else max(_MOST_HELD, 2 * (sample_size or 0)) for n in joint.sizes]
        if reference is not None:
            check_size(None, joint.sizes[-1], "reference")
            limits[-1] = joint.sizes[-1]  # any of its rows may have been copied
        parts = dict(zip(sets, joint.similarities(limits, rng), strict=False))
    if members:
        comparison = _by_groups(parts, sizes, members, sample_size, request, rng)
    else:
        comparison = _by_subsets(parts, sizes, sample_size, request, resamples, rng)
    if joint.whole is None or reference is None:
        return comparison
    return replace(
        comparison,
        fidelity=dict(zip(datasets, fidelities(joint.whole, joint.rows, rng), strict=True)),
        copies=dict(zip(datasets, copies(joint.whole, joint.rows, rng), strict=True)),
    )


def _bound(datasets: Any, reference: Any, kernel: KernelLike, groups: Any) -> dict[Any, Bound]:
    """Each set by its name, with any reference last."""
    if not isinstance(datasets, Mapping) or len(datasets) < (2 if reference is None else 1):
        raise InputError(
            'datasets must name two or more sets of samples, as in {"a": a, "b": b}, '
            "or one beside a reference."
        )
    if reference is not None and resolve(kernel).takes_matrix:
        raise InputError("precomputed matrices do not compare samples with a reference. Drop one.")
    sets = dict(datasets)
    if reference is not None:
        sets["the reference" if "reference" in sets else "reference"] = reference
    by_name = groups if isinstance(groups, Mapping) else dict.fromkeys(sets, groups)
    calls = {}
    for name, samples in sets.items():
        with _checks.about(str(name)):
            calls[name] = bind(samples, kernel, groups=by_name.get(name))
    return calls


def _by_subsets(
    parts: dict[Any, Similarity],
    n_samples: dict[Any, int],
    sample_size: int | None,
    request: Request,
    resamples: int,
    rng: np.random.Generator,
) -> Comparison:
    size = sample_size or _default_size(list(parts.values()))
    estimates = [resampled(part, size, request, resamples, rng) for part in parts.values()]
    contrasts = _contrasts(
        list(parts), request, lambda i, j, level: estimates[i].over(estimates[j], level)
    )
    sizes = np.unique(np.geomspace(min(8, size), size, 8).round().astype(int))
    q = request.qs[_curve_order(request)]
    curves = [_curve(part, sizes[:-1], q, rng) for part in parts.values()]
    intervals = [estimate.scores(size) for estimate in estimates]
    return _comparison(parts, n_samples, request, contrasts, intervals, sizes, curves)


def _by_groups(
    parts: dict[Any, Similarity],
    n_samples: dict[Any, int],
    members: list[dict[Any, Array]],
    sample_size: int | None,
    request: Request,
    rng: np.random.Generator,
) -> Comparison:
    pairs = paired(list(parts.values()), members, sample_size, request, rng)
    contrasts = _contrasts(list(parts), request, pairs.ratio)
    intervals = list(map(pairs.scores, range(len(parts))))
    sizes = np.array([median_low(pairs.sizes.tolist())])
    return replace(
        _comparison(parts, n_samples, request, contrasts, intervals, sizes, [[]] * len(parts)),
        groups=pairs.by_ratio(list(parts), _curve_order(request)),
        unpaired=pairs.unpaired,
    )


def _contrasts(
    names: list[Any], request: Request, ratio: Callable[[int, int, float], tuple[Array, ...]]
) -> list[Contrast]:
    """Every pair's contrast. ``ratio(i, j, level)`` gives its ratios and their intervals."""
    pairs = list(combinations(range(len(names)), 2))
    level = 1 - 0.05 / len(pairs) / len(request.qs)  # Bonferroni's
    return [Contrast.of(names[i], names[j], request.qs, *ratio(i, j, level)) for i, j in pairs]


def _comparison(
    parts: dict[Any, Similarity],
    n_samples: dict[Any, int],
    request: Request,
    contrasts: list[Contrast],
    intervals: list[Array],
    sizes: Array,
    curves: list[list[float]],
) -> Comparison:
    """Build the result. The ``intervals`` are at the last size, and the ``curves`` at the rest."""
    scores, low, high = np.stack(intervals, axis=1)
    at = _curve_order(request)

    def named(values: Array) -> dict[Any, Array]:
        return dict(zip(parts, values, strict=True))

    return Comparison(
        verdict=contrasts[0].verdict,
        sample_size=int(sizes[-1]),
        qs=request.qs,
        kernel=next(iter(parts.values())).kernel,
        scores=named(scores),
        low=named(low),
        high=named(high),
        n_samples=n_samples,
        contrasts=contrasts,
        curve=named(np.column_stack([curves, scores[:, at]])),
        curve_sizes=sizes,
        curve_q=request.qs[at],
    )


def _curve_order(request: Request) -> int:
    """The position among the orders of the one that the curve shows."""
    return request.qs.index(1) if 1 in request.qs else 0


def _default_size(parts: list[Similarity]) -> int:
    method, side = exact_method(parts[0])
    is_cheap = method == "covariance" and side <= _FEW_FEATURES
    most = _MOST_SAMPLES_BY_COVARIANCE if is_cheap else _MOST_SAMPLES
    return min(most, *(part.n for part in parts))


def _curve(similarity: Similarity, sizes: Array, q: float, rng: np.random.Generator) -> list[float]:
    """The score at each of these sample sizes."""
    request = Request.auto(q)
    counts = np.clip(1000 // sizes, 4, 30)  # small subsets vary most, and cost least
    draws = zip(sizes, counts, strict=True)
    return [
        np.exp(subset_scores(similarity, m, request, count, rng)[0].mean()) for m, count in draws
    ]
