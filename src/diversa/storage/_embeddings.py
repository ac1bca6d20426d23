"""Saved embeddings, and the parts of a run that has not finished.

An ``.npz`` file has ``embeddings``, ``rows`` (which of the input's non-empty rows they are),
``hashes`` (of each row's item, since version 2) and ``header``, a JSON string. Beside an ``.npy``
file, ``NAME.npy.json`` has all but the embeddings.
"""

import hashlib
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.storage._archives import Header, SavedFormat, open_archive, parsed
from diversa.storage._atomic import check_destination, replacing_together, writing

FORMAT = SavedFormat(
    "diversa.embeddings",
    version=2,
    complaint="or its description is damaged. Embed the input again.",
)
_PART = SavedFormat("diversa.embeddings.part", version=1, complaint="is damaged.")
SUFFIXES = (".npz", ".npy")


class Saved(NamedTuple):
    values: Array
    rows: Array
    #: ``embedding`` is the provenance, or None for another program's vectors. ``input`` says what
    #: was read and how, and ``skipped`` has the hashes of the items that could not be embedded.
    header: Header
    hashes: Array | None = None


def hash_of(value: str | bytes) -> int:
    """Of 64 bits, which tell an item from a billion others but for one chance in 10**10."""
    return int.from_bytes(hashlib.sha256(_raw(value)).digest()[:8], "little")


def digest(values: Iterable[str | bytes]) -> str:
    running = hashlib.sha256()
    for value in values:
        add_to_digest(running, value)
    return str(running.hexdigest())


def add_to_digest(running: Any, value: str | bytes) -> None:
    raw = _raw(value)
    running.update(len(raw).to_bytes(8, "little") + raw)


def _raw(value: str | bytes) -> bytes:
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value


def check_description(path: str) -> None:
    """Refuse to save an ``.npy`` file if the JSON beside it is another program's, or unwritable."""
    if not path.lower().endswith(".npy"):
        return
    description = path + ".json"
    if os.path.exists(description) and not _is_description(description):
        raise InputError(f"{description} exists, and is not diversa's. Move it, or save as .npz.")
    check_destination(description, ())


def _is_description(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return FORMAT.name.encode() in file.read(100)
    return False


def save(path: str, saved: Saved) -> None:
    per_row = {"rows": saved.rows} | ({} if saved.hashes is None else {"hashes": saved.hashes})
    if path.lower().endswith(".npz"):
        FORMAT.save(path, saved.header, {"embeddings": saved.values, **per_row})
        return
    header = saved.header | {name: values.tolist() for name, values in per_row.items()}
    header["checksum"] = _checksum(saved.values)
    with replacing_together([path, path + ".json"]) as (file, description):
        np.save(file, saved.values)
        description.write(json.dumps(FORMAT.stamped(header)).encode() + b"\n")


def load(path: str) -> Saved | None:
    """The saved embeddings, or None for a file that ``save`` did not write."""
    with FORMAT.reading(path):
        return _load_archive(path) if zipfile.is_zipfile(path) else _load_array(path)


def provenance(path: str) -> dict[str, Any] | None:
    """What made the embeddings in a file that ``save`` wrote. Their values are not read."""
    header = None
    with suppress(InputError), FORMAT.reading(path):
        if path.lower().endswith(".npz"):
            with open_archive(path) as arrays:
                header = parsed(arrays["header"]) if {"header", "rows"} <= set(arrays) else None
        elif _is_description(path + ".json"):
            with open(path + ".json", "rb") as file:
                header = json.load(file)
        if header is not None and FORMAT.recognizes(header, path):
            _check_header(header)
            return dict(header["embedding"] or {}) or None
    return None


def _load_archive(path: str) -> Saved | None:
    with open_archive(path) as arrays:
        if not {"embeddings", "rows", "header"} <= set(arrays):
            return None
        header = parsed(arrays["header"])
        if not FORMAT.recognizes(header, path):
            return None
        return _checked(arrays["embeddings"], arrays["rows"], header, arrays.get("hashes"))


def _load_array(path: str) -> Saved | None:
    description = path + ".json"
    if not (os.path.isfile(path) and os.path.isfile(description)):
        return None
    with open(description, "rb") as file:
        header = json.load(file)
    if not FORMAT.recognizes(header, path):
        return None
    values = np.load(path, mmap_mode="r")
    if _checksum(values) != header["checksum"]:
        raise InputError(f"{description} describes another array. Embed again, or delete it.")
    rows, hashes = np.array(header.pop("rows")), header.pop("hashes", None)
    return _checked(values, rows, header, None if hashes is None else np.array(hashes, np.uint64))


def _check_header(header: Header) -> None:
    options, embedding = header["input"], header["embedding"]
    options.setdefault("encoding", None)  # the first files of version 1 lack it
    sound = (
        isinstance(options["kind"], str)
        and all(_is_list_of_names(options[key]) for key in ("columns", "exclude", "roles"))
        and isinstance(options["header"], bool | None)
        and isinstance(options["sheet"], str | None)
        and isinstance(options["encoding"], str | None)
        and isinstance(options["digest"], str)
        and all(isinstance(item, int) and 0 <= item < 2**64 for item in header.get("skipped", ()))
        and (embedding is None or _is_provenance(embedding))
    )
    if not sound:
        raise ValueError
    json.dumps(embedding, allow_nan=False)  # it is printed as strict JSON


def _is_provenance(embedding: Any) -> bool:
    return (
        {"model", "revision"} <= embedding.keys()
        and isinstance(embedding["truncated"], int)
        and isinstance(embedding.get("windowed", 0), int)
        and isinstance(embedding["preprocessing"].get("max_tokens"), int | None)
    )


def _is_list_of_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _checked(values: Array, rows: Array, header: Header, hashes: Array | None) -> Saved:
    _check_header(header)
    shaped = values.ndim == 2 and rows.shape == values.shape[:1] and rows.dtype.kind in "iu"
    if not shaped or (rows < 0).any() or len(np.unique(rows)) < len(rows):
        raise ValueError
    if hashes is not None and (hashes.shape, hashes.dtype) != (rows.shape, np.uint64):
        raise ValueError
    return Saved(values, rows, header, hashes)


def _checksum(values: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)


class Parts:
    """A folder of finished chunks. Each is named by a digest of its items and of the model."""

    def __init__(self, output: str) -> None:
        self.folder = output + ".partial"
        #: The number of rows that were found done.
        self.reused = 0

    def get(self, key: str) -> tuple[Array, dict[str, Any]] | None:
        """A part's rows and notes, or None if it is missing or damaged and must be made again."""
        path = self._path(key)
        try:
            with _PART.reading(path), open_archive(path) as arrays:
                values, notes = arrays["values"], parsed(arrays["notes"])
                self.reused += len(values)
        except InputError:
            return None
        return values, notes

    def put(self, key: str, values: Array, notes: dict[str, Any]) -> None:
        with writing(self.folder):
            os.makedirs(self.folder, exist_ok=True)
            try:
                _PART.save(self._path(key), {}, {"values": values, "notes": json.dumps(notes)})
            except BaseException:
                with suppress(OSError):
                    os.rmdir(self.folder)  # which succeeds only if it holds no earlier work
                raise

    def remove(self) -> None:
        with suppress(OSError):
            for name in os.listdir(self.folder):
                if re.fullmatch(r"[0-9a-f]{64}\.npz|\.[0-9a-f]{16}\.part", name):
                    os.remove(os.path.join(self.folder, name))
            os.rmdir(self.folder)

    def _path(self, key: str) -> str:
        return os.path.join(self.folder, f"{key}.npz")
