"""The combined prediction as a function of the weights, for metrics to judge.

A blend's *scores* are the mean values, the mean probabilities, or the shares of the vote. They are
laid out as columns x samples, so that work across a few classes runs along long rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from diversa._core._arrays import Array
from diversa.ensemble._votes import TIE

Kind = Literal["values", "probabilities", "votes"]

# With a mask, this much weight goes to a stand-in, which predicts where no weighted member may.
_STAND_IN = 1e-3


@dataclass(frozen=True, eq=False)
class Blend:
    kind: Kind
    #: members x columns x samples. Of two classes' probabilities, only the second's are kept.
    #: Votes are members x samples, as the classes' positions, with -1 for an abstention.
    outputs: Array
    #: columns x samples of values, or each sample's class as its position.
    truth: Array
    #: The number of classes, or of outputs.
    width: int
    #: The labels as the user gave them.
    y: Array
    #: A function from scores to the result of ``combine``.
    combined: Callable[[Array], Array]
    #: The samples' weights, if they differ.
    counts: Array = None
    #: members x samples, true where the member did not train on the sample.
    mask: Array = None

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def n(self) -> int:
        return len(self.y)

    @cached_property
    def shares(self) -> Array:
        """The samples' weights, summing to 1."""
        if self.counts is None:
            return np.full(self.n, 1 / self.n)
        return self.counts / self.counts.sum()

    @cached_property
    def targets(self) -> Array:
        """The scores of a perfect prediction."""
        if self.kind == "values":
            return self.truth
        return (np.arange(self.width)[:, None] == self.truth).astype(self._precision)

    def of_samples(self, rows: Array) -> Self:
        def part(x: Array) -> Array:
            return None if x is None else np.take(x, rows, axis=-1)

        arrays = {
            name: part(getattr(self, name)) for name in ("outputs", "truth", "counts", "mask")
        }
        return replace(self, y=self.y[rows], **arrays)

    def of_members(self, members: tuple[int, ...]) -> Self:
        if members == tuple(range(len(self))):
            return self
        kept = list(members)
        mask = None if self.mask is None else self.mask[kept]
        part = replace(self, outputs=self.outputs[kept], mask=mask)
        if mask is not None:  # subsets compare fairly only if they share one stand-in
            vars(part)["_stand_in"] = self._stand_in
        return part

    def without_outputs(self) -> Self:
        """A blend of no members. It can still judge scores, and is quick to take samples of."""
        return replace(self, outputs=self.outputs[:0], mask=None)

    def scores(self, weights: Array) -> Array:
        return self._scores(self._sums(weights), self._totals(weights))

    def held_out_scores(self, weights: Array) -> tuple[Array, Array]:
        """The scores from the members that held each sample out, and which samples have any."""
        sums, totals = self._sums(weights), self._totals(weights)
        if totals is None:
            return self._scores(sums, None), np.ones(self.n, bool)
        return self._scores(sums / np.where(totals > 0, totals, 1), None), totals > 0

    def gradient(self, weights: Array, scores: Array, slope: Array) -> Array:
        """The gradient in the weights of a function whose gradient in the scores is ``slope``."""
        if self._is_binary:
            scores, slope = scores[1:], slope[1:] - slope[:1]
        if self.mask is None:
            return self._matrix @ slope.ravel().astype(self._precision, copy=False)
        slope = slope / (self._totals(weights) + _STAND_IN)
        return self._matrix @ slope.ravel() - self._held_out @ np.sum(slope * scores, axis=0)

    def moves(self, weights: Array, steps: Array) -> Iterator[Array]:
        """For each member, the scores after that member's step from these weights towards it."""
        sums, totals = self._sums(weights), self._totals(weights)
        for member, step in enumerate(steps.tolist()):
            row = self._matrix[[member]].toarray() if self.kind == "votes" else self._matrix[member]
            moved = row.reshape(sums.shape)
            if step != 1:
                moved = (1 - step) * sums + step * moved
            if totals is None:
                yield self._scores(moved, None)
            else:
                yield self._scores(moved, (1 - step) * totals + step * self.mask[member])

    def _scores(self, sums: Array, totals: Array) -> Array:
        if totals is not None:
            sums = (sums + _STAND_IN * self._stand_in) / (totals + _STAND_IN)
        return np.concatenate([1 - sums, sums]) if self._is_binary else sums

    def _sums(self, weights: Array) -> Array:
        return (weights.astype(self._precision) @ self._matrix).reshape(-1, self.n)

    def _totals(self, weights: Array) -> Array:
        return None if self.mask is None else weights @ self._held_out

    @property
    def _is_binary(self) -> bool:
        return self.kind == "probabilities" and self.width == 2

    @property
    def _precision(self) -> Array:
        return np.float64 if self.kind == "votes" else self.outputs.dtype

    @cached_property
    def _held_out(self) -> Array:
        return self.mask.astype(np.float64)

    @cached_property
    def _matrix(self) -> Array:
        """What each member adds to the scores, in a row. It adds nothing where it is masked."""
        if self.kind != "votes":
            outputs = self.outputs if self.mask is None else self.outputs * self.mask[:, None]
            return outputs.reshape(len(self), -1)
        from scipy.sparse import csr_array

        is_cast = self.outputs >= 0 if self.mask is None else (self.outputs >= 0) & self.mask
        columns = (self.outputs.astype(np.int64) * self.n + np.arange(self.n))[is_cast]
        starts = np.append(0, np.cumsum(is_cast.sum(axis=1)))
        return csr_array((np.ones(len(columns)), columns, starts), (len(self), self.width * self.n))

    @cached_property
    def _stand_in(self) -> Array:
        """For each sample, the output of one random member that held it out.

        The mean of all such members would be so good that a fit would gain by leaving samples to
        it.
        """
        chosen = (np.random.default_rng(0).random(self.mask.shape) + self.mask).argmax(axis=0)
        outputs = self.outputs[chosen, ..., np.arange(self.n)].T
        return np.arange(self.width)[:, None] == outputs if self.kind == "votes" else outputs


def winners(scores: Array) -> Array:
    """Each sample's class: the smallest of those that tie, and -1 where nobody votes."""
    top = scores.max(axis=0)
    chosen = np.zeros(scores.shape[1], np.int32)
    is_open = np.ones(scores.shape[1], bool)
    for row in scores[:-1]:  # far faster than argmax, which works across the long axis
        is_open &= row < top - TIE
        chosen += is_open
    chosen[top <= TIE] = -1
    return chosen
