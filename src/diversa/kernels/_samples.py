"""Samples in the forms that kernels take them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from diversa import _checks, _molecules, _ngrams
from diversa._arrays import has_device, is_sparse, to_numpy
from diversa._errors import InputError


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


def holds_molecules(samples: Any) -> bool:
    dtype = getattr(samples, "dtype", None)
    listed = isinstance(samples, list | tuple) or (
        isinstance(dtype, np.dtype) and dtype.kind == "O"
    )
    if not listed or getattr(samples, "ndim", 1) != 1:
        return False
    return _molecules.is_from_rdkit(next((item for item in samples if item is not None), None))


def moved_to_host(samples: Any) -> Any:
    if isinstance(samples, list | tuple) and samples and has_device(samples[0]):
        return list(map(to_numpy, samples))
    return to_numpy(samples) if has_device(samples) else samples


def joinable(samples: Any, *, scalars: bool) -> Any:
    """A list of texts or molecules, or rows of numbers on the host."""
    if _ngrams.holds_text(samples):
        return _ngrams.texts(samples)
    if holds_molecules(samples):
        return list(samples)
    return _checks.rows(moved_to_host(samples), scalars=scalars)
