"""Whether a table's data is text, images or molecules rather than numbers, and in which column."""

import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import median
from typing import Any, Literal, NamedTuple
from zipfile import BadZipFile, ZipFile

from diversa._core._errors import message
from diversa.data._locations import concealed, file_name, is_url
from diversa.data._names import ANSWER_NAMES, TEXT_NAMES, UNSPACED, role
from diversa.data._reading import AmbiguousInput, Options, listing
from diversa.data.formats import _media
from diversa.data.tables import _conversations as _chat
from diversa.data.tables._records import leaves
from diversa.data.tables._shard import Column, Shard, matching
from diversa.kinds._base import Kind
from diversa.kinds._registry import KINDS, file_kinds
from diversa.kinds.text._kind import TEXT

# Hugging Face names a file in an archive as fsspec does: zip://inner::archive.
_IN_ARCHIVE = re.compile(r"^zip://(.+?)::")
_OPEN_ARCHIVES = 32


def kind_of_paths(texts: Sequence[str], asked: Kind | None) -> Kind | None:
    """The kind of the files that most of these texts name, if they do."""
    names = [file_name(text.strip()).lower() for text in texts]
    for kind in file_kinds(asked):
        if 2 * sum(name.endswith(kind.suffixes) for name in names) > len(names):
            return kind
    return None


class NamedFiles(ExitStack):
    """The files that a table's cells name. An archive stays open, since it is slow to list."""

    def __init__(self, table: str) -> None:
        super().__init__()
        self._table, self._archives = table, dict[str, ZipFile]()

    def read(self, path: str) -> bytes:
        """A file that cannot be had is empty, which is a damaged item like any other."""
        found, member = _found(path, self._table), _IN_ARCHIVE.match(path.strip())
        if not (found and member):
            return _media.read_file(found or "")
        try:
            if found not in self._archives:
                if len(self._archives) == _OPEN_ARCHIVES:
                    self.close()
                    self._archives.clear()
                self._archives[found] = self.enter_context(ZipFile(found))
            entry = self._archives[found].getinfo(member[1])
            is_readable = entry.file_size <= _media.LARGEST_FILE
            return self._archives[found].read(entry) if is_readable else b""
        except (KeyError, BadZipFile, zlib.error, EOFError, RuntimeError):
            return b""


def check_reachable(paths: Sequence[str], table: str, kind: Kind) -> None:
    """One missing file is a bad item. If all of these are, the paths may not be meant so."""
    if not any(_found(path, table) for path in paths):
        first = concealed(paths[0])
        remedy = "Download them first" if is_url(first) else "Give paths from its own folder"
        raise AmbiguousInput(
            f"it names {kind}, such as {first!r}, that are not on this disk. {remedy}. "
            + message("To compare the names themselves, pass {--kind:text}.")
        )


def _found(path: str, table: str) -> str | None:
    """A relative path is taken from the table's folder, or else from the working one."""
    path = os.path.expanduser(_IN_ARCHIVE.sub("", path.strip()).removeprefix("file://"))
    places = os.path.join(os.path.dirname(table), path), path
    return next(filter(os.path.isfile, places), None)


# With this many columns of numbers, they are the data, and any prose describes them.
_FEATURES = 8
_METADATA = re.compile(r"(^|[_ .])(date|time|at|url|path|file)$", re.IGNORECASE)


class Choice(NamedTuple):
    kind: Kind
    names: list[str]
    #: How the columns make a conversation, if they do.
    chat: Literal["turns", "alpaca", "turn"] | None = None
    #: Whether only the look of the texts says what kind they are.
    is_inferred: bool = False


def item_columns(shard: Shard, options: Options) -> Choice | None:
    """None leaves the table to the reader of numbers."""
    columns, kind = shard.columns, options.kind
    if shard.reading.options.columns and not options.columns:  # where an API's replies stand
        options, kind = shard.reading.options, shard.reading.options.kind
    if options.columns:
        wanted = [_stored_file(pattern, columns) for pattern in options.columns]
        return _named(matching(columns, wanted, "column"), kind)
    excluded = matching(columns, options.exclude, "exclude")
    aside = {*shard.index, *options.beside, *shard.reading.partition_keys}
    columns = [c for c in columns if c not in excluded and c.shown not in aside]
    if kind and kind.is_string and not shard.named and [c.kind for c in columns] == ["number"]:
        return Choice(kind, [columns[0].shown])  # such as answers that are all numbers
    numbers = [c for c in columns if c.kind in ("number", "vector") and not _is_key(c)]
    found = _structured(columns, kind)
    if kind and kind.is_fingerprinted and not found and _are_features(numbers, surely=False):
        return None  # fingerprints, beside a column of names
    numbers = numbers if kind is None else []
    listed = [] if found else _inside_lists(columns)
    if _are_features(numbers, surely=bool(found) or _describe_text(numbers, columns + listed)):
        return None
    if found:
        found, numbers = _with_roles(found, columns, options.roles), []
    else:
        found = _plain(columns + listed, kind, len(numbers))
    is_sure = not found or not numbers
    if not found and (words := [c for c in columns + listed if _is_wordy(c) and not _is_key(c)]):
        # What is left of an API's reply is no fallback, whether it is words or numbers.
        is_sure = not any(role(column.name) == "metadata" for column in columns)
        found = [] if is_sure else [Choice(TEXT, [c.shown]) for c in words]
    names = list(dict.fromkeys(name for choice in found for name in choice.names))
    is_listed = any(c.name in names for c in listed)
    is_unclear = len(found) > 1 or not is_sure or is_listed
    if options.every_text and found and all(c.kind == TEXT and not c.chat for c in found):
        if all(_is_bare_answer(c) for c in columns + listed if c.shown in names):
            return Choice(TEXT, [c.shown for c in columns if c.shown in names or _is_value(c)])
        if is_unclear:
            # The numbers and the phrases beside them may tell rows apart, and so may what comes
            # later in a column that is empty so far.
            beside = [c for c in columns if c in numbers or _may_tell_apart(c)]
            found = [Choice(TEXT, [c.shown for c in beside if c.shown not in names] + names)]
            is_unclear = not (is_sure or numbers) or is_listed
    if is_unclear:
        shown = listing([name.removesuffix(".bytes") for name in names])
        both = f", and numbers ({listing([c.name for c in numbers])})" if numbers else ""
        kinds = " and ".join(dict.fromkeys(choice.kind.name for choice in found))
        error = AmbiguousInput(
            f"the samples are unclear: it has {kinds} ({shown}){both}. "
            + message("Say which to score with {--column}.")
        )
        error.columns = names
        raise error
    return found[0] if found else None


def roles_in(cells: Sequence[Any]) -> set[str]:
    """The roles that say something in the first of these conversations."""
    roles = set()
    for cell in filter(_chat.is_conversation, cells[:50]):
        try:
            roles |= {role for role, text in _chat.turns(cell) if text}
        except ValueError:
            continue  # it is reported with its place when the rows are read
    return roles


def _named(columns: list[Column], kind: Kind | None) -> Choice | None:
    if kind is None and any(c.kind in ("number", "vector", "flag") for c in columns):
        return None
    found = [choice for choice in _structured(columns, kind) if choice.chat != "alpaca"]
    found = found or _paths(columns, kind)
    if found and len(columns) > 1:
        raise AmbiguousInput(
            message("{--column} chose ") + f"{len(columns)} columns, but {found[0].kind} take one."
        )
    if kind and kind.suffixes and not found:
        raise AmbiguousInput(
            f"its column {columns[0].name!r} holds no {kind}, nor the paths of any."
        )
    if kind is None and not found and not any(map(_holds_words, columns)):
        return None
    return found[0] if found else Choice(kind or TEXT, [c.shown for c in columns])


def _holds_words(column: Column) -> bool:
    """Lists of lists of strings count only in a column that the user names."""
    inner = [
        x for cell in column.cells if isinstance(cell, list) for x in cell if isinstance(x, list)
    ]
    return any(_is_wordy(c) or _is_prose(c) for c in (column, Column(-1, column.name, inner)))


def _structured(columns: list[Column], kind: Kind | None) -> list[Choice]:
    """Images, conversations and SMILES say what they are."""
    names = [c.name for c in columns]
    files = [
        Choice(own, [c.name])
        for own in file_kinds(kind)
        for c in columns
        if any(map(own.is_file, c.cells))
    ]
    talks = [c for c in columns if _holds_conversations(c)]
    chats = [Choice(TEXT, [c.name], "turns") for c in talks]
    if not chats and _chat.is_alpaca(names):
        chats = [Choice(TEXT, [name for name in _chat.ALPACA if name in names], "alpaca")]
    speakers = [cell for c in columns if c.name == "role" for cell in _strings(c)]
    said = [name for name in ("content", "parts") if name in names]
    if not chats and said and speakers and all(map(_chat.role_named, speakers)):
        chats = [Choice(TEXT, ["role", *said], "turn")]
    named_so = [
        Choice(own, [c.name])
        for own in KINDS
        for c in columns
        if own.is_column_sure and own.names(c.name) and c.kind == "text"
    ]
    return next(
        (own for own in (files, chats, named_so) if own and kind in (None, own[0].kind)), []
    )


def _holds_conversations(column: Column) -> bool:
    """The first replies may have been blocked, so that they have a role and say nothing."""
    records = (cell for cell in column.cells if isinstance(cell, dict))
    is_nested = any(isinstance(cell, dict) for cell in column.cells[:1])
    return any(map(_chat.is_conversation, records if is_nested else column.cells[:20]))


def _with_roles(found: list[Choice], columns: list[Column], roles: Sequence[str]) -> list[Choice]:
    """Of several conversations, those with the roles. A prompt's answer may be plain text."""
    if found[0].chat != "turns":
        return found
    cells = {column.name: column.cells for column in columns}
    speaking = [choice for choice in found if roles_in(cells[choice.names[0]]) & set(roles)]
    talks = {choice.names[0] for choice in found}
    answers = [c for c in columns if c.name in ANSWER_NAMES - talks and _is_prose(c)]
    return (speaking or found) + [Choice(TEXT, [c.name]) for c in answers]


def _paths(columns: list[Column], kind: Kind | None) -> list[Choice]:
    return [Choice(own, [c.shown]) for c in columns if (own := kind_of_paths(_strings(c), kind))]


def _plain(columns: list[Column], kind: Kind | None, numbers: int) -> list[Choice]:
    """``numbers`` counts the columns of numbers that could be the data instead."""
    paths = _paths(columns, kind)
    if kind and kind.suffixes:
        return paths
    texts = [c for c in columns if c.kind == "text" and all([c.shown] != p.names for p in paths)]
    named = [c for c in texts if c.name.lower() in TEXT_NAMES and (_strings(c) or not numbers)]
    words = [c for c in texts if _is_wordy(c) or (kind and _strings(c))]
    words = [c for c in words if len(columns) == 1 or not (_is_key(c) or _METADATA.search(c.name))]
    # A few phrases that repeat are labels, unless the name says otherwise: they may be a collapse.
    prose = [c for c in words if _is_prose(c) and (_is_varied(c) or _is_answer(c))]
    if kind and kind.column:
        named, prose = [c for c in words if kind.names(c.name)], []
    elif numbers:
        named = [c for c in named if _is_prose(c) or (_is_wordy(c) and _variety(c) > 10)]
        named = [c for c in named if (_variety(c) > 1 or numbers < 2)]
    found = [c for c in columns if c in named or c in prose]
    if not (found or numbers or paths or any(role(c.name) == "metadata" for c in columns)):
        found = words
    return paths + [Choice(kind or TEXT, [c.shown]) for c in found]


def _inside_lists(columns: list[Column]) -> list[Column]:
    """The texts in lists of records, which are samples only if the user names them."""
    texts = defaultdict(list)
    for column in columns:
        for cell in column.cells[:50] if column.kind == "text" else ():
            for path, value in leaves(cell, column.name):
                if path != column.name and isinstance(value, str):
                    texts[path].append(value)
    return [Column(-1, path, cells) for path, cells in texts.items()]


def _describe_text(numbers: list[Column], columns: list[Column]) -> bool:
    """Whether the numbers may be a text's tags, or the counts and settings that come with one."""
    if all(c.integers for c in numbers) and any(c.name.lower() == "text" for c in columns):
        return True
    has_output = any(_is_prose(c) for c in columns if "." in c.name or _is_answer(c))
    return has_output and all(c.integers or "." in c.name for c in numbers)


def joined(cell: Any) -> Any:
    """A list of strings is one text."""
    listed = isinstance(cell, list) and all(isinstance(part, str) for part in cell)
    return "\n".join(cell) if listed else cell


def _strings(column: Column) -> list[str]:
    return [cell for cell in map(joined, column.cells) if isinstance(cell, str) and cell.strip()]


def _variety(column: Column) -> int:
    return len(set(_strings(column)) - {column.name, "-"})


def _is_varied(column: Column) -> bool:
    return 2 * _variety(column) > len(_strings(column))


def _is_answer(column: Column) -> bool:
    return "." in column.name and column.name.lower().rpartition(".")[2] in TEXT_NAMES


def _is_wordy(column: Column) -> bool:
    """A table of numbers that was cut at the wrong separator must not pass as text."""
    text = "".join("".join(cell[:200].split()) for cell in _strings(column))
    return bool(text) and len(re.findall(r"[\d.,]", text)) < 0.5 * len(text)


def _is_prose(column: Column) -> bool:
    cells = _strings(column)
    words = [max(len(c[:200].split()), len(UNSPACED.findall(c[:200])) // 2) for c in cells]
    return bool(cells) and median(words) >= 3


def _is_bare_answer(column: Column) -> bool:
    """Many different rows have an answer such as "B" or "yes"."""
    return column.name.lower() in ANSWER_NAMES and not (_is_prose(column) or _is_varied(column))


def _is_value(column: Column) -> bool:
    """Neither an id nor a date, nor anything nested."""
    is_nested = any(isinstance(joined(cell), list | dict | bytes) for cell in column.cells)
    return not (is_nested or role(column.name) or _METADATA.search(column.name))


def _may_tell_apart(column: Column) -> bool:
    is_text = column.kind == "missing" or (column.kind == "text" and _is_prose(column))
    return is_text and _is_value(column)


def _is_key(column: Column) -> bool:
    values = column.integers or []
    counts = len(values) > 2 and values == list(range(values[0], values[0] + len(values)))
    return counts or bool(role(column.name)) or "mask" in column.name.lower()


def _are_features(numbers: list[Column], *, surely: bool) -> bool:
    """``surely`` asks for more than an image's box, a molecule's properties or a text's tags."""
    for vectors in (c for c in numbers if c.kind == "vector"):
        text = " ".join(str(cell)[:2000] for cell in vectors.cells[:5])
        long = len(re.findall(r"[\d.]+", str(vectors.cells[0])[:2000])) >= 2 * _FEATURES
        fractions = re.search(r"\.\d*[1-9]", text)
        if re.search("emb|vec|feat", vectors.name.lower()) or (fractions and (long or not surely)):
            return True
    series = max(Counter(c.stem for c in numbers if c.stem is not None).values(), default=0)
    return series >= 2 * _FEATURES if surely else series >= 3 or len(numbers) >= _FEATURES


def file_in(fields: dict[str, Any], name: str) -> bytes | str:
    """The bytes or else the path in a row, since a column of Hugging Face's may mix the two."""
    stem, _, last = name.rpartition(".")
    if last in ("bytes", "path") and isinstance(stored := fields.get(f"{stem}.bytes"), bytes):
        return stored
    cell = fields.get(f"{stem}.path" if stem and last == "bytes" else name)
    return cell if isinstance(cell, bytes | str) else b""


def _stored_file(pattern: str, columns: list[Column]) -> str:
    """Hugging Face stores a file as a pair of bytes and a path, of which one is filled."""
    pair = [c for c in columns if c.name in (pattern, f"{pattern}.bytes", f"{pattern}.path")]
    return next((column.name for column in pair if column.kind != "missing"), pattern)
