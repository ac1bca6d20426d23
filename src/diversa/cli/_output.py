"""Results go to standard output. Notes, progress and errors go to standard error."""

import json
import re
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import typer

from diversa import _progress
from diversa._errors import InputError, MissingPackage
from diversa.io._reading import Reading, listing

# Work that is over sooner shows no bar.
_PATIENCE = 0.7
# The library's messages name its arguments. Here the user types options.
_AS_OPTIONS = (
    (r'\bmethod="(\w+)"', r"--method \1"),
    (r'Cosine\(zero="together"\)', "--zero together"),
    (r"\bRaise rtol\b", "Raise --rtol"),
    (r"dv\.hill with similarity=", "diversa hill --similarity"),
    (r'\bloss="(\w+)"', r"--loss \1"),
    (r"\bclasses=", "--classes"),
    (r"^y(?= (has|holds|looks|runs) |: row )", "--labels"),
    (r"\bbut y has", "but --labels has"),
    (r"^conditions: ", "--condition: "),
    (r"^samples ", "the input "),
)


@contextmanager
def running() -> Iterator[None]:
    """Show progress and warnings, and turn bad input into one message and exit status 2."""
    try:
        with warnings.catch_warnings(record=True) as caught, _progress_bar():
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("always", RuntimeWarning)
            yield
    except (InputError, MemoryError, MissingPackage) as error:
        message = str(error)
        if isinstance(error, MemoryError):
            message = "the job ran out of memory. Score a sample of the rows."
        note(f"error: {as_options(message)}")
        raise typer.Exit(2) from None
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        note(f"warning: {message}")


def as_options(message: str) -> str:
    for pattern, option in _AS_OPTIONS:
        message = re.sub(pattern, option, message)
    return message


def note(message: str) -> None:
    print(_plain(message, sys.stderr), file=sys.stderr)


def say(message: str = "") -> None:
    print(_plain(message, sys.stdout))


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Headed columns after the first are numbers. No cell is ever cut to fit."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, heading in enumerate(headings):
        table.add_column(heading, justify="right" if i and heading else "left")
    for row in rows:
        table.add_row(*(Text(_plain(cell, sys.stdout)) for cell in row))
    Console(width=10_000).print(table)


def figure(value: float) -> str:
    if 0 < abs(value) < 0.00005:
        return f"{value:.2e}"
    return f"{value:,.2f}" if abs(value) >= 1000 else f"{value:.4f}"


def report_readings(readings: Sequence[Reading]) -> dict[str, Any]:
    """Say how the files were read, once for each difference, and return that for the JSON."""
    said = set()
    for reading in readings:
        reasons: dict[str, list[str]] = {}
        for name, reason in reading.left_out.items():
            reasons.setdefault(reason, []).append(name)
        lines = list(reading.notes)
        if reading.used:
            count = f"{len(reading.used):,} columns: " if len(reading.used) > 1 else ""
            out = "; ".join(f"{listing(names)} ({reason})" for reason, names in reasons.items())
            lines = [
                f"used {count}{listing(reading.used, 12)}",
                f"left out {out or 'nothing'}",
                *lines,
            ]
        for line in lines:
            if line not in said or line.startswith("passed over"):
                said.add(line)
                note(f"{reading.name}: {line}")
    left_out = {name: reason for reading in readings for name, reason in reading.left_out.items()}
    used = next((reading.used for reading in readings if reading.used), [])
    return {"columns": {"used": used, "left_out": left_out}}


def _plain(text: str, stream: Any) -> str:
    """A file's own text must not steer the terminal, or crash one that lacks its letters."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def _progress_bar() -> Iterator[None]:
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=console, transient=True, refresh_per_second=4)
    started = time.monotonic()
    with ExitStack() as stack:

        def show(stage: str, done: float, total: float | None) -> None:
            if not bar.live.is_started:
                if time.monotonic() - started < _PATIENCE:
                    return
                stack.enter_context(bar)
            if [task.description for task in bar.tasks] != [stage]:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(stage, total=total)
            bar.update(bar.task_ids[0], completed=done)

        with _progress.listening(show):
            yield
