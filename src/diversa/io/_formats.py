"""Tell a file's format from its first bytes, since names mislead and pipes have none."""

import re
import zipfile
from collections.abc import Callable, Iterator

from diversa._errors import InputError
from diversa.io import _tensors
from diversa.io._reading import Chunk, Options, Reading
from diversa.io._source import Source

Reader = Callable[[Source, Options, Reading], Iterator[Chunk]]

_READABLE = "npy, npz, safetensors, IDX, Parquet, Arrow, CSV, TSV, JSON, JSON Lines or xlsx"
_PICKLE = (
    "this is a pickle, which is never opened, since loading one can run any code. If you trust "
    "it, load it in Python and save the array with numpy.save."
)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_OTHERS = {
    b"\x89HDF": "an HDF5 file",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook",
    b"%PDF": "a PDF",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"version https://git-lfs": "a Git LFS pointer, not the data",
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{"\]]|-?\d[\d.eE+-]*\s*[,\]]))')


def reader(source: Source) -> Reader:
    head = source.head
    if not head.strip():
        raise InputError("it is empty, so there are no rows. Check the step that wrote it.")
    if head.startswith(b"\x93NUMPY"):
        return _tensors.read_npy
    if head[8:9] == b"{" and head[5:8] == b"\0\0\0":
        return _tensors.read_safetensors
    if re.match(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]", head):
        return _tensors.read_idx
    if head.startswith(b"PK\x03\x04"):
        return _zip_reader(source)
    if head.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
        from diversa.io import _arrow

        return _arrow.read
    if re.match(rb"\x80[\x02-\x05]|c\w[\w.]*\n\w+\n[pq(]|\([dl]p\d\n", head) or (
        source.suffix in _PICKLE_SUFFIXES
    ):
        raise InputError(_PICKLE)
    for magic, kind in _OTHERS.items():
        if head.startswith(magic):
            raise InputError(f"this is {kind}. Pass the data as {_READABLE}.")
    return _text_reader(source)


def _zip_reader(source: Source) -> Reader:
    with zipfile.ZipFile(source.path()) as archive:
        names = archive.namelist()
    if any(name.endswith(".pkl") for name in names):
        raise InputError(_PICKLE)
    if any(name.endswith(".npy") for name in names):
        return _tensors.read_npz
    if any(name.startswith("xl/") for name in names):
        from diversa.io import _workbook

        return _workbook.read
    raise InputError(f"this is a zip archive. Unpack it, and pass the data as {_READABLE}.")


def _text_reader(source: Source) -> Reader:
    text = source.head.decode(source.encoding(), "replace")
    controls = len(re.findall(r"[\x00-\x08\x0e-\x19]", text))
    binary_name = source.suffix in (".npy", ".npz", ".safetensors", ".parquet", ".arrow", ".xlsx")
    if controls > 0.02 * len(text) or (binary_name and len(text) < 16):
        raise InputError(f"its format is unknown, or it is damaged. Pass the data as {_READABLE}.")
    json_name = source.suffix in (".json", ".jsonl", ".ndjson")
    if json_name or (_JSON_START.match(text) and source.suffix not in (".csv", ".tsv")):
        from diversa.io import _json

        return _json.read
    from diversa.io import _delimited

    return _delimited.read
