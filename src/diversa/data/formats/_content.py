"""What a format is, and the four things that a file can hold."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array, densify
from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data._reading import NoRows, Options, Reading
from diversa.data.formats._picks import Picks
from diversa.kinds._base import Kind


class Row(NamedTuple):
    place: int
    #: A sequence, or in ``Records`` a dict.
    cells: Any


class Wanted(NamedTuple):
    """What a reader of numbers needs, so that a format can convert many rows at once."""

    names: list[str]
    #: The positions of the columns of numbers or vectors, and of those that must be empty.
    numbers: list[int]
    empty: set[int]
    decimal: str
    #: In a grid: the place of the first row of data, and the header, which may come again.
    start: int = 0
    header: Sequence[str] | None = None
    #: The positions of the columns that are wanted as they stand.
    cells: tuple[int, ...] = ()
    #: Whether all rows will be held together, so that one block is best.
    whole: bool = False


class Block(NamedTuple):
    """Ordinary rows, as an array for each of ``Wanted.numbers``, and the cells that are wanted."""

    places: range
    columns: list[Array] | Array
    cells: Sequence[Sequence[Any]] = ()


#: Each call starts at the top.
Rows = Callable[[], Iterator[Row]]
#: The same rows, but with blocks for as many as the format can convert.
Blocks = Callable[[Wanted], Iterator[Row | Block]]


class Grid(NamedTuple):
    """Rows of cells, with any titles, header and totals still among them."""

    rows: Rows
    blocks: Blocks | None = None
    #: Whether the cells were told apart on the ground that the file holds numbers.
    is_numeric: bool = False


class Records(NamedTuple):
    """Rows whose values have names, and may be nested."""

    rows: Rows
    blocks: Blocks | None = None
    #: Whether the names are the file's own.
    named: bool = True
    #: Columns that the file itself marks as an index.
    marked_index: tuple[str, ...] = ()


class Entries(NamedTuple):
    """Items of a kind that the format fixes: the place of each, its value and its other fields."""

    kind: Kind
    items: Callable[[], Iterator[tuple[Any, Any, Mapping[str, Any]]]]
    #: Whether each is a file of its own.
    are_files: bool = False


class StoredArray(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    #: Its rows, some at a time. The argument says that all will be held, so that one block is best.
    blocks: Callable[[bool], Iterator[Array]]
    #: The names of its columns, if the file has them.
    columns: list[str] | None = None

    def numbers(self, whole: bool, *, or_words: bool = False) -> Iterator[Array]:
        # Objects have their own error.
        if self.dtype.kind not in ("biufOU" if or_words else "biufO"):
            raise InputError(
                f"the array's type, {self.dtype}, is not a plain real number. Save it as float32."
            )
        return self.blocks(whole)


def whole_array(array: StoredArray) -> Array:
    """Dense, of numbers or words."""
    parts: list[Array] = []
    for block in array.numbers(whole=True, or_words=True):
        if not isinstance(block, np.ndarray):
            size = 8 * math.prod(block.shape)
            _memory.require(size, "filling in its zeros", "Save it as a plain .npy.")
        parts.append(densify(block))
        if len(parts) > 1:
            _memory.require(sum(p.nbytes for p in parts), "unpacking it", "Save it as plain .npy.")
    if not parts:
        raise NoRows
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


#: By name. The only array of a file that names none has the empty name.
Arrays = dict[str, StoredArray]
Content = Grid | Records | Entries | Arrays


class Format(NamedTuple):
    name: str
    #: The extensions that an output in this format may have.
    suffixes: tuple[str, ...]
    recognises: Callable[[Source, Options], bool]
    read: Callable[[Source, Reading], Content]
    write: Callable[[Picks, IO[bytes]], None]
    #: Refuses a source that an output with this suffix would not keep whole, where that is cheap.
    check_writable: Callable[[Source, Options, str], None] = lambda *_: None


def starts_with(*magic: bytes) -> Callable[[Source, Options], bool]:
    return lambda source, _: source.head.startswith(magic)
