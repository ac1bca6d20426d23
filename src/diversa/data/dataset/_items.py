"""Samples that are texts, sequences, images or molecules, or the embeddings of those."""

import hashlib
import json
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array
from diversa._core._display import count
from diversa._core._errors import InputError, Message, message
from diversa._core._spool import Strings, lengths_of
from diversa.data._reading import Options, Reading, Use
from diversa.data.dataset._samples import Samples
from diversa.data.meaning._item_columns import Choice
from diversa.data.meaning._items import items_in, said_in, use_of_items
from diversa.data.tables._conversations import ROLES
from diversa.data.tables._shard import Shard
from diversa.data.tables._table import Table
from diversa.embed._encoder import (
    BadItem,
    Encoder,
    Provenance,
    is_fingerprint,
    preprocessing_notes,
)
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS
from diversa.storage import _embeddings
from diversa.storage._embeddings import Parts

_BAD_SHOWN = 10
# A pass keeps short columns beside the items, up to about this many bytes a row.
_KEPT_BYTES, _BYTES_PER_CELL = 1000, 60


class OnlyEmptyRows(InputError):
    count = 0


@dataclass
class Gathered:
    """What one pass over a table's items found."""

    #: The rows of the items that were kept, and those that are empty.
    rows: list[int] = field(default_factory=list)
    empty: list[int] = field(default_factory=list)
    #: The items themselves, unless they are files.
    strings: Sequence[Any] | None = None
    #: Their rows of numbers, and what made those.
    vectors: Array = None
    embedding: Provenance | None = None
    #: What is wrong with each item that was skipped.
    bad: list[str] = field(default_factory=list)
    #: A hash of all items that are not empty, if one was asked for.
    digest: str = ""
    #: Where the embeddings were saved: how many came from a run that was stopped.
    resumed: int | None = None
    #: How a file of vectors was read, and matched.
    readings: list[Reading] = field(default_factory=list)


class Items(Samples):
    """Without a choice of columns, the rows stand only for themselves."""

    def __init__(
        self, table: Table, options: Options, choice: Choice | None, gathered: Gathered
    ) -> None:
        use = use_of_items(table.first, choice, options) if choice else Use()
        super().__init__(table, options, use)
        self.choice, self.gathered = choice, gathered

    @property
    def kind(self) -> Kind:
        return self.choice.kind if self.choice else NUMBERS

    @cached_property
    def values(self) -> Any:
        gathered = self.gathered
        if gathered.vectors is not None or gathered.strings is None:
            return gathered.vectors
        size = lengths_of(gathered.strings).sum()
        _memory.require(size, f"holding {count(len(self.rows), 'text')}", "Use a part of them.")
        return list(gathered.strings)

    @property
    def strings(self) -> Sequence[str] | None:
        return self.gathered.strings

    @property
    def rows(self) -> Sequence[int]:
        return self.gathered.rows

    @property
    def embedding(self) -> Provenance | None:
        return self.gathered.embedding

    @property
    def compared_as(self) -> Kind:
        are_fingerprints = self.kind.is_fingerprinted and is_fingerprint(self.embedding)
        are_strings = self.gathered.vectors is None and self.strings is not None
        return self.kind if are_strings or are_fingerprints else NUMBERS

    @property
    def readings(self) -> list[Reading]:
        return super().readings + self.gathered.readings

    @property
    def roles(self) -> list[str]:
        """The turns that make a conversation's text."""
        is_chat = self.choice and self.choice.chat
        return list(self.options.roles or ROLES[1:]) if is_chat else []

    def cells(self, column: str) -> Sequence[Any]:
        if not (self.choice and self.choice.chat and column in ROLES):
            return super().cells(column)
        said = said_in(self.table, self.choice, column)
        return [said[row] for row in self.rows]

    def notes(self) -> list[str]:
        notes, gathered = super().notes(), self.gathered
        if self.roles:
            notes.append(f"a conversation is one text, of the turns by {', '.join(self.roles)}")
        if gathered.resumed:
            notes.append(f"took {gathered.resumed:,} from the run that was stopped")
        if (empty := len(gathered.empty) - sum(reading.failed for reading in self.readings)) > 0:
            notes.append(f"skipped {count(empty, 'empty row')}")
        if bad := gathered.bad:
            notes.append(f"skipped {count(len(bad), 'bad item')}:")
            notes.extend(f"  {problem}" for problem in bad[:_BAD_SHOWN])
        if len(bad) > _BAD_SHOWN:
            notes.append(f"  and {len(bad) - _BAD_SHOWN:,} more")
        return notes + self._embedding_notes()

    def facts(self) -> dict[str, Any]:
        gathered = self.gathered
        skipped = {"empty": len(gathered.empty), "bad": len(gathered.bad)}
        facts = super().facts() | {"skipped": skipped, "embedding": self.embedding}
        return facts if gathered.resumed is None else facts | {"resumed": gathered.resumed}

    def _embedding_notes(self) -> list[str]:
        embedding = self.embedding
        if embedding is None:
            return []
        notes = [f"embedded with {embedding['model']}, revision {embedding['revision']}"]
        if self.are_pixels:
            notes = [
                "pixels at 32 x 32 measure colour and layout, not what the images show. For that, "
                + Message("call embed()", "add --embed facebook/dinov2-small")
            ]
        return notes + preprocessing_notes(embedding, len(self.rows))


def filled_items(table: Table, choice: Choice, options: Options) -> Iterator[Any]:
    """For an encoder to look through. Nothing is read unless it does."""
    yield from (item for item in items_in(table, choice, options) if item is not None)


def gather(
    table: Table,
    choice: Choice,
    options: Options,
    encoder: Encoder | None = None,
    *,
    parts: Parts | None = None,
    only_rows: Container[int] | None = None,
    with_digest: bool = False,
) -> Gathered:
    """One pass over the items, through an encoder if there is one."""
    strings = None if choice.kind.suffixes else Strings()
    gathered = Gathered(strings=strings)
    running, pieces, windowed = hashlib.sha256(), list[Array](), 0

    def wanted() -> Iterator[tuple[int, Any]]:
        items = items_in(table, choice, options, _worth_keeping(table.first, choice, options))
        for row, item in enumerate(items):
            if item is None:
                gathered.empty.append(row)
                continue
            if with_digest:
                _embeddings.add_to_digest(running, item)
            if only_rows is None or row in only_rows:
                yield row, item

    entries = wanted()
    while chunk := list(islice(entries, encoder.chunk if encoder else 128)):
        if encoder is not None:
            vectors, notes = _encoded(encoder, [item for _, item in chunk], parts, options.skip_bad)
            chunk = _without_bad(chunk, notes["bad"], table, gathered, options.skip_bad)
            windowed += notes.get("windowed", 0)
            pieces += [vectors] if len(vectors) else []
            size = len(pieces) * vectors.nbytes
            _memory.require(size, "holding the items as rows", "Score a sample.")
        gathered.rows += [row for row, _ in chunk]
        if strings is not None:
            strings.extend([item for _, item in chunk])
    if not gathered.rows:
        problem = f"{table.readings[0].name} has no {choice.kind} to score, since "
        if gathered.bad:
            raise InputError(problem + f"none is usable: {gathered.bad[0]}.")
        error = OnlyEmptyRows(problem + "all its rows are empty.")
        error.count = len(gathered.empty)
        raise error
    if encoder is not None:
        gathered.vectors = np.concatenate(pieces)
        gathered.embedding = encoder.provenance | {"truncated": 0, "windowed": windowed}
    gathered.digest = running.hexdigest()
    return gathered


def _worth_keeping(shard: Shard, choice: Choice, options: Options) -> list[str]:
    """Columns that are asked for, and then the shortest."""
    plain = [
        c for c in shard.columns if not any(isinstance(x, bytes | list | dict) for x in c.cells)
    ]
    sizes = {
        c.shown: _BYTES_PER_CELL + sum(len(str(x)) for x in c.cells) / len(c.cells) for c in plain
    }
    names = [name for name in options.beside if name in shard.shown]
    room = float(_KEPT_BYTES)
    for name in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[name]
        if room > 0 and name not in choice.names:
            names.append(name)
    return names


def _without_bad(
    chunk: list[tuple[int, Any]], bad: dict[str, str], table: Table, gathered: Gathered, skip: bool
) -> list[tuple[int, Any]]:
    for position, problem in bad.items():
        where = table.where(chunk[int(position)][0])
        if not skip:
            advice = message("Correct it, or pass {--skip-bad:True}.")
            raise InputError(f"{where} " + problem + ". " + advice)
        gathered.bad.append(f"{where} {problem}")
    return [entry for position, entry in enumerate(chunk) if str(position) not in bad]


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
