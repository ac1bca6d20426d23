"""Which rows are drawn, and what each stands for.

A *probe* is a row whose rarity is estimated. That needs all the other rows, which are thinned more
the less alike they are: the nearest count as themselves, those in the rings beyond count for 4, 16
or more rows each, and the *landmarks* count for all the rest.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from diversa._core._arrays import Array

_THINNING = 4
_MOST_LANDMARKS = 8192
# The means over a smaller share of the weight are lost in round-off.
_LEAST_SHARE = 1e-3
#: A row stands for at least this weight, which shows in no score, so that noise stays finite.
NEGLIGIBLE = 1e-40


class Effort(NamedTuple):
    landmarks: int
    #: The rows whose leading eigenvectors give every row its features.
    anchors: int
    #: The rows that are compared with all rows. The probes are the first of them.
    surveyed: int
    probes: int
    neighbors: int
    #: The rows in each ring.
    ring: int

    @classmethod
    def of(cls, n: int, scale: float) -> "Effort":
        """For n rows. The usual effort has a scale of 1."""
        # The bias grows with the number of rows that a landmark stands for.
        landmarks = 2048 * max(n / 62_500, 1) ** 0.25 * scale**0.5
        probes = 64 * math.ceil(min(512 * scale**0.5, n) / 64)
        # A row costs less to survey where there are fewer to compare it with.
        per_probe = min(max(math.sqrt(2e7 / n), 4), 8, max(n / probes, 1))
        return cls(
            landmarks=int(min(landmarks, _MOST_LANDMARKS, n / 2)),
            anchors=int(min(1024 * scale**0.5, n)),
            surveyed=int(probes * per_probe),
            probes=probes,
            neighbors=round(48 * scale**0.25),
            ring=round(16 * scale**0.25),
        )


class Rings(NamedTuple):
    """Which rows are left at each level of thinning. Any worker can tell that for its own rows."""

    seed: int
    #: By level, the least weight that a row stands for there. It is 0 at the first.
    floors: tuple[float, ...]
    #: By level, the rows that a probe takes.
    sizes: tuple[int, ...]

    def draws(self, first: int, count: int) -> Array:
        """Two uniform numbers for each of these rows: one to thin by, and one to break ties."""
        stream = np.random.PCG64(self.seed).advance(2 * int(first))
        return np.random.Generator(stream).random((count, 2)).T


@dataclass(frozen=True, eq=False)
class Design:
    rings: Rings
    #: In ascending order. Each is left at every level.
    landmarks: Array
    #: The weight that each stands for. That of a heavy row is its own.
    stands_for: Array
    anchors: Array
    surveyed: Array
    probes: Array

    @classmethod
    def drawn(cls, weights: Array, effort: Effort, rng: "np.random.Generator") -> "Design":
        n, present = len(weights), np.count_nonzero(weights)
        levels = max(math.ceil(math.log(present / effort.landmarks / 1.5, _THINNING)), 1)
        counts = [present / _THINNING**level for level in range(1, levels)]
        *floors, floor = _floors(weights, [*counts, effort.landmarks])
        sizes = effort.neighbors, *[effort.ring] * len(floors)
        rings = Rings(int(rng.integers(2**63)), (0.0, *floors), sizes)
        landmarks = np.flatnonzero(rings.draws(0, n)[0] * floor < weights)
        # Their number is random, so the light ones share what the heavy ones leave.
        light = max(np.count_nonzero(weights[landmarks] < floor), 1)
        floor = max(weights[weights < floor].sum() / light, NEGLIGIBLE)
        drawn = rng.choice(n, effort.anchors + effort.surveyed, p=weights)
        anchors, surveyed = np.split(drawn, [effort.anchors])
        stands_for = np.maximum(weights[landmarks], floor)
        return cls(rings, landmarks, stands_for, anchors, surveyed, surveyed[: effort.probes])

    def balanced(self, weights: Array, controls: Array, means: Array) -> "Design":
        """With the light landmarks reweighted, so that all give these means of their controls."""
        own = weights[self.landmarks]
        is_light = own < self.stands_for
        share = self.stands_for[is_light].sum()
        if share < _LEAST_SHARE:
            return self
        rest = (means - own[~is_light] @ controls[~is_light]) / share
        moved = np.clip(share * calibrated(is_light, controls, rest) / self.stands_for, 2 / 3, 1.5)
        moved = np.maximum(self.stands_for * moved / moved[is_light].mean(), own)
        return replace(self, stands_for=np.where(is_light, moved, own))


def calibrated(is_kept: Array, controls: Array, means: Array) -> Array:
    """The weights nearest to equal ones under which the kept rows' controls have these means."""
    kept, limit = controls[is_kept], 4 / math.sqrt(is_kept.sum())
    centre, spread = kept.mean(axis=0), kept.std(axis=0)
    # A mean that is over four standard errors off has a tail that these rows lack.
    is_sound = np.abs(means - centre) < limit * spread
    scale = spread[is_sound] + 0.03
    scores, gaps = (kept - centre)[:, is_sound] / scale, (means - centre)[is_sound] / scale
    # The ridge leaves out controls that hardly vary, or that nearly repeat each other.
    gram = scores.T @ scores + 1e-3 * len(kept) * np.eye(len(gaps))
    changes = scores @ np.linalg.solve(gram, gaps)
    weights = np.zeros(len(controls))
    weights[is_kept] = 1 / len(kept) + changes - changes.mean()
    return weights


def _floors(weights: Array, counts: list[float]) -> list[float]:
    """For each count, the f that leaves so many rows if each stays with the chance weight / f."""
    ascending = np.sort(weights)
    remaining = np.cumsum(ascending)[::-1]
    # With the k heaviest sure to stay, the others fill the count. The least f over k is the one.
    return [
        float(np.min(remaining[: int(count)] / (count - np.arange(int(count))))) for count in counts
    ]
