"""The order of an epoch: a pure function of the manifest, the seed, the epoch and the batch size.

An epoch is a sequence of windows. A window says which blocks to read, and in what order to use their records. The
records of all windows are concatenated and split into batches. Nothing here opens a file.
docs/reading.md gives the reasons for this design.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from shardwright.schemas.format.manifest import Split
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.kernels.ndarrays import Ints

VERSION = 1
"""Stored with every run. Increase it with any change to the order of records, including one to the constants below."""

WINDOW_BYTES = 32 << 20
"""A block holds up to 128 KiB, so a window mixes at least 256 blocks. With very long records, it mixes at least 64."""

POOL_BATCHES = 16
"""Records are sorted by length within pools of this many batches. Larger pools pad less, but also mix less."""

_BLOCKS_PER_RUN = 4
"""Consecutive batches go to windows in runs of about this many blocks. A block at the end of a run is read twice."""


@dataclass(frozen=True)
class Window:
    """A set of blocks that are read into memory together.

    Attributes:
        start: The number of records that come before this window in the epoch.
        blocks: The blocks' numbers in the split, in ascending order.
        record_order: Takes the length of each record in those blocks, or None if no feature varies in length.
            Returns the indices of the records to use, in the order of their use.
    """

    start: int
    blocks: Ints
    record_order: Callable[[Ints | None], Ints]


class SplitBlocks:
    """The blocks of a split, numbered consecutively across its shards."""

    def __init__(self, split: Split) -> None:
        self._block_records = np.array([shard.block_records for shard in split.shards])
        self._first_block = np.cumsum([0, *(shard.num_blocks for shard in split.shards)])
        self._first_record = np.cumsum([0, *(shard.num_examples for shard in split.shards)])
        self.count = int(self._first_block[-1])

    def locate(self, blocks: Ints) -> tuple[Ints, Ints]:
        """Return each block's shard, and the block's number within that shard."""
        shards = np.searchsorted(self._first_block[:-1], blocks, side="right") - 1
        return shards, blocks - self._first_block[shards]

    def first_record(self, blocks: Ints) -> Ints:
        """Return the number of each block's first record. For a block past the end, return the number of records."""
        shards, within = self.locate(blocks)
        return np.minimum(self._first_record[shards] + within * self._block_records[shards], self._first_record[-1])

    def sizes(self, blocks: Ints) -> Ints:
        """Return the number of records in each block."""
        return self.first_record(blocks + 1) - self.first_record(blocks)

    def containing(self, records: Ints) -> Ints:
        """Return the block that contains each record."""
        shards = np.searchsorted(self._first_record, records, side="right") - 1
        return self._first_block[shards] + (records - self._first_record[shards]) // self._block_records[shards]


class BlockAssignment:
    """Assigns blocks to windows, so that each window gets one block from every group of `num_windows` adjacent blocks.

    Each window is therefore a stratified sample of the split, however the split is sorted, and its blocks can be
    computed without those of any other window. A consecutive order assigns runs of batches in place of blocks.
    """

    def __init__(self, num_blocks: int, num_windows: int, key: int) -> None:
        self._num_blocks = num_blocks
        self._group_starts = np.arange(0, num_blocks, num_windows)
        # The strings "turns" and "seats" are part of the seed. Changing them would change the order.
        random = scramble(self._group_starts, derive_key(key, "turns"))
        self._rotations = (random % np.uint64(num_windows)).astype(np.int64)
        # Without this shuffle, each window would take the blocks just after those of the window before it.
        self._window_order = _shuffled(num_windows, derive_key(key, "seats"))

    def blocks_of(self, window: int) -> Ints:
        blocks = self._group_starts + (self._rotations + self._window_order[window]) % len(self._window_order)
        return blocks[blocks < self._num_blocks]

    def window_starts(self, sizes_of: Callable[[Ints], Ints]) -> Ints:
        """Return the number of records before each window. `sizes_of` gives the number of records in some blocks."""
        num_windows = len(self._window_order)
        totals = np.zeros(num_windows, np.int64)
        for first, rotation in zip(self._group_starts, self._rotations, strict=True):
            totals += sizes_of(first + (rotation + self._window_order) % num_windows)
        return np.cumsum(totals) - totals


def _shuffled(count: int, key: int) -> Ints:
    """Return a seeded permutation of `range(count)`."""
    # `sort` is several times faster than `argsort`, so each random number carries its index in its low bits.
    bits = np.uint64(count.bit_length())
    packed = scramble(np.arange(count), key) << bits | np.arange(count, dtype=np.uint64)
    packed.sort()
    return (packed & ((np.uint64(1) << bits) - np.uint64(1))).astype(np.int64)


def _window_at(starts: Ints, position: int) -> int:
    return int(np.searchsorted(starts, position, side="right")) - 1


@dataclass(frozen=True)
class Order:
    """The order of records in every epoch of a split. Without a seed, it is the stored order."""

    split: Split
    batch_size: int
    seed: int | None = None
    consecutive: bool = False
    """Whether each batch consists of adjacent records, so that only whole batches are shuffled."""
    window_bytes: int = WINDOW_BYTES

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.split.num_examples // self.batch_size)

    @functools.cached_property
    def blocks(self) -> SplitBlocks:
        return SplitBlocks(self.split)

    def windows(self, epoch: int, position: int = 0) -> Iterator[Window]:
        """Yield an epoch's windows, starting with the one that contains the record at `position`."""
        num_windows = -(-sum(shard.record_bytes for shard in self.split.shards) // self.window_bytes)
        if self.seed is None:
            return self._stored_windows(num_windows, position)
        key = derive_key("order", self.seed, epoch)
        return (self._consecutive_windows if self.consecutive else self._shuffled_windows)(num_windows, key, position)

    def _stored_windows(self, num_windows: int, position: int) -> Iterator[Window]:
        stride = -(-self.blocks.count // num_windows)
        for first in range(int(self.blocks.containing(np.array(position))), self.blocks.count, stride):
            blocks = np.arange(first, min(first + stride, self.blocks.count))
            indices = np.arange(self.blocks.sizes(blocks).sum())
            yield Window(int(self.blocks.first_record(blocks[0])), blocks, functools.partial(_fixed_order, indices))

    def _shuffled_windows(self, num_windows: int, key: int, position: int) -> Iterator[Window]:
        assignment = BlockAssignment(self.blocks.count, min(num_windows, self.blocks.count), key)
        starts = assignment.window_starts(self.blocks.sizes)
        for number in range(_window_at(starts, position), len(starts)):
            start, blocks = int(starts[number]), assignment.blocks_of(number)
            count = int(self.blocks.sizes(blocks).sum())
            yield Window(start, blocks, functools.partial(self._shuffle_records, start, count, derive_key(key, number)))

    def _shuffle_records(self, start: int, count: int, key: int, lengths: Ints | None) -> Ints:
        indices = _shuffled(count, key)
        # Records at either end of the window share a batch with another window, so they are not sorted by length.
        head = -start % self.batch_size
        batches = (count - head) // self.batch_size
        if lengths is None or batches < 2:
            return indices
        sortable = slice(head, head + batches * self.batch_size)
        pool = POOL_BATCHES * self.batch_size
        keys = lengths.astype(np.min_scalar_type(int(lengths.max())))[indices[sortable]]  # Narrow keys sort faster.
        pools = [np.argsort(keys[at : at + pool], kind="stable") + at for at in range(0, len(keys), pool)]
        by_length = indices[sortable][np.concatenate(pools)].reshape(batches, self.batch_size)
        indices[sortable] = by_length[_shuffled(batches, derive_key(key, "batches"))].ravel()
        return indices

    def _consecutive_windows(self, num_windows: int, key: int, position: int) -> Iterator[Window]:
        size, total = self.batch_size, self.split.num_examples
        num_full_batches = total // size
        run = -(-_BLOCKS_PER_RUN * total // (self.blocks.count * size))
        runs = -(-num_full_batches // run)
        assignment = BlockAssignment(runs, max(min(num_windows, runs), 1), key)
        starts = assignment.window_starts(lambda numbers: np.clip(num_full_batches - numbers * run, 0, run) * size)
        for number in range(_window_at(starts, position), len(starts)):
            batches = (assignment.blocks_of(number)[:, None] * run + np.arange(run)).ravel()
            batches = batches[batches < num_full_batches]
            batches = batches[_shuffled(len(batches), derive_key(key, number))]
            records = (batches[:, None] * size + np.arange(size)).ravel()
            if number == len(starts) - 1:
                records = np.concatenate([records, np.arange(num_full_batches * size, total)])
            record_blocks = self.blocks.containing(records)
            blocks = np.unique(record_blocks)
            sizes = self.blocks.sizes(blocks)
            shifts = np.cumsum(sizes) - sizes - self.blocks.first_record(blocks)
            indices = records + shifts[np.searchsorted(blocks, record_blocks)]
            yield Window(int(starts[number]), blocks, functools.partial(_fixed_order, indices))


def _fixed_order(indices: Ints, lengths: Ints | None) -> Ints:
    return indices
