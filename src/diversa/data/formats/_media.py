"""Files that are one sample each, as images and source files are. Picks are copied, or listed."""

import io
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from diversa._core._errors import InputError, message
from diversa.data._files import Files, Source, version_of
from diversa.data._reading import Options, Reading, listing, naming
from diversa.data.formats import _documents
from diversa.data.formats._content import Content, Entries, Format, Grid, Records
from diversa.data.formats._picks import Picks
from diversa.data.formats._registry import format_of
from diversa.kinds._base import Kind
from diversa.kinds._numbers import NUMBERS
from diversa.kinds._registry import file_kinds
from diversa.kinds.text._kind import TEXT

#: The column that holds the paths of the files.
FILE_NAME = "file_name"
LARGEST_FILE = 2**30
# Hugging Face's tables of what goes with the files in a folder, and their columns of paths.
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_PATH_COLUMNS = ("file_name", "file_names")
_ONE_TEXT = "each file is one text"


def read_file(path: str) -> bytes:
    """A file that cannot be had is empty, which is a damaged item like any other."""
    is_readable = os.path.isfile(path) and os.path.getsize(path) <= LARGEST_FILE
    return Path(path).read_bytes() if is_readable else b""


def _kind_of_file(source: Source) -> Kind | None:
    kinds = file_kinds()
    return next((k for k in kinds if source.suffix in k.suffixes or k.is_file(source.head)), None)


def _recognises(source: Source, _: Options) -> bool:
    return source.is_folder or _documents.is_document(source) or _kind_of_file(source) is not None


def _read(source: Source, reading: Reading) -> Entries:
    reading.unit = "{}"
    if not source.is_folder:
        return _one_file(source, reading)
    options, folder = reading.options, source.name
    paths = list(_walk(folder, "", {os.path.realpath(folder)}))
    kinds = file_kinds(options.kind) or file_kinds()
    by_kind = {k: [path for path in paths if path.lower().endswith(k.suffixes)] for k in kinds}
    kind, files = max(by_kind.items(), key=lambda entry: len(entry[1]))
    may_be_text = options.kind is None or options.kind.is_string
    if may_be_text and (options.kind or not files or _are_outnumbered(files, paths)):
        return _texts_in_folder(source, reading, paths)
    if not files:
        pattern = os.path.join(folder, "*")
        raise InputError(f"this is a folder with no {kind}. Pass its files, as in {pattern}")
    _note_others(reading, f"no {kind} by name", paths, files)
    return _in_folder(source, reading, kind, files, read_file)


def _one_file(source: Source, reading: Reading) -> Entries:
    kind = _kind_of_file(source) or TEXT
    fields = {"folder": os.path.basename(os.path.dirname(source.name)) or "."}
    if kind == TEXT:
        reading.note(_ONE_TEXT + ". For a text per line, name it .txt")
        reading.anatomy.are_documents = True

    def items() -> Iterator[tuple[str, Any, dict[str, Any]]]:
        item = _documents.whole_text(source.text) if kind == TEXT else read_file(source.path())
        yield "it", item, fields | {FILE_NAME: reading.name}

    return Entries(kind, items, are_files=True)


def _are_outnumbered(files: list[str], paths: list[str]) -> bool:
    """By texts that are not their captions, as the pictures in a folder of source code are."""
    texts = set(filter(_documents.is_named_as_text, paths))
    return len(texts) > len(files) < len(texts - set(_owners(texts, set(files))))


def _texts_in_folder(source: Source, reading: Reading, paths: list[str]) -> Entries:
    folder, options = source.name, reading.options
    texts = [p for p in paths if _documents.is_text(os.path.join(folder, p), options.encoding)]
    pattern = os.path.join(folder, "*")
    if not texts:
        raise InputError(
            f"this is a folder with no images or texts. Pass its files, as in {pattern}"
        )
    if not (options.wants_text or _documents.are_mostly_documents(folder, paths, texts)):
        question = "this is a folder with no images, and its files may hold rows. Pass its files, "
        question += "as in {pattern}, or {--kind:text} to take each file as one text."
        raise InputError(message(question, pattern=pattern))
    has_lines = all(path.lower().endswith(".txt") for path in texts)
    reading.note(_ONE_TEXT + f". For a text per line, pass {pattern}.txt" * has_lines)
    reading.anatomy.are_documents = True
    _note_others(reading, "binary", paths, texts)

    def text_in(path: str) -> str:
        with naming(os.path.relpath(path, folder)):
            return _documents.text_in(path, options.encoding)

    return _in_folder(source, reading, TEXT, texts, text_in)


def _note_others(reading: Reading, why: str, paths: list[str], files: list[str]) -> None:
    if others := sorted(set(paths) - set(files)):
        reading.note(f"passed over, as {why}: {listing(others, 4)} ({len(others):,} in all)")


def _in_folder(
    source: Source, reading: Reading, kind: Kind, files: list[str], read: Callable[[str], Any]
) -> Entries:
    def items() -> Iterator[tuple[str, Any, dict[str, Any]]]:
        for number, path in enumerate(files):
            reading.done = number / len(files)
            folder = path.split(os.sep)[0] if os.sep in path else "."
            whole_path = os.path.join(source.name, path)
            source.versions.setdefault(path, version_of(whole_path))
            yield path, read(whole_path), {"folder": folder, FILE_NAME: path}

    return Entries(kind, items, are_files=True)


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
                "samples. Choose a folder outside it."
            )
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(name + " exists, and is not an empty folder. Name a new folder.")
    if not target.parent.is_dir():
        raise InputError(name + ": its folder does not exist. Create it first.")


def write_folder(picks: Picks, inputs: Sequence[str], output: str) -> None:
    """Below the folder that all inputs share, so that no two copies have one name."""
    inputs = list(map(os.path.abspath, inputs))
    root = os.path.commonpath([p if os.path.isdir(p) else os.path.dirname(p) for p in inputs])
    chosen = set(map(os.path.abspath, _paths(picks)))
    if any(reading.anatomy.are_documents for reading in picks.readings.values()):
        # a.h is a sample, and no side file of a.c.
        samples, tables, owners = chosen, set[str](), dict[str, set[str]]()
    else:
        samples, tables, owners = _images_and_side_files(picks, inputs, root)
    target = Path(os.path.realpath(output))
    temporary = target.with_name(f".{os.urandom(8).hex()}.part")

    def save(path: str, content: bytes) -> None:
        copy = temporary / os.path.relpath(path, root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)

    temporary.mkdir()
    try:
        for path in sorted(tables):
            if content := _cut_metadata(path, samples, chosen):
                save(path, content)
        for path in sorted(chosen | {path for path in owners if owners[path] & chosen}):
            with naming(path):
                content = Path(path).read_bytes()
            save(path, content)
        if target.exists():
            shutil.copymode(target, temporary)
            target.rmdir()  # it is empty, and Windows renames onto no folder
        temporary.rename(target)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _images_and_side_files(
    picks: Picks, inputs: Sequence[str], root: str
) -> tuple[set[str], set[str], dict[str, set[str]]]:
    """All images, the tables of their metadata, and the images that each side file goes with."""
    inside, around = _neighbours(inputs, root)
    suffixes = tuple(suffix for kind in file_kinds() for suffix in kind.suffixes)
    samples = {path for path in inside | around if path.lower().endswith(suffixes)}
    samples |= set(filter(os.path.isfile, inputs))
    others = (inside | around) - samples
    tables = {path for path in others if os.path.basename(path).lower() in _METADATA}
    owners = _owners(others - tables, samples)
    if strays := sorted(os.path.relpath(p, root) for p in (inside & others) - tables - set(owners)):
        picks.notes.append(f"not copied, since they go with no one image: {listing(strays)}")
    return samples, tables, owners


def _neighbours(inputs: Sequence[str], root: str) -> tuple[set[str], set[str]]:
    """The files in the input folders, and those in the folders from each input up to the root."""
    inside = set()
    for folder in filter(os.path.isdir, inputs):
        inside |= {os.path.join(folder, p) for p in _walk(folder, "", {os.path.realpath(folder)})}
    parents = {Path(path).parent for path in inputs}
    above = {folder for p in parents for folder in (p, *p.parents) if folder.is_relative_to(root)}
    around = {str(path) for folder in above for path in folder.iterdir() if path.is_file()}
    return inside, around


def _owners(others: set[str], samples: set[str]) -> dict[str, set[str]]:
    """The samples that each caption or annotation is named after, in the most similar folder.

    So ``a.txt``, ``a.png.json`` and ``labels/a.txt`` all go with ``a.png``.
    """
    by_name: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for sample in samples:
        folder, name = os.path.split(sample)
        by_name[name][folder].add(sample)
        by_name[os.path.splitext(name)[0]][folder].add(sample)
    owners = {}
    for path in others:
        folder, name = os.path.split(path)
        while name not in by_name and "." in name:
            name = name.rpartition(".")[0]
        if namesakes := by_name.get(name):
            nearest = [folder] if folder in namesakes else _most_similar(folder, [*namesakes])
            owners[path] = {sample for near in nearest for sample in namesakes[near]}
    return owners


def _most_similar(folder: str, folders: list[str]) -> list[str]:
    steps = set(folder.split(os.sep))
    distances = {other: len(steps ^ set(other.split(os.sep))) for other in folders}
    least = min(distances.values())
    return [other for other in folders if distances[other] == least]


def _cut_metadata(path: str, samples: set[str], chosen: set[str]) -> bytes:
    """The table with the rows of the chosen files, or nothing if it has none of them."""
    files, kept, names_any = Files([path]), [], False
    reading = Reading(path, options=Options(header=True, kind=NUMBERS, holds_labels=True))
    with naming(path):
        source = files.source(0, None)
        form = format_of(source, reading.options)
        for place, record in _records(form.read(source, reading), reading):
            named = _named_files(record, os.path.dirname(path))
            names_any |= not named.isdisjoint(samples)
            if named & chosen and (lacking := named - chosen):
                raise InputError(
                    f"{reading.place(place)} names several files, and {min(lacking)} is not among "
                    "the chosen. End the output's name in .txt for a list of the paths."
                )
            if named & chosen:
                kept.append((reading, place))
        if not names_any:
            raise InputError(
                "it cannot be cut to the chosen images. Give it a column file_name with their "
                "paths from its folder, or end the output's name in .txt for a list of the paths."
            )
    content = io.BytesIO()
    if kept:
        form.write(Picks(files, [reading], kept, path), content)
    return content.getvalue()


def _records(content: Content, reading: Reading) -> Iterator[tuple[int, Any]]:
    if isinstance(content, Records):
        yield from (row for row in content.rows() if isinstance(row.cells, dict))
    elif isinstance(content, Grid):
        rows = (row for row in content.rows() if any(row.cells))
        if header := next(rows, None):
            reading.anatomy.heading.append(header.place)
            for place, cells in rows:
                yield place, dict(zip(map(str, header.cells), cells, strict=False))


def _named_files(record: dict[str, Any], folder: str) -> set[str]:
    cells = [cell for name, cell in record.items() if name.endswith(_PATH_COLUMNS) and cell]
    paths = (path for cell in cells for path in (cell if isinstance(cell, list) else [cell]))
    return {os.path.normpath(os.path.join(folder, str(p).replace("\\", "/"))) for p in paths}


def _paths(picks: Picks) -> list[str]:
    picks.parts(_check_unchanged)
    places = ((picks.readings[shard].name, place) for shard, place in picks.rows)
    return [os.path.join(path, place) if os.path.isdir(path) else path for path, place in places]


def _check_unchanged(source: Source, _: Reading, places: Any) -> None:
    for place in sorted(source.versions.keys() & places.tolist()):
        if version_of(os.path.join(source.name, place)) != source.versions[place]:
            raise InputError(f"{place} has changed or moved since it was read. Read it again.")


FILES = Format("whole files", (".txt",), _recognises, _read, _write_paths)
FORMATS = (FILES,)
