"""The errors and warnings that diversa raises, and how their messages are worded.

Messages that name options. Python users read ``column=``, and the command's users ``--column``.

A message is built from a template, in both wordings at once. What is filled into it, such as a
file's name, is never read as a template, and no finished text is rewritten.
"""

import os
import string
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from diversa._core._threads import importing


class Message(str):
    """Text as Python users read it. ``command`` is the same text for the command line.

    Adding strings to it keeps both wordings. An f-string keeps only Python's.
    """

    command: str

    def __new__(cls, python: str = "", command: str | None = None) -> Self:
        text = super().__new__(cls, python)
        text.command = python if command is None else command
        return text

    def __add__(self, other: str) -> "Message":
        return Message(f"{self}{other}", self.command + for_command(other))

    def __radd__(self, other: str) -> "Message":
        return Message(f"{other}{self}", for_command(other) + self.command)


def message(template: str, /, **values: Any) -> Message:
    """Fill in a template as ``str.format`` does. A field that starts with dashes is an option.

    Examples
    --------
    >>> text = message("{path} has two. Pass {--column}, or {--kind:text}.", path="kind=a.csv")
    >>> print(text)
    kind=a.csv has two. Pass column=, or kind="text".
    >>> print(text.command)
    kind=a.csv has two. Pass --column, or --kind text.
    """
    python = _Formatter(is_command=False).vformat(template, (), values)
    return Message(python, _Formatter(is_command=True).vformat(template, (), values))


def argument(name: str, flag: str | None = None) -> Message:
    """An option as the subject of a sentence: ``sample_size``, or ``--sample-size``."""
    return Message(name, flag or "--" + name.replace("_", "-"))


def message_of(error: BaseException) -> Message:
    """An error's text in both wordings, to put into another message."""
    text = getattr(error, "message", None)
    if text is None and len(error.args) == 1:
        text = error.args[0]
    return text if isinstance(text, Message) else Message(str(error))


def for_command(text: str) -> str:
    return text.command if isinstance(text, Message) else text


class _Option:
    def __init__(self, flag: str, is_command: bool) -> None:
        self._flag, self._is_command = flag, is_command

    def __format__(self, value: str) -> str:
        """A switch is written with True or False for its value."""
        if self._is_command and value == "False":
            return self._flag.replace("--", "--no-", 1)
        if self._is_command:
            return self._flag if value in ("", "True") else f"{self._flag} {value}"
        is_literal = value in ("", "True", "False") or value[0].isdigit()
        name = self._flag.lstrip("-").replace("-", "_")
        return f"{name}={value}" if is_literal else f'{name}="{value}"'


class _Formatter(string.Formatter):
    def __init__(self, *, is_command: bool) -> None:
        self._is_command = is_command

    def get_value(self, key: int | str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if str(key).startswith("-"):
            return _Option(str(key), self._is_command)
        value = kwargs[str(key)]
        return value.command if self._is_command and isinstance(value, Message) else value


class InputError(ValueError):
    """A ``ValueError`` for bad input. The message names the input, the cause and the fix.

    Examples
    --------
    >>> import diversa as dv
    >>> try:
    ...     dv.vendi([[1, 0], [0, 0]])
    ... except dv.InputError as error:
    ...     print(error)  # doctest: +ELLIPSIS
    row 1 (counting from 0) is all zeros...
    """


class RowError(InputError):
    """Bad input in one row. A caller that knows where the row came from can restate it.

    Public functions turn it into a plain InputError, with ``as_input_errors``.
    """

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem

    @property
    def message(self) -> str:
        return f"row {self.row} (counting from 0) " + self.problem

    def __str__(self) -> str:
        return self.message


class MissingPackage(ModuleNotFoundError):
    """An optional package is not installed. The message has the command that installs it."""


class DivergenceError(RuntimeError):
    """Training blew up. The model and its checkpoint are those of the last good epoch.

    Examples
    --------
    >>> import torch
    >>> from diversa.torch import DivergenceError, Ensemble
    >>> ensemble = Ensemble(lambda: torch.nn.Linear(1, 1), 2, seed=0)
    >>> batches = [(torch.ones(4, 1), torch.zeros(4, 1))]
    >>> def too_fast(parameters):
    ...     return torch.optim.SGD(parameters, lr=1e30)
    >>> try:
    ...     ensemble.fit(batches, loss="squared", epochs=3, optimizer=too_fast, progress=False)
    ... except DivergenceError:
    ...     print("lower the learning rate")
    lower the learning rate
    """


class EstimateWarning(UserWarning):
    """A result is an estimate or an approximation, though the call did not ask for one.

    Name a ``method`` to choose for yourself. ``spectrum`` gives an estimate with its interval.

    Examples
    --------
    >>> import warnings, diversa as dv
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", dv.EstimateWarning)  # stop rather than estimate
    ...     round(dv.vendi([[1, 0], [0, 1]]), 6)
    2.0
    """


class PrecisionWarning(UserWarning):
    """Round-off may have changed a score at the order asked for.

    Low orders count tiny eigenvalues, which float32 cannot tell from zero. Name such an order in
    ``qs``, and the spectrum is computed in float64.

    Examples
    --------
    >>> import warnings, numpy as np, diversa as dv
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", dv.PrecisionWarning)  # stop rather than doubt
    ...     round(dv.spectrum(np.eye(3, dtype="float32"), qs=[0.1]).vendi(0.1), 6)
    3.0
    """


class CollapseWarning(UserWarning):
    """A layer that a ``diversa.torch.Monitor`` watches has lost its diversity, or holds NaN.

    Examples
    --------
    >>> import warnings, torch, diversa as dv
    >>> from diversa.torch import Monitor
    >>> model = torch.nn.Sequential(torch.nn.Identity())
    >>> with Monitor(model, ["0"]) as monitor, warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", dv.CollapseWarning)  # or "error", to stop training
    ...     _ = model(torch.ones(64, 8))
    ...     _ = monitor.end_epoch()
    >>> caught[0].category is dv.CollapseWarning
    True
    """


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the first caller outside this package."""
    import inspect

    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Restate a RowError under the name that users know, and can catch."""
    try:
        yield
    except RowError as error:
        raise InputError(error.message) from None


@contextmanager
def locating(where: Callable[[int], str]) -> Iterator[None]:
    """Restate a RowError by the row's place in the input."""
    try:
        yield
    except RowError as error:
        raise InputError(f"{where(error.row)} " + error.problem) from None


@contextmanager
def needing(package: str, command: str) -> Iterator[None]:
    """Turn a failed import of an optional package into one line that says how to install it."""
    try:
        with importing:
            yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        message = f"this part of diversa needs {package}. Install it with: {command}"
        raise MissingPackage(message, name=package) from None
