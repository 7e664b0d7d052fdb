"""Loads the windows of an order, with only the blocks that hold the caller's rows.

The worker processes of one loader take turns at batches, so they need the same blocks. Each reads its portion and
publishes it in shared memory, and copies the other portions from there. There are no locks. Every copied block is
checked against its checksum, and a worker reads for itself any block that fails or that does not come. So a race costs
time, but cannot give wrong data.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from shardwright.reader.blocks import ShardReader, shard_readers
from shardwright.reader.layout import BatchLayout
from shardwright.reader.loading.blocks import BlockSet, RecordTable
from shardwright.reader.memory import MemoryPool
from shardwright.reader.ordering import Order, Window
from shardwright.reader.threads import Threads, wait_for
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io.store import REQUESTS
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints, offsets_of

MAX_WORKERS = 256

_NUM_TABLES = 16
"""Passes over the data that overlap in time then seldom write to the same table."""
_NUM_SLOTS = 2
"""A worker publishes window n + 2 only after it has the others' portions of n + 1, so they are done with n."""
_FINISHED = _NUM_SLOTS
_TABLES_SHAPE = (_NUM_TABLES, MAX_WORKERS, _NUM_SLOTS + 1, 2)
_TABLES_BYTES = 8 * int(np.prod(_TABLES_SHAPE))
_POLL_SECONDS = 0.0005
_MAX_WAIT_SECONDS = 30
RowChoice = Callable[[int], Ints]
"""From the size of a global batch to the rows that the caller wants: a matrix with a row for each of its parts.

The numbers ascend through the matrix. One that is past the batch's end stands for the batch's last row.
"""


class WindowExchange:
    """One worker's end of the exchange, for one pass over the data."""

    @staticmethod
    def bytes_needed(window_bytes: int) -> int:
        """A window may be somewhat larger than its nominal size. Memory that is never written costs nothing."""
        return _TABLES_BYTES + _NUM_SLOTS * 2 * window_bytes

    def __init__(self, shared: Bytes, pass_id: int, worker: int, num_workers: int) -> None:
        """`pass_id` is a positive int64 that the workers agree on, and that differs between passes."""
        self.worker, self.num_workers, self._pass_id = worker, num_workers, pass_id
        # For each worker and slot, the pass and the position of the window in it. One more row marks the worker's end.
        self._table = shared[:_TABLES_BYTES].view(np.int64).reshape(_TABLES_SHAPE)[pass_id % _NUM_TABLES]
        data = shared[_TABLES_BYTES:]
        self._slots = data[: len(data) - len(data) % (num_workers * _NUM_SLOTS)].reshape(num_workers, _NUM_SLOTS, -1)
        self._num_published = 0
        self._is_finished = False
        self._table[worker] = 0

    def publish(self, position: int, portion: Bytes) -> None:
        """Offer this worker's portion of the window that starts at `position`."""
        slot = self._num_published % _NUM_SLOTS
        memory = self._slots[self.worker, slot]
        memory[: len(portion)] = portion[: len(memory)]
        self._table[self.worker, slot, 1] = position
        self._table[self.worker, slot, 0] = self._pass_id
        self._num_published += 1

    def receive(self, position: int, worker: int, portion: Bytes) -> None:
        """Wait for another worker's portion and copy it, unless it will not come. The caller must verify it."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while not self._is_finished and time.monotonic() < deadline:
            rows = self._table[worker].tolist()
            if [self._pass_id, position] in rows[:_NUM_SLOTS]:
                memory = self._slots[worker, rows.index([self._pass_id, position])]
                portion[: len(memory)] = memory[: len(portion)]
                return
            if any(pass_id == self._pass_id and other > position for pass_id, other in rows):
                return
            time.sleep(_POLL_SECONDS)

    def finish(self) -> None:
        """Tell the others that this worker will publish nothing more, and stop waiting for them."""
        self._is_finished = True
        self._table[self.worker, _FINISHED] = self._pass_id, np.iinfo(np.int64).max


def all_rows(batch_size: int) -> Ints:
    return np.arange(batch_size)[None]


def wanted_rows(rows: RowChoice, batch_size: int) -> Flags:
    """Return whether `rows` chooses each row of a batch of this size."""
    return np.bincount(rows(batch_size).clip(max=batch_size - 1).ravel(), minlength=batch_size) > 0


def wanted_positions(order: Order, rows: RowChoice, start: int, count: int) -> Flags:
    """Return whether `rows` chooses each of some positions, which are all in one epoch."""
    start %= order.examples_per_epoch
    first_row, full_stop = start % order.batch_size, order.full_steps * order.batch_size
    wanted = np.tile(wanted_rows(rows, order.batch_size), (first_row + count) // order.batch_size + 1)
    wanted = wanted[first_row:][:count]
    if (in_last := min(start + count - full_stop, count)) > 0:
        last = np.concatenate([wanted_rows(rows, size) for size in order.last_sizes])
        wanted[-in_last:] = last[: start + count - full_stop][-in_last:]
    return wanted


@dataclass(frozen=True)
class LoadedWindow:
    """A window in memory. Positions are those of `Order`.

    Attributes:
        order: The index in `blocks.records` of the record at each position from `start` on.
        stop: The position where the next window starts.
        max_lengths: For each step that overlaps the window, its longest sequences here, as `padded_steps` takes them.
        data: The blocks' verified bytes. `blocks.records.starts` are offsets in it.
        block_starts: Where each block starts in `data`, and where the last ends. A block that was not read is empty.
        sources: In a mixture, the source of each of `records`.
    """

    start: int
    stop: int
    order: Ints
    max_lengths: Ints
    block_numbers: Ints
    blocks: BlockSet
    data: Bytes
    block_starts: Ints
    sources: Ints | None

    @property
    def records(self) -> RecordTable:
        return self.blocks.records

    def locate(self, record: int) -> tuple[ShardReader, int]:
        return self.blocks.locate(record)

    def example_numbers(self, records: Ints, order: Order) -> Ints:
        """Return the places of some of `self.records` in the stored split."""
        blocks = np.searchsorted(self.blocks.first_records, records, "right") - 1
        return order.blocks.first_record(self.block_numbers[blocks]) + records - self.blocks.first_records[blocks]


def longest_by_step(layout: BatchLayout, lengths: Ints, indices: Ints, start: int, order: Order) -> Ints:
    """Return the `max_lengths` of a window whose records, from position `start` on, are those at `indices`."""
    steps = np.arange(order.step_at(start), order.step_at(start + len(indices) - 1) + 1)
    step_starts = order.start_of(steps).clip(start) - start
    max_lengths = np.empty((len(step_starts), len(layout.length_columns)), np.int64)
    for place, column in enumerate(layout.length_columns):
        max_lengths[:, place] = np.maximum.reduceat(lengths[column][indices], step_starts)
    return max_lengths


@dataclass(frozen=True)
class _PendingWindow:
    """A window whose blocks are on their way.

    Attributes:
        missing: The blocks that are needed, and that the window before does not hold.
        portion_edges: The first block that each worker of an exchange reads, and then the number of blocks.
    """

    window: LoadedWindow
    previous: LoadedWindow | None
    missing: Ints
    portion_edges: Ints
    reads: list[Future[None]]


class WindowLoader:
    """Loads windows one after another. Each pass over the data has its own."""

    def __init__(
        self,
        dataset: Dataset,
        order: Order,
        layout: BatchLayout,
        rows: RowChoice,
        threads: Threads,
        exchange: WindowExchange | None = None,
    ) -> None:
        self._order, self._layout, self._rows, self._threads, self._exchange = order, layout, rows, threads, exchange
        self._reader_of = shard_readers(dataset, order.split)
        self._requests = Threads(REQUESTS)
        self._memory = MemoryPool(max_free=1)

    def close(self) -> None:
        self._requests.close()
        if self._exchange:
            self._exchange.finish()

    def windows(self, steps: range) -> Iterator[LoadedWindow]:
        """Yield the windows from that of the first step to that of the last."""
        begun, end = self._begun_windows(steps), self._order.start_of(steps[-1] + 1)
        pending = next(begun, None)
        while pending:
            # An object store is asked for the next window before this one has arrived, so that it is never left idle.
            following, error = None, None
            try:
                following = next(begun, None) if pending.window.blocks.can_overlap else None
            except ShardwrightError as failure:
                error = failure  # The batches before a damaged window are still delivered.
            window = self._complete(pending)
            if window.stop >= end and self._exchange:
                self._exchange.finish()
            del pending
            yield window
            if error:
                raise error
            pending = following or next(begun, None)

    def _begun_windows(self, steps: range) -> Iterator[_PendingWindow]:
        order, previous = self._order, None
        epoch_positions = order.examples_per_epoch
        first_epoch, position = divmod(order.start_of(steps[0]), epoch_positions)
        for epoch in itertools.count(first_epoch):
            for window in order.windows(epoch, position):
                begun = [self._begin(window, epoch * epoch_positions, previous)]
                previous = begun[0].window
                yield begun.pop()  # No reference stays here to keep the window before it in memory.
                if previous.stop >= order.start_of(steps[-1] + 1):
                    return
                if previous.stop == (epoch + 1) * epoch_positions:
                    break
            position = 0

    def _begin(self, window: Window, epoch_start: int, previous: LoadedWindow | None) -> _PendingWindow:
        order = self._order
        shards, numbers = order.blocks.locate(window.blocks)
        readers = [self._reader_of(shard) for shard in shards.tolist()]
        blocks = BlockSet(readers, numbers, order.blocks.sizes(window.blocks), self._threads, self._requests)
        # The order depends on the lengths of all the window's records, even of those that other workers take.
        lengths = blocks.records.lengths
        sorts = self._layout.sorts_by_length
        if needs_all := sorts or any(name in self._layout.features for name in self._layout.sequence_names):
            blocks.read_entries(np.arange(len(readers)))
        indices = window.record_order(lengths.sum(axis=0) if sorts else None)
        indices = indices[: order.examples_per_epoch - window.start]
        start = epoch_start + window.start
        stop = start + len(indices)
        needed = _blocks_of(self.wanted_positions(start, len(indices)), indices, blocks)
        if not needs_all:
            blocks.read_entries(needed)

        sizes = np.zeros_like(blocks.table.sizes)
        sizes[needed] = blocks.table.sizes[needed]
        block_starts = offsets_of(sizes)
        blocks.records.starts[:] += np.repeat(block_starts[:-1], np.diff(blocks.first_records))
        max_lengths = longest_by_step(self._layout, lengths, indices, start, order)
        data = self._memory.allocate(int(block_starts[-1]))
        sources = None
        if parts := order.split.parts:
            of_shard = np.repeat([part.source for part in parts], [part.num_shards for part in parts])
            sources = np.repeat(of_shard[shards], np.diff(blocks.first_records))
        loaded = LoadedWindow(start, stop, indices, max_lengths, window.blocks, blocks, data, block_starts, sources)
        missing = np.setdiff1d(needed, _common_blocks(previous, loaded)[1]) if previous else needed
        worker, num_workers = (self._exchange.worker, self._exchange.num_workers) if self._exchange else (0, 1)
        edges = np.searchsorted(block_starts, len(data) * np.arange(num_workers + 1) // num_workers)
        own = missing[(edges[worker] <= missing) & (missing < edges[worker + 1])]
        return _PendingWindow(loaded, previous, missing, edges, blocks.read_data(own, data, block_starts))

    def wanted_positions(self, start: int, count: int) -> Flags | None:
        """Return which of some positions of one epoch hold the caller's rows, or None if all do."""
        if wanted_rows(self._rows, self._order.batch_size).all():
            return None
        return wanted_positions(self._order, self._rows, start, count)

    def _complete(self, pending: _PendingWindow) -> LoadedWindow:
        window, missing, edges = pending.window, pending.missing, pending.portion_edges
        blocks, data, starts, exchange = window.blocks, window.data, window.block_starts, self._exchange
        if previous := pending.previous:
            for old, new in zip(*_common_blocks(previous, window), strict=True):
                data[starts[new] : starts[new + 1]] = previous.data[slice(*previous.block_starts[old : old + 2])]
        wait_for(pending.reads)
        if exchange:
            portions = np.split(data, starts[edges[1:-1]])
            exchange.publish(window.start, portions[exchange.worker])
            received: list[int] = []
            for worker, portion in enumerate(portions):
                if worker != exchange.worker and np.any((edges[worker] <= missing) & (missing < edges[worker + 1])):
                    exchange.receive(window.start, worker, portion)
                    received += range(edges[worker], edges[worker + 1])
            held = np.flatnonzero(np.diff(starts))
            failing = blocks.failing(np.intersect1d(held, np.array(received, np.int64)), data, starts)
            wait_for(blocks.read_data(failing, data, starts))
        return window


def _blocks_of(is_wanted: Flags | None, indices: Ints, blocks: BlockSet) -> Ints:
    """Return the blocks that hold the wanted ones of the records at `indices`."""
    if is_wanted is None:
        return np.arange(len(blocks.first_records) - 1)
    is_used = np.zeros(blocks.first_records[-1], np.bool_)
    is_used[indices[is_wanted]] = True
    return np.flatnonzero(np.logical_or.reduceat(is_used, blocks.first_records[:-1]))


def _common_blocks(previous: LoadedWindow, window: LoadedWindow) -> tuple[Ints, Ints]:
    """Return the places in each window of the blocks that both hold, such as those at the edges of lanes."""
    _, old, new = np.intersect1d(previous.block_numbers, window.block_numbers, True, return_indices=True)
    sizes = np.diff(window.block_starts)[new]
    is_common = (sizes > 0) & (sizes == np.diff(previous.block_starts)[old])
    return old[is_common], new[is_common]
