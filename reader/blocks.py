"""Reads any block of a shard through the shard's index, and verifies its checksum."""

import contextlib
import functools
import itertools
import os
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.cache import DatasetCache, open_cache
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import index
from shardwright.schemas.format.checksums import checksum_of, checksum_text, crc32c, masked_crc32c
from shardwright.schemas.format.manifest import DAMAGE_REMEDY, Dataset, File, Shard, Split
from shardwright.schemas.format.mixture import open_parts
from shardwright.schemas.io import storage

T = TypeVar("T")

_MAX_HELD_INDEX_BYTES = 64 << 20
"""A remote split's indexes are read whole and kept, up to this size. They are 0.01 to 4% of its records."""
_INFLATE_BYTES = 1 << 20


class DamagedShardError(ShardwrightError):
    """A shard or its index is missing, or does not match the manifest."""


@dataclass(frozen=True)
class BlockLocation:
    """Where a block is stored, and what it must turn out to be."""

    number: int
    offset: int
    stored_bytes: int
    num_bytes: int
    """The size of its framed records, uncompressed."""
    crc: int


@dataclass(frozen=True)
class BlockEntry(BlockLocation):
    """One block's entry in the index. Each array has one element for each record."""

    sizes: NDArray[np.int64]
    """The size of each serialized Example in bytes, without its framing."""
    lengths: dict[str, NDArray[np.unsignedinteger]]
    """Each record's length in steps, for each variable-length feature."""
    document_starts: NDArray[np.bool_]

    @property
    def starts(self) -> NDArray[np.int64]:
        """Where each serialized Example starts in the block's bytes."""
        framed = self.sizes + index.FRAMING
        return np.cumsum(framed) - framed + index.FRAMING_BEFORE

    def examples(self, data: bytes) -> list[bytes]:
        """Split the block's bytes into serialized Examples."""
        spans = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        return [data[start : start + size] for start, size in spans]


def check_size(dataset: Dataset, file: File, size: int | None) -> None:
    """Raise an error if a file's `size` differs from the manifest's, or is None because the file is missing."""
    path = dataset.path(file)
    if size is None:
        raise DamagedShardError(
            f"{path}: the file is missing. If the dataset has been overwritten, start again from its "
            "new manifest. Otherwise, restore the file or prepare the dataset again."
        )
    if size != file.num_bytes:
        cause = "it was cut short" if size < file.num_bytes else "it was changed"
        raise DamagedShardError(
            f"{path}: the file has {size:,} bytes and the manifest says {file.num_bytes:,}: {cause}. " + DAMAGE_REMEDY
        )


def check_layout(header: index.IndexHeader, shard: Shard, num_variable: int) -> None:
    """Raise `DamagedIndexError` unless an index's header describes `shard`."""
    found = checksum_text(header.shard_crc), header.num_records, header.block_records, header.num_variable
    if found != (shard.checksum, shard.num_examples, shard.block_records, num_variable):
        raise index.DamagedIndexError("it describes another shard than the manifest does")


def check_files(dataset: Dataset, split: Split) -> None:
    """Check the size of every file in a split, so that a missing file fails now and not hours into a run."""
    if split.parts and not split.shards:
        for part in open_parts(dataset, split):
            check_files(part.dataset, part.split)
        return
    files = [file for shard in split.shards for file in (shard, shard.index)]
    paths = [dataset.path(file) for file in files]
    # One request lists a thousand objects. Adopted shards may lie among any number of other files.
    listed = storage.files(dataset.folder) if storage.is_remote(dataset.folder) else {}
    unlisted = [path for file, path in zip(files, paths, strict=True) if file.path not in listed]
    sizes = dict(zip(unlisted, storage.map_files(storage.size, unlisted, unlisted[0] if unlisted else ""), strict=True))
    for file, path in zip(files, paths, strict=True):
        check_size(dataset, file, listed.get(file.path, sizes.get(path)))


def shard_readers(dataset: Dataset, split: Split) -> Callable[[int], "ShardReader"]:
    """Return a function from a shard's number to its reader, for reading much of a split."""
    cache = open_cache(dataset)
    totals = itertools.accumulate(shard.index.num_bytes for shard in split.shards)
    holds_index = storage.is_remote(dataset.folder) and all(total <= _MAX_HELD_INDEX_BYTES for total in totals)
    return functools.cache(lambda shard: ShardReader(dataset, split.shards[shard], cache, holds_index))


class ShardReader:
    """Reads one shard. It opens files only during a read, and threads may share it.

    Args:
        holds_index: Whether to read the whole index along with its header, so that entries cost no request.
    """

    def __init__(
        self, dataset: Dataset, shard: Shard, cache: DatasetCache | None = None, holds_index: bool = False
    ) -> None:
        self._dataset, self.shard, self._cache = dataset, shard, cache or DatasetCache()
        self.path, self.index_path = dataset.path(shard), dataset.path(shard.index)
        self.variable_names, self.holds_index = dataset.variable_names, holds_index
        self._header: index.IndexHeader | None = None
        self._index = b""
        self._inflater_lock = threading.Lock()
        self._inflater: _Inflater | None = None

    @property
    def has_header(self) -> bool:
        return self._header is not None

    def header(self) -> index.IndexHeader:
        """Read the index's header, the first time that it is needed, and check it against the manifest."""
        if self._header is None:
            if self.holds_index:
                self._index = self._whole_index()
            [self._header] = self._checked(self.shard.index, [(0, index.HEADER_BYTES)], self._parse_header)
        return self._header

    def entries_bytes(self, blocks: Sequence[int]) -> list[bytes]:
        """Read and verify the index entries of some ascending blocks, in one request. The shard is not opened."""
        header = self.header()

        def verified(place: int, data: bytes) -> bytes:
            try:
                header.parse_entry(blocks[place], data)
            except index.DamagedIndexError as error:
                raise self.index_error(str(error)) from None
            return data

        return self._checked(self.shard.index, [(header.entry_offset(n), header.entry_bytes) for n in blocks], verified)

    def counts_samples(self) -> NDArray[np.bool_]:
        """For each of `variable_names`, whether its length is that of a decoded file, and not of the stored list."""
        features = self._dataset.manifest.features
        return np.array([not features[name].is_variable for name in self.variable_names], np.bool_)

    def entry(self, block: int) -> BlockEntry:
        fields = np.frombuffer(self.entries_bytes([block])[0], self.header().entry)[0].item()
        offset, stored_bytes, crc, sizes, lengths, start_bits, _ = fields
        count = self._count_records(block)
        starts = np.unpackbits(start_bits, count=count, bitorder="little").view(np.bool_)
        if block == 0 and self.shard.continues_document:
            starts[0] = False
        by_name = dict(zip(self.variable_names, lengths[:, :count], strict=True)) if self.variable_names else {}
        sizes = sizes[:count].astype(np.int64)
        num_bytes = int(sizes.sum()) + index.FRAMING * count
        return BlockEntry(block, offset, stored_bytes, num_bytes, crc, sizes, by_name, starts)

    def data(self, block: BlockLocation) -> bytes:
        """Read a block's framed records, uncompressed, and check them against the index."""
        return self.blocks_data([block])[0]

    def blocks_data(self, blocks: Sequence[BlockLocation]) -> list[bytes]:
        """The same for some ascending blocks, in one request."""
        spans = [(block.offset, block.stored_bytes) for block in blocks]
        return self._checked(self.shard, spans, lambda place, stored: self._records(blocks[place], stored))

    def framed_record(self, record: int, offset: int, length: int, descriptor: int | None = None) -> bytes:
        """Read one record of an uncompressed shard, which may be open already, and check it against its checksum."""
        try:
            framed = b"" if descriptor is None else os.pread(descriptor, length, offset)
        except OSError:
            framed = b""
        if len(framed) != length:  # This read names any fault.
            framed = self._read(self.shard, offset, length)
        if len(framed) != length or masked_crc32c(framed[index.FRAMING_BEFORE : -4]) != framed[-4:]:
            raise DamagedShardError(
                f"{self.path}: record {record:,} (from byte {offset:,}) fails its checksum. {DAMAGE_REMEDY}"
            )
        return framed

    def _checked(self, file: File, spans: list[tuple[int, int]], check: Callable[[int, bytes], T]) -> list[T]:
        """Give each span's place and bytes to `check`. Spans that the cache lacks are fetched with all between them."""
        found: dict[int, T] = {}
        is_held = file is self.shard.index and bool(self._index)
        for place, span in enumerate(spans):
            if not is_held and (cached := self._cache.read(file, *span)):
                with contextlib.suppress(DamagedShardError):
                    found[place] = check(place, cached)
        if missing := [(place, *span) for place, span in enumerate(spans) if place not in found]:
            start, stop = missing[0][1], missing[-1][1] + missing[-1][2]
            fetched = self._index[start:stop] if is_held else self._fetch(file, start, stop - start)
            for place, offset, length in missing:
                found[place] = check(place, data := fetched[offset - start : offset - start + length])
                if not is_held:
                    self._cache.write(file, offset, data)
        return [found[place] for place in range(len(spans))]

    def _whole_index(self) -> bytes:
        """A damaged index is returned as well, since the checks of its header and entries say more."""
        file = self.shard.index
        if checksum_of(data := self._cache.read(file, 0, file.num_bytes)) != file.checksum:
            self._cache.write(file, 0, data := self._read(file, 0, file.num_bytes))
        return data

    def _parse_header(self, _: int, data: bytes) -> index.IndexHeader:
        try:
            check_layout(header := index.IndexHeader.parse(data), self.shard, len(self.variable_names))
        except index.DamagedIndexError as error:
            raise self.index_error(str(error)) from None
        return header

    def _records(self, block: BlockLocation, data: bytes) -> bytes:
        shard = self.shard
        if shard.compression and not shard.sequential:
            try:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, block.num_bytes)
            except zlib.error:
                data = b""
        if len(data) != block.num_bytes or crc32c(data) != block.crc:
            first = block.number * shard.block_records
            raise DamagedShardError(
                f"{self.path}: records {first:,} to {first + self._count_records(block.number) - 1:,} "
                f"(from byte {block.offset:,}) fail their checksum. {DAMAGE_REMEDY}"
            )
        return data

    def index_error(self, problem: str) -> DamagedShardError:
        return DamagedShardError(f"{self.index_path}: the index cannot be used: {problem}. {DAMAGE_REMEDY}")

    def record_error(self, record: int, problem: str | None = None) -> DamagedShardError:
        """Make the error for a record that passes its checksum and cannot be decoded."""
        if problem:
            return DamagedShardError(f"{self.path}: record {record:,}: {problem}. Prepare the dataset again.")
        return DamagedShardError(
            f"{self.path}: record {record:,} does not have the features that the manifest describes. "
            "Restore the manifest, or prepare the dataset again."
        )

    def _count_records(self, block: int) -> int:
        return min(self.shard.block_records, self.shard.num_examples - block * self.shard.block_records)

    def _fetch(self, file: File, offset: int, length: int) -> bytes:
        if file is not self.shard or not self.shard.sequential:
            return self._read(file, offset, length)
        try:
            return self._read_sequential(offset, length)
        except zlib.error:
            return b""

    def _read(self, file: File, offset: int, length: int) -> bytes:
        path = self.path if file is self.shard else self.index_path
        try:
            data = storage.read(path, offset, length)
        except storage.MissingFileError:
            data = b""
        if len(data) < length:
            check_size(self._dataset, file, storage.size(path))
        return data

    def _read_sequential(self, offset: int, length: int) -> bytes:
        """Read from a shard that is one compressed stream. Seeking backwards decompresses it again from the start."""
        with self._inflater_lock:
            if self._inflater is None or self._inflater.position > offset:
                self._inflater = _Inflater()
            inflater, self._inflater = self._inflater, None
            parts = []
            end = offset + length
            while inflater.position < end:
                if not inflater.pending and inflater.consumed < self.shard.num_bytes:
                    size = min(_INFLATE_BYTES, self.shard.num_bytes - inflater.consumed)
                    inflater.pending = self._read(self.shard, inflater.consumed, size)
                    inflater.consumed += len(inflater.pending)
                skipping = inflater.position < offset
                had_input = bool(inflater.pending)
                part = inflater.take((offset if skipping else end) - inflater.position)
                if not part and not had_input:
                    break
                if not skipping:
                    parts.append(part)
            self._inflater = inflater
            return b"".join(parts)


class _Inflater:
    """Decompresses a gzip or zlib stream incrementally. The stream may have several members."""

    _GZIP_OR_ZLIB = zlib.MAX_WBITS | 32

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(self._GZIP_OR_ZLIB)
        self.pending = b""
        self.consumed = 0
        self.position = 0

    def take(self, max_bytes: int) -> bytes:
        """Decompress up to `max_bytes` from the `pending` input."""
        part = self._stream.decompress(self.pending, min(max_bytes, _INFLATE_BYTES))
        self.position += len(part)
        self.pending = self._stream.unconsumed_tail
        if self._stream.eof:
            self.pending = self._stream.unused_data
            self._stream = zlib.decompressobj(self._GZIP_OR_ZLIB)
        return part
