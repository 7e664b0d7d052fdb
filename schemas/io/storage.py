"""The one way to files, local or in an object store (`gs://`, `s3://`).

It offers no more than an object store does: read a range, list by prefix, delete, copy, and write a file
that appears whole or not at all. There is no append, and no rename of a folder.
"""

import contextlib
import functools
import glob
import io
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

from shardwright.schemas.errors import ShardwrightError, UsageError

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
PARTIAL_SUFFIX = ".partial"
"""Ends the name of a local file that is still being written, or whose writer was killed."""
_WRITE_BACK_BYTES = 4 << 20


class StorageError(ShardwrightError):
    """A file could not be read or written."""


class MissingFileError(StorageError):
    """A file does not exist."""


class Store(Protocol):
    """What a place that keeps files must do. Failures are `OSError`s."""

    def size(self, path: str) -> int | None: ...
    def open(self, path: str) -> BinaryIO: ...
    def read(self, path: str, offset: int, length: int | None) -> bytes: ...
    def create(self, path: str) -> contextlib.AbstractContextManager[BinaryIO]: ...
    def files(self, folder: str, recursive: bool) -> dict[str, int]: ...
    def move(self, source: str, target: str) -> None: ...
    def delete(self, path: str) -> None: ...
    def prune(self, folder: str) -> None: ...


def _hidden(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}")


class _EagerFile(io.FileIO):
    """Starts the disk on what has been written as it goes, so that the `fsync` at the end has little to wait for."""

    _started = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        if hasattr(os, "posix_fadvise") and (size := self.tell() - self._started) >= _WRITE_BACK_BYTES:
            # Linux starts writing the dirty pages of the range, and keeps them in the cache.
            os.posix_fadvise(self.fileno(), self._started, size, os.POSIX_FADV_DONTNEED)
            self._started += size
        return count


class _Disk:
    def size(self, path: str) -> int | None:
        try:
            return None if os.path.isdir(path) else os.stat(path).st_size
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        if length is None:
            with open(path, "rb", buffering=0) as file:
                file.seek(offset)
                return file.readall()
        descriptor = os.open(path, os.O_RDONLY)  # A file object would cost as much as reading a small block.
        try:
            data = os.pread(descriptor, length, offset)
            while len(data) < length and (more := os.pread(descriptor, length - len(data), offset + len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        partial = f"{_hidden(path)}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        try:
            with io.BufferedWriter(_EagerFile(partial, "x")) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        except BaseException:
            self.delete(partial)
            raise

    def files(self, folder: str, recursive: bool) -> dict[str, int]:
        found: dict[str, int] = {}
        try:
            entries = list(os.scandir(folder or "."))
        except (FileNotFoundError, NotADirectoryError):
            return found
        for entry in entries:
            if not entry.is_dir():
                with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
                    found[entry.name] = entry.stat().st_size
            elif recursive:
                found |= {f"{entry.name}/{name}": n for name, n in self.files(entry.path, True).items()}
        return found

    def move(self, source: str, target: str) -> None:
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
        os.replace(source, target)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def prune(self, folder: str) -> None:
        for empty, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(empty)


_DISK = _Disk()


def is_remote(path: str) -> bool:
    return _SCHEME.match(path) is not None


def _store(path: str) -> Store:
    scheme = _SCHEME.match(path)
    if scheme is None:
        return _DISK
    if scheme[1] not in ("gs", "s3"):
        raise UsageError(f"{path}: {scheme[0]} is not supported. Use a local path, gs:// or s3://.")
    return _object_store(scheme[1], path[scheme.end() :].partition("/")[0])


@functools.cache
def _object_store(scheme: str, bucket: str) -> Store:
    from shardwright.schemas.io.object_store import open_store  # Loads pyarrow, which local work can spare.

    return open_store(scheme, bucket)


@contextlib.contextmanager
def _explained(path: str, action: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise MissingFileError(f"{path}: no such file. Check the path.") from error
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        raise StorageError(f"{path}: cannot {action} it: {cause}. Mend that, and run again.") from error


def join(folder: str, relative: str) -> str:
    """The path of `relative` as seen from `folder`; `relative` itself if it is absolute."""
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
    """The same path, in a form that does not depend on the working directory."""
    return path.rstrip("/") if is_remote(path) else os.path.abspath(path)


def size(path: str) -> int | None:
    """The size of a file in bytes, or None if there is no such file."""
    with _explained(path, "read"):
        return _store(path).size(path)


def exists(path: str) -> bool:
    return size(path) is not None


def read(path: str, offset: int = 0, length: int | None = None) -> bytes:
    """The bytes from `offset` on. Fewer than `length` come back only where the file ends."""
    with _explained(path, "read"):
        return _store(path).read(path, offset, length)


def open_file(path: str) -> BinaryIO:
    """Open a file for reading and seeking."""
    with _explained(path, "read"):
        return _store(path).open(path)


@contextlib.contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """Write a file that appears whole when the block ends, and not at all if the block raises."""
    with _explained(path, "write"), _store(path).create(path) as file:
        yield file


def write(path: str, data: bytes) -> None:
    with create(path) as file:
        file.write(data)


def copy(source: str, target: str) -> None:
    with open_file(source) as reading, create(target) as writing:
        while chunk := reading.read(io.DEFAULT_BUFFER_SIZE << 10):
            writing.write(chunk)


def files(folder: str, *, recursive: bool = False) -> dict[str, int]:
    """The sizes of the files in a folder, by sorted relative name. A missing folder is empty."""
    with _explained(folder, "list"):
        return dict(sorted(_store(folder).files(folder, recursive).items()))


def move(source: str, target: str) -> None:
    """Give a file another name in the same store. The target appears whole; the source may outlive it."""
    with _explained(source, "move"):
        _store(source).move(source, target)


def delete(path: str) -> None:
    """Delete a file, if it is there."""
    with _explained(path, "delete"):
        _store(path).delete(path)


def delete_partial(path: str) -> None:
    """Delete what killed writers of a local file left beside it. No one may be writing it now."""
    if not is_remote(path):
        for partial in glob.glob(f"{glob.escape(_hidden(path))}.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
            delete(partial)


def delete_folder(folder: str) -> None:
    """Delete a folder that holds only our own files, with all that is in it."""
    for relative in files(folder, recursive=True):
        delete(join(folder, relative))
    with _explained(folder, "delete"):
        _store(folder).prune(folder)
