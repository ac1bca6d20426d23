"""Files of arrays: npy, npz, SciPy's sparse matrices, safetensors, and IDX, the format of MNIST.

Each array is stored as a header and then raw numbers, and is read and picked from in blocks.
"""

import json
import math
import operator
import os
import re
import struct
import sys
import tokenize
import zipfile
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data import _reading
from diversa.data._files import Source
from diversa.data._reading import Options, Reading, listing
from diversa.data.formats._content import Arrays, Format, StoredArray, starts_with
from diversa.data.formats._picks import Changed, Picks

_IDX_MAGIC = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_TENSOR_TYPES = {"BF16": "<u2", "BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
_TENSOR_TYPES |= {f"{c}{8 * size}": f"<{c.lower()}{size}" for c in "IU" for size in (1, 2, 4, 8)}
_METADATA = "__metadata__"
_SPARSE_MEMBERS = {"format.npy", "shape.npy", "data.npy"}
_SPARSE_ARRAYS = {"indices", "indptr", "row", "col", "coords", "offsets", "_is_array"}


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    order: Literal["C", "F"] = "C"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """One that NumPy could hold."""
    is_plain = len(shape) <= 32 and all(type(size) is int and 0 <= size < 2**63 for size in shape)
    if not is_plain or math.prod(filter(None, shape)) >= 2**63:
        raise EOFError
    return tuple(shape)


def _blocks_of(file: IO[bytes], header: _Header, *, mapped: bool, whole: bool) -> Iterator[Array]:
    """The array that starts at the file's position, which is left at the array's end."""
    if header.dtype.hasobject:
        raise InputError(
            "the array holds Python objects, which NumPy saves as a pickle, and a pickle is never "
            "opened. If you trust it, load it in Python and save np.stack(rows) with numpy.save."
        )
    if not header.shape:
        raise InputError("the array is a single number. Save one with a row per sample.")
    if not header.nbytes:
        return
    n, start = header.shape[0], file.tell()
    row_bytes = header.nbytes // n
    # A power of two, so that the solver's blocks come out whole.
    step = 1 << max(0, (_reading.CHUNK_BYTES // row_bytes).bit_length() - 1)
    if whole if mapped else header.order == "F":
        step = n
    if mapped and os.fstat(file.fileno()).st_size < start + header.nbytes:
        raise EOFError
    for top in range(0, n, step):
        count = min(step, n - top)
        if mapped:
            # Mapped anew for each block, so that the pages already used are let go.
            everything = np.memmap(file, header.dtype, "r", start, header.shape, header.order)
            values = np.asarray(everything)[top : top + count]
        else:
            _memory.require(count * row_bytes, "unpacking the array", "Save it as a plain .npy.")
            values = np.frombuffer(_exactly(file, count * row_bytes), header.dtype)
            values = values.reshape((count, *header.shape[1:]), order=header.order)
        _check_text(values)
        yield values
    if mapped:
        file.seek(start + header.nbytes)


def _rows_at(array: StoredArray, places: Array) -> Array:
    if not len(places) * math.prod(array.shape[1:]):
        return np.zeros((len(places), *array.shape[1:]), array.dtype)
    size = 3 * len(places) * math.prod(array.shape[1:]) * array.dtype.itemsize
    _memory.require(size, "holding the chosen rows", "Choose fewer.")
    parts, start = [], 0
    for block in array.blocks(False):
        end = start + len(block)
        inside = places[bisect_left(places, start) : bisect_left(places, end)]
        parts.append(block[inside - start].reshape(len(inside), *array.shape[1:]))
        if end > places[-1]:
            return _stacked(parts)
        start = end
    raise Changed


def _joined(picks: Picks, parts: Sequence[Array]) -> Array:
    """The picks in their order, from each shard's rows."""
    picks.require_same("samples' shape", (part.shape[1:] for part in parts))
    kinds = ("f" if part.dtype.kind in "biuf" else part.dtype.kind for part in parts)
    picks.require_same("types", zip(kinds, (part.dtype.fields for part in parts), strict=True))
    rows = _stacked(parts)
    if rows.dtype.kind in "biuf" and any(part.dtype != rows.dtype for part in parts):
        picks.notes.append(f"the inputs differ in their type, so the output is {rows.dtype}")
    return rows[picks.order]


def _note_copied(picks: Picks, names: list[str]) -> None:
    if names and len(picks.readings) > 1:
        picks.notes.append(f"copied whole from {picks.first.name}: {listing(names)}")


def _exactly(file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise EOFError
    return data


def _stacked(parts: Sequence[Array]) -> Array:
    """Left to itself, NumPy would change the byte order."""
    are_alike = all(part.dtype == parts[0].dtype for part in parts)
    return np.concatenate(parts, dtype=parts[0].dtype if are_alike else None)


def _check_text(values: Array) -> None:
    """NumPy stores any four bytes as a character, and fails only when it is asked for one."""
    if values.dtype.kind == "U":
        codes = np.ascontiguousarray(values).view(values.dtype.str[0] + "u4")
        if codes.max() > sys.maxunicode:
            raise EOFError


def _npy_header(file: IO[bytes]) -> _Header:
    formats = np.lib.format
    try:
        major, _ = formats.read_magic(file)
        read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        shape, is_fortran, dtype = read(file)
    except (ValueError, SyntaxError, TypeError, LookupError, OverflowError, tokenize.TokenError):
        raise EOFError from None
    return _Header(_checked_shape(shape), dtype, "F" if is_fortran else "C")


def _read_npy(source: Source, _: Reading) -> Arrays:
    def blocks(whole: bool) -> Iterator[Array]:
        with source.open() as file:
            while file.read(1):  # np.save can be called many times on one open file
                file.seek(-1, os.SEEK_CUR)
                header = _npy_header(file)
                yield from _blocks_of(file, header, mapped=not source.gzipped, whole=whole)

    with source.open() as file:
        first = _npy_header(file)
    return {"": StoredArray(first.shape, first.dtype, blocks)}


def _write_npy(picks: Picks, file: IO[bytes]) -> None:
    parts = picks.parts(lambda source, reading, at: _rows_at(_read_npy(source, reading)[""], at))
    np.save(file, _joined(picks, parts), allow_pickle=False)


def _read_idx(source: Source, _: Reading) -> Arrays:
    code, ndim = source.head[2:4]
    with source.open() as file:
        shape = struct.unpack(f">4x{ndim}I", _exactly(file, 4 + 4 * ndim))
    header = _Header(shape, np.dtype(_IDX_TYPES[code]))

    def blocks(whole: bool) -> Iterator[Array]:
        with source.open() as file:
            file.seek(4 + 4 * ndim)
            yield from _blocks_of(file, header, mapped=not source.gzipped, whole=whole)
            if file.read(1):
                raise InputError("it holds more data than its header says. Write the file again.")

    return {"": StoredArray(shape, header.dtype, blocks)}


def _write_idx(picks: Picks, file: IO[bytes]) -> None:
    parts = picks.parts(lambda source, reading, at: _rows_at(_read_idx(source, reading)[""], at))
    rows = _joined(picks, parts)
    if picks.suffix == ".npy":
        np.save(file, rows.astype(rows.dtype.newbyteorder("=")))  # PyTorch takes no other order
        return
    picks.require_same("types of number", (part.dtype for part in parts))
    code = next(code for code, name in _IDX_TYPES.items() if np.dtype(name) == rows.dtype)
    file.writelines(
        [struct.pack(f">2x2B{rows.ndim}I", code, rows.ndim, *rows.shape), rows.tobytes()]
    )


def _tensor_index(source: Source) -> dict[str, Any]:
    """The file's JSON index. Each entry also gets its ``header``, and its ``span`` in the file.

    safetensors' own library cannot hand bfloat16 to NumPy.
    """
    with open(source.path(), "rb") as file:
        (length,), size = struct.unpack("<Q", file.read(8)), os.fstat(file.fileno()).st_size
        if length > min(size, 10**8):
            raise EOFError
        text = _exactly(file, length)
    try:
        index: dict[str, Any] = json.loads(text)
        for entry in (entry for name, entry in index.items() if name != _METADATA):
            dtype = np.dtype(_TENSOR_TYPES.get(entry["dtype"], "V1"))
            header = entry["header"] = _Header(_checked_shape(entry["shape"]), dtype)
            start, end = (8 + length + operator.index(at) for at in entry["data_offsets"])
            entry["span"] = range(start, end)
            has_wrong_size = dtype.kind != "V" and end - start != header.nbytes
            if has_wrong_size or not 8 + length <= start <= end <= size:
                raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        raise EOFError from None
    return index


def _tensor_blocks(source: Source, start: int, header: _Header, whole: bool) -> Iterator[Array]:
    with open(source.path(), "rb") as file:
        file.seek(start)
        yield from _blocks_of(file, header, mapped=True, whole=whole)


def _read_tensors(source: Source, _: Reading) -> Arrays:
    def blocks(entry: dict[str, Any], whole: bool) -> Iterator[Array]:
        is_brain_float = entry["dtype"] == "BF16"  # the upper half of a float32
        whole = whole and not is_brain_float
        for block in _tensor_blocks(source, entry["span"].start, entry["header"], whole):
            yield (block.astype("<u4") << 16).view("<f4") if is_brain_float else block

    return {
        name: StoredArray(entry["header"].shape, entry["header"].dtype, partial(blocks, entry))
        for name, entry in _tensor_index(source).items()
        if name != _METADATA
    }


def _write_tensors(picks: Picks, file: IO[bytes]) -> None:
    """Every tensor with a row per sample is cut, and the others are copied from the first shard."""
    indexes, parts = zip(*picks.parts(_cut_tensors), strict=True)
    pairs = zip(indexes, parts, strict=True)
    types = ({n: (index[n]["dtype"], index[n]["shape"][1:]) for n in part} for index, part in pairs)
    picks.require_same("arrays", types)
    index, contents, offset = indexes[0], [], 0
    # In the order in which they were stored, which keeps each aligned to its type.
    names = sorted(index.keys() - {_METADATA}, key=lambda name: index[name]["span"].start)
    _note_copied(picks, [name for name in names if name not in parts[0]])
    with open(picks.first_source().path(), "rb") as first:
        for name in names:
            span, _ = index[name].pop("span"), index[name].pop("header")
            if name in parts[0]:
                contents.append(_joined(picks, [part[name] for part in parts]).tobytes())
                index[name]["shape"][0] = len(picks.order)
            else:
                first.seek(span.start)
                contents.append(first.read(len(span)))
            index[name]["data_offsets"] = [offset, offset + len(contents[-1])]
            offset += len(contents[-1])
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    file.writelines([struct.pack("<Q", len(header)), header, *contents])


def _cut_tensors(source: Source, reading: Reading, places: Array) -> tuple[Any, dict[str, Array]]:
    """The index, and the chosen rows as bytes, whatever their type."""
    index, rows = _tensor_index(source), {}
    n = index[reading.use.used[0]]["shape"][0]
    for name, entry in index.items():
        if name != _METADATA and entry["shape"][:1] == [n]:
            if len(entry["span"]) % n:
                raise InputError(f"the rows of {name!r} are not whole bytes. Save it apart.")
            header = _Header((n, len(entry["span"]) // n), np.dtype("u1"))
            blocks = partial(_tensor_blocks, source, entry["span"].start, header)
            rows[name] = _rows_at(StoredArray(*header[:2], blocks), places)
    return index, rows


def _read_npz(source: Source, _: Reading) -> Arrays:
    def blocks(name: str, whole: bool) -> Iterator[Array]:
        with source.archive() as archive, archive.open(name) as file:
            yield from _blocks_of(file, _npy_header(file), mapped=False, whole=whole)

    arrays = {}
    with source.archive() as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as file:
                header = _npy_header(file)
                # A member's checksum is tested at its end, which a damaged shape may never reach.
                size = archive.getinfo(name).file_size - file.tell()
                if header.nbytes != size and not header.dtype.hasobject:
                    raise EOFError
            arrays[name[:-4]] = StoredArray(header.shape, header.dtype, partial(blocks, name))
    if arrays.keys() == {"header", "matrix"}:
        raise InputError("this is a saved accumulator. Open it with dv.Accumulator.load.")
    return arrays


def _write_npz(picks: Picks, file: IO[bytes]) -> None:
    """Every array with a row per sample is cut, and the others are copied from the first shard."""

    def cut(source: Source, reading: Reading, places: Array) -> dict[str, Array]:
        arrays = _read_npz(source, reading)
        per_sample = _per_sample(arrays, reading.use.used[0])
        return {f"{name}.npy": _rows_at(arrays[name], places) for name in per_sample}

    parts = picks.parts(cut)
    picks.require_same("arrays with a row per sample", (part.keys() for part in parts))
    with picks.first_source().archive() as old:
        _note_copied(picks, [n.removesuffix(".npy") for n in old.namelist() if n not in parts[0]])
        with zipfile.ZipFile(file, "w") as new:
            for entry in old.infolist():
                name, copy = entry.filename, zipfile.ZipInfo(entry.filename)
                copy.compress_type = entry.compress_type
                if name not in parts[0]:
                    _memory.require(2 * entry.file_size, f"copying {name}", "Save it apart.")
                    new.writestr(copy, old.read(entry))
                else:
                    with new.open(copy, "w", force_zip64=True) as member:
                        np.save(member, _joined(picks, [part[name] for part in parts]))


def _per_sample(arrays: Arrays, samples: str) -> list[str]:
    """The names of the arrays with a row per sample, all of which must be possible to cut."""
    names = [name for name in arrays if arrays[name].shape[:1] == arrays[samples].shape[:1]]
    if objects := [name for name in names if arrays[name].dtype.hasobject]:
        raise InputError(
            f"its array {objects[0]!r} holds Python objects, which NumPy saves as a pickle. A "
            "pickle is never opened, so those rows cannot be kept. Save the array with "
            ".astype(str), or save the table as Parquet."
        )
    return names


def _check_npz_writable(source: Source, options: Options, _: str) -> None:
    arrays = _read_npz(source, Reading(source.name))
    matrices = [name for name in arrays if arrays[name].shape[1:] and name not in options.exclude]
    samples = [name for name in options.columns or matrices if name in arrays]
    if len(samples) == 1 and not arrays[samples[0]].dtype.hasobject:
        _per_sample(arrays, samples[0])


def _check_sparse_writable(source: Source, *_: Any) -> None:
    names = {name.removesuffix(".npy") for name in set(source.member_names()) - _SPARSE_MEMBERS}
    if others := sorted(names - _SPARSE_ARRAYS):
        raise InputError(
            f"a sparse matrix is written alone, so {listing(others)} would be lost. Save the "
            "matrix with scipy.sparse.save_npz, or all of it dense with numpy.savez."
        )


def _read_sparse(source: Source, reading: Reading) -> Arrays:
    import scipy.sparse

    arrays = _read_npz(source, reading).values()
    size = sum(_Header(array.shape, array.dtype).nbytes for array in arrays)
    _memory.require(3 * size, "the sparse matrix", "Split it by rows.")
    try:
        saved = scipy.sparse.load_npz(source.path())  # never unpickles
        if hasattr(saved, "check_format"):
            saved.check_format(full_check=True)  # SciPy's C code trusts the indices
            if (saved.indptr[1:] < saved.indptr[:-1]).any():  # unchecked where it holds nothing
                raise ValueError
        _memory.require(16 * saved.shape[0], "the sparse matrix", "Split it by rows.")
        matrix = scipy.sparse.csr_array(saved)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        raise EOFError from None
    reading.note(f"a sparse matrix of shape {matrix.shape}")
    return {"": StoredArray(matrix.shape, matrix.dtype, lambda _: iter([matrix]))}


def _write_sparse(picks: Picks, file: IO[bytes]) -> None:
    import scipy.sparse

    def take(source: Source, reading: Reading, places: Array) -> Any:
        return next(_read_sparse(source, reading)[""].blocks(True))[places]

    rows = scipy.sparse.vstack(picks.parts(take), format="csr")[picks.order]
    with np.load(picks.first_source().path()) as first:
        is_array, layout = "_is_array" in first, first["format"].astype(str).item()
    rows = (scipy.sparse.csr_array if is_array else scipy.sparse.csr_matrix)(rows)
    # Chosen rows no longer lie on a few diagonals, or in blocks.
    scipy.sparse.save_npz(file, rows.asformat(layout if layout in ("csc", "coo") else "csr"))


FORMATS = (
    Format("npy", (".npy",), starts_with(b"\x93NUMPY"), _read_npy, _write_npy),
    Format(
        "IDX", (".idx", ".npy"), lambda s, _: bool(_IDX_MAGIC.match(s.head)), _read_idx, _write_idx
    ),
    Format(
        "safetensors",
        (".safetensors",),
        lambda source, _: source.head[5:9] == b"\0\0\0{",
        _read_tensors,
        _write_tensors,
    ),
    Format(
        "a sparse matrix",
        (".npz",),
        lambda source, _: set(source.member_names()) >= _SPARSE_MEMBERS,
        _read_sparse,
        _write_sparse,
        _check_sparse_writable,
    ),
    Format(
        "npz",
        (".npz",),
        lambda source, _: any(name.endswith(".npy") for name in source.member_names()),
        _read_npz,
        _write_npz,
        _check_npz_writable,
    ),
)
