"""Reads any block of a shard through the shard's index, and verifies its checksum."""

import concurrent.futures
import threading
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import index
from shardwright.schemas.format.checksums import checksum_text, crc32c
from shardwright.schemas.format.manifest import DAMAGE_REMEDY, Dataset, File, Shard, Split
from shardwright.schemas.io import storage

REQUESTS = 32
"""The maximum number of concurrent reads from an object store. Each waits tens of milliseconds for its first byte."""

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
    files = [file for shard in split.shards for file in (shard, shard.index)]
    with concurrent.futures.ThreadPoolExecutor(REQUESTS if storage.is_remote(dataset.folder) else 1) as pool:
        for file, size in zip(files, pool.map(storage.size, map(dataset.path, files)), strict=True):
            check_size(dataset, file, size)


class ShardReader:
    """Reads one shard. It opens files only during a read, and threads may share it."""

    def __init__(self, dataset: Dataset, shard: Shard) -> None:
        self._dataset, self.shard = dataset, shard
        self.path, self.index_path = dataset.path(shard), dataset.path(shard.index)
        self.variable_names = dataset.variable_names
        self._header: index.IndexHeader | None = None
        self._inflater_lock = threading.Lock()
        self._inflater: _Inflater | None = None

    def header(self) -> index.IndexHeader:
        """Read the index's header, the first time that it is needed, and check it against the manifest."""
        if self._header is None:
            try:
                header = index.IndexHeader.parse(self._read(self.shard.index, 0, index.HEADER_BYTES))
                check_layout(header, self.shard, len(self.variable_names))
            except index.DamagedIndexError as error:
                raise self.index_error(str(error)) from None
            self._header = header
        return self._header

    def entry_bytes(self, block: int) -> bytes:
        """Read and verify a block's entry in the index. The shard itself is not opened."""
        header = self.header()
        data = self._read(self.shard.index, header.entry_offset(block), header.entry_bytes)
        try:
            header.parse_entry(block, data)
        except index.DamagedIndexError as error:
            raise self.index_error(str(error)) from None
        return data

    def entry(self, block: int) -> BlockEntry:
        fields = np.frombuffer(self.entry_bytes(block), self.header().entry)[0].item()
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
        shard = self.shard
        try:
            if shard.sequential:
                data = self._read_sequential(block)
            else:
                data = self._read(shard, block.offset, block.stored_bytes)
                if shard.compression:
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

    def record_error(self, record: int) -> DamagedShardError:
        """Make the error for a record that passes its checksum and cannot be decoded."""
        return DamagedShardError(
            f"{self.path}: record {record:,} does not have the features that the manifest describes. "
            "Restore the manifest, or prepare the dataset again."
        )

    def _count_records(self, block: int) -> int:
        return min(self.shard.block_records, self.shard.num_examples - block * self.shard.block_records)

    def _read(self, file: File, offset: int, length: int) -> bytes:
        path = self._dataset.path(file)
        try:
            data = storage.read(path, offset, length)
        except storage.MissingFileError:
            data = b""
        if len(data) < length:
            check_size(self._dataset, file, storage.size(path))
        return data

    def _read_sequential(self, block: BlockLocation) -> bytes:
        """Read from a shard that is one compressed stream. Seeking backwards decompresses it again from the start."""
        with self._inflater_lock:
            if self._inflater is None or self._inflater.position > block.offset:
                self._inflater = _Inflater()
            inflater, self._inflater = self._inflater, None
            parts = []
            end = block.offset + block.stored_bytes
            while inflater.position < end:
                if not inflater.pending and inflater.consumed < self.shard.num_bytes:
                    length = min(_INFLATE_BYTES, self.shard.num_bytes - inflater.consumed)
                    inflater.feed(self._read(self.shard, inflater.consumed, length))
                skipping = inflater.position < block.offset
                had_input = bool(inflater.pending)
                part = inflater.take((block.offset if skipping else end) - inflater.position)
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

    def feed(self, data: bytes) -> None:
        self.pending = data
        self.consumed += len(data)

    def take(self, max_bytes: int) -> bytes:
        """Decompress up to `max_bytes` from the input that has been fed."""
        part = self._stream.decompress(self.pending, min(max_bytes, _INFLATE_BYTES))
        self.position += len(part)
        self.pending = self._stream.unconsumed_tail
        if self._stream.eof:
            self.pending = self._stream.unused_data
            self._stream = zlib.decompressobj(self._GZIP_OR_ZLIB)
        return part
