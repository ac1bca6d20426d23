"""The samples as the user knows them, for those that are shown or confirmed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

from diversa._core._errors import InputError
from diversa._core._spool import Picked
from diversa.data._names import TEXT_NAMES, role
from diversa.data.dataset._items import Items
from diversa.data.dataset._samples import Samples
from diversa.data.meaning._item_columns import Choice
from diversa.data.meaning._items import choice_of, items_in
from diversa.kinds._base import Kind
from diversa.kinds._registry import KINDS
from diversa.kinds.text._kind import TEXT

_WORDS_OF_PROSE = 4


def originals(samples: Samples, some: Sequence[int]) -> tuple[Kind | None, dict[int, Any]]:
    """Their kind, and by sample a text, an image's bytes or a molecule, if the input has those."""
    if samples.kind.has_items:
        return samples.kind, dict(items_of(samples, some))
    # A table of embeddings often has what they were made from beside them.
    if choice := _beside_vectors(samples):
        with suppress(InputError):
            return choice.kind, dict(_read_again(samples, choice, some))
    return None, {}


def texts_of(samples: Samples, some: Sequence[int]) -> dict[int, str]:
    """The text or the SMILES of each of these samples that has one."""
    items = {} if samples.kind.suffixes else originals(samples, some)[1]
    return {sample: item for sample, item in items.items() if isinstance(item, str)}


def items_of(samples: Samples, some: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """Each sample with its item, in any order. For numbers, that is the row's other values."""
    whole = samples.whole
    if (strings := samples.strings) is not None:
        return zip(some, Picked(strings, some), strict=True)
    if isinstance(whole, Items) and whole.choice:
        return _read_again(samples, whole.choice, some)
    names = _telling_columns(samples) if len(some) else []
    samples.table.load(names)
    columns = list(map(samples.cells, names))
    return ((sample, tuple(str(cells[sample]) for cells in columns)) for sample in some)


def _telling_columns(samples: Samples) -> list[str]:
    """Those that tell rows apart, and that the samples lack or have rounded. Ids do not."""
    use = samples.use
    left_out = [
        name
        for name, why in use.left_out.items()
        if why in ("text", "true or false", "label", "id")
        and (name.lower() == "timestamp" or (why != "id" and role(name) in (None, "label")))
    ]
    is_rounded = (abs(samples.values_with_gaps) >= 2**53).any(axis=0) if use.named else []
    return left_out + list(compress(use.used, is_rounded))


def _beside_vectors(samples: Samples) -> Choice | None:
    if not (isinstance(samples.whole, Items) or samples.use.left_out):
        return None
    for kind in (kind for kind in KINDS if kind.suffixes or kind.is_column_sure or kind == TEXT):
        with suppress(InputError):
            choice = choice_of(samples.table, replace(samples.options, columns=(), kind=kind))
            names = choice.names if choice else []
            is_named = not kind.is_column_sure or any(map(kind.names, names))
            is_beside = set(names).isdisjoint(samples.use.used)
            if is_named and is_beside and not (kind == TEXT and _are_classes(samples, names)):
                return choice
    return None


def _are_classes(samples: Samples, names: Sequence[str]) -> bool:
    """A word that many rows share, such as a diagnosis, says nothing of which row is meant."""
    columns = [column for column in samples.table.first.columns if column.shown in names]
    return all(
        column.name.lower() not in TEXT_NAMES
        and 2 * len(set(map(str, column.cells))) <= len(column.cells)
        and all(len(str(cell).split()) < _WORDS_OF_PROSE for cell in column.cells)
        for column in columns
    )


def _read_again(samples: Samples, choice: Choice, some: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """Files are too large to hold. It reads no further than the last of those that are wanted."""
    waiting, rows = defaultdict(list), samples.rows
    for sample in some:
        waiting[rows[sample]].append(sample)
    for row, item in enumerate(items_in(samples.table, choice, samples.options) if waiting else ()):
        yield from ((sample, item) for sample in waiting.pop(row, ()))
        if not waiting:
            break
