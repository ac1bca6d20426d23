"""Files that are one text each, such as source code, and how they are told from files of rows."""

import codecs
import os
from collections.abc import Sequence

from diversa.data._files import Source, suffix_of
from diversa.data._text import MARK, Decoded
from diversa.data.formats._registry import known_suffixes

#: Of source code and markup, whose lines are no samples.
SOURCE_SUFFIXES = (
    *(".py", ".pyi", ".pyx", ".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".cu", ".cs", ".go", ".rs"),
    *(".java", ".kt", ".scala", ".swift", ".m", ".dart", ".zig", ".js", ".jsx", ".mjs", ".ts"),
    *(".tsx", ".vue", ".rb", ".php", ".pl", ".lua", ".r", ".jl", ".hs", ".ml", ".ex", ".erl"),
    *(".clj", ".lean", ".f", ".f90", ".sol", ".sh", ".ps1", ".sql", ".css", ".scss"),
    *(".md", ".mdx", ".rst", ".tex", ".html", ".htm", ".toml", ".yaml", ".yml"),
)
_BYTES_LOOKED_AT = 8000
# So many lines, with a smaller share of blank and indented ones, are rows.
_MANY_LINES, _LAID_OUT = 100, 0.02


def is_document(source: Source) -> bool:
    """By its name, unless it is plainly a line per text: train.cs may be Czech, and not C#."""
    if source.suffix not in SOURCE_SUFFIXES:
        return False
    lines = source.head.splitlines()
    laid_out = sum(not line[:1].strip() for line in lines)
    return len(lines) < _MANY_LINES or laid_out >= _LAID_OUT * len(lines)


def is_named_as_text(path: str) -> bool:
    """In a folder, a .txt file is a document too."""
    return path.lower().endswith((*SOURCE_SUFFIXES, ".txt"))


def is_text(path: str, encoding: str | None) -> bool:
    """Whether it is a regular file with no NUL near its start, which is how git tells."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        head = file.read(_BYTES_LOOKED_AT)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    return "\0" not in head.decode(encoding or "utf-8", "replace")


def are_mostly_documents(folder: str, paths: Sequence[str], texts: Sequence[str]) -> bool:
    """By their number and by their bytes, since a dataset's shards come with a README or two."""
    of_rows = known_suffixes()
    candidates = {*texts, *(path for path in paths if suffix_of(path) in of_rows)}
    sizes: dict[bool, list[int]] = {True: [], False: []}
    for path in candidates:
        if os.path.isfile(whole_path := os.path.join(folder, path)):
            sizes[is_named_as_text(path)].append(os.path.getsize(whole_path))
    return len(sizes[True]) > len(sizes[False]) and sum(sizes[True]) > sum(sizes[False])


def text_in(path: str, encoding: str | None) -> str:
    return whole_text(Decoded(lambda: open(path, "rb"), encoding))


def whole_text(text: Decoded) -> str:
    return "".join(text.blocks()).lstrip(MARK)
