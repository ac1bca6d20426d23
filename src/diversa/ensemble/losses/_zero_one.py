"""Zero-one loss, of the members' weighted vote, and a model of it for more voters."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array
from diversa._core._errors import InputError, argument
from diversa.ensemble.inputs._members import Members, filled_in, is_abstention, marked
from diversa.ensemble.inputs._task import Probabilities, Task, TaskBlock, Votes
from diversa.ensemble.losses._base import BoundedEvidence, EnsembleLosses, Loss, registered
from diversa.ensemble.weights._combination import (
    TIE,
    Combination,
    agreements,
    ballots,
    gram,
    leaders,
    mix,
    total,
    winner,
    winners,
)
from diversa.ensemble.weights._objectives import Objective, TandemBound, pair_losses

# The evidence of an abstention.
_ABSTAINS = np.iinfo(np.int32).min
# The urns' concentrations: from wrong votes that all go to one rival, to ones that scatter.
_SCATTERS = np.array([0.02, 0.1, 0.4, 2])
_MOST_VOTERS = 512
_MOST_SAMPLES = 20_000
_URNS = 1000
# Stopping early keeps the mixture smooth.
_EM_STEPS = 100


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
    certified = "vote's error rate"
    alpha = 4
    first_order_factor = 2
    combines = "votes"
    pairwise_measures = tuple(_MEASURES)

    def task(self, members: Members, y: Array, classes: Any) -> Task:
        if members.width > 1 or members.has_fractions():
            return Probabilities(members, y, classes)
        return Votes(members, y, classes)

    def with_vote_rules(self, ties: str, abstain: Any) -> Loss:
        splits_ties = _checks.one_of(ties, argument("ties"), ("smallest", "split")) == "split"
        if splits_ties or abstain is not None:
            return GeneralVote(splits_ties, abstain)
        return self

    def combined(self, task: Task, rows: slice, weights: Array) -> Array:
        """The weights are one per member, or members x samples."""
        assert isinstance(task, Votes | Probabilities)
        # Codes hold only within a run, so the label is taken from a member that voted for it.
        runs = ballots(_labels(task.block(rows)), weights)
        by_run = [(codes == winner(votes)).argmax(axis=0) for _, codes, votes in runs]
        voters = np.concatenate(by_run)
        return task.labels(rows)[voters, np.arange(len(voters))]

    def combination(self, task: Task) -> Combination:
        assert isinstance(task, Votes | Probabilities)
        y = task.y if isinstance(task, Votes) else task.classes[task.y]
        classes, votes = np.unique(y), np.empty((task.members.count, len(y)), np.int32)
        for rows in task.parts():
            labels = task.labels(rows)
            task.members.check_finite(labels, rows)
            classes = np.union1d(classes, labels[labels != y[rows]])
        for rows in task.parts():
            votes[:, rows] = np.searchsorted(classes, task.labels(rows))
        truth = np.searchsorted(classes, y)
        return Combination(
            "votes", votes, truth, len(classes), y, lambda s: self._winning_labels(classes, s)
        )

    def _winning_labels(self, classes: Array, scores: Array) -> Array:
        return classes[winners(scores)]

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

    def of_best_constant(self, task: Task) -> float:
        return 1 - float(task.class_shares().max())

    def extrapolated(self, task: Task, evidence: Array, sizes: Array) -> Array:
        """The measured error plus the modelled change. Ties are split, as more voters tie less."""
        n_members, classes = len(evidence), len(task.class_shares())
        modeled = _errors_by_size(evidence, classes, np.append(float(n_members), sizes))
        (measured,), _ = GeneralVote(True, None).by_size(evidence, np.array([n_members]))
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

    def __init__(self, splits_ties: bool, abstain: Any) -> None:
        self._splits_ties, self._abstain = splits_ties, abstain
        if abstain is not None:  # the tandem bound knows nothing of abstentions
            self.default_metric = "accuracy"

    def checked(self, predictions: Any, y: Any, classes: Any) -> Task:
        if self._abstain is None:
            return super().checked(predictions, y, classes)
        filled, voting = filled_in(predictions, self._abstain)
        task = super().checked(filled, y, classes)
        if not isinstance(task, Votes):
            raise InputError(argument("abstain") + " is for votes, but the members give fractions.")
        task.voting = voting
        if y is not None and is_abstention(task.y, self._abstain).any():
            raise InputError(
                f"y has the label {self._abstain!r}, which stands for an abstention. Remove the "
                "samples without a label, or mark abstentions otherwise."
            )
        return task

    def combined(self, task: Task, rows: slice, weights: Array) -> Array:
        assert isinstance(task, Votes)
        shares, is_silent = _shares(task.voting[:, rows], weights)
        labels = super().combined(task, rows, shares + is_silent)
        return marked(labels, is_silent, self._abstain)

    def combination(self, task: Task) -> Combination:
        assert isinstance(task, Votes)
        combination = super().combination(task)
        combination.outputs[~task.voting] = -1
        return combination

    def _winning_labels(self, classes: Array, scores: Array) -> Array:
        chosen = winners(scores)
        return marked(classes[chosen], chosen < 0, self._abstain)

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

    def residual_products(self, block: TaskBlock, evidence: Array, counts: Array) -> Array:
        return super().residual_products(block, _without_abstentions(evidence), counts)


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


def _errors_by_size(evidence: Array, classes: int, sizes: Array) -> Array:
    """The modelled error of the vote at each size, with ties split.

    A curve a + b/m fitted to few voters misses how much weak ones still gain, so the votes are
    modelled by empirical Bayes. On each sample the true class has some chance of a vote, drawn from
    a beta distribution, and the wrong votes gather on rivals as in Pólya's urn. A mixture of such
    kinds of sample is fitted to the votes, and its error follows for any number of members.

    The evidence is 0 where a member is right, and equal where two members agree.
    """
    from scipy.stats import betabinom

    stride = math.ceil(evidence.shape[1] / _MOST_SAMPLES)
    tallies = _rival_tallies(evidence[:, ::stride])
    rivals = max(min(classes - 1, 20), int(tallies.sum(axis=1).max()), 1)
    right, wrong = _betas(len(evidence))
    mixture = _fitted_mixture(tallies, rivals, right, wrong)

    def error(m: int) -> float:
        votes = np.arange(m + 1)
        chances = betabinom.pmf(votes, m, right[:, None], wrong[:, None])
        return 1 - float(np.sum(mixture * (chances @ _wins(rivals)[:, m - votes, votes].T)))

    # Beyond _MOST_VOTERS, the error follows a + b/m.
    half, most = error(_MOST_VOTERS // 2), error(_MOST_VOTERS)
    beyond = most + (half - most) * (_MOST_VOTERS / sizes - 1)
    near = sizes <= _MOST_VOTERS
    beyond[near] = [error(int(m)) for m in sizes[near]]
    return beyond


def _betas(members: int) -> tuple[Array, Array]:
    """The two parameters of each beta distribution in the mixture.

    They are Bernstein's basis, as fine as so many votes can tell apart, and spikes at 0 and at 1.
    """
    degree = min(max(3 * members // 4, 3), 24)
    steps, spikes = np.arange(1, degree + 1), [0.25, 0.01]
    right = np.concatenate([steps, spikes, [degree] * 2])
    return right, np.concatenate([steps[::-1], [degree] * 2, spikes])


def _rival_tallies(evidence: Array) -> Array:
    """For each sample, how many wrong classes have 1, 2, ... votes."""
    m, n = evidence.shape
    ordered = np.sort(evidence.T, axis=1)
    is_first = np.ones((n, m), bool)
    is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(is_first)
    lengths, is_wrong = np.diff(starts, append=m * n), ordered.ravel()[starts] != 0
    cells = (starts // m * m + lengths - 1)[is_wrong]
    return np.bincount(cells, minlength=n * m).reshape(n, m)


def _fitted_mixture(tallies: Array, rivals: int, right: Array, wrong: Array) -> Array:
    """betas x scatters: the share of the samples of each kind."""
    from scipy.special import betaln, gammaln

    m = tallies.shape[1]
    patterns, counts = np.unique(tallies, axis=0, return_counts=True)
    votes = np.arange(1, m + 1)[:, None]
    errors = patterns @ votes
    of_errors = betaln(right + m - errors, wrong + errors) - betaln(right, wrong)
    of_rivals = patterns @ (gammaln(votes + _SCATTERS) - gammaln(_SCATTERS))
    of_rivals += gammaln(rivals * _SCATTERS) - gammaln(rivals * _SCATTERS + errors)
    logs = (of_errors[:, :, None] + of_rivals[:, None, :]).reshape(len(patterns), -1)
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    mixture = np.full(logs.shape[1], 1 / logs.shape[1])
    for _ in range(_EM_STEPS):
        mixture *= (counts / counts.sum() / (likelihoods @ mixture)) @ likelihoods
    return mixture.reshape(len(right), len(_SCATTERS))


@lru_cache(maxsize=2)
def _wins(rivals: int) -> Array:
    """scatters x wrong votes x right votes: the true class's chance to win, from simulated urns."""
    rng, size = np.random.default_rng(0), _MOST_VOTERS + 1
    wins, urns = np.ones((len(_SCATTERS), size, size)), np.arange(_URNS)
    for table, scatter in zip(wins, _SCATTERS, strict=True):
        # The urn after any number of draws is the same as independent draws from one Dirichlet.
        chances = rng.dirichlet(np.full(rivals, scatter), _URNS)
        edges = (chances.cumsum(axis=1) + urns[:, None]).ravel()  # urn i spans i to i + 1
        votes, top, leaders = np.zeros(len(edges), int), np.zeros(_URNS, int), np.zeros(_URNS)
        for drawn in range(1, size):
            chosen = np.searchsorted(edges, rng.random(_URNS) + urns)
            votes[chosen] += 1
            leaders = np.where(votes[chosen] > top, 1, leaders + (votes[chosen] == top))
            top = np.maximum(top, votes[chosen])
            tops = np.bincount(top, minlength=size)
            outright = tops.cumsum() - tops
            by_lot = np.bincount(top, 1 / (leaders + 1), size)
            table[drawn] = (outright + by_lot) / _URNS
    return wins
