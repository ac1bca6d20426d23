"""Map and reduce over the parts of a dataset: here on threads, and in ``diversa.dask`` on Dask.

Work that is written for ``Workers`` gives the same result on both, and needs no more memory than
a few parts take.
"""

import math
import pickle
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from diversa._core import _threads
from diversa._core._spool import Spool

Work = Callable[..., Any]


class Held:
    """Stands for a value that the workers keep."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def get(self) -> Any:
        return self.value


class Workers:
    """Each method calls ``work`` as ``map`` would. An argument may be ``Held``, or a list of those.

    Up to ``room`` bytes of results stay in memory, and the others go to a temporary file.
    """

    _are_threads = True

    def __init__(self, room: float = 0, *, threaded: bool = True) -> None:
        self._room, self._spool, self._are_threads = room, Spool(), threaded

    @contextmanager
    def in_turn(self) -> Iterator[None]:
        """For work that is mostly Python's, at which threads only get in each other's way."""
        before, self._are_threads = self._are_threads, False
        try:
            yield
        finally:
            self._are_threads = before

    def run(self, stage: str, work: Work, *arguments: Iterable[Any]) -> list[Any]:
        """The results themselves."""
        return self._each(stage, work, arguments)

    def reduce(self, stage: str, work: Work, merge: Work, *arguments: Iterable[Any]) -> Any:
        """The results, merged two at a time as they come."""
        merged: list[Any] = []

        def collect(result: Any) -> None:
            merged[:] = [merge(merged[0], result) if merged else result]

        self._each(stage, work, arguments, collect)
        return merged[0]

    def keep(self, stage: str, work: Work, *arguments: Iterable[Any]) -> list[Held]:
        return self.run(stage, lambda *values: self.hold(work(*values)), *arguments)

    def deal(
        self, stage: str, work: Work, count: int, *arguments: Iterable[Any]
    ) -> list[list[Held]]:
        """``work`` returns ``count`` pieces. Here are the first pieces, then the second ones."""
        dealt = self.run(stage, lambda *values: list(map(self.hold, work(*values))), *arguments)
        return [[pieces[i] for pieces in dealt] for i in range(count)]

    def hold(self, value: Any) -> Held:
        """In this process's memory while there is room, and then in its temporary file."""
        if self._room == math.inf:
            return Held(value)
        if self._room > 0:
            buffers: list[pickle.PickleBuffer] = []
            size = len(pickle.dumps(value, 5, buffer_callback=buffers.append))
            size += sum(memoryview(buffer).nbytes for buffer in buffers)
            self._room -= size
            weakref.finalize(held := Held(value), self._freed, size)
            return held
        content = pickle.dumps(value, 5)
        start = self._spool.write(content)
        return _Spilled((self._spool, start, start + len(content)))

    def _each(
        self, stage: str, work: Work, arguments: Iterable[Iterable[Any]], collect: Any = None
    ) -> list[Any]:
        return _threads.for_each(
            lambda call: work(*map(_value, call)),
            list(zip(*arguments, strict=True)),
            collect,
            threaded=self._are_threads,
            stage=stage,
        )

    def _freed(self, size: int) -> None:
        self._room += size


class _Spilled(Held):
    def get(self) -> Any:
        spool, start, stop = self.value
        return pickle.loads(spool.read(start, stop))


def is_held(argument: Any) -> bool:
    """Whether it is ``Held``, or a list of those."""
    return isinstance(argument[0] if isinstance(argument, list) and argument else argument, Held)


def resolved(argument: Any, value_of: Callable[[Held], Any]) -> Any:
    if not is_held(argument):
        return argument
    return list(map(value_of, argument)) if isinstance(argument, list) else value_of(argument)


def _value(argument: Any) -> Any:
    return resolved(argument, lambda held: held.get())
