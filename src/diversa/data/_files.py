"""The files of one dataset, which can be read again and again."""

import os
from collections.abc import Sequence

from diversa._core._errors import InputError
from diversa.data._reading import name_of
from diversa.data._remote import concealed, is_url
from diversa.data._source import Source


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
