"""Reads and verifies the blocks of each window of an order, and yields the records in chunks of whole batches."""

import concurrent.futures
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.blocks import REQUESTS, DamagedShardError, ShardReader
from shardwright.reader.matrices import MatrixLayout
from shardwright.reader.ordering import Order, Window
from shardwright.schemas.format.features import variable_names
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.ndarrays import Flags, Ints

T = TypeVar("T")

_LONG_RECORD_BYTES = 2 << 10
_CHUNK_BYTES = 4 << 20
"""A window of long records is split into chunks of about this size. A window of short records is one chunk.

For serialized records, memory of this size is reused and stays in the CPU's cache, whereas each copy of a whole window
costs a page fault every 4 KiB. For decoded records, a large batch is then a whole chunk, and needs no copy to slice.
"""


class RecordChunk(NamedTuple):
    """The records of one or more consecutive batches, in order. Every array has one row for each record.

    Attributes:
        data: Holds the serialized Examples, at `starts` and with `sizes`. It is empty if they were decoded.
        lengths: One column for each variable-length feature of the dataset.
        matrices: The decoded features, if the reader was given layouts.
    """

    data: bytes
    starts: Ints
    sizes: Ints
    lengths: Ints
    document_starts: Flags
    matrices: tuple[NDArray, ...] = ()

    def map_arrays(self, function: Callable[[Any], Any]) -> "RecordChunk":
        """Return a chunk with `function` applied to every array, for example to select rows."""
        starts, sizes, lengths, document_starts = map(function, self[1:-1])
        return RecordChunk(self.data, starts, sizes, lengths, document_starts, tuple(map(function, self.matrices)))


@dataclass(frozen=True)
class _WindowRecords:
    """Records whose bytes are still in separate blocks. `chunk.starts` are offsets in the concatenated blocks."""

    blocks: list[bytes]
    chunk: RecordChunk

    def __len__(self) -> int:
        return len(self.chunk.sizes)

    def __getitem__(self, rows: slice) -> "_WindowRecords":
        return _WindowRecords(self.blocks, self.chunk.map_arrays(lambda array: array[rows]))

    def with_all_blocks(self) -> RecordChunk:
        """Return a chunk whose data is all the blocks, which is fastest when it uses most of their records."""
        return self.chunk._replace(data=b"".join(self.blocks))

    def compacted(self) -> RecordChunk:
        """Return a chunk whose data holds only these records."""
        if not self.blocks:
            return self.chunk
        edges, starts, sizes = np.cumsum([0, *map(len, self.blocks)]), self.chunk.starts, self.chunk.sizes
        block_numbers = np.searchsorted(edges, starts, side="right") - 1
        spans = zip(block_numbers.tolist(), (starts - edges[block_numbers]).tolist(), sizes.tolist(), strict=True)
        data = b"".join([memoryview(self.blocks[block])[at : at + size] for block, at, size in spans])
        return self.chunk._replace(data=data, starts=np.cumsum(sizes) - sizes)


def _concatenate(compacted: list[RecordChunk]) -> RecordChunk:
    data, _, sizes, lengths, document_starts, matrices = zip(*compacted, strict=True)
    all_sizes = np.concatenate(sizes)
    arrays = np.cumsum(all_sizes) - all_sizes, all_sizes, np.concatenate(lengths), np.concatenate(document_starts)
    return RecordChunk(b"".join(data), *arrays, tuple(map(np.concatenate, zip(*matrices, strict=True))))


class ChunkReader:
    """Reads any range of steps of an order.

    Attributes:
        chunks_per_window: How many chunks to prefetch, so that the next window is ready when this one is used up.
    """

    def __init__(
        self,
        dataset: Dataset,
        order: Order,
        layouts: Sequence[MatrixLayout] = (),
        reserialize: Callable[[bytes], bytes | None] | None = None,
    ) -> None:
        """With `layouts`, records are decoded, and `reserialize` is as for `BatchBuffer.fill`."""
        self._dataset, self._order, self._layouts, self._reserialize = dataset, order, layouts, reserialize
        self._shards = [ShardReader(dataset, shard) for shard in order.split.shards]
        self._variable_names = variable_names(dataset.manifest.features)
        self._is_remote = any(storage.is_remote(dataset.path(shard)) for shard in order.split.shards)
        self._buffers = None
        if layouts:
            # These import numba, which is slow to load, and which serialized chunks do not need.
            from shardwright.reader.batch_buffers import BatchBufferPool
            from shardwright.reader.decoding.rows import RowDecoder

            self._buffers = BatchBufferPool(RowDecoder(dataset.manifest.features, layouts))
        self._records_per_chunk: int | None = None
        self.chunks_per_window = 1
        mean_bytes = sum(shard.record_bytes for shard in order.split.shards) // order.split.num_examples
        if mean_bytes >= _LONG_RECORD_BYTES:
            self._records_per_chunk = max(_CHUNK_BYTES // (mean_bytes * order.batch_size), 1) * order.batch_size
            self.chunks_per_window = -(-order.window_bytes // (mean_bytes * self._records_per_chunk))

    def empty_chunk(self) -> RecordChunk:
        """Return a chunk with no records, whose arrays have the dtypes and widths of every other chunk's."""
        empty = np.empty(0, np.int64)
        lengths = empty.reshape(0, len(self._variable_names))
        matrices = tuple(np.empty((0, layout.width), layout.dtype) for layout in self._layouts)
        return RecordChunk(b"", empty, empty, lengths, empty.astype(np.bool_), matrices)

    def chunks(self, start_step: int, stop_step: int) -> Iterator[RecordChunk]:
        """Yield the batches of `range(start_step, stop_step)`. Steps are counted from the start of epoch 0."""
        batch_size, steps_per_epoch = self._order.batch_size, self._order.steps_per_epoch
        while start_step < stop_step:
            epoch, step = divmod(start_step, steps_per_epoch)
            end = min((stop_step - epoch * steps_per_epoch) * batch_size, self._order.split.num_examples)
            yield from self._epoch_chunks(epoch, step * batch_size, end)
            start_step = (epoch + 1) * steps_per_epoch

    def _epoch_chunks(self, epoch: int, position: int, end: int) -> Iterator[RecordChunk]:
        """Yield the records of one epoch from `position` up to `end`."""
        batch_size = self._order.batch_size
        partial_batch: list[RecordChunk] = []  # The parts of a batch that spans windows.
        for window in self._order.windows(epoch, position):
            num_missing = -position % batch_size
            records = self._read_window(window, slice(position - window.start, end - window.start), num_missing)
            position += len(records)
            if num_missing:
                partial_batch.append(records[:num_missing].compacted())
                if len(records) >= num_missing or position == end:
                    yield _concatenate(partial_batch)
                    partial_batch = []
                records = records[num_missing:]
            num_ready = len(records) if position == end else len(records) // batch_size * batch_size
            if count := self._records_per_chunk:
                yield from (records[at : min(at + count, num_ready)].compacted() for at in range(0, num_ready, count))
            elif num_ready:
                yield records[:num_ready].with_all_blocks()
            if num_ready < len(records):
                partial_batch = [records[num_ready:].compacted()]
            if position == end:
                return

    def _read_window(self, window: Window, used: slice, first_batch_row: int) -> _WindowRecords:
        """Read the `used` part of a window's order. Its first whole batch starts at `first_batch_row`."""
        shards, block_numbers = (array.tolist() for array in self._order.blocks.locate(window.blocks))
        entries = list(self._map_blocks(ShardReader.entry, shards, block_numbers))
        sizes = np.concatenate([entry.sizes for entry in entries])
        lengths = np.empty((len(sizes), len(self._variable_names)), np.int64)
        for column, name in enumerate(self._variable_names):
            lengths[:, column] = np.concatenate([entry.lengths[name] for entry in entries])
        starts = np.cumsum(sizes + FRAMING) - sizes - (FRAMING - FRAMING_BEFORE)
        stored = RecordChunk(b"", starts, sizes, lengths, np.concatenate([entry.document_starts for entry in entries]))
        indices = window.record_order(lengths.sum(axis=1) if self._variable_names else None)[used]
        ordered = stored.map_arrays(lambda array: array[indices])
        blocks = self._map_blocks(ShardReader.data, shards, entries)
        if self._buffers is None:
            return _WindowRecords(list(blocks), ordered)
        buffer, rows, done = self._buffers.allocate(len(indices), first_batch_row), np.full(len(sizes), -1), 0
        rows[indices] = np.arange(len(indices))
        for shard, entry, block in zip(shards, entries, blocks, strict=True):
            block_rows = rows[done : done + len(entry.sizes)]
            done += len(entry.sizes)
            bad_record = buffer.fill(block, entry.starts, entry.sizes, block_rows, self._reserialize)
            if bad_record is not None:
                raise self._mismatch_error(shard, entry.number, bad_record)
        return _WindowRecords([], ordered._replace(matrices=buffer.matrices))

    def _mismatch_error(self, shard_number: int, block: int, record: int) -> DamagedShardError:
        shard = self._order.split.shards[shard_number]
        return DamagedShardError(
            f"{self._dataset.path(shard)}: record {block * shard.block_records + record:,} does not have the "
            "features that the manifest describes. Restore the manifest, or prepare the dataset again."
        )

    def _map_blocks(
        self, read: Callable[[ShardReader, Any], T], shards: list[int], blocks: Sequence[Any]
    ) -> Iterator[T]:
        """Yield `read(reader of shards[i], blocks[i])` in order. Reads from an object store run concurrently."""
        if not self._is_remote:
            yield from map(read, (self._shards[shard] for shard in shards), blocks)
            return
        # A sequential shard cannot seek backwards, so all its blocks go in one request, which reads them in order.
        read_requests: list[tuple[ShardReader, list[Any]]] = []
        for shard, block in zip(shards, blocks, strict=True):
            reader = self._shards[shard]
            if read_requests and read_requests[-1][0] is reader and self._order.split.shards[shard].sequential:
                read_requests[-1][1].append(block)
            else:
                read_requests.append((reader, [block]))
        with concurrent.futures.ThreadPoolExecutor(REQUESTS) as pool:
            for results in pool.map(lambda request: [read(request[0], block) for block in request[1]], read_requests):
                yield from results
