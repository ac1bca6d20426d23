"""Zero-one loss, of the members' weighted vote."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument
from diversa.ensemble import _abstentions, _vote_extrapolation, _votes
from diversa.ensemble._blend import Blend, winners
from diversa.ensemble._contingency import MEASURES
from diversa.ensemble._members import Members
from diversa.ensemble._objectives import Objective, TandemBound
from diversa.ensemble._pairs import pair_losses
from diversa.ensemble._panel import Block, Labels, Panel, Probabilities
from diversa.ensemble._sums import gram, mix, total
from diversa.ensemble.losses._base import BoundedEvidence, EnsembleLosses, Loss, registered

# The evidence of an abstention.
_ABSTAINS = np.iinfo(np.int32).min


@registered
class ZeroOne(Loss):
    """The evidence is each label's code minus the true one: 0 where the member is right."""

    name = "zero_one"
    title = "zero-one loss of the vote"
    certified = "vote's error rate"
    alpha = 4
    first_order_factor = 2
    combines = "votes"
    pairwise_measures = tuple(MEASURES)

    def panel(self, members: Members, y: Array, classes: Any) -> Panel:
        if members.width > 1 or members.has_fractions():
            return Probabilities(members, y, classes)
        return Labels(members, y, classes)

    def with_vote_rules(self, ties: str, abstain: Any) -> Loss:
        splits_ties = _checks.one_of(ties, argument("ties"), ("smallest", "split")) == "split"
        if splits_ties or abstain is not None:
            return GeneralVote(splits_ties, abstain)
        return self

    def combined(self, panel: Panel, rows: slice, weights: Array) -> Array:
        """The weights are one per member, or members x samples."""
        assert isinstance(panel, Labels | Probabilities)
        # Codes hold only within a run, so the label is taken from a member that voted for it.
        runs = _votes.ballots(_labels(panel.block(rows)), weights)
        by_run = [(codes == _votes.winner(votes)).argmax(axis=0) for _, codes, votes in runs]
        voters = np.concatenate(by_run)
        return panel.labels(rows)[voters, np.arange(len(voters))]

    def blend(self, panel: Panel) -> Blend:
        assert isinstance(panel, Labels | Probabilities)
        y = panel.y if isinstance(panel, Labels) else panel.classes[panel.y]
        classes, votes = np.unique(y), np.empty((panel.members.count, len(y)), np.int32)
        for rows in panel.parts():
            labels = panel.labels(rows)
            panel.members.check_finite(labels, rows)
            classes = np.union1d(classes, labels[labels != y[rows]])
        for rows in panel.parts():
            votes[:, rows] = np.searchsorted(classes, panel.labels(rows))
        truth = np.searchsorted(classes, y)
        return Blend(
            "votes", votes, truth, len(classes), y, lambda s: self._winning_labels(classes, s)
        )

    def _winning_labels(self, classes: Array, scores: Array) -> Array:
        return classes[winners(scores)]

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

    def of_best_constant(self, panel: Panel) -> float:
        return 1 - float(panel.class_shares().max())

    def extrapolated(self, panel: Panel, evidence: Array, sizes: Array) -> Array:
        """The measured error plus the modelled change. Ties are split, as more voters tie less."""
        n_members, classes = len(evidence), len(panel.class_shares())
        modeled = _vote_extrapolation.errors_by_size(
            evidence, classes, np.append(float(n_members), sizes)
        )
        (measured,), _ = GeneralVote(True, None).by_size(evidence, np.array([n_members]))
        return measured + modeled[1:] - modeled[0]

    def ensemble_losses(self, evidence: Array, weights: Array, counts: Array) -> EnsembleLosses:
        errs, changes = np.zeros(evidence.shape[1]), np.zeros(len(weights))
        is_tied, is_truth_tied = np.zeros((2, len(errs)), bool)
        # Where less weight than this errs, the vote is right even without its heaviest member.
        margin = (1 - weights.max()) / 2
        for samples, codes, truth, votes in _contested(evidence, weights, margin):
            at, first = np.arange(len(votes)), _votes.winner(votes)
            errs[samples] = first != truth
            lead = votes[at, first]
            is_truth_on_top = votes[at, truth] >= lead - _votes.TIE
            votes[at, first] = -1
            second = _votes.winner(votes)
            is_tied[samples] = votes[at, second] >= lead - _votes.TIE
            is_truth_tied[samples] = is_tied[samples] & is_truth_on_top
            lead -= votes[at, second] + np.where(second < first, _votes.TIE, -_votes.TIE)
            # Only a member that voted for the winner can change the result, to the runner-up.
            effect = (second != truth) - errs[samples]
            close = (effect != 0) & (lead < weights.max())
            swings = (codes[:, close] == first[close]) & (weights[:, None] > lead[close])
            changes += swings @ (effect if counts is None else effect * counts[samples])[close]
        return EnsembleLosses(errs, total(errs, counts) + changes, is_tied, is_truth_tied)

    def diversity_terms(self, block: Block, evidence: Array, weights: Array, tight: bool) -> Array:
        return (evidence != 0)[:, :, None]

    def mean_and_variance(self, terms: Array, weights: Array) -> tuple[Array, Array]:
        errs = terms[:, :, 0]
        wrong, right = mix(errs, weights), mix(~errs, weights)
        return wrong[:, None], wrong * right

    def residual_products(self, block: Block, evidence: Array, counts: Array) -> Array:
        # Two one-hot residuals share the true class if both err, and one more if they err alike.
        both_wrong = gram(evidence != 0, counts)
        wrong = both_wrong.diagonal()
        n = evidence.shape[1] if counts is None else counts.sum()
        both_right = n - wrong[:, None] - wrong + both_wrong
        products = both_wrong + _votes.agreements(evidence, counts) - both_right
        # With weights, round-off would give a perfect member a direction.
        return np.where(both_wrong > 0, products, 0)

    def disagreement(self, block: Block, weights: Array) -> Array:
        runs = (votes for _, _, votes in _votes.ballots(_labels(block), weights))
        chances = [np.sum(votes * (votes.sum(axis=1)[:, None] - votes), axis=1) for votes in runs]
        return np.concatenate(chances)

    def pairwise(self, panel: Panel, measure: str) -> Array:
        errors = (self.evidence(panel.block(rows)) != 0 for rows in panel.parts())
        both_wrong: Array = sum(map(gram, errors))
        only_second_wrong = both_wrong.diagonal() - both_wrong
        only_first_wrong = only_second_wrong.T
        both_right = panel.members.n - only_second_wrong - only_first_wrong - both_wrong
        return MEASURES[measure](both_right, only_second_wrong, only_first_wrong, both_wrong)

    def pair_sums(self, evidence: Array, mask: Array) -> Array:
        """The pair loss is 1 where both err."""
        errs = evidence != 0
        return gram(errs if mask is None else errs * mask)

    def objective(self, evidence: Array, mask: Array, counts: Array) -> Objective:
        return TandemBound(pair_losses(self.pair_sums, evidence, mask, counts))

    def bounded(self, panel: Panel, limit: Any) -> BoundedEvidence:
        return BoundedEvidence(self.all_evidence(panel), 0, 1)


class GeneralVote(ZeroOne):
    """The vote where members may abstain, or where the classes that tie share the sample.

    On each sample, the weights of those who vote are scaled to sum to 1. Where nobody votes, the
    ensemble errs, and so does its mean member.
    """

    def __init__(self, splits_ties: bool, abstain: Any) -> None:
        self._splits_ties, self._abstain = splits_ties, abstain
        if abstain is not None:  # the tandem bound knows nothing of abstentions
            self.default_metric = "accuracy"

    def checked(self, predictions: Any, y: Any, classes: Any) -> Panel:
        if self._abstain is None:
            return super().checked(predictions, y, classes)
        filled, voting = _abstentions.filled_in(predictions, self._abstain)
        panel = _with_voting(super().checked(filled, y, classes), voting)
        if _abstentions.is_abstention(panel.y, self._abstain).any():
            raise InputError(
                f"y has the label {self._abstain!r}, which stands for an abstention. Remove the "
                "samples without a label, or mark abstentions otherwise."
            )
        return panel

    def unlabeled(self, predictions: Any, classes: Any) -> Panel:
        if self._abstain is None:
            return super().unlabeled(predictions, classes)
        filled, voting = _abstentions.filled_in(predictions, self._abstain)
        return _with_voting(super().unlabeled(filled, classes), voting)

    def combined(self, panel: Panel, rows: slice, weights: Array) -> Array:
        assert isinstance(panel, Labels)
        shares, is_silent = _shares(panel.voting[:, rows], weights)
        labels = super().combined(panel, rows, shares + is_silent)
        return _abstentions.marked(labels, is_silent, self._abstain)

    def blend(self, panel: Panel) -> Blend:
        assert isinstance(panel, Labels)
        blend = super().blend(panel)
        blend.outputs[~panel.voting] = -1
        return blend

    def _winning_labels(self, classes: Array, scores: Array) -> Array:
        chosen = winners(scores)
        return _abstentions.marked(classes[chosen], chosen < 0, self._abstain)

    def evidence(self, block: Block) -> Array:
        evidence = super().evidence(block).astype(np.int32)
        if block.voting is not None:
            evidence[~block.voting] = _ABSTAINS
        return evidence

    def of_members(self, evidence: Array) -> Array:
        return _without_abstentions(evidence) != 0

    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        shares, is_silent = _shares(evidence != _ABSTAINS, weights)
        errs = is_silent.astype(np.float64)
        for samples, _, truth, votes in _contested(_without_abstentions(evidence), shares, 0.5):
            errs[samples] = self._errors(votes, truth)
        return errs

    def ensemble_losses(self, evidence: Array, weights: Array, counts: Array) -> EnsembleLosses:
        shares, is_silent = _shares(evidence != _ABSTAINS, weights)
        errs, changes = is_silent.astype(np.float64), np.zeros(len(weights))
        is_tied, is_truth_tied = np.zeros((2, len(errs)), bool)
        margin = (1 - shares.max(axis=0)) / 2
        for samples, codes, truth, votes in _contested(
            _without_abstentions(evidence), shares, margin
        ):
            at, leaders = np.arange(len(votes)), _votes.leaders(votes)
            errs[samples] = self._errors(votes, truth)
            is_tied[samples] = leaders.sum(axis=1) > 1
            is_truth_tied[samples] = is_tied[samples] & leaders[at, truth]
            for member in np.flatnonzero(weights):
                others = votes.copy()
                others[at, codes[member]] -= shares[member, samples]
                effect = self._errors(others, truth) - errs[samples]
                changes[member] += total(effect, None if counts is None else counts[samples])
        return EnsembleLosses(errs, total(errs, counts) + changes, is_tied, is_truth_tied)

    def _errors(self, votes: Array, truth: Array) -> Array:
        if self._splits_ties:
            leaders = _votes.leaders(votes)
            credit = leaders[np.arange(len(votes)), truth] / leaders.sum(axis=1)
        else:
            credit = _votes.winner(votes) == truth
        return np.where(votes.max(axis=1) > _votes.TIE, 1.0 - credit, 1.0)

    def diversity_terms(self, block: Block, evidence: Array, weights: Array, tight: bool) -> Array:
        return evidence[:, :, None]

    def mean_and_variance(self, terms: Array, weights: Array) -> tuple[Array, Array]:
        evidence = terms[:, :, 0]
        shares, is_silent = _shares(evidence != _ABSTAINS, weights)
        wrong, diversity = super().mean_and_variance(self.of_members(evidence)[:, :, None], shares)
        return wrong + is_silent[:, None], diversity

    def disagreement(self, block: Block, weights: Array) -> Array:
        """The chance that two members both vote, and differ."""
        if block.voting is not None:
            weights = block.voting * weights[:, None]
        return super().disagreement(block, weights)

    def residual_products(self, block: Block, evidence: Array, counts: Array) -> Array:
        return super().residual_products(block, _without_abstentions(evidence), counts)


def _with_voting(panel: Panel, voting: Array) -> Panel:
    if not isinstance(panel, Labels):
        raise InputError(argument("abstain") + " is for votes, but the members give fractions.")
    panel.voting = voting
    return panel


def _without_abstentions(evidence: Array) -> Array:
    """The evidence with each abstention replaced by 0, which counts as no error."""
    return np.where(evidence == _ABSTAINS, 0, evidence)


def _shares(voting: Array, weights: Array) -> tuple[Array, Array]:
    """The voters' weights, scaled to sum to 1 on each sample, and the samples without a voter."""
    shares = voting * (weights[:, None] if weights.ndim == 1 else weights)
    totals = shares.sum(axis=0)
    return shares / np.where(totals > 0, totals, 1), totals == 0


def _labels(block: Block) -> Array:
    return block.outputs if block.outputs.ndim == 2 else block.outputs.argmax(axis=2).astype("i4")


def _contested(evidence: Array, weights: Array, share: Array) -> Iterator[tuple[Array, ...]]:
    """Count the votes on just the samples where at least this share of the weight errs.

    Each run of them comes as the samples, their codes, their true codes and their tally.
    """
    samples = np.flatnonzero(mix(evidence != 0, weights) > share - 2 * _votes.TIE)
    shares = weights if weights.ndim == 1 else weights[:, samples]
    # The truth joins as one more member, of no weight.
    codes, shares = _with_zeros_below(evidence[:, samples]), _with_zeros_below(shares)
    for rows, part, votes in _votes.ballots(codes, shares):
        yield samples[rows], part[:-1], part[-1], votes


def _with_zeros_below(x: Array) -> Array:
    return np.concatenate([x, np.zeros_like(x[:1])])
