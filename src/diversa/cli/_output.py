"""Results go to standard output. Notes, progress and errors go to standard error."""

import json
import math
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn, TextIO

import typer

from diversa._core import _progress
from diversa._core._display import TextTable
from diversa._core._errors import InputError, MissingPackage, for_command, message_of

# Work that is over sooner shows no bar.
_PATIENCE = 0.7
_LOG_EVERY = 30
# A stage is forecast from its first seconds, and is long from a minute on.
_FORECAST_AFTER, _LONG = 3, 60


class _Log:
    """Progress where there is no terminal: a plain line now and then."""

    def __init__(self) -> None:
        self._said = self._since = time.monotonic()
        self._stage, self._first = "", 0.0

    def __call__(self, stage: str, done: float, total: float | None) -> None:
        now = time.monotonic()
        if stage != self._stage or done < self._first:
            self._stage, self._first, self._since = stage, done, now
        if now - self._said >= _LOG_EVERY and total and done > self._first:
            left = (total - done) * (now - self._since) / (done - self._first)
            print(
                f"{stage}: {done / total:.0%}, about {timedelta(seconds=round(left))} left",
                file=sys.stderr,
            )
            self._said = now


class TimeLeft:
    """A listener that says once how many minutes this stage will take, if it is long."""

    def __init__(self, stage: str, say: Callable[[int], None]) -> None:
        self._stage, self._say, self._has_said = stage, say, False
        self._since, self._first = 0.0, math.inf

    def __call__(self, stage: str, done: float, total: float | None) -> None:
        if not stage.startswith(self._stage) or not total or self._has_said:
            return
        now = time.monotonic()
        if done <= self._first:
            self._since, self._first = now, done
        elif now - self._since >= _FORECAST_AFTER:
            seconds = (now - self._since) * total / (done - self._first)
            if seconds > _LONG:
                self._has_said = True
                self._say(round(seconds / 60))


def _bar(console: Any) -> Any:
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    return progress.Progress(*columns, console=console, transient=True, refresh_per_second=4)


@contextmanager
def shown() -> Iterator[None]:
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        with _progress.listening(_Log()):
            yield
        return
    bar, started = None, time.monotonic()
    with ExitStack() as stack:

        def show(stage: str, done: float, total: float | None) -> None:
            nonlocal bar
            if bar is None:
                if time.monotonic() - started < _PATIENCE:
                    return
                bar = stack.enter_context(_bar(console))
            if [task.description for task in bar.tasks] != [stage]:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(stage, total=total, completed=done)
            bar.update(bar.task_ids[0], completed=done, total=total)

        with _progress.listening(show):
            yield


@contextmanager
def running() -> Iterator[None]:
    """Show progress and warnings, and turn bad input into one message and exit status 2."""
    try:
        with warnings.catch_warnings(record=True) as caught, shown():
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


def print_tables(tables: Sequence[TextTable]) -> None:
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
        if not isinstance(error, BrokenPipeError):  # as with head, which has read all that it wants
            reason = error.strerror or error
            note(f"error: standard output cannot be written: {reason}. Check the disk.")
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
