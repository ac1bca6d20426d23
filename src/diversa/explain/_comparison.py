"""Is one dataset more diverse than another, at equal size and length, by more than chance?"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations, compress
from statistics import median_low
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument
from diversa.data.dataset._binding import Bound, bind, together
from diversa.data.dataset._silence import with_answers_chosen, with_empty_answers
from diversa.explain import _collapse, _lengths
from diversa.explain._lengths import TextFacts
from diversa.explain._paired import members_by_dataset, paired
from diversa.explain._pooling import JointSamples
from diversa.explain._reference import copies, fidelities
from diversa.explain._resampling import RESAMPLES, check_size, resampled, subset_scores
from diversa.explain._verdict import Comparison, Contrast
from diversa.kernels._base import with_options
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import Request, exact_method

ORDERS = (0.5, 1, 2, "inf")
# The chance of any false verdict.
_RISK = 0.05
# The default sample size stops where a resample would take over a tenth of a second or so. That is
# later for the covariance solver, if the features are few.
_MOST_SAMPLES = 1000
_MOST_SAMPLES_BY_COVARIANCE = 10_000
_FEW_FEATURES = 1024
# The resamples are drawn from at most this many samples of a dataset.
_MOST_HELD = 100_000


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
    """Compare datasets fairly: one kernel and bandwidth, equal sizes and lengths, and intervals.

    One is more diverse if it is higher at some order and lower at none. Samples of one source
    are called different at most 5% of the time, provided that their rows are independent.

    Empty texts count as one repeated answer. Where the datasets' texts differ in length beyond
    chance, the longer are cut to match, and are embedded again if ``embed`` made their rows.

    Parameters
    ----------
    datasets
        Two or more sets of samples, by name. A single one is compared with the reference.
    qs
        The orders that are tested. Unless you pass them, the tables show only one.
    kernel, rng
        As for ``spectrum``.
    sample_size
        By default the smallest dataset's size, but at most 1,000, or 10,000 for cosine on up to
        1,024 columns. A larger dataset's score is the geometric mean over random subsets.
    reference
        Real samples. Each dataset's Fréchet distance, precision and recall against them are added,
        and the share of its rows that copy one.
    groups
        By dataset, a label per sample, such as its prompt. The datasets are then compared within
        each group, at equal counts, and the groups are the independent units. A collapse in a few
        groups is tested for as well. ``sample_size`` is then that of a group. For Datasets, the
        name of a column will do. A reference needs labels only beside a single dataset, under the
        name ``"reference"``.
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
    calls = as_compared(datasets, reference, kernel, groups)
    # With two or more datasets, the calls end in a reference that is not among the sets.
    sets = dict(list(calls.items())[: max(len(datasets), 2)])
    names = [*map(str, datasets), "reference"][: len(calls)]
    with together({str(name): call for name, call in calls.items()}) as (values, kernel):
        texts = _lengths.texts_in(list(sets.values()), values, kernel)
        if any("" in some for some in texts):  # among embeddings, those are rows of zeros
            kernel = kernel and with_options(resolve(kernel), {}, {"zero": "together"})
        joint = as_given = JointSamples(list(zip(names, values, strict=True)), kernel)
        sizes = dict(zip(sets, joint.sizes, strict=False))
        labels = {name: call.groups for name, call in sets.items()}
        members = None if groups is None else members_by_dataset(labels, sizes)
        for name, n in sizes.items():
            check_size(None if members else sample_size, n, str(name))
        limits = [n if members else max(_MOST_HELD, 2 * (sample_size or 0)) for n in joint.sizes]
        if reference is not None:
            check_size(None, joint.sizes[-1], "reference")
            limits[-1] = joint.sizes[-1]  # any of its rows may have been copied
        cut = _lengths.at_equal_length(list(sets.values()), texts, members, kernel)
        if cut != texts:
            equal = map(_lengths.samples_of, sets.values(), values, texts, cut)
            joint = JointSamples(list(zip(names, equal, strict=False)), kernel)
            if members or reference is not None:  # collapses and copies need the whole texts too
                as_given.similarities(limits, rng)
        parts = dict(zip(sets, joint.similarities(limits[: len(joint.sizes)], rng), strict=False))
        if members:
            comparison = _by_groups(parts, sizes, members, sample_size, request, rng)
            comparison = _with_collapses(comparison, [joint, as_given], members, rng)
        else:
            comparison = _by_subsets(parts, sizes, sample_size, request, resamples, rng)
    comparison = replace(comparison, _shows_every_order=qs is not ORDERS)
    if texts:
        facts = dict(zip(sets, map(TextFacts.of, texts, cut), strict=True))
        comparison = _allowing_for_cuts(comparison, facts)
    if (whole := as_given.whole) is None or reference is None:
        return comparison
    return replace(
        comparison,
        fidelity=dict(zip(datasets, fidelities(whole, as_given.rows, rng), strict=True)),
        copies=dict(zip(datasets, copies(whole, as_given.rows, rng), strict=True)),
    )


def as_compared(datasets: Any, reference: Any, kernel: KernelLike, groups: Any) -> dict[Any, Bound]:
    """Each set by its name, with its empty answers. Any reference comes last."""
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
            calls[name] = bind(samples, kernel, skips_empty=True, groups=by_name.get(name))
    chosen = with_answers_chosen(list(calls.values()))
    return dict(zip(calls, map(with_empty_answers, chosen), strict=True))


def _allowing_for_cuts(comparison: Comparison, texts: dict[Any, TextFacts]) -> Comparison:
    slack = {name: facts.allowance() for name, facts in texts.items()}
    contrasts = [
        replace(c, low=c.low / slack[c.first], high=c.high * slack[c.second])
        for c in comparison.contrasts
    ]
    return replace(comparison, texts=texts, contrasts=contrasts)


def _by_subsets(
    parts: dict[Any, Similarity],
    n_samples: dict[Any, int],
    sample_size: int | None,
    request: Request,
    resamples: int,
    rng: np.random.Generator,
) -> Comparison:
    for part in parts.values():
        part.check_size()
    size = sample_size or _default_size(list(parts.values()))
    estimates = [resampled(part, size, request, resamples, rng) for part in parts.values()]
    contrasts = _contrasts(
        list(parts), request, _RISK, lambda i, j, level: estimates[i].over(estimates[j], level)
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
    contrasts = _contrasts(list(parts), request, _RISK - _collapse.RISK, pairs.ratio)
    intervals = list(map(pairs.scores, range(len(parts))))
    sizes = np.array([median_low(pairs.sizes.tolist())])
    return replace(
        _comparison(parts, n_samples, request, contrasts, intervals, sizes, [[]] * len(parts)),
        groups=pairs.by_ratio(list(parts), _curve_order(request)),
        unpaired=pairs.unpaired,
    )


def _with_collapses(
    comparison: Comparison,
    joints: list[JointSamples],
    members: list[dict[Any, Array]],
    rng: np.random.Generator,
) -> Comparison:
    """A collapse must show in each of ``joints``, so that neither length nor cutting makes one."""
    # Precomputed matrices have no whole, since they do not compare one set with another.
    wholes = [joint.whole for joint in dict.fromkeys(joints) if joint.whole is not None]
    labels = [group.label for group in comparison.groups]
    rows = {
        name: [places[groups[label]] for label in labels]
        for name, places, groups in zip(comparison.scores, joints[0].rows, members, strict=False)
    }
    risk = _collapse.RISK / len(comparison.contrasts)

    def with_collapses(contrast: Contrast) -> Contrast:
        pairs = list(zip(rows[contrast.first], rows[contrast.second], strict=True))
        first, second = np.all([_collapse.collapses(x, pairs, risk, rng) for x in wholes], axis=0)
        # The groups start with the first dataset's worst, and end with the second's.
        found = {
            contrast.first: list(compress(labels, first)),
            contrast.second: list(compress(labels, second))[::-1],
        }
        return replace(contrast, collapsed={name: some for name, some in found.items() if some})

    contrasts = list(map(with_collapses, comparison.contrasts)) if wholes else comparison.contrasts
    return replace(comparison, contrasts=contrasts)


def _contrasts(
    names: list[Any],
    request: Request,
    risk: float,
    ratio: Callable[[int, int, float], tuple[Array, Array, Array]],
) -> list[Contrast]:
    """Every pair's contrast. ``ratio(i, j, level)`` gives its ratios and their intervals."""
    pairs = list(combinations(range(len(names)), 2))
    level = 1 - risk / len(pairs) / len(request.qs)  # Bonferroni's
    return [Contrast(names[i], names[j], request.qs, *ratio(i, j, level)) for i, j in pairs]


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
