"""The combined prediction as a function of the weights, and its calibration."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from diversa._core._arrays import EPSILON, Array
from diversa.ensemble.weights._sums import compact, vote_sizes, winners

OutputKind = Literal["values", "probabilities", "votes"]
# With a mask, this much weight goes to a stand-in, which predicts where no weighted member may.
_STAND_IN = 1e-3
_BINS = 10


@dataclass(frozen=True, eq=False)
class Combination:
    """The combined prediction as a function of the weights, for metrics to judge.

    Its *scores* are the mean values, the mean probabilities, or the shares of the vote. They are
    laid out as columns x samples, so that work across a few classes runs along long rows. Where
    classes are many, each sample has columns of its own, for just those that can win it.
    """

    kind: OutputKind
    #: members x columns x samples. Of two classes' probabilities, only the second's are kept.
    #: Votes are members x samples, as their columns, with -1 for a gap.
    outputs: Array
    #: columns x samples of values, or each sample's true column. None without labels.
    truth: Array
    #: The number of columns of the scores.
    width: int
    #: The labels as the user gave them.
    y: Array
    #: The sorted classes. None for values.
    classes: Array = None
    #: A function from samples x columns to the shape and order of a member's predictions.
    as_given: Callable[[Array], Array] = np.asarray
    #: columns x samples: each column's position in ``classes``, if samples have their own columns.
    slots: Array = None
    #: The least probability that the members' own type tells from 0, beside 1.
    epsilon: float = EPSILON["float64"]
    #: What each member's vote counts for, a hair under 1, if ties go to the better members.
    vote_sizes: Array = None
    #: The samples' weights, if they differ.
    counts: Array = None
    #: members x samples, true where the member did not train on the sample.
    mask: Array = None

    @classmethod
    def of_votes(cls, votes: Array, truth: Array, classes: Array, *, is_dense: bool) -> Self:
        """From positions in the classes, members x samples. Dense is a column per class."""
        y = None if truth is None else classes[truth]
        if is_dense:
            return cls("votes", votes, truth, len(classes), y, classes)
        codes = votes if truth is None else np.vstack([votes, truth])
        # A gap borrows the sample's last answer, so that it takes no column.
        answered = np.where(codes < 0, codes.max(axis=0).clip(0), codes)
        columns, width = compact(answered)
        slots = np.zeros((width, codes.shape[1]), np.int32)
        slots[columns, np.arange(codes.shape[1])] = answered
        outputs = np.where(votes < 0, -1, columns[: len(votes)])
        truth = None if truth is None else columns[-1]
        return cls("votes", outputs, truth, width, y, classes, slots=slots)

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def n(self) -> int:
        return int(self.outputs.shape[-1])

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

    @cached_property
    def true_cells(self) -> Array:
        """Where each sample's true class is in the flattened scores."""
        return self.truth.astype(np.intp) * self.n + np.arange(self.n)

    def of_samples(self, rows: Array) -> Self:
        names = ("outputs", "truth", "slots", "counts", "mask")
        arrays = {name: getattr(self, name) for name in names}
        parts = {name: np.take(x, rows, axis=-1) for name, x in arrays.items() if x is not None}
        return replace(self, y=self.y[rows], **parts)

    def thinned(self, most: int) -> Self:
        """At most this many of the samples, evenly spread."""
        return self if self.n <= most else self.of_samples(np.arange(most) * self.n // most)

    def of_members(self, members: tuple[int, ...]) -> Self:
        if members == tuple(range(len(self))):
            return self
        kept = list(members)
        mask = None if self.mask is None else self.mask[kept]
        sizes = None if self.vote_sizes is None else self.vote_sizes[kept]
        part = replace(self, outputs=self.outputs[kept], mask=mask, vote_sizes=sizes)
        if mask is not None:  # subsets compare fairly only if they share one stand-in
            vars(part)["_stand_in"] = self._stand_in
        return part

    def without_outputs(self) -> Self:
        """A copy without members. It can still judge scores, and is quick to take samples of."""
        return replace(self, outputs=self.outputs[:0], mask=None)

    def of_contenders(self) -> Self:
        """Of many classes' probabilities, only each sample's truth and those that may win it."""
        kept = min(len(self), 64) + 8
        if self.kind != "probabilities" or self.width <= 2 * kept:
            return self
        closeness = np.zeros(self.outputs.shape[1:], self.outputs.dtype)
        for p in self.outputs:
            np.maximum(closeness, p / p.max(axis=0), out=closeness)
        closeness[self.truth, np.arange(self.n)] = 2
        slots = np.sort(np.argpartition(closeness.T, -kept)[:, -kept:]).T.copy()
        outputs = np.take_along_axis(self.outputs, slots[None], axis=1)
        truth = (slots == self.truth).argmax(axis=0)
        return replace(self, outputs=outputs, truth=truth, width=kept, slots=slots)

    def codes(self, columns: Array) -> Array:
        """The position in ``classes`` of a column of each sample. -1 stays."""
        if self.slots is None:
            return columns
        return np.where(columns < 0, -1, self.slots[columns, np.arange(self.n)])

    def class_totals(self, x: Array) -> Array:
        """For each class, the sum of these numbers, which are laid out as scores are."""
        if self.slots is None:
            return x.sum(axis=1)
        return np.bincount(self.slots.ravel(), x.ravel(), len(self.classes))

    def by_column(self, per_class: Array) -> Array:
        """A number per class, laid out as scores are."""
        return per_class[:, None] if self.slots is None else per_class[self.slots]

    def errors(self) -> Array:
        """members x samples: whether a vote fails, how much the truth lacks, or the residuals.

        Several outputs lie end to end.
        """
        if self.kind == "votes":
            return self.outputs != self.truth
        if self.kind == "values":
            return (self.outputs - self.truth).reshape(len(self), -1)
        if self.is_binary:
            return np.abs(self.outputs[:, 0] - self.truth.astype(self.outputs.dtype))
        return 1 - self.outputs[:, self.truth, np.arange(self.n)]

    def with_ties_broken(self) -> Self:
        """The same, but that a tied vote goes to the better members."""
        if self.kind != "votes":
            return self
        rates = np.array([(votes != self.truth) @ self.shares for votes in self.outputs])
        return replace(self, vote_sizes=vote_sizes(rates))

    def scores(self, weights: Array) -> Array:
        return self._scores(self._sums(weights), self._totals(weights))

    def equal_scores(self) -> Array:
        return self.scores(np.full(len(self), 1 / len(self)))

    def held_out_scores(self, weights: Array) -> tuple[Array, Array]:
        """The scores from the members that held each sample out, and which samples have any."""
        sums, totals = self._sums(weights), self._totals(weights)
        if totals is None:
            return self._scores(sums, None), np.ones(self.n, bool)
        return self._scores(sums / np.where(totals > 0, totals, 1), None), totals > 0

    def gradient(self, weights: Array, scores: Array, slope: Array) -> Array:
        """The gradient in the weights of a function whose gradient in the scores is ``slope``."""
        if self.is_binary:
            scores, slope = scores[1:], slope[1:] - slope[:1]
        if self.mask is None:
            return self.matrix @ slope.ravel().astype(self._precision, copy=False)
        slope = slope / (self._totals(weights) + _STAND_IN)
        return self.matrix @ slope.ravel() - self._held_out @ np.sum(slope * scores, axis=0)

    def moves(self, weights: Array, steps: Array) -> Iterator[Array]:
        """For each member, the scores after that member's step from these weights towards it."""
        sums, totals = self._sums(weights), self._totals(weights)
        for member, step in enumerate(steps.tolist()):
            moved = self._row(member).reshape(sums.shape)
            if step != 1:
                moved = (1 - step) * sums + step * moved
            shifted = None if totals is None else (1 - step) * totals + step * self.mask[member]
            yield self._scores(moved, shifted)

    def _row(self, member: int) -> Array:
        if self.kind != "votes":
            return self.matrix[member]
        row, starts = np.zeros(self.width * self.n), self.matrix.indptr
        cells = slice(starts[member], starts[member + 1])
        row[self.matrix.indices[cells]] = self.matrix.data[cells]
        return row

    def _scores(self, sums: Array, totals: Array) -> Array:
        if totals is not None:
            sums = (sums + _STAND_IN * self._stand_in) / (totals + _STAND_IN)
        return np.concatenate([1 - sums, sums]) if self.is_binary else sums

    def _sums(self, weights: Array) -> Array:
        return (weights.astype(self._precision) @ self.matrix).reshape(-1, self.n)

    def _totals(self, weights: Array) -> Array:
        return None if self.mask is None else weights @ self._held_out

    @property
    def is_binary(self) -> bool:
        return self.kind == "probabilities" and self.width == 2

    @property
    def _precision(self) -> Array:
        return np.float64 if self.kind == "votes" else self.outputs.dtype

    @cached_property
    def _held_out(self) -> Array:
        return self.mask.astype(np.float64)

    @cached_property
    def matrix(self) -> Array:
        """What each member adds to the scores, in a row. It adds nothing where it is masked."""
        if self.kind != "votes":
            outputs = self.outputs if self.mask is None else self.outputs * self.mask[:, None]
            return outputs.reshape(len(self), -1)
        from scipy.sparse import csr_array

        is_cast = self.outputs >= 0 if self.mask is None else (self.outputs >= 0) & self.mask
        columns = (self.outputs.astype(np.int64) * self.n + np.arange(self.n))[is_cast]
        starts = np.append(0, np.cumsum(is_cast.sum(axis=1)))
        sizes = np.ones(len(self)) if self.vote_sizes is None else self.vote_sizes
        return csr_array(
            (sizes.repeat(np.diff(starts)), columns, starts), (len(self), self.width * self.n)
        )

    @cached_property
    def _stand_in(self) -> Array:
        """For each sample, the output of one random member that held it out.

        The mean of all such members would be so good that a fit would gain by leaving samples to
        it.
        """
        chosen = (np.random.default_rng(0).random(self.mask.shape) + self.mask).argmax(axis=0)
        outputs = self.outputs[chosen, ..., np.arange(self.n)].T
        return np.arange(self.width)[:, None] == outputs if self.kind == "votes" else outputs


class Reliability(NamedTuple):
    """The points of a reliability diagram. Bins with under 1% of the samples are left out."""

    #: Per bin, the mean confidence or the mean predicted value.
    stated: Array
    #: Per bin, the accuracy or the mean target.
    observed: Array
    #: The mean distance between the two, by the bins' sizes. For classes, that is the ECE.
    error: float


def reliability_of_members(combination: Combination) -> list[Reliability]:
    """Each member's reliability. The list is empty for votes, which state no confidence."""
    if combination.kind == "votes":
        return []
    m = len(combination)
    return [
        _reliability(combination, scores)
        for scores in combination.moves(np.full(m, 1 / m), np.ones(m))
    ]


def reliability_of_ensemble(combination: Combination, weights: Array) -> Reliability:
    """The ensemble's reliability. A vote's confidence is the winner's share of it."""
    return _reliability(combination, combination.scores(weights))


def _reliability(combination: Combination, scores: Array) -> Reliability:
    if combination.kind == "values":
        stated, observed = scores.ravel(), combination.truth.ravel()
        edges = np.quantile(stated, np.arange(1, _BINS) / _BINS)
    else:
        totals = scores.sum(axis=0)  # under 1 where members abstain
        stated = scores.max(axis=0) / np.where(totals > 0, totals, 1)
        observed = winners(scores) == combination.truth
        edges = np.arange(1, _BINS) / _BINS + 1e-6
    bins = np.searchsorted(edges, stated)
    shares = np.resize(combination.shares, len(stated))  # repeated for each output
    sizes = np.bincount(bins, shares)
    stated = np.bincount(bins, shares * stated)
    observed = np.bincount(bins, shares * observed)
    error = float(np.abs(stated - observed).sum() / sizes.sum())
    filled = sizes >= 0.01 * sizes.sum()  # a few samples would only draw their noise
    return Reliability(stated[filled] / sizes[filled], observed[filled] / sizes[filled], error)
