"""Metrics that rest on sums over the samples' features, or over a classifier's view of them."""

from typing import Any

import numpy as np

from diversa._core import _checks, _memory, _threads
from diversa._core._arrays import Array, densify, first_true, no_autocast, scalar, slices, to_numpy
from diversa._core._errors import InputError
from diversa._core._labels import group_rows
from diversa.data.dataset._binding import bind, together
from diversa.kernels._resolve import KernelLike, similarity_of
from diversa.kernels._similarity import Features, Similarity


def features(data: Any, name: str, least: int = 1) -> Array:
    """A finite matrix of at least this many rows. A vector is one column."""
    x = to_numpy(_checks.numbers(data, name))
    if not x.ndim or len(x) < least or not x.size:
        raise InputError(f"{name} has shape {x.shape}. Pass at least {least} rows of features.")
    x = x.reshape(len(x), -1)
    with _checks.about(name):
        _checks.finite_rows(x)
    return x


def pair(real: Any, fake: Any, least: int) -> tuple[Array, Array]:
    """The ``features`` of two sets, which must be equally wide."""
    sets = {"real": bind(real), "fake": bind(fake)}
    with together(sets) as ((real, fake), _):
        a, b = features(real, "real", least), features(fake, "fake", least)
    if a.shape[1] != b.shape[1]:
        raise InputError(
            f"real has {a.shape[1]:,} features, and fake has {b.shape[1]:,}. "
            "Embed both with the same model."
        )
    return a, b


_ROWS = 4096


def intdiv(samples: Any, *, kernel: KernelLike = None, weights: Any = None) -> float:
    """One minus the mean similarity of all pairs, each sample with itself included.

    Parameters
    ----------
    samples, kernel, weights
        As for ``diversa.vendi``.

    Returns
    -------
    float
        The internal diversity, which is 0 for identical samples and under 1 for unlike ones.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.metrics.intdiv([[1, 0], [0, 1]])
    0.5
    """
    with bind(samples, kernel, weights=weights) as call, no_autocast(samples):
        return 1 - mean_similarity(similarity_of(call.kernel, call.values, call.weights))


def mean_similarity(similarity: Similarity, power: float = 1) -> float:
    """The weighted mean over all pairs of their similarity to this power."""
    p = similarity.proportions()
    if isinstance(similarity, Features) and power == 1:
        parts = slices(similarity.n, _ROWS)
        mean: Array = sum(p[rows] @ similarity.rows(rows, "float64") for rows in parts)
        return scalar(mean @ mean)
    block = similarity.blocks("float64")

    def share(tile: tuple[slice, slice]) -> float:
        rows, columns = tile
        total = scalar(p[rows] @ densify(block(rows, columns)) ** power @ p[columns])
        return total if rows == columns else 2 * total  # the tiles cover one triangle

    return sum(_threads.for_each(share, similarity.tiles(512), threaded=similarity.threaded))


def frechet_distance(real: Any, fake: Any) -> float:
    """The squared Fréchet distance between Gaussians fitted to two sets of features.

    It is ``|m1 - m2|^2 + tr(C1 + C2 - 2 sqrt(C1 C2))``, with unbiased covariances. On Inception
    features this is FID. It is biased upwards in small sets, so compare at equal sizes.

    Parameters
    ----------
    real, fake
        A row of features per sample, with at least two rows each and the same columns.

    Returns
    -------
    float
        The squared distance, which is 0 for equal means and covariances.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.metrics.frechet_distance([[0], [2]], [[3], [5]]), 6)
    9.0
    """
    (mean_a, a), (mean_b, b) = map(_gaussian, pair(real, fake, 2))
    # With C1 = A'A and C2 = B'B, the root's trace is the sum of the singular values of AB'.
    root = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    return max(float(np.sum((mean_a - mean_b) ** 2) + np.sum(a**2) + np.sum(b**2) - 2 * root), 0.0)


def _gaussian(x: Array) -> tuple[Array, Array]:
    """The mean, and a root of the covariance."""
    n, d = x.shape
    _memory.require(40 * min(n, d) * d, f"the covariance of {d:,} features", "Use fewer features.")
    mean = x.mean(axis=0, dtype=np.float64)
    if n <= d:
        return mean, (x - mean) / np.sqrt(n - 1)
    covariance = np.zeros((d, d))
    for rows in slices(n, _ROWS):
        centered = x[rows] - mean
        covariance += centered.T @ centered
    values, vectors = np.linalg.eigh(covariance / (n - 1))
    return mean, (vectors * np.sqrt(np.maximum(values, 0))).T


def rankme(embeddings: Any) -> float:
    """The effective rank: ``exp(-sum p ln p)``, where ``p = s / sum(s) + 1e-7``.

    The s are the singular values of the embeddings as they are (Garrido et al. 2023).

    Parameters
    ----------
    embeddings
        A row of features per sample. They are neither centred nor scaled.

    Returns
    -------
    float
        The effective number of dimensions that the rows use.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.metrics.rankme([[1, 0], [0, 1], [1, 0], [0, 1]]), 4)
    2.0
    """
    x = features(bind(embeddings).values, "embeddings")
    x = x if len(x) >= x.shape[1] else x.T
    side = x.shape[1]
    _memory.require(64 * side**2, f"the singular values of {side:,} features", "Use fewer rows.")
    # A covariance would square the small values into round-off. A running QR keeps them.
    triangle: Array = np.zeros((0, side))
    for rows in slices(len(x), max(_ROWS, 2 * side)):
        triangle = np.linalg.qr(np.concatenate([triangle, x[rows]]), mode="r")
    values = np.linalg.svd(triangle, compute_uv=False)
    if not values[0]:
        raise InputError("embeddings is all zeros, so it has no effective rank. Check the layer.")
    p = values / values.sum() + 1e-7
    return float(np.exp(-p @ np.log(p)))


def inception_score(probabilities: Any, *, splits: int = 1) -> float:
    """``exp(mean KL(p(y|x) || p(y)))``, from any classifier's view of the samples.

    Parameters
    ----------
    probabilities
        A row of class probabilities per sample. Apply a softmax to logits first.
    splits
        The score is the mean over this many consecutive parts, so shuffle the rows first. Published
        figures mostly use 10.

    Returns
    -------
    float
        From 1 to the number of classes, which it reaches if the classifier is sure of every sample
        and the classes are equally common.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.metrics.inception_score([[1, 0], [0, 1]]), 6)
    2.0
    """
    from scipy.special import entr

    splits = _checks.whole(splits, "splits")
    call = bind(probabilities)
    p = features(call.values, "probabilities", splits)
    scores, start = [], 0
    with call:
        for part in np.array_split(p, splits):
            total, entropy = np.zeros(p.shape[1]), 0.0
            for rows in slices(len(part), 4096):
                block = _normalized(part[rows], start + rows.start)
                total += block.sum(axis=0)
                entropy += entr(block).sum()
            scores.append(np.exp(entr(total / len(part)).sum() - entropy / len(part)))
            start += len(part)
    return float(np.mean(scores))


def _normalized(p: Array, first_row: int) -> Array:
    sums = p.sum(axis=1, dtype=np.float64)
    bad = (p < 0).any(axis=1) | (np.abs(sums - 1) > 0.01)
    if bad.any():
        raise InputError(
            f"probabilities: row {first_row + first_true(bad)} (counting from 0) has a negative "
            "entry, or does not sum to 1. If these are logits, apply a softmax first."
        )
    return p / sums[:, None]


def mode_count(predictions: Any, *, min_count: int = 1) -> int:
    """The number of classes that the samples fall in.

    Parameters
    ----------
    predictions
        A label per sample, or a row of class scores whose largest counts.
    min_count
        The fewest samples that a class needs in order to count.

    Returns
    -------
    int
        The number of such classes.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.metrics.mode_count(["cat", "dog", "cat"])
    2
    """
    min_count = _checks.whole(min_count, "min_count")
    predictions = bind(predictions).values
    if _has_rows_of_scores(predictions):
        predictions = features(predictions, "predictions").argmax(axis=1)
    groups = group_rows(predictions, "predictions")
    if not groups or any(isinstance(label, float) and not label.is_integer() for label in groups):
        raise InputError(
            "predictions is empty, or holds fractions. Pass labels, or rows of scores."
        )
    return sum(len(rows) >= min_count for rows in groups.values())


def _has_rows_of_scores(predictions: Any) -> bool:
    try:
        shape = predictions.shape if hasattr(predictions, "shape") else np.shape(predictions)
    except ValueError:
        return True  # but ragged ones, and reading them as rows names the first that differs
    return len(shape) == 2 and shape[1] > 1
