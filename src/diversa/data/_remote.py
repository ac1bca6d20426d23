"""Paths with a protocol, such as ``s3://``, and patterns, through fsspec.

A URL may be a chain, as in ``zip://*.csv::s3://bucket/all.zip``.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from diversa._core._errors import InputError

# A web server tells by these whether a file has changed.
_VERSION_KEYS = ("size", "ETag", "Last-Modified", "Content-MD5")


def is_url(path: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.:-]+://", path))


def file_name(path: str) -> str:
    """The part of a path or URL that ends in the file's extension."""
    if not is_url(path):
        return path
    link = next(link for link in path.split("::") if "://" in link)
    return re.split("[?#]", link)[0] if link.startswith("http") else link


def expanded(paths: Sequence[str]) -> list[str]:
    """A pattern stands for its matches, sorted. A shell leaves those that are quoted or remote."""
    return [match for path in paths for match in _matches(path)]


def signature(path: str) -> list[Any]:
    """What names a file from any folder, and what changes when the file does."""
    if not is_url(path):
        status = os.stat(path)
        return [os.path.abspath(path), status.st_size, status.st_mtime_ns]
    with _reaching(path) as (system, inner):
        key = [path, str(system.ukey(inner))]
        if not inner.startswith("http"):
            return key
        facts = system.info(inner)  # fsspec's key for a web address is a hash of the address
        return [*key, [facts.get(name) for name in _VERSION_KEYS]]


@contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    with _reaching(path) as (system, inner):
        # Without blocks, the file comes in one request, which every web server can answer.
        options = {"block_size": 0} if path.startswith("http") else {}
        with system.open(inner, "rb", **options) as file:
            yield file


def _matches(path: str) -> list[str]:
    if path.startswith("file://"):
        path = path.removeprefix("file://")
    if is_url(path) and "*" in path.partition("?")[0]:  # in a URL, ? and [ have other uses
        matches = _remote_matches(path)
    elif not is_url(path) and re.search(r"[*?[]", path) and not os.path.exists(path):
        matches = glob.glob(path, recursive=True)
    else:
        return [path]
    if not matches:
        raise InputError(f"{path}: there is no such file, nor any of this pattern. Check the path.")
    return sorted(matches)


def _remote_matches(path: str) -> list[str]:
    links = path.split("::")
    at = next(i for i, link in enumerate(links) if "*" in link)
    try:
        with _reaching("::".join(links[at:])) as (system, inner):
            names = [system.unstrip_protocol(match) for match in system.glob(inner)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return ["::".join([*links[:at], name, *links[at + 1 :]]) for name in names]


@contextmanager
def _reaching(path: str) -> Iterator[tuple[Any, str]]:
    from fsspec.core import url_to_fs

    try:
        yield url_to_fs(path)
    except InputError:
        raise
    except Exception as error:  # each backend has its own ways to fail
        # fsspec calls any failed web request a missing file, and keeps the reason as the cause.
        reason = error.__cause__ or error
        if isinstance(error, FileNotFoundError) and getattr(reason, "status", 404) == 404:
            raise InputError("there is no such file. Check the path.") from None
        cause = " ".join(str(reason).split()) or type(reason).__name__
        raise InputError(
            f"it cannot be reached ({cause}). Check the address, the credentials, and that "
            "fsspec's package for this protocol is installed."
        ) from None
