"""Reads and writes files, local or in an object store (`gs://`, `s3://`), through one interface.

It offers only what an object store can do: read a range, list by prefix, delete, copy, and write a file
atomically, if need be on a condition. It cannot append to a file or rename a folder.
"""

import contextlib
import functools
import importlib
import io
import os
import posixpath
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar, cast

from shardwright.schemas.errors import ShardwrightError, UsageError, one_line, quote
from shardwright.schemas.io import local_store
from shardwright.schemas.io.store import FileInfo, Move, RequestError, Store, map_requests

T = TypeVar("T")
R = TypeVar("R")

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
_BUCKET = re.compile(r"[a-zA-Z0-9]([a-zA-Z0-9._-]*[a-zA-Z0-9])?")
_OBJECT_STORES = {"gs": ("cloud_storage", "google-cloud-storage"), "s3": ("s3", "botocore")}
"""For each scheme, our module and the package that it needs. They are slow to load."""
_COPY_BYTES = 8 << 20
_REMEDIES = {
    401: "Log in again, or check the credentials.",
    403: "Check the credentials, and give their account the permission.",
}


class StorageError(ShardwrightError):
    """A file could not be read or written."""


class MissingFileError(StorageError):
    """A file does not exist."""


_LOCAL_STORE = local_store.LocalStore()


def is_remote(path: str) -> bool:
    return _SCHEME.match(path) is not None


def _store(path: str) -> Store:
    scheme = _SCHEME.match(path)
    if scheme is None:
        return _LOCAL_STORE
    if scheme[1] not in _OBJECT_STORES:
        raise UsageError(f"{path}: {scheme[0]} is not supported. Use a local path, gs:// or s3://.")
    if not _BUCKET.fullmatch(bucket := path[scheme.end() :].partition("/")[0]):
        raise UsageError(f"{path}: {quote(bucket)} is not a bucket's name. Write {scheme[0]}BUCKET/FOLDER.")
    with _connecting(os.getpid()):
        return _object_store(scheme[1], bucket, os.getpid())


@functools.cache
def _connecting(process: int) -> threading.Lock:
    return threading.Lock()


@functools.cache
def _object_store(scheme: str, bucket: str, process: int) -> Store:
    """All threads share one client for a bucket. A forked process cannot share connections, so it gets its own."""
    module, package = _OBJECT_STORES[scheme]
    try:
        connect = importlib.import_module(f"{__package__}.{module}").connect
    except ImportError:
        raise UsageError(f"{scheme}://{bucket}: this store needs {package}. Run `pip install {package}`.") from None
    return connect(bucket)


def _storage_error(error: OSError, path: object, action: str) -> StorageError:
    if isinstance(error, FileNotFoundError):
        return MissingFileError(f"{path}: no such file. Check the path.")
    cause = os.strerror(error.errno) if error.errno else one_line(error).rstrip(".")
    remedy = "Fix that, and run again."
    if isinstance(error, RequestError):
        remedy = "Run again once the store answers." if error.is_transient else _REMEDIES.get(error.status or 0, remedy)
    return StorageError(f"{path}: cannot {action} it: {cause}. {remedy}")


@contextlib.contextmanager
def _as_storage_error(path: str, action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _storage_error(error, path, action) from error


class _NamedWriter(io.BufferedIOBase):
    """Gives a file's errors its path at once, so that they are not confused with those of any other open file."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path = file, path

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with _as_storage_error(self._path, "write"):
            return self._file.write(data)

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _as_storage_error(self._path, "write"):
            return self._file.seek(offset, whence)


def join(folder: str, relative: str) -> str:
    """Resolve `relative` against `folder`. An absolute path is returned unchanged."""
    if is_remote(relative):
        return relative
    if scheme := _SCHEME.match(folder):
        return scheme[0] + posixpath.normpath(posixpath.join(folder[scheme.end() :], relative))
    return os.path.join(folder, relative)


def parent(path: str) -> str:
    return posixpath.dirname(path)


def name(path: str) -> str:
    return posixpath.basename(path.rstrip("/"))


def absolute(path: str) -> str:
    """Return the path in a form that does not depend on the working directory."""
    return path.rstrip("/") if is_remote(path) else os.path.abspath(path)


def info(path: str) -> FileInfo | None:
    """Describe a file, or return None if there is no such file."""
    with _as_storage_error(path, "read"):
        return _store(path).info(path)


def size(path: str) -> int | None:
    """Return the size of a file in bytes, or None if there is no such file."""
    found = info(path)
    return None if found is None else found.num_bytes


def exists(path: str) -> bool:
    return size(path) is not None


def read(path: str, offset: int = 0, length: int | None = None) -> bytes:
    """Read from `offset`. The result is shorter than `length` only if the file ends first."""
    with _as_storage_error(path, "read"):
        return _store(path).read(path, offset, length)


def map_files(function: Callable[[T], R], items: Iterable[T], path: str) -> Iterator[R]:
    """Like `map`, for a function that waits for files. If `path` is in an object store, many calls run at once."""
    return map_requests(function, items) if is_remote(path) else map(function, items)


@contextlib.contextmanager
def create(path: str, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write a file atomically. It appears when the `with` block ends, and not at all if the block raises.

    A file that is not `durable` may be damaged by a power cut, and its writer does not wait for the disk.
    """
    with _as_storage_error(path, "write"), _store(path).create(path, durable) as file:
        try:
            yield cast(BinaryIO, _NamedWriter(file, path))
        except OSError as error:  # It is not this file's, since the writer raises `StorageError`.
            raise _storage_error(error, error.filename or "Another file that the job uses", "use") from error


def write(path: str, data: bytes, *, durable: bool = True) -> None:
    with create(path, durable=durable) as file:
        file.write(data)


def write_if(path: str, data: bytes, expected: FileInfo | None) -> bool:
    """Write a file only if `info` would still give `expected`. Return whether the file now holds `data`."""
    with _as_storage_error(path, "write"):
        return _store(path).write_if(path, data, expected)


def copy(source: str, target: str) -> None:
    with create(target) as file:
        while chunk := read(source, file.tell(), _COPY_BYTES):
            file.write(chunk)


def files(folder: str, *, recursive: bool = False) -> dict[str, int]:
    """Return the sizes of a folder's files, keyed and sorted by relative path. A missing folder has no files.

    Unlike in `walk`, a link to a folder counts as a file, so deleting what is listed deletes nothing outside.
    """
    with _as_storage_error(folder, "list"):
        return {name: found.num_bytes for name, found in sorted(_store(folder).files(folder, recursive).items())}


def walk(
    folder: str, enters: Callable[[str], bool] = lambda _: True, prefix: str = ""
) -> Iterator[tuple[str, FileInfo]]:
    """Yield the files below a folder, sorted by relative path, without holding them all.

    A subfolder may be passed over if `enters` is false for its relative path. Only the files and subfolders whose
    names start with `prefix` are listed.
    """
    with _as_storage_error(folder, "list"):
        yield from _store(folder).walk(folder, enters, prefix)


def move_all(moves: Sequence[Move]) -> None:
    """Rename files within one store. Each target appears atomically, but a crash may leave its source as well.

    A source that is missing is skipped, so the call can be repeated.
    """
    if moves:
        with _as_storage_error(parent(moves[0][1]), "move files to"):
            _store(moves[0][0]).move_all(moves)


def delete(path: str) -> None:
    """Delete a file if it exists."""
    with _as_storage_error(path, "delete"):
        _store(path).delete_all([path])


def delete_if(path: str, expected: FileInfo) -> None:
    """Delete a file only if `info` would still give `expected`."""
    with _as_storage_error(path, "delete"):
        _store(path).delete_if(path, expected)


def delete_all(folder: str, names: Iterable[str]) -> None:
    """Delete those of a folder's files that exist, in any order. An object store deletes many in one request."""
    with _as_storage_error(folder, "delete files from"):
        _store(folder).delete_all([join(folder, relative) for relative in names])


def evict(path: str) -> None:
    """Take a local file that has been flushed out of the page cache, where it would displace a job's inputs."""
    if not is_remote(path) and hasattr(os, "posix_fadvise"):
        with _as_storage_error(path, "read"), open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def delete_partial(path: str) -> None:
    """Delete the partial files that killed writers left beside a local file. No writer may still be running."""
    for partial in [] if is_remote(path) else local_store.partial_files(path):
        delete(partial)


def delete_folder(folder: str) -> None:
    """Delete a folder and everything in it. Use it only for folders that hold nothing but our own files."""
    with _as_storage_error(folder, "delete"):
        _store(folder).delete_folder(folder)
