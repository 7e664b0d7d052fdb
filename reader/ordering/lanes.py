"""The windows of an order, with one lane or with several.

With several, an epoch's records are laid end to end and cut into one range for each lane, and every batch takes equally
many records from each lane. A window is the same range of steps in all lanes, so no batch spans two windows.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from shardwright.reader.ordering.assignment import (
    BatchRuns,
    Pieces,
    SplitBlocks,
    Window,
    WindowAssignment,
    narrowed,
    shuffled,
    sorted_in_pools,
)
from shardwright.schemas.format.permutation import derive_key
from shardwright.schemas.kernels.ndarrays import Ints

Ranges = tuple[Ints, Ints]
"""Ranges of a split's records: the first record of each, and its number of records."""

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
"""Its fractional part, times 2^64. Its multiples, modulo 2^64, are spread as evenly as any sequence can be."""


def part_edges(num_rows: int, num_parts: int) -> Ints:
    """Return where each of a batch's parts starts, and where the last ends. Their sizes differ by at most one.

    If the number of ranks divides the number of lanes, every edge between ranks is also an edge between lanes.
    """
    return -(-num_rows * np.arange(num_parts + 1) // num_parts)


def lane_windows(
    blocks: SplitBlocks,
    batch_size: int,
    lanes: int,
    consecutive: bool,
    num_windows: int,
    key: int | None,
    position: int,
) -> Iterator[Window]:
    """Yield the windows of an epoch from the one that holds `position`. Without a `key`, no lane is shuffled."""
    part_size = batch_size // lanes
    num_steps, remainder = divmod(blocks.num_records, batch_size)
    ranges_between: Callable[[int, int], Ranges] = _stored_ranges
    # The last, smaller batch takes its records from the end of each lane, unless it must be one consecutive run.
    tail_edges, last_run = part_edges(remainder, lanes), 0
    if key is not None and consecutive:
        ranges_between = _AssignedRecords(BatchRuns(blocks, part_size, num_steps * lanes), num_windows, key).between
        tail_edges, last_run = np.zeros_like(tail_edges), remainder
    elif key is not None:
        ranges_between = _AssignedRecords(blocks, num_windows, key).between
    lane_edges = np.arange(lanes + 1) * num_steps * part_size + tail_edges

    steps_per_window = max(-(-num_steps // num_windows), 1)
    first_steps = range(0, max(num_steps, 1), steps_per_window)
    for first_step in first_steps[min(position // batch_size // steps_per_window, len(first_steps) - 1) :]:
        is_last = first_step == first_steps[-1]
        window_steps = min(steps_per_window, num_steps - first_step)
        starts = lane_edges[:-1] + first_step * part_size
        stops = lane_edges[1:] if is_last else starts + window_steps * part_size
        ranges = [ranges_between(start, stop) for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
        ranges.append(_stored_ranges(blocks.num_records - last_run * is_last, blocks.num_records))
        held, indices = blocks.covering(*map(np.concatenate, zip(*ranges, strict=True)))
        *by_lane, ending = np.split(indices, np.cumsum(stops - starts))
        window_key = None if key is None else derive_key(key, "lanes", lanes, first_step)
        record_order = functools.partial(_interleave, by_lane, ending, window_steps, part_size, consecutive, window_key)
        yield Window(first_step * batch_size, held, record_order)


def _interleave(
    by_lane: list[Ints],
    ending: Ints,
    num_steps: int,
    part_size: int,
    consecutive: bool,
    key: int | None,
    lengths: Ints | None,
) -> Ints:
    """Shuffle each lane's records, and form `num_steps` batches. What is left over comes last, and then `ending`."""
    batches, tails = np.empty((num_steps, len(by_lane), part_size), np.int64), []
    lengths = None if lengths is None else narrowed(lengths)
    # All lanes put their sorted parts in the same order, so that the parts of a batch have similar lengths.
    step_order = np.arange(num_steps) if key is None else shuffled(num_steps, key)
    for lane, indices in enumerate(by_lane):
        if key is not None and consecutive:
            step_order = shuffled(num_steps, derive_key(key, lane))
        elif key is not None:
            indices = indices[shuffled(len(indices), derive_key(key, lane))]
        parts, tail = np.split(indices, [num_steps * part_size])
        if key is not None and not consecutive and lengths is not None:
            parts = sorted_in_pools(parts, lengths, part_size * len(by_lane))
        batches[:, lane] = parts.reshape(num_steps, part_size)[step_order]
        tails.append(tail)
    return np.concatenate([batches.ravel(), *tails, ending])


def _stored_ranges(start: int, stop: int) -> Ranges:
    return np.array([start]), np.array([stop - start])


class _AssignedRecords:
    """The pieces of an epoch's one-lane windows, end to end.

    Within each of those windows the pieces are put in an order of which any stretch is spread evenly over the split.
    So a lane's share of a window is a stratified sample too.
    """

    def __init__(self, pieces: Pieces, num_windows: int, key: int) -> None:
        self._pieces, self._key = pieces, key
        self._assignment = WindowAssignment(pieces, num_windows, key)

    def between(self, start: int, stop: int) -> Ranges:
        """Return the records at the positions from `start` up to `stop`."""
        assignment = self._assignment
        windows = range(assignment.window_at(start), assignment.window_at(max(stop - 1, start)) + 1)
        pieces = np.concatenate([self._spread_pieces(window) for window in windows])
        sizes = self._pieces.sizes(pieces)
        positions = assignment.starts[windows.start] + np.cumsum(sizes) - sizes
        begins, ends = np.clip(positions, start, stop), np.clip(positions + sizes, start, stop)
        return self._pieces.first_record(pieces) + begins - positions, ends - begins

    def _spread_pieces(self, window: int) -> Ints:
        pieces = self._assignment.pieces_of(window)
        phase = np.uint64(derive_key(self._key, "spread", window))
        return pieces[np.argsort(np.arange(len(pieces), dtype=np.uint64) * _GOLDEN_RATIO + phase)]


def stored_windows(blocks: SplitBlocks, num_windows: int, position: int) -> Iterator[Window]:
    stride = -(-blocks.count // num_windows)
    for first in range(int(blocks.containing(np.array(position))), blocks.count, stride):
        held = np.arange(first, min(first + stride, blocks.count))
        yield Window.in_fixed_order(int(blocks.first_record(held[0])), held, np.arange(blocks.sizes(held).sum()))


def shuffled_windows(
    blocks: SplitBlocks, batch_size: int, num_windows: int, key: int, position: int
) -> Iterator[Window]:
    assignment = WindowAssignment(blocks, num_windows, key)
    for number in range(assignment.window_at(position), assignment.num_windows):
        start, held = int(assignment.starts[number]), assignment.pieces_of(number)
        count = int(blocks.sizes(held).sum())
        yield Window(start, held, functools.partial(_shuffle, start, count, batch_size, derive_key(key, number)))


def _shuffle(start: int, count: int, batch_size: int, key: int, lengths: Ints | None) -> Ints:
    indices = shuffled(count, key)
    # Records at either end of the window share a batch with another window, so they are not sorted by length.
    head = -start % batch_size
    batches = (count - head) // batch_size
    if lengths is None or batches < 2:
        return indices
    sortable = slice(head, head + batches * batch_size)
    by_length = sorted_in_pools(indices[sortable], narrowed(lengths), batch_size).reshape(batches, batch_size)
    indices[sortable] = by_length[shuffled(batches, derive_key(key, "batches"))].ravel()
    return indices


def consecutive_windows(
    blocks: SplitBlocks, batch_size: int, num_windows: int, key: int, position: int
) -> Iterator[Window]:
    num_batches, remainder = divmod(blocks.num_records, batch_size)
    runs = BatchRuns(blocks, batch_size, num_batches)
    assignment = WindowAssignment(runs, num_windows, key)
    for number in range(assignment.window_at(position), assignment.num_windows):
        firsts = assignment.pieces_of(number) * runs.batches_per_run
        batches = (firsts[:, None] + np.arange(runs.batches_per_run)).ravel()
        batches = batches[batches < num_batches]
        batches = np.append(batches[shuffled(len(batches), derive_key(key, number))], num_batches)
        counts = np.full(len(batches), batch_size)
        counts[-1] = remainder if number == assignment.num_windows - 1 else 0
        yield Window.in_fixed_order(int(assignment.starts[number]), *blocks.covering(batches * batch_size, counts))
