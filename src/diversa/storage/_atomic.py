"""Write a file so that a crash or a full disk leaves either the old one or the whole new one."""

import io
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeAlias

from diversa._core._errors import InputError, Message

FilePath: TypeAlias = "str | os.PathLike[str]"


class WriteError(OSError, InputError):  # in this order, or Dask cannot send it between processes
    """The system refused a write. ``errno`` and ``strerror`` say why."""

    def __str__(self) -> str:
        return str(self.args[0])


class WritePermissionError(WriteError, PermissionError):
    """A WriteError for callers that catch PermissionError."""


@contextmanager
def writing(name: FilePath) -> Iterator[None]:
    """Restate what the system refuses, such as a full disk. ``name`` may be a Message."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or str(error)
        subject = name if isinstance(name, str) else os.fspath(name)
        kind = WritePermissionError if isinstance(error, PermissionError) else WriteError
        restated = kind(subject + f" cannot be written: {reason}. Check its folder and its disk.")
        restated.errno, restated.strerror = error.errno, reason
        raise restated from None


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A new file, which takes the place of ``path`` once it is whole. Raises WriteError."""
    with replacing_together([path]) as (file,):
        yield file


@contextmanager
def replacing_together(paths: Sequence[FilePath]) -> Iterator[list[BinaryIO]]:
    """As ``replacing``, for several files. No file takes its place until all are on the disk."""
    with writing(paths[0]), ExitStack() as stack:
        targets = [_target(path, str(path)) for path in paths]
        temporaries = [stack.enter_context(_temporary_name(target)) for target in targets]
        with ExitStack() as open_files:
            yield [
                open_files.enter_context(_synced_file(temporary, target))
                for temporary, target in zip(temporaries, targets, strict=True)
            ]
        for temporary, target in zip(temporaries, targets, strict=True):
            os.replace(temporary, target)


@contextmanager
def replacing_in_folder(folder: str, paths: Sequence[str]) -> Iterator[list[str]]:
    """Hidden paths to write these files of a folder at. They move in once all are whole."""
    is_new = not os.path.exists(folder)
    # An existing folder may be a mount point, so it is filled from inside and never replaced.
    target = os.path.realpath(folder)
    hidden = _hidden_name(os.path.dirname(target) if is_new else target)
    staged = [os.path.join(hidden, os.path.relpath(path, folder)) for path in paths]
    try:
        with writing(folder):
            for path in staged:
                os.makedirs(os.path.dirname(path), exist_ok=True)
            yield staged
            if is_new:
                os.rename(hidden, target)
                return
            # Files of an earlier run go first, or a mix of two runs would look complete.
            for path in filter(os.path.lexists, paths):
                os.remove(path)
            for temporary, path in zip(staged, paths, strict=True):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.rename(temporary, path)
    finally:
        shutil.rmtree(hidden, ignore_errors=True)


@contextmanager
def checked_writes(file: IO[bytes]) -> Iterator[BinaryIO]:
    """Wrap an open file so that a failed write raises at the end, even if a library hid it."""
    raw = _CheckedFile(file.fileno(), "w", closefd=False)
    with io.BufferedWriter(raw) as buffered:
        yield buffered
    if raw.failure is not None:
        raise raw.failure


class _CheckedFile(io.FileIO):
    #: Kept, since a library may swallow it, as many do while they close a file.
    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise

    def fileno(self) -> int:
        # Given a descriptor, NumPy writes through C's stdio, and ignores a failed last flush.
        raise io.UnsupportedOperation("this file is written only through write()")


def check_destination(
    path: str, inputs: Sequence[str], suffixes: Sequence[str] = (), flag: str = "-o"
) -> None:
    """Refuse an output that cannot be written. Call it before the work, so that none is lost."""
    name = _named(path, flag)
    if suffixes and Path(path).suffix.lower() not in suffixes:
        raise InputError(name + f": end the name in one of {', '.join(suffixes)}.")
    check_distinct(path, inputs, flag)
    # Permissions do not show a read-only mount, a quota or a full disk. Only writing does.
    with writing(name), _temporary_name(_target(path, name)) as trial, open(trial, "xb") as file:
        file.write(b"\0")


def check_distinct(path: str, inputs: Sequence[str], flag: str = "-o") -> None:
    """Refuse an output that would overwrite an input."""
    if not os.path.exists(path):
        return
    if any(os.path.exists(other) and os.path.samefile(path, other) for other in inputs):
        raise InputError(_named(path, flag) + " is one of the inputs. Choose another name.")


def check_apart(path: str, flag: str, other: str, other_flag: str) -> None:
    """Refuse two outputs of one command that are the same file."""
    if os.path.realpath(path) == os.path.realpath(other):
        raise InputError(_named(path, flag) + f" is the file of {other_flag}. Choose another name.")


def _named(path: str, flag: str) -> Message:
    """The path for a message. The command's wording has the option before it."""
    return Message(str(path), f"{flag} {path}")


def _target(path: FilePath, name: str) -> str:
    """The file to replace. A link is written through, and stays."""
    target = os.path.realpath(path)
    if not os.path.isdir(os.path.dirname(target)):
        raise InputError(name + " cannot be written: its folder does not exist. Create it first.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(name + " is not a file. Pass the name of a file.")
    with suppress(FileNotFoundError):
        os.stat(target)  # fails for a name that is too long, or a link in a loop
    return target


def _hidden_name(folder: str) -> str:
    return os.path.join(folder, f".{os.urandom(8).hex()}.part")


@contextmanager
def _temporary_name(target: str) -> Iterator[str]:
    """A temporary name beside the target. A file that still has it at the end is removed."""
    temporary = _hidden_name(os.path.dirname(target))
    try:
        yield temporary
    finally:
        with suppress(OSError):
            os.remove(temporary)


@contextmanager
def _synced_file(temporary: str, target: str) -> Iterator[BinaryIO]:
    with open(temporary, "xb", buffering=0) as file:
        with suppress(OSError):
            os.chmod(temporary, os.stat(target).st_mode)
        with checked_writes(file) as checked:
            yield checked
        os.fsync(file.fileno())
