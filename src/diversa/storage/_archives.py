"""Versioned archives: NumPy ``.npz`` files of arrays and a JSON header, with no pickles.

The header names the ``format`` and its ``version``. A release opens every earlier version, and
refuses a later one.
"""

import json
import lzma
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.storage._atomic import FilePath, replacing

Header: TypeAlias = dict[str, Any]
Arrays: TypeAlias = Mapping[str, Array]

#: What reading a damaged file of arrays and JSON can raise.
_DAMAGE = (
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RuntimeError),
    *(EOFError, OSError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError),
    *(SyntaxError, MemoryError),
)


@dataclass(frozen=True)
class SavedFormat:
    """One kind of file that diversa saves."""

    name: str
    version: int
    #: The error for a file that is damaged or of another kind. It follows the file's name.
    complaint: str
    #: Whether the header is stored as bytes of UTF-8, which take a quarter of a string's room.
    compact: bool = False

    def stamped(self, header: Header) -> Header:
        return {"format": self.name, "version": self.version, **header}

    def recognizes(self, header: Any, path: FilePath) -> bool:
        """Whether the header is this format's. One from a later release is an error."""
        if not isinstance(header, dict) or header.get("format") != self.name:
            return False
        if header["version"] > self.version:
            raise InputError(
                f"{path} has format version {header['version']}, and this diversa reads up to "
                f"{self.version}. Upgrade diversa."
            )
        return True

    def save(self, path: FilePath, header: Header, arrays: Arrays) -> None:
        text = json.dumps(self.stamped(header), allow_nan=False)
        stored = np.frombuffer(text.encode(), np.uint8) if self.compact else np.array(text)
        with replacing(path) as file:
            np.savez(file, header=stored, **arrays)

    @contextmanager
    def open(self, path: FilePath) -> Iterator[tuple[Header, Arrays]]:
        """The header and the arrays. To refuse them as damaged, raise ValueError in the block."""
        with self.reading(path), open_archive(path) as arrays:
            header = parsed(arrays["header"])
            if not self.recognizes(header, path):
                raise ValueError
            yield header, arrays

    @contextmanager
    def reading(self, path: FilePath) -> Iterator[None]:
        """Make one message of all the ways in which a damaged file fails."""
        try:
            yield
        except InputError:
            raise
        except _DAMAGE:
            raise self.damaged(path) from None

    def damaged(self, path: FilePath) -> InputError:
        return InputError(f"{path} " + self.complaint)


@contextmanager
def open_archive(path: FilePath) -> Iterator[Arrays]:
    """Any ``.npz`` file. An array is read only when it is asked for."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None
    with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        yield arrays


def parsed(entry: Array) -> Any:
    """The JSON that an archive's entry holds, as a string or as bytes."""
    return json.loads(entry.tobytes() if entry.dtype == np.uint8 else str(entry))
