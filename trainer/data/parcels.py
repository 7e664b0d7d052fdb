"""Reads an order's windows, verified, and hands them on as parcels of whole batches."""

import concurrent.futures
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.blocks import REQUESTS, DamagedShardError, ShardReader
from shardwright.reader.matrices import MatrixLayout
from shardwright.reader.ordering import Numbers, Order, Window
from shardwright.schemas.format.features import variable_names
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage

T = TypeVar("T")

_LONG_RECORD_BYTES = 2 << 10
_PARCEL_BYTES = 4 << 20
"""Long records go in parcels of about this size. Serialized, their memory is then reused and stays in the cache,
where a window in one piece costs a page fault every 4 KiB of each copy. Decoded, a large batch is a whole
parcel, which TensorFlow need not copy to slice."""


class Parcel(NamedTuple):
    """Records in the order of their use. Arrays have a row a record."""

    data: bytes
    """Holds the serialized Examples at `starts`, unless they were decoded into `tables`."""
    starts: Numbers
    sizes: Numbers
    lengths: Numbers
    """A column for each variable-length feature."""
    document_starts: NDArray[np.bool_]
    tables: tuple[NDArray, ...] = ()

    def mapped(self, change: Callable[[Any], Any]) -> "Parcel":
        """The parcel with each array changed alike."""
        starts, sizes, lengths, document_starts = map(change, self[1:-1])
        return Parcel(self.data, starts, sizes, lengths, document_starts, tuple(map(change, self.tables)))


@dataclass(frozen=True)
class _Records:
    """A parcel whose data is still in the blocks that it was read in, with `starts` counted through them."""

    blocks: list[bytes]
    rows: Parcel

    def __len__(self) -> int:
        return len(self.rows.sizes)

    def __getitem__(self, rows: slice) -> "_Records":
        return _Records(self.blocks, self.rows.mapped(lambda column: column[rows]))

    def whole(self) -> Parcel:
        return self.rows._replace(data=b"".join(self.blocks))

    def gathered(self) -> Parcel:
        """A parcel with the bytes of these records alone."""
        if not self.blocks:
            return self.rows
        edges, starts, sizes = np.cumsum([0, *map(len, self.blocks)]), self.rows.starts, self.rows.sizes
        holders = np.searchsorted(edges, starts, side="right") - 1
        spans = zip(holders.tolist(), (starts - edges[holders]).tolist(), sizes.tolist(), strict=True)
        data = b"".join([memoryview(self.blocks[block])[at : at + size] for block, at, size in spans])
        return self.rows._replace(data=data, starts=np.cumsum(sizes) - sizes)


def _joined(gathered: list[Parcel]) -> Parcel:
    data, _, sizes, lengths, document_starts, tables = zip(*gathered, strict=True)
    all_sizes = np.concatenate(sizes)
    columns = np.cumsum(all_sizes) - all_sizes, all_sizes, np.concatenate(lengths), np.concatenate(document_starts)
    return Parcel(b"".join(data), *columns, tuple(map(np.concatenate, zip(*tables, strict=True))))


class ParcelReader:
    def __init__(
        self,
        dataset: Dataset,
        order: Order,
        tables: Sequence[MatrixLayout] = (),
        reserialize: Callable[[bytes], bytes | None] | None = None,
    ) -> None:
        """With `tables`, records are decoded into them."""
        self._dataset, self._order, self._tables = dataset, order, tables
        self._shards = [ShardReader(dataset, shard) for shard in order.split.shards]
        self._variable = variable_names(dataset.manifest.features)
        self._remote = any(storage.is_remote(dataset.path(shard)) for shard in order.split.shards)
        self._reserialize = reserialize
        self._buffers = None
        self._parcel_records: int | None = None
        # So many must be read ahead, for the next window to be ready when this one is used up.
        self.parcels_a_window = 1
        mean = sum(shard.record_bytes for shard in order.split.shards) // order.split.num_examples
        if tables:
            # These import numba, which takes time that other datasets need not spend.
            from shardwright.reader.batch_buffers import BatchBufferPool
            from shardwright.reader.decoding import RowDecoder

            self._buffers = BatchBufferPool(RowDecoder(dataset.manifest.features, tables))
        if mean >= _LONG_RECORD_BYTES:
            self._parcel_records = max(_PARCEL_BYTES // (mean * order.batch_size), 1) * order.batch_size
            self.parcels_a_window = -(-order.window_bytes // (mean * self._parcel_records))

    def empty_parcel(self) -> Parcel:
        none = np.empty(0, np.int64)
        tables = tuple(np.empty((0, table.width), table.dtype) for table in self._tables)
        return Parcel(b"", none, none, none.reshape(0, len(self._variable)), none.astype(np.bool_), tables)

    def parcels(self, first_step: int, last_step: int) -> Iterator[Parcel]:
        """The batches from `first_step` to before `last_step`, counted from the start of epoch 0."""
        size, steps = self._order.batch_size, self._order.steps_per_epoch
        while first_step < last_step:
            epoch, step = divmod(first_step, steps)
            end = min((last_step - epoch * steps) * size, self._order.split.num_examples)
            yield from self._epoch(epoch, step * size, end)
            first_step = (epoch + 1) * steps

    def _epoch(self, epoch: int, position: int, end: int) -> Iterator[Parcel]:
        size = self._order.batch_size
        begun: list[Parcel] = []  # The parts of a batch that spans windows.
        for window in self._order.windows(epoch, position):
            lacking = -position % size
            rest = self._read(window, slice(position - window.start, end - window.start), lacking)
            position += len(rest)
            if lacking:
                begun.append(rest[:lacking].gathered())
                if len(rest) >= lacking or position == end:
                    yield _joined(begun)
                    begun = []
                rest = rest[lacking:]
            whole = len(rest) if position == end else len(rest) // size * size
            if count := self._parcel_records:
                yield from (rest[at : min(at + count, whole)].gathered() for at in range(0, whole, count))
            elif whole:
                yield rest[:whole].whole()
            if whole < len(rest):
                begun = [rest[whole:].gathered()]
            if position == end:
                return

    def _read(self, window: Window, used: slice, first_batch: int) -> _Records:
        """The `used` part of a window, in which the first whole batch starts at the record `first_batch`."""
        shards, numbers = (column.tolist() for column in self._order.blocks.locate(window.blocks))
        entries = list(self._each(ShardReader.entry, shards, numbers))
        sizes = np.concatenate([entry.sizes for entry in entries])
        lengths = np.empty((len(sizes), len(self._variable)), np.int64)
        for column, name in enumerate(self._variable):
            lengths[:, column] = np.concatenate([entry.lengths[name] for entry in entries])
        starts = np.cumsum(sizes + FRAMING) - sizes - (FRAMING - FRAMING_BEFORE)
        stored = Parcel(b"", starts, sizes, lengths, np.concatenate([entry.document_starts for entry in entries]))
        places = window.arrange(lengths.sum(axis=1) if self._variable else None)[used]
        arranged, blocks = stored.mapped(lambda column: column[places]), self._each(ShardReader.data, shards, entries)
        if self._buffers is None:
            return _Records(list(blocks), arranged)
        sheet, rows, done = self._buffers.allocate(len(places), first_batch), np.full(len(sizes), -1), 0
        rows[places] = np.arange(len(places))
        for shard, entry, block in zip(shards, entries, blocks, strict=True):
            unfit = sheet.fill(
                block, entry.starts, entry.sizes, rows[done : done + len(entry.sizes)], self._reserialize
            )
            done += len(entry.sizes)
            if unfit is not None:
                raise self._unfit(shard, entry.number, unfit)
        return _Records([], arranged._replace(tables=sheet.matrices))

    def _unfit(self, shard_number: int, block: int, record: int) -> DamagedShardError:
        shard = self._order.split.shards[shard_number]
        return DamagedShardError(
            f"{self._dataset.path(shard)}: record {block * shard.block_records + record:,} does not have the "
            "features that the manifest describes. Restore the manifest, or prepare the dataset again."
        )

    def _each(self, read: Callable[[ShardReader, Any], T], shards: list[int], blocks: Sequence[Any]) -> Iterator[T]:
        """`read` of each block, from the shard beside it."""
        if not self._remote:
            yield from map(read, (self._shards[shard] for shard in shards), blocks)
            return
        # An errand's blocks are read in turn. That matters for a sequential shard, which cannot go back.
        errands: list[tuple[ShardReader, list[Any]]] = []
        for shard, block in zip(shards, blocks, strict=True):
            if errands and errands[-1][0] is self._shards[shard] and self._order.split.shards[shard].sequential:
                errands[-1][1].append(block)
            else:
                errands.append((self._shards[shard], [block]))
        with concurrent.futures.ThreadPoolExecutor(REQUESTS) as pool:
            for results in pool.map(lambda errand: [read(errand[0], block) for block in errand[1]], errands):
                yield from results
