"""One pass over texts, images or molecules, through an encoder if they need one."""

import hashlib
import json
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array
from diversa._core._errors import InputError, message
from diversa.data.meaning._items import Item, Items
from diversa.embed._encoder import BadItem, Encoder
from diversa.storage import _embeddings
from diversa.storage._embeddings import Parts

# Without an encoder, this many items are handled at a time.
_CHUNK = 128


@dataclass
class Gathered:
    #: Rows of numbers, or the items themselves where they are strings.
    values: Any = None
    #: The items that were kept, without their values, and with only the fields asked for.
    items: list[Item] = field(default_factory=list)
    #: Where they stand among all the rows.
    rows: list[int] = field(default_factory=list)
    #: And among those that are not empty.
    numbers: list[int] = field(default_factory=list)
    total: int = 0
    empty: int = 0
    #: What is wrong with each item that was skipped.
    bad: list[str] = field(default_factory=list)
    #: A hash of all items that are not empty.
    digest: str = ""
    embedding: dict[str, Any] | None = None

    def keep(self, positions: Sequence[int]) -> None:
        self.items = [self.items[i] for i in positions]
        self.rows = [self.rows[i] for i in positions]
        self.numbers = [self.numbers[i] for i in positions]


class _Numbered(NamedTuple):
    row: int
    number: int
    item: Item


def gather(
    items: Items,
    fields: Sequence[str],
    encoder: Encoder | None = None,
    *,
    skip_bad: bool = False,
    parts: Parts | None = None,
    only_rows: Container[int] | None = None,
) -> Gathered:
    """Without an encoder, the values are the strings, and files are only counted."""
    gathered, windowed = Gathered(), 0
    pieces: list[Any] = []
    wanted = _wanted(items, gathered, only_rows)
    while chunk := list(islice(wanted, encoder.chunk if encoder else _CHUNK)):
        values = [entry.item.value for entry in chunk]
        problems: dict[str, str] = {}
        if encoder is not None:
            rows, notes = _encoded(encoder, values, parts, skip_bad)
            problems = notes["bad"]
            windowed += notes.get("windowed", 0)
            if len(rows):
                pieces.append(rows)
            size = len(pieces) * rows.nbytes
            _memory.require(size, "holding the items as rows", "Score a sample.")
        elif not (items.kind and items.kind.suffixes):
            pieces.extend(values)
        for position, entry in enumerate(chunk):
            _add(gathered, entry, fields, problems.get(str(position)), skip_bad)
    if not gathered.items:
        why = f"none is usable: {gathered.bad[0]}" if gathered.bad else "all its rows are empty"
        name, kind = items.readings[0].name, items.kind or "rows"
        raise InputError(f"{name} has no {kind} to score, since {why}.")
    if encoder is None:
        gathered.values = pieces
    else:
        gathered.values = np.concatenate(pieces)
        gathered.embedding = encoder.provenance | {"truncated": 0, "windowed": windowed}
    return gathered


def _wanted(
    items: Items, gathered: Gathered, only_rows: Container[int] | None
) -> Iterator[_Numbered]:
    """The items that are not empty. It keeps the counts and the digest."""
    running = hashlib.sha256()
    for row, item in enumerate(items):
        gathered.total += 1
        if item.value is None:
            gathered.empty += 1
            continue
        if not items.rows_only:
            _embeddings.add_to_digest(running, item.value)
        if only_rows is None or row in only_rows:
            yield _Numbered(row, row - gathered.empty, item)
    gathered.digest = running.hexdigest()


def _add(
    gathered: Gathered, entry: _Numbered, fields: Sequence[str], problem: str | None, skip: bool
) -> None:
    item = entry.item
    if problem is None:
        kept_fields = {name: item.fields[name] for name in fields if name in item.fields}
        gathered.items.append(item._replace(value=None, fields=kept_fields))
        gathered.rows.append(entry.row)
        gathered.numbers.append(entry.number)
    elif skip:
        gathered.bad.append(f"{item.where} {problem}")
    else:
        raise InputError(
            f"{item.where} " + problem + ". " + message("Correct it, or pass {--skip-bad:True}.")
        )


def _encoded(
    encoder: Encoder, values: list[Any], parts: Parts | None, skip_bad: bool
) -> tuple[Array, dict[str, Any]]:
    """The rows of the good items, and what was wrong with the others by their position."""
    parts = parts if encoder.can_resume else None
    key = _embeddings.digest([json.dumps(encoder.provenance), *values]) if parts else ""
    if parts and (saved := parts.get(key)):
        return saved
    prepared, bad = [], {}
    for position, value in enumerate(values):
        try:
            prepared.append(encoder.prepare(value))
        except BadItem as problem:
            bad[str(position)] = problem.args[0]
    if not prepared or (bad and not skip_bad):
        return np.empty(0), {"bad": bad, "windowed": 0}
    rows, notes = encoder.encode(prepared), {"bad": bad, "windowed": encoder.windowed(prepared)}
    if parts:
        parts.put(key, rows, notes)
    return rows, notes
