"""Reads the chunks of a training or evaluation loop ahead of it, so that the loop knows which steps cannot fail.

tf.data's own prefetching would not do: a deterministic TensorFlow removes it from any pipeline with a stateful op.
"""

import collections
import threading
from typing import Any

import numpy as np

from shardwright.reader.chunks import ChunkReader
from shardwright.trainer.data.bridge import ChunkSource

_CHUNKS_AHEAD = 4
"""A call covers only batches that have been read already, so this bounds a call at about 16 MiB of them."""


class ReadAheadSource(ChunkSource):
    """A source for one iterator at a time. Its thread ends whenever it is far enough ahead, so it needs no cleanup."""

    def __init__(self, reader: ChunkReader, steps: range) -> None:
        super().__init__(reader, steps)
        self._chunks: collections.deque[tuple[Any, ...]] = collections.deque()
        self._changed = threading.Condition()
        self._read_until = steps.start
        self._is_reading = False

    def start(self) -> None:
        """Start reading for a new iterator. An earlier one must have been read to its end."""
        with self._changed:
            self._read_until = self._steps.start
            self._keep_reading()

    def wait_for(self, step: int, timeout: float) -> int:
        """Return how many steps from `step` the iterator can give without failing. Raise if it will fail there."""
        with self._changed:
            self._changed.wait_for(lambda: self._read_until > step or self.failure, timeout)
            if self.failure and self._read_until <= step:
                raise self.failure
            return max(self._read_until - step, 0)

    def _chunk_at(self, step: np.int64) -> tuple[Any, ...]:
        with self._guard.reading(), self._changed:
            if step < self._steps.stop:
                self._changed.wait_for(lambda: self._chunks or not self._is_reading)
                if self._chunks:
                    chunk = self._chunks.popleft()
                    self._keep_reading()
                    return chunk
                if self.failure:
                    raise self.failure
            return self._empty_chunk(step)

    def _wants_more(self) -> bool:
        has_ended = self._read_until >= self._steps.stop or self.failure or self._guard.is_exiting
        return not has_ended and len(self._chunks) < _CHUNKS_AHEAD

    def _keep_reading(self) -> None:
        if not self._is_reading and self._wants_more():
            self._is_reading = True
            threading.Thread(target=self._read, name="shardwright-read-ahead", daemon=True).start()

    def _read(self) -> None:
        goes_on = True
        while goes_on:
            chunk = None
            try:
                chunk = super()._chunk_at(np.int64(self._read_until))
            except Exception as failure:
                self.failure = failure
            with self._changed:
                if chunk:
                    self._chunks.append(chunk)
                    self._read_until = int(chunk[0])
                goes_on = self._is_reading = self._wants_more()
                self._changed.notify_all()
