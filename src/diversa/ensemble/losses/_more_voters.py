"""A model of a vote's error, for more voters than there are."""

import math
from functools import lru_cache

import numpy as np

from diversa._core._arrays import Array

# The urns' concentrations: from wrong votes that all go to one rival, to ones that scatter.
_SCATTERS = np.array([0.02, 0.1, 0.4, 2])
_MOST_VOTERS = 512
_MOST_SAMPLES = 20_000
_URNS = 1000
# Stopping early keeps the mixture smooth.
_EM_STEPS = 100


def errors_by_size(evidence: Array, classes: int, sizes: Array) -> Array:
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
