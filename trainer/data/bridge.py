"""Hands chunks from Python to tf.data.

`Dataset.from_generator` would do, but for two faults. Its kernel lowers malloc's thresholds for the whole
process, after which every large tensor is paged in afresh. And a program that ends while it reads
ahead hangs.
"""

import atexit
import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.chunks import ChunkReader, RecordChunk
from shardwright.schemas.errors import ShardwrightError

_PAUSED_READERS = 4
"""So many iterators of one dataset can run at once without reading a window twice. Each holds a window."""

_GRACE_SECONDS = 0.05
_MAX_WAIT_SECONDS = 10
"""For a read to end at exit. One never does if the garbage collector, running in the reading thread, frees
that thread's own abandoned iterator: TensorFlow then has the thread wait for itself. It is safe to leave."""


class _Gate:
    """Keeps TensorFlow's threads out of Python once it is exiting.

    Python ends any thread that is still inside it then, and TensorFlow would wait for that thread for ever.
    """

    def __init__(self) -> None:
        self.closed = False
        self._used = False
        self._inside = 0
        self._changed = threading.Condition()
        atexit.register(self._close)

    @contextlib.contextmanager
    def passing(self) -> Iterator[None]:
        with self._changed:
            self._used = True
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    def _close(self) -> None:
        self.closed = True
        with self._changed:
            self._changed.wait_for(lambda: not self._inside, _MAX_WAIT_SECONDS)
        if self._used:
            time.sleep(_GRACE_SECONDS)  # For a thread that is on its way in or out. It will not come back.


_GATE = _Gate()


class Bridge:
    """The chunks of a range of steps. An iterator's only state is a step, so it needs no cleaning up."""

    def __init__(self, reader: ChunkReader, steps: range, batch_size: int) -> None:
        self.failure: ShardwrightError | None = None
        self._reader = reader
        self._steps = steps
        self._batch_size = batch_size
        self._paused: list[tuple[int, Iterator[RecordChunk]]] = []
        self._lock = threading.Lock()

    def dataset(self) -> tf.data.Dataset:
        empty = self._reader.empty_chunk()
        specs = [tf.TensorSpec([], tf.string)]
        specs += [tf.TensorSpec([None, *column.shape[1:]], column.dtype) for column in tf.nest.flatten(empty)[1:]]

        def advance(step: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, RecordChunk]:
            after, *fields = tf.numpy_function(self._chunk_at, [step], [tf.int64, *(spec.dtype for spec in specs)])
            fields = [tf.ensure_shape(field, spec.shape) for field, spec in zip(fields, specs, strict=True)]
            return tf.ensure_shape(after, []), tf.nest.pack_sequence_as(empty, fields)

        return (
            tf.data.Dataset.range(len(self._steps))
            .scan(tf.constant(self._steps.start, tf.int64), traced(advance))
            .take_while(traced(lambda chunk: tf.size(chunk.sizes) > 0))
            .prefetch(self._reader.chunks_per_window)
        )

    def _chunk_at(self, step: np.int64) -> tuple[Any, ...]:
        """The step after the chunk that starts at `step`, and that chunk's fields. After the last, none."""
        with _GATE.passing():
            if _GATE.closed or step >= self._steps.stop:
                return step, *tf.nest.flatten(self._reader.empty_chunk())
            chunks = self._resume(int(step))
            try:
                chunk = next(chunks)
            except ShardwrightError as failure:
                # Keep the first. Once raised again it holds the iterator, which this thread must not free.
                self.failure = self.failure or failure
                raise
            after = int(step) + -(-len(chunk.sizes) // self._batch_size)
            if after < self._steps.stop:
                with self._lock:
                    self._paused = [*self._paused, (after, chunks)][-_PAUSED_READERS:]
            return np.int64(after), np.array(chunk.data, object), *tf.nest.flatten(chunk)[1:]

    def _resume(self, step: int) -> Iterator[RecordChunk]:
        with self._lock:
            for place, (paused_at, _) in enumerate(self._paused):
                if paused_at == step:
                    return self._paused.pop(place)[1]
        return self._reader.chunks(step, self._steps.stop)


def traced(function: Any) -> Any:
    """Spare `function` AutoGraph's rewriting of its source, which it has no use for."""
    return tf.autograph.experimental.do_not_convert(function)
