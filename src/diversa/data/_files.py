"""The files of one dataset, gzipped, piped or remote, as bytes that can be read again."""

import gzip
import lzma
import os
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from diversa._core._errors import InputError
from diversa.data._locations import concealed, download, file_name, is_url
from diversa.data._reading import name_of
from diversa.data._text import Decoded


class _File:
    def __init__(self, path: str) -> None:
        self.path = path

    def __getstate__(self) -> dict[str, str]:
        return {"path": self.path}  # an open file stays in its process

    @cached_property
    def gzipped(self) -> bool:
        with open(self.path, "rb") as file:
            return file.read(2) == b"\x1f\x8b"

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with open(self.path, "rb") as self._raw:
            unzipped: Any = gzip.GzipFile(fileobj=self._raw) if self.gzipped else self._raw
            with unzipped:
                yield unzipped

    def done(self) -> float:
        """The share of the open file that is read."""
        return 1 if self._raw.closed else self._raw.tell() / max(os.path.getsize(self.path), 1)


class Source:
    """URLs, pipes and random access into gzip need a temporary copy, which goes with the source."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.suffix = suffix_of(file_name(name))
        #: The Arrow table of a source in memory.
        self.table: Any = getattr(name, "table", None)
        self.is_folder = self.table is None and os.path.isdir(name)
        #: The size and time of each file in a folder, when it was first read.
        self.versions: dict[str, tuple[int, int] | None] = {}
        is_file = self.table is None and not self.is_folder
        file = _File(self._local_file(name) if is_file else os.devnull)
        self.open, self.done, self.gzipped = file.open, file.done, file.gzipped
        self._plain = None if self.gzipped else file.path
        self.decode_as(None)
        with file.open() as stream:
            self.head = stream.read(2**16)
        self.is_empty = is_file and not self.head.strip()

    def decode_as(self, encoding: str | None) -> None:
        self.text = Decoded(self.open, encoding)

    def path(self) -> str:
        """The path of a plain file with these bytes."""
        if self._plain is None:
            with self.open() as file:
                self._plain = self._copy(file)
        return self._plain

    @contextmanager
    def archive(self) -> Iterator[zipfile.ZipFile]:
        """As a zip archive. Damage raises only what ``naming`` restates."""
        try:
            with zipfile.ZipFile(self.path()) as archive:
                if any(member.flag_bits & 1 for member in archive.infolist()):
                    raise InputError("it is an encrypted archive. Save it without a password.")
                yield archive
        except (lzma.LZMAError, UnicodeDecodeError):
            raise EOFError from None

    def member_names(self) -> list[str]:
        """Empty for a file that is no zip archive."""
        if not self.head.startswith(b"PK\x03\x04"):
            return []
        with self.archive() as archive:
            return archive.namelist()

    def _local_file(self, name: str) -> str:
        if name == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("nothing is piped in. Pipe a file in, or pass its path.")
            return self._copy(sys.stdin.buffer)
        if is_url(name):
            path = self._temporary_path()
            download(name, partial(_save, path=path))
            return path
        if not os.path.exists(name):
            raise InputError("there is no such file. Check the path.")
        if os.path.isfile(name):
            return name
        with open(name, "rb") as pipe:
            return self._copy(pipe)

    def _copy(self, stream: IO[bytes]) -> str:
        _save(stream, path := self._temporary_path())
        return path

    def _temporary_path(self) -> str:
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return os.path.join(folder, "input")


def _save(stream: IO[bytes], path: str) -> int:
    with open(path, "wb") as copy:
        while block := stream.read(2**24):
            if shutil.disk_usage(os.path.dirname(path)).free < 4 * len(block):
                raise InputError(
                    "the temporary folder has no room for a plain copy of it. "
                    "Pass an uncompressed file, or point TMPDIR at a larger disk."
                )
            copy.write(block)
        return copy.tell()


def suffix_of(path: str) -> str:
    return Path(path.lower().removesuffix(".gz")).suffix


class Files:
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = list(map(concealed, paths))
        #: The paths on this machine's disk, whether or not they exist.
        self.local_paths = [
            path
            for path in paths
            if not hasattr(path, "table") and path != "-" and not is_url(path)
        ]
        self._versions = {path: version_of(path) for path in self.local_paths}
        self._kept: dict[int, Source] = {}

    @property
    def name(self) -> str:
        first, more = name_of(self.paths[0]), len(self.paths) - 1
        return f"{first} and {more:,} more" if more else first

    def source(self, shard: int, encoding: str | None) -> Source:
        """A pipe is kept, since it cannot be opened twice. So is the latest download."""
        path = self.paths[shard]
        if not self.is_at_hand(shard):  # all downloads together could fill the disk
            self._kept = {i: kept for i, kept in self._kept.items() if not is_url(kept.name)}
        source = self._kept.get(shard) or Source(path)
        if not os.path.isfile(path):
            self._kept[shard] = source
        source.decode_as(encoding)
        return source

    def is_at_hand(self, shard: int) -> bool:
        """Whether it can be opened without a download."""
        return shard in self._kept or not is_url(self.paths[shard])

    def check_exist(self) -> None:
        for path in self.local_paths:
            if not os.path.exists(path):
                raise InputError(f"{path}: there is no such file. Check the path.")

    def check_unchanged(self) -> None:
        """Rows are known by their place, so those of a changed file would be the wrong ones."""
        for path, version in self._versions.items():
            if version_of(path) != version:
                raise InputError(f"{path} has changed or moved since it was opened. Read it again.")


def version_of(path: str) -> tuple[int, int] | None:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
