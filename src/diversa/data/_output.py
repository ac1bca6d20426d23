"""Write chosen rows, with all their columns, in the format that they were read from."""

import gzip
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from diversa._core._errors import InputError, Message
from diversa.data._files import Files, suffix_of
from diversa.data._reading import NoRows, Options, name_of, naming
from diversa.data.formats import _media
from diversa.data.formats._content import Format
from diversa.data.formats._picks import Pick, Picks
from diversa.data.formats._registry import format_of, known_suffixes
from diversa.kinds._registry import file_kinds
from diversa.storage._atomic import check_destination, checked_writes, replacing, writing

# These promise formats that are never written.
_OTHER_SUFFIXES = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".mol", ".h5", ".hdf5", ".pkl", ".pickle", ".pt", ".pth"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".pdf"),
    *(suffix for kind in file_kinds() for suffix in kind.suffixes),
)


def write_picks(
    files: Files, rows: Sequence[Pick], output: str, empty: Iterable[Pick]
) -> list[str]:
    """Write the rows in this order, and return notes for the user."""
    if not rows:
        raise InputError(_named(output) + ": no rows were chosen, so there is nothing to write.")
    picks = Picks(files, rows, suffix_of(output), empty)
    form = output_format(files, picks.first.options, output)
    with writing(_named(output)):
        if _is_folder(form, output):
            _media.write_folder(picks, files.paths, output)
        else:
            with _file(output) as file:
                form.write(picks, file)
    return list(dict.fromkeys(picks.notes))


def output_format(files: Files, options: Options, output: str) -> Format:
    """It refuses an output that will not do, and is cheap enough to call before the slow work."""
    files.check_unchanged()
    form, suffix, name = _common_format(files, options, output), suffix_of(output), _named(output)
    is_promise = suffix in known_suffixes() or suffix in _OTHER_SUFFIXES
    if output in ("", "-"):
        raise InputError(f"the output must be a file, not {output!r}. Pass the name of one.")
    if _is_folder(form, output):
        if is_promise or output.lower().endswith(".gz"):
            raise InputError(
                name + f": the input is {form.name}. Name a new folder for their copies, "
                "or a .txt file for their paths."
            )
        with writing(name):
            _media.check_folder(files.paths, output, name)
    elif is_promise and suffix not in form.suffixes:
        raise InputError(
            name + f": the rows are written as they were read, as {form.name}. "
            f"End the name in {' or '.join(form.suffixes)}."
        )
    elif output.endswith(os.sep):
        raise InputError(name + " is not a file. Pass the name of a file.")
    else:
        check_destination(output, files.paths)
    return form


def _common_format(files: Files, options: Options, output: str) -> Format:
    common, first = None, ""
    for shard, name in enumerate(map(name_of, files.paths)):
        with naming(name):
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
    if common is None:
        raise InputError(f"{name_of(files.paths[0])}: {NoRows()}")
    return common


def _named(output: str) -> Message:
    return Message(output, f"-o {output}")


def _is_folder(form: Format, output: str) -> bool:
    return form.write is _media.FILES.write and suffix_of(output) != ".txt"


@contextmanager
def _file(output: str) -> Iterator[IO[bytes]]:
    with replacing(output) as file:
        if not output.lower().endswith(".gz"):
            yield file
            return
        # Zip archives seek back as they are written, which a gzip stream cannot.
        with tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(output))) as plain:
            with checked_writes(plain) as checked:
                yield checked
            plain.seek(0)
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                shutil.copyfileobj(plain, packed)
