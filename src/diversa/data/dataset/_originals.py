"""The samples as the user knows them, read again for the few that are shown."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from diversa._errors import InputError
from diversa.data.dataset._contents import Contents, Taken
from diversa.data.dataset._raw import RawItems, read_again
from diversa.data.meaning._items import Items


def originals(contents: Contents, samples: Sequence[int]) -> tuple[str | None, dict[int, Any]]:
    """Their kind, and by sample a text, an image's bytes or a molecule, if the input has those."""
    if contents.compared_as in ("text", "sequences"):
        return "text", {sample: contents.values[sample] for sample in samples}
    contents.files.check_unchanged()
    whole = contents.whole if isinstance(contents, Taken) else contents
    if isinstance(whole, RawItems) and whole.items.kind:
        return whole.kind, _values(whole.items, contents, samples)
    if isinstance(whole, RawItems) or contents.readings[0].left_out:
        return _beside_vectors(contents, samples)
    return None, {}


def _beside_vectors(
    contents: Contents, samples: Sequence[int]
) -> tuple[str | None, dict[int, Any]]:
    """A table of embeddings often has what they were made from beside them."""
    options = replace(contents.options, columns=(), weights=None)
    for kind in ("images", "molecules", "text"):
        with suppress(InputError):
            items = Items(contents.files, options, kind, ())
            items.detect()
            values, used = _values(items, contents, samples), items.readings[0].used
            is_named = kind != "molecules" or any("smiles" in name.lower() for name in used)
            if is_named and set(used).isdisjoint(contents.readings[0].used):
                return kind, values
    return None, {}


def _values(items: Items, contents: Contents, samples: Sequence[int]) -> dict[int, Any]:
    places = {}
    for sample in samples:
        reading, place = contents.place(sample)
        places[sample] = reading.shard, place
    values = read_again(items, set(places.values()))
    return {sample: values[place] for sample, place in places.items() if place in values}
