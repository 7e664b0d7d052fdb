"""Reads and writes files, local or in an object store (`gs://`, `s3://`), through one interface.

It offers only what an object store can do: read a range, list by prefix, delete, copy, and write a file
atomically. It cannot append to a file or rename a folder.
"""

import contextlib
import functools
import glob
import importlib.util
import io
import os
import posixpath
import re
import stat
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.schemas.io.store import FileInfo, Store

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://")
PARTIAL_SUFFIX = ".partial"
"""The suffix of a local file that is still being written, or whose writer was killed."""
_WRITE_BACK_BYTES = 4 << 20


class StorageError(ShardwrightError):
    """A file could not be read or written."""


class MissingFileError(StorageError):
    """A file does not exist."""


def _hidden_path(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}")


class _WriteBackFile(io.FileIO):
    """A file that starts write-back while it is being written, so that the final `fsync` has little to wait for."""

    _written_back = 0

    def write(self, data: Any) -> int:
        count = super().write(data)
        if hasattr(os, "posix_fadvise") and (size := self.tell() - self._written_back) >= _WRITE_BACK_BYTES:
            # Linux starts writing the dirty pages of the range, and keeps them in the cache.
            os.posix_fadvise(self.fileno(), self._written_back, size, os.POSIX_FADV_DONTNEED)
            self._written_back += size
        return count


def _local_info(status: os.stat_result) -> FileInfo:
    # A copy can be given the original's time of modification, but not its time of change.
    return FileInfo(status.st_size, status.st_mtime_ns + status.st_ctime_ns, stat.S_ISREG(status.st_mode))


class _LocalStore:
    def info(self, path: str) -> FileInfo | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if stat.S_ISDIR(status.st_mode) else _local_info(status)

    def open(self, path: str) -> BinaryIO:
        return open(path, "rb")

    def read(self, path: str, offset: int, length: int | None) -> bytes:
        if length is None:
            with open(path, "rb", buffering=0) as file:
                file.seek(offset)
                return file.readall()
        descriptor = os.open(path, os.O_RDONLY)  # Creating a file object takes as long as reading a small block.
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
        partial = f"{_hidden_path(path)}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        try:
            with io.BufferedWriter(_WriteBackFile(partial, "x")) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        except BaseException:
            self.delete(partial)
            raise

    def files(self, folder: str, recursive: bool) -> dict[str, FileInfo]:
        found: dict[str, FileInfo] = {}
        try:
            entries = list(os.scandir(folder or "."))
        except (FileNotFoundError, NotADirectoryError):
            return found
        for entry in entries:
            if not entry.is_dir():
                with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
                    follows = not entry.is_symlink() or os.path.exists(entry.path)
                    found[entry.name] = _local_info(entry.stat(follow_symlinks=follows))
            elif recursive:
                found |= {f"{entry.name}/{name}": info for name, info in self.files(entry.path, True).items()}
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


_LOCAL_STORE = _LocalStore()


def is_remote(path: str) -> bool:
    return _SCHEME.match(path) is not None


def _store(path: str) -> Store:
    scheme = _SCHEME.match(path)
    if scheme is None:
        return _LOCAL_STORE
    if scheme[1] not in ("gs", "s3"):
        raise UsageError(f"{path}: {scheme[0]} is not supported. Use a local path, gs:// or s3://.")
    return _object_store(scheme[1], path[scheme.end() :].partition("/")[0])


@functools.cache
def _object_store(scheme: str, bucket: str) -> Store:
    if importlib.util.find_spec("pyarrow") is None:
        raise UsageError(f"{scheme}://{bucket}: reading a bucket needs pyarrow. Run `pip install pyarrow`.")
    from shardwright.schemas.io.object_store import open_store  # Imports pyarrow, which is slow to load.

    return open_store(scheme, bucket)


def _storage_error(error: OSError, path: object, action: str) -> StorageError:
    if isinstance(error, FileNotFoundError):
        return MissingFileError(f"{path}: no such file. Check the path.")
    cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
    return StorageError(f"{path}: cannot {action} it: {cause}. Fix that, and run again.")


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


def open_file(path: str) -> BinaryIO:
    """Open a file for reading and seeking."""
    with _as_storage_error(path, "read"):
        return _store(path).open(path)


@contextlib.contextmanager
def create(path: str) -> Iterator[BinaryIO]:
    """Write a file atomically. It appears when the `with` block ends, and not at all if the block raises."""
    with _as_storage_error(path, "write"), _store(path).create(path) as file:
        try:
            yield cast(BinaryIO, _NamedWriter(file, path))
        except OSError as error:  # It is not this file's, since the writer raises `StorageError`.
            raise _storage_error(error, error.filename or "Another file that the job uses", "use") from error


def write(path: str, data: bytes) -> None:
    with create(path) as file:
        file.write(data)


def copy(source: str, target: str) -> None:
    with open_file(source) as reading, create(target) as writing, _as_storage_error(source, "read"):
        while chunk := reading.read(io.DEFAULT_BUFFER_SIZE << 10):
            writing.write(chunk)


def files(folder: str, *, recursive: bool = False) -> dict[str, int]:
    """Return the sizes of a folder's files, keyed and sorted by relative path. A missing folder has no files."""
    return {name: found.num_bytes for name, found in sorted(listing(folder, recursive=recursive).items())}


def listing(folder: str, *, recursive: bool = False) -> dict[str, FileInfo]:
    """Describe a folder's files by relative path, in no particular order."""
    with _as_storage_error(folder, "list"):
        return _store(folder).files(folder, recursive)


def move(source: str, target: str) -> None:
    """Rename a file within one store. The target appears atomically, but a crash may leave the source as well."""
    with _as_storage_error(source, "move"):
        _store(source).move(source, target)


def delete(path: str) -> None:
    """Delete a file if it exists."""
    with _as_storage_error(path, "delete"):
        _store(path).delete(path)


def delete_partial(path: str) -> None:
    """Delete the partial files that killed writers left beside a local file. No writer may still be running."""
    if not is_remote(path):
        for partial in glob.glob(f"{glob.escape(_hidden_path(path))}.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
            delete(partial)


def delete_folder(folder: str) -> None:
    """Delete a folder and everything in it. Use it only for folders that hold nothing but our own files."""
    for relative in files(folder, recursive=True):
        delete(join(folder, relative))
    with _as_storage_error(folder, "delete"):
        _store(folder).prune(folder)
