"""The three losses. Every tool is written once against this interface.

A loss first reduces a block to its *evidence*: all that decides any weighted ensemble's loss,
with members on the first axis and samples on the second. Weights sum to 1 over the members.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from diversa._arrays import Array
from diversa._errors import InputError
from diversa.ensemble import _diversity, _votes
from diversa.ensemble._panel import Block, Panel


class Loss(ABC):
    name: ClassVar[str]
    #: ensemble loss <= alpha * (member loss - diversity)
    alpha: ClassVar[int] = 1

    @abstractmethod
    def evidence(self, block: Block) -> Array: ...

    @abstractmethod
    def of_members(self, evidence: Array) -> Array:
        """members x samples."""

    @abstractmethod
    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        """One per sample. The weights are one per member, or members x samples."""

    def with_and_without(self, evidence: Array, weights: Array) -> tuple[Array, Array]:
        """The ensemble's loss per sample, and its sum without each member. Two have weight."""
        without = self.of_members(_mix_of_others(evidence, weights)).sum(axis=1)
        return self.of_ensemble(evidence, weights), without

    @abstractmethod
    def f(self, block: Block, evidence: Array, weights: Array, tight: bool = False) -> Array:
        """members x samples x outputs: that whose variance over members is the diversity."""

    @abstractmethod
    def residual_products(self, block: Block, evidence: Array) -> Array:
        """members x members: the inner products of prediction minus target."""

    @abstractmethod
    def disagreement(self, block: Block, weights: Array) -> Array:
        """One per sample, without labels."""

    def spread(self, f: Array, weights: Array) -> tuple[Array, Array]:
        """Over the members: the mean of f, and its variance averaged over the outputs."""
        return _diversity.spread(f, weights)

    def all_evidence(self, panel: Panel) -> Array:
        return np.concatenate([self.evidence(panel.block(rows)) for rows in panel.parts()], axis=1)


class Squared(Loss):
    """The evidence is the residuals. With several outputs, the loss is their mean."""

    name = "squared"

    def evidence(self, block: Block) -> Array:
        return block.outputs - block.truth

    def of_members(self, evidence: Array) -> Array:
        return np.mean(evidence**2, axis=2)

    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        return np.mean(_mix(evidence, weights) ** 2, axis=1)

    def f(self, block: Block, evidence: Array, weights: Array, tight: bool = False) -> Array:
        return block.outputs

    def residual_products(self, block: Block, evidence: Array) -> Array:
        return gram(evidence)

    def disagreement(self, block: Block, weights: Array) -> Array:
        return self.spread(block.outputs, weights)[1]


class CrossEntropy(Loss):
    """The evidence is the probability of the true class."""

    name = "cross_entropy"

    def evidence(self, block: Block) -> Array:
        return block.outputs[:, np.arange(len(block.truth)), block.truth].astype(np.float64)

    def of_members(self, evidence: Array) -> Array:
        with np.errstate(divide="ignore"):
            return 0 - np.log(np.minimum(evidence, 1))

    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        return self.of_members(_mix(evidence, weights))

    def f(self, block: Block, evidence: Array, weights: Array, tight: bool = False) -> Array:
        present = evidence * (weights > 0)[:, None]
        largest = present.max(axis=0)
        # Where every member gives 0 they are identical, as they are where all give the same.
        ratios = np.divide(present, largest, out=np.ones_like(present), where=largest > 0)
        return (ratios * _diversity.likelihood_scale(weights @ ratios, tight))[:, :, None]

    def residual_products(self, block: Block, evidence: Array) -> Array:
        at = (slice(None), np.arange(len(block.truth)), block.truth)
        block.outputs[at] -= 1  # the block is our own copy, and another would cost a pass
        products = gram(block.outputs)
        block.outputs[at] = evidence
        return products

    def disagreement(self, block: Block, weights: Array) -> Array:
        from scipy.special import entr

        p = block.outputs.astype(np.float64)
        information = entr(_mix(p, weights)).sum(axis=1) - weights @ entr(p).sum(axis=2)
        return np.maximum(information, 0)


class ZeroOne(Loss):
    """The evidence is each label's code minus the true one: 0 where the member is right."""

    name = "zero_one"
    alpha = 4

    def evidence(self, block: Block) -> Array:
        codes = _labels(block)
        return codes - block.truth.astype(codes.dtype)

    def of_members(self, evidence: Array) -> Array:
        return evidence != 0

    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        errs = np.zeros(evidence.shape[1])
        for samples, _, truth, votes in _contested(evidence, weights, 0.5):
            errs[samples] = _votes.winner(votes) != truth
        return errs

    def with_and_without(self, evidence: Array, weights: Array) -> tuple[Array, Array]:
        errs, changes = np.zeros(evidence.shape[1]), np.zeros(len(weights))
        for samples, codes, truth, votes in _contested(evidence, weights, (1 - weights.max()) / 2):
            at, first = np.arange(len(votes)), _votes.winner(votes)
            errs[samples], lead = first != truth, votes[at, first]
            votes[at, first] = -1
            second = _votes.winner(votes)
            lead -= votes[at, second] + np.where(second < first, _votes.TIE, -_votes.TIE)
            # Only a member that voted for the winner can change the result, to the runner-up.
            effect = (second != truth) - errs[samples]
            close = (effect != 0) & (lead < weights.max())
            swings = (codes[:, close] == first[close]) & (weights[:, None] > lead[close])
            changes += swings @ effect[close]
        return errs, errs.sum() + changes

    def f(self, block: Block, evidence: Array, weights: Array, tight: bool = False) -> Array:
        return (evidence != 0)[:, :, None]

    def spread(self, f: Array, weights: Array) -> tuple[Array, Array]:
        wrong, right = _mix(f[:, :, 0], weights), _mix(~f[:, :, 0], weights)
        return wrong[:, None], wrong * right

    def residual_products(self, block: Block, evidence: Array) -> Array:
        # Two one-hot residuals share the true class if both err, and one more if they err alike.
        both_wrong = gram(evidence != 0)
        wrong = both_wrong.diagonal()
        both_right = evidence.shape[1] - wrong[:, None] - wrong + both_wrong
        return both_wrong + _votes.agreements(evidence) - both_right

    def disagreement(self, block: Block, weights: Array) -> Array:
        runs = (votes for _, _, votes in _votes.ballots(_labels(block), weights))
        return np.concatenate([np.sum(v * (v.sum(axis=1)[:, None] - v), axis=1) for v in runs])


LOSSES: dict[str, Loss] = {loss.name: loss for loss in (Squared(), CrossEntropy(), ZeroOne())}


def named(loss: Any) -> Loss:
    if not isinstance(loss, str) or loss not in LOSSES:
        raise InputError(f"loss must be one of {', '.join(LOSSES)}, not {loss!r}.")
    return LOSSES[loss]


def gram(x: Array) -> Array:
    """The inner products between members, in float64. Counts in one block are exact in float32."""
    flat = x.reshape(len(x), -1)
    flat = flat.astype(np.float32) if flat.dtype == bool else flat
    return (flat @ flat.T).astype(np.float64)


def _labels(block: Block) -> Array:
    return block.outputs if block.outputs.ndim == 2 else block.outputs.argmax(axis=2).astype("i4")


def _contested(evidence: Array, weights: Array, share: float) -> Iterator[tuple[Array, ...]]:
    """The samples where this share of the weight errs, with the codes, true codes and votes."""
    samples = np.flatnonzero(_mix(evidence != 0, weights) > share - 2 * _votes.TIE)
    shares = weights if weights.ndim == 1 else weights[:, samples]
    # The truth joins as one more member, of no weight.
    codes, shares = (
        np.concatenate([x, np.zeros_like(x[:1])]) for x in (evidence[:, samples], shares)
    )
    for rows, part, votes in _votes.ballots(codes, shares):
        yield samples[rows], part[:-1], part[-1], votes


def _mix(x: Array, weights: Array) -> Array:
    return np.einsum("m,ms...->s..." if weights.ndim == 1 else "ms,ms...->s...", weights, x)


def _mix_of_others(x: Array, weights: Array) -> Array:
    """For each member, the weighted mean of the rest. Subtracting it out could cancel."""

    def others(terms: Array) -> Array:
        sums = np.zeros_like(terms)
        np.cumsum(terms[:-1], axis=0, out=sums[1:])
        sums[:-1] += np.cumsum(terms[:0:-1], axis=0)[::-1]
        return sums

    weights = weights.reshape(-1, *[1] * (x.ndim - 1))
    return others(weights * x) / others(weights)
