"""The errors and warnings that diversa raises."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from diversa._locks import importing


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

    package = os.path.dirname(__file__) + os.sep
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
