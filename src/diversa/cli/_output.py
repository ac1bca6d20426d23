"""Results go to standard output. Notes, progress and errors go to standard error."""

import json
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TextIO

import typer

from diversa._errors import InputError, MissingPackage
from diversa._messages import for_command, message_of
from diversa._printing import Table
from diversa.cli import _progress_display


@contextmanager
def running() -> Iterator[None]:
    """Show progress and warnings, and turn bad input into one message and exit status 2."""
    try:
        with warnings.catch_warnings(record=True) as caught, _progress_display.shown():
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("always", RuntimeWarning)
            yield
    except (InputError, MemoryError, MissingPackage) as error:
        message = message_of(error).command
        if isinstance(error, MemoryError):
            message = "the job ran out of memory. Score a sample of the rows."
        note(f"error: {message}")
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        note("stopped")
        raise typer.Exit(130) from None
    raised = [warning.message for warning in caught if isinstance(warning.message, Warning)]
    for message in dict.fromkeys(message_of(warning).command for warning in raised):
        note(f"warning: {message}")


def note(message: str) -> None:
    """A note that cannot be shown is no reason to lose the result."""
    if sys.stderr is None:
        return
    try:
        print(_plain(for_command(message), sys.stderr), file=sys.stderr, flush=True)
    except OSError:
        _abandon(sys.stderr)


def notes(messages: Iterable[str]) -> None:
    for message in messages:
        note(message)


def fail(reason: str) -> NoReturn:
    """A gate was not passed."""
    note(f"failed: {reason}")
    raise typer.Exit(1)


def say(message: str = "") -> None:
    _write(_plain(for_command(message), sys.stdout) + "\n")


def print_json(result: dict[str, Any]) -> None:
    _write(json.dumps(result, allow_nan=False) + "\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Headed columns after the first are numbers. No cell is ever cut to fit."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    table = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, heading in enumerate(headings):
        table.add_column(
            Text(_plain(heading, sys.stdout)), justify="right" if i and heading else "left"
        )
    for row in rows:
        table.add_row(*(Text(_plain(cell, sys.stdout)) for cell in row))
    console = Console(width=10_000)
    # Left to write it itself, Rich would answer a closed pipe with the status of a failed gate.
    with console.capture() as captured:
        console.print(table)
    _write(re.sub(r" +\n", "\n", captured.get()))


def print_tables(tables: Sequence[Table]) -> None:
    for i, table in enumerate(tables):
        if i:
            say()
        if table.caption:
            say(table.caption)
            say()
        print_table(table.headings, table.rows)


def _write(text: str) -> None:
    with printing():
        if sys.stdout is None:
            raise OSError("it is closed")
        sys.stdout.write(text)
        sys.stdout.flush()


@contextmanager
def printing() -> Iterator[None]:
    """A full disk or a closed pipe gives status 2, since 1 would say that a gate failed."""
    try:
        yield
    except OSError as error:
        _abandon(sys.stdout)
        note(
            f"error: standard output cannot be written: {error.strerror or error}. "
            "Check the disk or the program that it goes to."
        )
        raise typer.Exit(2) from None


def _abandon(stream: TextIO | None) -> None:
    """Otherwise Python would try to write the rest again as it exits, and fail with status 120."""
    if stream is not None:
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def _plain(text: str, stream: Any) -> str:
    """A file's own text must not steer the terminal, or crash one that lacks its letters."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
