"""Tell a file's format from its first bytes, since names mislead and pipes have none."""

import re
from collections.abc import Iterator
from importlib import import_module

from diversa._core._errors import InputError, message
from diversa.data._files import Source
from diversa.data._reading import Options
from diversa.data.formats._content import Format

# These are loaded and asked in this order, and the last takes any text.
_BINARY = ("_arrow:FORMATS", "_arrays:FORMATS", "_workbook:FORMATS", "_media:FORMATS")
_TEXT = ("_lines:FORMATS", "_json:FORMATS", "_delimited:FORMATS", "_lines:PLAIN_FORMATS")

_READABLE = "npy, npz, safetensors, IDX, Parquet, Arrow, CSV, TSV, JSON, JSON Lines or xlsx"
_PICKLE = re.compile(rb"\x80[\x02-\x05]|c\w[\w.]*\n\w+\n[pq(]|\([dl]p\d\n|PK.*/data\.pkl", re.S)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt", ".pth")
_OTHERS = {
    b"\x89HDF": "an HDF5 file",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook",
    b"PK\x03\x04": "a zip archive, which must be unpacked",
    b"%%MatrixMarket": "a Matrix Market file, which scipy.sparse.save_npz can convert",
    b"#Compressed Format": "a compressed count table, which count.seqs(compress=f) expands",
    b"%PDF": "a PDF",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"version https://git-lfs": "a Git LFS pointer, not the data",
}
# Read a line at a time, these would give a number that means nothing.
_SPANNING = re.compile(
    rb"LOCUS {3}|ID {3}\w+;|# STOCKHOLM|CLUSTAL |#NEXUS|@HD\tVN|##fileformat=VCF|HEADER {4}|<\?xml"
    rb"|(#.*\n|\s)*+@<TRIPOS>"
)


def format_of(source: Source, options: Options) -> Format:
    for form in _formats(_BINARY):
        if form.recognises(source, options):
            return form
    _require_text(source, options)
    return next(form for form in _formats(_TEXT) if form.recognises(source, options))


def known_suffixes() -> set[str]:
    return {suffix for form in _formats(_BINARY + _TEXT) for suffix in form.suffixes}


def _formats(families: tuple[str, ...]) -> Iterator[Format]:
    for module, name in (family.split(":") for family in families):
        yield from getattr(import_module(f"{__package__}.{module}"), name)


def _require_text(source: Source, options: Options) -> None:
    head = source.head
    if source.is_empty:
        raise InputError("it is empty, so there are no rows. Check the step that wrote it.")
    if _PICKLE.match(head) or source.suffix in _PICKLE_SUFFIXES:
        raise InputError(
            "this is a pickle, which is never opened, since loading one can run any code. If you "
            "trust it, load it in Python and save the array with numpy.save."
        )
    if head.startswith(b"\x89HDF") and (source.suffix == ".biom" or b"biom-format" in head):
        raise InputError(
            "this is a BIOM table in HDF5. Convert it to JSON first, with: "
            f"biom convert -i {source.name} -o table.json --to-json"
        )
    for magic, kind in _OTHERS.items():
        if head.startswith(magic):
            raise InputError(f"this is {kind}. Pass the data as {_READABLE}.")
    if _SPANNING.match(head) and not options.wants_text:
        raise InputError(
            "its records span several lines, in a format that diversa does not read. Convert it to "
            + message("FASTA, an SD file or a table. To score each line, pass {--kind:text}.")
        )
    text = source.text.sniffed(head)
    controls = len(re.findall(r"[\x00-\x08\x0e-\x19]", text))
    binary_name = source.suffix in (".npy", ".npz", ".safetensors", ".parquet", ".arrow", ".xlsx")
    if controls > 0.02 * len(text) or (binary_name and len(text) < 16):
        raise InputError(f"its format is unknown, or it is damaged. Pass the data as {_READABLE}.")
