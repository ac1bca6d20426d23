"""Whether a table's data is text, images or molecules rather than numbers, and in which column."""

import re
from collections import Counter
from statistics import median
from typing import Literal, NamedTuple

from diversa.io import _chat, _columns, _image_files
from diversa.io._prose import TEXT_NAMES
from diversa.io._reading import Options, Unclear, listing
from diversa.io._table import Table

Kind = Literal["text", "images", "molecules"]
# With this many columns of numbers, they are the data, and any prose describes them.
_FEATURES = 8


class Choice(NamedTuple):
    kind: Kind
    names: list[str]
    #: How the columns make a conversation, if they do.
    chat: Literal["turns", "alpaca", "turn"] | None = None


def choose(table: Table, options: Options, kind: Kind | None) -> Choice | None:
    """None leaves the table to the reader of numbers. ``kind`` is what the options call for."""
    rows = [row.cells for row in table.sample]
    columns = [_columns.column(i, name, rows) for i, name in enumerate(table.names)]
    if options.columns:
        wanted = [_image_bytes(pattern, table.names) for pattern in options.columns]
        return _named(_columns.matching(columns, wanted, "--column"), kind)
    aside = {c.position for c in _columns.matching(columns, options.exclude, "--exclude")}
    aside |= set(_columns.index_columns(table.names, table.index, rows))
    columns = [c for c in columns if c.position not in aside and c.name not in options.beside]
    if kind is None and any(c.kind == "vector" and not _is_token_ids(c) for c in columns):
        return None
    numbers = [c for c in columns if c.kind == "number" and not _is_key(c)] if kind is None else []
    found = _structured(columns, kind) or _plain(columns, kind, bool(numbers))
    if not found:
        return None
    if found[0].kind != "images" and not found[0].chat and _are_features(numbers):
        return None
    numbers = numbers if found[0].kind == "text" and not found[0].chat else []
    if len(found) > 1 or numbers:
        names = [_shown(name) for choice in found for name in choice.names]
        both = f", and numbers ({listing([c.name for c in numbers])})" if numbers else ""
        raise Unclear(
            f"it has {found[0].kind} ({listing(names)}){both}. Say which to score with --column."
        )
    return found[0]


def _named(columns: list[_columns.Column], kind: Kind | None) -> Choice | None:
    if kind is None and any(c.kind in ("number", "vector", "flag") for c in columns):
        return None
    found = [choice for choice in _structured(columns, kind) if choice.chat != "alpaca"]
    if found and len(columns) > 1:
        raise Unclear(f"--column chose {len(columns)} columns, but {found[0].kind} take one.")
    if kind == "images" and not found:
        raise Unclear(
            f"its column {columns[0].name!r} holds no images. For files, pass their folder."
        )
    if kind is None and not found and not any(map(_is_wordy, columns)):
        return None
    return found[0] if found else Choice(kind or "text", [_label(c) for c in columns])


def _structured(columns: list[_columns.Column], kind: Kind | None) -> list[Choice]:
    """Images, conversations and SMILES say what they are."""
    names = [c.name for c in columns]
    images = [
        Choice("images", [c.name]) for c in columns if any(map(_image_files.is_image, c.cells))
    ]
    chats = [
        Choice("text", [c.name], "turns")
        for c in columns
        if any(map(_chat.is_conversation, c.cells[:20]))
    ]
    if not chats and _chat.is_alpaca(names):
        chats = [Choice("text", [name for name in _chat.ALPACA if name in names], "alpaca")]
    if not chats and {"role", "content"} <= set(names):
        chats = [Choice("text", ["role", "content"], "turn")]
    smiles = [
        Choice("molecules", [c.name])
        for c in columns
        if "smiles" in c.name.lower() and c.kind == "text"
    ]
    return next((own for own in (images, chats, smiles) if own and kind in (None, own[0].kind)), [])


def _plain(columns: list[_columns.Column], kind: Kind | None, has_numbers: bool) -> list[Choice]:
    if kind == "images":
        return []
    words = [c for c in columns if c.kind == "text" and (kind or _is_wordy(c))]
    words = [c for c in words if not _is_key(c) or c.name.lower() in TEXT_NAMES] or words * (
        len(columns) == 1
    )
    prose = [c for c in words if _is_prose(c)] if kind != "molecules" else []
    if has_numbers:  # a few phrases that repeat are labels
        prose = [c for c in prose if 2 * len(set(_strings(c))) > len(_strings(c))]
    elif not prose:
        prose = [c for c in words if c.name.lower() in TEXT_NAMES] or words
    return [Choice(kind or "text", [_label(c)]) for c in prose]


def _strings(column: _columns.Column) -> list[str]:
    return [cell for cell in column.cells if isinstance(cell, str) and cell.strip()]


def _is_wordy(column: _columns.Column) -> bool:
    """A table of numbers that was cut at the wrong separator must not pass as text."""
    text = "".join("".join(cell[:200].split()) for cell in _strings(column))
    return bool(text) and len(re.findall(r"[\d.,;|+-]", text)) < 0.5 * len(text)


def _is_prose(column: _columns.Column) -> bool:
    cells = _strings(column)
    words = [
        max(len(c[:200].split()), len(re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]", c[:200])) // 2)
        for c in cells
    ]
    return bool(cells) and median(words) >= 3


def _is_key(column: _columns.Column) -> bool:
    values = column.integers or []
    counts = len(values) > 2 and values == list(range(values[0], values[0] + len(values)))
    return counts or bool(_columns.role(column.name))


def _is_token_ids(column: _columns.Column) -> bool:
    return bool(_columns.role(column.name)) or "mask" in column.name.lower()


def _are_features(numbers: list[_columns.Column]) -> bool:
    stems = Counter(c.stem for c in numbers if c.stem is not None)
    return len(numbers) >= _FEATURES or max(stems.values(), default=0) >= 3


def _label(column: _columns.Column) -> str:
    return _columns.shown(column.name, column.position)


def _image_bytes(pattern: str, names: list[str]) -> str:
    """Hugging Face stores an image as a pair of bytes and a path."""
    return f"{pattern}.bytes" if pattern not in names and f"{pattern}.bytes" in names else pattern


def _shown(name: str) -> str:
    return name.removesuffix(".bytes")
