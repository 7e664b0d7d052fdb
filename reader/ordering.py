"""The order of an epoch: a pure function of the manifest, the seed, the epoch and the batch size.

An epoch is a row of windows. A window names the blocks to read and the order of their records. The records
of all windows, end to end, are cut into batches. Nothing here opens a file.
docs/reading.md gives the reasons.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.format.manifest import Split
from shardwright.schemas.format.permutation import derive_key, scramble

VERSION = 1
"""Stored with every run. Raise it with any change that moves a record, the constants below included."""

WINDOW_BYTES = 32 << 20
"""Blocks hold up to 128 KiB, so a window mixes 256 places of the dataset or more; 64 with very long records."""

POOL_BATCHES = 16
"""Records are sorted by length among this many batches: more would pad less, and mix less."""

_BLOCKS_A_RUN = 4
"""Consecutive batches are dealt in runs about this long. A run's ends share blocks, which are read twice."""

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Window:
    start: int
    """How many records of the epoch come before this window's."""
    blocks: Numbers
    """Rising block numbers, counted through the split."""
    record_order: Callable[[Numbers | None], Numbers]
    """From the lengths of the blocks' records, if they vary, to the places of those to use, in order."""


class Blocks:
    """A split's blocks, numbered through its shards."""

    def __init__(self, split: Split) -> None:
        self._records = np.array([shard.block_records for shard in split.shards])
        self._first_block = np.cumsum([0, *(shard.num_blocks for shard in split.shards)])
        self._first_record = np.cumsum([0, *(shard.num_examples for shard in split.shards)])
        self.count = int(self._first_block[-1])

    def locate(self, blocks: Numbers) -> tuple[Numbers, Numbers]:
        """Each block's shard, and its number in that shard."""
        shards = np.searchsorted(self._first_block[:-1], blocks, side="right") - 1
        return shards, blocks - self._first_block[shards]

    def first_record(self, blocks: Numbers) -> Numbers:
        """The number of each block's first record; for a block past the last, the number of records."""
        shards, within = self.locate(blocks)
        return np.minimum(self._first_record[shards] + within * self._records[shards], self._first_record[-1])

    def sizes(self, blocks: Numbers) -> Numbers:
        return self.first_record(blocks + 1) - self.first_record(blocks)

    def holding(self, records: Numbers) -> Numbers:
        """The block that holds each record."""
        shards = np.searchsorted(self._first_record, records, side="right") - 1
        return self._first_block[shards] + (records - self._first_record[shards]) // self._records[shards]


class _Deal:
    """Deals `count` things to `hands` hands, so that each gets one from every stretch of `hands` things.

    A hand is thus an even sample of the whole, however that is sorted, and is known without the others.
    """

    def __init__(self, count: int, hands: int, key: int) -> None:
        self._count = count
        self._stretches = np.arange(0, count, hands)
        self._turns = (scramble(self._stretches, derive_key(key, "turns")) % np.uint64(hands)).astype(np.int64)
        # Hands in rising order would each take the things just after the last hand's.
        self._seats = _shuffled(hands, derive_key(key, "seats"))

    def hand(self, number: int) -> Numbers:
        things = self._stretches + (self._turns + self._seats[number]) % len(self._seats)
        return things[things < self._count]

    def starts(self, sizes: Callable[[Numbers], Numbers]) -> Numbers:
        """For each hand, the total size of the things in the hands before it."""
        hands = len(self._seats)
        totals = np.zeros(hands, np.int64)
        for first, turn in zip(self._stretches, self._turns, strict=True):
            totals += sizes(first + (turn + self._seats) % hands)
        return np.cumsum(totals) - totals


def _shuffled(count: int, key: int) -> Numbers:
    """A permutation of range(count)."""
    # Sorting plain numbers is several times faster than argsort, so each carries its place in its low bits.
    bits = np.uint64(count.bit_length())
    packed = scramble(np.arange(count), key) << bits | np.arange(count, dtype=np.uint64)
    packed.sort()
    return (packed & ((np.uint64(1) << bits) - np.uint64(1))).astype(np.int64)


def _window_at(starts: Numbers, position: int) -> int:
    return int(np.searchsorted(starts, position, side="right")) - 1


@dataclass(frozen=True)
class Order:
    """The order of a split's epochs. With no seed, that is the stored order."""

    split: Split
    batch_size: int
    seed: int | None = None
    consecutive: bool = False
    """Shuffle whole batches of adjacent records."""
    window_bytes: int = WINDOW_BYTES

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.split.num_examples // self.batch_size)

    @functools.cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.split)

    def windows(self, epoch: int, position: int = 0) -> Iterator[Window]:
        """An epoch's windows, from the one that holds the record at `position`."""
        wanted = -(-sum(shard.record_bytes for shard in self.split.shards) // self.window_bytes)
        if self.seed is None:
            return self._stored(wanted, position)
        key = derive_key("order", self.seed, epoch)
        return (self._whole_batches if self.consecutive else self._mixed)(wanted, key, position)

    def _stored(self, wanted: int, position: int) -> Iterator[Window]:
        stride = -(-self.blocks.count // wanted)
        for first in range(int(self.blocks.holding(np.array(position))), self.blocks.count, stride):
            blocks = np.arange(first, min(first + stride, self.blocks.count))
            places = np.arange(self.blocks.sizes(blocks).sum())
            yield Window(int(self.blocks.first_record(blocks[0])), blocks, functools.partial(_fixed, places))

    def _mixed(self, wanted: int, key: int, position: int) -> Iterator[Window]:
        deal = _Deal(self.blocks.count, min(wanted, self.blocks.count), key)
        starts = deal.starts(self.blocks.sizes)
        for number in range(_window_at(starts, position), len(starts)):
            start, blocks = int(starts[number]), deal.hand(number)
            count = int(self.blocks.sizes(blocks).sum())
            yield Window(start, blocks, functools.partial(self._mix, start, count, derive_key(key, number)))

    def _mix(self, start: int, count: int, key: int, lengths: Numbers | None) -> Numbers:
        places = _shuffled(count, key)
        # Records at the window's ends share their batches with other windows, and stay as they fell.
        head = -start % self.batch_size
        batches = (count - head) // self.batch_size
        if lengths is None or batches < 2:
            return places
        whole = slice(head, head + batches * self.batch_size)
        pool = POOL_BATCHES * self.batch_size
        keys = lengths.astype(np.min_scalar_type(int(lengths.max())))[places[whole]]  # Narrow keys sort fast.
        pools = [np.argsort(keys[at : at + pool], kind="stable") + at for at in range(0, len(keys), pool)]
        by_length = places[whole][np.concatenate(pools)].reshape(batches, self.batch_size)
        places[whole] = by_length[_shuffled(batches, derive_key(key, "batches"))].ravel()
        return places

    def _whole_batches(self, wanted: int, key: int, position: int) -> Iterator[Window]:
        size, total = self.batch_size, self.split.num_examples
        full = total // size
        run = -(-_BLOCKS_A_RUN * total // (self.blocks.count * size))
        runs = -(-full // run)
        deal = _Deal(runs, max(min(wanted, runs), 1), key)
        starts = deal.starts(lambda numbers: np.clip(full - numbers * run, 0, run) * size)
        for number in range(_window_at(starts, position), len(starts)):
            batches = (deal.hand(number)[:, None] * run + np.arange(run)).ravel()
            batches = batches[batches < full]
            batches = batches[_shuffled(len(batches), derive_key(key, number))]
            records = (batches[:, None] * size + np.arange(size)).ravel()
            if number == len(starts) - 1:
                records = np.concatenate([records, np.arange(full * size, total)])
            holders = self.blocks.holding(records)
            blocks = np.unique(holders)
            sizes = self.blocks.sizes(blocks)
            shifts = np.cumsum(sizes) - sizes - self.blocks.first_record(blocks)
            places = records + shifts[np.searchsorted(blocks, holders)]
            yield Window(int(starts[number]), blocks, functools.partial(_fixed, places))


def _fixed(places: Numbers, lengths: Numbers | None) -> Numbers:
    return places
