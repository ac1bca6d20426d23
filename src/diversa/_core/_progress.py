"""Long work says how far it is. Nothing shows unless someone listens, as the command does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float, float | None], None]

#: Stages that the command also forecasts. They may go on after a colon.
FINDING_DUPLICATES, ESTIMATING = "Finding duplicates", "Estimating"

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(stage: str, done: float = 0, total: float | None = None) -> None:
    """Tell the listener, if there is one, how much of a stage is done."""
    listener = _listener.get()
    if listener is not None:
        listener(stage, done, total)


@contextmanager
def within(stage: str, done: int, total: int) -> Iterator[None]:
    """Count whatever is reported in the block as progress within one step of this stage."""
    outer = _listener.get()

    def inner(_: str, part: float, whole: float | None) -> None:
        if outer is not None:
            outer(stage, done + (part / whole if whole else 0), total)

    with listening(inner):
        yield


@contextmanager
def overhearing(listener: Listener) -> Iterator[None]:
    """Add a listener for the block, and keep the present one."""
    outer = _listener.get()

    def both(stage: str, done: float, total: float | None) -> None:
        listener(stage, done, total)
        if outer is not None:
            outer(stage, done, total)

    with listening(both):
        yield


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Replace the listener for the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
