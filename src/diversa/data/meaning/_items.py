"""A dataset of texts, images, molecules or sequences, in one or more files or folders."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from diversa._core import _progress
from diversa._core._errors import InputError, message
from diversa.data._files import Files
from diversa.data._reading import AmbiguousInput, NoRows, Options, Reading, name_of, naming
from diversa.data._source import Source
from diversa.data.formats._content import Content, Entries, Grid
from diversa.data.formats._registry import opened
from diversa.data.meaning._conversations import ROLES
from diversa.data.meaning._media_paths import check_reachable, file_at, kind_of_paths
from diversa.data.meaning._table_items import TableItems
from diversa.kinds._base import Kind, mostly_match
from diversa.kinds._registry import TEXTS_LOOKED_AT, kind_of_texts
from diversa.kinds.text._kind import TEXT

# Texts that only stand for the samples.
_STAND_INS = {
    "the paths of files": re.compile(r"\S+\.(wav|mp3|flac|ogg|mp4|avi|mov|npy|pt|pdf|txt|dcm|nii)"),
    "images in base64": re.compile(r"(data:image/|iVBORw0KGgo|/9j/4).*", re.S),
    "an API's whole replies": re.compile(r"""\{.*["'](choices|candidates)["']: ?\[\{.*""", re.S),
}
#: An item's place, its value and the other fields of its row.
_Entry = tuple[Any, Any, Mapping[str, Any]]


class Item(NamedTuple):
    #: Text, a molecule as text, or an image file's bytes. None for a row with nothing in it.
    value: Any
    #: The row's other values by name. A conversation also has one per role.
    fields: Mapping[str, Any]
    reading: Reading
    place: Any

    @property
    def where(self) -> str:
        return self.reading.where(self.place)


class Items:
    """After ``detect``, ``kind`` is None where the data is numbers, which ``Shards`` then reads."""

    def __init__(
        self, files: Files, options: Options, kind: Kind | None, roles: Sequence[str]
    ) -> None:
        files.check_unchanged()
        self._files, self._options, self._roles = files, replace(options, kind=kind), roles
        self.roles, self.is_chat = list(roles or ROLES[1:]), False
        self.readings: list[Reading] = []
        #: Set it to read a table's rows for their other values, with no column as the items.
        self.rows_only = False
        self.kind: Kind | None = None
        #: Whether only the look of the texts says what kind they are.
        self._is_inferred = False

    @property
    def _are_files(self) -> bool:
        return bool(self.kind and self.kind.suffixes)

    def detect(self) -> None:
        """By the first shard that has rows."""
        asked = self._options.kind
        for shard, path in enumerate(self._files.paths):
            with naming(name_of(path)):
                source = self._files.source(shard, self._options.encoding)
                has_more = shard + 1 < len(self._files.paths)
                if has_more and source.is_empty:
                    continue
                try:
                    with opened(source, reading := Reading(path, options=self._options)) as content:
                        self.kind = self._kind_of(content, source, reading)
                except InputError as error:
                    if has_more and isinstance(error, NoRows):
                        continue
                    # The reader of numbers knows more of what may be wrong with them.
                    if asked or isinstance(error, AmbiguousInput) or not _may_be_numbers(source):
                        raise
                if asked and self.kind != asked:
                    advice = message("Check the file, or name a {--column}.")
                    raise InputError(f"it holds no {asked}. " + advice)
                return

    def __iter__(self) -> Iterator[Item]:
        self.readings, paths = [], self._files.paths
        options = replace(self._options, kind=self.kind or TEXT)
        for shard, path in enumerate(paths):
            self.readings.append(reading := Reading(name_of(path), shard=shard, options=options))
            if self._is_inferred and not shard:
                advice = message("If they are words, pass {--kind:text}")
                reading.note(f"read as {self.kind}, which the texts look like. " + advice)
            with naming(reading.name):
                for number, (place, value, fields) in enumerate(self._read(shard, reading)):
                    if isinstance(value, str) and not value.strip():
                        value = None
                    elif isinstance(value, str) and self._are_files:
                        value = file_at(value, path)
                    yield Item(value, fields, reading, place)
                    if number % 16 == 0:
                        job = f"Reading {self.kind or 'rows'}"
                        _progress.report(job, shard + reading.done, len(paths))

    def values(self) -> Iterator[Any]:
        """The items, by a pass of its own, which may run in the midst of another."""
        yield from (item.value for item in copy.copy(self) if item.value is not None)

    def _kind_of(self, content: Content, source: Source, reading: Reading) -> Kind | None:
        asked, columns = self._options.kind, self._options.columns
        if isinstance(content, dict) or (isinstance(content, Grid) and content.is_numeric):
            return None
        if isinstance(content, Entries):
            if content.kind != TEXT:
                return content.kind
            texts = _texts([value for _, value, _ in islice(content.items(), TEXTS_LOOKED_AT)])
            kind = kind_of_paths(texts, asked) or (asked if asked and asked.is_string else TEXT)
        else:
            table = TableItems(content, reading, self._roles)
            if (choice := table.choice()) is None:
                return None
            self.is_chat = bool(choice.chat)
            kind, texts = choice.kind, _texts(table.first_cells(choice)[:TEXTS_LOOKED_AT])
            columns = tuple(choice.names)
        if kind.suffixes and texts:
            check_reachable(texts, source.name, kind)
        if kind == TEXT and not asked:
            _refuse_stand_ins(texts)
            kind = TEXT if self.is_chat or len(columns) > 1 else kind_of_texts(texts)
            if kind != TEXT:  # whose own rules might choose another column
                self._is_inferred, self._options = True, replace(self._options, columns=columns)
        return kind

    def _read(self, shard: int, reading: Reading) -> Iterator[_Entry]:
        source = self._files.source(shard, self._options.encoding)
        try:
            if source.is_empty and not self._are_files:
                raise NoRows
            with opened(source, reading) as content:
                yield from self._entries(content, reading)
        except NoRows:
            reading.note("passed over, since it has no rows")

    def _entries(self, content: Content, reading: Reading) -> Iterator[_Entry]:
        if isinstance(content, dict) or (isinstance(content, Grid) and content.is_numeric):
            raise InputError(
                f"it holds numbers, unlike the first input's {self.kind}. Score it alone."
            )
        if isinstance(content, Entries) and content.kind in (self.kind, TEXT):
            return content.items()
        if not isinstance(content, Entries):
            table = TableItems(content, reading, self._roles)
            choice = None if self.rows_only else table.choice()
            if choice or self.rows_only:
                return table.items(choice, self.readings[0].used)
        raise InputError(f"it holds no {self.kind}, unlike the first input. Score it alone.")


def _may_be_numbers(source: Source) -> bool:
    digits = sum(map(source.head.count, b"0123456789"))
    is_prose = b"\0\0\0\0" not in source.head and b"\n" in source.head.strip()
    return bool(source.head) and (digits > 0.1 * len(source.head) or not is_prose)


def _texts(cells: Sequence[Any]) -> list[str]:
    return [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip()]


def _refuse_stand_ins(texts: list[str]) -> None:
    for what, pattern in _STAND_INS.items():
        if mostly_match(pattern, texts):
            raise AmbiguousInput(
                f"its texts are {what}. Pass what they hold, or embeddings of that. "
                + message("To compare them as they are written, pass {--kind:text}.")
            )
