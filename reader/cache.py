"""A bounded local copy of what has been read from datasets in object stores, shared by a machine's processes.

Each dataset has a folder, with a sparse file for each of its files that fits. Nothing records which ranges are there:
the reader verifies whatever it takes from the cache, as it does any read, and fetches a range that fails.

A shuffled epoch reads every block once, so evicting the least recently used block would never give a hit. Instead a
dataset keeps the files that fit, and only whole datasets that no process is reading are evicted.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import weakref
from collections.abc import Iterator
from pathlib import Path

from shardwright.schemas.errors import UsageError
from shardwright.schemas.format.manifest import Dataset, File, Shard
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import parse_size
from shardwright.schemas.io import storage

FOLDER_VARIABLE, SIZE_VARIABLE = "SHARDWRIGHT_CACHE", "SHARDWRIGHT_CACHE_SIZE"
_DEFAULT_SIZE = "10GB"
_DATASET_FOLDER = re.compile(r"shardwright-[0-9a-f]{32}")
_RESERVED = "reserved"
"""The file that says how large a dataset's folder may grow. It is written each time that the folder is opened."""


class DatasetCache:
    """Threads may share it. Without a folder, it holds nothing."""

    def __init__(self, folder: Path | None = None, names: dict[str, str] | None = None) -> None:
        """`names` gives the name in `folder` of each file that is kept, by its path in the manifest."""
        self._folder, self._names = folder, names or {}
        if folder:
            descriptor = os.open(folder, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)  # It keeps other processes from evicting the folder.

    def read(self, file: File, offset: int, length: int) -> bytes:
        """Return the range as the cache has it, with zeros where it has nothing, or else no bytes."""
        with contextlib.suppress(storage.StorageError):
            return storage.read(path, offset, length) if (path := self._path(file)) else b""
        return b""

    def write(self, file: File, offset: int, data: bytes) -> None:
        """Keep a range that has been verified. If the disk is full, it is fetched again when it is next needed."""
        if (path := self._path(file)) and offset + len(data) <= _cached_bytes(file):
            with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as cached:
                cached.seek(offset)
                cached.write(data)

    def _path(self, file: File) -> str | None:
        return f"{self._folder}/{name}" if (name := self._names.get(file.path)) else None


def open_cache(dataset: Dataset) -> DatasetCache:
    """The cache that the environment asks for, if any of the dataset's files are in an object store."""
    if not (root := os.environ.get(FOLDER_VARIABLE)):
        return DatasetCache()
    if storage.is_remote(root):
        raise UsageError(f"{FOLDER_VARIABLE} is {root}. Set it to a folder on this machine.")
    try:
        max_bytes = parse_size(os.environ.get(SIZE_VARIABLE, _DEFAULT_SIZE))
    except UsageError as error:
        raise UsageError(f"{SIZE_VARIABLE}: {error.template}") from None
    if not (wanted := _files_that_fit(dataset, max_bytes)):
        return DatasetCache()
    key = hashlib.sha256(os.fsencode(f"{storage.absolute(dataset.folder)} {dataset.manifest.generation}"))
    folder = Path(root, f"shardwright-{key.hexdigest()[:32]}")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _locked(folder.parent, fcntl.LOCK_EX):
            num_bytes = sum(map(_cached_bytes, wanted))
            if (room := _make_room(folder, num_bytes, max_bytes)) < num_bytes:
                wanted = _files_that_fit(dataset, room)
            folder.mkdir(0o700, exist_ok=True)
            storage.delete_all(str(folder), storage.files(str(folder)).keys() - set(wanted.values()))
            (folder / _RESERVED).write_text(str(sum(map(_cached_bytes, wanted))))
            return DatasetCache(folder, {file.path: name for file, name in wanted.items()})
    except OSError as error:
        raise storage.StorageError(
            f"{root}: cannot keep a cache here: {error.strerror}. Set {FOLDER_VARIABLE} to another folder."
        ) from error


def _name(file: File, shard: Shard) -> str:
    """An index's own checksum says little. Its entries end in theirs, so all sound indexes of one shape share it."""
    return hashlib.sha256(f"{file.path!r} {shard.checksum} {shard.block_records}".encode()).hexdigest()[:32]


def _cached_bytes(file: File) -> int:
    """A shard that is one compressed stream is kept uncompressed, so that its blocks can be read in any order."""
    return file.record_bytes if isinstance(file, Shard) and file.sequential else file.num_bytes


def _files_that_fit(dataset: Dataset, max_bytes: int) -> dict[File, str]:
    """The dataset's first remote files, with their names in the cache. Train's come first."""
    splits = sorted(dataset.manifest.splits.items(), key=lambda named: named[0] != TRAIN)
    names: dict[File, str] = {}
    for shard in (shard for _, split in splits for shard in split.shards):
        for file in (file for file in (shard.index, shard) if storage.is_remote(dataset.path(file))):
            if (max_bytes := max_bytes - _cached_bytes(file)) < 0:
                return names
            names[file] = _name(file, shard)
    return names


def _make_room(folder: Path, num_bytes: int, max_bytes: int) -> int:
    """Evict the other datasets, those unused for longest first, until `num_bytes` fit. Return the room there is."""
    others = [path for path in folder.parent.iterdir() if _DATASET_FOLDER.fullmatch(path.name) and path != folder]
    reserved = {other: _reserved_bytes(other) for other in sorted(others, key=lambda other: other.stat().st_mtime)}
    room = max_bytes - sum(reserved.values())
    for other, size in reserved.items():
        if room < num_bytes:
            with contextlib.suppress(BlockingIOError), _locked(other, fcntl.LOCK_EX | fcntl.LOCK_NB):
                shutil.rmtree(other)
                room += size
    return room


def _reserved_bytes(folder: Path) -> int:
    try:
        return int((folder / _RESERVED).read_text())
    except (FileNotFoundError, ValueError):  # A process was killed while it opened the folder.
        return sum(storage.files(str(folder)).values())


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)
