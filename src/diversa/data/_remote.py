"""Paths with a protocol, such as ``s3://``, and patterns, through fsspec.

A URL may be a chain, as in ``zip://*.csv::s3://bucket/all.zip``. It may hold a password or a
signature, so it travels as an ``Address``, whose text has neither.
"""

import errno
import glob
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus
from typing import IO, Any, Self, TypeVar
from urllib.parse import unquote

from diversa._core._errors import InputError
from diversa.data._reading import naming

_T = TypeVar("_T")

# These tell whether a file has changed, on a web server and in an archive.
_WEB_VERSION = ("size", "ETag", "Last-Modified", "Content-MD5")
_ARCHIVE_VERSION = ("size", "CRC", "mtime")

# The seconds before each further try, and the faults that are worth one.
_WAITS = (0.5, 2, 6)
_BUSY = (408, 429, 500, 502, 503, 504)
_CUT_OFF = (errno.ECONNRESET, errno.ECONNABORTED, errno.EPIPE)
_CUT_OFF_IN_AIOHTTP = ("ClientPayloadError", "ServerDisconnectedError")

# In these protocols, ``a:b@`` is part of the path.
_WITHOUT_LOGIN = ("file:", "memory:", "zip:", "tar:", "git:", "github:")
# A password may hold an @ or a /. A name alone is a token on the web, and a container on Azure.
_LOGIN = re.compile(
    r"(?<=://)[^/?#:]*:([^/?#]*|(?!\d*[/?#]).*?)@|((?<=http://)|(?<=https://))[^/?#]*@"
)
# The fields of a query that grant access, or are renewed with one that does.
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|.*(signature|token|secret|password|credentials?|(api|access).?key)_*"
    r"|(.*[_-])?(sig|sign|pass|passwd|pwd|auth|authorization|hmac|jwt)"
    r"|expires|policy|key-pair-id|.*access(key)?id",
    re.IGNORECASE,
)
# Beside Azure's ``sig`` only, since such short names have other uses.
_SIGNING_ON_AZURE = re.compile(r"s([vsrtpei]|rt|pr|ip|dd|es|cid|k\w+|\w+oid)")
# These may be secrets, and may as well be what tells two files apart.
_OPAQUE = re.compile(r"^(key|code)=(?!~)|[a-z0-9]{16}|[^=]{33}", re.IGNORECASE)


class Address(str):
    """A path or URL, whose text is safe to print and to save."""

    #: With the password and the signature. It is for fsspec alone.
    whole: str

    def __str__(self) -> Self:
        return self  # or str(path) would no longer open


def concealed(path: str) -> str:
    """An ``Address`` in place of a URL with secrets. Any other text stays as it is."""
    if isinstance(path, Address) or not is_url(path):
        return path
    links = re.split(r"::(?=[\w+.-]+(?:://|::))", path)
    address = Address("::".join(map(_public_link, links)))
    address.whole = path
    return path if address == path else address


def whole(path: str) -> str:
    return path.whole if isinstance(path, Address) else path


def _public_link(link: str) -> str:
    if link.startswith(_WITHOUT_LOGIN):
        return link
    link = _LOGIN.sub("", link)
    place = file_name(link)
    fields = link[len(place) :].partition("#")[0][1:].split("&")
    names = [unquote(field.partition("=")[0]) for field in fields]
    kept = [
        _public_field(field)
        for field, name in zip(fields, names, strict=True)
        if not (_SIGNING.fullmatch(name) or ("sig" in names and _SIGNING_ON_AZURE.fullmatch(name)))
    ]
    return f"{place}?{'&'.join(kept)}" if any(kept) else place


def _public_field(field: str) -> str:
    if not _OPAQUE.search(field):
        return field
    name = re.match(r"[\w.-]{1,15}=", field)
    digest = hashlib.sha256(os.fsencode(field)).hexdigest()[:12]
    return f"{name[0] if name else ''}~{digest}"


def is_url(path: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.:-]+://", path))


def _is_web(path: str) -> bool:
    return is_url(path) and file_name(path).lower().startswith("http")


def file_name(path: str) -> str:
    """The part of a path or URL that ends in the file's extension."""
    if not is_url(path):
        return path
    link = next(link for link in path.split("::") if "://" in link)
    # Off the web, a ? is a wildcard unless a field follows it.
    return re.split("[?#]" if link.lower().startswith("http") else r"\?[\w.-]+=", link)[0]


def expanded(paths: Sequence[str]) -> list[str]:
    """A pattern stands for its matches, sorted. A shell leaves those that are quoted or remote."""
    return [match for path in paths for match in _matches(concealed(path))]


def _matches(path: str) -> list[str]:
    if path.startswith("file://"):
        path = path.removeprefix("file://")
    if is_url(path):
        *links, last = whole(path).split("::")
        with naming(path):
            matches = _link_matches(last)
            for link in reversed(links):  # an archive must be found before what is in it
                matches = [m for rest in matches for m in _link_matches(f"{link}::{whole(rest)}")]
    elif re.search(r"[*?[]", path) and not os.path.exists(path):
        matches = glob.glob(path, recursive=True)
    else:
        return [path]
    if not matches:
        raise InputError(f"{path}: there is no such file, nor any of this pattern. Check the path.")
    return sorted(matches)


def _link_matches(url: str) -> list[str]:
    """With the pattern in the first link filled in. A folder's path ends in a slash."""

    def matches(system: Any, inner: str) -> list[str]:
        if "*" not in pattern and system.exists(inner):
            return [concealed(url)]
        found = system.glob(inner, detail=True)
        ends = {name: "/" * (facts["type"] == "directory") for name, facts in found.items()}
        return [_beside(url, system, inner, name.rstrip("/") + end) for name, end in ends.items()]

    pattern = file_name(concealed(url.partition("::")[0]))
    return _reached(concealed(url), matches) if re.search(r"[*?[]", pattern) else [concealed(url)]


def files_in(url: str) -> dict[str, str] | None:
    """The URLs of all files in a folder, by their paths from it. None for anything else."""

    def files(system: Any, inner: str) -> dict[str, str] | None:
        if not system.isdir(inner):
            return None
        start = len(inner.rstrip("/"))
        names = (name for name in system.find(inner) if not name.endswith("/"))  # S3's folders
        return {
            name[start:].lstrip("/"): _beside(whole(url), system, inner, name) for name in names
        }

    return None if _is_web(url) else _reached(url, files)


def _beside(url: str, system: Any, inner: str, name: str) -> str:
    """The URL of another path in the file system of ``url``, whose own path is ``inner``."""
    link, separator, rest = url.partition("::")
    origin = link.rstrip("/").removesuffix(inner.rstrip("/"))
    # The paths of FTP and its like leave out the host and the login.
    has_host = inner.startswith("/") and re.fullmatch(r"\w+://[^/]+", origin)
    link = origin + name if has_host else system.unstrip_protocol(name)
    return concealed(link + separator + rest)


def signature(path: str) -> list[Any]:
    """What names a file from any folder, and what changes when the file does."""

    def of_remote(system: Any, inner: str) -> list[Any]:
        from fsspec.archive import AbstractArchiveFileSystem

        if not (_is_web(path) or isinstance(system, AbstractArchiveFileSystem)):
            return [path, str(system.ukey(inner))]
        facts = system.info(inner)  # here fsspec's key is only a hash of the whole address
        names = _WEB_VERSION if _is_web(path) else _ARCHIVE_VERSION
        return [path, "", [facts.get(name) for name in names]]

    if is_url(path):
        return _reached(path, of_remote)
    status = os.stat(path)
    return [os.path.abspath(path), status.st_size, status.st_mtime_ns]


def first_bytes(url: str, size: int) -> bytes:
    return bytes(_reached(url, lambda system, inner: system.cat_file(inner, start=0, end=size)))


def download(url: str, save: Callable[[IO[bytes]], int]) -> None:
    """``save`` starts afresh at each try, and returns how many bytes it got."""

    def fetch(system: Any, inner: str) -> None:
        facts = system.info(inner)
        size, place = facts.get("size"), file_name(facts.get("url", inner))
        if facts.get("mimetype") == "text/html" and place.endswith("/"):
            pattern = file_name(url).rstrip("/") + "/*.parquet"
            raise InputError(f"it is a folder's index page. Pass a pattern, such as '{pattern}'.")
        # Without blocks, the file comes in one request, which every web server can answer.
        options = {"block_size": 0, "size": size} if url.startswith("http") else {}
        with system.open(inner, "rb", **options) as file:
            if save(file) < (size or 0):
                raise ConnectionResetError(errno.ECONNRESET, "the download broke off")

    _reached(url, fetch)


def _reached(url: str, work: Callable[[Any, str], _T]) -> _T:
    """Call ``work`` with the file system and the path in it, and again after a passing fault."""
    from fsspec.core import url_to_fs

    for wait in (*_WAITS, None):
        try:
            return work(*url_to_fs(whole(url)))
        except InputError:
            raise
        except Exception as error:  # each backend has its own ways to fail
            causes = list(_causes(error))
        if wait is None or not any(map(_is_passing, causes)):
            break
        time.sleep(wait)
    # Out here, the new error keeps no link to the library's, which may quote the URL.
    raise InputError(_complaint(url, causes))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """fsspec calls any failed web request a missing file, and keeps the reason as the cause."""
    while error is not None:
        yield error
        error = error.__cause__


def _is_passing(error: BaseException) -> bool:
    return (
        getattr(error, "status", None) in _BUSY
        or getattr(error, "errno", None) in _CUT_OFF
        or type(error).__name__ in _CUT_OFF_IN_AIOHTTP
    )


def _complaint(url: str, causes: list[BaseException]) -> str:
    reason = causes[0].__cause__ or causes[0]
    status = getattr(reason, "status", None)
    if status == 404 or isinstance(reason, FileNotFoundError):
        return "there is no such file. Check the path."
    if isinstance(status, int) and status in list(HTTPStatus):
        # The error quotes the address of any redirection, which is often signed.
        cause = f"{status} {HTTPStatus(status).phrase}"
    elif any(map(_is_passing, causes)):
        cause = "the connection broke off"
    elif isinstance(causes[0], ImportError):
        cause = str(causes[0])
    elif whole(url) != url:
        cause = type(reason).__name__  # its text may spell the secret in any way
    else:
        cause = " ".join(map(concealed, str(reason).split())) or type(reason).__name__
    if any(map(_is_passing, causes)):
        return f"it could not be read in {len(_WAITS) + 1} tries ({cause}). Try again later."
    return (
        f"it cannot be reached ({cause}). Check the address, the credentials, and that "
        "fsspec's package for this protocol is installed."
    )
