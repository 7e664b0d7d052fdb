"""Reads any range of an order's steps as decoded chunks. The next window and the next chunks are read ahead."""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Collection, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

import numpy as np

from shardwright.reader.decoding.chunk import Chunk, ChunkBuffer
from shardwright.reader.decoding.columns import BatchError
from shardwright.reader.decoding.media import MediaDecoder
from shardwright.reader.decoding.rows import RowDecoder
from shardwright.reader.layout import BatchLayout, MediaRequest
from shardwright.reader.loading.mixtures import MixedWindow, MixtureLoader
from shardwright.reader.loading.windows import LoadedWindow, RowChoice, WindowExchange, WindowLoader, all_rows
from shardwright.reader.manifests import open_dataset
from shardwright.reader.memory import MemoryPool
from shardwright.reader.ordering import Order
from shardwright.reader.threads import Threads, default_threads
from shardwright.schemas.format import mixture
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.media.crops import draws_for

_Window = LoadedWindow | MixedWindow

_CHUNK_BYTES = 4 << 20
"""A chunk takes a few milliseconds to decode, which is over ten times Python's work for it."""
_BYTES_PER_ROW = 64
"""Roughly what decoding a row needs beside its values: its position, span and lengths."""


class ChunkReader:
    """Reads the chosen rows of an order's batches. It opens no file until it is iterated, and threads may share it."""

    def __init__(
        self,
        dataset: Dataset,
        order: Order,
        names: Collection[str] | None = None,
        rows: RowChoice = all_rows,
        threads: int | None = None,
        media: MediaRequest | None = None,
    ) -> None:
        """`names` are the wanted features. By default all are wanted."""
        self._dataset, self.order = dataset, order
        self._rows = {size: rows(size) for size in (order.batch_size, *order.last_sizes)}
        self.layout = BatchLayout(dataset.manifest, order.split, names, media)
        self._decoder = RowDecoder(dataset.manifest.features, self.layout)
        self._num_threads = threads
        self._media = None
        if media and (self.layout.media or self.layout.moves_targets):
            self._media = MediaDecoder(dataset.manifest, media)

    def chunks(self, steps: range, exchange: WindowExchange | None = None) -> Generator[Chunk, None, None]:
        """Yield the batches of some ascending steps, which are counted from the start of epoch 0."""
        with contextlib.ExitStack() as stack:
            threads = stack.enter_context(contextlib.closing(Threads(self._num_threads or default_threads())))
            loader = self._loader(threads, exchange)
            stack.callback(loader.close)
            if steps:
                loading = stack.enter_context(contextlib.closing(Threads(1)))
                yield from self._decoded(steps, loader.windows(steps), loading, threads)

    def _loader(self, threads: Threads, exchange: WindowExchange | None) -> WindowLoader | MixtureLoader:
        order, rows = self.order, self._rows.__getitem__
        if order.split.phases:
            return MixtureLoader(self._parts, order, self.layout, rows, threads)
        dataset = self._held_out if order.split.parts else self._dataset
        return WindowLoader(dataset, self._stored_order, self.layout, rows, threads, exchange)

    @functools.cached_property
    def _stored_order(self) -> Order:
        """The same order, in which a mixture's unweighted split has its sources' shards."""
        split = self.order.split
        if split.phases or not split.parts:
            return self.order
        return dataclasses.replace(self.order, split=self._held_out.split(split.parts[0].split))

    @functools.cached_property
    def _parts(self) -> list[mixture.OpenPart]:
        return mixture.open_parts(self._dataset, self.order.split, open_dataset)

    @functools.cached_property
    def _held_out(self) -> Dataset:
        """All of a mixture's unweighted splits, since they share one folder of the cache."""
        splits = self._dataset.manifest.splits
        return mixture.joined(self._dataset, [name for name, split in splits.items() if not split.phases])

    def _decoded(self, steps: range, windows: Iterator[_Window], loading: Threads, threads: Threads) -> Iterator[Chunk]:
        order, memory = self.order, MemoryPool(max_free=threads.count + 1)
        decoding: collections.deque[Future[Chunk]] = collections.deque()
        held: list[_Window] = []
        next_window = loading.submit(next, windows, None)
        while steps:
            # The batches before a damaged window are still delivered.
            while decoding and not _is_loaded_in_time(next_window, decoding[0]):
                yield decoding.popleft().result()
            held = [window for window in held if window.stop > order.start_of(steps[0])]
            held.append(next_window.result())
            next_window = loading.submit(next, windows, None)
            num_ready = len(range(steps.start, min(order.step_at(held[-1].stop), steps.stop), steps.step))
            for chunk_steps, padded in self._cut(steps[:num_ready], held):
                decoding.append(threads.submit(self._decode, chunk_steps, padded, held, memory))
                if len(decoding) > threads.count:
                    yield decoding.popleft().result()
            steps = steps[num_ready:]
        while decoding:
            yield decoding.popleft().result()

    def _cut(self, steps: range, windows: list[_Window]) -> Iterator[tuple[range, Ints]]:
        """Cut steps of one epoch into chunks. Yield each chunk's steps, and their padded lengths."""
        if not steps:
            return
        order, numbers = self.order, np.arange(steps.start, steps.stop, steps.step)
        max_lengths = np.zeros((len(steps), len(self.layout.length_columns)), np.int64)
        for window in windows:
            places = numbers - order.step_at(window.start)
            overlaps = (places >= 0) & (places < len(window.max_lengths))
            max_lengths[overlaps] = np.maximum(max_lengths[overlaps], window.max_lengths[places[overlaps]])
        padded = self.layout.padded_steps(max_lengths)
        text_bytes = order.record_bytes // order.split.num_examples * self.layout.has_strings
        sizes = (padded @ self.layout.step_bytes + text_bytes + _BYTES_PER_ROW) * self._rows[order.batch_size].size
        chunk_of = (np.cumsum(sizes) - sizes) // _CHUNK_BYTES
        # A batch of another size is a chunk of its own.
        chunk_of += np.cumsum(numbers % order.steps_per_epoch >= order.full_steps)
        edges = np.flatnonzero(np.diff(chunk_of, prepend=-1, append=-1)).tolist()
        for start, stop in itertools.pairwise(edges):
            yield steps[start:stop], padded[start:stop]

    def _decode(self, steps: range, padded: Ints, windows: list[_Window], memory: MemoryPool) -> Chunk:
        size = self.order.size_of(steps[0])
        rows = self._rows[size]
        first_positions = self.order.start_of(np.arange(steps.start, steps.stop, steps.step))
        positions = (first_positions[:, None] + rows.clip(max=size - 1).ravel()).ravel()
        edges = np.searchsorted(positions, [window.start for window in windows] + [windows[-1].stop]).tolist()
        parts = []
        for window, (start, stop) in zip(windows, itertools.pairwise(edges), strict=True):
            if start < stop:
                indices = window.order[positions[start:stop] - window.start]
                parts.append((window, slice(start, stop), indices, window.records.sizes[indices]))

        record_bytes = sum(int(sizes.sum()) for *_, sizes in parts) if self.layout.has_strings else 0
        buffer = ChunkBuffer(
            self.layout, padded.repeat(len(rows), axis=0), rows.shape[1], record_bytes, memory.allocate
        )
        document_starts = np.empty(len(positions), np.bool_)
        sources = np.empty(len(positions), np.int64) if self.order.split.parts else None
        for window, span, indices, sizes in parts:
            records = window.records
            if sources is not None and window.sources is not None:
                sources[span] = window.sources[indices]
            document_starts[span] = records.document_starts[indices]
            for lengths, column in zip(buffer.destination.lengths, self.layout.length_columns, strict=True):
                lengths[span] = records.lengths[column][indices]
            bad = self._decoder.decode(window.data, records.starts[indices], sizes, buffer.destination, span.start)
            if bad is not None:
                shard, record = window.locate(int(indices[bad]))
                raise shard.record_error(record)
            self._decode_media(window, indices, steps[0] // self.order.steps_per_epoch, buffer, span.start)
        if len(part_starts := self.order.part_starts(steps[0])):  # A part does not continue the part before it.
            is_first = np.isin(rows.ravel(), part_starts)
            document_starts.reshape(len(steps), rows.size)[:, is_first] = True
        return buffer.finish(size, rows, document_starts, sources)

    def _decode_media(self, window: _Window, indices: Ints, epoch: int, buffer: ChunkBuffer, first_row: int) -> None:
        if self._media is None:
            return
        draws = draws_for(window.example_numbers(indices, self._stored_order), self.order.seed or 0, epoch)
        spans = window.records.starts[indices], window.records.sizes[indices]
        try:
            self._media.decode(window.data, *spans, self.layout, buffer.destination, first_row, draws)
        except BatchError as error:
            shard, record = window.locate(int(indices[error.row]))
            raise shard.record_error(record, str(error)) from None


def _is_loaded_in_time(window: Future, chunk: Future) -> bool:
    """Wait for either. A window of images may fill only one chunk, and then only the next can keep a thread busy."""
    wait([window, chunk], return_when=FIRST_COMPLETED)
    return window.done() and window.exception() is None
