"""The reader's background threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_DEFAULT_THREADS = 4
"""A machine often runs one process for each of its GPUs, and they share its cores."""


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_DEFAULT_THREADS)


def wait_for(futures: Iterable[Future[Any]]) -> None:
    """Wait for each in turn, and raise the first error."""
    for future in futures:
        future.result()


class Threads:
    """A thread pool that still works after the main thread has ended, and that never blocks when it is closed."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "shardwright-reader")
        self._is_closed = False

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            return self._pool.submit(function, *arguments)
        except RuntimeError:
            if self._is_closed:
                raise
        # Python shuts every pool down when the main thread ends, though another thread may still be training.
        future: Future[T] = Future()
        future.set_result(function(*arguments))
        return future

    def close(self) -> None:
        """Drop the tasks that have not started. It cannot wait, because garbage collection may call it in the pool."""
        self._is_closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
