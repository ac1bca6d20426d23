"""NumPy's archives of arrays, and SciPy's sparse matrices."""

import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from diversa._core import _memory
from diversa._core._arrays import Array
from diversa._core._errors import InputError
from diversa.data._files import Source
from diversa.data._reading import Options, Reading, listing
from diversa.data.formats import _stored_arrays as stored
from diversa.data.formats._content import Arrays, Format
from diversa.data.formats._npy import read_header
from diversa.data.formats._picks import Picks
from diversa.data.formats._zip import member_names, open_archive

_SPARSE_MEMBERS = {"format.npy", "shape.npy", "data.npy"}
_SPARSE_ARRAYS = {"indices", "indptr", "row", "col", "coords", "offsets", "_is_array"}


def _read(source: Source, _: Reading) -> Arrays:
    def blocks(name: str, whole: bool) -> Iterator[Array]:
        with open_archive(source) as archive, archive.open(name) as file:
            yield from stored.blocks_of(file, read_header(file), mapped=False, whole=whole)

    arrays = {}
    with open_archive(source) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as file:
                header = read_header(file)
                # A member's checksum is tested at its end, which a damaged shape may never reach.
                size = archive.getinfo(name).file_size - file.tell()
                if header.nbytes != size and not header.dtype.hasobject:
                    raise EOFError
            arrays[name[:-4]] = stored.StoredArray(
                header.shape, header.dtype, partial(blocks, name)
            )
    if arrays.keys() == {"header", "matrix"}:
        raise InputError("this is a saved accumulator. Open it with dv.Accumulator.load.")
    return arrays


def _write(picks: Picks, file: IO[bytes]) -> None:
    """Every array with a row per sample is cut, and the others are copied from the first shard."""

    def cut(source: Source, reading: Reading, places: list[int]) -> dict[str, Array]:
        arrays = _read(source, reading)
        per_sample = _per_sample(arrays, reading.use.used[0])
        return {f"{name}.npy": stored.rows_at(arrays[name], places) for name in per_sample}

    parts = picks.parts(cut)
    picks.require_same("arrays with a row per sample", (part.keys() for part in parts))
    with open_archive(picks.first_source()) as old:
        whole = [name.removesuffix(".npy") for name in old.namelist() if name not in parts[0]]
        if whole and len(parts) > 1:
            picks.notes.append(f"copied whole from {picks.first.name}: {listing(whole)}")
        with zipfile.ZipFile(file, "w") as new:
            for entry in old.infolist():
                name, copy = entry.filename, zipfile.ZipInfo(entry.filename)
                copy.compress_type = entry.compress_type
                if name not in parts[0]:
                    _memory.require(2 * entry.file_size, f"copying {name}", "Save it apart.")
                    new.writestr(copy, old.read(entry))
                else:
                    with new.open(copy, "w", force_zip64=True) as member:
                        np.save(member, stored.joined(picks, [part[name] for part in parts]))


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


def _check_writable(source: Source, options: Options, _: str) -> None:
    arrays = _read(source, Reading(source.name))
    matrices = [name for name in arrays if arrays[name].shape[1:] and name not in options.exclude]
    samples = [name for name in options.columns or matrices if name in arrays]
    if len(samples) == 1 and not arrays[samples[0]].dtype.hasobject:
        _per_sample(arrays, samples[0])


def _check_sparse_writable(source: Source, *_: Any) -> None:
    names = {name.removesuffix(".npy") for name in set(member_names(source)) - _SPARSE_MEMBERS}
    if others := sorted(names - _SPARSE_ARRAYS):
        raise InputError(
            f"a sparse matrix is written alone, so {listing(others)} would be lost. Save the "
            "matrix with scipy.sparse.save_npz, or all of it dense with numpy.savez."
        )


def _read_sparse(source: Source, reading: Reading) -> Arrays:
    import scipy.sparse

    arrays = _read(source, reading).values()
    size = sum(stored.Header(array.shape, array.dtype).nbytes for array in arrays)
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
    return {"": stored.StoredArray(matrix.shape, matrix.dtype, lambda _: iter([matrix]))}


def _write_sparse(picks: Picks, file: IO[bytes]) -> None:
    import scipy.sparse

    def take(source: Source, reading: Reading, places: list[int]) -> Any:
        return next(_read_sparse(source, reading)[""].blocks(True))[places]

    rows = scipy.sparse.vstack(picks.parts(take), format="csr")[picks.order()]
    with np.load(picks.first_source().path()) as first:
        is_array, layout = "_is_array" in first, first["format"].astype(str).item()
    rows = (scipy.sparse.csr_array if is_array else scipy.sparse.csr_matrix)(rows)
    # Chosen rows no longer lie on a few diagonals, or in blocks.
    scipy.sparse.save_npz(file, rows.asformat(layout if layout in ("csc", "coo") else "csr"))


FORMATS = (
    Format(
        "a sparse matrix",
        (".npz",),
        lambda source, _: set(member_names(source)) >= _SPARSE_MEMBERS,
        _read_sparse,
        _write_sparse,
        _check_sparse_writable,
    ),
    Format(
        "npz",
        (".npz",),
        lambda source, _: any(name.endswith(".npy") for name in member_names(source)),
        _read,
        _write,
        _check_writable,
    ),
)
