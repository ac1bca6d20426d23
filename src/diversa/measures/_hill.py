"""Hill numbers, and their partition over sites."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import (
    Array,
    cast,
    is_sparse,
    is_tensor,
    move_like,
    namespace,
    precision_of,
    to_numpy,
)
from diversa._core._display import (
    Tabular,
    TextTable,
    data_frame,
    fields_for_json,
    figure,
    for_json,
    order_for_json,
)
from diversa._core._errors import InputError, message
from diversa.data.dataset._binding import bind
from diversa.data.dataset._dataset import Dataset, read, view_of
from diversa.data.dataset._samples import Numbers
from diversa.data.dataset._view import abundances_of
from diversa.measures._community import (
    Site,
    checked_counts,
    checked_similarity,
    in_order_of,
    matched,
    sites_of,
    species_of,
)
from diversa.measures._effort import at_equal_effort, warn_of_unequal_totals, why_no_counts
from diversa.spectral._scores import effective_number


@dataclass(frozen=True, eq=False)
class Partition(Tabular):
    """Diversity within sites, between them, and in all. Get one from ``partition``.

    A site without individuals has NaN for its three figures, and no part in the others.

    Attributes
    ----------
    q
        The order.
    alpha, beta, gamma
        The mean diversity of a site, gamma / alpha, and the diversity of all sites together.
    site_alpha
        Each site's own diversity.
    representativeness
        How typical each site is of the whole.
    site_gamma
        Each site's contribution to gamma, per individual.

    Examples
    --------
    >>> import diversa as dv
    >>> parts = dv.partition([[5, 5, 5], [9, 0, 0]], q=0)
    >>> parts.site_alpha.round(3), round(parts.gamma, 3)
    (array([3., 1.]), 3.0)
    """

    q: float
    alpha: float
    beta: float
    gamma: float
    site_alpha: Array
    representativeness: Array
    site_gamma: Array
    _sites: list[str] | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain numbers and lists, with None for an empty site."""
        result = fields_for_json(self) | {"q": order_for_json(self.q)}
        del result["_sites"]
        for name, values in self._by_site().items():
            result[name] = [None if np.isnan(x) else for_json(x) for x in values]
        return result

    def to_frame(self) -> Any:
        """A pandas frame with a row per site: its name or number as ``site``, and its figures."""
        return data_frame({"site": self._sites or range(len(self.site_alpha)), **self._by_site()})

    def _by_site(self) -> dict[str, Array]:
        names = ("site_alpha", "representativeness", "site_gamma")
        return {name: getattr(self, name) for name in names}

    def _tables(self) -> list[TextTable]:
        whole = [[name, figure(getattr(self, name))] for name in ("alpha", "beta", "gamma")]
        rows = [
            [site, *("" if np.isnan(x) else figure(x) for x in figures)]
            for site, *figures in zip(site_names(self), *self._by_site().values(), strict=True)
        ]
        return [
            TextTable(f"Diversity at q = {self.q:g}", ["", "value"], whole),
            TextTable("Sites", ["site", "alpha", "representativeness", "gamma"], rows),
        ]


def site_names(result: Partition) -> list[str]:
    return result._sites or [str(i) for i in range(len(result.site_alpha))]


class Survey(NamedTuple):
    """The sites of a table, and their names if they have any."""

    sites: list[Site | None]
    names: list[str] | None

    @classmethod
    def of(cls, abundance: Any, argument: str) -> "Survey":
        abundance, _, names = _opened(abundance, None)
        counts = checked_counts(abundance, argument)
        counts = counts if is_sparse(counts) else np.atleast_2d(to_numpy(counts))
        return cls(sites_of(counts, None, argument, names), names)

    def take(self, rows: Array) -> "Survey":
        names = self.names or list(map(str, range(len(self.sites))))
        return Survey([self.sites[row] for row in rows], [names[row] for row in rows])

    @property
    def n_cells(self) -> int:
        """The number of those that are not 0."""
        return sum(len(site.counts) for site in self.sites if site)

    def why_no_counts(self) -> str | None:
        """What shows that its abundances are no numbers of individuals, if anything does."""
        rows = [site.counts for site in self.sites if site]
        if len(rows) > 1 and all((row == 1).all() for row in rows):
            return "only presences and absences"
        return next(filter(None, map(why_no_counts, rows)), None)


def hill(
    abundance: Any,
    *,
    q: float | str = 1,
    similarity: Any = None,
    sample_size: float | Literal["smallest"] | None = None,
    coverage: float | Literal["smallest"] | None = None,
) -> Any:
    """The effective number of species.

    For proportions p and a similarity matrix Z it is ``(sum p (Zp)**(q - 1)) ** (1 / (1 - q))``,
    over the species that are present.

    Parameters
    ----------
    abundance
        Counts or proportions: a vector, or a table of sites x species, which may be sparse. Or a
        Dataset that was read with ``kind="abundance"``.
    q
        The order, from 0 to ``math.inf`` or ``"inf"``.
    similarity
        Species x species, with entries in [0, 1] and a unit diagonal. It need not be symmetric.
        The default is the identity. If it and ``abundance`` are pandas objects or Datasets
        with named species, they are matched by name.
    sample_size
        Estimate each site's number for this many individuals, or for the ``"smallest"`` total.
        A site with more is rarefied, and one with fewer is extrapolated. For intervals and curves,
        use ``hill_estimate``.
    coverage
        The same, for the sample whose species make up this share of the site's individuals, or
        the ``"smallest"`` share that a site has reached.

    Returns
    -------
    float or array
        A float for a vector, and a number per site for a table. Tensors give tensors. A site
        without individuals gets NaN, with a warning. Counts whose totals differ more than threefold
        also give a warning, unless they are compared at equal effort.

    References
    ----------
    Hill (1973), Leinster and Cobbold (2012) for the similarity, and Chao et al. (2014) for equal
    effort.

    Examples
    --------
    >>> import diversa as dv
    >>> round(dv.hill([7, 3]), 3)
    1.842
    >>> round(dv.hill([7, 3], similarity=[[1, 0.2], [0.2, 1]]), 3)
    1.55
    >>> dv.hill([[2, 1, 1], [30, 10, 0]], q=0, sample_size=2).round(3)
    array([1.833, 1.385])
    """
    q = _checks.order(q)
    abundance, similarity, names = _opened(abundance, similarity)
    given = checked_counts(abundance, "abundance")
    counts = given if given.ndim == 2 else given[None]
    z = checked_similarity(similarity, species_of(abundance), counts)
    sites = sites_of(counts, z, "abundance", names)
    if sample_size is None and coverage is None:
        numbers = _numbers(sites, q)
        if not is_tensor(abundance):
            warn_of_unequal_totals(sites)
    elif z is not None:
        raise InputError(
            message("{--similarity} does not go with {--sample-size} or {--coverage}. Drop one.")
        )
    else:
        numbers = move_like(at_equal_effort(sites, names, q, sample_size, coverage), counts)
    if is_tensor(abundance):
        numbers = cast(numbers, precision_of(abundance)).to(abundance.device)
    if given.ndim == 2:
        return numbers
    return numbers[0] if is_tensor(numbers) else float(numbers[0])


def partition(
    table: Any, *, q: float | str = 1, similarity: Any = None, site_weights: str = "size"
) -> Partition:
    """Split the diversity of a sites x species table into alpha, beta and gamma.

    Beta is Whittaker's, gamma / alpha. With a similarity it can fall below 1.

    Parameters
    ----------
    table
        Abundances, with a row per site and a column per species, in any form that ``hill`` takes.
    q, similarity
        As for ``hill``.
    site_weights
        ``"size"``, which weighs a site by its total abundance, or ``"equal"``.

    Returns
    -------
    Partition
        Alpha, beta and gamma, and the figures of each site.

    References
    ----------
    Reeve et al. (2014).

    Examples
    --------
    >>> import diversa as dv
    >>> parts = dv.partition([[5, 5, 0, 0], [0, 0, 5, 5]], q=0)
    >>> parts.alpha, parts.beta, parts.gamma
    (2.0, 2.0, 4.0)
    """
    q = _checks.order(q)
    if not isinstance(site_weights, str) or site_weights not in ("size", "equal"):
        raise InputError(f'site_weights must be "size" or "equal", not {site_weights!r}.')
    table, similarity, names = _opened(table, similarity)
    counts = checked_counts(table, "table")
    counts = counts if is_sparse(counts) else to_numpy(counts)
    if counts.ndim != 2:
        raise InputError("table is one vector. Pass sites x species, or use dv.hill for one site.")
    z = checked_similarity(similarity, species_of(table), counts)
    sites = sites_of(counts, z, "table", names)
    is_occupied = np.array([site is not None for site in sites])
    sizes = (counts / counts.max()).sum(axis=1) if site_weights == "size" else is_occupied
    w = sizes / sizes.sum()
    pooled = np.zeros(counts.shape[1])
    for weight, site in zip(w, sites, strict=True):
        if site:
            pooled[site.species] += weight * site.shares
    overall = pooled if z is None else z @ pooled
    site_alpha = _numbers(sites, q)
    site_gamma = _numbers(sites, q, lambda site: overall[site.species])
    typical = _numbers(sites, q, lambda site: site.ordinariness / overall[site.species])
    alpha, gamma = (
        float(effective_number(w[is_occupied], 1 / by_site[is_occupied], q))
        for by_site in (site_alpha, site_gamma)
    )
    return Partition(
        q=q,
        alpha=alpha,
        beta=gamma / alpha,
        gamma=gamma,
        site_alpha=site_alpha,
        representativeness=typical,
        site_gamma=site_gamma,
        _sites=names,
    )


def _opened(abundance: Any, similarity: Any) -> tuple[Any, Any, list[str] | None]:
    """Both without any Dataset, and the names of the sites if they have any."""
    sites = None
    if _has_names_in_a_column(abundance):
        abundance = read(abundance, kind="abundance")
    if hasattr(abundance, "iloc") and abundance.ndim == 2:
        sites = [str(name) for name in abundance.index]
    if not isinstance(abundance, Dataset) and not isinstance(similarity, Dataset):
        return abundance, similarity, sites
    species = species_of(abundance)
    if isinstance(abundance, Dataset):
        abundance, sites, species = abundances_of(view_of(abundance))
    if isinstance(similarity, Dataset):
        numbers = bind(similarity, "precomputed").samples
        if not isinstance(numbers, Numbers):
            raise InputError(
                f"{view_of(similarity).files.name} is no whole matrix of similarities. "
                "Read one without a kind."
            )
        (matrix, rows), columns = numbers.matrix(), numbers.use.used if numbers.use.named else None
        with _checks.about(numbers.name):
            similarity = in_order_of(species, matrix, rows, columns)
    elif hasattr(similarity, "columns"):
        similarity = matched(similarity, species)
    return abundance, similarity, sites


def _has_names_in_a_column(table: Any) -> bool:
    """A frame that names its sites or species in its cells is read as its file would be."""
    if hasattr(table, "collect_schema"):
        return not all(dtype.is_numeric() or dtype.to_python() is bool for dtype in table.dtypes)
    if hasattr(table, "select_dtypes"):
        return any(dtype.kind not in "biuf" for dtype in table.infer_objects().dtypes)
    return False


def _numbers(
    sites: list[Site | None],
    q: float,
    ordinariness: Callable[[Site], Array] = lambda site: site.ordinariness,
) -> Array:
    """One for each site, and NaN for an empty one."""
    shares = next(site.shares for site in sites if site)
    xp = namespace(shares)
    missing = xp.full_like(shares[0], np.nan)
    numbers = [
        effective_number(site.shares, ordinariness(site), q) if site else missing for site in sites
    ]
    return xp.stack(numbers)
