"""safetensors. Its own library cannot hand bfloat16 to NumPy, so its JSON index is read here."""

import json
import operator
import os
import struct
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data._reading import Options, Reading, listing
from diversa.data.formats import _stored_arrays as stored
from diversa.data.formats._content import Arrays, Format
from diversa.data.formats._picks import Picks

_TYPES = {"BF16": "<u2", "BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
_TYPES |= {f"{c}{8 * size}": f"<{c.lower()}{size}" for c in "IU" for size in (1, 2, 4, 8)}
_METADATA = "__metadata__"


def _recognises(source: Source, _: Options) -> bool:
    return source.head[5:9] == b"\0\0\0{"


def _index(source: Source) -> dict[str, Any]:
    """The file's own index. Each entry also gets its ``header``, and its ``span`` in the file."""
    with open(source.path(), "rb") as file:
        (length,), size = struct.unpack("<Q", file.read(8)), os.fstat(file.fileno()).st_size
        if length > min(size, 10**8):
            raise EOFError
        text = stored.exactly(file, length)
    try:
        index: dict[str, Any] = json.loads(text)
        for entry in (entry for name, entry in index.items() if name != _METADATA):
            dtype = np.dtype(_TYPES.get(entry["dtype"], "V1"))
            header = entry["header"] = stored.Header(stored.checked_shape(entry["shape"]), dtype)
            start, end = (8 + length + operator.index(at) for at in entry["data_offsets"])
            entry["span"] = range(start, end)
            has_wrong_size = dtype.kind != "V" and end - start != header.nbytes
            if has_wrong_size or not 8 + length <= start <= end <= size:
                raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        raise EOFError from None
    return index


def _blocks(source: Source, start: int, header: stored.Header, whole: bool) -> Iterator[Array]:
    with open(source.path(), "rb") as file:
        file.seek(start)
        yield from stored.blocks_of(file, header, mapped=True, whole=whole)


def _read(source: Source, _: Reading) -> Arrays:
    def blocks(entry: dict[str, Any], whole: bool) -> Iterator[Array]:
        is_brain_float = entry["dtype"] == "BF16"  # the upper half of a float32
        whole = whole and not is_brain_float
        for block in _blocks(source, entry["span"].start, entry["header"], whole):
            yield (block.astype("<u4") << 16).view("<f4") if is_brain_float else block

    return {
        name: stored.StoredArray(
            entry["header"].shape, entry["header"].dtype, partial(blocks, entry)
        )
        for name, entry in _index(source).items()
        if name != _METADATA
    }


def _write(picks: Picks, file: IO[bytes]) -> None:
    """Every tensor with a row per sample is cut, and the others are copied from the first shard."""
    indexes, parts = zip(*picks.parts(_cut), strict=True)
    pairs = zip(indexes, parts, strict=True)
    types = ({n: (index[n]["dtype"], index[n]["shape"][1:]) for n in part} for index, part in pairs)
    picks.require_same("arrays", types)
    index, contents, offset = indexes[0], [], 0
    # In the order in which they were stored, which keeps each aligned to its type.
    names = sorted(index.keys() - {_METADATA}, key=lambda name: index[name]["span"].start)
    if len(parts) > 1 and (whole := [name for name in names if name not in parts[0]]):
        picks.notes.append(f"copied whole from {picks.first.name}: {listing(whole)}")
    with open(picks.first_source().path(), "rb") as first:
        for name in names:
            span, _ = index[name].pop("span"), index[name].pop("header")
            if name in parts[0]:
                contents.append(stored.joined(picks, [part[name] for part in parts]).tobytes())
                index[name]["shape"][0] = len(picks.rows)
            else:
                first.seek(span.start)
                contents.append(first.read(len(span)))
            index[name]["data_offsets"] = [offset, offset + len(contents[-1])]
            offset += len(contents[-1])
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    file.writelines([struct.pack("<Q", len(header)), header, *contents])


def _cut(source: Source, reading: Reading, places: list[int]) -> tuple[Any, dict[str, Array]]:
    """The index, and the chosen rows as bytes, whatever their type."""
    index, rows = _index(source), {}
    n = index[reading.use.used[0]]["shape"][0]
    for name, entry in index.items():
        if name != _METADATA and entry["shape"][:1] == [n]:
            if len(entry["span"]) % n:
                raise InputError(f"the rows of {name!r} are not whole bytes. Save it apart.")
            header = stored.Header((n, len(entry["span"]) // n), np.dtype("u1"))
            blocks = partial(_blocks, source, entry["span"].start, header)
            rows[name] = stored.rows_at(stored.StoredArray(*header[:2], blocks), places)
    return index, rows


FORMATS = (Format("safetensors", (".safetensors",), _recognises, _read, _write),)
