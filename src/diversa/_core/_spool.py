"""What is too large to hold goes to a temporary file, which has no name and ends with the process.

Only this process's own values are pickled there, and never a user's file.
"""

import io
import os
import pickle
import tempfile
import threading
import weakref
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import IO, Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError

#: The characters of a dataset's strings that stay in memory.
HELD_CHARACTERS = 2**25
_READ_AT_ONCE = 2**18


class Spool:
    def __init__(self) -> None:
        self._lock, self._size = threading.Lock(), 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def write(self, content: bytes) -> int:
        """Returns where it starts."""
        with self._lock:
            start, rest = self._size, memoryview(content)
            try:
                self._file.seek(start)
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise InputError(
                    f"the work does not fit in {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with room for three times the input."
                ) from None
            self._size += len(content)
        return start

    def read(self, start: int, stop: int) -> bytes:
        if hasattr(os, "pread"):  # forked processes share the file's position
            return os.pread(self._file.fileno(), stop - start, start)
        with self._lock:
            self._file.seek(start)
            return self._file.read(stop - start)


class Strings(Sequence[Any]):
    """A list of strings that holds only its first ones in memory."""

    def __init__(self) -> None:
        self.held: list[Any] = []
        self._room, self._spool = HELD_CHARACTERS, Spool()
        self._lengths, self._bounds = array("q"), array("q", [0])

    def extend(self, strings: Sequence[str]) -> None:
        self._lengths.extend(map(len, strings))
        self._room -= sum(map(len, strings))
        if self._room >= 0:
            self.held += strings
            return
        pickles = list(map(pickle.dumps, strings))
        self._spool.write(b"".join(pickles))
        for content in pickles:
            self._bounds.append(self._bounds[-1] + len(content))

    def lengths(self, indices: Array) -> Array:
        return np.frombuffer(self._lengths, np.int64)[indices]

    def __len__(self) -> int:
        return len(self._lengths)

    def __getitem__(self, index: Any) -> Any:
        spilled = range(len(self))[index] - len(self.held)
        if spilled < 0:
            return self.held[spilled]
        return pickle.loads(self._spool.read(*self._bounds[spilled : spilled + 2]))

    def __iter__(self) -> Iterator[Any]:
        return self.run(range(len(self)))

    def run(self, rows: range) -> Iterator[Any]:
        """Many neighbours are read at once."""
        yield from self.held[rows.start : rows.stop]
        first, last = (max(row - len(self.held), 0) for row in (rows.start, rows.stop))
        while first < last:
            stop = bisect_left(self._bounds, self._bounds[first] + _READ_AT_ONCE, first + 1, last)
            pickles = io.BytesIO(self._spool.read(self._bounds[first], self._bounds[stop]))
            yield from (pickle.load(pickles) for _ in range(stop - first))
            first = stop

    def __reduce__(self) -> tuple[Any, ...]:
        return strings_of, (list(self),)


class Picked(Sequence[Any]):
    """Some of a sequence's strings, which are not read until they are needed."""

    def __init__(self, whole: Sequence[Any], indices: Sequence[int]) -> None:
        self._whole, self._indices = whole, indices

    def lengths(self, indices: Array) -> Array:
        return lengths_of(self._whole, np.asarray(self._indices, int)[indices])

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._whole[self._indices[index]]

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self._whole, Strings) and isinstance(self._indices, range):
            return self._whole.run(self._indices)
        return map(self._whole.__getitem__, self._indices)

    def __reduce__(self) -> tuple[Any, ...]:
        return strings_of, (list(self),)


def strings_of(strings: Iterable[str]) -> Strings:
    made = Strings()
    for string in strings:
        made.extend([string])
    return made


def lengths_of(strings: Sequence[Any], indices: Array = None) -> Array:
    """Of all, or of some. None has to be read for it."""
    indices = np.arange(len(strings)) if indices is None else indices
    if isinstance(strings, Strings | Picked):
        return strings.lengths(indices)
    return np.array([len(strings[i]) for i in indices.tolist()], int)
