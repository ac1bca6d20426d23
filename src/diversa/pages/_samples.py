"""The sections of a dataset's page that show its samples."""

from typing import Any, NamedTuple

import numpy as np

from diversa import plot
from diversa._core._arrays import Array
from diversa._core._display import count, rounded, shortened
from diversa.pages._originals import Shelf
from diversa.pages._overview import Overview, rarest_first
from diversa.pages._page import Section, drawn

_RAREST, _SETS, _COPIES = 12, 6, 5


class Shown(NamedTuple):
    """The rows of the galleries."""

    exemplars: list[Array]
    rarest: Array
    copies: list[Array]
    conflicts: Array

    def all(self) -> list[Array]:
        return [*self.exemplars, self.rarest, *self.copies, *self.conflicts]


def shown_of(overview: Overview) -> Shown:
    return Shown(
        exemplars=overview.clusters.exemplars,
        rarest=rarest_first(overview.rarity)[:_RAREST],
        copies=[rows[:_COPIES] for rows in overview.duplicates.clusters[:_SETS]],
        conflicts=overview.duplicates.conflicts[:_SETS],
    )


def clusters(overview: Overview, shelf: Shelf) -> Section:
    result, galleries = overview.clusters, []
    for cluster, rows in enumerate(result.exemplars):
        if not len(rows):
            continue
        remarks = [", ".join(result.keywords[cluster])] if result.keywords else []
        if overview.members:
            remarks.append(_commonest_label(overview.members, result.labels == cluster))
        title = f"Cluster {cluster}: {result.shares[cluster]:.1%}"
        card = shelf.card(title, rows, " · ".join(filter(None, remarks)))
        galleries.append(card._replace(cluster=cluster))
    text = "Each cluster's share of the data, and its most typical samples. The shares add to 100%."
    return Section("Clusters", text, galleries=galleries)


def outliers(overview: Overview, shelf: Shelf, shown: Shown) -> Section:
    size = len(overview.outliers)
    text = "No sample stands far apart from the rest. These are the rarest."
    if size:
        text = (
            f"The data has {count(size, 'outlier')}, which may be novel, or junk. "
            f"These are its {len(shown.rarest)} rarest samples."
        )
    text += " A sample is rare if few others are like it, and a typical rarity is the Vendi score."
    if not overview.is_rarity_exact:
        text += " The rarities are approximate."
    remarks = [f"rarity {rounded(overview.rarity[row])}" for row in shown.rarest]
    plots = drawn(
        lambda ax: plot.rarity(overview.rarity[overview.rarity > 0], ax=ax),
        "Histogram of rarity",
        height=2.2,
    )
    return Section("Outliers", text, plots, galleries=[shelf.gallery("", shown.rarest, remarks)])


def duplicates(overview: Overview, shelf: Shelf, shown: Shown) -> Section:
    result = overview.duplicates
    least = "1" if result.threshold == 1 else f"{result.threshold:g} or more"
    text = f"No two samples have a similarity of {least}."
    if result.clusters:
        linked = sum(map(len, result.clusters))
        text = (
            f"Similarities of {least} link {linked:,} samples into "
            f"{count(len(result.clusters), 'set')}. Dropping each sample that repeats one already "
            f"kept would leave {len(result.keep):,} of {overview.spectrum.n_samples:,}."
        )
    if len(result.clusters) > len(shown.copies):
        text += " These are the largest sets."
    galleries = [
        shelf.gallery(f"{len(whole):,} samples", rows)
        for rows, whole in zip(shown.copies, result.clusters, strict=False)
    ]
    return Section("Near-duplicates", text, galleries=galleries)


def conflicts(overview: Overview, shelf: Shelf, shown: Shown) -> Section:
    def label_of(row: int) -> str:
        label = next(label for label, rows in overview.members.items() if row in rows)
        return shortened(str(label), 60)

    size, galleries = len(overview.duplicates.conflicts), []
    for pair in shown.conflicts:
        labels = list(map(label_of, pair))
        galleries.append(shelf.gallery(" or ".join(labels), pair, [f"label {x}" for x in labels]))
    text = f"In {count(size, 'pair')} of near-duplicates, one of the two labels may be wrong."
    if size > len(galleries):
        text += f" These are the first {len(galleries)}."
    return Section("Labels that differ", text, galleries=galleries)


def _commonest_label(members: dict[Any, Array], is_in_cluster: Array) -> str:
    counts = {label: np.count_nonzero(is_in_cluster[rows]) for label, rows in members.items()}
    label = max(counts, key=counts.__getitem__)
    return f"{counts[label] / is_in_cluster.sum():.0%} have the label “{shortened(str(label), 60)}”"
