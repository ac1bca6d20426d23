"""Whether a source holds texts, images, molecules or sequences, and those in its table's rows."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from diversa._core._display import count
from diversa._core._errors import InputError, argument, message
from diversa.data import _cells
from diversa.data._files import Files
from diversa.data._names import ANSWER_NAMES, CHOICE_NAMES
from diversa.data._reading import AmbiguousInput, Options, Use, naming
from diversa.data.formats._content import Row
from diversa.data.formats._documents import SOURCE_SUFFIXES
from diversa.data.meaning._item_columns import (
    Choice,
    NamedFiles,
    check_reachable,
    file_in,
    item_columns,
    joined,
    kind_of_paths,
    roles_in,
)
from diversa.data.tables import _conversations as _chat
from diversa.data.tables._records import LateCells
from diversa.data.tables._shard import Shard, is_empty, take_sample
from diversa.data.tables._table import Table
from diversa.kinds._base import Kind, mostly_match
from diversa.kinds._numbers import NUMBERS
from diversa.kinds._registry import TEXTS_LOOKED_AT, kind_of_texts
from diversa.kinds.text._kind import SPECIFIC, TEXT, with_fields

# Texts that only stand for the samples.
_STAND_INS = {
    "the paths of files": re.compile(r"\S+\.(wav|mp3|flac|ogg|mp4|avi|mov|npy|pt|pdf|txt|dcm|nii)"),
    "the paths of source files": re.compile(
        rf"[^\s:]*/[^\s:]+({'|'.join(map(re.escape, SOURCE_SUFFIXES))})"
    ),
    "images in base64": re.compile(r"(data:image/|iVBORw0KGgo|/9j/4).*", re.S),
    "an API's whole replies": re.compile(r"""\{.*["'](choices|candidates)["']: ?\[\{.*""", re.S),
}


def open_table(files: Files, options: Options) -> Table:
    """Tables of words and of numbers are found by different rules, so this decides which it is."""
    tried: dict[Kind | None, Table] = {}

    def choice_as(kind: Kind | None) -> Choice | None:
        table = tried.setdefault(kind, Table(files, replace(options, kind=kind)))
        try:
            return _choice(table, replace(options, kind=kind))
        except InputError as error:
            # The reader of numbers knows more of what may be wrong with them.
            if kind or isinstance(error, AmbiguousInput) or not _may_be_numbers(files, options):
                raise
            return None

    try:
        choice = _preferring(options, choice_as)
    except AmbiguousInput:
        return Table(files, replace(options, kind=options.kind or TEXT), tried[options.kind].first)
    if choice is None:
        return Table(files, replace(options, kind=NUMBERS))
    first = (tried.get(choice.kind) or tried[None]).first
    is_read_so = first.kind in (None, choice.kind)
    table = Table(files, replace(options, kind=choice.kind), first if is_read_so else None)
    if choice.is_inferred:
        advice = message("If they are words, pass {--kind:text}")
        table.first.reading.note(f"read as {choice.kind}, which the texts look like. " + advice)
    return table


def choice_of(table: Table, options: Options) -> Choice | None:
    """The columns that hold the items. None where the samples are numbers."""
    return _preferring(options, lambda kind: _choice(table, replace(options, kind=kind)))


def _preferring(
    options: Options, choice_as: Callable[[Kind | None], Choice | None]
) -> Choice | None:
    """The kind that is preferred settles what the files leave open."""
    named, choice, unclear = options.kind, None, None
    preferred = None if named else options.preferred or (TEXT if options.roles else None)
    if named.has_items if named else not options.labeled:
        try:
            choice = choice_as(named)
        except AmbiguousInput as error:
            unclear = error
        if preferred and (choice is None or choice.kind == TEXT):
            try:
                choice, unclear = choice_as(preferred), None
            except InputError as error:
                if isinstance(error, AmbiguousInput) and preferred == TEXT:
                    raise
    if unclear:
        raise unclear
    if options.roles and not (choice and choice.chat):
        raise InputError(
            argument("role") + " picks the turns of chat records, and the input has none. Drop it."
        )
    return choice


def _choice(table: Table, options: Options) -> Choice | None:
    """By the first shard that has rows."""
    shard, asked = table.first, options.kind
    with naming(shard.reading.name):
        shard = _past_empty_rows(shard, options)
        choice = _in_shard(shard, options)
        if choice and shard.kind in (None, TEXT):
            cells = shard.columns[shard.shown.index(choice.names[0])].cells[:TEXTS_LOOKED_AT]
            texts = [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip()]
            if shard.kind:
                kind = kind_of_paths(texts, asked) or (asked if asked and asked.is_string else TEXT)
                choice = choice._replace(kind=kind)
            if choice.kind.suffixes and texts:
                check_reachable(texts, table.files.paths[shard.reading.shard], choice.kind)
            if choice.kind == TEXT and not asked:
                _refuse_stand_ins(texts)
                kind = TEXT if choice.chat or len(choice.names) > 1 else kind_of_texts(texts)
                choice = choice._replace(kind=kind, is_inferred=kind != TEXT)
        if asked and not (choice and choice.kind == asked):
            advice = message("Check the file, or name a {--column}.")
            raise InputError(f"it holds no {asked}. " + advice)
    return choice


def _past_empty_rows(shard: Shard, options: Options) -> Shard:
    """Rows with nothing in the columns that may be chosen do not show what those hold."""
    names = options.columns or shard.reading.options.columns
    spots = [i for i, name in enumerate(shard.shown) if not names or name in names]

    def is_filled(row: Row) -> bool:
        cells = (row.cells[i] for i in spots if i < len(row.cells))
        return any(cell != [] and not _cells.is_blank(cell) for cell in cells)

    if shard.kind or not spots or any(map(is_filled, shard.sample[:1])):
        return shard
    rows = (row for row in shard.pieces(None) if isinstance(row, Row) and is_filled(row))
    return replace(shard, sample=take_sample(islice(rows, 200)) or shard.sample)


def _in_shard(shard: Shard, options: Options) -> Choice | None:
    if shard.kind is None:
        return item_columns(shard, options)
    return Choice(shard.kind, shard.shown[:1]) if shard.kind.has_items else None


def _may_be_numbers(files: Files, options: Options) -> bool:
    """Not if even the reader of numbers finds items, which it would only call bad numbers."""
    if not files.is_at_hand(0):  # a failed download says nothing of what the file holds
        return False
    with suppress(InputError):
        if _in_shard(Table(files, replace(options, kind=NUMBERS)).first, options):
            return False
    with suppress(InputError, OSError, EOFError):
        head = files.source(0, None).head
        digits = sum(map(head.count, b"0123456789"))
        is_prose = b"\0\0\0\0" not in head and b"\n" in head.strip()
        return bool(head) and (digits > 0.1 * len(head) or not is_prose)
    return False


def _refuse_stand_ins(texts: list[str]) -> None:
    for what, pattern in _STAND_INS.items():
        if mostly_match(pattern, texts):
            raise AmbiguousInput(
                f"its texts are {what}. Pass what they hold, or embeddings of that. "
                + message("To compare them as they are written, pass {--kind:text}.")
            )


def use_of_items(shard: Shard, choice: Choice, options: Options) -> Use:
    if shard.kind:
        return Use()
    others = [name for name in shard.shown if name not in (*choice.names, *options.beside)]
    return Use(choice.names, dict.fromkeys(others, f"beside the {choice.kind}"))


def items_in(
    table: Table, choice: Choice, options: Options, keep: Collection[str] = ()
) -> Iterator[Any]:
    """For each row: a text, a molecule as text, a file's bytes, or None if it is empty."""

    def of_shard(shard: Shard) -> Iterator[Any]:
        own = choice
        if shard.kind == NUMBERS:
            raise InputError(
                f"it holds numbers, unlike the first input's {choice.kind}. Score it alone."
            )
        if shard.kind or not set(choice.names) <= set(shard.shown):
            own = _in_shard(shard, replace(options, kind=choice.kind))  # type: ignore[assignment]
        if own is None or own.kind not in (choice.kind, TEXT):
            raise InputError(f"it holds no {choice.kind}, unlike the first input. Score it alone.")
        with NamedFiles(table.files.paths[shard.reading.shard]) as files:
            for value in _RowReader(shard, own, options.roles).values(table):
                if isinstance(value, str) and not value.strip():
                    yield None
                else:
                    is_path = isinstance(value, str) and choice.kind.suffixes
                    yield files.read(value) if is_path else value

    return table.scan(of_shard, keep)


def said_in(table: Table, choice: Choice, role: str) -> list[Any]:
    """A conversation has a column for each role, with what that one said."""

    def of_shard(shard: Shard) -> Iterator[Any]:
        reader = _RowReader(shard, choice, ())
        for fields in map(reader.fields, reader.rows()):
            prompt, turns = reader.turns(fields)
            yield _chat.said_by(prompt + turns, [role]) or fields.get(role)

    return list(table.scan(of_shard))


def are_answers(table: Table, choice: Choice) -> list[bool]:
    """Whether each row is an answer if it has no text: neither a failed request nor a blank row."""

    def of_shard(shard: Shard) -> Iterator[bool]:
        reader = _RowReader(shard, choice, ())
        for row in reader.rows():
            is_gap = len(shard.shown) > 1 and is_empty(row)
            yield not (is_gap or reader.has_failed(reader.fields(row), table))

    return list(table.scan(of_shard))


class _RowReader:
    """``roles`` are those that the user asked for."""

    def __init__(self, shard: Shard, choice: Choice, roles: Sequence[str]) -> None:
        self._shard, self._choice, self._roles = shard, choice, roles
        columns = shard.columns if choice.chat == "turns" else []
        self._speakers = {column.shown: roles_in(column.cells) for column in columns}

    def rows(self) -> Iterator[Row]:
        return (piece for piece in self._shard.pieces(None) if isinstance(piece, Row))

    def fields(self, row: Row) -> dict[str, Any]:
        fields = dict(zip(self._shard.shown, row.cells, strict=False))
        has_late = len(row.cells) > 0 and isinstance(row.cells[-1], LateCells)
        return fields | row.cells[-1] if has_late else fields

    def values(self, table: Table) -> Iterator[Any]:
        if self._shard.kind:
            yield from (row.cells[0] for row in self.rows())
            return
        reading, failed = self._shard.reading, 0
        for row in self.rows():
            fields = self.fields(row)
            try:
                value = self._value(fields)
            except ValueError as error:
                raise InputError(f"{reading.place(row.place)} {error}. Correct it.") from None
            failed += not value and self.has_failed(fields, table)
            yield value
        reading.failed = failed
        if failed:
            reading.note(f"{count(failed, 'request')} failed, with no reply to score")

    def has_failed(self, fields: dict[str, Any], table: Table) -> bool:
        """For a row with no text. Among an API's replies, one that lacks its reply has failed."""
        are_replies = self._shard.reading.options.columns != table.options.columns
        is_absent = all(fields.get(name) is None for name in self._choice.names)
        return (are_replies and is_absent) or _chat.has_failed(fields)

    def turns(self, fields: dict[str, Any]) -> tuple[_chat.Turns, _chat.Turns]:
        """Any prompt that stands in another column, and the conversation's own turns."""
        choice = self._choice
        if choice.chat != "turns":
            turns = (_chat.alpaca_turns if choice.chat == "alpaca" else _chat.turns)(fields)
            return _chat.opening(fields, turns), turns
        own, prompt = self._speakers[choice.names[0]], []
        turns = _chat.turns(fields.get(choice.names[0]))
        others = (name for name, roles in self._speakers.items() if roles - own - {"assistant"})
        if "user" not in own and (other := next(others, None)):
            prompt = [turn for turn in _chat.turns(fields[other]) if turn[0] not in own]
        return _chat.opening(fields, prompt + turns) + prompt, turns

    def _value(self, fields: dict[str, Any]) -> Any:
        choice = self._choice
        cells = [fields.get(name) for name in choice.names]
        if choice.kind.suffixes:
            return file_in(fields, choice.names[0])
        if choice.chat == "turn" and not any(cells) and _chat.has_failed(fields):
            return None
        if choice.chat and not all(map(_cells.is_blank, fields.values())):
            return self._said(fields)
        if len(cells) == 1 and isinstance(cells[0], str):
            return cells[0]
        if isinstance(cells[0], list) and len(cells[0]) > 1 and isinstance(cells[0][0], str):
            advice = "For a sample per string, pass {--column} '{name}.*'"
            note = "a list is one text. " + message(advice, name=choice.names[0])
            self._shard.reading.note(note)
        return _joined_fields(dict(zip(choice.names, cells, strict=True)))

    def _said(self, fields: dict[str, Any]) -> str:
        prompt, turns = self.turns(fields)
        is_listed = self._choice.chat == "turns"
        attached = _chat.unspoken(fields.get(self._choice.names[0])) if is_listed else []
        attached += _chat.offered_tools(fields) if is_listed else []
        roles = self._roles or _chat.ROLES
        said = [(role, text) for role, text in prompt + turns if role in roles and text.strip()]
        text = _chat.said_by(said, roles) if self._roles else _chat.said_by(turns, _chat.ROLES[1:])
        asking = (i for i, (role, _) in enumerate(said, len(attached)) if role == "user")
        return with_fields(text, [("attached", part) for part in attached] + said, asking)


def _joined_fields(cells: dict[str, Any]) -> str:
    """Each of a question's choices is a field. They ask too, where it is a stock phrase."""
    texts = {name: _text(cell) for name, cell in cells.items() if cell is not None and cell == cell}
    own, choices, answers = (list[tuple[str, str]]() for _ in range(3))
    for name, cell in cells.items():
        text = texts.get(name, "")
        if name.lower() in CHOICE_NAMES:
            lines = text.split("\n") if isinstance(cell, list) else [text]
            choices += [(name, line) for line in lines]
        else:
            (answers if name.lower() in ANSWER_NAMES else own).append((name, text))
    asking = len(own) + len(choices) * (sum(len(text) for _, text in own) < SPECIFIC)
    return with_fields("\n".join(texts.values()), own + choices + answers, range(asking))


def _text(cell: Any) -> str:
    cell = joined(cell)
    if isinstance(cell, list) and (text := _chat.text_of(cell)):
        return text  # the parts of a turn
    if isinstance(cell, list | dict | bytes):
        raise ValueError("holds a list, an object or bytes where text should be")
    return str(cell)
