"""Everything that explains one dataset, with the work that the parts share done once."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _progress
from diversa._core._arrays import Array
from diversa._core._threads import importing
from diversa.curate._saturation import FEWEST_SAMPLES, Saturation, saturation_of
from diversa.curate.duplicates._find import found_among
from diversa.curate.duplicates._result import Duplicates
from diversa.data.dataset._binding import bind
from diversa.explain._clusters import Clusters, clusters, topics, word_counts
from diversa.explain._factor import factor
from diversa.explain._groups import Groups, at_common_size, grouped
from diversa.explain._pooling import members_of
from diversa.kernels._resolve import KernelLike
from diversa.kernels._similarity import Similarity
from diversa.pages._droppable import Droppable, droppable
from diversa.spectral._choice import EXACT_SIDE, Request, exact_method, solve, with_entropies
from diversa.spectral._result import Spectrum

_MOST_DOTS, _FEWEST_DOTS, _MOST_OUTLIERS = 1000, 20, 30
# In pixels: the map's side, its margin, and the room that a cluster's number takes.
_SIDE, _MARGIN, _NUMBER = 600, 16, 24

# An outlier lies this many interquartile ranges above the upper quartile of the log rarities, as in
# a box plot, and is at least this many times as rare as the median.
_FENCE, _LEAST_RATIO = 1.5, 1.5

# A thin cluster's samples are this much rarer than the typical one. It has at least so many, and
# under this share of all: a larger one is what the other clusters left over.
_THIN, _FEWEST_IN_THIN, _LARGEST_THIN = 1.25, 10, 0.2
# A few near-copies are rare too. So this share of its samples must be less alike than this.
_DISTINCT, _ALIKE = 0.9, 0.85
_MOST_THIN, _MOST_COMPARED = 3, 300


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
    droppable: Droppable | None
    clusters: Clusters
    #: The clusters where a new sample adds most, the thinnest first, with their relative rarity.
    thin: dict[int, float]
    #: None for a few samples, or weighted ones.
    saturation: Saturation | None


def overview_of(subject: Subject, similarity: Similarity) -> Overview:
    spectrum, rarity, is_rarity_exact = _spectrum_and_rarity(similarity)
    members = {} if subject.labels is None else members_of(subject.labels, similarity.n)
    groups, request = None, Request.auto(1)
    if members and subject.sample_size:
        (groups,) = at_common_size(similarity, members, request, spectrum, subject.sample_size)
    elif members:
        (groups,) = grouped(similarity, members, request, spectrum, None)
    samples, kernel = subject.samples, subject.kernel
    copies = found_among(bind(samples, kernel, labels=subject.labels), subject.threshold)
    if subject.labels is None:  # a page has no place for the other answers to a prompt
        copies = replace(copies, conflicts=copies.conflicts[:0])
    kinds = clusters(samples, kernel=kernel, weights=subject.weights)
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
        droppable=droppable(copies, samples, kernel, subject.labels, subject.threshold),
        clusters=kinds,
        thin=_thin(similarity, kinds, rarity),
        saturation=curve,
    )


def rarest_first(rarity: Array) -> Array:
    order = np.argsort(-np.log(rarity).round(9), kind="stable")
    return order[~np.isnan(rarity[order])]


def _spectrum_and_rarity(similarity: Similarity) -> tuple[Spectrum, Array, bool]:
    """Also whether the rarities are exact."""
    # A light sample's part of the entropy would be lost in round-off.
    if similarity.weights is None and (both := with_entropies(similarity)):
        spectrum, entropies = both
        return spectrum, np.exp(similarity.n * entropies), True
    # An estimate under order 1 takes several times as long.
    qs = (0.5, 1) if exact_method(similarity)[1] <= EXACT_SIDE else (1, math.inf)
    spectrum = solve(similarity, Request.auto(qs), None)
    _progress.report("Finding rare samples")
    features, p = factor(similarity, "auto", 0).held(), similarity.proportions()
    rarity = np.where(p > 0, np.exp(features.log_rarities(p)), np.nan)
    return spectrum, rarity, features.faithful


def _outliers(rarity: Array) -> Array:
    low, median, high = np.nanquantile(np.log(rarity), [0.25, 0.5, 0.75])
    fence = max(high + _FENCE * (high - low), median + math.log(_LEAST_RATIO))
    order = rarest_first(rarity)
    return order[np.log(rarity[order]) > fence]


def _thin(similarity: Similarity, kinds: Clusters, rarity: Array) -> dict[int, float]:
    """The log of a sample's rarity over the score is the log score's gradient in its weight."""
    logs, ratios = np.log(rarity) - np.nanmean(np.log(rarity)), {}
    for cluster in np.flatnonzero(kinds.shares < _LARGEST_THIN).tolist():
        rows = np.flatnonzero((kinds.labels == cluster) & ~np.isnan(logs))
        if len(rows) < _FEWEST_IN_THIN:
            continue
        ratio = math.exp(logs[rows].mean())
        if ratio > _THIN and distinct_share(similarity, rows, _ALIKE) >= _DISTINCT:
            ratios[cluster] = ratio
    return dict(sorted(ratios.items(), key=lambda item: -item[1])[:_MOST_THIN])


def distinct_share(similarity: Similarity, rows: Array, alike: float) -> float:
    """The share of these rows that are not so alike to an earlier one of them."""
    rows = rows[:_MOST_COMPARED]
    return float(np.mean(np.tril(similarity.between(rows, rows), -1).max(axis=1) < alike))


class Dot(NamedTuple):
    x: float
    y: float
    cluster: int
    hint: str
    is_outlier: bool = False


class Map(NamedTuple):
    dots: list[Dot]
    #: One in the thick of each cluster, to carry its number.
    centers: list[Dot]


def rows_to_map(similarity: Similarity, outliers: Array) -> Array:
    """A random sample, and the rarest outliers."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(similarity.proportions()))
    return np.union1d(rows[:_MOST_DOTS], outliers[:_MOST_OUTLIERS])


def positions(similarity: Similarity, rows: Array, texts: list[str] | None) -> Array | None:
    """With ``texts``, by their words, as their clusters are. None if there is nothing to see."""
    with importing:
        from sklearn.decomposition import PCA
        from sklearn.manifold import TSNE

    if len(rows) < _FEWEST_DOTS:
        return None
    _progress.report("Drawing the map")
    if texts:
        x = topics(word_counts(texts)[0], np.arange(len(rows)), 0)
        matrix = x @ x.T
    else:
        matrix = similarity.between(rows, rows)
    distances = np.sqrt(np.maximum(1 - matrix, 0))
    if distances.max() < 1e-3:
        return None
    start = PCA(2, svd_solver="randomized", random_state=0).fit_transform(matrix)
    model = TSNE(
        perplexity=min(30, len(rows) / 4),
        metric="precomputed",
        init=1e-4 * start / start[:, 0].std(),
        max_iter=500,
        angle=0.7,
        random_state=0,
    )
    points = model.fit_transform(distances)
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    return _SIDE / 2 + points / (np.abs(points).max() or 1) * (_SIDE / 2 - _MARGIN)


def map_of(
    points: Array, rows: Array, labels: Array, outliers: Array, hint: Callable[[int], str]
) -> Map:
    is_outlier, clusters = np.isin(rows, outliers).tolist(), labels[rows]
    dots = [
        Dot(x, y, int(clusters[i]), hint(int(rows[i])), is_outlier[i])
        for i, (x, y) in enumerate(points.astype(float).round(1).tolist())
    ]
    return Map(dots, [dots[i] for i in _centers(points, clusters)])


def _centers(points: Array, clusters: Array) -> list[int]:
    """Each cluster's most central point whose number would hide no earlier one, if it has any."""
    centers: list[int] = []
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        gaps = np.linalg.norm(points[members, None] - points[members], axis=2)
        hides = (np.abs(points[members, None] - points[centers]) < _NUMBER).all(axis=2).any(axis=1)
        centers.append(members[np.lexsort([np.median(gaps, axis=1), hides])[0]])
    return centers
