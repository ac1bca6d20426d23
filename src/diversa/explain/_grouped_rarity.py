"""Rarity within many small groups at once, on the samples' device, as a reward needs it.

With eigenpairs (l, u) of a group's matrix over its size m, ln rarity_i = -m sum u_i^2 l ln l.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from diversa._arrays import Array, cast, densify, slices, take, trusted
from diversa.kernels._base import Features, Similarity

#: The largest group that is solved in a batch.
LARGEST = 256
# A kernel without dense features gives the matrix of this many rows, of which the groups are parts.
_BLOCK_ROWS = 128
_BATCH_ENTRIES = 2**22
_WIDE = 1024


def batched_rarities(similarity: Similarity, groups: Iterable[Array]) -> Array:
    """Each row's rarity within its group. Every row must be in one."""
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
