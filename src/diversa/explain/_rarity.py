"""How rare each sample is, among all or within its group."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import (
    Array,
    cast,
    densify,
    detached,
    is_tensor,
    move_like,
    no_autocast,
    slices,
    take,
    trusted,
)
from diversa._core._errors import InputError, argument
from diversa.data.dataset._binding import bind
from diversa.explain._factor import METHODS, factor
from diversa.explain._pooling import members_of, similarity_on_host
from diversa.kernels._resolve import KernelLike, similarity_of
from diversa.kernels._similarity import Features, Similarity
from diversa.kinds.text import _tokens
from diversa.kinds.text._answers import says_nothing
from diversa.kinds.text._kind import TEXT

# The largest group that is solved in a batch.
_LARGEST = 256
# A kernel without dense features gives the matrix of this many rows, of which the groups are parts.
_BLOCK_ROWS = 128
_BATCH_ENTRIES = 2**22
_WIDE = 1024


def rarity(
    samples: Any,
    *,
    groups: Any = None,
    kernel: KernelLike = None,
    weights: Any = None,
    method: str = "auto",
    rng: "int | np.random.Generator | None" = 0,
) -> Array:
    """One number per sample: high for an outlier, and low for one of a crowd.

    With features x and ``C = sum p x x'``, it is ``exp(-x' ln(C) x)``. The weighted geometric mean
    of the rarities is the Vendi score, and an item that occurs m times among n otherwise unlike
    ones has rarity n / m. A tensor gives a tensor, without gradients.

    ``method="auto"`` is exact up to 4,096 samples, and with cosine for any number of them. Beyond,
    it warns and uses ``"nystrom"``, whose landmarks ``rng`` seeds. ``"dense"`` is always exact.
    Nyström's features are joined by each row's exact similarities to its nearest rows, which may
    take one pass over all pairs to find.

    Parameters
    ----------
    samples, kernel, weights
        As for ``vendi``.
    groups
        A label per sample, such as its prompt. Each sample's rarity is then that within its group,
        from 1 to the group's size. Without weights, groups of up to 256 are solved together, on a
        tensor's device. A bandwidth or a centre is fixed once, on all the samples. An empty text
        takes no part in its group and gets 1, so as a reward its logarithm is 0.
    method
        ``"auto"``, ``"covariance"``, ``"dense"`` or ``"nystrom"``.
    rng
        A seed or a generator.

    Returns
    -------
    array
        The rarity of each sample.

    Examples
    --------
    >>> import diversa as dv
    >>> dv.rarity(["cat", "cat", "cat", "oak"]).round(2)
    array([1.33, 1.33, 1.33, 4.  ])
    >>> dv.rarity(["cat", "cat", "cat", "oak"], groups=[0, 0, 1, 1]).round(2)
    array([1., 1., 2., 2.])
    """
    with bind(samples, kernel, groups=groups, weights=weights) as call:
        samples, kernel, weights = call.values, call.kernel, call.weights
        if groups is None:
            values = _rarities(similarity_on_host(kernel, samples, weights), method, rng)
        else:
            values = _within_groups(samples, call.groups, kernel, weights, method, rng)
    return move_like(values, samples) if is_tensor(samples) else values


def _rarities(similarity: Similarity, method: str, rng: Any) -> Array:
    features = factor(similarity, method, rng).held()
    features.warn_if_chosen(method, "these rarities are")
    return np.exp(features.log_rarities(similarity.proportions()))


def _within_groups(
    samples: Any, groups: Any, kernel: KernelLike, weights: Any, method: str, rng: Any
) -> Array:
    method = _checks.one_of(method, argument("method"), METHODS)
    similarity = similarity_of(kernel, detached(samples), weights)
    members = members_of(groups, similarity.n, "groups")
    # Silence is unlike any answer, and must not be paid for that. Alone, its rarity is 1.
    is_empty = np.zeros(similarity.n, bool)
    if similarity.kernel.sample_kind == TEXT:
        is_empty[:] = list(map(says_nothing, _tokens.texts(samples)))
        members = {label: rows[~is_empty[rows]] for label, rows in members.items()}
        members = {label: rows for label, rows in members.items() if len(rows)}
    are_small = max(map(len, members.values()), default=0) <= _LARGEST
    is_batched = are_small and weights is None and method != "nystrom"
    if similarity.from_user or not is_batched:
        similarity = similarity_on_host(kernel, samples, weights)
    if is_batched:
        each_apart = [*members.values(), *np.argwhere(is_empty)]
        with no_autocast(samples):
            return detached(_batched_rarities(similarity, each_apart))
    values, p = np.ones(similarity.n), similarity.proportions()
    for label, rows in members.items():
        if not p[rows].any():
            raise InputError(
                f"the group {label!r} has no weight. Give it some, or remove its rows."
            )
        values[rows] = _rarities(similarity.subset(rows), method, rng)
    return values


def _batched_rarities(similarity: Similarity, groups: Iterable[Array]) -> Array:
    """Many small groups at once, on the samples' device, as a reward needs. Every row is in one.

    With eigenpairs (l, u) of a group's matrix over its size m, ln rarity_i = -m sum u_i^2 l ln l.
    """
    xp, by_size = similarity.xp, defaultdict(list)
    for rows in groups:
        by_size[len(rows)].append(rows)
    batches = [np.array(of_size) for of_size in by_size.values()]
    logs = [_log_rarities(xp, matrices) for matrices in _matrices(similarity, batches)]
    places = np.argsort(np.concatenate([rows.ravel() for rows in batches]))
    return xp.exp(take(xp.concat(logs), places))


def _matrices(similarity: Similarity, batches: list[Array]) -> Iterator[Array]:
    """The groups' matrices, in stacks. A batch has a line of row numbers for each of its groups."""
    xp = similarity.xp
    if isinstance(similarity, Features) and not similarity.sparse:
        # float32 is good to about 1e-5, and for wide rows float64 would take most of the time.
        narrowest = trusted(similarity.precision, similarity.data)
        features = similarity.all_rows(narrowest if similarity.dim > _WIDE else "float64")
        for rows in batches:
            entries = rows.shape[1] * max(rows.shape[1], similarity.dim)
            for part in slices(len(rows), max(_BATCH_ENTRIES // entries, 1)):
                x = xp.reshape(take(features, rows[part].ravel()), (*rows[part].shape, -1))
                yield cast(x @ x.mT, "float64")
        return
    if not (similarity.from_user or similarity.kernel.is_pairwise):  # each group stands alone
        yield from (similarity.matrix_of(group)[None] for rows in batches for group in rows)
        return
    block = similarity.blocks("float64")
    for rows in batches:
        size, stack = rows.shape[1], []
        for part in slices(len(rows), max(_BLOCK_ROWS // size, 1)):
            joined = rows[part].ravel()
            matrix = cast(densify(block(joined, joined)), "float64")
            stack += [matrix[run, run] for run in slices(len(joined), size)]
            if len(stack) * size * max(size, _BLOCK_ROWS) > _BATCH_ENTRIES:
                yield xp.stack(stack)
                stack = []
        if stack:
            yield xp.stack(stack)


def _log_rarities(xp: Any, matrices: Array) -> Array:
    size = matrices.shape[-1]
    values, vectors = xp.linalg.eigh(matrices / size)
    values = xp.clip(values, 1e-300, 1.0)
    logs = xp.sum(vectors**2 * (values * xp.log(values))[:, None, :], axis=-1)
    return xp.reshape(-size * logs, (-1,))
