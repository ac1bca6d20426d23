"""New samples from a site's estimated assemblage, as in Chao et al. (2014)."""

import math
from collections.abc import Sequence

import numpy as np

from diversa._core._arrays import Array
from diversa.measures._census import Census
from diversa.spectral._scores import effective_number

#: Replicates have far too many distinct counts. So those above 30 are put on a grid of this ratio.
_RATIO = 1.03
_CELLS_AT_ONCE = 2**20
#: To either side of a species' mean count. They span at least four standard deviations.
_STEPS = 16


def replicates_of(census: Census, replicates: int, rng: np.random.Generator) -> Census:
    """Samples of the same size, which may hold species that the census did not see."""
    seen, missing = _assemblage(census)
    chances, grid = np.append(missing, np.repeat(seen, census.species)), _grid(census)
    species = np.zeros((replicates, len(grid)))
    batches = math.ceil(replicates * len(chances) / _CELLS_AT_ONCE)
    for batch in np.array_split(species, min(batches, replicates)):
        drawn = rng.multinomial(census.n, chances, len(batch))
        _tally(batch, np.arange(len(batch))[:, None], drawn[:, 1:], grid)
        _tally(batch, *_among_unseen(drawn[:, 0], math.ceil(census.unseen[0]), rng), grid)
    is_used = species.any(axis=0)
    return Census(grid[is_used], (species * grid)[:, is_used])


def deviations_as_counted(census: Census, qs: Sequence[float]) -> Array:
    """The spread that replicates would have at the census's own size, without drawing any.

    To first order, the log of a Hill number is a sum of a term for each species. Their counts are
    independent and Poisson, but for the part that the fixed total takes away.
    """
    from scipy.special import boxcox

    species, counts, chances = _outcomes(census)
    shares, present = counts / census.n, counts.clip(1) / census.n
    weights = (species[:, None] * chances * shares).ravel()
    deviations = []
    for q in qs:
        typical = effective_number(weights / weights.sum(), present.ravel(), q)
        terms = shares * boxcox(present * typical, q - 1)
        terms -= (chances * terms).sum(axis=1, keepdims=True)
        variance = species @ (chances * terms**2).sum(axis=1)
        with_total = species @ (chances * terms * counts).sum(axis=1)
        deviations.append(typical * math.sqrt(max(variance - with_total**2 / census.n, 0)))
    return np.array(deviations)


def _outcomes(census: Census) -> tuple[Array, Array, Array]:
    """For each group of equally common species: how many, their likely counts, and the chances."""
    from scipy.special import gammaln, xlogy

    seen, missing = _assemblage(census)
    unseen = math.ceil(census.unseen[0])
    means = census.n * np.append(seen, missing / max(unseen, 1))[:, None]
    # A step of half a deviation loses nothing of a sum over a smooth bell.
    stride = np.floor(np.sqrt(means) / 2).clip(1)
    counts = (np.floor(means) + stride * np.arange(-_STEPS, _STEPS + 1)).clip(-1)
    chances = np.exp(xlogy(counts.clip(0), means) - means - gammaln(counts + 1))
    chances /= chances.sum(axis=1, keepdims=True)
    return np.append(census.species, unseen), counts, chances


def _assemblage(census: Census) -> tuple[Array, float]:
    """The chance of a species with each count, and of any unseen one. The rare give up the most."""
    seen, missing = census.counts / census.n, 1 - census.coverage(census.n).item()
    if not missing:
        return seen, 0
    luck = seen * (1 - seen) ** census.n
    return seen - missing * luck / (luck @ census.species), missing


def _grid(census: Census) -> Array:
    """It is finer around the largest count, which alone decides the highest orders."""
    n, largest = census.n, census.counts[-1]
    coarse = _RATIO ** np.arange(math.log(n, _RATIO))
    fine = largest + math.sqrt(largest * (1 - largest / n)) * np.linspace(-4, 4, 65)
    return np.unique(np.concatenate([coarse, fine, [n, n + 1]]).round().clip(1))


def _among_unseen(totals: Array, species: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The replicate and the count of each that turns up. They may be millions, but few do."""
    species = max(species, 1)
    replicate = np.repeat(np.arange(len(totals)), totals)
    which = replicate * species + rng.integers(species, size=len(replicate))
    found, counts = np.unique(which, return_counts=True)
    return found // species, counts


def _tally(species: Array, rows: Array, counts: Array, grid: Array) -> None:
    """Split each species between the counts on either side, which keeps both of a row's totals."""
    position = np.interp(counts, grid, np.arange(len(grid)))
    below = position.astype(int)
    cells = (rows * len(grid) + below).ravel()
    upper = (position - below).ravel()
    for to, amounts in ((cells, (counts.ravel() > 0) - upper), (cells + 1, upper)):
        species += np.bincount(to, amounts, species.size).reshape(species.shape)
