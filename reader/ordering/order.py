"""What determines the order of a split's batches."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from shardwright.reader.manifests import shard_counts
from shardwright.reader.ordering.assignment import SplitBlocks, Window
from shardwright.reader.ordering.lanes import (
    consecutive_windows,
    lane_windows,
    part_edges,
    shuffled_windows,
    stored_windows,
)
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format.manifest import Split
from shardwright.schemas.format.permutation import derive_key
from shardwright.schemas.kernels.ndarrays import Ints

N = TypeVar("N", int, Ints)

VERSION = 2
"""Stored with every run. Increase it with any change to the order of records, including one to a constant.

Every earlier version can still be read. Version 1 differs only for mixtures, as `MixtureLoader` describes.
"""

WINDOW_BYTES = 32 << 20
"""A block holds about 256 KiB, so a window mixes 128 blocks. With very long records, it mixes about 64."""
_MAX_WINDOW_PARTS = 16
"""A mixture's sources share a window by their weights, but each has at least this fraction of one."""


@dataclass(frozen=True)
class Order:
    """The order of records in every epoch of a split. Without a seed and with one lane, it is the stored order.

    Steps and positions are counted from the start of epoch 0. A position is the number of records that come before.
    """

    split: Split
    batch_size: int
    seed: int | None = None
    consecutive: bool = False
    """Whether each lane's part of a batch consists of adjacent records, so that only whole parts are shuffled."""
    window_bytes: int = WINDOW_BYTES
    lanes: int = 1
    drop_remainder: bool = False
    min_batch_size: int = 1
    """No batch is smaller, so that each of this many ranks gets a row. It changes only the `last_sizes`."""
    version: int = VERSION

    def __post_init__(self) -> None:
        if self.consecutive and self.split.parts:
            raise UsageError(f"A mixture has no adjacent records. Leave out {option('consecutive', True)}.")
        if self.batch_size % self.lanes:
            raise UsageError(
                f"{option('lanes', self.lanes)} does not divide the batch size, {self.batch_size:,}, and each lane "
                f"must give a batch the same number of examples. "
                f"Pass {option('batch_size', self.batch_size + -self.batch_size % self.lanes)}."
            )

    @functools.cached_property
    def examples_per_epoch(self) -> int:
        total = self.split.num_examples
        return total - total % self.batch_size if self.drop_remainder else total

    @functools.cached_property
    def last_sizes(self) -> tuple[int, ...]:
        """The sizes of the batches that follow an epoch's full ones.

        A remainder below `min_batch_size` takes what it lacks from the batch before it. If that batch would then be
        too small itself, the two become one.
        """
        remainder = self.examples_per_epoch % self.batch_size
        if not remainder:
            return ()
        if remainder >= self.min_batch_size:
            return (remainder,)
        both = self.batch_size + remainder
        return (both - self.min_batch_size, self.min_batch_size) if both >= 2 * self.min_batch_size else (both,)

    @functools.cached_property
    def full_steps(self) -> int:
        """The number of an epoch's batches that have `batch_size` examples."""
        return (self.examples_per_epoch - sum(self.last_sizes)) // self.batch_size

    @functools.cached_property
    def steps_per_epoch(self) -> int:
        return self.full_steps + len(self.last_sizes)

    def start_of(self, step: N) -> N:
        """Return the position of the first record in a step's batch."""
        epoch, within = step // self.steps_per_epoch, step % self.steps_per_epoch
        start = epoch * self.examples_per_epoch + within * self.batch_size
        if len(self.last_sizes) > 1:
            start -= (within > self.full_steps) * (self.batch_size - self.last_sizes[0])
        return start

    def size_of(self, step: int) -> int:
        """Return the number of examples in a step's batch."""
        return self.start_of(step + 1) - self.start_of(step)

    def step_at(self, position: N) -> N:
        """Return the step whose batch holds the record at a position."""
        epoch, within = position // self.examples_per_epoch, position % self.examples_per_epoch
        step = epoch * self.steps_per_epoch + within // self.batch_size
        if self.last_sizes:
            beyond = within - self.full_steps * self.batch_size
            step += (beyond >= self.last_sizes[0]) * 1 - (beyond >= self.batch_size) * 1
        return step

    def part_starts(self, step: int) -> Ints:
        """Return the rows of a step's batch, other than the first, at which a lane's part of a batch begins."""
        if self.lanes == 1 and self.seed is None:
            return np.empty(0, np.int64)
        start, size = self.start_of(step) % self.examples_per_epoch, self.size_of(step)
        firsts = range(start - start % self.batch_size, start + size, self.batch_size)
        sizes = (min(self.batch_size, self.examples_per_epoch - first) for first in firsts)
        edges = np.concatenate([first + part_edges(n, self.lanes) for first, n in zip(firsts, sizes, strict=True)])
        return edges[(start < edges) & (edges < start + size)] - start

    @functools.cached_property
    def blocks(self) -> SplitBlocks:
        return SplitBlocks(self.split)

    @functools.cached_property
    def record_bytes(self) -> int:
        """The size of the split's records, uncompressed. For a mixture it is an upper estimate."""
        if (parts := self.split.parts) and not self.split.shards:
            return self.split.num_examples * max(-(-part.record_bytes // part.num_examples) for part in parts)
        return int(shard_counts(self.split).record_bytes.sum())

    def of_part(self, number: int, split: Split) -> "Order":
        """Return the order of one part of a weighted split. Each of its batches fills one place of the schedule."""
        by_weight = (self.window_bytes * p.weights[number] // sum(p.weights) for p in self.split.phases or ())
        window_bytes = max(self.window_bytes // _MAX_WINDOW_PARTS, 1, *by_weight)
        seed = None if self.seed is None else derive_key("part", self.seed, number)
        return Order(split, self.lanes, seed, window_bytes=window_bytes, lanes=self.lanes)

    def sharing_note(self, num_workers: int, noun: str, num_parts: int | None = None) -> str | None:
        """Say how to stop some workers from reading the same blocks, if there are fewer lanes than workers.

        `num_parts` is the number of equal parts that they cut a batch into. By default it is one for each worker.
        """
        if self.lanes >= num_workers:
            return None
        amount = "the whole split" if self.lanes == 1 else f"at least 1/{self.lanes} of the split"
        remedy = option("lanes", num_workers)
        if missing := -self.batch_size % (num_parts or num_workers):
            remedy += f" and {option('batch_size', self.batch_size + missing)}"
        return (
            f"each of the {num_workers} {noun} reads {amount}. With {remedy}, each would read only its share. "
            "Lanes change the order, so choose them when a run starts."
        )

    def windows(self, epoch: int, position: int = 0) -> Iterator[Window]:
        """Yield an epoch's windows, starting with the one that contains the record at `position`."""
        num_windows = -(-self.record_bytes // self.window_bytes)
        key = None if self.seed is None else derive_key("order", self.seed, epoch)
        if self.lanes > 1:
            return lane_windows(self.blocks, self.batch_size, self.lanes, self.consecutive, num_windows, key, position)
        if key is None:
            return stored_windows(self.blocks, num_windows, position)
        windows = consecutive_windows if self.consecutive else shuffled_windows
        return windows(self.blocks, self.batch_size, num_windows, key, position)
