"""Samples in the forms that kernels take them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from diversa import _checks
from diversa._arrays import has_device, is_sparse, to_numpy
from diversa._errors import InputError
from diversa.kinds import _molecules
from diversa.kinds.text import _tokens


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
