"""The score within identical conditions, such as the outputs of one prompt.

The conditional score divides by the conditions' own. Where prompts are alike but not identical, as
under a template, it credits a generator for answering different prompts differently.
"""

import math
from typing import NamedTuple

import numpy as np

from diversa._arrays import Array, scalar, to_numpy
from diversa._labels import group_rows
from diversa._printing import rounded
from diversa.kernels._base import Similarity
from diversa.kernels._copies import first_copies
from diversa.spectral._choice import Request, solve

# One prompt's embeddings may differ by round-off. Conditions this similar count as identical,
# provided that there are few enough to compare them all.
_SAME, _MOST_MERGED = 1 - 1e-6, 4096
# A conditional score of over this many times the score within conditions gets a warning.
_OVERSTATED = 1.1


class WithinConditions(NamedTuple):
    """By order, the weighted geometric mean of the scores of the conditions that repeat."""

    scores: dict[float, float]
    exact: bool
    n_conditions: int
    #: The share of the samples' weight that those conditions have.
    share: float

    def caveat(self, q: float, conditional: float) -> str | None:
        if conditional <= _OVERSTATED * self.scores[q]:
            return None
        return (
            f"the score within identical conditions is {rounded(self.scores[q])}. The conditional "
            f"score of {rounded(conditional)} is higher because it also counts the differences "
            "between the outputs of conditions that are alike, such as prompts of one template."
        )


def within_conditions(
    similarity: Similarity, given: Similarity, request: Request
) -> WithinConditions | None:
    """The score within conditions, or None unless most samples share theirs with another."""
    p = to_numpy(similarity.proportions())
    groups = [rows[p[rows] > 0] for rows in group_rows(_identical(given)).values()]
    groups = [rows for rows in groups if len(rows) > 1]
    shares = np.array([p[rows].sum() for rows in groups])
    if shares.sum() < 0.5:
        return None
    spectra = [solve(similarity.subset(rows), request, None, only_qs=True) for rows in groups]
    scores = {
        q: math.exp(np.average([math.log(scalar(s.vendi(q))) for s in spectra], weights=shares))
        for q in request.qs
    }
    exact = all(spectrum._score(q).exact for spectrum in spectra for q in request.qs)
    return WithinConditions(scores, exact, len(groups), min(float(shares.sum()), 1.0))


def _identical(given: Similarity) -> Array:
    """A number per row, which rows of identical conditions share."""
    distinct, kinds = np.unique(first_copies(given), return_inverse=True)
    if len(distinct) > _MOST_MERGED:
        return kinds
    matrix = to_numpy(given.blocks("float32")(distinct, distinct))
    return ((matrix >= _SAME) | np.eye(len(matrix), dtype=bool)).argmax(axis=1)[kinds]
