"""Precision and recall for distributions (Sajjadi et al. 2018)."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._display import data_frame, fields_for_json
from diversa._core._locks import importing
from diversa.metrics._input import pair

_SLOPES = np.tan(np.linspace(1e-10, np.pi / 2 - 1e-10, 1001))


@dataclass(frozen=True, eq=False)
class PrecisionRecallCurve:
    """The curve at 1,001 angles, and the two numbers that sum it up.

    Attributes
    ----------
    f8, f1_8
        The curve's highest F score with beta = 8, which is mostly recall, and with beta = 1/8,
        which is mostly precision.
    precision, recall
        The points of the curve, as two arrays.

    Examples
    --------
    >>> import diversa as dv
    >>> curve = dv.metrics.precision_recall_curve([0, 0, 9, 9], [0, 0], n_clusters=2, n_runs=1)
    >>> round(curve.f8, 2), round(curve.f1_8, 2)
    (0.5, 0.98)
    """

    f8: float
    f1_8: float
    precision: Array = field(repr=False)
    recall: Array = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for strict JSON."""
        return fields_for_json(self)

    def to_frame(self) -> Any:
        """A pandas frame with a row per point of the curve: ``precision`` and ``recall``."""
        return data_frame({"precision": self.precision, "recall": self.recall})


def precision_recall_curve(
    real: Any,
    fake: Any,
    *,
    n_clusters: int = 20,
    n_runs: int = 10,
    rng: "int | np.random.Generator | None" = 0,
) -> PrecisionRecallCurve:
    """How much of each set's distribution the other covers (Sajjadi et al. 2018).

    Both sets are clustered together by k-means, with the same weight, and their shares of each
    cluster are compared.

    Parameters
    ----------
    real, fake
        A row of features per sample.
    n_clusters
        The number of clusters.
    n_runs
        The number of clusterings that the curve is a mean over.
    rng
        A seed or a generator.

    Returns
    -------
    PrecisionRecallCurve
        The curve, and the two F scores that sum it up.

    Examples
    --------
    >>> import diversa as dv
    >>> curve = dv.metrics.precision_recall_curve([0, 0, 9, 9], [0, 0, 0, 0], n_clusters=2)
    >>> round(float(curve.precision.max()), 3), round(float(curve.recall.max()), 3)
    (1.0, 0.5)
    """
    with importing:
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

    n_clusters, n_runs = _checks.whole(n_clusters, "n_clusters"), _checks.whole(n_runs, "n_runs")
    a, b = pair(real, fake, math.ceil(n_clusters / 2))
    both, sizes = np.concatenate([a, b]), np.array([len(a), len(b)])
    weights = np.repeat(sizes[::-1] / sizes.max(), sizes)  # so that both sets weigh the same
    precision = np.zeros(len(_SLOPES))
    for seed in _checks.generator(rng).integers(2**31, size=n_runs):
        with warnings.catch_warnings():  # repeated rows may leave clusters empty, which is harmless
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = KMeans(n_clusters, n_init=1, max_iter=50, random_state=seed)
            labels = model.fit_predict(both, sample_weight=weights)
        p = np.bincount(labels[: len(a)], minlength=n_clusters) / len(a)
        q = np.bincount(labels[len(a) :], minlength=n_clusters) / len(b)
        precision += np.minimum(_SLOPES[:, None] * p, q).sum(axis=1) / n_runs
    precision, recall = np.minimum(precision, 1), np.minimum(precision / _SLOPES, 1)
    f8, f1_8 = _best_f_score(precision, recall, 8), _best_f_score(precision, recall, 1 / 8)
    return PrecisionRecallCurve(f8, f1_8, precision, recall)


def _best_f_score(precision: Array, recall: Array, beta: float) -> float:
    denominators = np.maximum(beta**2 * precision + recall, 1e-300)
    return float(np.max((1 + beta**2) * precision * recall / denominators))
