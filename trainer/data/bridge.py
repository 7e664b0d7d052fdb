"""Passes chunks of batches from the Python reader to tf.data.

`Dataset.from_generator` is not used, for two reasons. Its kernel lowers malloc's thresholds for the whole process,
after which every large tensor causes page faults. It also hangs a program that exits while it is prefetching.
"""

import atexit
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.chunks import ChunkReader
from shardwright.reader.decoding.chunk import Chunk
from shardwright.trainer.data.tensors import chunk_arrays, chunk_spec, with_shape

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

    def __init__(self, reader: ChunkReader, steps: range) -> None:
        self.failure: Exception | None = None
        self._reader = reader
        self._steps, self._initial_step = steps, steps.start
        self._spec = chunk_spec(reader.layout)
        self._paused: list[tuple[int, Iterator[Chunk]]] = []
        self._lock = threading.Lock()
        self._guard = _exit_guard()

    def dataset(self) -> tf.data.Dataset:
        """Return the chunks, followed by empty ones, because their number is not known in advance."""
        specs = tf.nest.flatten(self._spec)

        def advance(step: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, Any]:
            next_step, *fields = tf.numpy_function(self._chunk_at, [step], [tf.int64, *(spec.dtype for spec in specs)])
            fields = [with_shape(field, spec.shape) for field, spec in zip(fields, specs, strict=True)]
            return with_shape(next_step, []), tf.nest.pack_sequence_as(self._spec, fields)

        return (
            tf.data.Dataset.range(len(self._steps))
            .scan(tf.constant(self._initial_step, tf.int64), without_autograph(advance))
            .prefetch(1)
        )

    def finish(self, parts: tf.data.Dataset, batch_of: Callable[..., Any], count: int) -> tf.data.Dataset:
        """Make batches of the `count` parts of this source's chunks."""
        batches = parts.map(batch_of).apply(tf.data.experimental.assert_cardinality(count))
        return without_tuning(batches.prefetch(tf.data.AUTOTUNE))

    def _chunk_at(self, step: np.int64) -> tuple[Any, ...]:
        return self._read_chunk(step, self._steps.stop)

    def _read_chunk(self, step: np.int64, stop: int) -> tuple[Any, ...]:
        """Read the chunk that starts at `step`, and return the next step and its fields. From `stop` on it is empty."""
        with self._guard.reading():
            if self._guard.is_exiting or step >= stop:
                return self._empty_chunk(step)
            chunks = self._generator_at(int(step), stop)
            try:
                chunk = next(chunks)
            except Exception as failure:
                # Never replace it: its traceback comes to hold the iterator, which this thread must not free.
                self.failure = self.failure or failure
                raise
            next_step = int(step) + chunk.num_steps
            with self._lock:
                if next_step < stop:
                    self._paused = [*self._paused, (next_step, chunks)][-_MAX_PAUSED_GENERATORS:]
            return np.int64(next_step), *tf.nest.flatten(chunk_arrays(chunk, self._reader.layout))

    def _empty_chunk(self, step: np.int64) -> tuple[Any, ...]:
        return step, *map(_empty_array, tf.nest.flatten(self._spec))

    def _generator_at(self, step: int, stop: int) -> Iterator[Chunk]:
        """Resume a generator that is paused at `step`, or else start a new one there."""
        with self._lock:
            for index, (paused_at, _) in enumerate(self._paused):
                if paused_at == step:
                    return self._paused.pop(index)[1]
        return self._reader.chunks(range(step, stop))


def _empty_array(spec: tf.TensorSpec) -> np.ndarray:
    shape = [size or 0 for size in spec.shape]
    return np.full(shape, b"", object) if spec.dtype == tf.string else np.zeros(shape, spec.dtype.as_numpy_dtype)


def without_tuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Turn off the thread that tunes a pipeline. A buffer of size AUTOTUNE still grows as it needs to.

    That thread can miss the signal to stop, and freeing the iterator then waits for its next turn, up to a minute.
    """
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def without_autograph(function: Any) -> Any:
    """Tell AutoGraph not to rewrite a function, which has no Python control flow on tensors."""
    return tf.autograph.experimental.do_not_convert(function)
