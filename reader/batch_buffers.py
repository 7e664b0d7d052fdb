"""The memory that records are decoded into. It is aligned, so that a framework can use it without a copy."""

import collections
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.rows import RowDecoder
from shardwright.schemas.kernels.ndarrays import Ints

_MAX_FREE_BUFFERS = 3
_ALIGNMENT = 64
"""TensorFlow shares the memory of an array that starts at a multiple of this, and copies any other array."""


@dataclass(frozen=True)
class BatchBuffer:
    """Matrices that are filled one block of records at a time, while that block is in the CPU's cache.

    Attributes:
        matrices: One for each of the decoder's layouts.
        lengths: Each row's length in steps, in one column for each of the decoder's `variable_names`.
    """

    matrices: tuple[NDArray, ...]
    lengths: Ints
    _decoder: RowDecoder
    _words: Ints
    _matrix_starts: Ints

    def fill(
        self,
        block: bytes,
        starts: Ints,
        sizes: Ints,
        rows: Ints,
        reserialize: Callable[[bytes], bytes | None] | None = None,
    ) -> int | None:
        """Decode the records at some spans of `block` into `rows`. A record with a negative row is skipped.

        Args:
            reserialize: Gives a second chance to a record that the decoder refuses, such as one with unknown fields.
                It returns the record in the standard serialization, or None if the record is malformed.

        Returns:
            The index of the first record that is not an Example with the wanted features, or None if all are.
        """
        done = 0
        while (done := done + self._decode(block, starts[done:], sizes[done:], rows[done:])) < len(rows):
            record = reserialize(block[starts[done] : starts[done] + sizes[done]]) if reserialize else None
            if record is None:
                return done
            if not self._decode(record, np.zeros(1, np.int64), np.full(1, len(record)), rows[done : done + 1]):
                return done
            done += 1
        return None

    def _decode(self, data: bytes, starts: Ints, sizes: Ints, rows: Ints) -> int:
        return self._decoder.decode(data, starts, sizes, rows, self._words, self._matrix_starts, self.lengths)


class BatchBufferPool:
    """Allocates buffers, and reuses the memory of one once no array or tensor refers to it.

    Reuse matters because the page faults of new memory take as long as decoding into it.
    """

    def __init__(self, decoder: RowDecoder) -> None:
        self._decoder = decoder
        self._row_bytes = [layout.row_bytes for layout in decoder.layouts]
        self._free: collections.deque[Ints] = collections.deque(maxlen=_MAX_FREE_BUFFERS)

    def allocate(self, num_rows: int, aligned_row: int = 0) -> BatchBuffer:
        """Return an unfilled buffer, in which row `aligned_row` of each matrix starts at an aligned address."""
        decoder = self._decoder
        words = self._take_memory(num_rows * sum(self._row_bytes) + (len(decoder.layouts) + 1) * _ALIGNMENT)
        matrices, starts, at = [], [], 0
        for layout, row_bytes in zip(decoder.layouts, self._row_bytes, strict=True):
            at += -(words.ctypes.data + at + aligned_row * row_bytes) % _ALIGNMENT
            memory = words.view(np.uint8)[at : at + num_rows * row_bytes]
            matrices.append(memory.view(layout.dtype).reshape(num_rows, layout.width))
            starts.append(at)
            at += num_rows * row_bytes
        lengths = np.empty((num_rows, len(decoder.variable_names)), np.int64)
        return BatchBuffer(tuple(matrices), lengths, decoder, words, np.array(starts, np.int64))

    def _take_memory(self, num_bytes: int) -> Ints:
        num_words = num_bytes // 8
        try:
            owner = self._free.pop()
        except IndexError:
            owner = np.empty(0, np.int64)
        if len(owner) < num_words:
            owner = np.empty(num_words + num_words // 16, np.int64)  # The next window may be a little larger.
        # Not a slice: NumPy makes views of a slice refer to `owner` directly, and the finalizer would run too early.
        words = np.frombuffer(owner.data, np.int64, num_words)
        weakref.finalize(words, self._free.append, owner).atexit = False
        return words
