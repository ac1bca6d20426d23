"""The interface of a loss. Every tool for ensembles is written once against it.

Predictions may not fit in memory, so a loss sees them a block at a time. It keeps only the
*evidence*: what decides the ensemble's loss for any weights, such as the residuals. That has
members on the first axis and samples on the second.

Throughout, ``weights`` are the members' and sum to 1. ``counts`` are the samples' weights, or None.
A ``mask`` is members x samples, true where the member did not train on the sample, or None.
"""

import math
from abc import ABC, abstractmethod
from itertools import combinations
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from diversa._core._arrays import Array, namespace, slices
from diversa._core._errors import InputError, argument
from diversa.ensemble.inputs._task import Task, TaskBlock
from diversa.ensemble.inputs._votes import VoteRules
from diversa.ensemble.weights._combination import Combination, OutputKind
from diversa.ensemble.weights._objectives import Objective
from diversa.ensemble.weights._sums import gram, mix_of_others, total

# About this many predictions are drawn for each size.
_DRAWS = 2**24
_MOST_ROUNDS = 256


class BoundingOption(NamedTuple):
    """The option of ``certify`` that makes an unbounded loss bounded."""

    option: str
    #: The error's message if the option is missing.
    request: str


class BoundedEvidence(NamedTuple):
    """The evidence for a certificate, and what is known beforehand of losses on it."""

    evidence: Array
    #: A pair loss lies from ``least`` to ``most``, and the ensemble's loss from 0 to ``most``.
    least: float
    most: float
    assumptions: tuple[str, ...] = ()


class EnsembleLosses(NamedTuple):
    """How the weighted ensemble does on a block."""

    #: One per sample.
    losses: Array
    #: For each member, the sum over samples of the loss without it.
    without: Array
    #: For a vote, one per sample: whether it is tied, and whether the true class is in the tie.
    is_tied: Array = None
    is_truth_tied: Array = None


class Loss(ABC):
    name: ClassVar[str]
    #: For a heading, such as "squared loss of the mean".
    title: ClassVar[str]
    #: For a certificate's sentence: "the ... on new data is at most".
    certified: ClassVar[str]
    #: ensemble loss <= alpha * (member loss - diversity)
    alpha: ClassVar[int] = 1
    #: ensemble loss <= this * member loss, where a certificate should try that bound too.
    first_order_factor: ClassVar[int | None] = None
    limit: ClassVar[BoundingOption | None] = None
    has_tight_form: ClassVar[bool] = False
    #: What the ensemble takes the weighted mean of.
    combines: ClassVar[OutputKind]
    #: The metric that stands for this loss.
    metric: ClassVar[str]
    #: Whether ``fit_weights`` goes by that metric by default, and not by ``objective``.
    fits_metric = False
    pairwise_measures: ClassVar[tuple[str, ...]] = ("covariance", "correlation")

    def checked(
        self, predictions: Any, y: Any, classes: Any, rules: VoteRules
    ) -> tuple["Loss", Task]:
        """This loss as it applies to the user's arguments, and the task that they make."""
        for option, usual in VoteRules._field_defaults.items():
            if (given := getattr(rules, option)) is not usual and str(given) != usual:
                raise InputError(
                    argument(option)
                    + f" is for votes, and {self.name} loss takes {self.combines}. Drop it."
                )
        return self, self.task(predictions, y, classes)

    def task(self, predictions: Any, y: Any, classes: Any) -> Task:
        """``y`` is None without labels."""
        raise NotImplementedError

    def smooth(self, task: Task, floor: Any) -> None:
        """Make the task's probabilities at least ``floor``."""
        raise InputError(argument("floor") + f" does nothing for {self.name} loss. Drop it.")

    @abstractmethod
    def combined(self, task: Task, rows: slice, weights: Array) -> Array:
        """The ensemble's prediction for these samples, in the user's own terms."""

    @abstractmethod
    def combination(self, task: Task, *, is_dense: bool = False) -> Combination:
        """The combined prediction as a function of the weights, for a metric to judge.

        ``is_dense`` gives a vote a column for every class, which the others always have.
        """

    @abstractmethod
    def evidence(self, block: TaskBlock) -> Array:
        """Reduce a block to what decides the loss of any weighted ensemble on it."""

    def all_evidence(self, task: Task) -> Array:
        return np.concatenate([self.evidence(task.block(rows)) for rows in task.parts()], axis=1)

    @abstractmethod
    def of_members(self, evidence: Array) -> Array:
        """Each member's loss on each sample."""

    @abstractmethod
    def of_ensemble(self, evidence: Array, weights: Array) -> Array:
        """The ensemble's loss on each sample. Weights are one per member, or members x samples."""

    @abstractmethod
    def of_best_constant(self, task: Task, counts: Array = None) -> float:
        """The lowest mean loss of one prediction that is made for every sample."""

    def ensemble_losses(self, evidence: Array, weights: Array, counts: Array) -> EnsembleLosses:
        """The ensemble's losses, with and without each member. At least two must have weight."""
        without = total(self.of_members(mix_of_others(evidence, weights)), counts)
        return EnsembleLosses(self.of_ensemble(evidence, weights), without)

    def by_size(self, evidence: Array, sizes: Array) -> tuple[Array, bool]:
        """The mean loss of the subsets of each size, and whether every subset was tried."""
        m, n = evidence.shape[:2]
        rounds = min(max(_DRAWS // evidence.size, 1), _MOST_ROUNDS)

        def loss(subset: Array) -> float:
            equal = np.full(len(subset), 1 / len(subset))
            parts = (self.of_ensemble(subset[:, rows], equal).sum() for rows in slices(n, 2**14))
            return float(sum(parts) / n)

        sums = np.zeros(len(sizes))
        is_drawn = np.array([math.comb(m, size) > rounds for size in sizes])
        for i in np.flatnonzero(~is_drawn):
            sums[i] = np.mean([loss(evidence[[*few]]) for few in combinations(range(m), sizes[i])])
        rng = np.random.default_rng(0)
        for _ in range(rounds if is_drawn.any() else 0):
            # Each sample draws members of its own, so that the luck of the draw averages out.
            order = rng.permuted(np.broadcast_to(np.arange(m, dtype=np.int32), (n, m)), axis=1)
            shuffled = evidence[order.T, np.arange(n)]
            sums[is_drawn] += [loss(shuffled[:size]) / rounds for size in sizes[is_drawn]]
        return sums, not is_drawn.any()

    def extrapolated(self, task: Task, evidence: Array, sizes: Array) -> Array:
        """The expected loss of more members of the same kind, for a convex loss.

        It is a polynomial in 1 / (m + 1) through the larger subsets. The plain a + b/m bends too
        little where members give the true class almost nothing, as trees do.
        """
        n_members = len(evidence)
        if n_members > 3:
            known = np.unique(np.linspace(max(n_members / 4, 2), n_members, 7).round())
            shift, degree = 1, min(3, len(known) - 1)
        else:  # too few sizes for more than a + b/m
            known = np.arange(1.0, n_members + 1)
            shift, degree = 0, 1
        measured, _ = self.by_size(evidence, known.astype(int))
        trend = np.polynomial.Polynomial.fit(1 / (known + shift), measured, degree)
        gains = trend(1 / (sizes + shift)) - trend(1 / (n_members + shift))
        return measured[-1] + np.minimum.accumulate(np.minimum(gains, 0))

    def report_infinite(self, members: str) -> None:
        """Raise or warn, since these members' losses are infinite."""
        raise InputError(f"the {self.name} errors of {members} overflow. Scale the values down.")

    @abstractmethod
    def diversity_terms(
        self, block: TaskBlock, evidence: Array, weights: Array, tight: bool
    ) -> Array:
        """The paper's f, whose variance is the diversity, as members x samples x outputs."""

    def mean_and_variance(self, terms: Array, weights: Array) -> tuple[Array, Array]:
        """The mean of those terms over the members, and their variance on each sample."""
        return mean_and_variance(terms, weights)

    def pool_diversity(self, block: TaskBlock, weights: Array) -> Array:
        """On each sample, what the logarithmic pool gains on the mean member, if there is one."""
        return None

    @abstractmethod
    def residual_products(self, block: TaskBlock, evidence: Array, counts: Array) -> Array:
        """For each pair of members, the inner product of their predictions minus the targets."""

    @abstractmethod
    def disagreement(self, block: TaskBlock, weights: Array) -> Array:
        """How much the members differ on each sample, without labels."""

    def pairwise(self, task: Task, measure: str) -> Array:
        """One of ``pairwise_measures``, as a matrix of members x members."""
        covariance = self._covariance(task)
        if measure == "covariance":
            return covariance
        scales = np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
        return np.divide(covariance, scales, out=np.eye(len(covariance)), where=scales > 0)

    @abstractmethod
    def pair_sums(self, evidence: Array, mask: Array) -> Array:
        """Each pair's loss, summed over the samples that both members held out."""

    @abstractmethod
    def objective(self, evidence: Array, mask: Array, counts: Array) -> Objective:
        """What fitted weights minimise."""

    @abstractmethod
    def bounded(self, task: Task, limit: Any) -> BoundedEvidence:
        """The evidence for a certificate. ``limit`` is the value of this loss's option."""

    def _covariance(self, task: Task) -> Array:
        weights, n = task.members.weights(None), task.members.n
        origin: Array = None
        sums: Array = 0
        products: Array = 0
        for rows in task.parts():
            block = task.block(rows)
            terms = self.diversity_terms(block, self.evidence(block), weights, tight=False)
            if origin is None:
                origin = terms[:, :1]  # near the mean, so that little cancels
            offsets = terms - origin
            sums += offsets.sum(axis=1)
            products += gram(offsets)
        return (products / n - gram(sums / n)) / sums.shape[1]


LOSSES: dict[str, Loss] = {}

_LossClass = TypeVar("_LossClass", bound=type[Loss])


def registered(loss: _LossClass) -> _LossClass:
    LOSSES[loss.name] = loss()
    return loss


def combining(kind: OutputKind) -> Loss:
    """The usual loss for this kind of prediction."""
    return next(loss for loss in LOSSES.values() if loss.combines == kind)


def named(name: Any) -> Loss:
    if not isinstance(name, str) or name not in LOSSES:
        raise InputError(argument("loss") + f" must be one of {', '.join(LOSSES)}, not {name!r}.")
    return LOSSES[name]


def mean_and_variance(f: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean of f over members, and its variance on each sample.

    ``f`` is members x samples x outputs, and may be a tensor. The outputs' variances are averaged.
    """
    xp = namespace(f)
    # Measured from one member, so that identical members give exactly 0.
    anchor = xp.take(f, xp.argmax(weights)[None], axis=0)
    offsets = f - anchor
    mean = xp.tensordot(weights, offsets, axes=1)
    variances = xp.tensordot(weights, (offsets - mean) ** 2, axes=1)
    return anchor[0] + mean, xp.mean(variances, axis=1)


def likelihood_scale(mean_ratio: Array, tight: bool) -> Array:
    """The factor that turns p / max p into cross-entropy's f. ``mean_ratio`` is E p / max p."""
    return _curvature(mean_ratio) ** 0.5 if tight else 0.5**0.5


def _curvature(mean_ratio: Array) -> Array:
    """The factor h of the tight cross-entropy form (Masegosa 2020), from x = E p / max p.

    With u = 1 - x it is (ln x + u / x) / u^2. That cancels as u nears 0, where its series,
    1/2 + 2u/3 + 3u^2/4 + ..., takes over.
    """
    xp = namespace(mean_ratio)
    u = 1 - mean_ratio
    series = sum((k - 1) / k * u ** (k - 2) for k in range(2, 14))
    x = xp.where(u < 0.05, 0.5, mean_ratio)
    return xp.where(u < 0.05, series, (xp.log(x) + (1 - x) / x) / (1 - x) ** 2)
