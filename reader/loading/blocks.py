"""Reads the index entries and the data of a set of blocks."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from shardwright.reader.blocks import BlockLocation, ShardReader
from shardwright.reader.threads import Threads, wait_for
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE, HEADER_BYTES
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.compiled import Deferred, compiled, imported_later
from shardwright.schemas.kernels.crc import INITIAL_CRC, crc_step, finish_crc
from shardwright.schemas.kernels.intrinsics import byte_at, little_endian_at
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints, offsets_of
from shardwright.schemas.kernels.wire import BAD
from shardwright.schemas.media.codecs import MAX_SAMPLES

_MIN_TASK_BYTES = 1 << 20
"""Handing work to a thread takes about as long as reading this much."""
_MAX_INDEX_GAP_BYTES = 64 << 10
"""Entries this close in an index are read in one request. Blocks of records are joined only if they touch."""
_MAX_REQUEST_BYTES = 1 << 20
"""A window of adjacent blocks still takes 32 requests, so that their transfers overlap."""
types = imported_later("numba.types")
_open = Deferred(lambda: types.ExternalFunction("open", types.intc(types.uintp, types.intc)))
_pread = Deferred(
    lambda: types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
)
_close = Deferred(lambda: types.ExternalFunction("close", types.intc(types.intc)))
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC
_SIZES_AT = 20
"""An entry starts with the block's offset (8 bytes), its stored size (8) and its CRC32C (4)."""


class BlockSet:
    """Some blocks in their stored order. Methods take `which`: ascending places in that order.

    Attributes:
        first_records: Where each block's records start in `records`, and where the last block's end.
        table, records: Filled in by `read_entries`.
    """

    def __init__(
        self, readers: list[ShardReader], numbers: Ints, counts: Ints, threads: Threads, requests: Threads
    ) -> None:
        """Each block has its shard's reader, its number in that shard, and its count of records.

        `threads` are for work that needs a core, and `requests` for waiting on an object store.
        """
        self._readers, self._numbers, self._threads, self._requests = readers, numbers, threads, requests
        self.first_records = offsets_of(counts)
        total = int(self.first_records[-1])
        self.table = BlockTable(*np.zeros((len(BlockTable._fields), len(numbers)), np.int64))
        lengths = np.zeros((len(readers[0].variable_names), total), np.int64)
        starts, sizes = np.zeros((2, total), np.int64)
        self.records = RecordTable(starts, sizes, lengths, np.zeros(total, np.bool_))
        distinct = {reader: place for place, reader in enumerate(dict.fromkeys(readers))}
        self._shards, self._shard_of = list(distinct), np.array([distinct[reader] for reader in readers])

    def read_entries(self, which: Ints) -> None:
        """Read and verify the blocks' entries in their indexes."""
        is_remote = self._each_block(lambda reader: storage.is_remote(reader.index_path))
        shards = [self._shards[shard] for shard in np.unique(self._shard_of[which])]
        if is_remote.any():
            wait_for([self._requests.submit(reader.header) for reader in shards if not reader.has_header])
        headers = {reader: reader.header() for reader in shards}
        fields = {r: (h.block_records, h.size_width, h.length_width, h.entry_bytes) for r, h in headers.items()}
        by_block = self._each_block(lambda reader: fields.get(reader, (0, 0, 0, 0)))
        block_records, size_widths, length_widths, entry_bytes = by_block.T.copy()
        starts = offsets_of(entry_bytes)
        counts_samples = self._shards[0].counts_samples()
        layouts = EntryLayouts(
            self._numbers, block_records, size_widths, length_widths, starts, self.first_records, counts_samples
        )
        data = np.zeros(starts[-1], np.uint8)

        local, offsets = which[~is_remote[which]], HEADER_BYTES + self._numbers * entry_bytes
        paths = [reader.index_path for reader in self._shards]
        read_ranges(paths, self._shard_of[local], offsets[local], entry_bytes[local], data, starts[local])
        remaining = np.union1d(which[is_remote[which]], unpack_entries(data, layouts, local, self.table, self.records))
        runs = self._runs(remaining, offsets, entry_bytes, _MAX_INDEX_GAP_BYTES)
        for run in (run for run in runs if self._readers[run[0]].holds_index):
            _copy(self._entries_of, [run], data, starts)
        fetched = ([run] for run in runs if not self._readers[run[0]].holds_index)
        wait_for([self._requests.submit(_copy, self._entries_of, task, data, starts) for task in fetched])
        invalid = unpack_entries(data, layouts, remaining, self.table, self.records)
        too_large = np.flatnonzero(self.table.sizes > self._each_block(lambda reader: reader.shard.record_bytes))
        for block in np.union1d(invalid, too_large):
            raise self._readers[block].index_error(f"the entry of block {self._numbers[block]} has impossible sizes")
        continues = (self._numbers == 0) & self._each_block(lambda reader: bool(reader.shard.continues_document))
        self.records.document_starts[self.first_records[:-1][continues]] = False

    @property
    def is_remote(self) -> bool:
        return any(storage.is_remote(reader.path) for reader in self._shards)

    @property
    def can_overlap(self) -> bool:
        """Whether to begin the next set's reads during this one's. A sequential shard would keep starting again."""
        return self.is_remote and not any(reader.shard.sequential for reader in self._shards)

    def read_data(self, which: Ints, memory: Bytes, starts: Ints) -> list[Future[None]]:
        """Begin to read and verify the blocks' framed records, each into its place in `memory` that `starts` gives.

        Returns the reads that are still going on.
        """
        is_plain = self._each_block(lambda r: storage.is_remote(r.path) or r.shard.compression is not None)[which]
        paths, table, local = [reader.path for reader in self._shards], self.table, which[~is_plain]

        def read(part: Ints) -> Ints:
            spans = table.offsets[part], table.sizes[part]
            crcs = read_ranges(paths, self._shard_of[part], *spans, memory, starts[part])
            return part[crcs != table.crcs[part]]

        num_tasks = min(int(table.sizes[local].sum()) // _MIN_TASK_BYTES, self._threads.count)
        if num_tasks > 1:
            futures = [self._threads.submit(read, part) for part in np.array_split(local, num_tasks)]
            failed = np.concatenate([future.result() for future in futures])
        else:
            failed = read(local)
        # A sequential shard cannot seek backwards, so all its blocks go in one task, which reads them in order.
        tasks: dict[object, list[list[int]]] = {}
        for run in self._runs(np.union1d(which[is_plain], failed), table.offsets, table.stored_bytes, 0):
            reader = self._readers[run[0]]
            tasks.setdefault(reader if reader.shard.sequential else run[0], []).append(run)
        pool = self._requests if tasks and self.is_remote else self._threads
        return [pool.submit(_copy, self._data_of, runs, memory, starts) for runs in tasks.values()]

    def failing(self, which: Ints, memory: Bytes, starts: Ints) -> Ints:
        """Return those of the blocks whose bytes in `memory` do not match their checksums."""
        return which[checksums(memory, starts[which], self.table.sizes[which]) != self.table.crcs[which]]

    def locate(self, record: int) -> tuple[ShardReader, int]:
        """Return the shard of one of `records`, and the record's number in that shard."""
        block = int(np.searchsorted(self.first_records, record, side="right")) - 1
        reader, number = self._readers[block], int(self._numbers[block])
        return reader, number * reader.shard.block_records + record - int(self.first_records[block])

    def _each_block(self, of_shard: Callable[[ShardReader], object]) -> np.ndarray:
        return np.array([of_shard(reader) for reader in self._shards])[self._shard_of]

    def _runs(self, which: Ints, offsets: Ints, sizes: Ints, max_gap: int) -> list[list[int]]:
        """Group blocks so that one request can read each group's ranges, which lie close together in one file."""
        runs: list[list[int]] = []
        first = end = 0
        for block, offset, size in zip(which.tolist(), offsets[which].tolist(), sizes[which].tolist(), strict=True):
            is_near = 0 <= offset - end <= max_gap and offset + size - first <= _MAX_REQUEST_BYTES
            if not (runs and is_near and self._readers[block] is self._readers[runs[-1][0]]):
                runs.append([])
                first = offset
            runs[-1].append(block)
            end = offset + size
        return runs

    def _entries_of(self, run: list[int]) -> list[bytes]:
        return self._readers[run[0]].entries_bytes(self._numbers[run].tolist())

    def _data_of(self, run: list[int]) -> list[bytes]:
        locations = [BlockLocation(*(int(column[at]) for column in (self._numbers, *self.table))) for at in run]
        return self._readers[run[0]].blocks_data(locations)


def _copy(read: Callable[[list[int]], list[bytes]], runs: list[list[int]], memory: Bytes, starts: Ints) -> None:
    for run in runs:
        for block, data in zip(run, read(run), strict=True):
            memory[starts[block] : starts[block] + len(data)] = np.frombuffer(data, np.uint8)


def read_ranges(paths: Sequence[str], files: Ints, offsets: Ints, sizes: Ints, memory: Bytes, starts: Ints) -> Ints:
    """Read `sizes[i]` bytes from `offsets[i]` of `paths[files[i]]` into `memory` at `starts[i]`.

    Returns each range's CRC32C, or BAD if it could not be read whole. One file is open at a time.
    """
    encoded = [os.fsencode(path) + b"\0" for path in paths]
    path_starts = offsets_of(np.array([len(path) for path in encoded], np.int64))
    return _read_ranges(np.frombuffer(b"".join(encoded), np.uint8), path_starts[files], offsets, sizes, memory, starts)


@compiled
def _read_ranges(paths: Bytes, path_starts: Ints, offsets: Ints, sizes: Ints, memory: Bytes, starts: Ints) -> Ints:
    crcs, descriptor = np.full(len(offsets), BAD), BAD
    for number in range(len(offsets)):
        if number == 0 or path_starts[number] != path_starts[number - 1]:
            if descriptor >= 0:
                _close(descriptor)
            descriptor = _open(paths.ctypes.data + np.uint64(path_starts[number]), _OPEN_FLAGS)
        start, size = starts[number], sizes[number]
        fits = descriptor >= 0 and start >= 0 and 0 <= size <= len(memory) - start
        if fits and _pread(descriptor, memory.ctypes.data + np.uint64(start), size, offsets[number]) == size:
            crcs[number] = finish_crc(memory, start, start + size, INITIAL_CRC)
    if descriptor >= 0:
        _close(descriptor)
    return crcs


@compiled
def checksums(memory: Bytes, starts: Ints, sizes: Ints) -> Ints:
    """Return the CRC32C of each range of `memory`."""
    crcs = np.empty(len(starts), np.int64)
    for number in range(len(starts)):
        crcs[number] = finish_crc(memory, starts[number], starts[number] + sizes[number], INITIAL_CRC)
    return crcs


class EntryLayouts(NamedTuple):
    """What is known of some blocks before their entries are read. Each array has an element for each block.

    Attributes:
        starts: Where each entry lies in the memory that it is read into. One more element gives where the last ends.
        first_records: Where each block's records start in a `RecordTable`. It too has one more element.
        counts_samples: For each variable-length feature, and not for each block.
    """

    numbers: Ints
    block_records: Ints
    size_widths: Ints
    length_widths: Ints
    starts: Ints
    first_records: Ints
    counts_samples: Flags


class BlockTable(NamedTuple):
    """The fields of `BlockLocation` for some blocks. A block whose entry was not read has zeros."""

    offsets: Ints
    stored_bytes: Ints
    sizes: Ints
    crcs: Ints


class RecordTable(NamedTuple):
    """The records of some blocks. Those of a block whose entry was not read have zeros.

    Attributes:
        starts: Where each serialized Example starts in its block, and `sizes` how long it is.
        lengths: One row for each variable-length feature of the dataset.
    """

    starts: Ints
    sizes: Ints
    lengths: Ints
    document_starts: Flags


@compiled
def unpack_entries(data: Bytes, layouts: EntryLayouts, which: Ints, blocks: BlockTable, records: RecordTable) -> Ints:
    """Fill in the tables from the entries that `which` lists, and return those of them that are not valid."""
    is_valid = np.zeros(len(which), np.bool_)
    for place, block in enumerate(which):
        at, end = layouts.starts[block], layouts.starts[block + 1] - 4
        crc = crc_step(INITIAL_CRC, np.uint64(layouts.numbers[block]))
        if finish_crc(data, at, end, crc) != little_endian_at(data, end, 4):
            continue
        blocks.offsets[block] = little_endian_at(data, at, 8)
        blocks.stored_bytes[block] = little_endian_at(data, at + 8, 8)
        blocks.crcs[block] = little_endian_at(data, at + 16, 4)
        first, slots = layouts.first_records[block], layouts.block_records[block]
        count, size_width = layouts.first_records[block + 1] - first, layouts.size_widths[block]
        length_width = layouts.length_widths[block]
        at, total, fits = at + _SIZES_AT, 0, True
        for record in range(count):
            size = little_endian_at(data, at + record * size_width, size_width)
            records.starts[first + record], records.sizes[first + record] = total + FRAMING_BEFORE, size
            total += size + FRAMING
            fits &= size >= 0 and total > 0
        at += slots * size_width
        for column in range(len(records.lengths)):
            for record in range(count):
                length = little_endian_at(data, at + record * length_width, length_width)
                records.lengths[column, first + record] = length
                # A step takes at least one byte, but a compressed clip can have any number of samples.
                fits &= (
                    0 <= length <= (MAX_SAMPLES if layouts.counts_samples[column] else records.sizes[first + record])
                )
            at += slots * length_width
        for record in range(count):
            records.document_starts[first + record] = byte_at(data, at + (record >> 3)) >> (record & 7) & 1
        blocks.sizes[block], is_valid[place] = total, fits
    return which[~is_valid]
