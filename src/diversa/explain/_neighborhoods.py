"""Cut the rows into small blocks, so that a row shares its block with its near-copies.

Each row is linked to the most similar row before it. Those links join every set of rows that are
more alike to one another than to the rest. They are then followed from the strongest down, for as
long as the sets fit a block.
"""

import numpy as np

from diversa import _threads
from diversa._arrays import Array, densify, slices
from diversa._locks import importing
from diversa.kernels._similarity import Block

_TILE = 1024


def neighborhoods(block: Block, rows: Array, most: int) -> list[Array]:
    """A partition of these rows into blocks of at most ``most``."""
    with importing:
        from scipy.cluster.hierarchy import DisjointSet

    nearest, similarities = _nearest_earlier(block, rows)
    sets = DisjointSet(range(len(rows)))
    for i in np.argsort(-similarities, kind="stable").tolist():
        j = int(nearest[i])
        if sets.subset_size(i) + sets.subset_size(j) <= most:
            sets.merge(i, j)
    blocks: list[list[int]] = [[]]
    for members in sorted(map(sorted, sets.subsets()), key=len):
        if len(blocks[-1]) + len(members) > most:
            blocks.append([])
        blocks[-1] += members
    return [rows[members] for members in blocks]


def _nearest_earlier(block: Block, rows: Array) -> tuple[Array, Array]:
    """For each position in ``rows``, the most similar one before it, and how similar that is."""
    nearest, best = np.zeros(len(rows), int), np.full(len(rows), -np.inf)

    def search(down: slice) -> None:
        for across in slices(down.stop, _TILE):
            # Opposite rows lie along one axis, and so count as copies too.
            tile = np.abs(densify(block(rows[down], rows[across])))
            if across == down:
                tile[np.triu_indices(len(tile))] = -np.inf
            columns = tile.argmax(axis=1)
            values = tile[np.arange(len(tile)), columns]
            nearest[down] = np.where(values > best[down], across.start + columns, nearest[down])
            best[down] = np.maximum(values, best[down])

    parts = slices(len(rows), _TILE)
    _threads.for_each(search, parts, lambda _: None, threaded=True, stage="Finding neighbors")
    return nearest, best
