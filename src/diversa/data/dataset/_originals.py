"""The samples as the user knows them, read again for those that are shown or confirmed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

from diversa._core._errors import InputError
from diversa.data._names import role
from diversa.data.dataset._contents import Contents
from diversa.data.dataset._raw import RawItems
from diversa.data.meaning._items import Item, Items
from diversa.kinds._base import Kind
from diversa.kinds._registry import KINDS
from diversa.kinds.text._kind import TEXT


def originals(contents: Contents, samples: Sequence[int]) -> tuple[Kind | None, dict[int, Any]]:
    """Their kind, and by sample a text, an image's bytes or a molecule, if the input has those."""
    if contents.kind.has_items:
        return contents.kind, dict(items_of(contents, samples))
    contents.files.check_unchanged()
    if isinstance(contents.whole, RawItems) or contents.readings[0].left_out:
        return _beside_vectors(contents, samples)
    return None, {}


def items_of(contents: Contents, samples: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """Each sample with its item, in any order. For numbers, that is the row's other values."""
    if contents.compared_as.is_string:
        return ((sample, contents.values[sample]) for sample in samples)
    contents.files.check_unchanged()
    whole = contents.whole
    if isinstance(whole, RawItems):
        return _read_again(whole.items, samples, contents.rows.__getitem__, lambda row, _: row)
    columns = list(map(contents.cells, _telling_columns(contents))) if len(samples) else []
    return ((sample, tuple(str(cells[sample]) for cells in columns)) for sample in samples)


def _telling_columns(contents: Contents) -> list[str]:
    """Those that tell rows apart, and that the samples lack or have rounded. Ids do not."""
    reading = contents.readings[0]
    left_out = [
        name
        for name, why in reading.left_out.items()
        if why in ("text", "true or false", "label", "id")
        and (name.lower() == "timestamp" or (why != "id" and role(name) in (None, "label")))
    ]
    is_rounded = (abs(contents.values) >= 2**53).any(axis=0) if reading.named else []
    return left_out + list(compress(reading.used, is_rounded))


def _beside_vectors(
    contents: Contents, samples: Sequence[int]
) -> tuple[Kind | None, dict[int, Any]]:
    """A table of embeddings often has what they were made from beside them."""

    def place_of_sample(sample: int) -> Hashable:
        reading, place = contents.place(sample)
        return reading.shard, place

    def place_of_item(_: int, item: Item) -> Hashable:
        return item.reading.shard, item.place

    options = replace(contents.options, columns=(), weights=None)
    for kind in (kind for kind in KINDS if kind.suffixes or kind.is_column_sure or kind == TEXT):
        with suppress(InputError):
            items = Items(contents.files, options, kind, ())
            items.detect()
            values = dict(_read_again(items, samples, place_of_sample, place_of_item))
            used = items.readings[0].used if items.readings else []
            is_named = not kind.is_column_sure or any(map(kind.names, used))
            if is_named and set(used).isdisjoint(contents.readings[0].used):
                return kind, values
    return None, {}


def _read_again(
    items: Items,
    samples: Sequence[int],
    key_of_sample: Callable[[int], Hashable],
    key_of_item: Callable[[int, Item], Hashable],
) -> Iterator[tuple[int, Any]]:
    """Each sample with the item that has its key. It reads no further than the last of them."""
    waiting = defaultdict(list)
    for sample in samples:
        waiting[key_of_sample(sample)].append(sample)
    for row, item in enumerate(items if waiting else ()):
        yield from ((sample, item.value) for sample in waiting.pop(key_of_item(row, item), ()))
        if not waiting:
            break
