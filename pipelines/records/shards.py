"""Writes framed records to shard files and indexes. The bytes do not depend on how the records were batched."""

import contextlib
import struct
import zlib
from dataclasses import dataclass
from types import TracebackType
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.core.documents import RowLocation, RowLocations
from shardwright.schemas.format import checksums, index
from shardwright.schemas.format.checksums import crc32c
from shardwright.schemas.format.manifest import Shard
from shardwright.schemas.io import storage
from shardwright.schemas.io.stored import Stored
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints

_SAMPLE_BYTES = 1 << 20
"""A shard's block size is set by the mean size of the records that start in its first megabyte."""

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # DEFLATE, and no name, time or system.


@dataclass(frozen=True)
class Records:
    """Framed records, with the lengths and document starts that an index stores for them."""

    data: Bytes
    offsets: Ints
    """Where each record starts in `data`, and where the last one ends. The first offset need not be 0."""
    lengths: Ints
    """One row for each variable-length feature, with one column for each record."""
    document_starts: Flags

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def framed(self) -> Bytes:
        return self.data[self.offsets[0] : self.offsets[-1]]

    def slice(self, start: int, stop: int) -> "Records":
        return Records(
            self.data, self.offsets[start : stop + 1], self.lengths[:, start:stop], self.document_starts[start:stop]
        )


class StagedShard(Stored):
    """A shard in the work folder, which does not have its final number and name yet."""

    split: str
    shard: Shard
    num_documents: int = 0
    first: RowLocation | None = None
    last: RowLocation | None = None


class IndexBuilder:
    """Takes the records of one shard in order, groups them into blocks, and builds the shard's index."""

    def __init__(self, has_media: bool = False) -> None:
        self.has_media = has_media
        self.num_records = 0
        self.record_bytes = 0
        self.block_records = 0
        self.blocks: list[tuple[int, int, int]] = []
        self._pending: list[Records] = []
        self._sizes: list[np.ndarray] = []
        self._lengths: list[np.ndarray] = []
        self._document_starts: list[Flags] = []
        self._block_count = self._block_crc = self._block_offset = self._stored_bytes = 0

    def add(self, records: Records) -> None:
        self.num_records += len(records)
        self.record_bytes += len(records.framed)
        self._sizes.append((np.diff(records.offsets) - index.FRAMING).astype(np.uint32))
        self._lengths.append(records.lengths.astype(np.uint32))
        self._document_starts.append(records.document_starts)
        self._pending.append(records)
        if self.record_bytes >= _SAMPLE_BYTES:
            self._store_pending()

    def end_blocks(self) -> None:
        self._store_pending()
        if self._block_count:
            self._close_block()

    def index(self, shard_crc: int) -> bytes:
        return index.build(
            block_records=self.block_records,
            blocks=self.blocks,
            sizes=np.concatenate(self._sizes),
            lengths=np.concatenate(self._lengths, axis=1),
            document_starts=np.concatenate(self._document_starts),
            shard_crc=shard_crc,
        )

    def _store(self, framed: Bytes) -> int:
        """Store part of a block, and return its stored size. This base class indexes a file that already exists."""
        return len(framed)

    def _end_stored_block(self) -> int:
        return 0

    def _store_pending(self) -> None:
        if not self.block_records:
            ends = np.cumsum(np.concatenate(self._sizes) + index.FRAMING, dtype=np.int64)
            sample = min(int(np.searchsorted(ends, _SAMPLE_BYTES)) + 1, len(ends))
            max_records = 1 << (len(ends) - 1).bit_length() if ends[-1] < _SAMPLE_BYTES else index.BLOCK_BYTES
            self.block_records = min(index.block_records_for(ends[sample - 1] / sample, self.has_media), max_records)
        for records in self._pending:
            done = 0
            while done < len(records):
                count = min(self.block_records - self._block_count, len(records) - done)
                framed = records.data[records.offsets[done] : records.offsets[done + count]]
                self._block_crc = crc32c(framed, self._block_crc)
                self._stored_bytes += self._store(framed)
                self._block_count += count
                done += count
                if self._block_count == self.block_records:
                    self._close_block()
        self._pending = []

    def _close_block(self) -> None:
        self._stored_bytes += self._end_stored_block()
        self.blocks.append((self._block_offset, self._stored_bytes - self._block_offset, self._block_crc))
        self._block_offset, self._block_count, self._block_crc = self._stored_bytes, 0, 0


@dataclass(frozen=True)
class WholeIndex:
    layout: index.IndexHeader
    entries: NDArray[np.void]

    @classmethod
    def parse(cls, data: bytes) -> "WholeIndex":
        """Parse an index. Raise `DamagedIndexError` if its header or any entry is damaged."""
        layout = index.IndexHeader.parse(data)
        blocks = -(-layout.num_records // layout.block_records)
        for block in range(blocks):
            layout.parse_entry(block, data[layout.entry_offset(block) : layout.entry_offset(block + 1)])
        return cls(layout, np.frombuffer(data, layout.entry, blocks, index.HEADER_BYTES))

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.entries["sizes"].reshape(-1)[: self.layout.num_records].astype(np.int64)

    def with_lengths(self, lengths: NDArray[np.integer]) -> bytes:
        """Serialize this index with `lengths` added, which has one row for each variable-length feature."""
        return index.build(
            block_records=self.layout.block_records,
            blocks=self.entries[["offset", "stored_bytes", "crc"]].tolist(),
            sizes=self.sizes,
            lengths=lengths,
            document_starts=np.zeros(self.layout.num_records, np.bool_),
            shard_crc=self.layout.shard_crc,
        )


class _ShardFileWriter(IndexBuilder):
    """Writes one shard and its index."""

    def __init__(self, folder: str, name: str, compression: Literal["gzip"] | None, has_media: bool) -> None:
        super().__init__(has_media)
        self._folder, self._name, self._compression = folder, name, compression
        self.closing = contextlib.ExitStack()
        self._path = storage.join(folder, f"{name}.tfrecord")
        self._file = self.closing.enter_context(storage.create(self._path))
        self._num_bytes = self._crc = self._gzip_crc = 0
        self._deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS) if compression else None
        if self._deflate:
            self._stored_bytes = self._block_offset = self._write(_GZIP_HEADER)

    def finish(self) -> Shard:
        self.end_blocks()
        if self._deflate:
            trailer = struct.pack("<II", self._gzip_crc, self.record_bytes & 0xFFFFFFFF)
            self._write(self._deflate.flush() + trailer)
        self.closing.close()
        storage.evict(self._path)
        return Shard(
            path=f"{self._name}.tfrecord",
            num_bytes=self._num_bytes,
            checksum=checksums.checksum_text(self._crc),
            num_examples=self.num_records,
            index=checksums.write_checked(self._folder, f"{self._name}.index", self.index(self._crc)),
            block_records=self.block_records,
            record_bytes=self.record_bytes,
            compression=self._compression,
        )

    def _store(self, framed: Bytes) -> int:
        if self._deflate is None:
            return self._write(framed)
        self._gzip_crc = zlib.crc32(framed.data, self._gzip_crc)
        return self._write(self._deflate.compress(framed.data))

    def _end_stored_block(self) -> int:
        return self._write(self._deflate.flush(zlib.Z_FULL_FLUSH)) if self._deflate else 0

    def _write(self, data: Bytes | bytes) -> int:
        self._file.write(memoryview(data))  # type: ignore[arg-type]
        self._crc = crc32c(data, self._crc)
        self._num_bytes += len(data)
        return len(data)


class ShardWriter:
    """Writes one split's records in order, and starts a new shard before one would exceed `shard_size`."""

    def __init__(
        self,
        folder: str,
        prefix: str,
        split: str,
        shard_size: int,
        compression: Literal["gzip"] | None,
        has_media: bool = False,
    ) -> None:
        self._folder, self._prefix, self._split = folder, prefix, split
        self._shard_size, self._compression, self._has_media = shard_size, compression, has_media
        self._file: _ShardFileWriter | None = None
        self._first: RowLocation | None = None
        self._last: RowLocation | None = None
        self._num_documents = 0
        self.staged: list[StagedShard] = []

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self._finish()
        elif self._file:
            self._file.closing.__exit__(kind, error, trace)

    def write(self, records: Records, places: RowLocations | None = None) -> None:
        """Append records. For ordered text, `places` says where each record was in the input."""
        done = 0
        while done < len(records):
            free_bytes = self._shard_size - (self._file.record_bytes if self._file else 0)
            stop = int(np.searchsorted(records.offsets, records.offsets[done] + free_bytes, "right")) - 1
            if stop <= done and self._file:
                self._finish()
                continue
            stop = max(stop, done + 1)
            part = records.slice(done, stop)
            if self._file is None:
                name = f"{self._prefix}-{self._split}-{len(self.staged)}"
                self._file = _ShardFileWriter(self._folder, name, self._compression, self._has_media)
                if places:
                    self._first = places[done]
                    part.document_starts[0] = True
            if places:
                self._last = places[stop - 1]
                self._num_documents += int(part.document_starts.sum())
            self._file.add(part)
            done = stop

    def _finish(self) -> None:
        if self._file is None:
            return
        with self._file.closing:
            shard = self._file.finish()
        self.staged.append(
            StagedShard(
                split=self._split, shard=shard, num_documents=self._num_documents, first=self._first, last=self._last
            )
        )
        self._file, self._num_documents = None, 0
