"""Overlapping the waits of many requests."""

import collections
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

REQUESTS = 64
"""The number of requests that one caller keeps in flight. At 30 ms each, reads of 256 KiB then reach 560 MB/s."""


def map_requests(function: Callable[[T], R], items: Iterable[T], limit: int = REQUESTS) -> Iterator[R]:
    """Like `map`, with up to `limit` calls running or finished ahead of the result that the caller is waiting for."""
    remaining = iter(items)
    first = list(itertools.islice(remaining, limit))
    # Python refuses new work for any pool once the main thread has ended, though another thread may still be reading.
    if len(first) < 2 or not threading.main_thread().is_alive():
        yield from map(function, itertools.chain(first, remaining))
        return
    pool = ThreadPoolExecutor(limit, "shardwright-request")
    try:
        pending = collections.deque(pool.submit(function, item) for item in first)
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(function, item) for item in itertools.islice(remaining, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
