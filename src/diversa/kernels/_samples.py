"""Samples in the forms that kernels take them, and which of them are identical."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._arrays import Array, has_device, is_sparse, slices, to_numpy
from diversa._core._errors import InputError
from diversa.kernels._similarity import Similarity
from diversa.kinds import _molecules
from diversa.kinds.text import _tokens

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


def items_of(samples: Any) -> list[Any]:
    if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
        raise InputError(f"samples is a {type(samples).__name__}. Pass a list of the items.")
    if is_sparse(samples):
        rows = _checks.numbers(samples, "samples")
        items = [rows[i : i + 1] for i in range(rows.shape[0])]
    else:
        # Iterating over a DataFrame would give its columns' names.
        items = list(np.asarray(samples) if hasattr(samples, "columns") else samples)
    if not items:
        raise InputError(_checks.NO_ROWS)
    return items


def moved_to_host(samples: Any) -> Any:
    if isinstance(samples, list | tuple) and samples and has_device(samples[0]):
        return list(map(to_numpy, samples))
    return to_numpy(samples) if has_device(samples) else samples


def joinable(samples: Any, *, scalars: bool) -> Any:
    """A list of texts or molecules, or rows of numbers on the host."""
    if _tokens.holds_text(samples):
        return _tokens.texts(samples)
    if _molecules.MOLECULES.recognizes(samples):
        return list(samples)
    return _checks.rows(moved_to_host(samples), scalars=scalars)
