"""Weighted sums over members: means, votes, and the combined prediction with its calibration.

Members are on the first axis and samples on the second. Votes are integer codes.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from diversa._core._arrays import Array, slices

OutputKind = Literal["values", "probabilities", "votes"]
# Weights that are equal on paper, such as 0.1 + 0.2 and 0.3, must tie.
TIE = 1e-12
# With a mask, this much weight goes to a stand-in, which predicts where no weighted member may.
_STAND_IN = 1e-3
_BINS = 10


def gram(x: Array, counts: Array = None) -> Array:
    """The inner products between members, in float64. Counts in one block are exact in float32."""
    if counts is not None:
        x = x * np.sqrt(counts).reshape(-1, *[1] * (x.ndim - 2))
    flat = x.reshape(len(x), -1)
    if flat.dtype == bool:
        flat = flat.astype(np.float32)
    return (flat @ flat.T).astype(np.float64)


def total(x: Array, counts: Array) -> Array:
    """The weighted sum over samples, on the last axis. A weight of 0 hides even an infinity."""
    if counts is None:
        return x.sum(axis=-1)
    return x[..., counts > 0] @ counts[counts > 0]


def mix(x: Array, weights: Array) -> Array:
    """The weighted sum over members. The weights are one per member, or members x samples."""
    return np.einsum("m,ms...->s..." if weights.ndim == 1 else "ms,ms...->s...", weights, x)


def mix_of_others(x: Array, weights: Array) -> Array:
    """For each member, the weighted mean of the rest.

    It adds up the members before and after it. Subtracting it from the total would lose digits.
    """

    def others(terms: Array) -> Array:
        sums = np.zeros_like(terms)
        np.cumsum(terms[:-1], axis=0, out=sums[1:])
        sums[:-1] += np.cumsum(terms[:0:-1], axis=0)[::-1]
        return sums

    weights = weights.reshape(-1, *[1] * (x.ndim - 1))
    return others(weights * x) / others(weights)


def tally(codes: Array, weights: Array, classes: int) -> Array:
    """The weight behind each class, as samples x classes. Weights may differ by sample."""
    n = codes.shape[1]
    cells = (codes + classes * np.arange(n)).ravel()
    spread = np.repeat(weights, n) if weights.ndim == 1 else weights.ravel()
    return np.bincount(cells, spread, n * classes).reshape(n, classes)


def leaders(votes: Array) -> Array:
    """A mask of samples x classes, true for the classes with the most weight."""
    most = votes[np.arange(len(votes)), votes.argmax(axis=1)]  # on short rows, max takes longer
    return votes >= most[:, None] - TIE


def winner(votes: Array) -> Array:
    """The class with the most weight, and the smallest of those that tie."""
    return np.argmax(leaders(votes), axis=1)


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


def ballots(codes: Array, weights: Array) -> Iterator[tuple[slice, Array, Array]]:
    """Count the votes in short runs of samples, which stay in cache even with many classes.

    Each run is a slice, its codes renumbered from 0 in the same order, and their ``tally``.
    """
    m, n = codes.shape
    # With still shorter runs, threads would wait for the interpreter's lock.
    for rows in slices(n, max(16, 2**17 // m)):
        part, classes = _compact(codes[:, rows])
        yield rows, part, tally(part, weights if weights.ndim == 1 else weights[:, rows], classes)


def _compact(codes: Array) -> tuple[Array, int]:
    """Renumber each sample's codes from 0, in the same order. Also return how many there are."""
    m, n = codes.shape
    low, high = int(codes.min()), int(codes.max())
    if high - low < 2 * m:
        return codes.astype(np.int32) - low, high - low + 1
    # Each code carries its member in its low bits, since sorting is far faster than argsort.
    bits = m.bit_length()
    fits_in_32_bits = high - low < 2 ** (31 - bits)
    keys = codes.T.astype(np.int32 if fits_in_32_bits else np.int64, order="C")
    keys -= low
    keys <<= bits
    keys |= np.arange(m, dtype=keys.dtype)
    keys.sort(axis=1)
    ranks, ascending = np.zeros((n, m), np.int32), keys >> bits
    np.cumsum(ascending[:, 1:] != ascending[:, :-1], axis=1, dtype=np.int32, out=ranks[:, 1:])
    dense = np.empty(m * n, np.int32)
    dense[(keys & (2**bits - 1)) * n + np.arange(n)[:, None]] = ranks
    return dense.reshape(m, n), int(ranks[:, -1].max()) + 1


def agreements(codes: Array, counts: Array = None) -> Array:
    """For each pair of members, the number of samples on which they give the same label.

    A product of one-hot matrices would cost as much again for every class.
    """
    m, n = codes.shape
    if codes.size and int(codes.max()) - int(codes.min()) < 256:
        codes = codes.astype(np.uint8)  # wraps, but keeps equal and unequal apart
    if counts is not None:
        return np.stack([(codes == row) @ counts for row in codes])
    agreed = np.zeros((m, m))
    same = np.zeros((m, 64 * math.ceil(n / 64)), bool)  # whole 64-bit words, to count their bits
    for i in range(m - 1):
        np.equal(codes[i + 1 :], codes[i], out=same[i + 1 :, :n])
        words = np.packbits(same[i + 1 :]).view(np.uint64).reshape(m - i - 1, -1)
        agreed[i, i + 1 :] = np.bitwise_count(words).sum(axis=1)
    return agreed + agreed.T + n * np.eye(m)


@dataclass(frozen=True, eq=False)
class Combination:
    """The combined prediction as a function of the weights, for metrics to judge.

    Its *scores* are the mean values, the mean probabilities, or the shares of the vote. They are
    laid out as columns x samples, so that work across a few classes runs along long rows.
    """

    kind: OutputKind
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
        arrays = {name: getattr(self, name) for name in ("outputs", "truth", "counts", "mask")}
        parts = {name: np.take(x, rows, axis=-1) for name, x in arrays.items() if x is not None}
        return replace(self, y=self.y[rows], **parts)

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
        """A copy without members. It can still judge scores, and is quick to take samples of."""
        return replace(self, outputs=self.outputs[:0], mask=None)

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
            shifted = None if totals is None else (1 - step) * totals + step * self.mask[member]
            yield self._scores(moved, shifted)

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
