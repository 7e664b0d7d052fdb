"""Reads an order's windows, verified, and hands them on as parcels of whole batches."""

import concurrent.futures
from collections.abc import Iterator
from typing import Any, NamedTuple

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


class Parcel(NamedTuple):
    """Serialized Examples in the order of their use, as spans of `data`. Arrays have an element a record."""

    data: bytes
    starts: Numbers
    sizes: Numbers
    lengths: Numbers
    """A column for each variable-length feature."""
    document_starts: NDArray[np.bool_]

    @property
    def columns(self) -> tuple[Any, ...]:
        return self[1:]

    def select(self, rows: slice | Numbers) -> "Parcel":
        return Parcel(self.data, *(column[rows] for column in self.columns))

    def compact(self) -> "Parcel":
        """The same records without the bytes around them."""
        spans = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
        data = b"".join([self.data[start : start + size] for start, size in spans])
        return self._replace(data=data, starts=np.cumsum(self.sizes) - self.sizes)

    def followed_by(self, other: "Parcel") -> "Parcel":
        other = other._replace(starts=other.starts + len(self.data))
        columns: Iterator[Any] = map(np.concatenate, zip(self.columns, other.columns, strict=True))
        return Parcel(self.data + other.data, *columns)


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
        self._remote = any(storage.is_remote(dataset.path(shard)) for shard in order.split.shards)

    def parcels(self, first_step: int, last_step: int) -> Iterator[Parcel]:
        """The batches from `first_step` to before `last_step`, counted from the start of epoch 0."""
        size, steps = self._order.batch_size, self._order.steps_per_epoch
        while first_step < last_step:
            epoch, step = divmod(first_step, steps)
            end = min((last_step - epoch * steps) * size, self._order.split.num_examples)
            yield from self._epoch(epoch, step * size, end)
            first_step = (epoch + 1) * steps

    def _epoch(self, epoch: int, position: int, end: int) -> Iterator[Parcel]:
        size = self._order.batch_size
        unfinished: Parcel | None = None  # The start of a batch that the next window completes.
        for window in self._order.windows(epoch, position):
            rest = self._read(window).select(slice(position - window.start, end - window.start))
            position += len(rest.sizes)
            if unfinished is not None:
                lacking = size - len(unfinished.sizes)
                unfinished = unfinished.followed_by(rest.select(slice(lacking)).compact())
                rest = rest.select(slice(lacking, None))
                if len(unfinished.sizes) == size or (position == end and not len(rest.sizes)):
                    yield unfinished
                    unfinished = None
            whole = len(rest.sizes) if position == end else len(rest.sizes) // size * size
            if whole:
                yield rest.select(slice(whole))
            if whole < len(rest.sizes):
                unfinished = rest.select(slice(whole, None)).compact()
            if position == end:
                return

    def _read(self, window: Window) -> Parcel:
        entries, data = zip(*self._read_blocks(window.blocks), strict=True)
        sizes = np.concatenate([entry.sizes for entry in entries])
        lengths = np.empty((len(sizes), len(self._variable)), np.int64)
        for column, name in enumerate(self._variable):
            lengths[:, column] = np.concatenate([entry.lengths[name] for entry in entries])
        stored = Parcel(
            b"".join(data),
            np.cumsum(sizes + FRAMING) - sizes - (FRAMING - FRAMING_BEFORE),
            sizes,
            lengths,
            np.concatenate([entry.document_starts for entry in entries]),
        )
        return stored.select(window.arrange(lengths.sum(axis=1) if self._variable else None))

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
