"""A Dask cluster as ``Workers``. What a dead worker held is made again from its inputs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial, reduce
from operator import getitem
from typing import Any

from diversa._core import _progress
from diversa._core._arrays import slices
from diversa._core._errors import InputError, needing
from diversa._core._workers import Held, Work, Workers, is_held, resolved

INSTALL = 'pip install "dask[array,dataframe,distributed]"'
with needing("dask", INSTALL):
    import dask
    from dask.delayed import Delayed

#: So many results are merged at a time.
FAN_IN = 8
delayed: Any = dask.delayed  # type: ignore[attr-defined]


class Cluster(Workers):
    """A value that is held is a future."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def run(self, stage: str, work: Work, *arguments: Iterable[Any]) -> list[Any]:
        futures = [held.value for held in self.keep(stage, work, *arguments)]
        watch(self._client, stage, futures)
        return list(self._client.gather(futures))

    def reduce(self, stage: str, work: Work, merge: Work, *arguments: Iterable[Any]) -> Any:
        """In a tree, on the workers."""
        level = self.keep(stage, work, *arguments)
        # A future of the result itself would keep it in memory to the end.
        marks = self.keep(stage, bool, level)
        while len(level) > 1:
            groups = [level[some] for some in slices(len(level), FAN_IN)]
            level = self.keep(stage, partial(reduce, merge), groups)
            del groups
        watch(self._client, stage, [mark.value for mark in marks])
        return level[0].value.result()

    def keep(self, stage: str, work: Work, *arguments: Iterable[Any]) -> list[Held]:
        return [Held(self._submitted(work, call)) for call in zip(*arguments, strict=True)]

    def deal(
        self, stage: str, work: Work, count: int, *arguments: Iterable[Any]
    ) -> list[list[Held]]:
        wholes = [held.value for held in self.keep(stage, work, *arguments)]
        places = [i for i in range(count) for _ in wholes]
        pieces = list(map(Held, self._client.map(getitem, wholes * count, places)))
        return [pieces[i * len(wholes) :][: len(wholes)] for i in range(count)]

    def _submitted(self, work: Work, call: Sequence[Any]) -> Any:
        # Dask would look through plain arguments for futures and keys, so it is not shown them.
        plain = [None if is_held(argument) else argument for argument in call]
        futures = {
            i: resolved(x, lambda held: held.value) for i, x in enumerate(call) if is_held(x)
        }
        return self._client.submit(partial(_called, work, plain), futures, pure=False)


def watch(client: Any, stage: str, futures: list[Any]) -> None:
    """Report each as it ends, until one fails."""
    from distributed import as_completed

    for done, future in enumerate(as_completed(futures, loop=client.loop), 1):  # type: ignore[no-untyped-call]
        if future.status == "error":
            return
        _progress.report(stage, done, len(futures))


def _called(work: Work, plain: list[Any], held: dict[int, Any]) -> Any:
    return work(*(held.get(i, argument) for i, argument in enumerate(plain)))


class _Computed(Held):
    def get(self) -> Any:
        return self.value.compute()


def workers_for(client: Any, sources: Sequence[Any]) -> tuple[Workers, list[Any]]:
    """With the sources as they take them. Without any client, this process is the only worker."""
    with suppress(ImportError, ValueError):
        from distributed import default_client

        client = client or default_client()  # type: ignore[no-untyped-call]

    def held(source: Any) -> Held:
        return _Computed(source) if client is None else Held(client.compute(source))

    sources = [held(source) if isinstance(source, Delayed) else source for source in sources]
    return Workers() if client is None else Cluster(client), sources


def check_readable(paths: Sequence[Any]) -> None:
    if not all(isinstance(path, str) and path != "-" for path in paths):
        raise InputError(
            "workers cannot read standard input, or a table in memory. "
            "Pass files that they can open."
        )


@contextmanager
def connected(address: str) -> Iterator[Any]:
    with needing("distributed", INSTALL):
        import distributed

    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError):
        raise InputError(
            f"no Dask scheduler answers at {address}. Pass the address that it prints at its start."
        ) from None
    try:
        with client:
            yield client
    except distributed.KilledWorker as error:
        raise InputError(
            f"{error.task[-1] if isinstance(error.task, tuple) else error.task}: every worker that "
            "took it died, perhaps for lack of memory. Split it, or give the workers more."
        ) from None
