"""The one pass over the samples from which a decomposition is made."""

from typing import NamedTuple

import numpy as np

from diversa._core import _threads
from diversa._core._arrays import Array
from diversa.ensemble import _votes
from diversa.ensemble._panel import Block, Panel, Probabilities
from diversa.ensemble._sums import total
from diversa.ensemble.losses._base import EnsembleLosses, Loss


class Figures(NamedTuple):
    """The figures that add up over samples: a block's sums, or the means over all blocks."""

    member_losses: Array
    ensemble_loss: float
    #: Member loss minus ensemble loss, on the samples where the ensemble's loss is finite.
    gain: float
    #: Per member, the ensemble's loss without it.
    loss_without: Array
    residual_products: Array
    #: The samples on which the averaged probabilities pick the true class.
    right: float
    #: The samples with a tied vote, and those among them whose true class is in the tie.
    tied: float
    truth_tied: float
    #: With abstentions: the samples on which each member votes, and those on which none does.
    votes: Array
    silent: float


class Moments:
    """The mean and variance of each column, a block of rows at a time (Chan, Golub and LeVeque)."""

    def __init__(self) -> None:
        self._n, self._mean, self._squares = 0.0, 0.0, 0.0

    def add(self, rows: Array, counts: Array) -> None:
        size = len(rows) if counts is None else counts.sum()
        if not size:
            return
        n = self._n + size
        mean = total(rows.T, counts) / size
        shift = mean - self._mean
        self._squares += total((rows - mean).T ** 2, counts) + shift**2 * (self._n * size / n)
        self._mean = self._mean + shift * (size / n)
        self._n = n

    def mean(self) -> float:
        return float(np.mean(self._mean))

    def mean_variance(self) -> float:
        return float(np.mean(self._squares) / self._n)


class Summary(NamedTuple):
    means: Figures
    #: The moments, over samples, of the members' mean of the paper's f.
    moments: Moments
    sample_diversity: Array
    diversity: float


def summarize(panel: Panel, loss: Loss, weights: Array, counts: Array, tight: bool) -> Summary:
    """Go through the panel's blocks, in threads. ``counts`` are the samples' weights, or None."""
    sample_diversity, moments = np.empty(panel.members.n), Moments()
    totals: list[Array] = [0] * len(Figures._fields)
    has_probabilities = isinstance(panel, Probabilities)

    def work(rows: slice) -> tuple[Figures, Array, Array]:
        block = panel.block(rows)
        block_counts = None if counts is None else counts[rows]
        evidence = loss.evidence(block)
        terms = loss.diversity_terms(block, evidence, weights, tight)
        mean_terms, sample_diversity[rows] = loss.mean_and_variance(terms, weights)
        sums = _block_sums(block, evidence, loss, weights, block_counts, has_probabilities)
        return sums, mean_terms, block_counts

    def collect(result: tuple[Figures, Array, Array]) -> None:
        sums, mean_terms, block_counts = result
        for i, addend in enumerate(sums):
            totals[i] = totals[i] + addend
        moments.add(mean_terms, block_counts)

    _threads.for_each(work, panel.parts(), collect, threaded=True, stage="Decomposing")
    n = panel.members.n if counts is None else counts.sum()
    means = Figures._make(each / n for each in totals)
    return Summary(means, moments, sample_diversity, float(total(sample_diversity, counts) / n))


def _block_sums(
    block: Block,
    evidence: Array,
    loss: Loss,
    weights: Array,
    counts: Array,
    has_probabilities: bool,
) -> Figures:
    def summed(x: Array) -> Array:
        return 0.0 if x is None else total(x, counts)

    by_member, present = loss.of_members(evidence), weights > 0
    if present.sum() > 1:
        ensemble = loss.ensemble_losses(evidence, weights, counts)
    else:
        alone = loss.of_ensemble(evidence, weights)
        ensemble = EnsembleLosses(alone, np.where(present, np.inf, summed(alone)))
    member_sums = summed(by_member)
    # Where the ensemble's loss is infinite, so is every member's: they agree, and gain nothing.
    finite = np.isfinite(ensemble.losses)
    finite_sums = member_sums if finite.all() else summed(np.where(finite, by_member, 0))
    gain = weights[present] @ finite_sums[present] - summed(np.where(finite, ensemble.losses, 0))
    is_right = None
    if has_probabilities:
        mean = np.tensordot(weights.astype(block.outputs.dtype), block.outputs, 1)
        is_right = _votes.winner(mean) == block.truth
    return Figures(
        member_losses=member_sums,
        ensemble_loss=summed(ensemble.losses),
        gain=gain,
        loss_without=ensemble.without,
        residual_products=loss.residual_products(block, evidence, counts),
        right=summed(is_right),
        tied=summed(ensemble.is_tied),
        truth_tied=summed(ensemble.is_truth_tied),
        votes=summed(block.voting),
        silent=summed(None if block.voting is None else ~block.voting[present].any(axis=0)),
    )
