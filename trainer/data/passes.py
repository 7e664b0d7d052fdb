"""Makes each pass over a dataset go on from the end of the last one.

A pass counts when its last batch is taken. Keras opens iterators that it never uses, may look at a first batch, and
does not ask for a batch beyond the last.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from shardwright.reader.chunks import ChunkReader
from shardwright.trainer.data.bridge import ChunkSource, without_autograph
from shardwright.trainer.data.tensors import with_shape

_BEFORE_PASS, _AFTER_PASS = -1, -2
"""The states of an iterator that is at no step."""


class PassSource(ChunkSource):
    """The first pass reads `steps`, and each later one as many steps again."""

    def __init__(self, reader: ChunkReader, steps: range) -> None:
        super().__init__(reader, steps)
        self._initial_step = _BEFORE_PASS
        self._current_start = self._next_start = steps.start

    def finish(self, batches: tf.data.Dataset, count: int) -> tf.data.Dataset:
        batches = batches.prefetch(tf.data.AUTOTUNE)
        if count > 1:
            # Every choice is 0, the only dataset. This calls `_end_pass` without running a function for each batch.
            zeros = tf.data.Dataset.from_tensor_slices(tf.zeros(min(count, 1 << 16), tf.int64))
            end = without_autograph(lambda _: with_shape(tf.numpy_function(self._end_pass, [], tf.int64), []))
            # TensorFlow keeps no reference to the choices, and would forget their Python function.
            self._choices = zeros.repeat().take(count - 1).concatenate(tf.data.Dataset.range(1).map(end))
            batches = tf.data.Dataset.choose_from_datasets([batches], self._choices)
        options = tf.data.Options()
        options.experimental_warm_start = False  # An iterator that is never used then reads nothing.
        return (
            batches.apply(tf.data.experimental.assert_cardinality(count))
            .prefetch(0)  # Otherwise TensorFlow adds a buffer here, which could take the last batch unasked.
            .with_options(options)
        )

    def _chunk_at(self, step: np.int64) -> tuple[Any, ...]:
        if step == _AFTER_PASS:
            return self._read_chunk(step, _AFTER_PASS)
        count = len(self._steps)
        if step == _BEFORE_PASS:
            self._current_start = self._next_start
            step = np.int64(self._current_start)
            if count == 1:
                self._end_pass()
        stop = int(step) + count - (int(step) - self._steps.start) % count
        next_step, *fields = self._read_chunk(step, stop)
        return np.int64(_AFTER_PASS) if next_step == stop else next_step, *fields

    def _end_pass(self) -> np.int64:
        with self._guard.reading():
            self._next_start = self._current_start + len(self._steps)
            return np.int64(0)
