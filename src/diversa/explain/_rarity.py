"""How rare each sample is."""

import math
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import EPSILON, Array, detached, is_tensor, move_like, no_autocast
from diversa._datasets import accepts_datasets
from diversa._errors import InputError
from diversa._labels import check_alignment
from diversa._messages import argument
from diversa.explain._factor import METHODS, Factor, factor
from diversa.explain._grouped_rarity import LARGEST, batched_rarities
from diversa.explain._input import bind_on_host, members_of
from diversa.kernels._base import Similarity
from diversa.kernels._resolve import KernelLike, bind


@accepts_datasets
def rarity(
    samples: Any,
    *,
    groups: Any = None,
    kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    rng: "int | np.random.Generator | None" = 0,
) -> Array:
    """One number per sample: high for an outlier, and low for one of a crowd.

    With features x and ``C = sum p x x'``, it is ``exp(-x' ln(C) x)``. The weighted geometric mean
    of the rarities is the Vendi score, and an item that occurs m times among n otherwise unlike
    ones has rarity n / m. A tensor gives a tensor, without gradients.

    ``method="auto"`` is exact up to 4,096 samples, and with cosine for any number of them. Beyond,
    it warns and uses ``"nystrom"``, whose landmarks ``rng`` seeds. ``"dense"`` is always exact.
    Nyström's features are joined by each row's exact similarities to its nearest rows, which may
    take one pass over all pairs to find.

    Parameters
    ----------
    samples, kernel, weights
        As for ``vendi``.
    groups
        A label per sample, such as its prompt. Each sample's rarity is then that within its group,
        from 1 to the group's size. Without weights, groups of up to 256 are solved together, on a
        tensor's device. A bandwidth or a centre is fixed once, on all the samples.
    method
        ``"auto"``, ``"covariance"``, ``"dense"`` or ``"nystrom"``.
    rng
        A seed or a generator.

    Returns
    -------
    array
        The rarity of each sample.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.rarity(["cat", "cat", "cat", "oak"]).round(2)
    array([1.33, 1.33, 1.33, 4.  ])
    >>> dv.rarity(["cat", "cat", "cat", "oak"], groups=[0, 0, 1, 1]).round(2)
    array([1., 1., 2., 2.])
    """
    if groups is None:
        values = _rarities(bind_on_host(kernel, samples, weights), method, rng)
    else:
        check_alignment(samples, groups, "groups")
        values = _within_groups(samples, groups, kernel, weights, method, rng)
    return move_like(values, samples) if is_tensor(samples) else values


def _rarities(similarity: Similarity, method: str, rng: Any) -> Array:
    features, p = factor(similarity, method, rng).held(), similarity.proportions()
    features.warn_if_chosen(method, "these rarities are")
    return np.exp(log_rarities(features, p, features.axes(p)))


def _within_groups(
    samples: Any, groups: Any, kernel: KernelLike, weights: Any, method: str, rng: Any
) -> Array:
    method = _checks.one_of(method, argument("method"), METHODS)
    similarity = bind(kernel, detached(samples), weights)
    members = members_of(groups, similarity.n, "groups")
    are_small = max(map(len, members.values())) <= LARGEST
    is_batched = are_small and weights is None and method != "nystrom"
    if similarity.from_user or not is_batched:
        similarity = bind_on_host(kernel, samples, weights)
    if is_batched:
        with no_autocast(samples):
            return detached(batched_rarities(similarity, members.values()))
    values, p = np.empty(similarity.n), similarity.proportions()
    for label, rows in members.items():
        if not p[rows].any():
            raise InputError(
                f"the group {label!r} has no weight. Give it some, or remove its rows."
            )
        values[rows] = _rarities(similarity.subset(rows), method, rng)
    return values


def log_rarities(features: Factor, p: Array, axes: tuple[Array, Array]) -> Array:
    """Each sample's log rarity at the weights p. ``axes`` is ``features.axes(p)``."""
    if features.residuals:
        return features.residuals.log_rarities(p, axes)
    return log_rarities_of_features(features, p, axes)


def log_rarities_of_features(features: Factor, p: Array, axes: tuple[Array, Array]) -> Array:
    values, vectors = axes
    # A sample of positive weight has only round-off along an axis of none.
    floor = values[values > 0][-1]
    columns = np.stack([-np.log(np.maximum(values, floor)), values == 0], axis=1)
    logs, outside = features.over_rows(lambda x: np.square(x @ vectors) @ columns).T
    return np.where((p == 0) & (outside > math.sqrt(EPSILON[features.precision])), np.inf, logs)
