"""What every reader takes and gives."""

import gzip
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from diversa._core import _checks
from diversa._core._errors import InputError, argument, message, message_of
from diversa.kinds._base import Kind
from diversa.kinds.text._kind import TEXT

# Readers hand over about this much at a time.
CHUNK_BYTES = 64 * 2**20
# If more files than this have one note on what was passed over, they are only counted.
_FILES_NAMED = 5


@dataclass(frozen=True)
class Options:
    """What the user said about the files, and which columns are the samples. None: find out."""

    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    #: The kind of samples that the file is read for.
    kind: Kind | None = None
    #: The turns of conversations to use.
    roles: tuple[str, ...] = ()
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    #: What the outer keys of a JSON object name: "columns" or "index".
    orient: str | None = None
    #: The encoding of text files, by Python's name for it.
    encoding: str | None = None
    #: A file with a vector for each row.
    embeddings: str | None = None
    skip_bad: bool = False
    transpose: bool = False
    #: Columns that hold something about the samples, such as their quality, and are not data.
    beside: tuple[str, ...] = ()
    #: The one of those that holds weights, which stream with the samples.
    weights: str | None = None
    #: The kind to take where the files leave that open, since a kernel is made for it.
    preferred: Kind | None = None
    #: Whether the columns are named things, such as species, and the rows have names to keep.
    labeled: bool = False
    #: Whether several columns of text are the fields of one sample, where none was named.
    every_text: bool = False
    #: Whether it is read for values that go with samples. A word is then a label and no text, and
    #: classes that are stored as numbers stay numbers, since predictions go by those.
    holds_labels: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.header, bool | None):
            raise InputError(f"header must be True, False or None, not {self.header!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.orient is not None:
            _checks.one_of(self.orient, argument("orient"), ("columns", "index"))
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            raise InputError(
                argument("encoding") + f" {self.encoding!r} is not known. Use a name such as "
                "utf-8, cp1252 or shift_jis."
            ) from None

    @property
    def wants_items(self) -> bool:
        """Whether the samples may be texts, images, molecules or sequences."""
        return self.kind is None or self.kind.has_items

    @property
    def wants_text(self) -> bool:
        """Whether whatever the file holds is to be taken as it is written."""
        return self.kind == TEXT


@dataclass
class Anatomy:
    """Where a file's rows stand and how they are spelled, so that some can be copied out."""

    #: The places of what must stand above the rows: a ``sep=`` line, and the header.
    heading: list[int] = field(default_factory=list)
    #: The last line of each record that has several, by its first.
    ends: dict[int, int] = field(default_factory=dict)
    #: The names of a grid's columns.
    names: list[str] | None = None
    separator: str | None = None
    decimal: str = "."
    #: Whether the first line counts the rows, as word2vec's does.
    is_counted: bool = False
    #: The places of empty rows that were passed over, and may stand for missing values.
    gaps: set[int] = field(default_factory=set)
    #: Whether an empty row counts as one, as it does among texts.
    keeps_empty_rows: bool = False
    #: Whether each row is a file of text.
    are_documents: bool = False
    sheet: str | None = None
    #: The encoding of the text that was copied, or None if it is all ASCII.
    encoding: str | None = None


@dataclass
class Use:
    """Which of a file's columns are the samples, and why the others are not."""

    used: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    #: Whether ``used`` holds the file's own name for each column of the values.
    named: bool = False
    #: The columns that hold one number each, by their names or else their places. An array or a
    #: column of vectors has none.
    columns: list[str] = field(default_factory=list)
    #: The column that names the rows.
    label: str | None = None
    #: One sample's shape in an array file, before it is flattened.
    shape: tuple[int, ...] = ()
    notes: list[str] = field(default_factory=list)

    def positions_in(self, other: "Use", name: str) -> list[int]:
        """Where another file has these columns, which are those of the file ``name``."""
        if sorted(other.used) != sorted(set(self.used)):
            odd = sorted(set(other.used) ^ set(self.used))
            raise InputError(
                f"its columns differ from those of {name} ({listing(odd)}). "
                + message("Give all files the same columns, or choose them with {--column}.")
            )
        positions = {name: i for i, name in enumerate(other.used)}
        return [positions[name] for name in self.used]


@dataclass
class Reading:
    """How a file was read, filled in as its reader goes."""

    name: str
    #: What the places of its rows count.
    unit: str = "row {} (counting from 0)"
    #: The keys that the first records lack, each with the place of its first number, if any.
    late_keys: dict[str, int | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: The columns that only the file's folders stand for, such as ``year=2024``. They are labels.
    partition_keys: tuple[str, ...] = ()
    #: How many rows are requests that got no reply.
    failed: int = 0
    #: The share of the file that is read.
    done: float = 0.0
    #: The file's position among the dataset's paths.
    shard: int = 0
    anatomy: Anatomy = field(default_factory=Anatomy)
    options: Options = Options()
    #: A table has none. Each choice of samples gives out a copy with its own.
    use: Use = field(default_factory=Use)

    def note(self, text: str) -> None:
        """A file's rows may be gone through several times, and each note is made once."""
        if text not in self.notes:
            self.notes.append(text)

    def place(self, number: int | str) -> str:
        return self.unit.format(number)

    def where(self, number: int | str) -> str:
        return f"{self.name}: {self.place(number)}"

    @property
    def left_out(self) -> dict[str, str]:
        return self.use.left_out | dict.fromkeys(self.late_keys, "not in the first records")


class NoRows(InputError):
    def __init__(self) -> None:
        super().__init__("it has no rows of data. Check the step that wrote it.")


class AmbiguousInput(InputError):
    """A table has data of several kinds, or in several columns."""

    #: The columns of items that may be the samples.
    columns: Sequence[str] = ()


def reading_notes(readings: Sequence[Reading]) -> list[str]:
    """How the files were read. What holds for several is said of the first."""
    files: dict[str, list[str]] = {}
    for reading in readings:
        for line in dict.fromkeys([*_column_notes(reading), *reading.notes, *reading.use.notes]):
            files.setdefault(line, []).append(reading.name)
    notes: list[str] = []
    for line, names in files.items():
        if not line.startswith("passed over"):
            names = names[:1]
        elif len(names) > _FILES_NAMED:
            names = [f"{names[0]} and {len(names) - 1:,} more"]
        notes += [f"{name}: " + line for name in names]
    return notes


def _column_notes(reading: Reading) -> list[str]:
    use = reading.use
    if not use.used:
        return []
    by_reason: dict[str, list[str]] = {}
    for name, reason in reading.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    left_out = "; ".join(f"{listing(names)} ({reason})" for reason, names in by_reason.items())
    used = f"used {len(use.used):,} columns: {listing(use.used, 12)}"
    if len(use.used) == 1:
        used = f"used the {'array' if use.shape else 'column'} {listing(use.used)}"
    return [used, f"left out {left_out}"] if left_out else [used]


def column_names(given: Any, option: str) -> tuple[str, ...]:
    """An option that takes one name or several. A frame's columns may be named by numbers."""
    if given is None:
        return ()
    names = list(given) if hasattr(given, "__iter__") and not isinstance(given, str) else [given]
    if not all(isinstance(name, str | Real | np.generic) for name in names):
        raise InputError(argument(option) + f" must be a name or a list of names, not {given!r}.")
    return tuple(map(str, names))


def listing(names: Sequence[str], most: int = 8) -> str:
    """Names for a message, with the middle of a long list cut out."""
    shown = [*names[: most - 2], "...", names[-1]] if len(names) > most else names
    return ", ".join(name if len(name) <= 60 else name[:57] + "..." for name in shown)


def name_of(path: str) -> str:
    """A plain string. A path may carry a table or a secret along, and a name is kept and sent."""
    return "standard input" if path == "-" else str.__str__(path)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the file's name before whatever goes wrong with it. Readers raise EOFError for damage."""
    damaged = f"{name}: it is truncated or damaged. Copy or write it again."
    try:
        yield
    except InputError as error:
        if isinstance(error, AmbiguousInput):
            error.args = (f"{name}: " + message_of(error),)
            raise
        raise InputError(f"{name}: " + message_of(error)) from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, NotImplementedError):
        raise InputError(damaged) from None
    except RecursionError:
        raise InputError(f"{name}: its values are nested too deeply. Save a flat table.") from None
    except OSError as error:
        if error.errno is None:  # Arrow reports a corrupt file this way
            raise InputError(damaged) from None
        cause = os.strerror(error.errno)
        raise InputError(f"{name}: {cause}. Check the file and its disk.") from None
