"""Loads the weighted split of a mixture.

Each source is read in an order of its own, pass after pass, with the mixture's lanes. The schedule says whose next
records fill each place, and those records are copied into a window, which is then decoded like any other.
"""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardwright.reader.blocks import ShardReader
from shardwright.reader.layout import BatchLayout
from shardwright.reader.loading.blocks import BlockSet
from shardwright.reader.loading.entries import RecordTable
from shardwright.reader.loading.windows import (
    LoadedWindow,
    RowChoice,
    WindowLoader,
    all_rows,
    longest_by_step,
    wanted_rows,
)
from shardwright.reader.memory import MemoryPool
from shardwright.reader.ordering import Order
from shardwright.reader.ordering.lanes import part_edges
from shardwright.reader.threads import Threads
from shardwright.schemas.format.mixture import OpenPart
from shardwright.schemas.format.schedule import Schedule
from shardwright.schemas.kernels.compiled import compiled, copy_bytes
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
        return (self.start + records) % (order.steps_per_epoch * order.batch_size)


class _SourceLoader(WindowLoader):
    """A source's records as one stream, in which pass follows pass with no gap. Record `n` goes to lane `n % lanes`."""

    def __init__(self, part: OpenPart, order: Order, layout: BatchLayout, lanes: Flags, threads: Threads) -> None:
        super().__init__(part.dataset, order, layout, all_rows, threads)
        self._lanes = lanes
        self._windows: Iterator[LoadedWindow] | None = None
        self._window: LoadedWindow | None = None

    def _in_stream(self, position: int) -> int:
        epoch, within = divmod(position, self._order.steps_per_epoch * self._order.batch_size)
        return epoch * self._order.examples_per_epoch + within

    def _step_of(self, record: int) -> int:
        epoch, within = divmod(record, self._order.examples_per_epoch)
        return epoch * self._order.steps_per_epoch + within // self._order.batch_size

    def wanted_positions(self, start: int, count: int) -> Flags | None:
        if self._lanes.all():
            return None
        return self._lanes[(self._in_stream(start) + np.arange(count)) % len(self._lanes)]

    def take(self, records: Ints, targets: Ints, stream_stop: int) -> Iterator[_Taken]:
        """`records` ascend, also from call to call, and stay below `stream_stop`."""
        while len(records):
            if self._windows is None:
                self._windows = self.windows(range(self._step_of(int(records[0])), self._step_of(stream_stop) + 1))
            window = self._window = self._window or next(self._windows)
            first = self._in_stream(window.start)
            if count := int(np.searchsorted(records, first + len(window.order))):
                yield _Taken(window, window.order[records[:count] - first], targets[:count])
            if count < len(records):
                self._window = None
            records, targets = records[count:], targets[count:]


class MixtureLoader:
    """Loads windows one after another, as `WindowLoader` does."""

    def __init__(
        self, parts: list[OpenPart], order: Order, layout: BatchLayout, rows: RowChoice, threads: Threads
    ) -> None:
        self._order, self._layout, self._schedule = order, layout, Schedule(order.split, order.lanes)
        sizes = {order.batch_size, order.size_of(order.steps_per_epoch - 1)}
        self._wanted_rows = {size: wanted_rows(rows, size) for size in sizes}
        lanes = np.zeros(order.lanes, np.bool_)
        for size, is_wanted in self._wanted_rows.items():
            lanes[_lanes_of_rows(size, order.lanes)[0][is_wanted]] = True
        self._sources = np.array([part.source for part in parts])
        self._loaders = [
            _SourceLoader(part, order.of_part(number, part.split), layout, lanes, threads)
            for number, part in enumerate(parts)
        ]
        self._num_variable = len(parts[0].dataset.variable_names)
        self._memory = MemoryPool(max_free=2)

    def close(self) -> None:
        for loader in self._loaders:
            loader.close()

    def windows(self, steps: range) -> Iterator[MixedWindow]:
        order, per_epoch = self._order, self._order.steps_per_epoch
        max_records = min(_WINDOW_BYTES * order.split.num_examples // order.record_bytes, _MAX_WINDOW_RECORDS)
        last_epoch, last_step = divmod(steps[-1], per_epoch)
        stream_stops = (
            self._schedule.counts_before(last_epoch, (last_step + 1) * order.batch_size // order.lanes) * order.lanes
        )
        first = steps[0]
        while first <= steps[-1]:
            epoch_stop = (first // per_epoch + 1) * per_epoch
            stop = min(first + max(max_records // order.batch_size, 1), epoch_stop, steps[-1] + 1)
            yield self._window(range(first, stop), steps, stream_stops)
            first = stop

    def _window(self, steps: range, wanted_steps: range, stream_stops: Ints) -> MixedWindow:
        order, (epoch, first_step) = self._order, divmod(steps.start, self._order.steps_per_epoch)
        part_size, places, lanes, wanted = order.batch_size // order.lanes, [], [], []
        num_full = bisect.bisect(steps, False, key=lambda step: order.size_of(step) < order.batch_size)
        for alike in filter(None, (steps[:num_full], steps[num_full:])):
            size, numbers = order.size_of(alike[0]), np.arange(alike.start, alike.stop)[:, None]
            lane, within = _lanes_of_rows(size, order.lanes)
            places.append(((numbers - steps.start) * part_size + within).ravel())
            lanes.append(np.tile(lane, len(alike)))
            wanted.append((((numbers - wanted_steps.start) % wanted_steps.step == 0) & self._wanted_rows[size]).ravel())
        place = np.concatenate(places)
        parts, turns = self._schedule.locate(epoch, first_step * part_size + np.arange(place.max() + 1))
        records = turns[place] * order.lanes + np.concatenate(lanes)
        parts = parts[place]
        taken: list[_Taken] = []
        by_record = np.lexsort([records, parts])
        for number, span in enumerate(itertools.pairwise(offsets_of(np.bincount(parts)))):
            targets = by_record[slice(*span)]
            taken += self._loaders[number].take(records[targets], targets, int(stream_stops[number]))
        return self._assembled(steps, taken, np.concatenate(wanted), self._sources[parts])

    def _assembled(self, steps: range, taken: list[_Taken], is_wanted: Flags, sources: Ints) -> MixedWindow:
        count, batch_size = len(sources), self._order.batch_size
        sizes, lengths = np.zeros(count, np.int64), np.zeros((self._num_variable, count), np.int64)
        for window, indices, targets in taken:
            sizes[targets], lengths[:, targets] = window.records.sizes[indices], window.records.lengths[:, indices]
        sizes *= is_wanted
        starts = offsets_of(sizes)
        data = self._memory.allocate(int(starts[-1]))
        for window, indices, targets in taken:
            _copy_records(data, starts[targets], window.data, window.records.starts[indices], sizes[targets])
        order, start = np.arange(count), steps.start * batch_size
        return MixedWindow(
            start,
            steps.stop * batch_size,
            order,
            longest_by_step(self._layout, lengths, order, start, batch_size),
            RecordTable(starts[:-1], sizes, lengths, np.zeros(count, np.bool_)),
            sources,
            data,
            [(window.blocks, indices, targets) for window, indices, targets in taken],
        )


def _lanes_of_rows(batch_size: int, lanes: int) -> tuple[Ints, Ints]:
    """Each row's lane, and its number in that lane's part of the batch."""
    edges = part_edges(batch_size, lanes)
    lane = np.repeat(np.arange(lanes), np.diff(edges))
    return lane, np.arange(batch_size) - edges[lane]


@compiled
def _copy_records(target: Bytes, to: Ints, source: Bytes, starts: Ints, sizes: Ints) -> None:
    for record in range(len(sizes)):
        copy_bytes(target, to[record], source, starts[record], sizes[record])
