"""Reads an order's windows, verified, and hands them on as parcels of whole batches."""

import concurrent.futures
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import storage
from shardwright.schemas.blocks import BlockEntry, ShardReader, check_size
from shardwright.schemas.features import variable_names
from shardwright.schemas.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.manifest import Dataset, Split
from shardwright.trainer.ordering import Numbers, Order, Window

_REQUESTS = 32
"""Reads in flight to an object store, where each waits tens of milliseconds for its first byte."""

_LONG_RECORD_BYTES = 2 << 10
_PARCEL_BYTES = 4 << 20
"""Long records are gathered into parcels of about this size, whose memory is reused and stays in the cache.
A window in one piece costs a page fault every 4 KiB of each copy, which outweighs a slice a record."""


class Parcel(NamedTuple):
    """Serialized Examples in the order of their use, as spans of `data`. Arrays have an element a record."""

    data: bytes
    starts: Numbers
    sizes: Numbers
    lengths: Numbers
    """A column for each variable-length feature."""
    document_starts: NDArray[np.bool_]


@dataclass(frozen=True)
class _Records:
    """Records in the order of their use, where they lie in their blocks."""

    blocks: list[bytes]
    starts: Numbers
    """Counted through the blocks, end to end."""
    sizes: Numbers
    lengths: Numbers
    document_starts: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: slice | Numbers) -> "_Records":
        columns = self.starts[rows], self.sizes[rows], self.lengths[rows], self.document_starts[rows]
        return _Records(self.blocks, *columns)

    def __add__(self, other: "_Records") -> "_Records":
        return _Records(
            self.blocks + other.blocks,
            np.concatenate([self.starts, other.starts + self._edges()[-1]]),
            np.concatenate([self.sizes, other.sizes]),
            np.concatenate([self.lengths, other.lengths]),
            np.concatenate([self.document_starts, other.document_starts]),
        )

    def _edges(self) -> Numbers:
        return np.cumsum([0, *map(len, self.blocks)])

    def gathered(self) -> "_Records":
        """The same records in one block of their own."""
        edges = self._edges()
        holders = np.searchsorted(edges, self.starts, side="right") - 1
        spans = zip(holders.tolist(), (self.starts - edges[holders]).tolist(), self.sizes.tolist(), strict=True)
        data = b"".join([memoryview(self.blocks[block])[at : at + size] for block, at, size in spans])
        return replace(self, blocks=[data], starts=np.cumsum(self.sizes) - self.sizes)

    def parcels(self, count: int | None) -> Iterator[Parcel]:
        """Parcels of `count` records each, or else one of all."""
        parts: Iterable[_Records] = [self]
        if count:
            parts = (self[at : at + count].gathered() for at in range(0, len(self), count))
        for part in parts:
            yield Parcel(b"".join(part.blocks), part.starts, part.sizes, part.lengths, part.document_starts)


def check_files(dataset: Dataset, split: Split) -> None:
    """Refuse a split with a missing or short file now, and not hours into a run. No file is opened."""
    files = [file for shard in split.shards for file in (shard, shard.index)]
    with concurrent.futures.ThreadPoolExecutor(_REQUESTS if storage.is_remote(dataset.folder) else 1) as pool:
        for file, size in zip(files, pool.map(storage.size, map(dataset.path, files)), strict=True):
            check_size(dataset, file, size)


class ParcelReader:
    def __init__(self, dataset: Dataset, order: Order) -> None:
        self._order = order
        self._shards = [ShardReader(dataset, shard) for shard in order.split.shards]
        self._variable = variable_names(dataset.manifest.features)
        self.columns = len(self._variable)
        self._remote = any(storage.is_remote(dataset.path(shard)) for shard in order.split.shards)
        self._parcel_records: int | None = None
        # So many must be read ahead, for the next window to be ready when this one is used up.
        self.parcels_a_window = 1
        mean = sum(shard.record_bytes for shard in order.split.shards) // order.split.num_examples
        if mean >= _LONG_RECORD_BYTES:
            self._parcel_records = max(_PARCEL_BYTES // (mean * order.batch_size), 1) * order.batch_size
            self.parcels_a_window = -(-order.window_bytes // (mean * self._parcel_records))

    def parcels(self, first_step: int, last_step: int) -> Iterator[Parcel]:
        """The batches from `first_step` to before `last_step`, counted from the start of epoch 0."""
        size, steps = self._order.batch_size, self._order.steps_per_epoch
        while first_step < last_step:
            epoch, step = divmod(first_step, steps)
            end = min((last_step - epoch * steps) * size, self._order.split.num_examples)
            for records in self._epoch(epoch, step * size, end):
                yield from records.parcels(self._parcel_records)
            first_step = (epoch + 1) * steps

    def _epoch(self, epoch: int, position: int, end: int) -> Iterator[_Records]:
        size = self._order.batch_size
        unfinished: _Records | None = None  # The start of a batch that the next window completes.
        for window in self._order.windows(epoch, position):
            rest = self._read(window)[position - window.start : end - window.start]
            position += len(rest)
            if unfinished:
                lacking = size - len(unfinished)
                unfinished, rest = unfinished + rest[:lacking].gathered(), rest[lacking:]
                if len(unfinished) == size or position == end:
                    yield unfinished
                    unfinished = None
            whole = len(rest) if position == end else len(rest) // size * size
            if whole:
                yield rest[:whole]
            if whole < len(rest):
                unfinished = rest[whole:].gathered()
            if position == end:
                return

    def _read(self, window: Window) -> _Records:
        entries, blocks = zip(*self._read_blocks(window.blocks), strict=True)
        sizes = np.concatenate([entry.sizes for entry in entries])
        lengths = np.empty((len(sizes), self.columns), np.int64)
        for column, name in enumerate(self._variable):
            lengths[:, column] = np.concatenate([entry.lengths[name] for entry in entries])
        starts = np.cumsum(sizes + FRAMING) - sizes - (FRAMING - FRAMING_BEFORE)
        document_starts = np.concatenate([entry.document_starts for entry in entries])
        stored = _Records(list(blocks), starts, sizes, lengths, document_starts)
        return stored[window.arrange(lengths.sum(axis=1) if self._variable else None)]

    def _read_blocks(self, blocks: Numbers) -> list[tuple[BlockEntry, bytes]]:
        # An errand's blocks are read in turn. That matters for a sequential shard, which cannot go back.
        errands: list[tuple[int, list[int]]] = []
        shards, numbers = self._order.blocks.locate(blocks)
        for shard, block in zip(shards.tolist(), numbers.tolist(), strict=True):
            if errands and errands[-1][0] == shard and self._order.split.shards[shard].sequential:
                errands[-1][1].append(block)
            else:
                errands.append((shard, [block]))
        if not self._remote:
            return [block for errand in errands for block in self._run(errand)]
        with concurrent.futures.ThreadPoolExecutor(_REQUESTS) as pool:
            return [block for read in pool.map(self._run, errands) for block in read]

    def _run(self, errand: tuple[int, list[int]]) -> list[tuple[BlockEntry, bytes]]:
        reader = self._shards[errand[0]]
        return [(entry, reader.data(entry)) for entry in map(reader.entry, errand[1])]
