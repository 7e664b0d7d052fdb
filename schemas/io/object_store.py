"""What S3 and Cloud Storage share: retries, uploads that publish nothing unless they complete, and batches.

A subclass makes the requests with its vendor's client, whose own retries are off. Those cannot repeat a request whose
reply broke off, and would multiply ours.
"""

import contextlib
import hashlib
import io
import random
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import IO, BinaryIO, ClassVar, TypeVar

from shardwright.schemas.io.store import REQUESTS, FileInfo, Move, RequestError, map_requests

T = TypeVar("T")

CONNECT_SECONDS = 10
SILENCE_SECONDS = 60
"""A request fails if the store sends or takes nothing for this long."""
RETRY_SECONDS = 120
"""A request is repeated until this long after its first failure."""
FIRST_CONTACT_SECONDS = 5
"""The same, for a store that has never answered. Its address is probably wrong."""
POOL_CONNECTIONS = 2 * REQUESTS
PART_BYTES = 32 << 20
"""A larger file is uploaded in parts of this size, each of which is retried alone."""

_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.1, 10
_MAX_SPOOL_MEMORY_BYTES = 8 << 20
_JITTER = random.SystemRandom()

Page = tuple[dict[str, FileInfo], str | None]
"""Some objects by their keys, and the token of the next page if there is one."""


def describe(num_bytes: int, version: str) -> FileInfo:
    stamp = int.from_bytes(hashlib.blake2b(version.encode(), digest_size=6).digest())
    return FileInfo(num_bytes, stamp, version=version)


def _key(path: str) -> str:
    return path.partition("://")[2].partition("/")[2].rstrip("/")


def _prefix(folder: str) -> str:
    return f"{_key(folder)}/".lstrip("/")


class ObjectStore(ABC):
    """One bucket, as a `Store`. Threads may share it."""

    max_deletes: ClassVar[int]
    """How many objects one request can delete."""
    _has_answered = False

    @abstractmethod
    def _request_error(self, error: Exception) -> RequestError | None:
        """Translate an exception of the vendor's client, by its type and status. None means that it is a bug."""

    @abstractmethod
    def _head(self, key: str) -> FileInfo: ...

    @abstractmethod
    def _get(self, key: str, offset: int, length: int | None) -> bytes: ...

    @abstractmethod
    def _put(self, key: str, data: bytes, version: str | None = None) -> None:
        """With a `version`, the object must have it. An empty one means that there must be no object."""

    @abstractmethod
    def _list(self, prefix: str, recursive: bool, token: str | None) -> Page: ...

    @abstractmethod
    def _delete(self, key: str, version: str | None = None) -> None: ...

    @abstractmethod
    def _delete_batch(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def _upload_parts(self, key: str, file: IO[bytes], num_bytes: int) -> None:
        """It takes several requests, so it does its own retrying."""

    @abstractmethod
    def _copy(self, source: str, target: str, num_bytes: int) -> None:
        """It may take several requests, so it does its own retrying."""

    def _retrying(self, request: Callable[..., T], *arguments: object, **keywords: object) -> T:
        """Call `request` until it succeeds, or fails for good. The pauses are random, and grow exponentially."""
        first_failure, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            try:
                result = request(*arguments, **keywords)
            except Exception as error:
                if (failure := error if isinstance(error, RequestError) else self._request_error(error)) is None:
                    raise
            else:
                self._has_answered = True
                return result
            self._has_answered |= failure.status is not None
            first_failure = first_failure or time.monotonic()
            patience = RETRY_SECONDS if self._has_answered else FIRST_CONTACT_SECONDS
            if not failure.is_transient or time.monotonic() - first_failure >= patience:
                raise failure
            time.sleep(_JITTER.uniform(0, pause))
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)

    def info(self, path: str) -> FileInfo | None:
        with _ignoring(404):
            return self._retrying(self._head, _key(path)) if _key(path) else None
        return None

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        with _ignoring(404):
            with _ignoring(416):  # The range starts past the end.
                return b"" if length == 0 else self._retrying(self._get, _key(path), offset, length)
            return b""
        raise FileNotFoundError(path)

    @contextlib.contextmanager
    def create(self, path: str, durable: bool = True) -> Iterator[BinaryIO]:
        # Nothing is sent until the writer has finished, and a store shows only an upload that arrived whole.
        with tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES) as spool:
            yield spool  # type: ignore[misc]
            num_bytes = spool.seek(0, io.SEEK_END)
            spool.seek(0)
            if num_bytes > PART_BYTES:
                self._upload_parts(_key(path), spool, num_bytes)
            else:
                self._retrying(self._put, _key(path), spool.read())

    def write_if(self, path: str, data: bytes, expected: FileInfo | None) -> bool:
        with _ignoring(404, 412) if expected else _ignoring(412):
            with _ignoring(501):
                self._retrying(self._put, _key(path), data, expected.version if expected else "")
                return True
            # The store has no conditional writes. A lease finds that out, and tells the user.
            self._retrying(self._put, _key(path), data)
            return True
        # If the reply to our own write was lost, the repeated request found the condition false.
        with contextlib.suppress(FileNotFoundError):
            return self.read(path, 0, len(data) + 1) == data
        return False

    def delete_if(self, path: str, expected: FileInfo) -> None:
        with _ignoring(404, 412):
            with _ignoring(501):
                return self._retrying(self._delete, _key(path), expected.version)
            return self._delete_keys([_key(path)])

    def files(self, folder: str, recursive: bool) -> dict[str, FileInfo]:
        return dict(self._files(folder, "", recursive))

    def walk(self, folder: str, enters: Callable[[str], bool], prefix: str) -> Iterator[tuple[str, FileInfo]]:
        return self._files(folder, prefix, recursive=True)

    def _files(self, folder: str, prefix: str, recursive: bool) -> Iterator[tuple[str, FileInfo]]:
        # Other tools mark a folder with an empty object whose name ends in a slash.
        listed, start = self._objects(_prefix(folder) + prefix, recursive), len(_prefix(folder))
        return ((key[start:], info) for key, info in listed if not key.endswith("/"))

    def _objects(self, prefix: str, recursive: bool) -> Iterator[tuple[str, FileInfo]]:
        page, token = self._retrying(self._list, prefix, recursive, None)
        yield from page.items()
        while token:
            page, token = self._retrying(self._list, prefix, recursive, token)
            yield from page.items()

    def move_all(self, moves: Sequence[Move]) -> None:
        def copy(move: Move) -> str | None:
            source, target, num_bytes = move
            try:
                self._copy(_key(source), _key(target), num_bytes)
            except RequestError as error:
                if error.is_transient or self.info(source):  # Servers differ in their status for a missing source.
                    raise
                return None
            return _key(source)

        self._delete_keys(list(filter(None, map_requests(copy, moves))))

    def delete_all(self, paths: Sequence[str]) -> None:
        self._delete_keys(list(map(_key, paths)))

    def delete_folder(self, folder: str) -> None:
        self._delete_keys([key for key, _ in self._objects(_prefix(folder), recursive=True)])

    def _delete_keys(self, keys: Sequence[str]) -> None:
        if len(keys) == 1:
            with _ignoring(404):
                self._retrying(self._delete, keys[0])
            return
        batches = (keys[start : start + self.max_deletes] for start in range(0, len(keys), self.max_deletes))
        list(map_requests(lambda batch: self._retrying(self._delete_batch, batch), batches))


@contextlib.contextmanager
def _ignoring(*statuses: int) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        if error.status not in statuses:
            raise
