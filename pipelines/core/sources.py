"""Input files, and the ranges and partitions into which they are divided."""

import dataclasses
import functools
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple, TypeVar, cast

import pydantic

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.features import MediaKind
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.io.store import REQUESTS, map_requests
from shardwright.schemas.io.stored import Stored

T = TypeVar("T")

_HEAD_BYTES = 256 << 10
_LOCAL_AHEAD_BYTES, _REMOTE_AHEAD_BYTES = 64 << 10, 4 << 20
_SMALL_BYTES, _LARGE_AT_ONCE = 1 << 20, 4
_PAGE_SOURCES = 512
_FIRST_AHEAD_BYTES = 256 << 10
_PEEK_BYTES = 1 << 10
CHUNK_BYTES = 16 << 20


class Member(NamedTuple):
    """Where the bytes of an archive's member are: in a plain tar file, or in our unpacked copy of the archive."""

    path: str
    offset: int


class Listing(NamedTuple):
    """What is known of a list of image or audio files, without reading it. Each folder ends in a slash, or is empty."""

    kind: MediaKind
    folder: str
    display_folder: str
    archive: str | None = None
    """The file that holds all the files' bytes, if they are an archive's members."""
    prefix: str = ""
    """The folder's path from the deepest one that holds all the job's listed files."""
    num_files: int = 0
    has_labels: bool = False
    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    """For annotated images, the name of each id of their objects, and the columns that the annotations give."""


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """An input file."""

    path: str
    """An absolute path. A member's path treats its archive as a folder."""
    display_path: str
    """The path as the user gave it, for messages."""
    name: str
    """The name that the manifest records."""
    num_bytes: int
    stamp: int | None = None
    """The `FileInfo.stamp` that the file had when it was found, or None for a file that only we write."""
    member: Member | None = None
    format: str = ""
    split: str = TRAIN
    is_split_given: bool = False
    """Whether the user named its split. Otherwise its path may give one."""
    labels: "Source | None" = None
    """A second file that holds the labels of this file's rows."""
    label: str | None = None
    """The label that its name, or its folder's, gives to all its rows."""
    path_columns: tuple[tuple[str, int | str | None], ...] = ()
    """The columns that folders such as `kind=cat` give to all its rows."""
    is_staged: bool = False
    """Whether we wrote the file ourselves, from a DataFrame, a PCollection, or a folder of images or audio."""
    listing: Listing | None = None
    named_bytes: int = 0
    """The size of the image and audio files that it names, or of a dataset's records. For a table it is an estimate."""
    stored_split: str | None = None
    """If the file is a dataset's manifest, the split of that dataset that it stands for."""

    def replace(self, **changes: Any) -> "Source":
        return dataclasses.replace(self, **changes)

    @property
    def stored_path(self) -> str:
        """The file that holds its bytes."""
        return self.member.path if self.member else self.path

    @property
    def input_bytes(self) -> int:
        """The size that the manifest records."""
        return self.named_bytes if self.listing else self.num_bytes

    def read_whole(self) -> bytes:
        path, start = self.member or (self.path, 0)
        data = storage.read(path, start, self.num_bytes)
        self.check_unchanged()
        return data

    def read(self, offset: int, length: int) -> bytes:
        """Read the bytes as they are stored. The result is shorter than `length` only at the end of the file."""
        path, start = self.member or (self.path, 0)
        if self.member:
            length = max(min(length, self.num_bytes - offset), 0)
        if offset + length <= _HEAD_BYTES and self.stamp is not None and storage.is_remote(path):
            return _head(path, start, self.stamp)[offset : offset + length]
        return storage.read(path, start + offset, length)

    def open(self) -> IO[bytes]:
        """Open it for reading and seeking, without decompressing it. Only a `StorageError` comes from the store."""
        ahead = _REMOTE_AHEAD_BYTES if storage.is_remote(self.stored_path) else _LOCAL_AHEAD_BYTES
        return cast(IO[bytes], RangeFile(self.read, self.num_bytes, ahead))

    def check_unchanged(self) -> None:
        """Call this after reading. If it passes, what was read is what the file held when it was found."""
        if self.stamp is not None:
            now = storage.info(self.stored_path)
            if now is None or now.stamp != self.stamp or not (self.member or now.num_bytes == self.num_bytes):
                raise self.changed_error()
        if self.labels:
            self.labels.check_unchanged()

    def changed_error(self) -> ShardwrightError:
        return ShardwrightError(
            f"{self.display_path}: the file changed while it was read. Try again once nothing is writing to it."
        )


@functools.lru_cache(maxsize=128)
def _head(path: str, start: int, stamp: int) -> bytes:
    """Every task looks at a file's first bytes several times, for its compression, its encoding and its header."""
    return storage.read(path, start, _HEAD_BYTES)


def map_sources(function: Callable[..., T], sources: Sequence[Source], *more: Iterable[Any]) -> Iterator[T]:
    """Like `map`, for a function that reads a little of each source. In an object store, many calls run at once.

    The larger the sources, the fewer calls, since each may hold a chunk of its source in memory.
    """
    if not any(storage.is_remote(source.stored_path) for source in sources):
        return map(function, sources, *more)
    limit = REQUESTS if max(source.num_bytes for source in sources) <= _SMALL_BYTES else _LARGE_AT_ONCE
    return map_requests(lambda arguments: function(*arguments), zip(sources, *more, strict=True), limit)


class FileRange(Stored):
    """Part of a source, measured in whatever its reader counts: bytes, rows or row groups."""

    source: int
    """The source's index in the plan."""
    start: int = 0
    stop: int | None = None
    """None means the end of the file."""
    first_line: int = 1
    in_quotes: bool = False
    """Whether the range's first line starts inside a quoted cell."""
    num_files: int = 1
    """Above 1, the range is this many whole sources in a row. That keeps the plan small however many there are."""

    @property
    def source_indices(self) -> range:
        return range(self.source, self.source + self.num_files)

    def by_file(self) -> Iterator["FileRange"]:
        return iter([self]) if self.num_files == 1 else (FileRange(source=index) for index in self.source_indices)


class RangeScan(Stored):
    """The facts about a range of a text file that give the next range its `first_line` and `in_quotes`."""

    lines: int = 0
    ends_in_quotes: tuple[bool, bool] = (False, True)
    """Whether the range ends inside quotes: first if it starts outside them, then if it starts inside."""


Partition = list[FileRange]
"""The input of one task."""


def add_range(partition: Partition, file_range: FileRange) -> None:
    """Add one file's range to a partition. A whole file that follows other whole files extends their range."""
    is_whole = bool(partition) and all(part.start == 0 and part.stop is None for part in (partition[-1], file_range))
    if is_whole and partition[-1].source_indices.stop == file_range.source:
        partition[-1] = FileRange(source=partition[-1].source, num_files=partition[-1].num_files + 1)
    else:
        partition.append(file_range)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SourceList:
    """A sequence of sources, with the facts about all of them that workers need."""

    held: list[Source]
    """All of them in the launcher, and the first page of them in a stored plan."""
    count: int
    num_bytes: int
    formats: list[str]
    splits: list[str]
    has_labels_files: bool
    large: list[int]
    """The indices of those that have more than one chunk to digest, or whose labels do."""
    pages_path: str = ""
    page_offsets: tuple[int, ...] = ()
    """The offset of each page after the first, and of the end."""

    @classmethod
    def of(cls, sources: list[Source]) -> "SourceList":
        return cls(
            held=sources,
            count=len(sources),
            num_bytes=sum(source.named_bytes if source.stored_split else source.num_bytes for source in sources),
            formats=list(dict.fromkeys(source.format for source in sources)),
            splits=list(dict.fromkeys(source.split for source in sources)),
            has_labels_files=any(source.labels for source in sources),
            large=[index for index, source in enumerate(sources) if is_large(source)],
        )

    def paged(self, path: str) -> "SourceList":
        """The same list, with all but its first page written to `path`."""
        if len(self.held) <= _PAGE_SOURCES:
            return self
        offsets = [0]
        with storage.create(path) as file:
            for start in range(_PAGE_SOURCES, self.count, _PAGE_SOURCES):
                page = _adapter().dump_json(self.held[start : start + _PAGE_SOURCES], exclude_defaults=True)
                offsets.append(offsets[-1] + file.write(page))
        return dataclasses.replace(self, held=self.held[:_PAGE_SOURCES], pages_path=path, page_offsets=tuple(offsets))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Source:
        if index < len(self.held):
            return self.held[index]
        page, place = divmod(index, _PAGE_SOURCES)
        return _load_page(self.pages_path, *self.page_offsets[page - 1 : page + 1])[place]

    def __iter__(self) -> Iterator[Source]:
        return map(self.__getitem__, range(self.count))


def is_large(source: Source) -> bool:
    return not source.listing and max(source.num_bytes, source.labels.num_bytes if source.labels else 0) > CHUNK_BYTES


@functools.cache
def _adapter() -> pydantic.TypeAdapter[list[Source]]:
    return pydantic.TypeAdapter(list[Source])


@functools.lru_cache(maxsize=32)  # Each thread of a worker reads one page at a time.
def _load_page(path: str, start: int, stop: int) -> list[Source]:
    return _adapter().validate_json(storage.read(path, start, stop - start))


class RangeFile(io.BufferedIOBase):
    """A small read fetches more than it needs, and four times as much each time that it goes on from the last.

    Args:
        read_range: Takes an offset and a length.
        max_ahead_bytes: The most that a small read fetches.
    """

    def __init__(self, read_range: Callable[[int, int], bytes], num_bytes: int, max_ahead_bytes: int) -> None:
        self._read_range, self._num_bytes, self._max_ahead_bytes = read_range, num_bytes, max_ahead_bytes
        self._position = self._held_start = self._ahead_bytes = 0
        self._held = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._num_bytes)[whence], 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._num_bytes - self._position, 0)
        size = left if size is None or size < 0 else min(size, left)
        start = self._position - self._held_start
        if size and not 0 <= start <= len(self._held) - size:
            goes_on = 0 <= start <= len(self._held)
            self._ahead_bytes = min(max(4 * self._ahead_bytes * goes_on, _FIRST_AHEAD_BYTES), self._max_ahead_bytes)
            # What is held past a large read would be too little for the next, and so would be fetched twice.
            length = min(self._ahead_bytes, left) if 4 * size <= self._ahead_bytes else size
            self._held, self._held_start, start = self._read_range(self._position, length), self._position, 0
        data = self._held[start : start + size]
        self._position += len(data)
        return data

    read1 = read

    def peek(self, _size: int = 0) -> bytes:
        """Without this, `readline` would read one byte at a time."""
        data = self.read(_PEEK_BYTES)
        self._position -= len(data)
        return data
