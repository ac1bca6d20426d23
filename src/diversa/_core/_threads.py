"""Run blocks of NumPy work on several threads, and the locks that threads share.

BLAS threads only the products, and leaves every other core idle while one normalises rows or
takes exponentials. So each worker takes whole blocks, and BLAS is held to one thread meanwhile.
"""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from diversa._core import _progress


def process_lock() -> "threading.RLock":
    """A lock for a module to keep. A fork waits for it, or it would stay held in the child."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


#: scikit-learn and the optional packages are imported under this lock. Python locks one module at
#: a time, so two threads that enter scikit-learn by different submodules can deadlock.
importing = process_lock()


Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Loan:
    """BLAS's thread count is global, so concurrent callers share one change of it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._restore = ExitStack()
        self._borrowers = 0
        self._threads = 1

    @contextmanager
    def __call__(self) -> Iterator[int]:
        with self._lock:
            if not self._borrowers:
                self._threads = min((lib["num_threads"] for lib in _blas().info()), default=1)
                self._restore.enter_context(_blas().limit(limits=1))
            self._borrowers += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._borrowers -= 1
                if not self._borrowers:
                    self._restore.close()


borrow_blas_threads = _Loan()
_caller = threading.local()


@contextmanager
def workers() -> Iterator[int]:
    """Lend BLAS's threads to ``for_each``, and give their number.

    All calls within share one pool, since starting threads can cost more than their work.
    """
    with borrow_blas_threads() as threads, ExitStack() as stack:
        if threads > 1 and not hasattr(_caller, "pool"):
            from concurrent.futures import ThreadPoolExecutor

            _caller.pool = ThreadPoolExecutor(threads)
            stack.callback(_caller.pool.shutdown, cancel_futures=True)  # so that Ctrl-C is prompt
            stack.callback(delattr, _caller, "pool")
        yield threads


def for_each(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    collect: Callable[[Result], object] | None = None,
    *,
    threaded: bool,
    stage: str | None = None,
) -> list[Result]:
    """Each ``work(item)``, in the items' order so that sums are reproducible.

    With ``collect``, the results are handed to it as they come, and none is kept.
    """
    kept: list[Result] = []
    collect = collect or kept.append
    with ExitStack() as stack:
        results: Iterator[Result] = map(work, items)
        if threaded and len(items) > 1:
            threads = stack.enter_context(workers())
            if threads > 1:
                results = in_order(_caller.pool, work, items, ahead=2 * threads)
        for done, result in enumerate(results, 1):
            collect(result)
            if stage:
                _progress.report(stage, done, len(items))
    return kept


def in_order(
    pool: Any, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    # Executor.map would start everything at once, and hold every result not yet collected.
    pending: deque[Any] = deque()
    for item in items:
        pending.append(pool.submit(work, item))
        if len(pending) >= ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
