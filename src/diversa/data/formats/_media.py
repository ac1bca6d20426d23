"""Files that are one sample each, such as images. Picks are copied, or their paths are listed."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from diversa._core._errors import InputError
from diversa.data._reading import Options, Reading, listing, naming
from diversa.data._source import Source
from diversa.data.formats._content import Entries, Format
from diversa.data.formats._picks import Picks
from diversa.kinds._base import Kind
from diversa.kinds._registry import file_kinds

_LARGEST_FILE = 2**30


def read_file(path: str) -> bytes:
    """A file that cannot be had is empty, which is a damaged item like any other."""
    is_readable = os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_FILE
    return Path(path).read_bytes() if is_readable else b""


def _kind_of_file(source: Source) -> Kind | None:
    kinds = file_kinds()
    return next((k for k in kinds if source.suffix in k.suffixes or k.is_file(source.head)), None)


def _recognises(source: Source, _: Options) -> bool:
    return source.is_folder or _kind_of_file(source) is not None


def _read(source: Source, reading: Reading) -> Entries:
    reading.unit = "{}"
    if not source.is_folder and (kind := _kind_of_file(source)):
        fields = {"folder": os.path.basename(os.path.dirname(source.name)) or "."}
        return Entries(kind, lambda: iter([("it", read_file(source.path()), fields)]))
    paths = list(_walk(source.name, "", {os.path.realpath(source.name)}))
    kinds = file_kinds(reading.options.kind) or file_kinds()
    by_kind = {k: [path for path in paths if path.lower().endswith(k.suffixes)] for k in kinds}
    kind, files = max(by_kind.items(), key=lambda entry: len(entry[1]))
    if not files:
        pattern = os.path.join(source.name, "*")
        raise InputError(f"this is a folder with no {kind}. Pass its files, as in {pattern}")
    if others := [path for path in paths if not path.lower().endswith(kind.suffixes)]:
        names = listing(others, 4)
        reading.note(f"passed over, as no {kind} by name: {names} ({len(others):,} in all)")

    def items() -> Iterator[tuple[str, bytes, dict[str, Any]]]:
        for number, path in enumerate(files):
            reading.done = number / len(files)
            folder = path.split(os.sep)[0] if os.sep in path else "."
            yield path, read_file(os.path.join(source.name, path)), {"folder": folder}

    return Entries(kind, items)


def _walk(root: str, inner: str, above: set[str]) -> Iterator[str]:
    """The paths from the root, sorted. Hidden files and folders are passed over."""
    try:
        entries = sorted(os.scandir(os.path.join(root, inner)), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"its folder {inner!r} cannot be listed: {error.strerror}.") from None
    for entry in entries:
        path = os.path.join(inner, entry.name)
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if not entry.is_dir():
            yield path
        elif (real := os.path.realpath(entry.path)) not in above:  # a link may lead in a circle
            yield from _walk(root, path, above | {real})


def _write_paths(picks: Picks, file: IO[bytes]) -> None:
    for path in _paths(picks):
        if "\n" in path or "\r" in path:
            raise InputError(f"{path!r} has a line break in its name. Rename it, or pass a folder.")
        file.write(os.fsencode(path) + b"\n")


def check_folder(inputs: Sequence[str], output: str, name: str) -> None:
    target = Path(os.path.realpath(output))
    for path in inputs:
        if not os.path.isfile(path) and not os.path.isdir(path):
            raise InputError(f"{path} is no local file, so it cannot be copied. Save it first.")
        if os.path.isdir(path) and target.is_relative_to(os.path.realpath(path)):
            raise InputError(
                name + f" lies inside the input {path}, where the copies would count as more "
                "images. Choose a folder outside it."
            )
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(name + " exists, and is not an empty folder. Name a new folder.")
    if not target.parent.is_dir():
        raise InputError(name + ": its folder does not exist. Create it first.")


def write_folder(picks: Picks, inputs: Sequence[str], output: str) -> None:
    """Below the folder that all inputs share, so that no two copies have one name."""
    paths = map(os.path.abspath, inputs)
    root = os.path.commonpath([p if os.path.isdir(p) else os.path.dirname(p) for p in paths])
    target = Path(os.path.realpath(output))
    temporary = target.with_name(f".{os.urandom(8).hex()}.part")
    temporary.mkdir()
    try:
        for path in _paths(picks):
            copy = temporary / os.path.relpath(path, root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with naming(path):
                content = Path(path).read_bytes()
            copy.write_bytes(content)
        if target.exists():
            shutil.copymode(target, temporary)
            target.rmdir()  # it is empty, and Windows renames onto no folder
        temporary.rename(target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _paths(picks: Picks) -> list[str]:
    places = ((picks.readings[shard].name, place) for shard, place in picks.rows)
    return [os.path.join(path, place) if os.path.isdir(path) else path for path, place in places]


FILES = Format("image files", (".txt",), _recognises, _read, _write_paths)
FORMATS = (FILES,)
