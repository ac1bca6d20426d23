"""Zip archives, which npz files and workbooks are."""

import lzma
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from diversa._core._errors import InputError
from diversa.data._files import Source


def member_names(source: Source) -> list[str]:
    """Empty for a file that is no zip archive."""
    if not source.head.startswith(b"PK\x03\x04"):
        return []
    with open_archive(source) as archive:
        return archive.namelist()


@contextmanager
def open_archive(source: Source) -> Iterator[zipfile.ZipFile]:
    """Damage raises only what ``naming`` restates."""
    try:
        with zipfile.ZipFile(source.path()) as archive:
            if any(member.flag_bits & 1 for member in archive.infolist()):
                raise InputError("it is an encrypted archive. Save it without a password.")
            yield archive
    except (lzma.LZMAError, UnicodeDecodeError):
        raise EOFError from None
