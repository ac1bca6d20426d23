"""Arrays that are stored as a header and then raw numbers, read and picked from in blocks."""

import math
import os
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Literal, NamedTuple

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array, densify
from diversa._core._errors import InputError
from diversa.data import _reading
from diversa.data._files import Source
from diversa.data._reading import NoRows, Reading
from diversa.data.formats._picks import Changed, Picks


class StoredArray(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    #: Its rows, some at a time. The argument says that all will be held, so that one block is best.
    blocks: Callable[[bool], Iterator[Array]]
    #: The names of its columns, if the file has them.
    columns: list[str] | None = None

    def numbers(self, whole: bool, *, or_words: bool = False) -> Iterator[Array]:
        if self.dtype.kind not in (
            "biufOU" if or_words else "biufO"
        ):  # objects have their own error
            raise InputError(
                f"the array's type, {self.dtype}, is not a plain real number. Save it as float32."
            )
        return self.blocks(whole)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    order: Literal["C", "F"] = "C"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """One that NumPy could hold."""
    is_plain = len(shape) <= 32 and all(type(size) is int and 0 <= size < 2**63 for size in shape)
    if not is_plain or math.prod(filter(None, shape)) >= 2**63:
        raise EOFError
    return tuple(shape)


def blocks_of(file: IO[bytes], header: Header, *, mapped: bool, whole: bool) -> Iterator[Array]:
    """The array that starts at the file's position, which is left at the array's end."""
    if header.dtype.hasobject:
        raise InputError(
            "the array holds Python objects, which NumPy saves as a pickle, and a pickle is never "
            "opened. If you trust it, load it in Python and save np.stack(rows) with numpy.save."
        )
    if not header.shape:
        raise InputError("the array is a single number. Save one with a row per sample.")
    if not header.nbytes:
        return
    n, start = header.shape[0], file.tell()
    row_bytes = header.nbytes // n
    # A power of two, so that the solver's blocks come out whole.
    step = 1 << max(0, (_reading.CHUNK_BYTES // row_bytes).bit_length() - 1)
    if whole if mapped else header.order == "F":
        step = n
    if mapped and os.fstat(file.fileno()).st_size < start + header.nbytes:
        raise EOFError
    for top in range(0, n, step):
        count = min(step, n - top)
        if mapped:
            # Mapped anew for each block, so that the pages already used are let go.
            everything = np.memmap(file, header.dtype, "r", start, header.shape, header.order)
            values = np.asarray(everything)[top : top + count]
        else:
            _memory.require(count * row_bytes, "unpacking the array", "Save it as a plain .npy.")
            values = np.frombuffer(exactly(file, count * row_bytes), header.dtype)
            values = values.reshape((count, *header.shape[1:]), order=header.order)
        _check_text(values)
        yield values
    if mapped:
        file.seek(start + header.nbytes)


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


def rows_at(array: StoredArray, places: list[int]) -> Array:
    if not math.prod(array.shape[1:]):
        return np.zeros((len(places), *array.shape[1:]), array.dtype)
    size = 3 * len(places) * math.prod(array.shape[1:]) * array.dtype.itemsize
    _memory.require(size, "holding the chosen rows", "Choose fewer.")
    parts, start = [], 0
    for block in array.blocks(False):
        end = start + len(block)
        inside = np.array(places[bisect_left(places, start) : bisect_left(places, end)], int)
        parts.append(block[inside - start].reshape(len(inside), *array.shape[1:]))
        if end > places[-1]:
            return _stacked(parts)
        start = end
    raise Changed


def picked_parts(
    picks: Picks, read: Callable[[Source, Reading], dict[str, StoredArray]]
) -> list[Array]:
    """Each shard's chosen rows, in a format that holds one array."""

    def take(source: Source, reading: Reading, places: list[int]) -> Array:
        return rows_at(read(source, reading)[""], places)

    return picks.parts(take)


def joined(picks: Picks, parts: Sequence[Array]) -> Array:
    """The picks in their order, from each shard's rows."""
    picks.require_same("samples' shape", (part.shape[1:] for part in parts))
    kinds = ("f" if part.dtype.kind in "biuf" else part.dtype.kind for part in parts)
    picks.require_same("types", zip(kinds, (part.dtype.fields for part in parts), strict=True))
    rows = _stacked(parts)
    if rows.dtype.kind in "biuf" and any(part.dtype != rows.dtype for part in parts):
        picks.notes.append(f"the inputs differ in their type, so the output is {rows.dtype}")
    return rows[picks.order()]


def exactly(file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _stacked(parts: Sequence[Array]) -> Array:
    """Left to itself, NumPy would change the byte order."""
    are_alike = all(part.dtype == parts[0].dtype for part in parts)
    return np.concatenate(parts, dtype=parts[0].dtype if are_alike else None)


def _check_text(values: Array) -> None:
    """NumPy stores any four bytes as a character, and fails only when it is asked for one."""
    if values.dtype.kind == "U":
        codes = np.ascontiguousarray(values).view(values.dtype.str[0] + "u4")
        if codes.max() > sys.maxunicode:
            raise EOFError
