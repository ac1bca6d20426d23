"""How alike each sample is to its nearest pick."""

import numpy as np

from diversa import _threads
from diversa._arrays import Array, Precision, Rows, densify, slices
from diversa.curate._rules import NEW, Rules
from diversa.kernels._base import Similarity

#: The least that a similarity can be.
UNCOVERED = -1.0
# Up to this many samples, float64 costs little.
_FEW = 2048
# No similarity in float32 is off by this much.
_SLACK = 1e-4


class Cover:
    """It also tells the rules which samples duplicate a pick."""

    def __init__(self, similarity: Similarity, rules: Rules) -> None:
        self.similarity, self._rules = similarity, rules
        self.precision: Precision = "float64" if similarity.n <= _FEW else "float32"
        self._block = similarity.blocks(self.precision)
        self.values = np.full(similarity.n, UNCOVERED, self.precision)
        #: The nearest pick's place in the order of picking.
        self.nearest = np.zeros(similarity.n, int)
        #: How many of the picks have been taken in.
        self.seen = 0
        self.update()

    def block(self, rows: Rows, columns: Rows) -> Array:
        return densify(self._block(rows, columns))

    def update(self) -> None:
        """Take in the picks that were made since."""
        picks = self._rules.picks
        for first in range(self.seen, len(picks), 512):
            self._add(np.array(picks[first : first + 512]), first)
        self.seen = len(picks)

    def _add(self, picks: Array, first_place: int) -> None:
        def compare(part: slice) -> None:
            alike, rows = self.block(part, picks), np.arange(part.start, part.stop)
            places = alike.argmax(axis=1)
            values = alike[np.arange(len(rows)), places]
            is_nearer = values > self.values[part]
            self.values[rows[is_nearer]] = values[is_nearer]
            self.nearest[rows[is_nearer]] = first_place + places[is_nearer]
            mark_duplicates(self.similarity, self._rules, rows, values, picks)

        parts = slices(self.similarity.n, 4096)
        _threads.for_each(compare, parts, lambda _: None, threaded=True)


def mark_duplicates(
    similarity: Similarity, rules: Rules, rows: Array, alike: Array, picks: Array
) -> None:
    """``alike`` is roughly how similar each of the rows is to the nearest of these picks."""
    suspects = rows[(alike > 1 - _SLACK) & (rules.ranks[rows] == NEW)]
    for part in slices(len(suspects), 4096):
        nearest = similarity.between(suspects[part], picks).max(axis=1)
        rules.mark_duplicates(suspects[part][nearest >= 1 - similarity.sameness])
