"""Which samples are identical."""

import hashlib
from typing import Any

import numpy as np

from diversa._arrays import Array, is_sparse, slices, to_numpy
from diversa.kernels._similarity import Similarity

_COMPARED_COLUMNS = 8


def first_copies(similarity: Similarity) -> Array:
    """For each row, the first that is identical to it."""
    first_by_digest: dict[bytes, int] = {}
    firsts, suspects = np.arange(similarity.n), _suspects(similarity)
    for part in slices(len(suspects), similarity.parts()[0].stop):
        x = similarity.flat(suspects[part])
        if is_sparse(x):
            spans = map(slice, x.indptr[:-1], x.indptr[1:])
            rows: Any = (x.indices[s].tobytes() + x.data[s].tobytes() for s in spans)
        else:
            rows = np.ascontiguousarray(to_numpy(x))
        firsts[suspects[part]] = [
            first_by_digest.setdefault(hashlib.sha256(row).digest(), number)
            for number, row in zip(suspects[part].tolist(), rows, strict=True)
        ]
    return firsts


def _suspects(similarity: Similarity) -> Array:
    """The rows that agree with another in a few columns. Only those are worth hashing whole."""
    if similarity.from_user or is_sparse(similarity.data):
        return np.arange(similarity.n)
    columns = slice(None, None, -(-similarity.width // _COMPARED_COLUMNS))
    some = [to_numpy(similarity.flat(part))[:, columns].copy() for part in similarity.parts()]
    bits = np.concatenate(some).astype(np.float64).view(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) | 1
    _, kinds, counts = np.unique(bits @ factors, return_inverse=True, return_counts=True)
    return np.flatnonzero(counts[kinds] > 1)
