"""Write chosen rows, with all their columns, in the format that they were read from."""

import glob
import gzip
import os
import shutil
import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, pairwise, takewhile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from diversa._core._arrays import Array
from diversa._core._errors import InputError, Message
from diversa.data._files import Files, Source, suffix_of
from diversa.data._locations import concealed, file_name, is_url
from diversa.data._reading import Options, Reading, listing, name_of, naming
from diversa.data.formats import _arrow, _media
from diversa.data.formats._content import Format
from diversa.data.formats._picks import Picks, positions_by_shard
from diversa.data.formats._registry import format_of, known_suffixes
from diversa.data.tables._table import Table
from diversa.kinds._registry import file_kinds
from diversa.storage._atomic import (
    check_destination,
    check_distinct,
    checked_writes,
    replacing,
    replacing_in_folder,
    writing,
)

# These promise formats that are never written.
_OTHER_SUFFIXES = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".mol", ".h5", ".hdf5", ".pkl", ".pickle", ".pt", ".pth"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".pdf"),
    *(suffix for kind in file_kinds() for suffix in kind.suffixes),
)


class Chosen(NamedTuple):
    """Rows of a table that was read to the end, in the order in which they are to be written."""

    table: Table
    #: How each of its files was read.
    readings: list[Reading]
    rows: Array
    #: The rows that are no samples.
    empty: Array

    def picks(self, output: str) -> Picks:
        places, empty = (map(self.table.place, rows.data) for rows in (self.rows, self.empty))
        return Picks(self.table.files, self.readings, places, output, empty)

    def by_shard(self) -> dict[int, "Chosen"]:
        """For each file that has rows, chosen or not."""
        starts, readings = self._starts(), {r.shard: r for r in reversed(self.readings)}

        def split(rows: Array) -> dict[int, Array]:
            positions = positions_by_shard(np.searchsorted(starts, rows, side="right") - 1)
            return {shard: rows[at] for shard, at in positions.items()}

        rows, empty, none = split(self.rows), split(self.empty), self.rows[:0]
        return {
            shard: Chosen(
                self.table, [readings[shard]], rows.get(shard, none), empty.get(shard, none)
            )
            for shard, (start, end) in enumerate(pairwise(starts))
            if end > start
        }

    def order_in(self, output: str, options: Options) -> Array:
        """The order in which the rows are read back, which from a folder is by the files' names."""
        files = self.table.files
        if not is_for_shards(files, options, output):
            return np.arange(len(self.rows))
        ranks = np.argsort(np.argsort(shard_outputs(files.paths, output)))
        shards = np.searchsorted(self._starts(), self.rows, side="right") - 1
        return np.argsort(ranks[shards], kind="stable")

    def _starts(self) -> list[int]:
        """Each file's first row, and then the number of all rows."""
        assert self.table.known_size is not None
        table, every = self.table, range(self.table.known_size)
        shards = range(len(table.files.paths) + 1)
        return [bisect_left(every, s, key=lambda row: table.place(row)[0].shard) for s in shards]


def write_rows(files: Files, options: Options, chosen: Chosen | None, output: str) -> list[str]:
    """Write to an output that was checked, and return notes. None stands for files of no rows."""
    shards = chosen.by_shard() if chosen else {}
    with writing(_named(output)):
        if not is_for_shards(files, options, output):
            if chosen:  # files without rows have no heading to give
                chosen = chosen._replace(readings=[s.readings[0] for s in shards.values()])
            return _write(files, range(len(files.paths)), options, chosen, output)
        notes = []
        with replacing_in_folder(output, shard_outputs(files.paths, output)) as paths:
            for shard, path in enumerate(paths):
                notes += _write(files, [shard], options, shards.get(shard), path)
            files.check_unchanged()
    return list(dict.fromkeys(notes))


def check_output(files: Files, options: Options, output: str, inputs: Sequence[str]) -> None:
    """Refuse an output that will not do, or is among ``inputs``. It is cheap."""
    files.check_unchanged()
    if output in ("", "-"):
        raise InputError(f"the output must be a file, not {output!r}. Pass the name of one.")
    if is_for_shards(files, options, output):
        for shard, path in enumerate(shard_outputs(files.paths, output, inputs)):
            _common_format(files, [shard], options, path)
        return
    check_distinct(output, inputs)
    form = _common_format(files, range(len(files.paths)), options, output)
    suffix, name = suffix_of(output), _named(output)
    is_promise = suffix in known_suffixes() or suffix in _OTHER_SUFFIXES
    if form and _is_for_copies(form, output):
        if is_promise or output.lower().endswith(".gz"):
            raise InputError(
                name + f": the input is {form.name}. Name a new folder for their copies, "
                "or a .txt file for their paths."
            )
        with writing(name):
            _media.check_folder(files.paths, output, name)
    elif (
        form
        and is_promise
        and suffix not in form.suffixes
        and not _is_namesake(files.paths, output)
    ):
        raise InputError(
            name + f": the rows are written as they were read, as {form.name}. "
            f"End the name in {' or '.join(form.suffixes)}."
        )
    elif output.endswith(os.sep):
        raise InputError(name + " is not a file. Pass the name of a file.")
    else:
        check_destination(output, files.paths)


def is_for_shards(files: Files, options: Options, output: str) -> bool:
    """Whether the output is a folder that gets a file for each of the input's."""
    is_folder = output.endswith(("/", os.sep)) or os.path.isdir(output)
    if not (is_folder or (len(files.paths) > 1 and not Path(output).suffix)):
        return False
    with naming(name_of(files.paths[0])):
        return not _media.FILES.recognises(files.source(0, options.encoding), options)


def embeddings_beside(output: str) -> str:
    """Where the vectors of an output's rows go."""
    if output.endswith(("/", os.sep)) or os.path.isdir(output):
        name = os.path.normpath(output)
        stem = os.path.abspath(name) if os.path.basename(name) in (".", "..") else name
    else:
        stem = os.path.splitext(output[:-3] if output.lower().endswith(".gz") else output)[0]
    return stem + ".embeddings.npz"


def shard_outputs(paths: Sequence[str], folder: str, others: Sequence[str] = ()) -> list[str]:
    """Each input's path in the folder, below the folder that all inputs share. None is fetched.

    It refuses a folder that cannot be written, that holds any other file, or where an input or
    one of the ``others`` would be replaced. ``replacing_in_folder`` then makes the folders.
    """
    name, steps = _named(concealed(folder)), [_steps(path) for path in paths]
    is_local = os.path.isfile(paths[0]) or os.path.isdir(paths[0])
    if is_local and _media.FILES.recognises(Source(paths[0]), Options()):
        raise InputError(name + ": whole files are copied, and not as shards. Work on one machine.")
    # Folders such as year=2024 stand for columns, so they stay even if all inputs share them.
    above = [
        own[: -1 - len(getattr(p, "partition_keys", ()))]
        for p, own in zip(paths, steps, strict=True)
    ]
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*above, strict=False))))
    outputs = [os.path.join(folder, *own[shared:]) for own in steps]
    if repeated := [output for output, times in Counter(outputs).items() if times > 1]:
        raise InputError(
            name + f": several inputs would be written to {repeated[0]}. Pass each file once, "
            "under a name of its own, or write one file."
        )
    with writing(name):
        _check_folder(folder, outputs, [*paths, *others], name)
    return outputs


def _steps(path: str) -> list[str]:
    """The names that lead to a file: folders, and for a URL the host and any archive."""
    if path == "-" or hasattr(path, "table"):
        raise InputError(f"{name_of(path)} has no name for a file in a folder. Write one file.")
    if not is_url(path):
        return list(Path(os.path.abspath(path)).parts[1:])
    links = [link for link in reversed(concealed(path).split("::")) if "://" in link]
    places = "/".join(file_name(link).partition("://")[2] for link in links)
    return [step for step in places.split("/") if step not in ("", ".", "..")]


def _check_folder(folder: str, outputs: list[str], inputs: Sequence[str], name: Message) -> None:
    if not os.path.isdir(folder):
        if os.path.lexists(path := folder.rstrip("/" + os.sep)):
            raise InputError(name + " is a file, and the shards need a folder. Name a new one.")
        check_destination(path, ())
        return
    read = {(s.st_dev, s.st_ino) for s in map(os.stat, filter(os.path.exists, inputs))}
    for output in filter(os.path.exists, outputs):
        if ((status := os.stat(output)).st_dev, status.st_ino) in read:
            raise InputError(name + f": {output} is one of the inputs. Name a new folder.")
    # As a reader's pattern would, this passes over hidden files.
    present = glob.iglob("**", root_dir=folder, recursive=True)
    own = {os.path.relpath(output, folder) for output in outputs}
    strays = (p for p in present if (p in own) == os.path.isdir(os.path.join(folder, p)))
    if some := sorted(islice(strays, 3)):
        raise InputError(
            name + f" holds other files, such as {listing(some)}, which would be taken for "
            "shards. Name a new or an empty folder."
        )
    check_destination(os.path.join(folder, ".trial"), ())


def _write(
    files: Files, shards: Sequence[int], options: Options, chosen: Chosen | None, output: str
) -> list[str]:
    form = _common_format(files, shards, chosen.readings[0].options if chosen else options, output)
    is_packed = output.lower().endswith(".gz")
    if _is_namesake([files.paths[shard] for shard in shards], output):
        is_packed |= files.source(shards[0], options.encoding).gzipped
    if chosen is None or form is None:
        with _file(output, is_packed) as file:
            _write_no_rows(files, shards, options, output, file)
        return []
    picks = chosen.picks(output)
    if _is_for_copies(form, output):
        _media.write_folder(picks, files.paths, output)
    else:
        with _file(output, is_packed) as file:
            form.write(picks, file)
            files.check_unchanged()
    return list(dict.fromkeys(picks.notes))


def _write_no_rows(
    files: Files, shards: Sequence[int], options: Options, output: str, file: IO[bytes]
) -> None:
    """A file without rows is its own copy."""
    sources = (files.source(shard, options.encoding) for shard in shards)
    if (source := next((source for source in sources if not source.is_empty), None)) is None:
        return
    if source.table is not None:
        _arrow.write_table(source.table, suffix_of(output), file)
        return
    with source.open() as original:
        shutil.copyfileobj(original, file)


def _common_format(
    files: Files, shards: Sequence[int], options: Options, output: str
) -> Format | None:
    """None if the files have no bytes to tell it by."""
    common, first = None, ""
    for shard in shards:
        with naming(name := name_of(files.paths[shard])):
            if (source := files.source(shard, options.encoding)).is_empty:
                continue
            form = format_of(source, options)
            form.check_writable(source, options, suffix_of(output))
        if common is None:
            common, first = form, name
        suffixes = tuple(suffix for suffix in common.suffixes if suffix in form.suffixes)
        if form.write is not common.write or not suffixes:
            raise InputError(
                f"{name} is {form.name}, but {first} is {common.name}, so their rows cannot "
                "share a file. Save them in one format, or select from each alone."
            )
        common = common._replace(suffixes=suffixes)
    return common


def _named(output: str) -> Message:
    return Message(output, f"-o {output}")


def _is_namesake(paths: Sequence[str], output: str) -> bool:
    """A shard keeps its name and its compression, whatever that name promises."""
    return [os.path.basename(file_name(path)) for path in paths] == [os.path.basename(output)]


def _is_for_copies(form: Format, output: str) -> bool:
    return form.write is _media.FILES.write and suffix_of(output) != ".txt"


@contextmanager
def _file(output: str, is_packed: bool) -> Iterator[IO[bytes]]:
    with replacing(output) as file:
        if not is_packed:
            yield file
            return
        # Zip archives seek back as they are written, which a gzip stream cannot.
        with tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(output))) as plain:
            with checked_writes(plain) as checked:
                yield checked
            plain.seek(0)
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                shutil.copyfileobj(plain, packed)
