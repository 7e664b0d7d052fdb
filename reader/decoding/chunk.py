"""A chunk: consecutive batches that are decoded together, so that Python's work is not repeated for each."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.rows import Destination
from shardwright.reader.layout import BatchLayout
from shardwright.reader.memory import ALIGNMENT
from shardwright.schemas.features.base import BatchMemory
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import SOURCE
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints, offsets_of

Arrays = dict[str, NDArray]

_SMALL_GROUP_SHARE = 8
"""A group under an eighth of its chunk gets memory of its own, so that keeping labels does not keep the images too."""


class Chunk(NamedTuple):
    """Batches with the same number of rows. Each is one part of a global batch, and a step's parts are adjacent.

    Attributes:
        global_size: The number of rows in each of the global batches.
        rows: For each part of a step, its rows' numbers in the global batch.
        values: For each group of the layout, the arrays of all batches in one flat array, with gaps for alignment.
        starts: For each batch and group, where its array starts in `values`.
        steps: For each batch and group, the padded length, or 1 for a fixed shape.
        lengths: For each variable-length feature, batch and row, the true length.
        document_starts: For each batch and row, whether the record starts a document.
        text: The bytes of all strings.
    """

    global_size: int
    rows: Ints
    values: tuple[NDArray, ...]
    starts: Ints
    steps: Ints
    lengths: Ints
    document_starts: Flags
    text: bytes

    @property
    def num_steps(self) -> int:
        return len(self.steps) // len(self.rows)


class ChunkBuffer:
    """The memory of a chunk while it is being decoded.

    Attributes:
        destination: Its `lengths` must be filled in before the rows that they belong to are decoded.
    """

    def __init__(
        self, layout: BatchLayout, steps: Ints, num_rows: int, record_bytes: int, allocate: Callable[[int], Bytes]
    ) -> None:
        """`steps` are as in `Chunk`, and `record_bytes` is the size of all the records to come."""
        self._layout = layout
        sizes = -(-steps * layout.step_bytes * num_rows // ALIGNMENT) * ALIGNMENT
        edges = offsets_of(sizes.T.ravel())
        self._group_edges = edges[:: len(steps)]
        starts = np.ascontiguousarray(edges[:-1].reshape(steps.shape[::-1]).T)
        lengths = np.empty((len(layout.length_columns), len(steps) * num_rows), np.int64)
        text = np.empty(record_bytes if layout.has_strings else 0, np.uint8)
        memory = allocate(int(edges[-1]))
        self.destination = Destination(num_rows, memory, starts, steps, lengths, text, np.zeros(1, np.int64))

    def finish(self, global_size: int, rows: Ints, document_starts: Flags, sources: Ints | None = None) -> Chunk:
        """`sources` has each row's source, if the dataset is a mixture."""
        self._fill_unstored(sources)
        done, values, edges = self.destination, [], self._group_edges
        for group, start, stop in zip(self._layout.groups, edges.tolist(), edges[1:].tolist(), strict=False):
            flat = done.memory[start:stop].view(group.decoded_dtype)
            if group.feature.dtype == "bool":
                flat = flat != 0
            elif (stop - start) * _SMALL_GROUP_SHARE < len(done.memory):
                flat = flat.copy()
            values.append(flat)
        starts = (done.group_starts - edges[:-1]) // self._layout.item_bytes
        shape = len(done.steps), done.num_rows
        lengths, text = done.lengths.reshape(len(done.lengths), *shape), done.text[: done.text_size[0]].tobytes()
        return Chunk(
            global_size, rows, tuple(values), starts, done.steps, lengths, document_starts.reshape(shape), text
        )

    def _fill_unstored(self, sources: Ints | None) -> None:
        done, numbers = self.destination, {group.names[0]: number for number, group in enumerate(self._layout.groups)}
        words = done.memory.view(np.int64)

        def starts_of(name: str) -> Ints:
            return done.group_starts[:, numbers[name]] // words.itemsize

        memory = BatchMemory(words, starts_of, lambda name: done.steps[:, numbers[name]].copy(), done.num_rows)
        for name, feature in self._layout.deriving.items():
            type_of(feature).fill_derived(name, feature, memory)
        if sources is not None and SOURCE in numbers:
            words[(starts_of(SOURCE)[:, None] + np.arange(done.num_rows)).ravel()] = sources


def batches_of(chunk: Chunk, layout: BatchLayout) -> Iterator[Arrays]:
    """Yield a chunk's batches. Numbers are views of the chunk, and strings are arrays of `bytes` objects."""
    num_rows = chunk.rows.shape[1]
    lengths = dict(zip(layout.sequence_names, chunk.lengths, strict=True))
    groups = [
        (group, flat, group.step_shape, math.prod(group.step_shape) * len(group.names) * num_rows)
        for group, flat in zip(layout.groups, chunk.values, strict=True)
    ]
    for number, (starts, steps) in enumerate(zip(chunk.starts.tolist(), chunk.steps.tolist(), strict=True)):
        batch: Arrays = dict.fromkeys(layout.keys)  # type: ignore[assignment]
        for (group, flat, shape, size), start, count in zip(groups, starts, steps, strict=True):
            if group.names[0] not in batch:
                continue
            if group.length_column is not None:
                shape = count, *shape
                batch[length_name(group.names[0])] = lengths[group.names[0]][number]
            array = flat[start : start + size * count].reshape(len(group.names), num_rows, *shape)
            array = array if group.feature.is_numeric else strings_of(array, chunk.text)
            batch.update(zip(group.names, array, strict=True))
        yield batch


def strings_of(spans: Ints, text: bytes) -> NDArray[np.object_]:
    strings = (text[start : start + size] for start, size in spans.reshape(-1, 2).tolist())
    return np.fromiter(strings, object, spans.size // 2).reshape(spans.shape[:-1])
