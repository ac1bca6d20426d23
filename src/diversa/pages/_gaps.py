"""What one set of samples has that another lacks."""

from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._display import count
from diversa.data.dataset._binding import bind
from diversa.explain._clusters import Clusters, clusters
from diversa.explain._pooling import similarity_on_host
from diversa.kernels._resolve import KernelLike
from diversa.pages._originals import Gallery, Shelf
from diversa.pages._overview import distinct_share
from diversa.pages._page import Section

#: The standard errors from which a difference of shares is no chance, among many clusters.
_CLEARLY = 3.5
# In large sets, even a slight difference is no chance.
_LEAST_RATIO = 1.5
_SHOWN = 4
# A cluster with a smaller share of distinct rows is one of copies.
_DISTINCT = 0.5


class Side(NamedTuple):
    name: str
    samples: Any


class Gaps(NamedTuple):
    """The clusters of ``other`` that ``side`` has too few of, the clearest first."""

    side: Side
    other: Side
    clusters: Array
    #: Those that are not mostly copies, and the samples that would bring them to its shares.
    wanted: Array
    missing: int
    galleries: list[Gallery]

    def section(self) -> Section:
        if len(self.clusters):
            text = (
                f"Both sets were clustered together. In {count(len(self.clusters), 'cluster')}, "
                f"{self.side.name} has a clearly smaller share. The samples are from "
                f"{self.other.name}."
            )
        else:
            text = (
                f"Both sets were clustered together, and in no cluster does {self.side.name} have "
                "a clearly smaller share. A small gap may need more samples to show."
            )
        title = f"What {self.side.name} lacks, and {self.other.name} has"
        return Section(title, text, galleries=self.galleries)


def gaps_between(
    first: Side, second: Side, kernel: KernelLike, weights: Any = None
) -> tuple[Gaps, Gaps]:
    """What the first lacks, and what the second does."""
    joint = clusters(first.samples, reference=second.samples, kernel=kernel, weights=weights)
    return _gaps(joint, first, second, kernel), _gaps(_swapped(joint), second, first, kernel)


def _swapped(joint: Clusters) -> Clusters:
    assert joint.reference_exemplars is not None
    assert joint.shortfall is not None
    return Clusters(
        labels=joint.reference_labels,
        shares=joint.reference_shares,
        exemplars=joint.reference_exemplars,
        keywords=joint.keywords,
        reference_labels=joint.labels,
        reference_shares=joint.shares,
        reference_exemplars=joint.exemplars,
        shortfall=-joint.shortfall,
    )


def _gaps(joint: Clusters, side: Side, other: Side, kernel: KernelLike) -> Gaps:
    assert joint.reference_exemplars is not None
    shortfall: Array = joint.shortfall
    theirs: Array = joint.reference_shares
    order = np.argsort(-shortfall, kind="stable")
    is_lacking = (shortfall > _CLEARLY) & (theirs > _LEAST_RATIO * joint.shares)
    lacking = order[is_lacking[order]]
    shown = [joint.reference_exemplars[cluster] for cluster in lacking[:_SHOWN]]
    shelf = Shelf(other.samples, kernel, shown)
    wanted, galleries = _without_copies(lacking, joint.reference_labels, other, kernel), []
    for cluster, rows in zip(lacking, shown, strict=False):
        title = f"{theirs[cluster]:.1%} of {other.name}, {joint.shares[cluster]:.1%} of {side.name}"
        words = ", ".join(joint.keywords[cluster]) if joint.keywords else ""
        remarks = [words, "" if cluster in wanted else "mostly copies of each other"]
        galleries.append(shelf.card(title, rows, " · ".join(filter(None, remarks))))
    missing = round(float((theirs - joint.shares)[wanted].sum()) * len(joint.labels))
    return Gaps(side, other, lacking, wanted, max(missing, len(wanted)), galleries)


def _without_copies(some: Array, labels: Array, side: Side, kernel: KernelLike) -> Array:
    if not len(some):
        return some
    call = bind(side.samples, kernel)
    similarity = similarity_on_host(call.kernel, call.values)
    alike = similarity.kernel.duplicate_threshold
    shares = [distinct_share(similarity, np.flatnonzero(labels == i), alike) for i in some]
    return some[np.array(shares) >= _DISTINCT]
