"""Datasets compared group by group, such as generators by prompt.

Outputs of one prompt are not independent, so the groups are the units: each gives one difference of
log scores, at equal counts, and the interval is Student's for their mean.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _checks, _progress
from diversa._core._arrays import Array
from diversa._core._display import count
from diversa._core._errors import InputError, argument, message, warn
from diversa.explain._pooling import members_of
from diversa.explain._resampling import ROUND_OFF, student, subset_scores
from diversa.kernels._similarity import Similarity
from diversa.spectral._choice import Request

GROUPS = argument("groups", "--by")
# Fewer differences than this all have one sign by chance in over 5% of trials.
_FEWEST_GROUPS = 6
_MOST_PER_GROUP, _SUBSETS = 1000, 10


class GroupScores(NamedTuple):
    """One group's score in each dataset, by name, and the first's over the second's."""

    label: Any
    sample_size: int
    scores: dict[Any, float]
    ratio: float


class Paired(NamedTuple):
    """The scores of the groups that every dataset has."""

    labels: list[Any]
    #: The groups that were left out.
    unpaired: list[Any]
    #: Per group, the count that it is scored at.
    sizes: Array
    #: These have a dataset on the first axis, a group on the second and an order on the third.
    logs: Array
    #: What a fresh sample's log score would vary by, where subsets can show that, and else 0.
    variances: Array

    def scores(self, dataset: int) -> Array:
        """Three rows: the geometric means over the groups, and the ends of their 95% intervals."""
        logs, n = self.logs[dataset], len(self.labels)
        reach = student(n - 1, 0.95) * logs.std(axis=0, ddof=1) / math.sqrt(n)
        mean = logs.mean(axis=0)
        return np.clip(np.exp([mean, mean - reach, mean + reach]), 1, self.sizes.max())

    def ratio(self, first: int, second: int, level: float) -> tuple[Array, Array, Array]:
        """Per order, the geometric mean of the groups' ratios, and the ends of its interval."""
        differences, n = self.logs[first] - self.logs[second], len(self.labels)
        # A few outputs may happen never to repeat. The larger side shows the spread to expect.
        expected = np.maximum(self.variances[first], self.variances[second]).mean(axis=0)
        variance = np.maximum(differences.var(axis=0, ddof=1), expected)
        mean, reach = differences.mean(axis=0), student(n - 1, level) * np.sqrt(variance / n)
        too_few_differ = (np.abs(differences) > ROUND_OFF).sum(axis=0) < _FEWEST_GROUPS
        reach = np.where(too_few_differ, np.maximum(reach, np.abs(mean)), reach) + ROUND_OFF
        return np.exp(mean), np.exp(mean - reach), np.exp(mean + reach)

    def by_ratio(self, names: list[Any], order: int) -> list[GroupScores]:
        """The groups where the first dataset lost most to the second come first."""
        scores = np.exp(self.logs[:, :, order])
        ratios = scores[0] / scores[1]
        return [
            GroupScores(
                label=self.labels[i],
                sample_size=int(self.sizes[i]),
                scores=dict(zip(names, scores[:, i].tolist(), strict=True)),
                ratio=float(ratios[i]),
            )
            for i in np.argsort(ratios.round(9), kind="stable")
        ]


def members_by_dataset(groups: dict[Any, Any], sizes: dict[Any, int]) -> list[dict[Any, Array]]:
    """Each dataset's rows by label."""
    members = []
    for name, n in sizes.items():
        if (labels := groups[name]) is None:
            raise InputError(GROUPS + f" has no labels for {name!r}. Pass them for every dataset.")
        with _checks.about(str(name)):
            members.append(members_of(labels, n, GROUPS))
    return members


def paired(
    parts: list[Similarity],
    members: list[dict[Any, Array]],
    size: int | None,
    request: Request,
    rng: np.random.Generator,
) -> Paired:
    """Without a ``size``, each group is scored at its smallest count among the datasets."""
    counts = {
        label: min(len(rows.get(label, ())) for rows in members)
        for rows in members
        for label in rows
    }
    least = size or 2
    labels = [label for label in counts if counts[label] >= least]
    unpaired = [label for label in counts if counts[label] < least]
    _check_groups(len(labels), unpaired, least)
    sizes = np.array([size or min(counts[label], _MOST_PER_GROUP) for label in labels])
    logs, variances = np.zeros((2, len(parts), len(labels), len(request.qs)))
    for j, (label, m) in enumerate(zip(labels, sizes.tolist(), strict=True)):
        for i, part in enumerate(parts):
            group = part.subset(members[i][label])
            with _progress.within("Scoring the groups", j, len(labels)):
                draws = subset_scores(group, m, request, _SUBSETS if group.n > m else 1, rng)[0]
            logs[i, j] = draws.mean(axis=0)
            if group.n > m:
                variances[i, j] = draws.var(axis=0, ddof=1) * group.n / (group.n - m)
    return Paired(labels, unpaired, sizes, logs, variances)


def _check_groups(usable: int, unpaired: list[Any], least: int) -> None:
    if usable < _FEWEST_GROUPS:
        raise InputError(
            message(
                "{usable} of the {total:,} groups have {least} or more samples in every dataset, "
                "and an interval over groups needs {fewest}. Give each dataset several outputs "
                "for the same prompts, spelled alike, or drop {groups}.",
                usable=usable,
                total=usable + len(unpaired),
                least=least,
                fewest=_FEWEST_GROUPS,
                groups=GROUPS,
            )
        )
    if unpaired:
        warn(
            f"left out {count(len(unpaired), 'group')} with fewer than {least} samples in some "
            f"dataset, such as {str(unpaired[0])[:60]!r}.",
            UserWarning,
        )
