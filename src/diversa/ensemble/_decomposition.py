"""An ensemble's loss as its members' loss minus their diversity."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from diversa._core import _threads
from diversa._core._arrays import Array
from diversa._core._display import Tabular, TextTable, data_frame, figure, for_json
from diversa._core._errors import InputError, argument, message, warn
from diversa.ensemble import losses
from diversa.ensemble.files._arguments import unpacked
from diversa.ensemble.inputs._task import Probabilities, Task, TaskBlock
from diversa.ensemble.losses._base import EnsembleLosses, Loss
from diversa.ensemble.weights._combination import Combination
from diversa.ensemble.weights._sums import gram, total, winner
from diversa.measures._vendi import vendi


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
    #: For a vote, the samples that both members of a pair get wrong or skip.
    both_wrong: Array
    pool_diversity: float


@dataclass(frozen=True, eq=False)
class Decomposition(Tabular):
    """``ensemble_loss <= bound = alpha * (member_loss - diversity)``, on the samples given.

    Alpha is 4 for zero-one loss and 1 for the others. For squared loss the two sides are equal.

    Attributes
    ----------
    loss
        The name of the loss.
    ensemble_loss, bound
        The loss of the combined prediction, and the bound on it.
    member_loss, member_losses
        The members' weighted mean loss, and each one's own, on the samples where it votes.
    coverage
        The share of the samples on which each member gives an answer.
    pool_loss, pool_diversity
        For cross-entropy: the loss of the logarithmic pool, which is the members' normalised
        geometric mean, and their mean KL divergence from it. Exactly, ``pool_loss = member_loss -
        pool_diversity`` (Heskes 1998). None for the other losses.
    diversity, sample_diversity
        The variance between members: its mean, and its value on each sample.
    gain, gap
        ``member_loss - ensemble_loss``, and ``member_loss - ensemble_loss / alpha``.
    variance, covariance
        The variance over members and samples together, and the mean covariance of two members.
        Their difference is the diversity.
    effective_members
        The Vendi score of the members' residuals. Label noise lowers it, so it does not say how
        far to prune.
    effective_votes
        For a vote, how many independent members it is worth (Kish): ``m / (1 + (m - 1) c)`` at
        equal weights, where c is the mean correlation of two members' errors. Otherwise None.
    best_member
        The index of the member with the lowest loss, whatever its weight. A gap counts as an error.
    beats_best_condition
        True if the diversity alone proves that the ensemble beats that member here. False is
        inconclusive.
    loss_without
        The ensemble's loss without each member, the other weights scaled up. It is infinite
        where no member would be left.
    averaged_accuracy
        The accuracy of the averaged probabilities. None without probabilities.
    tie_share
        The share of the samples on which the vote is tied. None for the other losses.
    abstention_share
        The share of the samples on which no member votes. None unless there are gaps.

    Examples
    --------
    >>> from diversa import ensemble
    >>> parts = ensemble.decompose([[1, 3], [3, 5]], [2, 3], loss="squared")
    >>> parts.member_losses, parts.best_member, parts.gain
    (array([0.5, 2.5]), 0, 1.0)
    """

    loss: str
    ensemble_loss: float
    member_loss: float
    diversity: float
    bound: float
    gain: float
    gap: float
    variance: float
    covariance: float
    effective_members: float
    best_member: int
    beats_best_condition: bool
    averaged_accuracy: float | None
    member_losses: Array = field(repr=False)
    loss_without: Array = field(repr=False)
    sample_diversity: Array = field(repr=False)
    tie_share: float | None
    abstention_share: float | None
    coverage: Array = field(repr=False)
    effective_votes: float | None
    pool_loss: float | None
    pool_diversity: float | None
    #: The loss of the best constant prediction. A bound that is no lower says nothing.
    _guess: float = field(repr=False)
    #: The members' own names, or else their positions.
    _names: list[Any] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Every field but ``sample_diversity``, ready for strict JSON."""
        names = [name for name in vars(self) if name != "sample_diversity" and name[0] != "_"]
        return {name: for_json(getattr(self, name)) for name in names}

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row per member: its loss, and the ensemble's without it.

        If there are gaps, it also has each member's coverage.
        """
        columns = {"loss": self.member_losses, "loss_without": self.loss_without}
        if self.abstention_share is not None:
            columns["coverage"] = self.coverage
        return data_frame({"member": self._names} | columns)

    def _tables(self, weights: Sequence[float] | None = None) -> list[TextTable]:
        """The tables to show. ``weights`` are fitted ones, to list beside the members."""
        return [self._ensemble_table(), self._members_table(weights)]

    def _ensemble_table(self) -> TextTable:
        formula, alpha = "member loss - diversity", losses.named(self.loss).alpha
        if alpha != 1:
            formula = f"{alpha} x ({formula})"
        best = self.best_member
        among = "" if self.abstention_share is None else ", among those that vote"
        entries = [
            ("ensemble loss", self.ensemble_loss, ""),
            ("member loss", self.member_loss, "the members' mean" + among),
            ("gain", self.gain, "member loss - ensemble loss"),
            ("diversity", self.diversity, "the variance between members"),
            ("bound", self.bound if self.bound < self._guess else None, formula),
            ("pool's diversity", self.pool_diversity, "the members' mean KL divergence from it"),
            ("pool's loss", self.pool_loss, "member loss - pool's diversity"),
            ("best member", overall_losses(self)[best], str(self._names[best])),
            ("effective members", self.effective_members, "by how alike their errors are"),
            ("effective votes", self.effective_votes, "as many independent members would do"),
            ("accuracy", self.averaged_accuracy, "of the averaged probabilities"),
            ("ties", self.tie_share or None, "the share of samples with a tied vote"),
            ("no vote", self.abstention_share, "the share on which all abstain: errors"),
        ]
        rows = [[name, figure(value), words] for name, value, words in entries if value is not None]
        return TextTable("Decomposition", ["ensemble", "value", ""], rows)

    def _members_table(self, weights: Sequence[float] | None) -> TextTable:
        columns = {
            "member": [str(name) for name in self._names],
            "loss": [figure(loss) for loss in overall_losses(self)],
            "change if removed": [self._change(float(loss)) for loss in self.loss_without],
        }
        if self.abstention_share is not None:
            columns["coverage"] = [figure(share) for share in self.coverage]
        if weights is not None:
            columns["weight"] = [f"{weight:.4f}" for weight in weights]
        return TextTable("Members", list(columns), list(zip(*columns.values(), strict=True)))

    def _change(self, loss_without: float) -> str:
        change = loss_without - self.ensemble_loss
        if len(self.member_losses) == 1 or np.isnan(change):
            return "-"
        if not abs(change) > 1e-12 * self.ensemble_loss:
            return figure(0.0)
        sign = "+" if change > 0 else ""
        return sign + figure(change)


def member_names(parts: Decomposition) -> list[Any]:
    return parts._names


def overall_losses(parts: Decomposition) -> Array:
    """Each member's loss on all the samples, with a gap as an error."""
    return _with_gaps(parts.member_losses, parts.coverage)


def _with_gaps(member_losses: Array, coverage: Array) -> Array:
    return np.where(coverage > 0, member_losses * coverage, 0) + (1 - coverage)


def correlations(combination: Combination) -> Array:
    """Between each two members' errors."""
    errors, n = combination.errors(), combination.n
    if combination.counts is None:
        return _correlations(gram(errors) / errors.shape[1], errors.mean(axis=1, dtype=float))
    shares = np.resize(combination.shares, errors.shape[1]) * n / errors.shape[1]
    return _correlations(gram(errors, shares), errors @ shares)


def _correlations(products: Array, means: Array) -> Array:
    """From the mean product of each pair's errors, and each member's mean error."""
    covariances = products - np.outer(means, means)
    is_constant = covariances.diagonal() <= 1e-9 * products.diagonal()
    deviations = np.sqrt(np.where(is_constant, 0, covariances.diagonal()))
    scales = np.outer(deviations, deviations)
    # A member that is always right, or always wrong, goes together only with its like.
    alike = np.outer(is_constant, is_constant) * np.isclose(means[:, None], means).astype(float)
    return np.divide(covariances, scales, out=alike, where=scales > 0)


def effective_votes(correlations: Array, weights: Array) -> float:
    variance = float(weights @ correlations @ weights)
    return 1 / variance if variance > 1e-12 else np.inf


def decompose(
    predictions: Any,
    y: Any = None,
    *,
    loss: str,
    weights: Any = None,
    tight: bool = False,
    classes: Any = None,
    sample_weight: Any = None,
    ties: Literal["smallest", "split"] = "smallest",
    abstain: Any = None,
    floor: float | None = None,
) -> Decomposition:
    """Split an ensemble's loss into its members' loss and their diversity.

    Parameters
    ----------
    predictions
        members x samples (values, labels, or the probability of the second of two classes), or
        members x samples x classes or outputs. An array or a tensor, or a list or dict with one
        per member. Or what ``read`` returns, which also stands for the arguments that it holds.
    y
        One label or target per sample.
    loss
        ``"squared"`` for the weighted mean, ``"cross_entropy"`` for the weighted mean of
        probabilities, or ``"zero_one"`` for the weighted vote.
    weights
        One per member, scaled to sum to 1. Equal by default.
    tight
        For cross-entropy, use the tighter diversity of Masegosa (2020).
    classes
        The label of each column of probabilities, unless the labels are column indices. With
        votes, it declares classes that would pass for one answer, such as "a" beside "A".
    sample_weight
        One per sample. A weight of 2 counts as the sample given twice.
    ties
        Who wins a tied vote: the smallest label, or with ``"split"`` each of k labels 1/k of the
        time. That is the expected error of drawing lots, and does not depend on the labels' names.
    abstain
        A value that stands for no vote, such as -1, as a missing value always does. Each sample
        goes by those who vote on it, and is an error if nobody does.
    floor
        For cross-entropy: smooth each probability p to ``(1 - classes * floor) * p + floor``, so
        that a member that gives the true class 0 has a finite loss.

    Returns
    -------
    Decomposition
        The ensemble's loss, its members' loss and their diversity, and each member's figures.

    Examples
    --------
    >>> from diversa import ensemble
    >>> parts = ensemble.decompose([[1, 3], [3, 5]], [2, 3], loss="squared")
    >>> parts.ensemble_loss, parts.member_loss, parts.diversity
    (0.5, 1.5, 1.0)
    """
    given = unpacked(predictions, y, classes=classes, sample_weight=sample_weight, abstain=abstain)
    rule, task = given.checked(loss, ties)
    if tight and not rule.has_tight_form:
        raise InputError(f"{rule.name} loss has no tight form. Drop " + argument("tight") + ".")
    if floor is not None:
        rule.smooth(task, floor)
    counts, weights = task.counts(given.sample_weight), task.members.weights(weights)
    parts, at_stake = _decomposition(task, rule, weights, counts, tight)
    sampling_noise = task.members.n**-0.5
    if ties == "smallest" and at_stake > max(sampling_noise, parts.ensemble_loss / 10):
        warn(
            message(
                "the vote is tied on {share:.1%} of the samples, where the smallest label wins. "
                "Other names for the labels could move its error by up to {stake:.3f}. Pass "
                "{--ties:split} for an error that does not depend on them.",
                share=parts.tie_share,
                stake=at_stake,
            ),
            UserWarning,
        )
    return parts


def _decomposition(
    task: Task, loss: Loss, weights: Array, counts: Array, tight: bool
) -> tuple[Decomposition, float]:
    """The decomposition, and the share of the samples whose true class is in a tie."""
    means, mean_terms, sample_diversity = _summed_up(task, loss, weights, counts, tight)
    size = task.members.n if counts is None else counts.sum()
    center = total(mean_terms.T, counts) / size
    covariance = float(np.mean(total((mean_terms - center).T ** 2, counts)) / size)
    diversity = float(total(sample_diversity, counts) / size)
    may_abstain = np.ndim(means.votes) > 0
    if may_abstain:
        member_loss = float(center.mean())
        with np.errstate(invalid="ignore"):  # NaN for a member that never votes
            member_losses = means.member_losses / means.votes
    else:
        member_losses = means.member_losses
        member_loss = float(weights[weights > 0] @ member_losses[weights > 0])
    if names := [task.members.names[i] for i in np.flatnonzero(np.isinf(member_losses))]:
        more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
        loss.report_infinite(", ".join(names[:5]) + more)
    ensemble_loss = float(means.ensemble_loss)
    coverage = means.votes.clip(0, 1) if may_abstain else np.ones(len(weights))
    overall = _with_gaps(member_losses, coverage)
    best = int(overall.argmin())
    is_vote, has_pool = loss.combines == "votes", loss.combines == "probabilities"
    alike = is_vote and _correlations(means.both_wrong, means.both_wrong.diagonal())
    pool_loss = max(member_loss - means.pool_diversity, 0.0) if member_loss < np.inf else np.inf
    bound = loss.alpha * max(member_loss - diversity, 0.0)
    gain = member_loss - ensemble_loss if np.isfinite(ensemble_loss) else float(means.gain)
    parts = Decomposition(
        loss=loss.name,
        ensemble_loss=ensemble_loss,
        member_loss=member_loss,
        diversity=diversity,
        bound=bound,
        gain=gain,
        gap=gain if loss.alpha == 1 else member_loss - ensemble_loss / loss.alpha,
        variance=covariance + diversity,
        covariance=covariance,
        effective_members=_effective_members(means.residual_products, weights),
        best_member=best,
        beats_best_condition=bool(bound < overall[best] * (1 - 1e-12)),
        averaged_accuracy=float(means.right) if isinstance(task, Probabilities) else None,
        member_losses=member_losses,
        loss_without=means.loss_without,
        sample_diversity=sample_diversity,
        tie_share=float(means.tied) if is_vote else None,
        abstention_share=float(means.silent) if may_abstain else None,
        coverage=coverage,
        effective_votes=effective_votes(alike, weights) if is_vote else None,
        pool_loss=float(pool_loss) if has_pool else None,
        pool_diversity=float(means.pool_diversity) if has_pool else None,
        _guess=loss.of_best_constant(task, counts),
        _names=task.members.keys or list(range(task.members.count)),
    )
    return parts, float(means.truth_tied)


def _summed_up(
    task: Task, loss: Loss, weights: Array, counts: Array, tight: bool
) -> tuple[Figures, Array, Array]:
    """The one pass over the samples, in threads. ``counts`` are their weights, or None.

    Beside the mean figures, it gives each sample's mean and variance of the paper's f.
    """
    n = task.members.n
    mean_terms = np.empty((n, task.members.width if loss.combines == "values" else 1))
    variances = np.empty(n)
    totals: list[Array] = [0] * len(Figures._fields)

    def work(rows: slice) -> Figures:
        block = task.block(rows)
        block_counts = None if counts is None else counts[rows]
        evidence = loss.evidence(block)
        terms = loss.diversity_terms(block, evidence, weights, tight)
        mean_terms[rows], variances[rows] = loss.mean_and_variance(terms, weights)
        return _block_sums(task, block, evidence, loss, weights, block_counts)

    def collect(sums: Figures) -> None:
        for i, addend in enumerate(sums):
            totals[i] = totals[i] + addend

    _threads.for_each(work, task.parts(), collect, threaded=True, stage="Decomposing")
    size = n if counts is None else counts.sum()
    return Figures._make(each / size for each in totals), mean_terms, variances


def _block_sums(
    task: Task, block: TaskBlock, evidence: Array, loss: Loss, weights: Array, counts: Array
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
    if isinstance(task, Probabilities):
        mean = np.tensordot(weights.astype(block.outputs.dtype), block.outputs, 1)
        is_right = winner(mean) == block.truth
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
        both_wrong=gram(evidence != 0, counts) if loss.combines == "votes" else 0.0,
        pool_diversity=summed(loss.pool_diversity(block, weights)),
    )


def _effective_members(products: Array, weights: Array) -> float:
    """The Vendi score of the members' residuals, from their inner products."""
    lengths = np.sqrt(products.diagonal())
    perfect = lengths == 0  # these have no direction, and count as alike
    lengths = lengths + perfect
    cosines = products / lengths / lengths[:, None] + np.outer(perfect, perfect)
    return float(vendi(cosines, kernel="precomputed", weights=weights, method="dense"))
