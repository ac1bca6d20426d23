"""The search whose rows a page may advise dropping.

A page describes the samples that it was asked about, such as one column under some kernel. Rows are
dropped whole, so they must be copies in every text, by their kind's evidence, and with one label.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from diversa._core._errors import InputError
from diversa.curate.duplicates._find import duplicates
from diversa.curate.duplicates._result import Duplicates
from diversa.data.dataset._dataset import Dataset, view_of
from diversa.data.dataset._view import View
from diversa.kernels._resolve import KernelLike, resolve
from diversa.kinds.text._kind import TEXT


class Droppable(NamedTuple):
    """What a search found, and its arguments."""

    found: Duplicates
    samples: Any
    kernel: KernelLike
    is_by_label: bool


def droppable(
    described: Duplicates, samples: Any, kernel: KernelLike, labels: Any, threshold: float | None
) -> Droppable | None:
    """None where nothing can be dropped safely. A threshold belongs to its kernel."""
    if not described.redundant:
        return None
    is_by_label = len(described.conflicts) > 0
    judge = kernel if threshold else judging(kernel)
    try:
        rows = whole_rows(samples)
        found = described
        if rows is not samples or judge is not kernel or is_by_label:
            groups = labels if is_by_label else None
            found = duplicates(rows, kernel=judge, threshold=threshold, groups=groups)
    except InputError:  # the other columns cannot be compared
        return None
    return Droppable(found, rows, judge, is_by_label) if found.redundant else None


def judging(kernel: KernelLike) -> KernelLike:
    """None, which asks for evidence, unless only the kernel can compare the samples."""
    chosen = resolve(kernel)
    return kernel if chosen.sample_kind is None or chosen.takes_matrix else None


def whole_rows(samples: Any) -> Any:
    """A table's texts with all its turns, and with the columns that ``duplicates`` would take."""
    if not isinstance(samples, Dataset) or view_of(samples).kind != TEXT:
        return samples
    view = view_of(samples)
    own = view.contents.choice(view.options)
    options = replace(view.options, columns=(), roles=(), every_text=True, embeddings=None)
    whole = View.of(view.files, options).contents.choice(options)
    if own is None or whole is None:
        return samples
    if whole.kind != TEXT:
        raise InputError(f"the texts only describe its {whole.kind}.")
    if set(whole.names) <= set(own.names) and not view.options.roles:
        return samples
    if not whole.chat:
        columns = tuple(dict.fromkeys([*whole.names, *own.names]))
        options = replace(options, columns=columns)
        if View.of(view.files, options).contents.choice(options) is None:  # some hold numbers
            options = replace(options, kind=TEXT)
    wider = View.of(view.files, options)
    if view.taken is not None and wider.contents.numbered.rows != view.contents.numbered.rows:
        raise InputError("the other columns number the rows differently.")
    return Dataset(replace(wider, taken=view.taken))
