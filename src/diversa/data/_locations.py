"""From what a user passes as a source to a list of shards: paths, URLs, patterns and folders.

A URL may be a chain, as in ``zip://*.csv::s3://bucket/all.zip``. It may hold a password or a
signature, so it travels as an ``Address``, whose text has neither.
"""

import errno
import glob
import hashlib
import json
import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any, Self, TypeVar
from urllib.parse import unquote

from diversa._core._errors import InputError
from diversa.data._reading import listing, naming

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
        # ** matches a folder and its files too, which would then count twice.
        parents = {Path(match).parent for match in matches}
        matches = [match for match in matches if Path(match) not in parents]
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


def _files_in(url: str) -> dict[str, str] | None:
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


def _first_bytes(url: str, size: int) -> bytes:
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


class InMemory(str):
    """An Arrow table, which stands among the paths under a name for messages."""

    table: Any


class PartitionFile(Address):
    """The path of a Parquet file whose folders, such as ``year=2024``, stand for columns."""

    #: An Arrow scalar for each of those columns.
    partition_keys: dict[str, Any]


def _partition(path: str, keys: dict[str, Any]) -> PartitionFile:
    partition = PartitionFile(path)
    partition.whole, partition.partition_keys = whole(path), keys
    return partition


def absolute(path: str) -> str:
    """The same shard, from any working folder."""
    if is_url(path):
        return path
    found = os.path.abspath(path)
    return _partition(found, path.partition_keys) if isinstance(path, PartitionFile) else found


def sources_of(source: Any) -> list[str]:
    """Patterns, folders of Parquet and saved Hugging Face datasets stand for their files."""
    parts = source if isinstance(source, list | tuple) else [source]
    if not parts:
        raise InputError("the list of sources is empty. Pass at least one path or table.")
    paths: list[str] = []
    for part in parts:
        if isinstance(part, InMemory | PartitionFile):
            paths.append(part)
        elif isinstance(part, str | os.PathLike):
            given = concealed(os.fsdecode(part))
            for path in expanded([given]):
                # Asking of each match whether it is a folder would take a request each.
                is_known_file = is_url(path) and path != given and file_name(path)[-1] != "/"
                paths += [path] if is_known_file else _files_of(path)
        else:
            paths.append(_in_memory(part))
    return [path for path in paths if not _is_cache(path)] or paths


def _files_of(path: str) -> list[str]:
    """``save_to_disk`` lists a dataset's files, in their order."""
    if is_url(path):
        return _remote_files(path)
    folder = Path(path)
    if os.path.isfile(folder / "dataset_dict.json"):
        splits = sorted(str(state.parent) for state in folder.glob("*/state.json"))
        raise InputError(f"{path} holds the splits of a dataset. Pass one: {listing(splits)}.")
    if not all(os.path.isfile(folder / name) for name in ("state.json", "dataset_info.json")):
        # A Delta table keeps the files of its earlier versions too.
        if not os.path.isdir(path) or os.path.isdir(folder / "_delta_log"):
            return [path]
        with naming(path):
            return _partitions(_data_files(path, [])) or [path]
    with naming(path):
        try:
            listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
            return [str(folder / entry["filename"]) for entry in listed]
        except (ValueError, LookupError, TypeError):
            raise EOFError from None


def _remote_files(url: str) -> list[str]:
    found = None
    with suppress(InputError):  # a cluster's workers may see what this machine cannot
        found = _files_in(url)
    if found is None:
        return [url]
    with naming(url):
        if any(name.startswith("_delta_log/") for name in found):
            raise InputError("it is a Delta table, with old versions' files. Export it as Parquet.")
        listed = sorted((name.split("/"), file) for name, file in found.items())
        files = [(steps[:-1], file) for steps, file in listed if not any(map(_is_marker, steps))]
        if partitions := _partitions(files):
            return partitions
        if not files:
            raise InputError("it is a folder with no files. Check the path.")
        link = file_name(url)
        suffixes = Counter(Path(file_name(file)).suffix for _, file in files).most_common(4)
        patterns = [url.replace(link, f"{link.rstrip('/')}/**/*{end}", 1) for end, _ in suffixes]
        raise InputError(
            "a remote folder is read only if it is all Parquet. Pass the files that you want by "
            f"patterns, such as {shlex.join(patterns)}."
        )


def _partitions(files: Iterable[tuple[list[str], str]]) -> list[str]:
    """The files of a folder as Hive, Spark and Dask write it. Any other folder has none.

    Each file comes with the names of the folders that lead to it.
    """
    keys: dict[str, dict[str, str]] = {}
    for steps, path in files:
        folders = [name.partition("=") for name in steps]
        if not all(is_key for _, is_key, _ in folders) or not _is_parquet(path):
            return []
        keys[path] = {unquote(name): unquote(value) for name, _, value in folders}
    names = dict.fromkeys(name for of_file in keys.values() for name in of_file)
    columns = {name: _typed([of_file.get(name) for of_file in keys.values()]) for name in names}
    return [
        _partition(path, {name: column[i] for name, column in columns.items()})
        for i, path in enumerate(keys)
    ]


def _data_files(folder: str, steps: list[str]) -> Iterator[tuple[list[str], str]]:
    for name in sorted(os.listdir(folder)):
        if not _is_marker(name):
            path = os.path.join(folder, name)
            yield from _data_files(path, [*steps, name]) if os.path.isdir(path) else [(steps, path)]


def _is_marker(name: str) -> bool:
    """Such as ``_SUCCESS``, or a checksum."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_parquet(path: str) -> bool:
    """Hive's own files have no extension."""
    if suffix := Path(file_name(path)).suffix.lower():
        return suffix in (".parquet", ".pq")
    if not os.path.isfile(path):
        return is_url(path) and _first_bytes(path, 4) == b"PAR1"
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _typed(spellings: list[str | None]) -> Any:
    """Integers only where no spelling is lost, so that 007 stays as it is."""
    import pyarrow as pa

    values = [None if value == "__HIVE_DEFAULT_PARTITION__" else value for value in spellings]
    are_integers = all(v is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", v) for v in values)
    return pa.array(values, pa.string()).cast(pa.int64() if are_integers else pa.string())


def _is_cache(path: str) -> bool:
    """``Dataset.map`` leaves copies of the rows beside a dataset, where a pattern finds them."""
    folder, name = os.path.split(path)
    is_named_so = re.fullmatch(r"cache-\w+\.arrow", name) is not None
    return is_named_so and os.path.isfile(os.path.join(folder, "dataset_info.json"))


def _in_memory(data: Any) -> InMemory:
    import pyarrow as pa

    source = InMemory(f"the {type(data).__name__}")
    if hasattr(data, "to_delayed") and hasattr(data, "columns"):  # Dask's
        data = data.compute()
    library = type(data).__module__.partition(".")[0]
    if library == "datasets" and isinstance(data, dict):
        raise InputError(f"{source} holds the splits of a dataset. Pass one: {listing([*data])}.")
    if library in ("pandas", "polars") and hasattr(data, "to_frame"):
        # A column with an empty name would be taken for an index.
        data = data.to_frame() if str(data.name) else data.to_frame("0")
    try:
        if library == "datasets" and hasattr(data, "num_rows"):
            source.table = data.with_format("arrow")[:]  # with its filters and shuffles applied
        elif library == "pandas" or hasattr(data, "__arrow_c_stream__"):
            source.table = pa.table(data)
        else:
            raise InputError(
                f"{source} is no source. Pass a path, a URL, a list of paths, or a pandas, polars, "
                "Arrow or Hugging Face table in memory. Arrays and lists of texts need no reading."
            )
    except InputError:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))[:300]
        raise InputError(
            f"{source} cannot be read as a table ({cause}). Give each column one name and one type."
        ) from None
    return source
