"""The texts, images or molecules in the rows of a table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from diversa._core._display import count
from diversa._core._errors import InputError, message
from diversa.data import _cells
from diversa.data._names import ANSWER_NAMES
from diversa.data._reading import Reading
from diversa.data.formats._content import Grid, Records
from diversa.data.meaning import _conversations as _chat
from diversa.data.meaning._item_columns import Choice, choose, joined, roles_in
from diversa.data.tables._columns import columns_of
from diversa.data.tables._opening import table_of
from diversa.kinds.text._kind import TEXT, with_fields


class TableItems:
    """``roles`` are those that the user asked for."""

    def __init__(self, content: Grid | Records, reading: Reading, roles: Sequence[str]) -> None:
        self._reading, self._roles = reading, roles
        if isinstance(content, Records) and not reading.options.columns:
            reply = _chat.reply_path(row.cells for row in islice(content.rows(), 200))
            if reply and reading.options.kind in (None, TEXT):
                reading.options = replace(reading.options, columns=(reply,), kind=TEXT)
        self._table = table_of(content, reading, _chat.is_whole)
        columns = columns_of(self._table)
        self._names = [column.shown for column in columns]
        self._columns = {column.shown: column.cells for column in columns}
        self._speakers = {name: roles_in(cells) for name, cells in self._columns.items()}

    def choice(self) -> Choice | None:
        return choose(self._table, self._reading.options, self._roles)

    def first_cells(self, choice: Choice) -> Sequence[Any]:
        return self._columns[choice.names[0]]

    def items(self, choice: Choice | None, earlier: list[str]) -> Iterator[tuple[int, Any, Any]]:
        """Without a choice, a row stands for itself. ``earlier`` are the first shard's columns."""
        reading, names, failed = self._reading, list(self._columns), 0
        if choice:
            if earlier and set(earlier) <= set(names):
                choice = choice._replace(names=earlier)  # the same table, judged on other rows
            reading.used = choice.names
            others = [
                name for name in names if name not in (*reading.used, *reading.options.beside)
            ]
            reading.left_out = dict.fromkeys(others, f"beside the {choice.kind}")
        for place, cells in self._table.rows():
            fields = dict(zip(self._names, cells, strict=False))
            try:
                value = self._value(choice, fields) if choice else any(fields.values()) or None
            except ValueError as error:
                raise InputError(f"{reading.place(place)} {error}. Correct it.") from None
            failed += not value and _chat.has_failed(fields)
            yield place, value, fields
        if failed:
            reading.note(f"{count(failed, 'request')} failed, with no reply to score")

    def _value(self, choice: Choice, fields: dict[str, Any]) -> Any:
        cells = [fields.get(name) for name in choice.names]
        if choice.kind.suffixes:
            return cells[0] if isinstance(cells[0], bytes | str) else b""
        if choice.chat == "turn" and not any(cells) and _chat.has_failed(fields):
            return None
        if choice.chat and not all(map(_cells.is_blank, fields.values())):
            return self._said(choice, fields)
        if isinstance(cells[0], list) and len(cells[0]) > 1 and isinstance(cells[0][0], str):
            advice = "For a sample per string, pass {--column} '{name}.*'"
            self._reading.note("a list is one text. " + message(advice, name=choice.names[0]))
        texts = [None if cell is None or cell != cell else _text(cell) for cell in cells]
        answer_last = sorted(
            zip(choice.names, texts, strict=True),
            key=lambda field: field[0].lower() in ANSWER_NAMES,
        )
        whole = "\n".join(text for text in texts if text is not None)
        return with_fields(whole, [text or "" for _, text in answer_last])

    def _said(self, choice: Choice, fields: dict[str, Any]) -> str:
        """It adds a field for each role. The prompt of an answer may stand in another column."""
        prompt: _chat.Turns = []
        attached: list[str] = []
        if choice.chat == "turns":
            own = self._speakers[choice.names[0]]
            turns = _chat.turns(fields.get(choice.names[0]))
            attached = _chat.attachments(fields.get(choice.names[0]))
            others = (name for name, roles in self._speakers.items() if roles - own - {"assistant"})
            if "user" not in own and (other := next(others, None)):
                prompt = [turn for turn in _chat.turns(fields[other]) if turn[0] not in own]
        else:
            turns = _chat.alpaca_turns(fields) if choice.chat == "alpaca" else _chat.turns(fields)
        for role in _chat.ROLES:
            fields[role] = _chat.said_by(prompt + turns, [role]) or fields.get(role)
        roles = self._roles or _chat.ROLES
        said = [text for role, text in prompt + turns if role in roles and text.strip()]
        text = "\n".join(said) if self._roles else _chat.said_by(turns, _chat.ROLES[1:])
        return with_fields(text, attached + said)


def _text(cell: Any) -> str:
    cell = joined(cell)
    if isinstance(cell, list) and (text := _chat.text_of(cell)):
        return text  # the parts of a turn
    if isinstance(cell, list | dict | bytes):
        raise ValueError("holds a list, an object or bytes where text should be")
    return str(cell)
