"""Zero-one loss, of the members' weighted vote."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import argument
from diversa.ensemble.inputs._answers import Answers, marked
from diversa.ensemble.inputs._task import Probabilities, Task, TaskBlock
from diversa.ensemble.inputs._votes import VoteRules, Votes, voting_task
from diversa.ensemble.losses._base import BoundedEvidence, EnsembleLosses, Loss, registered
from diversa.ensemble.losses._more_voters import errors_by_size
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._objectives import Objective, TandemBound, pair_losses
from diversa.ensemble.weights._sums import (
    TIE,
    agreements,
    ballots,
    gram,
    leaders,
    mix,
    total,
    winner,
)

# The evidence of an abstention.
_ABSTAINS = np.iinfo(np.int32).min


def _ratio(top: Array, bottom: Array, b: Array, c: Array) -> Array:
    """Divide, and take 0 / 0 as 1 for members with the same errors and as 0 for others."""
    return np.divide(top, bottom, out=(b + c == 0).astype(float), where=bottom != 0)


# How two members' errors relate (Kuncheva and Whitaker 2003), from the counts of samples where both
# are right (a), where just one is (b and c), and where both are wrong (d).
_MEASURES: dict[str, Callable[[Array, Array, Array, Array], Array]] = {
    "disagreement": lambda a, b, c, d: (b + c) / (a + b + c + d),
    "double_fault": lambda a, b, c, d: d / (a + b + c + d),
    "q_statistic": lambda a, b, c, d: _ratio(a * d - b * c, a * d + b * c, b, c),
    "correlation": lambda a, b, c, d: _ratio(
        a * d - b * c, np.sqrt(((a + b) * (c + d)) * ((a + c) * (b + d))), b, c
    ),
    "kappa": lambda a, b, c, d: _ratio(
        2 * (a * d - b * c), (a + b) * (b + d) + (a + c) * (c + d), b, c
    ),
    "covariance": lambda a, b, c, d: (a * d - b * c) / (a + b + c + d) ** 2,
}


@registered
class ZeroOne(Loss):
    """The evidence is each label's code minus the true one: 0 where the member is right."""

    name = "zero_one"
    title = "zero-one loss of the vote"
    certified = "error rate"
    alpha = 4
    first_order_factor = 2
    combines = "votes"
    metric = "accuracy"
    pairwise_measures = tuple(_MEASURES)

    def checked(
        self, predictions: Any, y: Any, classes: Any, rules: VoteRules
    ) -> tuple[Loss, Task]:
        splits_ties = _checks.one_of(rules.ties, argument("ties"), ("smallest", "split")) == "split"
        task = voting_task(predictions, y, classes, rules)
        has_gaps = isinstance(task, Votes) and task.has_gaps
        if splits_ties or has_gaps:
            return GeneralVote(splits_ties, has_gaps, rules.abstain), task
        return self, task

    def combined(self, task: Task, rows: slice, weights: Array) -> Array:
        """The weights are one per member, or members x samples."""
        assert isinstance(task, Votes | Probabilities)
        # Codes hold only within a run, so the label is taken from a member that voted for it.
        runs = ballots(_labels(task.block(rows)), weights)
        by_run = [(codes == winner(votes)).argmax(axis=0) for _, codes, votes in runs]
        voters = np.concatenate(by_run)
        return task.labels(rows)[voters, np.arange(len(voters))]

    def combination(self, task: Task, *, is_dense: bool = False) -> Combination:
        votes, truth, classes = answers_of(task)
        is_dense |= len(classes) <= len(votes)  # which takes no more room
        return Combination.of_votes(np.stack(votes), truth, classes, is_dense=is_dense)

    def evidence(self, block: TaskBlock) -> Array:
        codes = _labels(block)
        return codes - block.truth.astype(codes.dtype)

    def of_members(self, evidence: Array) -> Array:
        return evidence != 0

    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        errs = np.zeros(evidence.shape[1])
        for samples, _, truth, votes in _contested(evidence, weights, 0.5):
            errs[samples] = winner(votes) != truth
        return errs

    def of_best_constant(self, task: Task, counts: Array = None) -> float:
        return 1 - float(task.class_shares(counts).max())

    def extrapolated(self, task: Task, evidence: Array, sizes: Array) -> Array:
        """The measured error plus the modelled change. Ties are split, as more voters tie less."""
        n_members, classes = len(evidence), len(task.class_shares())
        # To the model, a gap is a wrong answer that nobody shares.
        own_codes = _ABSTAINS + np.arange(n_members)[:, None]
        votes = np.where(evidence.astype(np.int32) == _ABSTAINS, own_codes, evidence)
        modeled = errors_by_size(votes, classes, np.append(float(n_members), sizes))
        (measured,), _ = GeneralVote(splits_ties=True).by_size(evidence, np.array([n_members]))
        return measured + modeled[1:] - modeled[0]

    def ensemble_losses(self, evidence: Array, weights: Array, counts: Array) -> EnsembleLosses:
        errs, changes = np.zeros(evidence.shape[1]), np.zeros(len(weights))
        is_tied, is_truth_tied = np.zeros((2, len(errs)), bool)
        # Where less weight than this errs, the vote is right even without its heaviest member.
        margin = (1 - weights.max()) / 2
        for samples, codes, truth, votes in _contested(evidence, weights, margin):
            at, first = np.arange(len(votes)), winner(votes)
            errs[samples] = first != truth
            lead = votes[at, first]
            is_truth_on_top = votes[at, truth] >= lead - TIE
            votes[at, first] = -1
            second = winner(votes)
            is_tied[samples] = votes[at, second] >= lead - TIE
            is_truth_tied[samples] = is_tied[samples] & is_truth_on_top
            lead -= votes[at, second] + np.where(second < first, TIE, -TIE)
            # Only a member that voted for the winner can change the result, to the runner-up.
            effect = (second != truth) - errs[samples]
            close = (effect != 0) & (lead < weights.max())
            swings = (codes[:, close] == first[close]) & (weights[:, None] > lead[close])
            changes += swings @ (effect if counts is None else effect * counts[samples])[close]
        return EnsembleLosses(errs, total(errs, counts) + changes, is_tied, is_truth_tied)

    def diversity_terms(
        self, block: TaskBlock, evidence: Array, weights: Array, tight: bool
    ) -> Array:
        return (evidence != 0)[:, :, None]

    def mean_and_variance(self, terms: Array, weights: Array) -> tuple[Array, Array]:
        errs = terms[:, :, 0]
        wrong, right = mix(errs, weights), mix(~errs, weights)
        return wrong[:, None], wrong * right

    def residual_products(self, block: TaskBlock, evidence: Array, counts: Array) -> Array:
        # Two one-hot residuals share the true class if both err, and one more if they err alike.
        both_wrong = gram(evidence != 0, counts)
        wrong = both_wrong.diagonal()
        n = evidence.shape[1] if counts is None else counts.sum()
        both_right = n - wrong[:, None] - wrong + both_wrong
        products = both_wrong + agreements(evidence, counts) - both_right
        # With weights, round-off would give a perfect member a direction.
        return np.where(both_wrong > 0, products, 0)

    def disagreement(self, block: TaskBlock, weights: Array) -> Array:
        runs = (votes for _, _, votes in ballots(_labels(block), weights))
        chances = [np.sum(votes * (votes.sum(axis=1)[:, None] - votes), axis=1) for votes in runs]
        return np.concatenate(chances)

    def pairwise(self, task: Task, measure: str) -> Array:
        errors = (self.evidence(task.block(rows)) != 0 for rows in task.parts())
        both_wrong: Array = sum(map(gram, errors))
        only_second_wrong = both_wrong.diagonal() - both_wrong
        only_first_wrong = only_second_wrong.T
        both_right = task.members.n - only_second_wrong - only_first_wrong - both_wrong
        return _MEASURES[measure](both_right, only_second_wrong, only_first_wrong, both_wrong)

    def pair_sums(self, evidence: Array, mask: Array) -> Array:
        """The pair loss is 1 where both err."""
        errs = evidence != 0
        return gram(errs if mask is None else errs * mask)

    def objective(self, evidence: Array, mask: Array, counts: Array) -> Objective:
        return TandemBound(pair_losses(self.pair_sums, evidence, mask, counts))

    def bounded(self, task: Task, limit: Any) -> BoundedEvidence:
        return BoundedEvidence(self.all_evidence(task), 0, 1)


class GeneralVote(ZeroOne):
    """The vote where members may abstain, or where the classes that tie share the sample.

    On each sample, the weights of those who vote are scaled to sum to 1. Where nobody votes, the
    ensemble errs, and so does its mean member.
    """

    def __init__(self, splits_ties: bool, has_gaps: bool = False, abstain: Any = None) -> None:
        self._splits_ties, self._abstain = splits_ties, abstain
        self.fits_metric = has_gaps  # to the tandem bound, a gap is as bad as an error

    def combined(self, task: Task, rows: slice, weights: Array) -> Array:
        shares, is_silent = _shares(task.block(rows).voting, weights)
        labels = super().combined(task, rows, shares + is_silent)
        return marked(labels, is_silent, self._abstain)

    def evidence(self, block: TaskBlock) -> Array:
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
            at, is_leader = np.arange(len(votes)), leaders(votes)
            errs[samples] = self._errors(votes, truth)
            is_tied[samples] = is_leader.sum(axis=1) > 1
            is_truth_tied[samples] = is_tied[samples] & is_leader[at, truth]
            for member in np.flatnonzero(weights):
                others = votes.copy()
                others[at, codes[member]] -= shares[member, samples]
                effect = self._errors(others, truth) - errs[samples]
                changes[member] += total(effect, None if counts is None else counts[samples])
        return EnsembleLosses(errs, total(errs, counts) + changes, is_tied, is_truth_tied)

    def _errors(self, votes: Array, truth: Array) -> Array:
        if self._splits_ties:
            is_leader = leaders(votes)
            credit = is_leader[np.arange(len(votes)), truth] / is_leader.sum(axis=1)
        else:
            credit = winner(votes) == truth
        return np.where(votes.max(axis=1) > TIE, 1.0 - credit, 1.0)

    def diversity_terms(
        self, block: TaskBlock, evidence: Array, weights: Array, tight: bool
    ) -> Array:
        return evidence[:, :, None]

    def mean_and_variance(self, terms: Array, weights: Array) -> tuple[Array, Array]:
        evidence = terms[:, :, 0]
        shares, is_silent = _shares(evidence != _ABSTAINS, weights)
        wrong, diversity = super().mean_and_variance(self.of_members(evidence)[:, :, None], shares)
        return wrong + is_silent[:, None], diversity

    def disagreement(self, block: TaskBlock, weights: Array) -> Array:
        """The chance that two members both vote, and differ."""
        if block.voting is not None:
            weights = block.voting * weights[:, None]
        return super().disagreement(block, weights)


def answers_of(task: Task) -> Answers:
    """All the votes, as positions in one list of labels."""
    if isinstance(task, Votes):
        return task.answers()
    assert isinstance(task, Probabilities)
    votes = np.concatenate([_labels(task.block(rows)) for rows in task.parts()], axis=1)
    return Answers(list(votes), task.y, task.classes)


def _without_abstentions(evidence: Array) -> Array:
    """The evidence with each abstention replaced by 0, which counts as no error."""
    return np.where(evidence == _ABSTAINS, 0, evidence)


def _shares(voting: Array, weights: Array) -> tuple[Array, Array]:
    """The voters' weights, scaled to sum to 1 on each sample, and the samples without a voter."""
    shares = voting * (weights[:, None] if weights.ndim == 1 else weights)
    totals = shares.sum(axis=0)
    return shares / np.where(totals > 0, totals, 1), totals == 0


def _labels(block: TaskBlock) -> Array:
    return block.outputs if block.outputs.ndim == 2 else block.outputs.argmax(axis=2).astype("i4")


def _contested(evidence: Array, weights: Array, share: Array) -> Iterator[tuple[Array, ...]]:
    """Count the votes on just the samples where at least this share of the weight errs.

    Each run of them comes as the samples, their codes, their true codes and their tally.
    """
    samples = np.flatnonzero(mix(evidence != 0, weights) > share - 2 * TIE)
    shares = weights if weights.ndim == 1 else weights[:, samples]
    # The truth joins as one more member, of no weight.
    codes, shares = _with_zeros_below(evidence[:, samples]), _with_zeros_below(shares)
    for rows, part, votes in ballots(codes, shares):
        yield samples[rows], part[:-1], part[-1], votes


def _with_zeros_below(x: Array) -> Array:
    return np.concatenate([x, np.zeros_like(x[:1])])
