"""The local file system, for `storage`."""

import contextlib
import glob
import io
import os
import stat
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

from shardwright.schemas.io.store import FileInfo, Move

PARTIAL_SUFFIX = ".partial"
"""The suffix of a local file that is still being written, or whose writer was killed."""
_WRITE_BACK_BYTES = 4 << 20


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


class LocalStore:
    """A `Store` of local files. Its conditions are not atomic, so a writer that relies on them holds a lock."""

    def info(self, path: str) -> FileInfo | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if stat.S_ISDIR(status.st_mode) else _local_info(status)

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
    def create(self, path: str, durable: bool = True) -> Iterator[BinaryIO]:
        if not os.path.isdir(folder := os.path.dirname(path) or "."):
            os.makedirs(folder, exist_ok=True)
        partial = f"{_hidden_path(path)}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
        try:
            with io.BufferedWriter(_WriteBackFile(partial, "x")) as file:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            os.replace(partial, path)
        except BaseException:
            self.delete_all([partial])
            raise

    def write_if(self, path: str, data: bytes, expected: FileInfo | None) -> bool:
        if self.info(path) != expected:
            return False
        with self.create(path) as file:
            file.write(data)
        return True

    def delete_if(self, path: str, expected: FileInfo) -> None:
        if self.info(path) == expected:
            self.delete_all([path])

    def files(self, folder: str, recursive: bool) -> dict[str, FileInfo]:
        found: dict[str, FileInfo] = {}
        try:
            entries = list(os.scandir(folder or "."))
        except (FileNotFoundError, NotADirectoryError):
            return found
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):  # deleted since it was listed
                    follows = not entry.is_symlink() or os.path.exists(entry.path)
                    found[entry.name] = _local_info(entry.stat(follow_symlinks=follows))
            elif recursive:
                found |= {f"{entry.name}/{name}": info for name, info in self.files(entry.path, True).items()}
        return found

    def walk(
        self, folder: str, enters: Callable[[str], bool], prefix: str, below: str = ""
    ) -> Iterator[tuple[str, FileInfo]]:
        try:
            with os.scandir(os.path.join(folder or ".", below)) as entries:
                names = sorted(entry.name + "/" * entry.is_dir() for entry in entries)
        except (FileNotFoundError, NotADirectoryError):
            return
        for name in (below + name for name in names if name.startswith(prefix)):
            if not name.endswith("/"):
                yield name, self.info(os.path.join(folder, name)) or FileInfo(0, 0, is_regular=False)
            elif enters(name[:-1]):
                yield from self.walk(folder, enters, "", name)

    def move_all(self, moves: Sequence[Move]) -> None:
        for source, target, _ in moves:
            os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.replace(source, target)

    def delete_all(self, paths: Sequence[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def delete_folder(self, folder: str) -> None:
        self.delete_all([os.path.join(folder, name) for name in self.files(folder, recursive=True)])
        for empty, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(empty)


def partial_files(path: str) -> list[str]:
    """The files that writers of `path` have not finished."""
    return glob.glob(f"{glob.escape(_hidden_path(path))}.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}")
