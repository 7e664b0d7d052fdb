"""The interface of a storage backend, its errors, and making many requests at once."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")

REQUESTS = 64
"""The number of requests that one caller keeps in flight. At 30 ms each, reads of 256 KiB then reach 560 MB/s."""


class FileInfo(NamedTuple):
    num_bytes: int
    stamp: int
    """A number that changes when the file is written or replaced."""
    is_regular: bool = True
    """False for a pipe, a device or a link to nothing."""
    version: str = ""
    """An object's ETag or generation, which a conditional write names."""


Move = tuple[str, str, int]
"""A file's path, its new path, and its size."""


class RequestError(OSError):
    """A request to an object store failed.

    Attributes:
        status: The reply's HTTP status, or None if no whole reply came.
        is_transient: Whether the same request may succeed later.
    """

    _TRANSIENT_STATUSES = (None, 408, 429, 500, 502, 503, 504)

    def __init__(self, status: int | None, reason: object, is_transient: bool | None = None) -> None:
        super().__init__(f"{status} {reason}" if status else str(reason))
        self.status = status
        self.is_transient = status in self._TRANSIENT_STATUSES if is_transient is None else is_transient


class Store(Protocol):
    """Its methods raise `OSError`, and `FileNotFoundError` for a missing file. `storage` documents them."""

    def info(self, path: str) -> FileInfo | None: ...
    def read(self, path: str, offset: int, length: int | None) -> bytes: ...
    def create(self, path: str, durable: bool = True) -> contextlib.AbstractContextManager[BinaryIO]: ...
    def write_if(self, path: str, data: bytes, expected: FileInfo | None) -> bool: ...
    def delete_if(self, path: str, expected: FileInfo) -> None: ...
    def files(self, folder: str, recursive: bool) -> dict[str, FileInfo]: ...
    def walk(self, folder: str, enters: Callable[[str], bool], prefix: str) -> Iterator[tuple[str, FileInfo]]: ...
    def move_all(self, moves: Sequence[Move]) -> None: ...
    def delete_all(self, paths: Sequence[str]) -> None: ...
    def delete_folder(self, folder: str) -> None: ...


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
