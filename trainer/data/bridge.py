"""Passes chunks of records from the Python reader to tf.data.

`Dataset.from_generator` is not used, for two reasons. Its kernel lowers malloc's thresholds for the whole process,
after which every large tensor causes page faults. It also hangs a program that exits while it is prefetching.
"""

import atexit
import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.chunks import ChunkReader, RecordChunk
from shardwright.schemas.errors import ShardwrightError

_MAX_PAUSED_GENERATORS = 4
"""This many iterators of one dataset can run at once without reading a window twice. Each holds a window in memory."""

_GRACE_SECONDS = 0.05
_MAX_WAIT_SECONDS = 10
"""How long to wait at exit for a read to finish.

A read never finishes if the garbage collector runs in the reading thread and frees that thread's own abandoned
iterator, because TensorFlow then makes the thread wait for itself. It is safe to exit without such a thread.
"""


class _ExitGuard:
    """Keeps TensorFlow's threads from running Python code once the interpreter is exiting.

    Python kills any thread that runs Python code at that point, and TensorFlow would wait for that thread forever.
    """

    def __init__(self) -> None:
        self.is_exiting = False
        self._was_used = False
        self._num_reading = 0
        self._changed = threading.Condition()
        atexit.register(self._wait_for_reads)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        with self._changed:
            self._was_used = True
            self._num_reading += 1
        try:
            yield
        finally:
            with self._changed:
                self._num_reading -= 1
                self._changed.notify_all()

    def _wait_for_reads(self) -> None:
        self.is_exiting = True
        with self._changed:
            self._changed.wait_for(lambda: not self._num_reading, _MAX_WAIT_SECONDS)
        if self._was_used:
            time.sleep(_GRACE_SECONDS)  # Lets a thread that is just entering or leaving Python finish its last call.


@functools.cache
def _exit_guard() -> _ExitGuard:
    """Return the one guard of the process. It is made on first use, so that an import registers no exit handler."""
    return _ExitGuard()


class ChunkSource:
    """The chunks of a range of steps, as a dataset. An iterator's only state is a step, so it needs no cleanup.

    Attributes:
        failure: The first error that reading raised. TensorFlow reports it to the caller as an `OpError`.
    """

    def __init__(self, reader: ChunkReader, steps: range, batch_size: int) -> None:
        self.failure: ShardwrightError | None = None
        self._reader = reader
        self._steps = steps
        self._batch_size = batch_size
        self._paused: list[tuple[int, Iterator[RecordChunk]]] = []
        self._lock = threading.Lock()
        self._guard = _exit_guard()

    def dataset(self) -> tf.data.Dataset:
        empty = self._reader.empty_chunk()
        specs = [tf.TensorSpec([], tf.string)]
        specs += [tf.TensorSpec([None, *array.shape[1:]], array.dtype) for array in tf.nest.flatten(empty)[1:]]

        def advance(step: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, RecordChunk]:
            next_step, *fields = tf.numpy_function(self._chunk_at, [step], [tf.int64, *(spec.dtype for spec in specs)])
            fields = [tf.ensure_shape(field, spec.shape) for field, spec in zip(fields, specs, strict=True)]
            return tf.ensure_shape(next_step, []), tf.nest.pack_sequence_as(empty, fields)

        return (
            tf.data.Dataset.range(len(self._steps))
            .scan(tf.constant(self._steps.start, tf.int64), without_autograph(advance))
            .take_while(without_autograph(lambda chunk: tf.size(chunk.sizes) > 0))
            .prefetch(self._reader.chunks_per_window)
        )

    def _chunk_at(self, step: np.int64) -> tuple[Any, ...]:
        """Read the chunk that starts at `step`, and return the next step and its fields. Past the end it is empty."""
        with self._guard.reading():
            if self._guard.is_exiting or step >= self._steps.stop:
                return step, *tf.nest.flatten(self._reader.empty_chunk())
            chunks = self._generator_at(int(step))
            try:
                chunk = next(chunks)
            except ShardwrightError as failure:
                # Never replace it: once re-raised, its traceback holds the iterator, which this thread must not free.
                self.failure = self.failure or failure
                raise
            next_step = int(step) + -(-len(chunk.sizes) // self._batch_size)
            if next_step < self._steps.stop:
                with self._lock:
                    self._paused = [*self._paused, (next_step, chunks)][-_MAX_PAUSED_GENERATORS:]
            return np.int64(next_step), np.array(chunk.data, object), *tf.nest.flatten(chunk)[1:]

    def _generator_at(self, step: int) -> Iterator[RecordChunk]:
        """Resume a generator that is paused at `step`, or else start a new one there."""
        with self._lock:
            for index, (paused_at, _) in enumerate(self._paused):
                if paused_at == step:
                    return self._paused.pop(index)[1]
        return self._reader.chunks(step, self._steps.stop)


def without_autograph(function: Any) -> Any:
    """Tell AutoGraph not to rewrite a function, which has no Python control flow on tensors."""
    return tf.autograph.experimental.do_not_convert(function)
