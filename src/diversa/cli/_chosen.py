"""What ``diversa select --chosen`` names: flags for the input's rows, or a file of items."""

import os
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from diversa._arrays import Array, concatenated, densify, slices
from diversa._errors import InputError
from diversa.cli import _loading
from diversa.cli._samples import Samples
from diversa.explain._input import bind_on_host, first_copies
from diversa.kernels._base import Kernel, Similarity


class Pool(NamedTuple):
    """The input's samples, and after them any items from the file."""

    similarity: Similarity
    chosen: Array
    #: The file's items that rows of the input stand for.
    barred: Array


def pool(source: _loading.Input, samples: Samples, chosen: str | None, by: str | None) -> Pool:
    kernel, none = source.kernel(samples), np.empty(0, int)
    try:
        flags = samples.beside.flags("--chosen", chosen) if chosen else none
    except InputError:
        if not chosen or not os.path.exists(chosen) or not source.is_comparable:
            raise
    else:
        return Pool(bind_on_host(kernel, samples.values), np.flatnonzero(flags), none)
    with source.alike(chosen) as other:
        earlier = other.samples()
        if _form(earlier) != _form(samples):
            raise InputError(
                f"--chosen {chosen} holds {_form(earlier)}, and the input {_form(samples)}. "
                "Pass items like the input's, or a 0 or 1 for each of its rows."
            )
        bind_on_host(kernel, earlier.values)  # names its bad rows
        groups = _groups(samples, by) + _groups(earlier, by)
    whole = _joined(kernel, samples.values, _loading.values_like(earlier, samples))
    n = len(samples.beside.rows)
    rows = _matched(whole, n, np.array(groups))
    return Pool(whole, rows, np.setdiff1d(np.arange(n, whole.n), rows))


def _form(samples: Samples) -> str:
    kind = samples.facts.get("kind", "numbers")
    return (
        f"rows of {np.prod(samples.values.shape[1:]):,} numbers" if kind == "numbers" else str(kind)
    )


def _groups(samples: Samples, by: str | None) -> list[str]:
    with suppress(InputError):
        if by:
            return list(map(str, samples.beside.labels("--by", by)))
    return [""] * len(samples.beside.rows)


def _joined(kernel: Kernel, own: Any, more: Any) -> Similarity:
    if hasattr(kernel, "bandwidth"):  # that of the input alone, as for the earlier picks
        kernel = bind_on_host(kernel, own).kernel
    return bind_on_host(kernel, own + more if isinstance(own, list) else concatenated([own, more]))


def _matched(whole: Similarity, n: int, groups: Array) -> Array:
    """An item that is in the input becomes that row, so that its quality and its group count."""
    rows, block, free = np.arange(n, whole.n), whole.blocks("float64"), np.ones(n, bool)
    copies = first_copies(whole)
    for part in slices(len(rows), max(1, 2**23 // n)):
        alike = densify(block(rows[part], slice(0, n))) >= 1 - whole.sameness
        for i, own in enumerate(alike, part.start):
            if len(twins := np.flatnonzero(own & free)):
                fit = 2 * (groups[twins] == groups[n + i]) + (copies[twins] == copies[n + i])
                rows[i] = twins[fit.argmax()]
                free[rows[i]] = False
    return rows
