"""Loads the weighted split of a mixture.

Each source is read in an order of its own, pass after pass, with the mixture's lanes. The schedule says whose next
records fill each place, and those records are copied into a window, which is then decoded like any other.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardwright.reader.blocks import ShardReader
from shardwright.reader.layout import BatchLayout
from shardwright.reader.loading.blocks import BlockSet, RecordTable
from shardwright.reader.loading.windows import (
    LoadedWindow,
    RowChoice,
    WindowLoader,
    all_rows,
    longest_by_step,
    wanted_positions,
    wanted_rows,
)
from shardwright.reader.memory import MemoryPool
from shardwright.reader.ordering import Order
from shardwright.reader.ordering.lanes import part_edges
from shardwright.reader.threads import Threads
from shardwright.schemas.format.mixture import OpenPart, Schedule
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.intrinsics import copy_bytes
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints, offsets_of

_WINDOW_BYTES = 8 << 20
"""The size of the windows that are put together here. It has no effect on the order."""
_MAX_WINDOW_RECORDS = 1 << 16


class _Taken(NamedTuple):
    """Records of a source's window, and the positions that they get in a mixed one."""

    window: LoadedWindow
    indices: Ints
    targets: Ints


@dataclass(frozen=True)
class MixedWindow:
    """It has the attributes of `LoadedWindow` that decoding needs."""

    start: int
    stop: int
    order: Ints
    max_lengths: Ints
    records: RecordTable
    sources: Ints
    data: Bytes
    origins: list[tuple[BlockSet, Ints, Ints]]

    def locate(self, record: int) -> tuple[ShardReader, int]:
        blocks, indices, targets = next(origin for origin in self.origins if record in origin[2])
        return blocks.locate(int(indices[targets == record][0]))

    def example_numbers(self, records: Ints, order: Order) -> Ints:
        """Return the places of some records in their epoch, so that each pass over a small source has its own."""
        return (self.start + records) % order.examples_per_epoch


class _SourceLoader(WindowLoader):
    """A source's records as one stream, in which pass follows pass with no gap. Record `n` goes to lane `n % lanes`."""

    def __init__(
        self, part: OpenPart, order: Order, layout: BatchLayout, is_wanted: Callable[[Ints], Flags], threads: Threads
    ) -> None:
        """`is_wanted` says which records of the stream to read."""
        super().__init__(part.dataset, order, layout, all_rows, threads)
        self._is_wanted = is_wanted
        self._windows: Iterator[LoadedWindow] | None = None
        self._window: LoadedWindow | None = None

    def wanted_positions(self, start: int, count: int) -> Flags | None:
        wanted = self._is_wanted(np.arange(start, start + count))
        return None if wanted.all() else wanted

    def take(self, records: Ints, targets: Ints, stream_stop: int) -> Iterator[_Taken]:
        """`records` ascend, also from call to call, and stay below `stream_stop`."""
        while len(records):
            if self._windows is None:
                steps = range(self._order.step_at(int(records[0])), self._order.step_at(stream_stop) + 1)
                self._windows = self.windows(steps)
            window = self._window = self._window or next(self._windows)
            if count := int(np.searchsorted(records, window.stop)):
                yield _Taken(window, window.order[records[:count] - window.start], targets[:count])
            if count < len(records):
                self._window = None
            records, targets = records[count:], targets[count:]


class MixtureLoader:
    """Loads windows one after another, as `WindowLoader` does.

    Each batch takes the next examples of the schedule, so an epoch goes on exactly where the one before it stopped.
    In version 1 of the ordering, every epoch takes the places of the whole split, and skips what it does not use.
    """

    def __init__(
        self, parts: list[OpenPart], order: Order, layout: BatchLayout, rows: RowChoice, threads: Threads
    ) -> None:
        self._parts, self._order, self._layout, self._rows, self._threads = parts, order, layout, rows, threads
        whole_places = -(-order.split.num_examples // order.lanes) * order.lanes
        self._scheduled_per_epoch = whole_places if order.version == 1 else order.examples_per_epoch
        self._schedule = Schedule(order.split, order.lanes, self._scheduled_per_epoch)
        self._lanes = lanes = np.zeros(order.lanes, np.bool_)
        lanes[_lanes_of_rows(order.batch_size, order.lanes)[0][wanted_rows(rows, order.batch_size)]] = True
        self._sources = np.array([part.source for part in parts])
        self._orders = [order.of_part(number, part.split) for number, part in enumerate(parts)]
        self._loaders = [self._loader(n, lambda records: lanes[records % len(lanes)]) for n in range(len(parts))]
        self._num_variable = len(parts[0].dataset.variable_names)
        self._memory = MemoryPool(max_free=2)

    def close(self) -> None:
        for loader in self._loaders:
            loader.close()

    def windows(self, steps: range) -> Iterator[MixedWindow]:
        order, per_epoch, batch_size = self._order, self._order.examples_per_epoch, self._order.batch_size
        max_records = min(_WINDOW_BYTES * order.split.num_examples // order.record_bytes, _MAX_WINDOW_RECORDS)
        # Windows hold whole multiples of the batch size, even where the last batches are cut elsewhere.
        start, end = order.start_of(steps[0]), order.start_of(steps[-1] + 1)
        start -= start % per_epoch % batch_size
        last_epoch, last = divmod(end - 1, per_epoch)
        last_stop = min(last - last % batch_size + batch_size, per_epoch)
        num_places = -(-(last_epoch * self._scheduled_per_epoch + last_stop) // order.lanes)
        stream_stops = self._schedule.counts_before(num_places) * order.lanes
        while start < end:
            epoch_stop = (start // per_epoch + 1) * per_epoch
            size = max(max_records // batch_size, 1) * batch_size
            stop = min(start + size, epoch_stop, last_epoch * per_epoch + last_stop)
            yield self._window(start, stop, steps, stream_stops)
            start = stop

    def _loader(self, part: int, is_wanted: Callable[[Ints], Flags]) -> _SourceLoader:
        return _SourceLoader(self._parts[part], self._orders[part], self._layout, is_wanted, self._threads)

    def _window(self, start: int, stop: int, steps: range, stream_stops: Ints) -> MixedWindow:
        order = self._order
        places, lanes = np.divmod(self._scheduled(start, stop), order.lanes)
        first_place = places.min()
        parts, turns = self._schedule.locate(np.arange(first_place, places.max() + 1))
        parts, records = parts[places - first_place], turns[places - first_place] * order.lanes + lanes
        is_wanted = wanted_positions(order, self._rows, start, stop - start)
        if steps.step > 1:
            is_wanted &= (order.step_at(np.arange(start, stop)) - steps.start) % steps.step == 0
        # An epoch's last batches may give the caller a few rows of other lanes. Only their blocks are read for them.
        is_foreign = is_wanted & ~self._lanes[lanes]
        taken: list[_Taken] = []
        by_record = np.lexsort([records, parts])
        for number, span in enumerate(itertools.pairwise(offsets_of(np.bincount(parts)))):
            targets = by_record[slice(*span)]
            own, foreign = targets[~is_foreign[targets]], targets[is_foreign[targets]]
            taken += self._loaders[number].take(records[own], own, int(stream_stops[number]))
            if len(foreign):
                is_among = functools.partial(np.isin, test_elements=records[foreign])
                with contextlib.closing(self._loader(number, is_among)) as loader:
                    taken += loader.take(records[foreign], foreign, int(records[foreign[-1]]) + 1)
        return self._assembled(start, taken, is_wanted, self._sources[parts])

    def _scheduled(self, start: int, stop: int) -> Ints:
        """Return, for the row at each position, how many examples come before it in the schedule."""
        order, lanes = self._order, self._order.lanes
        epoch, within = divmod(start, order.examples_per_epoch)
        first = epoch * self._scheduled_per_epoch + within
        num_full, remainder = divmod(stop - start, order.batch_size)

        def offsets(batch_size: int) -> Ints:
            lane, number = _lanes_of_rows(batch_size, lanes)
            found = number * lanes + (lane - first) % lanes
            if order.version > 1:  # The lanes that have one more row take the next examples, whichever lanes have them.
                found[number == batch_size // lanes] = np.arange(batch_size - batch_size % lanes, batch_size)
            return found

        batch_starts = first + np.arange(num_full + 1) * order.batch_size
        return np.append(batch_starts[:-1, None] + offsets(order.batch_size), batch_starts[-1] + offsets(remainder))

    def _assembled(self, start: int, taken: list[_Taken], is_wanted: Flags, sources: Ints) -> MixedWindow:
        count = len(sources)
        sizes, lengths = np.zeros(count, np.int64), np.zeros((self._num_variable, count), np.int64)
        for window, indices, targets in taken:
            sizes[targets], lengths[:, targets] = window.records.sizes[indices], window.records.lengths[:, indices]
        sizes *= is_wanted
        starts = offsets_of(sizes)
        data = self._memory.allocate(int(starts[-1]))
        for window, indices, targets in taken:
            _copy_records(data, starts[targets], window.data, window.records.starts[indices], sizes[targets])
        order = np.arange(count)
        max_lengths = longest_by_step(self._layout, lengths, order, start, self._order)
        records = RecordTable(starts[:-1], sizes, lengths, np.zeros(count, np.bool_))
        origins = [(window.blocks, indices, targets) for window, indices, targets in taken]
        return MixedWindow(start, start + count, order, max_lengths, records, sources, data, origins)


def _lanes_of_rows(batch_size: int, lanes: int) -> tuple[Ints, Ints]:
    """Each row's lane, and its number in that lane's part of the batch."""
    edges = part_edges(batch_size, lanes)
    lane = np.repeat(np.arange(lanes), np.diff(edges))
    return lane, np.arange(batch_size) - edges[lane]


@compiled
def _copy_records(target: Bytes, to: Ints, source: Bytes, starts: Ints, sizes: Ints) -> None:
    for record in range(len(sizes)):
        copy_bytes(target, to[record], source, starts[record], sizes[record])
