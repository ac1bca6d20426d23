"""IDX, the format of MNIST."""

import re
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data._reading import Reading
from diversa.data.formats import _stored_arrays as stored
from diversa.data.formats._content import Arrays, Format
from diversa.data.formats._picks import Picks

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_MAGIC = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]")


def _read(source: Source, _: Reading) -> Arrays:
    code, ndim = source.head[2:4]
    with source.open() as file:
        shape = struct.unpack(f">4x{ndim}I", stored.exactly(file, 4 + 4 * ndim))
    header = stored.Header(shape, np.dtype(_TYPES[code]))

    def blocks(whole: bool) -> Iterator[Array]:
        with source.open() as file:
            file.seek(4 + 4 * ndim)
            yield from stored.blocks_of(file, header, mapped=not source.gzipped, whole=whole)
            if file.read(1):
                raise InputError("it holds more data than its header says. Write the file again.")

    return {"": stored.StoredArray(shape, header.dtype, blocks)}


def _write(picks: Picks, file: IO[bytes]) -> None:
    parts = stored.picked_parts(picks, _read)
    rows = stored.joined(picks, parts)
    if picks.suffix == ".npy":
        np.save(file, rows.astype(rows.dtype.newbyteorder("=")))  # PyTorch takes no other order
        return
    picks.require_same("types of number", (part.dtype for part in parts))
    code = next(code for code, name in _TYPES.items() if np.dtype(name) == rows.dtype)
    file.writelines(
        [struct.pack(f">2x2B{rows.ndim}I", code, rows.ndim, *rows.shape), rows.tobytes()]
    )


FORMATS = (Format("IDX", (".idx", ".npy"), lambda s, _: bool(_MAGIC.match(s.head)), _read, _write),)
