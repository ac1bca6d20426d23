"""Samples as the explanations take them: checked, and on the host."""

from typing import Any

from diversa._arrays import Array, has_device, to_numpy
from diversa._errors import InputError
from diversa._labels import group_rows, warn_of_spelling_variants
from diversa.kernels._base import Similarity
from diversa.kernels._resolve import KernelLike, bind
from diversa.kernels._samples import moved_to_host
from diversa.spectral._choice import Request, solve


def bind_on_host(kernel: KernelLike, samples: Any, weights: Any = None) -> Similarity:
    """Every row is checked here, so that an error counts rows as the user does."""
    weights = to_numpy(weights) if has_device(weights) else weights
    samples = samples if callable(kernel) else moved_to_host(samples)
    similarity = bind(kernel, samples, weights).on_host()
    if similarity.from_user:  # only a solver finds negative eigenvalues
        solve(similarity, Request.auto(1, rtol=0.1), None)
    similarity.check_rows()
    return similarity


def members_of(labels: Any, n: int, name: str = "labels") -> dict[Any, Array]:
    """The rows of each label, for n samples. ``name`` is the parameter that gave the labels."""
    members = group_rows(labels, name)
    count = sum(map(len, members.values()))
    if count != n:
        raise InputError(
            name + f" has {count:,} entries, but there are {n:,} samples. "
            "Pass one label per sample."
        )
    warn_of_spelling_variants(members)
    return members
