"""Everything that explains one dataset, with the work that the parts share done once."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diversa import _progress
from diversa._arrays import Array
from diversa.curate._duplicates import Duplicates, found_among
from diversa.curate._saturation import Saturation, saturation_of
from diversa.curate._saturation_curve import FEWEST_SAMPLES
from diversa.explain._clusters import Clusters, clusters
from diversa.explain._factor import factor
from diversa.explain._groups import Groups, at_common_size, grouped
from diversa.explain._input import members_of
from diversa.explain._rarity import log_rarities
from diversa.kernels._base import Similarity
from diversa.kernels._resolve import KernelLike
from diversa.spectral._choice import EXACT_SIDE, Request, exact_method, solve
from diversa.spectral._result import Spectrum

# An outlier lies this many interquartile ranges above the upper quartile of the log rarities, as in
# a box plot, and is at least this many times as rare as the median.
_FENCE, _LEAST_RATIO = 1.5, 1.5


class Subject(NamedTuple):
    """What a report was asked for. The samples and the kernel are as given, with their defaults."""

    samples: Any
    kernel: KernelLike
    weights: Any
    labels: Any
    sample_size: Any
    threshold: float | None


class Overview(NamedTuple):
    spectrum: Spectrum
    groups: Groups | None
    #: By label, its rows.
    members: dict[Any, Array]
    #: NaN for a sample of no weight.
    rarity: Array
    is_rarity_exact: bool
    #: The rarest first.
    outliers: Array
    duplicates: Duplicates
    clusters: Clusters
    #: None for a few samples, or weighted ones.
    saturation: Saturation | None


def overview_of(subject: Subject, similarity: Similarity) -> Overview:
    # An estimate under order 1 takes several times as long.
    qs = (0.5, 1) if exact_method(similarity)[1] <= EXACT_SIDE else (1, math.inf)
    spectrum = solve(similarity, Request.auto(qs), None)
    members = {} if subject.labels is None else members_of(subject.labels, similarity.n)
    groups, request = None, Request.auto(1)
    if members and subject.sample_size:
        (groups,) = at_common_size(similarity, members, request, spectrum, subject.sample_size)
    elif members:
        (groups,) = grouped(similarity, members, request, spectrum, None)
    rarity, is_rarity_exact = _rarity(similarity)
    samples, kernel = subject.samples, subject.kernel
    copies = found_among(samples, subject.threshold, kernel, labels=subject.labels)
    if subject.labels is None:  # a page has no place for the other answers to a prompt
        copies = replace(copies, conflicts=copies.conflicts[:0])
    curve = None
    if similarity.n >= FEWEST_SAMPLES and similarity.weights is None:
        curve = saturation_of(similarity, spectrum, copies, np.random.default_rng(0))
    return Overview(
        spectrum=spectrum,
        groups=groups,
        members=members,
        rarity=rarity,
        is_rarity_exact=is_rarity_exact,
        outliers=_outliers(rarity),
        duplicates=copies,
        clusters=clusters(samples, kernel=kernel, weights=subject.weights),
        saturation=curve,
    )


def rarest_first(rarity: Array) -> Array:
    order = np.argsort(-np.log(rarity).round(9), kind="stable")
    return order[~np.isnan(rarity[order])]


def _rarity(similarity: Similarity) -> tuple[Array, bool]:
    _progress.report("Finding rare samples")
    features, p = factor(similarity, "auto", 0).held(), similarity.proportions()
    logs = log_rarities(features, p, features.axes(p))
    return np.where(p > 0, np.exp(logs), np.nan), features.faithful


def _outliers(rarity: Array) -> Array:
    low, median, high = np.nanquantile(np.log(rarity), [0.25, 0.5, 0.75])
    fence = max(high + _FENCE * (high - low), median + math.log(_LEAST_RATIO))
    order = rarest_first(rarity)
    return order[np.log(rarity[order]) > fence]
