"""The windows of an order with one lane. Each holds whole blocks or runs, so a batch may span several windows."""

import functools
from collections.abc import Iterator

import numpy as np

from shardwright.reader.ordering.assignment import BatchRuns, SplitBlocks, Window, WindowAssignment
from shardwright.reader.ordering.shuffling import narrowed, shuffled, sorted_in_pools
from shardwright.schemas.format.permutation import derive_key
from shardwright.schemas.kernels.ndarrays import Ints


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
        batches = (
            assignment.pieces_of(number)[:, None] * runs.batches_per_run + np.arange(runs.batches_per_run)
        ).ravel()
        batches = batches[batches < num_batches]
        batches = np.append(batches[shuffled(len(batches), derive_key(key, number))], num_batches)
        counts = np.full(len(batches), batch_size)
        counts[-1] = remainder if number == assignment.num_windows - 1 else 0
        yield Window.in_fixed_order(int(assignment.starts[number]), *blocks.covering(batches * batch_size, counts))
