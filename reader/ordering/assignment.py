"""A split's blocks, and their assignment to windows."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardwright.reader.manifests import shard_counts
from shardwright.schemas.format.manifest import Split
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.kernels.ndarrays import Ints, expand_ranges, offsets_of

_BLOCKS_PER_RUN = 4
"""Consecutive batches go to windows in runs of about this many blocks. A block at the end of a run is read twice."""
POOL_BATCHES = 16
"""Records are sorted by length within pools of this many batches. Larger pools pad less, but also mix less."""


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

    @classmethod
    def in_fixed_order(cls, start: int, blocks: Ints, indices: Ints) -> "Window":
        """Return a window whose order does not depend on the lengths of its records."""
        return cls(start, blocks, lambda _: indices)


class SplitBlocks:
    """The blocks of a split, numbered consecutively across its shards."""

    def __init__(self, split: Split) -> None:
        counts = shard_counts(split)
        self._block_records, self._shard_records = counts.block_records, counts.num_examples
        self._first_record = offsets_of(counts.num_examples)
        self._first_block = offsets_of(-(-counts.num_examples // counts.block_records))
        self.count, self.num_records = int(self._first_block[-1]), split.num_examples

    def locate(self, blocks: Ints) -> tuple[Ints, Ints]:
        """Return each block's shard, and the block's number within that shard."""
        shards = np.searchsorted(self._first_block[:-1], blocks, side="right") - 1
        return shards, blocks - self._first_block[shards]

    def first_record(self, blocks: Ints) -> Ints:
        """Return the number of each block's first record. For a block past the end, return the number of records."""
        shards, within = self.locate(blocks)
        return np.minimum(self._first_record[shards] + within * self._block_records[shards], self._first_record[-1])

    def size_changes(self) -> Ints:
        """Return every block whose size may differ from that of the block before it, including block `count`."""
        return np.concatenate([self._first_block[1:] - 1, self._first_block[1:]])

    def sizes(self, blocks: Ints) -> Ints:
        """Return the number of records in each block."""
        shards, within = self.locate(blocks)
        full = self._block_records[shards]
        return np.clip(self._shard_records[shards] - within * full, 0, full)

    def containing(self, records: Ints) -> Ints:
        """Return the block that contains each record."""
        shards = np.searchsorted(self._first_record, records, side="right") - 1
        return self._first_block[shards] + (records - self._first_record[shards]) // self._block_records[shards]

    def covering(self, firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
        """Return the blocks that hold some ranges of records, and the index of each of those records in the blocks."""
        firsts, counts = firsts[counts > 0], counts[counts > 0]
        first_blocks = self.containing(firsts)
        blocks = np.unique(expand_ranges(first_blocks, self.containing(firsts + counts - 1) + 1 - first_blocks))
        sizes = self.sizes(blocks)
        shifts = np.cumsum(sizes) - sizes - self.first_record(blocks)
        return blocks, expand_ranges(firsts + shifts[np.searchsorted(blocks, first_blocks)], counts)


class BatchRuns:
    """The first `num_batches` batches of a split in its stored order, in runs that each fill a few blocks."""

    def __init__(self, blocks: SplitBlocks, batch_size: int, num_batches: int) -> None:
        self.batches_per_run = -(-_BLOCKS_PER_RUN * blocks.num_records // (blocks.count * batch_size))
        self.count = -(-num_batches // self.batches_per_run)
        self._batch_size, self._num_batches = batch_size, num_batches

    def first_record(self, runs: Ints) -> Ints:
        return np.minimum(runs * self.batches_per_run, self._num_batches) * self._batch_size

    def sizes(self, runs: Ints) -> Ints:
        return self.first_record(runs + 1) - self.first_record(runs)

    def size_changes(self) -> Ints:
        return np.array([max(self.count - 1, 0), self.count])


Pieces = SplitBlocks | BatchRuns
"""Ranges of adjacent records that go to a window whole. Both have `count`, `first_record`, `sizes`, `size_changes`."""


class WindowAssignment:
    """Assigns pieces to windows, so that each window gets one piece from every group of `num_windows` adjacent pieces.

    Each window is therefore a stratified sample of the split, however the split is sorted, and its pieces can be
    computed without those of any other window.
    """

    def __init__(self, pieces: Pieces, num_windows: int, key: int) -> None:
        self._pieces = pieces
        self.num_windows = max(min(num_windows, pieces.count), 1)
        self._group_starts = np.arange(0, pieces.count, self.num_windows)
        # The strings "turns" and "seats" are part of the seed. Changing them would change the order.
        random = scramble(self._group_starts, derive_key(key, "turns"))
        self._rotations = (random % np.uint64(self.num_windows)).astype(np.int64)
        # Without this shuffle, each window would take the pieces just after those of the window before it.
        self._offsets = shuffled(self.num_windows, derive_key(key, "seats"))

    def pieces_of(self, window: int) -> Ints:
        pieces = self._group_starts + (self._rotations + self._offsets[window]) % self.num_windows
        return pieces[pieces < self._pieces.count]

    def window_at(self, position: int) -> int:
        """Return the window that holds a position of the epoch."""
        return int(np.searchsorted(self.starts, position, side="right")) - 1

    @functools.cached_property
    def starts(self) -> Ints:
        """The number of records before each window. The time grows with the shards and windows, not with the pieces.

        Raising a window's offset by one moves each of its pieces on by one, within that piece's group. The window's
        size then changes only where a piece moves to one of another size, or wraps around to its group's start.
        """
        pieces, period = self._pieces, self.num_windows
        # `np.union1d` hashes, which takes ten times as long as sorting what is nearly sorted.
        moved_to = np.sort(np.concatenate([pieces.size_changes(), self._group_starts]), kind="stable")
        moved_to = moved_to[(np.diff(moved_to, prepend=-1) > 0) & (moved_to < len(self._group_starts) * period)]
        groups, within = np.divmod(moved_to, period)
        moved_from = moved_to - 1 + period * (within == 0)
        changes = np.zeros(period, np.int64)
        offsets = within - self._rotations[groups]  # A negative one counts from the end.
        np.add.at(changes, offsets, pieces.sizes(moved_to) - pieces.sizes(moved_from))
        changes[0] = pieces.sizes(self._group_starts + self._rotations).sum()
        sizes = np.cumsum(changes)[self._offsets]
        return np.cumsum(sizes) - sizes


def shuffled(count: int, key: int) -> Ints:
    """Return a seeded permutation of `range(count)`."""
    # `sort` is several times faster than `argsort`, so each random number carries its index in its low bits.
    bits = np.uint64(count.bit_length())
    packed = scramble(np.arange(count), key) << bits | np.arange(count, dtype=np.uint64)
    packed.sort()
    return (packed & ((np.uint64(1) << bits) - np.uint64(1))).astype(np.int64)


def narrowed(lengths: Ints) -> Ints:
    """Return the lengths in the smallest dtype that holds them, because narrow keys sort faster."""
    return lengths.astype(np.min_scalar_type(int(lengths.max())))


def sorted_in_pools(indices: Ints, lengths: Ints, batch_size: int) -> Ints:
    """Sort each pool of `indices` by `lengths[indices]`."""
    keys, pool = lengths[indices], POOL_BATCHES * batch_size
    pools = [np.argsort(keys[at : at + pool], kind="stable") + at for at in range(0, len(keys), pool)]
    return indices[np.concatenate(pools)] if pools else indices
