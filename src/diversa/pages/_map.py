"""A sample of the rows in two dimensions, by t-SNE."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from diversa import _progress
from diversa._arrays import Array
from diversa._locks import importing
from diversa.explain import _texts
from diversa.kernels._base import Similarity

_MOST_DOTS, _FEWEST_DOTS, _MOST_OUTLIERS = 1000, 20, 30
# In pixels: the map's side, its margin, and the room that a cluster's number takes.
_SIDE, _MARGIN, _NUMBER = 600, 16, 24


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
        x = _texts.topics(_texts.word_counts(texts)[0], np.arange(len(rows)), 0)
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
