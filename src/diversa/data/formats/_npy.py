"""NumPy's files of one array."""

import os
import tokenize
from collections.abc import Iterator
from typing import IO

import numpy as np

from diversa._core._arrays import Array
from diversa.data._files import Source
from diversa.data._reading import Reading
from diversa.data.formats import _stored_arrays as stored
from diversa.data.formats._content import Arrays, Format, starts_with
from diversa.data.formats._picks import Picks


def read_header(file: IO[bytes]) -> stored.Header:
    formats = np.lib.format
    try:
        major, _ = formats.read_magic(file)
        read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        shape, is_fortran, dtype = read(file)
    except (ValueError, SyntaxError, TypeError, LookupError, OverflowError, tokenize.TokenError):
        raise EOFError from None
    return stored.Header(stored.checked_shape(shape), dtype, "F" if is_fortran else "C")


def _read(source: Source, _: Reading) -> Arrays:
    def blocks(whole: bool) -> Iterator[Array]:
        with source.open() as file:
            while file.read(1):  # np.save can be called many times on one open file
                file.seek(-1, os.SEEK_CUR)
                header = read_header(file)
                yield from stored.blocks_of(file, header, mapped=not source.gzipped, whole=whole)

    with source.open() as file:
        first = read_header(file)
    return {"": stored.StoredArray(first.shape, first.dtype, blocks)}


def _write(picks: Picks, file: IO[bytes]) -> None:
    parts = stored.picked_parts(picks, _read)
    np.save(file, stored.joined(picks, parts), allow_pickle=False)


FORMATS = (Format("npy", (".npy",), starts_with(b"\x93NUMPY"), _read, _write),)
